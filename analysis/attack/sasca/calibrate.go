package sasca

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/analysis/replay"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// sum returns a round's text xor its key in a profiling trace.
func (e *example) sum(round aes.Round) (text, sum aes.Block) {
	text, sum = round.Inputs(e.key, aes.Block(e.plaintext), aes.Block(e.ciphertext))
	for i := range sum {
		sum[i] ^= text[i]
	}
	return text, sum
}

// assess keeps the orders that tell something, the strongest first, and returns their strength together.
// Products of different sizes are uncorrelated, so their information adds up.
func (v *view) assess(heldOut []example) (s strength) {
	for _, p := range v.orders {
		p.strength = p.assess(heldOut)
	}
	slices.SortStableFunc(v.orders, func(a, b *products) int { return cmp.Compare(b.bits.Value, a.bits.Value) })
	var each [16]float64
	for i, p := range v.orders {
		if i > 0 && (p.bits.Low <= 0 || p.bits.Value < negligible*s.bits.Value) {
			v.orders = v.orders[:i]
			break
		}
		// What one order has told, the next cannot tell again.
		fresh := 1 - max(s.bits.Value, 0)/8
		s.bits.Value, s.bits.Low = s.bits.Value+fresh*p.bits.Value, s.bits.Low+fresh*p.bits.Low
		s.bits.High += fresh * p.bits.High
		floats.AddScaled(each[:], p.bits.Value, p.shares[:])
		floats.AddScaled(s.spectrum[:], float64(p.scale*p.scale), p.spectrum[:])
	}
	s.setShares(each)
	return s
}

// assess sets the biases, and measures the scores on held-out traces.
//
// With several shares the information is far too small to average directly. But the mean lead μ of the true
// x over the others is a sum of products of how well each share is read, which is a first-order
// quantity; and the scores' variance σ² is large beside its error. The information is then μ²/2σ².
func (p *products) assess(heldOut []example) (s strength) {
	w := p.workspace()
	defer p.spares.Put(w)
	var leads, whole [16]float64 // of the factors, and of all the sharings
	modelled := 0.0
	for position, b := range p.bytes {
		leads[position], modelled = b.lead, modelled+b.agreement
		whole[position] = b.lead / max(b.coverage, 1e-9)
	}
	var logs [16][]float32
	var agreements model.Mean // how well the shares are read, over how well the model expects them to be
	for examples := range slices.Chunk(heldOut, block) {
		p.prepare(w, len(examples), func(i int, dst []float32) { p.device.recall(dst, &examples[i], p.positions) })
		sums := make([]float64, len(examples))
		for position, b := range p.bytes {
			logs[position] = append(logs[position], p.score(w, position)...)
			for k, share := range b.shares {
				for i, u := range w.shares[k*w.n:][:w.n] {
					sums[i] += float64(u * p.device.spin(&examples[i], share.signal))
				}
			}
		}
		for _, sum := range sums {
			agreements.Add(sum / max(modelled, 1e-300))
		}
	}
	variance, agreement := 0.0, agreements.Interval()
	for _, scores := range logs {
		variance += s.addSpectrum(scores)
	}
	if variance <= 0 || agreement.Value <= 0 {
		return s
	}
	// Each byte's variance is its lead times one ratio, which is 1 for a perfect model.
	ratio := variance / floats.Sum(leads[:])
	gain := func(agreement float64) float64 { return math.Pow(max(agreement, 0), float64(p.order)) }
	bits := func(agreement float64) float64 {
		return median(whole[:]) * gain(agreement) * gain(agreement) / (2 * ratio * math.Ln2)
	}
	const slack = 1.1 // for the error of the variance
	s.bits.Value = bits(agreement.Value)
	s.bits.Low, s.bits.High = bits(agreement.Low)/slack, bits(agreement.High)*slack
	s.scale = float32(gain(agreement.Value) / ratio)
	s.setShares(whole)
	for position, e := range p.bytes {
		kernel.AddScaled(p.bytes[position].bias[:], e.offsets[:], e.gains[:], float32(gain(agreement.Value)/2))
	}

	// Where a trace tells much, the formula holds no longer, and the plain average is good.
	if s.bits.Value > 0.25 && s.bits.Low > 0 {
		truths := make([]aes.Block, len(heldOut))
		for i := range truths {
			_, truths[i] = heldOut[i].sum(p.end.Round)
		}
		if p.order > 1 {
			p.observeBias(logs, truths, variance)
		}
		for position, all := range logs {
			for row := range slices.Chunk(all, 256) {
				kernel.AddScaled(row, row, p.bytes[position].bias[:], -1)
			}
		}
		s.measure(logs, truths)
	}
	return s
}

// observeBias takes the biases from the scores themselves. The model's assume that shares
// are independent, and those under one reused mask are not. Variance is summed over the bytes.
func (p *products) observeBias(logs [16][]float32, truths []aes.Block, variance float64) {
	n, lead := float32(len(truths)), 0.0
	var means, squares [16]table
	for position, all := range logs {
		mean := means[position][:]
		for row := range slices.Chunk(all, 256) {
			kernel.AddScaled(mean, mean, row, 1/n)
			kernel.MulAdd(squares[position][:], row, row, squares[position][:])
		}
		for i, truth := range truths {
			lead += float64((all[i*256+int(truth[position])] - mean[truth[position]]) / n)
		}
	}
	for position := range logs {
		for x, mean := range means[position] {
			p.bytes[position].bias[x] = mean + float32(lead/variance)*(squares[position][x]/n-mean*mean)/2
		}
	}
}

// spin returns a signal's spin in a profiling trace, less its mean.
func (d *device) spin(e *example, id int32) float32 {
	signal := &d.Signals[id]
	_, sign := d.Words[signal.Word].Bits[signal.Lane].Split()
	return sign*(1-2*float32(e.words[signal.Word]>>signal.Lane&1)) - signal.Mean
}

// expectation is what the model says of one byte's scores.
type expectation struct {
	// A guess scores offsets whatever the truth, and gains more if it is true. Lead is the mean gain.
	offsets, gains [256]float32
	lead           float64
}

// expect works from the n by n covariances of the shares' readings. The product
// for one sharing takes in another's function by the permanent of their block.
func (b *byteProducts) expect(q []float32, n int) (e expectation) {
	functions, order := len(b.table)/256, len(b.factors[0].shares)
	// A link is how much the products for one function take in of another.
	links, taken := make([]float32, functions*functions), make([]float32, len(b.table))
	related, byX := make([]float32, len(links)), make([]float32, len(b.table))
	kernel.Transpose(byX, b.table, functions, 256)
	kernel.Mul(kernel.RowMajor(related, functions, functions), kernel.RowMajor(b.table, functions, 256),
		kernel.RowMajor(byX, 256, functions))
	// Of thousands of sharings, each is paired with itself and with a sample of the others.
	step := 1 + len(b.factors)/768
	for i, f := range b.factors {
		for j := i % step; j < len(b.factors); j += step {
			g, count := &b.factors[j], float32(step)
			if j == i {
				count = 1
			}
			// Unrelated functions add nothing to the lead, and with masks too little to any one guess.
			if at := int(f.function)*functions + int(g.function); order == 1 || related[at]*related[at] > 16*16 {
				links[at] += count * f.weight * g.weight * permanent(q, n, f.shares, g.shares, 0)
			}
		}
		if order == 2 {
			together := q[int(f.shares[0])*n+int(f.shares[1])]
			kernel.AddScaled(e.offsets[:], e.offsets[:], b.table[f.function*256:], f.weight*together)
		}
	}
	kernel.Mul(kernel.RowMajor(taken, functions, 256), kernel.RowMajor(links, functions, functions),
		kernel.RowMajor(b.table, functions, 256))
	for at := 0; at < len(taken); at += 256 {
		kernel.MulAdd(e.gains[:], taken[at:], b.table[at:], e.gains[:])
	}
	e.lead = float64(kernel.Dot(taken, b.table)) / 256
	return e
}

// corrections returns the products of fewer shares that take out of the factors what two of their readings have
// in common. That is only noise, and without it a product is a Hermite polynomial, to first order in q.
func (b *byteProducts) corrections(q []float32, n int) (corrections []factor) {
	type key struct {
		shares   [replay.MaxShares]int32
		function int32
	}
	places := map[key]int{}
	for _, f := range b.factors {
		for i := 0; i < len(f.shares) && len(f.shares) > 2; i++ {
			for j, other := range f.shares[:i] {
				row := q[int(f.shares[i])*n:]
				if together := row[other]; together*together > 1e-3*row[f.shares[i]]*q[int(other)*(n+1)] {
					rest, k := slices.Concat(f.shares[:j], f.shares[j+1:i], f.shares[i+1:]), key{function: f.function}
					copy(k.shares[:], rest)
					if _, known := places[k]; !known {
						places[k], corrections = len(corrections), append(corrections, factor{rest, f.function, 0})
					}
					corrections[places[k]].weight -= f.weight * together
				}
			}
		}
	}
	return corrections
}

// permanent returns that of some rows and columns of a square of order n, leaving out the columns in the set used.
func permanent(square []float32, n int, rows, columns []int32, used int) (sum float32) {
	if len(rows) == 0 {
		return 1
	}
	row := square[int(rows[0])*n:]
	least := 1e-4 * row[rows[0]] * row[rows[0]] // a hundredth of the diagonal counts as nothing
	for j, column := range columns {
		if v := row[column]; used>>j&1 == 0 && v*v > least {
			sum += v * permanent(square, n, rows[1:], columns, used|1<<j)
		}
	}
	return sum
}
