package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/campaign"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/internal/errs"
)

// Job is a campaign to run or resume in a folder.
type Job struct {
	Dir string
	// ID is for a new campaign; empty takes the folder's name.
	ID       string
	Settings config.Settings
	Version  string
	Display  *result.Display
	Logger   *slog.Logger
	// HoldMemory, if set, is told the memory that the campaign is estimated to take, once that is known.
	HoldMemory func(bytes int64)
}

// Execute runs what is left of a campaign, and writes its summary and report. The error is nil
// only if the campaign is done. The summary is nil if it was refused, and the folder is then as it was.
func Execute(ctx context.Context, job Job) (*result.Summary, error) {
	// The lock comes before the summary is read, so that two runs cannot both go on from the same state.
	_, err := os.Stat(job.Dir)
	isNew := errors.Is(err, os.ErrNotExist)
	if err := os.MkdirAll(job.Dir, 0o750); err != nil {
		return nil, errs.BadInput(err)
	}
	lock := flock.New(filepath.Join(job.Dir, lockName))
	_, err = os.Stat(lock.Path())
	ownLock := errors.Is(err, os.ErrNotExist)
	if locked, err := lock.TryLock(); err != nil || !locked {
		return nil, cmp.Or(err, fmt.Errorf("another leakloop is working in %s", job.Dir))
	}
	defer lock.Close()
	c, summary, err := job.prepare(ctx)
	if err != nil {
		if ownLock {
			_ = os.Remove(lock.Path())
		}
		if isNew {
			_ = os.Remove(job.Dir)
		}
		return nil, err
	}
	if summary.State == result.Done {
		return summary, nil
	}
	created := summary.Format == 0
	if err := job.establish(c, summary); err != nil {
		return nil, err
	}

	err = job.withBench(ctx, c, func() error { return campaign.Run(ctx, *c, summary) })
	switch {
	case err == nil:
		summary.State = result.Done
	case created && errors.Is(err, errs.ErrInput) && !hasMeasured(c.Folder):
		// A refusal leaves nothing in the way of the next try. The folder itself goes only if it is then empty.
		for _, path := range []string{c.Folder.SummaryPath(), c.Folder.SettingsPath(), lock.Path(), job.Dir} {
			_ = os.Remove(path)
		}
		return nil, err
	case errors.Is(context.Cause(ctx), campaign.ErrStopped):
		summary.State, summary.Cause = result.Stopped, campaign.ErrStopped.Error()
	case ctx.Err() != nil:
		summary.State, summary.Cause, err = result.Paused, "interrupted", errors.New("interrupted")
	case mendable(err):
		summary.State, summary.Cause = result.Paused, err.Error()
	default:
		summary.State, summary.Cause = result.Failed, err.Error()
	}
	if summary.State != result.Paused {
		summary.Finished = c.Clock.Now()
	}
	// The report comes first, so that a folder whose summary says "done" is whole.
	err = errors.Join(err, report.Write(c.Folder, summary), c.Folder.WriteSummary(summary))
	job.Display.Update(func(live *result.Live) { live.Summary = summary })
	return summary, err
}

// mendable reports whether an operator can put err right and resume.
func mendable(err error) bool {
	causes := []error{capture.ErrBenchDown, capture.ErrScope, capture.ErrLink, campaign.ErrNoRoom}
	return isFull(err) || slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) })
}

// DryRun returns what a job would take. It writes and flashes nothing.
func DryRun(ctx context.Context, job Job) (estimate *campaign.Estimate, err error) {
	c, summary, err := job.prepare(ctx)
	if err != nil {
		return nil, err
	}
	err = job.withBench(ctx, c, func() (err error) {
		if estimate, _, err = c.Estimate(ctx, len(summary.Cycles)); err == nil && c.Bench.Flasher != nil {
			err = c.Bench.Flasher.Restart(ctx)
		}
		return err
	})
	return estimate, err
}

const lockName = ".lock"

// prepare reads the folder, settles the seed and loads the firmware, changing nothing.
func (job *Job) prepare(ctx context.Context) (*campaign.Options, *result.Summary, error) {
	folder := result.Folder(job.Dir)
	summary, err := folder.ReadSummary()
	if errors.Is(err, os.ErrNotExist) {
		summary, err = new(result.Summary), checkUnused(folder)
	}
	if err != nil {
		return nil, nil, err
	}
	if err := job.checkResumes(folder, summary); err != nil {
		return nil, nil, err
	}
	s := &job.Settings
	if s.Campaign.Seed == nil {
		var fresh [8]byte
		rand.Read(fresh[:])
		s.Campaign.Seed = new(capture.Seed(binary.LittleEndian.Uint64(fresh[:])))
	}
	c := &campaign.Options{
		Settings: s.Campaign, Folder: folder, Display: job.Display, Log: job.Logger, Clock: capture.WallClock{},
		HoldMemory: job.HoldMemory,
	}
	if s.Bench.Needs().Recording {
		return c, summary, nil
	}
	if c.Firmware, err = campaign.LoadFirmware(ctx, &s.Campaign, s.Bench.Toolchain, s.Bench.BuildTarget()); err != nil {
		return nil, nil, err
	}
	return c, summary, c.Firmware.Matches(summary)
}

// checkUnused refuses a folder with other things in it. One that a crash left before its first summary is fine.
func checkUnused(folder result.Folder) error {
	entries, err := os.ReadDir(string(folder))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return errs.BadInput(err)
	}
	for _, entry := range entries {
		name := entry.Name()
		halfWritten := strings.HasPrefix(name, ".summary.json") || strings.HasPrefix(name, ".campaign.yaml")
		if !halfWritten && name != lockName && name != filepath.Base(folder.SettingsPath()) {
			return errs.BadInputf("%s holds files but no campaign: choose a new or empty folder", folder)
		}
	}
	return nil
}

// checkResumes takes over the seed of a campaign that has started, and refuses settings that would mix two campaigns.
func (job *Job) checkResumes(folder result.Folder, summary *result.Summary) error {
	if !hasMeasured(folder) && len(summary.Cycles) == 0 {
		summary.Started = time.Time{} // it may as well start afresh, with any settings
		return nil
	}
	stored, err := config.LoadStored(folder)
	if err != nil {
		return err
	}
	job.Settings.Campaign.Seed = cmp.Or(job.Settings.Campaign.Seed, stored.Campaign.Seed)
	// How the instruments are reached may change; what is measured may not.
	reach := []string{
		"bench.port", "bench.link", "bench.reset.", "bench.target.", "bench.flash.", "bench.scope.library",
		"bench.chipwhisperer.fpga",
	}
	changed := slices.DeleteFunc(config.Differences(stored, job.Settings), func(name string) bool {
		return slices.ContainsFunc(reach, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
	})
	if len(changed) > 0 {
		return errs.BadInputf("%s holds a campaign with another %s: use a new folder, or give no settings to resume it",
			folder, strings.Join(changed, ", "))
	}
	return nil
}

// hasMeasured reports whether a campaign has got as far as its first image.
func hasMeasured(folder result.Folder) bool {
	_, err := os.Stat(filepath.Dir(folder.CycleDir(0)))
	return err == nil
}

// establish stores the settings and marks the campaign as running.
func (job *Job) establish(c *campaign.Options, summary *result.Summary) error {
	// The folder is about to hold the key, whoever made it.
	if err := os.Chmod(job.Dir, 0o750); err != nil {
		return err
	}
	if summary.Started.IsZero() {
		text, err := config.Marshal(job.Settings, job.Dir)
		if err != nil {
			return err
		}
		if err := renameio.WriteFile(c.Folder.SettingsPath(), text, 0o640, renameio.IgnoreUmask()); err != nil {
			return err
		}
		dir, err := filepath.Abs(job.Dir)
		if err != nil {
			return err
		}
		*summary = result.Summary{
			Format: result.Format, ID: cmp.Or(job.ID, filepath.Base(dir)), Name: c.Settings.Name,
			Started: c.Clock.Now(), Bench: job.Settings.Bench.Kind, Planned: c.Settings.MostCycles(),
			Cycles: []result.Cycle{},
			Setup: result.Setup{
				Version: job.Version, Firmware: filepath.Base(c.Settings.Firmware),
				Defence: string(c.Settings.Defence), Seed: *c.Settings.Seed,
			},
		}
	}
	summary.State, summary.Cause, summary.Finished = result.Running, "", time.Time{}
	posted := *summary
	job.Display.Update(func(live *result.Live) {
		*live = result.Live{Summary: &posted, Counters: live.Counters, Chip: live.Chip}
	})
	return c.Folder.WriteSummary(summary)
}

// withBench opens the bench for as long as use takes.
func (job *Job) withBench(ctx context.Context, c *campaign.Options, use func() error) (err error) {
	options := drivers.Options{Seed: c.Settings.Seed.Derive("bench", 0), Logger: job.Logger}
	// A recording is recognised by itself, unless the settings say what it is.
	if s, usual := &c.Settings, campaign.Defaults(); s.Primitive != usual.Primitive || s.Direction != usual.Direction {
		options.Primitive, options.Direction = s.Primitive, s.Direction
	}
	if c.Settings.Key != nil {
		options.KeyBytes = c.Settings.Key.Bytes()
	}
	if c.Bench, err = drivers.Open(ctx, job.Settings.Bench, options); err != nil {
		return err
	}
	return errors.Join(use(), c.Bench.Close())
}
