package ring

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
)

func produce(ctx context.Context, r *Ring[int], from, to int) error {
	for n := from; n < to; n++ {
		item, err := r.Claim(ctx)
		if err != nil {
			return err
		}
		*item = n
		r.Publish()
	}
	return nil
}

func TestEveryReaderSeesEveryItemInOrder(t *testing.T) {
	const items = 5000
	r := New(3, func() *int { return new(int) })
	var readers sync.WaitGroup
	for range 3 {
		reader := r.Reader()
		readers.Go(func() {
			want := 0
			for item := reader.Next(); item != nil; item = reader.Next() {
				if *item != want {
					t.Errorf("got item %d, want %d", *item, want)
				}
				want++
			}
			if want != items {
				t.Errorf("saw %d items", want)
			}
		})
	}
	if err := produce(t.Context(), r, 0, items); err != nil {
		t.Error(err)
	}
	r.Close()
	readers.Wait()
}

func TestFullRingHoldsTheProducerBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(4, func() *int { return new(int) })
		reader := r.Reader()
		ctx, cancel := context.WithCancel(t.Context())
		ended := make(chan error)
		go func() { ended <- produce(ctx, r, 0, 100) }()
		held := reader.Next()
		synctest.Wait()
		if r.Backlog() != 4 || *held != 0 {
			t.Errorf("backlog %d, and the held item became %d", r.Backlog(), *held)
		}
		cancel()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("the producer ended with %v", err)
		}
	})
}

func TestStuckSamplersNeitherStallNorSeeTheirItemChange(t *testing.T) {
	r := New(2, func() *int { return new(int) })
	first, second := r.Sampler(), r.Sampler()
	run := func(from, to int) {
		if err := produce(t.Context(), r, from, to); err != nil {
			t.Fatal(err)
		}
	}
	run(1, 2)
	first.Next()
	stuck := second.Next()
	for n := 10; n < 100; n += 10 {
		run(n, n+5)
		newest := first.Next()
		run(n+5, n+10)
		if *newest != n+4 || *stuck != 1 {
			t.Fatalf("the samplers hold %d and %d, want %d and 1", *newest, *stuck, n+4)
		}
	}
}
