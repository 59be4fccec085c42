package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
)

// Findings are the result of verifying a folder.
type Findings struct {
	Segments int
	// Traces counts those that the segments' set.json files list, damaged or not.
	Traces int
	// Ciphertexts counts those that were recomputed.
	Ciphertexts int
	// Problems each name a file or folder and what is wrong with it.
	Problems []string
	// Checked, if set, is called after each segment that Verify checks.
	Checked func()
}

func (f *Findings) problem(format string, args ...any) {
	f.Problems = append(f.Problems, fmt.Sprintf(format, args...))
}

// Verify checks the numbering of the segments in dir, and each as VerifySet does.
// Damage goes into the findings; the error is for a newer format or the end of ctx.
func (f *Findings) Verify(ctx context.Context, dir string) error {
	numbers, err := tracefile.SegmentNumbers(dir)
	if err != nil {
		f.problem("%v", err)
	}
	var layout capture.Layout
	next := 0
	for _, n := range numbers {
		path := tracefile.SegmentPath(dir, n)
		f.missing(dir, next, n)
		next = n + 1
		shape, err := f.verify(ctx, path, true)
		if f.Checked != nil {
			f.Checked()
		}
		switch {
		case err != nil:
			return err
		case layout.Samples == 0:
			layout = shape
		case shape.Samples > 0 && !shape.Equal(layout):
			f.problem("%s: its traces differ in length, scale or labels from those before it", path)
		}
	}
	return nil
}

// missing reports the segments from up to but excluding to, if there are any.
func (f *Findings) missing(dir string, from, to int) {
	if to == from+1 {
		f.problem("%s is missing", tracefile.SegmentPath(dir, from))
	} else if to > from {
		f.problem("%s to %s are missing", tracefile.SegmentPath(dir, from), tracefile.SegmentPath("", to-1))
	}
}

// VerifySet checks every checksum and ciphertext of one SET folder that we wrote.
func (f *Findings) VerifySet(ctx context.Context, dir string) error {
	_, err := f.verify(ctx, dir, false)
	return err
}

// verify returns the layout of a set whose files are whole.
func (f *Findings) verify(ctx context.Context, dir string, segment bool) (layout capture.Layout, err error) {
	f.Segments++
	m, err := tracefile.ReadManifest(dir)
	switch {
	case errors.Is(err, tracefile.ErrNewer):
		return layout, err
	case errors.Is(err, fs.ErrNotExist):
		f.problem("%s has no set.json", dir)
		return layout, nil
	case err != nil:
		f.problem("%v", err)
		return layout, nil
	}
	f.Traces += m.Traces
	if segment {
		if err := m.CheckSegment(dir); err != nil {
			f.problem("%v", err)
		}
	}
	problems := m.Check(ctx, dir)
	for _, err := range problems {
		f.problem("%v", err)
	}
	for _, file := range m.Unlisted(dir) {
		f.problem("%s has no checksum in set.json", filepath.Join(dir, file))
	}
	if len(problems) == 0 && m.Traces > 0 {
		if layout, err = f.verifyLabels(ctx, dir, m); err != nil {
			f.problem("%v", err)
		}
	}
	return layout, ctx.Err()
}

func (f *Findings) verifyLabels(ctx context.Context, dir string, m *tracefile.Manifest) (capture.Layout, error) {
	set, err := tracefile.Open(dir, tracefile.Options{})
	if err != nil {
		return capture.Layout{}, err
	}
	defer set.Close()
	d, err := set.Describe(ctx, nil)
	if err != nil {
		return set.Shape(), err
	}
	if wrong := d.WrongCiphertexts; wrong != nil {
		if f.Ciphertexts += d.Traces; *wrong > 0 {
			f.problem("%s: %d of its %d ciphertexts are not %s of their plaintext and key",
				dir, *wrong, d.Traces, strings.ToUpper(d.Primitive.Name))
		}
	}
	if m.Tally != nil && d.Clipped != nil && *d.Clipped != m.Tally.Clipped {
		f.problem("%s: it has %d clipped traces, and its set.json counts %d", dir, *d.Clipped, m.Tally.Clipped)
	}
	return set.Shape(), nil
}
