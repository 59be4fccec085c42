package campaign_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

func TestAutoTriesWhatTheSourceAllows(t *testing.T) {
	table := filepath.Join(testenv.Root(t), "examples", "table-aes")
	for sets, want := range map[string][]string{
		"cycles=3 traces=60":                                {"none", "decoy", "shuffle"},
		"freeze_randomness=true traces=60":                  {"none", "decoy"},
		"max_overhead=1.25":                                 {"none", "delay"},
		"bench.sim.data_power=false traces=60":              {"none"},
		"firmware=" + table + " verdict.traces=60":          {"none", "delay"},
		"firmware=aes-masked locate=ttest ttest_traces=600": {"none", "scrub"},
	} {
		job := newJob(t, "defence=auto "+sets)
		s := finish(t, job)
		var tried []string
		for _, c := range s.Cycles {
			tried = append(tried, c.Defence)
			if c.Defence == "decoy" && (c.Overhead < 2.8 || c.Overhead > 3 || len(c.Sites) == 0) {
				t.Errorf("decoys cost %.2f of the 3 allowed, at %d sites", c.Overhead, len(c.Sites))
			}
			if _, attacked := c.Disclosure[attack.Slots]; c.Defence == "decoy" && !attacked {
				t.Error("slots did not join the panel")
			}
		}
		if !slices.Equal(tried, want) {
			t.Errorf("%s: tried %v, want %v (%s)", sets, tried, want, s.Cause)
		}
		if s.Verdict != nil {
			if _, err := os.Stat(filepath.Join(job.Dir, "hardened", "cipher.o")); err != nil || !strings.Contains(strings.Join(s.Verdict.Statement, " "), "only delays were tried") {
				t.Errorf("%s: %v; %q", sets, err, s.Verdict.Statement)
			}
		}
	}
}

func TestVerdictEstimatesTheColumnSearch(t *testing.T) {
	s := finish(t, newJob(t, "defence=decoy bench.sim.noise=4 verdict.traces=100 verdict.profiling_traces=300 require.min_gain=4"))
	v := s.Verdict
	t.Log(strings.Join(v.Statement, "\n"))
	if g := v.SearchGain; g == nil || g.Attacker != attack.Columns || v.Attacker == attack.Columns || 2*g.Ratio > v.Ratio {
		t.Fatalf("a gain of %+v, and against the search %+v", v.Gain, g)
	}
	if !strings.Contains(v.Statement[1], "2^32") || s.Requirements[0].Met || !strings.Contains(s.Requirements[0].Measured, "estimated") {
		t.Errorf("%+v", s.Requirements)
	}
}

// leastGain returns the gain against the best of some attackers, on the verdict's traces.
func leastGain(v *result.Verdict, names ...attack.Name) *attack.Gain {
	only := func(outcomes []attack.Outcome) []attack.Outcome {
		return slices.DeleteFunc(slices.Clone(outcomes), func(o attack.Outcome) bool { return !slices.Contains(names, o.Attacker) })
	}
	return attack.Compare(only(v.Baseline), only(v.Attacks), 1)
}

// TestDecoyGains measures the figures of docs/defences.md.
func TestDecoyGains(t *testing.T) {
	testenv.Slow(t)
	const common = "defence=auto traces=200 keep=statistics verdict.traces=2000 verdict.attackers=cpa,window,realign,qda,mlp,cnn "
	for _, test := range []struct {
		name, sets             string
		unprofiled, least, top float64
	}{
		{"default", "verdict.profiling_traces=2000", 20, 2, 1000},
		{"noisy", "bench.sim.noise=6.7 profiling_traces=1000 verdict.profiling_traces=6000", 20, 10, 1000},
		{"frozen", "bench.sim.noise=6.7 profiling_traces=1000 freeze_randomness=true verdict.traces=500 verdict.profiling_traces=2000 verdict.attackers=cpa", 0, 0, 1.5},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := finish(t, newJob(t, common+test.sets))
			v := s.Verdict
			for i, o := range v.Attacks {
				count := func(o attack.Outcome) string {
					d := o.Disclosure
					return fmt.Sprint(result.Count(d.WeakestByte, o.Traces), " / ", result.Count(d.MedianByte, o.Traces), " / ", result.Count(d.WholeKey, o.Traces))
				}
				t.Logf("%-8s %s -> %s (%s)", o.Attacker, count(v.Baseline[i]), count(o), o.Variant)
			}
			t.Log(strings.Join(v.Statement, "\n"))
			if s.Cycles[v.Cycle].Defence != "decoy" || v.Overhead > 3 || v.Ratio < test.least || v.Ratio > test.top {
				t.Errorf("a gain of %.1f at %.2f times the cost", v.Ratio, v.Overhead)
			}
			if g := v.SearchGain; g == nil || *g.After.MedianByte > 10 {
				t.Errorf("against the column search: %+v", g)
			}
			if g := leastGain(v, attack.CPA, attack.Window, attack.Realign); g.Ratio < test.unprofiled || g.Ratio > test.top {
				t.Errorf("a gain of %.1f against %s", g.Ratio, g.Attacker)
			}
		})
	}
}
