package campaign

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/internal/errs"
)

var errOtherImage = errs.BadInput(errors.New(
	"the firmware no longer builds to the image that this folder measured, so its sources, its compiler or leakloop " +
		"changed: use a new folder"))

// storedPlan is a cycle's plan.json.
type storedPlan struct {
	defence.Plan
	FirmwareSHA256 string `json:"firmware_sha256"`
}

func (c *Campaign) planPath(cycle int) string {
	return filepath.Join(c.Folder.CycleDir(cycle), "plan.json")
}

// nextBuild returns the build of a cycle: the one that it was started with, or else a new one, which it stores.
func (c *Campaign) nextBuild(ctx context.Context, cycle int) (build, error) {
	b, err := c.storedBuild(ctx, cycle)
	if !errors.Is(err, os.ErrNotExist) {
		return b, err
	}
	b = c.Firmware.untouched
	if cycle > 0 {
		if b, err = c.newBuild(ctx, cycle); err != nil {
			return build{}, err
		}
	}
	if err := os.MkdirAll(c.Folder.CycleDir(cycle), 0o750); err != nil {
		return build{}, err
	}
	if err := c.storeImage(cycle, b); err != nil {
		return build{}, err
	}
	return b, result.WriteJSON(c.planPath(cycle), &storedPlan{b.plan, b.Image.SHA256})
}

// storeImage keeps the file that was measured, in the format that it came in.
func (c *Campaign) storeImage(cycle int, b build) (err error) {
	name, file := "firmware.elf", b.Image.ELF
	if c.Settings.Firmware == firmwareOnBoard {
		return nil
	} else if file == nil {
		name = "firmware" + strings.ToLower(filepath.Ext(c.Settings.Firmware))
		if file, err = os.ReadFile(c.Settings.Firmware); err != nil {
			return err
		}
	}
	return renameio.WriteFile(filepath.Join(c.Folder.CycleDir(cycle), name), file, 0o640)
}

// storedBuild links a cycle's plan again, and makes sure that this gives the same image.
func (c *Campaign) storedBuild(ctx context.Context, cycle int) (build, error) {
	stored, err := result.ReadJSON[storedPlan](c.planPath(cycle))
	if err != nil {
		return build{}, err
	}
	b, err := c.build(ctx, stored.Plan)
	if err != nil {
		return build{}, err
	}
	if b.Image.SHA256 != stored.FirmwareSHA256 {
		return build{}, errOtherImage
	}
	return b, nil
}

// newBuild builds the first plan on offer that keeps within the budgets.
func (c *Campaign) newBuild(ctx context.Context, cycle int) (build, error) {
	c.Display.Enter(result.Build, "choosing what to try next")
	s := &c.Settings
	refusal := "no leak that the " + string(s.Defence) + " defence can work on was found, so nothing more was flashed"
	if leaks := c.history[0].Cycle.Leaks; len(leaks) > 0 && c.Firmware.cipher != nil &&
		!slices.ContainsFunc(leaks, func(l result.Leak) bool { return c.Firmware.cipher.Sites[l.ID].Rewritable }) {
		refusal = "the leaks lie in code that cannot be rewritten; the warnings name it, with the reason"
	}
	if cycle > 1 {
		refusal = "the " + string(s.Defence) + " defence has no further build to try"
	}
	situation := &defence.Situation{
		History: c.history, Seed: c.seed().Derive("plan", cycle), Station: c.station,
		Cycle: c.cycleTask(0, c.Firmware.untouched).Request,
	}
	situation.Cycle.Seed = c.seed()
	for plan, err := range c.Firmware.defence.Plans(ctx, situation) {
		if err != nil {
			return build{}, err
		}
		b, err := c.build(ctx, plan)
		switch {
		case errors.Is(err, firmware.ErrTooLarge):
			refusal = "no further plan fits the chip and max_flash_bytes"
		case err != nil:
			return build{}, err
		case plan.Kind != defence.None && c.Firmware.overhead(b) > or(s.MaxOverhead, math.Inf(1)):
			refusal = "no further plan keeps within max_overhead"
			if plan.Shares() > 0 {
				c.summary.TargetCost = &result.Cost{
					Shares: plan.Shares(), CPUCycles: b.CPUCycles(), Overhead: c.Firmware.overhead(b),
				}
			}
		default:
			return b, nil
		}
	}
	return build{}, defence.Exhausted(refusal)
}

// build links a plan and checks it in the emulator.
func (c *Campaign) build(ctx context.Context, plan defence.Plan) (build, error) {
	if plan.Kind == defence.None {
		return c.Firmware.untouched, nil
	}
	c.Display.Enter(result.Build, plan.Description)
	image, err := c.Firmware.link(ctx, plan, c.room())
	if err != nil {
		return build{}, err
	}
	c.Display.Enter(result.Check, "running every copy in the emulator")
	return checked(ctx, plan, image)
}

// room returns the bytes that an image may take.
func (c *Campaign) room() int {
	chip := c.summary.Setup.Chip
	room := chip.FlashBytes
	if c.Settings.Delivery == deliveryRAM {
		room = int(chip.RAMAddress) + chip.RAMBytes - int(c.Firmware.target.Chip.OrDefault().ImageAddress)
	}
	if c.Settings.MaxFlashBytes > 0 {
		room = min(room, c.Settings.MaxFlashBytes)
	}
	return room
}
