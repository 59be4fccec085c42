package sim

import (
	"sync"

	"github.com/leakloop/leakloop/drivers/sim/analog"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/internal/parallel"
)

// shortestReplay is the number of CPU cycles that pays for a copy of the chip and for waking a core.
const shortestReplay = 4096

// replays spreads the measuring over the host's cores. A call depends on those before it, so
// the chip must run them all in turn, but it runs several times faster without a record. A copy
// taken at the start of a stretch then runs that again, with the record, on another core.
// The charges are the same either way, so it does not matter when a copy happens to be free.
type replays struct {
	model   analog.Model
	idle    chan *replayer // nil stands for one that is not made yet
	pending *replayer      // holds the start of the stretch that the chip is in
	running *sync.WaitGroup
	meters  []*analog.Meter // of all replayers
}

type replayer struct {
	chip  *cortexm.Chip
	meter *analog.Meter
}

func newReplays(model analog.Model) replays {
	// Each other core has one at work and one waiting.
	r := replays{model: model, idle: make(chan *replayer, 2*(parallel.Workers()-1)), running: new(sync.WaitGroup)}
	for range cap(r.idle) {
		r.idle <- nil
	}
	return r
}

// prepare copies the chip at the start of a stretch, if that is worth it and a replayer is free.
func (r *replays) prepare(chip *cortexm.Chip, cycles int) bool {
	if cycles < shortestReplay {
		return false
	}
	select {
	case r.pending = <-r.idle:
	default:
		return false
	}
	if r.pending == nil {
		r.pending = &replayer{chip.Clone(), analog.NewMeter(r.model)}
		r.meters = append(r.meters, r.pending.meter)
	} else {
		r.pending.chip.CopyFrom(chip)
	}
	return true
}

// launch measures the pending stretch in the background.
func (r *replays) launch(charges []analog.Charge) {
	p, idle := r.pending, r.idle
	r.pending = nil
	r.running.Go(func() {
		p.measure(charges, len(charges))
		p.meter.End()
		idle <- p
	})
}

// catchUp measures the first cycles of the pending stretch at once, and leaves the rest to a meter.
func (r *replays) catchUp(charges []analog.Charge, cycles int, meter *analog.Meter) {
	p := r.pending
	p.measure(charges, cycles)
	meter.TakeOver(p.meter)
	r.pending = nil
	r.idle <- p
}

func (p *replayer) measure(charges []analog.Charge, cycles int) {
	p.meter.Begin(charges)
	p.chip.Listen(p.meter)
	until := p.chip.Cycles() + uint64(cycles)
	for err := error(nil); p.chip.Cycles() < until && err == nil; { // the chip itself reports a fault
		_, err = p.chip.Advance(until)
	}
}
