package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
)

func statusCommand(c *console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [ID]",
		Short: "List the daemon's campaigns, or show what one has found",
		Args:  cobra.MaximumNArgs(1),
	}
	daemon := addClientFlags(cmd)
	link := cmd.Flags().Bool("link", false, "print a link that opens the live page; it holds the token")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *link {
			url, err := daemon.PageURL()
			if err != nil {
				return err
			}
			return emit(c, address{url}, func(w io.Writer) { fmt.Fprintln(w, url) })
		}
		if len(args) == 1 {
			summary, err := daemon.Summary(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return emit(c, summary, func(w io.Writer) { printSummary(w, summary) })
		}
		list, err := daemon.List(cmd.Context())
		if err != nil {
			return err
		}
		return emit(c, list, func(w io.Writer) { printQueue(w, list.Campaigns) })
	}
	return cmd
}

func printQueue(w io.Writer, entries []api.Entry) {
	if len(entries) == 0 {
		fmt.Fprintln(w, "No campaign yet: leakloop start queues one.")
		return
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ID\tSTATE\tCYCLES\tNAME\tNOTE")
	for _, e := range entries {
		note, _, _ := strings.Cut(e.Cause, "\n")
		if e.Progress != nil {
			note = report.Doing(e.Progress)
		} else if e.State == result.Done && e.Outcome != "" {
			note = string(e.Outcome)
		}
		if e.Missed {
			note = strings.TrimPrefix(note+"; missed its requirements", "; ")
		}
		fmt.Fprintf(table, "%s\t%s\t%d/%d\t%s\t%s\n", e.ID, e.State, e.Cycles, e.Planned, e.Name, note)
	}
	table.Flush()
}
