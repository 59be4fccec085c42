package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/daemon/result"
)

// Table is a table in words. Its first column names each row.
type Table struct {
	Title   string   `json:"title"`
	Columns []Column `json:"columns"`
	Rows    [][]Cell `json:"rows"`
	Note    string   `json:"note"`
}

// Column is the head of a column. Numbers are set flush right.
type Column struct {
	Title  string `json:"title"`
	Number bool   `json:"number,omitempty"`
}

// Cell is a text, with a note in small type below it. Tone is "", "bad", "warn" or an outcome.
type Cell struct {
	Text string `json:"text"`
	Note string `json:"note,omitempty"`
	Tone string `json:"tone,omitempty"`
}

// absent stands for what was not measured, which must never read as 0.
const absent = "–"

// column is a Column with what fills it.
type column[T any] struct {
	Column
	cell func(T) Cell
}

func words[T any](title string, cell func(T) Cell) column[T] {
	return column[T]{Column{title, false}, cell}
}

func numbers[T any](title string, cell func(T) Cell) column[T] {
	return column[T]{Column{title, true}, cell}
}

// newTable leaves out the columns in which no row has a text.
func newTable[T any](title, note string, rows []T, columns ...column[T]) Table {
	t := Table{Title: title, Note: note, Rows: make([][]Cell, len(rows))}
	for _, c := range columns {
		if !slices.ContainsFunc(rows, func(row T) bool { return c.cell(row).Text != "" }) {
			continue
		}
		t.Columns = append(t.Columns, c.Column)
		for i, row := range rows {
			cell := c.cell(row)
			cell.Text = cmp.Or(cell.Text, absent)
			t.Rows[i] = append(t.Rows[i], cell)
		}
	}
	return t
}

// when returns text if it applies, and otherwise nothing.
func when(applies bool, text string) string {
	if applies {
		return text
	}
	return ""
}

func whole(n int) Cell { return Cell{Text: when(n > 0, Number(n))} }

func figure(v float64) Cell { return Cell{Text: when(v > 0, Figure(v))} }

func percent(share float64) string { return Figure(100*share) + "%" }

// peak marks a statistic that is past its threshold.
func peak(v, threshold float64) Cell {
	return Cell{Text: figure(v).Text, Tone: when(threshold > 0 && v > threshold, "bad")}
}

func information(pi *rank.Information) Cell {
	if pi == nil {
		return Cell{}
	}
	return Cell{Text: fmt.Sprintf("%.2g", pi.Bits), Note: fmt.Sprintf("%.2g to %.2g", pi.Low, pi.High)}
}

func buildsTable(s *result.Summary) Table {
	type cycle = result.Cycle
	note := "Only the counts marked as fresh were confirmed; the others come from the traces that chose between builds."
	counted := slices.ContainsFunc(s.Cycles, func(c cycle) bool { return c.Best != nil })
	return newTable("", when(counted, note), s.Cycles,
		words("Build", func(c cycle) Cell {
			cell := Cell{Text: fmt.Sprintf("Cycle %d: %s", c.Index, cmp.Or(c.Plan, c.Defence))}
			if v := s.Verdict; v != nil && v.Cycle == c.Index {
				cell.Note, cell.Tone = "the verdict's build: "+string(v.Outcome), string(v.Outcome)
			} else if short := Shortfall(&c); short != "" {
				cell.Note = short
			} else if c.Index > 0 && !c.Kept {
				cell.Note = "no better than an earlier one"
			}
			return cell
		}),
		numbers("Traces needed", func(c cycle) Cell {
			best, fresh := BestOf(s, &c)
			if best == nil {
				return Cell{}
			}
			by := when(best.Traces != nil, string(best.Attacker))
			return Cell{Text: Need(best), Note: strings.Trim(by+when(fresh, ", fresh"), ", ")}
		}),
		numbers("Perceived information, bits", func(c cycle) Cell {
			best, _ := BestOf(s, &c)
			return information(cmp.Or(best, new(result.Need)).Information)
		}),
		numbers("CPU cycles", func(c cycle) Cell {
			return Cell{
				Text: whole(c.CPUCycles).Text,
				Note: when(c.Index > 0 && c.Overhead > 0, Figure(c.Overhead)+"×"),
			}
		}),
		numbers("Flash bytes", func(c cycle) Cell {
			return Cell{Text: whole(c.FlashBytes).Text, Note: when(c.Pool > 1, fmt.Sprint("pool of ", c.Pool))}
		}),
		numbers("First-order |t|", func(c cycle) Cell {
			t := cmp.Or(c.TTest, new(result.TTest))
			return peak(t.SecretPeak, t.Threshold)
		}),
		numbers("Leaking instructions", func(c cycle) Cell {
			return Cell{Text: when(len(c.Leaks) > 0 || s.Setup.Compiler != "", Number(len(c.Leaks)))}
		}),
	)
}

// attackTables prefers the verdict's attacks to the cycles' own.
func attackTables(s *result.Summary) (all []Table) {
	add := func(title string, outcomes []rank.Outcome) {
		if len(outcomes) > 0 {
			all = append(all, attackTable(title, outcomes))
		}
	}
	if v := s.Verdict; v != nil && len(v.Attacks) > 0 {
		add(fmt.Sprintf("Cycle %d, on fresh traces", v.Cycle), v.Attacks)
		if v.Cycle > 0 {
			add("The untouched firmware, on fresh traces", v.Baseline)
			all = append(all, gainTables(v)...)
		}
	} else if last := len(s.Cycles) - 1; last >= 0 {
		for _, i := range slices.Compact([]int{last, 0}) {
			add(fmt.Sprintf("Cycle %d, on the cycle's own traces", i), s.Cycles[i].Attacks)
		}
	}
	if len(all) > 0 {
		all[0].Note = "A count is the number of traces from which a secret stays found, as the median over disjoint " +
			"attack sets. The whole key counts as found once its rank stays under 2³². “>N” means that N " +
			"traces were not enough; it never means secure. Guessing entropy, success rate and key rank are " +
			"those at the end of an attack."
	}
	return all
}

func attackTable(title string, outcomes []rank.Outcome) Table {
	type outcome = rank.Outcome
	last := func(o outcome) rank.Point {
		if len(o.Ranks) == 0 {
			return rank.Point{}
		}
		return o.Ranks[len(o.Ranks)-1]
	}
	count := func(o outcome, n *int, estimate func(*rank.Estimate) rank.Range) Cell {
		cell := Cell{Text: Count(n, o.Traces)}
		if n == nil && estimate != nil && o.Estimate != nil && estimate(o.Estimate).Traces != nil {
			cell.Note = "estimated " + Figure(float64(*estimate(o.Estimate).Traces))
		}
		return cell
	}
	return newTable(title, "", outcomes,
		words("Attacker", func(o outcome) Cell {
			notes := []string{o.Variant, when(o.Bound, "a bound, outside the verdict"),
				when(o.Estimated, "an estimate, not an attack that was run"), when(o.Improving, "still improving"),
				when(o.Falling, "key rank still falling"), when(o.Profiling > 0, "profiled on "+traces(o.Profiling))}
			if o.Accuracy != nil {
				notes = append(notes, "accuracy "+percent(*o.Accuracy))
			}
			return Cell{Text: string(o.Attacker), Note: strings.Join(slices.DeleteFunc(notes, isEmpty), "; "),
				Tone: when(o.Improving || o.Falling, "warn")}
		}),
		numbers("Weakest byte", func(o outcome) Cell { return count(o, o.Disclosure.WeakestByte, nil) }),
		numbers("Median byte", func(o outcome) Cell {
			return count(o, o.Disclosure.MedianByte, func(e *rank.Estimate) rank.Range { return e.MedianByte })
		}),
		numbers("Whole key", func(o outcome) Cell {
			return count(o, o.Disclosure.WholeKey, func(e *rank.Estimate) rank.Range { return e.WholeKey })
		}),
		numbers("Guessing entropy", func(o outcome) Cell { return figure(last(o).GuessingEntropy) }),
		numbers("Success rate", func(o outcome) Cell {
			if rate := last(o).SuccessRate; rate != nil {
				return Cell{Text: percent(*rate)}
			}
			return Cell{}
		}),
		numbers("Key rank, log2", func(o outcome) Cell { return Cell{Text: fmt.Sprintf("%.1f", o.EntropyBits)} }),
		numbers("Perceived information, bits", func(o outcome) Cell { return information(o.Information) }),
		numbers("Traces", func(o outcome) Cell {
			return Cell{Text: Number(o.Traces), Note: when(o.Sets > 1, fmt.Sprint(o.Sets, " sets"))}
		}),
	)
}

func gainTables(v *result.Verdict) (all []Table) {
	if v.Gain != nil {
		all = append(all, gainTable("The gain, against the best attacker on each side", v.Gain, v))
	}
	if v.SearchGain != nil {
		all = append(all, gainTable("Estimated gain against 2³² guesses a column", v.SearchGain, v))
	}
	return all
}

func gainTable(title string, g *rank.Gain, v *result.Verdict) Table {
	type secret struct {
		name          string
		before, after *int
		factor        *rank.Factor
	}
	attacked := cmp.Or(v.Best, new(result.Need)).Attacked
	median := &rank.Factor{Ratio: g.Ratio, Low: g.Low, High: g.High, AtLeast: g.AtLeast, Estimated: g.Estimated}
	return newTable(title, "", []secret{
		{"Weakest byte", g.Before.WeakestByte, g.After.WeakestByte, g.WeakestByte},
		{"Median byte", g.Before.MedianByte, g.After.MedianByte, median},
		{"Whole key", g.Before.WholeKey, g.After.WholeKey, g.WholeKey},
	},
		words("Secret", func(s secret) Cell { return Cell{Text: s.name} }),
		numbers("Untouched", func(s secret) Cell {
			return Cell{Text: Count(s.before, cmp.Or(v.BaselineBest, new(result.Need)).Attacked)}
		}),
		numbers(fmt.Sprint("Cycle ", v.Cycle), func(s secret) Cell { return Cell{Text: Count(s.after, attacked)} }),
		numbers("Gain", func(s secret) Cell {
			switch f := s.factor; {
			case f == nil:
				return Cell{}
			case f.Low <= 1 || f.AtLeast && !f.Estimated && v.Outcome == result.Inconclusive:
				return Cell{Text: "none shown"}
			case f.AtLeast && !f.Estimated:
				return Cell{Text: "at least " + Figure(f.Low) + "×"}
			default:
				return Cell{Text: Figure(f.Ratio) + "×" + when(f.Estimated, " (estimated)"),
					Note: interval(&rank.Gain{Low: f.Low, High: f.High})}
			}
		}),
	)
}

// featured returns cycle 0, and then the chosen cycle or, before the verdict, the latest.
func featured(s *result.Summary) (cycles []*result.Cycle) {
	chosen := len(s.Cycles) - 1
	if s.Verdict != nil {
		chosen = s.Verdict.Cycle
	}
	for i := range s.Cycles {
		if i == 0 || i == chosen {
			cycles = append(cycles, &s.Cycles[i])
		}
	}
	return cycles
}

func ttestTable(s *result.Summary) Table {
	type test struct {
		title string
		*result.TTest
	}
	var tests []test
	if v := s.Verdict; v != nil {
		for i := range v.TTests {
			tests = append(tests, test{fmt.Sprintf("Verdict, input %d", i+1), &v.TTests[i]})
		}
	}
	for _, c := range slices.Backward(featured(s)) {
		if c.TTest != nil {
			tests = append(tests, test{fmt.Sprint("Cycle ", c.Index), c.TTest})
		}
	}
	higher := func(order int) column[test] {
		return numbers(fmt.Sprint("Order ", order), func(t test) Cell {
			if order-3 >= len(t.SecretHigherPeaks) {
				return Cell{}
			}
			return peak(t.SecretHigherPeaks[order-3], t.Threshold)
		})
	}
	tuples := func(u *result.TupleTest, t test, kind string) Cell {
		if u == nil {
			return Cell{}
		}
		cell := peak(u.Peak, t.Threshold)
		cell.Note = Number(u.Tuples) + " " + kind
		return cell
	}
	note := "Each figure is the largest |t| of Welch's test, a fixed input against random ones, with public " +
		"data left aside. The two- and three-point tests multiply samples in which shares pass; masking " +
		"with d shares is expected to fail at order d. The threshold divides the chance of a false " +
		"alarm among all the tests made (Bonferroni). The detectable effect is the smallest difference " +
		"of means that this many traces find 95% of the time: a smaller leak may be there."
	return newTable("", note, tests,
		words("Test", func(t test) Cell {
			if order := t.LowestOrder(); order > 0 {
				return Cell{Text: t.title, Note: fmt.Sprint("leaks at order ", order)}
			}
			return Cell{Text: t.title, Note: "no leak found"}
		}),
		numbers("Traces", func(t test) Cell { return whole(t.Traces) }),
		numbers("Order 1", func(t test) Cell {
			cell := peak(t.SecretPeak, t.Threshold)
			cell.Note = when(t.Peak > t.SecretPeak, "public "+Figure(t.Peak))
			return cell
		}),
		numbers("Order 2", func(t test) Cell { return peak(t.SecretSecondOrderPeak, t.Threshold) }),
		higher(3), higher(4),
		numbers("Two-point", func(t test) Cell { return tuples(t.TwoPoint, t, "pairs") }),
		numbers("Three-point", func(t test) Cell { return tuples(t.ThreePoint, t, "triples") }),
		numbers("Threshold", func(t test) Cell {
			return Cell{Text: Figure(t.Threshold), Note: percent(t.Alpha) + " in " + Number(t.Tests) + " tests"}
		}),
		numbers("Detectable effect", func(t test) Cell { return Cell{Text: Figure(t.Detectable) + " σ"} }),
	)
}

// maxLeaks bounds a table of leaks; the listing shades them all.
const maxLeaks = 20

func leaksTable(leaks []result.Leak) Table {
	type leak = result.Leak
	note := when(len(leaks) > maxLeaks,
		fmt.Sprintf("These are the strongest %d. The cycle's result.json has them all.", maxLeaks))
	return newTable("", note, leaks[:min(len(leaks), maxLeaks)],
		words("Instruction", func(l leak) Cell { return Cell{Text: l.Instruction} }),
		words("Source", func(l leak) Cell {
			return Cell{
				Text: cmp.Or(when(l.File != "", fmt.Sprintf("%s:%d", l.File, l.Line)), absent),
				Note: l.Function,
			}
		}),
		numbers("Sample", func(l leak) Cell { return Cell{Text: when(l.Sample >= 0, Number(l.Sample))} }),
		words("Key bytes", func(l leak) Cell {
			return Cell{Text: cmp.Or(when(len(l.Bytes) == 16, "all"), strings.Trim(fmt.Sprint(l.Bytes), "[]"))}
		}),
		numbers("SNR", func(l leak) Cell { return figure(l.SNR) }),
		numbers("|t|", func(l leak) Cell { return figure(l.T) }),
		words("Evidence", func(l leak) Cell { return Cell{Text: strings.Join(l.Evidence, ", ")} }),
	)
}
