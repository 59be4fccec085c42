package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
)

// Weighting says how much each class counts towards the signal.
type Weighting int

const (
	// BySize weights classes by their number of traces, as an analysis of variance does.
	BySize Weighting = iota
	// EqualClasses gives every class that has a trace the same weight, however noisy its mean.
	EqualClasses
)

// SNR estimates, for each label and sample, the variance of the class means over
// the variance within classes. Empty classes are left out, and a constant sample gives 0.
type SNR struct {
	sums *classSums
	// ratios remembers varianceRatio, which is slow, for the labels and windows that ask the same.
	ratios map[[3]float64]float64
}

// NewSNR returns an empty estimator for at least one label.
func NewSNR(layout capture.Layout, labels []Label) *SNR {
	partitions := make([]partition, len(labels))
	for i, label := range labels {
		partitions[i] = label.partition()
	}
	return &SNR{newClassSums(layout, partitions), map[[3]float64]float64{}}
}

// SNRBytes bounds the memory that an SNR and its curves take for each sample, after the given number of traces.
func SNRBytes(layout capture.Layout, labels []Label, traces int) int {
	rows := 0
	for _, label := range labels {
		rows += label.Classes
	}
	return classBytes(layout.Float, rows, traces) + 8*len(labels)
}

// Reset empties s, and keeps its memory, for traces of so many samples. Knowing how many traces
// will come holds a few to what SNRBytes says; with 0, or without a Reset, they may take twice that.
func (s *SNR) Reset(samples, traces int) { s.sums.reset(samples, traces) }

// Add takes in a batch, and keeps no reference to it.
func (s *SNR) Add(b *capture.Batch) { s.sums.add(b) }

// AddWith is Add for s and for the moments that Assess takes, in one pass over the batch.
func (s *SNR) AddWith(b *capture.Batch, moments *Moments) { s.sums.addWith(b, moments) }

// Traces returns the number of traces seen.
func (s *SNR) Traces() int { return s.sums.Count }

// Curves returns the SNR by label and sample.
func (s *SNR) Curves(weighting Weighting) [][]float64 { return s.read(weighting, nil) }

// Leak is a sample whose SNR is significant.
type Leak struct {
	Sample int
	// Evidence is the SNR by size, less what glitches and clipping could explain.
	Evidence float64
}

// Assess returns Curves and, for each label in order of sample, the leaks whose evidence passes that
// label's threshold for BySize. The moments are of the same traces.
//
// A threshold assumes Gaussian noise, and one odd trace in a class of a few passes any. So each class
// is discounted as Bernstein's inequality has it, which changes little where the sample's tails are light.
func (s *SNR) Assess(weighting Weighting, moments *Moments, thresholds []float64) (curves [][]float64, leaks [][]Leak) {
	mustMatch(s.sums.layout, moments.layout)
	found := make([][][]Leak, parallel.Workers())
	for worker := range found {
		found[worker] = make([][]Leak, len(thresholds))
	}
	noises := make([]struct {
		central
		end int // of the tile that was read
	}, parallel.Workers())
	curves = s.read(weighting, func(worker int, c *classes, between *kernel.Row) {
		threshold := thresholds[c.label]
		share := min(threshold/(1+threshold), 1-2*resolution)
		noise := &noises[worker]
		for j, total := range c.variation[:c.width] {
			if between[j] <= share*total {
				continue // discounting only lowers it
			}
			if noise.end != c.first+c.width {
				noise.read(moments, c.first/kernel.Tile, 4)
				noise.end = c.first + c.width
			}
			evidence := []float64{c.discounted(j, ratio(noise.tail(j), 3*math.Sqrt(noise.moment[2][j])))}
			c.divide(evidence, j, evidence, evidence)
			if evidence[0] > threshold {
				found[worker][c.label] = append(found[worker][c.label], Leak{c.first + j, evidence[0]})
			}
		}
	})
	leaks = make([][]Leak, len(thresholds))
	for label := range leaks {
		for worker := range found {
			leaks[label] = append(leaks[label], found[worker][label]...)
		}
		slices.SortFunc(leaks[label], func(a, b Leak) int { return a.Sample - b.Sample })
	}
	return curves, leaks
}

// classes is one label's classes over one tile.
type classes struct {
	*view
	label int
	known []kernel.Row // what rows returns, once it has been needed
	// The weights that turn squared deviations into the variation between classes.
	bySize, equal []float64
	freedom       float64
}

// rows returns the label's deviations.
func (c *classes) rows() []kernel.Row {
	if c.known == nil {
		c.known = c.deviations(c.label)
	}
	return c.known
}

// read returns the curves, and shows each piece of them to also, with its variation between classes by size.
func (s *SNR) read(weighting Weighting, also func(worker int, c *classes, between *kernel.Row)) [][]float64 {
	labels, traces := make([]classes, len(s.sums.partitions)), float64(s.Traces())
	for label := range labels {
		c, present := &labels[label], float64(s.Classes(label))
		c.label, c.freedom = label, traces-present
		for _, n := range s.sums.sizes(label) {
			c.bySize, c.equal = append(c.bySize, ratio(1, n)), append(c.equal, ratio(traces, present*n*n))
		}
	}
	curves := grid(len(labels), s.sums.layout.Samples)
	type work struct {
		classes
		between, signal kernel.Row
	}
	works := make([]work, parallel.Workers())
	s.sums.visit(func(worker int, v *view) {
		w := &works[worker]
		for label, curve := range curves {
			w.classes = labels[label]
			w.view = v
			v.weigh(&w.between, label, w.bySize)
			signal := &w.between
			if weighting == EqualClasses {
				signal = &w.signal
				v.weigh(signal, label, w.equal)
			}
			w.divide(curve[v.first:][:v.width], 0, signal[:], w.between[:])
			if also != nil {
				also(worker, &w.classes, &w.between)
			}
		}
	})
	return curves
}

// divide sets dst to the signals of the samples from j on, over what the variation between classes leaves of the total.
func (c *classes) divide(dst []float64, j int, signal, between []float64) {
	signal, between = signal[:len(dst)], between[:len(dst)]
	for i, total := range c.variation[j:][:len(dst)] {
		if noise := total - between[i]; noise > resolution*total {
			dst[i] = signal[i] / noise
		} else {
			dst[i] = c.noiseless(j+i, signal[i])
		}
	}
}

// noiseless is the SNR where nothing is left.
func (c *classes) noiseless(j int, signal float64) float64 {
	total, traces := c.variation[j], float64(c.sums.Count)
	if total == 0 || c.freedom < minFreedom || !sharedSignal(c.rows(), c.sums.sizes(c.label), j, total) {
		return 0
	}
	return ratio(signal, traces*leastNoise(c.sums.layout.Float, total/traces))
}

// discounted returns sample j's variation between classes, each discounted by scale times its mean.
func (c *classes) discounted(j int, scale float64) (between float64) {
	rows := c.rows()
	for class, inverse := range c.bySize {
		mean := rows[class][j] * inverse
		between += rows[class][j] * mean / (1 + scale*math.Abs(mean))
	}
	return between
}

// sharedSignal reports whether most of a sample's variation lies in classes of several traces.
// A sample that is clipped in all traces but one has no noise either, if that one is alone in its class.
func sharedSignal(deviations []kernel.Row, sizes []float64, j int, total float64) bool {
	shared := 0.0
	for class, n := range sizes {
		if n > 1 {
			shared += deviations[class][j] * deviations[class][j] / n
		}
	}
	return shared > total/2
}

// ClassSizes returns the number of traces in each class of a label.
func (s *SNR) ClassSizes(label int) []float64 { return slices.Clone(s.sums.sizes(label)) }

// ClassMeans returns a label's means by class and sample, less the mean of all traces. An empty class has zeros.
func (s *SNR) ClassMeans(label int) [][]float64 {
	sizes := s.sums.sizes(label)
	means := grid(len(sizes), s.sums.layout.Samples)
	s.sums.visit(func(_ int, v *view) {
		deviations := v.deviations(label)
		for class, n := range sizes {
			floats.ScaleTo(means[class][v.first:][:v.width], ratio(1, n), deviations[class][:v.width])
		}
	})
	return means
}

// Classes returns how many classes of a label have a trace.
func (s *SNR) Classes(label int) (present int) {
	for _, n := range s.sums.sizes(label) {
		present += int(min(1, n))
	}
	return present
}

// Floor returns the SNR that pure noise reads on average: (K-1)/(N-K) for N traces in K classes weighted by size.
func (s *SNR) Floor(label int, weighting Weighting) float64 {
	traces, classes := float64(s.Traces()), float64(s.Classes(label))
	if traces == classes {
		return 0
	}
	signal := classes - 1
	if weighting == EqualClasses {
		signal = -1
		for _, n := range s.sums.sizes(label) {
			signal += ratio(traces, classes*n)
		}
	}
	return max(0, signal) / (traces - classes)
}

// Threshold returns the SNR that Gaussian noise passes with chance alpha at most,
// anywhere among tests values: labels times samples, times looks if there are several.
// It is exact for BySize, by the F distribution, and a cautious bound for EqualClasses.
func (s *SNR) Threshold(label int, weighting Weighting, alpha float64, tests int) float64 {
	traces, classes := float64(s.Traces()), float64(s.Classes(label))
	question := [3]float64{alpha / float64(max(1, tests)), classes - 1, traces - classes}
	threshold, known := s.ratios[question]
	if !known {
		if len(s.ratios) > len(s.sums.partitions) {
			clear(s.ratios)
		}
		threshold = varianceRatio(question[0], question[1], question[2])
		s.ratios[question] = threshold
	}
	if weighting == EqualClasses {
		// No class's weight grows by more than the smallest one's.
		growth := 1.0
		for _, n := range s.sums.sizes(label) {
			growth = max(growth, ratio(traces, classes*n))
		}
		threshold *= growth
	}
	return min(Unreachable, threshold)
}
