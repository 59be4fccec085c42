package attack

import (
	"context"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

// candidates is the number of columns that screening keeps for each prediction of a byte.
const candidates = 4

// A hypothesis predicts power from a text byte xor its key byte.
type hypothesis struct {
	name  string
	power *table
}

func byteHypotheses(round aes.Round) []hypothesis {
	side := "weight of the S-box output"
	if round.Last {
		side = "weight of the S-box input"
	}
	return []hypothesis{
		{side, tabulate(func(x byte) float32 { return weight(round.Across(x)) - 4 })},
		{"distance across the S-box", tabulate(func(x byte) float32 { return weight(round.Across(x)^x) - 4 })},
	}
}

// A search correlates every column with one hypothesis on one key byte, under every guess.
type search struct {
	hypothesis
	round    aes.Round
	position int

	*stats.Prediction
	shift, scale table // the prediction's mean under each guess, and 1 over its squared deviations
}

// screen sums the first n traces by text byte, and passes the covariances of all 256 guesses
// to visit, with the index of the search. It never sees the key.
//
// It returns the searches, which are by round, then by byte, then by hypothesis.
func screen(ctx context.Context, in *attacker.Input, s source, n int, hypotheses func(aes.Round) []hypothesis,
	visit func(worker, index int, s *search, strip *stripSums, covariances *kernel.Stack),
) (searches []*search, err error) {
	for _, round := range in.Rounds {
		var own []search
		for _, h := range hypotheses(round) {
			own = append(own, search{hypothesis: h, round: round, Prediction: stats.NewPrediction(nonlinear(h.power))})
		}
		for _, position := range in.Bytes {
			for _, s := range own {
				s.position, searches = position, append(searches, &s)
			}
		}
	}
	labellings := len(in.Rounds) * len(in.Bytes)
	each, covariances := len(searches)/labellings, make([]kernel.Stack, parallel.Workers())
	all := sweep{source: s, traces: n, labellings: labellings, progress: in.Progress}
	all.label = func(_ int, t *texts, classes []byte) {
		for l := range classes {
			classes[l] = t.of(searches[l*each].round)[searches[l*each].position]
		}
	}
	all.counted = func(sizes [][256]float64) {
		parallel.For(len(searches), func(_, i int) { searches[i].prepare(&sizes[i/each], n) })
	}
	all.visit = func(worker int, strip *stripSums, labelling int, sums *kernel.Stack) {
		searches[labelling*each].Transform(sums)
		for i := labelling * each; i < (labelling+1)*each; i++ {
			searches[i].Products(&covariances[worker], sums)
			visit(worker, i, searches[i], strip, &covariances[worker])
		}
	}
	return searches, all.run(ctx)
}

// prepare takes the number of traces with each text byte.
func (s *search) prepare(sizes *[256]float64, n int) {
	sums, squares := s.Moments(sizes)
	for guess, sum := range sums {
		s.shift[guess] = float32(sum / float64(n))
		if spread := squares[guess] - sum*sum/float64(n); spread > 1e-3 {
			s.scale[guess] = float32(1 / spread)
		}
	}
}

// peaks returns the best squared correlation of any guess in each column.
func (s *search) peaks(strip *stripSums, covariances *kernel.Stack) kernel.Strip {
	peaks := kernel.StackPeaks(covariances, &strip.total, &s.shift, &s.scale)
	for c := range peaks {
		peaks[c] *= strip.precision[c]
	}
	return peaks
}

// A candidate is a column and the squared correlation of some guess in it.
type candidate struct {
	column int
	r2     float32
}

// A shortlist has the best few candidates, the best first.
type shortlist []candidate

func (s shortlist) with(c candidate) shortlist {
	at := len(s)
	for at > 0 && (s[at-1].r2 < c.r2 || s[at-1].r2 == c.r2 && s[at-1].column > c.column) {
		at--
	}
	if at == candidates {
		return s
	}
	return slices.Insert(s[:min(len(s), candidates-1)], at, c)
}

// A pick is the columns that a search found best in some traces.
type pick struct {
	*search
	best   shortlist
	traces int
	// nats is by how much the best guess in the best column beats what the search gives by chance.
	nats float64
}

// plainNats beyond chance leave no doubt where a byte leaks.
const plainNats = 80

// pickColumns screens the first n traces, or fewer if those already make every byte's leak plain.
// It returns a pick for each byte, for each round and hypothesis.
func pickColumns(ctx context.Context, in *attacker.Input, s source, n int) ([][]pick, error) {
	quiet := *in
	quiet.Progress = func(float64) {}
	for few := 512; 4*few <= n; few *= 16 {
		picks, err := pickColumnsOn(ctx, &quiet, s, few)
		plain := slices.ContainsFunc(picks, func(bytes []pick) bool {
			return !slices.ContainsFunc(bytes, func(p pick) bool { return p.nats < plainNats })
		})
		if err != nil || plain {
			return picks, err
		}
	}
	return pickColumnsOn(ctx, in, s, n)
}

// pickColumnsOn screens exactly n traces. A column is as good as the best guess makes it.
func pickColumnsOn(ctx context.Context, in *attacker.Input, s source, n int) ([][]pick, error) {
	each := len(byteHypotheses(aes.Round{}))
	lists := make([][]shortlist, parallel.Workers())
	for worker := range lists {
		lists[worker] = make([]shortlist, len(in.Rounds)*len(in.Bytes)*each)
	}
	searches, err := screen(ctx, in, s, n, byteHypotheses,
		func(worker, i int, search *search, strip *stripSums, covariances *kernel.Stack) {
			list, peaks := &lists[worker][i], search.peaks(strip, covariances)
			for c, r2 := range peaks[:min(len(peaks), s.width-strip.first)] {
				if len(*list) < candidates || r2 > (*list)[candidates-1].r2 {
					*list = list.with(candidate{strip.first + c, r2})
				}
			}
		})
	if err != nil {
		return nil, err
	}
	picks := make([][]pick, len(in.Rounds)*each)
	for i, search := range searches {
		p, at := pick{search: search, traces: n}, i/each/len(in.Bytes)*each+i%each
		for _, own := range lists {
			for _, c := range own[i] {
				p.best = p.best.with(c)
			}
		}
		p.nats = beyondChance(rank.Regression(float64(p.best[0].r2), n), s.width)
		picks[at] = append(picks[at], p)
	}
	return picks, nil
}

// correlate returns a correlation attack for each round and hypothesis, on the columns picked.
//
// If the screening found the leak, that spares the attack sets most false peaks, as knowing the device
// would; if not, they fail, as any attacker with these traces does. Mixed says that a column adds up many
// instructions, among them some that handle the text. Describe, if set, names the bytes' best columns.
func correlate(s source, picks [][]pick, mixed bool, describe func(best []int) string) (variants []rank.Variant) {
	var chosen []int
	var seen observations
	for _, bytes := range picks {
		h, round := bytes[0].hypothesis, bytes[0].round
		if mixed {
			h.power = nonlinear(h.power)
		}
		predicted := stats.NewPrediction(h.power)
		var probes []probe
		var best, positions []int
		var nats [16]float64
		for _, p := range bytes {
			probes = append(probes, probe{round, p.position, predicted, len(chosen), len(p.best)})
			for _, c := range p.best {
				chosen = append(chosen, c.column)
			}
			best, positions = append(best, p.best[0].column), append(positions, p.position)
			nats[p.position] = p.nats
		}
		if describe != nil {
			h.name += ", " + describe(best)
		}
		v := s.variant(round, h.name)
		v.Open = func() rank.Scorer { return newCorrelator(seen, probes) }
		v.Credence = screened(positions, &nats)
		variants = append(variants, v)
	}
	seen = s.observe(chosen, len(chosen), nil)
	return variants
}
