package capture

import (
	"context"

	"github.com/leakloop/leakloop/internal/simd"
)

// Lender is a Set that can show its samples as they are stored: in memory, in a mapped file, or read unconverted.
type Lender interface {
	// Lend passes use one batch from trace first on, within the loan's limits, and returns its length. That is 0,
	// and use is not called, if these traces must be read. The samples are in the batch's Table alone, last
	// only for the call, and may be NaN or infinite. Spare is memory for the lender to reuse.
	Lend(first int, loan Loan, spare *Batch, use func(*Batch) error) (int, error)
}

// Loan bounds a batch that is lent.
type Loan struct {
	Traces int
	Bytes  int // that are mapped or read
}

// Lend is Lender.Lend for any set, and a loan of any number of traces.
func Lend(set Set, first int, loan Loan, spare *Batch, use func(*Batch) error) (int, error) {
	lender, ok := set.(Lender)
	if !ok {
		return 0, nil
	}
	loan.Traces = min(loan.Traces, set.Len()-first)
	return lender.Lend(first, loan, spare, use)
}

// Borrow is Stream, in the memory of a given batch, for a use that takes samples from Batch.Table and sums them.
// It borrows what set can lend. Nothing has then looked at the samples, so at the end finite must say whether
// the sums are finite. If not, the set is read, which fails with the place of the sample at fault.
func Borrow(ctx context.Context, set Set, loan Loan, batch *Batch, use func(*Batch) error, finite func() bool) error {
	for first := 0; first < set.Len(); {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := Lend(set, first, loan, batch, use)
		if n == 0 && err == nil {
			n, err = streamBatch(set, first, batch, use)
		}
		if err != nil {
			return err
		}
		first += n
	}
	if set.Shape().Float && !finite() {
		return Stream(ctx, set, func(*Batch) error { return nil })
	}
	return nil
}

// Table returns b's samples, wherever they lie.
func (b *Batch) Table() simd.Table {
	switch {
	case b.lent.Bytes != nil:
		return b.lent
	case b.Float:
		return simd.TableOf(simd.Float64, b.Values, b.Samples)
	}
	return simd.TableOf(simd.Int16, b.Codes, b.Samples)
}

// WithTable returns a batch that shares b's labels, and has so many samples of each row of a table.
func (b *Batch) WithTable(table simd.Table, samples int) *Batch {
	view := *b
	view.Samples, view.Codes, view.Values, view.lent = samples, nil, nil, table
	return &view
}

// Lend implements Lender.
func (b *Batch) Lend(first int, loan Loan, _ *Batch, use func(*Batch) error) (int, error) {
	return loan.Traces, use(b.Slice(first, first+loan.Traces))
}

func (c croppedBatch) Lend(first int, loan Loan, _ *Batch, use func(*Batch) error) (int, error) {
	whole := c.whole.Slice(first, first+loan.Traces)
	return loan.Traces, use(whole.WithTable(whole.Table().From(0, c.from), c.to-c.from))
}

func (s subset) Lend(first int, loan Loan, spare *Batch, use func(*Batch) error) (int, error) {
	return Lend(s.Set, s.first+first, loan, spare, use)
}
