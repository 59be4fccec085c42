package attack

import (
	"context"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

// A source is the columns of numbers that an attacker derives from each trace: its samples,
// sums of them, or products. There may be far too many to hold for all traces at once.
type source struct {
	traces
	width int
	// prepare, if set, turns a trace's centred samples, which it may overwrite, into a row of prepared values.
	prepare  func(samples, row []float32)
	prepared int
	// fill computes len(dst) columns from that row, starting at first.
	fill func(row []float32, first int, dst []float32)
	// companions returns the columns that help to read one, such as those that show its noise.
	companions func(column int) []int
	// crop, if set, returns a source that reads only what the columns from up to but excluding to need.
	crop func(from, to int) source
	// held has the prepared rows of the first traces, which then need no reading.
	held sheet
}

// samples returns the source whose columns are the samples themselves.
func (t traces) samples() source {
	cycle := t.samplesPerCycle()
	return source{
		traces: t, width: len(t.centre),
		fill: func(row []float32, first int, dst []float32) { copy(dst, row[first:]) },
		crop: func(from, to int) source {
			part := t.crop(from, to).samples()
			part.fill = func(row []float32, first int, dst []float32) { copy(dst, row[first-from:]) }
			return part
		},
		// These show what lingers from earlier instructions.
		companions: func(sample int) []int { return []int{sample - 1, sample - cycle} },
	}
}

// of returns the same prepared columns of other traces.
func (s source) of(t traces) source {
	t.order = s.order
	s.traces, s.held = t, sheet{}
	return s
}

// texts are a trace's plaintext and ciphertext.
type texts [2]aes.Block

func (t *texts) of(round aes.Round) *aes.Block {
	if round.Last {
		return &t[1]
	}
	return &t[0]
}

// scratch is the memory in which one worker reads traces.
type scratch struct {
	batch        capture.Batch
	texts        texts
	samples, row []float32
}

// batches reads the traces from up to but excluding to, on every core and in no order.
func (t traces) batches(ctx context.Context, from, to int, use func(worker, first int, w *scratch)) error {
	step := t.batchTraces()
	return parallel.Try(ctx, (to-from+step-1)/step, func(worker, i int) error {
		w, spare := t.spares.Get().(*scratch)
		if !spare {
			w = new(scratch)
		}
		defer t.spares.Put(w)
		first := from + i*step
		if err := t.Read(first, min(step, to-first), &w.batch); err != nil {
			return err
		}
		use(worker, first, w)
		return nil
	})
}

func (w *scratch) textsOf(i int) *texts {
	w.texts = texts{w.batch.Plaintext.Block(i), w.batch.Ciphertext.Block(i)}
	return &w.texts
}

// each passes the texts and the prepared row of traces from up to but excluding to, on every core and in no order.
func (s source) each(ctx context.Context, from, to int, use func(worker, trace int, t *texts, row []float32)) error {
	held, step := min(max(from, s.held.len()), to), s.batchTraces()
	parallel.For((held-from+step-1)/step, func(worker, i int) {
		var t texts
		for trace := from + i*step; trace < min(held, from+(i+1)*step); trace++ {
			t = s.held.at(trace).texts()
			use(worker, trace, &t, s.held.at(trace).values())
		}
	})
	return s.batches(ctx, held, to, func(worker, first int, w *scratch) {
		samples, prepared := sized(&w.samples, len(s.centre)), sized(&w.row, s.prepared)
		for i := range w.batch.Len() {
			row := samples
			s.centred(&w.batch, i, row)
			if s.prepare != nil {
				s.prepare(row, prepared)
				row = prepared
			}
			use(worker, first+i, w.textsOf(i), row)
		}
	})
}

// sized makes s hold n values, in its own memory if that has room, and returns it.
func sized(s *[]float32, n int) []float32 {
	*s = slices.Grow((*s)[:0], n)[:n]
	return *s
}

// An observation is what is kept of one trace: its texts, a byte to a number, and then some values.
type observation []float32

const textValues = 32

func (o observation) values() []float32 { return o[textValues:] }

func (o observation) texts() (t texts) {
	for i := range 16 {
		t[0][i], t[1][i] = byte(o[i]), byte(o[16+i])
	}
	return t
}

// text returns the byte that meets one byte of a round's key.
func (o observation) text(round aes.Round, position int) byte {
	return byte(o[textAt(round, position)])
}

func textAt(round aes.Round, position int) int {
	if round.Last {
		return 16 + position
	}
	return position
}

func (o observation) setTexts(t *texts) {
	for i := range 16 {
		o[i], o[16+i] = float32(t[0][i]), float32(t[1][i])
	}
}

// A sheet is the observations of consecutive traces, each with width values.
type sheet struct {
	cells []float32
	width int
}

func newSheet(traces, width int) sheet {
	return sheet{make([]float32, traces*(textValues+width)), width}
}

func (s sheet) len() int { return len(s.cells) / (textValues + s.width) }

func (s sheet) head(n int) sheet { return sheet{s.cells[:n*(textValues+s.width)], s.width} }

func (s sheet) at(i int) observation { return s.cells[i*(textValues+s.width):][:textValues+s.width] }

// addTo adds each trace's values from first on to sums, under a prediction about one byte of a round's key.
func (s sheet) addTo(sums *stats.GuessSums, p *stats.Prediction, round aes.Round, position, first int,
	scratch *stats.GuessScratch,
) {
	rows := kernel.RowMajor(s.cells, s.len(), textValues+s.width)
	sums.AddRows(p, rows, textAt(round, position), textValues+first, scratch)
}

// block returns count values of each trace, from first on, as rows.
func (s sheet) block(first, count int) []float32 {
	rows := make([]float32, 0, s.len()*count)
	for i := range s.len() {
		rows = append(rows, s.at(i).values()[first:][:count]...)
	}
	return rows
}

// gather fills out with the chosen columns of the traces from one on.
func (s source) gather(ctx context.Context, out sheet, chosen []int, from int) error {
	if s.prepare != nil {
		return s.each(ctx, from, from+out.len(), func(_, trace int, t *texts, row []float32) {
			o := out.at(trace - from)
			o.setTexts(t)
			for i, column := range chosen {
				s.fill(row, column, o.values()[i:i+1])
			}
		})
	}
	// Samples are picked as they were stored, since most of them need no centring.
	return s.batches(ctx, from, from+out.len(), func(_, first int, w *scratch) {
		for i := range w.batch.Len() {
			o := out.at(first + i - from)
			o.setTexts(w.textsOf(i))
			if w.batch.Float {
				pickCentred(o.values(), w.batch.Values[i*w.batch.Samples:], s.centre, chosen)
			} else {
				pickCentred(o.values(), w.batch.Trace(i), s.centre, chosen)
			}
		}
	})
}

func pickCentred[T int16 | float64](dst []float32, samples []T, centre []float32, chosen []int) {
	for i, sample := range chosen {
		dst[i] = float32(float64(samples[sample]) - float64(centre[sample]))
	}
}

// observations has one for each attacked trace, in bounded memory.
type observations = *attacker.Rows[float32]

// eachSheet passes the observations of the traces from up to but excluding to, in order and some at a time.
func eachSheet(ctx context.Context, seen observations, from, to int, use func(sheet)) error {
	return seen.Pages(ctx, from, to, func(rows []float32) { use(sheet{rows, seen.Width() - textValues}) })
}

// observe keeps width values of each trace, which reduce works out from the chosen columns.
// With no reduce they are those columns.
func (s source) observe(chosen []int, width int, reduce func(in, out sheet)) observations {
	s.held = sheet{}
	return attacker.NewRows(s.Len(), textValues+width, 4,
		func(ctx context.Context, from, to int, into []float32) error {
			if reduce == nil {
				return s.gather(ctx, sheet{into, width}, chosen, from)
			}
			// However few values are kept, the columns of a few traces at a time must fit in the cache.
			step := max(64, (1<<18)/(textValues+len(chosen)))
			room := newSheet(min(step, to-from), len(chosen))
			for first := from; first < to; first += step {
				in := room.head(min(step, to-first))
				if err := s.gather(ctx, in, chosen, first); err != nil {
					return err
				}
				out := sheet{into[(first-from)*(textValues+width):], width}.head(in.len())
				for i := range in.len() {
					copy(out.at(i), in.at(i)[:textValues])
				}
				reduce(in, out)
			}
			return nil
		})
}
