package attack

import (
	"context"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/attack/train"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/capture"
)

// qda is the template attack with a Gaussian of its own for each Hamming weight.
func qda(searches ...*leakSearch) classifier {
	return classifier{
		name: QDA, method: "a covariance for each weight", searches: searches, fit: fitQDA,
		inputs: func(_ source, l *leak) []int { return l.primaryColumns },
	}
}

// fitQDA shrinks each class toward a common model, the more the fewer traces it has: its mean toward
// the straight line through all weights, and its covariance toward the pooled one.
func fitQDA(_ context.Context, training, heldOut train.Examples, _ capture.Seed) (predictor, error) {
	width := training.Width
	var rows [weightClasses][]float32 // each is the inputs and then the weight
	for _, e := range []train.Examples{training, heldOut} {
		for i, label := range e.Labels {
			rows[label] = append(append(rows[label], e.Slice(i, i+1).Rows...), float32(label))
		}
	}
	scatters := make([]*model.Scatter, weightClasses)
	for class := range scatters {
		scatters[class] = model.NewScatter(width + 1)
		scatters[class].Consume(rows[class])
	}
	all := model.Pool(scatters...)
	slope := slices.Clone(all.Cov[width][:width])
	floats.Scale(1/max(all.Cov[width][width], 1e-9), slope)

	classes := make([]model.Gaussian, weightClasses)
	for class := range classes {
		own := model.Pool(scatters[class])
		trustMean, trustCov := own.N/(own.N+float64(2*width)), own.N/(own.N+float64(width*width))
		for i := range width {
			onLine := all.Mean[i] + slope[i]*(float64(class)-all.Mean[width])
			own.Mean[i] = trustMean*own.Mean[i] + (1-trustMean)*onLine
			for j := range width {
				own.Cov[i][j] = trustCov*own.Cov[i][j] + (1-trustCov)*(all.Cov[i][j]-slope[i]*all.Cov[width][j])
			}
			own.Cov[i][i] += 1e-3 + 0.02*float64(width)/all.N
		}
		own.Mean = own.Mean[:width]
		classes[class] = own
	}
	return model.QDA(classes, 0).LogLikelihoods, nil
}
