package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/leakloop/leakloop/daemon/measure/timing"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/rewrite"
)

// timingFile holds the marker search in a campaign's folder, and what was added to it in
// a build's. It is kept because a capture that is resumed must have the same window.
const timingFile = "timing.json.gz"

// tolerableMisfit is in CPU cycles: about two instructions.
const tolerableMisfit = 3

// Timeline returns when each instruction of one copy runs on this bench.
func (s *Station) Timeline(ctx context.Context, b *Build, member int, wholeCall bool) (*firmware.Timeline, error) {
	return s.timingOf(b).Timeline(ctx, b.Image, member, wholeCall)
}

func (s *Station) timingOf(b *Build) *timing.Timing { return cmp.Or(b.timing, s.timing) }

// recallTiming reads back the marker search, if there has been one.
func (s *Station) recallTiming() (err error) {
	if s.timing, err = timing.ReadTiming(filepath.Join(s.Dir, timingFile)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}

// timeBuild measures when a request's instructions run.
func (s *Station) timeBuild(ctx context.Context, r Request) (found Calibration, err error) {
	if !r.Build.hasHarness() {
		return found, nil
	}
	watch := timing.Stopwatch{
		Bench: s.bench, Acquirer: s.acquirer, Range: s.RangeVolts, Seed: r.Seed.Derive("timing", 0),
	}
	if s.timing == nil {
		err = s.searchMarkers(ctx, watch, r)
	}
	if err == nil && s.timing.Loads > 0 && r.Build != s.Untouched {
		err = s.confirmTiming(ctx, watch, r)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		return Calibration{Cautions: []result.Caution{result.Untimed}}, nil
	} else if err != nil {
		return found, fmt.Errorf("time the code on the chip: %w", err)
	}
	if t := s.timingOf(r.Build); t.Misfit > tolerableMisfit || t.Loads == 0 && len(t.Costs) > 0 {
		found.Cautions = []result.Caution{result.TimingLoose}
	}
	if s.timing.Loads > 0 {
		found.Steps = []string{s.timing.String()}
	}
	return found, nil
}

func (s *Station) searchMarkers(ctx context.Context, watch timing.Stopwatch, r Request) error {
	if err := s.Flash(ctx, s.Untouched); err != nil {
		return err
	}
	loadMarked := func(ctx context.Context, plan rewrite.Plan) (*firmware.Image, error) {
		if !s.Untouched.Image.Built() {
			return nil, firmware.ErrTooLarge // no marker can go in, so only the ends of its pulses are measured
		}
		s.Display.Enter(result.Check, "timing the code on the chip")
		b, err := s.Link(ctx, plan)
		if err != nil {
			return nil, err
		}
		return b.Image, s.load(ctx, b)
	}
	found, err := watch.Search(ctx, s.Untouched.Image, loadMarked)
	if err == nil {
		s.timing, err = found, found.Write(filepath.Join(s.Dir, timingFile))
	}
	if err == nil || errors.Is(err, errors.ErrUnsupported) {
		err = cmp.Or(s.Flash(ctx, r.Build), err)
	}
	s.Display.Enter(result.Capture, "setting up the scope")
	return err
}

func (s *Station) confirmTiming(ctx context.Context, watch timing.Stopwatch, r Request) (err error) {
	b, path := r.Build, filepath.Join(r.Dir, timingFile)
	if b.timing, err = timing.ReadTiming(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if b.timing, err = watch.Confirm(ctx, s.timing, b.Image, r.WholeCall); err != nil {
		return err
	}
	return b.timing.Write(path)
}
