package analog

import (
	"fmt"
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
		c.PC, c.Kind, c.First = random.Uint32(), cortexm.Kind(random.IntN(cortexm.Kinds)), i%3 == 0
		c.Driven = cortexm.Paths(random.Uint32()|random.Uint32()) & cortexm.EveryPath
		for _, value := range []*uint32{&c.A, &c.B, &c.Shifted, &c.Old, &c.New, &c.Address, &c.Data, &c.Word, &c.Replaced} {
			*value = []uint32{0, math.MaxUint32, random.Uint32()}[random.IntN(3)]
		}
	}
	return cycles
}

// eachWidth runs a test for every size of vector that this processor has.
func eachWidth(t *testing.T, test func(t *testing.T, width int)) {
	for _, width := range []int{8, 16} {
		t.Run(fmt.Sprint(32*width, " bits"), func(t *testing.T) {
			if width > widest() {
				t.Skip("the processor lacks them")
			}
			test(t, width)
		})
	}
}

func TestMeterEqualsItsTwin(t *testing.T) {
	eachWidth(t, func(t *testing.T, width int) {
		random := capture.Seed(1).Rand()
		for _, model := range []Model{{}, Fitted(), Harsh(1), Harsh(2), Harsh(3)} {
			cycles := randomCycles(random, 3000)
			fast, plain := NewMeter(model), NewMeter(model)
			fast.width, plain.width = width, 0
			charges, want := make([]Charge, len(cycles)), make([]Charge, len(cycles))
			fast.Begin(charges)
			plain.Begin(want)
			for at, n := 0, 0; at < len(cycles); at += n {
				n = min(random.IntN(40), len(cycles)-at)
				fast.Hear(cycles[at : at+n])
			}
			if plain.Hear(cycles); !slices.Equal(charges, want) {
				t.Fatalf("%v gives\n%v, want\n%v", model, charges[:20], want[:20])
			}
		}
	})
}

func TestALearntStraightIsMeasuredAsItsCyclesAre(t *testing.T) {
	fields := func(c *cortexm.Cycle) []*uint32 {
		return []*uint32{&c.A, &c.B, &c.Shifted, &c.Old, &c.New, &c.Address, &c.Data, &c.Word, &c.Replaced}
	}
	test := func(t *testing.T, width int) {
		random := capture.Seed(1).Rand()
		for i, model := range []Model{{}, Fitted(), Harsh(1), Harsh(2), Harsh(3)} {
			fast, plain := NewMeter(model), NewMeter(model)
			fast.width, plain.width = width, 0
			numbered, values := randomCycles(random, []int{64, 150, 1, 2, 129}[i]), make([]uint32, 5+20*i)
			for k := range numbered {
				for _, field := range fields(&numbered[k]) {
					*field = uint32(random.IntN(len(values)))
				}
			}
			hear := fast.Learn(numbered, len(values))
			charges, want := make([]Charge, 8000), make([]Charge, 8000)
			fast.Begin(charges)
			plain.Begin(want)
			for range 2*turns + 3*i {
				for k := range values[1:] {
					values[1+k] = random.Uint32()
				}
				cycles, between := slices.Clone(numbered), randomCycles(random, random.IntN(4))
				for k := range cycles {
					for _, field := range fields(&cycles[k]) {
						*field = values[*field]
					}
				}
				hear(values)
				fast.Hear(between)
				plain.Hear(append(cycles, between...))
			}
			if fast.Flush(); !slices.Equal(charges, want) {
				t.Fatalf("%v gives\n%v, want\n%v", model, charges[:20], want[:20])
			}
		}
	}
	eachWidth(t, test)
	test(t, 0)
}

func TestDigitizerEqualsItsTwin(t *testing.T) {
	eachWidth(t, func(t *testing.T, width int) {
		random := capture.Seed(1).Rand()
		fast, plain := NewDigitizer(), NewDigitizer()
		fast.width, plain.width = width, 0
		clipped := 0
		for i := range 200 {
			trace := Trace{Sampling: Locked(), Charges: make([]Charge, 700), First: random.IntN(20), Seed: random.Uint64()}
			for j := range trace.Charges {
				trace.Charges[j] = Charge(random.IntN(300*chargesPerStep) - 150*chargesPerStep)
			}
			if i%2 == 0 {
				trace.Sampling = Sampling{PerCycle: 0.5 + 8*random.Float64(), Phase: random.Float64()}
			}
			in, first := Input{Range: []float64{0.04, 0.1}[random.IntN(2)], Bits: 4 + random.IntN(13), Noise: 3}, random.IntN(100)
			n := 1 + random.IntN(1+random.IntN(3000))
			codes, want := make([]int16, n), make([]int16, n)
			clips := plain.Digitize(want, &trace, first, in)
			if fast.Digitize(codes, &trace, first, in) != clips || !slices.Equal(codes, want) {
				t.Fatalf("%d samples at %+v, or their clipping, differ", n, trace.Sampling)
			}
			if clips {
				clipped++
			}
		}
		if clipped < 20 || clipped > 180 {
			t.Errorf("%d of 200 clipped, which does not try both cases", clipped)
		}
	})
}

// meets reports whether the mean charge, over all masks, depends on the secret when its shares run as given.
func meets(model Model, run func(x, y uint32) []cortexm.Cycle) bool {
	meter := NewMeter(model)
	totals := func(secret uint32) (sums [8]int) {
		for mask := range uint32(256) {
			var charges [8]Charge
			meter.Begin(charges[:])
			meter.Hear(run(mask, secret^mask))
			for i, charge := range charges {
				sums[i] += int(charge)
			}
		}
		return sums
	}
	return totals(0) != totals(0xFF)
}

func driving(paths cortexm.Paths, c cortexm.Cycle) cortexm.Cycle {
	c.Driven = paths
	return c
}

func TestSharesLeakOnlyWhereTheyMeet(t *testing.T) {
	type cycles = []cortexm.Cycle
	load := func(data, word uint32) cortexm.Cycle {
		return driving(cortexm.DataBus|cortexm.LoadRemnant, cortexm.Cycle{Data: data, Word: word})
	}
	store := func(x, replaced uint32) cortexm.Cycle {
		return driving(cortexm.DataBus|cortexm.StoreRemnant|cortexm.Memory, cortexm.Cycle{Data: x, Word: x, Replaced: replaced})
	}
	latches := func(a, b uint32) cortexm.Cycle {
		return driving(cortexm.LatchA|cortexm.LatchB, cortexm.Cycle{A: a, B: b})
	}
	shift := func(x uint32) cortexm.Cycle { return driving(cortexm.Shifter, cortexm.Cycle{Shifted: x}) }
	immediate, early := driving(cortexm.LatchA, cortexm.Cycle{}), cortexm.EarlyA|cortexm.EarlyB
	const never, harsh, always = 0, 1, 2
	for _, c := range []struct {
		name  string
		leaks int
		run   func(x, y uint32) cycles
	}{
		{"side by side in the latches", never, func(x, y uint32) cycles { return cycles{latches(x, y)} }},
		{"a latch, then the bus", never, func(x, y uint32) cycles { return cycles{latches(x, 0), load(y, y)} }},
		{"loads, a load between", never, func(x, y uint32) cycles { return cycles{load(x, x), load(0, 0), load(y, y)} }},
		{"loads, a store between", always, func(x, y uint32) cycles { return cycles{load(x, x), store(0, 0), load(y, y)} }},
		{"stores, a load between", always, func(x, y uint32) cycles { return cycles{store(x, 0), load(0, 0), store(y, 0)} }},
		{"a load, then a store", always, func(x, y uint32) cycles { return cycles{load(x, x), {}, store(y, 0)} }},
		{"beside the bytes loaded", always, func(x, y uint32) cycles { return cycles{load(0, x<<8), load(0, y<<8)} }},
		{"an immediate between", always, func(x, y uint32) cycles { return cycles{latches(0, x), immediate, latches(0, y)} }},
		{"one register", always, func(x, y uint32) cycles { return cycles{driving(cortexm.Register, cortexm.Cycle{Old: x, New: y})} }},
		{"one word of memory", harsh, func(x, y uint32) cycles { return cycles{store(y, x)} }},
		{"the shifter", harsh, func(x, y uint32) cycles { return cycles{shift(x), latches(0, 0), shift(y)} }},
		{"behind a branch", harsh, func(x, y uint32) cycles { return cycles{latches(x, 0), {}, driving(early, latches(y, 0))} }},
	} {
		got := [...]bool{meets(Model{}, c.run), meets(Fitted(), c.run), meets(Harsh(1), c.run)}
		if want := [...]bool{false, c.leaks == always, c.leaks >= harsh}; got != want {
			t.Errorf("%s: with no data, fitted and harsh, it leaks %v, want %v", c.name, got, want)
		}
	}
}

func TestHiddenCouplingsVaryAndTwoCyclesPartThem(t *testing.T) {
	const alu = cortexm.LatchA | cortexm.LatchB | cortexm.Register
	on := func(place int, x uint32) cortexm.Cycle {
		values := [3]uint32{}
		values[place] = x
		return driving(alu, cortexm.Cycle{A: values[0], B: values[1], New: values[2]})
	}
	seen := map[string]bool{}
	for seed := range uint64(10) {
		var found []int
		for i := range 27 {
			run := func(x, y uint32) []cortexm.Cycle {
				between := slices.Repeat([]cortexm.Cycle{on(0, 0)}, i/9)
				return slices.Concat([]cortexm.Cycle{on(i%3, x)}, between, []cortexm.Cycle{on(i/3%3, y)})
			}
			if meets(Harsh(seed), run) && !meets(Fitted(), run) {
				found = append(found, i)
			}
		}
		if len(found) != hiddenCouplings || slices.Max(found) >= 18 {
			t.Errorf("seed %d adds the cases %v", seed, found)
		}
		seen[fmt.Sprint(found)] = true
	}
	if len(seen) < 7 {
		t.Errorf("ten seeds give only %v", seen)
	}
}

func TestOneChargeDecaysAsRecorded(t *testing.T) {
	const cycle = 1023 // its tail crosses from one block of samples to the next
	d := NewDigitizer()
	trace := func(charge Charge, s Sampling, first int) []int16 {
		codes := make([]int16, 5000)
		d.Digitize(codes, &Trace{Sampling: s, Charges: []Charge{charge}, First: cycle}, first, Input{Range: 0.1, Bits: 16})
		return codes
	}
	// At half the rate, and a quarter of a sample late, a free-running scope meets every other point.
	for s, every := range map[Sampling]int{Locked(): 1, {PerCycle: 2, Phase: 0.25}: 2} {
		for _, first := range []int{0, 1001} {
			flat, pulse := trace(0, s, first), trace(100*chargesPerStep, s, first)
			for i := range flat {
				want := 0.0
				if age := (first+i)*every - cycle*Phases; age >= 0 {
					want = -100 * math.Pow(0.73, float64(age))
				}
				if got := float64(pulse[i]-flat[i]) / 64; math.Abs(got-want) > 0.03 {
					t.Fatalf("%+v: sample %d moves by %.2f steps, want %.2f", s, first+i, got, want)
				}
			}
		}
	}
}

// The quietest stretch of the recordings has 1.30 to 1.38 steps of noise, 0.72 to 0.94 of it an offset per trace.
func TestNoiseFloorIsAsRecorded(t *testing.T) {
	const traces, samples = 500, 1100
	d := NewDigitizer()
	codes, quiet := make([]int16, samples), make([]int16, samples)
	d.Digitize(quiet, &Trace{Sampling: Locked()}, 0, Input{Range: 0.1, Bits: 10})
	var all, offsets, rest []float64
	for seed := range uint64(traces) {
		d.Digitize(codes, &Trace{Sampling: Locked(), Seed: seed}, 0, Input{Range: 0.1, Bits: 10, Noise: 1})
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
