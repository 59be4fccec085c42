package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/verdict"
	"github.com/leakloop/leakloop/internal/errs"
)

func compareCommand(c *console) *cobra.Command {
	return &cobra.Command{
		Use:   "compare A B",
		Short: "Show what got better or worse from campaign A to campaign B",
		Long: "Compare the builds that two campaigns hand over: outcome, traces needed, cost and leaking lines.\n" +
			"The exit status is 3 if B is easier to break, leaks more with no better count, or costs more for nothing.",
		Example: "  leakloop compare release-1.2 nightly",
		Args:    cobra.ExactArgs(2),
		RunE: func(_ *cobra.Command, args []string) error {
			a, setupA, errA := readSide(result.Folder(args[0]))
			b, setupB, errB := readSide(result.Folder(args[1]))
			if err := errors.Join(errA, errB); err != nil {
				return err
			}
			if setupA.Instruments != setupB.Instruments {
				fmt.Fprintln(c.stderr, "note: the two were measured on different benches, which may explain a change")
			}
			comparison := verdict.Compare(a, b)
			if err := emit(c, comparison, func(w io.Writer) { printComparison(w, comparison) }); err != nil {
				return err
			}
			if comparison.Regressed {
				return missed(args[1] + " is worse than " + args[0])
			}
			return nil
		},
	}
}

// readSummary reads that of a folder that the user named.
func readSummary(folder result.Folder) (*result.Summary, error) {
	summary, err := folder.ReadSummary()
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, errs.BadInputf("%s is not a campaign's folder: give the one that holds summary.json", folder)
	}
	return summary, err
}

func readSide(folder result.Folder) (verdict.Side, *result.Setup, error) {
	summary, err := readSummary(folder)
	if err != nil {
		return verdict.Side{}, nil, err
	}
	if summary.State != result.Done || len(summary.Cycles) == 0 {
		return verdict.Side{}, nil, errs.BadInputf("%s is %s, and only finished campaigns compare: see leakloop "+
			"run --out %[1]s", folder, summary.State)
	}
	detail, err := folder.ReadDetail(verdict.ChosenCycle(summary))
	if err != nil {
		return verdict.Side{}, nil, err
	}
	return verdict.NewSide(summary, detail.Sources), &summary.Setup, nil
}

func printComparison(w io.Writer, c *verdict.Comparison) {
	a, b := &c.A, &c.B
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\t%s\t%s\t\n", a.ID, b.ID)
	fmt.Fprintf(table, "build\t%s\t%s\t\n", a.Plan, b.Plan)
	fmt.Fprintf(table, "outcome\t%s\t%s\t%s\n", a.Outcome, b.Outcome, c.Outcome)
	fmt.Fprintf(table, "traces needed\t%s\t%s\t%s\n", report.Need(a.Best), report.Need(b.Best), c.Count)
	fmt.Fprintf(table, "first-order leakage\t\t\t%s\n", c.FirstOrder)
	fmt.Fprintf(table, "CPU cycles\t%s\t%s\t%s\n", report.Number(a.CPUCycles), report.Number(b.CPUCycles), c.CPUCycles)
	fmt.Fprintf(table, "bytes\t%s\t%s\t%s\n", report.Number(a.FlashBytes), report.Number(b.FlashBytes), c.FlashBytes)
	_ = table.Flush()

	unchanged := 0
	fmt.Fprintln(w)
	for _, change := range []verdict.Change{verdict.Worse, verdict.Better, verdict.Unchanged} {
		for _, line := range c.Lines {
			switch {
			case line.Change != change:
			case change == verdict.Unchanged:
				unchanged++
			default:
				fmt.Fprintf(table, "%s\t%s:%d\t%s → %s\t%.50q\n",
					change, line.File, cmp.Or(line.B, line.A).Line, strength(line.A), strength(line.B), line.Text)
			}
		}
	}
	_ = table.Flush()
	fmt.Fprintf(w, "%d of %d leaking source lines are unchanged.\n", unchanged, len(c.Lines))
}

func strength(leak *verdict.LineLeak) string {
	switch {
	case leak == nil:
		return "none"
	case leak.SNR > 0:
		return fmt.Sprintf("SNR %.2f", leak.SNR)
	}
	return fmt.Sprintf("|t| %.0f", leak.T)
}
