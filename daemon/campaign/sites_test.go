package campaign_test

import (
	"math"
	"math/bits"
	"slices"
	"testing"
	"time"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/daemon"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/rewrite"
)

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// strongestLeaks returns, for each key byte, the site whose noise-free power in the simulator's own
// record changes most with the weight of its S-box output.
func strongestLeaks(t *testing.T, job daemon.Job) (sites [16]int) {
	t.Helper()
	const traces = 1000
	ctx, settings := t.Context(), job.Settings.Bench
	toolchain := must(firmware.NewToolchain(ctx, settings.Toolchain, firmware.Target{Board: settings.Board()}))(t)
	cipher := must(toolchain.Compile(ctx, must(firmware.LoadSource(job.Settings.Campaign.Firmware))(t)))(t)
	image := must(cipher.Link(ctx, rewrite.Plan{}))(t)
	timeline := must(image.Timeline(t.Context(), 0, false))(t)
	bench := must(drivers.Open(ctx, settings, drivers.Options{}))(t)
	must(bench.Flasher.Load(ctx, image.Program))(t)

	power, addresses := make([][traces]float64, timeline.Window), make([]uint32, timeline.Window)
	bench.Clock.(*sim.Bench).Scope.Observe(func(i int, truth sim.Truth) {
		for cycle := range power {
			power[cycle][i], addresses[cycle] = float64(truth.Charges[cycle]), truth.Cycles[cycle].PC
		}
	})
	inputs, acquirer, b := &capture.Job{Scheme: capture.RandomKeys, Seed: 7, Pool: 1}, capture.NewAcquirer(bench, job.Logger), new(capture.Batch)
	must(acquirer.Prepare(ctx, inputs, capture.Window{Duration: cyclesAt(timeline.Window+10, bench), Range: 1}))(t)
	must(acquirer.Acquire(ctx, inputs, 0, traces, b))(t)

	for position := range sites {
		weights := make([]float64, traces)
		for i := range weights {
			weights[i] = float64(bits.OnesCount8(aes.Sbox(b.Plaintext.Row(i)[position] ^ b.Key.Row(i)[position])))
		}
		strongest := 0.0
		for cycle := range power {
			if effect := math.Abs(stat.Covariance(weights, power[cycle][:], nil)); effect > strongest {
				step := slices.IndexFunc(timeline.Steps, func(s firmware.Step) bool { return s.Address == addresses[cycle] })
				strongest, sites[position] = effect, timeline.Steps[step].Site
			}
		}
	}
	return sites
}

func cyclesAt(cycles int, bench *capture.Bench) time.Duration {
	return time.Duration(float64(cycles) / bench.Info.CPUHz * float64(time.Second))
}

func TestSitesLandOnTheKeysLeaksAndNotOnThePlaintexts(t *testing.T) {
	t.Parallel()
	source := editedAES(t, t.TempDir(),
		"void cipher_encrypt(", `static volatile uint8_t echo;
static __attribute__((noipa)) void plaintext_only(const uint8_t *block) { for (int i = 0; i < 16; i++) echo = block[i]; echo = 0; }
void cipher_encrypt(`,
		"leakloop_trigger_high();", "leakloop_trigger_high(); plaintext_only(block);")
	job := newJob(t, "traces=2000 ttest_traces=2000 locate=all firmware="+source)
	s := finish(t, job)
	for position, site := range strongestLeaks(t, job) {
		if !slices.ContainsFunc(s.Cycles[1].Sites, func(s result.Site) bool { return s.ID == site }) {
			t.Errorf("byte %d leaks most at site %d, which is not among %+v", position, site, s.Cycles[1].Sites)
		}
	}
	inPlaintextCode := func(l result.Leak) bool { return l.Function == "plaintext_only" }
	for _, cycle := range s.Cycles {
		if slices.ContainsFunc(cycle.Leaks, inPlaintextCode) || !slices.ContainsFunc(cycle.Public, inPlaintextCode) {
			t.Errorf("cycle %d misjudges the plaintext's code:\nsecret %+v\npublic %+v", cycle.Index, cycle.Leaks, cycle.Public)
		}
	}
}
