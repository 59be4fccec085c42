package chipwhisperer

import (
	"fmt"
	"math"

	"github.com/leakloop/leakloop/capture"
)

// measurePulse reads how long the trigger was high in an arming for one trace.
func (u *Unit) measurePulse() error {
	ended := u.wire.read(regStatus, 1)[0]&statusTriggerHigh == 0
	clocks := u.wire.count(regHighTime)
	u.edges.Pulses = []float64{float64(clocks)}
	if ended && u.wire.err == nil && (!u.gauge.whole(clocks) || !u.gauge.steady(clocks)) {
		return fmt.Errorf("%w: TIO4 was high for %d samples, which is not the target's pulse alone",
			capture.ErrTrigger, clocks)
	}
	return nil
}

// pulseGauge finds glitches beside the target's pulse. The unit adds up all the time
// for which the trigger is high, so a glitch that triggered it makes the pulse seem longer.
type pulseGauge struct {
	seen  [samplesPerCycle]int // by remainder
	total int

	last, run int // a length, and how many pulses in a row have had it
	suspect   int
}

// whole reports whether a pulse lasts whole CPU cycles, give or take the skew between its edges. That is learnt from
// the first pulses. An edge that falls on the ADC's own gives two remainders, and a target on its own clock all four.
func (g *pulseGauge) whole(clocks int) bool {
	const usualShare = 0.2
	g.seen[clocks%samplesPerCycle]++
	g.total++
	return float64(g.seen[clocks%samplesPerCycle]) > usualShare*float64(g.total)
}

// steady is for glitches that add up to whole cycles. Where pulses have long been of one length,
// one that is a cycle or two longer must come out the same when the call is made again.
func (g *pulseGauge) steady(clocks int) bool {
	const longRun = 8
	excess := clocks - g.last
	if g.run >= longRun && (excess == samplesPerCycle || excess == 2*samplesPerCycle) && clocks != g.suspect {
		g.suspect = clocks
		return false
	}
	if excess != 0 {
		g.last, g.run = clocks, 0
	}
	g.run, g.suspect = g.run+1, 0
	return true
}

// drawPulse makes a trace of the trigger line from the samples for which it was high.
func drawPulse(trace []int16, high int) {
	clear(trace)
	for t := range min(len(trace), high) {
		trace[t] = math.MaxInt16 * 2 / 3
	}
}
