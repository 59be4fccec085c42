package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// A slice of one element always goes to the Go twin.
func TestVectorKernelsMatchTheirTwins(t *testing.T) {
	const n = 1003
	for name, run := range map[string]func(a, b, c, positive []float32, first int){
		"MulAdd":    func(a, b, c, d []float32, _ int) { MulAdd(a, b, c, d) },
		"AddScaled": func(a, b, c, _ []float32, _ int) { AddScaled(a, b, c, -0.3) },
		"Scale":     func(a, b, _, _ []float32, _ int) { Scale(a, b, 7) },
		"Exp":       func(a, b, _, _ []float32, _ int) { Scale(a, b, 20); Exp(a, a) },
		"ReLU":      func(a, b, _, _ []float32, _ int) { ReLU(a, b) },
		"ReLUSlope": func(a, b, c, _ []float32, _ int) { ReLU(c, c); ReLUSlope(a, b, c) },
		"SELU":      func(a, b, c, _ []float32, _ int) { SELU(a, b); Scale(c, c, 100); SELU(c, c) },
		"SELUSlope": func(a, b, c, _ []float32, _ int) { SELUSlope(a, b, c) },
		"Adam":      func(a, b, c, d []float32, _ int) { Adam(a, b, c, d, 0.9, 0.99, 0.1, 0.01, 0.95) },
		"Erase":     func(a, b, c, d []float32, first int) { Erase(a, b, c, d, math.MaxUint32-50+uint32(first)) },
	} {
		got := normals(rand.New(rand.NewPCG(3, 4)), 4*n)
		Exp(got[3*n:], got[3*n:])
		want := slices.Clone(got)
		run(got[:n], got[n:2*n], got[2*n:3*n], got[3*n:], 0)
		for i := range n {
			run(want[i:][:1], want[n+i:][:1], want[2*n+i:][:1], want[3*n+i:][:1], i)
		}
		requireNear(t, name, got, want, 1e-5)
	}
}

func TestEraseErasesIndependentlyAtItsOdds(t *testing.T) {
	const n = 1 << 17
	share, slope, above := make([]float32, n), make([]float32, n), make([]float32, n)
	ones, odds := slices.Repeat([]float32{1}, n), slices.Repeat([]float32{0.25}, n)
	Erase(above, slope, ones, slices.Repeat([]float32{0.25 * float32(math.Exp(0.01))}, n), 99)
	Erase(share, slope, ones, odds, 99)
	for i := range above {
		above[i] = (above[i] - share[i]) / 0.01
	}
	requireNear(t, "slope", slope, above, 2e-3)
	for lag := range 65 {
		var both float64
		for i := range n {
			if share[i] < 0.5 && share[(i+lag)%n] < 0.5 {
				both++
			}
		}
		want := 0.2 * 0.2
		if lag == 0 {
			want = 0.2
		}
		if math.Abs(both/n-want) > 0.005 {
			t.Errorf("lag %d: both erased in %.4f of cases, want %.2f", lag, both/n, want)
		}
	}
}
