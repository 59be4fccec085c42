package campaign

import (
	"errors"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
)

// enter posts what the campaign turns to next.
func (c *Campaign) enter(phase result.Phase, activity string) {
	now, before := c.Clock.Now(), c.Board.Live().Phase
	if phase != before {
		if c.Board.PhaseEnded != nil {
			c.Board.PhaseEnded(before, now.Sub(c.phaseStart))
		}
		c.phaseStart = now
	}
	c.Board.Update(func(live *result.Live) { live.Phase, live.Activity, live.Done, live.Total = phase, activity, 0, 0 })
}

// postHealth shows which instrument, if any, caused the last fault.
func (c *Campaign) postHealth(fault error) {
	c.Board.Update(func(live *result.Live) {
		live.ScopeUp = !errors.Is(fault, capture.ErrScope)
		live.TargetUp = fault == nil || errors.Is(fault, capture.ErrScope) || errors.Is(fault, capture.ErrTrigger)
	})
}

// save writes the summary and posts a copy. Its slices are shared, so they are only ever replaced.
func (c *Campaign) save() error {
	posted := *c.Summary
	c.Board.Update(func(live *result.Live) { live.Summary = &posted })
	return c.Folder.WriteSummary(c.Summary)
}

func (c *Campaign) warn(warnings ...string) {
	c.Summary.Warnings = appendNew(c.Summary.Warnings, warnings)
}

// appendNew returns a new list with those of more that list lacks.
func appendNew(list, more []string) []string {
	for _, entry := range more {
		if !slices.Contains(list, entry) {
			list = append(slices.Clip(list), entry)
		}
	}
	return list
}
