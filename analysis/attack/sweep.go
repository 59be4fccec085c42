package attack

import (
	"context"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

const (
	slabBytes  = 96 << 20 // bounds the memory of a sweep
	slabTraces = 8192
)

// A sweep sums every column of a source by class, under each of several labellings of its first traces.
// It works on as many columns at a time as fit in slabBytes, and reads the set once for each such share.
type sweep struct {
	source
	traces, labellings int
	// label gives a trace's class under each labelling.
	label func(trace int, t *texts, classes []byte)
	// counted, if set, is given the size of each labelling's classes before the first visit.
	counted func(sizes [][256]float64)
	// visit is shown the class sums of each strip under each labelling, and may overwrite them. It runs on every core.
	visit    func(worker int, strip *stripSums, labelling int, sums *kernel.Stack)
	progress func(share float64)
}

// stripSums describes 16 neighbouring columns over all the traces of a sweep.
type stripSums struct {
	first int          // column
	total kernel.Strip // sum
	// precision is 1 over the sum of squared deviations, or 0 for a constant column.
	precision kernel.Strip

	sum, squares [kernel.StripWidth]float64
}

// slab holds some strips of some traces, strip after strip, and the traces' classes, labelling after labelling.
type slab struct {
	stride  int
	strips  []kernel.Strip
	classes []byte
}

func (s *sweep) run(ctx context.Context) error {
	const stripBytes = 4 * kernel.StripWidth
	// Where the slab cannot hold all the traces, class sums are kept from one load to the next.
	load, kept := s.traces, 0
	if s.traces > max(slabTraces, 256*s.labellings) {
		load, kept = slabTraces/4, s.labellings
	}
	// An odd stride keeps the strips of one trace from evicting each other.
	held := slab{stride: load | 1}
	strips := (s.width + kernel.StripWidth - 1) / kernel.StripWidth
	passes := (strips*(held.stride+256*kept)*stripBytes + slabBytes - 1) / slabBytes
	share := (strips + passes - 1) / passes
	held.strips, held.classes = simd.Slab[kernel.Strip](share*held.stride), make([]byte, s.labellings*held.stride)
	stacks, scratch := simd.Slab[kernel.Stack](share*kept), make([]kernel.Stack, parallel.Workers())
	sizes := make([][256]float64, s.labellings)
	for firstStrip := 0; firstStrip < strips; firstStrip += share {
		totals := make([]stripSums, min(share, strips-firstStrip))
		clear(stacks)
		for from := 0; from < s.traces; from += load {
			to := min(from+load, s.traces)
			s.progress((float64(firstStrip) + float64(len(totals)*from)/float64(s.traces)) / float64(strips))
			if err := s.load(ctx, &held, from, to, firstStrip, len(totals)); err != nil {
				return err
			}
			if firstStrip == 0 && s.counted != nil {
				held.count(sizes, to-from)
				if to == s.traces {
					s.counted(sizes)
				}
			}
			err := parallel.Try(ctx, len(totals), func(worker, i int) error {
				values, strip := held.strips[i*held.stride:][:to-from], &totals[i]
				strip.first = (firstStrip + i) * kernel.StripWidth
				strip.add(values, to)
				for l := range s.labellings {
					sums := &scratch[worker]
					if kept > 0 {
						sums = &stacks[i*kept+l]
					} else {
						clear(sums[:])
					}
					kernel.StackSums(sums, values, held.classes[l*held.stride:][:to-from])
					if to == s.traces {
						s.visit(worker, strip, l, sums)
					}
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// load fills the slab with count strips of each trace.
func (s *sweep) load(ctx context.Context, held *slab, from, to, firstStrip, count int) error {
	first := firstStrip * kernel.StripWidth
	end := min(first+count*kernel.StripWidth, s.width)
	part := s.source
	if _, cheap := s.Set.(capture.Cropper); cheap && s.crop != nil {
		part = s.crop(first, end)
	}
	// One load of all the traces serves every share of the columns.
	relabel := firstStrip == 0 || to-from < s.traces
	values, classes := make([][]float32, parallel.Workers()), make([][]byte, parallel.Workers())
	for worker := range values {
		values[worker], classes[worker] = make([]float32, count*kernel.StripWidth), make([]byte, s.labellings)
	}
	return part.each(ctx, from, to, func(worker, trace int, t *texts, row []float32) {
		own := values[worker]
		part.fill(row, first, own[:end-first])
		for i := range count {
			held.strips[i*held.stride+trace-from] = kernel.Strip(own[i*kernel.StripWidth:])
		}
		if relabel {
			s.label(trace, t, classes[worker])
			for l, class := range classes[worker] {
				held.classes[l*held.stride+trace-from] = class
			}
		}
	})
}

func (s *slab) count(sizes [][256]float64, traces int) {
	for l, classes := range slices.Collect(slices.Chunk(s.classes, s.stride)) {
		for _, class := range classes[:traces] {
			sizes[l][class]++
		}
	}
}

// add takes in values, which bring the traces seen to n.
func (s *stripSums) add(values []kernel.Strip, n int) {
	sum, squares := kernel.StripMoments(values)
	for c := range sum {
		s.sum[c] += float64(sum[c])
		s.squares[c] += float64(squares[c])
		s.total[c], s.precision[c] = float32(s.sum[c]), 0
		spread := s.squares[c] - s.sum[c]*s.sum[c]/float64(n)
		if spread > 1e-3*s.squares[c] && spread > 1e-30 {
			s.precision[c] = float32(1 / spread)
		}
	}
}
