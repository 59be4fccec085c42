package sasca

import (
	"math"
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
)

func TestInvertAgreesWithGonum(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, n := range []int{1, 7, 2*band + 5} {
		loadings := mat.NewDense(n, n, nil)
		loadings.Apply(func(int, int, float64) float64 { return random.NormFloat64() }, loadings)
		var cov mat.SymDense
		cov.SymOuterK(1/float64(n), loadings)
		ours := make([]float32, n*n)
		for i := range n {
			cov.SetSym(i, i, cov.At(i, i)+0.01)
			for j := i; j < n; j++ {
				ours[i*n+j] = float32(cov.At(i, j))
			}
		}
		invert(kernel.RowMajor(ours, n, n))
		var want mat.Dense
		if err := want.Inverse(&cov); err != nil {
			t.Fatal(err)
		}
		for i, v := range ours {
			if math.Abs(float64(v)-want.At(i/n, i%n)) > 1e-3*want.At(0, 0) {
				t.Fatalf("order %d: element %d is %v, want %v", n, i, v, want.At(i/n, i%n))
			}
		}
	}
}
