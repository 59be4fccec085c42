package stats

import (
	"cmp"
	"context"
	"math"
	"runtime"

	"github.com/leakloop/leakloop/capture"
)

// PairOptions shape a pair scan.
type PairOptions struct {
	// Span is how far apart the two samples may be; 0 means any distance.
	Span int
	// Bytes bounds the sums of one pass over the set; 0 means 160 MB.
	Bytes int
	// Progress, if set, is told the share of the work that is done.
	Progress func(share float64)
}

// PairScores is the strongest pair that each sample is part of.
type PairScores struct {
	// Z is, by label and sample, the magnitude of a score that is standard normal where nothing leaks.
	Z [][]float64
	// Partner is the pair's other sample.
	Partner [][]int
	// Tests is the number of pairs times that of labels.
	Tests int
	// Varied says that some label had more than one class, without which nothing can be found.
	Varied bool
}

// Threshold returns the Z that noise passes with chance alpha at most, anywhere in the scan.
func (s *PairScores) Threshold(alpha float64) float64 { return NormalThreshold(alpha, s.Tests) }

func pairSpan(samples, span int) int {
	if span <= 0 || span >= samples {
		return samples - 1
	}
	return span
}

// PairCount returns the number of pairs that a scan tests for each label.
func PairCount(samples, span int) int {
	span = pairSpan(samples, span)
	return (span+1)*samples - span*(span+1)/2
}

// ScanPairs finds second-order leaks, such as the two shares of a masked value. It correlates the centred
// product of two samples with each label's class number, for every pair, a sample with itself included.
//
// It reads the set, which may be a Batch, once for the means and once for each pass.
func ScanPairs(ctx context.Context, set capture.Set, labels []Label, options PairOptions) (*PairScores, error) {
	samples := set.Shape().Samples
	span := pairSpan(samples, options.Span)
	scores := &PairScores{Z: grid(len(labels), samples), Tests: len(labels) * PairCount(samples, span)}
	for range labels {
		scores.Partner = append(scores.Partner, make([]int, samples))
	}
	pilot := newMoments(set.Shape(), 2)
	loan, batch := capture.Loan{Traces: pairTraces, Bytes: 16 << 20}, new(capture.Batch)
	if err := capture.Borrow(ctx, set, loan, batch, infallible(pilot.Add), pilot.Finite); err != nil || set.Len() == 0 {
		return scores, err
	}
	budget := cmp.Or(options.Bytes, 160<<20)
	if set.Len() <= pairTraces { // few traces are quicker to read again than fresh memory is to touch
		budget = min(budget, 40<<20)
	}
	passes, blocks := pairPasses(samples, span, len(labels), min(pairTraces, set.Len()), budget)
	done := 0
	for pass, corners := range passes {
		if pass > 0 {
			runtime.GC() // so that this pass's sums take the place of the last one's
		}
		sums, from, to := newPairSums(pilot, labels, corners), samples, 0
		for _, s := range sums.strips {
			from, to = min(from, s.first), max(to, min(samples, s.first+side))
		}
		err := capture.Borrow(ctx, capture.Crop(set, from, to), loan, batch, infallible(func(b *capture.Batch) {
			sums.add(b, from)
			done += b.Len() * len(corners)
			if options.Progress != nil {
				options.Progress(float64(done) / float64(blocks*set.Len()))
			}
		}), pilot.Finite)
		if err != nil {
			return nil, err
		}
		sums.flush()
		sums.raise(scores, span)
	}
	for _, curve := range scores.Z {
		for t, squared := range curve {
			curve[t] = math.Sqrt(squared)
		}
	}
	return scores, nil
}

// pairPasses lists, for each pass, the first samples of the two strips of its blocks, and counts the blocks.
// They go in bands of several strips, so that a pass has many blocks to each strip.
func pairPasses(samples, span, labels, held, budget int) (passes [][][2]int, blocks int) {
	blockBytes, stripBytes := 8*(labelSums+labels)*square, 8*held*side
	band := side * max(1, int(math.Sqrt(float64(budget/blockBytes/4))))
	var strips map[int]bool
	for top := 0; top < samples; top += band {
		for b := top; b < min(samples, top+band+span); b += side {
			for a := top; a < min(top+band, b+1); a += side {
				if b >= a+side+span {
					continue
				}
				last := len(passes) - 1
				if last < 0 || len(passes[last])*blockBytes+len(strips)*stripBytes >= budget {
					passes, strips, last = append(passes, nil), map[int]bool{}, last+1
				}
				passes[last], strips[a], strips[b] = append(passes[last], [2]int{a, b}), true, true
				blocks++
			}
		}
	}
	return passes, blocks
}

// Feed streams a set into an estimator's Add.
func Feed(ctx context.Context, set capture.Set, add func(*capture.Batch)) error {
	return capture.Stream(ctx, set, infallible(add))
}

func infallible(add func(*capture.Batch)) func(*capture.Batch) error {
	return func(b *capture.Batch) error {
		add(b)
		return nil
	}
}
