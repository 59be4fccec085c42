package attack

import (
	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/model"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// What a feature of a pass is computed from.
type origin int

const (
	ofAddress origin = iota // which pass it is, and nothing else
	ofText                  // a byte of the plaintext or the ciphertext
	ofKey
	ofSum    // the two added
	ofColumn // several S-box outputs, so that no single key byte predicts it
)

// slotFeature is a number that the power of a pass may follow linearly.
type slotFeature struct {
	origin origin
	row    int // which of the pass's bytes
	// by gives the feature for each pass and each value of its origin.
	by []*table
	// mix computes that value for ofColumn.
	mix func(column [4]byte) byte
	// detail marks all but the weights of the values themselves.
	detail bool
}

// varies reports whether the feature tells a real pass from the decoys at its address, which share its key byte.
func (f slotFeature) varies() bool { return f.origin != ofAddress && f.origin != ofKey }

// slotTarget is a guess at what a loop computes: a pass for each byte, or for each column.
type slotTarget struct {
	round aes.Round
	// positions lists the key bytes of each real pass.
	positions [][]int
	// features start with the likeliest. Each later one is fitted to what those before it leave unexplained.
	features []slotFeature

	// These describe the profiling set.
	texts, keys []aes.Block
	second      *mat.Dense // mean products of the features; the first feature is 1
	orthonormal *mat.Dense // takes the features to ones whose mean products are the identity
	values      []float32  // those, by trace, feature and pass
}

func (t *slotTarget) passes() int { return len(t.positions) }

func (t *slotTarget) in(trace int) kernel.Matrix {
	size := len(t.features) * t.passes()
	return kernel.RowMajor(t.values[trace*size:][:size], len(t.features), t.passes())
}

func (t *slotTarget) add(from origin, row int, f func(pass int, value byte) float32) {
	feature := slotFeature{origin: from, row: row}
	for pass := range t.positions {
		feature.by = append(feature.by, tabulate(func(value byte) float32 { return f(pass, value) }))
	}
	t.features = append(t.features, feature)
}

func (t *slotTarget) addAddresses(place func(pass int) int) {
	t.add(ofAddress, 0, func(int, byte) float32 { return 1 })
	t.add(ofAddress, 0, func(pass int, _ byte) float32 { return weight(byte(place(pass))) })
	defer t.markDetails(len(t.features))
	// Products of the address's bits span all that can depend on it.
	for order := 1; order <= 4; order++ {
		for mask := range t.passes() {
			if int(weight(byte(mask))) == order {
				t.add(ofAddress, 0, func(pass int, _ byte) float32 {
					return float32(int(weight(byte(place(pass)&mask))) & 1)
				})
			}
		}
	}
}

// addDetails adds what makes a value's leak more than its weight: its distance from
// the pass's index, which it follows on a bus or in a register, and its high bits.
func (t *slotTarget) addDetails(from origin, row int, value func(byte) byte, index func(pass int) int) {
	t.add(from, row, func(pass int, x byte) float32 { return weight((value(x) ^ byte(index(pass))) & 15) })
	for bit := 4; bit < 8; bit++ {
		t.add(from, row, func(_ int, x byte) float32 { return float32(value(x) >> bit & 1) })
	}
}

func (t *slotTarget) markDetails(first int) {
	for i := first; i < len(t.features); i++ {
		t.features[i].detail = true
	}
}

// byteTarget is a key addition, an S-box layer or a ShiftRows at one end of the cipher, or all in one.
func byteTarget(round aes.Round) *slotTarget {
	t := &slotTarget{round: round}
	for position := range 16 {
		t.positions = append(t.positions, []int{position})
	}
	place := func(pass int) int { return pass }
	if round.Last {
		place = aes.ShiftRowsSource
	}
	t.addAddresses(place)
	same := func(x byte) byte { return x }
	far := round.Across
	values := []struct {
		from origin
		of   func(byte) byte
	}{{ofText, same}, {ofKey, same}, {ofSum, same}, {ofSum, far}}
	for _, v := range values {
		t.add(v.from, 0, func(_ int, x byte) float32 { return weight(v.of(x)) })
	}
	t.add(ofSum, 0, func(_ int, x byte) float32 { return weight(x ^ far(x)) })
	defer t.markDetails(len(t.features))
	for _, v := range values {
		t.addDetails(v.from, 0, v.of, place)
		t.add(v.from, 0, func(_ int, x byte) float32 { return weight(v.of(x) & 15) })
	}
	return t
}

// columnTarget is the first MixColumns, or a first round that goes a column at a time.
func columnTarget(round aes.Round) *slotTarget {
	t := &slotTarget{round: round, positions: make([][]int, 4)}
	for i := range 16 {
		t.positions[i/4] = append(t.positions[i/4], aes.ShiftRowsSource(i))
	}
	t.addAddresses(func(pass int) int { return pass })
	mixed := func(mix func(c [4]byte) byte, f func(byte) float32) {
		t.add(ofColumn, 0, func(_ int, x byte) float32 { return f(x) })
		t.features[len(t.features)-1].mix = mix
	}
	for row := range 4 {
		t.add(ofSum, row, func(_ int, x byte) float32 { return weight(aes.Sbox(x)) })
	}
	mixed(func(c [4]byte) byte { return c[0] ^ c[1] ^ c[2] ^ c[3] }, weight)
	for row := range 4 {
		next := (row + 1) % 4
		pair := func(c [4]byte) byte { return c[row] ^ c[next] }
		others := func(c [4]byte) byte { return c[next] ^ c[(row+2)%4] ^ c[(row+3)%4] }
		out := func(c [4]byte) byte { return others(c) ^ aes.Double(pair(c)) }
		mixed(pair, weight)
		mixed(pair, func(x byte) float32 { return float32(x >> 7) })
		mixed(others, weight)
		mixed(out, weight)
		mixed(func(c [4]byte) byte { return c[row] ^ c[(row+2)%4] }, weight)
		mixed(func(c [4]byte) byte { return out(c) ^ out([4]byte{c[1], c[2], c[3], c[0]}) }, weight)
	}
	for row := range 4 {
		t.add(ofSum, row, func(_ int, x byte) float32 { return weight(x) })
	}
	defer t.markDetails(len(t.features))
	for row := range 4 {
		t.add(ofSum, row, func(_ int, x byte) float32 { return weight(aes.Double(aes.Sbox(x))) })
		t.add(ofSum, row, func(_ int, x byte) float32 { return weight(aes.Double(aes.Sbox(x)) ^ aes.Sbox(x)) })
		t.addDetails(ofSum, row, aes.Sbox, func(pass int) int { return t.positions[pass][row] })
	}
	return t
}

// mislabelled returns the features that each of the first n profiling traces would have with its own key
// and the next one's text.
func (t *slotTarget) mislabelled(n int) func(trace int) kernel.Matrix {
	convert, raw, features := narrow(t.orthonormal), newMatrix(len(t.features), t.passes()),
		newMatrix(len(t.features), t.passes())
	return func(trace int) kernel.Matrix {
		t.compute(raw, &t.texts[(trace+1)%n], &t.keys[trace])
		kernel.Mul(features, convert, raw)
		return features
	}
}

// learn computes the features of the first n profiling traces.
func (t *slotTarget) learn(known labels, n int) {
	t.texts, t.keys = known.inputs(t.round)
	t.values = make([]float32, n*len(t.features)*t.passes())
	second, turned := model.NewScatter(len(t.features)), newMatrix(t.passes(), len(t.features))
	for trace := range n {
		t.compute(t.in(trace), &t.texts[trace], &t.keys[trace])
		kernel.Transpose(turned.Data, t.in(trace).Data, len(t.features), t.passes())
		second.Consume(turned.Data)
	}
	t.second = meanProducts(second)
	t.orthonormal = whitener(t.second)
	convert, scratch := narrow(t.orthonormal), newMatrix(len(t.features), t.passes())
	for trace := range n {
		kernel.Mul(scratch, convert, t.in(trace))
		copy(t.in(trace).Data, scratch.Data)
	}
}

func (t *slotTarget) compute(dst kernel.Matrix, text, key *aes.Block) {
	for pass, positions := range t.positions {
		var column [4]byte
		for row, position := range positions {
			column[row] = aes.Sbox(text[position] ^ key[position])
		}
		for i := range t.features {
			f, value := &t.features[i], byte(0)
			switch position := positions[f.row]; f.origin {
			case ofText:
				value = text[position]
			case ofKey:
				value = key[position]
			case ofSum:
				value = text[position] ^ key[position]
			case ofColumn:
				value = f.mix(column)
			}
			dst.Data[i*dst.Cols+pass] = f.by[pass][value]
		}
	}
}
