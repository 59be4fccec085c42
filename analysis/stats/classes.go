package stats

import (
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

const (
	// chunkCodes rows of a tile of codes are summed at once, and fill half of a 512 KiB cache.
	chunkCodes = 2048
	// chunkValues rows of float64 take twice that, but fewer would leave a class only one or two.
	chunkValues = 1024
	// runTraces are sorted at once, and pass through a tile while its sums are in cache.
	runTraces = 1 << 15
	// mostHeld traces are held back.
	mostHeld = 4096
	// maxLoad codes fit an int32 sum, with room for the traces that are held back.
	maxLoad = 1<<16 - mostHeld
	// In a chunk of pairedTraces or more, two partitions with up to pairedClasses together are summed at once.
	pairedTraces, pairedClasses = 192, 100
	// labelTraces are given all their labels at once, while their texts and keys are in cache.
	labelTraces = 512
)

// partition sorts traces into classes.
type partition struct {
	classes int
	// fill gives the class, or kernel.NoClass, of as many traces from first on as dst holds.
	fill func(dst []uint16, b *capture.Batch, first int)
}

// classSums is what SNR and CPA both rest on: for every sample, the sum over each
// class of each partition, and one sum of squares over all traces. The first
// partition must leave no trace out.
//
// The table has a row for every class, 4,096 of them for 16 bytes. Traces are
// held back until they are enough to repay a pass over it, so small batches are
// as fast as large ones, and a few traces never need the table at all.
type classSums struct {
	layout     capture.Layout
	partitions []partition
	firstRow   []int // of each partition; the last entry is the number of rows

	classTable
	expected int // traces, if that is known
	chunks   []chunk
	// everything has all the traces in one class, while none has been summed.
	everything kernel.Sorted
	scratch    []scratch // by worker
}

// classTable is what classSums saves.
type classTable struct {
	Count int
	// The traces in each row: all of them, those in the tiles' sums, and those in their float64 sums of codes.
	Sizes, Summed, Spilled []float64
	Tiles                  []tile
	// Held has, by partition, the classes of the traces that are not yet in the sums.
	Held [][]uint16
}

// chunk is some of the traces in Held, sorted by each partition.
type chunk struct {
	first, n int
	sorted   []kernel.Sorted
	paired   bool // an even partition's list also serves the next, if they pair
}

func newClassSums(layout capture.Layout, partitions []partition) *classSums {
	s := &classSums{layout: layout, partitions: partitions, firstRow: []int{0}}
	for i, p := range partitions {
		s.firstRow = append(s.firstRow, s.firstRow[i]+p.classes)
	}
	s.Held, s.scratch = make([][]uint16, len(partitions)), make([]scratch, parallel.Workers())
	s.reset(layout.Samples, 0)
	return s
}

func (s *classSums) reset(samples, expected int) {
	s.layout.Samples, s.expected, s.Count = samples, expected, 0
	s.Sizes, s.Summed, s.Spilled = zeroed(s.Sizes, s.rows()), zeroed(s.Summed, s.rows()), zeroed(s.Spilled, s.rows())
	s.Tiles = resized(s.Tiles, ceilDiv(samples, kernel.Tile))
	for i := range s.Tiles {
		t := &s.Tiles[i]
		*t = tile{Codes: t.Codes[:0], Values: t.Values[:0], HeldCodes: t.HeldCodes[:0], HeldValues: t.HeldValues[:0]}
	}
	for p := range s.Held {
		s.Held[p] = s.Held[p][:0]
	}
}

// fits reports whether a saved table is shaped for s.
func (s *classSums) fits(t *classTable) bool {
	rows := s.rows()
	if t.Count < 0 || len(t.Sizes) != rows || len(t.Summed) != rows || len(t.Spilled) != rows ||
		len(t.Tiles) != len(s.Tiles) || len(t.Held) != len(s.Held) {
		return false
	}
	held := len(t.Held[0])
	for p, classes := range t.Held {
		if len(classes) != held || held > mostHeld || held > 0 && int(slices.Max(classes)) >= s.partitions[p].classes {
			return false
		}
	}
	return !slices.ContainsFunc(t.Tiles, func(t tile) bool {
		return len(t.Codes) != 0 && len(t.Codes) != rows || len(t.Values) != 0 && len(t.Values) != rows ||
			len(t.HeldCodes)+len(t.HeldValues) != held
	})
}

func (s *classSums) rows() int { return s.firstRow[len(s.partitions)] }

// sizes returns the number of traces in each class of a partition.
func (s *classSums) sizes(p int) []float64 { return s.Sizes[s.firstRow[p]:s.firstRow[p+1]] }

// allHeld reports whether no trace has gone into the table yet.
func (s *classSums) allHeld() bool { return len(s.Held[0]) == s.Count }

// Finite is as for Moments.
func (c *CPA) Finite() bool {
	for i := range c.sums.Tiles {
		if !simd.Finite(c.sums.Tiles[i].ValueSquares[:tileWidth(c.sums.layout.Samples, i)]) {
			return false
		}
	}
	return true
}

// holdTraces is how many traces are held back at most.
func holdTraces(rows int) int { return min(mostHeld, rows) }

// classBytes bounds the memory that each sample takes after the given number of traces.
func classBytes(float bool, rows, traces int) int {
	const fixed = 32 // a tile's squares and origin
	sample, cell := 2, 4
	switch {
	case float:
		sample, cell = 8, 8
	case traces > maxLoad:
		cell = 4 + 8
	}
	if traces <= holdTraces(rows) {
		return fixed + sample*traces
	}
	return fixed + sample*holdTraces(rows) + cell*rows
}

func (s *classSums) add(b *capture.Batch) {
	mustMatch(s.layout, b.Layout)
	for first := 0; first < b.Len(); first += runTraces {
		run, held, limit := b.Slice(first, min(b.Len(), first+runTraces)), len(s.Held[0]), holdTraces(s.rows())
		s.classify(run)
		// Once the table exists, a batch of half the limit is not worth holding.
		if held+run.Len() > limit || run.Len() > limit/2 && s.Count > limit {
			s.flush(run, held)
			continue
		}
		room := limit
		if s.Count <= s.expected {
			room = min(limit, s.expected)
		} else if s.Count <= limit {
			room = min(limit, 2*s.Count)
		}
		if s.layout.Float {
			reserve(s.Tiles, func(t *tile) *[]kernel.Row { return &t.HeldValues }, held+run.Len(), room)
		} else {
			reserve(s.Tiles, func(t *tile) *[]kernel.Packed { return &t.HeldCodes }, held+run.Len(), room)
		}
		parallel.For(len(s.Tiles), func(_, index int) { s.Tiles[index].hold(run, index, s.Count == run.Len()) })
	}
}

// classify counts b's traces, and appends their classes to Held.
func (s *classSums) classify(b *capture.Batch) {
	held := len(s.Held[0])
	for p, classes := range s.Held {
		s.Held[p] = slices.Grow(classes, b.Len())[:held+b.Len()]
	}
	parallel.For(ceilDiv(b.Len(), labelTraces), func(worker, block int) {
		w, first := &s.scratch[worker], block*labelTraces
		if w.sizes == nil {
			w.sizes = make([][kernel.NoClass + 1]int32, len(s.partitions))
		}
		for p, partition := range s.partitions {
			classes, sizes := s.Held[p][held+first:held+min(b.Len(), first+labelTraces)], &w.sizes[p]
			partition.fill(classes, b, first)
			for _, class := range classes {
				sizes[class]++
			}
		}
	})
	s.Count += b.Len()
	for worker := range s.scratch {
		for p := range s.scratch[worker].sizes {
			counted, sizes := &s.scratch[worker].sizes[p], s.sizes(p)
			for class := range sizes {
				sizes[class] += float64(counted[class])
				counted[class] = 0
			}
		}
	}
}

// flush sums the traces that the tiles hold, which are the first of Held, and those of b, which are the rest.
func (s *classSums) flush(b *capture.Batch, held int) {
	spill := false
	for row, n := range s.Sizes {
		spill = spill || !s.layout.Float && n-s.Spilled[row] > maxLoad
	}
	if spill {
		copy(s.Spilled, s.Summed)
	}
	copy(s.Summed, s.Sizes)
	kind, size := b.Table().Kind, chunkCodes
	if kind == simd.Float64 {
		size = chunkValues
	}
	s.sort(held, size, true)
	s.makeTables(spill)
	parallel.For(len(s.Tiles), func(worker, index int) {
		t, w := &s.Tiles[index], &s.scratch[worker]
		if s.Count == b.Len() {
			t.chooseOrigin(b, index)
		}
		t.prepare(s.layout.Float, s.rows(), spill)
		for _, c := range s.chunks {
			var rows tileRows
			if c.first < held {
				rows = t.held(c)
			} else {
				rows = w.rows.sized(kind, c.n, &t.Origin)
				t.pack(rows, b, c.first-held, index)
			}
			for p, from := range s.firstRow[:len(s.partitions)] {
				if !s.pairs(c, p-1) {
					t.sums(from, s.rows()).add(rows, &c.sorted[p])
				}
			}
		}
		t.HeldCodes, t.HeldValues = t.HeldCodes[:0], t.HeldValues[:0]
	})
	for p := range s.Held {
		s.Held[p] = s.Held[p][:0]
	}
}

// sort cuts Held into chunks of up to size traces, of which none spans the place cut, and sorts them.
func (s *classSums) sort(cut, size int, pair bool) {
	s.chunks = s.chunks[:0]
	for _, part := range [][2]int{{0, cut}, {cut, len(s.Held[0])}} {
		n := part[1] - part[0]
		pieces := ceilDiv(n, size)
		for k := range pieces {
			s.chunks = slices.Grow(s.chunks, 1)[:len(s.chunks)+1] // with the memory of an earlier one
			c := &s.chunks[len(s.chunks)-1]
			c.first, c.n = part[0]+k*n/pieces, (k+1)*n/pieces-k*n/pieces
			c.sorted = resized(c.sorted, len(s.Held))
			c.paired = pair && c.n >= pairedTraces
		}
	}
	parallel.For(len(s.chunks)*len(s.Held), func(_, i int) {
		c, p := &s.chunks[i/len(s.Held)], i%len(s.Held)
		classes := s.Held[p][c.first:][:c.n]
		if s.pairs(*c, p) {
			c.sorted[p].SortPair(classes, s.Held[p+1][c.first:], s.partitions[p].classes)
		} else if !s.pairs(*c, p-1) {
			c.sorted[p].Sort(classes)
		}
	})
}

// pairs reports whether c is sorted by partition p and the next at once.
func (s *classSums) pairs(c chunk, p int) bool {
	return c.paired && p%2 == 0 && p+1 < len(s.partitions) &&
		s.partitions[p].classes*s.partitions[p+1].classes <= pairedClasses
}

// makeTables gives the tiles room for the sums that a flush needs.
func (s *classSums) makeTables(spill bool) {
	if !s.layout.Float {
		reserve(s.Tiles, func(t *tile) *[]kernel.CodeSums { return &t.Codes }, s.rows(), s.rows())
	}
	if s.layout.Float || spill {
		reserve(s.Tiles, func(t *tile) *[]kernel.Row { return &t.Values }, s.rows(), s.rows())
	}
}

// reserve sees that one slice of every tile has the capacity needed. If not, they all move to one slab, with room each.
func reserve[T any](tiles []tile, field func(*tile) *[]T, needed, room int) {
	short := false
	for i := range tiles {
		short = short || cap(*field(&tiles[i])) < needed
	}
	if !short {
		return
	}
	slab := simd.Slab[T](len(tiles) * room)
	for i := range tiles {
		s := field(&tiles[i])
		*s = append(slab[i*room:i*room:(i+1)*room], *s...)
	}
}
