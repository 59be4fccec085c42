package attack

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// traces is a set that is read as float32 samples about a centre.
type traces struct {
	capture.Set
	// centre is close to the mean trace. Subtracting it keeps sums precise.
	centre []float32
	// alignment is what has been done to the set, or empty.
	alignment align.Method
	// order is the statistical order of what is derived from them; 0 means 1.
	order  int
	spares *sync.Pool // of *scratch
}

func newTraces(ctx context.Context, set capture.Set) (traces, error) {
	n := min(set.Len(), 64)
	t := traces{Set: set, centre: make([]float32, set.Shape().Samples), spares: new(sync.Pool)}
	row := make([]float32, len(t.centre))
	return t, capture.Stream(ctx, capture.Subset(set, 0, n), func(b *capture.Batch) error {
		for i := range b.Len() {
			capture.Row(b, i, row)
			for s, v := range row {
				t.centre[s] += v / float32(n)
			}
		}
		return nil
	})
}

// realignedTraces returns the attacked and the profiling traces after alignment.
// They have one centre, so that their values compare.
func realignedTraces(ctx context.Context, in *attacker.Input) (attack, profile traces, err error) {
	sets, method, err := in.Realigned(ctx)
	if err != nil {
		return attack, profile, err
	}
	attack, err = newTraces(ctx, sets.Attack)
	if method != align.None {
		attack.alignment = method
	}
	return attack, attack.with(sets.Profile), err
}

// with returns another set, read about the same centre.
func (t traces) with(set capture.Set) traces {
	t.Set = set
	return t
}

// crop returns the samples from up to but excluding to.
func (t traces) crop(from, to int) traces {
	t.Set, t.centre = capture.Crop(t.Set, from, to), t.centre[from:to]
	return t
}

// variant starts the description of an attack on these traces.
func (t traces) variant(round aes.Round, method string) rank.Variant {
	v := rank.Variant{Name: round.String() + ", " + method, Round: round, Order: t.order}
	if t.alignment != "" {
		v.Name += ", after " + string(t.alignment) + " alignment"
	}
	return v
}

// samplesPerCycle returns the samples in a CPU cycle, rounded; 1 where that is unknown.
func (t traces) samplesPerCycle() int { return max(1, int(math.Round(t.Shape().SamplesPerCycle))) }

// batchTraces returns how many traces to read at a time, so that they stay in the cache.
func (t traces) batchTraces() int { return min(256, max(1, (1<<18)/len(t.centre))) }

// centred fills row with the samples of trace i of b, less the centre.
func (t traces) centred(b *capture.Batch, i int, row []float32) {
	if !b.Float {
		kernel.CentreCodes(row, b.Trace(i), t.centre)
		return
	}
	for s, v := range b.Values[i*b.Samples:][:len(row)] {
		row[s] = float32(v - float64(t.centre[s]))
	}
}

// labels is all that is known of the profiling traces but their samples.
type labels struct{ *capture.Batch }

func readLabels(ctx context.Context, set capture.Set) (labels, error) {
	set = capture.Crop(set, 0, 1)
	all, at := capture.NewBatch(set.Shape(), set.Len()), 0
	return labels{all}, capture.Stream(ctx, set, func(b *capture.Batch) error {
		all.PutLabels(at, b)
		at += b.Len()
		return nil
	})
}

// inputs returns a round's text and key in each trace.
func (l labels) inputs(round aes.Round) (texts, keys []aes.Block) {
	texts, keys = make([]aes.Block, l.Len()), make([]aes.Block, l.Len())
	for i := range texts {
		texts[i], keys[i] = round.Inputs(l.Key.Row(i), l.Plaintext.Block(i), l.Ciphertext.Block(i))
	}
	return texts, keys
}

// keysVary reports whether the first key byte takes enough values to learn from.
func (l labels) keysVary() bool {
	firsts := make([]byte, l.Len())
	for i := range firsts {
		firsts[i] = l.Key.Row(i)[0]
	}
	slices.Sort(firsts)
	return len(slices.Compact(firsts)) >= 16
}
