// Package campaign runs the loop: build, check, flash, capture, locate and attack, once for
// each cycle, and then the verdict. Read loop.go first.
//
// All that a campaign knows is in its folder, and every choice derives from its
// seed. Run therefore resumes by reading the summary and doing what is missing.
package campaign

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware/rewrite"
)

// ErrStopped stops a campaign for good, instead of pausing it, when it is the cause of a context's end.
var ErrStopped = errors.New("stopped on request")

// Options are all that a campaign needs.
type Options struct {
	Settings Settings // with a seed
	Folder   result.Folder
	// Firmware is nil on a replay bench.
	Firmware *Firmware
	Bench    *capture.Bench
	Display  *result.Display
	Log      *slog.Logger
	// Clock paces live training and times the campaign. It is not the bench's.
	Clock capture.Clock
	// HoldMemory, if set, is told the estimate's MemoryBytes.
	HoldMemory func(bytes int64)
}

// Campaign is one run of the loop.
type Campaign struct {
	Options
	summary *result.Summary
	station *measure.Station
	history []defence.Attempt
}

// Run does what is left of the campaign that summary describes, and keeps it and summary.json up to date.
// After an error it can be run again.
func Run(ctx context.Context, o Options, summary *result.Summary) error {
	defer o.Display.Enter(result.Idle, "")
	summary.Setup.Instruments = o.Bench.Info
	c := &Campaign{Options: o, summary: summary}
	if err := c.openStation(); err != nil {
		return err
	}
	if o.Bench.Recording != nil {
		return c.replay(ctx)
	}
	o.Display.Follow(c.station.Meter)
	defer o.Display.Follow(nil)
	defer c.readMeter()
	if err := c.resume(ctx); err != nil {
		return err
	}
	for {
		if err := c.loop(ctx); !errors.Is(err, measure.ErrClipping) {
			return err
		}
		if err := c.widenRange(); err != nil {
			return err
		}
	}
}

func (c *Campaign) openStation() (err error) {
	s := &c.Settings
	o := measure.Options{
		Dir: string(c.Folder), RangeVolts: c.summary.Setup.RangeVolts,
		WindowCycles: s.WindowCycles, MaxClipped: s.MaxClipped, Display: c.Display, Log: c.Log, Clock: c.Clock,
		Meter: result.NewMeter(c.Clock, c.summary.BenchTime),
	}
	if c.Firmware != nil {
		o.Primitive = c.Firmware.target.Primitive
		o.Key = s.key(o.Primitive)
		o.Untouched = c.Firmware.untouched.Build
		o.Link = func(ctx context.Context, plan rewrite.Plan) (*measure.Build, error) {
			image, err := c.Firmware.cipher.Fit(ctx, plan, c.room())
			if err != nil {
				return nil, err
			}
			b, err := checked(ctx, defence.Plan{}, image)
			return b.Build, err
		}
	}
	c.station, err = measure.NewStation(c.Bench, o)
	return err
}

// resume reads back the finished cycles, and refuses a campaign that the chip or the disk cannot take.
func (c *Campaign) resume(ctx context.Context) error {
	c.Firmware.describe(&c.summary.Setup)
	c.summary.Format, c.summary.Setup.Frozen = result.Format, c.Settings.Freeze
	c.warnOf(c.Firmware.untouched)
	for i := range c.summary.Cycles {
		stored, err := result.ReadJSON[storedPlan](c.planPath(i))
		if errors.Is(err, os.ErrNotExist) {
			// The cycles were being set aside for a wider range when the process ended.
			c.summary.Cycles = c.summary.Cycles[:i]
			break
		} else if err != nil {
			return err
		}
		c.history = append(c.history, defence.Attempt{Plan: stored.Plan, Cycle: &c.summary.Cycles[i]})
	}
	c.Display.Enter(result.Check, "identifying the chip")
	estimate, chip, err := c.Estimate(ctx, len(c.summary.Cycles))
	if err != nil {
		return err
	}
	c.summary.Setup.Chip = chip
	c.Display.Update(func(live *result.Live) { live.Chip = chip })
	c.Display.ShowHealth(nil)
	if err := estimate.Refusal(); err != nil {
		return err
	}
	if c.HoldMemory != nil {
		c.HoldMemory(estimate.MemoryBytes)
	}
	return c.save()
}

// capture flashes a build, fits the bench to it, and records the traces that its analysis needs.
func (c *Campaign) capture(ctx context.Context, r measure.Request) (*measure.Captures, error) {
	if err := c.station.Flash(ctx, r.Build); err != nil {
		return nil, err
	}
	found, err := c.station.Calibrate(ctx, r)
	if err != nil {
		return nil, err
	}
	// The range is on record before anything is captured on it.
	c.summary.Setup.RangeVolts = found.RangeVolts
	c.note(found.Steps, found.Cautions)
	if err := c.save(); err != nil {
		return nil, err
	}
	return c.station.Capture(ctx, r)
}

// measurement returns what some captures showed, and notes how they were taken.
func (c *Campaign) measurement(captures *measure.Captures) *measure.Measurement {
	m := captures.Measurement()
	c.summary.Setup.IntervalSeconds = m.Layout.Interval
	c.note(m.Steps, m.Cautions)
	return m
}

// save writes the summary and shows a copy. Its slices are shared, so they are only ever replaced.
func (c *Campaign) save() error {
	c.readMeter()
	shown := *c.summary
	c.Display.Update(func(live *result.Live) { live.Summary = &shown })
	return c.Folder.WriteSummary(c.summary)
}

func (c *Campaign) readMeter() {
	if c.Bench.Recording == nil {
		c.summary.BenchTime = c.station.Meter.Read()
	}
}

// warnOf notes what checking a build found.
func (c *Campaign) warnOf(b build) {
	c.summary.Warnings = appendNew(c.summary.Warnings, b.Report.Warnings...)
	if b.Image.Obstacle != "" {
		c.summary.Warnings = appendNew(c.summary.Warnings, report.NotEmulated(b.Image.Obstacle))
	}
}

func (c *Campaign) note(steps []string, cautions []result.Caution) {
	c.summary.Setup.Preprocessing = appendNew(c.summary.Setup.Preprocessing, steps...)
	for _, caution := range cautions {
		c.summary.Warnings = appendNew(c.summary.Warnings, report.Warning(caution))
	}
}

// appendNew returns a new list with those of more that list lacks.
func appendNew(list []string, more ...string) []string {
	for _, entry := range more {
		if !slices.Contains(list, entry) {
			list = append(slices.Clip(list), entry)
		}
	}
	return list
}

func (c *Campaign) seed() capture.Seed { return *c.Settings.Seed }
