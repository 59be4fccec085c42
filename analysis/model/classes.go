package model

import (
	"errors"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
)

// Classes accumulates labelled rows for LDA: a mean for each class, and one covariance.
type Classes struct {
	all    *Scatter
	counts []float64
	sums   []float64 // by class, of rows less the scatter's origin
}

// NewClasses returns an empty accumulator for rows of width values in at most 256 classes.
func NewClasses(width, classes int) *Classes {
	return &Classes{NewScatter(width), make([]float64, classes), make([]float64, classes*width)}
}

// Add takes in a row for each label.
func (c *Classes) Add(rows []float32, labels []byte) {
	w := c.all.width
	var centred []float32
	for labels := range slices.Chunk(labels, blockRows) {
		centred, rows = append(centred[:0], rows[:len(labels)*w]...), rows[len(labels)*w:]
		c.all.Consume(centred) // which leaves them less its origin
		for i, label := range labels {
			kernel.Drain(c.sums[int(label)*w:][:w], centred[i*w:])
			c.counts[label]++
		}
	}
}

// Pooled returns the Gaussian of each class. They share one covariance: that within classes.
// A class with no rows has the mean of all.
func (c *Classes) Pooled() []Gaussian {
	all, w := Pool(c.all), c.all.width
	classes, apart := make([]Gaussian, len(c.counts)), make([]float64, w)
	for class, n := range c.counts {
		mean := slices.Clone(all.Mean)
		classes[class] = Gaussian{N: n, Mean: mean, Cov: all.Cov}
		if n == 0 {
			continue
		}
		for i := range mean {
			mean[i] = float64(c.all.origin[i]) + c.sums[class*w+i]/n
		}
		floats.SubTo(apart, mean, all.Mean)
		for i, row := range all.Cov {
			floats.AddScaled(row, -apart[i]*n/all.N, apart)
		}
	}
	return classes
}

// Template gives the likelihood of a row under each class.
type Template struct {
	width, dims, classes int
	origin               []float32
	// A row less origin, times a projection, has unit covariance within a class. LDA has one
	// projection for all classes, and QDA one for each.
	projections [][]float32
	centres     []float32 // dims for each class
	volumes     []float32 // what each class's logarithm loses; for LDA, half the square of its centre
	byDim       []float32 // LDA's centres, transposed
}

// LDA returns the template of classes that share their covariance, in the dims directions
// that tell them apart best. Ridge raises each variance by that share.
func LDA(classes []Gaussian, dims int, ridge float64) (*Template, error) {
	t := newTemplate(classes, min(dims, len(classes[0].Mean), len(classes)))
	if t.dims < 1 {
		return nil, errors.New("LDA needs at least one sample and one direction")
	}
	l := Factor(classes[0].Cov, 0, t.width, ridge)
	white, weighted := mat.NewDense(t.classes, t.width, nil), mat.NewDense(t.classes, t.width, nil)
	for class, g := range classes {
		white.SetRow(class, l.Forward(t.centred(g.Mean)))
		floats.ScaleTo(weighted.RawRowView(class), math.Sqrt(g.N), white.RawRowView(class))
	}
	directions, err := principal(weighted, t.dims)
	if err != nil {
		return nil, err
	}
	projection := make([]float32, t.width*t.dims)
	for d, direction := range directions {
		for i, v := range l.Backward(direction) {
			projection[i*t.dims+d] = float32(v)
		}
		for class := range classes {
			t.centres[class*t.dims+d] = float32(floats.Dot(direction, white.RawRowView(class)))
		}
	}
	t.projections, t.byDim = [][]float32{projection}, make([]float32, len(t.centres))
	kernel.Transpose(t.byDim, t.centres, t.classes, t.dims)
	for i, v := range t.centres {
		t.volumes[i/t.dims] += v * v / 2
	}
	return t, nil
}

// principal returns the first right singular vectors of a, from the smaller of its two Gram matrices.
func principal(a *mat.Dense, n int) ([][]float64, error) {
	rows, cols := a.Dims()
	var gram mat.SymDense
	if rows < cols {
		gram.SymOuterK(1, a)
	} else {
		gram.SymOuterK(1, a.T())
	}
	// Its singular vectors are its eigenvectors, and gonum finds the right ones several times faster.
	var svd mat.SVD
	if math.IsNaN(mat.Trace(&gram)) || !svd.Factorize(&gram, mat.SVDThinV) {
		return nil, errors.New("LDA failed: the samples are not all finite")
	}
	var vectors mat.Dense
	svd.VTo(&vectors)
	values, directions := svd.Values(nil), make([][]float64, n)
	for d := range directions {
		directions[d] = make([]float64, cols)
		switch {
		case values[d] <= 1e-12*values[0]:
		case rows < cols:
			mat.NewVecDense(cols, directions[d]).MulVec(a.T(), vectors.ColView(d))
			floats.Scale(1/math.Sqrt(values[d]), directions[d])
		default:
			mat.Col(directions[d], d, &vectors)
		}
	}
	return directions, nil
}

// QDA returns the template of classes that each have a covariance of their own.
func QDA(classes []Gaussian, ridge float64) *Template {
	t := newTemplate(classes, len(classes[0].Mean))
	for class, g := range classes {
		l := Factor(g.Cov, 0, t.width, ridge)
		projection := make([]float32, t.width*t.width)
		for i, v := range l.Inverse().RawMatrix().Data {
			projection[i%t.width*t.width+i/t.width] = float32(v)
		}
		for d, v := range l.Forward(t.centred(g.Mean)) {
			t.centres[class*t.dims+d] = float32(v)
		}
		t.projections, t.volumes[class] = append(t.projections, projection), float32(l.LogVolume())
	}
	return t
}

func newTemplate(classes []Gaussian, dims int) *Template {
	t := &Template{width: len(classes[0].Mean), dims: dims, classes: len(classes)}
	t.origin, t.volumes = make([]float32, t.width), make([]float32, t.classes)
	t.centres = make([]float32, t.classes*max(dims, 0))
	total := 0.0
	for _, g := range classes {
		total += g.N
	}
	for _, g := range classes {
		for i, v := range g.Mean {
			t.origin[i] += float32(v * g.N / max(total, 1))
		}
	}
	return t
}

func (t *Template) centred(mean []float64) []float64 {
	apart := make([]float64, len(mean))
	for i, v := range mean {
		apart[i] = v - float64(t.origin[i])
	}
	return apart
}

// LogLikelihoods returns, for each row, the natural logarithm of its density under each class,
// up to a constant for the row. It is safe for concurrent use.
func (t *Template) LogLikelihoods(rows []float32) []float32 {
	n := len(rows) / t.width
	logs := make([]float32, n*t.classes)
	const block = 128 // rows, which stay in the cache
	centred, white := make([]float32, min(n, block)*t.width), make([]float32, min(n, block)*t.dims)
	for first := 0; first < n; first += block {
		count := min(block, n-first)
		x := kernel.RowMajor(centred, count, t.width)
		copy(centred, rows[first*t.width:])
		AddToRows(x, t.origin, -1)
		t.weigh(kernel.RowMajor(logs[first*t.classes:], count, t.classes), x, kernel.RowMajor(white, count, t.dims))
	}
	return logs
}

// weigh fills logs, which are zero, from centred rows. White is scratch.
func (t *Template) weigh(logs, centred, white kernel.Matrix) {
	AddToRows(logs, t.volumes, -1)
	for class, projection := range t.projections {
		kernel.Mul(white, centred, kernel.RowMajor(projection, t.width, t.dims))
		if t.byDim != nil {
			// The row's own square is the same for all classes, and drops out of the distances.
			kernel.MulInto(logs, white, kernel.RowMajor(t.byDim, t.dims, t.classes))
			return
		}
		AddToRows(white, t.centres[class*t.dims:], -1)
		distances, minusHalf := white.Data[:white.Rows*t.dims], [1]float32{-0.5}
		kernel.Multiply(distances, distances, distances)
		kernel.MulInto(logs.Block(0, class, logs.Rows, 1), white,
			kernel.Matrix{Data: minusHalf[:], Rows: t.dims, Cols: 1, ColStep: 1})
	}
}

// AddToRows adds scale times the start of row to every row of m.
func AddToRows(m kernel.Matrix, row []float32, scale float32) {
	factor := [1]float32{scale}
	kernel.MulInto(m, kernel.Matrix{Data: factor[:], Rows: m.Rows, Cols: 1}, kernel.RowMajor(row, 1, m.Cols))
}
