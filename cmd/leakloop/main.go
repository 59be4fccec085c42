// Leakloop finds the instructions that leak an AES key, changes the firmware
// there, and measures what that bought.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/leakloop/leakloop/internal/errs"
)

// missed ends a command that did its work, but whose result fails a gate.
type missed string

func (m missed) Error() string { return string(m) }

func main() {
	// The heap is mostly arrays without pointers, so collecting early costs little and saves a quarter of the peak.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a tidy end; with the handler gone, a second one cuts it short.
	context.AfterFunc(ctx, stop)
	c := &console{stdout: os.Stdout, stderr: os.Stderr}
	if os.Getenv("GOMEMLIMIT") == "" {
		c.holdMemory = holdMemory
	}
	os.Exit(c.execute(ctx, os.Args[1:]))
}

// holdMemory has the collector work harder as the process nears some bytes. It never fails an allocation.
func holdMemory(bytes int64) {
	const program = 32 << 20 // its code and data, which the collector does not count
	debug.SetMemoryLimit(bytes - program)
}

// console is where a command's words go: results to stdout, progress to stderr.
type console struct {
	stdout, stderr io.Writer
	json, emitted  bool
	// holdMemory is nil unless the command has the process to itself.
	holdMemory func(bytes int64)
}

// emit writes a command's result: value under --json, otherwise whatever text writes.
func emit[T any](c *console, value T, text func(w io.Writer)) error {
	if !c.json {
		text(c.stdout)
		return nil
	}
	c.emitted = true
	encoder := json.NewEncoder(c.stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// execute runs one command line and returns its exit status.
func (c *console) execute(ctx context.Context, args []string) int {
	root := rootCommand(c)
	root.SetArgs(args)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	// Whatever cobra refuses before a command starts is bad usage.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(c.stderr, "leakloop:", err)
	if !c.emitted {
		_ = emit(c, struct {
			Error string `json:"error"`
		}{err.Error()}, func(io.Writer) {})
	}
	switch {
	case !started:
		fmt.Fprintf(c.stderr, "See '%s --help'.\n", cmd.CommandPath())
		return 2
	case errors.As(err, new(missed)):
		return 3
	case errors.Is(err, errs.ErrInput):
		return 2
	default:
		return 1
	}
}
