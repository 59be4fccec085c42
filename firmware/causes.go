package firmware

import (
	"context"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/firmware/emulate"
	"github.com/leakloop/leakloop/firmware/rewrite"
	"github.com/leakloop/leakloop/internal/parallel"
)

// The emulator has no noise but the masks', so few runs find a difference of one bit.
const (
	causeRuns      = 400 // for each input
	causeInputs    = 5   // fixed ones; one alone hides a byte of weight 4
	causeThreshold = 6   // |t|
)

// Causes explains leaks from the image alone. It runs the whole call on fixed and on
// random inputs, and returns for each site the paths whose bits flip differently in the two.
// It knows the core's data flow and nothing of power, so it says why an instruction may leak, never that it does.
func (im *Image) Causes(ctx context.Context, seed capture.Seed) ([]cortexm.Paths, error) {
	var groups [1 + causeInputs][]cycleActivity // the first has random inputs
	err := parallel.Try(ctx, len(groups), func(_, k int) (err error) {
		job := im.trial(0)
		job.Scheme, job.Seed = 0, seed.Derive("inputs", k)
		if k > 0 {
			job.Fixed, job.Scheme = job.Input(-1).Text, capture.FixedVsRandom
		}
		groups[k], err = im.activity(ctx, job)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("follow the data in the emulator: %w", im.explain(err))
	}
	causes, random := make([]cortexm.Paths, len(im.Sites)), groups[0]
	for _, fixed := range groups[1:] {
		for t := range min(len(fixed), len(random)) {
			line := im.lineAt(fixed[t].pc)
			for path := range cortexm.PathCount {
				if line >= 0 && fixed[t].flips[path].differs(random[t].flips[path]) {
					causes[im.lines[line].Site] |= 1 << path
				}
			}
		}
	}
	return causes, nil
}

// cycleActivity sums, over runs, the bits that one CPU cycle flips on each path.
type cycleActivity struct {
	pc    uint32
	flips [cortexm.PathCount]bitCounts
}

type bitCounts struct{ sum, squares int32 }

func (b *bitCounts) add(word uint32) {
	n := int32(bits.OnesCount32(word))
	b.sum, b.squares = b.sum+n, b.squares+n*n
}

// differs is Welch's test on two sums over causeRuns runs.
func (b bitCounts) differs(other bitCounts) bool {
	spread := func(b bitCounts) float64 { return float64(b.squares) - float64(b.sum*b.sum)/causeRuns }
	return math.Abs(float64(b.sum-other.sum)) > causeThreshold*math.Sqrt(spread(b)+spread(other))
}

// activity runs job causeRuns times, taking only its fixed inputs if it has those.
func (im *Image) activity(ctx context.Context, job *capture.Job) (sums []cycleActivity, err error) {
	s, err := im.boot(ctx)
	if err != nil {
		return nil, err
	}
	var transitions []cortexm.Transition
	for index, runs := 0, 0; runs < causeRuns; index++ {
		if job.Scheme&capture.FixedVsRandom != 0 && !job.Input(index).Fixed {
			continue
		}
		runs++
		call, err := s.Call(ctx, job, index, emulate.MaxRecordedCycles)
		if err != nil {
			return nil, err
		}
		cycles := call.Pulse()
		sums = append(sums, make([]cycleActivity, max(0, len(cycles)-len(sums)))...)
		var tracker cortexm.Tracker
		for t := range cycles {
			sums[t].pc, transitions = cycles[t].PC, tracker.Step(transitions[:0], &cycles[t])
			for _, change := range transitions {
				sums[t].flips[change.Path.Index()].add(change.Before ^ change.After)
			}
		}
	}
	return sums, nil
}

// ScrubLines returns the fewest instructions that, put before a site, leave random data on some of the core's
// paths. They are for a plan with RandomRegister. With cortexm.EveryPath they store nowhere but below the stack.
func ScrubLines(site rewrite.Site, paths cortexm.Paths) (lines []string) {
	const random = rewrite.Register
	const buses = cortexm.AddressBus | cortexm.DataBus | cortexm.LoadRemnant | cortexm.StoreRemnant
	const latches = cortexm.LatchA | cortexm.LatchB | cortexm.EarlyA | cortexm.EarlyB
	if paths&cortexm.Shifter != 0 {
		lines = append(lines, "ror "+random+", "+random+", #8")
	}
	if store := site.SameStore(random); paths&cortexm.Memory != 0 && paths != cortexm.EveryPath && store != "" {
		lines = append(lines, store)
	}
	if paths&buses != 0 {
		// Nothing else reads below the stack pointer.
		lines = append(lines, "str "+random+", [sp, #-4]")
	}
	if paths&cortexm.LoadRemnant != 0 {
		lines = append(lines, "ldr "+random+", [sp, #-4]")
	}
	if paths&cortexm.Register != 0 {
		for _, dead := range site.Overwrites() {
			lines = append(lines, "orr "+dead+", "+random+", "+random)
		}
	}
	// A store, and an orr, load both latches too.
	drivesLatches := func(line string) bool { return strings.HasPrefix(line, "str") || strings.HasPrefix(line, "orr") }
	if paths&latches != 0 && !slices.ContainsFunc(lines, drivesLatches) {
		lines = append(lines, "orr "+random+", "+random+", "+random)
	}
	return lines
}
