package attack

import (
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
)

// slotModel says how the real pass of a byte or column looks. Its observation is Gaussian
// about a linear function of its features; that of any other slot is the unit Gaussian.
//
// Nobody tells the attacker which slot was real in the profiling traces either, so the model
// is fitted by expectation-maximisation: weigh each slot by how well it fits, then refit.
type slotModel struct {
	data   *slotData
	target *slotTarget
	effect *mat.Dense // of each orthonormal feature on each dimension
	noise  *mat.Dense // covariance of the rest
	// logPrior is by slot and pass. It stays flat under a fair shuffle, and finds the order of a loop that has one.
	logPrior []float32
	// gain is the mean log-likelihood ratio of a pass, in nats: what one trace tells of its data.
	gain float64
}

const (
	// An effect within this many standard errors of zero is dropped, and a larger one shrunk.
	// Details are many and mostly absent, so they need more.
	effectThreshold, detailThreshold = 2.5, 3.3
	// roughNoise keeps one early, rough step from making the model sure of the wrong slots.
	roughNoise = 0.1
	leastNoise = 1e-3
)

func newSlotModel(data *slotData, target *slotTarget) *slotModel {
	return &slotModel{
		data: data, target: target, noise: unitMatrix(data.width()),
		effect:   mat.NewDense(len(target.features), data.width(), nil),
		logPrior: slices.Repeat([]float32{-float32(math.Log(float64(data.slots)))}, data.slots*target.passes()),
	}
}

// expectations are sums over traces and passes, with each slot weighed by its chance of being the pass.
type expectations struct {
	cross, squares kernel.Matrix // residual by feature, and by itself
	crossSquares   []float32     // of each trace's part in cross
	examples       float64
	weights        []float32 // by slot and pass
	// purity sums the squared weights: the share of a labelled example that a pass is worth.
	purity, gain float64
}

func (e *expectations) slotsKnown() bool { return e.purity > 0.9*e.examples }

// expect sums over the first n profiling traces, whose features are as given.
func (m *slotModel) expect(n int, featuresOf func(trace int) kernel.Matrix) *expectations {
	slots, width, passes := m.data.slots, m.data.width(), m.target.passes()
	e := &expectations{
		cross: newMatrix(len(m.target.features), width), squares: newMatrix(width, width),
		weights: make([]float32, slots*passes),
	}
	e.examples = float64(n * passes)
	e.crossSquares = make([]float32, len(e.cross.Data))
	toUnit := whitener(m.noise)
	logScale := float32(0)
	for d := range width {
		logScale += float32(math.Log(toUnit.At(d, d)))
	}
	effect, unitEffect, unit := narrow(m.effect), narrow(product(toUnit, m.effect.T())), narrow(toUnit.T())
	var (
		mean, seen, step = newMatrix(passes, width), newMatrix(passes, width), newMatrix(passes, width)
		unitMean         = newMatrix(width, passes)
		scratch, weight  = newMatrix(slots, width), newMatrix(slots, passes)
		pull             = newMatrix(len(m.target.features), width)
		byPass, top, sum = make([]float32, passes), make([]float32, passes), make([]float32, passes)
	)
	for trace := range n {
		z, features := m.data.in(trace), featuresOf(trace)
		kernel.Mul(scratch, z, unit)
		kernel.Mul(unitMean, unitEffect, features)
		kernel.Mul(weight, scratch, unitMean)
		for pass := range passes {
			byPass[pass], top[pass], sum[pass] = logScale, -math.MaxFloat32, 0
			for d := range width {
				byPass[pass] -= 0.5 * unitMean.Data[d*passes+pass] * unitMean.Data[d*passes+pass]
			}
		}
		for slot := range slots {
			own := 0.5 * (squaredLength(z.Data[slot*width:][:width]) - squaredLength(scratch.Data[slot*width:][:width]))
			row, prior := weight.Data[slot*passes:][:passes], m.logPrior[slot*passes:][:passes]
			for pass := range row {
				if row[pass] += own + prior[pass]; row[pass] > top[pass] {
					top[pass] = row[pass]
				}
			}
		}
		for row := range slices.Chunk(weight.Data, passes) {
			for pass := range row {
				row[pass] = max(row[pass]-top[pass], -20)
			}
		}
		kernel.Exp(weight.Data, weight.Data)
		for row := range slices.Chunk(weight.Data, passes) {
			kernel.AddScaled(sum, sum, row, 1)
		}
		for pass := range sum {
			e.gain += float64(byPass[pass]+top[pass]) + math.Log(float64(sum[pass]))
			sum[pass] = 1 / sum[pass]
		}
		for slot := range slots {
			row, total := weight.Data[slot*passes:][:passes], float32(0)
			for pass := range row {
				row[pass] *= sum[pass]
				total += row[pass]
			}
			kernel.Scale(scratch.Data[slot*width:][:width], z.Data[slot*width:][:width], total)
		}
		e.purity += float64(squaredLength(weight.Data))
		kernel.AddScaled(e.weights, e.weights, weight.Data, 1)

		// With G the weighted observation and M its expectation, the squared residual is Σ w z z' - G M' - M (G - M)'.
		kernel.Mul(mean, features.T(), effect)
		kernel.Mul(seen, weight.T(), z)
		kernel.AddScaled(step.Data, seen.Data, mean.Data, -1)
		kernel.Mul(pull, features, step)
		kernel.AddScaled(e.cross.Data, e.cross.Data, pull.Data, 1)
		kernel.MulAdd(e.crossSquares, pull.Data, pull.Data, e.crossSquares)
		kernel.MulInto(e.squares, z.T(), scratch)
		kernel.Scale(mean.Data, mean.Data, -1)
		kernel.MulInto(e.squares, seen.T(), mean)
		kernel.MulInto(e.squares, mean.T(), step)
	}
	return e
}

func squaredLength(v []float32) float32 { return kernel.Dot(v, v) }

// trained returns the model fitted to the first n profiling traces.
//
// Left to itself, EM would sort the slots into clusters and call those addresses, rightly or not.
// So the slots are first weighed by text and data alone, which no decoy shares. What else the
// slots so chosen have in common is then the leak of the address and the key, and stays fixed.
func (m *slotModel) trained(ctx context.Context, n int) *slotModel {
	e := m.expect(n, m.target.in)
	// A step that overshoots is halved, and then given up.
	step := func(next *slotModel) {
		for try := 0; try < 3 && ctx.Err() == nil; try++ {
			if after := next.expect(n, m.target.in); after.gain > e.gain {
				m, e = next, after
				return
			}
			next.effect, next.noise = halfway(m.effect, next.effect), halfway(m.noise, next.noise)
		}
	}
	core := func(f slotFeature) bool { return f.varies() && !f.detail }
	step(m.refitted(e, core))
	step(m.refitted(e, core))
	step(m.refitted(e, slotFeature.varies))
	if e.slotsKnown() {
		step(m.refitted(e, func(slotFeature) bool { return true }).withNoise(e))
	} else {
		step(m.completed(e, m.expect(n, m.target.mislabelled(n))))
	}
	step(m.refitted(e, slotFeature.varies).withNoise(e))
	trained := m.refitted(e, func(slotFeature) bool { return false }).withNoise(e)
	trained.gain = e.gain / e.examples
	return trained
}

func halfway(a, b *mat.Dense) *mat.Dense { return plus(a, 0.5, plus(b, -1, a)) }

// withNoise gives m the noise that was measured, which is a plain EM step.
func (m *slotModel) withNoise(e *expectations) *slotModel {
	m.noise = mapSpectrum(widen(e.squares, 1/e.examples), func(v float64) float64 { return max(v, leastNoise) })
	return m
}

// shrunk drops an effect that chance explains, and pulls one that it nearly does towards zero.
func shrunk(effect, variance float64, detail bool) float64 {
	threshold := effectThreshold
	if detail {
		threshold = detailThreshold
	}
	if limit := threshold * threshold * variance; effect*effect > limit {
		return effect - limit*limit/(effect*effect*effect)
	}
	return 0
}

// refitted returns the model after one step on the effects of some features.
//
// A plain EM step moves only as far as the slots are already told apart, which among a hundred
// decoys is next to nothing. Dividing it by the purity makes it a Newton step: from the empty
// model that is the method of moments, and with every slot known it is least squares.
func (m *slotModel) refitted(e *expectations, chosen func(slotFeature) bool) *slotModel {
	next := *m
	next.effect = mat.DenseCopyOf(m.effect)
	for i, f := range m.target.features {
		for d := contextFrames; d < m.data.width() && chosen(f); d++ {
			effect := m.effect.At(i, d) + float64(e.cross.Data[i*e.cross.Cols+d])/e.purity
			next.effect.Set(i, d, shrunk(effect, float64(e.crossSquares[i*e.cross.Cols+d])/(e.purity*e.purity),
				f.detail))
		}
	}
	next.noise = impliedNoise(next.effect)
	next.logPrior = make([]float32, len(m.logPrior))
	for i, w := range e.weights {
		total := e.examples/float64(m.target.passes()) + float64(m.data.slots)
		next.logPrior[i] = float32(math.Log((float64(w) + 1) / total))
	}
	return &next
}

// impliedNoise is the covariance of all slots, less what the features explain.
func impliedNoise(effect *mat.Dense) *mat.Dense {
	_, width := effect.Dims()
	return mapSpectrum(plus(unitMatrix(width), -1, product(effect.T(), effect)), func(v float64) float64 {
		return max(v, roughNoise)
	})
}

// completed adds the effects of the address and the key. Decoys have
// those features too, so what counts is the excess over a control that was given the wrong texts.
func (m *slotModel) completed(e, control *expectations) *slotModel {
	next, width := m.refitted(e, slotFeature.varies), m.data.width()
	excess := max(e.purity-e.examples/float64(m.data.slots), 1)
	for i, f := range m.target.features {
		for d := contextFrames; d < width && !f.varies(); d++ {
			next.effect.Set(i, d, shrunk(float64(e.cross.Data[i*width+d]-control.cross.Data[i*width+d])/excess,
				2/excess, f.detail))
		}
	}
	// The measured noise corrects the implied one only in the directions where it differs
	// by more than chance, and a known pass can vary no more than an unknown one.
	implied := impliedNoise(next.effect)
	root := mapSpectrum(implied, math.Sqrt)
	inverseRoot := mapSpectrum(implied, func(v float64) float64 { return 1 / math.Sqrt(v) })
	moved := plus(next.effect, -1, m.effect)
	measured := plus(plus(m.noise, e.examples/e.purity, plus(widen(e.squares, 1/e.examples), -1, m.noise)), -1,
		product(moved.T(), moved))
	chance := 2.5 * math.Sqrt(float64(width)/excess)
	corrected := product(root, mapSpectrum(product(inverseRoot, measured, inverseRoot), func(v float64) float64 {
		if math.Abs(v-1) < chance {
			return 1
		}
		return max(v, 0.5)
	}), root)
	next.noise = mapSpectrum(corrected, func(v float64) float64 { return min(v, 1) })
	return next
}

// leaksKey reports whether the model has any effect of the key byte itself.
func (m *slotModel) leaksKey() bool {
	for i, f := range m.target.features {
		if f.origin == ofKey && mat.Norm(m.effect.RowView(i), 2) > 0 {
			return true
		}
	}
	return false
}
