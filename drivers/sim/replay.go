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
	all     []*replayer // made as they are needed, since each has code of its own to translate and to keep in a cache
	idle    chan *replayer
	pending *replayer // holds the start of the stretch that the chip is in
	running *sync.WaitGroup
}

type replayer struct {
	chip  *cortexm.Chip
	meter *analog.Meter
}

func newReplays(model analog.Model) replays {
	// Each other core has one at work and one waiting.
	return replays{model: model, idle: make(chan *replayer, 2*(parallel.Workers()-1)), running: new(sync.WaitGroup)}
}

// prepare copies the chip at the start of a stretch, if that is worth it and a replayer is free.
func (r *replays) prepare(chip *cortexm.Chip, cycles int) bool {
	switch {
	case cycles < shortestReplay:
	case len(r.idle) > 0:
		r.pending = <-r.idle
		r.pending.chip.CopyFrom(chip)
	case len(r.all) < cap(r.idle):
		r.pending = &replayer{chip.Clone(), analog.NewMeter(r.model)}
		r.all = append(r.all, r.pending)
	}
	return r.pending != nil
}

// flush waits for the charges of every stretch that has ended, the replayers' and those of one more meter.
func (r *replays) flush(meter *analog.Meter) {
	meter.Flush()
	r.running.Wait()
	parallel.For(len(r.all), func(_, i int) { r.all[i].meter.Flush() })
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
