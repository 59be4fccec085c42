package attack

import (
	"context"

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

// each passes the texts and the prepared row of traces from up to but excluding to, on every core and in no order.
func (s source) each(ctx context.Context, from, to int, use func(worker, trace int, t *texts, row []float32)) error {
	type scratch struct {
		batch        capture.Batch
		texts        texts
		samples, row []float32
	}
	step, scratches := s.batchTraces(), make([]scratch, parallel.Workers())
	return parallel.Try(ctx, (to-from+step-1)/step, func(worker, i int) error {
		w, first, end := &scratches[worker], from+i*step, min(to, from+(i+1)*step)
		for ; first < min(end, s.held.len()); first++ {
			w.texts = s.held.at(first).texts()
			use(worker, first, &w.texts, s.held.at(first).values())
		}
		if first == end {
			return nil
		}
		if w.samples == nil {
			w.samples, w.row = make([]float32, len(s.centre)), make([]float32, s.prepared)
		}
		if err := s.Read(first, end-first, &w.batch); err != nil {
			return err
		}
		for k := range end - first {
			w.texts = texts{w.batch.Plaintext.Block(k), w.batch.Ciphertext.Block(k)}
			row := w.samples
			s.centred(&w.batch, k, row)
			if s.prepare != nil {
				s.prepare(row, w.row)
				row = w.row
			}
			use(worker, first+k, &w.texts, row)
		}
		return nil
	})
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

// gather returns the chosen columns of traces from up to but excluding to.
func (s source) gather(ctx context.Context, chosen []int, from, to int) (sheet, error) {
	out := newSheet(to-from, len(chosen))
	return out, s.each(ctx, from, to, func(_, trace int, t *texts, row []float32) {
		o := out.at(trace - from)
		o.setTexts(t)
		values := o.values()
		for i, column := range chosen {
			if s.prepare == nil {
				values[i] = row[column]
			} else {
				s.fill(row, column, values[i:i+1])
			}
		}
	})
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
			// However few values are kept, the columns of a few traces at a time must fit in memory.
			step := max(64, (2<<20)/(textValues+len(chosen)))
			for first := from; first < to; first += step {
				in, err := s.gather(ctx, chosen, first, min(first+step, to))
				if err != nil {
					return err
				}
				out := sheet{into[(first-from)*(textValues+width):][:in.len()*(textValues+width)], width}
				for i := range in.len() {
					copy(out.at(i), in.at(i)[:textValues])
				}
				if reduce == nil {
					copy(out.cells, in.cells)
				} else {
					reduce(in, out)
				}
			}
			return nil
		})
}
