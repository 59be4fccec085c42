package campaign_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon"
	"github.com/leakloop/leakloop/daemon/campaign/verify"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/testenv"
)

// newJob returns a small seeded campaign with no verdict. Names without a section are the campaign's.
func newJob(t *testing.T, sets string) daemon.Job {
	t.Helper()
	all := strings.Fields("seed=1 defence=delay cycles=2 traces=150 pool=4 attackers=cpa locate=snr ttest_traces=0 verdict.traces=0 " + sets)
	for i, set := range all {
		if !strings.HasPrefix(set, "bench.") {
			all[i] = "campaign." + set
		}
	}
	settings, err := config.Load("", all)
	if err != nil {
		t.Fatal(err)
	}
	return daemon.Job{Dir: filepath.Join(t.TempDir(), "out"), Settings: settings, Display: new(result.Display), Logger: slog.New(slog.DiscardHandler)}
}

// finish runs a job to its end, and makes sure that its folder verifies.
func finish(t *testing.T, job daemon.Job) *result.Summary {
	t.Helper()
	s, err := daemon.Execute(t.Context(), job)
	if err != nil {
		t.Fatal(err)
	}
	if report, err := verify.Folder(t.Context(), job.Dir, nil); err != nil || !report.Intact {
		t.Fatalf("verify: %+v, %v", report, err)
	}
	for _, c := range s.Cycles {
		if c.Tally.Captured != c.Tally.Stored+c.Tally.Rejected.Total() {
			t.Errorf("cycle %d does not add up: %+v", c.Index, c.Tally)
		}
	}
	return s
}

// interrupt runs a job until some traces have been analysed.
func interrupt(t *testing.T, job daemon.Job, traces int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for ctx.Err() == nil && job.Display.Live().Counters.Analyzed < traces {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}()
	if s, err := daemon.Execute(ctx, job); err == nil || s == nil || s.State != result.Paused {
		t.Fatalf("an interrupted campaign gave %+v, %v", s, err)
	}
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// editedAES returns a folder with the built-in cipher, some text in it replaced.
func editedAES(t *testing.T, dir string, replacements ...string) string {
	t.Helper()
	source := string(read(t, testenv.Root(t), "firmware/src/aes/aes.c"))
	if err := os.WriteFile(filepath.Join(dir, "aes.c"), []byte(strings.NewReplacer(replacements...).Replace(source)), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOneSeedGivesOneCampaign(t *testing.T) {
	t.Parallel()
	const sets = "cycles=3 locate=all ttest_traces=100"
	first, second, other := newJob(t, sets), newJob(t, sets), newJob(t, "seed=2 traces=20 profiling_traces=150")
	a, b, c := finish(t, first), finish(t, second), finish(t, other)
	if len(a.Cycles) != 3 || !reflect.DeepEqual(a.Cycles, b.Cycles) {
		t.Fatalf("the same seed gave other results:\n%+v\n%+v", a.Cycles, b.Cycles)
	}
	images := map[string]bool{c.Cycles[1].FirmwareSHA256: true}
	for i, cycle := range a.Cycles {
		images[cycle.FirmwareSHA256] = true
		traces := fmt.Sprintf("cycles/%03d/segments/000000/traces.npy", i)
		if !bytes.Equal(read(t, first.Dir, traces), read(t, second.Dir, traces)) {
			t.Errorf("the same seed gave other traces in cycle %d", i)
		}
		if i > 0 && (len(cycle.Sites) == 0 || cycle.Samples <= a.Cycles[0].Samples || cycle.Overhead <= 1) {
			t.Errorf("cycle %d has %d sites, %d samples and overhead %g", i, len(cycle.Sites), cycle.Samples, cycle.Overhead)
		}
	}
	if len(images) != 4 {
		t.Errorf("only %d different images", len(images))
	}
	// Delays hide the leak from a plain SNR, but not from the evaluator, who knows the copy.
	if plain, undone := slices.Max(a.Cycles[1].SNR.Peak[:]), a.Cycles[1].Leaks[0].SNR; undone < 1.5 || undone < 1.5*plain {
		t.Errorf("SNR %g with the shifts undone, and %g with them", undone, plain)
	}
	if info, err := os.Stat(first.Dir); err != nil || info.Mode()&0o007 != 0 {
		t.Errorf("the folder is open to all: %v, %v", info, err)
	}
}

func TestWithoutDataInThePowerNothingIsReflashedOrPassed(t *testing.T) {
	t.Parallel()
	job := newJob(t, "bench.sim.data_power=off traces=600 locate=all ttest_traces=600 verdict.traces=40 verdict.profiling_traces=100 "+
		"verdict.ttest_traces=100 require.tvla_clean=yes require.min_traces_to_disclosure=10")
	s := finish(t, job)
	if flashes := job.Display.Live().Counters.Flashes; len(s.Cycles) != 1 || len(s.Cycles[0].Leaks) != 0 || flashes != 1 {
		t.Errorf("%d cycles, %d flashes, leaks %v", len(s.Cycles), flashes, s.Cycles[0].Leaks)
	}
	if s.Verdict.Gain != nil || len(s.Requirements) != 2 || s.Requirements[0].Met || s.Requirements[1].Met {
		t.Errorf("a bench that sees nothing gave gain %+v and %+v", s.Verdict.Gain, s.Requirements)
	}
}

func TestInterruptedCampaignOpensInNumPyAndResumes(t *testing.T) {
	t.Parallel()
	const traces = 6000
	job := newJob(t, fmt.Sprintf("cycles=1 traces=%d profiling_traces=100 bench.sim.faults.missed_trigger=0.001", traces))
	interrupt(t, job, 1)
	out := testenv.Python(t, `
import glob, sys, numpy as np
segments = sorted(glob.glob(sys.argv[1] + "/cycles/000/segments/*/"))
traces, texts = (np.concatenate([np.load(s + name) for s in segments]) for name in ("traces.npy", "plaintext.npy"))
assert traces.dtype == np.int16 and traces.std() > 0 and len(traces) == len(texts)
print(len(traces))`, job.Dir)
	if want := fmt.Sprintln(job.Display.Live().Counters.Traces.Stored); out != want {
		t.Errorf("NumPy reads %s traces of %s", out, want)
	}

	changed := job
	changed.Settings.Campaign.Traces++
	if _, err := daemon.Execute(t.Context(), changed); !errors.Is(err, errs.ErrInput) || !strings.Contains(err.Error(), "campaign.traces") {
		t.Errorf("resuming with other settings gave %v", err)
	}
	job.Settings.Campaign.Seed = nil
	cycle := finish(t, job).Cycles[0]
	set, err := tracefile.Open(result.Folder(job.Dir).CycleDir(0), tracefile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer set.Close()
	snr, seen := stats.NewSNR(set.Shape(), []stats.Label{stats.SboxLabel(stats.Weight, 5)}), map[aes.Block]bool{}
	err = stats.Feed(t.Context(), set, func(b *capture.Batch) {
		snr.Add(b)
		for _, plaintext := range b.Plaintext.Blocks() {
			seen[plaintext] = true
		}
	})
	if peak, _ := stats.Peak(snr.Curves(stats.BySize)[0]); err != nil || peak != cycle.SNR.Peak[5] || len(seen) != traces || cycle.Traces != traces {
		t.Errorf("the files give SNR %g on %d plaintexts, the result %g on %d: %v", peak, len(seen), cycle.SNR.Peak[5], cycle.Traces, err)
	}
	if cycle.Tally.Rejected.Trigger == 0 {
		t.Error("no rejection was counted")
	}
}

func TestClippingStartsAgainOnAWiderRange(t *testing.T) {
	t.Parallel()
	job := newJob(t, "cycles=1 traces=40")
	s := finish(t, job)
	picked, folder := s.Setup.RangeVolts, result.Folder(job.Dir)
	// As if the pilot had been quiet, and the campaign had paused just after it.
	s.State, s.Cycles, s.Setup.RangeVolts = result.Paused, nil, picked/5
	if err := errors.Join(os.RemoveAll(folder.CycleDir(0)), folder.WriteSummary(s)); err != nil {
		t.Fatal(err)
	}
	s = finish(t, job)
	aside, _ := filepath.Glob(filepath.Join(job.Dir, "clipped-*/cycles/000/segments/000000"))
	if s.Setup.RangeVolts <= picked/5 || s.Cycles[0].Tally.Clipped > 0 || len(aside) == 0 || len(s.Warnings) != len(aside) {
		t.Errorf("ended on %g V with %+v; set aside %v; warned %q", s.Setup.RangeVolts, s.Cycles[0].Tally, aside, s.Warnings)
	}
}

func TestKeepDropsOnlyWhatItShould(t *testing.T) {
	t.Parallel()
	for keep, want := range map[string]int{"best": 2, "statistics": 0} {
		job := newJob(t, "cycles=3 pool=2 traces=20 profiling_traces=150 ttest_traces=40 keep="+keep)
		finish(t, job)
		if kept, _ := filepath.Glob(filepath.Join(job.Dir, "cycles/*/*/000000")); len(kept) != 4*want {
			t.Errorf("keep: %s left %v", keep, kept)
		}
	}
}

func TestWhatCannotFinishIsRefusedBeforeFlashing(t *testing.T) {
	t.Parallel()
	for sets, want := range map[string]string{
		"traces=1e9 cycles=1000":               "campaign.keep",
		"cycles=30 bench.flash.erase_budget=9": "delivery: ram",
	} {
		job := newJob(t, sets)
		_, err := daemon.Execute(t.Context(), job)
		if !errors.Is(err, errs.ErrInput) || !strings.Contains(err.Error(), want) || job.Display.Live().Counters.Flashes > 0 {
			t.Errorf("%s: got %v", sets, err)
		}
		if _, err := os.Stat(job.Dir); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s: a folder was left in the way of the next try", sets)
		}
	}
}

func TestOldFiguresAreNotGivenForNewSources(t *testing.T) {
	t.Parallel()
	source := editedAES(t, t.TempDir())
	job := newJob(t, "cycles=1 traces=20 firmware="+source)
	finish(t, job)
	finish(t, job)
	editedAES(t, source, "leakloop_trigger_high();", `__asm__("nop"); leakloop_trigger_high();`)
	if s, err := daemon.Execute(t.Context(), job); s != nil || !errors.Is(err, errs.ErrInput) {
		t.Errorf("got %v", err)
	}
}

func TestRebuildingInRAMWearsNothing(t *testing.T) {
	t.Parallel()
	job := newJob(t, "delivery=ram rebuild_every=10 traces=30 profiling_traces=100")
	s := finish(t, job)
	if live := job.Display.Live(); len(s.Cycles) != 2 || live.Counters.Flashes != 1+1+3+10+1 || live.Chip.Erases != 0 {
		t.Errorf("%d cycles, %d loads, %d erases", len(s.Cycles), live.Counters.Flashes, live.Chip.Erases)
	}
}

func TestFinishedImageGetsAVerdictInOneCycle(t *testing.T) {
	t.Parallel()
	built := newJob(t, "cycles=1 traces=20")
	finish(t, built)
	s := finish(t, newJob(t, "firmware="+result.Folder(built.Dir).ImagePath(0)+
		" verdict.traces=100 verdict.profiling_traces=400 require.min_traces_to_disclosure=1000 require.max_flash_bytes=100000"))
	if v := s.Verdict; len(s.Cycles) != 1 || v.Ratio != 1 || *v.After.MedianByte > 50 || s.Requirements[0].Met || !s.Requirements[1].Met {
		t.Errorf("%d cycles, verdict %+v, %+v", len(s.Cycles), v.Gain, s.Requirements)
	}
}

func TestStopEndsAtAPlateau(t *testing.T) {
	t.Parallel()
	// A pool of one moves the leak and hides nothing.
	s := finish(t, newJob(t, "cycles=9 pool=1 stop.plateau=1 stop.gain=100"))
	if last := s.Cycles[len(s.Cycles)-1]; len(s.Cycles) > 4 || last.Kept || !strings.Contains(s.Cause, "nothing was better") {
		t.Errorf("%d cycles, ended because %q", len(s.Cycles), s.Cause)
	}
}

func TestRandomSitesCostTheSame(t *testing.T) {
	t.Parallel()
	const sets = "pool=32 traces=20 profiling_traces=150"
	placed, random := finish(t, newJob(t, sets)).Cycles[1], finish(t, newJob(t, sets+" defence=random")).Cycles[1]
	if ratio := (random.Overhead - 1) / (placed.Overhead - 1); ratio < 0.6 || ratio > 1.5 || reflect.DeepEqual(placed.Sites, random.Sites) {
		t.Errorf("overhead %g at %v, and %g at %v", placed.Overhead, placed.Sites, random.Overhead, random.Sites)
	}
}

func TestALongTTestResumesWhereItStoppedBesideTheAnalysis(t *testing.T) {
	t.Parallel()
	const traces = 30_000
	job := newJob(t, fmt.Sprintf("cycles=1 traces=40 keep=statistics ttest_traces=%d", traces))
	interrupt(t, job, traces/3)
	paused := *job.Display.Live().BenchTime
	var ended []result.Phase
	job.Display.PhaseEnded = func(phase result.Phase, _ time.Duration) { ended = append(ended, phase) }
	s := finish(t, job)
	if !slices.Contains(ended[slices.Index(ended, result.Locate):], result.Capture) {
		t.Errorf("the analysis waited for the t-test: the phases ended as %v", ended)
	}
	if all := s.BenchTime; all.IdleSeconds <= paused.IdleSeconds || all.Seconds-all.IdleSeconds <= paused.Seconds-paused.IdleSeconds {
		t.Errorf("the bench's time went from %+v to %+v", paused, all)
	}
	test := s.Cycles[0].TTest
	// The traces to attack and to profile on, the test, and its control.
	const all = 40 + 40 + traces + traces/10
	if stored := job.Display.Live().Counters.Traces.Stored; stored != all || test.Traces != traces || test.Growth[0].Traces > 1000 {
		t.Errorf("%d traces were captured, of %d; the test has %d, from %v on", stored, all, test.Traces, test.Growth[0])
	}
	if left, _ := filepath.Glob(filepath.Join(job.Dir, "cycles/*/*/*.checkpoint")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestOtherPrimitivesGoThroughTheLoop(t *testing.T) {
	t.Parallel()
	for _, sets := range []string{"primitive=aes-256", "primitive=aes-192 direction=decrypt"} {
		s := finish(t, newJob(t, "cycles=1 window=call traces=200 profiling_traces=100 "+sets))
		if c := s.Cycles[0]; !c.Best.Recovered() || c.Attacks[0].Disclosure.WholeKey == nil || len(c.Leaks) == 0 {
			t.Errorf("%s: %+v, with %d leaks", sets, c.Best, len(c.Leaks))
		}
	}
}
