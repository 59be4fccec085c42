package screen

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/leakloop/leakloop/capture"
)

// Input is a text and a key that many of a set's traces share, as the fixed group of a t-test does.
type Input struct {
	// Text is the plaintext or, in a set without any, the ciphertext. Key is empty in a set without keys.
	Text, Key []byte
	// Seen counts it among the traces that were looked at, and Flagged those of them that have the Fixed flag.
	Seen, Flagged int
}

// Is reports whether a trace with that text and key has this input.
func (in Input) Is(text, key []byte) bool {
	return bytes.Equal(in.Text, text) && (len(in.Key) == 0 || bytes.Equal(in.Key, key))
}

func texts(b *capture.Batch) capture.Column {
	if b.HasPlaintext {
		return b.Plaintext
	}
	return b.Ciphertext
}

const (
	// A set is looked at in this many runs of this many traces, which shows an input that fills 0.2% of it.
	sampleRuns, sampleRun = 256, 32
	readTogether          = 2048
	// A fixed input is this many times as frequent as the median one. Where only one byte
	// varies, chance gets there in fewer than one set in a thousand.
	fixedRatio = 10
)

// FixedInputs returns the inputs that stand out among the others, the most frequent first.
// It goes by the inputs themselves, so the groups may have either label or none.
func FixedInputs(ctx context.Context, set capture.Set) ([]Input, error) {
	layout := set.Shape()
	if !layout.HasPlaintext && !layout.HasCiphertext || set.Len() == 0 {
		return nil, nil
	}
	runs, run := sampleRuns, sampleRun
	if set.Len() <= runs*run {
		runs, run = 1, set.Len()
	}
	labels, b := capture.Crop(set, 0, 0), new(capture.Batch)
	var inputs []byte // each trace's text and key
	var flags []capture.Flags
	first, end := 0, 0 // of the traces in b
	for r := range runs {
		at := r * set.Len() / runs
		if at+run > end {
			first, end = at, at+run
			if set.Len() < runs*readTogether/4 { // runs that lie close are read at once
				end = min(set.Len(), at+max(run, readTogether))
			}
			if err := cmp.Or(ctx.Err(), labels.Read(first, end-first, b)); err != nil {
				return nil, err
			}
		}
		text := texts(b)
		inputs = slices.Grow(inputs, (runs-r)*run*(text.Width+b.Key.Width))
		flags = append(flags, b.Flags[at-first:][:run]...)
		for i := at - first; i < at-first+run; i++ {
			inputs = append(inputs, text.Row(i)...)
			if layout.HasKey {
				inputs = append(inputs, b.Key.Row(i)...)
			}
		}
	}
	return standingOut(inputs, texts(b).Width, flags), nil
}

// standingOut is FixedInputs for the inputs and flags of some traces. An input starts with textBytes of its text.
func standingOut(inputs []byte, textBytes int, flags []capture.Flags) (fixed []Input) {
	type count struct{ first, seen, flagged int32 }
	names, width, flagged := string(inputs), len(inputs)/len(flags), int32(0)
	places, all := make(map[string]int32, len(flags)), make([]count, 0, len(flags))
	for i, f := range flags {
		at, known := places[names[i*width:][:width]]
		if !known {
			at, all = int32(len(all)), append(all, count{first: int32(i)})
			places[names[i*width:][:width]] = at
		}
		all[at].seen++
		if f&capture.Fixed != 0 {
			all[at].flagged, flagged = all[at].flagged+1, flagged+1
		}
	}
	slices.SortFunc(all, func(a, b count) int { return int(b.seen - a.seen) })
	for _, c := range all {
		// A smaller set shows it only by filling a group.
		fills := c.flagged == c.seen && c.seen == flagged || c.flagged == 0 && c.seen == int32(len(flags))-flagged
		if len(all) > 2 && (c.seen >= fixedRatio*all[len(all)/2].seen || fills && c.seen > 1) {
			both := slices.Clone(inputs[int(c.first)*width:][:width])
			fixed = append(fixed, Input{both[:textBytes], both[textBytes:], int(c.seen), int(c.flagged)})
		}
	}
	return fixed
}

// Random returns set without the traces of its FixedInputs.
func Random(ctx context.Context, set capture.Set) (capture.Set, error) {
	fixed, err := FixedInputs(ctx, set)
	if err != nil || len(fixed) == 0 {
		return set, err
	}
	const step = 1 << 14
	marks, labels, b := new(Marks), capture.Crop(set, 0, 0), new(capture.Batch)
	for first := 0; first < set.Len(); first += step {
		if err := cmp.Or(ctx.Err(), labels.Read(first, min(step, set.Len()-first), b)); err != nil {
			return nil, err
		}
		text := texts(b)
		for i := range b.Len() {
			if slices.ContainsFunc(fixed, func(in Input) bool { return in.Is(text.Row(i), b.Key.Row(i)) }) {
				marks.Add(first + i)
			}
		}
	}
	return Without(set, marks), nil
}
