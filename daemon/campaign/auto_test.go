package campaign_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

// checkLadder wants auto to try these defences in this order.
func checkLadder(t *testing.T, sets, want string) {
	t.Helper()
	job := newJob(t, "defence=auto "+sets)
	s := finish(t, job)
	var tried []string
	for _, c := range s.Cycles {
		tried = append(tried, c.Defence)
		if c.Defence == "decoy" && (c.Overhead < 2.8 || c.Overhead > 3 || len(c.Sites) == 0) {
			t.Errorf("decoys cost %.2f of the 3 allowed, at %d sites", c.Overhead, len(c.Sites))
		}
	}
	if got := strings.Join(tried, " "); got != want {
		t.Errorf("%s: tried %s, want %s (%s)", sets, got, want, s.Cause)
	}
	if v := s.Verdict; v != nil {
		if _, err := os.Stat(filepath.Join(job.Dir, "hardened", "cipher.o")); err != nil || !strings.Contains(v.Next, "3 shares") {
			t.Errorf("%s: %v; %q", sets, err, v.Next)
		}
	}
}

func TestAutoClimbsAsFarAsTheBudgetAllows(t *testing.T) {
	t.Parallel()
	checkLadder(t, "cycles=3 traces=20 profiling_traces=60", "none delay mask")
	checkLadder(t, "cycles=4 traces=20 profiling_traces=150 max_overhead=1.25", "none delay")
	checkLadder(t, "bench.sim.data_power=false traces=20 profiling_traces=60", "none")
	checkLadder(t, "cycles=3 max_overhead=3 verdict.traces=60 firmware="+filepath.Join(testenv.Root(t), "examples", "table-aes"), "none delay")
}

func TestAutoHidesMarkedLoopsAndScrubsMaskedCode(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	checkLadder(t, "cycles=4 traces=60 max_overhead=3", "none delay decoy shuffle")
	checkLadder(t, "firmware=aes-masked locate=ttest ttest_traces=600", "none scrub")
}

// The target is half the cycle's count on two shares: the most that the cycle promises, and more than 100 fresh
// traces can confirm.
func TestAVerdictThatFallsShortLetsTheSharesClimbOn(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const sets = "defence=mask traces=600 profiling_traces=2000 "
	twoShares := finish(t, newJob(t, sets+"shares=2")).Cycles[1].Best
	if !twoShares.Recovered() {
		t.Fatalf("two shares were not broken: %+v", twoShares)
	}
	target := *twoShares.Traces / 2
	s := finish(t, newJob(t, sets+"cycles=3 verdict.traces=100 target_traces="+strconv.Itoa(target)))
	fresh := s.Cycles[1].Confirmation
	if len(s.Cycles) != 3 || fresh == nil || fresh.Outcome == result.Withstood || fresh.Best.Low >= target || s.Verdict.Shares != 3 {
		t.Errorf("target %d: %d cycles, the second with %+v and then %+v; the verdict is on %d shares",
			target, len(s.Cycles), s.Cycles[1].Best, fresh, s.Verdict.Shares)
	}
}
