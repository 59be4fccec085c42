package daemon

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/config"
)

type part struct{ field, name, content string }

const formType = "multipart/form-data; boundary=b0undary"

func form(t *testing.T, parts ...part) *bytes.Buffer {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	err := w.SetBoundary("b0undary")
	for _, p := range parts {
		file, _ := w.CreateFormFile(p.field, p.name)
		_, writeErr := io.WriteString(file, p.content)
		err = errors.Join(err, writeErr)
	}
	if err := errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return &body
}

// archive packs entries whose contents are zeros.
func archive(t *testing.T, entries ...tar.Header) part {
	var body bytes.Buffer
	zipped, err := gzip.NewWriterLevel(&body, gzip.BestSpeed)
	w := tar.NewWriter(zipped)
	for _, header := range entries {
		err = errors.Join(err, w.WriteHeader(&header))
		_, writeErr := w.Write(make([]byte, header.Size))
		err = errors.Join(err, writeErr)
	}
	if err := errors.Join(err, w.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	return part{api.FieldArchive, "-", body.String()}
}

func TestUploadsAreStoredAndConfined(t *testing.T) {
	r := newRig(t)
	settings := part{api.FieldSettings, "", "campaign: {firmware: ../elsewhere, confine: false}"}
	for file, parts := range map[string][]part{
		"upload/lib/a b.h": {{api.FieldSource, "aes.c", "x"}, {api.FieldSource, "lib/a b.h", "\x00\x00"}, settings},
		"upload/lib/aes.c": {settings, archive(t, tar.Header{Name: "./", Typeflag: tar.TypeDir}, tar.Header{Name: "./lib/aes.c", Size: 2})},
		"upload/fw.hex":    {settings, {api.FieldImage, "fw.hex", "\x00\x00"}},
	} {
		id := r.post(http.StatusCreated, form(t, parts...), "Content-Type", formType)
		job := r.expectTurn(id)
		c, path := job.Settings.Campaign, filepath.Join(job.Dir, file)
		if text, _ := os.ReadFile(path); string(text) != "\x00\x00" || !c.Confine || c.Firmware != path && c.Firmware != filepath.Join(job.Dir, "upload") {
			t.Errorf("%s holds %q; the firmware is %s, confined %v", file, text, c.Firmware, c.Confine)
		}
		r.control(id, "stop", "")
	}
}

func TestBadRequestsAreRefusedAndLeaveNothing(t *testing.T) {
	root := t.TempDir()
	r := startRig(t, newServer(t, filepath.Join(root, "state")))
	const key = "00112233445566778899aabbccddeeff"
	source := func(name string) part { return part{api.FieldSource, name, "x"} }
	settings := func(text string) []part { return []part{{api.FieldSettings, "", text}} }
	var many []part
	for i := range api.MaxUploadFiles + 1 {
		many = append(many, source(fmt.Sprint(i)))
	}
	whole := archive(t, tar.Header{Name: "a.c", Size: 5})
	for _, c := range []struct {
		status int
		cause  string
		parts  []part
	}{
		{400, "only campaign", settings("bench: {toolchain: {cflags: [-O1]}}")},
		{400, "only campaign", []part{{api.FieldSet, "", "bench.reset.by=command"}}},
		{400, "cannot name a path", settings("campaign: {firmware: " + root + "}")},
		{400, "campaign.traces", settings("campaign: {trace: 5}")},
		{400, "campaign.key", settings("campaign: {key: " + key + "0}")},
		{400, "campaign.cycles", settings("campaign: {cycles: " + key + "}")},
		{413, "settings may take", settings(strings.Repeat("#", config.MaxBytes+1))},
		{400, "unknown field", []part{{key, "", ""}}},
		{400, "cannot take", []part{source("../../../../out")}},
		{400, "cannot take", []part{source(root + "/out")}},
		{400, "cannot take", []part{source("")}},
		{400, "cannot take", []part{{api.FieldImage, "../campaign.yaml", ""}}},
		{400, "cannot take", []part{archive(t, tar.Header{Name: "a/../../../../../out"})}},
		{400, "is a link", []part{archive(t, tar.Header{Name: "a", Typeflag: tar.TypeSymlink, Linkname: root}, tar.Header{Name: "a/out"})}},
		{400, "is a link", []part{archive(t, tar.Header{Name: "a", Typeflag: tar.TypeLink, Linkname: r.State + "/token"})}},
		{400, "not a .tar.gz", []part{{api.FieldArchive, "a.zip", "PK and so on and so on"}}},
		{400, "cut short", []part{{api.FieldArchive, "-", whole.content[:len(whole.content)-4]}}},
		{400, "twice", []part{source("a"), source("./a")}},
		{400, "twice", []part{source("a"), source("a/b")}},
		{400, "folders deep", []part{source(strings.Repeat("a/", 20) + "b")}},
		{400, "one firmware", []part{source("a"), whole}},
		{413, "an upload may hold", many},
		{413, "an upload may hold", []part{archive(t, tar.Header{Name: "a", Size: api.MaxUploadBytes + 1})}},
	} {
		if got := r.post(c.status, form(t, c.parts...), "Content-Type", formType); !strings.Contains(got, c.cause) || strings.Contains(got, key) {
			t.Errorf("got %q, want %q", got, c.cause)
		}
	}
	// A form that ends early must not start a campaign on half its sources.
	body := form(t, source("a"), source("b")).String()
	for _, end := range []int{len(body) - len("\r\n--b0undary--\r\n"), strings.LastIndex(body, "--b0undary\r\n"), strings.LastIndex(body, "Content-Dis")} {
		r.post(http.StatusBadRequest, strings.NewReader(body[:end]), "Content-Type", formType)
	}

	r.expectStates("")
	for pattern, want := range map[string]int{"*": 1, "state/*/*": 0} {
		if found, _ := filepath.Glob(filepath.Join(root, pattern)); len(found) != want {
			t.Errorf("left behind: %q", found)
		}
	}
}
