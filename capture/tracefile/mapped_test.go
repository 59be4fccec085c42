package tracefile

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/screen"
	"github.com/leakloop/leakloop/internal/parallel"
)

// savedAs writes values as a .npy file of traces.
func savedAs(t *testing.T, d dtype, samples int, values []float64) string {
	raw := aligned(len(values) * d.size)
	encode(raw, d, values)
	header := fmt.Sprintf("{'descr': '<%c%d', 'fortran_order': False, 'shape': (%d, %d), }",
		d.kind, d.size, len(values)/samples, samples)
	return write(t, filepath.Join(t.TempDir(), "traces.npy"),
		fmt.Sprintf("%s\x01\x00\x76\x00%-117s\n%s", npyMagic, header, raw))
}

func someNumbers(n int) []float64 {
	values, r := make([]float64, n), capture.Seed(1).Rand()
	for i := range values {
		values[i] = float64(r.IntN(128))
	}
	return values
}

// borrowed returns the samples and the flags that borrowing set shows.
func borrowed(t *testing.T, set capture.Set) (samples []float64, flags []capture.Flags, err error) {
	err = capture.Borrow(t.Context(), set, capture.Loan{Traces: 7, Bytes: 40_000}, new(capture.Batch),
		func(b *capture.Batch) error {
			row := make([]float64, b.Samples)
			for i := range b.Len() {
				b.Slice(i, i+1).Table().Read(row, 0)
				samples = append(samples, row...)
			}
			flags = append(flags, b.Flags...)
			return nil
		}, func() bool { return !slices.ContainsFunc(samples, math.IsNaN) })
	return samples, flags, err
}

func TestBorrowingShowsWhatReadingDoes(t *testing.T) {
	set := written(t, example(30, 5000))
	paths := []string{set, converted(t, set, "set.trs")}
	for _, d := range []dtype{{'i', 1}, {'u', 1}, {'i', 2}, {'u', 2}, {'f', 4}, {'f', 8}} {
		paths = append(paths, savedAs(t, d, 5000, someNumbers(30*5000)))
	}
	for _, path := range paths {
		f := open(t, path, Options{Traces: Range{1, 29}, Samples: Range{3, 0}})
		marks := new(screen.Marks)
		marks.Add(9)
		for _, view := range []capture.Set{
			screen.Without(f, marks), f, f.Crop(100, 4000), f.Crop(9, 50),
			capture.Subset(f, 2, 20), readAll(t, f).Crop(1, 9),
		} {
			samples, flags, err := borrowed(t, view)
			want := readAll(t, view)
			if err != nil || !slices.Equal(samples, samplesOf(want)) || !slices.Equal(flags, want.Flags) {
				t.Errorf("%s, %s, %d samples: they differ (%v)", path, f.traces.dtype, view.Shape().Samples, err)
			}
		}
	}
}

func TestBorrowingNamesASampleThatIsNoNumber(t *testing.T) {
	values := someNumbers(30 * 100)
	values[2042] = math.NaN()
	_, _, err := borrowed(t, open(t, savedAs(t, dtype{'f', 4}, 100, values), Options{}))
	wantBadInput(t, err, "sample 42 of trace 20 is NaN")
}

func TestBorrowingChecksTheChecksum(t *testing.T) {
	dir := written(t, example(30, 100))
	data := contents(t, filepath.Join(dir, tracesFile))
	data[len(data)-1]++
	write(t, filepath.Join(dir, tracesFile), data)
	_, _, err := borrowed(t, open(t, dir, Options{}))
	wantBadInput(t, err, "checksum is wrong")
}

func TestAFileThatShrinksWhileItIsLentIsAnError(t *testing.T) {
	const traces, samples = 200, 1000
	for _, size := range []int64{0, 50_000, npyHeaderBytes + traces*samples - 1} {
		path := savedAs(t, dtype{'i', 1}, samples, someNumbers(traces*samples))
		_, err := open(t, path, Options{}).Lend(0, capture.Loan{Traces: traces, Bytes: 1 << 20}, new(capture.Batch),
			func(b *capture.Batch) error {
				must(t, os.Truncate(path, size))
				parallel.For(b.Len(), func(_, i int) { b.Table().Read(make([]float64, samples), i) })
				return nil
			})
		wantBadInput(t, err, "has become shorter")
	}
}

func TestPresumingMissesNoFault(t *testing.T) {
	const samples = 90
	for name, spoil := range map[string]func(values []float64){
		"sound":    nil,
		"flat":     func(values []float64) { clear(values[99*samples:]) },
		"stuck":    func(values []float64) { copy(values[51*samples:], values[50*samples:51*samples]) },
		"repeated": func(values []float64) { copy(values[80*samples:], values[:20*samples]) },
	} {
		values := someNumbers(100 * samples)
		if spoil != nil {
			spoil(values)
		}
		path := savedAs(t, dtype{'i', 2}, samples, values)
		for read, view := range map[string]func(f *File) capture.Set{
			"whole":         func(f *File) capture.Set { return f },
			"half":          func(f *File) capture.Set { return capture.Subset(f, 0, 50) },
			"the probes":    func(f *File) capture.Set { return f.Crop(10, 60) },
			"other samples": func(f *File) capture.Set { return f.Crop(60, 70) },
		} {
			f := open(t, path, Options{Samples: Range{5, 0}})
			must(t, f.Presume(t.Context()))
			_, _, err := borrowed(t, view(f))
			if err == nil && spoil == nil && (f.watch.unseen.rows == 0) != (read == "whole" || read == "the probes") {
				t.Errorf("%s: %d traces are left to survey", read, f.watch.unseen.rows)
			}
			if err == nil {
				err = f.Confirm(t.Context(), nil)
			}
			if errors.Is(err, ErrUnscreened) != (spoil != nil) || spoil == nil && err != nil {
				t.Errorf("%s, %s: %v", name, read, err)
			}
		}
	}
}
