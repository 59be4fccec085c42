package emulate

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/cortexm"
)

// maxReplayCycles bounds a replayed pulse, whose words take 104 bytes a CPU cycle.
const maxReplayCycles = 1 << 20

// A call's paths are the distance between the operands of a logic gate, then those of cortexm,
// and last the address of a store, which a chip sends at another moment than that of a load.
const replayWidth = 2 * (1 + cortexm.PathCount + 1)

// Replayer returns a capture.Replayer of the machine, which boots a session for each core that uses it.
func (m Machine) Replayer() capture.Replayer { return &replayer{machine: m} }

type replayer struct {
	machine Machine
	mu      sync.Mutex
	idle    []*player
}

// player is a session with the call that it ran last.
type player struct {
	*Session
	job    *capture.Job
	index  int
	window int // the longest so far
}

func (r *replayer) Paths() []string {
	names := []string{"the operands"}
	for i := range cortexm.PathCount {
		names = append(names, cortexm.Paths(1<<i).String())
	}
	return append(names, "the address bus in a store")
}

func (r *replayer) Replay(ctx context.Context, job *capture.Job, index int, spans []capture.Span,
	into *capture.Call) error {
	p, err := r.take(ctx, job, index)
	if err != nil {
		return fmt.Errorf("boot the image in the emulator: %w", err)
	}
	cycles, err := p.play(ctx, job, index)
	if err != nil {
		return fmt.Errorf("replay call %d in the emulator: %w", index, err)
	}
	if spans == nil {
		spans = []capture.Span{{To: len(cycles)}}
	}
	fill(into, cycles, spans)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.idle = append(r.idle, p)
	return nil
}

// take prefers the player that ran the call before this one, and then the last one used.
func (r *replayer) take(ctx context.Context, job *capture.Job, index int) (*player, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.idle) == 0 {
		session, err := r.machine.Boot(ctx)
		return &player{Session: session}, err
	}
	i := slices.IndexFunc(r.idle, func(p *player) bool { return p.precedes(job, index) })
	if i < 0 {
		i = len(r.idle) - 1
	}
	p := r.idle[i]
	r.idle = slices.Delete(r.idle, i, i+1)
	return p, nil
}

func (p *player) precedes(job *capture.Job, index int) bool {
	return p.job == job && p.index == index-1
}

// play returns the CPU cycles of a call's pulse. The call before it runs first, as on
// the bench, since a call overwrites what that one left in memory.
func (p *player) play(ctx context.Context, job *capture.Job, index int) ([]cortexm.Cycle, error) {
	for primed := p.precedes(job, index); ; primed = false {
		if !primed {
			before, err := p.Call(ctx, job, index-1, 0)
			if err != nil {
				return nil, err
			}
			p.window = max(p.window, before.Window)
		}
		if p.window > maxReplayCycles {
			return nil, fmt.Errorf("the call takes %d CPU cycles, and the limit is %d", p.window, maxReplayCycles)
		}
		call, err := p.Call(ctx, job, index, p.window)
		if err != nil {
			return nil, err
		}
		if call.Window <= p.window {
			p.job, p.index = job, index
			return call.Pulse(), nil
		}
		p.window = call.Window + call.Window/8
	}
}

func fill(into *capture.Call, cycles []cortexm.Cycle, spans []capture.Span) {
	into.Width = replayWidth
	into.Addresses = slices.Grow(into.Addresses[:0], len(cycles))[:len(cycles)]
	into.Words = slices.Grow(into.Words[:0], len(cycles)*replayWidth)[:len(cycles)*replayWidth]
	var tracker cortexm.Tracker
	list, done := make([]cortexm.Transition, 0, cortexm.PathCount), 0
	for _, span := range spans {
		from, to := min(max(span.From, done), len(cycles)), min(span.To, len(cycles))
		skip(&tracker, cycles[done:from])
		for done = from; done < to; done++ {
			c, words := &cycles[done], (*[replayWidth]uint32)(into.Words[done*replayWidth:])
			into.Addresses[done], *words = c.PC, [replayWidth]uint32{}
			if both := cortexm.LatchA | cortexm.LatchB; c.Driven&both == both && c.Kind == cortexm.Logic {
				words[1] = c.A ^ c.B
			}
			for _, t := range tracker.Step(list, c) {
				at := 2 + 2*t.Path.Index()
				if t.Path == cortexm.AddressBus && c.Kind == cortexm.Store {
					at = replayWidth - 2
				}
				words[at], words[at+1] = t.After, t.After^t.Before
			}
		}
	}
}

// skip takes the tracker over cycles by way of the last one to drive each path.
func skip(tracker *cortexm.Tracker, cycles []cortexm.Cycle) {
	var last [cortexm.PathCount]int
	n, missing := 0, cortexm.EveryPath
	for t := len(cycles) - 1; t >= 0 && missing != 0; t-- {
		if cycles[t].Driven&missing != 0 {
			last[n], n, missing = t, n+1, missing&^cycles[t].Driven
		}
	}
	var list [cortexm.PathCount]cortexm.Transition
	for _, t := range slices.Backward(last[:n]) {
		tracker.Step(list[:0], &cycles[t])
	}
}
