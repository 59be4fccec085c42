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

	// blockSamples are made at a time, so that every stage works in the first-level cache.
	blockSamples = 1024
	// lanes is the most values that a kernel takes at once. Buffers are padded to suit.
	lanes = generatorLanes
)

// Input is a scope's channel.
type Input struct {
	Range float64 // full scale in volts
	Bits  int
	Noise float64 // as a multiple of the recordings'
	// Logic takes a 3.3 V signal, high in the cycles whose charge is not zero, in place of the power.
	Logic bool
}

// Sampling places samples: sample i is taken (i + Phase) / PerCycle CPU cycles after the trigger.
type Sampling struct {
	PerCycle float64
	Phase    float64 // 0 to 1
}

// Locked is the sampling of a scope that runs from the target's clock.
func Locked() Sampling { return Sampling{PerCycle: Phases, Phase: 0.5} }

// Cycles returns the CPU cycles, from the trigger, whose charges show in n samples from one on.
func (s Sampling) Cycles(first, n int) (from, to int) {
	return max(0, int(float64(first)/s.PerCycle)-memory), int(float64(first+n)/s.PerCycle) + 2
}

// Trace is what happened after one trigger.
type Trace struct {
	Sampling
	// Charges are those from CPU cycle First on. All others count as zero.
	Charges []Charge
	First   int
	Seed    uint64 // of the noise
}

// Digitizer holds the buffers of one goroutine.
type Digitizer struct {
	width                  int
	shape                  shape
	noise                  generator
	adc                    converter
	charges                []Charge
	wave, sampled, normals []float32
}

// NewDigitizer returns one that is ready.
func NewDigitizer() *Digitizer {
	// A shunt in the supply shows current as a drop, on top of the ripple of the clock itself.
	d := &Digitizer{
		width: widest(), shape: shape{ripple: [Phases]float32{-55, -14, -2, 47}},
		sampled: make([]float32, blockSamples), normals: make([]float32, lanes+blockSamples),
	}
	for phase := range d.shape.gain {
		d.shape.gain[phase] = float32(-math.Pow(decay, float64(phase)) / chargesPerStep)
	}
	for age := range d.shape.taps {
		d.shape.taps[age] = float32(math.Pow(decay, float64(Phases*age)))
	}
	return d
}

// Digitize fills codes with the samples of a trace from the first on, and reports whether any clipped.
func (d *Digitizer) Digitize(codes []int16, t *Trace, first int, in Input) (clipped bool) {
	top := float64(int(1) << (in.Bits - 1))
	gain := VoltsPerStep / in.Range * top // levels of this ADC per step
	sigma := gain * in.Noise * noiseSteps / math.Sqrt(generatorVariance*(1+noiseLag2*noiseLag2+noiseLag4*noiseLag4))
	offset := gain * in.Noise * offsetSteps * rand.New(rand.NewPCG(t.Seed, 0)).NormFloat64()
	d.adc = converter{
		gain: float32(gain), offset: float32(offset),
		lag0: float32(sigma), lag2: float32(sigma * noiseLag2), lag4: float32(sigma * noiseLag4),
		low: float32(-top), high: float32(top - 1), shift: uint32(16 - in.Bits),
	}
	d.noise.seed(rand.NewPCG(t.Seed, uint64(first+1)*0x9E3779B97F4A7C15))

	d.noise.fill(d.width, d.normals[:lanes])
	for block := range slices.Chunk(codes, blockSamples) {
		d.noise.fill(d.width, d.normals[lanes:][:padded(len(block))])
		signal := d.signal(t, first, len(block), in.Logic)
		clipped = d.adc.convert(d.width, block, signal, d.normals[lanes-4:]) || clipped
		copy(d.normals[:lanes], d.normals[blockSamples:])
		first += len(block)
	}
	return clipped
}

// signal returns n samples before noise, in steps.
func (d *Digitizer) signal(t *Trace, first, n int, logic bool) []float32 {
	// Positions are in points of the waveform. A first sample may fall before the trigger's first point.
	step := Phases / t.PerCycle
	at := (float64(first)+t.Phase)*step - 0.5
	from := int(math.Floor(at / Phases))
	at -= float64(Phases * from)
	cycles := (int(at+float64(n)*step)/Phases + 1 + lanes/2) &^ (lanes/2 - 1)

	charges := d.window(t, from-(memory-1), cycles+memory-1)
	d.wave = resize(d.wave, Phases*cycles+2*lanes)
	if logic {
		for i := range Phases * cycles {
			d.wave[i] = float32(min(charges[memory-1+i/Phases], 1)) * (3.3 / VoltsPerStep)
		}
	} else {
		d.shape.spread(d.width, d.wave[:Phases*cycles], charges)
	}
	if t.Sampling == Locked() {
		return d.wave[int(at):]
	}
	fixed := func(x float64) uint64 { return uint64(math.Round(x * (1 << fractionBits))) }
	interpolate(d.width, d.sampled[:n], d.wave, fixed(at), fixed(step))
	return d.sampled
}

// window returns the charges of n CPU cycles.
func (d *Digitizer) window(t *Trace, from, n int) []Charge {
	from -= t.First
	if from >= 0 && from+n <= len(t.Charges) {
		return t.Charges[from:][:n]
	}
	d.charges = resize(d.charges, n)
	clear(d.charges)
	copy(d.charges[min(max(-from, 0), n):], t.Charges[min(max(from, 0), len(t.Charges)):])
	return d.charges
}

func padded(n int) int { return (n + lanes - 1) / lanes * lanes }

func resize[T Charge | float32 | uint32](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
