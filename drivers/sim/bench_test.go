package sim_test

import (
	"bytes"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers/picoscope/picotest"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/chip"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/internal/errs"
)

// TestBench shares one image among the tests that need our firmware.
func TestBench(t *testing.T) {
	image := picotest.AES(t, firmware.Target{Board: firmware.CW308})
	for name, test := range map[string]func(*testing.T, *firmware.Image){
		"one seed gives one result": testSeeds, "time": testTime, "trigger count": testTriggerCount,
		"truth": testTruth, "trigger line": testTriggerLine, "ADC": testADC, "data power off": testDataPowerOff,
		"faults": testFaults, "looks like the recordings": testFit,
		"any number of cores": testCores, "parts of a window": testParts, "edges": testEdges,
	} {
		t.Run(name, func(t *testing.T) { test(t, image) })
	}
}

func testSeeds(t *testing.T, image *firmware.Image) {
	traces := func(seed capture.Seed, first int) *capture.Batch {
		r := newRig(t, sim.Defaults(), seed, image)
		r.job.Seed = 7
		batch, _ := r.acquire(t, first, 64)
		return batch
	}
	batch := traces(1, 0)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(5))
	if !slices.Equal(batch.Codes, traces(1, 0).Codes) {
		t.Error("the same seed gives other traces on more cores")
	}
	if slices.Equal(batch.Trace(0), traces(2, 0).Trace(0)) {
		t.Error("another seed gives the same noise")
	}

	// A campaign that is resumed asks a new bench with the same seed for later encryptions.
	s := sim.Defaults()
	s.DataPower = false
	before, _ := newRig(t, s, 1, image).acquire(t, 0, 1)
	after, _ := newRig(t, s, 1, image).acquire(t, 1, 1)
	if slices.Equal(before.Codes, after.Codes) {
		t.Error("a resumed campaign meets the same noise")
	}
}

func testTime(t *testing.T, image *firmware.Image) {
	r := newRig(t, sim.Defaults(), 1, image)
	call := time.Duration(float64(must(image.Timeline(t.Context(), 0, true))(t).Call) / 7372800 * 1e9)
	layout := must(r.acquirer.Prepare(t.Context(), &r.job, r.window))(t)
	batch := capture.NewBatch(layout, 100)
	timed := func(step func() error) time.Duration {
		start := r.Now()
		check(t, step())
		return r.Now().Sub(start)
	}
	r.job.Pool = 0 // one exchange of 49 bytes for each trace
	_ = r.job.Label(0, batch)
	check(t, r.instruments.Target.Encrypt(t.Context(), &r.job, 0, batch.Ciphertext.Slice(0, 1)))
	check(t, r.Scope.Arm(t.Context(), 100))
	each := timed(func() error { return r.instruments.Target.Encrypt(t.Context(), &r.job, 0, batch.Ciphertext) }) / 100
	if least := 49*10*time.Second/230400 + call; each < least || each > least+time.Millisecond {
		t.Errorf("an exchange takes %v, want %v for wire and cipher, and a little for framing", each, least)
	}
	want := 3*time.Millisecond + time.Duration(100*2*layout.Samples)*time.Second/20e6
	if got := timed(func() error { return r.Scope.Fetch(t.Context(), batch) }); (got - want).Abs() > time.Microsecond {
		t.Errorf("the download takes %v, want %v", got, want)
	}
	if got := timed(func() error { return r.Sleep(t.Context(), 1000*time.Hour) }); got != 1000*time.Hour {
		t.Errorf("slept %v", got)
	}
	r.acquire(t, 0, 2)
}

func testTriggerCount(t *testing.T, image *firmware.Image) {
	r := newRig(t, sim.Defaults(), 1, image)
	batch, _ := r.acquire(t, 0, 5)
	run := func(encryptions int) error {
		check(t, r.Scope.Arm(t.Context(), 4))
		check(t, r.instruments.Target.Encrypt(t.Context(), &r.job, 0, batch.Ciphertext.Slice(0, encryptions)))
		return r.Scope.Fetch(t.Context(), batch.Slice(0, 4))
	}
	for encryptions, want := range map[int]error{3: capture.ErrTrigger, 4: nil, 5: capture.ErrTrigger} {
		if err := run(encryptions); !errors.Is(err, want) {
			t.Errorf("%d encryptions for 4 segments: %v", encryptions, err)
		}
	}
	r.window.Duration *= 12 // longer than a call, and the job asks for no spacing
	batch, _ = r.acquire(t, 0, 4)
	if err := run(4); !errors.Is(err, capture.ErrTrigger) {
		t.Errorf("triggers inside a window: %v", err)
	}
}

func testTruth(t *testing.T, image *firmware.Image) {
	s := sim.Defaults()
	s.SampleRate, s.ClockError, s.ClockDrift = 30e6, 0.01, 0.002
	r := newRig(t, s, 1, image)
	var truths []sim.Truth
	r.Scope.Observe(func(_ int, truth sim.Truth) { truths = append(truths, truth) })
	r.job.Spacing = 20 * time.Millisecond
	r.acquire(t, 0, 100)

	timeline := must(image.Timeline(t.Context(), 0, false))(t)
	for _, step := range timeline.Steps {
		if cycles := truths[0].Cycles; step.Start < timeline.Window && (cycles[step.Start].PC != step.Address || !cycles[step.Start].First) {
			t.Fatalf("cycle %d ran %#x, and the timeline has %#x", step.Start, cycles[step.Start].PC, step.Address)
		}
	}
	var speeds, phases []float64
	for _, truth := range truths {
		speeds, phases = append(speeds, 30e6/7372800/truth.PerCycle), append(phases, truth.Phase)
	}
	if low, high := slices.Min(speeds), slices.Max(speeds); math.Abs(low-1.008) > 1e-4 || math.Abs(high-1.012) > 1e-4 {
		t.Errorf("over one period of drift the clock ran at %v to %v", low, high)
	}
	if slices.Min(phases) > 0.1 || slices.Max(phases) < 0.9 {
		t.Errorf("phases span only %v to %v", slices.Min(phases), slices.Max(phases))
	}
}

func testTriggerLine(t *testing.T, image *firmware.Image) {
	width := func(extraWaitStates int) (cycles int) {
		s := sim.Defaults()
		s.ExtraWaitStates = extraWaitStates
		r := newRig(t, s, 1, image)
		r.window = capture.Window{Duration: 2 * r.window.Duration, TriggerLine: true}
		batch, _ := r.acquire(t, 0, 1)
		if volts := float64(batch.Codes[0]) * batch.VoltsPerCode; math.Abs(volts-3.3) > 0.02 {
			t.Errorf("the pulse is %v V", volts)
		}
		return slices.IndexFunc(batch.Codes, func(code int16) bool { return code < batch.Codes[0]/2 }) / 4
	}
	want := must(image.Timeline(t.Context(), 0, false))(t).Window
	if plain, slowed := width(0), width(1); plain != want || slowed <= want {
		t.Errorf("the pulse lasts %d cycles, and %d with a wait state; the timeline says %d", plain, slowed, want)
	}
}

func testADC(t *testing.T, image *firmware.Image) {
	s := sim.Defaults()
	s.Bits = 8
	r := newRig(t, s, 1, image)
	lowest := map[float64]float64{}
	for volts, clipped := range map[float64]int{0.02: 8, 0.1: 0, 0.5: 0} {
		r.window.Range = volts
		batch, _ := r.acquire(t, 0, 8)
		if batch.Tally().Clipped != clipped || slices.ContainsFunc(batch.Codes, func(code int16) bool { return code%256 != 0 }) {
			t.Errorf("on %v V, %d traces clip, or the codes have more than 8 bits", volts, batch.Tally().Clipped)
		}
		lowest[volts] = float64(slices.Min(batch.Codes)) * batch.VoltsPerCode
	}
	if lowest[0.02] != -0.02 || math.Abs(lowest[0.1]-lowest[0.5]) > 0.004 {
		t.Errorf("the lowest voltage by range is %v", lowest)
	}
	if got := must(r.acquirer.PickRange(t.Context(), &r.job, r.window.Duration))(t); got != 0.1 {
		t.Errorf("the pilot picks %v V, and the model is fitted on 0.1", got)
	}
}

func testDataPowerOff(t *testing.T, image *firmware.Image) {
	s := sim.Defaults()
	s.DataPower, s.Noise = false, 0
	r := newRig(t, s, 1, image)
	r.job.Scheme = capture.RandomKeys
	batch, _ := r.acquire(t, 0, 20)
	for i := range batch.Len() {
		if !slices.Equal(batch.Trace(i), batch.Trace(0)) {
			t.Fatalf("trace %d differs from the first", i)
		}
	}
	if batch.Fill() < 0.2 {
		t.Error("the pattern of the instructions is gone too")
	}
}

func testFaults(t *testing.T, image *firmware.Image) {
	s := sim.Defaults()
	s.Faults = sim.Faults{
		MissedTrigger: 0.02, SpuriousTrigger: 0.02, TargetReset: 0.02, ShortReply: 0.03, GarbledReply: 0.03,
		UnpluggedPort: 0.01, UnpluggedScope: 0.02, InterruptedFlash: 0.05,
	}
	r := newRig(t, s, 1, image)
	for r.Injected()[sim.InterruptedFlash] < 3 {
		other := capture.Program{Address: chip.FlashAddress, Bytes: bytes.Repeat([]byte{1}, 16)}
		must(r.instruments.Flasher.Load(t.Context(), other))(t)
		must(r.instruments.Flasher.Load(t.Context(), image.Program))(t)
	}

	next := 0
	var fetched []sim.Truth // the Acquirer may yet throw them away
	r.Scope.Observe(func(_ int, truth sim.Truth) { fetched = append(fetched, truth) })
	r.acquirer.OnAttempt = func(err error) {
		for i := 0; err == nil && i < len(fetched); i, next = i+1, next+1 {
			if truth := fetched[i]; truth.Pulse < 0 || !bytes.Contains(truth.SRAM, r.job.Input(next).Text) {
				t.Errorf("trace %d is of pulse %d, which had another plaintext", next, truth.Pulse)
			}
		}
		fetched = nil
	}
	_, rejected := r.acquire(t, 0, 1500)
	injected := r.Injected()
	t.Logf("injected %v, rejected %+v", injected, rejected)
	if next != 1500 || slices.Min(injected[:]) == 0 || min(rejected.Trigger, rejected.Link, rejected.Scope) == 0 {
		t.Errorf("%d traces; every kind of fault should have struck", next)
	}
}

func TestRunawayFirmwareIsReported(t *testing.T) {
	b := blank(t, sim.Defaults())
	check(t, b.Chip().Write(chip.FlashAddress, []byte{0, 0xA0, 0, 0x20, 9, 0, 0, 8, 0xFE, 0xE7})) // b .
	check(t, b.Reset(t.Context(), false))
	_, err := b.Port.Read(make([]byte, 1), b.Now().Add(time.Hour))
	if !errors.Is(err, cortexm.ErrRunaway) || !strings.Contains(err.Error(), "0x08000008") {
		t.Errorf("got %v", err)
	}
	check(t, b.Reset(t.Context(), true))
	converse(t, b, "7F > 79")
}

func TestFirmwareRunsFromSRAMOnThePaperBench(t *testing.T) {
	s := sim.Defaults()
	s.Preset = sim.Paper
	r := newRig(t, s, 1, picotest.AES(t, firmware.Target{Board: firmware.Paper, SRAM: true}))
	batch, rejected := r.acquire(t, 0, 10)
	if rejected.Total() != 0 || math.Abs(batch.SamplesPerCycle-3.90625) > 1e-9 || r.Info().Locked {
		t.Errorf("%v samples per cycle, %+v rejected, %+v", batch.SamplesPerCycle, rejected, r.Info())
	}
}

func TestOurFirmwareRunsOnAnF4(t *testing.T) {
	for _, target := range []firmware.Target{{Board: firmware.CW308}, {Board: firmware.Paper, SRAM: true}} {
		s := sim.Defaults()
		s.Chip, target.Chip = "stm32f405", chip.STM32F405()
		if target.Board == firmware.Paper {
			s.Preset = sim.Paper
		}
		r := newRig(t, s, 1, picotest.AES(t, target))
		_, rejected := r.acquire(t, 0, 10)
		if rejected.Total() != 0 || r.Chip().Hz() != target.Board.CPUHz() || !strings.Contains(r.Info().Target, "STM32F405") {
			t.Errorf("%s: %+v rejected at %v Hz on a %s", target.Board, rejected, r.Chip().Hz(), r.Info().Target)
		}
	}
}

func TestBadSettingsAndWindowsAreRefused(t *testing.T) {
	for key, spoil := range map[string]func(*sim.Settings){
		"preset":               func(s *sim.Settings) { s.Preset = "papers" },
		"noise":                func(s *sim.Settings) { s.Noise = math.NaN() },
		"sample_rate":          func(s *sim.Settings) { s.SampleRate = 125 },
		"range":                func(s *sim.Settings) { s.Range = 0.3 },
		"clock_error":          func(s *sim.Settings) { s.ClockError = 1 },
		"faults.garbled_reply": func(s *sim.Settings) { s.Faults.GarbledReply = 2 },
	} {
		s := sim.Defaults()
		spoil(&s)
		var refusal *errs.SettingError
		if _, err := sim.New(s, 8e6, 1); !errors.As(err, &refusal) || refusal.Key != key {
			t.Errorf("%s: got %v", key, err)
		}
	}
	for _, w := range []capture.Window{{Range: 0.1}, {Duration: time.Minute, Range: 0.1}, {Duration: time.Millisecond, Range: 0.3}} {
		if _, _, err := blank(t, sim.Defaults()).Scope.Configure(t.Context(), w); !errors.Is(err, errs.ErrInput) {
			t.Errorf("%+v: got %v", w, err)
		}
	}
}
