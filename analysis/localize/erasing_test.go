package localize

import (
	"math"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/capture"
)

func TestThinningKeepsTheExpectedGradient(t *testing.T) {
	const rounds = 4000
	r, gradient := capture.Seed(1).Rand(), make([]float32, 512)
	var power, added, zeros float64
	for i := 0; i < len(gradient); i += 2 {
		gradient[i] = float32(r.NormFloat64())
		power += float64(gradient[i] * gradient[i])
	}
	means := make([]float64, len(gradient))
	for range rounds {
		thinned := slices.Clone(gradient)
		thin(thinned, r)
		for i, v := range thinned {
			means[i] += float64(v) / rounds
			added += math.Pow(float64(v-gradient[i]), 2) / rounds
			if v == 0 && gradient[i] != 0 {
				zeros += 2.0 / rounds / float64(len(gradient))
			}
		}
	}
	for i, mean := range means {
		if math.Abs(mean-float64(gradient[i])) > 0.03 || gradient[i] == 0 && mean != 0 {
			t.Errorf("%v became %v on average", gradient[i], mean)
		}
	}
	if added > power/10 || zeros < 0.25 {
		t.Errorf("%.0f%% more variance for %.0f%% fewer values", 100*added/power, 100*zeros)
	}
}
