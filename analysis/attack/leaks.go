package attack

import (
	"bytes"
	"context"
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
)

// trainingShare returns how many of n profiling traces are learned from. The rest check what was learned.
func trainingShare(n int) int { return n * 4 / 5 }

// A leakSearch finds where the profiling set leaks the values of a catalogue, once for all who share it.
type leakSearch struct {
	catalogue catalogue
	// derive, if set, replaces the samples by other columns, and returns how many of n traces to search them on.
	derive func(ctx context.Context, in *attacker.Input, m *leakMap, n int) (int, error)
	// onlyFound leaves out what does not stand above the noise. Otherwise each byte is attacked at its best column.
	onlyFound bool
	result    *leakMap
}

// A leakMap is the leaks of each round that is worth attacking, and the columns that they refer to.
type leakMap struct {
	attack, profile source
	rounds          [][]*leak
}

// variant starts the description of an attack on one round's leaks, learned from 1/divisor of the profile.
func (m *leakMap) variant(leaks []*leak, method string, divisor int) rank.Variant {
	v := m.attack.variant(leaks[0].round, method)
	v.Profiling = m.profile.Len() / divisor
	v.Credence = profiled(leaks)
	return v
}

// run realigns both sets and searches the whole window.
func (s *leakSearch) run(ctx context.Context, in *attacker.Input) (*leakMap, error) {
	if s.result != nil {
		return s.result, nil
	}
	attack, profile, err := realignedTraces(ctx, in)
	if err != nil {
		return nil, err
	}
	known, err := readLabels(ctx, in.Profile)
	if err != nil {
		return nil, err
	}
	m := &leakMap{attack: attack.samples(), profile: profile.samples()}
	for _, round := range in.Rounds {
		leaks := s.catalogue(round, in.Bytes, known.keysVary())
		texts, keys := known.inputs(round)
		for _, l := range leaks {
			l.labels = make([]byte, len(texts))
			for trace := range l.labels {
				l.labels[trace] = l.value(&texts[trace], &keys[trace])
			}
		}
		m.rounds = append(m.rounds, leaks)
	}
	n := trainingShare(known.Len())
	if s.derive != nil {
		n, err = s.derive(ctx, in, m, n)
		if err != nil {
			return nil, err
		}
	}
	if err := m.search(ctx, in, n); err != nil {
		return nil, err
	}
	if s.onlyFound {
		m.rounds = slices.DeleteFunc(m.rounds, func(leaks []*leak) bool { return !leaking(leaks) })
		for _, l := range slices.Concat(m.rounds...) {
			if l.margin < 1 && len(l.features) == 1 {
				l.columns = nil
			}
		}
	}
	m.profile.held, s.result = sheet{}, m
	return m, nil
}

// search locates the bytes' own leaks in the first n traces, and then the others in the rounds where those show.
func (m *leakMap) search(ctx context.Context, in *attacker.Input, n int) error {
	ofKind := func(kinds ...leakKind) []*leak {
		return slices.DeleteFunc(slices.Concat(m.rounds...), func(l *leak) bool {
			return !slices.Contains(kinds, l.kind)
		})
	}
	// Where few traces make every byte's leak this plain, the columns that they miss would add under 1% to it.
	const few, plainMargin = 1024, 16
	plain := func(leaks []*leak) bool {
		return !slices.ContainsFunc(leaks, func(l *leak) bool { return l.kind == byteLeak && l.margin < plainMargin })
	}
	used := n
	if n >= 3*few && len(ofKind(byteLeak)) <= 32 {
		quiet := *in
		quiet.Progress = func(float64) {}
		if err := locate(ctx, &quiet, m.profile, few, ofKind(byteLeak)); err != nil {
			return err
		}
		if slices.ContainsFunc(m.rounds, plain) {
			used = few
		}
	}
	if used == n {
		if err := locate(ctx, in, m.profile, n, ofKind(byteLeak)); err != nil {
			return err
		}
	}
	// A round that shows nothing is dropped, unless neither does. A joint leak then has no byte to start from.
	// The key's own weights then lower its rank by a few bits at most, and get no long search.
	others, onOthers := ofKind(keyLeak), min(used, 4*few)
	if slices.ContainsFunc(m.rounds, leaking) {
		m.rounds = slices.DeleteFunc(m.rounds, func(leaks []*leak) bool { return !leaking(leaks) })
		others, onOthers = ofKind(keyLeak, jointLeak), used
	}
	err := locate(ctx, in, m.profile, onOthers, others)
	for _, l := range slices.Concat(m.rounds...) {
		l.margin *= float32(n) / float32(used)
	}
	return err
}

// strong reports whether each byte explains a tenth of some column's variance, which no product of two shares does.
func (m *leakMap) strong(leaks []*leak) bool {
	least := 0.1 * float64(trainingShare(m.profile.Len())) / max(1, 2*math.Log(float64(m.profile.width)))
	return !slices.ContainsFunc(leaks, func(l *leak) bool {
		return l.kind == byteLeak && float64(l.margin) < max(least, 2)
	})
}

func leaking(leaks []*leak) bool {
	return slices.ContainsFunc(leaks, func(l *leak) bool { return l.kind == byteLeak && l.found })
}

// A curve has, for each column, about the square of the best z-score of any feature of a leak.
type curve struct {
	*leak
	scaled []*table // the features, standardized
	// primary is that of the first feature alone, and is kept for a byteLeak.
	strength, primary []float32
}

// locate picks each leak's columns from the first n profiling traces.
func locate(ctx context.Context, in *attacker.Input, profile source, n int, all []*leak) error {
	// Each leak has a curve as long as a trace, so long traces are searched for a few leaks at a time.
	for leaks := range slices.Chunk(all, max(32, slabBytes/8/profile.width)) {
		// Neighbours that are features of one value share their class sums.
		var labellings [][]*curve
		for i, l := range leaks {
			if i == 0 || !bytes.Equal(l.labels, leaks[i-1].labels) {
				labellings = append(labellings, nil)
			}
			labellings[len(labellings)-1] = append(labellings[len(labellings)-1], newCurve(l, n, profile.width))
		}
		s := sweep{source: profile, traces: n, labellings: len(labellings), progress: in.Progress}
		s.label = func(trace int, _ *texts, classes []byte) {
			for i, curves := range labellings {
				classes[i] = curves[0].labels[trace]
			}
		}
		s.visit = func(_ int, strip *stripSums, labelling int, sums *kernel.Stack) {
			for _, c := range labellings[labelling] {
				c.measure(strip, sums)
			}
		}
		if err := s.run(ctx); err != nil {
			return err
		}
		for _, c := range slices.Concat(labellings...) {
			c.pick(profile)
		}
	}
	return nil
}

func newCurve(l *leak, n, width int) *curve {
	c := &curve{leak: l, strength: make([]float32, width+kernel.StripWidth)}
	c.primary = c.strength
	if len(l.features) > 1 {
		c.primary = make([]float32, len(c.strength))
	}
	for _, f := range l.features {
		c.scaled = append(c.scaled, standardized(f, l.labels[:n]))
	}
	return c
}

func (c *curve) measure(strip *stripSums, sums *kernel.Stack) {
	strength := (*kernel.Strip)(c.strength[strip.first:])
	var group kernel.Strip
	for f, feature := range c.scaled {
		for k, dot := range kernel.StackDot(sums, feature) {
			group[k] += dot * dot * strip.precision[k]
		}
		var handicap float32
		if f >= c.weights {
			if (f-c.weights)%8 < 7 {
				continue
			}
			handicap = 18 // makes a chi-square of 8 degrees as rare as one of 1, at the threshold
		}
		for k, z2 := range &group {
			if z2-handicap > strength[k] {
				strength[k] = z2 - handicap
			}
		}
		if f == 0 {
			copy(c.primary[strip.first:], group[:])
		}
		group = kernel.Strip{}
	}
}

func (c *curve) pick(s source) {
	// Noise passes the threshold somewhere in the window about once in five times, for each feature.
	threshold, strength := float32(2*math.Log(float64(s.width))), c.strength[:s.width]
	best := kernel.Max(strength)
	c.found, c.margin = best > threshold+10, best/max(threshold, 1)
	most := 128
	if len(c.features) == 1 {
		most = 24
	}
	c.columns = nil
	if c.kind == byteLeak || c.found {
		c.columns = s.withCompanions(strength, threshold, most)
	}
	if c.kind == byteLeak {
		c.primaryColumns = s.withCompanions(c.primary[:s.width], threshold, 32)
		c.peaks = strongest(strength, 256, min(threshold, best*0.999-1e-3))
	}
}

// standardized returns f with a mean of 0 and a variance of 1 over the labels.
func standardized(f *table, labels []byte) *table {
	var sum, squares float64
	for _, label := range labels {
		sum, squares = sum+float64(f[label]), squares+float64(f[label])*float64(f[label])
	}
	n := float64(len(labels))
	scale := 1 / math.Sqrt(max(squares/n-sum*sum/n/n, 1e-6))
	return tabulate(func(x byte) float32 { return float32((float64(f[x]) - sum/n) * scale) })
}

// withCompanions returns up to most columns: the strongest, and all above the threshold, each with its companions.
func (s source) withCompanions(strength []float32, threshold float32, most int) (columns []int) {
	peaks := strongest(strength, most, threshold)
	if len(peaks) == 0 {
		peaks = strongest(strength, 1, -1)
	}
	for _, peak := range peaks {
		for _, column := range append([]int{peak}, s.companions(peak)...) {
			if column >= 0 && len(columns) < most && !slices.Contains(columns, column) {
				columns = append(columns, column)
			}
		}
	}
	return columns
}
