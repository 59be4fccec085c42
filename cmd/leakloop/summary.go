package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/leakloop/leakloop/analysis/attack"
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
		return errMissed
	}
	return nil
}

func printSummary(w io.Writer, s *result.Summary) {
	fmt.Fprintf(w, "\nCampaign %s is %s: firmware %s on the %s bench, seed %d.\n", s.ID, s.State, s.Setup.Firmware, s.Bench, s.Setup.Seed)
	if s.Cause != "" && s.State == result.Done {
		fmt.Fprintf(w, "It ended early: %s.\n", s.Cause)
	} else if s.Cause != "" {
		fmt.Fprintf(w, "Cause: %s\n", s.Cause)
	}
	if len(s.Cycles) > 0 {
		printLeaks(w, s.Cycles[0].Leaks)
		printCycles(w, s.Cycles)
	}
	if v := s.Verdict; v != nil {
		fmt.Fprintln(w, "\nVerdict, on fresh traces of the whole call:")
		for _, line := range v.Statement {
			printWrapped(w, line)
		}
		printWrapped(w, "Not attacked: "+strings.Join(v.NotAttacked, "; ")+".")
	}
	for i, r := range s.Requirements {
		if i == 0 {
			fmt.Fprintln(w, "\nRequirements:")
		}
		mark := "MISSED"
		if r.Met {
			mark = "met"
		}
		fmt.Fprintf(w, "  %-6s  %s: wanted %s; %s\n", mark, r.Name, r.Wanted, r.Measured)
	}
	for i, warning := range s.Warnings {
		if i == 0 {
			fmt.Fprintln(w, "\nWarnings:")
		}
		printWrapped(w, warning)
	}
}

func printLeaks(w io.Writer, leaks []result.Leak) {
	const shown = 6
	if len(leaks) == 0 {
		return
	}
	fmt.Fprintf(w, "\n%d instructions of the untouched firmware leak the key. The leakiest:\n", len(leaks))
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "  SNR\t|t|\tsource\tfunction\tinstruction\tevidence")
	for _, leak := range leaks[:min(shown, len(leaks))] {
		fmt.Fprintf(table, "  %.2f\t%.0f\t%s:%d\t%s\t%s\t%s\n",
			leak.SNR, leak.T, leak.File, leak.Line, leak.Function, leak.Instruction, strings.Join(leak.Evidence, " "))
	}
	_ = table.Flush()
}

func printCycles(w io.Writer, cycles []result.Cycle) {
	fmt.Fprintln(w, "\nEach cycle, with the traces that each attacker needs for the median key byte:")
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "  cycle\timage\tcost\ttraces\traw SNR\t|t|")
	for _, outcome := range cycles[0].Attacks {
		fmt.Fprintf(table, "\t%s", outcome.Attacker)
	}
	fmt.Fprintln(table, "\tplan")
	for _, cycle := range cycles {
		image, cost, t, plan := "-", "-", "-", cycle.Plan
		if cycle.FirmwareSHA256 != "" {
			image = cycle.FirmwareSHA256[:8]
		}
		if cycle.Overhead > 0 {
			cost = fmt.Sprintf("%.2fx", cycle.Overhead)
		}
		if cycle.TTest != nil {
			t = fmt.Sprintf("%.1f", cycle.TTest.SecretPeak)
		}
		if cycle.Index > 0 && !cycle.Kept {
			plan += " (no better)"
		}
		fmt.Fprintf(table, "  %d\t%s\t%s\t%d\t%.2f\t%s", cycle.Index, image, cost, cycle.Traces, peakSNR(cycle.SNR), t)
		for _, outcome := range cycle.Attacks {
			fmt.Fprintf(table, "\t%s", result.Count(outcome.Disclosure.MedianByte, outcome.Traces))
		}
		fmt.Fprintf(table, "\t%s\n", plan)
	}
	_ = table.Flush()
	fmt.Fprintln(w, "  A falling SNR proves nothing: a build is only as good as the best attacker finds it.")
}

func peakSNR(snr *result.SNR) float64 { return slices.Max(snr.Peak[:]) }

// strongest returns the attacker that needed the fewest traces in a cycle, and that count.
func strongest(cycle *result.Cycle) (attacker attack.Name, traces string) {
	var least *int
	attacker = "any attacker"
	for _, o := range cycle.Attacks {
		if n := o.Disclosure.MedianByte; n != nil && o.Attacker != attack.Oracle && (least == nil || *n < *least) {
			attacker, least = o.Attacker, n
		}
	}
	return attacker, result.Count(least, cycle.Traces)
}

// printWrapped prints a paragraph as an indented item.
func printWrapped(w io.Writer, text string) {
	const width = 100
	line := "  -"
	for word := range strings.FieldsSeq(text) {
		if len(line)+1+len(word) > width {
			fmt.Fprintln(w, line)
			line = "   "
		}
		line += " " + word
	}
	fmt.Fprintln(w, line)
}
