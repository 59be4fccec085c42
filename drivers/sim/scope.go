package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers/sim/analog"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	largestMemory   = 32 << 20 // samples, shared by the segments of one arming
	maxSegments     = 10000
	maxWindowCycles = 4 << 20
	logicRange      = 5 // volts, for the trigger line

	// What the scope is assumed to cost on USB 2.0. Every sample travels as two bytes.
	commandTime       = time.Millisecond // Configure, Arm and Fetch each
	segmentTime       = 20 * time.Microsecond
	usbBytesPerSecond = 20e6
)

var errScopeUnplugged = fmt.Errorf("%w: the simulated scope is unplugged", capture.ErrScope)

// Scope is the capture.Scope: a rapid-block scope across a shunt in the chip's supply, triggered by PA12.
// It is a capture.Witness too.
type Scope struct {
	bench *Bench
	cable cable
	rate  float64 // 0 when locked to the target's clock
	bits  int

	window           capture.Window
	skipped, samples int        // no samples until configured
	spans            []interval // the samples that are wanted, in order
	maxTraces        int
	triggers
	recorder

	digitizers []*analog.Digitizer
	observer   func(trace int, truth Truth)
}

// Truth is the simulator's own record of one trace, for tests to judge by.
type Truth struct {
	// Pulse counts the rising edges of the trigger pin before this one, since New. It is -1 for a spurious trigger.
	Pulse int
	// SRAM is a copy taken at the trigger, from chip.SRAMAddress on.
	SRAM []byte
	// Cycles is what the core did from the trigger on, and Charges what each cycle drew, before filter and noise.
	Cycles  []cortexm.Cycle
	Charges []analog.Charge
	// Sampling gives the time of every sample from the trigger on. The trace leaves out the first Skipped.
	analog.Sampling
	Skipped int
}

// Observe has each successful Fetch call f for each of its traces, in order. f must not
// call the bench. Keeping the truth is slow; it applies from the next Arm, and nil ends it.
func (s *Scope) Observe(f func(trace int, truth Truth)) {
	s.bench.mu.Lock()
	defer s.bench.mu.Unlock()
	s.observer = f
}

// SetSampling makes the scope run free at a rate in samples a second, with a resolution
// from 4 to 16 bits, in place of the settings'. Configure must follow.
func (s *Scope) SetSampling(rate float64, bits int) error {
	if !(rate >= 1 && bits >= 4 && bits <= 16) {
		return fmt.Errorf("the simulated scope cannot take %g samples a second with %d bits", rate, bits)
	}
	s.bench.mu.Lock()
	defer s.bench.mu.Unlock()
	s.disarm()
	s.rate, s.bits, s.samples = rate, bits, 0
	return nil
}

// Ranges implements capture.Scope.
func (s *Scope) Ranges() []float64 {
	if fixed := s.bench.settings.Range; fixed != 0 {
		return []float64{fixed}
	}
	return ranges()
}

// Configure implements capture.Scope.
func (s *Scope) Configure(ctx context.Context, w capture.Window) (capture.Layout, int, error) {
	if err := ctx.Err(); err != nil {
		return capture.Layout{}, 0, err
	}
	b := s.bench
	b.mu.Lock()
	defer b.mu.Unlock()
	s.disarm()
	b.wait(commandTime)
	if !s.cable.reconnect(b.now) {
		return capture.Layout{}, 0, errScopeUnplugged
	}
	rate := s.rate
	if rate == 0 {
		rate = analog.Phases * b.cpuHz
	}
	if w.TriggerLine {
		w.Range = logicRange
	} else if !slices.Contains(s.Ranges(), w.Range) {
		return capture.Layout{}, 0, errs.BadInput(fmt.Errorf("the scope has no range of %g V, only %v", w.Range, s.Ranges()))
	}
	skipped, samples := w.Samples(1 / rate)
	memory, cyclesPerSample := b.settings.MemorySamples, b.cpuHz/rate
	switch {
	case skipped < 0 || samples < 1 || float64(skipped+min(samples, memory))*cyclesPerSample > maxWindowCycles:
		return capture.Layout{}, 0, errs.BadInput(fmt.Errorf(
			"the simulated scope cannot take %v from %v on: a window has a sample or more, within %d CPU cycles of the trigger",
			w.Duration, w.Start, maxWindowCycles))
	case samples > memory:
		return capture.Layout{}, 0, &capture.TooLongError{Samples: memory, Interval: 1 / rate}
	}
	if samples != s.samples {
		s.buffers = nil
	}
	s.window, s.skipped, s.samples = w, skipped, samples
	s.spans = wanted(w.Spans, interval{skipped, skipped + samples}, 1/rate)
	// A slow scope has fewer samples than charges, and those must fit the host.
	s.maxTraces = min(maxSegments, memory/samples, max(1, int(largestMemory/(float64(samples)*cyclesPerSample))))
	return capture.Layout{Samples: samples, Interval: 1 / rate, VoltsPerCode: w.Range / (1 << 15)}, s.maxTraces, nil
}

// wanted returns the samples of a window that spans cover, or all if they cover none.
func wanted(spans []capture.TimeSpan, window interval, secondsPerSample float64) (parts []interval) {
	for _, span := range spans {
		skipped, n := span.Samples(secondsPerSample)
		if part := (interval{max(skipped, window.from), min(skipped+n, window.to)}); part.from < part.to {
			parts = append(parts, part)
		}
	}
	if len(parts) == 0 {
		return []interval{window}
	}
	slices.SortFunc(parts, func(a, b interval) int { return cmp.Compare(a.from, b.from) })
	return parts
}

// Arm implements capture.Scope.
func (s *Scope) Arm(ctx context.Context, n int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b := s.bench
	b.mu.Lock()
	defer b.mu.Unlock()
	s.disarm()
	b.wait(commandTime)
	switch {
	case s.cable.broken:
		return errScopeUnplugged
	case s.samples == 0:
		return errors.New("the scope is armed before it is configured")
	case n < 1 || n > s.maxTraces:
		return fmt.Errorf("the scope is armed for %d traces and has room for 1 to %d", n, s.maxTraces)
	}
	s.arm(n)
	if b.faults.strikes(UnpluggedScope) {
		s.cable.pull(b.now, b.faults.random)
	}
	return nil
}

// Fetch implements capture.Scope. More triggers than it was armed for are ErrTrigger too.
func (s *Scope) Fetch(ctx context.Context, into *capture.Batch) error {
	s.bench.mu.Lock()
	defer s.bench.mu.Unlock()
	if s.armed == 0 || into.Len() != s.armed {
		return fmt.Errorf("%d traces are fetched from a scope that is armed for %d", into.Len(), s.armed)
	}
	defer s.disarm()
	s.finishWindow()
	if seen := len(s.segments) + s.excess; seen != s.armed && !s.cable.broken {
		s.bench.wait(commandTime)
		return fmt.Errorf("%w: %d triggers for %d traces", capture.ErrTrigger, seen, s.armed)
	}
	return s.download(ctx, into)
}

// Download fills into with the first segments since Arm, without Fetch's check of the count and without disarming.
func (s *Scope) Download(ctx context.Context, into *capture.Batch) error {
	s.bench.mu.Lock()
	defer s.bench.mu.Unlock()
	s.finishWindow()
	return s.download(ctx, into)
}

func (s *Scope) download(ctx context.Context, into *capture.Batch) error {
	n := into.Len()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.cable.broken:
		return errScopeUnplugged
	case n > len(s.segments) || into.Samples != s.samples || into.Float:
		return fmt.Errorf("%d traces of %d samples are fetched from a scope that holds %d of %d",
			n, into.Samples, len(s.segments), s.samples)
	}
	// Each segment has its own seed, so it does not matter which goroutine takes it.
	for len(s.digitizers) < parallel.Workers() {
		s.digitizers = append(s.digitizers, analog.NewDigitizer())
	}
	parallel.For(n, func(worker, i int) { s.digitize(s.digitizers[worker], i, into) })
	s.fetched = s.edges(n)
	for i := 0; s.observer != nil && i < n; i++ {
		truth := s.segments[i].Truth
		truth.Charges = slices.Clone(s.segments[i].trace.Charges)
		s.observer(i, truth)
	}
	transfer := time.Duration(float64(2*n*s.samples) / usbBytesPerSecond * 1e9)
	s.bench.wait(commandTime + time.Duration(n)*segmentTime + transfer)
	return nil
}

func (s *Scope) digitize(d *analog.Digitizer, i int, into *capture.Batch) {
	input := analog.Input{Range: s.window.Range, Bits: s.bits, Noise: s.bench.settings.Noise, Logic: s.window.TriggerLine}
	into.Flags[i] &^= capture.Clipped
	for _, span := range s.spans {
		if d.Digitize(into.Trace(i)[span.from-s.skipped:span.to-s.skipped], &s.segments[i].trace, span.from, input) {
			into.Flags[i] |= capture.Clipped
		}
	}
}
