package attack

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// slotBytes bounds the profiling data in memory; traces that do not fit go unused.
	slotBytes = 400 << 20
	// mostLoops keeps the product of their likelihoods within a float32.
	mostLoops = 12
	// screenScore is the chi-square of one degree of freedom from which a loop is taken to leak.
	screenScore = 25
	// The evidence of each of the first ownTables traces is kept apart, for small attack sets.
	// Later traces are summed with their neighbours into as many tables again, at most.
	ownTables = 2048
	// mostKeyEvidence, in nats, is the most that a key byte's own leak may count against a guess.
	mostKeyEvidence = 5
	shortRun        = 64
)

// slots attacks code that shuffles its loops and mixes in decoy passes. It finds the loops in
// the mean trace, learns from the profiling set how the real pass of each byte or column looks
// (by its address, its text, its key and its data), and weighs every slot by that.
//
// It tries the traces as they are and realigned, since an alignment can also slip by a slot.
type slots struct{}

func (slots) Traits() attacker.Traits {
	return attacker.Traits{Name: Slots, Profile: true, Joins: true}
}

func (slots) Attack(ctx context.Context, in *attacker.Input) (variants []rank.Variant, err error) {
	attacks, err := learnSlots(ctx, in)
	if err != nil {
		return nil, err
	}
	for _, a := range attacks {
		for _, round := range in.Rounds {
			more, err := a.variants(ctx, round)
			if err != nil {
				return nil, err
			}
			variants = append(variants, more...)
		}
	}
	return variants, nil
}

// learnSlots returns the models of the traces as they are and realigned.
func learnSlots(ctx context.Context, in *attacker.Input) (attacks []*slotAttack, err error) {
	known, err := readLabels(ctx, in.Profile)
	if err != nil {
		return nil, err
	}
	raw, err := newTraces(ctx, in.Attack)
	if err != nil {
		return nil, err
	}
	moved, movedProfile, err := realignedTraces(ctx, in)
	if err != nil {
		return nil, err
	}
	attacks = []*slotAttack{{in: in, attack: raw, profile: raw.with(in.Profile), known: known}}
	if moved.alignment != "" {
		attacks = append(attacks, &slotAttack{in: in, attack: moved, profile: movedProfile, known: known})
	}
	for _, a := range attacks {
		if err := a.learn(ctx); err != nil {
			return nil, err
		}
	}
	return attacks, nil
}

type slotAttack struct {
	in              *attacker.Input
	attack, profile traces
	known           labels

	// These are set by learn.
	frames    *framer
	loops     []loop
	models    []*slotModel   // before training
	learned   []loopWeighers // at both ends of the cipher
	profiling int
}

func (p *slotAttack) learn(ctx context.Context) error {
	frames, mean, err := newFramer(ctx, p.profile)
	if err != nil {
		return err
	}
	p.frames, p.loops = frames, frames.findLoops(mean)
	return p.train(ctx)
}

// train fits a model to each of the loops that leaks in one of the rounds.
func (p *slotAttack) train(ctx context.Context) (err error) {
	p.models, p.profiling, err = p.slotModels(ctx)
	if err != nil {
		return err
	}
	p.learned, err = trainLoops(ctx, p.models, p.profiling)
	return err
}

// variants returns the attacks on one end of the cipher.
func (p *slotAttack) variants(ctx context.Context, round aes.Round) ([]rank.Variant, error) {
	models := slices.DeleteFunc(slices.Clone(p.models), func(m *slotModel) bool { return m.target.round != round })
	variants, err := p.slotVariants(ctx, p.learned, round, p.profiling)
	for i := range variants {
		variants[i].Retrain = func(ctx context.Context, divisor int) (rank.Variant, error) {
			weighers, err := trainLoops(ctx, models, p.profiling/divisor)
			if err != nil {
				return rank.Variant{}, err
			}
			smaller, err := p.slotVariants(ctx, weighers, round, p.profiling/divisor)
			return smaller[i], err
		}
	}
	return variants, err
}

// slotModels returns an empty model for each loop that leaks, and how many profiling traces they have.
func (p *slotAttack) slotModels(ctx context.Context) ([]*slotModel, int, error) {
	frames, loops := p.frames, p.loops
	var targets []*slotTarget
	for _, round := range p.in.Rounds {
		targets = append(targets, byteTarget(round))
		if !round.Last {
			targets = append(targets, columnTarget(round))
		}
	}
	profile, traceBytes := p.profile, 0
	for _, t := range targets {
		traceBytes += 4 * len(t.features) * t.passes()
	}
	starts := []int{0}
	for _, l := range loops {
		starts = append(starts, starts[len(starts)-1]+l.width())
	}
	all := starts[len(loops)]
	n := min(profile.Len(), max(fewestProfiling, slotBytes/(traceBytes+4*all)))
	for _, t := range targets {
		t.learn(p.known, n)
	}

	// Summed over its slots, a loop leaks the sum of its passes' features whatever their order.
	sums := make([]float32, n*all)
	err := frames.each(ctx, p.profile, n, shortRun, func(_, trace int, _ *texts, row []float32) {
		for i, l := range loops {
			sum := sums[trace*all+starts[i]:][:l.width()]
			for slot := range l.slots {
				kernel.AddScaled(sum, sum, row[l.first+slot*l.period:][:l.width()], 1)
			}
		}
	})
	if err != nil {
		return nil, 0, err
	}
	type candidate struct {
		*slotModel
		score float64
	}
	var found []candidate
	keys := keyWeights(p.known, n)
	for i, l := range loops {
		data := &slotData{loop: loop{0, l.period, 1}}
		for trace := range n {
			data.observed = append(data.observed, sums[trace*all+starts[i]:][:l.width()]...)
		}
		data.standardize(keys)
		best := candidate{score: screenScore}
		for _, t := range targets {
			// A byte target sees a column's bytes too, so a column target wins if what only it sees comes close.
			score := t.screen(data, n)
			if score > best.score || t.passes() == 4 && score > max(screenScore, best.score/4) {
				best = candidate{newSlotModel(&slotData{loop: l}, t), max(score, best.score)}
			}
		}
		if best.slotModel != nil && l.slots >= best.target.passes()/2 {
			found = append(found, best)
		}
	}
	slices.SortStableFunc(found, func(a, b candidate) int { return int(math.Copysign(1, b.score-a.score)) })
	var models []*slotModel
	for _, c := range found[:min(len(found), mostLoops)] {
		models = append(models, c.slotModel)
		traceBytes += 4 * c.data.slots * c.data.width()
	}
	n = min(n, max(fewestProfiling, slotBytes/traceBytes))
	return models, n, p.gatherSlots(ctx, models, n)
}

// screen returns the strongest evidence that one dimension of the slots' sum follows a secret feature.
func (t *slotTarget) screen(sums *slotData, n int) (score float64) {
	total, cross := newMatrix(len(t.features), 1), newMatrix(len(t.features), sums.width())
	ones := kernel.RowMajor(slices.Repeat([]float32{1}, t.passes()), t.passes(), 1)
	for trace := range n {
		kernel.Mul(total, t.in(trace), ones)
		kernel.MulInto(cross, total, sums.in(trace))
	}
	telling := ofSum
	if t.passes() == 4 {
		telling = ofColumn
	}
	for i, v := range cross.Data {
		if t.features[i/cross.Cols].origin == telling {
			score = max(score, float64(v*v)/float64(n*t.passes()))
		}
	}
	return score
}

func (p *slotAttack) gatherSlots(ctx context.Context, models []*slotModel, n int) error {
	for _, m := range models {
		m.data.observed = make([]float32, n*m.data.slots*m.data.width())
	}
	err := p.frames.each(ctx, p.profile, n, shortRun, func(_, trace int, _ *texts, row []float32) {
		for _, m := range models {
			m.data.copyOut(m.data.observed[trace*m.data.slots*m.data.width():], row)
		}
	})
	if err != nil {
		return err
	}
	keys := keyWeights(p.known, n)
	return parallel.Try(ctx, len(models), func(_, i int) error {
		models[i].data.standardize(keys)
		return nil
	})
}

// trainLoops fits the models to the first profiling traces.
func trainLoops(ctx context.Context, models []*slotModel, profiling int) ([]loopWeighers, error) {
	weighers := make([]loopWeighers, len(models))
	err := parallel.Try(ctx, len(models), func(_, i int) error {
		m := models[i].trained(ctx, profiling)
		weighers[i].slotData, weighers[i].model = m.data, m
		for row := range m.target.positions[0] {
			if w := newSlotWeigher(m, row, false); w.directions > 0 {
				weighers[i].rows = append(weighers[i].rows, w)
			}
		}
		if m.leaksKey() {
			weighers[i].key = newSlotWeigher(m, 0, true)
		}
		return nil
	})
	return weighers, err
}

// slotVariants weighs the attack set with the models of one end of the cipher.
func (p *slotAttack) slotVariants(ctx context.Context, weighers []loopWeighers, round aes.Round,
	profiling int) ([]rank.Variant, error) {
	slots := 0
	weighers = slices.DeleteFunc(slices.Clone(weighers), func(w loopWeighers) bool {
		return len(w.rows) == 0 || w.model.target.round != round
	})
	for _, w := range weighers {
		slots += w.slots
	}
	evidence, err := p.weighSlots(ctx, weighers, round, p.in.Traces)
	variants := make([]rank.Variant, 2)
	for i, suffix := range []string{"", ", with the key's own leak"} {
		variants[i] = p.attack.variant(round, fmt.Sprintf("%d slots%s", slots, suffix))
		variants[i].Profiling = profiling
		variants[i].Open = func() rank.Scorer { return &slotScorer{slotEvidence: evidence, withKey: i == 1} }
	}
	return variants, err
}

type loopWeighers struct {
	*slotData
	model *slotModel
	rows  []*slotWeigher
	key   *slotWeigher // nil unless the key byte itself leaks
}

// slotEvidence holds log-likelihoods of the attack set. The leak of a key byte itself is the same
// in every trace, so an error in its model never averages out; it is therefore kept apart.
type slotEvidence struct {
	data, key     [][16]table
	traces, share int
	positions     []int
}

func (e *slotEvidence) tableOf(trace int) int {
	return min(trace, ownTables) + max(0, trace-ownTables)/e.share
}

func (p *slotAttack) weighSlots(ctx context.Context, weighers []loopWeighers, round aes.Round,
	traces int) (*slotEvidence, error) {
	e := &slotEvidence{traces: traces, share: 1, positions: p.in.Bytes}
	for e.traces > ownTables+e.share*ownTables {
		e.share *= 2 // so that no table spans two runs
	}
	if len(weighers) == 0 {
		return e, nil
	}
	tables := e.tableOf(e.traces-1) + 1
	e.data, e.key = make([][16]table, tables), make([][16]table, tables)
	var wanted [16]bool
	var even [16]table
	for _, position := range p.in.Bytes {
		wanted[position], even[position] = true, table(slices.Repeat([]float32{1}, 256))
	}
	scratches := make([]weighing, parallel.Workers())
	return e, p.frames.each(ctx, p.attack, e.traces, max(shortRun, e.share),
		func(worker, trace int, t *texts, row []float32) {
			scratch := &scratches[worker]
			all, key := even, even
			for _, l := range weighers {
				z := l.observe(scratch, row)
				for _, w := range l.rows {
					w.weigh(scratch, z, t.of(round), &wanted, &all)
				}
				if l.key != nil {
					l.key.weigh(scratch, z, t.of(round), &wanted, &key)
				}
			}
			for _, position := range p.in.Bytes {
				data, own := &e.data[e.tableOf(trace)][position], &e.key[e.tableOf(trace)][position]
				kernel.Log(all[position][:], all[position][:])
				kernel.Log(key[position][:], key[position][:])
				kernel.AddScaledTable(&all[position], &key[position], -1)
				kernel.AddScaledTable(data, &all[position], 1)
				kernel.AddScaledTable(own, &key[position], 1)
			}
		})
}

type slotScorer struct {
	*slotEvidence
	withKey         bool
	dataSum, keySum [16]table
}

func (s *slotScorer) Add(_ context.Context, from, to int) error {
	for trace := from; trace < to; trace++ {
		s.add(trace)
	}
	return nil
}

func (s *slotScorer) add(trace int) {
	at := s.tableOf(trace)
	if s.data == nil || at == s.tableOf(trace+1) && trace+1 < s.traces {
		return
	}
	for position := range s.dataSum {
		kernel.AddScaledTable(&s.dataSum[position], &s.data[at][position], 1)
		if s.withKey {
			kernel.AddScaledTable(&s.keySum[position], &s.key[at][position], 1)
		}
	}
}

func (s *slotScorer) Score(into *rank.Scores) {
	for _, position := range s.positions {
		top := kernel.Max(s.keySum[position][:])
		for guess, v := range &s.dataSum[position] {
			into[position][guess] = float64(v + max(s.keySum[position][guess]-top, -mostKeyEvidence))
		}
	}
}
