package attack

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// passWeigher gives the likelihood of a loop over columns for each set of known rows.
// The features that depend on any other row count as Gaussian noise.
type passWeigher struct {
	*slotModel
	known [allRows + 1]struct {
		// toUnit makes that noise the unit Gaussian, and effect takes the features to the same coordinates.
		toUnit, effect kernel.Matrix
		logScale       float64
	}
}

// rows returns the set of rows whose key byte the feature depends on.
func (f slotFeature) rows() (rows int) {
	if f.origin == ofKey || f.origin == ofSum {
		return 1 << f.row
	}
	for row := 0; row < 4 && f.origin == ofColumn; row++ {
		var column [4]byte
		if column[row] = 1; f.mix(column) != 0 { // every mix is linear
			rows |= 1 << row
		}
	}
	return rows
}

func newPassWeigher(m *slotModel) *passWeigher {
	t, w := m.target, &passWeigher{slotModel: m}
	effect, means := product(t.orthonormal.T(), m.effect), t.second.RowView(0)
	covariance := plus(t.second, -1, product(means, means.T()))
	for rows := range w.known {
		unknown := mat.DenseCopyOf(effect)
		for i, f := range t.features {
			if f.rows()&^rows == 0 {
				clear(unknown.RawRowView(i))
			}
		}
		// What is unknown enters by its mean, through the first feature, which is 1.
		known := plus(effect, -1, unknown)
		floats.Add(known.RawRowView(0), product(means.T(), unknown).RawRowView(0))
		toUnit := whitener(plus(m.noise, 1, product(unknown.T(), covariance, unknown)))
		w.known[rows].toUnit, w.known[rows].effect = narrow(toUnit.T()), narrow(product(known, toUnit.T()))
		for d := range m.data.width() {
			w.known[rows].logScale += math.Log(toUnit.At(d, d))
		}
	}
	return w
}

// weigh adds the log-likelihoods of one trace's whitened slots, against that with no row known.
func (w *passWeigher) weigh(s *weighing, z kernel.Matrix, text, key *aes.Block, into *[4][allRows + 1]float64) {
	features, expected := newMatrix(len(w.target.features), 4), newMatrix(4, z.Cols)
	w.target.compute(features, text, key)
	y, bySlot := kernel.RowMajor(sized(&s.rotated, len(z.Data)), z.Rows, z.Cols), make([]float64, z.Rows)
	var blind [4]float64
	for rows, known := range w.known {
		kernel.Mul(y, z, known.toUnit)
		kernel.Mul(expected, features.T(), known.effect)
		for column := range into {
			for slot := range bySlot {
				misfit := sized(&s.slots, z.Cols)
				kernel.AddScaled(misfit, y.Data[slot*z.Cols:][:z.Cols], expected.Data[column*z.Cols:][:z.Cols], -1)
				explained := squaredLength(z.Data[slot*z.Cols:][:z.Cols]) - squaredLength(misfit)
				bySlot[slot] = float64(w.logPrior[4*slot+column] + 0.5*explained)
			}
			nats := known.logScale + floats.LogSumExp(bySlot)
			if rows == 0 {
				blind[column] = nats
			}
			into[column][rows] += floats.LogSumExp([]float64{nats - blind[column], math.Log(outlier)})
		}
	}
}

// weighInner returns columnTrace.inner for one trace's frames. The search is granted the weight of each byte of
// the next round key, which leaks in every trace, so its guesses at such a byte are those of the true weight.
func weighInner(s *weighing, loops []loopWeighers, frames []float32, text, key *aes.Block) (nats [16][]float64) {
	// A byte's cases are every text under the true key byte, and then the true text under each guess.
	var cases [16][]innerCase
	var sums [16][]float32
	for i := range cases {
		cases[i] = make([]innerCase, 256, 256+70)
		for x := range 256 {
			cases[i][x] = innerCase{byte(x), byte(x) ^ key[i]}
			if weight(byte(x)) == weight(key[i]) {
				cases[i] = append(cases[i], innerCase{text[i], text[i] ^ byte(x)})
			}
		}
		sums[i] = make([]float32, len(cases[i]))
	}
	for _, l := range loops {
		z := l.observe(s, frames)
		for _, w := range l.rows {
			y := kernel.RowMajor(sized(&s.rotated, len(z.Data)), z.Rows, z.Cols)
			kernel.Mul(y, z, w.rotate)
			for pass, positions := range w.target.positions {
				i := positions[w.row]
				w.weighCases(s, z, y, pass, key[i], cases[i], sums[i])
			}
		}
	}
	// The loops leak the same values over again, so a random text is weighed by all of them together.
	for i, sum := range sums {
		wide := make([]float64, len(sum))
		for c, v := range sum {
			wide[c] = float64(v)
		}
		nats[i] = slices.Clone(wide[256:])
		floats.AddConst(math.Log(256)-floats.LogSumExp(wide[:256]), nats[i])
	}
	return nats
}

// innerCase is a byte of the peeled text, and its sum with the key byte.
type innerCase struct{ text, sum byte }

// weighCases adds the log-likelihood of each case of a pass, up to a constant. The slots are z, and y once rotated.
func (w *slotWeigher) weighCases(s *weighing, z, y kernel.Matrix, pass int, key byte, cases []innerCase,
	nats []float32) {
	width := z.Cols
	expected := kernel.RowMajor(sized(&s.guesses, len(cases)*width), len(cases), width)
	penalty := sized(&s.bound, len(cases))
	for i, c := range cases {
		row := expected.Data[i*width:][:width]
		copy(row, w.byText[pass].Data[int(c.text)*width:])
		for d := range w.directions {
			row[d] += w.byKey[pass][d][key] + w.bySum[pass][d][c.sum]
		}
		penalty[i] = 0.5 * squaredLength(row)
	}
	ratios := kernel.RowMajor(sized(&s.ratios, z.Rows*len(cases)), z.Rows, len(cases))
	kernel.Transpose(sized(&s.turned, len(expected.Data)), expected.Data, len(cases), width)
	kernel.Mul(ratios, y, kernel.RowMajor(s.turned, width, len(cases)))
	own := sized(&s.own, z.Rows)
	for slot := range own {
		explained := squaredLength(z.Data[slot*width:][:width]) - squaredLength(y.Data[slot*width:][:width])
		own[slot] = w.logPrior[slot*w.target.passes()+pass] + 0.5*explained
		row := ratios.Data[slot*len(cases):][:len(cases)]
		for i := range row {
			row[i] += own[slot] - penalty[i]
		}
	}
	kernel.ExpShifted(ratios.Data, ratios.Data, -kernel.Max(ratios.Data))
	sum, mean := sized(&s.slots, len(cases)), float32(0)
	clear(sum)
	for row := range slices.Chunk(ratios.Data, len(cases)) {
		kernel.AddScaled(sum, sum, row, 1)
	}
	for _, v := range sum[:256] {
		mean += v / 256
	}
	for i := range sum {
		sum[i] += outlier * mean
	}
	kernel.Log(sum, sum)
	kernel.AddScaled(nats, nats, sum, 1)
}
