package measure

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/measure/timing"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/parallel"
)

// MaxWindowCycles bounds a window: over a tenth of a second on the slowest board.
const MaxWindowCycles = 1_000_000

// window is what the scope records of a build.
type window struct {
	cycles int
	// shortestPulse is in CPU cycles, and 0 if unknown.
	shortestPulse int
	// axis is nil where it is not known when each instruction runs.
	axis *Axis
}

// window covers the longest copy of a request's build.
func (s *Station) window(ctx context.Context, r Request, job *capture.Job) (w window, err error) {
	b := r.Build
	var timelines []*firmware.Timeline
	if b.Image.Emulated() {
		if timelines, err = s.timelines(ctx, b, r.WholeCall); err != nil {
			return w, err
		}
	}
	if !b.hasHarness() {
		if w.cycles, err = s.pulseCycles(ctx, job); timelines != nil {
			w.axis = NewAxis(timelines, w.cycles)
		}
		return w, err
	}
	shortest, longest := timelines[0].Window, 0
	for _, timeline := range timelines {
		shortest, longest = min(shortest, timeline.Window), max(longest, timeline.Window)
	}
	// The tail follows the trigger pulse into the window, so that the last leak is seen whole.
	margin := max(b.Report.TimingSpread+tailCycles, s.WindowCycles-longest)
	if b.Series != nil {
		// Builds come and go, so no axis holds, and the window must fit the longest that can be drawn.
		longest, err := s.longestPulse(ctx, r)
		return window{cycles: longest + margin}, err
	}
	w.cycles = longest + margin
	if b.Report.TimingSpread == 0 && !b.Report.Randomized {
		w.shortestPulse = shortest
	}
	// The copies of a finished pool have instructions of their own, which nothing lines up.
	if b.Image.Built() || len(timelines) == 1 {
		w.axis = NewAxis(timelines, timelines[0].Window+margin)
	}
	return w, nil
}

// scopeWindow is w for the acquirer.
func (s *Station) scopeWindow(b *Build, w window) capture.Window {
	scope := capture.Window{Duration: s.duration(w.cycles), Range: s.RangeVolts}
	if b.Series == nil && !s.timingOf(b).Corrects() {
		scope.Call, scope.Pulse = s.duration(b.Report.LongestPeriod), s.bench.Info.Duration(w.shortestPulse)
	}
	return scope
}

// timelines returns that of each copy in a pool.
func (s *Station) timelines(ctx context.Context, b *Build, wholeCall bool) ([]*firmware.Timeline, error) {
	all := make([]*firmware.Timeline, max(1, b.Image.Pool))
	return all, parallel.Try(ctx, len(all), func(_, k int) (err error) {
		all[k], err = s.Timeline(ctx, b, k, wholeCall)
		return err
	})
}

// duration returns how long some CPU cycles may take. A clock that the scope is not locked to may run 3% slow.
func (s *Station) duration(cycles int) time.Duration {
	seconds := float64(cycles) / s.bench.Info.CPUHz
	if !s.bench.Info.Locked {
		seconds *= 1.03
	}
	return time.Duration(seconds * float64(time.Second))
}

// pulseCycles returns the window for an image whose timing we do not know: the
// one that is set, or else the longest of a few trigger pulses with a tenth to spare.
func (s *Station) pulseCycles(ctx context.Context, job *capture.Job) (int, error) {
	if s.WindowCycles > 0 {
		return s.WindowCycles, nil
	}
	const pulses = 16
	var line capture.Batch
	for span := MaxWindowCycles / 64; span <= MaxWindowCycles; span *= 4 {
		window := capture.Window{Duration: s.duration(span), Range: slices.Max(s.bench.Scope.Ranges()),
			TriggerLine: true}
		layout, err := s.acquirer.Prepare(ctx, job, window)
		if errors.Is(err, errors.ErrUnsupported) {
			break
		} else if err != nil {
			return 0, err
		}
		if _, err := s.acquirer.Acquire(ctx, job, 0, pulses, &line); err != nil {
			return 0, err
		}
		longest := 0
		for i := range line.Len() {
			longest = max(longest, timing.PulseSamples(line.Trace(i)))
		}
		if longest < layout.Samples {
			return int(1.1*float64(longest)/layout.SamplesPerCycle) + tailCycles, nil
		}
	}
	return 0, errs.BadInputf(
		"the end of the trigger pulse cannot be seen within %d CPU cycles: set campaign.window_cpu_cycles, or wire "+
			"the trigger to a channel", MaxWindowCycles)
}
