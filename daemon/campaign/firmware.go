package campaign

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/rewrite"
	"github.com/leakloop/leakloop/internal/errs"
)

// Firmware is what a campaign starts from: compiled sources, a finished image, or whatever is on the board.
type Firmware struct {
	toolchain *firmware.Toolchain
	cipher    *firmware.Cipher // nil without sources
	untouched build
	target    firmware.Target
	defence   defence.Defence
}

// build is a checked image, and the plan that made it.
type build struct {
	*measure.Build
	plan defence.Plan
}

// OnBoard reports whether the campaign assesses whatever is on the board.
func (s *Settings) OnBoard() bool { return s.Firmware == firmwareOnBoard }

// Builds reports whether the campaign compiles its firmware.
func (s *Settings) Builds() bool { return !s.OnBoard() && !firmware.IsImage(s.Firmware) }

// LoadFirmware compiles or opens the firmware that s names for a target, and checks it. It needs no bench.
func LoadFirmware(
	ctx context.Context, s *Settings, tools firmware.Settings, target firmware.Target,
) (_ *Firmware, err error) {
	target.SRAM = s.Delivery == deliveryRAM
	if target.Primitive, err = s.newPrimitive(); err != nil {
		return nil, err
	}
	f := &Firmware{target: target}
	if err := f.load(ctx, s, tools); err != nil {
		return nil, fmt.Errorf("campaign.firmware: %w", err)
	}
	report := f.untouched.Report
	f.defence, err = defence.Open(ctx, s.Defence, defence.Options{
		Cipher: f.cipher, Primitive: target.Primitive, Randomized: report.Randomized,
		Target: s.Target(), Shares: or(s.Shares, 0), EveryCycle: s.Cycles != nil,
		Pool: s.Pool, RebuildEvery: s.RebuildEvery, Frozen: s.Freeze,
		MaxOverhead: or(s.MaxOverhead, 0), ReferenceCycles: report.CPUCycles, MaxBytes: s.MaxFlashBytes,
		Tests: s.tests(), Attackers: s.Attackers,
	})
	if err != nil {
		return nil, fmt.Errorf("campaign.defence: %w", err)
	}
	return f, nil
}

func (f *Firmware) load(ctx context.Context, s *Settings, tools firmware.Settings) (err error) {
	image := new(firmware.Image)
	switch {
	case s.OnBoard():
	case firmware.IsImage(s.Firmware):
		finished := firmware.Finished{Path: s.Firmware, Target: f.target, Tools: tools, Confined: s.Confine}
		image, err = firmware.OpenImage(ctx, finished)
		if err == nil && f.target.SRAM && image.Program.Address < f.target.Chip.OrDefault().ImageAddress&^0xffff {
			err = errs.BadInputf("campaign.delivery is ram, but the image is not linked for SRAM: give its sources, " +
				"or use flash")
		}
	default:
		image, err = f.compile(ctx, s, tools)
	}
	if err != nil {
		return err
	}
	f.untouched, err = checked(ctx, defence.Untouched(), image)
	return err
}

func (f *Firmware) compile(ctx context.Context, s *Settings, tools firmware.Settings) (*firmware.Image, error) {
	load := s.Build.Load
	if s.Confine && filepath.IsAbs(s.Firmware) {
		load = s.Build.LoadConfined
	}
	source, err := load(s.Firmware)
	if err != nil {
		return nil, err
	}
	if f.toolchain, err = firmware.NewToolchain(ctx, tools, f.target); err != nil {
		return nil, err
	}
	if f.cipher, err = f.toolchain.Compile(ctx, source); err != nil {
		return nil, err
	}
	return f.cipher.Link(ctx, rewrite.Plan{})
}

// link builds a plan, with as much of its pool as fits some bytes.
func (f *Firmware) link(ctx context.Context, plan defence.Plan, room int) (*firmware.Image, error) {
	cipher := f.cipher
	generated, err := plan.Source()
	if generated != nil && err == nil {
		cipher, err = f.toolchain.Compile(ctx, generated)
	}
	if err != nil {
		return nil, err
	}
	return cipher.Fit(ctx, plan.Noise, room)
}

// checked runs an image in the emulator, if it can. Nothing that we build is flashed without that.
func checked(ctx context.Context, plan defence.Plan, image *firmware.Image) (build, error) {
	plan.Noise = image.Plan
	b := &measure.Build{Image: image, Series: plan.Series()}
	if len(plan.Instructions) > 0 {
		b.Sites = plan.Sites
	}
	if image.Emulated() {
		report, err := image.Check(ctx)
		if err != nil {
			return build{}, err
		}
		b.Report = *report
	}
	return build{b, plan}, nil
}

// overhead returns a build's CPU cycles over the untouched firmware's, or 0 for a finished image.
func (f *Firmware) overhead(b build) float64 {
	if f.cipher == nil {
		return 0
	}
	return b.Report.CPUCycles / f.untouched.Report.CPUCycles
}

func (f *Firmware) describe(setup *result.Setup) {
	setup.Primitive, setup.Decrypts = f.target.Primitive.Name(), f.target.Primitive.Decrypts()
	if f.cipher != nil {
		setup.Compiler, setup.Flags = f.toolchain.Version, f.cipher.Flags()
	}
}

// Matches fails if a campaign's cycle 0 was measured on other firmware, whose figures would pass for this one's.
func (f *Firmware) Matches(summary *result.Summary) error {
	if len(summary.Cycles) > 0 && summary.Cycles[0].FirmwareSHA256 != f.untouched.Image.SHA256 {
		return errOtherImage
	}
	return nil
}
