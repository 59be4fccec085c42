package result

import (
	"slices"

	"github.com/leakloop/leakloop/analysis/rank"
)

// migrate fills in what a summary of format 1 lacks. Its attackers were weaker than today's,
// so its builds are broken or else inconclusive, and never withstood.
func (s *Summary) migrate() {
	if s.Setup.Primitive == "" {
		s.Setup.Primitive = "aes-128"
	}
	for i := range s.Cycles {
		if c := &s.Cycles[i]; c.Outcome == "" {
			c.Finding = formatOneFinding(c.Attacks)
		}
	}
	v := s.Verdict
	if v == nil || v.Outcome != "" || v.Cycle >= len(s.Cycles) {
		return
	}
	broke := slices.DeleteFunc(slices.Clone(s.Cycles[v.Cycle].Attacks),
		func(o rank.Outcome) bool { return !o.Recovered() })
	v.Finding, v.Target = formatOneFinding(slices.Concat(v.Attacks, broke)), DefaultTarget
	v.BaselineBest = formatOneFinding(v.Baseline).Best
}

func formatOneFinding(attacks []rank.Outcome) Finding {
	f := Finding{Outcome: Inconclusive, Reasons: []Reason{FormatOne}}
	if best := rank.Best(attacks); best != nil {
		f.Best = &Need{Attacker: best.Attacker, Traces: best.Needed, Low: best.Floor, Attacked: best.Traces}
	}
	if f.Best.Recovered() && *f.Best.Traces < DefaultTarget {
		f.Outcome, f.Reasons = Broken, nil
	}
	return f
}
