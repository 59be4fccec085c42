package localize

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/nn"
	"github.com/leakloop/leakloop/capture"
)

const (
	tile        = kernel.Tile
	tileWeights = tile * hiddenWidth
	erasedRows  = 48 // of a tile leave room in the first-level cache
	// The gradient is thinned where a batch has precision to spare, and rows are long enough to repay it.
	thinBatch, thinInputs = 256, 1024
)

// erasingLayer is the erasure and the classifier's first layer in one, which is nearly all of a game's work.
//
// It goes through the inputs a tile at a time, and erases again on the way back rather than keep
// the batch, so nothing large is ever written. Inputs are padded to whole tiles, with a gain of zero.
type erasingLayer struct {
	// weights has hiddenWidth rows for each tile, and then the biases.
	weights   []float32
	optimizer *nn.Optimizer
	gain      []float32

	y      []float32 // the batch's outputs
	sparse []kernel.Sparse
	erased []kernel.Erased
	sums   []kernel.Floats // of one tile: the gradient by the weights, then what they multiply in that by the odds
	turned []float32
	r      *rand.Rand
}

// newErasingLayer draws weights that keep the variance of the inputs.
func newErasingLayer(e examples, batch int, seed capture.Seed) *erasingLayer {
	padded := (e.inputs + tile - 1) / tile * tile
	l := &erasingLayer{
		weights: make([]float32, (padded+1)*hiddenWidth), gain: make([]float32, padded),
		optimizer: nn.NewAdam((padded+1)*hiddenWidth, learningRate, weightDecay),
		y:         make([]float32, batch*hiddenWidth), sparse: make([]kernel.Sparse, (batch+erasedRows-1)/erasedRows),
		erased: make([]kernel.Erased, erasedRows), sums: make([]kernel.Floats, 2*hiddenWidth),
		turned: make([]float32, tileWeights),
	}
	l.r = seed.Rand()
	bound := float32(math.Sqrt(3 / float64(e.inputs)))
	for j := range e.inputs {
		l.gain[j] = e.unit
		for unit := range hiddenWidth {
			*l.weight(j, unit) = bound * (2*l.r.Float32() - 1)
		}
	}
	return l
}

func (l *erasingLayer) weight(input, unit int) *float32 {
	return &l.weights[input/tile*tileWeights+unit*tile+input%tile]
}

func (l *erasingLayer) biases() []float32 { return l.weights[len(l.gain)*hiddenWidth:] }

// erase returns one tile of the given part of the batch.
func (l *erasingLayer) erase(e examples, draws []kernel.Draw, odds []float32, part, first int) []kernel.Erased {
	draws = draws[part*erasedRows : min(len(draws), (part+1)*erasedRows)]
	kernel.Erase(l.erased, e.x, draws, first, (*kernel.Floats)(odds[first:]), (*kernel.Floats)(l.gain[first:]))
	return l.erased[:len(draws)]
}

// forward returns the outputs for the drawn rows of e. Odds are padded like the inputs.
func (l *erasingLayer) forward(e examples, draws []kernel.Draw, odds []float32) []float32 {
	y := l.y[:len(draws)*hiddenWidth]
	for row := range slices.Chunk(y, hiddenWidth) {
		copy(row, l.biases())
	}
	for first := 0; first < len(l.gain); first += tile {
		kernel.Transpose(l.turned, l.weights[first*hiddenWidth:], hiddenWidth, tile)
		for part := 0; part*erasedRows < len(draws); part++ {
			rows := l.erase(e, draws, odds, part, first)
			kernel.MulInto(kernel.RowMajor(y[part*erasedRows*hiddenWidth:], len(rows), hiddenWidth),
				kernel.Tiled(rows).Block(0, 0, len(rows), tile), kernel.RowMajor(l.turned, tile, hiddenWidth))
		}
	}
	return y
}

// learn takes the loss's gradient by the outputs of a whole batch. It sets byOdds
// to the gradient by the logarithms of the odds, and moves the weights one step. It may spoil gradient.
func (l *erasingLayer) learn(byOdds []float32, e examples, draws []kernel.Draw, odds, gradient []float32) {
	if len(draws) >= thinBatch && e.inputs >= thinInputs {
		thin(gradient, l.r)
	}
	for part := range l.sparse {
		rows := min(erasedRows, len(draws)-part*erasedRows)
		l.sparse[part].Set(kernel.RowMajor(gradient[part*erasedRows*hiddenWidth:], rows, hiddenWidth))
	}
	l.optimizer.Advance()
	byWeight, paths := kernel.Tiled(l.sums[:hiddenWidth]), kernel.Tiled(l.sums[hiddenWidth:])
	for first := 0; first < len(l.gain); first += tile {
		clear(l.sums)
		for part := range l.sparse {
			l.sparse[part].MulInto(l.sums, l.erase(e, draws, odds, part, first))
		}
		weights := l.weights[first*hiddenWidth:][:tileWeights]
		kernel.Multiply(paths.Data, paths.Data, weights)
		kernel.SumRows(byOdds[first:], paths)
		l.optimizer.Move(first*hiddenWidth, weights, byWeight.Data)
	}
	kernel.SumRows(l.turned, kernel.RowMajor(gradient, len(draws), hiddenWidth))
	l.optimizer.Move(len(l.gain)*hiddenWidth, l.biases(), l.turned)
}

// thin rounds each value that is smaller than the mean size of those that are not zero, at random, to that size or to
// zero. Its expectation stays, and the way back skips a third more of its work for under a tenth more variance.
func thin(gradient []float32, r *rand.Rand) {
	const sign = 1 << 31
	var total float32
	var count uint32
	for _, v := range gradient {
		size := math.Float32bits(v) &^ sign
		total, count = total+math.Float32frombits(size), count+min(size, 1)
	}
	mean, dice := total/float32(max(count, 1)), r.Uint64()
	least, unit := math.Float32bits(mean), mean/(1<<24)
	// Sizes compare as their bits do, which takes no branches.
	for i, v := range gradient {
		dice = dice*6364136223846793005 + 1442695040888963407 // Knuth's congruential generator
		bits, bar := math.Float32bits(v), math.Float32bits(unit*float32(int32(dice>>40)))
		kept := uint32(int32(bar-bits&^sign) >> 31)
		gradient[i] = math.Float32frombits(kept & (bits&sign | max(bits&^sign, least)))
	}
}
