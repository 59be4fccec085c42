package leakage

import (
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
)

// Coverage says which samples a result speaks for: the first Covered of a trace's Samples.
type Coverage struct {
	Covered int `json:"covered_samples"`
	Samples int `json:"samples"`
}

// Whole reports whether no sample was left out.
func (c Coverage) Whole() bool { return c.Covered == c.Samples }

// SNRCurves is the SNR of some labels at every covered sample.
type SNRCurves struct {
	Coverage
	Traces   int
	Variance []float64 // of each sample, over all traces
	Labels   []SNRCurve
}

// SNRCurve is the SNR of one label.
type SNRCurve struct {
	SNR []float64
	// Leaks are the samples, in order, whose evidence is significant. Unlike SNR above
	// Threshold, they are not fooled by glitches and clipping.
	Leaks []stats.Leak
	// Noise reads Floor on average. It passes Threshold, for any label at any sample, with chance alpha at most.
	Floor, Threshold float64
	Classes          int // that have a trace; with only one, nothing can be found
}

// snrSums are the estimators behind SNRCurves.
type snrSums struct {
	snr     *stats.SNR
	moments *stats.Moments
	labels  int
	samples int
}

// newSNRSums returns sums that wait for a reset.
func newSNRSums(layout capture.Layout, labels []stats.Label) *snrSums {
	layout.Samples = 0
	return &snrSums{stats.NewSNR(layout, labels), stats.NewMoments(layout), len(labels), 0}
}

func (s *snrSums) reset(samples, traces int) {
	s.samples = samples
	s.snr.Reset(samples, traces)
	s.moments.Reset(samples)
}

// snrBytes bounds what snrSums and one reading take for each sample.
func snrBytes(layout capture.Layout, labels []stats.Label, traces int) int {
	return stats.SNRBytes(layout, labels, traces) + stats.MomentBytes + 8
}

func (s *snrSums) Add(b *capture.Batch) { s.snr.AddWith(b, s.moments) }

func (s *snrSums) Finite() bool { return s.moments.Finite() }

// read shares alpha among the labels at so many samples, of which these sums may be a window.
func (s *snrSums) read(weighting stats.Weighting, alpha float64, samples int) *SNRCurves {
	c := &SNRCurves{Traces: s.snr.Traces(), Variance: make([]float64, s.samples)}
	for t := range c.Variance {
		_, c.Variance[t] = s.moments.At(t)
	}
	tests, thresholds := s.labels*samples, make([]float64, s.labels)
	for label := range thresholds {
		thresholds[label] = s.snr.Threshold(label, stats.BySize, alpha, tests)
	}
	curves, leaks := s.snr.Assess(weighting, s.moments, thresholds)
	for label, threshold := range thresholds {
		if weighting != stats.BySize {
			threshold = s.snr.Threshold(label, weighting, alpha, tests)
		}
		c.Labels = append(c.Labels, SNRCurve{
			SNR: curves[label], Leaks: leaks[label],
			Floor: s.snr.Floor(label, weighting), Threshold: threshold, Classes: s.snr.Classes(label),
		})
	}
	return c
}

// TTestPower is the chance with which a t-test finds the effect that it calls detectable.
const TTestPower = 0.95

// TTestOptions say which fixed-against-random tests to run.
type TTestOptions struct {
	// Order is the highest that is tested at every sample, from 1 to 4.
	Order stats.Order
	// Tuples are tested by their centred product.
	Tuples []stats.Tuple
}

// TCurves is a fixed-against-random test.
type TCurves struct {
	Coverage
	Fixed, Random int // traces
	// Noise passes Threshold, in any of Tests values of t, with chance alpha at most.
	Threshold float64
	Tests     int
	// Effect is the smallest difference, in standard deviations, that is found with chance TTestPower.
	Effect float64
	// Orders has a curve by sample for each order from the first on, and Tuples a value for each tuple.
	Orders []TCurve
	Tuples TCurve
}

// TCurve is Welch's t in its two halves.
type TCurve = stats.TCurve

// ttestBytes bounds what a stats.TTest and one reading take for each sample.
func ttestBytes(order stats.Order) int { return stats.TTestBytes(order) + 3*8*int(order) }

func readTTest(test *stats.TTest, alpha float64, tests int) *TCurves {
	c := &TCurves{Threshold: test.Threshold(alpha, tests), Tests: tests, Orders: test.Curves()}
	c.Fixed, c.Random = test.Groups()
	c.Effect = test.DetectableEffect(c.Threshold, TTestPower)
	return c
}
