// Package doctor checks a bench, part by part, and names a remedy for each fault.
package doctor

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/drivers/finding"
	"github.com/leakloop/leakloop/drivers/serialport"
	"github.com/leakloop/leakloop/firmware"
)

// Status is how a check went.
type Status string

// The statuses. A warning does not stand in a campaign's way.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Failed  Status = "failed"
	Skipped Status = "skipped"
)

// Check is one line of a diagnosis.
type Check struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Detail is what was found and, unless all is well, the remedy.
	Detail string `json:"detail"`
}

// Doctor examines a bench. It writes nothing to flash: its test firmware runs from SRAM.
type Doctor struct {
	Settings drivers.Settings
	// Builds says that the campaign needs the toolchain, and OnBoard that it assesses
	// what is on the board, which then also serves as the test firmware.
	Builds, OnBoard bool
	// Contract adds the rules that every scope is held to, once the bench works.
	Contract bool
	Log      *slog.Logger
	// Report is called with each check as it ends.
	Report func(Check)

	checks []Check
	bench  *capture.Bench  // its instruments are nil where they did not open
	image  *firmware.Image // nil to use what is on the board
}

// Examine runs every check that the ones before it leave possible.
func (d *Doctor) Examine(ctx context.Context) ([]Check, error) {
	d.Settings.Flash.Unprotect = false
	live := !d.Settings.Needs().Recording
	if live {
		d.toolchain(ctx)
	}
	bench, findings, err := drivers.Examine(ctx, d.Settings, drivers.Options{Logger: d.Log})
	if err != nil {
		return nil, err
	}
	d.bench = bench
	for _, f := range findings {
		d.noteFinding(f)
	}
	if live {
		d.target(ctx)
	}
	if err := bench.Close(); err != nil {
		d.Log.Warn("cannot restart the board's own firmware", "error", err)
	}
	return d.checks, ctx.Err()
}

func (d *Doctor) noteFinding(f finding.Finding) {
	switch {
	case f.Err != nil:
		// The check's name says which part has failed.
		bare := strings.NewReplacer(capture.ErrLink.Error()+": ", "", capture.ErrScope.Error()+": ", "")
		d.note(f.Name, Failed, "%s", bare.Replace(f.Err.Error()))
	case f.Warning:
		d.note(f.Name, Warning, "%s", f.Detail)
	case f.Skipped:
		d.skip(f.Detail, f.Name)
	default:
		d.note(f.Name, OK, "%s", f.Detail)
	}
}

func (d *Doctor) target(ctx context.Context) {
	if d.bench.Target == nil {
		d.skip("needs the port", "bootloader", "known answer", "trigger", "signal")
		return
	}
	d.bootloader(ctx)
	switch {
	case !d.knownAnswer(ctx):
		d.skip("needs firmware that answers", "trigger", "signal")
	case d.bench.Scope == nil:
		d.skip("needs the scope", "trigger", "signal")
	case !d.trigger(ctx):
		d.skip("needs the trigger", "signal")
	default:
		d.signal(ctx)
		if d.Contract {
			d.contract(ctx)
		}
	}
}

// note records a check, and reports whether the next may build on it.
func (d *Doctor) note(name string, status Status, format string, args ...any) bool {
	check := Check{name, status, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")}
	d.checks = append(d.checks, check)
	d.Report(check)
	return status == OK || status == Warning
}

func (d *Doctor) skip(why string, names ...string) {
	for _, name := range names {
		d.note(name, Skipped, "%s", why)
	}
}

// failedIf is for what only some campaigns need.
func failedIf(needed bool) Status {
	if needed {
		return Failed
	}
	return Warning
}

func (d *Doctor) toolchain(ctx context.Context) {
	target := d.Settings.BuildTarget()
	target.SRAM = true
	toolchain, err := firmware.NewToolchain(ctx, d.Settings.Toolchain, target)
	if err == nil {
		d.image, err = testFirmware(ctx, toolchain)
	}
	if err != nil {
		d.note("toolchain", failedIf(d.Builds), "%v", err)
		return
	}
	d.note("toolchain", OK, "%s", toolchain.Version)
}

func testFirmware(ctx context.Context, toolchain *firmware.Toolchain) (*firmware.Image, error) {
	image, err := toolchain.Untouched(ctx, "aes")
	if err != nil {
		return nil, err
	}
	if _, err := image.Check(ctx); err != nil {
		return nil, err
	}
	return image, nil
}

// bootloader loads the test firmware. Failing that, what is on the board has to do.
func (d *Doctor) bootloader(ctx context.Context) {
	image := d.image
	d.image = nil
	if d.OnBoard && d.Settings.Reset.By == serialport.ByNothing {
		d.skip("reset is not wired, and firmware: board does not need it", "bootloader")
		return
	}
	chip, err := d.bench.Flasher.Identify(ctx)
	if err == nil && image != nil && !d.OnBoard {
		if _, err = d.bench.Flasher.Load(ctx, image.Program); err == nil {
			d.image = image
		}
	}
	found := fmt.Sprintf("%s, %d KiB of flash, %d of %d erases used", chip.Name, chip.FlashBytes>>10, chip.Erases,
		chip.EraseBudget)
	switch {
	case err != nil:
		d.note("bootloader", failedIf(!d.OnBoard), "%v", err)
	case chip.Erases >= chip.EraseBudget*9/10:
		d.note("bootloader", Warning, "%s: set campaign.delivery to ram, or change the chip", found)
	default:
		d.note("bootloader", OK, "%s", found)
	}
}

// job encrypts the example of FIPS-197, appendix B, in about half of its encryptions.
func (d *Doctor) job() *capture.Job {
	job := &capture.Job{
		Scheme: capture.FixedVsRandom,
		Key:    []byte{0x2b, 0x7e, 0x15, 0x16, 0x28, 0xae, 0xd2, 0xa6, 0xab, 0xf7, 0x15, 0x88, 0x09, 0xcf, 0x4f, 0x3c},
		Fixed:  []byte{0x32, 0x43, 0xf6, 0xa8, 0x88, 0x5a, 0x30, 0x8d, 0x31, 0x31, 0x98, 0xa2, 0xe0, 0x37, 0x07, 0x34},
	}
	if d.image != nil {
		job.Pool = d.image.Pool
	}
	return job
}

func (d *Doctor) knownAnswer(ctx context.Context) bool {
	var err error
	who := "our test firmware in SRAM"
	if d.image == nil {
		who, err = "the firmware on the board", d.bench.Flasher.Restart(ctx)
	}
	if err == nil {
		err = d.bench.Target.Connect(ctx)
	}
	labels := capture.NewBatch(capture.Layout{}, 8)
	for _, pool := range slices.Compact([]int{0, d.job().Pool}) {
		job := d.job()
		job.Pool = pool
		if err := job.Label(0, labels); err != nil {
			return d.note("firmware", Failed, "%v", err)
		}
		if err == nil {
			err = d.bench.Target.Encrypt(ctx, job, 0, labels.Ciphertext)
		}
	}
	if err != nil {
		return d.note("known answer", Failed, "%s: %v", who, err)
	}
	return d.note("known answer", OK, "%s gives the FIPS-197 ciphertext over %v", who, d.bench.Target)
}
