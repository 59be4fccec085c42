package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/result"
)

// Overview is a campaign in words and tables, in the order of reading. The report and the live page both show it.
type Overview struct {
	Answer Answer `json:"answer"`
	Ladder Ladder `json:"ladder"`
	// Builds has a row for each cycle, in order.
	Builds    Table    `json:"builds"`
	Caveats   []string `json:"caveats"`
	NotTested []string `json:"not_tested"`
	Attacks   []Table  `json:"attacks"`
	TTests    Table    `json:"ttests"`
}

// Answer is what the terminal prints first.
type Answer struct {
	// Tone is the outcome or, without a verdict, the state. Label says it in a word or two.
	Tone     string `json:"tone"`
	Label    string `json:"label"`
	Headline string `json:"headline"`
	// Cause is why the campaign is paused or failed.
	Cause     string   `json:"cause"`
	Tiles     []Tile   `json:"tiles"`
	Statement []string `json:"statement"`
	// Alerts are the missed requirements, and Met the others.
	Alerts   []string `json:"alerts"`
	Met      []string `json:"met"`
	Warnings []string `json:"warnings"`
	Next     string   `json:"next"`
}

// Tile is one figure in large type.
type Tile struct {
	Title string `json:"title"`
	Value string `json:"value"`
	Note  string `json:"note"`
}

// NewOverview describes as much as a campaign has finished.
func NewOverview(s *result.Summary) *Overview {
	o := &Overview{
		Answer:    newAnswer(s),
		Ladder:    newLadder(s),
		Builds:    buildsTable(s),
		Attacks:   attackTables(s),
		TTests:    ttestTable(s),
		NotTested: []string{"any build on fresh traces of the whole call"},
	}
	if v := s.Verdict; v != nil {
		o.Caveats, o.NotTested = v.Caveats, slices.Clone(v.NotAttacked)
	}
	if s.Bench == "sim" {
		o.NotTested = append(o.NotTested,
			"real silicon: every figure comes from a simulated chip and a model of its power")
	} else {
		o.NotTested = append(o.NotTested,
			"any other chip, probe or clock: leakage does not carry over, even to a compatible part")
	}
	if len(o.TTests.Rows) == 0 {
		o.NotTested = append(o.NotTested, "fixed against random inputs: no t-test was run")
	}
	o.NotTested = append(o.NotTested, "conformance to ISO/IEC 17825 or any other standard")
	return o
}

func newAnswer(s *result.Summary) Answer {
	a := Answer{Tone: string(s.State), Label: "No verdict", Warnings: s.Warnings, Next: wayOn(s)}
	measured := when(s.Planned > 0, fmt.Sprintf(", with %d of at most %d cycles measured", len(s.Cycles), s.Planned))
	switch s.State {
	case result.Done:
		a.Headline = "There is no verdict, so nothing was confirmed."
	case result.Failed:
		a.Label, a.Headline, a.Cause = "Failed", "The campaign failed"+measured+".", s.Cause
	case result.Paused:
		a.Label, a.Headline, a.Cause = "Paused", "The campaign is paused"+measured+".", s.Cause
	default:
		a.Headline = fmt.Sprintf("The campaign is %s%s.", s.State, measured)
	}
	if v := s.Verdict; v != nil {
		labels := map[result.Outcome]string{
			result.Broken: "Key recovered", result.Withstood: "Withstood", result.Inconclusive: "Inconclusive",
		}
		if a.Cause != "" {
			a.Cause = fmt.Sprintf("%s after its verdict: %s", a.Label, a.Cause)
		}
		a.Tone, a.Label, a.Headline = string(v.Outcome), labels[v.Outcome], Headline(s)
		a.Statement = slices.DeleteFunc(slices.Clone(v.Statement), func(line string) bool { return line == a.Headline })
		a.Tiles = tiles(s)
	} else if len(s.Cycles) > 1 {
		a.Statement = []string{
			"The figures below are provisional: they come from the traces that choose between builds.",
		}
	}
	if s.State == result.Done && s.Cause != "" {
		a.Statement = append(a.Statement, "It ended early: "+s.Cause+".")
	}
	for _, r := range s.Requirements {
		if line := fmt.Sprintf("%s: wanted %s; %s", r.Name, r.Wanted, r.Measured); r.Met {
			a.Met = append(a.Met, line)
		} else {
			a.Alerts = append(a.Alerts, line)
		}
	}
	return a
}

// wayOn says what to do next, whatever state a campaign is in.
func wayOn(s *result.Summary) string {
	resume := fmt.Sprintf("leakloop resume %s, or without a daemon leakloop run --out FOLDER", s.ID)
	switch {
	case s.State == result.Paused && s.Cause == api.PausedOnRequest:
		return "Resume it, and it goes on from its stored traces: " + resume + "."
	case s.State == result.Paused:
		return "Mend the cause and resume it: " + resume + ". If it cannot be mended, start a new campaign."
	case s.State == result.Failed:
		return "Mend the cause and start a new campaign. What this one measured stays in its folder."
	case s.Verdict != nil && s.State == result.Done:
		return cmp.Or(s.Verdict.Next,
			"An earlier leakloop with weaker attackers measured it. Run it again in a new folder.")
	case s.State == result.Stopped:
		return "Start a new campaign. What this one measured stays in its folder."
	case s.State == result.Done && s.Bench != "replay":
		return "Run it again with campaign.verdict.traces unset, to get a verdict."
	}
	return ""
}

func tiles(s *result.Summary) (all []Tile) {
	v := s.Verdict
	chosen := &s.Cycles[v.Cycle]
	switch {
	case v.Best == nil:
		if v.Cycle > 0 {
			all = append(all, leaksTile(&s.Cycles[0]))
		}
		all = append(all, leaksTile(chosen))
	case v.Cycle > 0 && v.BaselineBest != nil:
		all = append(all, needTile(0, v.BaselineBest), needTile(v.Cycle, v.Best))
	default:
		all = append(all, needTile(v.Cycle, v.Best), Tile{"Target", Number(v.Target), "traces"})
	}
	// Any lesser gain is left to the statement, which says what it is worth.
	if g := v.Gain; v.Cycle > 0 && g != nil && g.Low > 1 && !g.AtLeast && v.SearchGain == nil && s.Format > 1 {
		tile := Tile{"Gain, median key byte", Figure(g.Ratio) + "×", interval(g)}
		if g.Estimated {
			tile.Title = "Estimated gain, median key byte"
		}
		all = append(all, tile)
	}
	if chosen.CPUCycles > 0 {
		tile := Tile{"CPU cycles, " + cycleName(v.Cycle), Number(chosen.CPUCycles), "a call"}
		if v.Cycle > 0 {
			tile.Note = fmt.Sprintf("%.2f times as many; %s more bytes", v.Overhead, Number(v.ExtraBytes))
		}
		all = append(all, tile)
	}
	return all
}

func cycleName(index int) string {
	if index == 0 {
		return "untouched"
	}
	return fmt.Sprint("cycle ", index)
}

func needTile(cycle int, n *result.Need) Tile {
	tile := Tile{
		"Traces needed, " + cycleName(cycle),
		Count(n.Traces, n.Attacked),
		"by the " + string(n.Attacker) + " attacker",
	}
	if n.Estimated {
		tile.Value, tile.Note = "≈ "+Figure(float64(*n.Traces)), "estimated for the "+string(n.Attacker)+" attacker"
	} else if n.Traces == nil {
		tile.Note = "no attacker recovered the key"
	}
	return tile
}

func leaksTile(c *result.Cycle) Tile {
	if !c.Coverage.Replayed && len(c.Leaks) == 0 {
		return Tile{"Leaking instructions, " + cycleName(c.Index), absent, "not located"}
	}
	return Tile{
		"Leaking instructions, " + cycleName(c.Index),
		Number(len(c.Leaks)),
		"no count of traces for this primitive",
	}
}
