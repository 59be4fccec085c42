package model

import (
	"math"

	"github.com/leakloop/leakloop/analysis/kernel"
)

// Interval is a figure with the ends of its 95% confidence interval.
type Interval struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

// Mean accumulates the mean of independent values. The zero value is ready.
type Mean struct{ n, sum, squares float64 }

// Add takes in one value.
func (m *Mean) Add(v float64) { m.n, m.sum, m.squares = m.n+1, m.sum+v, m.squares+v*v }

// Interval returns the mean. With fewer than two values its ends are zero.
func (m *Mean) Interval() Interval {
	if m.n < 2 {
		return Interval{Value: m.sum}
	}
	mean := m.sum / m.n
	margin := 1.96 * math.Sqrt(max(m.squares/m.n-mean*mean, 0)/(m.n-1))
	return Interval{mean, mean - margin, mean + margin}
}

// Perceived returns log2 of the posterior over the prior of one trace's true class, given the log-likelihoods of up
// to 256 equally likely classes. Its Mean over traces that the model has not seen is the perceived information,
// which lies below the mutual information, and is negative for a model that misleads.
func Perceived(logs []float32, class int) float64 {
	var room [256]float32
	top, odds := kernel.Max(logs), room[:len(logs)]
	kernel.ExpShifted(odds, logs, -top)
	return (float64(logs[class]-top) - math.Log(float64(kernel.Sum(odds))) + math.Log(float64(len(logs)))) / math.Ln2
}
