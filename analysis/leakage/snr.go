package leakage

import (
	"context"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
)

// SNRResult is the SNR of a query's labels.
type SNRResult struct {
	Extent
	Model        stats.Model `json:"model"`
	EqualClasses bool        `json:"equal_classes"`
	Alpha        float64     `json:"alpha"`
	Detected     bool        `json:"detected"`
	Results      []SNRByte   `json:"results"`
}

// SNRByte is one key byte's SNR.
type SNRByte struct {
	Byte int `json:"byte"`
	Peak
	Floor     float64 `json:"floor"` // what noise reads on average
	Threshold float64 `json:"threshold"`
	// Leaking counts the samples whose evidence (see stats.Leak) is significant, whatever the weighting.
	Leaking int `json:"leaking_samples"`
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
	return r, q.sweep().snrWindows(ctx, set, labels, weighting, 0, func(first int, c *SNRCurves) error {
		curves, varied := make([][]float64, len(labels)), false
		parallel.For(len(labels), func(_, i int) { r.Results[i].raise(c.Labels[i].SNR, first) })
		for i, label := range c.Labels {
			b := &r.Results[i]
			b.Byte, b.Floor, b.Threshold, curves[i] = q.Bytes[i], label.Floor, label.Threshold, label.SNR
			b.Leaking += len(label.Leaks)
			r.Detected = r.Detected || b.Leaking > 0
			varied = varied || label.Classes > 1
		}
		if !varied {
			return errOneClass(q.Bytes[0])
		}
		return q.emit(first, curves)
	})
}

// LeaksAtPlaintextAlone reports whether a set's first traces show the first round of AES and not the last,
// as a recording of the end of a decryption does. It is false where the set lacks what either round needs.
func LeaksAtPlaintextAlone(ctx context.Context, set capture.Set, q Query) bool {
	const pilotTraces = 2000
	pilot := capture.Subset(set, 0, min(set.Len(), pilotTraces))
	leaks := func(lastRound bool) bool {
		// A tenth of alpha, so that looking twice adds little to the false alarms.
		r, err := SNR(ctx, pilot, Query{Bytes: q.Bytes, Model: q.Model, LastRound: lastRound, Alpha: q.Alpha / 10}, stats.BySize)
		return err == nil && r.Detected
	}
	return leaks(false) && !leaks(true)
}
