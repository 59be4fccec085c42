package sim

import (
	"math"
	"slices"
	"time"

	"github.com/leakloop/leakloop/drivers/sim/analog"
	"github.com/leakloop/leakloop/firmware/chip"
	"github.com/leakloop/leakloop/firmware/cortexm"
)

const (
	// leadCycles are measured before a part of a window that does not start at the trigger, so that the paths
	// hold what they should by then. A value that has lain on a path for longer counts as zero.
	leadCycles = 2048
	// driftPeriod is the time in which the target's clock wanders there and back.
	driftPeriod = 2 * time.Second
)

// interval is a range of samples or of CPU cycles, counted from the trigger.
type interval struct{ from, to int }

// recorder is the part of the scope that works while the chip runs. It keeps one charge for
// each CPU cycle that is wanted, and leaves the samples to the download.
type recorder struct {
	segments []segment
	buffers  [][]analog.Charge // of the segments, kept from one arming to the next

	// While the last segment is open, stretches are its CPU cycles that are still to be measured.
	open      bool
	stretches []interval
	measuring bool // the first of them has begun
	meter     *analog.Meter
	replays   replays
}

type segment struct {
	Truth
	trace  analog.Trace
	start  uint64 // the CPU cycle of the trigger
	cycles int    // for which the scope is busy
	edge
}

func (r *recorder) last() *segment { return &r.segments[len(r.segments)-1] }

func (g *segment) charges(cycles interval) []analog.Charge {
	return g.trace.Charges[cycles.from-g.trace.First : cycles.to-g.trace.First]
}

// elapsed returns the CPU cycles since the open window's trigger.
func (s *Scope) elapsed() int { return int(s.bench.chip.Cycles() - s.last().start) }

// sampling returns how the scope's clock stands to the target's at present.
func (s *Scope) sampling(seed uint64) analog.Sampling {
	if s.rate == 0 {
		return analog.Locked()
	}
	b := s.bench
	drift := b.settings.ClockDrift * math.Sin(2*math.Pi*float64(b.chip.Now())/float64(driftPeriod))
	return analog.Sampling{
		PerCycle: s.rate / (b.chip.Hz() * (1 + b.settings.ClockError + drift)),
		Phase:    float64(mix(seed)>>11) / (1 << 53),
	}
}

// beginWindow opens a segment for a pulse, or for a stray edge if that is -1.
func (s *Scope) beginWindow(pulse int, seed uint64) {
	b, sampling := s.bench, s.sampling(seed)
	seg := segment{
		Truth: Truth{Pulse: pulse, Sampling: sampling, Skipped: s.skipped},
		trace: analog.Trace{Sampling: sampling, Seed: seed}, start: b.chip.Cycles(),
	}
	_, seg.cycles = sampling.Cycles(s.skipped, s.samples)
	s.stretches = s.stretches[:0]
	for _, span := range s.spans {
		from, to := sampling.Cycles(span.from, span.to-span.from)
		from = max(0, from-leadCycles)
		if n := len(s.stretches); n > 0 && from <= s.stretches[n-1].to {
			s.stretches[n-1].to = max(s.stretches[n-1].to, to)
		} else {
			s.stretches = append(s.stretches, interval{from, to})
		}
	}
	if s.observer != nil {
		s.stretches = append(s.stretches[:0], interval{0, seg.cycles})
		seg.SRAM, _ = b.chip.Read(chip.SRAMAddress, b.chip.Model().SRAMBytes) // the SRAM is always there
	}

	if len(s.buffers) == len(s.segments) {
		s.buffers = append(s.buffers, nil)
	}
	seg.trace.First = s.stretches[0].from
	buffer, n := &s.buffers[len(s.segments)], seg.cycles-seg.trace.First
	*buffer = slices.Grow((*buffer)[:0], n)[:n]
	seg.trace.Charges = *buffer
	s.segments, s.open = append(s.segments, seg), true
	b.chip.ExecuteWaits(true)
	s.proceed()
}

// appetite returns how many CPU cycles the chip may run before take must be called.
func (s *Scope) appetite() uint64 {
	next := 0
	switch {
	case !s.open:
		return stride
	case len(s.stretches) == 0:
		next = s.last().cycles
	case !s.measuring:
		next = s.stretches[0].from
	default:
		next = s.stretches[0].to
	}
	return uint64(min(next-s.elapsed(), stride))
}

// take is told of the cycles that the chip has just recorded, with the trigger pin high, or low, throughout.
func (s *Scope) take(cycles []cortexm.Cycle, high bool) {
	if !s.open {
		return
	}
	if len(cycles) > 0 {
		seg, stretch := s.last(), &s.stretches[0]
		cycles = cycles[:min(len(cycles), stretch.to-stretch.from)]
		if s.window.TriggerLine {
			for i := range cycles {
				if high {
					seg.charges(*stretch)[i] = 1
				}
			}
		} else {
			s.meter.Hear(cycles)
		}
		stretch.from += len(cycles)
		if s.observer != nil {
			seg.Cycles = append(seg.Cycles, cycles...)
		}
	}
	s.proceed()
}

// proceed ends and begins what is due: stretches, and the window itself.
func (s *Scope) proceed() {
	now := s.elapsed()
	if s.measuring && now >= s.stretches[0].to {
		s.endStretch()
	}
	if !s.measuring && len(s.stretches) > 0 && now >= s.stretches[0].from {
		s.stretches[0].from = now // the lead allows for being a few cycles late
		s.beginStretch()
	}
	if now >= s.last().cycles {
		s.endWindow()
	}
}

func (s *Scope) beginStretch() {
	core, charges := s.bench.chip, s.last().charges(s.stretches[0])
	s.measuring = true
	switch {
	case s.window.TriggerLine:
		clear(charges)
		core.Record(true)
	case s.observer != nil:
		s.meter.Begin(charges)
		core.Record(true)
	case !s.replays.prepare(core, len(charges)):
		s.meter.Begin(charges)
		core.Listen(s.meter)
	}
}

func (s *Scope) endStretch() {
	if s.replays.pending != nil {
		s.replays.launch(s.last().charges(s.stretches[0]))
	}
	s.meter.End()
	s.stretches, s.measuring = slices.Delete(s.stretches, 0, 1), false
	s.bench.chip.Record(false)
}

// settle catches up with a stretch that was left for a replay, and measures the rest of it as it
// runs. It must precede anything that the host does to the chip, which a replay would not know of.
func (s *Scope) settle() {
	if s.replays.pending != nil {
		stretch := s.stretches[0]
		s.replays.catchUp(s.last().charges(stretch), min(s.elapsed(), stretch.to)-stretch.from, s.meter)
		s.bench.chip.Listen(s.meter)
	}
}

// endWindow closes the open window, if any. What it lacks stays flat, as after a reset.
func (s *Scope) endWindow() {
	if !s.open {
		return
	}
	s.settle()
	if s.measuring {
		s.endStretch()
	}
	for _, stretch := range s.stretches {
		clear(s.last().charges(stretch))
	}
	s.open = false
	s.bench.chip.ExecuteWaits(false)
}

// finishWindow waits for the open window to fill, and for every charge to be measured.
func (s *Scope) finishWindow() {
	for b := s.bench; s.open; b.now = max(b.now, b.chip.Now()) {
		b.run(math.MaxUint64)
	}
	s.replays.flush(s.meter)
}
