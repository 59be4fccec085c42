package sasca

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
)

func narrow(wide []float64) []float32 {
	values := make([]float32, len(wide))
	for i, v := range wide {
		values[i] = float32(v)
	}
	return values
}

// term is one element of a sparse vector.
type term struct {
	at    int32
	value float32
}

// gather adds up the terms that share a place, and sorts them by it.
func gather(terms []term) []term {
	slices.SortFunc(terms, func(a, b term) int { return cmp.Compare(a.at, b.at) })
	sums := terms[:0]
	for _, t := range terms {
		if last := len(sums) - 1; last >= 0 && sums[last].at == t.at {
			sums[last].value += t.value
		} else {
			sums = append(sums, t)
		}
	}
	return sums
}

// combine sets dst to a weighted sum of the rows of src, which are as long as dst.
func combine(dst, src []float32, terms []term) {
	clear(dst)
	for _, t := range terms {
		kernel.AddScaled(dst, dst, src[int(t.at)*len(dst):], t.value)
	}
}

// hadamard is the Walsh-Hadamard transform of 256 values, as two products with its matrix of order 16.
type hadamard struct{ matrix, half [256]float32 }

func newHadamard() *hadamard {
	h := new(hadamard)
	for i := range h.matrix {
		h.matrix[i] = 1 - 2*float32(bits.OnesCount(uint(i/16&i))%2)
	}
	return h
}

func (h *hadamard) transform(values *[256]float32) {
	matrix, half := kernel.RowMajor(h.matrix[:], 16, 16), kernel.RowMajor(h.half[:], 16, 16)
	kernel.Mul(half, matrix, kernel.RowMajor(values[:], 16, 16))
	kernel.Mul(kernel.RowMajor(values[:], 16, 16), half, matrix)
}
