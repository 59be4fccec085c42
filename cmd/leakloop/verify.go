package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/daemon/campaign/verify"
)

func verifyCommand(c *console) *cobra.Command {
	return &cobra.Command{
		Use:   "verify DIR",
		Short: "Check every checksum, ciphertext and count in a campaign's folder, and name what is damaged",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var r *verify.Report
			err := c.showShare("verifying", func(progress func(share float64)) (err error) {
				r, err = verify.Folder(cmd.Context(), args[0], progress)
				return err
			})
			if err != nil {
				return err
			}
			err = emit(c, r, func(w io.Writer) {
				for _, problem := range r.Problems {
					fmt.Fprintln(w, problem)
				}
				fmt.Fprintf(w,
					"Checked %d traces in %d segments, %d ciphertexts, %d firmware images and %d other files.\n",
					r.Traces, r.Segments, r.Ciphertexts, r.Images, r.Files)
				if r.Dropped > 0 {
					fmt.Fprintf(w, "%d more traces were not kept, on purpose.\n", r.Dropped)
				}
				if r.Intact {
					fmt.Fprintln(w, "All intact.")
				}
			})
			if err == nil && !r.Intact {
				return fmt.Errorf("%s failed %d of its checks, first: %s", args[0], len(r.Problems), r.Problems[0])
			}
			return err
		},
	}
}
