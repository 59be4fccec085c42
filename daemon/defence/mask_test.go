package defence_test

import (
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/daemon"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/mask"
)

func openMasking(t *testing.T, shares int) defence.Defence {
	t.Helper()
	d, err := defence.Open(t.Context(), defence.Mask, defence.Options{
		Cipher: &firmware.Cipher{}, Primitive: aes.Default(), Shares: shares, Target: 1000, Tests: []string{"ttest"},
	})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestAMendedBuildIsPreferredToOneThatLeaks(t *testing.T) {
	mended := result.Cycle{Shares: 2, Kept: true, TTest: &result.TTest{SecretPeak: 4}}
	leaking := result.Cycle{Shares: 2, Kept: true, TTest: &result.TTest{SecretPeak: 11}}
	leaking.FirstOrder = append(leaking.FirstOrder, result.ByTTest)
	d := openMasking(t, 2)
	if !d.Better(&mended, []result.Cycle{{}, leaking}, 1) || d.Better(&leaking, []result.Cycle{{}, mended}, 1) {
		t.Error("the leaking build would be handed over")
	}
}

// nextMasking returns the first plan that follows a masked build with leaks at some lines.
func nextMasking(t *testing.T, shares int, built mask.Options, lines ...int) (*mask.Options, error) {
	t.Helper()
	cycle, evidence := &result.Cycle{Shares: built.Shares}, measure.ByTTest
	if built.Shares > 2 {
		evidence = measure.ByTTestPairs
	}
	for _, line := range lines {
		cycle.Leaks = append(cycle.Leaks, result.Leak{
			Site: result.Site{File: mask.AssemblyFile, Line: line}, Evidence: []string{evidence},
		})
	}
	history := []defence.Attempt{{Cycle: &result.Cycle{}}, {Plan: defence.Plan{Masking: &built}, Cycle: cycle}}
	for plan, err := range openMasking(t, shares).Plans(t.Context(), &defence.Situation{History: history, Seed: built.Seed + 1}) {
		return plan.Masking, err
	}
	return nil, nil
}

func TestMendingTakesTwoBuildsAtMost(t *testing.T) {
	built, all := mask.Options{Shares: 2, KeyBytes: 16}, mask.EveryRepair()
	var lines []int
	for line := range 2000 {
		lines = append(lines, line)
	}
	first, err := nextMasking(t, 0, built, lines...)
	if err != nil || first.Shares != 2 || first.Seed == built.Seed || len(first.Repairs)%len(all) == 0 {
		t.Fatalf("after the first leaks: %+v, %v", first, err)
	}
	second, err := nextMasking(t, 0, *first, 1)
	if err != nil || second.Shares != 2 || !slices.Equal(second.Repairs, all) {
		t.Fatalf("after more leaks: %+v, %v", second, err)
	}
	if third, err := nextMasking(t, 0, *second, 1); err != nil || third.Shares != 3 {
		t.Errorf("with nothing left to mend: %+v, %v", third, err)
	}
	if _, err := nextMasking(t, 2, *second, 1); !errors.As(err, new(defence.Exhausted)) {
		t.Errorf("with the shares fixed: %v", err)
	}
	if blind, err := nextMasking(t, 0, built, 1); err != nil || !slices.Equal(blind.Repairs, all) {
		t.Errorf("after a leak without a suspect: %+v, %v", blind, err)
	}
	if more, err := nextMasking(t, 0, *first); err != nil || more.Shares != 3 || !slices.Equal(more.Repairs, all) {
		t.Errorf("a chip with couplings, and more shares: %+v, %v", more, err)
	}
	three := mask.Options{Shares: 3, KeyBytes: 16}
	if pairs, err := nextMasking(t, 3, three, lines...); err != nil || len(pairs.Repairs) == 0 {
		t.Errorf("after a leak in the two-point test: %+v, %v", pairs, err)
	}
	if more, err := nextMasking(t, 0, built); err != nil || more.Shares != 3 || len(more.Repairs) > 0 {
		t.Errorf("a chip without, and more shares: %+v, %v", more, err)
	}
}

func runMasked(t *testing.T, sets string) []result.Cycle {
	t.Helper()
	all := strings.Fields("defence=mask shares=2 traces=60 attackers=cpa locate=ttest verdict.traces=0 " + sets)
	for i, set := range all {
		if !strings.HasPrefix(set, "bench.") {
			all[i] = "campaign." + set
		}
	}
	settings, err := config.Load("", all)
	if err != nil {
		t.Fatal(err)
	}
	summary, err := daemon.Execute(t.Context(), daemon.Job{
		Dir: filepath.Join(t.TempDir(), "out"), Settings: settings,
		Display: new(result.Display), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	return summary.Cycles
}

// A coupling shows only under a schedule that passes two shares through it, so the campaign draws several.
func TestAHiddenCouplingIsFoundAndMended(t *testing.T) {
	cycles := runMasked(t, "seed=1 bench.sim.preset=harsh ttest_traces=6000 cycles=4")
	for _, c := range cycles[1:] {
		t.Logf("%s: %d CPU cycles, |t| %.1f of %.1f, at %d instructions",
			c.Plan, c.CPUCycles, c.TTest.SecretPeak, c.TTest.Threshold, len(c.Leaks))
	}
	found := slices.IndexFunc(cycles, func(c result.Cycle) bool { return c.Shares > 0 && !c.TTest.Clean() })
	if found < 0 {
		t.Fatal("no schedule shows a coupling")
	}
	leaking, last := cycles[found], cycles[len(cycles)-1]
	if !slices.ContainsFunc(leaking.Leaks, func(l result.Leak) bool { return l.Function == "leakloop_aes_sbox" }) {
		t.Errorf("the coupling was not found in the S-box: %+v", leaking.Leaks)
	}
	if !last.TTest.Clean() || len(last.Leaks) > 0 || !strings.HasSuffix(last.Plan, "mended") {
		t.Errorf("the last build leaks, or was not mended: %s, %+v", last.Plan, last.Leaks)
	}
	if chosen := cycles[result.Best(cycles)]; chosen.Shares == 0 || !chosen.TTest.Clean() {
		t.Errorf("cycle %d was chosen, which leaks", chosen.Index)
	}
}
