package align

import (
	"math"

	"github.com/leakloop/leakloop/analysis/kernel"
)

const (
	// The phase is measured every hopCycles, in a window twice as long. That
	// follows a clock up to 3% away from the pilot's, and keeps out the alias of
	// the third harmonic, which at 3.906 samples a cycle lies 9% away.
	hopCycles = 16
	// Each measurement is then replaced by a straight line through this many on either side.
	smoothHops = 3
)

func hann(t, length int) float64 {
	return 0.5 - 0.5*math.Cos(2*math.Pi*(float64(t)+0.5)/float64(length))
}

// tracker measures the phase of the clock's line along a trace.
type tracker struct {
	frequency float64 // cycles per sample
	hop       int
	// wave has a row for each sample of a window: the windowed cosine and sine, with phase 0 in the middle.
	wave kernel.Matrix
}

func newTracker(frequency float64) tracker {
	t := tracker{frequency: frequency, hop: int(hopCycles / frequency)}
	length := 2 * t.hop
	wave := make([]float32, 2*length)
	for i := range length {
		sin, cos := math.Sincos(2 * math.Pi * frequency * (float64(i) - t.middle()))
		wave[2*i], wave[2*i+1] = float32(cos*hann(i, length)), float32(-sin*hann(i, length))
	}
	t.wave = kernel.RowMajor(wave, length, 2)
	return t
}

func (t tracker) middle() float64 { return float64(t.hop) - 0.5 }

// path is the clock's phase along one trace, in cycles. It is straight between knots, and always rises.
type path struct {
	hop   int
	knots []float64 // the phase at samples 0, hop, 2*hop, ... up to one past the trace's end

	lines           []float32
	offsets, weight []float64
}

func (p *path) at(sample int) float64 {
	k := sample / p.hop
	return p.knots[k] + (p.knots[k+1]-p.knots[k])*float64(sample%p.hop)/float64(p.hop)
}

// follow sets p to the phase along trace, which must be a window long at least.
func (t tracker) follow(trace []float32, p *path) {
	windows := len(trace)/t.hop - 1
	if len(p.offsets) != windows {
		p.hop, p.knots = t.hop, make([]float64, windows+3)
		p.lines, p.offsets, p.weight = make([]float32, 2*windows), make([]float64, windows), make([]float64, windows)
	}
	kernel.Mul(kernel.RowMajor(p.lines, windows, 2), kernel.Matrix{Data: trace, Rows: windows, Cols: 2 * t.hop, RowStep: t.hop, ColStep: 1}, t.wave)

	// offsets are how far the clock is ahead of one at the tracker's frequency.
	previous := 0.0
	for w := range windows {
		re, im := float64(p.lines[2*w]), float64(p.lines[2*w+1])
		offset := math.Atan2(im, re)/(2*math.Pi) - t.frequency*(float64(w*t.hop)+t.middle())
		previous = offset - math.Round(offset-previous)
		p.offsets[w], p.weight[w] = previous, re*re+im*im
	}
	for k := range p.knots {
		// Window w has its middle half a sample before knot w+1.
		p.knots[k] = t.frequency*float64(k*t.hop) + p.fit(float64(k-1)+0.5/float64(t.hop))
		if k > 0 {
			p.knots[k] = max(p.knots[k], p.knots[k-1]+hopCycles/2)
		}
	}
}

// fit returns the offset at a position among the windows, from a weighted straight line through those nearby.
func (p *path) fit(position float64) float64 {
	centre := max(0, min(len(p.offsets)-1, int(position)))
	var sum, sumX, sumXX, sumY, sumXY float64
	for w := max(0, centre-smoothHops); w < min(len(p.offsets), centre+smoothHops+1); w++ {
		x, y := float64(w)-position, p.offsets[w]-p.offsets[centre]
		weight := p.weight[w] * float64(smoothHops+1-max(w-centre, centre-w))
		sum, sumX, sumXX, sumY, sumXY = sum+weight, sumX+weight*x, sumXX+weight*x*x, sumY+weight*y, sumXY+weight*x*y
	}
	determinant := sum*sumXX - sumX*sumX
	if !(determinant > 1e-9*sum*sumXX) { // a flat stretch, with no clock in it
		return p.offsets[centre]
	}
	return p.offsets[centre] + (sumY*sumXX-sumX*sumXY)/determinant
}
