package kernel

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestStackKernelsMatchTheirTwins(t *testing.T) {
	matchesTwin(t, "stack", 1e-4, func(r *rand.Rand) (all []float32) {
		strips, class := make([]Strip, 777), make([]byte, 777)
		for i := range strips {
			strips[i], class[i] = Strip(normals(r, StripWidth)), byte(r.Uint32())
		}
		shift, scale := (*[256]float32)(normals(r, 256)), (*[256]float32)(normals(r, 256))
		var sums, transform Stack
		StackSums(&sums, strips, class)
		StackWalsh(&transform, &sums, scale)
		for row := range transform {
			var byDefinition Strip
			for x := range sums {
				for c, v := range sums[x] {
					byDefinition[c] += v * scale[x] * float32(1-2*(bits.OnesCount(uint(row&x))%2))
				}
			}
			requireNear(t, "transform", transform[row][:], byDefinition[:], 1e-4)
			all = append(append(all, sums[row][:]...), transform[row][:]...)
		}
		peaks, dot := StackPeaks(&sums, &strips[0], shift, scale), StackDot(&sums, scale)
		sum, squares := StripMoments(strips)
		var table [256]float32
		AddScaledTable(&table, shift, 3)
		AddTableProduct(&table, shift, scale)
		RaiseTablePeaks(&table, shift, scale, 0.5, 2)
		return slices.Concat(all, peaks[:], dot[:], sum[:], squares[:], table[:])
	})
}

func TestWarpRowMatchesItsTwin(t *testing.T) {
	matchesTwin(t, "warp", 1e-4, func(r *rand.Rand) []float32 {
		const band, stride = 267, 301
		step := WarpStep{Frame: [WarpFeatures]float32(normals(r, WarpFeatures)), Extra: 3, Skip: 0.2, Limit: 6}
		row := make([]float32, band)
		WarpRow(row, normals(r, band+WarpSkips+1), normals(r, WarpPlanes*stride), stride, &step)
		return row
	})
}

func TestPairKernelsMatchTheirTwins(t *testing.T) {
	matchesTwin(t, "pairs", 1e-4, func(r *rand.Rand) []float64 {
		const n, stride = 40, 7
		var mean, scale [Side]float64
		for j := range Side {
			mean[j], scale[j] = r.Float64(), r.Float64()/1e4
		}
		var rows []PanelRow
		for _, src := range everyKind(r, n*stride, stride) {
			both := make([]PanelRow, 2*n)
			Standardize(both[:n], both[n:], src, &mean, &scale)
			rows = append(rows, both...)
		}
		var walk Walk
		for range 60 {
			for range r.IntN(4) {
				walk.Visit(uint16(r.IntN(8 * n)))
			}
			walk.Pay(uint16(r.IntN(3)), r.Float32())
		}
		blocks, sums := make([]Block, 3), make([]float64, 3*Side*Side)
		for range 2 {
			AddPairs(blocks, rows, rows[2*n:], &walk)
			for i := range 3 * Side {
				Drain(sums[i*Side:][:Side-i%7], blocks[i/Side][i%Side][:])
			}
		}
		return sums
	})
}
