package analog

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/cortexm"
)

func randomCycles(random *rand.Rand, n int) []cortexm.Cycle {
	cycles := make([]cortexm.Cycle, n)
	for i := range cycles {
		c := &cycles[i]
		c.PC, c.Kind, c.Driven = random.Uint32(), cortexm.Kind(random.IntN(cortexm.Kinds)), cortexm.Paths(random.IntN(16))
		c.First, c.Old, c.New = i%3 == 0, random.Uint32(), random.Uint32()
		for path, value := range []*uint32{&c.A, &c.B, &c.Address, &c.Data} {
			if c.Driven>>path&1 != 0 {
				*value = []uint32{0, math.MaxUint32, random.Uint32()}[random.IntN(3)]
			}
		}
	}
	return cycles
}

func TestKernelsEqualTheirTwins(t *testing.T) {
	random := capture.Seed(1).Rand()
	floats := func(n int) []float32 {
		x := make([]float32, n)
		for i := range x {
			x[i] = float32(random.NormFloat64())
		}
		return x
	}
	near := func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }
	fast, plain := NewMeter(true), NewMeter(true)
	for n := range 100 {
		cycles := randomCycles(random, n+memory)
		charges, want := make([]Charge, len(cycles)), make([]Charge, len(cycles))
		fast.Measure(charges, cycles)
		if plain.measureGo(want, cycles); !slices.Equal(charges, want) {
			t.Fatalf("charges of %d cycles:\n%v, want\n%v", len(cycles), charges, want)
		}

		s := shape{[memory]float32(floats(memory)), [Phases]float32(floats(Phases)), [Phases]float32(floats(Phases))}
		a, b := floats(Phases*n), floats(Phases*n)
		s.spread(a, charges)
		if s.spreadGo(b, charges); !slices.Equal(a, b) {
			t.Fatalf("wave of %d cycles differs", n)
		}

		wave, at, step := floats(3*len(a)+4+lanes), random.Uint64N(4<<32), random.Uint64N(3<<32)
		interpolate(a, wave, at, step)
		if interpolateGo(b, wave, at, step); !slices.EqualFunc(a, b, near) {
			t.Fatalf("%d samples at a step of %#x differ", len(a), step)
		}

		g := newGenerator(random)
		twin := g
		g.fill(a)
		if twin.fillGo(b); !slices.Equal(a, b) || g != twin {
			t.Fatalf("%d normals differ", len(a))
		}

		adc := converter{gain: 50, offset: 3, lag0: 1, lag2: 2, lag4: 3, low: -128, high: 127, shift: 8}
		signal, normals, codes, wantCodes := floats(n), floats(n+4), make([]int16, n), make([]int16, n)
		if adc.convert(codes, signal, normals) != adc.convertGo(wantCodes, signal, normals) || !slices.Equal(codes, wantCodes) {
			t.Fatalf("%d codes or their clipping differ", n)
		}
	}
}

// Over all masks, the mean charge must not depend on the secret unless its shares follow each other on a path.
func TestSharesLeakOnlyWhereTheyMeet(t *testing.T) {
	bus := func(x uint32) cortexm.Cycle {
		return cortexm.Cycle{Head: cortexm.Head{Driven: cortexm.DataBus}, Data: x}
	}
	latches := func(a, b uint32) cortexm.Cycle {
		return cortexm.Cycle{Head: cortexm.Head{Driven: cortexm.LatchA | cortexm.LatchB}, A: a, B: b}
	}
	for _, c := range []struct {
		name  string
		leaks bool
		run   func(x, y uint32) []cortexm.Cycle
	}{
		{"side by side in the latches", false, func(x, y uint32) []cortexm.Cycle { return []cortexm.Cycle{latches(x, y), latches(x, y)} }},
		{"a latch, then the bus", false, func(x, y uint32) []cortexm.Cycle { return []cortexm.Cycle{latches(x, 0), bus(y)} }},
		{"the bus, cleared between", false, func(x, y uint32) []cortexm.Cycle { return []cortexm.Cycle{bus(x), bus(0), bus(y)} }},
		{"the bus, idle between", true, func(x, y uint32) []cortexm.Cycle { return []cortexm.Cycle{bus(x), {}, latches(1, 2), bus(y)} }},
		{"one latch", true, func(x, y uint32) []cortexm.Cycle { return []cortexm.Cycle{latches(0, x), bus(0), latches(0, y)} }},
		{"one register", true, func(x, y uint32) []cortexm.Cycle { return []cortexm.Cycle{{Old: x, New: y}} }},
	} {
		totals := func(secret uint32, dataDependent bool) (sums [4]int) {
			for mask := range uint32(256) {
				meter, charges := NewMeter(dataDependent), make([]Charge, 4)
				meter.Measure(charges, c.run(mask, secret^mask))
				for i, charge := range charges {
					sums[i] += int(charge)
				}
			}
			return sums
		}
		if leaks := totals(0, true) != totals(0xFF, true); leaks != c.leaks {
			t.Errorf("%s: leaks %v, want %v", c.name, leaks, c.leaks)
		}
		if totals(0, false) != totals(0xFF, false) {
			t.Errorf("%s leaks with data-dependent power off", c.name)
		}
	}
}

func TestOneChargeDecaysAsRecorded(t *testing.T) {
	var d Digitizer
	trace := func(charge Charge, s Sampling) []int16 {
		codes, charges := make([]int16, 64), make([]Charge, s.Span(64))
		charges[3] = charge
		d.Power(codes, charges, s, Input{Range: 0.1, Bits: 16}, 1)
		return codes
	}
	// At half the rate, and a quarter of a sample late, a free-running scope meets every other point.
	for s, every := range map[Sampling]int{Locked(): 1, {PerCycle: 2, Phase: 0.25}: 2} {
		flat, pulse := trace(0, s), trace(100*chargesPerStep, s)
		for i := range flat {
			want := 0.0
			if age := i*every - 3*Phases; age >= 0 {
				want = -100 * math.Pow(0.73, float64(age))
			}
			if got := float64(pulse[i]-flat[i]) / 64; math.Abs(got-want) > 0.03 {
				t.Fatalf("%+v: sample %d moves by %.2f steps, want %.2f", s, i, got, want)
			}
		}
	}
}

// The quietest stretch of the recordings has 1.30 to 1.38 steps of noise, 0.72 to 0.94 of it an offset per trace.
func TestNoiseFloorIsAsRecorded(t *testing.T) {
	const traces, samples = 2000, 256
	var d Digitizer
	codes, quiet, charges := make([]int16, samples), make([]int16, samples), make([]Charge, Locked().Span(samples))
	d.Power(quiet, charges, Locked(), Input{Range: 0.1, Bits: 10}, 0)
	var all, offsets, rest []float64
	for seed := range uint64(traces) {
		d.Power(codes, charges, Locked(), Input{Range: 0.1, Bits: 10, Noise: 1}, seed)
		for i, code := range codes {
			all = append(all, float64(code-quiet[i])/64)
		}
		offset := stat.Mean(all[len(all)-samples:], nil)
		offsets = append(offsets, offset)
		for _, x := range all[len(all)-samples:] {
			rest = append(rest, x-offset)
		}
	}
	lag := func(k int) float64 { return stat.Correlation(rest[k:], rest[:len(rest)-k], nil) }
	for _, c := range []struct {
		name           string
		got, low, high float64
	}{
		{"floor", stat.StdDev(all, nil), 1.27, 1.38}, {"offset", stat.StdDev(offsets, nil), 0.72, 0.94},
		{"lag 1", lag(1), -0.02, 0.04}, {"lag 2", lag(2), 0.19, 0.31}, {"lag 4", lag(4), 0.30, 0.35}, {"lag 8", lag(8), -0.02, 0.04},
		{"same sample of the next trace", lag(samples), -0.01, 0.01}, {"excess kurtosis", stat.ExKurtosis(rest, nil), -0.15, 0.15},
	} {
		if c.got < c.low || c.got > c.high {
			t.Errorf("%s is %.3f, want %v to %v", c.name, c.got, c.low, c.high)
		}
	}
}
