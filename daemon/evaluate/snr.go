package evaluate

import (
	"context"

	"github.com/leakloop/leakloop/analysis/aes"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
)

// SNRResult is the SNR of the first round's S-box outputs.
type SNRResult struct {
	Extent
	Model        aes.Model `json:"model"`
	EqualClasses bool      `json:"equal_classes"`
	Alpha        float64   `json:"alpha"`
	Detected     bool      `json:"detected"`
	Results      []SNRByte `json:"results"`
}

// SNRByte is one key byte's SNR.
type SNRByte struct {
	Byte int `json:"byte"`
	Peak
	Floor     float64 `json:"floor"` // what noise reads on average
	Threshold float64 `json:"threshold"`
	Above     int     `json:"samples_above"`
}

// SNR analyses a set of any size. Its curves have a row for each byte.
func SNR(ctx context.Context, set capture.Set, q Query, weighting stats.Weighting) (*SNRResult, error) {
	labels, err := q.Labels(set)
	if err != nil {
		return nil, err
	}
	r := &SNRResult{
		Extent: ExtentOf(set), Model: q.Model, EqualClasses: weighting == stats.EqualClasses, Alpha: q.Alpha,
		Results: make([]SNRByte, len(labels)),
	}
	return r, q.sweep(ctx, set, stats.SNRBytes(set.Shape(), labels, set.Len()), func(w window) error {
		snr := stats.NewSNR(w.Shape(), labels)
		if err := stats.Feed(ctx, w, snr.Add); err != nil {
			return err
		}
		curves, varied := snr.Curves(weighting), false
		for i, curve := range curves {
			b := &r.Results[i]
			b.Byte, b.Floor = q.Bytes[i], snr.Floor(i, weighting)
			b.Threshold = snr.Threshold(i, weighting, q.Alpha, len(labels)*r.Samples)
			b.Above += b.raise(curve, w.first, b.Threshold)
			r.Detected = r.Detected || b.Above > 0
			varied = varied || snr.Classes(i) > 1
		}
		if !varied {
			return errOneClass(q.Bytes[0])
		}
		return q.emit(w.first, curves)
	})
}
