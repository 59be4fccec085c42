package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/internal/simd/simdtest"
)

// matchesTwin runs a kernel on the same numbers at every width. Vectors of
// both widths must give the same bits, and plain Go the same within tolerance.
func matchesTwin[T float32 | float64](t *testing.T, name string, tolerance float64, run func(*rand.Rand) []T) {
	t.Run(name, func(t *testing.T) {
		var results [][]T
		simdtest.EachWidth(t, func(*testing.T) { results = append(results, run(rand.New(rand.NewPCG(3, 4)))) })
		requireNear(t, name, results[0], results[len(results)-1], tolerance)
		if len(results) == 3 && !slices.Equal(results[0], results[1]) {
			t.Error("AVX-512 and AVX2 differ")
		}
	})
}

func TestVectorKernelsMatchTheirTwins(t *testing.T) {
	for name, run := range map[string]func(a, b, c, positive []float32){
		"MulAdd":     MulAdd,
		"AddScaled":  func(a, b, c, _ []float32) { AddScaled(a, b, c, -0.3) },
		"Scale":      func(a, b, _, _ []float32) { Scale(a, b, 7) },
		"Exp":        func(a, b, _, _ []float32) { Scale(a, b, 20); Exp(a, a) },
		"ExpShifted": func(a, b, _, _ []float32) { ExpShifted(a, b, -3) },
		"Log":        func(a, _, _, d []float32) { Scale(a, d, 1e-30); Log(a, a); Log(d, d) },
		"LogRest":    func(a, _, _, d []float32) { Scale(d, d, 0.2); LogRest(a, d, 1e-6) },
		"Parabola":   func(a, b, _, _ []float32) { Parabola(a, b, 0.5, -2, -3) },
		"Dot":        func(a, b, _, d []float32) { Multiply(b, b, b); copy(a, []float32{Dot(b, d)}) },
		"Max":        func(a, b, _, d []float32) { Scale(d, d, -1); copy(a, []float32{Max(b), Max(d)}) },
		"ReLU":       func(a, b, _, _ []float32) { ReLU(a, b) },
		"ReLUSlope":  func(a, b, c, _ []float32) { ReLU(c, c); ReLUSlope(a, b, c) },
		"SELU":       func(a, b, c, _ []float32) { SELU(a, b); Scale(c, c, 100); SELU(c, c) },
		"SELUSlope":  func(a, b, c, _ []float32) { SELUSlope(a, b, c) },
		"Adam":       func(a, b, c, d []float32) { Adam(a, b, c, d, 0.9, 0.99, 0.1, 0.01, 0.95) },
		"Multiply":   func(a, b, c, _ []float32) { Multiply(a, b, c) },
		"Sum":        func(a, _, _, d []float32) { copy(a, []float32{Sum(d)}) },
		"CentreCodes": func(a, b, _, _ []float32) {
			CentreCodes(a, extremeCodes(rand.New(rand.NewPCG(1, 2)), len(a)), b)
		},
	} {
		matchesTwin(t, name, 1e-5, func(r *rand.Rand) (all []float32) {
			for _, n := range []int{0, 7, 8, 16, 31, 1003} {
				v := normals(r, 4*n)
				for i := 3 * n; i < 4*n; i++ {
					v[i] = float32(math.Exp(float64(v[i])))
				}
				run(v[:n], v[n:2*n], v[2*n:3*n], v[3*n:])
				all = append(all, v...)
			}
			return all
		})
	}
}

// Correlations rest on logarithms very near zero.
func TestLogHasSixDigitsEverywhere(t *testing.T) {
	var x []float32
	for v := 1e-36; v < 1e36; v *= 1.013 {
		x = append(x, float32(v), float32(1+v), float32(1/(1+v)))
	}
	got := make([]float32, len(x))
	Log(got, x)
	for i, v := range x {
		if want := math.Log(float64(v)); math.Abs(float64(got[i])-want) > 1e-6*math.Abs(want) {
			t.Fatalf("ln %g is %g, not %g", v, want, got[i])
		}
	}
}

func TestEraseErasesIndependentlyAtItsOdds(t *testing.T) {
	const n = 1 << 17
	erase := func(odds float64) (share, slope []float32) {
		const columns = 4 * Tile
		ones, rows := slices.Repeat([]int16{1}, columns), make([]Erased, 1)
		even := func(v float64) *Floats { return (*Floats)(slices.Repeat([]float32{float32(v)}, Tile)) }
		for at := 0; at < n; at += Tile {
			Erase(rows, ones, []Draw{{0, uint32(99 + at/columns*columns)}}, at%columns, even(odds), even(1))
			share, slope = append(share, rows[0][0][:]...), append(slope, rows[0][1][:]...)
		}
		return share, slope
	}
	above, _ := erase(0.25 * math.Exp(0.01))
	share, slope := erase(0.25)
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

func normalRows[T Floats | Erased](r *rand.Rand, n int) []T {
	rows := make([]T, n)
	copy(Tiled(rows).Data, normals(r, len(Tiled(rows).Data)))
	return rows
}

func TestFloatTileKernelsMatchTheirTwins(t *testing.T) {
	matchesTwin(t, "Erase", 1e-5, func(r *rand.Rand) []float32 {
		rows, factors := make([]Erased, 3), normalRows[Floats](r, 2)
		Exp(factors[0][:], factors[0][:])
		Scale(factors[1][:], factors[1][:], 1e-4)
		draws := []Draw{{131, 7}, {0, math.MaxUint32 - 50}, {17, r.Uint32()}}
		Erase(rows, extremeCodes(r, 200), draws, 5, &factors[0], &factors[1])
		return Tiled(rows).Data
	})
	matchesTwin(t, "Sparse", 1e-5, func(r *rand.Rand) []float32 {
		const rows, columns = 37, 11
		m, dst, erased := RowMajor(normals(r, rows*columns), rows, columns), normalRows[Floats](r, 2*columns),
			normalRows[Erased](r, rows)
		ReLUSlope(m.Data, m.Data, normals(r, rows*columns))
		for i := range rows {
			m.Data[i*columns+3] = 0
		}
		want := slices.Clone(dst)
		for half := range 2 {
			MulInto(Tiled(want[half*columns:][:columns]), m.T(), Tiled(erased).Block(0, half*Tile, rows, Tile))
		}
		var s Sparse
		s.Set(m)
		s.MulInto(dst, erased)
		requireNear(t, "against the dense product", Tiled(dst).Data, Tiled(want).Data, 1e-5)
		return Tiled(dst).Data
	})
	matchesTwin(t, "WeighByClass", 1e-4, func(r *rand.Rand) []float32 {
		sums, classes := normalRows[Floats](r, 11), make([][256]byte, 11)
		for i := range 256 * len(classes) {
			classes[i/256][i%256] = byte(r.Uint32())
		}
		for _, rows := range []int{1, 77, 256} {
			WeighByClass(sums, normalRows[Floats](r, rows), (*[256]Floats)(normalRows[Floats](r, 256)), classes)
		}
		return Tiled(sums).Data
	})
}
