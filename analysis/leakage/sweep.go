package leakage

import (
	"cmp"
	"context"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
)

// Sweep says how a stored set is analysed: in as many windows of samples as it takes, a pass for each.
type Sweep struct {
	// Alpha is the chance of any false alarm, over all samples and labels.
	Alpha float64
	// Bytes bounds the memory of the sums, the batch and the result; 0 means 256 MB. A result
	// that needs over three quarters of it comes on top.
	Bytes int
	// Progress, if set, is told the share of the work that is done.
	Progress func(share float64)
}

const defaultSweepBytes = 256 << 20

// cost is what an analysis takes.
type cost struct {
	// Bytes for each sample: of a window, for the sums, and of the whole set, for the result.
	sums, result int
	// quickest is the widest window whose sums stay in cache. It counts where part of a trace can be read cheaply.
	quickest int
	// traces in one batch repay a pass over the sums.
	traces int
}

// classCost is that of an analysis by class sums. A batch has traces enough to repay sorting them and, with many
// classes, a pass over their table. A window's width is no power of two, whose rows would compete for lines of cache.
func classCost(set capture.Set, sums, result int) cost {
	c := cost{sums, result, 127 * kernel.Tile, max(2048, sums/4)}
	if layout := set.Shape(); layout.Float && layout.Samples > c.quickest {
		c.quickest = 63 * kernel.Tile
	}
	return c
}

// estimator sums the samples of batches, which may be lent.
type estimator interface {
	Add(*capture.Batch)
	Finite() bool
}

// window is a run of a set's samples that is analysed in one pass.
type window struct {
	capture.Set
	first    int
	loan     capture.Loan
	batch    *capture.Batch      // to read into
	progress func(share float64) // of this pass
}

// feed passes every trace of the window to e, once check, which may be nil, has accepted its labels.
func (w window) feed(ctx context.Context, e estimator, check func(*capture.Batch) error) error {
	done := 0
	return capture.Borrow(ctx, w.Set, w.loan, w.batch, func(b *capture.Batch) error {
		if check != nil {
			if err := check(b); err != nil {
				return err
			}
		}
		e.Add(b)
		done += b.Len()
		w.progress(float64(done) / float64(w.Len()))
		return nil
	}, e.Finite)
}

const (
	// A lent batch has about lentBytes of samples, to stay in the last cache, and at most lentTraces.
	lentBytes, lentTraces = 16 << 20, 1 << 15
	// A batch may take leastLent bytes even where the sums take the whole budget.
	leastLent = capture.StreamBytes
)

// windows calls use for each window of set in turn.
func (s Sweep) windows(ctx context.Context, set capture.Set, c cost, use func(window) error) error {
	budget, layout := cmp.Or(s.Bytes, defaultSweepBytes), set.Shape()
	samples, batch := layout.Samples, new(capture.Batch)
	width := min(samples, max(1, max(budget/4, budget-leastLent-samples*c.result)/c.sums))
	if _, cheap := set.(capture.Cropper); cheap {
		width = min(width, c.quickest)
	}
	if passes := (samples + width - 1) / max(1, width); width > kernel.Tile { // equal ones, in whole tiles
		width = min(width, (samples+passes*kernel.Tile-1)/(passes*kernel.Tile)*kernel.Tile)
	}
	layout.Samples = width
	loan := capture.Loan{
		Traces: min(lentTraces, max(1, c.traces, lentBytes/layout.TraceBytes())),
		Bytes:  max(leastLent, budget-width*c.sums-samples*c.result),
	}
	for first := 0; first < samples; first += width {
		end := min(samples, first+width)
		part := s.part(float64(first)/float64(samples), float64(end)/float64(samples))
		w := window{set, first, loan, batch, part.Progress}
		if width < samples {
			w.Set = capture.Crop(set, first, end)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := use(w); err != nil {
			return err
		}
	}
	return nil
}

// withoutSamples returns a layout for an estimator that each window resets.
func withoutSamples(set capture.Set) capture.Layout {
	layout := set.Shape()
	layout.Samples = 0
	return layout
}

func (s Sweep) report(share float64) {
	if s.Progress != nil {
		s.Progress(share)
	}
}

// part returns s for the share of a longer job that lies between from and to.
func (s Sweep) part(from, to float64) Sweep {
	whole := s
	s.Progress = func(share float64) { whole.report((1-share)*from + share*to) }
	return s
}

// snrWindows passes each window's curves to use.
func (s Sweep) snrWindows(ctx context.Context, set capture.Set, labels []stats.Label, weighting stats.Weighting,
	resultBytes int, use func(first int, c *SNRCurves) error,
) error {
	sums, c := newSNRSums(set.Shape(), labels), classCost(set, snrBytes(set.Shape(), labels, set.Len()), resultBytes)
	return s.windows(ctx, set, c, func(w window) error {
		sums.reset(w.Shape().Samples, w.Len())
		if err := w.feed(ctx, sums, nil); err != nil {
			return err
		}
		return use(w.first, sums.read(weighting, s.Alpha, set.Shape().Samples))
	})
}

// SNR returns the SNR of at least one label at every sample, with classes weighted by size.
func (s Sweep) SNR(ctx context.Context, set capture.Set, labels []stats.Label) (*SNRCurves, error) {
	samples := set.Shape().Samples
	all := &SNRCurves{Coverage: Coverage{samples, samples}, Traces: set.Len(), Labels: make([]SNRCurve, len(labels))}
	err := s.snrWindows(ctx, set, labels, stats.BySize, 8*(1+len(labels)), func(first int, c *SNRCurves) error {
		all.Variance = extend(all.Variance, c.Variance, samples)
		for i, piece := range c.Labels {
			for k := range piece.Leaks {
				piece.Leaks[k].Sample += first
			}
			piece.SNR = extend(all.Labels[i].SNR, piece.SNR, samples)
			piece.Leaks = append(all.Labels[i].Leaks, piece.Leaks...)
			all.Labels[i] = piece
		}
		return nil
	})
	return all, err
}

// extend appends a piece to a curve that will have so many samples.
func extend(curve, piece []float64, samples int) []float64 {
	if len(piece) == samples {
		return piece
	}
	return append(slices.Grow(curve, samples-len(curve)), piece...)
}

// ttestWindows passes each window's curves to use. Alpha is shared among so many tests.
func (s Sweep) ttestWindows(ctx context.Context, set capture.Set, highest stats.Order, tests int,
	use func(first int, c *TCurves) error,
) error {
	test := stats.NewTTest(withoutSamples(set), highest)
	return s.windows(ctx, set, cost{ttestBytes(highest), 0, 1 << 16, 256}, func(w window) error {
		test.Reset(w.Shape().Samples)
		if err := w.feed(ctx, test, nil); err != nil {
			return err
		}
		return use(w.first, readTTest(test, s.Alpha, tests))
	})
}

// cpaWindows passes each window's estimator to use.
func (s Sweep) cpaWindows(ctx context.Context, set capture.Set, options stats.CPAOptions,
	use func(w window, cpa *stats.CPA) error,
) error {
	cpa := stats.NewCPA(withoutSamples(set), options)
	c := classCost(set, stats.CPABytes(set.Shape(), options, set.Len()), 0)
	return s.windows(ctx, set, c, func(w window) error {
		cpa.Reset(w.Shape().Samples, w.Len())
		var key []byte
		err := w.feed(ctx, cpa, func(b *capture.Batch) error {
			if key == nil {
				key = slices.Clone(b.Key.Row(0))
			}
			if b.HasKey && w.first == 0 && !b.Key.AllEqual(key) {
				return errKeyChanges()
			}
			return nil
		})
		if err != nil {
			return err
		}
		return use(w, cpa)
	})
}

// CPA returns the score of every guess over all samples of a set with one key.
func (s Sweep) CPA(ctx context.Context, set capture.Set, options stats.CPAOptions) (scores stats.Peaks, err error) {
	err = s.cpaWindows(ctx, set, options, func(w window, cpa *stats.CPA) error {
		scores = cpa.Raise(scores, w.first)
		return nil
	})
	return scores, err
}
