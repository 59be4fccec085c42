package attack

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// evidence is what one leak says about the guesses at one byte. It has sums for each
// component, whose one column is what was observed, and whose prediction is what a guess expects.
type evidence struct {
	*fitted
	sums []stats.GuessSums
}

func newEvidence(f *fitted) *evidence {
	e := &evidence{fitted: f}
	for range f.components {
		e.sums = append(e.sums, stats.NewGuessSums(1))
	}
	return e
}

// add takes in traces for a leak of one byte.
func (e *evidence) add(s sheet, scratch *stats.GuessScratch) {
	for d, c := range e.components {
		sums := &e.sums[d]
		if e.kind != keyLeak {
			s.addTo(sums, c.prediction, e.round, e.position(), e.first+d, scratch)
			continue
		}
		sums.N += float64(s.len())
		for i := range s.len() {
			sums.Columns[0].X += float64(e.in(s.at(i))[d])
		}
	}
}

// addTo adds the log-likelihood of each guess, against that of a value drawn at random.
func (e *evidence) addTo(scores *[256]float64) {
	for d, c := range e.components {
		s, y, fixed := &e.sums[d], &e.sums[d].Columns[0], e.fixed[d]
		if e.kind == keyLeak {
			mean, scale := y.X/s.N, 0.5/(fixed+e.varying[d]/s.N)
			for guess, expected := range c.expected {
				scores[guess] -= scale * (mean - float64(expected)) * (mean - float64(expected))
			}
			continue
		}
		// The share of the mean residual that the fixed noise excuses.
		excuse, total := 0.5*fixed/(1+s.N*fixed), 1+c.signal
		random := -0.5 * (s.N*math.Log(total) + (y.XX-y.X*y.X*fixed/(total+s.N*fixed))/total)
		common := -0.5*(y.XX+s.Common) - random
		for guess, expected := range &s.H {
			residual := y.X - float64(expected)
			scores[guess] += common + excuse*residual*residual + float64(y.XH[guess]) - 0.5*float64(s.HH[guess])
		}
	}
}

// conditional is the evidence of a joint leak on one of its bytes, given guesses at the others.
type conditional struct {
	*evidence
	target int // term
	given  [4]byte
	next   int // trace of the attack set
}

// recentTraces is how many traces of an attack set are gone through again when a guess at another byte changes.
const recentTraces = 16384

// templateScorer scores each byte by its own leaks, and then extends the bytes that it is
// surest of: a joint leak with one byte left open speaks about that byte.
type templateScorer struct {
	scratch   stats.GuessScratch
	seen      observations
	positions []int
	single    []*evidence
	joint     []*conditional
	recent    []observation // trace i of the attack set is at i % recentTraces
	traces    int
}

func newTemplateScorer(seen observations, fits []*fitted, positions []int) *templateScorer {
	s := &templateScorer{seen: seen, positions: positions}
	for _, f := range fits {
		if f.kind == jointLeak {
			s.joint = append(s.joint, &conditional{evidence: &evidence{fitted: f}, target: -1})
		} else {
			s.single = append(s.single, newEvidence(f))
		}
	}
	return s
}

func (s *templateScorer) Add(ctx context.Context, from, to int) error {
	return eachSheet(ctx, s.seen, from, to, func(some sheet) {
		for _, e := range s.single {
			e.add(some, &s.scratch)
		}
		for i := 0; len(s.joint) > 0 && i < some.len(); i++ {
			if s.traces < recentTraces {
				s.recent = append(s.recent, nil)
			}
			s.recent[s.traces%recentTraces] = some.at(i)
			s.traces++
		}
	})
}

func (s *templateScorer) Score(into *rank.Scores) {
	for _, position := range s.positions {
		clear(into[position][:])
	}
	for _, e := range s.single {
		e.addTo(&into[e.position()])
	}
	if len(s.joint) == 0 {
		return
	}
	const certain = 0.9999
	var sure [16]float64
	var guess aes.Block
	weigh := func(position int) { guess[position], sure[position] = into.Favourite(position) }
	open := slices.Clone(s.positions)
	for _, position := range open {
		weigh(position)
	}
	for len(open) > 1 {
		next := slices.MaxFunc(open, func(a, b int) int { return cmp.Compare(sure[a], sure[b]) })
		if sure[next] < 0.3 {
			return
		}
		open = slices.DeleteFunc(open, func(position int) bool { return position == next })
		for _, c := range s.joint {
			target, left, touched, trust := 0, 0, false, certain
			for i, t := range c.terms {
				if slices.Contains(open, t.position) {
					target, left = i, left+1
				} else {
					touched, trust = touched || t.position == next, trust*sure[t.position]
				}
			}
			position := c.terms[target].position
			if left != 1 || !touched || sure[position] > certain {
				continue
			}
			// If the given bytes are wrong the leak says nothing, which bounds what it can hold against a guess.
			var says [256]float64
			s.condition(c, target, &guess).addTo(&says)
			floor := math.Log((1 - trust) / trust)
			for g, nats := range &says {
				into[position][g] += max(nats, floor)
			}
			weigh(position)
		}
	}
}

// condition brings c up to date, starting afresh if it was given other guesses.
func (s *templateScorer) condition(c *conditional, target int, guess *aes.Block) *evidence {
	var given [4]byte
	for i, t := range c.terms {
		if i != target {
			given[i] = guess[t.position]
		}
	}
	if c.target != target || c.given != given {
		*c = conditional{evidence: newEvidence(c.fitted), target: target, given: given}
	}
	own := c.terms[target]
	var expected table
	for c.next = max(c.next, s.traces-recentTraces); c.next < s.traces; c.next++ {
		o, others := s.recent[c.next%recentTraces], byte(0)
		for i, t := range c.terms {
			if i != target {
				others ^= t.of[o.text(c.round, t.position)^given[i]]
			}
		}
		text := o.text(c.round, own.position)
		for d, component := range c.components {
			for g := range expected {
				expected[g] = component.expected[others^own.of[text^byte(g)]]
			}
			c.sums[d].Add(&expected, c.in(o)[d:d+1])
		}
	}
	return c.evidence
}
