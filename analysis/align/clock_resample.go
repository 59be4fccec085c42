package align

import (
	"math"

	"github.com/leakloop/leakloop/capture"
)

// pad is the zero on either side of a trace that interpolation may read.
const pad = 1

// resampler is one goroutine's memory.
type resampler struct {
	*Clock
	path  path
	trace tracked
	rest  []float32 // what the shape does not explain, padded
	row   []float32
	sums  []float64
}

func newResampler(c *Clock) *resampler {
	return &resampler{
		Clock: c, trace: tracked{samples: make([]float32, c.in.Samples)},
		rest: make([]float32, c.in.Samples+2*pad), row: make([]float32, c.out.Samples+SamplesPerCycle),
	}
}

func (r *resampler) resample(in, out *capture.Batch, i int) {
	t := &r.trace
	capture.Row(in, i, t.samples)
	r.tracker.follow(t.samples, &r.path)
	t.marks = r.path.crossings(r.mark, len(t.samples), t.marks)
	r.shape.correct(t)
	r.shape.measure(t)
	r.shape.subtract(t, r.rest[pad:])
	r.average(r.rest[pad:][:len(t.samples)])
	row := r.interpolate(t)
	if out.Float {
		for k, v := range row {
			out.Values[i*out.Samples+k] = float64(v)
		}
		return
	}
	codes := out.Trace(i)[:len(row)]
	for k, v := range row {
		// The offset makes truncation round to nearest.
		codes[k] = int16(max(math.MinInt16, min(math.MaxInt16, int32(v+(1<<16+0.5))-1<<16)))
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
	var terms [SamplesPerCycle]shapeTerms
	for k := range terms {
		terms[k] = r.shape.terms[int((offset+float64(k)/SamplesPerCycle)*shapeEntries+0.5)]
	}
	// Positions in the padded rest, with 32 bits of fraction. Outside it they count as 0.
	const one = 1 << 32
	row, rest, marks, stretches := r.row, r.rest, t.marks[first:], t.stretches[first:]
	for c := 0; len(row) >= SamplesPerCycle; c, row = c+1, row[SamplesPerCycle:] {
		var before, after float32
		x, step := int64(-one), int64(0)
		if c+1 < len(marks) { // else the clock is slow, and the window has ended
			length := marks[c+1] - marks[c]
			before, after = stretches[c].level, stretches[c+1].level
			x, step = int64((marks[c]+offset*length+pad)*one), int64(length*(one/SamplesPerCycle))
		}
		row[0] = terms[0].at(before, after) + between(rest, x)
		row[1] = terms[1].at(before, after) + between(rest, x+step)
		row[2] = terms[2].at(before, after) + between(rest, x+2*step)
		row[3] = terms[3].at(before, after) + between(rest, x+3*step)
	}
	return r.row[slot:][:r.out.Samples]
}

// between interpolates at a position with 32 bits of fraction.
func between(values []float32, x int64) float32 {
	n := uint64(x) >> 32
	if n+1 >= uint64(len(values)) {
		return 0
	}
	return values[n] + (values[n+1]-values[n])*(float32(int32(uint32(x)>>8))*(1.0/(1<<24)))
}
