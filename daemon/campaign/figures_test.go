package campaign_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

// figure is a row of docs/defences.md.
type figure struct {
	name, sets string
	// count is the best attacker's on the defended build, for the median byte, and gain that over the untouched firmware's.
	count, gain float64
	estimated   bool
	overhead    float64
	// wholeKey and weakestByte are 0 where the manual gives none.
	wholeKey, weakestByte float64
}

// near allows for another machine's rounding, which draws the counts anew; on one machine a seed gives one
// campaign.
func near(got, want, factor float64) bool { return math.Abs(math.Log(got/want)) <= math.Log(factor) }

// nearCount lets a small count differ by one, since counts are whole numbers.
func nearCount(got, want float64) bool { return near(got, want, 1.5) || math.Abs(got-want) <= 1 }

// checkFigures measures each row with the default sizes and panel.
func checkFigures(t *testing.T, figures []figure) {
	testenv.Slow(t)
	const common = "keep=statistics traces=2000 attackers=cpa,window,realign,template verdict.traces=null "
	for _, f := range figures {
		t.Run(f.name, func(t *testing.T) {
			v := finish(t, newJob(t, common+f.sets)).Verdict
			logVerdict(t, v)
			if v.Gain == nil {
				t.Fatal("no gain")
			}
			got := figure{f.name, f.sets, v.Ratio * float64(*v.Before.MedianByte), v.Ratio, v.Estimated, v.Overhead, 0, 0}
			if f.wholeKey > 0 {
				got.wholeKey = v.WholeKey.Ratio * float64(*v.Before.WholeKey)
			}
			if f.weakestByte > 0 {
				got.weakestByte = float64(*v.After.WeakestByte)
			}
			if !nearCount(got.count, f.count) || !nearCount(got.wholeKey, f.wholeKey) || !near(got.gain, f.gain, 2) ||
				f.weakestByte > 0 && !near(got.weakestByte, f.weakestByte, 2) || got.estimated != f.estimated ||
				math.Abs(got.overhead/f.overhead-1) > 0.03 {
				t.Errorf("measured %+v\npublished %+v", got, f)
			}
		})
	}
}

func logVerdict(t *testing.T, v *result.Verdict) {
	t.Log(strings.Join(append(v.Statement, v.Caveats...), "\n"))
	for _, o := range v.Attacks {
		d := o.Disclosure
		line := fmt.Sprintf("%-12s %s / %s / %s", o.Attacker,
			report.Count(d.WeakestByte, o.Traces), report.Count(d.MedianByte, o.Traces), report.Count(d.WholeKey, o.Traces))
		if e := o.Estimate; e != nil && e.WholeKey.Traces != nil {
			line += fmt.Sprintf("; the whole key is estimated at %d", *e.WholeKey.Traces)
		}
		t.Log(line)
	}
}

func TestMaskingFigures(t *testing.T) {
	checkFigures(t, []figure{
		{"2 shares", "defence=mask shares=2", 87, 87, false, 4.17, 115, 46},
		{"3 shares", "defence=mask shares=3", 1876, 1876, false, 9.66, 3649, 564},
		{"4 shares", "defence=mask shares=4", 157_000, 157_000, true, 17.63, 197_000, 0},
		{"5 shares", "defence=mask shares=5", 2_890_000, 2_890_000, true, 26.33, 4_560_000, 0},
		{"3 shares frozen", "defence=mask shares=3 freeze_randomness=true", 1, 1, false, 9.66, 1, 1},
	})
}

func TestHidingFigures(t *testing.T) {
	checkFigures(t, []figure{
		{"delay", "defence=delay pool=32", 1, 1, false, 1.15, 0, 0},
		{"decoy", "defence=decoy traces=200 verdict.traces=500 verdict.profiling_traces=2000", 3, 3, false, 2.99, 0, 0},
		{"decoy, noisy", "defence=decoy bench.sim.noise=6.7 traces=200 profiling_traces=1000 verdict.traces=1000 verdict.profiling_traces=6000", 54, 18, false, 2.99, 0, 0},
		{"scrub", "firmware=aes-masked defence=scrub cycles=3 traces=100 locate=ttest ttest_traces=3000 verdict.traces=500 verdict.profiling_traces=2000", 2, 1, false, 1.5, 0, 0},
	})
}

// checkClean wants a defence to pass the first-order t-test on two fixed inputs, and no test below the order of its masking.
func checkClean(t *testing.T, sets string) {
	t.Helper()
	s := finish(t, newJob(t, "locate=ttest keep=statistics traces=40 verdict.traces=40 require.tvla_clean=yes "+sets))
	for _, c := range s.Cycles {
		t.Logf("cycle %d, %s: |t| %.1f, %.3f times the CPU cycles", c.Index, c.Plan, c.TTest.SecretPeak, c.Overhead)
	}
	for _, test := range s.Verdict.TTests {
		t.Logf("%d traces: |t| %.2f against %.2f, second order %.2f, two-point %+v, three-point %+v; detects %.3f",
			test.Traces, test.SecretPeak, test.Threshold, test.SecretSecondOrderPeak, test.TwoPoint, test.ThreePoint, test.Detectable)
		if order := test.LowestOrder(); order > 0 && order < test.Shares {
			t.Errorf("%d shares leak at order %d", test.Shares, order)
		}
	}
	if s.Cycles[0].TTest.Clean() || s.Missed() || len(s.Verdict.TTests) != 2 {
		t.Errorf("%+v", s.Requirements)
	}
}

func TestScrubCleansMaskedCode(t *testing.T) {
	checkClean(t, "firmware=aes-masked defence=scrub cycles=3 ttest_traces=1500")
}

func TestLongTTestsPass(t *testing.T) {
	testenv.Slow(t)
	const threeShares = "defence=mask shares=3 cycles=null "
	for name, sets := range map[string]string{
		"scrub":   "firmware=aes-masked defence=scrub cycles=4 ttest_traces=20000 verdict.ttest_traces=1e6",
		"default": threeShares + "ttest_traces=2000 verdict.ttest_traces=1e6",
		"harsh":   threeShares + "ttest_traces=20000 verdict.ttest_traces=2e5 bench.sim.preset=harsh",
		"paper":   threeShares + "ttest_traces=20000 verdict.ttest_traces=2e5 bench.sim.preset=paper",
	} {
		t.Run(name, func(t *testing.T) { checkClean(t, sets) })
	}
}
