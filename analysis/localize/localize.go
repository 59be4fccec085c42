// Package localize finds the samples of a trace that leak a secret, by AdvMask:
// a mask learns to hide samples from a classifier that learns to read them.
//
// Traces are split by seed into three parts. The game trains on the first. The
// second chooses a checkpoint, by the perceived information of templates on its top samples.
// The third, which neither has seen, tests those samples; mask height alone is
// never evidence. docs/advmask.md has the method and its limits.
package localize

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/parallel"
)

// Limits on the set that Locate takes.
const (
	MinTraces  = 60
	MaxSamples = 1 << 20
)

// Options adjust Locate. The zero value is our AdvMask, and needs no tuning.
type Options struct {
	Seed capture.Seed
	// GradVis scores samples by a plain classifier's input gradients instead of by a mask.
	GradVis bool
	// Paper, if set, replaces our network and game with those of Gammell et al.
	Paper *Paper
	// NoStart withholds the first- and second-order statistics that our game otherwise starts from.
	NoStart bool
	// Steps is the length of training; 0 derives it from the number of traces.
	Steps int

	// Progress, if set, is called during the pair scan and after each step, by one goroutine at a time.
	Progress func(done, total int)
	// Observe, if set, is shown each checkpoint's mask for the label of that index,
	// from several goroutines.
	Observe func(label, step int, mask []float64)
}

// Result is what was found for one label.
type Result struct {
	// Mask has a score for each sample. It ranks them, and always has a highest one.
	Mask []float64
	// Leaks are the samples that fresh traces confirmed, strongest first. Where traces
	// say nothing of the labels, one call of Locate lists any with probability FalseAlarm at most.
	Leaks []Leak

	// Steps were trained, and the mask is that of step Checkpoint; 0 is the start.
	Steps, Checkpoint int
	// Bits is the perceived information of templates on the mask's top samples, on held-out traces.
	Bits float64
	// Loss is the classifier's cross-entropy on held-out traces at the checkpoint, in nats.
	Loss float64
	// Width is the number of neighbouring samples that were averaged into one input.
	Width int
	// Trained and Tested count the traces that the game and the confirmation used.
	Trained, Tested int
}

// Detected reports whether any leak was confirmed. False never means safe.
func (r Result) Detected() bool { return len(r.Leaks) > 0 }

// Leak is the evidence against one sample.
type Leak struct {
	Sample int `json:"sample"`
	// Order is 1 if the sample's mean depends on the label, and 2 if only its product with another's does.
	Order int `json:"order"`
	// Z is the test statistic in standard deviations, and Correlation the size of the effect, unsigned.
	Z           float64 `json:"z"`
	Correlation float64 `json:"correlation"`
}

// ConstantLabelError refuses to report "no leak" from traces that could not have shown one.
type ConstantLabelError struct {
	Label int // its index
}

func (e *ConstantLabelError) Error() string {
	return fmt.Sprintf("label %d is the same in nearly every trace: capture with random plaintexts", e.Label)
}

// Locate finds the leaks of each label. It reads set twice whatever the number
// of labels, in bounded memory, and leaves out the fixed group of a t-test. Its
// results depend on the traces and the options alone.
func Locate(ctx context.Context, set capture.Set, labels []stats.Label, options Options) ([]Result, error) {
	if err := options.check(set); err != nil {
		return nil, err
	}
	data, err := load(ctx, set, labels, options)
	if err != nil {
		return nil, err
	}
	if options.Steps == 0 {
		options.Steps = options.defaultSteps(data.train.len())
	}

	// The pair scan may cost about as much as training does.
	batch := batchSize(data.train.len())
	stepTraces := 6 * hiddenWidth * float64(batch) / float64(data.inputs())
	scanned := int(min(pairTraces, float64(data.train.len()), float64(options.Steps)*stepTraces))
	work, pairs := progress{report: options.Progress, total: options.Steps * len(labels)}, new(stats.PairScores)
	if options.starts() {
		scanSteps := float64(scanned*len(labels)) / stepTraces
		work.total += int(scanSteps)
		pairs, err = data.startPairs(ctx, scanned, func(share float64) {
			work.advance(int(share*scanSteps) - work.done)
		})
		if err != nil {
			return nil, err
		}
	}

	results, tests := make([]Result, len(labels)), make([]*test, len(labels))
	together := len(labels)
	if options.Paper != nil {
		together = 1 // its network is large, and shares each batch between goroutines
	}
	for first := 0; first < len(labels) && err == nil; first += together {
		err = parallel.Try(ctx, together, func(_, i int) (err error) {
			results[first+i], tests[first+i], err = search(ctx, data, first+i, pairs, options, &work)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return results, confirm(ctx, set, tests, results, options.Seed)
}

func (o Options) check(set capture.Set) error {
	samples := set.Shape().Samples
	switch {
	case set.Len() < MinTraces:
		return tooFew(set.Len())
	case samples < 1 || samples > MaxSamples:
		return errs.BadInput(fmt.Errorf(
			"traces may have up to %d samples, and these have %d: choose a part of them", MaxSamples, samples))
	case o.Steps < 0 || o.Steps > math.MaxInt32:
		return errs.BadInput(fmt.Errorf("cannot train for %d steps: give from 1 to %d", o.Steps, math.MaxInt32))
	case o.Paper != nil:
		return o.Paper.check(samples)
	}
	return nil
}

func tooFew(traces int) error {
	return errs.BadInput(fmt.Errorf(
		"%d usable traces are too few to train on some and test on others: give at least %d", traces, MinTraces))
}

func (o Options) defaultSteps(traces int) int {
	if o.Paper != nil {
		return o.Paper.Steps
	}
	const epochs = 12
	return min(max(epochs*traces/batchSize(traces), 300), 3000)
}

// starts reports whether the game starts from the first- and second-order statistics.
func (o Options) starts() bool { return !o.NoStart && !o.GradVis && o.Paper == nil }

// progress counts work in steps of training.
type progress struct {
	report      func(done, total int) // may be nil
	mu          sync.Mutex
	done, total int
}

func (p *progress) advance(steps int) {
	if p.report != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.done += steps
		p.report(p.done, p.total)
	}
}
