package localize

import (
	"context"
	"math"
	"math/bits"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
)

// weight returns the Hamming weight that one of so many classes stands for.
func weight(class byte, classes int) byte {
	if classes == 256 {
		return byte(bits.OnesCount8(class))
	}
	return class
}

// classMeans is how the inputs of the training traces depend on one label.
type classMeans struct {
	moments *stats.Moments
	sizes   []float64
	means   [][]float64 // by class and input, in codes from the mean of all
	trend   []float64   // each class's weight, standardized over the traces
}

func (d *dataset) classMeans(label int) *classMeans {
	d.snrMu.Lock()
	defer d.snrMu.Unlock()
	m := &classMeans{moments: d.moments, sizes: d.snr.ClassSizes(label), means: d.snr.ClassMeans(label)}
	for class := range m.sizes {
		m.trend = append(m.trend, float64(weight(byte(class), len(m.sizes))))
	}
	mean, variance := stat.PopMeanVariance(m.trend, m.sizes)
	floats.AddConst(-mean, m.trend)
	floats.Scale(inverseRoot(variance), m.trend)
	return m
}

// effect is how one input's mean depends on the class, in that input's standard deviations.
type effect struct {
	scale   float64 // what standardizes the input
	slope   float64 // along the trend
	z       float64 // of the slope, unsigned
	chi2    float64 // of the differences between all classes
	freedom float64
}

func (m *classMeans) effect(j int) effect {
	_, variance := m.moments.At(j)
	n, e := float64(m.moments.Traces()), effect{scale: inverseRoot(variance), freedom: -1}
	for class, size := range m.sizes {
		mean := m.means[class][j] * e.scale
		e.slope += size * mean * m.trend[class] / n
		e.chi2 += size * mean * mean
		e.freedom += min(1, size)
	}
	e.z = math.Abs(e.slope) * math.Sqrt(n)
	return e
}

// profile returns input j's mean in each class, pulled towards a straight line in
// the Hamming weight as far as its departures from one could be chance.
func (m *classMeans) profile(j int) []float64 {
	e := m.effect(j)
	departure, spread := e.chi2-e.z*e.z, 0.0 // spread is the variance of the classes' true departures
	if e.freedom > 1 && departure > e.freedom+2*math.Sqrt(2*e.freedom) {
		spread = (departure - e.freedom) / float64(m.moments.Traces())
	}
	profile := make([]float64, len(m.sizes))
	for class, size := range m.sizes {
		trust := size * spread / (size*spread + 1)
		profile[class] = (1-trust)*e.slope*m.trend[class] + trust*m.means[class][j]*e.scale
	}
	return profile
}

// chance returns the z-score that one of so many two-sided tests exceeds once in a hundred times.
func chance(tests int) float64 { return stats.NormalThreshold(0.01, tests) }

// leads returns each input's z-score as a multiple of what chance would give. It is the
// highest of three: of the slope, of the class means, and of the input's best pair.
func (m *classMeans) leads(pairZ []float64) []float64 {
	leads := make([]float64, len(pairZ))
	single, paired := chance(2*len(leads)), chance(stats.PairCount(len(leads), 0))
	for j := range leads {
		e := m.effect(j)
		z := e.z
		if e.freedom > 1 { // Wilson and Hilferty's normal approximation
			v := 2 / (9 * e.freedom)
			z = max(z, (math.Cbrt(e.chi2/e.freedom)-1+v)/math.Sqrt(v))
		}
		leads[j] = z / single
		if pairZ[j] > paired {
			leads[j] = max(leads[j], pairZ[j]/paired)
		}
	}
	return leads
}

// residuals encodes the chosen inputs of e less their class's mean, so that no first-order leak is left in them.
func (m *classMeans) residuals(e examples, chosen []int) *capture.Batch {
	b := capture.NewBatch(encodedLayout(len(chosen), 1), e.len())
	copy(classesOf(b).Bytes, e.y)
	for i, class := range e.y {
		row, means, out := e.row(i), m.means[class], b.Trace(i)
		for k, j := range chosen {
			out[k] = int16(clamp(float64(row[j])-means[j], math.MaxInt16))
		}
	}
	return b
}

// Bounds on a pair scan.
const (
	pairTraces = 1 << 15
	pairBytes  = 64 << 20
)

// side tells only whether a byte's weight is under 4, at it, or over it.
// A pair scan takes six such labels in one matrix product, where it takes three weights.
func side(weight byte, _ int) byte { return min(max(weight, 3), 5) - 3 }

// sidesWorth is the squared correlation of a random byte's side with its weight, and so what a trace is then worth.
const sidesWorth = 0.823

// regroup merges each label's classes by a function that is highest for the last class.
func regroup(labels []stats.Label, group func(class byte, classes int) byte) []stats.Label {
	merged := make([]stats.Label, len(labels))
	for l, label := range labels {
		merged[l] = stats.Label{
			Classes: int(group(byte(label.Classes-1), label.Classes)) + 1,
			Of:      func(b *capture.Batch, i int) byte { return group(label.Of(b, i), label.Classes) },
		}
	}
	return merged
}

// startPairs scans all pairs of inputs, as well as so many training traces allow.
// Where there are traces to spare, many labels cost less by their sides, on enough more traces to see as much.
func (d *dataset) startPairs(ctx context.Context, traces int, progress func(share float64)) (*stats.PairScores, error) {
	labels, more := regroup(d.encodedLabels(), weight), int(math.Ceil(float64(traces)/sidesWorth))
	ofBytes := !slices.ContainsFunc(labels, func(l stats.Label) bool { return l.Classes != 9 })
	if ofBytes && len(labels) > 3 && more <= min(pairTraces, d.train.len()) {
		labels, traces = regroup(labels, side), more
	}
	return scanPairs(ctx, d.train.rows.Slice(0, traces), labels, progress)
}

// scanPairs correlates every product of two inputs with each label's class.
func scanPairs(
	ctx context.Context, encoded *capture.Batch, labels []stats.Label, progress func(share float64),
) (*stats.PairScores, error) {
	return stats.ScanPairs(ctx, encoded, labels, stats.PairOptions{Bytes: pairBytes, Progress: progress})
}
