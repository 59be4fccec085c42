package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/daemon/result"
)

// Number writes a whole number with its thousands apart.
func Number(n int) string { return message.NewPrinter(language.English).Sprint(n) }

// Figure writes a measured value to three digits.
func Figure(v float64) string {
	if math.Abs(v) >= 999.5 {
		unit := math.Pow(10, math.Floor(math.Log10(math.Abs(v)))-2)
		return Number(int(math.Round(v/unit) * unit))
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

// Count writes a number of traces to disclosure, where nil means more than were attacked.
func Count(n *int, attacked int) string {
	if n == nil {
		return ">" + Number(attacked)
	}
	return Number(*n)
}

// Need writes what the best attacker needs, and marks an estimate as one.
func Need(n *result.Need) string {
	switch {
	case n == nil:
		return "-"
	case n.Estimated:
		return Figure(float64(*n.Traces)) + " (estimated)"
	}
	return Count(n.Traces, n.Attacked)
}

func traces(n int) string {
	if n == 1 {
		return "1 trace"
	}
	return Number(n) + " traces"
}

// Explain puts the verdict of a summary into plain words. It never says "secure".
func Explain(s *result.Summary) {
	v := s.Verdict
	v.Statement = slices.DeleteFunc([]string{
		Headline(s), gainLine(s), searchLine(v), weakestLine(v), costLine(s), findingsLine(s), ttestLine(v),
		simulatedLine(s),
	}, isEmpty)
	if line := unreplayedLine(v); line != "" && v.Outcome == result.Withstood {
		v.Statement = slices.Insert(v.Statement, 1, line)
	}
	v.Next, v.Caveats, v.NotAttacked = nextStep(s), caveats(s), notAttacked(s)
}

func isEmpty(line string) bool { return line == "" }

// Headline gives the outcome of a summary that has a verdict, in one or two sentences.
func Headline(s *result.Summary) string {
	v := s.Verdict
	n, target, build := v.Best, Number(v.Target), buildName(s)
	switch {
	case v.Outcome == result.Broken:
		return fmt.Sprintf("Key recovered from %s of %s, by the %s attacker. The target was %s.",
			traces(*n.Traces), build, n.Attacker, target)
	case v.Outcome == result.Inconclusive:
		return fmt.Sprintf("Inconclusive: %s was not shown to withstand %s traces, because %s.", build, target,
			reasons(v.Reasons, v))
	case n.Recovered():
		return fmt.Sprintf("Withstood the target of %s traces: the best attacker, %s, needed %s (at least %s) of %s.",
			target, n.Attacker, traces(*n.Traces), Number(n.Low), build)
	case n.Estimated:
		return fmt.Sprintf("Withstood the target of %s traces: the best attacker, %s, would need an estimated %s "+
			"traces (at least %s) of %s.",
			target, n.Attacker, Figure(float64(*n.Traces)), Figure(float64(n.Low)), build)
	}
	return fmt.Sprintf("Withstood the target of %s traces: no attacker made progress with %s of %s.", target,
		traces(n.Attacked), build)
}

func buildName(s *result.Summary) string {
	if v := s.Verdict; v.Cycle > 0 {
		return fmt.Sprintf("cycle %d (%s)", v.Cycle, s.Cycles[v.Cycle].Plan)
	}
	return "the untouched firmware"
}

func gainLine(s *result.Summary) string {
	v := s.Verdict
	g := v.Gain
	switch {
	case v.Cycle == 0 || v.Best == nil:
		return ""
	case g == nil:
		return fmt.Sprintf("No gain can be stated: no attacker broke even the untouched firmware with %s.",
			traces(v.Best.Attacked))
	}
	before := Count(g.Before.MedianByte, v.Best.Attacked)
	switch {
	case g.Estimated:
		return fmt.Sprintf("The gain is an estimated %s (%s) for the median key byte, which took %s on the "+
			"untouched firmware.",
			Figure(g.Ratio), interval(g), traces(*g.Before.MedianByte))
	case g.AtLeast && v.Outcome == result.Inconclusive:
		return fmt.Sprintf("No gain was shown: the median key byte took %s → %s traces, but only against these "+
			"attackers with these traces.",
			before, Count(nil, v.Best.Attacked))
	case g.AtLeast:
		return fmt.Sprintf("The gain is at least %s: the median key byte takes %s → %s traces.",
			Figure(min(g.Low, float64(v.Best.Low)/float64(*g.Before.MedianByte))), before, Count(nil, v.Best.Attacked))
	case g.Low <= 1:
		return fmt.Sprintf("No gain was shown: the median key byte takes %s → %s traces, which chance explains.",
			before, Count(g.After.MedianByte, v.Best.Attacked))
	}
	return fmt.Sprintf("The gain is %s (%s): the median key byte takes %s → %s traces, and the whole key %s → %s.",
		Figure(g.Ratio), interval(g), before, Count(g.After.MedianByte, v.Best.Attacked),
		Count(g.Before.WholeKey, v.Best.Attacked), Count(g.After.WholeKey, v.Best.Attacked))
}

func searchLine(v *result.Verdict) string {
	if v.Best == nil || v.Best.Search == nil || v.Best.Traces != nil && *v.Best.Search >= *v.Best.Traces {
		return ""
	}
	return fmt.Sprintf("A search of 2^32 guesses for each column of the key would need an estimated %s. "+
		"It was not run, but it sets the low ends.", traces(*v.Best.Search))
}

// weakestLine keeps a build that stands by its median byte from hiding one that does not.
func weakestLine(v *result.Verdict) string {
	best := rank.Best(v.Attacks)
	if v.Outcome == result.Broken || best == nil || best.Disclosure.WeakestByte == nil ||
		*best.Disclosure.WeakestByte >= v.Target {
		return ""
	}
	return fmt.Sprintf("The weakest key byte was recovered from %s. The target is held against the median byte and "+
		"the whole key.",
		traces(*best.Disclosure.WeakestByte))
}

func interval(g *rank.Gain) string {
	if g.High == nil {
		return "95% interval from " + Figure(g.Low) + " up"
	}
	return "95% interval " + Figure(g.Low) + " to " + Figure(*g.High)
}

func costLine(s *result.Summary) string {
	v := s.Verdict
	if v.Cycle == 0 {
		return ""
	}
	line := fmt.Sprintf("It takes %s CPU cycles a call, %.2f times as many, and %s more bytes.",
		Number(s.Cycles[v.Cycle].CPUCycles), v.Overhead, Number(v.ExtraBytes))
	if v.Shares > 0 {
		line += " Generated code has replaced yours, behind the same functions."
	}
	return line
}

// findingsLine says what there is in place of a count, for a primitive that has no attackers.
func findingsLine(s *result.Summary) string {
	c := &s.Cycles[s.Verdict.Cycle]
	if s.Verdict.Best != nil || c.ConstantTime == nil {
		return ""
	}
	lines := map[result.Site]bool{}
	for _, leak := range c.Leaks {
		lines[result.Site{File: leak.File, Line: leak.Line}] = true
	}
	timing := "is constant"
	if !*c.ConstantTime {
		timing = "depends on the key or the input"
	}
	return fmt.Sprintf("%d instructions on %d source lines leak secret values. Its running time %s.", len(c.Leaks),
		len(lines), timing)
}

func ttestLine(v *result.Verdict) string {
	t := result.Worst(v.TTests)
	switch {
	case t == nil:
		return ""
	case len(v.FirstOrder) > 0:
		return "It leaks at first order: " + firstOrder(v) + "."
	}
	inputs := "one fixed input"
	if len(v.TTests) > 1 {
		inputs = fmt.Sprintf("each of %d fixed inputs", len(v.TTests))
	}
	line := fmt.Sprintf("TVLA found no first-order leak in %s for %s.", traces(t.Traces), inputs)
	if order := lowestOrder(v.TTests); order > 0 {
		line += fmt.Sprintf(" It finds one at order %d.", order)
	}
	return line
}

func lowestOrder(tests []result.TTest) (lowest int) {
	for _, t := range tests {
		if order := t.LowestOrder(); order > 0 && (lowest == 0 || order < lowest) {
			lowest = order
		}
	}
	return lowest
}

// firstOrder lists the evidence of a first-order leak.
func firstOrder(v *result.Verdict) string {
	var parts []string
	for _, evidence := range v.FirstOrder {
		switch t := result.Worst(v.TTests); {
		case evidence == result.BySNR:
			parts = append(parts, "the SNR of a secret value is significant")
		case evidence == result.ByAttack:
			parts = append(parts, "a first-order attack works")
		case t != nil && !t.Clean():
			parts = append(parts, fmt.Sprintf("|t| reaches %.1f against a threshold of %.1f at %s", t.SecretPeak,
				t.Threshold, traces(t.Traces)))
		default:
			parts = append(parts, "the same image failed the t-test in its cycle")
		}
	}
	return strings.Join(parts, "; ")
}

func simulatedLine(s *result.Summary) string {
	if s.Bench != "sim" {
		return ""
	}
	return "All of this was measured on the simulated bench. It is no claim about a real chip."
}

// Opening returns the text with which the header of a hardened build opens.
func Opening(s *result.Summary) string {
	if s.Verdict == nil {
		return "Inconclusive: this build has no verdict, so nothing was confirmed of it."
	}
	return strings.Join(s.Verdict.Statement, "\n\n")
}
