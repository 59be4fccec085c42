package attack

import (
	"cmp"
	"context"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

// allRows is the set of a column's four rows, a bit for each.
const allRows = 15

// keyPosition returns the byte of an outer round key that leads to byte i of the nearest MixColumns.
func keyPosition(lastRound bool, i int) int {
	if lastRound {
		return 13 * i % 16 // undoes ShiftRows
	}
	return aes.ShiftRowsSource(i)
}

func columnOf(lastRound bool, position int) int { return keyPosition(!lastRound, position) / 4 }

// columnModel is all that the loops tell of a column's 32 key bits. At each end of the cipher a loop has one use.
type columnModel struct {
	outer *slotAttack
	key   aes.Block
	// inner are the loops that leak what follows the outer rounds.
	inner []loopWeighers
}

// learnColumns takes over the models of slots, and adds those of the next round inwards.
func learnColumns(ctx context.Context, in *attacker.Input, key aes.Block) (*columnModel, error) {
	attacks, err := learnSlots(ctx, in)
	if err != nil {
		return nil, err
	}
	// Of the traces as they are and realigned, take those whose passes told more in profiling.
	told := func(a *slotAttack) (nats float64) {
		for _, l := range a.learned {
			nats += l.model.gain * float64(l.model.target.passes())
		}
		return nats
	}
	outer := slices.MaxFunc(attacks, func(a, b *slotAttack) int { return cmp.Compare(told(a), told(b)) })
	for _, l := range outer.learned {
		l.observed, l.model.target.values = nil, nil // makes room for the inner loops'
	}
	m := &columnModel{outer: outer, key: key}
	inner := *outer
	inner.in, inner.profile.Set = &attacker.Input{}, capture.Subset(outer.profile.Set, 0, outer.profiling)
	for _, round := range in.Rounds {
		inner.in.Rounds = append(inner.in.Rounds, aes.Round{Last: round.Last, Inner: true})
	}
	err = inner.train(ctx)
	m.inner = slices.DeleteFunc(inner.learned, func(l loopWeighers) bool { return len(l.rows) == 0 })
	return m, err
}

// columnEvidence is what the first traces of the attack set say of the true key, at one end of the cipher.
type columnEvidence struct {
	lastRound bool
	key       aes.Block // the round key
	loops     int
	bytes     *slotEvidence // of the loops that handle a byte at a time
	traces    []columnTrace
}

// columnTrace holds log-likelihoods of one trace, or their sums over several.
type columnTrace struct {
	// mixed is that of the column passes, by column and by the set of rows that are right. The other rows are random.
	mixed [4][allRows + 1]float64
	// inner is that of each true byte of the peeled text over a random one, for each guess at the key byte
	// that it meets.
	inner [16][]float64
}

func (t *columnTrace) add(other *columnTrace) {
	for column := range t.mixed {
		floats.Add(t.mixed[column][:], other.mixed[column][:])
	}
	for i, nats := range other.inner {
		if t.inner[i] == nil {
			t.inner[i] = make([]float64, len(nats))
		}
		floats.Add(t.inner[i], nats)
	}
}

func (m *columnModel) weigh(ctx context.Context, lastRound bool, traces int) (e *columnEvidence, err error) {
	e = &columnEvidence{lastRound: lastRound, key: m.key, traces: make([]columnTrace, traces)}
	round := aes.Round{Last: lastRound}
	innerKey := aes.Round{Last: lastRound, Inner: true}.Key(m.key[:])
	if lastRound {
		e.key = aes.LastRoundKey(m.key[:])
	}
	inner := slices.DeleteFunc(slices.Clone(m.inner), func(l loopWeighers) bool {
		return l.model.target.round.Last != lastRound
	})
	var bytes []loopWeighers
	var mixed []*passWeigher
	for _, l := range m.outer.learned {
		switch {
		case l.model.target.round.Last != lastRound ||
			slices.ContainsFunc(inner, func(other loopWeighers) bool { return other.loop == l.loop }):
		case l.model.target.passes() == 4:
			mixed = append(mixed, newPassWeigher(l.model))
		default:
			bytes = append(bytes, l)
		}
	}
	e.loops = len(bytes) + len(mixed) + len(inner)
	everyByte := &slotAttack{attack: m.outer.attack, frames: m.outer.frames, in: &attacker.Input{Bytes: upTo(16)}}
	if e.bytes, err = everyByte.weighSlots(ctx, bytes, round, traces); err != nil {
		return nil, err
	}
	scratches := make([]weighing, parallel.Workers())
	return e, m.outer.frames.each(ctx, m.outer.attack, traces, shortRun,
		func(worker, trace int, t *texts, row []float32) {
			scratch := &scratches[worker]
			for _, w := range mixed {
				w.weigh(scratch, w.data.observe(scratch, row), t.of(round), &e.key, &e.traces[trace].mixed)
			}
			if len(inner) > 0 {
				e.traces[trace].inner = weighInner(scratch, inner, row, new(round.Peel(*t.of(round), e.key)), &innerKey)
			}
		})
}
