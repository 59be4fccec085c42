package leakage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/parallel"
)

// TTestResult is Welch's t-test of the fixed group against the random one.
type TTestResult struct {
	Extent
	Fixed    int     `json:"fixed_traces"`
	Random   int     `json:"random_traces"`
	Alpha    float64 `json:"alpha"`
	Detected bool    `json:"detected"`
	// Effect is the smallest difference, in standard deviations, that the test would have found with chance TTestPower.
	Effect  float64      `json:"detectable_effect"`
	Results []TTestOrder `json:"results"`
}

// TTestOrder is the test of one moment.
type TTestOrder struct {
	Order stats.Order `json:"order"`
	Peak
	Threshold float64 `json:"threshold"`
	Leaking   int     `json:"leaking_samples"`
}

// TTest analyses a set of any size. Its curves have a row for each order.
func TTest(ctx context.Context, set capture.Set, q Query, orders ...stats.Order) (*TTestResult, error) {
	if !set.Shape().HasGroup {
		return nil, errs.BadInput(errors.New("the set does not say which traces are fixed and which random: " +
			"add group.npy (0 fixed, 1 random), or analyse a cycle's tvla folder"))
	}
	if err := checkSize(set); err != nil {
		return nil, err
	}
	r := &TTestResult{Extent: ExtentOf(set), Alpha: q.Alpha, Results: make([]TTestOrder, len(orders))}
	tests := len(orders) * r.Samples
	return r, q.sweep().ttestWindows(ctx, set, slices.Max(orders), tests, func(first int, c *TCurves) error {
		r.Fixed, r.Random, r.Effect = c.Fixed, c.Random, c.Effect
		if min(r.Fixed, r.Random) < 2 {
			return errs.BadInput(fmt.Errorf("the set has %d fixed and %d random traces, and a t-test needs at least 2 of each",
				r.Fixed, r.Random))
		}
		curves := make([][]float64, len(orders))
		parallel.For(len(orders), func(_, i int) {
			o, order := &r.Results[i], orders[i]
			o.Order, o.Threshold, curves[i] = order, c.Threshold, c.Orders[order-1].T()
			o.raise(curves[i], first)
			o.Leaking += countAbove(curves[i], c.Threshold)
		})
		r.Detected = slices.ContainsFunc(r.Results, func(o TTestOrder) bool { return o.Leaking > 0 })
		return q.emit(first, curves)
	})
}
