package attack

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/analysis/stats"
)

// A component is one direction in which a leak shows. In a trace whose value is v, the
// weighted sum of the observations, less offset, is expected[v] plus noise of variance 1.
type component struct {
	weights  []float64
	offset   float64
	expected *table
	// prediction is the same, for a byteLeak.
	prediction *stats.Prediction
	signal     float64 // variance of expected
}

const mostComponents = 6

// fitComponents finds the combinations of observations that follow combinations of the leak's
// features most closely: their canonical correlations. That is the pooled Gaussian template
// of a linear leakage model, cut down to the directions that carry information.
//
// The rows of both Gaussians are the observations and then the features. How many of each to use,
// and how strong each component truly is, comes from the held-out rows, so the likelihoods are calibrated.
func fitComponents(l *leak, training, heldOut model.Gaussian) (best []component) {
	observed := len(training.Mean) - len(l.features)
	x := model.Factor(training.Cov, 0, observed, 1e-4+0.01*float64(observed)/training.N)
	f := model.Factor(training.Cov, observed, len(l.features), 0)
	whitened := training.Whiten(0, x, observed, f)

	most := 0.0
	choices := slices.Compact([]int{1, l.weights, len(l.features)})
	if !l.found {
		choices = choices[:1]
	}
	for _, features := range choices {
		for limit := 4; limit < 2*observed || limit == 4; limit *= 2 {
			used := min(limit, observed)
			if limit > 4 && float64(2*(used+features)) > training.N {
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
			chance := (math.Sqrt(float64(used)) + math.Sqrt(float64(features)) + 1.5) / math.Sqrt(training.N)
			for d, r := range svd.Values(nil)[:min(used, features, mostComponents)] {
				if r < chance && (d > 0 || best != nil) {
					break
				}
				a, b := x.Backward(mat.Col(nil, d, &left)), f.Backward(mat.Col(nil, d, &right))
				if c, nats := calibrate(l, a, b, training, heldOut); d == 0 || nats > 2/heldOut.N {
					components, information = append(components, c), information+nats
				}
			}
			// A larger model has to be clearly better.
			if best == nil || information > 1.02*most+1/heldOut.N {
				best, most = components, information
			}
		}
	}
	for i := 0; l.kind == byteLeak && i < len(best); i++ {
		best[i].prediction = stats.NewPrediction(best[i].expected)
	}
	return best
}

// calibrate scales a pair of combinations by their held-out correlation, and returns the nats that a trace gives.
func calibrate(l *leak, a, b []float64, training, heldOut model.Gaussian) (component, float64) {
	observed := len(training.Mean) - len(l.features)
	spreadA := math.Sqrt(max(heldOut.Between(0, a, 0, a), 1e-12))
	spreadB := math.Sqrt(max(heldOut.Between(observed, b, observed, b), 1e-12))
	r := min(heldOut.Between(observed, b, 0, a)/(spreadA*spreadB), 0.995)
	if !l.found {
		r -= 1 / math.Sqrt(heldOut.N) // it is likelier than not that nothing is there
	}
	r = max(r, 0.01)
	noise := math.Sqrt(1 - r*r)
	floats.Scale(1/(spreadA*noise), a)
	floats.Scale(r/(spreadB*noise), b)
	c := component{
		weights: a, offset: floats.Dot(a, training.Mean[:len(a)]), signal: r * r / (1 - r*r), expected: new(table),
	}
	level := float32(floats.Dot(b, training.Mean[observed:][:len(b)]))
	for x := range c.expected {
		c.expected[x] = -level
	}
	for j, w := range b {
		kernel.AddScaledTable(c.expected, l.features[j], float32(w))
	}
	return c, -math.Log(noise)
}
