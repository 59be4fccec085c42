package localize

import (
	"math"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/capture"
)

const (
	fewInputs = 1024 // as many as a few hundred traces can train on
	maxInputs = 8192 // bounds the network; longer traces are averaged over wider runs
	// spike is where values are cut off, in standard deviations. One glitch in a
	// trace of a rare class would otherwise outweigh a real leak.
	spike = 3.5
)

// features turn a trace into a network's inputs: the standardized means of runs
// of samples. They are fitted on a few traces and without labels.
type features struct {
	samples, width int
	mean, scale    []float64 // of each run's sum
	limit          float32   // of an input's size
}

// newFeatures gives each input zero mean and unit variance. A run is one CPU
// cycle. Where the clock is unknown it lasts as long as the noise stays correlated,
// but no longer than it takes to reach fewInputs: slow noise says nothing of the leaks.
func newFeatures(pilot *capture.Batch) *features {
	width := int(math.Round(pilot.SamplesPerCycle))
	if width < 1 {
		width = min(correlationLength(pilot), (pilot.Samples+fewInputs-1)/fewInputs)
	}
	return fitFeatures(pilot, min(max(width, (pilot.Samples+maxInputs-1)/maxInputs), pilot.Samples))
}

// paperFeatures keeps every sample and the fixed pattern, from which a CNN with
// global pooling tells where it is: the paper's equation 11.
func paperFeatures(pilot *capture.Batch) *features {
	f := fitFeatures(pilot, 1)
	f.limit = math.MaxFloat32
	mean, variance := stat.PopMeanVariance(f.mean, nil)
	for _, scale := range f.scale {
		if scale > 0 {
			variance += 1 / (scale * scale * float64(f.samples))
		}
	}
	for j := range f.mean {
		f.mean[j], f.scale[j] = mean, inverseRoot(variance)
	}
	return f
}

// inverseRoot returns the factor that standardizes a variance, and 0 for a constant.
func inverseRoot(variance float64) float64 {
	if variance > 0 {
		return 1 / math.Sqrt(variance)
	}
	return 0
}

func fitFeatures(pilot *capture.Batch, width int) *features {
	inputs := (pilot.Samples + width - 1) / width
	f := &features{pilot.Samples, width, make([]float64, inputs), make([]float64, inputs), spike}
	squares := make([]float64, inputs)
	for i := range pilot.Len() {
		for j := range inputs {
			sum := f.sum(pilot, i, j)
			step := sum - f.mean[j]
			f.mean[j] += step / float64(i+1)
			squares[j] += step * (sum - f.mean[j])
		}
	}
	for j, square := range squares {
		f.scale[j] = inverseRoot(square / float64(pilot.Len()))
	}
	return f
}

// correlationLength returns the lag up to which the noise's autocorrelation stays above
// 1/2, or else 1. It works on differences, which an offset of a whole trace leaves alone.
func correlationLength(pilot *capture.Batch) int {
	const longest, budget = 32, 1 << 18 // samples
	far := min(2*longest, pilot.Samples/4)
	if far < 2 {
		return 1
	}
	a, b := make([]float64, pilot.Samples), make([]float64, pilot.Samples)
	variogram := make([]float64, far+1)
	for i := 1; i < pilot.Len() && (i < 4 || i*pilot.Samples < budget); i++ {
		capture.Row(pilot, i-1, a)
		capture.Row(pilot, i, b)
		for t := range a {
			a[t] -= b[t] // the fixed pattern cancels
		}
		for lag := range variogram {
			var sum float64
			for t, v := range a[lag:][:len(a)-far] {
				sum += (v - a[t]) * (v - a[t])
			}
			variogram[lag] += sum
		}
	}
	plateau, lag := stat.Mean(variogram[far/2:], nil), 1
	for lag < far/2 && variogram[lag+1] < plateau/2 {
		lag++
	}
	return lag
}

func (f *features) inputs() int { return len(f.mean) }

// run returns the samples of input j.
func (f *features) run(j int) (from, to int) { return j * f.width, min((j+1)*f.width, f.samples) }

func (f *features) sum(b *capture.Batch, i, j int) float64 {
	from, to := f.run(j)
	return sumOf(b, i, from, to)
}

func sumOf(b *capture.Batch, i, from, to int) float64 {
	from, to = i*b.Samples+from, i*b.Samples+to
	if b.Float {
		var sum float64
		for _, v := range b.Values[from:to] {
			sum += v
		}
		return sum
	}
	sum := 0
	for _, v := range b.Codes[from:to] {
		sum += int(v)
	}
	return float64(sum)
}

// input returns input j of trace i.
func (f *features) input(b *capture.Batch, i, j int) float32 {
	return clamp(float32((f.sum(b, i, j)-f.mean[j])*f.scale[j]), f.limit)
}

func clamp(v, limit float32) float32 {
	if v > limit {
		return limit
	} else if v < -limit {
		return -limit
	}
	return v
}

// fill sets row to the inputs of trace i.
func (f *features) fill(row []float32, b *capture.Batch, i int) {
	for j := range row {
		row[j] = f.input(b, i, j)
	}
}

// spread turns the inputs' scores into the samples', by straight lines between the middles of the runs.
func (f *features) spread(scores []float64) []float64 {
	mask := make([]float64, f.samples)
	for t := range mask {
		at := max(0, t-f.width/2)
		j, along := at/f.width, float64(at%f.width)/float64(f.width)
		mask[t] = (1-along)*scores[j] + along*scores[min(j+1, len(scores)-1)]
	}
	return mask
}
