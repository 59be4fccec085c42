package capture

import (
	"cmp"
	"context"
	"fmt"

	"github.com/leakloop/leakloop/internal/parallel"
)

// Set is a collection of traces that may be larger than memory: a file, a
// folder of segments, a view of another set, or a Batch.
type Set interface {
	// Len returns the number of traces.
	Len() int
	// Shape describes every trace in the set.
	Shape() Layout
	// Read resets into and fills it with n traces starting at first. It
	// delivers all n or fails, and may be called from several goroutines.
	Read(first, n int, into *Batch) error
}

// Shape implements Set.
func (b *Batch) Shape() Layout { return b.Layout }

// Read implements Set.
func (b *Batch) Read(first, n int, into *Batch) error {
	if err := CheckRange(b, first, n); err != nil {
		return err
	}
	into.Reset(b.Layout, n)
	into.Put(0, b.Slice(first, first+n))
	return nil
}

// CheckRange fails unless set holds n traces starting at first.
func CheckRange(set Set, first, n int) error {
	if first < 0 || n < 0 || n > set.Len()-first {
		return fmt.Errorf("traces %d:%d asked of a set of %d", first, first+n, set.Len())
	}
	return nil
}

const (
	// StreamBytes bounds the batches that Stream reads, so that one is still in cache when it is used.
	StreamBytes = 8 << 20
	// streamPieces of each batch are read side by side.
	streamPieces = 8
)

// Stream passes every trace of set to use, in order and in bounded memory.
// The batch is reused between calls.
func Stream(ctx context.Context, set Set, use func(*Batch) error) error {
	batch := new(Batch)
	for first := 0; first < set.Len(); {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := streamBatch(set, first, batch, use)
		if err != nil {
			return err
		}
		first += n
	}
	return nil
}

// streamBatch reads the batch that starts at trace first, passes it to use, and returns its length.
func streamBatch(set Set, first int, batch *Batch, use func(*Batch) error) (int, error) {
	layout := set.Shape()
	step := max(1, StreamBytes/layout.TraceBytes())
	n := min(step, set.Len()-first)
	batch.Reset(layout, n)
	var failures [streamPieces]error
	pieces := min(n, 1+(streamPieces-1)*n/step)
	parallel.For(pieces, func(_, i int) {
		from, to := i*n/pieces, (i+1)*n/pieces
		piece := batch.Slice(from, to)
		failures[i] = set.Read(first+from, to-from, piece)
		batch.Put(from, piece) // which copies nothing, unless Read gave it other memory
	})
	if err := cmp.Or(failures[:]...); err != nil {
		return 0, err
	}
	return n, use(batch)
}

// Subset returns a view of traces from up to but excluding to, which must lie within set.
func Subset(set Set, from, to int) Set {
	if _, ok := set.(Cropper); ok {
		return croppableSubset{subset{set, from, to - from}}
	}
	return subset{set, from, to - from}
}

type subset struct {
	Set
	first, n int
}

func (s subset) Len() int { return s.n }

func (s subset) Read(first, n int, into *Batch) error {
	if err := CheckRange(s, first, n); err != nil {
		return err
	}
	return s.Set.Read(s.first+first, n, into)
}

// Transform returns a view of set whose samples are computed on reading. Apply
// fills the samples of out, which has the given layout and already carries the
// labels of in. It must be safe to call from several goroutines.
func Transform(set Set, layout Layout, apply func(in, out *Batch)) Set {
	return transformed{set, layout, apply}
}

type transformed struct {
	Set
	layout Layout
	apply  func(in, out *Batch)
}

func (t transformed) Shape() Layout { return t.layout }

func (t transformed) Read(first, n int, into *Batch) error {
	if err := CheckRange(t, first, n); err != nil {
		return err
	}
	into.Reset(t.layout, n)
	// A view may be far narrower than its source, so the source is read in pieces.
	step := max(1, (1<<20)/max(1, t.Set.Shape().Samples))
	var in Batch
	for at := 0; at < n; at += step {
		if err := t.Set.Read(first+at, min(step, n-at), &in); err != nil {
			return err
		}
		out := into.Slice(at, at+in.Len())
		out.PutLabels(0, &in)
		t.apply(&in, out)
	}
	return nil
}

// Cropper is a Set that can read part of each trace without reading the rest.
// A view should be one only if its source is, for an analysis then takes many narrow passes.
type Cropper interface {
	Crop(from, to int) Set
}

type croppableSubset struct{ subset }

func (s croppableSubset) Crop(from, to int) Set {
	return Subset(Crop(s.Set, from, to), s.first, s.first+s.n)
}

// Crop returns a view of samples from up to but excluding to, which must lie within the traces.
func Crop(set Set, from, to int) Set {
	if c, ok := set.(Cropper); ok {
		return c.Crop(from, to)
	}
	layout := set.Shape()
	layout.Samples = to - from
	return Transform(set, layout, func(in, out *Batch) { out.putSamples(in, from) })
}

// Crop implements Cropper.
func (b *Batch) Crop(from, to int) Set { return croppedBatch{b, from, to} }

type croppedBatch struct {
	whole    *Batch
	from, to int
}

func (c croppedBatch) Len() int { return c.whole.Len() }

func (c croppedBatch) Shape() Layout {
	layout := c.whole.Layout
	layout.Samples = c.to - c.from
	return layout
}

func (c croppedBatch) Read(first, n int, into *Batch) error {
	if err := CheckRange(c, first, n); err != nil {
		return err
	}
	into.Reset(c.Shape(), n)
	src := c.whole.Slice(first, first+n)
	into.PutLabels(0, src)
	into.putSamples(src, c.from)
	return nil
}

func (c croppedBatch) Crop(from, to int) Set {
	return croppedBatch{c.whole, c.from + from, c.from + to}
}

// putSamples fills each of b's traces with that of src from one sample on.
func (b *Batch) putSamples(src *Batch, from int) {
	for i := range b.Len() {
		if b.Float {
			copy(b.Values[i*b.Samples:][:b.Samples], src.Values[i*src.Samples+from:])
		} else {
			copy(b.Trace(i), src.Trace(i)[from:])
		}
	}
}
