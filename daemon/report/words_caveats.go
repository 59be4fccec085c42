package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/daemon/result"
)

// notableRejections is the share of rejected traces from which the verdict speaks of them.
const notableRejections = 0.05

func caveats(s *result.Summary) []string {
	v := s.Verdict
	lines := []string{informationLine(v), lesserGainLine(v), rejectionLine(s), coverageLine(v.Coverage)}
	if v.Outcome == result.Broken && len(v.Reasons) > 0 {
		lines = append(lines, "The true count may be lower still: "+reasons(v.Reasons, v)+".")
	}
	if t := result.Worst(v.TTests); t != nil && t.Clean() {
		lines = append(lines, fmt.Sprintf("The t-test could have found a difference of %.3f standard deviations.",
			t.Detectable))
	}
	if v.Outcome != result.Withstood {
		lines = append(lines, unreplayedLine(v))
	}
	return slices.DeleteFunc(lines, isEmpty)
}

func unreplayedLine(v *result.Verdict) string {
	if v.Best == nil || v.Coverage.Replayed {
		return ""
	}
	return "The image could not be replayed in the emulator, so only attackers that need no masks were run. " +
		"On masked code, one who knows the masks while profiling has needed 20 to 50 times fewer traces."
}

func informationLine(v *result.Verdict) string {
	if v.Best == nil || v.Best.Information == nil {
		return ""
	}
	pi := v.Best.Information
	line := fmt.Sprintf("Perceived information is %.2g bits a trace for the median key byte (%.2g to %.2g).", pi.Bits,
		pi.Low, pi.High)
	if v.Gain != nil && v.Information != nil {
		line += fmt.Sprintf(" One trace is the floor of a count, so the gain in information differs: it is %s.",
			Figure(v.Information.Ratio))
	}
	return line
}

func lesserGainLine(v *result.Verdict) string {
	if v.Gain == nil {
		return ""
	}
	secret, lesser := v.Caveat()
	if lesser == nil {
		return ""
	}
	return fmt.Sprintf("The %s gained less: %s times, against %s.", secret, Figure(lesser.Ratio), lesser.Attacker)
}

func rejectionLine(s *result.Summary) string {
	tally := s.Verdict.Tally
	for _, c := range s.Cycles {
		tally.Add(c.Tally)
	}
	r := tally.Rejected
	if float64(r.Total()) <= notableRejections*float64(tally.Captured) {
		return ""
	}
	return fmt.Sprintf("%.0f%% of the traces were rejected and captured again: %s for triggers, %s for the link, %s "+
		"for wrong results, %s for the scope.",
		100*float64(r.Total())/float64(tally.Captured),
		Number(r.Trigger), Number(r.Link), Number(r.Ciphertext), Number(r.Scope))
}

func coverageLine(c result.Coverage) string {
	var parts []string
	if len(c.Spans) > 0 {
		attacked := 0
		for _, span := range c.Spans {
			attacked += span.Len()
		}
		parts = append(parts, fmt.Sprintf("The attackers were given the %s of %s CPU cycles in which the "+
			"outer rounds run.",
			Number(attacked), Number(c.CPUCycles)))
	}
	if c.TTestCycles > 0 && c.TTestCycles < c.CPUCycles {
		parts = append(parts, fmt.Sprintf("The t-test covered the first %s of %s CPU cycles.", Number(c.TTestCycles),
			Number(c.CPUCycles)))
	}
	switch {
	case c.Unrelated:
		parts = append(parts, fmt.Sprintf("The scope took the call in %d windows, from different executions: shares "+
			"in different windows cannot be combined.", c.Windows))
	case c.Windows > 1:
		parts = append(parts, fmt.Sprintf("The scope took each call in %d windows, repeating it with the same masks.",
			c.Windows))
	}
	return strings.Join(parts, " ")
}

// notAttacked lists what the verdict does not cover.
func notAttacked(s *result.Summary) []string {
	v := s.Verdict
	list := []string{
		"the key schedule and the loading of the key",
		"the middle rounds and chosen plaintexts",
		"electromagnetic probes, faults and the quality of the product's random numbers",
	}
	if s.Setup.Compiler == "" {
		list = append(list, "whatever the image does outside its own trigger pulse")
	}
	var absent []string
	for _, name := range attack.Names() {
		traits, _ := attack.Traits(name) // the name is on the list
		ran := slices.ContainsFunc(v.Attacks, func(o rank.Outcome) bool { return o.Attacker == name })
		if v.Best != nil && !ran && !traits.Bound && (v.Coverage.Replayed || !traits.Replay) {
			absent = append(absent, string(name))
		}
	}
	if len(absent) > 0 {
		list = append(list, "the attackers "+strings.Join(absent, ", ")+" (campaign.verdict.attackers adds them)")
	}
	return list
}
