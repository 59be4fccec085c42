package cortexm

import (
	"encoding/binary"
	"math/bits"

	"github.com/leakloop/leakloop/firmware/chip"
)

const (
	// shortestStraight is the number of instructions that pays for moving the registers in and out.
	shortestStraight = 16
	// A straight is cut at the first end of a block after longestStraight instructions. It runs whole or
	// not at all, so a longer one leaves more to sprint wherever the chip has to stop.
	longestStraight = 1024
	// hotVisits is how often a straight is come to before it is translated.
	hotVisits = 32
)

// straight is a run of logic, additions and transfers of words, without flags or branches: masked code is
// little else. Every value in it has a number, so that moves, loads and stores leave nothing to execute.
// Value 0 is zero, and the registers at the start follow it.
type straight struct {
	visits int

	constants []constant
	cells     []cell // in order of first use
	stores    []store
	gates     []gate
	needed    int // gates; the results of the others show only in the record
	registers [pc]value
	values    int

	cycles []Cycle // with the numbers of values in place of the values
	end    *inst

	listener Listener
	hear     func(values []uint32) // what that listener has made of cycles
}

type (
	value  = uint16
	values [1 << 16]uint32 // so that any value indexes it without a check
)

type constant struct {
	value value
	bits  uint32
}

// cell is a word of SRAM, at an offset from a register or an earlier word as they were at the start.
type cell struct {
	offset                 uint32
	base, address, content value
}

type store struct{ address, content value }

// gate sets a value from x and from y rotated to the left.
// It and cell have at most four fields, in 12 bytes: the compiler's loops over other shapes are twice as long.
type gate struct {
	result, x, y value
	how          how
}

// how is one of these plus the rotation.
type how uint32

const (
	eorGate how = 32 * iota
	addGate
	andGate
	orrGate
)

// workspace is what a chip runs its straights in.
type workspace struct {
	values *values
	// usedBy has, for each word of SRAM, the turn of the last straight to use it.
	usedBy []uint32
	turn   uint32
}

// runStraight runs the straight that starts at the next instruction, if there is one that ends by a CPU cycle.
func (c *Chip) runStraight(until uint64) bool {
	s := c.next.straight
	if s == nil || c.recording && c.listener == nil {
		return false
	}
	if s.visits++; s.visits == hotVisits {
		s.translate(c.next)
	}
	if s.end == nil || c.cycles+uint64(len(s.cycles)) > until || !c.gather(s) {
		return false
	}
	v := c.work.values
	if c.recording {
		v.evaluate(s.gates)
		c.tell()
		if s.listener != c.listener {
			s.listener, s.hear = c.listener, c.listener.Learn(s.cycles, s.values)
		}
		s.hear(v[:s.values])
	} else {
		v.evaluate(s.gates[:s.needed])
	}
	sram := c.sram
	for _, w := range s.stores {
		offset := uint(v[w.address] - chip.SRAMAddress)
		binary.LittleEndian.PutUint32(sram[offset:offset+4], v[w.content])
	}
	for r, last := range &s.registers {
		c.r[r] = v[last]
	}
	c.cycles, c.next = c.cycles+uint64(len(s.cycles)), s.end
	return true
}

// gather sets the values that a straight starts from. It fails unless its cells are plain SRAM, and all different.
func (c *Chip) gather(s *straight) bool {
	if c.work.values == nil {
		c.work = workspace{values: new(values), usedBy: make([]uint32, len(c.sram)/4)}
	}
	c.work.turn++
	v, usedBy, turn := c.work.values, c.work.usedBy, c.work.turn
	copy(v[1:], c.r[:pc])
	for _, k := range s.constants {
		v[k.value] = k.bits
	}
	sram, code := c.sram, c.code.extents[chip.SRAMAddress>>24]
	codeAt, codeBytes := code.from&^3, code.to-code.from&^3
	for _, w := range s.cells {
		address := v[w.base] + w.offset
		index := uint(bits.RotateLeft32(address-chip.SRAMAddress, -2)) // far too large if it is not aligned
		if index >= uint(len(usedBy)) || usedBy[index] == turn || address-codeAt < codeBytes {
			return false
		}
		usedBy[index] = turn
		v[w.address], v[w.content] = address, binary.LittleEndian.Uint32(sram[4*index:4*index+4])
	}
	return true
}

//go:noinline
func (v *values) evaluate(gates []gate) {
	_ = v[0] // one nil check for all
	for _, g := range gates {
		x, y := v[g.x], bits.RotateLeft32(v[g.y], int(g.how))
		switch {
		case g.how < addGate:
			v[g.result] = x ^ y
		case g.how < andGate:
			v[g.result] = x + y
		case g.how < orrGate:
			v[g.result] = x & y
		default:
			v[g.result] = x | y
		}
	}
}
