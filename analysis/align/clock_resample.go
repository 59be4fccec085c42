package align

import (
	"math"

	"github.com/leakloop/leakloop/capture"
)

// The pattern that every CPU cycle repeats is twenty times the size of a leak, and
// too sharp for the scope's rate: interpolating it would leave errors far above the
// noise. So it is subtracted at each raw sample's own phase, and added back afterwards.

const shapeBins = 64

// shape is the mean of a CPU cycle, at evenly spaced phases. The last entry repeats the first.
type shape [shapeBins + 1]float32

func (s *shape) at(phase float64) float32 {
	x := (phase - math.Floor(phase)) * shapeBins
	i := min(shapeBins-1, int(x))
	return s[i] + (s[i+1]-s[i])*float32(x-float64(i))
}

type shapeFit struct{ sum, count [shapeBins]float64 }

func (f *shapeFit) add(trace []float32, p *path) {
	for t, v := range trace {
		bin := int(math.Round(p.at(t)*shapeBins)) & (shapeBins - 1)
		f.sum[bin] += float64(v)
		f.count[bin]++
	}
}

func (f *shapeFit) shape() (s shape) {
	for i := range s {
		// A phase that no sample hit borrows from the nearest ones.
		var sum, count float64
		for reach := 0; count == 0; reach++ {
			for _, bin := range []int{(i - reach) & (shapeBins - 1), (i + reach) & (shapeBins - 1)} {
				sum, count = sum+f.sum[bin], count+f.count[bin]
			}
		}
		s[i] = float32(sum / count)
	}
	return s
}

// pad is the zeros on either side of a trace that interpolation may read.
const pad = 3

// resampler is one goroutine's memory.
type resampler struct {
	*Clock
	path         path
	padded, rest []float32
}

func newResampler(c *Clock) *resampler {
	return &resampler{Clock: c, padded: make([]float32, c.in.Samples+2*pad), rest: make([]float32, c.out.Samples)}
}

func (r *resampler) resample(in, out *capture.Batch, i int) {
	trace, p := r.padded[pad:][:in.Samples], &r.path
	capture.Row(in, i, trace)
	r.tracker.follow(trace, p)
	for t := range trace {
		trace[t] -= r.shape.at(p.at(t))
	}
	// Cycle 0 is the one that starts nearest to the first sample.
	origin := r.origin + math.Round(p.knots[0]-r.origin)
	knot := 0
	for k := range r.rest {
		phase := origin + float64(k)/SamplesPerCycle
		for knot < len(p.knots)-2 && phase >= p.knots[knot+1] {
			knot++
		}
		x := (float64(knot) + (phase-p.knots[knot])/(p.knots[knot+1]-p.knots[knot])) * float64(p.hop)
		x = max(0, min(x, float64(len(trace)-1))) + pad
		t := int(x)
		f, v := float32(x-float64(t)), r.padded[t-1:t+3]
		value := v[1] + 0.5*f*(v[2]-v[0]+f*(2*v[0]-5*v[1]+4*v[2]-v[3]+f*(3*(v[1]-v[2])+v[3]-v[0])))
		value += r.shape.at(phase)
		if out.Float {
			out.Values[i*out.Samples+k] = float64(value)
		} else {
			out.Codes[i*out.Samples+k] = int16(max(math.MinInt16, min(math.MaxInt16, math.RoundToEven(float64(value)))))
		}
	}
}
