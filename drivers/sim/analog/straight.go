package analog

import (
	"slices"

	"github.com/leakloop/leakloop/firmware/cortexm"
)

const (
	// turns is how many executions of a straight are weighed side by side.
	turns = 16
	// tileRows are weighed at a time, so that they stay in the first-level cache.
	tileRows       = 64
	usualDistances = 8 // of a cycle, at most
	// square is the side of what transpose takes at once.
	square = 8
)

// distance is a term at one CPU cycle of a straight: the weighted bits in which two of its values differ.
type distance struct{ x, y, cycle, weight uint16 }

// tile is up to tileRows cycles of a straight. Each has at least one distance.
type tile struct {
	pattern   [tileRows]Charge
	distances []distance
}

// straight measures code that always drives the same paths with the same values, by their numbers.
type straight struct {
	tiles []tile

	// The turns that wait to be weighed. Each has width values, which end with the meter's state before it.
	values  []uint32
	width   int
	charges [][]Charge
	listed  bool // among the meter's waiting
}

// Learn implements cortexm.Listener.
func (m *Meter) Learn(cycles []cortexm.Cycle, values int) func(values []uint32) {
	var after state // by numbers
	for i := range after {
		after[i] = uint32(values + i)
	}
	s := &straight{width: padded(values + len(after))}
	s.values = make([]uint32, turns*s.width)
	all := make([]distance, 0, usualDistances*len(cycles)) // in one piece, for the processor to read ahead
	for chunk := range slices.Chunk(cycles, tileRows) {
		t, from := tile{}, len(all)
		for i := range chunk {
			t.pattern[i] = m.passes[0].pattern[chunk[i].Kind]
			all = append(all, m.distances(&after, &chunk[i], uint16(i))...)
			after.follow(chunk[i : i+1])
		}
		t.distances = all[from:]
		s.tiles = append(s.tiles, t)
	}
	return func(values []uint32) {
		turn := s.values[len(s.charges)*s.width:]
		copy(turn[copy(turn, values):], m.state[:])
		for i, number := range &after {
			m.state[i] = turn[number]
		}
		s.charges, m.charges = append(s.charges, m.charges[:len(cycles)]), m.charges[len(cycles):]
		if !s.listed {
			m.waiting, s.listed = append(m.waiting, s), true
		}
		if len(s.charges) == turns {
			m.weigh(s)
		}
	}
}

// distances returns the terms of one cycle, with those of the same two values as one.
func (m *Meter) distances(s *state, c *cortexm.Cycle, at uint16) (list []distance) {
	values := wordsOf(c)
	for i := range m.passes {
		p, others := &m.passes[i], &values
		if p.lag > 0 {
			others = s.before(p.lag)
		}
		for lane, t := range p.terms {
			if c.Driven&t.paths == 0 {
				continue
			}
			x, y := t.compares(&values, others, &s.held()[lane], c.Driven)
			if x == y {
				continue
			}
			d := distance{x: uint16(min(x, y)), y: uint16(max(x, y)), cycle: at}
			k := slices.IndexFunc(list, func(e distance) bool { return e.x == d.x && e.y == d.y })
			if k < 0 {
				k, list = len(list), append(list, d)
			}
			list[k].weight += uint16(t.weight)
		}
	}
	if list == nil {
		return []distance{{cycle: at}}
	}
	return list
}

// weigh sets the charges of the turns that wait.
func (m *Meter) weigh(s *straight) {
	n := (len(s.charges) + square - 1) &^ (square - 1)
	if n == 0 {
		return
	}
	m.table = resize(m.table, turns*s.width)
	transpose(m.width, m.table, turns, s.values, s.width, n, s.width)
	for k := range s.tiles {
		s.tiles[k].total(m.width, m.totals, m.table, &m.passes[0].nibbles, n)
		transpose(m.width, m.turned[:], tileRows, m.totals[:], turns, tileRows, n)
		for turn, charges := range s.charges {
			copy(charges[k*tileRows:], m.turned[turn*tileRows:][:tileRows])
		}
	}
	clear(s.charges)
	s.charges = s.charges[:0]
}

// totalGo sets a row of charges for each cycle, of the first n turns, from a row of the table for each value.
func (t *tile) totalGo(charges *[tileRows * turns]Charge, table []uint32, w *nibbles, n int) {
	for i := range charges {
		charges[i] = t.pattern[i/turns]
	}
	for _, d := range t.distances {
		x, y, sums := table[turns*int(d.x):][:n], table[turns*int(d.y):][:n], charges[turns*d.cycle:][:n]
		for turn := range sums {
			sums[turn] += Charge(d.weight) * Charge(w.of(x[turn]^y[turn]))
		}
	}
}
