package localize

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/nn"
)

const (
	templateTraces = 1 << 14
	heldScores     = 1 << 19 // held-out traces times classes
	// Templates take 1, 2, 4 ... of the top inputs: up to so many with one
	// covariance for all classes, and with one for each, which sees masked leaks.
	pooledInputs, separateInputs = 64, 16
	// pooledWeight is the pooled covariance's weight in a class's own, in traces.
	pooledWeight = 200
)

// templates judge a ranking of the inputs by what Gaussian templates on its top
// ones, fitted on training traces, tell about the classes of held-out traces.
//
// All the sizes share one Cholesky factor: its inverse is triangular, so the
// first k whitened inputs depend on the first k inputs alone.
type templates struct {
	fit, held examples
	counts    []int     // of each class in fit
	prior     []float32 // held x classes, logarithms
	surprise  parts     // nats, knowing the prior alone

	fitColumns, heldColumns, residuals, white, logits, scratch []float32
}

func newTemplates(train, held examples) *templates {
	held = held.head(heldScores / held.classes)
	t := &templates{fit: train.head(templateTraces), held: held, counts: make([]int, train.classes)}
	for _, class := range t.fit.y {
		t.counts[class]++
	}
	for _, count := range t.counts {
		t.prior = append(t.prior, float32(math.Log(float64(count)+0.5)))
	}
	t.prior = slices.Repeat(t.prior, held.len())
	t.logits, t.scratch = slices.Clone(t.prior), slices.Clone(t.prior)
	t.residuals, t.white = make([]float32, t.fit.len()*pooledInputs), make([]float32, held.len()*pooledInputs)
	t.surprise = t.entropy(t.prior)
	return t
}

func (t *templates) entropy(logits []float32) (nats parts) {
	for p := range nats {
		from, to := t.held.len()*p/len(nats), t.held.len()*(p+1)/len(nats)
		nats[p] = nn.CrossEntropy(t.scratch, logits[from*t.held.classes:to*t.held.classes], t.held.y[from:to])
	}
	return nats
}

// bits returns the information of the best of the templates.
func (t *templates) bits(order []int) parts {
	order = order[:min(len(order), pooledInputs, t.fit.len()/8)]
	fit, held := t.fit.columns(order, t.fitColumns), t.held.columns(order, t.heldColumns)
	t.fitColumns, t.heldColumns = fit.x, held.x
	k, classes, means := len(order), fit.classes, shrunkMeans(fit, t.counts)

	// The residuals, sorted by class, and their scatter.
	next := make([]int, classes)
	for c := 1; c < classes; c++ {
		next[c] = next[c-1] + t.counts[c-1]
	}
	for i, class := range fit.y {
		kernel.AddScaled(t.residuals[next[class]*k:][:k], fit.row(i), means[int(class)*k:], -1)
		next[class]++
	}
	residuals := kernel.RowMajor(t.residuals, fit.len(), k)
	pooled := covariance(residuals, kernel.Matrix{}, 0)

	var best parts
	bestMean := math.Inf(-1)
	try := func(logits []float32) {
		bits := t.entropy(logits)
		for p := range bits {
			bits[p] = (t.surprise[p] - bits[p]) / math.Ln2
		}
		if bits.mean() > bestMean {
			best, bestMean = bits, bits.mean()
		}
	}
	t.pooledTemplates(held, means, pooled, try)
	if fit.len() >= 50*classes {
		t.separateTemplates(held, means, residuals, pooled, try)
	}
	return best
}

// shrunkMeans pulls each class's mean towards the mean of all, by the weight of one trace.
func shrunkMeans(e examples, counts []int) []float32 {
	means, all := classMeans(e), make([]float32, e.inputs)
	for c, count := range counts {
		kernel.AddScaled(all, all, means[c*e.inputs:], float32(count)/float32(e.len()))
	}
	for c, count := range counts {
		row := means[c*e.inputs:][:e.inputs]
		kernel.AddScaled(row, row, all, -1)
		kernel.AddScaled(row, all, row, float32(count)/float32(count+1))
	}
	return means
}

func (t *templates) pooledTemplates(held examples, means []float32, pooled kernel.Matrix, try func(logits []float32)) {
	n, k, classes := held.len(), held.inputs, held.classes
	whiten := whitening(pooled)
	white, centres := kernel.RowMajor(t.white, n, k), kernel.RowMajor(make([]float32, k*classes), k, classes)
	kernel.Mul(white, kernel.RowMajor(held.x, n, k), whiten)
	byInput := make([]float32, k*classes)
	kernel.Transpose(byInput, means, classes, k)
	kernel.Mul(centres, whiten.T(), kernel.RowMajor(byInput, k, classes))

	copy(t.logits, t.prior)
	logits, offsets := kernel.RowMajor(t.logits, n, classes), make([]float32, classes)
	for from, to := 0, 1; from < k; from, to = to, min(2*to, k) {
		kernel.MulInto(logits, white.Block(0, from, n, to-from), centres.Block(from, 0, to-from, classes))
		clear(offsets)
		for j := from; j < to; j++ {
			kernel.MulAdd(offsets, centres.Data[j*classes:], centres.Data[j*classes:], offsets)
		}
		kernel.MulInto(logits, kernel.Matrix{Data: []float32{-0.5}, Rows: n, Cols: 1}, kernel.RowMajor(offsets, 1, classes))
		try(t.logits)
	}
}

func (t *templates) separateTemplates(held examples, means []float32, residuals, pooled kernel.Matrix, try func(logits []float32)) {
	n, k, classes := held.len(), min(held.inputs, separateInputs), held.classes
	whiten, centres := make([]kernel.Matrix, classes), make([]float32, classes*k)
	first := 0
	for c, count := range t.counts {
		whiten[c] = whitening(covariance(residuals.Block(first, 0, count, k), pooled, pooledWeight))
		kernel.Mul(kernel.RowMajor(centres[c*k:], 1, k), kernel.RowMajor(means[c*held.inputs:], 1, k), whiten[c])
		first += count
	}
	copy(t.logits, t.prior)
	white := kernel.RowMajor(t.white, n, k)
	for from, to := 0, min(4, k); from < k; from, to = to, min(2*to, k) {
		for c := range classes {
			kernel.Mul(white, kernel.RowMajor(held.x, n, held.inputs).Block(0, 0, n, k), whiten[c])
			var logDensity float32
			for j := from; j < to; j++ {
				logDensity += float32(math.Log(float64(whiten[c].Data[j*k+j])))
			}
			centre := centres[c*k+from : c*k+to]
			for i := range n {
				var distance float32
				for j, v := range t.white[i*k+from:][:len(centre)] {
					distance += (v - centre[j]) * (v - centre[j])
				}
				t.logits[i*classes+c] += logDensity - distance/2
			}
		}
		try(t.logits)
	}
}

// covariance returns that of the residuals and of weight more traces that have the prior's.
func covariance(residuals, prior kernel.Matrix, weight float32) kernel.Matrix {
	k := residuals.Cols
	c := kernel.RowMajor(make([]float32, k*k), k, k)
	for j := range min(k, prior.Rows) {
		kernel.Scale(c.Data[j*k:][:k], prior.Data[j*prior.RowStep:], weight)
	}
	kernel.MulInto(c, residuals.T(), residuals)
	kernel.Scale(c.Data, c.Data, 1/(float32(residuals.Rows)+weight))
	return c
}

// whitening returns the upper triangular matrix that gives rows of that covariance a unit one.
func whitening(c kernel.Matrix) kernel.Matrix {
	k := c.Rows
	ridged := mat.NewSymDense(k, nil)
	for i := range k {
		for j := i; j < k; j++ {
			ridged.SetSym(i, j, float64(c.Data[i*k+j]))
		}
		// Inputs may be constant, noiseless or copies of each other.
		ridged.SetSym(i, i, 1.001*ridged.At(i, i)+1e-9)
	}
	var factor mat.Cholesky
	var inverse mat.TriDense
	w := kernel.RowMajor(make([]float32, k*k), k, k)
	if !factor.Factorize(ridged) || inverse.InverseTri(factor.RawU()) != nil {
		return w // tells nothing, so it is not chosen
	}
	for i := range k {
		for j := i; j < k; j++ {
			w.Data[i*k+j] = float32(inverse.At(i, j))
		}
	}
	return w
}
