package firmware

import (
	"testing"

	"github.com/leakloop/leakloop/firmware/noise"
)

func TestHiddenBuildsEncryptInConstantTime(t *testing.T) {
	c := compile(t, toolchain(t, "-Os", Target{}), "aes")
	for _, hidden := range [][]noise.Loop{noise.Hide(5, 0), noise.Hide(1, 0), noise.Hide(1, 3), noise.Hide(1, 5), noise.Hide(2, noise.MaxDecoys)} {
		image := must(c.Link(t.Context(), noise.Plan{Hidden: hidden}))(t)
		report := must(image.Check())(t)
		t.Logf("%d loops, %d decoys: %+v", len(hidden), hidden[0].Decoys, report)
		if len(report.Warnings) > 0 || len(image.NoiseSites()) != 5 {
			t.Errorf("warnings %v; sites %v", report.Warnings, image.NoiseSites())
		}
	}
}
