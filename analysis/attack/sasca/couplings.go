package sasca

import (
	"context"
	"fmt"
	"math/bits"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/capture"
)

const (
	// Couplings are looked for over reach CPU cycles, in couplingRows cycles of couplingPairs pairs of traces.
	reach, couplingPairs, couplingRows = 2, 12, 12000
	// Up to mostCouplings are taken, each of which explains leastCoupling of the noise that is left.
	mostCouplings, leastCoupling = 6, 0.03
)

// coupling is a transition that the emulator does not know: from the value in one slot
// of a CPU cycle that is lag earlier, to the value in another slot now.
type coupling struct {
	now, before, lag int
	both             bool // it takes both paths to be driven, and otherwise an idle one counts as zero
}

func (c coupling) word(call *capture.Call, width, t int) uint32 {
	if t < c.lag {
		return 0
	}
	now, before := call.Words[t*width+c.now], call.Words[(t-c.lag)*width+c.before]
	if c.both && (now == 0 || before == 0) {
		return 0
	}
	return now ^ before
}

// findCouplings returns the transitions that the readings follow beyond the known paths, by forward selection.
// They matter because one may bring two shares together, where the code was written to keep them apart.
func (p *profile) findCouplings(ctx context.Context, replayer capture.Replayer, job *capture.Job) ([]coupling, error) {
	var candidates []coupling
	for now := 0; now < p.slots; now += 2 {
		for before := 0; before < p.slots; before += 2 {
			for lag := range reach + 1 {
				if lag > 0 || before < now {
					candidates = append(candidates, coupling{now, before, lag, true}, coupling{now, before, lag, false})
				}
			}
		}
	}
	// A row is the known weights, the candidates' and the reading.
	width, pairs := p.slots+len(candidates)+1, p.pairs(0, p.training)
	pairs = pairs[:min(len(pairs), max(couplingPairs, couplingRows/len(p.cycles)/4))]
	scatter, step := model.NewScatter(width), max(1, len(pairs)*len(p.cycles)/couplingRows)
	var call capture.Call
	rows := make([]float32, (len(p.cycles)+step-1)/step*width)
	for k, pair := range pairs {
		clear(rows)
		for side, i := range pair {
			if err := replayer.Replay(ctx, job, i, p.Spans, &call); err != nil {
				return nil, err
			}
			e, sign := &p.examples[i], float32(1-2*side)
			for position := k % step; position < len(p.cycles); position += step {
				row, t := rows[position/step*width:][:width], p.In(e.member, p.cycles[position].Time)
				if t >= call.Cycles() || p.starts[e.member][position] < 0 {
					continue
				}
				for slot, w := range call.Cycle(t) {
					row[slot] += sign * float32(bits.OnesCount32(w))
				}
				for j, c := range candidates {
					row[p.slots+j] += sign * float32(bits.OnesCount32(c.word(&call, call.Width, t)))
				}
				row[width-1] += sign * e.readings[position]
			}
		}
		scatter.Consume(rows)
	}
	var found []coupling
	for _, j := range selectForward(model.Pool(scatter), p.slots) {
		found = append(found, candidates[j-p.slots])
	}
	return found, nil
}

// selectForward returns the values that best predict the last one, beyond the first few, which are given.
func selectForward(g model.Gaussian, given int) (chosen []int) {
	last, before := len(g.Cov)-1, make([]float64, len(g.Cov))
	for i := range before {
		before[i] = g.Cov[i][i]
	}
	open := func(i int) bool { return g.Cov[i][i] > 1e-3*before[i] }
	takeOut := func(i int) {
		pivot := slices.Clone(g.Cov[i])
		for j, row := range g.Cov {
			floats.AddScaled(row, -pivot[j]/pivot[i], pivot)
		}
	}
	for i := range given {
		if open(i) {
			takeOut(i)
		}
	}
	for len(chosen) < mostCouplings {
		best, most := -1, max(leastCoupling, 40/g.N)*g.Cov[last][last]
		for i := given; i < last; i++ {
			if explained := g.Cov[i][last] * g.Cov[i][last] / g.Cov[i][i]; open(i) && explained > most {
				best, most = i, explained
			}
		}
		if best < 0 {
			break
		}
		chosen = append(chosen, best)
		takeOut(best)
	}
	return chosen
}

// coupled is a replayer with a further path for each coupling.
type coupled struct {
	capture.Replayer
	couplings []coupling
}

func (c coupled) Paths() []string {
	known := c.Replayer.Paths()
	paths := slices.Clone(known)
	for _, k := range c.couplings {
		paths = append(paths, fmt.Sprintf("%s against %s at lag %d", known[k.now/2], known[k.before/2], k.lag))
	}
	return paths
}

func (c coupled) Replay(ctx context.Context, job *capture.Job, index int, spans []capture.Span,
	into *capture.Call) error {
	var wider []capture.Span
	for _, span := range spans {
		wider = append(wider, capture.Span{From: max(0, span.From-reach), To: span.To})
	}
	if err := c.Replayer.Replay(ctx, job, index, wider, into); err != nil {
		return err
	}
	if spans == nil {
		spans = []capture.Span{{To: into.Cycles()}}
	}
	// The cycles move apart in place, the last first.
	narrow, extra := into.Width, make([]uint32, 2*len(c.couplings))
	into.Width += len(extra)
	into.Words = slices.Grow(into.Words, into.Cycles()*len(extra))[:into.Cycles()*into.Width]
	for _, span := range slices.Backward(spans) {
		for t := min(span.To, into.Cycles()) - 1; t >= span.From; t-- {
			for i, k := range c.couplings {
				extra[2*i+1] = k.word(into, narrow, t)
			}
			words := into.Cycle(t)
			copy(words[copy(words, into.Words[t*narrow:][:narrow]):], extra)
		}
	}
	return nil
}
