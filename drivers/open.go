// Package drivers opens a bench from its settings.
package drivers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/drivers/chipwhisperer"
	"github.com/leakloop/leakloop/drivers/finding"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/drivers/simpleserial"
	"github.com/leakloop/leakloop/drivers/stm32boot"
)

// Options are what a bench needs beside its settings.
type Options struct {
	// Seed drives the simulator's noise and faults.
	Seed capture.Seed
	// KeyBytes, Primitive and Direction describe a recording which does not, as in tracefile.Options.
	KeyBytes             []byte
	Primitive, Direction string
	Logger               *slog.Logger // nil for none
}

// Open connects to a bench, or says everything that keeps it from doing so. A real one is
// locked against other processes until it is closed. The Clock of a simulated one is its *sim.Bench.
func Open(ctx context.Context, s Settings, o Options) (*capture.Bench, error) {
	bench, findings, err := Examine(ctx, s, o)
	if err != nil {
		return nil, err
	}
	for _, f := range findings {
		err = errors.Join(err, f.Err)
		if f.Warning && o.Logger != nil {
			o.Logger.Warn(f.Detail)
		}
	}
	if err != nil {
		return nil, errors.Join(err, bench.Close())
	}
	return bench, nil
}

// Examine opens as much of a bench as it can, and says what it found of each part. Instruments
// that did not open are nil, and the bench must be closed all the same. The error is a wrong setting.
func Examine(ctx context.Context, s Settings, o Options) (*capture.Bench, []finding.Finding, error) {
	if err := s.Validate(); err != nil {
		return nil, nil, within("bench", err)
	}
	a := newAssembly(s, o)
	s.kind().open(ctx, a)
	return a.bench, a.findings, nil
}

// assembly is a bench that is being put together.
type assembly struct {
	Settings
	Options
	bench    *capture.Bench
	findings []finding.Finding
	closers  []io.Closer

	unit      *chipwhisperer.Unit // nil unless it has opened
	unitTried bool
}

func newAssembly(s Settings, o Options) *assembly {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	s.Sim.Chip, s.Flash.Chip = s.ChipName, s.ChipName
	a := &assembly{Settings: s, Options: o}
	info := capture.BenchInfo{Kind: s.Kind, CPUHz: s.Board().CPUHz()}
	a.bench = &capture.Bench{Info: info, Clock: s.Machine.clock(), Closer: a}
	return a
}

// Close closes what was opened, the last first.
func (a *assembly) Close() (err error) {
	for _, c := range slices.Backward(a.closers) {
		err = errors.Join(err, c.Close())
	}
	a.closers = nil
	return err
}

func (a *assembly) found(findings ...finding.Finding) { a.findings = append(a.findings, findings...) }

// drive adds the two drivers that share a target's serial line.
func (a *assembly) drive(port capture.Port, resetter capture.Resetter) *stm32boot.Flasher {
	b := a.bench
	target := simpleserial.New(port, b.Clock, b.Info.CPUHz, a.Target)
	flasher := stm32boot.New(port, resetter, b.Clock, a.Flash, a.Logger)
	target.InSRAM = flasher.InSRAM
	b.Target, b.Flasher = target, flasher
	return flasher
}

func openSim(_ context.Context, a *assembly) {
	b, err := sim.New(a.Sim, a.Board().CPUHz(), a.Seed)
	if err != nil {
		a.found(finding.Fail("simulator", err))
		return
	}
	a.Flash.Records = "" // the chip ends with the process
	a.bench.Info, a.bench.Clock, a.bench.Scope = b.Info(), b, b.Scope
	a.drive(b.Port, b)
	for _, name := range []string{"library", "usb", "port"} {
		a.found(finding.Skip(name, "the bench is simulated"))
	}
}

func openReplay(ctx context.Context, a *assembly) {
	options, _ := a.Replay.options() // they have been validated
	options.KeyBytes, options.Primitive, options.Direction = a.KeyBytes, a.Primitive, a.Direction
	file, err := tracefile.Open(a.Replay.Set, options)
	if err == nil {
		a.closers = append(a.closers, file)
		err = file.Screen(ctx, nil)
	}
	if err != nil {
		a.found(finding.Fail("recording", fmt.Errorf("bench.replay: %w", err)))
		return
	}
	a.bench.Recording, a.bench.Notes = file, file.Notes
	a.bench.Info = capture.BenchInfo{Kind: Replay, Scope: "recording " + filepath.Base(a.Replay.Set),
		Target: "as recorded"}
	a.found(finding.OK("recording", "%d traces of %d samples", file.Len(), file.Shape().Samples))
}

// StateDir returns the folder for what outlasts a campaign: the one that
// systemd gives a service, or else the user's own by the XDG rules.
func StateDir() (string, error) {
	if dir, _, _ := strings.Cut(os.Getenv("STATE_DIRECTORY"), ":"); dir != "" {
		return dir, nil
	}
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "leakloop"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".local", "state", "leakloop"), err
}
