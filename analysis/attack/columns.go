package attack

import (
	"context"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// Wrong guesses that are together N times as likely as the true one hold far fewer than N that beat it:
	// their log-likelihoods scatter, by a deviation s of 5 to 13 nats, which leaves about N / (s√2π).
	// slackBits is log2 of that divisor, at the end that favours the attacker.
	slackBits  = 5
	columnBits = 32
	// The estimate starts on so many traces, and takes more, up to ownTables, while it has too few sets.
	firstColumnTraces = 256
)

type measurement struct {
	name  string
	bytes []rank.Trial
	key   rank.Trial
}

// columnEstimate says how many traces a search of all 2^32 guesses at each column of an outer round
// key would need. It runs no search. It weighs the true key against what the wrong ones are expected to score.
type columnEstimate struct{ slots }

func (columnEstimate) Traits() attacker.Traits {
	return attacker.Traits{Name: Columns, Profile: true, Joins: true, Estimates: Slots}
}

func (columnEstimate) estimate(ctx context.Context, in *attacker.Input, j *rank.Judge) (rank.Outcome, error) {
	model, err := learnColumns(ctx, in, aes.Block(j.Key))
	if err != nil {
		return rank.Outcome{}, err
	}
	for traces, most := firstColumnTraces, min(j.Traces, ownTables); ; traces *= 4 {
		traces = min(traces, most)
		var searches []columnSearch
		for _, round := range in.Rounds {
			evidence, err := model.weigh(ctx, round.Last, traces)
			if err != nil {
				return rank.Outcome{}, err
			}
			searches = append(searches, columnSearch{columnEvidence: evidence},
				columnSearch{columnEvidence: evidence, withKey: true})
		}
		o, err := estimate(ctx, j, searches)
		if err != nil || traces == most || min(o.Sets, len(o.Trials.WholeKey.Counts)) >= rank.FewSets {
			o.Profiling = model.outer.profiling
			return o, err
		}
	}
}

// columnSearch is one way to score the guesses at a column.
type columnSearch struct {
	*columnEvidence
	withKey bool // uses the key bytes' own leak
	// given has a bit for each row whose key byte the search is told, so that a real one can check it.
	given int
}

// logRatios returns, for each count of traces from first on and each column, log2 of the
// likelihood of all guesses together over that of the true one.
func (s columnSearch) logRatios(first int, counts []int) [][4]float64 {
	var (
		bytes  = slotScorer{slotEvidence: s.bytes, withKey: s.withKey}
		scores rank.Scores
		sum    columnTrace
		ratios = make([][4]float64, len(counts))
		seen   int
	)
	for step, n := range counts {
		for ; seen < n; seen++ {
			bytes.add(first + seen)
			sum.add(&s.traces[first+seen])
		}
		bytes.Score(&scores)
		for column := range 4 {
			ratios[step][column] = s.logRatio(column, &scores, &sum)
		}
	}
	return ratios
}

// logRatio sums over the guesses by which of their rows are right. What one byte tells is summed exactly. For what
// mixes bytes a wrong row counts as a random one, and after MixColumns one wrong row makes all four random.
func (s columnSearch) logRatio(column int, scores *rank.Scores, sum *columnTrace) float64 {
	var wrong [4]float64 // the likelihood of all of a row's wrong guesses over the true one's, in nats
	inner := 0.0
	for row := range wrong {
		position := keyPosition(s.lastRound, 4*column+row)
		others, truth := scores[position], s.key[position]
		others[truth] = math.Inf(-1)
		wrong[row] = floats.LogSumExp(others[:]) - scores[position][truth]
		if next := sum.inner[4*column+row]; len(next) > 0 {
			inner += floats.LogSumExp(next) - math.Log(float64(len(next)))
		}
	}
	kinds := []float64{0} // the true guess
	for right := range allRows {
		if right&s.given != s.given {
			continue
		}
		nats := sum.mixed[column][right] - sum.mixed[column][allRows] - inner
		for row := range wrong {
			if right>>row&1 == 0 {
				nats += wrong[row]
			}
		}
		kinds = append(kinds, nats)
	}
	return floats.LogSumExp(kinds) / math.Ln2
}

// keyBits estimates log2 of the whole key's rank. A column with no byte attacked stays unknown.
func (s columnSearch) keyBits(ratios [4]float64, positions []int) float64 {
	var bits, told float64
	for column, ratio := range ratios {
		if slices.ContainsFunc(positions, func(position int) bool {
			return columnOf(s.lastRound, position) == column
		}) {
			bits, told = bits+min(ratio, columnBits), told+max(columnBits-ratio, 0)
		}
	}
	// Traces that tell nothing leave no scatter, and so no slack.
	return 128 - told - min(slackBits, told, bits)
}

// trials returns a trial for each column and then one for the whole key. As in
// rank.Judge, each takes the smallest sets in which it stays found for as long again.
func (s columnSearch) trials(positions []int) (trials [5]rank.Trial) {
	var settled [5]bool
	for size := rank.SmallestSet; slices.Contains(settled[:], false); size *= 2 {
		if 2*size > len(s.traces) {
			size = len(s.traces)
		}
		var found [5][]int
		counts := rank.Grid(size, 16)
		for set := range min(len(s.traces)/size, rank.MostSets) {
			var since [5]int
			for step, ratios := range s.logRatios(set*size, counts) {
				for secret := range since {
					holds := secret < 4 && ratios[secret] < slackBits ||
						secret == 4 && s.keyBits(ratios, positions) < rank.DisclosedBits
					rank.Note(&since[secret], holds, counts[step])
				}
			}
			for secret, n := range since {
				found[secret] = append(found[secret], n)
			}
		}
		for secret := range trials {
			if !settled[secret] {
				trials[secret] = rank.Trial{Size: size, Counts: found[secret]}
				settled[secret] = trials[secret].Count() <= size/2 || size == len(s.traces)
			}
		}
	}
	return trials
}

// estimate describes the best of the searches. A byte is found when its column is.
func estimate(ctx context.Context, j *rank.Judge, searches []columnSearch) (rank.Outcome, error) {
	all := make([]*measurement, len(searches))
	err := parallel.Try(ctx, len(all), func(_, i int) error {
		s := searches[i]
		trials := s.trials(j.Bytes)
		all[i] = &measurement{key: trials[4]}
		all[i].name = fmt.Sprintf("%s, estimate for 2^32 guesses a column, %d loops", aes.Round{Last: s.lastRound},
			s.loops)
		for _, position := range j.Bytes {
			all[i].bytes = append(all[i].bytes, trials[columnOf(s.lastRound, position)])
		}
		return nil
	})
	if err != nil {
		return rank.Outcome{}, err
	}
	best := slices.MinFunc(all, func(a, b *measurement) int {
		return rank.ByCount(rank.Middle(a.bytes), rank.Middle(b.bytes))
	})
	o := rank.Outcome{
		Attacker: Columns, Estimated: true, Order: 1, Variant: best.name, Traces: len(searches[0].traces),
		Sets: len(rank.Middle(best.bytes).Counts), EntropyBits: 128, Ranks: []rank.Point{},
		Trials: &rank.Trials{Bytes: best.bytes, WeakestByte: rank.Weakest(best.bytes), WholeKey: best.key},
	}
	for i, m := range all {
		o.Trials.WeakestByte = rank.Weakest(append([]rank.Trial{o.Trials.WeakestByte}, m.bytes...))
		o.Trials.WholeKey = slices.MinFunc([]rank.Trial{o.Trials.WholeKey, m.key}, rank.ByCount)
		o.EntropyBits = min(o.EntropyBits, searches[i].keyBits(searches[i].logRatios(0, []int{o.Traces})[0], j.Bytes))
	}
	o.Tally(j.Seed)
	return o, nil
}
