package campaign

import (
	"context"
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/verdict"
)

// task is all that is done to one build.
type task struct {
	measure.Request
	search measure.Search
	panel  measure.Panel
}

// goesOn reports whether there is to be a cycle of this index. If stop: ends the campaign, the summary says why.
func (c *Campaign) goesOn(index int) bool {
	if index >= c.Settings.MostCycles() {
		c.summary.Cause = ""
		return false
	}
	c.Display.Update(func(live *result.Live) { live.Cycle = index })
	c.summary.Cause = c.Settings.Stop.reason(c.summary.Cycles)
	return c.summary.Cause == ""
}

// reason says why the campaign ends after these cycles, or returns "".
func (stop StopSettings) reason(cycles []result.Cycle) string {
	if len(cycles) == 0 {
		return ""
	}
	best := result.Best(cycles)
	if gain := cycles[best].Gain; stop.Gain > 0 && gain != nil && gain.Low >= stop.Gain {
		return fmt.Sprintf("cycle %d reached the goal, a gain of %g", best, stop.Gain)
	}
	if stop.Plateau > 0 && len(cycles)-1-best >= stop.Plateau {
		return fmt.Sprintf("nothing was better than cycle %d for %d cycles", best, stop.Plateau)
	}
	return ""
}

func (c *Campaign) cycleTask(index int, b build) task {
	s, needs := &c.Settings, c.Firmware.defence.Needs(b.plan)
	t := task{
		Request: measure.Request{
			Build: b.Build, Dir: c.Folder.CycleDir(index), Seed: c.seed().Derive("cycle", index),
			WholeCall: s.wholeCall(needs), Counts: s.cycleCounts(),
			KeepTTests: s.keepTTests(), TTestOrder: stats.Order(s.TTestOrder), WholeTraces: needs.WholeTraces,
		},
		panel: measure.Panel{Named: slices.Concat(s.Attackers, needs.Attackers)},
	}
	t.search.AdvMask = slices.Contains(s.Locate, measure.ByAdvMask) ||
		slices.Contains(s.Locate, locateAll) && !needs.NoAdvMask
	t.Counts.FixedInputs = max(1, needs.FixedInputs)
	// Beside the other tests, which cover every key byte, the one-pixel attack takes only the byte of Gu et al.
	switch {
	case index > 0:
	case slices.Contains(s.Locate, measure.ByOnePixel):
		t.search.OnePixel = measure.EveryPosition()
	case slices.Contains(s.Locate, locateAll) && needs.OnePixel:
		t.search.OnePixel = []int{2}
	}
	return t
}

// record judges a cycle against those before it, and stores it.
func (c *Campaign) record(index int, b build, m *measure.Measurement) error {
	cycle := newCycle(index, b.plan, m)
	cycle.FirmwareSHA256, cycle.Pool, cycle.FlashBytes = b.Image.SHA256, b.Image.Pool, b.Image.Bytes()
	cycle.CPUCycles, cycle.Overhead = b.CPUCycles(), c.Firmware.overhead(b)
	before := c.summary.Cycles
	cycle.Finding = verdict.Judge(evidence(m).With(before, b.Image.SHA256), c.Settings.Target())
	if index > 0 {
		cycle.Gain = verdict.Gain(verdict.Evidence{Attacks: before[0].Attacks}, evidence(m), false,
			c.seed().Derive("gain", index))
		cycle.Kept = c.Firmware.defence.Better(cycle, before, c.seed().Derive("better", index))
	}
	c.warnOf(b)
	cycle.ConstantTime = constantTime(b)
	for _, step := range b.Report.Unmarked {
		cycle.Unmarked = append(cycle.Unmarked, string(step))
	}
	if b.plan.Profile != nil {
		c.summary.Setup.Instructions = b.plan.Profile
	}
	if err := c.store(cycle, &m.Detail); err != nil {
		return err
	}
	c.history = append(c.history, defence.Attempt{Plan: b.plan, Cycle: cycle})
	return c.prune(false)
}

// constantTime returns nil for an image that was not run in the emulator.
func constantTime(b build) *bool {
	if !b.Image.Emulated() {
		return nil
	}
	return new(b.Report.ConstantTime())
}

func newCycle(index int, plan defence.Plan, m *measure.Measurement) *result.Cycle {
	cycle := &result.Cycle{
		Index: index, Defence: string(plan.Kind), Plan: plan.Description, Shares: plan.Shares(), Sites: m.Sites,
		Traces: m.Traces, Samples: m.Layout.Samples, Tally: m.Tally, Coverage: m.Coverage,
		SNR: m.SNR, TTest: result.Worst(m.TTests), Mask: m.Mask, Bands: m.Bands, Leaks: m.Leaks, Public: m.Public,
		Disclosure: map[rank.Name]*int{}, Attacks: m.Attacks,
	}
	for _, outcome := range m.Attacks {
		cycle.Disclosure[outcome.Attacker] = outcome.Disclosure.MedianByte
	}
	return cycle
}

// store writes a cycle. It counts as done once the summary lists it.
func (c *Campaign) store(cycle *result.Cycle, detail *result.Detail) error {
	if err := c.Folder.WriteCycle(cycle, detail); err != nil {
		return err
	}
	if err := c.summary.Seal(c.Folder, c.Folder.CycleFiles(cycle.Index)...); err != nil {
		return err
	}
	c.summary.Cycles = append(slices.Clip(c.summary.Cycles), *cycle)
	if err := c.save(); err != nil {
		c.summary.Cycles = c.summary.Cycles[:cycle.Index]
		return err
	}
	c.Display.Update(func(live *result.Live) {
		live.Counters.Cycles++
		if cycle.Index > 0 && !cycle.Kept {
			live.Counters.Rollbacks++
		}
	})
	c.Log.Info("cycle done", "cycle", cycle.Index, "plan", cycle.Plan, "kept", cycle.Kept)
	return nil
}

// replay measures a recording, as the only cycle.
func (c *Campaign) replay(ctx context.Context) error {
	s := &c.Settings
	c.summary.Planned, c.summary.Setup.Firmware = 1, "as recorded"
	c.summary.Warnings = appendNew(c.summary.Warnings, c.Bench.Notes...)
	c.checkRequirements()
	if len(c.summary.Cycles) > 0 {
		return nil
	}
	t := task{
		Request: measure.Request{Dir: c.Folder.CycleDir(0), Seed: c.seed()},
		search:  measure.Search{AdvMask: slices.Contains(s.tests(), measure.ByAdvMask)},
		panel:   measure.Panel{Named: append([]rank.Name{attack.CPA}, s.Attackers...)},
	}
	captures, err := c.station.Replay(ctx, t.Request)
	if err != nil {
		return err
	}
	c.Display.Enter(result.Idle, "")
	if err := captures.Analyse(ctx, t.search, t.panel); err != nil {
		return err
	}
	m := c.measurement(captures)
	c.summary.Cause = "a recording cannot be rebuilt or profiled, so it has one cycle and no verdict"
	cycle := newCycle(0, defence.Plan{Kind: defence.None, Description: "as recorded"}, m)
	cycle.Finding = verdict.Judge(evidence(m), s.Target())
	c.summary.Setup.Primitive, c.summary.Setup.Decrypts = c.station.Primitive.Name(), c.station.Primitive.Decrypts()
	return c.store(cycle, &m.Detail)
}
