package result

import (
	"maps"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
)

type handClock struct {
	capture.Clock
	now time.Time
}

func (c *handClock) Now() time.Time   { return c.now }
func (c *handClock) pass(seconds int) { c.now = c.now.Add(time.Duration(seconds) * time.Second) }

func TestMeterGoesOnFromEarlierRuns(t *testing.T) {
	clock := &handClock{now: time.Unix(1, 0)}
	meter := NewMeter(clock, &BenchTime{Seconds: 10, IdleSeconds: 1})
	clock.pass(2)
	done := meter.Busy()
	clock.pass(3)
	if got, want := *meter.Read(), (BenchTime{15, 3, 0.2}); got != want {
		t.Errorf("while busy: %+v, want %+v", got, want)
	}
	done()
	clock.pass(5)
	if got, want := *meter.Read(), (BenchTime{20, 8, 0.4}); got != want {
		t.Errorf("while idle: %+v, want %+v", got, want)
	}
}

func TestBenchAndAnalysisAreShownAndTimedApart(t *testing.T) {
	clock, took := &handClock{now: time.Unix(1, 0)}, map[Phase]float64{}
	d := &Display{Clock: clock, PhaseEnded: func(p Phase, t time.Duration) { took[p] += t.Seconds() }}
	d.Enter(Capture, "t-test")
	d.Count(500, 1000) // resumed, so these set no pace
	clock.pass(2)
	d.Analyse(Attack, "cpa")
	clock.pass(8)
	d.Count(600, 1000)
	d.Analysed(0.5)
	live := d.Live()
	if left := live.SecondsLeft; live.Phase != Capture || left != 40 && left != 41 || live.Analysis.SecondsLeft != 8 {
		t.Errorf("side by side: %+v and %+v", live.Work, live.Analysis)
	}
	d.Enter(Idle, "")
	if live = d.Live(); live.Phase != Attack || live.Total != 0 || live.Analysis != nil {
		t.Errorf("with the bench waiting: %+v and %+v", live.Work, live.Analysis)
	}
	clock.pass(1)
	d.Analyse(Idle, "")
	if d.Live().Phase != Idle || !maps.Equal(took, map[Phase]float64{Capture: 10, Attack: 9}) {
		t.Errorf("ended in %s after %v", d.Live().Phase, took)
	}
}
