package main

import (
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/client"
	"github.com/leakloop/leakloop/drivers"
)

// systemState is the state folder of the systemd service.
const systemState = "/var/lib/leakloop"

// userState is the state folder of a daemon that a user starts.
func userState() string {
	dir, _ := drivers.StateDir() // without a home it is relative, which still serves
	return dir
}

// clientState is the user's own daemon if that is running, and otherwise the service, if this machine has it.
func clientState() string {
	_, own := os.Stat(filepath.Join(userState(), api.URLFile))
	if _, system := os.Stat(systemState); own != nil && system == nil {
		return systemState
	}
	return userState()
}

// addClientFlags adds the flags that find a daemon, and completes a campaign's ID.
func addClientFlags(cmd *cobra.Command) *client.Client {
	daemon := &client.Client{Token: os.Getenv("LEAKLOOP_TOKEN")}
	flags := cmd.Flags()
	flags.StringVar(&daemon.State, "state", clientState(),
		"the daemon's state `folder`, which gives its address and token")
	flags.StringVar(&daemon.URL, "server", "",
		"the daemon's `URL`; without its state folder, put the token in LEAKLOOP_TOKEN")
	flags.BoolVar(&daemon.Insecure, "insecure", false, "send the token to another machine without TLS")
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		var ids []cobra.Completion
		if list, err := daemon.List(cmd.Context()); err == nil && len(args) == 0 {
			for _, entry := range list.Campaigns {
				ids = append(ids, cobra.CompletionWithDesc(entry.ID, string(entry.State)))
			}
		}
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
	return daemon
}

func completeSettingsFile(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return []cobra.Completion{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt
}
