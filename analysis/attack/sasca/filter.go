package sasca

import (
	"context"
	"math"
	"math/bits"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/capture"
)

const (
	// A reading is made from the samples of cyclesBefore CPU cycles before its own, and cyclesAfter after it.
	cyclesBefore, cyclesAfter = 2, 2
	// The CPU cycles from mostLag before to mostLead after are kept out of a reading.
	mostLag, mostLead = 5, 3
	// separation weighs what neighbours add to a reading against noise. A model that has each CPU cycle
	// by itself can allow for noise, and not for overlap.
	separation = 30
	// The filter is learned from filterRows CPU cycles of filterPairs pairs of traces.
	filterPairs, filterRows = 96, 24000
)

// filter turns the samples around a CPU cycle into one reading of what that cycle alone drew.
type filter struct {
	taps   []float32
	before int // samples ahead of the cycle's first
}

// scratch holds one trace with room for the filter on both sides.
type scratch []float32

// load returns trace i, of which the window of a cycle that starts at sample s begins at s.
func (f *filter) load(s *scratch, b *capture.Batch, i int) []float32 {
	if len(*s) != b.Samples+len(f.taps) {
		*s = make([]float32, b.Samples+len(f.taps))
	}
	capture.Row(b, i, (*s)[f.before:][:b.Samples])
	return *s
}

// apply reads the cycles that start at some samples of a loaded trace.
func (f *filter) apply(dst, trace []float32, starts []int32, positions []int) {
	for i, position := range positions {
		dst[i] = 0
		if start := int(starts[position]); start >= 0 && start+len(f.taps) <= len(trace) {
			dst[i] = kernel.Dot(f.taps, trace[start:])
		}
	}
}

// excerpt is one CPU cycle of the difference of two traces.
type excerpt struct {
	a, b     *example
	position int
	samples  []float32
}

// learnFilter first finds the mix of Hamming weights that the samples follow best, and then the
// filter of least noise that gives that mix for one CPU cycle and none of it for the neighbours.
func (p *profile) learnFilter(ctx context.Context) (*filter, error) {
	width := int(math.Ceil((cyclesBefore + 1 + cyclesAfter) * p.perCycle))
	f := &filter{taps: make([]float32, width), before: int(cyclesBefore * p.perCycle)}
	excerpts, err := p.excerpts(ctx, f)
	if err != nil || len(excerpts) == 0 {
		return f, err
	}
	weights := func(dst []float32, e excerpt, position int) {
		clear(dst)
		for _, u := range p.cycles[position].Uses {
			dst[u.Slot] = float32(bits.OnesCount32(e.a.words[u.Word]) - bits.OnesCount32(e.b.words[u.Word]))
		}
	}
	g := fit(excerpts, p.slots, func(dst []float32, e excerpt) { weights(dst, e, e.position) })
	paths := model.Factor(g.Cov, width, p.slots, 1e-4)
	var svd mat.SVD
	if !svd.Factorize(g.Whiten(0, model.Factor(g.Cov, 0, width, 1e-6), width, paths), mat.SVDThin) {
		return f, nil
	}
	var right mat.Dense
	svd.VTo(&right)
	mix, slots := narrow(paths.Backward(mat.Col(nil, 0, &right))), make([]float32, p.slots)

	// Neighbours are those in the trace, where a wait state or an inserted instruction may lie between.
	const lags = mostLag + 1 + mostLead
	g = fit(excerpts, lags, func(dst []float32, e excerpt) {
		clear(dst)
		starts := p.starts[e.a.member]
		for other := max(0, e.position-mostLag); other < min(len(starts), e.position+mostLead+1); other++ {
			lag := mostLag + int(math.Round(float64(starts[other]-starts[e.position])/p.perCycle))
			if starts[other] >= 0 && lag >= 0 && lag < lags {
				weights(slots, e, other)
				dst[lag] = kernel.Dot(slots, mix)
			}
		}
	})
	charges, responses := model.Factor(g.Cov, width, lags, 1e-6), make([][]float64, width)
	own, cost := make([]float64, width), make([][]float64, width)
	for i := range responses {
		responses[i] = charges.Solve(g.Cov[i][width:])
		own[i] = responses[i][mostLag]
	}
	noise := func(i, j int) float64 { return g.Cov[i][j] - floats.Dot(responses[i], g.Cov[j][width:]) }
	// What the window's two ends share is the level of the whole trace, which is better taken out later.
	level := 0.9 * max(0, min(noise(0, width-1), noise(0, width-2), noise(1, width-1)))
	for i := range cost {
		for j := range width {
			overlap := floats.Dot(responses[i], responses[j]) - own[i]*own[j]
			cost[i] = append(cost[i], noise(i, j)-level+separation*g.Cov[width+mostLag][width+mostLag]*overlap)
		}
	}
	taps := model.Factor(cost, 0, width, 2e-5).Solve(own)
	if gain := floats.Dot(taps, own); gain > 0 {
		floats.Scale(1/gain, taps)
		f.taps = narrow(taps)
	}
	return f, nil
}

// excerpts returns evenly spread CPU cycles of the first pairs of traces.
func (p *profile) excerpts(ctx context.Context, f *filter) (excerpts []excerpt, err error) {
	pairs := p.pairs(0, p.training)
	pairs = pairs[:min(len(pairs), max(filterPairs, filterRows/len(p.cycles)))]
	var batch capture.Batch
	var traces [2]scratch
	for k, pair := range pairs {
		for side, i := range pair {
			if err := p.set.Read(i, 1, &batch); err != nil {
				return nil, err
			}
			f.load(&traces[side], &batch, 0)
		}
		a, b := &p.examples[pair[0]], &p.examples[pair[1]]
		step := max(1, len(pairs)*len(p.cycles)/filterRows)
		for position := k % step; position < len(p.cycles); position += step {
			if start := int(p.starts[a.member][position]); start >= 0 && start < batch.Samples {
				samples := make([]float32, len(f.taps))
				kernel.AddScaled(samples, traces[0][start:], traces[1][start:], -1)
				excerpts = append(excerpts, excerpt{a, b, position, samples})
			}
		}
	}
	return excerpts, ctx.Err()
}

// fit returns the Gaussian of the excerpts' samples followed by some features.
func fit(excerpts []excerpt, features int, fill func(dst []float32, e excerpt)) model.Gaussian {
	width := len(excerpts[0].samples)
	rows := make([]float32, len(excerpts)*(width+features))
	for i, e := range excerpts {
		row := rows[i*(width+features):][:width+features]
		fill(row[copy(row, e.samples):], e)
	}
	s := model.NewScatter(width + features)
	s.Consume(rows)
	return model.Pool(s)
}
