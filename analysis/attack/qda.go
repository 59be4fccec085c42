package attack

import (
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
)

// qda is the template attack with a Gaussian of its own for each Hamming weight.
func (p *panel) qda(ctx context.Context) ([]variant, error) {
	return p.classify(ctx, learner{name: "a covariance for each weight", inputs: func(l *leak) []int { return l.primarySamples }, train: trainQDA})
}

// trainQDA shrinks each class toward a common model, the more the fewer traces it has: its mean toward
// the straight line through all weights, and its covariance toward the pooled one.
func trainQDA(_ context.Context, training, heldOut examples, _ capture.Seed) (func([]float32) []float32, error) {
	width := training.width
	classes := make([]*scatter, weightClasses)
	for class := range classes {
		// Each row is the inputs, the weight and 1.
		var rows []float32
		for _, e := range []examples{training, heldOut} {
			for i, label := range e.labels {
				if int(label) == class {
					rows = append(append(rows, e.rows[i*width:][:width]...), float32(class), 1)
				}
			}
		}
		classes[class] = newScatter(width + 2)
		classes[class].add(rows)
	}
	all := pool(classes...)
	slope := slices.Clone(all.cov[width][:width])
	floats.Scale(1/max(all.cov[width][width], 1e-9), slope)

	means, whiteners, volumes := make([][]float32, weightClasses), make([][]float32, weightClasses), make([]float32, weightClasses)
	for class := range classes {
		own := pool(classes[class])
		trustMean, trustCov := own.n/(own.n+float64(2*width)), own.n/(own.n+float64(width*width))
		for i := range width {
			onLine := all.mean[i] + slope[i]*(float64(class)-all.mean[width])
			means[class] = append(means[class], float32(trustMean*own.mean[i]+(1-trustMean)*onLine))
			for j := range width {
				own.cov[i][j] = trustCov*own.cov[i][j] + (1-trustCov)*(all.cov[i][j]-slope[i]*all.cov[width][j])
			}
			own.cov[i][i] += 1e-3 + 0.02*float64(width)/all.n
		}
		l := factor(own.cov, 0, width, 0)
		for i := range width {
			unit := make([]float64, width)
			unit[i] = 1
			for _, v := range l.forward(unit) {
				whiteners[class] = append(whiteners[class], float32(v))
			}
			volumes[class] += float32(math.Log(l[i][i]))
		}
	}
	return func(rows []float32) []float32 {
		n := len(rows) / width
		logs, white, centre := make([]float32, n*weightClasses), make([]float32, len(rows)), make([]float32, width)
		for class := range classes {
			whitener := kernel.RowMajor(whiteners[class], width, width)
			kernel.Mul(kernel.RowMajor(white, n, width), kernel.RowMajor(rows, n, width), whitener)
			kernel.Mul(kernel.RowMajor(centre, 1, width), kernel.RowMajor(means[class], 1, width), whitener)
			for i := range n {
				var distance float32
				for k, v := range white[i*width:][:width] {
					distance += (v - centre[k]) * (v - centre[k])
				}
				logs[i*weightClasses+class] = -distance/2 - volumes[class]
			}
		}
		return logs
	}, nil
}
