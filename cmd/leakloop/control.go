package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// controlCommands are pause, resume and stop.
func controlCommands(c *console) []*cobra.Command {
	command := func(action, short string) *cobra.Command {
		cmd := &cobra.Command{Use: action + " ID", Short: short, Args: cobra.ExactArgs(1)}
		daemon := addClientFlags(cmd)
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			summary, err := daemon.Control(cmd.Context(), args[0], action)
			if err != nil {
				return err
			}
			return emit(c, summary, func(w io.Writer) { fmt.Fprintf(w, "%s is %s\n", summary.ID, summary.State) })
		}
		return cmd
	}
	return []*cobra.Command{
		command("pause", "Take a campaign off the daemon's bench until it is resumed"),
		command("resume", "Put a paused campaign back in the daemon's queue"),
		command("stop", "End a campaign for good, keeping what it has measured"),
	}
}
