package align

import (
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/simd"
)

//go:generate go run -C ../kernel/gen . -out ../../align/clock_amd64.s -stubs ../../align/clock_amd64.go -pkg align

// pad is the zero on either side of a trace that interpolation may read.
const pad = 1

// resampler is one goroutine's memory.
type resampler struct {
	*Clock
	path  path
	trace tracked
	zeros []float32
	row   []float32
	sums  []float64
}

func newResampler(c *Clock) *resampler {
	return &resampler{
		Clock: c, trace: tracked{samples: make([]float32, c.in.Samples)},
		zeros: make([]float32, c.in.Samples), row: make([]float32, c.out.Samples+SamplesPerCycle),
	}
}

func (r *resampler) resample(in, out *capture.Batch, i int) {
	t := &r.trace
	if in.Float {
		capture.Row(in, i, t.samples)
	} else {
		kernel.CentreCodes(t.samples, in.Trace(i), r.zeros)
	}
	r.tracker.follow(t.samples, &r.path)
	t.marks = r.path.crossings(r.mark, len(t.samples), t.marks)
	r.shape.correct(t)
	r.shape.fit(t)
	r.average(t.rest[pad:][:len(t.samples)])
	row := r.interpolate(t)
	if out.Float {
		for k, v := range row {
			out.Values[i*out.Samples+k] = float64(v)
		}
		return
	}
	codes, n := out.Trace(i), simd.Part(len(row), 8)
	if n > 0 {
		roundAsm(codes[:n], row, simd.Wide())
	}
	for k := n; k < len(row); k++ {
		codes[k] = int16(max(math.MinInt16, min(math.MaxInt16, math.RoundToEven(float64(row[k])))))
	}
}

// average replaces each value by the mean of those within an eighth of a CPU cycle,
// so that a fast scope's other samples lower the noise instead of being skipped.
func (r *resampler) average(rest []float32) {
	reach := int(r.rate / (2 * SamplesPerCycle))
	if reach == 0 {
		return
	}
	r.sums = append(r.sums[:0], 0)
	for n, v := range rest {
		r.sums = append(r.sums, r.sums[n]+float64(v))
	}
	for n := range rest {
		from, to := max(0, n-reach), min(len(rest), n+reach+1)
		rest[n] = float32(r.sums[to]-r.sums[from]) / float32(to-from)
	}
}

// interpolate returns the output samples: the shape at their phase, plus a straight line through the rest.
func (r *resampler) interpolate(t *tracked) []float32 {
	// Cycle 0 is the one that starts nearest to the first sample.
	position := func(c int, phase float64) float64 { return t.marks[c] + phase*(t.marks[c+1]-t.marks[c]) }
	first := 0
	for math.Abs(position(first+1, r.origin)) < math.Abs(position(first, r.origin)) {
		first++
	}
	slot := int(r.origin * SamplesPerCycle)
	offset := r.origin - float64(slot)/SamplesPerCycle
	var phases [SamplesPerCycle]float64
	var terms [3][SamplesPerCycle]float32
	for k := range phases {
		phases[k] = offset + float64(k)/SamplesPerCycle
		entry := r.shape[int(phases[k]*shapeEntries+0.5)].terms
		terms[0][k], terms[1][k], terms[2][k] = entry.base, entry.before, entry.after
	}
	marks, stretches := t.marks[first:], t.stretches[first:]
	cycles := min(len(r.row)/SamplesPerCycle, len(marks)-1) // fewer if the clock is slow, and the window ends
	inside, _ := slices.BinarySearch(marks[1:cycles+1], float64(len(t.samples)-1))
	for c := 0; c < len(r.row)/SamplesPerCycle; c++ {
		row := r.row[c*SamplesPerCycle:][:SamplesPerCycle]
		if simd.Vectorized() && c < inside && marks[c] >= 0 {
			interpolateAsm(&row[0], &t.rest[pad], &marks[c], &stretches[c].from, &phases, &terms, inside-c, false)
			c = inside - 1
			continue
		}
		copy(row, terms[0][:])
		for k := 0; c < cycles && k < len(row); k++ {
			row[k] += terms[1][k]*stretches[c].level + terms[2][k]*stretches[c+1].level +
				between(t.rest, position(first+c, phases[k])+pad)
		}
	}
	return r.row[slot:][:r.out.Samples]
}

// between interpolates at a position, and gives 0 outside the values.
func between(values []float32, x float64) float32 {
	n := int(x)
	if x < 0 || n+1 >= len(values) {
		return 0
	}
	return values[n] + (values[n+1]-values[n])*float32(x-float64(n))
}
