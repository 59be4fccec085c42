package capture

import (
	"reflect"
	"slices"

	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/simd"
)

// Flags describe one trace.
type Flags uint8

const (
	// Clipped marks a trace that left the ADC's range. Clipping depends on the
	// data, so dropping such traces would bias every statistic.
	Clipped Flags = 1 << iota
	// Fixed marks the fixed group of a fixed-against-random test.
	Fixed
)

// Batch is a run of traces of equal length, with what is known about each.
//
// Samples are stored trace after trace, in Codes or, when Float is set, in
// Values. The per-trace slices all have one entry for each trace; which of
// them mean something is said by the Layout.
type Batch struct {
	Layout

	Codes  []int16   // ADC codes
	Values []float64 // samples of a file that int16 cannot hold
	// lent takes the place of both in a batch from a Lender.
	lent simd.Table

	// A primitive that is no cipher has its input in Plaintext and its output in Ciphertext.
	Plaintext, Ciphertext, Key Column
	// Others go with Layout.Columns.
	Others []Column
	Flags  []Flags
	// Copy is the member of the firmware's pool that ran. The evaluator knows
	// it because it seeds the target; attackers must not read it.
	Copy []uint16
}

// Layout is what all the traces of a batch or a set have in common.
type Layout struct {
	Samples int  // per trace
	Float   bool // samples are in Batch.Values, not Batch.Codes

	// Primitive is what the traces compute; read it with Function. Nil is AES-128 encryption.
	Primitive primitive.Primitive
	// Columns are what else is known of each trace. The slice is shared, and never changed.
	Columns []ColumnShape

	HasPlaintext  bool
	HasCiphertext bool
	HasKey        bool
	HasGroup      bool // the Fixed flag tells two groups apart
	HasCopy       bool

	Interval        float64 // seconds per sample; 0 if unknown
	SamplesPerCycle float64 // per CPU cycle; 0 if unknown
	VoltsPerCode    float64 // 0 if unknown
}

// Function returns what the traces compute.
func (l Layout) Function() primitive.Primitive { return orDefault(l.Primitive) }

func orDefault(p primitive.Primitive) primitive.Primitive {
	if p == nil {
		return aes.Default()
	}
	return p
}

// TraceBytes returns the memory that one trace of a Batch takes.
func (l Layout) TraceBytes() int {
	sizes, sample := l.Function().Sizes(), 2
	if l.Float {
		sample = 8
	}
	bytes := sample*l.Samples + sizes.Key + sizes.Input + sizes.Output + 3 // the flags and the copy
	for _, c := range l.Columns {
		bytes += c.Width
	}
	return bytes
}

// Equal reports whether traces of both layouts can share a set. A primitive is known by its name, sizes and direction.
func (l Layout) Equal(other Layout) bool {
	a, b := l.Function(), other.Function()
	l.Primitive, other.Primitive = nil, nil
	return a.Name() == b.Name() && a.Sizes() == b.Sizes() && a.Decrypts() == b.Decrypts() && reflect.DeepEqual(l, other)
}

// NewBatch returns a zeroed batch of n traces.
func NewBatch(layout Layout, n int) *Batch {
	b := new(Batch)
	b.Reset(layout, n)
	return b
}

// Reset reshapes b to n traces, reusing its memory where that is large enough.
// Flags and copies are cleared; everything else is for the caller to overwrite.
func (b *Batch) Reset(layout Layout, n int) {
	b.Layout = layout
	b.Codes, b.Values, b.lent = b.Codes[:0], b.Values[:0], simd.Table{}
	if layout.Float {
		b.Values = resize(b.Values, n*layout.Samples)
	} else {
		b.Codes = resize(b.Codes, n*layout.Samples)
	}
	sizes := layout.Function().Sizes()
	b.Input().reset(sizes.Input, n)
	b.Output().reset(sizes.Output, n)
	b.Key.reset(sizes.Key, n)
	b.Others = resize(b.Others, len(layout.Columns))
	for i, shape := range layout.Columns {
		b.Others[i].reset(shape.Width, n)
	}
	b.Flags = resize(b.Flags, n)
	b.Copy = resize(b.Copy, n)
	clear(b.Flags)
	clear(b.Copy)
}

func resize[T ~int16 | ~uint8 | ~uint16 | ~float64 | Column](s []T, n int) []T {
	return slices.Grow(s[:0], n)[:n]
}

// Len returns the number of traces.
func (b *Batch) Len() int { return len(b.Flags) }

// Input returns the text that each call is given.
func (b *Batch) Input() *Column {
	if b.Function().Decrypts() {
		return &b.Ciphertext
	}
	return &b.Plaintext
}

// Output returns the text that each call gives back.
func (b *Batch) Output() *Column {
	if b.Function().Decrypts() {
		return &b.Plaintext
	}
	return &b.Ciphertext
}

// Column returns one of Layout.Columns by name.
func (b *Batch) Column(name string) (c Column, ok bool) {
	if i := slices.IndexFunc(b.Columns, func(shape ColumnShape) bool { return shape.Name == name }); i >= 0 {
		return b.Others[i], true
	}
	return Column{}, false
}

// Trace returns the codes of trace i, in place. The batch must not be Float.
func (b *Batch) Trace(i int) []int16 { return b.Codes[i*b.Samples : (i+1)*b.Samples] }

// Row fills dst with the first len(dst) samples of trace i, however they are stored.
func Row[T float32 | float64](b *Batch, i int, dst []T) {
	if b.Float {
		for t, v := range b.Values[i*b.Samples:][:len(dst)] {
			dst[t] = T(v)
		}
		return
	}
	for t, v := range b.Trace(i)[:len(dst)] {
		dst[t] = T(v)
	}
}

// Slice returns traces from up to but excluding to. It shares b's memory.
func (b *Batch) Slice(from, to int) *Batch {
	s := &Batch{
		Layout:     b.Layout,
		Plaintext:  b.Plaintext.Slice(from, to),
		Ciphertext: b.Ciphertext.Slice(from, to),
		Key:        b.Key.Slice(from, to),
		Flags:      b.Flags[from:to:to],
		Copy:       b.Copy[from:to:to],
	}
	for _, c := range b.Others {
		s.Others = append(s.Others, c.Slice(from, to))
	}
	lo, hi := from*b.Samples, to*b.Samples
	switch {
	case b.lent.Bytes != nil:
		s.lent = b.lent.From(from, 0)
	case b.Float:
		s.Values = b.Values[lo:hi:hi]
	default:
		s.Codes = b.Codes[lo:hi:hi]
	}
	return s
}

// Put overwrites b from trace at onward with src, whose samples are shaped alike.
func (b *Batch) Put(at int, src *Batch) {
	if b.Float {
		copy(b.Values[at*b.Samples:], src.Values)
	} else {
		copy(b.Codes[at*b.Samples:], src.Codes)
	}
	b.PutLabels(at, src)
}

// PutLabels is Put for everything but the samples.
func (b *Batch) PutLabels(at int, src *Batch) {
	b.Plaintext.put(at, src.Plaintext)
	b.Ciphertext.put(at, src.Ciphertext)
	b.Key.put(at, src.Key)
	for i, shape := range b.Columns {
		if c, ok := src.Column(shape.Name); ok {
			b.Others[i].put(at, c)
		}
	}
	copy(b.Flags[at:], src.Flags)
	copy(b.Copy[at:], src.Copy)
}
