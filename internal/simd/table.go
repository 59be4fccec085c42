package simd

import "unsafe"

// Kind is a type of sample that the kernels take as it is stored. The generator lists them in the same order.
type Kind int

// The kinds: first those of ADC codes, then those of real samples.
const (
	Int16 Kind = iota
	Int8
	Uint8
	Float32
	Float64
)

// Size returns the bytes of one sample.
func (k Kind) Size() int { return [...]int{2, 1, 1, 4, 8}[k] }

// Table is rows of samples as they lie in memory. Anything may lie between them, NaNs included.
type Table struct {
	Kind   Kind
	Stride int    // bytes from one row to the next
	Bytes  []byte // from the first sample on, and aligned for it
}

// TableOf views samples as rows of a given width.
func TableOf[T int16 | int8 | uint8 | float32 | float64](kind Kind, samples []T, width int) Table {
	start := (*byte)(unsafe.Pointer(unsafe.SliceData(samples)))
	return Table{kind, width * kind.Size(), unsafe.Slice(start, len(samples)*int(unsafe.Sizeof(*new(T))))}
}

// From returns the part of t that starts at a row and a column.
func (t Table) From(row, column int) Table {
	t.Bytes = t.Bytes[min(len(t.Bytes), row*t.Stride+column*t.Kind.Size()):]
	return t
}

// Read fills dst from the start of a row.
func (t Table) Read(dst []float64, row int) {
	from := row * t.Stride
	start := unsafe.Pointer(unsafe.SliceData(t.Bytes[from : from+len(dst)*t.Kind.Size() : len(t.Bytes)]))
	switch t.Kind {
	case Int16:
		convert(dst, unsafe.Slice((*int16)(start), len(dst)))
	case Int8:
		convert(dst, unsafe.Slice((*int8)(start), len(dst)))
	case Uint8:
		convert(dst, unsafe.Slice((*uint8)(start), len(dst)))
	case Float32:
		convert(dst, unsafe.Slice((*float32)(start), len(dst)))
	case Float64:
		copy(dst, unsafe.Slice((*float64)(start), len(dst)))
	}
}
