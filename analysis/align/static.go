package align

import (
	"context"
	"math"
	"math/bits"
	"math/cmplx"
	"slices"

	"gonum.org/v1/gonum/dsp/fourier"
)

const (
	shiftTraces  = 32      // that the reference is the mean of
	shiftSamples = 1 << 17 // at the start of each trace, that are compared
)

// fitShift aligns the rows to the first of them, and takes their mean as the reference.
func fitShift(ctx context.Context, rows [][]float32) (*Aligner, error) {
	if len(rows) < 2 {
		return &Aligner{method: None}, nil
	}
	shifts := make([]int, len(rows))
	err := each(ctx, len(rows), func() func(int) {
		m := newMatcher(rows[0])
		return func(i int) { shifts[i] = m.shift(rows[i]) }
	})
	if err != nil || slices.Max(shifts) == slices.Min(shifts) {
		return &Aligner{method: None}, err
	}
	// Time runs as in an early trace, so that the late ones lose only their wait.
	origin, n := slices.Sorted(slices.Values(shifts))[len(shifts)/10], len(rows[0])
	pieces := make([][]piece, len(rows))
	for i, shift := range shifts {
		pieces[i] = appendPiece(nil, 0, n, float64(shift-origin), n)
	}
	mean := average(rows, pieces, n)
	return &Aligner{method: Shift, mean: mean, finder: func() func([]float32) []piece {
		m := newMatcher(mean)
		return func(row []float32) []piece { return appendPiece(nil, 0, n, float64(m.shift(row)), n) }
	}}, nil
}

// leaves returns the share of what a few of the rows differ by that is left after shifting.
func (a *Aligner) leaves(rows [][]float32) float64 {
	if a.method == None {
		return 1
	}
	rows = rows[:min(len(rows), shiftTraces/2)]
	find, previous, shifted := a.finder(), make([]float32, len(a.mean)), make([]float32, len(a.mean))
	var before, after float64
	for i, row := range rows {
		assemble(shifted, row, a.mean, find(row))
		if i > 0 {
			before, after = before+distance(row, rows[i-1]), after+distance(shifted, previous)
		}
		previous, shifted = shifted, previous
	}
	return after / before
}

func distance(a, b []float32) (squares float64) {
	for t, v := range a {
		squares += float64(v-b[t]) * float64(v-b[t])
	}
	return squares
}

// matcher finds the shift of least mean squared difference from a reference, over all
// that the two overlap in. A part would not do: the rounds of a cipher look alike.
type matcher struct {
	n, reach            int
	level               float64 // subtracted from both, to keep sums small
	fft                 *fourier.FFT
	reference, spectrum []complex128
	padded              []float64
	own, energy         []float64 // running sums of squares, of the reference and of the trace
}

func newMatcher(reference []float32) *matcher {
	n := min(len(reference), shiftSamples)
	size := 1 << bits.Len(uint(n+n/3))
	m := &matcher{
		n: n, reach: n / 3, fft: fourier.NewFFT(size), padded: make([]float64, size),
		spectrum: make([]complex128, size/2+1), energy: make([]float64, n+1),
	}
	for _, v := range reference[:n] {
		m.level += float64(v) / float64(n)
	}
	m.transform(reference)
	m.reference, m.own = slices.Clone(m.spectrum), slices.Clone(m.energy)
	return m
}

func (m *matcher) transform(row []float32) {
	clear(m.padded)
	for t, v := range row[:m.n] {
		m.padded[t] = float64(v) - m.level
		m.energy[t+1] = m.energy[t] + m.padded[t]*m.padded[t]
	}
	m.fft.Coefficients(m.spectrum, m.padded)
}

// shift returns how many samples late row is. It is 0 unless some shift fits better than chance allows.
func (m *matcher) shift(row []float32) int {
	m.transform(row)
	for k, r := range m.reference {
		m.spectrum[k] *= cmplx.Conj(r)
	}
	products, size := m.fft.Sequence(m.padded, m.spectrum), len(m.padded)
	misfit := func(shift int) float64 {
		from, to := max(0, -shift), min(m.n, m.n-shift)
		squares := m.own[to] - m.own[from] + m.energy[to+shift] - m.energy[from+shift]
		return (squares - 2*products[(shift+size)%size]/float64(size)) / float64(to-from)
	}
	// The misfit of noise scatters by sqrt(2/n) of itself, and more if its samples are correlated.
	best, least := 0, misfit(0)*(1-max(0.1, 8*math.Sqrt(2/float64(m.n))))
	if least <= 1e-9*m.own[m.n]/float64(m.n) {
		return 0
	}
	for shift := -m.reach; shift <= m.reach; shift++ {
		if d := misfit(shift); d < least {
			best, least = shift, d
		}
	}
	return best
}
