package align

import (
	"errors"
	"fmt"
	"math"
	"math/cmplx"
	"slices"
	"sync"

	"gonum.org/v1/gonum/dsp/fourier"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// SamplesPerCycle is what clock recovery resamples to.
	SamplesPerCycle = 4
	// ClockPilot is how many traces NewClock looks at.
	ClockPilot = 64

	// clockTolerance is how far the target's clock may be from its stated rate.
	clockTolerance = 0.04
	// The clock's line must be this many times the median power around it.
	clockProminence = 8
	// Below this rate the clock's line is lost among its own aliases.
	fewestPerCycle = 2.5
	fewestCycles   = 64
	// pilotSamples bounds the work on each trace of the pilot, and must hold fewestCycles.
	pilotSamples = 1 << 14
	mostPerCycle = pilotSamples / fewestCycles
)

// ErrNoClock means that the target's clock cannot be followed in the traces.
var ErrNoClock = errors.New("no clock found in the traces")

// FreeRunning reports whether the scope's clock is known not to be locked to the target's.
func FreeRunning(layout capture.Layout) bool {
	return math.Abs(layout.SamplesPerCycle-math.Round(layout.SamplesPerCycle)) > 1e-9
}

// Clock follows the target's clock through traces from a free-running scope, and
// resamples them so that sample 4c+k always lies in CPU cycle c after the trigger.
//
// It never changes once made, and is safe for concurrent use. Sets that are to be
// compared sample by sample should share one; another range or window needs a new one.
type Clock struct {
	in, out capture.Layout
	tracker tracker
	rate    float64 // samples per CPU cycle, over the pilot
	// mark is the phase of the clock's line at which levels are read, and origin
	// the phase after a mark at which output sample 0 lies, both in cycles.
	mark, origin float64
	shape        *shape
	resamplers   sync.Pool
}

// NewClock finds the clock in the first ClockPilot traces of a set, within 4% of the rate that its layout states.
func NewClock(set capture.Set) (*Clock, error) {
	layout := set.Shape()
	cycles := math.Floor(float64(layout.Samples) / layout.SamplesPerCycle)
	if set.Len() == 0 || !(layout.SamplesPerCycle >= fewestPerCycle && layout.SamplesPerCycle <= mostPerCycle &&
		cycles >= fewestCycles) {
		return nil, fmt.Errorf("%w: it takes %v to %d samples to a CPU cycle, and %d CPU cycles", ErrNoClock,
			fewestPerCycle, mostPerCycle, fewestCycles)
	}
	var batch capture.Batch
	head := capture.Crop(set, 0, min(layout.Samples, pilotSamples))
	if err := head.Read(0, min(set.Len(), ClockPilot), &batch); err != nil {
		return nil, err
	}
	pilot := make([][]float32, batch.Len())
	for i := range pilot {
		pilot[i] = make([]float32, batch.Samples)
		capture.Row(&batch, i, pilot[i])
	}
	frequency, ok := findLine(pilot, 1/layout.SamplesPerCycle)
	if !ok {
		return nil, fmt.Errorf("%w within %v%% of %.4g samples to a CPU cycle", ErrNoClock, 100*clockTolerance,
			layout.SamplesPerCycle)
	}
	c := &Clock{in: layout, out: layout, tracker: newTracker(frequency)}
	if err := c.calibrate(pilot); err != nil {
		return nil, err
	}
	c.out.Samples, c.out.SamplesPerCycle = SamplesPerCycle*int(cycles), SamplesPerCycle
	c.out.Interval = layout.Interval * layout.SamplesPerCycle / SamplesPerCycle
	return c, nil
}

// findLine returns the frequency, in cycles per sample, of the strongest line near nominal.
func findLine(pilot [][]float32, nominal float64) (frequency float64, ok bool) {
	// Short segments keep the line in one place while the clock drifts.
	length := min(len(pilot[0]), int(256/nominal))
	size := 1 << int(math.Ceil(math.Log2(4*float64(length))))
	fft, segment, power := fourier.NewFFT(size), make([]float64, size), make([]float64, size/2+1)
	spectrum := make([]complex128, len(power))
	for _, trace := range pilot {
		for first := 0; first+length <= min(len(trace), 4*length); first += length {
			for t, v := range trace[first:][:length] {
				segment[t] = float64(v-trace[first]) * hann(t, length)
			}
			for k, v := range fft.Coefficients(spectrum, segment) {
				power[k] += real(v)*real(v) + imag(v)*imag(v)
			}
		}
	}
	bin := func(offset float64) int { return min(size/2, int(nominal*(1+offset)*float64(size))) }
	around := slices.Sorted(slices.Values(power[bin(-0.25):bin(0.25)]))
	band := power[bin(-clockTolerance) : bin(clockTolerance)+1]
	at := slices.Index(band, slices.Max(band))
	// A loop in the code puts weaker lines on either side of the clock's.
	inside := at > 0 && at < len(band)-1 && band[at] > around[len(around)-1]/2
	return float64(bin(-clockTolerance)+at) / float64(size), inside && band[at] > clockProminence*around[len(around)/2]
}

// track returns the traces with a mark wherever the clock's line has the given phase.
func (t tracker) track(traces [][]float32, phase float64) []tracked {
	pilot := make([]tracked, len(traces))
	var p path
	for i, samples := range traces {
		t.follow(samples, &p)
		pilot[i] = tracked{samples: samples, marks: p.crossings(phase, len(samples), nil)}
	}
	return pilot
}

// calibrate learns the clock's rate, its phase at the trigger and the shape of a cycle.
func (c *Clock) calibrate(traces [][]float32) error {
	pilot := c.tracker.track(traces, 0)
	for _, t := range pilot {
		last := len(t.marks) - 1
		c.rate += (t.marks[last] - t.marks[0]) / float64(last*len(pilot))
	}
	c.mark = newProfile(pilot).smoothest(c.rate)
	pilot = c.tracker.track(traces, c.mark)
	c.shape = learnShape(pilot)
	for range 3 { // better marks give a sharper shape, and that gives better marks
		for i := range pilot {
			c.shape.correct(&pilot[i])
		}
		c.shape = learnShape(pilot)
	}

	var start complex128
	for _, t := range pilot {
		start += cmplx.Rect(1, -2*math.Pi*t.marks[2]/c.rate)
	}
	// A trigger that falls anywhere within one sample still leaves this above 0.75.
	if cmplx.Abs(start) < 0.5*float64(len(pilot)) {
		return fmt.Errorf("%w: they do not start in step with it, so the trigger is not the target's", ErrNoClock)
	}
	// One of the four samples goes where a cycle says most, and the first as near the trigger as that allows.
	peak := newProfile(pilot).liveliest()
	c.origin = peak + math.Round((cmplx.Phase(start)/(2*math.Pi)-peak)*SamplesPerCycle)/SamplesPerCycle
	c.origin -= math.Floor(c.origin)
	return nil
}

// Rate returns the true number of the scope's samples in a CPU cycle, as the mean over the pilot.
func (c *Clock) Rate() float64 { return c.rate }

// View returns set, resampled as it is read. Its traces must be shaped like the pilot's.
// They get as many CPU cycles as the window holds at the stated rate.
func (c *Clock) View(set capture.Set) capture.Set {
	layout := set.Shape()
	layout.Samples, layout.SamplesPerCycle, layout.Interval = c.out.Samples, c.out.SamplesPerCycle, c.out.Interval
	return capture.Transform(set, layout, c.apply)
}

func (c *Clock) apply(in, out *capture.Batch) {
	if in.Samples != c.in.Samples {
		panic("align: a clock resamples only traces as long as its pilot's")
	}
	parallel.For(in.Len(), func(_, i int) {
		r, ok := c.resamplers.Get().(*resampler)
		if !ok {
			r = newResampler(c)
		}
		r.resample(in, out, i)
		c.resamplers.Put(r)
	})
}
