package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
)

// followProgress shows a running campaign on w until the returned function is called: a line
// for each finished cycle and, on a terminal, a status line that rewrites itself.
func followProgress(w io.Writer, display *result.Display) (stop func()) {
	view := progressView{w: w, terminal: isTerminal(w)}
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		ticker := time.NewTicker(100 * time.Millisecond)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				view.show(display.Live())
			case <-done:
				view.show(display.Live())
				view.clear()
				return
			}
		}
	})
	return func() {
		close(done)
		watcher.Wait()
	}
}

type progressView struct {
	w          io.Writer
	terminal   bool
	cycles     int // printed so far
	confirming bool
}

func (v *progressView) clear() {
	if v.terminal {
		fmt.Fprint(v.w, "\r\x1b[K")
	}
}

func (v *progressView) show(live result.Live) {
	if live.Summary == nil {
		return
	}
	v.clear()
	cycles := live.Summary.Cycles
	for _, cycle := range cycles[min(v.cycles, len(cycles)):] {
		fmt.Fprintf(v.w, "cycle %d: %s; traces needed: %s\n", cycle.Index, cycle.Plan, report.Need(cycle.Best))
	}
	v.cycles = len(cycles)
	stage := fmt.Sprintf("cycle %d", live.Cycle)
	if live.Confirming {
		if stage = "verdict"; !v.confirming {
			fmt.Fprintf(v.w, "confirming cycle %d on fresh traces of the whole call\n", live.Cycle)
		}
	}
	v.confirming = live.Confirming
	if !v.terminal || live.Phase == result.Idle {
		return
	}
	fmt.Fprintf(v.w, "%.79s", stage+", "+report.Doing(&live.Progress))
}
