package firmware

import (
	"context"
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/firmware/emulate"
)

// courseTrials is the number of further keys, and of further inputs, that a call is followed under.
const courseTrials = 8

// Course says what changes from one call to the next.
type Course struct {
	// TimingSpread is how far the call's length varied with key and input, under the same randomness.
	TimingSpread int
	// KeyBranch is the first place where the instructions that ran, or their times, differed between
	// two keys, and InputBranch between two inputs. Both are empty for constant-time code.
	KeyBranch, InputBranch string
	// Randomized says that the same key and input give other values in each call, as with masking or shuffling.
	Randomized bool
	// OwnRandomness says that the host does not decide those values, so that a call cannot be replayed.
	// Otherwise Image.Machine().Replayer() repeats the bench's calls, masks included.
	OwnRandomness bool
}

// ConstantTime reports whether the same instructions ran at the same times under every key and input that was tried.
func (c Course) ConstantTime() bool {
	return c.KeyBranch == "" && c.InputBranch == "" && c.TimingSpread == 0
}

// follow returns the cycles of a job's fixed call on copy 0, as far as they can be recorded, and the window's length.
func (im *Image) follow(
	ctx context.Context, s *emulate.Session, job *capture.Job, from int,
) ([]cortexm.Cycle, int, error) {
	call, err := im.checkCall(ctx, s, job, fixedCall(job, 0, from), emulate.MaxRecordedCycles)
	return call.Pulse(), call.Window, err
}

// ownRandomness runs one call three times. It returns the last record, and whether the one before was another.
func (im *Image) ownRandomness(ctx context.Context, s *emulate.Session) (last []cortexm.Cycle, own bool, err error) {
	for range 3 { // the first may find other leftovers in memory
		cycles, _, err := im.follow(ctx, s, im.trial(0), 0)
		if err != nil {
			return nil, false, err
		}
		last, own = slices.Clone(cycles), differ(last, cycles)
	}
	return last, own, nil
}

// differ reports whether two calls are apart by more than a counter or a wrapper's choice would make them.
func differ(a, b []cortexm.Cycle) bool {
	unlike := 0
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			unlike++
		}
	}
	return len(a) != len(b) || unlike > len(a)/20
}

// checkCourse is the constant-time check. It also finds out where the cipher's randomness comes from.
func (im *Image) checkCourse(ctx context.Context, report *Report) error {
	s, err := im.boot(ctx)
	if err != nil {
		return err
	}
	base, own, err := im.ownRandomness(ctx, s)
	if err != nil {
		return err
	}
	next, _, err := im.follow(ctx, s, im.trial(0), fixedCall(im.trial(0), 0, 0)+1)
	if err != nil {
		return err
	}
	report.OwnRandomness, report.Randomized = own, own || differ(base, next)
	wanders := own && im.firstBranch(base, next) != ""

	var lengths []int
	for n := range 2*courseTrials + 1 {
		job, branch := im.trial(0), &report.KeyBranch
		if n <= courseTrials {
			job.Key = im.trial(n).Key
		} else {
			job.Fixed, branch = im.trial(n).Fixed, &report.InputBranch
		}
		cycles, length, err := im.follow(ctx, s, job, 0)
		if err != nil {
			return err
		}
		lengths = append(lengths, length)
		if *branch == "" && !wanders {
			*branch = im.firstBranch(base, cycles)
		}
	}
	report.TimingSpread = slices.Max(lengths) - slices.Min(lengths)
	report.LongestCall = max(report.LongestCall, slices.Max(lengths))
	if !report.ConstantTime() {
		report.Warnings = append(report.Warnings, report.warning(wanders))
	}
	return nil
}

func (c Course) warning(wanders bool) string {
	const blame = "later samples may be blamed on the wrong instruction"
	with, where := "the key", c.KeyBranch
	switch {
	case wanders:
		return fmt.Sprintf("the cipher's running time varies by %d CPU cycles with randomness of its own, "+
			"so it could not be checked for constant time, and %s", c.TimingSpread, blame)
	case c.KeyBranch == "":
		with, where = "the input", c.InputBranch
	}
	if where != "" {
		where = ", first at " + where
	}
	return fmt.Sprintf("the cipher is not constant-time: its instructions vary with %s%s, and its running time "+
		"by %d CPU cycles. Where the data is secret that is a leak of its own, which noise does not cure; and %s",
		with, where, c.TimingSpread, blame)
}

// firstBranch names the instruction after which two calls part, or returns "".
func (im *Image) firstBranch(a, b []cortexm.Cycle) string {
	for i := 1; i < min(len(a), len(b)); i++ {
		if a[i].PC == b[i].PC && a[i].First == b[i].First {
			continue
		}
		line := im.lineAt(a[i-1].PC)
		if line < 0 || im.Sites[im.lines[line].Site].Line == 0 {
			return im.placeOf(a[i-1].PC)
		}
		site := im.Sites[im.lines[line].Site]
		return fmt.Sprintf("%s:%d (`%s`)", site.File, site.Line, site.Text)
	}
	return ""
}
