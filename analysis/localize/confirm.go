package localize

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
)

// The confirmation is a permutation test on the traces that nothing has used.
//
// Each column is a sample, or a sample times a partner input, with a profile: the
// value that training expects of it in each class. Its statistic is the sum of
// column times profile over the traces. Shuffling the labels gives the same sum
// without a leak; the largest over all columns and labels, in each shuffle, gives
// the threshold. That holds whatever the noise's distribution or correlation.
// Labels are shuffled within blocks of consecutive traces, so that the test
// streams, and drift slower than a block cancels.
const (
	shuffles = 399
	beaten   = 1 // shuffles that may outscore a confirmed leak
	// FalseAlarm bounds the probability that Locate lists anything where nothing leaks.
	FalseAlarm = (1.0 + beaten) / (1 + shuffles)

	blockTraces = 256
	maxColumns  = 4096
)

type test struct {
	label  stats.Label
	strips []*strip

	classes [blockTraces]byte // of the block being gathered
	traces  int
}

func newTest(
	ctx context.Context, label stats.Label, f *features, train examples, means *classMeans,
	scores []float64, inputs []int,
) (*test, error) {
	var columns []column
	inputs = inputs[:min(len(inputs), maxColumns/f.width+1)]
	const pairValues = 1 << 22
	residuals := means.residuals(train.head(min(pairTraces, pairValues/len(inputs))), inputs)
	pairs, err := scanPairs(ctx, residuals, regroup([]stats.Label{encodedLabel(label, 0)}, weight), nil)
	if err != nil {
		return nil, err
	}
	bar, even := chance(len(inputs)), stat.Mean(scores, nil)
	for rank, j := range inputs {
		profile, handicap := means.profile(j), math.Log1p(float64(rank))
		// A sample that only explains a leak's noise or timing also has a telling
		// product with it. That is no leak of its own, unless the mask says so.
		partner := inputs[pairs.Partner[0][rank]]
		assists := scores[j] <= even && (scores[partner] > even || means.effect(partner).z >= 3)
		paired := pairs.Z[0][rank] > bar && !assists
		for sample, end := f.run(j); sample < end; sample++ {
			columns = append(columns, column{sample, -1, handicap, profile})
			if paired {
				columns = append(columns, column{sample, partner, handicap, means.trend})
			}
		}
	}
	t := &test{label: label}
	for group := range slices.Chunk(columns[:min(len(columns), maxColumns)], tile) {
		t.strips = append(t.strips, newStrip(f, group))
	}
	return t, nil
}

// gather enters the listed traces of b in the block, from place at on.
func (t *test) gather(at int, b *capture.Batch, traces []int) {
	for k, i := range traces {
		t.classes[at+k] = t.label.Of(b, i)
		for _, s := range t.strips {
			s.gather(at+k, b, i)
		}
	}
}

// orders has the true order of a block's traces, and then each shuffle's.
type orders [1 + shuffles][blockTraces]byte

func (o *orders) draw(n int, r *rand.Rand) {
	for i := range n {
		o[0][i] = byte(i)
	}
	for shuffle := range shuffles {
		order := &o[1+shuffle]
		*order = o[shuffle]
		r.Shuffle(n, func(a, b int) { order[a], order[b] = order[b], order[a] })
	}
}

// finishBlock sums the block's n traces in every order. Scratch is overwritten.
func (t *test) finishBlock(n int, o, scratch *orders) {
	counts := make([]float64, t.label.Classes)
	for _, class := range t.classes[:n] {
		counts[class]++
	}
	for shuffle := range o {
		for i, from := range o[shuffle][:n] {
			scratch[shuffle][i] = t.classes[from]
		}
	}
	for _, s := range t.strips {
		s.finishBlock(n, counts, scratch)
	}
	t.traces += n
}

// leaks lists the samples that score above bar, each with the lowest order that does.
func (t *test) leaks(bar float64) []Leak {
	var leaks []Leak
	for _, s := range t.strips {
		for j, c := range s.columns {
			z, score := s.score(0, j)
			if score <= bar || len(leaks) > 0 && leaks[len(leaks)-1].Sample == c.sample {
				continue
			}
			leak := Leak{Sample: c.sample, Order: 1, Z: z, Correlation: min(1, z/math.Sqrt(float64(t.traces-1)))}
			if c.partner >= 0 {
				leak.Order = 2
			}
			leaks = append(leaks, leak)
		}
	}
	slices.SortStableFunc(leaks, func(a, b Leak) int { return cmp.Compare(b.Z, a.Z) })
	return leaks
}

// confirm runs the tests and enters their findings in results.
func confirm(ctx context.Context, set capture.Set, tests []*test, results []Result, seed capture.Seed) error {
	dealer, shuffler, gathered := newDealer(seed), seed.Derive("shuffles", 0).Rand(), 0
	shared, scratch := new(orders), make([]orders, parallel.Workers())
	finishBlock := func() {
		shared.draw(gathered, shuffler)
		parallel.For(len(tests), func(worker, l int) { tests[l].finishBlock(gathered, shared, &scratch[worker]) })
		gathered = 0
	}
	err := capture.Stream(ctx, set, func(b *capture.Batch) error {
		for fresh := dealer.deal(b)[confirming]; len(fresh) > 0 && ctx.Err() == nil; {
			n := min(len(fresh), blockTraces-gathered)
			parallel.For(len(tests), func(_, l int) { tests[l].gather(gathered, b, fresh[:n]) })
			gathered, fresh = gathered+n, fresh[n:]
			if gathered == blockTraces {
				finishBlock()
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	if gathered > 1 {
		finishBlock()
	}
	highest := make([]float64, shuffles)
	for _, t := range tests {
		for _, s := range t.strips {
			s.raise(highest)
		}
	}
	slices.Sort(highest)
	for l, t := range tests {
		results[l].Leaks, results[l].Tested = t.leaks(highest[shuffles-1-beaten]), t.traces
	}
	return nil
}
