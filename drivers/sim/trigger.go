package sim

import (
	"math"
	"slices"
	"time"

	"github.com/leakloop/leakloop/capture"
)

// longestGlitch is how long a stray pulse lasts at most, in CPU cycles.
const longestGlitch = 0.5

// triggers is the part of the scope that watches the trigger line.
type triggers struct {
	armed  int  // segments; 0 when not armed
	excess int  // edges that came when all were full
	pulses int  // of the pin, since New
	high   bool // the pulse of the last segment has not ended

	strays []time.Duration // when the coming ones will strike, in order
	// The pin last rose, or the scope was armed, at risenAt. The first pulse of an arming last took lead to come.
	risenAt, lead time.Duration
	first         bool // the next pulse is the first of the arming

	fetched capture.Edges
}

// edge is what a scope can tell of a trigger, in samples.
type edge struct{ stamp, pulse float64 }

// Witnesses implements capture.Witness.
func (s *Scope) Witnesses() (stamps, pulses bool) {
	return s.bench.settings.TimeStamps, s.bench.settings.PulseLengths
}

// Edges implements capture.Witness, for the last Fetch or Download. A pulse is followed to its end.
func (s *Scope) Edges() capture.Edges {
	s.bench.mu.Lock()
	defer s.bench.mu.Unlock()
	return s.fetched
}

// Triggers returns how many triggers the scope has seen since Arm, those beyond its last segment included.
func (s *Scope) Triggers() int {
	s.bench.mu.Lock()
	defer s.bench.mu.Unlock()
	return len(s.segments) + s.excess
}

func (s *Scope) edges(n int) (edges capture.Edges) {
	s.timePulse()
	stamps, pulses := s.Witnesses()
	for i := range s.segments[:n] {
		seg := &s.segments[i]
		if stamps {
			edges.Stamps = append(edges.Stamps, math.Floor(seg.stamp+seg.Phase))
		}
		if pulses {
			edges.Pulses = append(edges.Pulses, math.Max(0, math.Ceil(seg.pulse-seg.Phase)))
		}
	}
	return edges
}

func (s *Scope) arm(n int) {
	s.armed, s.risenAt, s.first = n, s.bench.chip.Now(), true
	s.drawStray(max(s.lead, time.Millisecond))
}

func (s *Scope) disarm() {
	s.endWindow()
	s.replays.flush(s.meter)
	s.armed, s.excess, s.high = 0, 0, false
	s.segments, s.strays = s.segments[:0], s.strays[:0]
}

// drawStray decides whether a stray edge will come, at any time within a while from now.
func (s *Scope) drawStray(within time.Duration) {
	if faults := &s.bench.faults; faults.draws(SpuriousTrigger) {
		s.strays = append(s.strays, s.bench.chip.Now()+time.Duration(faults.random.Int64N(int64(within)+1)))
		slices.Sort(s.strays)
	}
}

func (s *Scope) nextStray() time.Duration {
	if len(s.strays) == 0 {
		return math.MaxInt64
	}
	return s.strays[0]
}

// stray is a glitch on the line. It makes no edge while the pin is high.
func (s *Scope) stray() {
	b := s.bench
	s.strays = slices.Delete(s.strays, 0, 1)
	if s.open || b.chip.Trigger() {
		return
	}
	b.faults.injected[SpuriousTrigger]++
	if s.see(-1, mix(^b.chip.Cycles())) {
		s.last().pulse = longestGlitch * b.faults.random.Float64() * s.last().PerCycle
	}
}

// rise is a rising edge of the pin. A scope that is busy with a window does not see it.
func (s *Scope) rise() {
	pulse, now := s.pulses, s.bench.chip.Now()
	s.pulses++
	if s.armed == 0 {
		return
	}
	gap := now - s.risenAt
	if s.first {
		s.lead = gap
	}
	s.risenAt, s.first = now, false
	s.drawStray(gap)
	s.high = !s.open && !s.bench.faults.strikes(MissedTrigger) && s.see(pulse, mix(uint64(pulse)))
}

// fall is a falling edge of the pin, or a reset.
func (s *Scope) fall() {
	s.timePulse()
	s.high = false
}

func (s *Scope) timePulse() {
	if s.high {
		s.last().pulse = float64(s.elapsed()) * s.last().PerCycle
	}
}

// see takes an edge, and reports whether there was a segment for it.
func (s *Scope) see(pulse int, salt uint64) bool {
	if len(s.segments) == s.armed {
		s.excess++
		return false
	}
	s.beginWindow(pulse, mix(s.bench.history^salt))
	if n := len(s.segments); n > 1 {
		seg, before := s.last(), &s.segments[n-2]
		seg.stamp = before.stamp + float64(seg.start-before.start)*(seg.PerCycle+before.PerCycle)/2
	}
	return true
}
