package main

import (
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/leakloop/leakloop/capture"
)

// showShare runs work, and draws the share that it has done, with an estimate of the time left, once it has
// taken a second. Off a terminal, work gets nil.
func (c *console) showShare(name string, work func(progress func(share float64)) error) error {
	file, ok := c.stderr.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		return work(nil)
	}
	start := time.Now()
	bar := progressbar.NewOptions(1000, progressbar.OptionSetWriter(file), progressbar.OptionSetDescription(name),
		progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond))
	err := work(func(share float64) {
		if time.Since(start) > time.Second {
			_ = bar.Set(int(999 * share))
		}
	})
	if bar.IsStarted() {
		_ = bar.Finish()
	}
	return err
}

// followed is a set that is read once, and tells progress, which may be nil, how much of it has been.
type followed struct {
	capture.Set
	progress func(share float64)
	lock     sync.Mutex
	done     int
}

func (f *followed) Read(first, n int, into *capture.Batch) error {
	err := f.Set.Read(first, n, into)
	f.lock.Lock()
	defer f.lock.Unlock()
	f.done += n
	if f.progress != nil {
		f.progress(float64(f.done) / float64(f.Len()))
	}
	return err
}
