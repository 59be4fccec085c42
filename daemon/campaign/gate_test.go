package campaign_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/verdict"
	"github.com/leakloop/leakloop/firmware/mask"
	"github.com/leakloop/leakloop/internal/testenv"
)

// weakFirmware is a campaign that ends on a weak build.
type weakFirmware struct {
	name string
	sets func(*testing.T) string
}

func weakFirmwares() []weakFirmware {
	const scrubbed = " defence=scrub cycles=2 locate=ttest ttest_traces=1500"
	fixed := func(sets string) func(*testing.T) string { return func(*testing.T) string { return sets } }
	return []weakFirmware{
		{"plain", fixed("cycles=1 bench.sim.noise=10")},
		{"delayed", fixed("defence=delay pool=16 traces=600 bench.sim.noise=4")},
		{"bitsliced", func(t *testing.T) string { return "cycles=1 firmware=" + bitsliced(t) }},
		{"masked with tables", fixed("firmware=aes-masked" + scrubbed)},
		{"masked with its own generator", func(t *testing.T) string { return "firmware=" + selfSeeded(t) + scrubbed }},
	}
}

// bitsliced returns the sources of a bitsliced AES whose masks never change.
func bitsliced(t *testing.T) string {
	dir := t.TempDir()
	for _, file := range must(mask.Generate(mask.Options{Shares: 2, KeyBytes: 16, Frozen: true}))(t) {
		if err := os.WriteFile(filepath.Join(dir, file.Name), file.Data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// selfSeeded returns the sources of the built-in masked AES with masks that no replay can know.
func selfSeeded(t *testing.T) string {
	const generator = `#include <leakloop.h>
static __attribute__((noinline)) uint32_t own_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32) ^ leakloop_random();
}
`
	source := string(read(t, testenv.Root(t), "firmware/src/aes-masked/masked.c"))
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "masked.c"), []byte(generator+strings.ReplaceAll(source, "leakloop_random", "own_random")), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// confirmer runs the cycles of a campaign once, and returns a function that gives them a verdict under further settings.
func confirmer(t *testing.T, sets string) func(more string) (*result.Summary, result.Folder) {
	cycles := newJob(t, sets)
	paused := *finish(t, cycles)
	paused.State = result.Paused
	return func(more string) (*result.Summary, result.Folder) {
		job := newJob(t, sets+more)
		folder, settings := result.Folder(job.Dir), must(config.Marshal(job.Settings, job.Dir))(t)
		err := errors.Join(os.CopyFS(job.Dir, os.DirFS(cycles.Dir)),
			os.WriteFile(folder.SettingsPath(), settings, 0o600), folder.WriteSummary(&paused))
		if err != nil {
			t.Fatal(err)
		}
		return finish(t, job), folder
	}
}

// checkGate measures a weak build with ample traces, and then gates its sources and its image
// with counts drawn at random. None of those may pass a threshold that the ample attack beats.
func checkGate(t *testing.T, weak weakFirmware, ample, draws int) {
	sets := "keep=statistics verdict.fixed_inputs=1 " + weak.sets(t)
	sources := confirmer(t, sets)
	reference, folder := sources(fmt.Sprintf(" verdict.traces=%d verdict.profiling_traces=%[1]d verdict.ttest_traces=0", ample))
	v := reference.Verdict
	if !v.Best.Recovered() {
		t.Fatalf("ample traces did not break it: %q", v.Statement)
	}
	// Counts scatter from one capture to the next, and are whole numbers.
	threshold := *v.Best.Traces + max(1, *v.Best.Traces/4)
	image := confirmer(t, sets+" cycles=1 defence=none ttest_traces=0 firmware="+folder.ImagePath(v.Cycle))
	random := capture.Seed(1).Derive(weak.name, 0).Rand()
	count := func(least int) int {
		return int(float64(least) * math.Pow(float64(ample)/float64(least), random.Float64()))
	}
	for draw := range draws {
		// Every other draw has just enough profiling traces to pass, where it matters most.
		counts := fmt.Sprintf(" verdict.traces=%d verdict.profiling_traces=%d verdict.ttest_traces=%d",
			count(20), max(count(40), draw/2%2*verdict.LeastProfiling), count(20))
		confirm := image
		if draw%2 == 1 {
			confirm = sources
		}
		s, _ := confirm(fmt.Sprintf("%s require.min_traces_to_disclosure=%d", counts, threshold))
		t.Logf("threshold %d,%s: %s %v, %s", threshold, counts, s.Verdict.Outcome, s.Verdict.Reasons, s.Requirements[0].Measured)
		if !s.Missed() || s.Verdict.Outcome == result.Withstood {
			t.Errorf("passed, though %s needs %d: %q", v.Best.Attacker, *v.Best.Traces, s.Verdict.Statement)
		}
	}
}

func TestMeasuringLessNeverPassesAGate(t *testing.T) {
	t.Parallel()
	checkGate(t, weakFirmwares()[0], 2000, 3)
}

func TestMeasuringLessNeverPassesAGateOnAnyWeakFirmware(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for _, weak := range weakFirmwares() {
		t.Run(weak.name, func(t *testing.T) {
			t.Parallel()
			checkGate(t, weak, 6000, 8)
		})
	}
}
