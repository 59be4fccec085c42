package sasca

import (
	"context"
	"math"
	"math/bits"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// weightRows CPU cycles, spread over all the training traces, fit the weights.
	weightRows = 48000
	// laneSpread is how far one lane's weight is expected to lie from its path's, as a share of it.
	laneSpread = 0.25
	// unstored is the variance of a CPU cycle whose samples were not kept, in readings of variance about 1.
	unstored = 1e6
)

// device is what was learned of the chip and the scope. A reading is its offset, plus
// a weight for each spin on each path, plus noise. All CPU cycles share the weights.
type device struct {
	*layout
	*filter
	traces  int
	weights [][32]float32 // by slot
	offsets [][]float32   // by copy and position
	noise   []float32     // variance, by position
	// overlap is the covariance of the noise in readings one and two CPU cycles apart, which the filter brings.
	overlap [2]float32
	// drift is the variance of what all the readings of a trace share. Noise leaves it out.
	drift    float32
	patterns *patterns
}

// learn returns the device after a quarter, a half and all of the training traces.
func (p *profile) learn(ctx context.Context) (devices [3]*device, err error) {
	f, err := p.learnFilter(ctx)
	if err != nil {
		return devices, err
	}
	all, traces := p.positionsOf(p.cycles), make([]scratch, parallel.Workers())
	patterns := newPatterns(p.Copies(), p.set.Shape().Samples)
	err = readTraces(ctx, p.set, 0, len(p.examples), func(worker, first int, b *capture.Batch) error {
		for i := range b.Len() {
			e, trace := &p.examples[first+i], f.load(&traces[worker], b, i)
			e.readings = make([]float32, len(all))
			f.apply(e.readings, trace, p.starts[e.member], all)
			patterns.add(e.member, trace[f.before:])
		}
		return nil
	})
	if err != nil {
		return devices, err
	}
	features := p.features()
	ends, parts := [...]int{0, p.training / 4, p.training / 2, p.training}, make([]*model.Scatter, len(devices))
	parallel.For(len(parts), func(_, i int) { parts[i] = p.scatter(features, ends[i], ends[i+1]) })
	parallel.For(len(devices), func(_, i int) {
		d := &device{layout: p.layout, filter: f, traces: ends[i+1], patterns: patterns}
		d.weigh(features, model.Pool(parts[:i+1]...))
		d.level(p.examples[:d.traces])
		devices[i] = d
	})
	return devices, ctx.Err()
}

// features numbers the lanes that vary on each path: slot s has lanes[s], from first[s] on.
type features struct {
	lanes []uint32
	first []int
	count int
}

func (p *profile) features() features {
	f := features{lanes: make([]uint32, p.slots)}
	for _, c := range p.cycles {
		for _, u := range c.Uses {
			f.lanes[u.Slot] |= p.Words[u.Word].Varying
		}
	}
	for _, lanes := range f.lanes {
		f.first, f.count = append(f.first, f.count), f.count+bits.OnesCount32(lanes)
	}
	return f
}

func (f *features) index(slot, lane int) int {
	return f.first[slot] + bits.OnesCount32(f.lanes[slot]&(1<<lane-1))
}

// scatter has rows of the spins' differences and then the reading's, in pairs of some training traces.
func (p *profile) scatter(f features, from, to int) *model.Scatter {
	const block = 1024
	width := f.count + 1
	s, rows := model.NewScatter(width), make([]float32, 0, block*width)
	step := max(1, p.training/2*len(p.cycles)/weightRows)
	for k, pair := range p.pairs(from, to) {
		a, b := &p.examples[pair[0]], &p.examples[pair[1]]
		for position := (from + k) * 7919 % step; position < len(p.cycles); position += step {
			if p.starts[a.member][position] < 0 {
				continue
			}
			rows = rows[:len(rows)+width]
			row := rows[len(rows)-width:]
			clear(row)
			for _, u := range p.cycles[position].Uses {
				for differ := a.words[u.Word] ^ b.words[u.Word]; differ != 0; differ &= differ - 1 {
					lane := bits.TrailingZeros32(differ)
					row[f.index(int(u.Slot), lane)] = 2 - 4*float32(a.words[u.Word]>>lane&1)
				}
			}
			row[f.count] = a.readings[position] - b.readings[position]
			if len(rows) == cap(rows) {
				s.Consume(rows)
				rows = rows[:0]
			}
		}
	}
	s.Consume(rows)
	return s
}

// weigh fits one weight for each path, and then lets each lane depart from it as far as the traces bear out.
func (d *device) weigh(f features, g model.Gaussian) {
	slots := len(f.lanes)
	slotOf := make([]int, 0, f.count+1)
	for slot, lanes := range f.lanes {
		slotOf = append(slotOf, slices.Repeat([]int{slot}, bits.OnesCount32(lanes))...)
	}
	slotOf = append(slotOf, slots)
	paths := model.Gaussian{Mean: make([]float64, slots+1)}
	for range slots + 1 {
		paths.Cov = append(paths.Cov, make([]float64, slots+1))
	}
	for i, row := range g.Cov {
		for j, v := range row {
			paths.Cov[slotOf[i]][slotOf[j]] += v
		}
	}
	common, _, residual := paths.Regress(slots, 0, slots, 1e-4)
	heaviest, weights, left := floats.Norm(common, math.Inf(1)), make([]float64, f.count), make([]float64, f.count)
	for i := range weights {
		weights[i] = common[slotOf[i]]
	}
	for i := range left {
		left[i] = g.Cov[i][f.count] - floats.Dot(g.Cov[i][:f.count], weights)
		spread := laneSpread*math.Abs(weights[i]) + 0.005*heaviest
		g.Cov[i][i] += residual / max(g.N*spread*spread, 1e-30)
	}
	floats.Add(weights, model.Factor(g.Cov, 0, f.count, 0).Solve(left))
	d.weights = make([][32]float32, slots)
	for slot, lanes := range f.lanes {
		for ; lanes != 0; lanes &= lanes - 1 {
			lane := bits.TrailingZeros32(lanes)
			d.weights[slot][lane] = float32(weights[f.index(slot, lane)])
		}
	}
}

// predictor returns a function that gives what the spins of an example add to each reading.
func (d *device) predictor() func(dst []float32, e *example) {
	// A table has the sum of the weights of a byte's set bits.
	tables := make([][4][256]float32, len(d.weights))
	for slot := range tables {
		for b := range 4 {
			for v := 1; v < 256; v++ {
				tables[slot][b][v] = tables[slot][b][v&(v-1)] + d.weights[slot][8*b+bits.TrailingZeros(uint(v))]
			}
		}
	}
	weigh := func(slot int32, w uint32) float32 {
		t := &tables[slot]
		return t[0][byte(w)] + t[1][byte(w>>8)] + t[2][byte(w>>16)] + t[3][w>>24]
	}
	zeros := make([]float32, len(d.cycles))
	for position, c := range d.cycles {
		for _, u := range c.Uses {
			zeros[position] += weigh(u.Slot, d.Words[u.Word].Varying)
		}
	}
	return func(dst []float32, e *example) {
		for position, c := range d.cycles {
			var set float32
			for _, u := range c.Uses {
				set += weigh(u.Slot, e.words[u.Word])
			}
			dst[position] = zeros[position] - 2*set
		}
	}
}

// level finds the offsets and the noise from what the weights leave over. Past
// mostLevelled traces of a copy their error is a fraction of a percent of the noise.
func (d *device) level(training []example) {
	const mostLevelled = 384
	n, predict := len(d.cycles), d.predictor()
	counts, residuals := make([]int, d.Copies()), map[*example][]float32{}
	d.offsets = slices.Collect(slices.Chunk(make([]float32, d.Copies()*n), n))
	for i := range training {
		e := &training[i]
		if counts[e.member] == mostLevelled {
			continue
		}
		counts[e.member]++
		r, offsets := make([]float32, n), d.offsets[e.member]
		predict(r, e)
		kernel.AddScaled(r, e.readings, r, -1)
		for position, start := range d.starts[e.member] {
			if start < 0 {
				r[position] = 0
			}
		}
		residuals[e] = r
		for position, v := range r {
			offsets[position] += (v - offsets[position]) / float32(counts[e.member])
		}
	}
	d.noise = make([]float32, n)
	var lagged [4]float64 // at 0, 1, 2 and 8 positions
	for i := range training {
		r := residuals[&training[i]]
		if r == nil {
			continue
		}
		kernel.AddScaled(r, r, d.offsets[training[i].member], -1)
		kernel.MulAdd(d.noise, r, r, d.noise)
		for k, lag := range [...]int{0, 1, 2, 8} {
			lagged[k] += float64(kernel.Dot(r[min(lag, n):], r))
		}
	}
	freedom := float32(max(1, len(residuals)-len(slices.DeleteFunc(counts, func(n int) bool { return n == 0 }))))
	kernel.Scale(d.noise, d.noise, 1/freedom)
	d.smoothNoise(freedom, lagged)
}

// smoothNoise gives one variance to all the cycles whose own is no higher than chance allows.
func (d *device) smoothNoise(freedom float32, lagged [4]float64) {
	stored := func(position int) bool {
		return !slices.ContainsFunc(d.starts, func(starts []int32) bool { return starts[position] < 0 })
	}
	var variances []float32
	for position, v := range d.noise {
		if stored(position) {
			variances = append(variances, v)
		}
	}
	usual := float32(1)
	if len(variances) > 0 {
		slices.Sort(variances)
		usual = max(variances[len(variances)/2], 1e-6)
	}
	var correlations [4]float32
	for k, sum := range lagged {
		correlations[k] = float32(sum / max(lagged[0], 1e-30))
	}
	d.drift = usual * min(max(correlations[3], 0), 0.9)
	for position, v := range d.noise {
		if v < usual*(1+3*float32(math.Sqrt(2/float64(freedom)))) {
			v = usual
		}
		d.noise[position] = v - d.drift
		if !stored(position) {
			d.noise[position] = unstored
		}
	}
	// The bound keeps the covariance positive.
	first, second := usual*correlations[1]-d.drift, usual*correlations[2]-d.drift
	scale := min(1, 0.48*(usual-d.drift)/max(max(first, -first)+max(second, -second), 1e-12))
	d.overlap = [2]float32{first * scale, second * scale}
}

// read fills dst with the readings of trace i at some positions, less their offsets.
func (d *device) read(dst []float32, s *scratch, b *capture.Batch, i int, positions []int) {
	trace := d.load(s, b, i)
	member := d.patterns.nearest(trace[d.before:])
	d.apply(dst, trace, d.starts[member], positions)
	for j, position := range positions {
		dst[j] -= d.offsets[member][position]
	}
}

// recall is read for a profiling trace.
func (d *device) recall(dst []float32, e *example, positions []int) {
	for j, position := range positions {
		dst[j] = e.readings[position] - d.offsets[e.member][position]
	}
}
