package main

import (
	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/drivers/picoscope"
)

func hostCommand() *cobra.Command {
	return &cobra.Command{
		Use:    picoscope.HostCommand,
		Short:  "Run Pico's library for another leakloop process",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return picoscope.Host() },
	}
}
