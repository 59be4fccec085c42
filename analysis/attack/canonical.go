package attack

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
)

// scatter sums the outer products of rows whose last value is 1.
type scatter struct {
	size int
	sums []float64
}

func newScatter(size int) *scatter { return &scatter{size, make([]float64, size*size)} }

func (s *scatter) add(rows []float32) {
	a, product := kernel.RowMajor(rows, len(rows)/s.size, s.size), make([]float32, len(s.sums))
	kernel.Mul(kernel.RowMajor(product, s.size, s.size), a.T(), a)
	for i, v := range product {
		s.sums[i] += float64(v)
	}
}

// gaussian is the mean and covariance of n rows.
type gaussian struct {
	n    float64
	mean []float64
	cov  [][]float64
}

func pool(parts ...*scatter) gaussian {
	size := parts[0].size
	sums := make([]float64, size*size)
	for _, part := range parts {
		floats.Add(sums, part.sums)
	}
	g := gaussian{n: sums[len(sums)-1], mean: sums[len(sums)-size:][:size-1]}
	floats.Scale(1/max(g.n, 1), sums)
	for i, mean := range g.mean {
		row := sums[i*size:][:size-1]
		floats.AddScaled(row, -mean, g.mean)
		g.cov = append(g.cov, row)
	}
	return g
}

// between returns the covariance of two combinations of the values from a and from b on.
func (g gaussian) between(a int, u []float64, b int, v []float64) (sum float64) {
	for i, w := range u {
		sum += w * floats.Dot(g.cov[a+i][b:][:len(v)], v)
	}
	return sum
}

// A triangle is the Cholesky factor L of a covariance. Its first rows are the factor of the first values.
type triangle [][]float64

// factor decomposes the covariance of n values starting at first, after raising each variance by
// the share ridge. A value that is constant, or follows from those before it, gets no weight.
func factor(cov [][]float64, first, n int, ridge float64) triangle {
	l := make(triangle, n)
	for i := range l {
		l[i] = append(l[:i].forward(cov[first+i][first:][:i]), 0)
		variance := cov[first+i][first+i]
		l[i][i] = math.Inf(1)
		if rest := variance*(1+ridge) - floats.Dot(l[i][:i], l[i][:i]); rest > 1e-5*variance && variance > 0 {
			l[i][i] = math.Sqrt(rest)
		}
	}
	return l
}

// forward returns L⁻¹b, which has unit covariance if b has the one factored.
func (l triangle) forward(b []float64) []float64 {
	x := make([]float64, len(b), len(b)+1)
	for i := range x {
		x[i] = (b[i] - floats.Dot(l[i][:i], x[:i])) / l[i][i]
	}
	return x
}

// backward returns L⁻ᵀb: the weights on the raw values that equal b on the whitened ones.
func (l triangle) backward(b []float64) []float64 {
	x := slices.Clone(b)
	for i := len(x) - 1; i >= 0; i-- {
		x[i] /= l[i][i]
		floats.AddScaled(x[:i], -x[i], l[i][:i])
	}
	return x
}

// A component is one direction in which a leak shows. In a trace whose value is v, the
// weighted sum of the observations, less offset, is expected[v] plus noise of variance 1.
type component struct {
	weights  []float64
	offset   float64
	expected *table
	signal   float64 // variance of expected
}

const mostComponents = 6

// fitComponents finds the combinations of observations that follow combinations of the leak's
// features most closely: their canonical correlations. That is the pooled Gaussian template
// of a linear leakage model, cut down to the directions that carry information.
//
// The rows of both Gaussians are the observations and then the features. How many of each to use,
// and how strong each component truly is, comes from the held-out rows, so the likelihoods are calibrated.
func fitComponents(l *leak, training, heldOut gaussian) (best []component) {
	observed := len(training.mean) - len(l.features)
	x := factor(training.cov, 0, observed, 1e-4+0.01*float64(observed)/training.n)
	f := factor(training.cov, observed, len(l.features), 0)
	// whitened is the covariance of whitened observations with whitened features.
	whitened := mat.NewDense(observed, len(l.features), nil)
	for j := range l.features {
		whitened.SetCol(j, x.forward(training.cov[observed+j][:observed]))
	}
	for i := range observed {
		whitened.SetRow(i, f.forward(whitened.RawRowView(i)))
	}

	most := 0.0
	choices := slices.Compact([]int{1, l.weights, len(l.features)})
	if !l.found {
		choices = choices[:1]
	}
	for _, features := range choices {
		for limit := 4; limit < 2*observed || limit == 4; limit *= 2 {
			used := min(limit, observed)
			if limit > 4 && float64(2*(used+features)) > training.n {
				break
			}
			var svd mat.SVD
			if !svd.Factorize(whitened.Slice(0, used, 0, features), mat.SVDThin) {
				continue
			}
			var left, right mat.Dense
			svd.UTo(&left)
			svd.VTo(&right)
			var components []component
			information := 0.0
			// Unrelated values give canonical correlations up to about this. A false component does harm:
			// under the one attacked key, the text's own leak passes for a leak of text xor key.
			chance := (math.Sqrt(float64(used)) + math.Sqrt(float64(features)) + 1.5) / math.Sqrt(training.n)
			for d, r := range svd.Values(nil)[:min(used, features, mostComponents)] {
				if r < chance && (d > 0 || best != nil) {
					break
				}
				a, b := x.backward(mat.Col(nil, d, &left)), f.backward(mat.Col(nil, d, &right))
				if c, nats := calibrate(l, a, b, training, heldOut); d == 0 || nats > 2/heldOut.n {
					components, information = append(components, c), information+nats
				}
			}
			// A larger model has to be clearly better.
			if best == nil || information > 1.02*most+1/heldOut.n {
				best, most = components, information
			}
		}
	}
	return best
}

// calibrate scales a pair of combinations by their held-out correlation, and returns the nats that a trace gives.
func calibrate(l *leak, a, b []float64, training, heldOut gaussian) (component, float64) {
	observed := len(training.mean) - len(l.features)
	spreadA := math.Sqrt(max(heldOut.between(0, a, 0, a), 1e-12))
	spreadB := math.Sqrt(max(heldOut.between(observed, b, observed, b), 1e-12))
	r := min(heldOut.between(observed, b, 0, a)/(spreadA*spreadB), 0.995)
	if !l.found {
		r -= 1 / math.Sqrt(heldOut.n) // it is likelier than not that nothing is there
	}
	r = max(r, 0.01)
	noise := math.Sqrt(1 - r*r)
	floats.Scale(1/(spreadA*noise), a)
	floats.Scale(r/(spreadB*noise), b)
	c := component{weights: a, offset: floats.Dot(a, training.mean[:len(a)]), signal: r * r / (1 - r*r), expected: new(table)}
	level := float32(floats.Dot(b, training.mean[observed:][:len(b)]))
	for x := range c.expected {
		c.expected[x] = -level
	}
	for j, w := range b {
		kernel.AddScaledTable(c.expected, l.features[j], float32(w))
	}
	return c, -math.Log(noise)
}
