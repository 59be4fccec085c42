package rank

import (
	"math"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// outcome has the same count in each of 16 sets, or failed on 1000 traces for 0.
func outcome(name Name, count int) Outcome {
	trial := Trial{Size: 1000, Counts: []int{0}}
	if count > 0 {
		trial = Trial{4 * count, slices.Repeat([]int{count}, 16)}
	}
	return Outcome{Attacker: name, Bound: name == "oracle", Order: 1, Traces: 1000, Trials: &Trials{[]Trial{trial, trial, trial}, trial, trial}}
}

func TestCompareTakesTheBestAttackerOnEachSide(t *testing.T) {
	type panel = []Outcome
	for name, c := range map[string]struct {
		before, after panel
		ratio         float64
		attacker      Name
		atLeast       bool
	}{
		"best of each":       {panel{outcome("cpa", 20), outcome("template", 10)}, panel{outcome("cpa", 50), outcome("template", 200)}, 5, "cpa", false},
		"no oracle":          {panel{outcome("cpa", 20), outcome("oracle", 10)}, panel{outcome("cpa", 100), outcome("oracle", 10)}, 5, "cpa", false},
		"baseline only":      {panel{outcome("cpa", 20), outcome("template", 2)}, panel{outcome("cpa", 100)}, 50, "cpa", false},
		"defended only":      {panel{outcome("cpa", 20), outcome("window", 0)}, panel{outcome("cpa", 0), outcome("window", 40)}, 2, "window", false},
		"nobody succeeds":    {panel{outcome("cpa", 20), outcome("window", 0)}, panel{outcome("window", 0), outcome("cpa", 0)}, 50, "window", true},
		"the baseline holds": {before: panel{outcome("cpa", 0), outcome("oracle", 5)}, after: panel{outcome("cpa", 0), outcome("oracle", 0)}},
	} {
		g := Compare(c.before, c.after, 1)
		switch {
		case (g == nil) != (c.ratio == 0):
			t.Errorf("%s: got %+v", name, g)
		case g == nil:
		case g.Ratio != c.ratio || g.Attacker != c.attacker || g.AtLeast != c.atLeast || (g.High == nil) != c.atLeast:
			t.Errorf("%s: got %+v", name, g)
		case g.Low >= g.Ratio || g.Low < 0.45*g.Ratio || c.atLeast && g.Low > g.Ratio/2:
			t.Errorf("%s: gain %g has the low end %g", name, g.Ratio, g.Low)
		}
	}
}

func TestCaveatNamesWhatGainedLess(t *testing.T) {
	before, after := []Outcome{outcome("cpa", 10)}, []Outcome{outcome("cpa", 200)}
	if name, _ := Compare(before, after, 1).Caveat(); name != "" {
		t.Errorf("an even gain has the caveat %q", name)
	}
	after[0].Trials.WeakestByte = outcome("cpa", 20).Trials.WeakestByte
	if name, f := Compare(before, after, 1).Caveat(); name != "weakest byte" || f.Ratio != 2 {
		t.Errorf("got %q, %+v", name, f)
	}
}

func TestKeyBitsMatchesCounting(t *testing.T) {
	r := capture.Seed(1).Rand()
	for trial := range 12 {
		// Thirteen bytes are certain, which leaves few enough keys to count.
		var s Scores
		for position := range s {
			s[position][0] = 1000
			if position < 3 {
				for guess := range s[position] {
					s[position][guess] = 3 * r.NormFloat64()
				}
				s[position][0] += float64(trial)
			}
		}
		own, rank := s[0][0]+s[1][0]+s[2][0], 0
		for _, a := range &s[0] {
			for _, b := range &s[1] {
				for _, c := range &s[2] {
					if a+b+c >= own {
						rank++
					}
				}
			}
		}
		if got, want := s.KeyBits(aes.Block{}), math.Log2(float64(rank)); math.Abs(got-want) > 0.5 {
			t.Errorf("%.2f bits, and %.2f by counting", got, want)
		}
	}
}

func TestRegressionsAgreeAtEverySize(t *testing.T) {
	var r2 [256]float32
	for guess := range r2 {
		r2[guess] = float32(math.Pow(0.92, float64(guess))) // from 1 to 6e-10
	}
	var scores [256]float64
	AddRegressions(&scores, new(r2), 1e7)
	for guess, got := range scores {
		if want := Regression(float64(r2[guess]), 1e7); math.Abs(got-want) > 1e-6*want {
			t.Fatalf("%g scores %g, not %g", r2[guess], got, want)
		}
	}
}

// A count of n stands for anything above n-1, so one step up proves nothing.
func TestOneMoreTraceIsNoConfirmedGain(t *testing.T) {
	for n := 1; n < 5; n++ {
		if g := Compare([]Outcome{outcome("cpa", n)}, []Outcome{outcome("cpa", n+1)}, 1); g.Low > 1 {
			t.Errorf("from %d to %d traces, the gain is at least %g", n, n+1, g.Low)
		}
	}
}
