// Package model is the Gaussian leakage model of the profiled attackers: regression, LDA and QDA,
// and perceived information.
//
// Observations come as rows of float32, one after another. Accumulators are fed in batches and
// may be read at any time. None is safe for concurrent use: keep one for each worker, and merge them.
package model

import (
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
)

const (
	// blockRows is how many products are summed in float32 before they join the float64 sums.
	blockRows = 1024
	// stripe is the height of the bands in which the upper triangle is multiplied.
	stripe = 48
)

// Scatter accumulates the mean and covariance of rows.
type Scatter struct {
	width int
	n     float64
	// Sums are of rows less origin, the mean of the first block, so that a large offset costs no precision.
	origin         []float32
	sums, products []float64 // products holds the upper triangle of a square
}

// NewScatter returns an empty Scatter for rows of width values.
func NewScatter(width int) *Scatter {
	return &Scatter{width: width, sums: make([]float64, width), products: make([]float64, width*width)}
}

// Add takes in whole rows.
func (s *Scatter) Add(rows []float32) {
	var copied []float32
	for block := range slices.Chunk(rows, blockRows*s.width) {
		copied = append(copied[:0], block...)
		s.Consume(copied)
	}
}

// Consume is Add for rows that it may overwrite, and saves their copy.
func (s *Scatter) Consume(rows []float32) {
	w := s.width
	band := make([]float32, min(stripe, w)*w)
	for block := range slices.Chunk(rows, blockRows*w) {
		n := len(block) / w
		x := kernel.RowMajor(block, n, w)
		if s.origin == nil {
			s.origin = make([]float32, w)
			kernel.SumRows(s.origin, x)
			kernel.Scale(s.origin, s.origin, 1/float32(n))
		}
		AddToRows(x, s.origin, -1)
		kernel.SumRows(band, x)
		kernel.Drain(s.sums, band)
		for top := 0; top < w; top += stripe {
			height, cols := min(stripe, w-top), w-top
			kernel.Mul(kernel.RowMajor(band, height, cols), x.Block(0, top, n, height).T(), x.Block(0, top, n, cols))
			for i := range height {
				kernel.Drain(s.products[(top+i)*w+top+i:][:cols-i], band[i*cols+i:])
			}
		}
		s.n += float64(n)
	}
}

// Gaussian is the mean and covariance of N rows. The covariance divides by N.
type Gaussian struct {
	N    float64
	Mean []float64
	Cov  [][]float64
}

// Pool returns the Gaussian of all the rows that its parts have seen. That of no rows is all zeros.
func Pool(parts ...*Scatter) Gaussian {
	w := parts[0].width
	g := Gaussian{Mean: make([]float64, w), Cov: square(w)}
	for _, s := range parts {
		g.N += s.n
		for i, origin := range s.origin {
			g.Mean[i] += s.sums[i] + s.n*float64(origin)
		}
	}
	floats.Scale(1/max(g.N, 1), g.Mean)
	shift := make([]float64, w)
	for _, s := range parts {
		for i, origin := range s.origin {
			shift[i] = float64(origin) - g.Mean[i]
		}
		for i := range s.origin {
			row := g.Cov[i][i:]
			floats.Add(row, s.products[i*w+i:(i+1)*w])
			floats.AddScaled(row, shift[i], s.sums[i:])
			floats.AddScaled(row, s.sums[i]+s.n*shift[i], shift[i:])
		}
	}
	for i, row := range g.Cov {
		floats.Scale(1/max(g.N, 1), row[i:])
		for j := i + 1; j < w; j++ {
			g.Cov[j][i] = row[j]
		}
	}
	return g
}

func square(n int) [][]float64 {
	return slices.Collect(slices.Chunk(make([]float64, n*n), max(n, 1)))
}

// Between returns the covariance of two combinations: u of the values from a on, and v of those from b on.
func (g Gaussian) Between(a int, u []float64, b int, v []float64) (sum float64) {
	for i, w := range u {
		sum += w * floats.Dot(g.Cov[a+i][b:][:len(v)], v)
	}
	return sum
}

// Regress predicts value target from the n values starting at first, by least squares after raising
// their variances by the share ridge. It returns their weights, the intercept and the variance left over.
func (g Gaussian) Regress(target, first, n int, ridge float64) (weights []float64, intercept, residual float64) {
	weights = Factor(g.Cov, first, n, ridge).Solve(g.Cov[target][first:][:n])
	intercept = g.Mean[target] - floats.Dot(weights, g.Mean[first:][:n])
	residual = g.Cov[target][target] - 2*floats.Dot(weights, g.Cov[target][first:][:n]) +
		g.Between(first, weights, first, weights)
	return weights, intercept, max(residual, 0)
}
