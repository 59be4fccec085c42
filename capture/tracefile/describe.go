package tracefile

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/simd"
)

// Description is what a set holds. Nothing in it reveals a key.
type Description struct {
	Format     string `json:"format"`
	Traces     int    `json:"traces"`
	Samples    int    `json:"samples"`
	SampleType string `json:"sample_type"`
	Scale
	Groups   []string `json:"groups,omitempty"`
	Group    string   `json:"group,omitempty"`
	Channels []string `json:"channels,omitempty"`
	Channel  string   `json:"channel,omitempty"`

	Primitive  Function `json:"primitive"`
	Plaintext  Presence `json:"plaintext"`
	Ciphertext Presence `json:"ciphertext"`
	Key        Presence `json:"key"`
	// WrongCiphertexts counts those that do not follow from plaintext and key; nil unless a set of AES has all three.
	WrongCiphertexts *int `json:"wrong_ciphertexts"`
	// Fixed counts the traces in a t-test's fixed group; nil without groups.
	Fixed *int `json:"fixed_traces"`
	// Clipped counts the traces that left the scope's range; nil if the format does not say.
	Clipped *int `json:"clipped_traces"`
	// OverRange counts the samples that did, in a format that marks each.
	OverRange *int `json:"clipped_samples,omitempty"`

	// LeftOut are among Traces, and in none of the counts above.
	LeftOut []Fault `json:"left_out"`

	Others []Field  `json:"other_fields"`
	Unread []string `json:"unread"`
}

// Usable returns the traces that are not left out.
func (d *Description) Usable() int {
	n := d.Traces
	for _, fault := range d.LeftOut {
		n -= fault.Traces
	}
	return n
}

// Presence says whether a set has a value for each trace, and whether it is always the same.
type Presence string

// The values of a Presence.
const (
	Absent   Presence = "absent"
	Constant Presence = "constant"
	Varies   Presence = "varies"
)

// Field is Width numbers for each trace.
type Field struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Width int    `json:"width"`
}

// Describe reads every label of f. It reads samples only in a format that marks over-range ones.
// Progress, which may be nil, is told the share that is done.
func (f *File) Describe(ctx context.Context, progress func(share float64)) (*Description, error) {
	d := &Description{
		Format: f.Format, Traces: f.traces.rows, Samples: f.traces.cols, SampleType: fmt.Sprint(f.traces.dtype),
		Scale:  f.scale,
		Groups: f.Groups, Group: f.Group, Channels: f.Channels, Channel: f.Channel, Primitive: f.function,
		LeftOut:   append([]Fault{}, f.faults...),
		Plaintext: Absent, Ciphertext: Absent, Key: Absent, Others: []Field{}, Unread: append([]string{}, f.Unread...),
	}
	for _, name := range f.otherFields() {
		d.Others = append(d.Others, Field{name, fmt.Sprint(f.fields[name].dtype), f.fields[name].cols})
	}
	layout := f.Shape()
	counter := func(known bool) *int {
		if known {
			return new(int)
		}
		return nil
	}
	d.WrongCiphertexts = counter(layout.HasPlaintext && layout.HasCiphertext && layout.HasKey && !f.function.custom())
	d.Fixed, d.Clipped = counter(layout.HasGroup), counter(f.fields[fieldClipped] != nil)

	var first [3][]byte
	done := 0
	err := capture.Stream(ctx, f.Crop(0, 0), func(b *capture.Batch) error {
		if done == 0 {
			first = [3][]byte{slices.Clone(b.Plaintext.Row(0)), slices.Clone(b.Ciphertext.Row(0)),
				slices.Clone(b.Key.Row(0))}
		}
		d.Plaintext.see(layout.HasPlaintext, first[0], b.Plaintext)
		d.Ciphertext.see(layout.HasCiphertext, first[1], b.Ciphertext)
		d.Key.see(layout.HasKey, first[2], b.Key)
		d.count(b)
		if done += b.Len(); progress != nil {
			progress(float64(done) / float64(f.Len()))
		}
		return nil
	})
	if err == nil && f.overRange != nil {
		err = d.countOverRange(ctx, f.traces)
	}
	return d, err
}

// CheckRest reads what neither Survey nor Describe has, as far as it takes to check every checksum.
func (f *File) CheckRest(ctx context.Context, progress func(share float64)) error {
	arrays := []*array{f.traces}
	for _, name := range f.otherFields() {
		arrays = append(arrays, f.fields[name])
	}
	for _, a := range arrays {
		if !f.checkedInParts {
			a = a.head(1)
		}
		err := scan(ctx, a, a.all(), progress, func(window, simd.Table) error { return nil })
		if progress = nil; err != nil {
			return err
		}
	}
	return nil
}

func (p *Presence) see(has bool, first []byte, c capture.Column) {
	switch {
	case !has || *p == Varies:
	case !c.AllEqual(first):
		*p = Varies
	default:
		*p = Constant
	}
}

func (d *Description) count(b *capture.Batch) {
	for i, flags := range b.Flags {
		if d.WrongCiphertexts != nil && aes.Encrypt(b.Key.Row(i), b.Plaintext.Block(i)) != b.Ciphertext.Block(i) {
			*d.WrongCiphertexts++
		}
		if flags&capture.Fixed != 0 {
			*d.Fixed++
		}
		if flags&capture.Clipped != 0 {
			*d.Clipped++
		}
	}
}

func (d *Description) countOverRange(ctx context.Context, traces *array) error {
	d.Clipped, d.OverRange = new(int), new(int)
	values := make([]float64, traces.cols)
	for i := range traces.rows {
		if err := errors.Join(ctx.Err(), readAs(traces, window{i, 1, 0, traces.cols}, values)); err != nil {
			return err
		}
		before := *d.OverRange
		for _, v := range values {
			if math.IsInf(v, 0) {
				*d.OverRange++
			}
		}
		*d.Clipped += min(1, *d.OverRange-before)
	}
	return nil
}
