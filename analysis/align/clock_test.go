package align_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/simd/simdtest"
)

const nominal = 125.0 / 32

// pulses samples a chip that draws one decaying pulse in each CPU cycle, and leaks byte 0 in the given cycles.
// clock gives each trace's phase at a sample, in CPU cycles.
func pulses(traces, samples int, leaks []int, clock func(trace int, sample float64) float64) *capture.Batch {
	r := capture.Seed(1).Rand()
	b := capture.NewBatch(capture.Layout{Samples: samples, SamplesPerCycle: nominal}, traces)
	pulse := func(x float64) float64 { return math.Exp(-x/0.5) - math.Exp(-x/0.2) }
	for i := range traces {
		b.Plaintext.Row(i)[0] = byte(r.Uint32())
		heights := make([]float64, samples/3)
		for c := range heights {
			heights[c] = 20000 + 5000*float64(c*c*c%101%7-3) // by the kind of instruction
			if slices.Contains(leaks, c-4) {
				heights[c] += 700 * float64(stats.SboxLabel(stats.Weight, 0).Of(b, i))
			}
		}
		for t := range samples {
			phase, v := 4+clock(i, float64(t)), 150*r.NormFloat64()
			for c := int(phase) - 3; c <= int(phase); c++ {
				v += heights[c] * pulse(phase-float64(c))
			}
			b.Trace(i)[t] = int16(v)
		}
	}
	return b
}

// unsteady is 1% fast, drifts by 0.5% between traces and 0.1% within them, and starts anywhere in a sample.
func unsteady(trace int, sample float64) float64 {
	rate := (1.01 + 0.005*math.Sin(float64(trace)/40)) / nominal
	_, start := math.Modf(float64(trace) * math.Phi)
	return rate * (start + sample + 0.001*500*(math.Cos(float64(trace))-math.Cos(float64(trace)+sample/500)))
}

func snrCurve(t *testing.T, set capture.Set) []float64 {
	t.Helper()
	snr := stats.NewSNR(set.Shape(), []stats.Label{stats.SboxLabel(stats.Weight, 0)})
	if err := stats.Feed(t.Context(), set, snr.Add); err != nil {
		t.Fatal(err)
	}
	return snr.Curves(stats.BySize)[0]
}

func TestClockPutsEveryLeakInItsCycle(t *testing.T) {
	leaks := []int{3, 400, 760}
	steady := snrCurve(t, pulses(400, 3100, leaks, func(_ int, sample float64) float64 { return (sample + 0.5) / 4 }))
	raw := pulses(400, 3000, leaks, unsteady)
	clock, err := align.NewClock(raw)
	if err != nil {
		t.Fatal(err)
	}
	if got := clock.View(raw).Shape(); got.Samples != 4*768 || got.SamplesPerCycle != 4 || align.FreeRunning(got) || !align.FreeRunning(raw.Layout) {
		t.Errorf("layout %+v", got)
	}
	if want := 2999 / (unsteady(30, 2999) - unsteady(30, 0)); math.Abs(clock.Rate()/want-1) > 1e-3 {
		t.Errorf("%v samples a cycle, want about %v", clock.Rate(), want)
	}
	recovered := snrCurve(t, clock.View(raw))
	for _, cycle := range leaks {
		want, _ := stats.Peak(steady[4*cycle-8:][:16])
		if got, at := stats.Peak(recovered[4*cycle-8:][:16]); got < 0.8*want || at/4 != 2 {
			t.Errorf("cycle %d: SNR %.2f, %d samples in; a steady clock gives %.2f", cycle, got, at-8, want)
		}
	}
	var live, viewed capture.Batch
	resample(t, clock, raw.Slice(7, 12), &live)
	if err := clock.View(raw).Read(7, 5, &viewed); err != nil || !slices.Equal(live.Codes, viewed.Codes) || live.Plaintext.Block(0) != raw.Plaintext.Block(7) {
		t.Errorf("a live batch differs from the view (%v)", err)
	}
}

func TestClockIsRefusedWhereThereIsNone(t *testing.T) {
	noise, r := pulses(20, 2000, nil, unsteady), capture.Seed(2).Rand()
	for i := range noise.Codes {
		noise.Codes[i] = int16(r.IntN(1000))
	}
	for name, b := range map[string]*capture.Batch{
		"noise":         noise,
		"flat":          capture.NewBatch(noise.Layout, 20),
		"empty":         capture.NewBatch(noise.Layout, 0),
		"short":         pulses(20, 100, nil, unsteady),
		"another rate":  pulses(20, 2000, nil, func(_ int, sample float64) float64 { return sample / 4.4 }),
		"stray trigger": pulses(20, 2000, nil, func(trace int, sample float64) float64 { return sample/nominal + float64(trace)/20 }),
	} {
		if _, err := align.NewClock(b); !errors.Is(err, align.ErrNoClock) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestClockSurvivesTracesWithoutOne(t *testing.T) {
	b, r := pulses(10, 2000, nil, unsteady), capture.Seed(3).Rand()
	clock, err := align.NewClock(b)
	if err != nil {
		t.Fatal(err)
	}
	var before, after capture.Batch
	resample(t, clock, b, &before)
	for i := range 8 * b.Samples {
		b.Codes[i] = int16(r.Uint32()) * int16(i/b.Samples%2)
	}
	resample(t, clock, b, &after)
	if !slices.Equal(before.Trace(8), after.Trace(8)) {
		t.Error("broken traces changed a good one")
	}
}

func resample(t *testing.T, clock *align.Clock, in, out *capture.Batch) {
	t.Helper()
	if err := clock.View(in).Read(0, in.Len(), out); err != nil {
		t.Fatal(err)
	}
}

func TestClockGivesTheSameAtEveryWidthOfVector(t *testing.T) {
	for _, rate := range []float64{3.3, nominal, 9.3} {
		raw := pulses(12, 2003, nil, func(trace int, at float64) float64 { return unsteady(trace, at*nominal/rate) })
		raw.SamplesPerCycle = rate
		clock, err := align.NewClock(raw)
		if err != nil {
			t.Fatal(err)
		}
		var first []int16
		simdtest.EachWidth(t, func(t *testing.T) {
			var got capture.Batch
			resample(t, clock, raw, &got)
			if first == nil {
				first = got.Codes
			}
			unlike := 0
			for i, code := range got.Codes {
				if math.Abs(float64(code)-float64(first[i])) > 1 {
					unlike++ // rounding has moved a sample to the next entry of the shape
				}
			}
			if unlike > len(first)/1000 {
				t.Errorf("at %v samples a cycle, %d of %d differ by more than one code", rate, unlike, len(first))
			}
		})
	}
}
