package measure

import (
	"context"
	"fmt"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
)

// Traces are seen in three ways. Raw ones are the scope's. Steady ones are in step with the target's
// clock, which any attacker can have. Aligned ones also have the firmware's delays undone.

// fitClock learns the target's clock from a pilot, and clears the display's statistics.
func (c *Captures) fitClock(pilot capture.Set) (err error) {
	if c.clock, err = leakage.RecoverClock(pilot); err != nil {
		return fmt.Errorf("%w: check the probe, and that the settings name the board's true clock", err)
	}
	c.steadyLayout, c.alignedLayout = c.clock.View(pilot).Shape(), c.aligned(c.clock.View(pilot)).Shape()
	c.found.Coverage.CPUCycles = c.alignedLayout.Samples / c.perCycle()
	code := c.code()
	c.show(func(image *result.Image) {
		*image = result.Image{SHA256: image.SHA256, FlashBytes: image.FlashBytes, CPUCycles: image.CPUCycles,
			Code: code}
	})
	return nil
}

// fitAligner looks for delays in an image that we did not build. Where it finds some,
// one run in the emulator says nothing of when an instruction runs in the others.
func (c *Captures) fitAligner(ctx context.Context) error {
	if c.request.Build.Image.Built() || c.spans != nil {
		return nil
	}
	aligner, err := align.Fit(ctx, c.attack)
	if err != nil || aligner.Method() == align.None {
		return err
	}
	c.aligner, c.axis = aligner, nil
	c.alignedLayout = c.aligned(c.attack).Shape()
	return nil
}

// aligned returns steady traces with the delays undone.
func (c *Captures) aligned(steady capture.Set) capture.Set {
	if c.aligner != nil {
		return c.aligner.Apply(steady)
	}
	return c.axis.View(steady)
}

// steps says what is done to raw traces.
func (c *Captures) steps() (steps []string) {
	if c.clock.Resamples() {
		steps = append(steps, result.StepClockRecovered)
	}
	if c.axis.Shifts() {
		steps = append(steps, result.StepDelaysUndone)
	}
	if c.aligner != nil {
		steps = append(steps, result.StepRealigned)
	}
	return steps
}

func (c *Captures) perCycle() int { return max(1, int(c.alignedLayout.SamplesPerCycle)) }

// show changes what is displayed of the build, unless the board has gone on to another.
func (c *Captures) show(change func(*result.Image)) {
	c.station.Display.Update(func(live *result.Live) {
		if b := c.request.Build; b == nil || b.Image.SHA256 == live.Image.SHA256 {
			change(&live.Image)
		}
	})
}

// showMask shows the state of AdvMask after some more steps.
func (c *Captures) showMask(mask *result.Mask, curve []float32, steps int) {
	c.show(func(image *result.Image) { image.Mask, image.Curves.Mask = mask, curve })
	c.station.Display.Update(func(live *result.Live) { live.Counters.MaskSteps += steps })
}
