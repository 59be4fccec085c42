package campaign

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/result"
)

// loop runs cycles, and confirms the chosen build on fresh traces. If it falls short there, the cycles may go on.
func (c *Campaign) loop(ctx context.Context) error {
	for {
		if err := c.runCycles(ctx); err != nil {
			return err
		}
		if err := c.conclude(ctx); !errors.Is(err, errFellShort) {
			return err
		}
	}
}

func (c *Campaign) runCycles(ctx context.Context) error {
	for index := len(c.summary.Cycles); c.goesOn(index); index++ {
		build, err := c.nextBuild(ctx, index) // the defence chooses; the build is checked in the emulator
		if exhausted, ok := errors.AsType[defence.Exhausted](err); ok {
			c.summary.Cause = exhausted.Error()
			break
		} else if err != nil {
			return err
		}
		measured, err := c.measure(ctx, c.cycleTask(index, build))
		if err != nil {
			return fmt.Errorf("cycle %d: %w", index, err)
		}
		if err := c.record(index, build, measured[0]); err != nil {
			return err
		}
	}
	return nil
}

// measure flashes each build in turn, captures on it, locates its leaks and attacks it. The bench does not wait for
// an analysis: it goes on to the build's t-tests and to the next build. Analyses take turns, which bounds the memory.
func (c *Campaign) measure(ctx context.Context, tasks ...task) (measured []*measure.Measurement, err error) {
	var all []*measure.Captures
	ready := make(chan func() error, len(tasks))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer close(ready)
		defer c.Display.Enter(result.Idle, "")
		for _, t := range tasks {
			captures, err := c.capture(ctx, t.Request)
			if err != nil {
				return err
			}
			all = append(all, captures)
			ready <- func() error { return captures.Analyse(ctx, t.search, t.panel) }
			if err := captures.TTest(ctx); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		for analyse := range ready {
			if err := analyse(); err != nil {
				return err
			}
		}
		return nil
	})
	err = group.Wait()
	for _, captures := range all {
		if err == nil {
			measured = append(measured, c.measurement(captures))
		}
		err = errors.Join(err, captures.Close())
	}
	return measured, err
}
