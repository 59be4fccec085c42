package tracefile

import (
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
)

// pieceBytes is the scratch memory of one read, which stays in a core's own cache.
const pieceBytes = 256 << 10

//nolint:gochecknoglobals // A pool is only of use if all reads share it.
var pieces = sync.Pool{New: func() any { return new([pieceBytes]byte) }}

func borrowPiece() *[pieceBytes]byte {
	piece, _ := pieces.Get().(*[pieceBytes]byte)
	return piece
}

func returnPiece(piece *[pieceBytes]byte) { pieces.Put(piece) }

// window is a rectangle of an array.
type window struct{ row, rows, col, cols int }

// array is a table of numbers that stays in its file until a window of it is
// asked for. Every format is opened into arrays, with a row for each trace.
type array struct {
	name string // for messages
	dtype
	rows, cols int
	// read fills dst, row after row, with a window that lies within the array
	// and is not empty. It may be called from several goroutines.
	read func(w window, dst []byte) error
	// locate, if not nil, finds such a window in a file that holds it just as read gives it.
	locate func(w window) (place, error)
}

func newArray(name string, d dtype, rows, cols int, read func(w window, dst []byte) error) *array {
	return &array{name: name, dtype: d, rows: rows, cols: cols, read: read}
}

func (a *array) all() window { return window{0, a.rows, 0, a.cols} }

// readRows fills dst with n whole rows.
func (a *array) readRows(first, n int, dst []byte) error {
	if n == 0 || a.cols == 0 {
		return nil
	}
	return a.read(window{first, n, 0, a.cols}, dst)
}

// eachRun passes use n rows, which are not empty, in runs that each start at the row that it is given.
func (a *array) eachRun(first, n int, use func(first int, data []byte)) error {
	piece, width := borrowPiece(), a.cols*a.size
	defer returnPiece(piece)
	buffer := piece[:]
	if width > len(buffer) {
		buffer = aligned(width)
	}
	for end := first + n; first < end; first += len(buffer) / width {
		data := buffer[:min(end-first, len(buffer)/width)*width]
		if err := a.readRows(first, len(data)/width, data); err != nil {
			return err
		}
		use(first, data)
	}
	return nil
}

// readAs fills dst, which is the size of a window of a, with it. T must be at least as wide as a's numbers.
func readAs[T int16 | float64](a *array, w window, dst []T) error {
	raw, err := readTail(a, w, dst)
	if same := len(raw) == len(bytesOf(dst)) && (a.kind == 'f' || a.fitsCodes()); err == nil && !same {
		decode(dst, a.dtype, raw)
	}
	return err
}

// readTail reads a window of a, as it is stored, into the end of dst. From there it can be
// widened forwards, and no number is overwritten before its turn.
func readTail[T int16 | float64](a *array, w window, dst []T) (raw []byte, err error) {
	memory := bytesOf(dst)
	raw = memory[len(memory)-len(dst)*a.size:]
	return raw, a.read(w, raw)
}

// strided returns the array whose rows start in b at offset and every stride bytes after it.
func strided(b blob, d dtype, rows, cols int, offset int64, stride int) *array {
	locate := func(w window) place {
		start := offset + int64(w.row)*int64(stride) + int64(w.col*d.size)
		return place{b.name, start, w.rows, w.cols * d.size, stride}
	}
	a := newArray(b.name, d, rows, cols, func(w window, dst []byte) error {
		r, done, err := b.open()
		if err != nil {
			return err
		}
		defer done()
		p := locate(w)
		start, width := p.offset, p.width
		if width == stride {
			return b.readAt(r, dst, start)
		}
		// Reading through a gap of under a page costs less than another system call.
		step := pieceBytes / stride
		if stride-width >= 4096 || step < 8 {
			for i := range w.rows {
				if err := b.readAt(r, dst[i*width:][:width], start+int64(i)*int64(stride)); err != nil {
					return err
				}
			}
			return nil
		}
		piece := borrowPiece()
		defer returnPiece(piece)
		for at := 0; at < w.rows; at += step {
			n := min(step, w.rows-at)
			if err := b.readAt(r, piece[:(n-1)*stride+width], start+int64(at)*int64(stride)); err != nil {
				return err
			}
			for i := range n {
				copy(dst[(at+i)*width:][:width], piece[i*stride:])
			}
		}
		return nil
	})
	if b.plain {
		a.locate = func(w window) (place, error) { return locate(w), nil }
	}
	return a
}

// columnMajor returns the array that lies in b from offset on, column after column.
func columnMajor(b blob, d dtype, rows, cols int, offset int64) *array {
	if rows <= 1 || cols <= 1 {
		return strided(b, d, rows, cols, offset, cols*d.size)
	}
	return strided(b, d, cols, rows, offset, rows*d.size).transposed()
}

// inMemory returns an array over data.
func inMemory(name string, d dtype, cols int, data []byte) *array {
	return newArray(name, d, len(data)/(cols*d.size), cols, func(w window, dst []byte) error {
		width := w.cols * d.size
		for i := range w.rows {
			copy(dst[i*width:][:width], data[((w.row+i)*cols+w.col)*d.size:])
		}
		return nil
	})
}

// crop returns a view of one window of a.
func (a *array) crop(to window) *array {
	within := func(w window) window { return window{to.row + w.row, w.rows, to.col + w.col, w.cols} }
	view := newArray(a.name, a.dtype, to.rows, to.cols,
		func(w window, dst []byte) error { return a.read(within(w), dst) })
	view.locate = func(w window) (place, error) { return a.place(within(w)) }
	return view
}

// place is locate for any array.
func (a *array) place(w window) (place, error) {
	if a.locate == nil {
		return place{}, nil
	}
	return a.locate(w)
}

// remembered returns a view that keeps the last few runs of whole rows. Fields that lie side by side
// between samples are asked for one after another, and then cost one pass over the file.
func (a *array) remembered() *array {
	type run struct {
		first int
		*array
	}
	var recent [16]atomic.Pointer[run]
	var next atomic.Uint32
	return newArray(a.name, a.dtype, a.rows, a.cols, func(w window, dst []byte) error {
		size := w.rows * a.cols * a.size
		if size > 4*pieceBytes {
			return a.read(w, dst)
		}
		within := window{0, w.rows, w.col, w.cols}
		for i := range recent {
			if r := recent[i].Load(); r != nil && r.first == w.row && r.rows == w.rows {
				return r.read(within, dst)
			}
		}
		data := make([]byte, size)
		if err := a.readRows(w.row, w.rows, data); err != nil {
			return err
		}
		r := &run{w.row, inMemory(a.name, a.dtype, a.cols, data)}
		recent[next.Add(1)%uint32(len(recent))].Store(r)
		return r.read(within, dst)
	})
}

// head returns a view of the first n rows.
func (a *array) head(n int) *array { return a.crop(window{0, n, 0, a.cols}) }

// repeated returns a view that has a's first row n times.
func (a *array) repeated(n int) *array {
	return newArray(a.name, a.dtype, n, a.cols, func(w window, dst []byte) error {
		width := w.cols * a.size
		err := a.read(window{0, 1, w.col, w.cols}, dst[:width])
		for done := width; done < w.rows*width; done *= 2 {
			copy(dst[done:w.rows*width], dst[:done])
		}
		return err
	})
}

// swapped returns a view of an array that is stored big-endian.
func (a *array) swapped() *array {
	return newArray(a.name, a.dtype, a.rows, a.cols, func(w window, dst []byte) error {
		err := a.read(w, dst)
		swapBytes(dst, a.size)
		return err
	})
}

// transposed returns a view with rows and columns exchanged.
func (a *array) transposed() *array {
	if a.rows == 1 { // which moves nothing
		return newArray(a.name, a.dtype, a.cols, 1, func(w window, dst []byte) error {
			return a.read(window{0, 1, w.row, w.rows}, dst[:w.rows*a.size])
		})
	}
	return newArray(a.name, a.dtype, a.cols, a.rows, func(w window, dst []byte) error {
		step := max(1, 4*pieceBytes/(w.rows*a.size))
		raw := aligned(min(step, w.cols) * w.rows * a.size)
		for at := 0; at < w.cols; at += step {
			n := min(step, w.cols-at)
			piece := raw[:n*w.rows*a.size]
			if err := a.read(window{w.col + at, n, w.row, w.rows}, piece); err != nil {
				return err
			}
			switch out := dst[at*a.size:]; a.size {
			case 1:
				transpose[uint8](out, w.cols, piece, w.rows)
			case 2:
				transpose[uint16](out, w.cols, piece, w.rows)
			case 4:
				transpose[uint32](out, w.cols, piece, w.rows)
			default:
				transpose[uint64](out, w.cols, piece, w.rows)
			}
		}
		return nil
	})
}

func transpose[T number](dst []byte, dstCols int, src []byte, srcCols int) {
	out, in := viewAs[T](dst), viewAs[T](src)
	for i := range srcCols {
		row := out[i*dstCols:][:len(in)/srcCols]
		for j := range row {
			row[j] = in[j*srcCols+i]
		}
	}
}

// wholeNumbers returns a view of a as T, which fails on reading a value that is not a whole number from 0 to most.
func wholeNumbers[T uint8 | uint16](a *array, most T) *array {
	d := dtype{'u', len(bytesOf([]T{0}))}
	if a.dtype == d && most == ^T(0) {
		return a
	}
	return newArray(a.name, d, a.rows, a.cols, func(w window, dst []byte) error {
		if a.size == 1 && d.size == 1 && most <= math.MaxInt8 { // groups, mostly: they need no conversion
			if err := a.read(w, dst); err != nil || T(slices.Max(dst[:w.rows*w.cols])) <= most {
				return err
			}
		}
		values := make([]float64, w.rows*w.cols)
		if err := readAs(a, w, values); err != nil {
			return err
		}
		for i, v := range values {
			if !(v >= 0 && v <= float64(most) && v == math.Trunc(v)) {
				return badf("%s: row %d holds a value that is not a whole number from 0 to %d",
					a.name, w.row+i/w.cols, most)
			}
		}
		cast(viewAs[T](dst), values)
		return nil
	})
}

// stacked returns the rows of parts, which are alike in type and width, one after another.
func stacked(parts []*array) *array {
	ends, rows := make([]int, len(parts)), 0
	for i, p := range parts {
		rows += p.rows
		ends[i] = rows
	}
	first := parts[0]
	return stackedAt(first.name, first.dtype, first.cols, ends, func(i int) (*array, error) { return parts[i], nil })
}

// stackedAt is stacked for parts that are opened when they are read. Part i ends before row ends[i].
func stackedAt(name string, d dtype, cols int, ends []int, open func(i int) (*array, error)) *array {
	// first returns the part that has w's first row, and as much of w as lies in it.
	first := func(w window) (*array, window, error) {
		i := sort.SearchInts(ends, w.row+1)
		part, err := open(i)
		if err != nil {
			return nil, w, err
		}
		return part, window{w.row - (ends[i] - part.rows), min(w.rows, ends[i]-w.row), w.col, w.cols}, nil
	}
	a := newArray(name, d, ends[len(ends)-1], cols, func(w window, dst []byte) error {
		for w.rows > 0 {
			part, within, err := first(w)
			if err != nil {
				return err
			}
			size := within.rows * w.cols * d.size
			if err := part.read(within, dst[:size]); err != nil {
				return err
			}
			w.row, w.rows, dst = w.row+within.rows, w.rows-within.rows, dst[size:]
		}
		return nil
	})
	a.locate = func(w window) (place, error) {
		part, within, err := first(w)
		// Small parts, such as a file for each trace, are better read into one batch.
		const fewestRows = 32
		if err != nil || part.rows < fewestRows || part.rows*part.cols*d.size < 2*hugePage {
			return place{}, err
		}
		return part.place(within)
	}
	return a
}
