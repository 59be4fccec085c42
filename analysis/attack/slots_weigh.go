package attack

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
)

const (
	// mostDirections bounds the directions in which key guesses are told apart.
	mostDirections = 6
	// negligible is how far, in nats, a slot's best case may fall below another's before it is passed over.
	negligible = 9
	// outlier is the share of passes that the model is allowed to get wholly wrong, so that one cannot veto a guess.
	outlier = 1e-3
)

// slotWeigher turns a loop's slots into evidence on one byte of each pass. The
// pass's other bytes count as noise. It works in coordinates where the noise is
// the unit Gaussian and the guess moves only the first few.
type slotWeigher struct {
	*slotModel
	row        int
	rotate     kernel.Matrix // from whitened observations to those coordinates
	directions int
	// The expected observation is the sum of three parts, each by pass: a row for each
	// text byte, and for each direction a table by the guess and one by its sum with the text.
	byText       []kernel.Matrix
	byKey, bySum [][]table
}

// newSlotWeigher prepares a model for one row. With keyAlone the
// text counts as unknown too, which leaves the leak of the key byte itself.
func newSlotWeigher(m *slotModel, row int, keyAlone bool) *slotWeigher {
	t, width := m.target, m.data.width()
	effect := product(t.orthonormal.T(), m.effect) // of the features as they are
	only := func(keep func(f slotFeature) bool) *mat.Dense {
		part := mat.DenseCopyOf(effect)
		part.Apply(func(i, _ int, v float64) float64 {
			if keep(t.features[i]) {
				return v
			}
			return 0
		}, part)
		return part
	}
	means := t.second.RowView(0)
	covariance := plus(t.second, -1, product(means, means.T()))
	isUnknown := func(f slotFeature) bool {
		return f.origin == ofColumn || f.origin != ofAddress && f.row != row || keyAlone && f.varies()
	}
	unknown := only(isUnknown)
	guessed := only(func(f slotFeature) bool { return (f.origin == ofKey || f.origin == ofSum) && !isUnknown(f) })
	toUnit := whitener(plus(m.noise, 1, product(unknown.T(), covariance, unknown)))
	strengths, vectors := eigen(product(toUnit, guessed.T(), covariance, guessed, toUnit.T()))
	w, rotate := &slotWeigher{slotModel: m, row: row}, mat.NewDense(width, width, nil)
	for d := range width {
		rotate.SetCol(d, mat.Col(nil, width-1-d, vectors))
		if d < mostDirections && strengths[width-1-d] > max(1e-3, 0.01*strengths[width-1]) {
			w.directions++
		}
	}
	rotate = product(toUnit.T(), rotate)
	w.rotate = narrow(rotate)

	// What the guess cannot move, and what is unknown, enters by its mean.
	known := product(plus(effect, -1, unknown), rotate)
	offset, guessedMean := product(means.T(), unknown, rotate), product(means.T(), guessed, rotate)
	for d := w.directions; d < width; d++ {
		offset.Set(0, d, offset.At(0, d)+guessedMean.At(0, d))
	}
	for pass := range t.passes() {
		byText, byKey, bySum := newMatrix(256, width), make([]table, w.directions), make([]table, w.directions)
		for text := range slices.Chunk(byText.Data, width) {
			copy(text, narrow(offset).Data)
		}
		for i, f := range t.features {
			on := narrow(known.RowView(i)).Data
			switch f.origin {
			case ofAddress, ofText:
				kernel.MulInto(byText, kernel.RowMajor(f.by[pass][:], 256, 1), kernel.RowMajor(on, 1, width))
			case ofKey:
				for d := range byKey {
					kernel.AddScaledTable(&byKey[d], f.by[pass], on[d])
				}
			case ofSum:
				for d := range bySum {
					kernel.AddScaledTable(&bySum[d], f.by[pass], on[d])
				}
			}
		}
		w.byText, w.byKey, w.bySum = append(w.byText, byText), append(w.byKey, byKey), append(w.bySum, bySum)
	}
	return w
}

// weighing is one goroutine's scratch space.
type weighing struct {
	raw, whitened, rotated, slots, guesses, turned, ratios, ones, own, bound []float32
}

// observe returns the whitened slots of a trace's frames. They last until the next call.
func (d *slotData) observe(s *weighing, frames []float32) kernel.Matrix {
	d.copyOut(sized(&s.raw, len(d.mean)), frames)
	kernel.AddScaled(s.raw, s.raw, d.mean, -1)
	z := kernel.RowMajor(sized(&s.whitened, len(d.mean)), d.slots, d.width())
	kernel.Mul(z, kernel.RowMajor(s.raw, d.slots, d.width()), d.whiten)
	return z
}

// weigh multiplies likelihood[position] by the evidence of one trace's whitened slots. For
// each guess that is the mean over slots of: the density if the slot is this pass, over that if it is not.
func (w *slotWeigher) weigh(s *weighing, z kernel.Matrix, text *[16]byte, wanted *[16]bool, likelihood *[16]table) {
	width, k, passes := z.Cols, w.directions, w.target.passes()
	y := kernel.RowMajor(sized(&s.rotated, len(z.Data)), z.Rows, width)
	kernel.Mul(y, z, w.rotate)
	own, bound, ones := sized(&s.own, z.Rows), sized(&s.bound, z.Rows), sized(&s.ones, z.Rows)
	for slot := range own {
		own[slot], ones[slot] = 0.5*squaredLength(z.Data[slot*width:][:width]), 1
	}
	for pass, positions := range w.target.positions {
		position := positions[w.row]
		if !wanted[position] {
			continue
		}
		// The exponents are the product of a row for each slot and a column for each guess.
		guesses := sized(&s.guesses, (k+2)*256)
		constant, penalty := (*table)(guesses[k*256:]), (*table)(guesses[(k+1)*256:])
		clear(penalty[:])
		for d := range k {
			expected, bySum, t := (*table)(guesses[d*256:]), &w.bySum[pass][d], text[position]
			for guess := range expected {
				expected[guess] = bySum[byte(guess)^t]
			}
			kernel.AddScaledTable(expected, &w.byKey[pass][d], 1)
			kernel.AddTableProduct(penalty, expected, expected)
		}
		for guess := range constant {
			constant[guess] = 1
		}
		base, top := w.byText[pass].Data[int(text[position])*width:][:width], float32(-math.MaxFloat32)
		for slot := range bound {
			misfit, seen := float32(0), y.Data[slot*width:][:width]
			for d := k; d < width; d++ {
				misfit += (seen[d] - base[d]) * (seen[d] - base[d])
			}
			if bound[slot] = own[slot] + w.logPrior[slot*passes+pass] - 0.5*misfit; bound[slot] > top {
				top = bound[slot]
			}
		}
		rows := sized(&s.slots, z.Rows*(k+2))[:0]
		for slot, best := range bound {
			if best > top-negligible {
				for d := range k {
					rows = append(rows, y.Data[slot*width+d]-base[d])
				}
				rows = append(rows, best-top-0.5*squaredLength(rows[len(rows)-k:]), -0.5)
			}
		}
		kept := len(rows) / (k + 2)
		ratios := kernel.RowMajor(sized(&s.ratios, kept*256), kept, 256)
		kernel.Mul(ratios, kernel.RowMajor(rows, kept, k+2), kernel.RowMajor(guesses, k+2, 256))
		kernel.Exp(ratios.Data, ratios.Data)
		var sum table
		kernel.Mul(kernel.RowMajor(sum[:], 1, 256), kernel.RowMajor(ones, 1, kept), ratios)
		total := float32(0)
		for _, v := range &sum {
			total += v
		}
		for guess, v := range &sum {
			likelihood[position][guess] *= v*(256/total) + outlier
		}
	}
}
