package attacker

import (
	"context"
	"slices"
	"sync"
)

// keptBytes bounds the memory of one Rows.
const keptBytes = 96 << 20

// Rows holds what an attacker works out for each attacked trace, in bounded memory. It computes a
// page of traces when first asked, and again if it had to let go of it. It is safe for concurrent use.
type Rows[T any] struct {
	traces, width, pageTraces, mostPages int
	compute                              func(ctx context.Context, from, to int, into []T) error

	mu    sync.Mutex
	pages []*page[T] // the last used comes last
}

type page[T any] struct {
	first int
	load  func() ([]T, error)
}

// NewRows returns rows of width values, of valueBytes each, for some traces. Compute
// fills the zeroed rows of the traces from up to but excluding to. Calls of it may overlap.
func NewRows[T any](traces, width, valueBytes int,
	compute func(ctx context.Context, from, to int, into []T) error) *Rows[T] {
	rowBytes := max(1, width*valueBytes)
	pageTraces := min(1024, max(16, keptBytes/32/rowBytes))
	return &Rows[T]{
		traces: traces, width: width, compute: compute,
		pageTraces: pageTraces, mostPages: max(4, keptBytes/(pageTraces*rowBytes)),
	}
}

// Width returns the number of values in a row.
func (r *Rows[T]) Width() int { return r.width }

// Each passes the rows of the traces from up to but excluding to, in order. A row never changes, and may be kept.
func (r *Rows[T]) Each(ctx context.Context, from, to int, use func(row []T)) error {
	return r.Pages(ctx, from, to, func(rows []T) {
		for row := range slices.Chunk(rows, r.width) {
			use(row)
		}
	})
}

// Pages is Each for up to 1,024 rows at a time, one after another.
func (r *Rows[T]) Pages(ctx context.Context, from, to int, use func(rows []T)) error {
	for from < to {
		p := r.page(ctx, from-from%r.pageTraces)
		values, err := p.load()
		if err != nil {
			return err
		}
		end := min(to, p.first+r.pageTraces)
		use(values[(from-p.first)*r.width : (end-p.first)*r.width])
		from = end
	}
	return nil
}

func (r *Rows[T]) page(ctx context.Context, first int) *page[T] {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, p := range slices.Backward(r.pages) {
		if p.first == first {
			r.pages = append(slices.Delete(r.pages, i, i+1), p)
			return p
		}
	}
	if len(r.pages) == r.mostPages {
		r.pages = slices.Delete(r.pages, 0, 1)
	}
	p := &page[T]{first, sync.OnceValues(func() ([]T, error) {
		to := min(first+r.pageTraces, r.traces)
		values := make([]T, (to-first)*r.width)
		return values, r.compute(ctx, first, to, values)
	})}
	r.pages = append(r.pages, p)
	return p
}
