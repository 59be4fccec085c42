// Package parallel is the one loop that spreads work over the cores.
package parallel

import (
	"context"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"unsafe"
)

// maxWorkers bounds scratch memory. The analyses wait on memory long before this many cores are busy.
const maxWorkers = 16

// Workers returns how many calls run at once, and so how many scratch areas a caller needs.
func Workers() int { return min(maxWorkers, runtime.GOMAXPROCS(0)) }

// For calls do for every i below n. Worker is below Workers, and each worker takes its i in ascending order.
func For(n int, do func(worker, i int)) {
	var next atomic.Int64
	work := func(worker int) {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			do(worker, i)
		}
	}
	var group sync.WaitGroup
	var first atomic.Pointer[fault]
	defer func() {
		group.Wait() // even in a panic, after which the workers' memory may be unmapped
		if f := first.Load(); f != nil {
			panic(*f)
		}
	}()
	guarded := debug.SetPanicOnFault(false)
	debug.SetPanicOnFault(guarded)
	for worker := 1; worker < min(Workers(), n); worker++ {
		group.Go(func() {
			if !guarded {
				work(worker)
			} else if f := catch(func() { work(worker) }); f != nil {
				first.CompareAndSwap(nil, &f)
			}
		})
	}
	work(0)
}

// fault is the panic of touching memory that is not there.
type fault interface {
	runtime.Error
	Addr() uintptr
}

func catch(do func()) (f fault) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		f, _ = cause.(fault)
		if f == nil && cause != nil {
			panic(cause)
		}
	}()
	do()
	return nil
}

// Faults calls do, and reports whether it was cut short because it, or a loop of this
// package within it, touched a part of a mapped file that could not be read.
func Faults(mapped []byte, do func()) bool {
	f := catch(do)
	if f != nil && f.Addr()-uintptr(unsafe.Pointer(unsafe.SliceData(mapped))) >= uintptr(len(mapped)) {
		panic(f)
	}
	return f != nil
}

// Try is For with calls that can fail. It starts none after the first error or the end of ctx, and returns that.
func Try(ctx context.Context, n int, do func(worker, i int) error) error {
	var failure atomic.Pointer[error]
	For(n, func(worker, i int) {
		if failure.Load() != nil || ctx.Err() != nil {
			return
		}
		if err := do(worker, i); err != nil {
			failure.CompareAndSwap(nil, &err)
		}
	})
	if err := failure.Load(); err != nil {
		return *err
	}
	return ctx.Err()
}
