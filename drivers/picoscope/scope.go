// Package picoscope captures with a PicoScope 5000A, B or D.
//
// The units have no public protocol, so everything goes through Pico's closed
// libps5000a. A C call that hangs or crashes cannot be recovered in process;
// the library is therefore loaded by a child of our own binary, which a Scope
// kills and starts again as needed.
package picoscope

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers/usb"
)

// Attached lists the units on a bus, whether or not they can be opened.
func Attached(bus usb.Bus) []usb.Device { return bus.Find(0x0CE9, 0x1019, 0x1203, 0x1217, 0x1218) }

// Scope is a capture.Scope.
type Scope struct {
	settings Settings
	bus      usb.Bus
	log      *slog.Logger
	identity Identity
	child    *child // nil while the scope is lost
}

// Open opens a unit that is to watch a target running at cpuHz.
func Open(ctx context.Context, s Settings, cpuHz float64, bus usb.Bus, log *slog.Logger) (*Scope, error) {
	if err := s.Validate(); err != nil {
		return nil, err
	}
	if s.SampleRate == 0 {
		s.SampleRate = 4 * cpuHz
	}
	scope := &Scope{settings: s, bus: bus, log: log}
	if err := scope.connect(ctx); err != nil {
		return nil, err
	}
	return scope, nil
}

func (s *Scope) connect(ctx context.Context) (err error) {
	if s.child, err = startChild(s.log); err != nil {
		return fmt.Errorf("%w: %w", capture.ErrScope, err)
	}
	out, err := s.call(ctx, request{Open: &s.settings})
	if err != nil {
		s.Close()
		return s.explain(out.Fault, err)
	}
	// Traces that are compared must come from one unit, so a lost one is not replaced by its neighbour.
	s.identity, s.settings.Serial = out.Identity, out.Identity.Serial
	if s.identity.USBPower {
		s.log.Warn("the PicoScope runs on USB power, with channels A and B only")
	}
	if s.identity.USB2 {
		s.log.Warn("the PicoScope is on a USB 2 port, which slows downloads")
	}
	return nil
}

// explain looks at the bus, because the library gives one answer for a unit
// that is absent, one that we may not open and one that is taken.
func (s *Scope) explain(f *fault, err error) error {
	if f == nil || f.Text != "" {
		return err
	}
	devices := Attached(s.bus)
	for _, device := range devices {
		if err := usb.Access(device.Node); err != nil {
			return &fault{Kind: kindPermission, Text: err.Error()}
		}
	}
	if len(devices) > 0 || f.Kind == kindBusy {
		return &fault{Kind: kindBusy, Text: "close Pico's own program, or stop the campaign or daemon that has it"}
	}
	return &fault{Kind: kindNotFound, Text: "check its USB cable and its power"}
}

func (s *Scope) call(ctx context.Context, r request) (reply, error) {
	if err := ctx.Err(); err != nil {
		return reply{}, err
	}
	if s.child == nil {
		return reply{}, faultf(kindLost, "it is not connected")
	}
	out, err := s.child.call(ctx, r, s.settings.Timeout)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		_ = s.child.stop(0)
		s.child = nil
		if ctx.Err() != nil {
			return out, ctx.Err()
		}
		s.resetPort()
		return out, faultf(kindLost, "libps5000a hung for %v", s.settings.Timeout)
	case err != nil:
		exit := s.child.stop(closeGrace)
		s.child = nil
		return out, faultf(kindLost, "libps5000a crashed (%v)", exit)
	case out.Fault == nil:
		return out, nil
	case errors.Is(out.Fault, capture.ErrScope):
		s.Close()
	}
	return out, out.Fault
}

// resetPort frees a wedged unit. With several attached, nothing on the bus says which is ours.
func (s *Scope) resetPort() {
	if devices := Attached(s.bus); len(devices) == 1 && s.identity.Serial != "" {
		if err := devices[0].Reset(); err != nil {
			s.log.Warn("cannot reset the PicoScope's USB port", "error", err)
		}
	}
}

// Identity describes the unit.
func (s *Scope) Identity() Identity { return s.identity }

// String gives the model, the serial number and the input's settings.
func (s *Scope) String() string {
	text := fmt.Sprintf("PicoScope %s %s, %d bits, channel %s %s", s.identity.Model, s.identity.Serial,
		s.settings.Resolution, strings.ToUpper(s.settings.Channel), strings.ToUpper(s.settings.Coupling))
	if s.settings.Offset != 0 {
		text += fmt.Sprintf(", offset %g V", s.settings.Offset)
	}
	if s.settings.BandwidthLimit {
		text += ", 20 MHz filter"
	}
	return text + ", trigger on " + strings.ToUpper(s.settings.Trigger)
}

// Ranges implements capture.Scope.
func (s *Scope) Ranges() []float64 { return s.identity.Ranges }

// Configure implements capture.Scope.
func (s *Scope) Configure(ctx context.Context, w capture.Window) (capture.Layout, int, error) {
	if s.child == nil {
		if err := s.connect(ctx); err != nil {
			return capture.Layout{}, 0, err
		}
	}
	out, err := s.call(ctx, request{Configure: &w})
	return out.Layout, out.MaxTraces, err
}

// Arm implements capture.Scope.
func (s *Scope) Arm(ctx context.Context, n int) error {
	_, err := s.call(ctx, request{Arm: n})
	return err
}

// Fetch implements capture.Scope.
func (s *Scope) Fetch(ctx context.Context, into *capture.Batch) error {
	out, err := s.call(ctx, request{Fetch: into.Len()})
	if err != nil {
		return err
	}
	if len(out.Codes) != 2*len(into.Codes) {
		return fmt.Errorf("%d samples for a batch of %d", len(out.Codes)/2, len(into.Codes))
	}
	for i, clipped := range out.Clipped {
		into.Flags[i] &^= capture.Clipped
		if clipped {
			into.Flags[i] |= capture.Clipped
		}
	}
	_, err = binary.Decode(out.Codes, binary.NativeEndian, into.Codes)
	return err
}

// Close closes the unit and ends the library's process.
func (s *Scope) Close() error {
	if s.child == nil {
		return nil
	}
	err := s.child.stop(closeGrace)
	s.child = nil
	return err
}
