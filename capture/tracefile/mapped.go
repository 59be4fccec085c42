package tracefile

import (
	"cmp"
	"errors"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

const (
	// Mapping a page costs about as much as copying it, unless it is part of a huge one, which costs nothing.
	page, hugePage = 4096, 2 << 20
	// Touching a page maps those around it too, which wastes little beside a longRun of bytes.
	longRun = 48 << 10
	// populateRead is Linux's MADV_POPULATE_READ.
	populateRead = 22
)

// place is where the first rows of a window lie in a plain file. It has no rows if they lie in none.
type place struct {
	path                string
	offset              int64
	rows, width, stride int // the last two in bytes
}

// dense reports whether p's rows fill a third of the pages from the first to the last.
func (p place) dense() bool { return p.stride-p.width <= max(page, 2*p.width) }

// errNotMapped comes from a file system that cannot map files, or a limit on address space.
var errNotMapped = errors.New("cannot be mapped")

// mapped passes use the bytes from p's first row to the end of its last. It fails if the file has lost some of them.
func (p place) mapped(use func(data []byte) error) (err error) {
	file, err := os.Open(p.path)
	if err != nil {
		return err
	}
	defer file.Close()
	// Whole huge pages are quicker to map than parts of them. Nothing past the end of the file is touched.
	start, end := p.offset&^(hugePage-1), p.offset+int64(p.rows-1)*int64(p.stride)+int64(p.width)
	size := int((end - start + hugePage - 1) &^ (hugePage - 1))
	data, err := unix.Mmap(int(file.Fd()), start, size, unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return errNotMapped
	}
	defer unix.Munmap(data) //nolint:errcheck // It fails only for memory that is not mapped.
	if p.dense() && runtime.GOOS == "linux" {
		// A disk is then read in order, and the kernels can fetch ahead.
		// Where this fails, pages come as they are touched.
		_ = unix.Madvise(data[(p.offset-start)&^int64(os.Getpagesize()-1):end-start], populateRead)
	}
	faulted := parallel.Faults(data, func() { err = use(data[p.offset-start : end-start : end-start]) })
	// The rest of a file's last page reads as zeros, without a fault.
	info, failure := file.Stat()
	switch {
	case failure == nil && info.Size() < end:
		return errShorter(p.path)
	case faulted:
		return badf("%s could not be read: it changed while it was in use, or its disk failed", p.path)
	}
	return cmp.Or(err, failure)
}

// view passes use as many of w's first rows as fit in so many bytes, and at least one, and returns how many.
// It maps them if they lie close or are long, and else has read fetch them.
func (a *array) view(w window, bytes int, read func(window) ([]byte, error), use func(window, simd.Table) error,
) (int, error) {
	p, err := a.place(w)
	if err != nil {
		return 0, err
	}
	if p.rows > 0 && (p.dense() || p.width >= longRun) && (p.offset|int64(p.stride))%int64(a.size) == 0 {
		p.rows = max(1, min(p.rows, bytes/min(p.stride, p.width+2*hugePage)))
		err := p.mapped(func(data []byte) error {
			return use(window{w.row, p.rows, w.col, w.cols}, simd.Table{Stride: p.stride, Bytes: data})
		})
		if !errors.Is(err, errNotMapped) {
			return p.rows, err
		}
	}
	w.rows = max(1, min(w.rows, bytes/(w.cols*a.size)))
	data, err := read(w)
	if err != nil {
		return 0, err
	}
	w.rows = len(data) / (w.cols * a.size)
	return w.rows, use(w, simd.Table{Stride: w.cols * a.size, Bytes: data})
}

// Lend implements capture.Lender.
func (f *File) Lend(first int, loan capture.Loan, spare *capture.Batch, use func(*capture.Batch) error) (int, error) {
	if f.kept != nil {
		return capture.Lend(f.kept, first, loan, spare, use)
	}
	a := f.traces
	kind, known := a.native()
	if !known || a.cols == 0 || f.overRange != nil {
		return 0, nil
	}
	read := func(w window) ([]byte, error) {
		width := w.cols * a.size
		if words := (w.rows*width + 7) / 8; words > cap(spare.Values) {
			spare.Values = simd.Slab[float64](words)
		}
		data := bytesOf(spare.Values[:cap(spare.Values)])[:w.rows*width]
		return data, inPieces(w.rows, max(1, 4*pieceBytes/width), func(from, to int) error {
			return a.readRows(w.row+from, to-from, data[from*width:to*width])
		})
	}
	return a.view(window{first, loan.Traces, 0, a.cols}, loan.Bytes, read, func(w window, table simd.Table) error {
		layout := f.Shape()
		layout.Samples = 0
		spare.Reset(layout, w.rows)
		err := inPieces(w.rows, pieceTraces, func(from, to int) error {
			return f.readLabels(first+from, spare.Slice(from, to))
		})
		if err != nil {
			return err
		}
		table.Kind = kind
		if err := use(spare.WithTable(table, a.cols)); err != nil || f.watch == nil {
			return err
		}
		w.col = f.firstSample
		return f.watch.see(w, table)
	})
}

// pieceTraces have their labels read, or are probed, by one worker at a time.
const pieceTraces = 4096

// inPieces shares out n things among the cores, in equal pieces of up to most, and returns the earliest error.
func inPieces(n, most int, do func(from, to int) error) error {
	failures := make([]error, (n+most-1)/most)
	parallel.For(len(failures), func(_, i int) { failures[i] = do(i*n/len(failures), (i+1)*n/len(failures)) })
	return cmp.Or(failures...)
}

// native returns the kernels' name for d, if they take it as it is.
func (d dtype) native() (simd.Kind, bool) {
	kind := slices.Index([]dtype{
		simd.Int16: {'i', 2}, simd.Int8: {'i', 1}, simd.Uint8: {'u', 1}, simd.Float32: {'f', 4}, simd.Float64: {'f', 8},
	}, d)
	return simd.Kind(kind), kind >= 0
}
