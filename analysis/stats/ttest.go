package stats

import (
	"math"

	"gonum.org/v1/gonum/mathext"

	"github.com/leakloop/leakloop/capture"
)

// Order says which moment a t-test compares.
type Order int

const (
	// FirstOrder compares means.
	FirstOrder Order = 1
	// SecondOrder compares variances: the means of the squared distance from the group's own mean.
	SecondOrder Order = 2
)

// TTest is Welch's t-test of the traces flagged capture.Fixed against the rest, at every sample.
type TTest struct{ fixed, random *Moments }

// TTestBytes is the memory that a TTest and a curve of each order take for each sample.
const TTestBytes = 2*MomentBytes + 32

// NewTTest returns an empty estimator.
func NewTTest(layout capture.Layout) *TTest { return &TTest{NewMoments(layout), NewMoments(layout)} }

// Add takes in a batch.
func (t *TTest) Add(b *capture.Batch) {
	t.fixed.addWhere(b, func(i int) bool { return b.Flags[i]&capture.Fixed != 0 })
	t.random.addWhere(b, func(i int) bool { return b.Flags[i]&capture.Fixed == 0 })
}

// Merge takes in all that other has seen.
func (t *TTest) Merge(other *TTest) {
	t.fixed.Merge(other.fixed)
	t.random.Merge(other.random)
}

// Traces returns the number of traces seen.
func (t *TTest) Traces() int { return t.fixed.traces + t.random.traces }

// Groups returns the number of traces seen in each group.
func (t *TTest) Groups() (fixed, random int) { return t.fixed.traces, t.random.traces }

// freedom is the least that Welch's degrees of freedom can be, so one threshold is safe at every sample.
func (t *TTest) freedom() float64 { return float64(min(t.fixed.traces, t.random.traces) - 1) }

// Curve returns t by sample, positive where the fixed group is higher. It is 0
// at a constant sample, and everywhere until each group has two traces.
func (t *TTest) Curve(order Order) []float64 {
	curve, standardError := t.Difference(order)
	for sample, difference := range curve {
		curve[sample] = ratio(difference, standardError[sample])
	}
	return curve
}

// Difference returns the two halves of t by sample: the fixed group's mean less
// the random group's, and its standard error, which is 0 where t is undefined.
func (t *TTest) Difference(order Order) (difference, standardError []float64) {
	layout := t.fixed.layout
	difference, standardError = make([]float64, layout.Samples), make([]float64, layout.Samples)
	if t.freedom() < 1 {
		return difference, standardError
	}
	for sample := range difference {
		fixed, random := t.fixed.central(sample), t.random.central(sample)
		d := fixed.origin - random.origin + (fixed.offset - random.offset)
		varFixed, varRandom := fixed.second, random.second
		if order == SecondOrder {
			d, varFixed, varRandom = fixed.second-random.second, fixed.varianceOfSquare(), random.varianceOfSquare()
		}
		if varFixed+varRandom == 0 && t.freedom() >= minFreedom {
			varFixed = leastNoise(layout.Float, d*d)
			varRandom = varFixed
		}
		difference[sample] = d
		standardError[sample] = math.Sqrt(varFixed/float64(t.fixed.traces-1) + varRandom/float64(t.random.traces-1))
	}
	return difference, standardError
}

// Threshold returns the |t| that noise passes with chance alpha at most, anywhere
// among tests values: samples times orders, times looks if there are several.
func (t *TTest) Threshold(alpha float64, tests int) float64 {
	return studentThreshold(alpha/float64(max(1, tests)), t.freedom())
}

// DetectableEffect returns the smallest difference between the groups, in standard
// deviations of what is compared, that passes threshold with chance power.
func (t *TTest) DetectableEffect(threshold, power float64) float64 {
	if t.freedom() < 1 {
		return Unreachable
	}
	scale := math.Sqrt(1/float64(t.fixed.traces) + 1/float64(t.random.traces))
	return min(Unreachable, (threshold+mathext.NormalQuantile(power))*scale)
}
