package stats

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/mathext"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
)

// Order says which moment a t-test compares, as Schneider and Moradi define it (CHES 2015).
type Order int

// With x a sample's distance from its group's mean, and s that group's standard deviation:
const (
	FirstOrder   Order = 1 // compares the means
	SecondOrder  Order = 2 // compares the means of x^2
	ThirdOrder   Order = 3 // compares the means of (x/s)^3
	FourthOrder  Order = 4 // compares the means of (x/s)^4
	HighestOrder       = FourthOrder
)

// powers returns how many sums a test up to this order keeps.
func (o Order) powers() int {
	if o > SecondOrder {
		return mostPowers
	}
	return 2 * int(o)
}

// TTest is Welch's t-test of the traces flagged capture.Fixed against the rest, at every sample.
type TTest struct {
	highest       Order
	fixed, random *Moments
}

// TTestBytes returns the memory that a TTest takes for each sample.
func TTestBytes(highest Order) int { return 2 * 8 * (highest.powers() + 2) }

// NewTTest returns an empty estimator of every order up to highest. Those above the second cost twice as much.
func NewTTest(layout capture.Layout, highest Order) *TTest {
	if highest < FirstOrder || highest > HighestOrder {
		panic(fmt.Sprint("stats: no t-test of order ", highest))
	}
	return &TTest{highest, newMoments(layout, highest.powers()), newMoments(layout, highest.powers())}
}

// Reset empties t, and keeps its memory, for traces of so many samples.
func (t *TTest) Reset(samples int) {
	t.fixed.Reset(samples)
	t.random.Reset(samples)
}

// Add takes in a batch.
func (t *TTest) Add(b *capture.Batch) { addMoments(b, t.random, t.fixed) }

// Finite is as for Moments.
func (t *TTest) Finite() bool { return t.fixed.Finite() && t.random.Finite() }

// Traces returns the number of traces seen.
func (t *TTest) Traces() int { return t.fixed.Count + t.random.Count }

// Groups returns the number of traces seen in each group.
func (t *TTest) Groups() (fixed, random int) { return t.fixed.Count, t.random.Count }

func (t *TTest) groups() groups { return groups{t.fixed.Count, t.random.Count, t.fixed.layout.Float} }

// TCurve is Welch's t in its two halves: the fixed group's mean less the random group's, and the standard
// error of that. The error is 0 at a constant sample, and everywhere until each group has two traces.
type TCurve struct{ Difference, StandardError []float64 }

func newTCurve(n int) TCurve { return TCurve{make([]float64, n), make([]float64, n)} }

// T returns t, positive where the fixed group is higher, and 0 where it is undefined.
func (c TCurve) T() []float64 {
	t := make([]float64, len(c.Difference))
	for i, difference := range c.Difference {
		t[i] = ratio(difference, c.StandardError[i])
	}
	return t
}

// Curves returns the test by sample, for each order from the first on.
func (t *TTest) Curves() []TCurve {
	const piece = 32 // tiles
	samples, g, curves := t.fixed.layout.Samples, t.groups(), make([]TCurve, t.highest)
	for i := range curves {
		curves[i] = newTCurve(samples)
	}
	tiles := ceilDiv(samples, kernel.Tile)
	parallel.For(ceilDiv(tiles, piece), func(_, i int) {
		var fixed, random central
		for tile := i * piece; tile < min(tiles, (i+1)*piece); tile++ {
			fixed.read(t.fixed, tile, 2*len(curves))
			random.read(t.random, tile, 2*len(curves))
			for j := range tileWidth(samples, tile) {
				fixed.offset[j] += fixed.origin[j] - random.origin[j]
				for k, c := range curves {
					at, order := tile*kernel.Tile+j, Order(k+1)
					a, b := fixed.compared(j, order), random.compared(j, order)
					c.Difference[at], c.StandardError[at] = g.compare(a, b)
				}
			}
		}
	})
	return curves
}

// summary is the mean and the variance, within one group, of what a t-test compares.
type summary struct{ mean, variance float64 }

// summarize takes a mean and a mean square.
func summarize(mean, square float64) summary {
	if variance := square - mean*mean; variance > resolution*square {
		return summary{mean, variance}
	}
	return summary{mean, 0}
}

// compared summarizes what a test of some order compares at the tile's sample j. The first's mean is from the origin.
func (c *central) compared(j int, order Order) summary {
	variance := c.moment[2][j]
	if order == FirstOrder {
		return summary{c.offset[j], variance}
	}
	s := summarize(c.moment[order][j], c.moment[2*order][j])
	if order == SecondOrder {
		return s
	}
	scale := variance * math.Sqrt(variance)
	if order == FourthOrder {
		scale = variance * variance
	}
	return summary{ratio(s.mean, scale), ratio(s.variance, scale*scale)}
}

// Threshold returns the |t| that noise passes with chance alpha at most, anywhere
// among tests values: samples times orders, times looks if there are several.
func (t *TTest) Threshold(alpha float64, tests int) float64 {
	return t.groups().threshold(alpha, tests)
}

// DetectableEffect returns the smallest difference between the groups, in standard
// deviations of what is compared, that passes threshold with chance power.
func (t *TTest) DetectableEffect(threshold, power float64) float64 {
	g := t.groups()
	if g.freedom() < 1 {
		return Unreachable
	}
	scale := math.Sqrt(1/float64(g.fixed) + 1/float64(g.random))
	return min(Unreachable, (threshold+mathext.NormalQuantile(power))*scale)
}

// groups is the arithmetic of Welch's test for two groups of some size.
type groups struct {
	fixed, random int
	float         bool
}

// freedom is the least that Welch's degrees of freedom can be, so one threshold is safe at every sample.
func (g groups) freedom() float64 { return float64(min(g.fixed, g.random) - 1) }

func (g groups) threshold(alpha float64, tests int) float64 {
	return studentThreshold(alpha/float64(max(1, tests)), g.freedom())
}

func (g groups) compare(fixed, random summary) (difference, standardError float64) {
	if g.freedom() < 1 {
		return 0, 0
	}
	difference = fixed.mean - random.mean
	if fixed.variance+random.variance == 0 && g.freedom() >= minFreedom {
		fixed.variance = leastNoise(g.float, difference*difference)
		random.variance = fixed.variance
	}
	return difference, math.Sqrt(fixed.variance/float64(g.fixed-1) + random.variance/float64(g.random-1))
}
