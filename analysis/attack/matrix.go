package attack

import (
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
)

// meanProducts returns the mean outer product of the rows, which is their covariance about zero.
func meanProducts(s *model.Scatter) *mat.Dense {
	g := model.Pool(s)
	m, mean := mat.NewDense(len(g.Mean), len(g.Mean), slices.Concat(g.Cov...)), mat.NewVecDense(len(g.Mean), g.Mean)
	m.RankOne(m, 1, mean, mean)
	return m
}

// whitener returns the inverse of a covariance's Cholesky factor.
// A value that follows from those before it gets a row of zeros.
func whitener(cov *mat.Dense) *mat.Dense {
	n, _ := cov.Dims()
	rows := make([][]float64, n)
	for i := range rows {
		rows[i] = cov.RawRowView(i)
	}
	return model.Factor(rows, 0, n, 1e-7).Inverse()
}

// eigen returns the eigenvalues of a symmetric matrix, ascending, and its eigenvectors as columns.
func eigen(m mat.Matrix) ([]float64, *mat.Dense) {
	n, _ := m.Dims()
	var e mat.EigenSym
	if !e.Factorize(mat.NewSymDense(n, mat.DenseCopyOf(m).RawMatrix().Data), true) {
		return make([]float64, n), unitMatrix(n)
	}
	var vectors mat.Dense
	e.VectorsTo(&vectors)
	return e.Values(nil), &vectors
}

// mapSpectrum applies f to the eigenvalues of a symmetric matrix.
func mapSpectrum(m mat.Matrix, f func(float64) float64) *mat.Dense {
	values, vectors := eigen(m)
	for i, v := range values {
		values[i] = f(v)
	}
	return product(vectors, mat.NewDiagDense(len(values), values), vectors.T())
}

func product(factors ...mat.Matrix) *mat.Dense {
	var m mat.Dense
	m.Product(factors...)
	return &m
}

// plus returns a + scale*b.
func plus(a mat.Matrix, scale float64, b mat.Matrix) *mat.Dense {
	var m mat.Dense
	m.Scale(scale, b)
	m.Add(&m, a)
	return &m
}

func unitMatrix(n int) *mat.Dense {
	return mat.DenseCopyOf(mat.NewDiagDense(n, slices.Repeat([]float64{1}, n)))
}

func newMatrix(rows, cols int) kernel.Matrix {
	return kernel.RowMajor(make([]float32, rows*cols), rows, cols)
}

func narrow(m mat.Matrix) kernel.Matrix {
	out := newMatrix(m.Dims())
	for i := range out.Data {
		out.Data[i] = float32(m.At(i/out.Cols, i%out.Cols))
	}
	return out
}

func widen(m kernel.Matrix, scale float64) *mat.Dense {
	out := mat.NewDense(m.Rows, m.Cols, nil)
	for i, v := range m.Data {
		out.RawMatrix().Data[i] = scale * float64(v)
	}
	return out
}
