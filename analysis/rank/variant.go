package rank

import (
	"context"

	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// A Variant is one way to score key guesses on the attack set. An attacker offers
// several, such as one for each end of the cipher, and is judged by the best.
type Variant struct {
	Name  string
	Round aes.Round // whose key the guesses are at
	Order int       // statistical; 0 means 1
	// Open returns a Scorer that has seen no traces. Scorers run at the same time.
	Open func() Scorer
	// Credence, if set, gives the probability that each byte's final scores rest on a real leak and
	// not on the luckiest of many places that were tried. It tempers the belief, and never a rank.
	Credence func(final *Scores) [16]float64
	// Costly says that Score takes milliseconds. The judge then takes larger steps and fewer sets.
	Costly bool

	// The rest is for profiled attackers, and optional.
	Profiling int // traces learned from
	// Accuracy returns the share of attack traces put in the right class, given the round key.
	Accuracy func(ctx context.Context, roundKey aes.Block) (float64, error)
	// Retrain returns the same variant after learning from 1/divisor of the traces, for 2 and 4.
	Retrain func(ctx context.Context, divisor int) (Variant, error)
	// Information and Estimate go into the outcome: the most and the least of any variant.
	Information *Information
	Estimate    *Estimate
	// Improving is for an attacker that tells so from its own learning curve, in place of Retrain.
	Improving bool
}

// A Scorer gathers evidence from one attack set, which is a run of consecutive traces.
// Its memory must not grow with them.
type Scorer interface {
	// Add takes in the traces from up to but excluding to. Each call goes on where the last one ended.
	Add(ctx context.Context, from, to int) error
	// Score overwrites the rows of the bytes attacked. It is given the same Scores each time.
	Score(into *Scores)
}

// run is one variant at work on one attack set.
type run struct {
	scorer      Scorer
	scores      *Scores
	first, seen int
	// counts are those at which visit is still to be shown the scores, in ascending order.
	counts []int
	visit  func(n int, s *Scores)
}

func (j *Judge) start(v Variant, first int, counts []int, visit func(n int, s *Scores)) *run {
	var key aes.Block
	if j.Key != nil {
		key = v.Round.Key(j.Key)
	}
	return &run{scorer: v.Open(), scores: new(Scores), first: first, counts: counts, visit: func(n int, s *Scores) {
		for _, position := range j.Given {
			s[position][key[position]] = givenNats
		}
		visit(n, s)
	}}
}

// givenNats is the score of a byte that is known, far above what any traces hold against a guess.
const givenNats = 1e12

// advance goes on until the run has seen n traces, or all that it is to see.
func (r *run) advance(ctx context.Context, n int) error {
	for len(r.counts) > 0 && r.seen < n {
		next := min(n, r.counts[0])
		if err := r.scorer.Add(ctx, r.first+r.seen, r.first+next); err != nil {
			return err
		}
		r.seen = next
		if next == r.counts[0] {
			r.scorer.Score(r.scores)
			r.visit(next, r.scores)
			r.counts = r.counts[1:]
		}
	}
	return ctx.Err()
}

// Grid returns the counts at which a set is scored: all up to 2*fineness, then steps of at most 1/fineness.
func Grid(size, fineness int) (counts []int) {
	for n := 1; n < size; n += max(1, n/fineness) {
		counts = append(counts, n)
	}
	return append(counts, size)
}

// effort is how closely a variant is measured.
type effort struct {
	fineness, sets int
	curveSets      int // each point of a rank curve costs a convolution a set
}

func (v *Variant) effort() effort {
	if v.Costly {
		return effort{fineness: 8, sets: FewSets, curveSets: 4}
	}
	return effort{fineness: 16, sets: MostSets, curveSets: 16}
}
