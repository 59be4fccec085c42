package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/leakloop/leakloop/daemon/result"
)

// Basis says what a count of traces rests on.
type Basis string

// The bases.
const (
	Measured   Basis = "measured"    // an attack recovered the key
	Estimated  Basis = "estimated"   // from perceived information
	LowerBound Basis = "lower_bound" // every attack failed
	Published  Basis = "published"   // by others, on their benches
)

// Plotted returns the one number that stands for a need. Where every attack
// failed, that is what the failure shows, which is less than the traces attacked.
func Plotted(n *result.Need) (traces int, basis Basis) {
	switch {
	case n.Traces == nil:
		return n.Low, LowerBound
	case n.Estimated:
		return *n.Traces, Estimated
	}
	return *n.Traces, Measured
}

// Ladder is the picture of traces against CPU cycles. It has no rungs if no build has both.
type Ladder struct {
	// Target is 0 before the verdict.
	Target int    `json:"target_traces"`
	Rungs  []Rung `json:"rungs"`
	Note   string `json:"note"`
}

// Rung is one build.
type Rung struct {
	Label     string `json:"label"`
	CPUCycles int    `json:"cpu_cycles"`
	Traces    int    `json:"traces"`
	Low       int    `json:"traces_low"`
	Basis     Basis  `json:"basis"`
	// Outcome is set for the verdict's build alone.
	Outcome result.Outcome `json:"outcome,omitempty"`
	Note    string         `json:"note"`
}

// anchors are the published attacks on a masked Cortex-M4 AES for which both figures are known.
func anchors() []Rung {
	const anssi, cycles = "ANSSI's masked AES on a real STM32F303: ", 53_072
	return []Rung{
		{Label: "ANSSI: about 120", CPUCycles: cycles, Traces: 120, Low: 120, Basis: Published,
			Note: anssi + "about 120 traces, by a neural network (ASCADv2)"},
		{Label: "ANSSI: under 2,000", CPUCycles: cycles, Traces: 2000, Low: 2000, Basis: Published,
			Note: anssi + "under 2,000 traces (Bronchain and Standaert, 2020)"},
	}
}

// BestOf prefers a verdict's count for a cycle, since its traces played no part in choosing the build.
func BestOf(s *result.Summary, c *result.Cycle) (best *result.Need, fresh bool) {
	switch v := s.Verdict; {
	case v != nil && v.Best != nil && c.Index == v.Cycle:
		return v.Best, true
	case v != nil && v.BaselineBest != nil && c.Index == 0:
		return v.BaselineBest, true
	case c.Confirmation != nil && c.Confirmation.Best != nil:
		return c.Confirmation.Best, true
	}
	return c.Best, false
}

// Shortfall says why the campaign went on past a build that it had chosen. It is empty for any other.
func Shortfall(c *result.Cycle) string {
	if c.Confirmation == nil || c.Confirmation.Best == nil {
		return ""
	}
	return "fell short of the target on fresh traces, which allow a count as low as " + Number(c.Confirmation.Best.Low)
}

func newLadder(s *result.Summary) (l Ladder) {
	for i := range s.Cycles {
		c := &s.Cycles[i]
		best, _ := BestOf(s, c)
		if best == nil || c.CPUCycles == 0 {
			continue
		}
		r := Rung{Label: c.Defence, CPUCycles: c.CPUCycles, Low: max(1, best.Low), Note: fmt.Sprintf(
			"Cycle %d, %s\n%s CPU cycles; %s traces, at least %s",
			c.Index, cmp.Or(c.Plan, c.Defence), Number(c.CPUCycles), Need(best), Number(best.Low))}
		r.Traces, r.Basis = Plotted(best)
		r.Traces = max(1, r.Traces)
		if c.Index == 0 {
			r.Label = cycleName(0)
		} else if c.Shares > 0 {
			r.Label = fmt.Sprint(c.Shares, " shares")
		}
		if v := s.Verdict; v != nil && v.Cycle == c.Index {
			l.Target, r.Outcome = v.Target, v.Outcome
		}
		l.Rungs = append(l.Rungs, r)
	}
	if len(l.Rungs) == 0 {
		return l
	}
	l.Note = "Higher is harder to break, and further left is faster. A whisker reaches down to the fewest traces " +
		"that the evidence allows."
	if strings.HasPrefix(s.Setup.Primitive, "aes") {
		l.Rungs = append(l.Rungs, anchors()...)
		l.Note += " The diamonds are two published attacks (ASCADv2; Bronchain and Standaert) on ANSSI's masked " +
			"AES-128, which takes 53,072 CPU cycles, or 29,920 unrolled. " +
			"They were measured on other benches, so they give the scale and no ranking."
	}
	return l
}
