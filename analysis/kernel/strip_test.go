package kernel

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"testing"
)

func fillNormal(r *rand.Rand, values []float32) []float32 {
	for i := range values {
		values[i] = float32(r.NormFloat64())
	}
	return values
}

func sameFloats(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= 1e-4*(1+math.Abs(float64(want[i])))) {
			t.Fatalf("%s: value %d is %g, want %g", what, i, got[i], want[i])
		}
	}
}

func TestStackKernelsMatchTheirTwins(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	strips, class := make([]Strip, 777), make([]byte, 777)
	for i := range strips {
		fillNormal(r, strips[i][:])
		class[i] = byte(r.Uint32())
	}
	var sums, sumsTwin, fast, twin Stack
	StackSums(&sums, strips, class)
	stackSumsGo(&sumsTwin, strips, class)
	if sums != sumsTwin {
		t.Fatal("class sums differ")
	}
	var shift, scale [256]float32
	fillNormal(r, shift[:])
	fillNormal(r, scale[:])
	StackWalsh(&fast, &sums, &scale)
	stackWalshGo(&twin, &sums, &scale)
	for row := range fast {
		var byDefinition Strip
		for x := range sums {
			for c, v := range sums[x] {
				byDefinition[c] += v * scale[x] * float32(1-2*(bits.OnesCount(uint(row&x))%2))
			}
		}
		sameFloats(t, "transform", fast[row][:], byDefinition[:])
		sameFloats(t, "twin transform", twin[row][:], byDefinition[:])
	}
	got, want := StackPeaks(&sums, &strips[0], &shift, &scale), stackPeaksGo(&sums, &strips[0], &shift, &scale)
	sameFloats(t, "peaks", got[:], want[:])
	got, want = StackDot(&sums, &scale), stackDotGo(&sums, &scale)
	sameFloats(t, "dot", got[:], want[:])
	sum, squares := StripMoments(strips)
	sumTwin, squaresTwin := stripMomentsGo(strips)
	sameFloats(t, "sum", sum[:], sumTwin[:])
	sameFloats(t, "squares", squares[:], squaresTwin[:])

	var table, tableTwin [256]float32
	AddScaledTable(&table, &shift, 3)
	addScaledTableGo(&tableTwin, &shift, 3)
	AddTableProduct(&table, &shift, &scale)
	addTableProductGo(&tableTwin, &shift, &scale)
	sameFloats(t, "table", table[:], tableTwin[:])
	RaiseTablePeaks(&table, &shift, &scale, 0.5, 2)
	raiseTablePeaksGo(&tableTwin, &shift, &scale, 0.5, 2)
	sameFloats(t, "table peaks", table[:], tableTwin[:])
}

func TestCentreCodesMatchesItsTwin(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	for n := range 20 {
		codes, mean := make([]int16, n), fillNormal(r, make([]float32, n))
		for i := range codes {
			codes[i] = int16(r.Uint32())
		}
		got, want := make([]float32, n), make([]float32, n)
		CentreCodes(got, codes, mean)
		centreCodesGo(want, codes, mean)
		sameFloats(t, "centred", got, want)
	}
}

func TestWarpRowMatchesItsTwin(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	const band, stride = 256, 301
	reference, previous := fillNormal(r, make([]float32, WarpPlanes*stride)), fillNormal(r, make([]float32, band+WarpSkips+1))
	step := WarpStep{Extra: 3, Skip: 0.2, Limit: 6}
	fillNormal(r, step.Frame[:])
	got, want := make([]float32, band), make([]float32, band)
	WarpRow(got, previous, reference, stride, &step)
	warpRowGo(want, previous, reference, stride, &step)
	sameFloats(t, "row", got, want)
}
