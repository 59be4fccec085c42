package stats

import (
	"math"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
)

const (
	// A kernel call reads this many traces side by side, few enough for the prefetcher to follow.
	stripeTraces = 8
	// Their sums over this many samples stay in the first-level cache.
	stripeSamples = 2048
	// Squared distances between codes are below 2^32, so float64 sums this many of them exactly.
	exactSquares = 1 << 20
	// originTraces are enough to find an origin well within the noise.
	originTraces = 16
)

// Moments estimates the mean and the central moments, up to the fourth, of every sample.
//
// It sums powers of the distance from an origin near the mean. For ADC codes the
// origin is a code, and the first two sums are exact up to 2^31 traces.
type Moments struct {
	layout capture.Layout
	traces int
	powers []kernel.Powers
	// squares is what has been moved out of the sums of squared codes, and load the number of traces since.
	squares []int64
	load    int
}

// MomentBytes is the memory that Moments take for each sample.
const MomentBytes = 48

// NewMoments returns an empty estimator.
func NewMoments(layout capture.Layout) *Moments {
	groups := ceilDiv(layout.Samples, 8)
	return &Moments{layout: layout, powers: make([]kernel.Powers, groups), squares: make([]int64, 8*groups)}
}

// Traces returns the number of traces seen.
func (m *Moments) Traces() int { return m.traces }

// Add takes in a batch.
func (m *Moments) Add(b *capture.Batch) { m.addWhere(b, func(int) bool { return true }) }

func (m *Moments) addWhere(b *capture.Batch, wanted func(i int) bool) {
	mustMatch(m.layout, b.Layout)
	var starts []int
	for i := range b.Len() {
		if wanted(i) {
			starts = append(starts, i*b.Samples)
		}
	}
	if m.traces == 0 && len(starts) > 0 {
		m.chooseOrigin(b, starts[:min(len(starts), originTraces)])
	}
	for len(starts) > 0 {
		run := starts[:min(len(starts), exactSquares)]
		starts = starts[len(run):]
		if m.load+len(run) > exactSquares {
			m.spill()
		}
		m.traces, m.load = m.traces+len(run), m.load+len(run)
		parallel(ceilDiv(b.Samples, stripeSamples), func(_, stripe int) {
			first := stripe * stripeSamples
			dst, width := m.powers[first/8:], min(stripeSamples, b.Samples-first)
			if b.Float {
				kernel.AddValuePowers(dst, b.Values[first:], run, width)
				return
			}
			for at := 0; at < len(run); at += stripeTraces {
				kernel.AddPowers(dst, b.Codes[first:], run[at:min(len(run), at+stripeTraces)], width)
			}
		})
	}
}

func (m *Moments) chooseOrigin(b *capture.Batch, starts []int) {
	column := make([]float64, len(starts))
	for t := range b.Samples {
		for i, start := range starts {
			if b.Float {
				column[i] = b.Values[start+t]
			} else {
				column[i] = float64(b.Codes[start+t])
			}
		}
		origin := columnMean(column, 1, len(column))
		if !b.Float {
			origin = math.Round(origin)
		}
		m.powers[t/8].Origin[t%8] = origin
	}
}

func (m *Moments) spill() {
	m.load = 0
	if m.layout.Float {
		return
	}
	for t := range m.squares {
		sum := &m.powers[t/8].Sums[1][t%8]
		m.squares[t] += int64(*sum)
		*sum = 0
	}
}

// sums returns the origin of sample t and its four sums of powers.
func (m *Moments) sums(t int) (origin float64, s [4]float64) {
	p := &m.powers[t/8]
	for k := range s {
		s[k] = p.Sums[k][t%8]
	}
	if !m.layout.Float {
		s[1] = float64(m.squares[t] + int64(s[1]))
	}
	return p.Origin[t%8], s
}

// shifted returns the sums of powers of n values after d is added to each.
func shifted(s [4]float64, n, d float64) [4]float64 {
	return [4]float64{
		s[0] + n*d,
		s[1] + d*(2*s[0]+n*d),
		s[2] + d*(3*s[1]+d*(3*s[0]+n*d)),
		s[3] + d*(4*s[2]+d*(6*s[1]+d*(4*s[0]+n*d))),
	}
}

// Merge takes in all that other has seen.
func (m *Moments) Merge(other *Moments) {
	mustMatch(m.layout, other.layout)
	for t := range m.layout.Samples {
		p, j := &m.powers[t/8], t%8
		origin, s := other.sums(t)
		if m.traces == 0 {
			p.Origin[j] = origin
		}
		d := origin - p.Origin[j]
		moved := shifted(s, float64(other.traces), d)
		if !m.layout.Float {
			squares := other.squares[t] + int64(other.powers[t/8].Sums[1][j])
			m.squares[t] += squares + int64(d)*(2*int64(s[0])+int64(other.traces)*int64(d))
			moved[1] = 0
		}
		for k, sum := range moved {
			p.Sums[k][j] += sum
		}
	}
	m.traces += other.traces
}

// At returns the mean of sample t and its variance (over N, not N-1).
func (m *Moments) At(t int) (mean, variance float64) {
	c := m.central(t)
	return c.origin + c.offset, c.second
}

// central is one sample's mean, in two parts, and its central moments.
type central struct{ origin, offset, second, third, fourth float64 }

func (m *Moments) central(t int) central {
	origin, s := m.sums(t)
	n := float64(m.traces)
	c := central{origin: origin, offset: ratio(s[0], n)}
	if sums := shifted(s, n, -c.offset); sums[1] > resolution*s[1] {
		c.second, c.third, c.fourth = ratio(sums[1], n), ratio(sums[2], n), ratio(sums[3], n)
	}
	return c
}

// varianceOfSquare returns the variance of the squared distance from the mean.
func (c central) varianceOfSquare() float64 {
	if v := c.fourth - c.second*c.second; v > resolution*c.fourth {
		return v
	}
	return 0
}

// tail is how far, in standard deviations, a sample's rare values lie: 0 for Gaussian
// noise, and the root of N if one trace in N differs from all the others.
func (c central) tail() float64 {
	skew, kurtosis := ratio(c.third, c.second*math.Sqrt(c.second)), ratio(c.fourth, c.second*c.second)
	return max(math.Abs(skew), math.Sqrt(max(0, kurtosis-3)))
}
