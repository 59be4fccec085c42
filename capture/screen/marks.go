// Package screen takes out of a set the traces that would bend a statistic.
package screen

import (
	"fmt"
	"math/bits"
	"sort"
	"strings"
	"sync"

	"github.com/leakloop/leakloop/capture"
)

// Marks are some of a set's traces, at a bit for each. The zero value has none.
type Marks struct {
	words []uint64
	count int
}

// Add marks trace i.
func (m *Marks) Add(i int) {
	for len(m.words) <= i/64 {
		m.words = append(m.words, 0)
	}
	if !m.Has(i) {
		m.words[i/64] |= 1 << (i % 64)
		m.count++
	}
}

// AddAll marks the traces that other does.
func (m *Marks) AddAll(other *Marks) {
	for i := other.next(0, true); i < other.end(); i = other.next(i+1, true) {
		m.Add(i)
	}
}

// Has reports whether trace i is marked.
func (m *Marks) Has(i int) bool { return i < m.end() && m.words[i/64]>>(i%64)&1 != 0 }

// Count returns how many are marked.
func (m *Marks) Count() int { return m.count }

func (m *Marks) end() int { return 64 * len(m.words) }

// next returns the first trace from i on that is marked, or is not. It looks no further than end.
func (m *Marks) next(i int, marked bool) int {
	for ; i < m.end(); i = i/64*64 + 64 {
		word := m.words[i/64]
		if !marked {
			word = ^word
		}
		if word >>= i % 64; word != 0 {
			return i + bits.TrailingZeros64(word)
		}
	}
	return i
}

// List names the first few, as in "3, 7 to 9 and 12 more", counting from first.
func (m *Marks) List(first int) string {
	var runs []string
	listed := 0
	for from := m.next(0, true); from < m.end() && len(runs) < 5; {
		to := m.next(from, false)
		run := fmt.Sprint(first + from)
		if to > from+1 {
			run += fmt.Sprint(" to ", first+to-1)
		}
		runs, listed, from = append(runs, run), listed+to-from, m.next(to, true)
	}
	if listed < m.count {
		return fmt.Sprintf("%s and %d more", strings.Join(runs, ", "), m.count-listed)
	}
	return strings.Join(runs, ", ")
}

// Without returns a view of set that lacks the marked traces. The marks must not change afterwards.
func Without(set capture.Set, marks *Marks) capture.Set {
	if marks.count == 0 {
		return set
	}
	kept := make([]int, len(marks.words)+1)
	for i, word := range marks.words {
		kept[i+1] = kept[i] + bits.OnesCount64(^word)
	}
	view := &without{set, marks, kept, &sync.Pool{New: func() any { return new(capture.Batch) }}}
	if _, ok := set.(capture.Cropper); ok {
		return croppable{view}
	}
	return view
}

type without struct {
	capture.Set
	marks  *Marks
	kept   []int // before each word of the marks
	pieces *sync.Pool
}

func (w *without) Len() int { return w.Set.Len() - w.marks.count }

type croppable struct{ *without }

// Crop implements capture.Cropper.
func (w croppable) Crop(from, to int) capture.Set {
	return croppable{&without{capture.Crop(w.Set, from, to), w.marks, w.kept, w.pieces}}
}

// source returns the place in the whole set of the view's trace i.
func (w *without) source(i int) int {
	word := sort.SearchInts(w.kept, i+1) - 1
	if word == len(w.marks.words) {
		return i + w.marks.count
	}
	at := w.marks.next(64*word, false)
	for range i - w.kept[word] {
		at = w.marks.next(at+1, false)
	}
	return at
}

// run returns how many traces from the unmarked one at on are unmarked, up to most.
func (w *without) run(at, most int) int {
	for n := 0; n < most; n++ {
		if w.marks.Has(at + n) {
			return n
		}
	}
	return most
}

// Lend implements capture.Lender, for runs between the marks that are long enough to be worth a batch.
func (w *without) Lend(first int, loan capture.Loan, spare *capture.Batch, use func(*capture.Batch) error,
) (int, error) {
	const fewest = 256
	at := w.source(first)
	run := w.run(at, loan.Traces)
	if run < min(fewest, loan.Traces) {
		return 0, nil
	}
	loan.Traces = run
	return capture.Lend(w.Set, at, loan, spare, use)
}

// pieceSamples is read at a time where the marks lie close: it stays in the cache while it is sifted.
const pieceSamples = 1 << 16

func (w *without) Read(first, n int, into *capture.Batch) error {
	if err := capture.CheckRange(w, first, n); err != nil {
		return err
	}
	layout := w.Shape()
	if into.Reset(layout, n); n == 0 {
		return nil
	}
	piece, _ := w.pieces.Get().(*capture.Batch)
	defer w.pieces.Put(piece)
	step, last := max(1, pieceSamples/(layout.Samples+32)), w.source(first+n-1)
	for at, done := w.source(first), 0; done < n; at = w.marks.next(at, false) {
		if run := w.run(at, n-done); run >= step/2 || run == n {
			if err := w.Set.Read(at, run, into.Slice(done, done+run)); err != nil {
				return err
			}
			at, done = at+run, done+run
			continue
		}
		start, end := at, min(at+step, last+1)
		if err := w.Set.Read(start, end-start, piece); err != nil {
			return err
		}
		for ; at < end; at = w.marks.next(at, false) {
			run := w.run(at, end-at)
			into.Put(done, piece.Slice(at-start, at-start+run))
			at, done = at+run, done+run
		}
	}
	return nil
}
