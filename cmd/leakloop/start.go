package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/result"
)

func startCommand(c *console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "start [FILE.yaml]",
		Short: "Queue a campaign on the daemon, uploading the sources or image that it names",
		Example: "  leakloop start --set campaign.traces=5000\n" +
			"  leakloop start --set campaign.firmware=./cipher --set campaign.require.min_gain=5 --wait",
		Args: cobra.MaximumNArgs(1),
	}
	daemon := addClientFlags(cmd)
	cmd.ValidArgsFunction = completeSettingsFile
	sets := cmd.Flags().StringArray("set", nil, "override one setting, as `KEY=VALUE`")
	key := cmd.Flags().String("idempotency-key", "",
		"a `name` for this request, so that repeating it starts nothing more")
	wait := cmd.Flags().Bool("wait", false, "follow the campaign, and end with its exit status")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		request, err := config.LoadOutgoing(optional(args), *sets)
		if err != nil {
			return err
		}
		summary, err := daemon.Start(cmd.Context(), request, *key)
		if err != nil {
			return err
		}
		if !*wait {
			return emit(c, summary, func(w io.Writer) { fmt.Fprintln(w, summary.ID) })
		}
		last := fmt.Sprintf("%s is %s", summary.ID, summary.State)
		fmt.Fprintln(c.stderr, last)
		progress := func(e api.Entry) {
			line := fmt.Sprintf("%s is %s", e.ID, e.State)
			if p := e.Progress; p != nil && p.Confirming {
				line = fmt.Sprintf("confirming cycle %d on fresh traces of the whole call", p.Cycle)
			} else if p != nil && e.Cycles > 0 {
				line += fmt.Sprintf(", with %d of at most %d cycles done", e.Cycles, e.Planned)
			}
			if line != last && (e.Progress == nil || e.Progress.Phase != result.Idle) {
				fmt.Fprintln(c.stderr, line)
			}
			last = line
		}
		away := func(err error) { fmt.Fprintf(c.stderr, "%v; waiting for it to come back\n", err) }
		if summary, err = daemon.Wait(cmd.Context(), summary.ID, progress, away); err != nil {
			return err
		}
		return concludeCampaign(c, summary)
	}
	return cmd
}
