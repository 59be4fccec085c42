package campaign

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/leakloop/leakloop/capture/store"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/report"
)

// usedBytes returns what dir holds, as far as it can be read.
func usedBytes(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return fs.SkipDir
		}
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
		return nil
	})
	return total
}

// prune deletes the traces that keep: does not ask for. The verdict's go only once it is final.
func (c *Campaign) prune(final bool) (err error) {
	keep := c.Settings.Keep
	for i, cycle := range c.summary.Cycles {
		needed := i == 0 || i == c.chosen()
		long := cycle.CPUCycles > measure.LongCall && cycle.Shares > 0
		drop := keep == keepStatistics || !needed && (keep == keepBest || keep == keepAuto && long)
		err = errors.Join(err, tidy(c.Folder.CycleDir(i), drop))
	}
	if final {
		drop := keep == keepStatistics
		err = errors.Join(err, tidy(c.verdictPath(baselineDir), drop), tidy(c.verdictPath(chosenDir), drop))
	}
	return err
}

// tidy deletes the checkpoints of every capture on one finished build, and if asked their traces.
func tidy(dir string, dropTraces bool) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name(), measure.CheckpointFile)))
		if dropTraces {
			err = errors.Join(err, store.Drop(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// widenRange sets aside all that was measured, since builds are compared on one range, and starts from cycle 0.
func (c *Campaign) widenRange() error {
	aside, err := os.MkdirTemp(string(c.Folder), "clipped-")
	if err != nil {
		return err
	}
	for _, name := range []string{verdictDir, "cycles"} {
		err := os.Rename(filepath.Join(string(c.Folder), name), filepath.Join(aside, name))
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	wider := c.station.WiderRange()
	warning := report.RangeWidened(c.station.RangeVolts, wider, filepath.Base(aside))
	c.summary.Warnings = appendNew(c.summary.Warnings, warning)
	c.summary.Files = nil
	c.station.RangeVolts, c.summary.Setup.RangeVolts, c.summary.Cycles, c.history = wider, wider, nil, nil
	return c.save()
}
