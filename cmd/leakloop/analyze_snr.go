package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/daemon/report/plot"
)

func snrCommand(c *console) *cobra.Command {
	var equalClasses bool
	const short = "Signal-to-noise ratio of the S-box outputs, or of any field"
	a := newAnalysis(c, "snr", short, func(ctx context.Context, a *analysis) error {
		weighting := stats.BySize
		if equalClasses {
			weighting = stats.EqualClasses
		}
		r, err := leakage.SNR(ctx, a.set, a.query, weighting)
		if err != nil {
			return err
		}
		var floor, threshold float64
		for _, b := range r.Results {
			if floor = max(floor, b.Floor); b.Threshold < stats.Unreachable {
				threshold = max(threshold, b.Threshold)
			}
		}
		return conclude(a, r, func(w io.Writer) { printSNR(w, r) },
			a.byteCurves(fmt.Sprintf("SNR of %s, model %s, %d traces", a.subject(), r.Model, r.Traces), "SNR",
				plot.Level{Name: "threshold", Value: threshold}, plot.Level{Name: "noise floor", Value: floor, Faint: true}))
	}).addAlphaFlag().addLabelFlag()
	a.onePass = true
	a.cmd.Flags().BoolVar(&equalClasses, "equal-classes", false, "give every class the same weight, whatever its size")
	return a.cmd
}

func printSNR(w io.Writer, r *leakage.SNRResult) {
	fmt.Fprintf(w, "%d traces of %d samples, model %s\n\n", r.Traces, r.Samples, r.Model)
	fmt.Fprintln(w, "byte   peak SNR  at sample  noise floor  threshold  leaking samples")
	leaking := 0
	for _, b := range r.Results {
		threshold := fmt.Sprintf("%.3g", b.Threshold)
		if b.Threshold == stats.Unreachable {
			threshold = "untested"
		}
		fmt.Fprintf(w, "%4d  %9.4g  %9d  %11.3g  %9s  %15d\n", b.Byte, b.Value, b.Sample, b.Floor, threshold, b.Leaking)
		leaking += min(1, b.Leaking)
	}
	if r.Detected {
		fmt.Fprintf(w, "\nLeak found for %d of %d bytes (%s).\n", leaking, len(r.Results), alphaText(r.Alpha))
	} else {
		fmt.Fprintf(w, "\nNo first-order leak found in these traces (%s).\n", alphaText(r.Alpha))
		fmt.Fprintln(w, "Traces out of step need --align, and a masked cipher 'leakloop analyze pairs'.")
	}
}
