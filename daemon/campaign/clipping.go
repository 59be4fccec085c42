package campaign

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/leakloop/leakloop/capture"
)

// errClipping ends a capture that needs a wider range.
var errClipping = errors.New("too many traces are clipped")

// pickRange chooses the input range once, on a pilot of the whole call. Every build is then measured on it.
func (c *Campaign) pickRange(ctx context.Context, t take, job capture.Job) (err error) {
	if c.Summary.Setup.RangeVolts > 0 {
		return nil
	}
	t.wholeCall, job.WholeCall = true, true
	cycles, _, err := c.window(ctx, t, &job)
	if err != nil {
		return err
	}
	if c.Summary.Setup.RangeVolts, err = c.acquirer.PickRange(ctx, &job, c.duration(cycles)); err != nil {
		return err
	}
	return c.save()
}

// widerRange returns the range after the one in use, or 0 if there is none.
func (c *Campaign) widerRange() float64 {
	if c.Bench.Scope == nil {
		return 0
	}
	ranges := c.Bench.Scope.Ranges()
	if i := slices.IndexFunc(ranges, func(volts float64) bool { return volts > c.Summary.Setup.RangeVolts }); i >= 0 {
		return ranges[i]
	}
	return 0
}

// tooClipped reports whether more traces are clipped than the settings allow. Clipping hides
// leakage, and dropping such traces would bias the rest, so the only cure is another range.
func (c *Campaign) tooClipped(tally capture.Tally) bool {
	return float64(tally.Clipped) > c.Settings.MaxClipped*float64(tally.Stored)
}

func (c *Campaign) checkClipping(tally capture.Tally) error {
	if c.tooClipped(tally) && c.widerRange() > 0 {
		return errClipping
	}
	return nil
}

// widenRange sets aside all that was measured, since builds are compared on one range, and starts from cycle 0.
func (c *Campaign) widenRange() error {
	setup := &c.Summary.Setup
	aside, err := os.MkdirTemp(string(c.Folder), "clipped-")
	if err != nil {
		return err
	}
	for _, name := range []string{verdictDir, "cycles"} {
		if err := os.Rename(filepath.Join(string(c.Folder), name), filepath.Join(aside, name)); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	c.warn(fmt.Sprintf("Traces clipped on the ±%g V range, so the campaign started again on ±%g V. What it had measured is in %s.",
		setup.RangeVolts, c.widerRange(), filepath.Base(aside)))
	setup.RangeVolts, c.Summary.Cycles, c.history = c.widerRange(), nil, nil
	return c.save()
}
