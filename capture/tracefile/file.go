// Package tracefile opens the traces that people have, as a capture.Set, and
// writes them for other tools. Samples stay on disk until they are read.
// docs/formats.md describes the formats and their limits.
package tracefile

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/screen"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/simd"
)

// Limits on a set. One trace must fit in memory several times over.
const (
	MaxSamples = 1 << 24
	MaxTraces  = 1<<31 - 1
)

// File is an open set of traces. It implements capture.Set.
type File struct {
	// Format names the container, for people.
	Format string
	// Notes are choices made in reading it, which the user should hear of.
	Notes []string
	// Unread names what the container holds and leakloop does not read.
	Unread []string
	// Groups and Channels are those on offer, if the format has any; Group and Channel are the ones taken.
	Groups, Channels []string
	Group, Channel   string
	// Fixed are the inputs that many traces share, as found by Screen or Presume.
	Fixed []screen.Input

	path     string
	traces   *array
	fields   map[string]*array // a row for each trace
	named    []namedColumn     // the fields that a batch has as its named columns
	scale    Scale
	function Function
	// overRange gives the values that stand in for -Inf and +Inf, in a format that marks clipping so.
	overRange func() ([2]float64, error)
	series    *series // of a set that has a file for each trace, or for each few
	// uncropped is the traces with the samples that the options left out, and where the first trace and sample lie.
	uncropped               *array
	firstTrace, firstSample int
	// faults were found by Screen, and kept is then the set without them.
	faults []Fault
	kept   capture.Set
	// watch is the survey that Presume began.
	watch *survey
	// checkedInParts says that the samples' checksums each cover only some of a trace.
	checkedInParts bool
	closers        []io.Closer
}

// Scale ties samples to time and voltage. A zero means unknown.
type Scale struct {
	Interval        float64 `json:"interval_seconds"`
	SamplesPerCycle float64 `json:"samples_per_cpu_cycle"`
	VoltsPerCode    float64 `json:"volts_per_code"`
}

func scaleOf(l capture.Layout) Scale { return Scale{l.Interval, l.SamplesPerCycle, l.VoltsPerCode} }

// known returns v if it can be a scale, and otherwise the 0 that means unknown.
func known(v float64) float64 {
	if v > 0 && v <= math.MaxFloat64 {
		return v
	}
	return 0
}

func newFile(format string, traces *array) *File {
	return &File{Format: format, traces: traces, fields: map[string]*array{}}
}

func badf(format string, args ...any) error {
	return errs.BadInput(fmt.Errorf(format, args...))
}

// Close releases what the file holds open.
func (f *File) Close() error {
	var err error
	for _, c := range slices.Backward(f.closers) {
		err = errors.Join(err, c.Close())
	}
	f.closers = nil
	return err
}

// Len implements capture.Set.
func (f *File) Len() int {
	if f.kept != nil {
		return f.kept.Len()
	}
	return f.traces.rows
}

// Shape implements capture.Set.
func (f *File) Shape() capture.Layout {
	var columns []capture.ColumnShape
	for _, c := range f.named {
		columns = append(columns, capture.ColumnShape{Name: c.name, Width: c.bytes.cols})
	}
	return capture.Layout{
		Primitive:       f.function.primitive(),
		Columns:         columns,
		Samples:         f.traces.cols,
		Float:           !f.traces.fitsCodes(),
		HasPlaintext:    f.fields[fieldPlaintext] != nil,
		HasCiphertext:   f.fields[fieldCiphertext] != nil,
		HasKey:          f.fields[fieldKey] != nil,
		HasGroup:        f.fields[fieldGroup] != nil,
		HasCopy:         f.fields[fieldCopy] != nil,
		Interval:        f.scale.Interval,
		SamplesPerCycle: f.scale.SamplesPerCycle,
		VoltsPerCode:    f.scale.VoltsPerCode,
	}
}

// Read implements capture.Set.
func (f *File) Read(first, n int, into *capture.Batch) error {
	if f.kept != nil {
		return f.kept.Read(first, n, into)
	}
	if err := capture.CheckRange(f, first, n); err != nil {
		return err
	}
	into.Reset(f.Shape(), n)
	if n == 0 {
		return nil
	}
	if err := f.readLabels(first, into); err != nil {
		return err
	}
	all := window{first, n, 0, f.traces.cols}
	if all.cols == 0 {
		return nil
	}
	if !into.Float {
		return f.readCodes(all, into.Codes)
	}
	raw, err := readTail(f.traces, all, into.Values)
	finite := false
	switch d := f.traces.dtype; {
	case err != nil:
		return err
	case d == dtype{'f', 8}:
		finite = simd.Finite(into.Values)
	case d == dtype{'f', 4}:
		finite = simd.Float32s(into.Values, viewAs[float32](raw))
	default:
		decode(into.Values, d, raw)
		finite = d.kind != 'f' && d.size < 8
	}
	if finite {
		return nil
	}
	return f.checkValues(first, into)
}

func (f *File) readCodes(w window, dst []int16) error {
	raw, err := readTail(f.traces, w, dst)
	switch f.traces.dtype {
	case dtype{'i', 1}:
		simd.Int8s(dst, viewAs[int8](raw))
	case dtype{'u', 1}:
		simd.Uint8s(dst, raw)
	}
	return err
}

// Crop implements capture.Cropper. The view lasts until f is closed.
func (f *File) Crop(from, to int) capture.Set {
	if f.kept != nil {
		return capture.Crop(f.kept, from, to)
	}
	view := *f
	view.traces, view.closers = f.traces.crop(window{0, f.Len(), from, to - from}), nil
	view.firstSample += from
	return &view
}

// checkValues replaces the marks of over-range samples, and refuses what would spoil every statistic.
func (f *File) checkValues(first int, b *capture.Batch) error {
	limit := math.MaxFloat64
	if f.traces.kind != 'f' {
		limit = 1<<53 - 1
	}
	for i, v := range b.Values {
		if math.Abs(v) <= limit {
			continue
		}
		trace, sample := f.firstTrace+first+i/b.Samples, i%b.Samples
		switch {
		case f.traces.kind != 'f':
			return badf("%s: sample %d of trace %d is beyond 2^53, where float64 loses digits",
				f.traces.name, sample, trace)
		case f.overRange == nil || math.IsNaN(v):
			return badf("%s: sample %d of trace %d is %v: mend it, or leave it out with --samples or --traces",
				f.traces.name, sample, trace, v)
		}
		ends, err := f.overRange()
		if err != nil {
			return err
		}
		b.Values[i] = min(max(v, ends[0]), ends[1])
		b.Flags[i/b.Samples] |= capture.Clipped
	}
	return nil
}

func (f *File) readLabels(first int, b *capture.Batch) error {
	piece := borrowPiece()
	defer returnPiece(piece)
	marks := slices.Grow(piece[:0], 2*b.Len())[:2*b.Len()]
	group, clipped := marks[:b.Len()], marks[b.Len():]
	places := [][]byte{b.Plaintext.Bytes, b.Ciphertext.Bytes, b.Key.Bytes, group, bytesOf(b.Copy), clipped}
	for i, name := range batchFields() {
		if a := f.fields[name]; a == nil {
			clear(places[i])
		} else if err := a.readRows(first, b.Len(), places[i]); err != nil {
			return err
		}
	}
	for i, c := range f.named {
		if err := c.bytes.readRows(first, b.Len(), b.Others[i].Bytes); err != nil {
			return err
		}
	}
	var fixed capture.Flags
	if b.HasGroup {
		fixed = capture.Fixed
	}
	for i := range b.Flags { // a branch on the group would be a coin toss
		b.Flags[i] = fixed*capture.Flags(1-min(1, group[i])) | capture.Clipped*capture.Flags(min(1, clipped[i]))
	}
	return nil
}

// join returns the traces of parts one after another. A field that some part lacks is left unread.
func join(format string, parts []*File) (*File, error) {
	first := parts[0]
	var traces []*array
	for _, p := range parts {
		if p.traces.cols != first.traces.cols || p.traces.dtype != first.traces.dtype {
			return nil, fmt.Errorf("%s has traces of %d %s samples and %s of %d %s: open them one at a time",
				first.traces.name, first.traces.cols, first.traces.dtype, p.traces.name, p.traces.cols, p.traces.dtype)
		}
		if p.scale != first.scale {
			return nil, fmt.Errorf("%s and %s differ in sample interval or range: open them one at a time",
				first.traces.name, p.traces.name)
		}
		traces = append(traces, p.traces)
	}
	f := newFile(format, stacked(traces))
	f.scale, f.function = first.scale, first.function
	columns := map[string][]*array{}
	for _, p := range parts {
		f.Notes, f.Unread = append(f.Notes, p.Notes...), append(f.Unread, p.Unread...)
		for name, a := range p.fields {
			if like := first.fields[name]; like == nil || like.dtype == a.dtype && like.cols == a.cols {
				columns[name] = append(columns[name], a)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(columns)) {
		if len(columns[name]) == len(parts) {
			f.fields[name] = stacked(columns[name])
		} else {
			f.Unread = append(f.Unread, name+" (only some of the traces have it)")
		}
	}
	return f, nil
}
