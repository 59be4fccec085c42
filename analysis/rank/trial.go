package rank

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/leakloop/leakloop/capture"
)

const (
	// Never is the count of a secret that was not found.
	Never = math.MaxInt32

	resamples = 1000
	tail      = resamples / 40 // 2.5% on each side
	// MostSets of one size are attacked.
	MostSets = 32
	// FewSets or more let a bootstrap see how far counts scatter. With fewer, each set's
	// count is also scattered by setSpread, the usual deviation of its natural logarithm.
	FewSets   = 8
	setSpread = 0.6
)

// Trial is one secret attacked in disjoint sets of one size.
type Trial struct {
	Size int `json:"set_size"`
	// Counts has, for each set, the traces from which the secret stayed found, or 0 if it did not.
	Counts []int `json:"counts"`
}

// Trials holds the trials behind a Disclosure. Each count comes from the variant that did best at it.
type Trials struct {
	Bytes       []Trial `json:"bytes"` // in the order attacked
	WeakestByte Trial   `json:"weakest_byte"`
	WholeKey    Trial   `json:"whole_key"`
}

// Count returns the median over the sets, or Never.
func (t Trial) Count() int {
	counts := make([]int, len(t.Counts))
	for set := range counts {
		counts[set] = t.countIn(set)
	}
	return Median(counts)
}

func (t Trial) countIn(set int) int { return cmp.Or(t.Counts[set], Never) }

// ByCount orders trials, the fewest traces first.
func ByCount(a, b Trial) int { return cmp.Compare(a.Count(), b.Count()) }

// Weakest returns the trial of the byte that falls first.
func Weakest(bytes []Trial) Trial { return slices.MinFunc(bytes, ByCount) }

// Middle returns the trial of the median byte.
func Middle(bytes []Trial) Trial {
	return slices.SortedStableFunc(slices.Values(bytes), ByCount)[(len(bytes)-1)/2]
}

// Note brings one of a trial's Counts up to date with whether its secret is found after n traces.
func Note(count *int, found bool, n int) {
	if !found {
		*count = 0
	} else if *count == 0 {
		*count = n
	}
}

// Median returns the lower median, which favours the attacker, and sorts values.
func Median[T int | float64](values []T) T {
	slices.Sort(values)
	return values[(len(values)-1)/2]
}

func orNil(count int) *int {
	if count == Never {
		return nil
	}
	return &count
}

// Tally fills in the outcome's Disclosure and Floor from its Trials.
func (o *Outcome) Tally(seed capture.Seed) {
	r := seed.Derive("floor", 0).Rand()
	o.Disclosure = Disclosure{orNil(weakestByte.count(o)), orNil(medianByte.count(o)), orNil(wholeKey.count(o))}
	o.Floor = Counts{weakestByte.floor(o, r), medianByte.floor(o, r), wholeKey.floor(o, r)}
}

// A secret is one of the things that a Disclosure counts.
type secret int

const (
	weakestByte secret = iota
	medianByte
	wholeKey
)

// trials returns those behind the secret's count, which is their median.
func (s secret) trials(o *Outcome) []Trial {
	switch s {
	case weakestByte:
		return []Trial{o.Trials.WeakestByte}
	case wholeKey:
		return []Trial{o.Trials.WholeKey}
	}
	return o.Trials.Bytes
}

// estimate returns the secret's estimated count, or nil.
func (s secret) estimate(o *Outcome) *Range {
	switch {
	case o.Estimate == nil || s == weakestByte:
		return nil
	case s == wholeKey:
		return &o.Estimate.WholeKey
	}
	return &o.Estimate.MedianByte
}

func (s secret) count(o *Outcome) int {
	var counts []int
	for _, trial := range s.trials(o) {
		counts = append(counts, trial.Count())
	}
	return Median(counts)
}

// resample returns the count after drawing the attack sets anew, as the least and the most
// that it may be. They differ where the median falls on a set in which the secret held.
func (s secret) resample(o *Outcome, r *rand.Rand) (least, most float64) {
	var lows, highs, counts []float64
	drawn := map[int][]int{} // by set size: bytes that were attacked in the same sets stay together
	for _, trial := range s.trials(o) {
		sets, picks := len(trial.Counts), drawn[trial.Size]
		for len(picks) < sets {
			picks = append(picks, r.IntN(sets))
		}
		drawn[trial.Size], counts = picks, counts[:0]
		for _, pick := range picks[:sets] {
			count := float64(trial.countIn(pick % sets))
			if count == Never {
				count = math.Inf(1)
			} else if sets < FewSets {
				count *= math.Exp(setSpread * r.NormFloat64())
			}
			counts = append(counts, count)
		}
		count := Median(counts)
		highs = append(highs, count)
		if math.IsInf(count, 1) {
			count = float64(trial.Size) / 2
		}
		lows = append(lows, count)
	}
	return Median(lows), Median(highs)
}

// floor returns the low end of the count's 95% interval.
func (s secret) floor(o *Outcome, r *rand.Rand) int {
	lows := make([]float64, resamples)
	for i := range lows {
		lows[i], _ = s.resample(o, r)
	}
	slices.Sort(lows)
	return min(max(1, int(lows[tail])), s.count(o))
}
