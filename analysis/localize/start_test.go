package localize

import (
	"math"
	"testing"

	"github.com/leakloop/leakloop/analysis/synth"
)

// Four labels are scanned by their sides, and one by its weight.
func TestSidesSeeAMaskedLeakAsWellAsWeights(t *testing.T) {
	set := generate(t, 1, func(s *synth.Settings) {
		s.Traces, s.Samples, s.Points, s.Masked = 54_000, 8, []int{2, 5}, true
	})
	var z [2]float64
	for i, labels := range []int{1, 4} {
		data, err := load(t.Context(), set, sboxLabels(labels), Options{})
		if err != nil {
			t.Fatal(err)
		}
		pairs, err := data.startPairs(t.Context(), 26_000, nil)
		if err != nil || pairs.Partner[0][2] != 5 {
			t.Fatalf("got %+v, %v", pairs, err)
		}
		z[i] = pairs.Z[0][2]
	}
	// Each z has a deviation of 1, and the two scans share most of their traces.
	if z[0] == z[1] || z[0] < 20 || math.Abs(z[1]-z[0]) > 1.5 {
		t.Errorf("z is %.1f by weights and %.1f by sides", z[0], z[1])
	}
}
