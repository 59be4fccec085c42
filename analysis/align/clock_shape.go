package align

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/internal/simd"
)

// A CPU cycle's current rises faster than the scope samples, and is twenty times the
// size of a leak, so plain interpolation leaves errors well above the noise. But all
// cycles have much the same shape, and the scope meets it at every phase in turn.
// So each cycle's level is read where the shape is smoothest, the shape at that
// level is taken out of the raw samples, and only the rest is interpolated.

const (
	shapeBins = 64 // phases at which the shape is learned
	shapeFine = 16 // table entries for each of those
	// A phase that the pilot met fewer times than this borrows from its neighbours.
	fewestInBin = 24
)

// shapeTerms predict a sample from the levels of the marks before and after it.
type shapeTerms struct{ base, before, after float32 }

func (t *shapeTerms) at(before, after float32) float32 {
	return t.base + t.before*before + t.after*after
}

// A phase counts from one mark to the next, in table entries with phaseBits of fraction.
type phase uint32

const (
	phaseBits    = 16
	shapeEntries = shapeBins * shapeFine
)

// entry indexes a shape, which is twice as long as a phase gets, so that the mask can replace a bounds check.
func (p phase) entry() uint32 { return uint32(p>>phaseBits) % (2 * shapeEntries) }

// shape describes the stretch between two marks. It is a table by phase from the first, and ends with the second.
// The assembly knows the layout of an entry, and of a stretch.
type shape [2 * shapeEntries]struct {
	terms  shapeTerms
	mean   float32 // a sample's level is (sample - mean) * scale, with the same spread at any phase
	slopes shapeTerms
	scale  float32
}

// tracked is a trace with the position of every mark: one phase of the clock, in each
// CPU cycle. The first mark lies before the first sample, and the last after the last.
type tracked struct {
	samples   []float32
	marks     []float64
	stretches []stretch // from each mark, as last measured
	rest      []float32 // what the shape does not explain, between pads
	errors    []reading // of the marks, in samples, for every hopCycles of them
}

// stretch is the samples from one mark to the next.
type stretch struct {
	from        int32
	first, step phase   // of the first sample, and to the next
	level       float32 // at the mark, or 0 outside the trace
}

// measure finds the stretches, and each mark's level from the two samples around it.
func (s *shape) measure(t *tracked) {
	const cycle, half = shapeEntries << phaseBits, 1 << (phaseBits - 1)
	samples, marks := t.samples, t.marks
	t.stretches = slices.Grow(t.stretches[:0], len(marks))[:len(marks)]
	out := t.stretches[:len(marks)-1]
	for c := range out {
		mark := marks[c]
		n, step := int(mark), cycle/float32(marks[c+1]-mark)
		if mark < 0 || n+1 >= len(samples) {
			from := max(0, min(len(samples), int(math.Floor(mark))+1))
			out[c] = stretch{int32(from), phase(int64(float32(float64(from)-mark)*step) + half), phase(step), 0}
			continue
		}
		past := float32(mark - float64(n))
		before, after := phase(max(0, cycle-int32(past*step))), phase(min(cycle, int32((1-past)*step)))
		a, b := &s[before.entry()], &s[after.entry()]
		level := (1-past)*(samples[n]-a.mean)*a.scale + past*(samples[n+1]-b.mean)*b.scale
		out[c] = stretch{int32(n + 1), after + half, phase(int32(step)), level}
	}
	t.stretches[len(out)] = stretch{from: int32(len(samples))}
}

// visit calls use for every sample of a measured trace, with the mark before it and its bin of phase.
func (t *tracked) visit(use func(sample, mark, bin int)) {
	for c, here := range t.stretches[:len(t.stretches)-1] {
		for n, at := here.from, here.first; n < t.stretches[c+1].from; n, at = n+1, at+here.step {
			use(int(n), c, min(shapeBins-1, int(at.entry())/shapeFine))
		}
	}
}

// fit measures a trace, and sets its rest and its errors.
func (s *shape) fit(t *tracked) {
	s.measure(t)
	t.errors, t.rest = t.errors[:0], slices.Grow(t.rest[:0], len(t.samples)+2*pad)[:len(t.samples)+2*pad]
	for first := 0; first < len(t.marks)-1; first += hopCycles {
		moment, weight := s.misfit(t.rest[pad:], t.samples, t.stretches[first:min(len(t.marks), first+hopCycles+1)])
		t.errors = append(t.errors, reading{float64(moment / (weight + math.SmallestNonzeroFloat32)), float64(weight)})
	}
}

// misfit sets the rest over some stretches. Their marks lie moment/weight samples from where the shape fits best.
func (s *shape) misfit(rest, samples []float32, stretches []stretch) (moment, weight float32) {
	// The assembly goes up to three samples too far, into the rest of the stretch that comes next.
	last := len(stretches) - 1
	if simd.Vectorized() && stretches[0].from > 0 && int(stretches[last].from)+4 < len(samples) {
		var sums [2][4]float32
		misfitAsm(&rest[0], &samples[0], &s[0].terms.base, &stretches[0].from, &sums, last, false)
		for i := range sums[0] {
			moment, weight = moment+sums[0][i], weight+sums[1][i]
		}
		return moment, weight
	}
	for c, next := range stretches[1:] {
		here := stretches[c]
		entries := float32(int32(here.step)) / (1 << phaseBits)
		if here.from == 0 || int(next.from) >= len(samples) {
			entries = 0 // a level is unknown
		}
		for n, at := here.from, here.first; n < next.from; n, at = n+1, at+here.step {
			rest[n] = samples[n] - s[at.entry()].terms.at(here.level, next.level)
			slope := s[at.entry()].slopes.at(here.level, next.level) * entries
			moment, weight = moment+slope*rest[n], weight+slope*slope
		}
	}
	return moment, weight
}

// correct moves the marks to where the shape fits best. The clock's line alone leaves
// them up to a tenth of a sample off, because loops in the code bend its phase.
func (s *shape) correct(t *tracked) {
	s.fit(t)
	shift := func(hop int) float64 {
		if samples := smoothed(t.errors, float64(hop)-0.5, smoothHops/2); math.Abs(samples) <= 0.5 {
			return samples
		}
		return 0
	}
	for first, start := 0, shift(0); first < len(t.marks); first += hopCycles {
		end := shift(first/hopCycles + 1)
		marks, by, step := t.marks[first:min(len(t.marks), first+hopCycles)], start, (end-start)/hopCycles
		for c := range marks {
			marks[c], by = marks[c]-by, by+step
		}
		start = end
	}
}

// profile is the pilot's samples by phase, each with the sample after it.
type profile [shapeBins]struct{ samples, next []float64 }

func newProfile(pilot []tracked) *profile {
	p, blank := new(profile), new(shape)
	for i := range pilot {
		t := &pilot[i]
		blank.measure(t)
		t.visit(func(n, _, bin int) {
			if n+1 < len(t.samples) {
				p[bin].samples, p[bin].next = append(p[bin].samples, float64(t.samples[n])),
					append(p[bin].next, float64(t.samples[n+1]))
			}
		})
	}
	return p
}

// around calls take for a bin and then its neighbours, nearest first, until they have given enough samples.
func around(bin int, take func(bin int) (samples int)) {
	samples := take(bin)
	for reach := 1; samples < fewestInBin && reach < shapeBins/2; reach++ {
		samples += take((bin+reach)%shapeBins) + take((bin+shapeBins-reach)%shapeBins)
	}
}

func (p *profile) at(bin int) (samples, next []float64) {
	around(bin, func(b int) int {
		samples, next = append(samples, p[b].samples...), append(next, p[b].next...)
		return len(p[b].samples)
	})
	return samples, next
}

// best returns the phase, in cycles, that ends the run of width bins with the highest score.
func (p *profile) best(width int, score func(samples, next []float64) float64) float64 {
	var scores [shapeBins]float64
	for bin := range scores {
		scores[bin] = score(p.at(bin))
	}
	best, end := math.Inf(-1), 0
	for bin := range scores {
		sum := 0.0
		for back := range width {
			sum += scores[(bin+shapeBins-back)%shapeBins]
		}
		if sum > best {
			best, end = sum, bin
		}
	}
	return float64(end+1) / shapeBins
}

// smoothest returns the phase at which the two samples around it agree best, wherever they fall.
func (p *profile) smoothest(samplesPerCycle float64) float64 {
	return p.best(int(math.Ceil(shapeBins/samplesPerCycle)), func(samples, next []float64) float64 {
		return stat.Correlation(samples, next, nil)
	})
}

// liveliest returns the phase at which samples vary most.
func (p *profile) liveliest() float64 {
	const width = 3
	return p.best(width, func(samples, _ []float64) float64 {
		return stat.Variance(samples, nil)
	}) - width/2.0/shapeBins
}

// learnShape fits a shape to the pilot, whose levels it sets.
func learnShape(pilot []tracked) *shape {
	s, p := new(shape), newProfile(pilot)
	var means, scales [shapeBins]float64
	for bin := range shapeBins {
		samples, _ := p.at(bin)
		mean, deviation := stat.MeanStdDev(samples, nil)
		if means[bin] = mean; deviation > 0 {
			scales[bin] = 1 / deviation
		}
	}
	for i := range shapeEntries + 1 {
		s[i].mean, s[i].scale = refine(&means, i, means[0], means[shapeBins-1]),
			refine(&scales, i, scales[0], scales[shapeBins-1])
	}

	// A least-squares fit at each phase. Rows are 1 and the two levels; columns are those and the sample.
	var sums [shapeBins][3 * 4]float64
	for i := range pilot {
		t := &pilot[i]
		s.measure(t)
		t.visit(func(n, c, bin int) {
			row := [4]float64{1, float64(t.stretches[c].level), float64(t.stretches[c+1].level), float64(t.samples[n])}
			for k := range sums[bin] {
				sums[bin][k] += row[k/4] * row[k%4]
			}
		})
	}
	var base, before, after [shapeBins]float64
	for bin := range shapeBins {
		// The small ridge settles levels that never vary.
		system := mat.NewDense(3, 4, []float64{1e-6, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0})
		around(bin, func(b int) int {
			system.Add(system, mat.NewDense(3, 4, sums[b][:]))
			return int(sums[b][0])
		})
		var terms mat.VecDense
		if terms.SolveVec(system.Slice(0, 3, 0, 3), system.ColView(3)) == nil {
			base[bin], before[bin], after[bin] = terms.AtVec(0), terms.AtVec(1), terms.AtVec(2)
		}
	}
	// Past a mark, the level that was after is before.
	const last = shapeBins - 1
	for i := range shapeEntries + 1 {
		s[i].terms = shapeTerms{refine(&base, i, base[0], base[last]), refine(&before, i, 0, after[last]),
			refine(&after, i, before[0], 0)}
	}
	const reach = 2 * shapeFine
	for i := reach; i <= shapeEntries-reach; i++ {
		a, b := s[i-reach].terms, s[i+reach].terms
		s[i].slopes = shapeTerms{(b.base - a.base) / (2 * reach), (b.before - a.before) / (2 * reach),
			(b.after - a.after) / (2 * reach)}
	}
	return s
}

// refine returns a table's entry from the values at the middle of each bin, and those that would follow and
// precede them.
func refine(bins *[shapeBins]float64, index int, following, preceding float64) float32 {
	bin, part := (index+shapeFine/2)/shapeFine, float64((index+shapeFine/2)%shapeFine)/shapeFine
	if bin > 0 {
		preceding = bins[bin-1]
	}
	if bin < shapeBins {
		following = bins[bin]
	}
	return float32(preceding + part*(following-preceding))
}
