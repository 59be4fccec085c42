// Package picotest wires the real drivers to stand-ins for the instruments: a C
// double of Pico's library, and the simulated chip on a pseudo-terminal.
package picotest

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/drivers/picoscope"
	"github.com/leakloop/leakloop/drivers/serialport"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/drivers/simlink"
)

const (
	library = "libps5000a.so"
	// built names the variable through which Main shares one build of the double.
	built        = "LEAKLOOP_TEST_DOUBLE"
	resetCommand = "picotest-reset"
)

// Main is the TestMain of a package that uses a Rig in process. It lets the test
// binary stand in for leakloop as the library's host and as the reset command.
func Main(m *testing.M) {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == picoscope.HostCommand:
		err = picoscope.Host()
	case len(args) == 3 && args[0] == resetCommand:
		err = simlink.Reset(context.Background(), args[1], args[2])
	default:
		err = run(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) error {
	dir, err := os.MkdirTemp("", "leakloop-double-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, library)
	if err := errors.Join(build(path), os.Setenv(built, path)); err != nil {
		return err
	}
	m.Run()
	return nil
}

//go:embed testdata/double
var source embed.FS

func build(path string) error {
	if err := os.CopyFS(filepath.Dir(path), source); err != nil {
		return err
	}
	cmd := exec.Command("gcc", "-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", "-o", path, "ps5000a.c", "harness.c", "-lm")
	cmd.Dir = filepath.Join(filepath.Dir(path), "testdata", "double")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the double: %w\n%s", err, out)
	}
	return nil
}

// Double is one copy of the library, which takes its orders from the files beside it.
type Double struct {
	Library string
	tb      testing.TB
}

// NewDouble returns a library whose probes are on the chip behind a control socket.
// The test fails if the library is ever misused.
func NewDouble(tb testing.TB, control string) *Double {
	tb.Helper()
	d := &Double{Library: filepath.Join(tb.TempDir(), library), tb: tb}
	if shared := os.Getenv(built); shared != "" {
		d.check(os.Symlink(shared, d.Library))
	} else {
		d.check(build(d.Library))
	}
	d.write("control", control)
	tb.Cleanup(func() {
		if violations := d.take("violations"); violations != "" {
			tb.Errorf("libps5000a was misused:\n%s", violations)
		}
	})
	return d
}

func (d *Double) check(err error) {
	d.tb.Helper()
	if err != nil {
		d.tb.Fatal(err)
	}
}

func (d *Double) write(name, text string) {
	d.check(os.WriteFile(filepath.Join(filepath.Dir(d.Library), name), []byte(text), 0o600))
}

// take returns a file's text and deletes it.
func (d *Double) take(name string) string {
	path := filepath.Join(filepath.Dir(d.Library), name)
	text, _ := os.ReadFile(path) // absent until there is something to say
	os.Remove(path)
	return string(text)
}

// Unit describes the scope from now on, with any of the words absent, busy, forbidden,
// no-adapter, usb2, small (memory), unwired (trigger) and ringing (channel B clips).
func (d *Double) Unit(words string) { d.write("unit", words) }

// Fault has the next call of a function hang, crash, return a status such as 0x7,
// or deliver traces that are short or have a lost sample.
func (d *Double) Fault(function, action string) { d.write("fault", function+" "+action) }

// Calls returns the main calls since it was last asked, a line each.
func (d *Double) Calls() string { return d.take("calls") }

// Violations returns the misuses so far, which then no longer fail the test.
func (d *Double) Violations() string { return d.take("violations") }

// Rig is a whole bench of kind picoscope.
type Rig struct {
	*Double
	Sim      *sim.Bench
	Settings drivers.Settings
}

// New starts a rig that lasts as long as the test.
func New(tb testing.TB, chip sim.Settings) *Rig {
	tb.Helper()
	s := drivers.Defaults()
	s.Kind, s.BoardName = drivers.PicoScope, chip.Board()
	bench, err := sim.New(chip, s.Board().CPUHz(), 1)
	if err != nil {
		tb.Fatal(err)
	}
	link, err := simlink.Open(bench, slog.New(slog.DiscardHandler))
	if err != nil {
		tb.Fatal(err)
	}
	// The chip outlasts the test's context, so that benches can be closed in good order.
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- link.Serve(ctx) }()
	tb.Cleanup(func() {
		stop()
		if err := <-served; err != nil {
			tb.Error(err)
		}
	})
	double := NewDouble(tb, link.Control)
	self, err := os.Executable()
	double.check(err)
	s.Port, s.Scope.Library, s.Flash.Records = link.Port, double.Library, tb.TempDir()
	s.Reset.By, s.Reset.Command, s.Reset.Settle = serialport.ByCommand, []string{self, resetCommand, link.Control}, 0
	// The emulator may be slower than the chip on a busy machine.
	s.Target.Timeout = 5 * time.Second
	return &Rig{Double: double, Sim: bench, Settings: s}
}
