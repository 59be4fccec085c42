package sim_test

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers/picoscope/picotest"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/mask"
)

// run arms the scope for n calls and makes them, without an Acquirer's checks.
func (r *rig) run(t *testing.T, w capture.Window, n int) *capture.Batch {
	t.Helper()
	layout, _, err := r.Scope.Configure(t.Context(), w)
	check(t, errors.Join(err, r.instruments.Target.Connect(t.Context())))
	batch := capture.NewBatch(r.job.Layout(layout), n)
	check(t, errors.Join(r.job.Label(0, batch), r.Scope.Arm(t.Context(), n)))
	_ = r.instruments.Target.Encrypt(t.Context(), &r.job, 0, batch.Ciphertext) // a fault may be part of the test
	batch = batch.Slice(0, min(n, r.Scope.Triggers()))
	check(t, r.Scope.Download(t.Context(), batch))
	return batch
}

// Long windows are measured on copies of the chip, except on one core.
func testCores(t *testing.T, image *firmware.Image) {
	for name, change := range map[string]func(*sim.Settings, *capture.Job){
		"batches":                       func(*sim.Settings, *capture.Job) {},
		"harsh":                         func(s *sim.Settings, _ *capture.Job) { s.Preset = sim.Harsh },
		"wait states, a free scope":     func(s *sim.Settings, _ *capture.Job) { s.ExtraWaitStates, s.SampleRate = 2, 30e6 },
		"the host speaks in the window": func(_ *sim.Settings, job *capture.Job) { job.Pool = 0 },
		"faults": func(s *sim.Settings, _ *capture.Job) {
			s.Faults = sim.Faults{MissedTrigger: 0.1, SpuriousTrigger: 0.5, TargetReset: 0.05}
		},
	} {
		traces := func(cores int) []int16 {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
			s := sim.Defaults()
			change(&s, new(capture.Job))
			r := newRig(t, s, 1, image)
			r.job.Spacing = 3 * time.Millisecond
			change(&s, &r.job)
			return r.run(t, capture.Window{Duration: 2500 * time.Microsecond, Range: 0.1}, 12).Codes
		}
		if one := traces(1); len(one) == 0 || !slices.Equal(one, traces(2)) || !slices.Equal(one, traces(7)) {
			t.Errorf("%s: the traces depend on the number of cores", name)
		}
	}
}

// Masked code reaches the meter as straights, unless the scope keeps the truth and so has every cycle recorded.
func TestMaskedCodeGivesTheSameTracesEveryWay(t *testing.T) {
	dir := t.TempDir()
	for _, f := range must(mask.Generate(mask.Options{Shares: 2, KeyBytes: 16, Seed: 1}))(t) {
		check(t, os.WriteFile(filepath.Join(dir, f.Name), f.Data, 0o600))
	}
	image := picotest.Build(t, firmware.Target{Board: firmware.CW308}, dir)
	for _, pool := range []int{image.Pool, 0} { // without one, the host speaks in the window
		traces := func(cores int, observer func(int, sim.Truth)) []int16 {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
			s := sim.Defaults()
			s.Preset, s.ExtraWaitStates = sim.Harsh, 1
			r := newRig(t, s, 1, image)
			r.Scope.Observe(observer)
			r.job.Pool, r.job.WholeCall = pool, pool != 0
			return r.run(t, capture.Window{Duration: 6 * time.Millisecond, Range: 0.1}, 24).Codes
		}
		want := traces(1, func(int, sim.Truth) {})
		if len(want) == 0 || !slices.Equal(traces(1, nil), want) || !slices.Equal(traces(3, nil), want) {
			t.Errorf("with a pool of %d, the traces depend on how they are measured", pool)
		}
	}
}

func testParts(t *testing.T, image *firmware.Image) {
	const us = time.Microsecond
	for _, rate := range []float64{0, 30e6} {
		s := sim.Defaults()
		s.Noise, s.SampleRate, s.Bits = 0, rate, 16
		take := func(w capture.Window) *capture.Batch {
			r := newRig(t, s, 1, image)
			r.job.Spacing, w.Range = 2*time.Millisecond, 0.1
			return r.run(t, w, 3)
		}
		whole := take(capture.Window{Duration: 750 * us})
		w := capture.Window{Start: 10 * us, Duration: 720 * us, Spans: []capture.TimeSpan{
			{Start: 700 * us, Duration: 30 * us}, {Start: 10 * us, Duration: 20 * us}, {Start: 40 * us, Duration: 5 * us},
		}}
		late := capture.Window{Start: 500 * us, Duration: 100 * us}
		for _, w := range []capture.Window{w, late} {
			part := take(w)
			skipped, _ := w.Samples(whole.Interval)
			if w.Spans == nil {
				w.Spans = []capture.TimeSpan{{Start: w.Start, Duration: w.Duration}}
			}
			for _, span := range w.Spans {
				from, n := span.Samples(whole.Interval)
				got := part.Trace(2)[from-skipped : min(from-skipped+n, part.Samples)]
				near := func(a, b int16) bool { return math.Abs(float64(a-b)) <= 8 } // an eighth of a step
				if !slices.EqualFunc(got, whole.Trace(2)[from:][:len(got)], near) {
					t.Errorf("at %v samples a second, %+v is not that part of the whole trace", rate, span)
				}
			}
		}
	}
}

func testEdges(t *testing.T, image *firmware.Image) {
	s := sim.Defaults()
	s.TimeStamps, s.Faults = true, sim.Faults{MissedTrigger: 0.2, SpuriousTrigger: 0.4}
	r := newRig(t, s, 1, image)
	var pulses []int
	r.Scope.Observe(func(_ int, truth sim.Truth) { pulses = append(pulses, truth.Pulse) })
	r.job.Spacing = 2 * time.Millisecond
	r.run(t, capture.Window{Duration: 10 * time.Microsecond, Range: 0.1}, 100)

	edges, injected := r.Scope.Edges(), r.Injected()
	if injected[sim.MissedTrigger] < 10 || injected[sim.SpuriousTrigger] < 10 {
		t.Fatalf("one arming had only the faults %v", injected)
	}
	const spacing = 2e-3 * 4 * 7372800 // in samples
	length, first := 4*float64(must(image.Timeline(t.Context(), 0, false))(t).Window), slices.IndexFunc(pulses, func(p int) bool { return p >= 0 })
	for i, pulse := range pulses {
		calls := (edges.Stamps[i] - edges.Stamps[first]) / spacing
		switch {
		case pulse < 0 && edges.Pulses[i] > 2:
			t.Errorf("a stray pulse lasts %v samples", edges.Pulses[i])
		case pulse >= 0 && (edges.Pulses[i] != length || math.Abs(calls-float64(pulse-pulses[first])) > 0.1):
			t.Errorf("pulse %d lasts %v samples, not %v, or comes after %.2f calls", pulse, edges.Pulses[i], length, calls)
		}
	}

	s.TimeStamps, s.PulseLengths = false, false
	r = newRig(t, s, 1, image)
	r.run(t, r.window, 5)
	if edges := r.Scope.Edges(); edges.Stamps != nil || edges.Pulses != nil {
		t.Errorf("a scope that cannot tell gives %v", edges)
	}
}

func TestAWindowBeyondTheMemorySaysWhatFits(t *testing.T) {
	s := sim.Defaults()
	s.MemorySamples = 24400
	scope := blank(t, s).Scope
	_, _, err := scope.Configure(t.Context(), capture.Window{Duration: time.Second, Range: 0.1})
	if tooLong, ok := errors.AsType[*capture.TooLongError](err); !ok || tooLong.Samples != 24400 {
		t.Errorf("got %v", err)
	}
	w := capture.Window{Start: 10 * time.Millisecond, Duration: 400 * time.Microsecond, Range: 0.1}
	if _, most, err := scope.Configure(t.Context(), w); err != nil || most != 2 {
		t.Errorf("room for %d traces, %v", most, err)
	}
}
