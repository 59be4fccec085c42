package store

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/capture/tracefile"
)

func readAll(dir string) error {
	set, err := tracefile.Open(dir, tracefile.Options{})
	if err != nil {
		return err
	}
	defer set.Close()
	return set.Read(0, set.Len(), new(capture.Batch))
}

func zeroPart(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(make([]byte, 20), 150)
	return errors.Join(err, file.Close())
}

func TestDamageIsNeverReadAndIsCapturedAgain(t *testing.T) {
	damages := map[string]func(segment string) error{
		"checksum is wrong": func(s string) error { return zeroPart(s + "/traces.npy") },
		"key.npy":           func(s string) error { return zeroPart(s + "/key.npy") },
		"truncated":         func(s string) error { return os.Truncate(s+"/traces.npy", 200) },
		"plaintext.npy":     func(s string) error { return os.Remove(s + "/plaintext.npy") },
		"set.json":          func(s string) error { return os.Truncate(s+"/set.json", 40) },
		"has no set.json":   func(s string) error { return os.Remove(s + "/set.json") },
		"header does not":   func(s string) error { edit(t, s+"/traces.npy", "<i2", ">i2"); return nil },
		"renamed or copied": func(s string) error { edit(t, s+"/set.json", `"segment": "0`, `"segment": "1`); return nil },
		"differs in length": func(s string) error { edit(t, s+"/set.json", "8e-9", "9e-9"); return nil },
		"is missing":        os.RemoveAll,
	}
	for cause, damage := range damages {
		for _, number := range []int{0, 1, 3} {
			dir := filled(t)
			must(t, damage(tracefile.SegmentPath(dir, number)))
			if err := readAll(dir); !errors.Is(err, tracefile.ErrDamaged) || !strings.Contains(err.Error(), cause) {
				t.Fatalf("%s in segment %d: got %v", cause, number, err)
			}
			o, replayed := smallSegments(30), 0
			o.Replay = func(b *capture.Batch) error {
				if !reflect.DeepEqual(b.Codes, captured(replayed, b.Len(), 30).Codes) {
					t.Errorf("%s: other traces were replayed at %d", cause, replayed)
				}
				replayed += b.Len()
				return nil
			}
			w, err := Open(dir, o)
			must(t, err)
			aside := w.SetAside()
			if aside == nil || !strings.Contains(aside.Cause, cause) || aside.First != 10*number || replayed != w.Len() {
				t.Fatalf("%s in segment %d: set aside %v after %d traces", cause, number, aside, replayed)
			}
			kept, _ := filepath.Glob(filepath.Join(dir, AsideFolder, "1", "*"))
			if len(kept) != aside.Segments || len(kept) < 3-number {
				t.Errorf("%s in segment %d: kept %v", cause, number, kept)
			}
			must(t, errors.Join(w.Append(captured(w.Len(), 35-w.Len(), 30), capture.Rejected{}), w.Close()))
			wantCapture(t, dir, 35, 30)
			wantIntact(t, dir, 35)
		}
	}
}

func TestAReaderOpensOnlyTheSegmentsThatItReads(t *testing.T) {
	dir := filled(t)
	must(t, os.Remove(filepath.Join(dir, "000002", "set.json")))
	set, err := tracefile.Open(dir, tracefile.Options{})
	must(t, err)
	defer set.Close()
	must(t, set.Read(30, 5, new(capture.Batch)))
}

func TestACaptureOpensWithAnyIndexOrNone(t *testing.T) {
	dir := filled(t)
	for _, text := range []string{"", `{"runs":[{"segments":3,"traces":11}],"tally":{"captured":30,"stored":30}}`,
		`{"runs":[{"segments":1,"traces":10}],"tally":{"captured":10,"stored":10}}`} {
		must(t, os.WriteFile(filepath.Join(dir, tracefile.IndexFile), []byte(text), 0o600))
		wantCapture(t, dir, 35, 30)
	}
	must(t, os.Remove(filepath.Join(dir, tracefile.IndexFile)))
	wantCapture(t, dir, 35, 30)
}

type custom struct{ primitive.Primitive }

func (custom) Name() string           { return primitive.Custom }
func (custom) Sizes() primitive.Sizes { return primitive.Sizes{Key: 20, Input: 1, Output: 100} }
func (custom) Decrypts() bool         { return false }

func TestThePrimitiveAndNamedColumnsAreKept(t *testing.T) {
	for _, p := range []primitive.Primitive{aes.Cipher{KeyBytes: 24}, aes.Cipher{KeyBytes: 32, Decrypt: true}, custom{}} {
		want := capture.NewBatch(capture.Layout{
			Samples: 3, Primitive: p, HasPlaintext: true, HasCiphertext: true, HasKey: true,
			Columns: []capture.ColumnShape{{Name: "z", Width: 1}, {Name: "S[0]/x", Width: 300}, {Name: "key", Width: 2}},
		}, 21)
		for i, c := range append(want.Others[:3:3], want.Plaintext, want.Ciphertext, want.Key) {
			for j := range c.Bytes {
				c.Bytes[j] = byte(i + 7*j)
			}
		}
		dir := t.TempDir()
		w, err := Open(dir, Options{SegmentBytes: 20 * tracefile.TraceBytes(want.Layout)})
		must(t, err)
		must(t, errors.Join(w.Append(want, capture.Rejected{}), w.Close()))
		w, err = Open(dir, Options{})
		if must(t, err); w.SetAside() != nil || !w.Layout().Equal(want.Layout) {
			t.Fatalf("%s: resumed with %+v, %v", p.Name(), w.Layout(), w.SetAside())
		}
		set, err := tracefile.Open(dir, tracefile.Options{})
		must(t, err)
		var got capture.Batch
		must(t, errors.Join(set.Read(0, 21, &got), set.Close()))
		err = got.Function().Compute(got.Key.Row(0), got.Input().Row(0), make([]byte, 100))
		if errors.Is(err, tracefile.ErrNoReference) != (p.Name() == primitive.Custom) || !got.Equal(want.Layout) {
			t.Errorf("%s: read back as %+v, which computes %v", p.Name(), got.Layout, err)
		}
		if got.Primitive = p; !reflect.DeepEqual(&got, want) {
			t.Errorf("%s: got %+v", p.Name(), got)
		}
	}
}
