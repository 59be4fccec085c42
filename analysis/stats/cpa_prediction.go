package stats

import (
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
)

// A Prediction is the power expected of each value of a known byte XOR a guess at its key byte. Every correlation
// attack and template meets its 256 guesses here.
//
// Once traces are summed by their known byte, a sum of the prediction times the traces is a convolution over XOR.
// Two Walsh-Hadamard transforms give it for all guesses at once, at a cost that does not grow with the traces.
type Prediction struct {
	power [256]float64
	// These are the transforms of the power and of its square, and the first transform's scale, which undoes both.
	spectrum, squared, undo [256]float32
	// blocks has the power under each of the known byte's low three bits, in runs of 8 that the high bits permute.
	blocks [8][32][8]float32
}

// NewPrediction takes the power by the known byte XOR the guess. Sums are most precise if its mean is near zero.
func NewPrediction(power *[256]float32) *Prediction {
	p := new(Prediction)
	for x, h := range power {
		p.power[x], p.undo[x] = float64(h), 1.0/256
		for low := range p.blocks {
			p.blocks[low][(x^low)/8][(x^low)%8] = h
		}
	}
	spectrum, squared := Walsh(p.power), Walsh(times(p.power, p.power))
	for x := range spectrum {
		p.spectrum[x], p.squared[x] = float32(spectrum[x]), float32(squared[x])
	}
	return p
}

// Walsh returns the Walsh-Hadamard transform of f. Doing it twice gives 256 times f.
func Walsh(f [256]float64) [256]float64 {
	for bit := 1; bit < len(f); bit *= 2 {
		for first := 0; first < len(f); first += 2 * bit {
			low, high := f[first:first+bit], f[first+bit:][:bit]
			for i, a := range low {
				low[i], high[i] = a+high[i], a-high[i]
			}
		}
	}
	return f
}

func times(a, b [256]float64) [256]float64 {
	for x := range a {
		a[x] *= b[x]
	}
	return a
}

// Under fills byGuess with the prediction for one trace.
func (p *Prediction) Under(known byte, byGuess *[256]float32) {
	blocks, high := &p.blocks[known%8], int(known/8)
	for block := range blocks {
		*(*[8]float32)(byGuess[8*block:]) = blocks[(block^high)&31]
	}
}

// Moments returns, for each guess, the sums of the prediction and of its square over traces that have each known
// byte so many times. They are exact for whole numbers.
func (p *Prediction) Moments(sizes *[256]float64) (sums, squares [256]float64) {
	seen := Walsh(*sizes)
	for x := range seen {
		seen[x] /= 256
	}
	return Walsh(times(seen, Walsh(p.power))), Walsh(times(seen, Walsh(times(p.power, p.power))))
}

// Transform readies sums by known byte for Products, in place. The result serves any prediction.
func (p *Prediction) Transform(sums *kernel.Stack) { kernel.StackWalsh(sums, sums, &p.undo) }

// Products fills byGuess with the sums of the prediction times each column.
func (p *Prediction) Products(byGuess, transformed *kernel.Stack) {
	kernel.StackWalsh(byGuess, transformed, &p.spectrum)
}

// GuessSums are what Pearson's correlation and a Gaussian likelihood need of a prediction h and a few columns x,
// under every guess. They are cheap to read after each trace.
type GuessSums struct {
	N float64
	// The part of HH that all guesses share moves to Common now and then, before a float32 loses count.
	H, HH   [256]float32
	Common  float64
	Columns []ColumnSums
}

// ColumnSums is one column's part of GuessSums.
type ColumnSums struct {
	X, XX float64
	XH    [256]float32
}

// NewGuessSums returns the sums of no traces.
func NewGuessSums(columns int) GuessSums { return GuessSums{Columns: make([]ColumnSums, columns)} }

// Add takes in one trace, given its prediction under each guess.
func (s *GuessSums) Add(predicted *[256]float32, values []float32) {
	kernel.AddScaledTable(&s.H, predicted, 1)
	kernel.AddTableProduct(&s.HH, predicted, predicted)
	for k, x := range values {
		c := &s.Columns[k]
		c.X, c.XX = c.X+float64(x), c.XX+float64(x)*float64(x)
		kernel.AddScaledTable(&c.XH, predicted, x)
	}
	s.count(1)
}

func (s *GuessSums) count(traces int) {
	s.N += float64(traces)
	if shared := s.HH[0]; shared > 1<<15 {
		s.Common += float64(shared)
		for guess := range s.HH {
			s.HH[guess] -= shared
		}
	}
}

// GuessScratch is the memory that AddRows works in.
type GuessScratch struct {
	byKnown, byGuess kernel.Stack
	predicted        [256]float32
}

// AddRows takes in a trace from each row, which holds its known byte as a number in one place, and its values from
// another on. There may be up to 7 values, and up to a few thousand rows.
func (s *GuessSums) AddRows(p *Prediction, rows kernel.Matrix, known, first int, w *GuessScratch) {
	// Fewer rows do not repay the transforms. Taken singly, they also leave guesses that tie exactly equal.
	const manyRows = 24
	// A row of the stack has the sums of the values, then from squares on those of their squares, and its size.
	const squares, sizes = kernel.StripWidth / 2, kernel.StripWidth - 1
	if rows.Rows < manyRows {
		for i := range rows.Rows {
			row := rows.Data[i*rows.RowStep:]
			p.Under(byte(row[known]), &w.predicted)
			s.Add(&w.predicted, row[first:][:len(s.Columns)])
		}
		return
	}
	clear(w.byKnown[:])
	for i := range rows.Rows {
		row := rows.Data[i*rows.RowStep:]
		sums := &w.byKnown[byte(row[known])]
		sums[sizes]++
		for k, x := range row[first:][:len(s.Columns)] {
			sums[k&(squares-1)] += x
			sums[squares+k&(squares-1)] += x * x
		}
	}
	take := func(dst *[256]float32, column int) {
		for guess := range dst {
			dst[guess] += w.byGuess[guess][column&sizes]
		}
	}
	p.Transform(&w.byKnown)
	p.Products(&w.byGuess, &w.byKnown)
	for k := range s.Columns {
		c, means := &s.Columns[k], &w.byKnown[0] // over the 256 rows
		c.X, c.XX = c.X+256*float64(means[k]), c.XX+256*float64(means[squares+k])
		take(&c.XH, k)
	}
	take(&s.H, sizes)
	kernel.StackWalsh(&w.byGuess, &w.byKnown, &p.squared)
	take(&s.HH, sizes)
	s.count(rows.Rows)
}

// AddScores adds to each guess's score the log-likelihood of its best correlation with any column.
func (s *GuessSums) AddScores(scores *[256]float64) {
	var best [256]float32
	for k := range s.Columns {
		c := &s.Columns[k]
		if spread := c.XX - c.X*c.X/s.N; spread > 1e-6*c.XX {
			kernel.RaiseTablePeaks(&best, &c.XH, &s.H, float32(c.X/s.N), float32(1/spread))
		}
	}
	// Rounding is all that a constant prediction leaves of a spread.
	rounding, share, common := float32(max(1e-3, 1e-5*s.N)), float32(1/s.N), float32(s.Common)
	for guess, h := range &s.H {
		spread := common + s.HH[guess] - h*h*share
		best[guess] /= spread
		if spread <= rounding {
			best[guess] = 0
		}
	}
	rank.AddRegressions(scores, &best, int(s.N))
}
