package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/verdict"
)

// explanation is a reason as a clause, and the sentence that says what to do about it.
type explanation struct{ cause, remedy string }

func explain(reason result.Reason, v *result.Verdict) explanation {
	const more = "Run it again with more campaign.verdict.traces and campaign.verdict.profiling_traces."
	switch reason {
	case result.NoAttackModel:
		return explanation{"leakloop has no model for recovering the key of this primitive, and so gives t-tests, " +
			"SNR and leaking lines but no count",
			"Work through the leaking lines, and gate on require.tvla_clean."}
	case result.TooClipped:
		return explanation{"too many traces were clipped",
			"Widen the scope's range or lower its gain, and run it again."}
	case result.NoSignal:
		return explanation{"nothing in the traces was seen to depend on the data, so the probe may not be " +
			"measuring the chip",
			"Check the probe with leakloop doctor."}
	case result.WrongResults:
		return explanation{"the target often gave a wrong result",
			"Check the board's supply and clock, and the firmware."}
	case result.PartlyCovered:
		return explanation{"the call was seen only in parts",
			"Give the firmware's sources, or use a scope and a window that hold the whole call."}
	case result.DelaysUndoable:
		return explanation{"an attacker who undid the delays would need under half as many traces as ours",
			"Mask it, with campaign.defence: mask."}
	case result.TTestFails:
		return explanation{"it has a leak that no attacker has used yet", more}
	case result.Improving:
		return explanation{"a profiled attacker is still improving", more}
	case result.KeyBitsFalling:
		return explanation{"the key's rank is still falling", more}
	case result.TooFewTraces:
		return explanation{"too few traces were captured", fmt.Sprintf(
			"Run it again with at least %s traces of each kind. If no attacker makes progress then, it takes %s "+
				"traces, or %d times the target if that is more.",
			Number(verdict.LeastProfiling), Number(verdict.LeastUnbroken), verdict.UnbrokenMargin)}
	case result.FormatOne:
		return explanation{"an earlier leakloop with weaker attackers measured it", "Run it again in a new folder."}
	case result.IntervalBelow:
		if v.Best.Traces == nil {
			return explanation{fmt.Sprintf("a failure with %s speaks for only %s", traces(v.Best.Attacked),
				Number(v.Best.Low)), more}
		}
	case result.EstimatedBelow:
		return explanation{"the best attacker would need only " + Need(v.Best), "Mask it with more shares."}
	}
	return explanation{fmt.Sprintf("the best attacker's count, %s, may be as low as %s", Need(v.Best),
		Number(v.Best.Low)), more}
}

func reasons(list []result.Reason, v *result.Verdict) string {
	causes := make([]string, len(list))
	for i, reason := range list {
		causes[i] = explain(reason, v).cause
	}
	return strings.Join(causes, "; ")
}

func nextStep(s *result.Summary) string {
	const control = "This build is a control with frozen randomness. Do not ship it."
	v := s.Verdict
	switch cost := s.TargetCost; {
	case v.Outcome == result.Withstood && v.Cycle == 0:
		return "Nothing needs changing for this target." + onABoard(s)
	case v.Outcome == result.Withstood && s.Setup.Frozen:
		return control
	case v.Outcome == result.Withstood:
		return "Link hardened/ into the product, give it a true leakloop_random, and assess the " +
			"finished image." + onABoard(s)
	case cost != nil:
		return fmt.Sprintf("The target would probably take %d shares: %s CPU cycles, %.1f times as many. Raise "+
			"campaign.max_overhead to allow that.",
			cost.Shares, Number(cost.CPUCycles), cost.Overhead)
	case v.Outcome == result.Inconclusive:
		return explain(v.Reasons[0], v).remedy
	case s.Setup.Frozen:
		return control
	case len(s.Cycles[v.Cycle].Unmarked) > 0:
		steps := strings.Join(s.Cycles[v.Cycle].Unmarked, " or ")
		return "Do not ship it. No loop is marked for " + steps + ", which runs in the open: mark it, or mask."
	case s.Setup.Compiler == "":
		return "Do not ship it. Give its sources as campaign.firmware, to have it masked."
	case v.Shares > 0:
		return "Do not ship it for this target. Allow more shares and more cycles, or leave campaign.shares and " +
			"campaign.cycles unset."
	}
	return "Do not ship it for this target. Mask it: leave campaign.defence and campaign.cycles unset."
}

func onABoard(s *result.Summary) string {
	if s.Bench == "sim" {
		return " Confirm it on a real board."
	}
	return ""
}

// Requirements puts checks into words.
func Requirements(checks []verdict.Check, v *result.Verdict) (list []result.Requirement) {
	for _, c := range checks {
		wanted := fmt.Sprintf("at least %.10g", c.Wanted)
		switch c.Threshold {
		case verdict.MaxOverhead, verdict.MaxFlash:
			wanted = fmt.Sprintf("at most %.10g", c.Wanted)
		case verdict.TVLAClean:
			wanted = "no first-order leak"
		}
		list = append(list, result.Requirement{Name: string(c.Threshold), Wanted: wanted, Measured: measured(c, v),
			Met: c.Met})
	}
	return list
}

func measured(c verdict.Check, v *result.Verdict) string {
	if v == nil {
		return "not measured: there is no verdict"
	}
	tvla := c.Threshold == verdict.TVLAClean
	switch {
	case tvla && len(v.FirstOrder) > 0:
		return firstOrder(v)
	case len(c.Reasons) > 0 && (c.Measured == 0 || c.Measured >= c.Wanted || tvla):
		return "not shown: " + reasons(c.Reasons, v)
	case c.Measured == 0:
		return "not measured: " + unmeasured(c.Threshold)
	case tvla && !c.Met:
		return fmt.Sprintf("not shown: the t-test had %s, and takes at least %s", traces(int(c.Measured)),
			Number(int(c.Wanted)))
	case tvla:
		return "nothing found in " + traces(int(c.Measured))
	case slices.Contains([]verdict.Threshold{verdict.MaxOverhead, verdict.MaxFlash}, c.Threshold):
		return fmt.Sprintf("%.7g", float64(int(c.Measured*1000+0.5))/1000)
	}
	text := Figure(c.Measured) + " at the low end, for the median byte or the whole key"
	if c.Estimated {
		text += ", as estimated from the perceived information"
	}
	return text
}

func unmeasured(threshold verdict.Threshold) string {
	switch threshold {
	case verdict.MinGain:
		return "no attacker broke the untouched firmware"
	case verdict.MaxOverhead:
		return "a finished image has nothing to be compared with"
	case verdict.MaxFlash:
		return "the image on the board was not read"
	case verdict.TVLAClean:
		return "the verdict ran no t-test"
	}
	return "too few traces were attacked"
}
