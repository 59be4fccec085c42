// Package measure runs one build on one bench, and returns what the traces show as a Measurement.
//
// A Station works the instruments: Flash, Calibrate, Capture. The Captures that it returns are then analysed, while
// the station goes on to their t-tests and to the next build. Progress goes to a display, which is never read.
package measure

import (
	"context"
	"fmt"
	"log/slog"
	"math"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/daemon/measure/timing"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/rewrite"
)

// Build is firmware to measure.
type Build struct {
	// Image is empty for whatever is on the board.
	Image *firmware.Image
	// Report is what the check in the emulator measured; zero for an image that does not run there.
	Report firmware.Report
	// Sites, if set, are where a plan may put noise, whatever this image drew.
	Sites []int
	// Series, if set, replaces the image every few calls.
	Series *Series

	timing *timing.Timing // nil unless this very build was timed on the bench
}

// hasHarness reports whether the image takes batches of seeded calls, and can trigger on the whole call.
func (b *Build) hasHarness() bool { return b.Image.Pool > 0 }

// CPUCycles returns the mean length of a call, or 0 if it is not known.
func (b *Build) CPUCycles() int { return int(math.Round(b.Report.CPUCycles)) }

// Options hold for every build that a station measures.
type Options struct {
	// Dir is the campaign's folder.
	Dir       string
	Primitive primitive.Primitive
	Key       []byte
	// Untouched is the build of cycle 0, and Link makes a checked variant of it. They are nil for a recording.
	Untouched *Build
	Link      func(context.Context, rewrite.Plan) (*Build, error)
	// RangeVolts is the scope's range, if an earlier run has picked one.
	RangeVolts float64
	// WindowCycles is the least window, in CPU cycles. MaxClipped is the share of clipped traces that is tolerated.
	WindowCycles int
	MaxClipped   float64

	Display *result.Display
	Meter   *result.Meter
	Log     *slog.Logger
	// Clock paces live training. It is not the bench's.
	Clock capture.Clock
}

// Station is a bench, with what is on its board and what has been learnt of it.
type Station struct {
	Options
	bench    *capture.Bench
	acquirer meteredAcquirer
	loaded   *Build         // what the board runs; nil until this process has made sure
	timing   *timing.Timing // of the marker search; nil before it
	// followed are the last two builds that were replayed, which the verdict is likely to want again.
	followed []*values
}

// NewStation takes over a bench, and recalls what an earlier run in the same folder measured of it.
func NewStation(bench *capture.Bench, o Options) (*Station, error) {
	s := &Station{Options: o, bench: bench, acquirer: meteredAcquirer{capture.NewAcquirer(bench, o.Log), o.Meter}}
	s.acquirer.OnAttempt = o.Display.ShowHealth
	return s, s.recallTiming()
}

// Flash makes sure that the board runs b.
func (s *Station) Flash(ctx context.Context, b *Build) error {
	if s.loaded != nil && s.loaded.Image.SHA256 == b.Image.SHA256 {
		return nil
	}
	s.Display.Enter(result.Flash, fmt.Sprintf("loading %d bytes", b.Image.Bytes()))
	s.Display.Update(func(live *result.Live) {
		live.Image = result.Image{SHA256: b.Image.SHA256, FlashBytes: b.Image.Bytes(), CPUCycles: b.CPUCycles()}
	})
	if b.Image.Bytes() == 0 {
		defer s.Meter.Busy()()
		s.loaded = b
		return s.bench.Flasher.Restart(ctx)
	}
	return s.load(ctx, b)
}

func (s *Station) load(ctx context.Context, b *Build) error {
	defer s.Meter.Busy()()
	s.loaded = nil
	erased, err := s.bench.Flasher.Load(ctx, b.Image.Program)
	s.Display.Update(func(live *result.Live) {
		live.Counters.Flashes++
		if err != nil && ctx.Err() == nil {
			live.Counters.FlashFailures++
		}
		if erased > 0 {
			live.Chip.Erases++
		}
	})
	if err != nil {
		return fmt.Errorf("flash: %w", err)
	}
	s.loaded = b
	return nil
}
