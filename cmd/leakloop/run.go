package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/daemon"
	"github.com/leakloop/leakloop/daemon/campaign"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/result"
)

func runCommand(c *console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [FILE.yaml] --out DIR",
		Short: "Run one campaign in the foreground, or resume the one in DIR",
		Long: "Run one campaign in the foreground. With no file, the simulated bench runs.\n" +
			"If DIR holds a campaign, it is resumed: give the same settings again, or none.",
		Example: "  leakloop run --out first\n" +
			"  leakloop run --out mine --set campaign.firmware=./cipher --set campaign.traces=5000",
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	sets := flags.StringArray("set", nil, "override one setting, as `KEY=VALUE`")
	out := flags.String("out", "", "the campaign's `folder`")
	listen := flags.String("listen", "",
		"serve Prometheus metrics at this `address` meanwhile, such as 127.0.0.1:17825")
	dryRun := flags.Bool("dry-run", false,
		"print the time, disk, memory and flash erases that the campaign may take, and do nothing")
	cmd.MarkFlagsOneRequired("out", "dry-run")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		job := daemon.Job{
			Dir: cmp.Or(*out, "campaign"), Version: version(), Display: new(result.Display), HoldMemory: c.holdMemory,
			Logger: slog.New(slog.NewTextHandler(c.stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		}
		folder := result.Folder(job.Dir)
		if _, missing := os.Stat(folder.SettingsPath()); missing == nil && len(args)+len(*sets) == 0 && *out != "" {
			job.Settings, err = config.LoadStored(folder)
		} else {
			job.Settings, err = config.Load(optional(args), *sets)
		}
		if err != nil {
			return err
		}
		if *dryRun {
			return estimate(cmd.Context(), c, job)
		}
		if *listen != "" {
			exporter, err := daemon.Export(*listen, job)
			if err != nil {
				return err
			}
			fmt.Fprintf(c.stderr, "Metrics are at %s\n", exporter.URL)
			defer exporter.Close(cmd.Context())
		}
		return runCampaign(cmd.Context(), c, job)
	}
	return cmd
}

// optional returns the one argument that a command may have, or "".
func optional(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}

func runCampaign(ctx context.Context, c *console, job daemon.Job) error {
	stop := followProgress(c.stderr, job.Display)
	summary, err := daemon.Execute(ctx, job)
	stop()
	if summary == nil {
		return err
	}
	outcome := concludeCampaign(c, summary)
	if len(summary.Cycles) > 0 {
		fmt.Fprintf(c.stderr, "\nThe full report is %s\n", result.Folder(job.Dir).ReportPath())
	}
	if summary.State == result.Paused {
		return fmt.Errorf("%w; to go on: leakloop run --out %s", err, job.Dir)
	}
	return cmp.Or(err, outcome)
}

func estimate(ctx context.Context, c *console, job daemon.Job) error {
	e, err := daemon.DryRun(ctx, job)
	if err != nil {
		return err
	}
	return errors.Join(emit(c, e, func(w io.Writer) { printEstimate(w, e) }), e.Refusal())
}

func printEstimate(w io.Writer, e *campaign.Estimate) {
	fmt.Fprintln(w, "At most, if every cycle runs and every defended build is as long as it may be:")
	fmt.Fprintf(w, "  traces  %d\n", e.Traces)
	fmt.Fprintf(w, "  time    %v of flashing and capture on real instruments, and the analysis on top\n",
		time.Duration(e.BenchSeconds)*time.Second)
	fmt.Fprintf(w, "  disk    %.2f GB, of %.2f GB free\n", float64(e.DiskBytes)/1e9, float64(e.FreeBytes)/1e9)
	fmt.Fprintf(w, "  memory  %.2f GB, of %.2f GB available\n", float64(e.MemoryBytes)/1e9,
		float64(e.AvailableMemory)/1e9)
	if e.ErasesLeft != nil {
		fmt.Fprintf(w, "  erases  %d of any page, of %d left in this chip's budget\n", e.Erases, *e.ErasesLeft)
	}
}
