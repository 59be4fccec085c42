// Package emulate runs an image in the emulator, speaks to it as the bench would, and records what its calls do.
package emulate

import (
	"bytes"
	"context"
	"errors"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/internal/simpleserial"
)

// Limits, in CPU cycles.
const (
	// MaxCommandCycles bounds one command. A bit-by-bit AES at -O0 takes a tenth of it.
	MaxCommandCycles = 50_000_000
	// MaxRecordedCycles bounds the record of one call, to about 200 MB.
	MaxRecordedCycles = 4 << 20
)

// ErrTrigger means that a call did not give exactly one trigger pulse.
var ErrTrigger = errors.New("no single trigger pulse")

// Machine is a program with the chip that it runs on. It is a value: any number of sessions may boot from one.
type Machine struct {
	Program capture.Program
	Chip    cortexm.Config
}

// Session is a booted program. It is not safe for concurrent use, and of no use after an error.
type Session struct {
	line    *line
	dialect simpleserial.Dialect
	key     []byte // what the firmware holds; nil if unknown
}

// Boot starts the program and finds the version of SimpleSerial that it speaks.
// What stops the chip, here or later, is a *cortexm.Fault.
func (m Machine) Boot(ctx context.Context) (*Session, error) {
	m.Chip.IdlePolls = 4 // ST's HAL counts while it waits for a byte
	l := &line{chip: cortexm.New(m.Chip)}
	l.chip.SetLine(cortexm.Line{})
	if err := l.chip.Load(m.Program); err != nil {
		return nil, err
	}
	if err := l.run(ctx); err != nil {
		return nil, err
	}
	for _, dialect := range []simpleserial.Dialect{simpleserial.V2{Line: l}, simpleserial.V1{Line: l}} {
		if err := l.flush(ctx, dialect); err != nil {
			return nil, err
		}
		if dialect.Probe(ctx) == nil {
			return &Session{line: l, dialect: dialect}, nil
		}
	}
	silent := errors.New("the firmware answers neither SimpleSerial v2.1 nor v1.1")
	return nil, errors.Join(silent, l.chip.Link(), ctx.Err())
}

// Chip returns the chip, for reading its memory.
func (s *Session) Chip() *cortexm.Chip { return s.line.chip }

// Call is what one call of the firmware's function did.
type Call struct {
	// Output is the firmware's, right or wrong.
	Output []byte
	// Window is the length of the trigger pulse in CPU cycles.
	Window int
	// Cycles starts with the first CPU cycle of the pulse, and goes on past its end for as many as were
	// asked for, or until the firmware starts its reply. The session's next call reuses the slice.
	Cycles []cortexm.Cycle
}

// Pulse returns the Cycles during which the trigger was high.
func (c Call) Pulse() []cortexm.Cycle { return c.Cycles[:min(c.Window, len(c.Cycles))] }

// Call runs call index of job, and records up to record CPU cycles of it: 0 for none, and never more than
// MaxRecordedCycles. With job.Pool above 0 it is the very call that the bench runs, masks included. Any
// other firmware gets the same key and input, and what randomness it has is its own.
func (s *Session) Call(ctx context.Context, job *capture.Job, index, record int) (Call, error) {
	in, size := job.Input(index), job.Function().Sizes().Output
	if job.Pool == 0 {
		return s.Run(ctx, in.Key, in.Text, size, record)
	}
	return s.watch(record, func() ([]byte, error) {
		digest, _, err := s.Batch(ctx, job, index, 1)
		if err != nil || size <= len(digest) {
			return digest[:min(size, len(digest))], err // the digest of one block is that block
		}
		return simpleserial.V2{Line: s.line}.Output(ctx, size)
	})
}

// Run is Call for a chosen key and input, by the commands that any SimpleSerial firmware has.
func (s *Session) Run(ctx context.Context, key, input []byte, outputBytes, record int) (Call, error) {
	if err := s.setKey(ctx, key); err != nil {
		return Call{}, err
	}
	return s.watch(record, func() ([]byte, error) { return s.dialect.Run(ctx, input, outputBytes) })
}

// Batch runs count calls of job from first on, on our harness and as fast as it can. It returns the capture.Digest
// of their outputs, and the most CPU cycles from one trigger to the next. They share one MaxCommandCycles.
func (s *Session) Batch(ctx context.Context, job *capture.Job, first, count int) (digest [16]byte, gap int, err error) {
	if job.Scheme&capture.RandomKeys == 0 {
		if err := s.setKey(ctx, job.Input(first).Key); err != nil {
			return digest, 0, err
		}
	}
	s.line.pulse = pulse{}
	batch := simpleserial.Batch{Job: job, First: uint32(first), Count: uint32(count)}
	digest, err = simpleserial.V2{Line: s.line}.Batch(ctx, batch)
	if err == nil {
		err = s.line.checkPulses(count)
	}
	return digest, int(s.line.pulse.gap), err
}

// Harness returns the pool and the sizes that our harness was built for. The pool of any other firmware is 0.
func (s *Session) Harness(ctx context.Context) (pool int, sizes primitive.Sizes, err error) {
	v2, ok := s.dialect.(simpleserial.V2)
	if !ok {
		return 0, sizes, nil
	}
	if pool, sizes, err = v2.Identify(ctx); err != nil {
		// Other firmware refuses the command, and may take its end for the start of another.
		err = s.line.flush(ctx, v2)
	}
	return pool, sizes, err
}

func (s *Session) setKey(ctx context.Context, key []byte) error {
	if s.key != nil && bytes.Equal(s.key, key) {
		return nil
	}
	s.key = bytes.Clone(key)
	return s.dialect.SetKey(ctx, key)
}

// watch runs commands that make one call.
func (s *Session) watch(record int, commands func() ([]byte, error)) (Call, error) {
	l := s.line
	l.pulse, l.record = pulse{}, min(record, MaxRecordedCycles)
	output, err := commands()
	cycles := l.chip.Recorded()
	cycles, l.record = cycles[:min(len(cycles), l.record)], 0
	if err == nil {
		err = l.checkPulses(1)
	}
	if err != nil {
		return Call{}, err
	}
	return Call{Output: output, Window: int(l.pulse.fall - l.pulse.rise), Cycles: cycles}, nil
}
