package main

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/daemon"
	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/config"
)

type address struct {
	URL string `json:"url"`
}

func serveCommand(c *console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve [FILE.yaml]",
		Short: "Run the daemon: a queue of campaigns on one bench, with an API, a live page and metrics",
		Long: "Run the daemon: a queue of campaigns on one bench, with an API, a live page and metrics.\n" +
			"FILE sets the bench, and the defaults of every campaign.",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSettingsFile,
	}
	service := daemon.Service{Version: version(), Logger: slog.New(slog.NewTextHandler(c.stderr, nil))}
	flags := cmd.Flags()
	sets := flags.StringArray("set", nil, "override one setting, as `KEY=VALUE`")
	flags.StringVar(&service.Listen, "listen", api.DefaultAddress,
		"the `address` to listen on; any but loopback needs TLS or --insecure")
	flags.StringVar(&service.State, "state", userState(), "the `folder` for the queue, the campaigns and the token")
	flags.StringVar(&service.TLSCert, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`")
	flags.StringVar(&service.TLSKey, "tls-key", "", "the certificate's private key, a PEM `file`")
	flags.BoolVar(&service.Insecure, "insecure", false, "listen beyond loopback without TLS")
	flags.StringArrayVar(&service.Hosts, "host", nil, "a further host `name` to answer to without TLS")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if service.Settings, err = config.Load(optional(args), *sets); err != nil {
			return err
		}
		service.Ready = func(url string) error {
			return emit(c, address{url}, func(w io.Writer) {
				fmt.Fprintf(w, "Listening on %s with the state folder %s\n", url, service.State)
				fmt.Fprintln(w,
					"leakloop start queues a campaign; leakloop status --link prints a link to the live page.")
			})
		}
		return daemon.Serve(cmd.Context(), service)
	}
	return cmd
}
