package tracefile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/leakloop/leakloop/capture/screen"
)

// Fault is a kind of trace that no analysis should see.
type Fault struct {
	// Kind is flat, unlabelled or repeated.
	Kind   string `json:"kind"`
	Traces int    `json:"traces"`
	// Which lists the first few, counting from 0 in the whole set.
	Which string `json:"which"`

	cause string
	marks *screen.Marks
}

func (f Fault) String() string {
	if f.Traces == 1 {
		return fmt.Sprintf("trace %s is %s (%s)", f.Which, f.Kind, f.cause)
	}
	return fmt.Sprintf("%d traces are %s (%s): %s", f.Traces, f.Kind, f.cause, f.Which)
}

// Screen leaves the traces that Survey finds out of f, and takes a t-test's groups from the inputs where
// the set has none or has them the other way round. It adds what it did to f.Notes.
func (f *File) Screen(ctx context.Context, progress func(share float64)) (err error) {
	if f.faults, err = f.Survey(ctx, progress); err != nil {
		return err
	}
	marks := new(screen.Marks)
	for _, fault := range f.faults {
		marks.AddAll(fault.marks)
		f.Notes = append(f.Notes, fault.String()+"; left out")
	}
	if marks.Count() == f.Len() {
		return badf("%s has no trace to analyse: %v; check the scope's channel, range and trigger",
			f.traces.name, f.faults[0])
	}
	return f.leaveOut(ctx, marks)
}

// Presume is Screen for a set that is presumed to have no faults, which spares a pass over the file: traces are
// surveyed as one reader borrows them, and that fails at the first fault. No result counts until Confirm agrees.
func (f *File) Presume(ctx context.Context) error {
	f.watch = f.newSurvey()
	return f.leaveOut(ctx, new(screen.Marks))
}

// ErrUnscreened means that a set has faults, or may have. Open it again, and call Screen.
var ErrUnscreened = errors.New("the set must be screened first")

// Confirm surveys the traces that have not been borrowed since Presume, and fails if the set has faults.
func (f *File) Confirm(ctx context.Context, progress func(share float64)) error {
	faults, err := f.watch.finish(ctx, progress)
	if len(faults) > 0 {
		return ErrUnscreened
	}
	return err
}

// leaveOut takes the marked traces out of f, and settles its groups.
func (f *File) leaveOut(ctx context.Context, marks *screen.Marks) error {
	whole := *f
	fixed, err := screen.FixedInputs(ctx, screen.Without(&whole, marks))
	if err != nil {
		return err
	}
	f.Fixed = fixed
	if len(fixed) == 1 {
		if err := f.regroup(fixed[0]); err != nil {
			return err
		}
	}
	if marks.Count() > 0 {
		whole.fields = f.fields
		f.kept = screen.Without(&whole, marks)
	}
	return nil
}

// regroup makes the traces of one input the fixed group.
func (f *File) regroup(in screen.Input) error {
	n, group := f.traces.rows, f.fields[fieldGroup]
	f.fields = maps.Clone(f.fields)
	switch {
	case group == nil:
		sources := []*array{cmp.Or(f.fields[fieldPlaintext], f.fields[fieldCiphertext])}
		if key := f.fields[fieldKey]; key != nil {
			sources = append(sources, key)
		}
		f.fields[fieldGroup] = computed(fieldGroup, n, 1, sources, func(dst []byte, rows [][]byte) {
			if dst[0] = 1; in.Is(rows[0], rows[len(rows)-1]) {
				dst[0] = 0
			}
		})
		f.Notes = append(f.Notes, "many traces have one and the same input: taking them as the fixed group of a t-test")
	case 10*in.Flagged <= in.Seen: // where few bytes vary, chance puts it among the random inputs too
		f.fields[fieldGroup] = computed(fieldGroup, n, 1, []*array{group},
			func(dst []byte, rows [][]byte) { dst[0] = 1 - rows[0][0] })
		f.Notes = append(f.Notes, "the traces of the fixed input are labelled 1: taking that as the fixed group")
	case 10*in.Flagged < 9*in.Seen:
		return badf("%s: the fixed input occurs in both groups of the t-test, so the groups or the texts are "+
			"out of step with the traces: mend them, or remove the groups, which are then taken from the texts", group.name)
	}
	return nil
}
