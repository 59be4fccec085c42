package campaign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/verdict"
	"github.com/leakloop/leakloop/firmware"
)

// The folders of the captures behind the verdict.
const (
	verdictDir  = "verdict"
	baselineDir = "baseline"
	chosenDir   = "chosen"
)

func (c *Campaign) verdictPath(name string) string {
	return filepath.Join(string(c.Folder), verdictDir, name)
}

// conclude confirms the chosen build, leaves it on the board and hands it over.
func (c *Campaign) conclude(ctx context.Context) error {
	s, index := c.summary, c.chosen()
	c.Display.Update(func(live *result.Live) { live.Cycle = index })
	b, err := c.storedBuild(ctx, index)
	if err != nil {
		return err
	}
	if s.Verdict == nil && c.Settings.verdictCounts().Attack > 0 {
		v, err := c.confirm(ctx, index, b)
		if err != nil {
			return fmt.Errorf("verdict: %w", err)
		}
		if err := c.climbOn(ctx, v); err != nil {
			return err
		}
		s.Verdict = v
		report.Explain(s)
	}
	c.checkRequirements()
	if err := c.save(); err != nil {
		return err
	}
	if err := c.station.Flash(ctx, b.Build); err != nil {
		return err
	}
	if err := c.handOver(ctx, index, b); err != nil {
		return err
	}
	return c.prune(true)
}

// errFellShort says that a verdict was set aside, since the defence has a stronger build to offer.
var errFellShort = errors.New("the chosen build fell short of the target")

// climbOn returns errFellShort if a masked build's count misses the target and more shares are on offer.
// The finding then goes into its cycle, and the next verdict starts from fresh traces.
func (c *Campaign) climbOn(ctx context.Context, v *result.Verdict) error {
	s, next := &c.Settings, len(c.summary.Cycles)
	short := v.Outcome == result.Broken || slices.Equal(v.Reasons, []result.Reason{result.IntervalBelow}) ||
		slices.Equal(v.Reasons, []result.Reason{result.EstimatedBelow})
	if !short || v.Shares == 0 || s.Shares != nil || next >= s.MostCycles() || s.Stop.reason(c.summary.Cycles) != "" {
		return nil
	}
	cycles := slices.Clone(c.summary.Cycles)
	cycles[v.Cycle].Confirmation = &v.Finding
	c.history[v.Cycle].Cycle = &cycles[v.Cycle]
	b, err := c.newBuild(ctx, next)
	if errors.As(err, new(defence.Exhausted)) || err == nil && b.plan.Shares() <= v.Shares {
		return nil
	} else if err != nil {
		return err
	}
	if err := os.RemoveAll(c.verdictPath(chosenDir)); err != nil {
		return err
	}
	c.summary.Cycles = cycles
	return cmp.Or(c.save(), errFellShort)
}

func (c *Campaign) checkRequirements() {
	c.summary.Requirements = report.Requirements(c.Settings.Require.Check(c.summary), c.summary.Verdict)
}

// handOver writes hardened/. A frozen build is a control, never to be shipped.
func (c *Campaign) handOver(ctx context.Context, index int, b build) error {
	if !b.Image.Built() || index == 0 || c.Settings.Freeze {
		return nil
	}
	c.Display.Enter(result.Build, "the hardened library")
	library, err := b.plan.Library()
	if err != nil {
		return err
	}
	shipment := firmware.Shipment{Opening: report.Opening(c.summary), Extra: library}
	if _, err := b.Image.Ship(ctx, c.Folder.HardenedDir(), shipment); err != nil {
		return err
	}
	if err := c.summary.Seal(c.Folder, c.Folder.HardenedDir()); err != nil {
		return err
	}
	return c.save()
}

// chosen returns the verdict's cycle or, before it, the best. If none beat cycle 0, it returns
// the defended one that came closest, so that the verdict says what the defence is worth.
func (c *Campaign) chosen() int {
	if v := c.summary.Verdict; v != nil {
		return v.Cycle
	}
	cycles := c.summary.Cycles
	index := result.Best(cycles)
	if index > 0 {
		return index
	}
	ratio := 0.0
	for i, cycle := range cycles {
		switch {
		case cycle.Defence == string(defence.None):
		case cycle.Gain != nil && cycle.Gain.Ratio > ratio:
			index, ratio = i, cycle.Gain.Ratio
		case cycle.Best == nil:
			index = i // no attacker can tell the builds apart, so it is the latest
		}
	}
	return index
}

// confirm attacks cycle 0 and the chosen build side by side, on traces of the whole call that chose nothing.
func (c *Campaign) confirm(ctx context.Context, index int, chosen build) (*result.Verdict, error) {
	c.Display.Update(func(live *result.Live) { live.Confirming = true })
	defer c.Display.Update(func(live *result.Live) { live.Confirming = false })
	untouched := c.Firmware.untouched
	tasks := []task{c.verdictTask(baselineDir, 0, untouched)}
	if index > 0 {
		tasks[0].Counts.TTest = 0
		tasks = append(tasks, c.verdictTask(chosenDir, index, chosen))
	}
	measured, err := c.measure(ctx, tasks...)
	if err != nil {
		return nil, err
	}
	baseline, defended := measured[0], measured[len(measured)-1]
	var tally capture.Tally
	for _, m := range measured {
		tally.Add(m.Tally)
	}

	cycles, target := c.summary.Cycles, c.Settings.Target()
	before := evidence(baseline).With(cycles, untouched.Image.SHA256)
	after := evidence(defended).With(cycles, chosen.Image.SHA256)
	after.Clipped = after.Clipped || before.Clipped
	v := &result.Verdict{
		Finding: verdict.Judge(after, target), Target: target, Cycle: index, Shares: chosen.plan.Shares(),
		Gain:         verdict.Gain(before, after, index == 0, c.seed().Derive("verdict", 0)),
		BaselineBest: verdict.Judge(before, target).Best,
		Overhead:     c.Firmware.overhead(chosen), ExtraBytes: chosen.Image.Bytes() - untouched.Image.Bytes(),
		Clipped: after.Clipped, Tally: tally, Coverage: defended.Coverage,
		Baseline: baseline.Attacks, Attacks: defended.Attacks, TTests: defended.TTests,
	}
	return v, nil
}

func (c *Campaign) verdictTask(name string, index int, b build) task {
	s := &c.Settings
	t := c.cycleTask(index, b)
	t.Dir, t.Seed = c.verdictPath(name), c.seed().Derive("verdict "+name, 0)
	t.WholeCall, t.Confirming, t.Counts = true, true, s.verdictCounts()
	t.search = measure.Search{}
	t.panel.Named, t.panel.Thorough = slices.Concat(t.panel.Named, s.Verdict.Attackers), true
	if s.Verdict.Traces == nil {
		t.Counts.Attack = max(t.Counts.Attack, enoughTraces(&c.summary.Cycles[index], s.Target()))
	}
	return t
}

const (
	// attackSets is how many times its count a build is attacked with, which narrows the interval to about a third.
	attackSets = 8
	// enoughBytes bounds what a verdict stores beyond the traces that the settings ask for.
	enoughBytes = 1 << 30
)

// enoughTraces returns how many it takes to recover the key of a cycle several times over, so that the verdict rests
// on an attack that was run. It returns 0 if even twice would take too much, or the cycle was far from the target.
func enoughTraces(cycle *result.Cycle, target int) int {
	if cycle.Best == nil || cycle.Best.Traces == nil || *cycle.Best.Traces < target/2 {
		return 0
	}
	count, most := *cycle.Best.Traces, enoughBytes/(2*cycle.Samples)
	if 2*count > most {
		return 0
	}
	return min(attackSets*count, most)
}

func evidence(m *measure.Measurement) verdict.Evidence {
	return verdict.Evidence{
		Attacks: m.Attacks, TTests: m.TTests, SecretSNR: m.SecretSNR, Profiling: m.Profiling,
		Tally: m.Tally, Clipped: m.Clipped, Coverage: m.Coverage,
	}
}
