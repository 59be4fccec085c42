package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
)

// AsideFolder takes, within a capture's folder, the segments that Open sets aside. No reader looks into it.
const AsideFolder = "set-aside"

// SetAside says what Open took out of a capture. A trace's inputs follow from its place in the capture,
// so every segment after a damaged one goes with it.
type SetAside struct {
	// Cause names the first file that was damaged or missing.
	Cause string `json:"cause"`
	// First is the trace from which the capture goes on.
	First int `json:"first_trace"`
	// Segments counts those that were moved into Folder. It is 0 if only the last ones were lost.
	Segments int    `json:"segments"`
	Folder   string `json:"folder,omitempty"`
}

func (s SetAside) String() string {
	text := fmt.Sprintf("%s; capturing again from trace %d", s.Cause, s.First)
	if s.Segments > 0 {
		text += fmt.Sprintf(", with %d segments set aside in %s", s.Segments, s.Folder)
	}
	return text
}

// SetAside returns what Open set aside, or nil if the capture was whole.
func (w *Writer) SetAside() *SetAside { return w.setAside }

// Open creates dir, or checks every segment in it and goes on after the last sound one. It discards
// a half-written segment, and sets aside a damaged one.
func Open(dir string, o Options) (*Writer, error) {
	w := &Writer{dir: dir, segmentBytes: o.SegmentBytes}
	if w.segmentBytes <= 0 {
		w.segmentBytes = DefaultSegmentBytes
	}
	if err := w.resume(o.Replay); err != nil {
		return nil, fmt.Errorf("open trace store: %w", err)
	}
	return w, nil
}

func (w *Writer) resume(replay func(*capture.Batch) error) error {
	err := cmp.Or(tracefile.CheckKept(w.dir), tracefile.MakeFolder(w.dir), tracefile.RemoveStaged(w.dir))
	if err != nil {
		return err
	}
	numbers, err := tracefile.SegmentNumbers(w.dir)
	if err != nil {
		return err
	}
	if w.firstIsOdd() {
		path := tracefile.SegmentPath(w.dir, 0)
		return w.moveAside(numbers, path+" differs in length, scale or labels from the segments after it")
	}
	var b capture.Batch
	for i := range max(len(numbers), tracefile.SavedIndex(w.dir).Segments()) {
		path := tracefile.SegmentPath(w.dir, i)
		if i == len(numbers) || numbers[i] != i {
			return w.moveAside(numbers[i:], path+" is missing")
		}
		m, err := w.load(path, &b, replay != nil)
		switch {
		case err != nil && !isDamage(err):
			return err
		case err != nil:
			return w.moveAside(numbers[i:], err.Error())
		case m.Traces > 0 && replay != nil:
			if err := replay(&b); err != nil {
				return err
			}
		}
		w.landed.Add(*m.Tally)
	}
	if len(numbers) > 0 {
		_ = w.landed.Save(w.dir) // a capture opens without it
	}
	return nil
}

// firstIsOdd reports whether the next two segments outvote the first, to which all others are then held.
// No checksum covers a set.json itself.
func (w *Writer) firstIsOdd() bool {
	var m [3]*tracefile.Manifest
	for i := range m {
		if m[i], _ = tracefile.ReadManifest(tracefile.SegmentPath(w.dir, i)); m[i] == nil || m[i].Traces == 0 {
			return false
		}
	}
	return !m[0].Like(m[1]) && m[1].Like(m[2])
}

// load checks the segment at path and, if asked, reads it into b.
func (w *Writer) load(path string, b *capture.Batch, read bool) (*tracefile.Manifest, error) {
	m, err := checkSegment(context.Background(), path)
	if err != nil || m.Traces == 0 {
		return m, err
	}
	set, err := tracefile.Open(path, tracefile.Options{})
	if err != nil {
		return nil, err
	}
	defer set.Close()
	if w.Len() > 0 && !set.Shape().Equal(w.layout) {
		return nil, fmt.Errorf("%s differs in length, scale or labels from the segments before it", path)
	}
	if read {
		if err := set.Read(0, set.Len(), b); err != nil {
			return nil, err
		}
	}
	w.layout = set.Shape()
	return m, nil
}

func checkSegment(ctx context.Context, path string) (*tracefile.Manifest, error) {
	m, err := tracefile.ReadSegment(path)
	if err != nil {
		return nil, err
	}
	return m, cmp.Or(m.Check(ctx, path)...)
}

// isDamage tells a fault in the files from one in our reach of them, which must not cost a capture.
func isDamage(err error) bool {
	others := []error{tracefile.ErrNewer, fs.ErrPermission, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM}
	return !slices.ContainsFunc(others, func(other error) bool { return errors.Is(err, other) })
}

// moveAside takes the numbered segments out of the capture. If it is cut short, the next Open finishes the job.
func (w *Writer) moveAside(numbers []int, cause string) error {
	w.setAside = &SetAside{Cause: cause, First: w.Len(), Segments: len(numbers)}
	if len(numbers) > 0 {
		earlier, _ := os.ReadDir(filepath.Join(w.dir, AsideFolder)) // usually absent
		folder := filepath.Join(w.dir, AsideFolder, strconv.Itoa(len(earlier)+1))
		if err := tracefile.MakeFolder(folder); err != nil {
			return err
		}
		for _, n := range slices.Backward(numbers) {
			if err := os.Rename(tracefile.SegmentPath(w.dir, n), tracefile.SegmentPath(folder, n)); err != nil {
				return err
			}
		}
		w.setAside.Folder = folder
	}
	return cmp.Or(w.landed.Save(w.dir), tracefile.Sync(w.dir))
}
