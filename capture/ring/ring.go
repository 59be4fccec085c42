// Package ring is a preallocated ring buffer with one producer and several readers.
package ring

import (
	"context"
	"slices"
	"sync"
)

// Ring passes items from a producer to its readers without copying or
// allocating. Readers must all be made before the first Claim.
type Ring[T any] struct {
	newItem func() *T

	mu        sync.Mutex
	changed   sync.Cond
	slots     []*T
	spares    []*T // one for each sampler, to stand in for the item that it holds
	readers   []*Reader[T]
	published int
	closed    bool
}

// New returns a ring of at least two slots, each filled by newItem.
func New[T any](slots int, newItem func() *T) *Ring[T] {
	r := &Ring[T]{newItem: newItem, slots: make([]*T, max(2, slots))}
	r.changed.L = &r.mu
	for i := range r.slots {
		r.slots[i] = newItem()
	}
	return r
}

// Reader takes items from a ring, on one goroutine. It must not change them.
type Reader[T any] struct {
	ring    *Ring[T]
	sampler bool
	next    int // number of the first item not yet handed out
	held    *T
}

// Reader adds a reader that sees every item, and holds the producer back if it must.
func (r *Ring[T]) Reader() *Reader[T] {
	reader := &Reader[T]{ring: r}
	r.readers = append(r.readers, reader)
	return reader
}

// Sampler adds a reader that skips to the newest item, and never holds the producer back.
func (r *Ring[T]) Sampler() *Reader[T] {
	reader := r.Reader()
	reader.sampler = true
	r.spares = append(r.spares, r.newItem())
	return reader
}

// Claim waits for a free slot and returns its item, to be filled and then published.
func (r *Ring[T]) Claim(ctx context.Context) (*T, error) {
	defer context.AfterFunc(ctx, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.changed.Broadcast()
	})()
	r.mu.Lock()
	defer r.mu.Unlock()
	for ctx.Err() == nil && r.backlog() == len(r.slots) {
		r.changed.Wait()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	slot := &r.slots[r.published%len(r.slots)]
	if r.isHeld(*slot) {
		free := slices.IndexFunc(r.spares, func(item *T) bool { return !r.isHeld(item) })
		*slot, r.spares[free] = r.spares[free], *slot
	}
	return *slot, nil
}

// Publish hands the claimed item to the readers.
func (r *Ring[T]) Publish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.published++
	r.changed.Broadcast()
}

// Close ends the stream. Readers still get what was published.
func (r *Ring[T]) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.changed.Broadcast()
}

// Backlog returns the number of items that the slowest reader has not finished with.
func (r *Ring[T]) Backlog() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.backlog()
}

func (r *Ring[T]) backlog() (most int) {
	for _, reader := range r.readers {
		if reader.sampler {
			continue
		}
		n := r.published - reader.next
		if reader.held != nil {
			n++
		}
		most = max(most, n)
	}
	return most
}

func (r *Ring[T]) isHeld(item *T) bool {
	return slices.ContainsFunc(r.readers, func(reader *Reader[T]) bool { return reader.held == item })
}

// Next gives back the previous item and waits for another. It returns nil once
// the ring is closed and has no more.
func (reader *Reader[T]) Next() *T {
	r := reader.ring
	r.mu.Lock()
	defer r.mu.Unlock()
	reader.held = nil
	r.changed.Broadcast()
	for reader.next == r.published {
		if r.closed {
			return nil
		}
		r.changed.Wait()
	}
	if reader.sampler {
		reader.next = r.published - 1
	}
	reader.held = r.slots[reader.next%len(r.slots)]
	reader.next++
	return reader.held
}
