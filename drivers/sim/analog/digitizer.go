package analog

import (
	"math"
	"math/rand/v2"
	"slices"
)

const (
	// VoltsPerStep puts the recordings' 10 bits on a range of 100 mV.
	VoltsPerStep = 0.1 / 512
	// Phases is the number of points per CPU cycle at which the recordings show the
	// waveform. They lie in the middle of each quarter, and straight lines join them.
	Phases = 4

	// decay is what is left of a charge after a quarter of a cycle.
	decay = 0.73
	// memory is the length of the decay filter in CPU cycles; 0.004% is left by then.
	memory = 8

	// The noise: an offset for each trace, and a part that is correlated at lags 2 and 4.
	offsetSteps          = 0.85
	noiseSteps           = 0.95
	noiseLag2, noiseLag4 = 0.27, 0.47

	// lanes is the number of values that the kernels take at once. Buffers are padded to suit.
	lanes = 16
)

// Input is a scope's channel.
type Input struct {
	Range float64 // full scale in volts
	Bits  int
	Noise float64 // as a multiple of the recordings'
}

// Sampling places a trace's samples: sample i is taken (i + Phase) / PerCycle CPU cycles after the trigger.
type Sampling struct {
	PerCycle float64
	Phase    float64 // 0 to 1
}

// Locked is the sampling of a scope that runs from the target's clock.
func Locked() Sampling { return Sampling{PerCycle: Phases, Phase: 0.5} }

// Span returns how many charges a trace needs.
func (s Sampling) Span(samples int) int { return int(float64(samples)/s.PerCycle) + 2 }

// Digitizer holds the buffers of one goroutine. The zero value is ready.
type Digitizer struct {
	charges                []Charge
	wave, sampled, normals []float32
}

// Power fills codes with a trace of the charges, and reports whether it clipped. The seed decides the noise.
func (d *Digitizer) Power(codes []int16, charges []Charge, s Sampling, in Input, seed uint64) (clipped bool) {
	// One cycle of the waveform precedes the trigger, for a first sample that falls before the first point.
	cycles := padded(len(charges) + 1)
	d.charges = resize(d.charges, memory-1+cycles)
	clear(d.charges[:memory])
	clear(d.charges[memory+copy(d.charges[memory:], charges):])
	d.wave = resize(d.wave, Phases*cycles+2*lanes)

	// A shunt in the supply shows current as a drop, on top of the ripple of the clock itself.
	shape := shape{ripple: [Phases]float32{-55, -14, -2, 47}}
	left := -1.0 / chargesPerStep
	for phase := range shape.gain {
		shape.gain[phase] = float32(left)
		left *= decay
	}
	left = 1
	for age := range shape.taps {
		shape.taps[age] = float32(left)
		left *= decay * decay * decay * decay
	}
	shape.spread(d.wave[:Phases*cycles], d.charges)
	return d.digitize(codes, s, in, seed)
}

// Logic is Power for a 3.3 V signal that is low before the trigger, then high in the cycles whose level is not zero.
func (d *Digitizer) Logic(codes []int16, levels []Charge, s Sampling, in Input, seed uint64) (clipped bool) {
	d.wave = resize(d.wave, Phases*padded(len(levels)+1)+2*lanes)
	clear(d.wave)
	for i := range Phases * len(levels) {
		if levels[i/Phases] != 0 {
			d.wave[Phases+i] = 3.3 / VoltsPerStep
		}
	}
	return d.digitize(codes, s, in, seed)
}

func (d *Digitizer) digitize(codes []int16, s Sampling, in Input, seed uint64) bool {
	signal := d.wave[Phases:]
	if s != Locked() {
		d.sampled = resize(d.sampled, padded(len(codes)))
		stride := Phases / s.PerCycle
		interpolate(d.sampled[:len(codes)], d.wave, uint64((Phases+s.Phase*stride-0.5)*(1<<32)), uint64(stride*(1<<32)))
		signal = d.sampled
	}

	random := rand.New(rand.NewPCG(seed, seed^0x9E3779B97F4A7C15))
	noise := newGenerator(random)
	d.normals = resize(d.normals, padded(len(codes)+4))
	noise.fill(d.normals)

	top := float64(int(1) << (in.Bits - 1))
	gain := VoltsPerStep / in.Range * top // levels of this ADC per step
	sigma := gain * in.Noise * noiseSteps / math.Sqrt(generatorVariance*(1+noiseLag2*noiseLag2+noiseLag4*noiseLag4))
	adc := converter{
		gain: float32(gain), offset: float32(gain * in.Noise * offsetSteps * random.NormFloat64()),
		lag0: float32(sigma), lag2: float32(sigma * noiseLag2), lag4: float32(sigma * noiseLag4),
		low: float32(-top), high: float32(top - 1), shift: uint32(16 - in.Bits),
	}
	return adc.convert(codes, signal, d.normals)
}

func padded(n int) int { return (n + lanes - 1) / lanes * lanes }

func resize[T Charge | float32](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
