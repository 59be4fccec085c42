package attack

import (
	"context"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/attack/train"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

// weightClasses is the number of Hamming weights of a byte.
const weightClasses = 9

// A predictor gives, for each row and head, the log-likelihood of each weight. It is safe for concurrent use.
type predictor func(rows []float32) []float32

type fitter func(ctx context.Context, training, heldOut train.Examples, seed capture.Seed) (predictor, error)

// A classifier is a profiled attacker that learns to tell the Hamming weights at each byte apart.
type classifier struct {
	name     rank.Name
	method   string
	searches []*leakSearch
	// inputs picks the columns that the classifier of a byte sees.
	inputs func(source, *leak) []int
	// bothSides has it learn the weight on the text's side of the S-box too, where that leaks apart from the text.
	bothSides bool
	fit       fitter
}

func (c classifier) Traits() attacker.Traits { return attacker.Traits{Name: c.name, Profile: true} }

func (c classifier) Attack(ctx context.Context, in *attacker.Input) (variants []rank.Variant, err error) {
	for i, search := range c.searches {
		// A further search is for what the first has left weak.
		if i > 0 && slices.ContainsFunc(c.searches[0].result.rounds, c.searches[0].result.strong) {
			break
		}
		found, err := search.run(ctx, in)
		if err != nil {
			return nil, err
		}
		for _, leaks := range found.rounds {
			leaks = slices.DeleteFunc(slices.Clone(leaks), func(l *leak) bool { return l.kind != byteLeak })
			learn := func(ctx context.Context, divisor int) (rank.Variant, error) {
				return c.learn(ctx, in, found, leaks, divisor)
			}
			v, err := learn(ctx, 1)
			if err != nil {
				return nil, err
			}
			v.Retrain = learn
			variants = append(variants, v)
		}
	}
	return variants, nil
}

// learn trains on 1/divisor of the profiling traces.
func (c classifier) learn(ctx context.Context, in *attacker.Input, found *leakMap, leaks []*leak, divisor int,
) (rank.Variant, error) {
	round := leaks[0].round
	heads := []*[256]byte{byteTable(func(x byte) byte { return byte(weight(round.Across(x))) })}
	if c.bothSides && leaks[0].keysVary {
		heads = append(heads, byteTable(func(x byte) byte { return byte(weight(x)) }))
	}
	var chosen []int
	starts := []int{0}
	for _, l := range leaks {
		chosen = append(chosen, c.inputs(found.attack, l)...)
		starts = append(starts, len(chosen))
	}
	n, split := found.profile.Len(), trainingShare(found.profile.Len())
	predictors := make([]predictor, len(leaks))
	// As many bytes are gathered in a pass as memory allows.
	group := max(1, slabBytes*len(leaks)/(4*len(chosen)*n))
	for first := 0; first < len(leaks); first += group {
		end := min(first+group, len(leaks))
		profile := newSheet(n, starts[end]-starts[first])
		if err := found.profile.gather(ctx, profile, chosen[starts[first]:starts[end]], 0); err != nil {
			return rank.Variant{}, err
		}
		err := parallel.Try(ctx, end-first, func(_, k int) error {
			i := first + k
			if leaks[i].lost(divisor) {
				return nil
			}
			in.Progress(float64(i) / float64(len(leaks)))
			all := train.Examples{Width: starts[i+1] - starts[i], Heads: len(heads)}
			all.Rows = profile.block(starts[i]-starts[first], all.Width)
			for _, x := range leaks[i].labels {
				for _, classOf := range heads {
					all.Labels = append(all.Labels, classOf[x])
				}
			}
			scaler := train.NewScaler(all.Slice(0, split).Rows, all.Width)
			scaler.Apply(all.Rows)
			training, heldOut := all.Slice(0, split/divisor), all.Slice(split, split+(n-split)/divisor)
			predict, err := c.fit(ctx, training, heldOut, in.Seed.Derive(c.method, leaks[i].position()))
			predictors[i] = func(rows []float32) []float32 { return predict(scaler.Apply(rows)) }
			return err
		})
		if err != nil {
			return rank.Variant{}, err
		}
	}
	width := len(heads) * weightClasses
	seen := found.attack.observe(chosen, len(leaks)*width, func(columns, out sheet) {
		parallel.For(len(leaks), func(_, i int) {
			if predictors[i] == nil {
				return
			}
			logs := predictors[i](columns.block(starts[i], starts[i+1]-starts[i]))
			for trace := range out.len() {
				copy(out.at(trace).values()[i*width:], logs[trace*width:][:width])
			}
		})
	})
	logs := &classLogs{seen: seen, round: round, positions: in.Bytes, heads: heads, classes: weightClasses}
	v := found.variant(leaks, c.method, divisor)
	v.Open = logs.open
	v.Accuracy = func(ctx context.Context, key aes.Block) (float64, error) { return logs.accuracy(ctx, key, in.Traces) }
	return v, nil
}

// classLogs are the log-likelihoods of each attacked trace, by byte, head and class.
// A head sorts the values of a text byte xor its key byte into classes.
type classLogs struct {
	seen      observations
	round     aes.Round
	positions []int
	heads     []*[256]byte
	classes   int
}

func (c *classLogs) of(o observation, i, head int) []float32 {
	return o.values()[(i*len(c.heads)+head)*c.classes:][:c.classes]
}

func (c *classLogs) open() rank.Scorer { return &classScorer{classLogs: c} }

// accuracy is the share of the first traces whose likeliest class under the first head is the true one.
func (c *classLogs) accuracy(ctx context.Context, key aes.Block, traces int) (float64, error) {
	traces = min(traces, 16*accuracyTraces)
	priors, right := train.LogPriors(c.classes, func(x byte) byte { return c.heads[0][x] }), 0
	err := c.seen.Each(ctx, 0, traces, func(row []float32) {
		for i, position := range c.positions {
			logs, best := c.of(row, i, 0), 0
			for class := range logs {
				if logs[class]+priors[class] > logs[best]+priors[best] {
					best = class
				}
			}
			if byte(best) == c.heads[0][observation(row).text(c.round, position)^key[position]] {
				right++
			}
		}
	})
	return float64(right) / float64(len(c.positions)*traces), err
}

type classScorer struct {
	*classLogs
	sums rank.Scores
}

func (s *classScorer) Add(ctx context.Context, from, to int) error {
	return s.seen.Each(ctx, from, to, func(row []float32) {
		for i, position := range s.positions {
			for h, classOf := range s.heads {
				s.sums.AddClasses(position, observation(row).text(s.round, position), classOf, s.of(row, i, h))
			}
		}
	})
}

func (s *classScorer) Score(into *rank.Scores) {
	for _, position := range s.positions {
		into[position] = s.sums[position]
	}
}
