package verify

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/store"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/errs"
)

// campaign writes a folder of one cycle and a verdict. Each of its three captures has 6 traces in 3 segments.
func campaign(t *testing.T) string {
	t.Helper()
	folder := result.Folder(t.TempDir())
	b := capture.NewBatch(capture.Layout{Samples: 100}, 6)
	_ = (&capture.Job{Seed: 3}).Label(0, b)
	for _, dir := range []string{"cycles/000/segments", "cycles/000/profiling", "verdict/best/segments"} {
		w, err := store.Open(filepath.Join(string(folder), dir), store.Options{SegmentBytes: 500})
		if err != nil {
			t.Fatal(err)
		}
		if err := errors.Join(w.Append(b, capture.Rejected{}), w.Close()); err != nil {
			t.Fatal(err)
		}
	}
	cycle := result.Cycle{FirmwareSHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("image"))), Traces: 6, Tally: capture.Tally{Captured: 12, Stored: 12}}
	summary := &result.Summary{Format: result.Format, State: result.Done, Cycles: []result.Cycle{cycle}, Verdict: &result.Verdict{Tally: b.Tally()}}
	// The upload has a folder that is named like a segment.
	for _, name := range []string{"cycles/000/firmware.elf", "hardened/firmware.elf", "hardened/cipher.o", "upload/tables/000001/a.c"} {
		path := filepath.Join(string(folder), name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("image"), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	err := errors.Join(os.WriteFile(folder.SettingsPath(), nil, 0o600), folder.WriteCycle(&cycle, &result.Detail{}),
		summary.Seal(folder, folder.HardenedDir()), folder.WriteSummary(summary))
	if err != nil {
		t.Fatal(err)
	}
	return string(folder)
}

func TestAnIntactCampaignAndItsParts(t *testing.T) {
	dir := campaign(t)
	if err := os.MkdirAll(dir+"/cycles/001/segments/.partial-x", 0o700); err != nil {
		t.Fatal(err)
	}
	for part, traces := range map[string]int{"": 18, "cycles/000/": 12, "cycles/000/segments": 6, "cycles/000/segments/000001": 2} {
		if r, err := Folder(t.Context(), dir+"/"+part, nil); err != nil || !r.Intact || r.Traces != traces || r.Ciphertexts != traces {
			t.Errorf("%q: %+v, %v", part, r, err)
		}
	}
	var shares []float64
	_, err := Folder(t.Context(), dir, func(share float64) { shares = append(shares, share) })
	if err != nil || len(shares) != 9 || !slices.IsSorted(shares) || shares[0] > 0.2 || shares[8] != 1 {
		t.Errorf("progress went %v: %v", shares, err)
	}
	if err := store.Drop(dir + "/cycles/000/segments"); err != nil {
		t.Fatal(err)
	}
	if r, err := Folder(t.Context(), dir, nil); err != nil || !r.Intact || r.Traces != 12 || r.Dropped != 6 || r.Images != 1 {
		t.Errorf("after keep: %+v, %v", r, err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	shorten := func(path string) error { return os.Truncate(path, 3) }
	for _, c := range []struct {
		path   string
		damage func(string) error
		cause  string
	}{
		{"cycles/000/segments/000002", os.RemoveAll, "segments is damaged: segment 000002 is missing"},
		{"cycles/000/segments", os.RemoveAll, "segments has 0 traces"},
		{"cycles/000/profiling/000002", os.RemoveAll, "profiling is damaged: segment 000002 is missing"},
		{"cycles/000/profiling", os.RemoveAll, "6 traces in all its captures"},
		{"verdict/best", os.RemoveAll, "verdict has 0 traces"},
		{"hardened/cipher.o", shorten, "cipher.o does not have the SHA-256"},
		{"hardened/cipher.o", os.Remove, "cipher.o: no such file"},
		{"hardened/other.o", func(path string) error { return os.WriteFile(path, nil, 0o600) }, "other.o is not among"},
		{"cycles/000/detail.json", shorten, "detail.json is damaged"},
		{"verdict/best/segments/000000/traces.npy", shorten, "verdict/best/segments/000000/traces.npy: is truncated"},
		{"cycles/000/firmware.elf", shorten, "firmware.elf does not have the SHA-256"},
		{"cycles/000/firmware.elf", os.Remove, "firmware.elf: no such file"},
		{"cycles/000/result.json", shorten, "result.json is damaged"},
		{"summary.json", shorten, "summary.json is damaged"},
		{"summary.json", os.Remove, "summary.json is missing"},
	} {
		dir := campaign(t)
		if err := c.damage(filepath.Join(dir, c.path)); err != nil {
			t.Fatal(err)
		}
		if r, err := Folder(t.Context(), dir, nil); err != nil || r.Intact || len(r.Problems) != 1 || !strings.Contains(r.Problems[0], c.cause) {
			t.Errorf("want %q, got %+v, %v", c.cause, r, err)
		}
	}
}

func TestWhatCannotBeCheckedIsNotCalledIntact(t *testing.T) {
	newer := result.Folder(campaign(t))
	if err := newer.WriteSummary(&result.Summary{Format: result.Format + 1}); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "absent"), string(newer), newer.ImagePath(0)} {
		if r, err := Folder(t.Context(), dir, nil); !errors.Is(err, errs.ErrInput) {
			t.Errorf("%s: %+v, %v", dir, r, err)
		}
	}
}
