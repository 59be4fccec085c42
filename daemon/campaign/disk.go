package campaign

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/leakloop/leakloop/capture/store"
)

// reserveBytes are left free, so that a campaign that fills the disk can still say so in its summary.
const reserveBytes = 64 << 20

// freeBytes returns the room on the disk that dir is on, or will be on, less the reserve.
func freeBytes(dir string) (int64, error) {
	var disk syscall.Statfs_t
	err := syscall.Statfs(dir, &disk)
	if errors.Is(err, os.ErrNotExist) && dir != filepath.Dir(dir) {
		return freeBytes(filepath.Dir(dir))
	}
	return int64(disk.Bavail)*disk.Bsize - reserveBytes, err
}

func checkRoom(dir string) error {
	free, err := freeBytes(dir)
	if err == nil && free < 0 {
		return fmt.Errorf("%w: free some and resume", syscall.ENOSPC)
	}
	return err
}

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
func (c *Campaign) prune(final bool) error {
	if c.Settings.Keep == keepAll {
		return nil
	}
	for i := range c.Summary.Cycles {
		if c.Settings.Keep == keepStatistics || i != 0 && i != c.chosen() {
			if err := dropCaptures(c.Folder.CycleDir(i)); err != nil {
				return err
			}
		}
	}
	if !final || c.Settings.Keep != keepStatistics {
		return nil
	}
	return errors.Join(dropCaptures(c.verdictPath(baselineDir)), dropCaptures(c.verdictPath(chosenDir)))
}

// dropCaptures deletes the traces of every capture on one build.
func dropCaptures(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			err = errors.Join(err, store.Drop(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}
