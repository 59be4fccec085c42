package campaign

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/result"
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
	index := c.chosen()
	if c.Summary.Verdict != nil {
		index = c.Summary.Verdict.Cycle
	}
	c.Board.Update(func(live *result.Live) { live.Cycle = index })
	b, err := c.storedBuild(ctx, index)
	if err != nil {
		return err
	}
	if n := c.Settings.verdictCounts(); c.Summary.Verdict == nil && n.attack > 0 {
		if c.Summary.Verdict, err = c.confirm(ctx, index, b); err != nil {
			return fmt.Errorf("verdict: %w", err)
		}
	}
	c.Summary.Requirements = c.Settings.Require.check(c.Summary)
	if err := c.save(); err != nil {
		return err
	}
	if err := c.flash(ctx, b); err != nil {
		return err
	}
	if b.ours() && index > 0 && !b.plan.Noise.Frozen { // a frozen build is a control, never to be shipped
		if err := b.image.WriteHardened(ctx, c.Folder.HardenedDir()); err != nil {
			return err
		}
	}
	return c.prune(true)
}

// chosen returns the best cycle. If none beat cycle 0, it returns the defended one
// that came closest, so that the verdict says what the defence is worth.
func (c *Campaign) chosen() int {
	cycles := c.Summary.Cycles
	index := defence.Best(cycles)
	if index > 0 {
		return index
	}
	ratio := 0.0
	for i, cycle := range cycles {
		if cycle.Defence != string(defence.None) && cycle.Gain != nil && cycle.Gain.Ratio > ratio {
			index, ratio = i, cycle.Gain.Ratio
		}
	}
	return index
}

// confirm attacks cycle 0 and the chosen build side by side, on traces of the whole call that chose nothing.
func (c *Campaign) confirm(ctx context.Context, index int, chosen *build) (*result.Verdict, error) {
	always := []attack.Name{attack.Template}
	if len(chosen.plan.Noise.Hidden) > 0 {
		always = append(always, attack.Slots, attack.Columns)
	}
	measure := func(name string, b *build, ttest bool) (*measurement, error) {
		t := take{
			build: b, dir: c.verdictPath(name), seed: c.seed().Derive("verdict "+name, 0),
			wholeCall: true, counts: c.Settings.verdictCounts(),
			attackers: distinct(c.panel(), c.Settings.Verdict.Attackers, always),
		}
		if !ttest {
			t.counts.ttest = 0
		}
		return c.measure(ctx, t)
	}
	c.Board.Update(func(live *result.Live) { live.Confirming = true })
	defer c.Board.Update(func(live *result.Live) { live.Confirming = false })

	baseline, err := measure(baselineDir, c.Firmware.untouched, index == 0)
	if err != nil {
		return nil, err
	}
	v := &result.Verdict{
		Cycle: index, Overhead: c.Firmware.overhead(chosen), ExtraBytes: chosen.image.Bytes() - c.Firmware.untouched.image.Bytes(),
		Tally: baseline.tally, Baseline: baseline.attacks,
	}
	defended := baseline
	if index > 0 {
		if defended, err = measure(chosenDir, chosen, true); err != nil {
			return nil, err
		}
		v.Tally.Add(defended.tally)
	}
	v.Attacks, v.TTests, v.Clipped = defended.attacks, defended.ttests, c.tooClipped(baseline.tally) || c.tooClipped(defended.tally)
	v.Gain = attack.Compare(v.Baseline, v.Attacks, c.seed().Derive("verdict", 0))
	if g := v.Gain; g != nil && index == 0 {
		// A build gains nothing over itself, with no uncertainty.
		v.Gain = &attack.Gain{Attacker: g.Attacker, BaselineAttacker: g.Attacker, Ratio: 1, Low: 1, High: new(1.0), Before: g.Before, After: g.After}
	}
	if index > 0 {
		v.SearchGain = attack.CompareWithSearch(v.Baseline, v.Attacks, c.seed().Derive("verdict", 0))
	}
	v.Statement, v.NotAttacked = statement(c.Summary, v), notAttacked(v, chosen)
	return v, nil
}
