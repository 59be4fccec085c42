package attack

import (
	"cmp"
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/model"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// A pass of a loop takes this many frames. Whole rounds repeat too, but are longer.
	shortestPass, longestPass = 4, 160
	fewestPasses              = 4
	// A slot is seen after some frames of context, which tell of its noise and of what lingers into it.
	contextFrames = 3
	// pilotTraces give the mean trace, and the shape of a leak within a CPU cycle.
	pilotTraces = 256
)

// framer reduces a trace to one number, a frame, for each CPU cycle.
type framer struct {
	weights []float32 // of a cycle's samples
	centre  []float32 // the mean of the pilot traces, by sample
	// quiet are the frames that vary least. They give a trace's offset: one taken from leaking
	// frames would carry a little of the leak into every slot, and a hundred slots add that up.
	quiet  []int
	spread []float32 // of each frame
}

// newFramer weighs the samples of a cycle by their first principal component, and returns the mean trace in frames.
func newFramer(ctx context.Context, t traces) (*framer, []float32, error) {
	cycle, n := min(t.samplesPerCycle(), len(t.centre)), min(t.Len(), pilotTraces)
	frames := len(t.centre) / cycle
	f := &framer{centre: slices.Clone(t.centre)}
	row, shape := make([]float32, len(t.centre)), model.NewScatter(cycle)
	err := capture.Stream(ctx, capture.Subset(t, 0, n), func(b *capture.Batch) error {
		for i := range b.Len() {
			t.centred(b, i, row)
			kernel.AddScaled(f.centre, f.centre, row, 1/float32(n))
			shape.Consume(row[:min(frames, 4096)*cycle])
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	_, vectors := eigen(meanProducts(shape))
	for phase := range cycle {
		f.weights = append(f.weights, float32(vectors.At(phase, cycle-1)))
	}
	for i := range frames {
		f.quiet = append(f.quiet, i)
	}
	spread := make([]float32, frames)
	f.spread = spread
	err = f.each(ctx, t, n, n, func(_, _ int, _ *texts, row []float32) {
		kernel.MulAdd(spread, row[contextFrames:][:frames], row[contextFrames:][:frames], spread)
	})
	slices.SortStableFunc(f.quiet, func(a, b int) int { return cmp.Compare(spread[a], spread[b]) })
	f.quiet = f.quiet[:(frames+3)/4]
	mean := make([]float32, frames)
	f.reduce(mean, f.centre)
	return f, mean, err
}

func (f *framer) reduce(frames, samples []float32) {
	for i := range frames {
		var sum float32
		for phase, v := range samples[i*len(f.weights):][:len(f.weights)] {
			sum += v * f.weights[phase]
		}
		frames[i] = sum
	}
}

// each passes the frames of the first n traces, less the mean trace and each trace's own offset.
// It works on every core, and one worker takes each run of consecutive traces in order.
func (f *framer) each(ctx context.Context, t traces, n, run int,
	use func(worker, trace int, t *texts, frames []float32),
) error {
	t.centre = f.centre
	count, step := len(f.centre)/len(f.weights), t.batchTraces()
	batches := make([]capture.Batch, parallel.Workers())
	return parallel.Try(ctx, (n+run-1)/run, func(worker, i int) error {
		row, padded := make([]float32, len(f.centre)), make([]float32, contextFrames+count+longestPass)
		frames, b, end := padded[contextFrames:][:count], &batches[worker], min(n, (i+1)*run)
		for first := i * run; first < end; first += step {
			if err := t.Read(first, min(step, end-first), b); err != nil {
				return err
			}
			for k := range b.Len() {
				t.centred(b, k, row)
				f.reduce(frames, row)
				f.level(frames)
				use(worker, first+k, &texts{b.Plaintext.Block(k), b.Ciphertext.Block(k)}, padded)
			}
		}
		return nil
	})
}

// level takes a trace's own offset out of its frames.
func (f *framer) level(frames []float32) {
	var sum float64
	for _, i := range f.quiet {
		sum += float64(frames[i])
	}
	offset := float32(sum / float64(len(f.quiet)))
	for i := range frames {
		frames[i] -= offset
	}
}

// loop is a stretch of the traces in which the same instructions repeat. Each repetition is a slot.
type loop struct{ first, period, slots int }

func (l loop) width() int { return contextFrames + l.period }

// findLoops looks for stretches of the mean trace that repeat, the shortest periods first.
func (f *framer) findLoops(mean []float32) (loops []loop) {
	var squares float64
	for i := 1; i < len(mean); i++ {
		squares += float64((mean[i] - mean[i-1]) * (mean[i] - mean[i-1]))
	}
	// Counters and addresses differ from pass to pass, but far less than one instruction from the next.
	tolerance := float32(0.3 * math.Sqrt(squares/float64(len(mean))))
	taken := make([]bool, len(mean))
	for period := shortestPass; period <= longestPass; period++ {
		for first, i := 0, 0; i+period <= len(mean); i++ {
			if i+period < len(mean) && !taken[i] && !taken[i+period] &&
				max(mean[i]-mean[i+period], mean[i+period]-mean[i]) <= tolerance {
				continue
			}
			// The first and the last pass each lack a few frames, so the count is rounded.
			if slots := (i - first + period + period/2) / period; slots >= fewestPasses {
				loops = append(loops, f.cutAtBranch(loop{first, period, slots}))
				for j := first; j < min(i+period, len(mean)); j++ {
					taken[j] = true
				}
			}
			first = i + 1
		}
	}
	return loops
}

// cutAtBranch moves a loop's start, which the repetition gives only to within a few frames, to
// just after the quietest of them. That is the branch, so each pass then lies within one slot.
func (f *framer) cutAtBranch(l loop) loop {
	best, least := l, float32(math.MaxFloat32)
	for first := max(0, l.first-3); first <= l.first+2; first++ {
		var sum float32
		for slot := 1; slot < l.slots-1; slot++ {
			sum += f.spread[first+slot*l.period-1]
		}
		if sum < least {
			best.first, least = first, sum
		}
	}
	return best
}

// slotData is one loop in the profiling traces. Its observations are whitened: over all
// slots they have no mean and unit covariance, which is how a decoy is taken to look.
type slotData struct {
	loop
	observed []float32 // by trace, slot and dimension
	mean     []float32 // of the frames, by slot and dimension
	whiten   kernel.Matrix
}

func (d *slotData) in(trace int) kernel.Matrix {
	return kernel.RowMajor(d.observed[trace*len(d.mean):][:len(d.mean)], d.slots, d.width())
}

func (l loop) copyOut(dst, frames []float32) {
	for slot := range l.slots {
		copy(dst[slot*l.width():][:l.width()], frames[l.first+slot*l.period:])
	}
}

// keyWeights returns the weights of the outer two round keys at each end, centred and scaled, for the first n traces.
func keyWeights(known labels, n int) kernel.Matrix {
	weights, last := newMatrix(n, 4), aes.Rounds(known.Key.Width)
	for i, round := range [4]int{0, 1, last - 1, last} {
		column := make([]float64, n)
		for trace := range column {
			for _, b := range aes.RoundKeys(known.Key.Row(trace))[round] {
				column[trace] += float64(weight(b))
			}
		}
		mean, deviation := stat.PopMeanStdDev(column, nil)
		for trace := 0; trace < n && deviation > 0.1; trace++ {
			weights.Data[4*trace+i] = float32((column[trace] - mean) / deviation)
		}
	}
	return weights
}

// standardize whitens the frames in place. Each dimension becomes what is new in one frame,
// given those before it, so a leak still shows in few of them. It first takes out the shift
// that a round key's weight gives to all slots alike, which would drown their sum.
func (d *slotData) standardize(keys kernel.Matrix) {
	n := keys.Rows
	shift, sums := newMatrix(keys.Cols, d.width()), newMatrix(n, d.width())
	for trace := range n {
		for row := range slices.Chunk(d.observed[trace*d.slots*d.width():][:d.slots*d.width()], d.width()) {
			sum := sums.Data[trace*d.width():][:d.width()]
			kernel.AddScaled(sum, sum, row, 1/float32(n*d.slots))
		}
	}
	kernel.Mul(shift, keys.T(), sums)
	kernel.Mul(sums, keys, shift)
	d.mean = make([]float32, d.slots*d.width())
	for trace := range n {
		kernel.AddScaled(d.mean, d.mean, d.in(trace).Data, 1/float32(n))
	}
	spread := model.NewScatter(d.width())
	for trace := range n {
		rows := d.in(trace).Data
		kernel.AddScaled(rows, rows, d.mean, -1)
		for row := range slices.Chunk(rows, d.width()) {
			kernel.AddScaled(row, row, sums.Data[trace*d.width():][:d.width()], -1)
		}
		if trace < 4*pilotTraces {
			spread.Add(rows)
		}
	}
	d.whiten = narrow(whitener(meanProducts(spread)).T())
	scratch := newMatrix(d.slots, d.width())
	for trace := range n {
		kernel.Mul(scratch, d.in(trace), d.whiten)
		copy(d.in(trace).Data, scratch.Data)
	}
}
