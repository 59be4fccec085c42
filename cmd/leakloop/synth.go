package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/analysis/synth"
	"github.com/leakloop/leakloop/capture"
)

func synthCommand(c *console) *cobra.Command {
	var (
		out    string
		points int
		seed   uint64
	)
	s := synth.Defaults()
	cmd := &cobra.Command{
		Use:   "synth --out DIR",
		Short: "Write synthetic traces whose leaking samples are known",
		Example: `  leakloop synth --out plain
  leakloop synth --out masked --masked --traces 100000
  leakloop synth --out nothing --points 0 --correlation 0.8 --drift 2`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	flags.StringVar(&out, "out", "", "the SET's `DIR`, absent or empty")
	flags.IntVar(&s.Traces, "traces", s.Traces, "write `N` traces")
	flags.IntVar(&s.Samples, "samples", s.Samples, "of `N` samples each")
	flags.IntVar(&points, "points", 0, "spread `N` leaking points evenly; 0 leaks nothing (default 1, or 4 if masked)")
	flags.IntSliceVar(&s.Points, "at", nil, "put the leaking points at these `SAMPLES`")
	flags.Float64SliceVar(&s.Alpha, "alpha", s.Alpha,
		"the `SHARE` of a point's variance that leaks: one, or one for each point")
	flags.IntVar(&s.Byte, "byte", 0, "leak the S-box output of key byte `N`")
	flags.IntVar(&s.Desync, "desync", 0, "shift traces against each other by up to `N` samples")
	flags.BoolVar(&s.Masked, "masked", false, "leak a random mask and the masked value, at the points by turns")
	flags.Float64Var(&s.Correlation, "correlation", 0, "correlation `R` of the noise in neighbouring samples")
	flags.Float64Var(&s.Drift, "drift", 0, "let offset and gain wander by `N` standard deviations of the noise")
	flags.Uint64Var(&seed, "seed", 0, "one seed `N` gives one set (default: drawn fresh and recorded)")
	_ = cmd.MarkFlagRequired("out")
	cmd.MarkFlagsMutuallyExclusive("points", "at")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !flags.Changed("seed") {
			seed = uint64(rand.Uint32())
		}
		if !flags.Changed("points") {
			if points = 1; s.Masked {
				points = 4
			}
		}
		if !flags.Changed("at") {
			if err := s.SpreadPoints(points); err != nil {
				return err
			}
		}
		var truth *synth.Truth
		err := c.showShare("writing", func(progress func(float64)) (err error) {
			truth, err = writeSynthetic(cmd.Context(), out, s, capture.Seed(seed), progress)
			return err
		})
		if err != nil {
			return err
		}
		return emit(c, truth, func(w io.Writer) {
			fmt.Fprintf(w, "Wrote %d traces of %d samples to %s, from seed %d.\n", s.Traces, s.Samples, out, seed)
			fmt.Fprintf(w, "Samples that leak byte %d: %s\n", s.Byte, sampleList(truth.Leaking))
			fmt.Fprintf(w, "The truth is in %s.\n", filepath.Join(out, truthFile))
		})
	}
	return cmd
}
