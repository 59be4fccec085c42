package campaign_test

import (
	"slices"
	"testing"

	"github.com/leakloop/leakloop/daemon/result"
)

func TestCurvesAreThoseOfTheTTestOnRecord(t *testing.T) {
	t.Parallel()
	job := newJob(t, "firmware=aes-masked defence=scrub cycles=1 traces=20 ttest_traces=200 seed=2")
	test := finish(t, job).Cycles[0].TTest
	detail, err := result.Folder(job.Dir).ReadDetail(0)
	if err != nil {
		t.Fatal(err)
	}
	for want, curve := range map[float64][]float32{test.Peak: detail.Curves.T, test.SecondOrderPeak: detail.Curves.T2} {
		if got := max(slices.Max(curve), -slices.Min(curve)); got != float32(want) {
			t.Errorf("a curve peaks at %v, and its test at %v", got, want)
		}
	}
}
