package localize

import (
	"math"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/capture"
)

// column is one statistic of the confirmation.
type column struct {
	sample  int
	partner int // an input, or -1 for the first order
	// handicap is the logarithm of the input's rank. Taken from z²/2, it gives the
	// mask's first choices most of the false-alarm rate, and so the lowest bar.
	handicap float64
	profile  []float64
}

// strip sums up to a tile of columns.
type strip struct {
	features *features
	columns  []column
	// These only bring a sample within float32's reach.
	origin, scale [tile]float64
	profiles      [256]kernel.Floats // by class

	// The block being gathered, by trace. Partners is nil if no column has one.
	values, partners []kernel.Floats

	sums     [1 + shuffles]kernel.Floats // the first has the true labels
	variance [tile]float64               // of a column's sum over all shuffles
}

func newStrip(f *features, columns []column) *strip {
	s := &strip{features: f, columns: columns, values: make([]kernel.Floats, blockTraces)}
	for j, c := range columns {
		input := c.sample / f.width
		from, to := f.run(input)
		s.origin[j], s.scale[j] = f.mean[input]/float64(to-from), f.scale[input]
		for class, expected := range c.profile {
			s.profiles[class][j] = float32(expected)
		}
		if c.partner >= 0 && s.partners == nil {
			s.partners = make([]kernel.Floats, blockTraces)
		}
	}
	return s
}

// gather enters trace i of b at a place in the block.
func (s *strip) gather(at int, b *capture.Batch, i int) {
	f := s.features
	for j := range s.columns {
		c := &s.columns[j]
		s.values[at][j] = float32((sumOf(b, i, c.sample, c.sample+1) - s.origin[j]) * s.scale[j])
		if c.partner >= 0 {
			partner := (f.sum(b, i, c.partner) - f.mean[c.partner]) * f.scale[c.partner]
			s.partners[at][j] = clamp(float32(partner), f.unit*topCode)
		}
	}
}

// finishBlock takes the block's n traces, the number in each class, and their classes in each order.
func (s *strip) finishBlock(n int, counts []float64, classes *orders) {
	values := s.values[:n]
	centre(values)
	cutSpikes(values)
	if s.partners != nil {
		centre(s.partners[:n])
	}
	for j, c := range s.columns {
		for i := 0; c.partner >= 0 && i < n; i++ {
			values[i][j] *= s.partners[i][j]
		}
	}
	centre(values)
	cutSpikes(values)

	squares := sumSquares(values)
	for j, c := range s.columns {
		var mean, spread float64
		for class, count := range counts {
			mean += count * c.profile[class] / float64(n)
		}
		for class, count := range counts {
			spread += count * (c.profile[class] - mean) * (c.profile[class] - mean)
		}
		s.variance[j] += float64(squares[j]) * spread / float64(n-1)
	}
	kernel.WeighByClass(s.sums[:], values, &s.profiles, classes[:])
}

// centre takes from each column its mean. A constant column becomes exactly zero.
func centre(rows []kernel.Floats) {
	first := rows[0]
	model.AddToRows(kernel.Tiled(rows), first[:], -1)
	var sum kernel.Floats
	kernel.SumRows(sum[:], kernel.Tiled(rows))
	model.AddToRows(kernel.Tiled(rows), sum[:], -1/float32(len(rows)))
}

func sumSquares(rows []kernel.Floats) (squares kernel.Floats) {
	for i := range rows {
		kernel.MulAdd(squares[:], rows[i][:], rows[i][:], squares[:])
	}
	return squares
}

// cutSpikes limits the values of centred columns, and centres them again. A few
// large values would widen the shuffles' range, and so raise the bar for all columns.
func cutSpikes(rows []kernel.Floats) {
	limits := sumSquares(rows)
	for j, square := range limits {
		limits[j] = spike * float32(math.Sqrt(float64(square)/float64(len(rows))))
	}
	for i := range rows {
		for j, v := range &rows[i] {
			rows[i][j] = clamp(v, limits[j])
		}
	}
	centre(rows)
}

// score returns column j's statistic in one shuffle, before and after its handicap.
func (s *strip) score(shuffle, j int) (z, score float64) {
	// Where the label is constant, only rounding gives the sum a size.
	if s.variance[j] > 1e-12 {
		z = math.Abs(float64(s.sums[shuffle][j])) / math.Sqrt(s.variance[j])
	}
	return z, z*z/2 - s.columns[j].handicap
}

// raise lifts each shuffle's highest score to that of the strip.
func (s *strip) raise(highest []float64) {
	for shuffle := range highest {
		for j := range s.columns {
			_, score := s.score(1+shuffle, j)
			highest[shuffle] = max(highest[shuffle], score)
		}
	}
}
