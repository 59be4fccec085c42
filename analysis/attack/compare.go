package attack

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/leakloop/leakloop/capture"
)

const (
	resamples = 1000
	tail      = resamples / 40 // 2.5% on each side
	// A bootstrap over a handful of sets cannot see how far counts scatter. Below fewSets, each
	// set's count is also scattered by setSpread, the usual deviation of its natural logarithm.
	fewSets   = 8
	setSpread = 0.6
)

// A secret picks the trials behind one count of a Disclosure. The count is their median.
type secret func(*Trials) []Trial

func medianByte(t *Trials) []Trial  { return t.Bytes }
func weakestByte(t *Trials) []Trial { return []Trial{t.WeakestByte} }
func wholeKey(t *Trials) []Trial    { return []Trial{t.WholeKey} }

func (s secret) count(o Outcome) int {
	var counts []int
	for _, trial := range s(o.Trials) {
		counts = append(counts, trial.count())
	}
	return median(counts)
}

// resample returns the count after drawing the attack sets anew, as the least and the most
// that it may be. They differ where the median falls on a set in which the secret held.
func (s secret) resample(o Outcome, r *rand.Rand) (least, most float64) {
	var lows, highs []float64
	drawn := map[int][]int{} // by set size: bytes that were attacked in the same sets stay together
	for _, trial := range s(o.Trials) {
		sets := len(trial.Counts)
		for len(drawn[trial.Size]) < sets {
			drawn[trial.Size] = append(drawn[trial.Size], r.IntN(sets))
		}
		counts := make([]float64, sets)
		for i := range counts {
			counts[i] = float64(trial.countIn(drawn[trial.Size][i] % sets))
			if counts[i] == never {
				counts[i] = math.Inf(1)
			} else if sets < fewSets {
				counts[i] *= math.Exp(setSpread * r.NormFloat64())
			}
		}
		count := median(counts)
		highs = append(highs, count)
		if math.IsInf(count, 1) {
			count = float64(trial.Size) / 2
		}
		lows = append(lows, count)
	}
	return median(lows), median(highs)
}

// floor returns the low end of the count's 95% interval.
func (s secret) floor(o Outcome, r *rand.Rand) int {
	lows := make([]float64, resamples)
	for i := range lows {
		lows[i], _ = s.resample(o, r)
	}
	slices.Sort(lows)
	return min(max(1, int(lows[tail])), s.count(o))
}

// Compare returns what a defence gained against the best attacker on each side, or nil
// if no attacker that ran on both builds broke the baseline's median byte.
//
// The oracle and estimates are left out. An attacker that failed on the baseline, or ran on one side
// only, can lower the gain by breaking the defended build but can never raise it.
func Compare(baseline, defended []Outcome, seed capture.Seed) *Gain {
	return gainOver(baseline, slices.DeleteFunc(slices.Clone(defended), isEstimate), seed)
}

// CompareWithSearch is Compare with the estimates counted too. It returns nil if there are none.
func CompareWithSearch(baseline, defended []Outcome, seed capture.Seed) *Gain {
	if !slices.ContainsFunc(defended, isEstimate) {
		return nil
	}
	return gainOver(baseline, defended, seed)
}

func isEstimate(o Outcome) bool { return o.Estimated }

func gainOver(baseline, defended []Outcome, seed capture.Seed) *Gain {
	unusable := func(o Outcome) bool { return o.Attacker == Oracle || o.Trials == nil }
	defended = slices.DeleteFunc(slices.Clone(defended), unusable)
	baseline = slices.DeleteFunc(slices.Clone(baseline), func(o Outcome) bool {
		return unusable(o) || !ran(defended, o.Attacker)
	})
	r := seed.Derive("bootstrap", 0).Rand()
	f := compare(medianByte, baseline, defended, r)
	if f == nil {
		return nil
	}
	return &Gain{
		Attacker: f.Attacker, BaselineAttacker: f.BaselineAttacker,
		Ratio: f.Ratio, Low: f.Low, High: f.High, AtLeast: f.AtLeast,
		Before: leastCounts(baseline), After: leastCounts(defended),
		WeakestByte: compare(weakestByte, baseline, defended, r),
		WholeKey:    compare(wholeKey, baseline, defended, r),
	}
}

func ran(outcomes []Outcome, name Name) bool {
	return slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Attacker == name })
}

// winners returns the attackers that found the secret, the fastest first.
func (s secret) winners(outcomes []Outcome) []Outcome {
	won := slices.DeleteFunc(slices.Clone(outcomes), func(o Outcome) bool { return s.count(o) == never })
	slices.SortStableFunc(won, func(a, b Outcome) int { return s.count(a) - s.count(b) })
	return won
}

func leastCounts(outcomes []Outcome) Disclosure {
	least := func(s secret) *int {
		if won := s.winners(outcomes); len(won) > 0 {
			return new(s.count(won[0]))
		}
		return nil
	}
	return Disclosure{least(weakestByte), least(medianByte), least(wholeKey)}
}

func compare(s secret, baseline, defended []Outcome, r *rand.Rand) *Factor {
	before, after := s.winners(baseline), s.winners(defended)
	if len(before) == 0 {
		return nil
	}
	f := &Factor{BaselineAttacker: before[0].Attacker, AtLeast: len(after) == 0}
	if f.AtLeast {
		// The bound is the fewest traces withstood from an attacker that has proved itself.
		after = slices.DeleteFunc(slices.Clone(defended), func(o Outcome) bool { return !ran(before, o.Attacker) })
		slices.SortStableFunc(after, func(a, b Outcome) int { return int(math.Round(100 * (a.EntropyBits - b.EntropyBits))) })
		withstood := slices.MinFunc(after, func(a, b Outcome) int { return a.Traces - b.Traces })
		f.Attacker, f.Ratio = withstood.Attacker, float64(withstood.Traces)/float64(s.count(before[0]))
	} else {
		f.Attacker, f.Ratio = after[0].Attacker, float64(s.count(after[0]))/float64(s.count(before[0]))
	}

	best := func(outcomes []Outcome) (least, most float64) {
		least, most = math.Inf(1), math.Inf(1)
		for _, o := range outcomes {
			low, high := s.resample(o, r)
			least, most = min(least, low), min(most, high)
		}
		return least, most
	}
	lows, highs := make([]float64, resamples), make([]float64, resamples)
	for i := range resamples {
		leastBefore, mostBefore := best(before)
		leastAfter, mostAfter := best(after)
		// Counts are whole numbers, and 2 against 3 is no proof of a gain: allow half a trace.
		lows[i] = max(leastAfter-0.5, 0.5) / (mostBefore + 0.5)
		highs[i] = (mostAfter + 0.5) / max(leastBefore-0.5, 0.5)
	}
	slices.Sort(lows)
	slices.Sort(highs)
	f.Low = min(lows[tail], f.Ratio)
	if high := highs[resamples-1-tail]; !math.IsInf(high, 1) {
		f.High = new(max(high, f.Ratio))
	}
	return f
}

// Caveat returns the weakest byte's or the whole key's gain, with the name of that secret,
// if it is clearly less than the median byte's: when its whole interval lies below Ratio.
func (g *Gain) Caveat() (name string, lesser *Factor) {
	below := func(f *Factor) bool { return f != nil && f.High != nil && *f.High < g.Ratio }
	if below(g.WeakestByte) {
		name, lesser = "weakest byte", g.WeakestByte
	}
	if below(g.WholeKey) && (lesser == nil || g.WholeKey.Ratio < lesser.Ratio) {
		name, lesser = "whole key", g.WholeKey
	}
	return name, lesser
}
