package stats

import (
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

const (
	// The rows of a tile that are summed at once take chunkBytes, and so stay in the second-level cache.
	// With many classes real samples get twice that, or a class would have only one or two.
	chunkBytes = 256 << 10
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
		*t = tile{Codes: t.Codes[:0], Values: t.Values[:0], Held: t.Held.slice(0, 0)}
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
			t.Held.len() != held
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

func (s *classSums) add(b *capture.Batch) { s.addWith(b, nil) }

// addWith is add that gives the traces to m as well, if it is not nil, while they are in cache.
func (s *classSums) addWith(b *capture.Batch, m *Moments) {
	mustMatch(s.layout, b.Layout)
	for first := 0; first < b.Len(); first += runTraces {
		run, held, limit := b.Slice(first, min(b.Len(), first+runTraces)), len(s.Held[0]), holdTraces(s.rows())
		if m != nil {
			m.begin(run, 0, 1)
		}
		s.classify(run)
		// Where there is a table, or will be, a large batch is not worth holding, and nor is the last.
		tabled := max(s.Count, s.expected) > limit
		if held+run.Len() > limit || tabled && (run.Len() > limit/2 || s.Count == s.expected) ||
			held > 0 && len(s.Tiles) > 0 && !s.Tiles[0].Held.takes(run.Table().Kind) {
			s.flush(run, held, m)
		} else {
			s.hold(run, held, m)
		}
		if m != nil {
			m.end(run.Len())
		}
	}
}

// classify counts b's traces, and appends their classes to Held.
func (s *classSums) classify(b *capture.Batch) {
	held := len(s.Held[0])
	for p, classes := range s.Held {
		s.Held[p] = slices.Grow(classes, b.Len())[:held+b.Len()]
	}
	parallel.For(ceilDiv(b.Len(), labelTraces), func(_, block int) {
		first := block * labelTraces
		for p, partition := range s.partitions {
			partition.fill(s.Held[p][held+first:held+min(b.Len(), first+labelTraces)], b, first)
		}
	})
	s.Count += b.Len()
}

// hold keeps b's traces, which follow so many in Held.
func (s *classSums) hold(b *capture.Batch, held int, m *Moments) {
	for p, classes := range s.Held {
		sizes := s.sizes(p)
		for _, class := range classes[held:] {
			if class != kernel.NoClass {
				sizes[class]++
			}
		}
	}
	kind, needed, room := b.Table().Kind, held+b.Len(), holdTraces(s.rows())
	if s.Count <= s.expected {
		room = min(room, s.expected)
	} else {
		room = min(room, 2*s.Count)
	}
	switch kind {
	case simd.Float64:
		reserve(s.Tiles, func(t *tile) *[]kernel.Row { return &t.Held.Values }, needed, room)
	case simd.Float32:
		reserve(s.Tiles, func(t *tile) *[]kernel.Floats { return &t.Held.Floats }, needed, room)
	default:
		reserve(s.Tiles, func(t *tile) *[]kernel.Packed { return &t.Held.Codes }, needed, room)
	}
	parallel.For(len(s.Tiles), func(_, index int) {
		t := &s.Tiles[index]
		if s.Count == b.Len() {
			t.chooseOrigin(b, index)
		}
		t.Held.resize(kind, needed)
		t.pack(t.Held.slice(held, needed), b, 0, index, m)
	})
}

// flush sums the traces that the tiles hold, which are the first of Held, and those of b, which are the rest.
func (s *classSums) flush(b *capture.Batch, held int, m *Moments) {
	kind := b.Table().Kind
	size := chunkBytes / (kernel.Tile * max(2, kind.Size()))
	if s.rows() > mostHeld/4 {
		size = min(2*size, chunkBytes/(2*kernel.Tile))
	}
	s.sort(held, size, true)
	for _, c := range s.chunks {
		for p, from := range s.firstRow[:len(s.partitions)] {
			if c.first >= held && !s.pairs(c, p-1) {
				c.sorted[p].Count(s.Sizes[from:])
			}
		}
	}
	spill := false
	for row, n := range s.Sizes {
		spill = spill || !s.layout.Float && n-s.Spilled[row] > maxLoad
	}
	if spill {
		copy(s.Spilled, s.Summed)
	}
	copy(s.Summed, s.Sizes)
	s.makeTables(spill)
	parallel.For(len(s.Tiles), func(worker, index int) {
		t, w := &s.Tiles[index], &s.scratch[worker]
		if s.Count == b.Len() {
			t.chooseOrigin(b, index)
		}
		t.prepare(s.layout.Float, s.rows(), spill)
		for _, c := range s.chunks {
			rows := t.Held.slice(c.first, c.first+c.n)
			if c.first >= held {
				w.rows.resize(kind, c.n)
				rows = w.rows
				t.pack(rows, b, c.first-held, index, m)
			}
			for p, from := range s.firstRow[:len(s.partitions)] {
				if !s.pairs(c, p-1) {
					t.sums(from, s.rows()).add(rows, &c.sorted[p], &t.Origin)
				}
			}
		}
		t.Held = t.Held.slice(0, 0)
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
