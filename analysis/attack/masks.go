package attack

import (
	"context"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
)

const (
	// mostMasks bytes of a profile's masks are tried with every key byte, on its first maskSearchTraces.
	mostMasks, maskSearchTraces = 64, 8192
)

// maskTemplate attacks Boolean masking with a profiling set that records its masks, as ASCAD's does. It has a
// template for each mask byte, and one for each side of an S-box under any of them. Summing over the mask
// gives the likelihood of the value itself. The attacked traces' masks stay unknown.
type maskTemplate struct{}

func (maskTemplate) Traits() attacker.Traits {
	return attacker.Traits{Name: "mask-template", Profile: true, Masks: true, Joins: true}
}

// maskColumns returns the indices of a layout's columns that hold masks.
func maskColumns(layout capture.Layout) (columns []int) {
	for i, column := range layout.Columns {
		if strings.Contains(strings.ToLower(column.Name), "mask") {
			columns = append(columns, i)
		}
	}
	return columns
}

func (maskTemplate) Attack(ctx context.Context, in *attacker.Input) (variants []rank.Variant, err error) {
	attack, profile, err := realignedTraces(ctx, in)
	if err != nil {
		return nil, err
	}
	m := &leakMap{attack: attack.samples(), profile: profile.samples()}
	m.attack.order = 2
	leaks, err := findShares(ctx, in, m.profile)
	if err != nil || !slices.ContainsFunc(leaks, func(l *leak) bool { return l.mask != nil }) {
		return nil, err
	}
	sizes, err := fitTemplates(ctx, m.profile, leaks)
	if err != nil {
		return nil, err
	}
	fits := sizes[2]
	seen := observeTemplates(m.attack, fits)
	for _, round := range in.Rounds {
		var shares []share
		var own []*leak
		for _, f := range fits {
			if f.mask != nil && f.round == round {
				shares, own = append(shares, share{f, fits[slices.Index(leaks, f.mask)]}), append(own, f.leak)
			}
		}
		if len(shares) == 0 {
			continue
		}
		logs := classLogs{round: round, positions: in.Bytes, heads: []*[256]byte{identity()}, classes: 256}
		logs.seen = unmask(seen, attack.Len(), shares, in.Bytes)
		v := m.variant(own, "each share under its mask", 1)
		v.Open = logs.open
		variants = append(variants, v)
	}
	return variants, nil
}

// findShares returns the masks that leak, and the values that leak under them.
func findShares(ctx context.Context, in *attacker.Input, profile source) ([]*leak, error) {
	known, err := readLabels(ctx, in.Profile)
	if err != nil {
		return nil, err
	}
	near := identity()
	features := append([]*table{weightOf(near)}, bitsOf(near)...)
	newLeak := func(value func(trace int) byte) *leak {
		l := &leak{kind: shareLeak, features: features, weights: 1, labels: make([]byte, known.Len())}
		for trace := range l.labels {
			l.labels[trace] = value(trace)
		}
		return l
	}
	leaking := func(leaks []*leak) ([]*leak, error) {
		err := locate(ctx, in, profile, min(trainingShare(known.Len()), maskSearchTraces), leaks)
		return slices.DeleteFunc(leaks, func(l *leak) bool { return !l.found }), err
	}
	var masks []*leak
	for _, column := range maskColumns(known.Layout) {
		for i := 0; i < known.Others[column].Width && len(masks) < mostMasks; i++ {
			masks = append(masks, newLeak(func(trace int) byte { return known.Others[column].Row(trace)[i] }))
		}
	}
	masks, err = leaking(masks)
	if err != nil {
		return nil, err
	}
	all := slices.Clone(masks)
	for _, round := range in.Rounds {
		texts, keys := known.inputs(round)
		sides := []*[256]byte{byteTable(round.Across)}
		if known.keysVary() {
			sides = append(sides, near)
		}
		for _, side := range sides {
			var shares []*leak
			for _, mask := range masks {
				for _, position := range in.Bytes {
					l := newLeak(func(i int) byte {
						return side[texts[i][position]^keys[i][position]] ^ mask.labels[i]
					})
					l.round, l.terms, l.mask = round, []term{{position, side}}, mask
					shares = append(shares, l)
				}
			}
			shares, err = leaking(shares)
			if err != nil {
				return nil, err
			}
			all = append(all, shares...)
		}
	}
	return all, nil
}

// A share is the templates of a masked value and of its mask.
type share struct{ masked, mask *fitted }

// unmask returns, for each trace and attacked byte, the log-likelihood of each value of text xor key. For one share
// that is the convolution of two likelihoods under xor, which Walsh-Hadamard transforms do for 16 shares at a time.
func unmask(seen observations, traces int, shares []share, positions []int) observations {
	width, one, undo := 256*len(positions), constant(1), constant(1.0/256)
	return attacker.NewRows(traces, textValues+width, 4, func(ctx context.Context, from, to int, into []float32) error {
		out, trace := sheet{into, width}, 0
		var masked, masks kernel.Stack
		var a, b table
		return seen.Each(ctx, from, to, func(row []float32) {
			o := out.at(trace)
			copy(o, row[:textValues])
			trace++
			for some := range slices.Chunk(shares, kernel.StripWidth) {
				masked, masks = kernel.Stack{}, kernel.Stack{}
				for lane, s := range some {
					s.masked.likelihoods(row, &a)
					s.mask.likelihoods(row, &b)
					for x := range a {
						masked[x][lane], masks[x][lane] = a[x], b[x]
					}
				}
				kernel.StackWalsh(&masked, &masked, one)
				kernel.StackWalsh(&masks, &masks, one)
				for x := range masked {
					for lane := range some {
						masked[x][lane] *= masks[x][lane]
					}
				}
				total := masked[0]
				kernel.StackWalsh(&masked, &masked, undo)
				for lane, s := range some {
					logs := o.values()[256*slices.Index(positions, s.masked.position()):]
					for x, value := range s.masked.terms[0].of {
						// The floor is above what float32 transforms round away.
						a[x] = max(masked[value][lane]/total[lane], 0) + 1e-6
					}
					kernel.Log(a[:], a[:])
					kernel.AddScaledTable((*table)(logs), &a, 1)
				}
			}
		})
	})
}
