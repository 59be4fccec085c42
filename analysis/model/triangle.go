package model

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// Triangle is the Cholesky factor L of a covariance, by rows. Its first rows are the factor of the first values.
//
// Unlike gonum's, it takes singular covariances, which features of a leakage model usually have:
// a value that is constant, or follows from those before it, has an infinite diagonal and so gets no weight.
type Triangle [][]float64

// dependent is the share of a value's variance under which the rest counts as rounding.
const dependent = 1e-5

// Factor decomposes the covariance of n values starting at first, after raising each variance by the share ridge.
func Factor(cov [][]float64, first, n int, ridge float64) Triangle {
	l := make(Triangle, n)
	for i := range l {
		variance := cov[first+i][first+i]
		row := l[:i].Forward(cov[first+i][first:][:i])
		rest, diagonal := variance*(1+ridge)-floats.Dot(row, row), math.Inf(1)
		if rest > dependent*variance && variance > 0 {
			diagonal = math.Sqrt(rest)
		}
		l[i] = append(row, diagonal)
	}
	return l
}

// Forward returns L⁻¹b, which has unit covariance if b has the one factored.
func (l Triangle) Forward(b []float64) []float64 {
	x := make([]float64, len(b), len(b)+1)
	for i := range x {
		x[i] = (b[i] - floats.Dot(l[i][:i], x[:i])) / l[i][i]
	}
	return x
}

// Backward returns L⁻ᵀb: the weights on the raw values that equal b on the whitened ones.
func (l Triangle) Backward(b []float64) []float64 {
	x := slices.Clone(b)
	for i := len(x) - 1; i >= 0; i-- {
		x[i] /= l[i][i]
		floats.AddScaled(x[:i], -x[i], l[i][:i])
	}
	return x
}

// Inverse returns L⁻¹, which takes values with the covariance factored to ones with unit covariance.
func (l Triangle) Inverse() *mat.Dense {
	inverse, unit := mat.NewDense(len(l), len(l), nil), make([]float64, len(l))
	for j := range l {
		clear(unit)
		unit[j] = 1
		inverse.SetCol(j, l.Forward(unit))
	}
	return inverse
}

// Solve returns the inverse of the covariance times b.
func (l Triangle) Solve(b []float64) []float64 { return l.Backward(l.Forward(b)) }

// LogVolume returns half the logarithm of the determinant, over the values that have weight.
func (l Triangle) LogVolume() (sum float64) {
	for i, row := range l {
		if !math.IsInf(row[i], 1) {
			sum += math.Log(row[i])
		}
	}
	return sum
}

// Whiten returns the covariance of the values that l factors, from a on, with those that r factors,
// from b on, after whitening both. Its singular values are their canonical correlations, and
// Backward turns its singular vectors into weights.
func (g Gaussian) Whiten(a int, l Triangle, b int, r Triangle) *mat.Dense {
	whitened := mat.NewDense(len(l), len(r), nil)
	for j := range r {
		whitened.SetCol(j, l.Forward(g.Cov[b+j][a:][:len(l)]))
	}
	for i := range l {
		whitened.SetRow(i, r.Forward(whitened.RawRowView(i)))
	}
	return whitened
}
