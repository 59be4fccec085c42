package firmware

import (
	"fmt"

	"github.com/leakloop/leakloop/capture"
)

// Timeline is one encryption in the emulator. Times are in CPU cycles from the trigger's rise.
type Timeline struct {
	// Steps runs from the trigger's rise to the end of the call, so it may go on past Window.
	Steps []Step
	// Window is where the trigger pulse ends: at the copy's marker, at the cipher's mark or after the call.
	Window int
	// Call is the length of the whole call, the part before the trigger included.
	Call int
}

// Step is one instruction that ran.
type Step struct {
	Start, Cycles int
	Address       uint32
	// Site indexes Image.Sites. It is -1 in the wrapper, the harness and libgcc; see Image.FunctionAt.
	Site int
	// Inserted says that this is not the site's own instruction but noise before it.
	Inserted bool
	// Entry indexes the Listing of the same copy, or is -1 with Site.
	Entry int
}

// Timeline returns the course of one copy of the pool. It holds for all data unless Report.TimingSpread says otherwise.
func (im *Image) Timeline(member int, wholeCall bool) (*Timeline, error) {
	if member < 0 || member >= im.Pool {
		return nil, fmt.Errorf("no timeline for copy %d of a pool of %d", member, im.Pool)
	}
	job := im.referenceJob()
	job.WholeCall = wholeCall
	timeline, err := im.timeline(job, member)
	if err != nil {
		return nil, fmt.Errorf("time copy %d in the emulator: %w", member, err)
	}
	return timeline, nil
}

func (im *Image) timeline(job *capture.Job, member int) (*Timeline, error) {
	s, err := im.boot()
	if err != nil {
		return nil, err
	}
	rise, fall, err := s.encrypt(job, indexOf(job, member), true)
	if err != nil {
		return nil, err
	}
	entries := map[int]int{}
	for entry, line := range im.listed(member) {
		entries[line] = entry
	}
	calls, _ := im.Symbol("harness_calls")
	returned, _ := im.Symbol("harness_returned")
	cycles := s.chip.Recorded()
	start := int(s.chip.Cycles()-rise) - len(cycles) // the time of cycles[0]
	timeline, began := &Timeline{Window: int(fall - rise)}, 0
	for i, cycle := range cycles {
		now := start + i
		if cycle.First && cycle.PC == calls {
			began = now
		}
		if cycle.First && cycle.PC == returned {
			timeline.Call = now - began
			break
		}
		if now < 0 {
			continue
		}
		if cycle.First || len(timeline.Steps) == 0 {
			step := Step{Start: now, Address: cycle.PC, Site: -1, Entry: -1}
			if line := im.lineAt(cycle.PC); line >= 0 {
				step.Site, step.Inserted, step.Entry = im.output.Lines[line].Site, im.output.Lines[line].Inserted, entries[line]
			}
			timeline.Steps = append(timeline.Steps, step)
		}
		timeline.Steps[len(timeline.Steps)-1].Cycles++
	}
	return timeline, nil
}
