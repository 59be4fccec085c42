package measure

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/replay"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
)

// values are what the emulator shows a build to handle in one window, with the way from its time to the bench's.
type values struct {
	*replay.Map
	sha256   string // of the image
	replayer capture.Replayer
	// onBench has, for each copy, the bench's CPU cycle for each of the emulator's. It is nil where the two agree.
	onBench [][]int32
	// pulse is the length of copy 0's trigger pulse in the emulator, and wholeCall says that the call ends with it.
	pulse     int
	wholeCall bool
}

// follow replays a request's build. It returns nil for one that cannot be replayed.
func (s *Station) follow(ctx context.Context, r Request) (*values, error) {
	b := r.Build
	if !b.Image.Emulated() || b.Report.OwnRandomness || b.Series != nil {
		return nil, nil
	}
	// Without trigger marks both windows are the same, and one replay serves them.
	wholeCall := r.WholeCall || b.Report.LongestWindow == b.Report.LongestCall
	for _, v := range s.followed {
		if v.sha256 == b.Image.SHA256 && v.wholeCall == wholeCall {
			return v, nil
		}
	}
	s.Display.Enter(result.Check, "following the data in the emulator")
	v := &values{sha256: b.Image.SHA256, replayer: b.Image.Machine().Replayer(), wholeCall: wholeCall}
	// The seed is the image's, so that a resumed capture stores the same spans.
	job := &capture.Job{Seed: capture.Seed(0).Derive(b.Image.SHA256, 0), Primitive: s.Primitive, WholeCall: wholeCall, Pool: b.Image.Pool}
	var err error
	if v.Map, err = replay.Discover(ctx, v.replayer, job); errors.Is(err, replay.ErrUnrepeatable) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("follow the data in the emulator: %w", err)
	}
	timing := s.timingOf(b)
	for member := range max(1, b.Image.Pool) {
		if member > 0 && !timing.Corrects() {
			break
		}
		emulated, err := b.Image.Timeline(ctx, member, wholeCall)
		if err != nil {
			return nil, err
		}
		if member == 0 {
			v.pulse = emulated.Window
		}
		if timing.Corrects() {
			v.onBench = append(v.onBench, pairCycles(emulated, timing.Corrected(b.Image, member, emulated)))
		}
	}
	s.followed = append([]*values{v}, s.followed[:min(1, len(s.followed))]...)
	return v, nil
}

// pairCycles returns, for each CPU cycle of one timeline, that of the same work in the other. Wait states
// come before an instruction's data moves, so the two are matched from each instruction's end.
func pairCycles(from, to *firmware.Timeline) (cycles []int32) {
	for i, step := range from.Steps {
		other := to.Steps[i]
		for left := step.Cycles; left > 0; left-- {
			cycles = append(cycles, int32(other.Start+max(0, other.Cycles-left)))
		}
	}
	return cycles
}

// benchCycle returns when one of the emulator's CPU cycles runs on the bench.
func (v *values) benchCycle(member, cycle int) int {
	if v.onBench == nil {
		return cycle
	}
	cycles := v.onBench[member]
	known := min(cycle, len(cycles)-1)
	return int(cycles[known]) + cycle - known
}

// alignedSample returns the first sample of a CPU cycle of the emulator's copy 0, in aligned traces.
func (c *Captures) alignedSample(cycle int) int {
	return c.axis.Place(c.values.benchCycle(0, cycle)) * c.perCycle()
}

// knowsRoles reports whether the replay says what each sample of the aligned traces handles.
func (c *Captures) knowsRoles() bool { return c.values != nil && c.axis != nil }

// publicByReplay marks the samples that hold public data or its tail, but for those where a secret passes too.
func (c *Captures) publicByReplay(samples int) []bool {
	public, secret := make([]bool, samples), make([]bool, samples)
	v := c.values
	for cycle := 0; cycle < v.pulse+samples; cycle++ {
		first := c.alignedSample(cycle)
		if first >= samples {
			break
		}
		class := v.Class(0, cycle)
		if cycle >= v.pulse && v.wholeCall {
			class = replay.Public // the harness, which has only the output
		}
		public[first] = public[first] || class == replay.Public
		for t := first; class == replay.Secret && t < min(samples, first+c.perCycle()); t++ {
			secret[t] = true
		}
	}
	public = c.withTails(public)
	for t := range public {
		public[t] = public[t] && !secret[t]
	}
	return public
}

// shares returns the number that secret values are split into, or 0 if that is not known.
func (c *Captures) shares() int {
	if c.values == nil {
		return 0
	}
	return c.values.Shares
}

// tuples returns the samples of aligned traces at which two or three shares of one secret pass.
func (c *Captures) tuples() (tuples []stats.Tuple) {
	if !c.knowsRoles() {
		return nil
	}
	add := func(cycles []int) {
		tuple := make(stats.Tuple, len(cycles))
		for i, cycle := range cycles {
			tuple[i] = c.alignedSample(cycle)
		}
		if slices.Max(tuple) < c.alignedLayout.Samples {
			tuples = append(tuples, tuple)
		}
	}
	for _, pair := range c.values.Pairs {
		add(pair[:])
	}
	for _, triple := range c.values.Triples {
		add(triple[:])
	}
	return tuples
}

// chooseSpans keeps only what the attackers need of a long call.
func (c *Captures) chooseSpans() {
	v, r := c.values, c.request
	if v == nil || len(v.Ends) == 0 || r.Build.Image.Pool != 1 || r.WholeTraces || c.found.Coverage.CPUCycles <= LongCall {
		return
	}
	for _, span := range v.Spans {
		// A leak lingers, so a span goes on for its tail.
		from, to := v.benchCycle(0, span.From), min(v.benchCycle(0, span.To)+tailCycles, c.found.Coverage.CPUCycles)
		spans := c.found.Coverage.Spans
		if last := len(spans) - 1; last >= 0 && from <= spans[last].To {
			spans[last].To = to
		} else if from < to {
			c.found.Coverage.Spans = append(spans, capture.Span{From: from, To: to})
		}
	}
	for _, span := range c.found.Coverage.Spans {
		c.spans = append(c.spans, struct{ from, to int }{span.From * c.perCycle(), span.To * c.perCycle()})
	}
}

// attackReplay returns what lets an evaluator repeat the profiling calls, or nil.
func (c *Captures) attackReplay() *attacker.Replay {
	if c.values == nil || c.profiling == nil {
		return nil
	}
	return &attacker.Replay{
		Replayer: c.values.replayer, Map: c.values.Map, Job: c.station.job(c.request, profilingName, capture.RandomKeys),
		Place: func(member, cycle int) int {
			if sample := c.values.benchCycle(member, cycle) * c.perCycle(); sample < c.steadyLayout.Samples {
				return c.spans.stored(sample)
			}
			return -1
		},
	}
}
