package attack

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/leakloop/leakloop/analysis/nn"
	"github.com/leakloop/leakloop/capture"
)

// mlp trains a perceptron for each byte on the samples at which it leaks.
func (p *panel) mlp(ctx context.Context) ([]variant, error) {
	return p.classify(ctx, learner{
		name: "a perceptron on the samples that leak", bothSides: true,
		inputs: func(l *leak) []int { return l.samples },
		train:  trainPanelNetwork(nn.Dense(48), nn.SELU(), nn.Dense(24), nn.SELU()),
	})
}

// cnn trains a convolutional network for each byte on whole stretches of the
// trace around its leaks, so that it can follow what the alignment left moving.
func (p *panel) cnn(ctx context.Context) ([]variant, error) {
	if err := p.align(ctx); err != nil {
		return nil, err
	}
	const stretches, stretchCycles = 4, 24
	samples, cycle := len(p.realigned.centre), p.attack.samplesPerCycle()
	// Past 4 samples a cycle there is nothing more to see.
	thin := max(1, cycle/4)
	reach := min(stretchCycles*max(cycle, 4), samples)
	return p.classify(ctx, learner{
		name: "convolutions around the leaks", bothSides: true,
		inputs: func(l *leak) (inputs []int) {
			var starts []int
			for _, peak := range l.peaks {
				covered := slices.ContainsFunc(starts, func(start int) bool { return start <= peak && peak < start+reach })
				if !covered && len(starts) < stretches {
					starts = append(starts, min(max(peak-reach/2, 0), samples-reach))
				}
			}
			for _, start := range starts {
				for s := start; s < start+reach; s += thin {
					inputs = append(inputs, s)
				}
			}
			// The layers need a few values to pool.
			return slices.Repeat(inputs, 1+7/len(inputs))
		},
		train: trainPanelNetwork(nn.Conv(8, 8, 2), nn.BatchNorm(), nn.SELU(), nn.AvgPool(2), nn.Dense(24), nn.SELU()),
	})
}

// trainPanelNetwork trains with AdamW until the held-out loss stops falling, halves the rate,
// goes on from the best weights so far, and stops at the third such stall.
func trainPanelNetwork(layers ...nn.Layer) func(context.Context, examples, examples, capture.Seed) (func([]float32) []float32, error) {
	const batch, mostEpochs, stalls = 64, 150, 3
	return func(ctx context.Context, training, heldOut examples, seed capture.Seed) (func([]float32) []float32, error) {
		net := nn.New(nn.Config{Inputs: training.width, Batch: batch, Seed: seed}, append(slices.Clone(layers), nn.Dense(training.heads*weightClasses))...)
		// The outputs are log-likelihoods: the known share of each weight is added before the softmax.
		priors := logPriors(byteTable(func(x byte) byte { return byte(weight(x)) }), weightClasses)
		t := trainer{net, nn.NewAdam(len(net.Weights), 4e-3, 0.3), batch, priors, seed.Derive("order", 0).Rand()}
		patience := max(3, 64*batch/training.len()) // epochs, of 64 steps in all at least
		best, least := slices.Clone(net.State), math.Inf(1)
		for epoch, waited, stalled := 0, 0, 0; epoch < mostEpochs && stalled < stalls; epoch++ {
			if err := t.epoch(ctx, training); err != nil {
				return nil, err
			}
			logits := t.predict(heldOut.rows, heldOut.width)
			t.addPriors(logits)
			if loss := nn.CrossEntropy(make([]float32, len(logits)), logits, heldOut.labels); loss < least-1e-3 {
				least, waited = loss, 0
				copy(best, net.State)
			} else if waited++; waited == patience {
				waited, stalled, t.optimizer.Rate = 0, stalled+1, t.optimizer.Rate/2
				copy(net.State, best)
			}
		}
		copy(net.State, best)
		return func(rows []float32) []float32 { return t.predict(rows, training.width) }, nil
	}
}

// trainer descends the cross-entropy of a network.
type trainer struct {
	net       *nn.Network
	optimizer *nn.Optimizer
	batch     int
	priors    []float32 // added to the outputs of each head, if not nil
	random    *rand.Rand
}

func (t *trainer) addPriors(logits []float32) {
	for i := 0; t.priors != nil && i < len(logits); i++ {
		logits[i] += t.priors[i%len(t.priors)]
	}
}

// epoch passes once over the examples, in random order.
func (t *trainer) epoch(ctx context.Context, e examples) error {
	rows, labels := make([]float32, 0, t.batch*e.width), make([]byte, 0, t.batch*e.heads)
	logits, gradient := make([]float32, 0, t.batch*t.net.Outputs), make([]float32, t.batch*t.net.Outputs)
	for batch := range slices.Chunk(t.random.Perm(e.len()), t.batch) {
		if err := ctx.Err(); err != nil {
			return err
		}
		// A last batch of a few rows would throw the weights and the normalization about.
		if 4*len(batch) < min(t.batch, e.len()) {
			break
		}
		rows, labels = rows[:0], labels[:0]
		for _, i := range batch {
			one := e.slice(i, i+1)
			rows, labels = append(rows, one.rows...), append(labels, one.labels...)
		}
		logits = append(logits[:0], t.net.Forward(rows, nn.Train)...)
		t.addPriors(logits)
		nn.CrossEntropy(gradient[:len(logits)], logits, labels)
		t.net.Backward(gradient[:len(logits)], nn.Weights)
		t.optimizer.Step(t.net.Weights, t.net.Gradient)
	}
	return nil
}

// predict returns the network's outputs for any number of rows.
func (t *trainer) predict(rows []float32, width int) []float32 {
	outputs := make([]float32, 0, len(rows)/width*t.net.Outputs)
	for batch := range slices.Chunk(rows, t.batch*width) {
		outputs = append(outputs, t.net.Forward(batch, nn.Infer)...)
	}
	return outputs
}
