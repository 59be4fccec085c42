package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/daemon/report/plot"
	"github.com/leakloop/leakloop/internal/errs"
)

func ttestCommand(c *console) *cobra.Command {
	var numbers []int
	const short = "Welch's t-test of fixed against random inputs (TVLA), up to the fourth order"
	a := newAnalysis(c, "ttest", short, func(ctx context.Context, a *analysis) error {
		var orders []stats.Order
		for _, n := range slices.Compact(slices.Sorted(slices.Values(numbers))) {
			if n < 1 || n > int(stats.HighestOrder) {
				return errs.BadInput(fmt.Errorf("--order %d: use 1 (means), 2 (variances), 3 (skewness) or 4 (kurtosis)", n))
			}
			orders = append(orders, stats.Order(n))
		}
		if !a.cmd.Flags().Changed("order") {
			a.curveRows = 1
		}
		r, err := leakage.TTest(ctx, a.set, a.query, orders...)
		if err != nil {
			return err
		}
		panels := make([]plot.Panel, len(a.curves))
		for i := range panels {
			o := r.Results[i]
			panels[i] = plot.Panel{
				Title: fmt.Sprintf("t-test of order %d, %d fixed against %d random traces", o.Order, r.Fixed, r.Random),
				X:     plot.Axis{Label: "sample"}, Y: plot.Axis{Label: "t"}, Curves: a.curves[i : i+1],
				Levels: []plot.Level{
					{Name: fmt.Sprintf("threshold %.2f", o.Threshold), Value: o.Threshold}, {Value: -o.Threshold},
				},
			}
		}
		return conclude(a, r, func(w io.Writer) { printTTest(w, r) }, panels...)
	}).addAlphaFlag()
	a.bothGroups, a.onePass = true, true
	flags := a.cmd.Flags()
	flags.IntSliceVar(&numbers, "order", []int{1, 2},
		"the `ORDERS` to test, from 1 to 4, such as 3 or 1,2,3,4; without this flag --curve has only the first")
	// The test has no model and no byte, but a script may pass the same flags to every analysis.
	for _, name := range []string{"byte", "model", "round"} {
		flags.Lookup(name).Hidden = true
	}
	return a.cmd
}

func printTTest(w io.Writer, r *leakage.TTestResult) {
	fmt.Fprintf(w, "%d fixed and %d random traces of %d samples\n\n", r.Fixed, r.Random, r.Samples)
	fmt.Fprintln(w, "order  peak |t|  at sample  threshold  leaking samples")
	for _, o := range r.Results {
		fmt.Fprintf(w, "%5d  %8.2f  %9d  %9.2f  %15d\n", o.Order, o.Value, o.Sample, o.Threshold, o.Leaking)
	}
	if r.Detected {
		fmt.Fprintf(w, "\nThe groups differ (%s).\n", alphaText(r.Alpha))
		fmt.Fprintln(w, "Code that handles only the plaintext or ciphertext causes that too.")
	} else {
		fmt.Fprintf(w, "\nNo difference found in these traces (%s).\n", alphaText(r.Alpha))
	}
	fmt.Fprintf(w,
		"The test finds a difference of %.2g standard deviations %.0f times in 100, and may miss a smaller one.\n",
		r.Effect, 100*leakage.TTestPower)
}
