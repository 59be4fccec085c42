package sasca

import (
	"context"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
)

// block is how many traces are worked on side by side.
const block = 128

// workspace is the memory for one block of traces. All but byTrace and scores have a column for each trace.
type workspace struct {
	n                                      int
	byTrace, readings, spare, shares, sums []float32
	product, scores                        []float32
	trace                                  scratch
	batch                                  capture.Batch
}

func (v *view) workspace() *workspace {
	if w, ok := v.spares.Get().(*workspace); ok {
		return w
	}
	shares, functions := 0, 0
	for _, p := range v.orders {
		for _, b := range p.bytes {
			shares, functions = max(shares, len(b.shares)), max(functions, len(b.table)/256)
		}
	}
	rows := func(n int) []float32 { return make([]float32, n*block) }
	n := len(v.positions)
	return &workspace{
		byTrace: rows(n), readings: rows(n), spare: rows(n),
		shares: rows(shares), sums: rows(functions), product: rows(1), scores: rows(256),
	}
}

// prepare takes n traces' readings, which fill gives one by one, to Σ⁻¹y.
func (v *view) prepare(w *workspace, n int, fill func(i int, dst []float32)) {
	width := len(v.positions)
	for i := range n {
		row := w.byTrace[i*width:][:width]
		fill(i, row)
		kernel.AddScaled(row, row, v.means, -1)
	}
	kernel.Transpose(w.spare, w.byTrace, n, width)
	w.n = n
	v.inverse.multiply(w.readings, w.spare, n)
}

// score leaves in w.shares the readings of a byte's shares, and returns its sum of products for each trace and x.
func (p *products) score(w *workspace, position int) []float32 {
	b, n := &p.bytes[position], w.n
	for i, s := range b.shares {
		combine(w.shares[i*n:][:n], w.readings, s.reader)
	}
	functions := len(b.table) / 256
	clear(w.sums[:functions*n])
	for _, f := range b.factors {
		product, sum := w.shares[int(f.shares[0])*n:][:n], w.sums[int(f.function)*n:][:n]
		for _, s := range f.shares[1:] {
			kernel.Multiply(w.product[:n], product, w.shares[int(s)*n:])
			product = w.product[:n]
		}
		kernel.AddScaled(sum, sum, product, f.weight)
	}
	kernel.Mul(kernel.RowMajor(w.scores, n, 256),
		kernel.RowMajor(w.sums, functions, n).T(), kernel.RowMajor(b.table, functions, 256))
	return w.scores[:n*256]
}

// opener returns the Open of a variant that adds up the log-likelihoods of all orders. Where a trace tells little,
// traces are kept as sums of groups, of under a hundredth of what an attack needs, so that each is read once.
func (v *view) opener(in *attacker.Input, bits float64) func() rank.Scorer {
	const row, usualBits = 16 * 256, 6
	group := 1
	for group < block && bits > 0 && float64(2*group)*bits < usualBits/100.0 {
		group *= 2
	}
	rows := attacker.NewRows(in.Traces/group, row, 4, func(ctx context.Context, from, to int, into []float32) error {
		w := v.workspace()
		defer v.spares.Put(w)
		for done, n := 0, (to-from)*group; done < n && ctx.Err() == nil; done += w.n {
			texts, err := v.readBlock(w, in.Attack, from*group+done, min(block, n-done))
			if err != nil {
				return err
			}
			for _, p := range v.orders {
				for _, position := range in.Bytes {
					scores, bias := p.score(w, position), &p.bytes[position].bias
					for i, text := range texts {
						own, guesses := (*table)(scores[i*256:]), (*table)(into[(done+i)/group*row+position*256:])
						for x, score := range own {
							guesses[byte(x)^text[position]] += p.scale * (score - bias[x])
						}
					}
				}
			}
		}
		return ctx.Err()
	})
	return func() rank.Scorer { return &summer{rows: rows, group: group, positions: in.Bytes} }
}

// readBlock prepares n attacked traces, and returns their texts.
func (v *view) readBlock(w *workspace, set capture.Set, first, n int) (texts [][16]byte, err error) {
	step := batchTraces(set)
	v.prepare(w, n, func(i int, dst []float32) {
		if i%step == 0 && err == nil {
			err = set.Read(first+i, min(step, n-i), &w.batch)
		}
		if err == nil {
			v.device.read(dst, &w.trace, &w.batch, i%step, v.positions)
			texts = append(texts, attacker.Text(&w.batch, v.end.Round).Block(i%step))
		}
	})
	return texts, err
}

// summer adds up the log-likelihoods of independent traces.
type summer struct {
	rows      *attacker.Rows[float32]
	group     int
	positions []int
	total     [16 * 256]float64
}

func (s *summer) Add(ctx context.Context, from, to int) error {
	sums := make([]float32, len(s.total))
	for from, to = from/s.group, to/s.group; from < to; from += 1024 {
		err := s.rows.Each(ctx, from, min(to, from+1024), func(row []float32) { kernel.AddScaled(sums, sums, row, 1) })
		if err != nil {
			return err
		}
		kernel.Drain(s.total[:], sums)
	}
	return nil
}

func (s *summer) Score(into *rank.Scores) {
	for _, position := range s.positions {
		copy(into[position][:], s.total[position*256:])
	}
}
