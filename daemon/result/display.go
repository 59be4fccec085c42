package result

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/leakloop/leakloop/capture"
)

// Display is where a campaign posts its progress for any number of readers.
// Reading never waits on an instrument or an analysis.
type Display struct {
	// PhaseEnded, if set before the display is used, is told how long each phase took by Clock, or else the wall's.
	PhaseEnded func(Phase, time.Duration)
	Clock      capture.Clock

	mu              sync.Mutex
	live            Live
	bench, analysis lane
	meter           *Meter
}

// A lane is one of the two things that a campaign does at once.
type lane struct {
	work       Work
	phaseStart time.Time
	// The pace is taken from the activity's first share, which is above 0 for a capture that resumes.
	firstShare float64
	firstSeen  time.Time
}

func (l *lane) busy() bool { return cmp.Or(l.work.Phase, Idle) != Idle }

func (l *lane) advance(now time.Time, share float64) {
	if l.firstSeen.IsZero() {
		l.firstShare, l.firstSeen = share, now
	}
	l.work.Share = share
	if took := now.Sub(l.firstSeen); took >= time.Second && share > l.firstShare {
		l.work.SecondsLeft = int(math.Ceil(took.Seconds() * (1 - share) / (share - l.firstShare)))
	}
}

func (d *Display) now() time.Time { return cmp.Or[capture.Clock](d.Clock, capture.WallClock{}).Now() }

// Live returns the latest snapshot. What it points to is shared and must not be changed.
func (d *Display) Live() Live {
	d.mu.Lock()
	defer d.mu.Unlock()
	live := d.live
	switch {
	case d.bench.busy() && d.analysis.busy():
		live.Work, live.Analysis = d.bench.work, new(d.analysis.work)
	case d.bench.busy():
		live.Work = d.bench.work
	case d.analysis.busy():
		live.Work = d.analysis.work
	default:
		live.Work = Work{Phase: Idle}
	}
	if d.meter != nil {
		live.BenchTime = d.meter.Read()
	} else if live.Summary != nil {
		live.BenchTime = live.Summary.BenchTime
	}
	return live
}

// Update changes the snapshot, but for its work and its bench time. Change must be quick, and must replace the
// slices, maps and pointers in it, never write through them.
func (d *Display) Update(change func(*Live)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.live)
}

// Enter shows what the bench turns to next.
func (d *Display) Enter(phase Phase, activity string) { d.enter(&d.bench, phase, activity) }

// Count shows how many of its traces the bench's activity has.
func (d *Display) Count(done, total int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.bench.work.Done, d.bench.work.Total = done, total
	d.bench.advance(d.now(), float64(done)/float64(max(1, total)))
}

// Analyse shows what the analysis turns to next.
func (d *Display) Analyse(phase Phase, activity string) {
	d.enter(&d.analysis, phase, activity)
	d.Analysed(0)
}

// Analysed shows the share of its activity that the analysis has done.
func (d *Display) Analysed(share float64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.analysis.advance(d.now(), share)
}

func (d *Display) enter(l *lane, phase Phase, activity string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	start := l.phaseStart
	if phase != l.work.Phase {
		start = d.now()
		if d.PhaseEnded != nil && l.busy() {
			d.PhaseEnded(l.work.Phase, start.Sub(l.phaseStart))
		}
	}
	*l = lane{work: Work{Phase: phase, Activity: activity}, phaseStart: start}
}

// Follow shows a meter's reading as it runs, or with nil that of the summary.
func (d *Display) Follow(meter *Meter) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.meter = meter
}

// ShowHealth shows which instrument, if any, caused the last fault.
func (d *Display) ShowHealth(fault error) {
	d.Update(func(live *Live) {
		live.ScopeUp = !errors.Is(fault, capture.ErrScope)
		live.TargetUp = fault == nil || errors.Is(fault, capture.ErrScope) || errors.Is(fault, capture.ErrTrigger)
	})
}
