package campaign_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/result"
)

func TestCurvesAreThoseOfTheTTestOnRecord(t *testing.T) {
	t.Parallel()
	job := newJob(t, "firmware=aes-masked defence=scrub cycles=1 traces=20 ttest_traces=200 seed=1")
	test := finish(t, job).Cycles[0].TTest
	last := must(tracefile.Open(filepath.Join(result.Folder(job.Dir).CycleDir(0), "tvla-3"), tracefile.Options{}))(t)
	defer last.Close()
	again := must(leakage.TTest(t.Context(), last, leakage.Query{Alpha: 0.01}, stats.FirstOrder))(t)
	if math.Abs(again.Results[0].Value-test.Peak) < 1e-3 {
		t.Fatal("the last test is the worst, so this proves nothing: take another seed")
	}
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
