package rank

import (
	"cmp"
	"context"
	"math/bits"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// SmallestSet is the fewest traces in an attack set.
	SmallestSet = 6
	// A rank fallingBits under 2^128 comes by chance once in 2^fallingBits attacks.
	fallingBits = 16
)

// Judge measures variants. It alone holds the true key.
type Judge struct {
	// Key is the cipher's. Without it there are only guesses.
	Key    []byte
	Traces int
	// Bytes are the positions attacked in the round key. Given are others that count as known.
	Bytes, Given []int
	Seed         capture.Seed
	// Progress, if set, hears about which share of the work is done.
	Progress func(share float64)
}

// With a key, the pass over the whole set and the smaller sets take about these shares of the work. Curves follow.
const wholeShare, setsShare = 0.4, 0.4

func (j *Judge) report(share float64) {
	if j.Progress != nil {
		j.Progress(share)
	}
}

// measurement is how one variant fared.
type measurement struct {
	Variant
	final *Scores // after all the traces, or after seen of them if the rest could change nothing
	seen  int
	guess Guess
	// keyBits is log2 of the key's rank then, and earlyBits after an eighth of them.
	keyBits, earlyBits float64
	bytes              []Trial
	key                Trial
	points             []Point // its rank curve on the whole set
}

func (m *measurement) trial(s secret) Trial {
	switch s {
	case weakestByte:
		return Weakest(m.bytes)
	case wholeKey:
		return m.key
	}
	return Middle(m.bytes)
}

// winner returns the variant that needs the fewest traces for the secret, or else leaves the fewest bits.
func (s secret) winner(all []*measurement) *measurement {
	return slices.MinFunc(all, func(a, b *measurement) int {
		return cmp.Or(ByCount(a.trial(s), b.trial(s)), cmp.Compare(a.keyBits, b.keyBits))
	})
}

// Measure describes the best of an attacker's variants, and returns their guesses, the surest first.
func (j *Judge) Measure(ctx context.Context, name Name, variants []Variant) (Outcome, []Guess, error) {
	if len(variants) == 0 {
		variants = []Variant{{Name: "nothing to attack", Open: func() Scorer { return idle{} }}}
	}
	all, err := j.wholeSet(ctx, variants, len(j.Key) == len(aes.Block{}))
	if err != nil {
		return Outcome{}, nil, err
	}
	o := Outcome{Attacker: name, Traces: j.Traces, Sets: 1}
	best := slices.MinFunc(all, func(a, b *measurement) int { return ByBelief(a.guess, b.guess) })
	o.EntropyBits = best.guess.Entropy
	if j.Key != nil {
		best, err = j.count(ctx, all, &o)
		if err != nil {
			return Outcome{}, nil, err
		}
	}
	o.Variant, o.Order, o.Profiling = best.Name, max(best.Order, 1), best.Profiling
	guesses := make([]Guess, len(all))
	for i, m := range all {
		guesses[i] = m.guess
		guesses[i].KeyBits, guesses[i].WholeKey = m.keyBits, m.key
		o.Improving = o.Improving || m.Improving
		if m.Information != nil && (o.Information == nil || m.Information.Bits > o.Information.Bits) {
			o.Information = m.Information
		}
		if m.Estimate != nil && (o.Estimate == nil || m.Estimate.MedianByte.Low < o.Estimate.MedianByte.Low) {
			o.Estimate = m.Estimate
		}
	}
	slices.SortStableFunc(guesses, ByBelief)
	return o, guesses, nil
}

// idle scores for an attacker that found nothing to attack.
type idle struct{}

func (idle) Add(context.Context, int, int) error { return nil }
func (idle) Score(*Scores)                       {}

// count fills in all that needs the true key, and returns the variant that did best at the median byte.
func (j *Judge) count(ctx context.Context, all []*measurement, o *Outcome) (best *measurement, err error) {
	// One set is a rough measure, but a variant that looks three times worse in every count is worse.
	contenders := slices.DeleteFunc(slices.Clone(all), func(m *measurement) bool {
		return !slices.ContainsFunc([]secret{weakestByte, medianByte, wholeKey}, func(s secret) bool {
			count := m.trial(s).Count()
			return count != Never && count/3 <= s.winner(all).trial(s).Count()
		})
	})
	for i, m := range contenders {
		j.report(wholeShare + setsShare*float64(i)/float64(len(contenders)))
		if err := j.refine(ctx, m, true); err != nil {
			return nil, err
		}
	}
	j.report(wholeShare + setsShare)
	best = medianByte.winner(all)
	o.Sets, o.EntropyBits = len(best.trial(medianByte).Counts), 128
	o.Trials = &Trials{best.bytes, weakestByte.winner(all).trial(weakestByte), wholeKey.winner(all).key}
	o.Tally(j.Seed)
	for _, m := range all {
		o.EntropyBits = min(o.EntropyBits, m.keyBits)
		// The weights of the key's own bytes lower its rank too, but by no more with more traces.
		falls := m.keyBits < float64(128-8*len(j.Given)-fallingBits) && m.keyBits < m.earlyBits-fallingBits/2
		o.Falling = o.Falling || falls && !o.Recovered()
	}
	if best.Accuracy != nil {
		accuracy, err := best.Accuracy(ctx, best.Round.Key(j.Key))
		if err != nil {
			return nil, err
		}
		o.Accuracy = &accuracy
	}
	o.Ranks, err = j.curve(ctx, best)
	if err != nil {
		return nil, err
	}
	return best, j.learn(ctx, best, o)
}

// attackSet starts a run. It keeps in found the count for each byte attacked and then, if asked, for the whole key.
func (j *Judge) attackSet(v Variant, first, size int, withKey bool) (r *run, found []int) {
	key, found := v.Round.Key(j.Key), make([]int, len(j.Bytes)+1)
	return j.start(v, first, Grid(size, v.effort().fineness), func(n int, s *Scores) {
		var ranks [16]int
		for position := range ranks {
			ranks[position] = s.Rank(position, key[position])
		}
		for i, position := range j.Bytes {
			Note(&found[i], ranks[position] == 0, n)
		}
		Note(&found[len(j.Bytes)], withKey && s.searchable(key, &ranks), n)
	}), found
}

// refine repeats the attack on ever larger disjoint sets. Each secret that fell keeps the first
// size at which it then stayed found for as long again, which is the size with the most sets.
func (j *Judge) refine(ctx context.Context, m *measurement, withKey bool) error {
	open := map[int]*Trial{}
	for i := range m.bytes {
		if m.bytes[i].Count() != Never {
			open[i] = &m.bytes[i]
		}
	}
	if withKey && m.key.Count() != Never {
		open[len(m.bytes)] = &m.key
	}
	// Sets much smaller than what most bytes took in the one large set would settle nothing.
	var counts []int
	for _, trial := range open {
		counts = append(counts, trial.Count())
	}
	slices.Sort(counts)
	for halvings := bits.Len(uint(j.Traces)); halvings > 0 && len(open) > 0; halvings-- {
		size := j.Traces >> halvings
		if size < max(SmallestSet, 2*counts[len(counts)/4]) {
			continue
		}
		found := make([][]int, min(1<<halvings, m.effort().sets))
		err := parallel.Try(ctx, len(found), func(_, set int) error {
			var r *run
			r, found[set] = j.attackSet(m.Variant, set*size, size, open[len(m.bytes)] != nil)
			return r.advance(ctx, size)
		})
		if err != nil {
			return err
		}
		for secret, kept := range open {
			trial := Trial{Size: size}
			for _, counts := range found {
				trial.Counts = append(trial.Counts, counts[secret])
			}
			if trial.Count() <= size/2 {
				*kept = trial
				delete(open, secret)
			}
		}
	}
	return nil
}
