package kernel

import (
	"math"
	"slices"
	"unsafe"

	"github.com/leakloop/leakloop/internal/simd"
)

// Side is the number of neighbouring samples that are paired with as many others at once.
const Side = 48

// PanelRow is Side samples of one trace.
type PanelRow = [Side]float32

// Block has a value for each pair of samples from two such runs.
type Block = [Side]PanelRow

// Panel views rows, of which there must be one, as a matrix.
func Panel(rows []PanelRow) Matrix {
	return RowMajor(unsafe.Slice(&rows[0][0], len(rows)*Side), len(rows), Side)
}

// Standardize sets values to (x - mean) * scale, and squares to the square of that,
// for the rows of src. As with a tile, a short row takes in what follows it.
func Standardize(values, squares []PanelRow, src simd.Table, mean, scale *[Side]float64) {
	squares = squares[:len(values)]
	strided(src, len(values), Side, func(first, rows int, src simd.Table) {
		if simd.Vectorized() {
			standardizeAsm(&values[first], &squares[first], &src.Bytes[0], int(src.Kind), rows, src.Stride,
				mean, scale, simd.Wide())
		} else {
			standardizePlain(values[first:][:rows], squares[first:], src, mean, scale)
		}
	})
}

func standardizePlain(values, squares []PanelRow, src simd.Table, mean, scale *[Side]float64) {
	var row [Side]float64
	for i := range values {
		src.Read(row[:], i)
		for j, x := range &row {
			z := float32((x - mean[j]) * scale[j])
			values[i][j], squares[i][j] = z, z*z
		}
	}
}

// Walk is a program for AddPairs: rows to visit, and places at which to pay out.
type Walk struct {
	order []uint32    // in bytes
	steps [][3]uint32 // the rows to visit first, then the block to pay, in bytes, and the weight
	paid  int         // rows
	// One more than the highest of each:
	rows, blocks int
}

const rowBytes, blockBytes = 4 * Side, 4 * Side * Side

// Reset empties w.
func (w *Walk) Reset() { *w = Walk{order: w.order[:0], steps: w.steps[:0]} }

// Visit adds the products of a row's pairs to a running total, which starts at zero and is never cleared.
func (w *Walk) Visit(row uint16) {
	w.order, w.rows = append(w.order, uint32(row)*rowBytes), max(w.rows, int(row)+1)
}

// Pay adds weight times the running total to a block.
func (w *Walk) Pay(block uint16, weight float32) {
	const prefetched = 16
	step := [3]uint32{uint32(len(w.order) - w.paid), uint32(block) * blockBytes, math.Float32bits(weight)}
	w.steps = append(w.steps, step)
	w.order, w.paid, w.blocks = slices.Grow(w.order, prefetched), len(w.order), max(w.blocks, int(block)+1)
}

// AddPairs runs a walk. The products of row r are a[r][i] * b[r][j], for [i][j] of a block.
func AddPairs(sums []Block, a, b []PanelRow, w *Walk) {
	if !simd.Vectorized() || w.paid == 0 {
		addPairsPlain(sums, a, b, w)
		return
	}
	_, _, _ = sums[w.blocks-1], a[w.rows-1], b[w.rows-1]
	addPairsAsm(&sums[0][0], &a[0], &b[0], &w.order[0], &w.steps[0], len(w.steps), simd.Wide())
}

func addPairsPlain(sums []Block, a, b []PanelRow, w *Walk) {
	var total Block
	order := w.order
	for _, step := range w.steps {
		for _, at := range order[:step[0]] {
			for i, x := range &a[at/rowBytes] {
				AddScaled(total[i][:], total[i][:], b[at/rowBytes][:], x)
			}
		}
		order = order[step[0]:]
		for i := range total {
			sum := sums[step[1]/blockBytes][i][:]
			AddScaled(sum, sum, total[i][:], math.Float32frombits(step[2]))
		}
	}
}

// Drain adds src to dst, and clears it.
func Drain(dst []float64, src []float32) {
	src = src[:len(dst)]
	n := simd.Part(len(dst), 4)
	if n > 0 {
		drainAsm(dst[:n], src, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] += float64(src[i])
		src[i] = 0
	}
}
