package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
)

// concludeCampaign prints a campaign that has left the bench, and returns the error that gives its exit status.
func concludeCampaign(c *console, s *result.Summary) error {
	if err := emit(c, s, func(w io.Writer) { printSummary(w, s) }); err != nil {
		return err
	}
	switch {
	case s.State != result.Done:
		return fmt.Errorf("the campaign is %s: %s", s.State, s.Cause)
	case s.Missed():
		return missed("the campaign missed its requirements")
	}
	return nil
}

// printSummary puts the answer first, and keeps to about one screen. The report has the rest.
func printSummary(w io.Writer, s *result.Summary) {
	fmt.Fprintln(w)
	if v := s.Verdict; v != nil {
		printAnswer(w, s)
	} else if s.State == result.Done {
		printWrapped(w, "", "There is no verdict, so nothing was confirmed.")
	}
	for _, r := range s.Requirements {
		mark := "MISSED"
		if r.Met {
			mark = "met"
		}
		printWrapped(w, fmt.Sprintf("  %-8s", mark), fmt.Sprintf("%s: wanted %s; %s", r.Name, r.Wanted, r.Measured))
	}
	if v := s.Verdict; v != nil && v.Next != "" {
		printWrapped(w, "Next: ", v.Next)
	}
	if len(s.Cycles) > 0 {
		printCycles(w, s)
		printLeaks(w, s.Cycles[0].Leaks)
	}
	fmt.Fprintf(w, "\nCampaign %s is %s: firmware %s on the %s bench, seed %d.\n", s.ID, s.State, s.Setup.Firmware,
		s.Bench, s.Setup.Seed)
	if s.BenchTime != nil {
		fmt.Fprintln(w, report.Idleness(s.BenchTime))
	}
	if s.Cause != "" && s.State == result.Done {
		printWrapped(w, "", "It ended early: "+s.Cause+".")
	} else if s.Cause != "" {
		fmt.Fprintf(w, "Cause: %s\n", s.Cause)
	}
	for _, warning := range s.Warnings {
		printWrapped(w, "Warning: ", warning)
	}
}

func printAnswer(w io.Writer, s *result.Summary) {
	v, headline := s.Verdict, report.Headline(s)
	if isTerminal(w) && os.Getenv("NO_COLOR") == "" {
		colours := map[result.Outcome]string{result.Broken: "31", result.Withstood: "32", result.Inconclusive: "33"}
		fmt.Fprintf(w, "\x1b[1;%sm", colours[v.Outcome])
		printWrapped(w, "", headline)
		fmt.Fprint(w, "\x1b[0m")
	} else {
		printWrapped(w, "", headline)
	}
	for _, line := range v.Statement {
		if line != headline {
			printWrapped(w, "  - ", line)
		}
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func printLeaks(w io.Writer, leaks []result.Leak) {
	const shown = 3
	if len(leaks) == 0 {
		return
	}
	fmt.Fprintf(w, "\nInstructions of the untouched firmware that leak the key: %d. The strongest:\n", len(leaks))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, leak := range leaks[:min(shown, len(leaks))] {
		var strength []string
		if leak.SNR > 0 {
			strength = append(strength, fmt.Sprintf("SNR %.2f", leak.SNR))
		}
		if leak.T > 0 {
			strength = append(strength, fmt.Sprintf("|t| %.0f", leak.T))
		}
		fmt.Fprintf(table, "  %s:%d\t%s\t%s\t%s\n", leak.File, leak.Line, leak.Function, leak.Instruction,
			strings.Join(strength, ", "))
	}
	_ = table.Flush()
}

func printCycles(w io.Writer, s *result.Summary) {
	fmt.Fprintln(w)
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  cycle\tbuild\tCPU cycles\t|t|\ttraces needed\tby")
	for _, cycle := range s.Cycles {
		cost, t, by := "-", "-", rank.Name("-")
		if cycle.CPUCycles > 0 {
			cost = report.Number(cycle.CPUCycles)
		}
		if cycle.TTest != nil {
			t = fmt.Sprintf("%.1f", cycle.TTest.SecretPeak)
		}
		best, _ := report.BestOf(s, &cycle)
		if best != nil && best.Traces != nil {
			by = best.Attacker
		}
		fmt.Fprintf(table, "  %d\t%s\t%s\t%s\t%s\t%s\n", cycle.Index, cycle.Plan, cost, t, report.Need(best), by)
	}
	_ = table.Flush()
	for _, cycle := range s.Cycles {
		if short := report.Shortfall(&cycle); short != "" {
			printWrapped(w, "  ", fmt.Sprintf("Cycle %d %s.", cycle.Index, short))
		}
	}
}

// printWrapped prints a paragraph that hangs from its label.
func printWrapped(w io.Writer, label, text string) {
	const width = 100
	line, fresh := label, true
	for word := range strings.FieldsSeq(text) {
		if !fresh && utf8.RuneCountInString(line+word) >= width {
			fmt.Fprintln(w, line)
			line, fresh = strings.Repeat(" ", len(label)), true
		}
		if !fresh {
			line += " "
		}
		line, fresh = line+word, false
	}
	fmt.Fprintln(w, line)
}
