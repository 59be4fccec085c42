package assess

import (
	"context"

	"github.com/leakloop/leakloop/analysis/localize"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
)

// siteAlpha is the chance that SNR blames any instruction of firmware that leaks nothing.
const siteAlpha = 0.001

// RandomKeys follows the profiling capture, whose SNR says where the key leaks.
type RandomKeys struct {
	build   *Build
	snr     *stats.SNR
	scratch capture.Batch
}

// NewRandomKeys returns empty statistics.
func (b *Build) NewRandomKeys() *RandomKeys {
	return &RandomKeys{build: b, snr: stats.NewSNR(b.aligned, secretLabels())}
}

// Add takes in every batch.
func (r *RandomKeys) Add(raw *capture.Batch) { r.snr.Add(load(r.build.Aligned(raw), &r.scratch)) }

// Finish holds every significant leak against the build's instructions.
func (r *RandomKeys) Finish() {
	b, curves := r.build, r.snr.Curves(stats.BySize)
	for label, curve := range curves {
		threshold := r.snr.Threshold(label, stats.BySize, siteAlpha, len(curves)*len(curve))
		for _, sample := range onsets(curve, threshold, b.perCycle()) {
			b.secret = append(b.secret, evidence{test: BySNR, sample: sample, position: label % 16, snr: curve[sample]})
		}
	}
}

// Mask runs AdvMask for each key byte, and holds the leaks that it confirms against the
// build's instructions. It returns nil if the traces are too few.
func (b *Build) Mask(ctx context.Context, raw capture.Set) (*result.Mask, error) {
	if raw.Len() < localize.MinTraces {
		return nil, nil
	}
	found, err := localize.Locate(ctx, b.Aligned(raw), sboxLabels(), localize.Options{Seed: b.Seed.Derive("advmask", 0)})
	if err != nil {
		return nil, err
	}
	mask, curves := new(result.Mask), make([][]float64, len(found))
	for position, r := range found {
		curves[position] = r.Mask
		mask.Steps += r.Steps
		mask.Loss += r.Loss / float64(len(found))
		if r.Detected() {
			mask.Detected++
		}
		power := make([]float64, len(r.Mask))
		for _, leak := range r.Leaks {
			power[leak.Sample] = leak.Correlation * leak.Correlation / max(1e-6, 1-leak.Correlation*leak.Correlation)
		}
		for _, sample := range onsets(power, 0, b.perCycle()) {
			b.secret = append(b.secret, evidence{test: ByAdvMask, sample: sample, position: position, snr: power[sample]})
		}
	}
	curve := envelope(curves)
	b.Board.Update(func(live *result.Live) {
		live.Image.Mask, live.Image.Curves.Mask = mask, curve
		live.Counters.MaskSteps += mask.Steps
	})
	return mask, nil
}
