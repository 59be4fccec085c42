package mask

import "math/bits"

// The proof fixes the order of an attack, and this file works on its cost. What leaks most at that order is not
// the shares, but words in which two operands of a product meet: an AND, or one following the other on a path.
// Any two that have an operand in common give two shares of the other, so their worth grows far faster with
// the number of shares. They are hard to read only in a CPU cycle in which an unknown word moves as well.

// A shape says what a value is made of.
type shape struct {
	hidden   uint64 // the sum of a random tag for each random word in it
	operands uint32 // a bit for each operand of a product that it depends on
	product  bool
}

func (s shape) plus(t shape) shape {
	return shape{s.hidden ^ t.hidden, s.operands | t.operands, s.product || t.product}
}

// mixed is the part of a word's variance that is a sum of two operands' bits.
func (s shape) mixed() float32 {
	switch {
	case s.hidden != 0 || bits.OnesCount32(s.operands) < 2:
		return 0
	case s.product:
		return 0.35
	}
	return 1
}

// Rough variances, against that of one register's distance from its last value.
const (
	registerWeight = 0.7
	busDistance    = 4
	instrument     = 0.15
)

// tolerable is the exposure above which an instruction is worth a noise instruction before it.
const tolerable = 0.6

// exposureCycles is how many CPU cycles it is worth to remove one unit of exposure.
const exposureCycles = 4

// singlesOut reports whether an instruction makes an address and a bare share follow each other in the first latch.
// Beside the share's weight, their distance gives that of just the lanes in which the address has a one. Those few
// key bytes would take a tenth of the others' traces, and the stack's address would decide which they are.
func (p *program) singlesOut(m *machine, in *instruction) bool {
	address := func(v value) bool { return v != zero && p.classes[v].inert() }
	bare := func(v value) bool { return p.shapes[v].hidden == 0 && p.shapes[v].operands != 0 }
	v, old := in.drives()[latchA], m.held[latchA]
	return v != undriven && (address(v) && bare(old) || address(old) && bare(v))
}

// exposure estimates, from 0 to 1, how much of the power of an instruction is due to operands that meet.
// It also returns the path that gives most of that; paths stands for the register.
func (p *program) exposure(m *machine, in *instruction) (float32, path) {
	signal, noise := float32(0), float32(instrument)
	worst, most := paths, float32(0)
	look := func(where path, s shape, variance float32) {
		if s.hidden != 0 {
			noise += variance
		}
		variance *= s.mixed()
		signal += variance
		if variance > most {
			worst, most = where, variance
		}
	}
	drives := in.drives()
	if p.singlesOut(m, in) {
		return 1, latchA
	}
	for _, where := range [...]path{latchA, latchB, dataBus} {
		if v := drives[where]; v != undriven && v != m.held[where] {
			variance := float32(1)
			if where == dataBus {
				variance = busDistance
			}
			look(where, p.shapes[v].plus(p.shapes[m.held[where]]), variance)
		}
	}
	if in.rd != noRegister && m.registers[in.rd] != in.dst {
		look(paths, p.shapes[in.dst].plus(p.shapes[m.registers[in.rd]]), 1)
		look(paths, p.shapes[in.dst], registerWeight)
	}
	return signal / (signal + noise), worst
}
