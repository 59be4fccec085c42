package mask

import "github.com/leakloop/leakloop/capture"

// A value is a word that is computed once.
type value int32

const (
	none value = iota // no operand; in a register or on a path, some inert word
	zero
)

type opcode uint8

const (
	opXor    opcode = iota // a ^ (b rotated right by imm)
	opAnd                  // a & b
	opAdd                  // a + (b rotated right by imm)
	opKeep                 // a & imm
	opNot                  // ^b
	opRotate               // a rotated right by b
	opLoad                 // the word at a + imm; without a, in the frame
	opStore                // b to there

	// The scheduler adds the rest.
	opFetch // dst from its home or its spill slot
	opSave  // b to its spill slot
	opMove  // b; without b, zero
)

// An op is one instruction, before it has registers.
type op struct {
	code      opcode
	dst, a, b value
	imm       uint32
}

const noHome = -1

// A program is straight-line code in segments, which run in order.
type program struct {
	classes  []class // of each value
	shapes   []shape // of each value
	homes    []int   // of each value: its offset in the frame, if it is there from the start
	segments []*segment
}

// A segment is ops that one probe may see. The scheduler orders them as it likes.
type segment struct {
	*program
	title string
	ops   []op
	// noise, unless none, is a random word of the segment's own. Its ops are then scheduled to be hard to read.
	noise value
	// settle makes the segment wait until nothing of those before it shows in the power.
	settle bool
}

func newProgram() *program {
	return &program{classes: []class{inertClass(), inertClass()}, shapes: make([]shape, 2), homes: []int{noHome, noHome}}
}

// given returns a word of the frame that the program does not change.
func (p *program) given(c class, offset int) value {
	var s shape
	if !c.inert() {
		s.hidden = uint64(capture.Seed(len(p.classes)).Derive("shape", 0))
	}
	return p.define(c, s, offset)
}

func (p *program) define(c class, s shape, home int) value {
	p.classes, p.shapes, p.homes = append(p.classes, c), append(p.shapes, s), append(p.homes, home)
	return value(len(p.classes) - 1)
}

// variable returns an address, count or constant that the library keeps in the frame.
func (p *program) variable(offset int) value { return p.given(inertClass(), offset) }

// admit lets further probes see some values. Each call is a step of the proof.
func (p *program) admit(c class, values ...value) {
	for _, v := range values {
		p.classes[v] = p.classes[v].union(c)
	}
}

// open returns a segment that runs after those so far.
func (p *program) open(title string) *segment {
	s := &segment{program: p, title: title}
	p.segments = append(p.segments, s)
	return s
}

func (s *segment) compute(code opcode, a, b value, imm uint32) value {
	c := s.classes[a].intersect(s.classes[b])
	if c == (class{}) {
		panic("mask: " + s.title + " combines values that no probe may see together")
	}
	made := s.shapes[a].plus(s.shapes[b])
	made.product = made.product || code == opAnd
	dst := s.define(c, made, noHome)
	s.ops = append(s.ops, op{code, dst, a, b, imm})
	return dst
}

func (s *segment) xor(a, b value) value                      { return s.compute(opXor, a, b, 0) }
func (s *segment) xorRotated(a, b value, right uint32) value { return s.compute(opXor, a, b, right%32) }
func (s *segment) addRotated(a, b value, right uint32) value { return s.compute(opAdd, a, b, right%32) }
func (s *segment) and(a, b value) value                      { return s.compute(opAnd, a, b, 0) }
func (s *segment) keep(a value, mask uint32) value           { return s.compute(opKeep, a, none, mask) }
func (s *segment) not(b value) value                         { return s.compute(opNot, none, b, 0) }
func (s *segment) rotate(a, right value) value               { return s.compute(opRotate, a, right, 0) }

// reveal adds two shares of a result that is about to be public.
func (s *segment) reveal(a, b value, c class) value {
	dst := s.given(c, noHome)
	s.ops = append(s.ops, op{opXor, dst, a, b, 0})
	return dst
}

// load reads at an offset from a pointer, or from the frame if base is none.
func (s *segment) load(c class, base value, offset int) value {
	dst := s.given(c, noHome)
	s.ops = append(s.ops, op{opLoad, dst, base, none, uint32(offset)})
	return dst
}

// store writes where load reads. A program may load a word before it stores there, but not after.
func (s *segment) store(v, base value, offset int) {
	s.ops = append(s.ops, op{opStore, none, base, v, uint32(offset)})
}

// seenBy returns the probes that may see all the results of a segment.
func (s *segment) seenBy() class {
	c := publicClass()
	for _, o := range s.ops {
		c = c.intersect(s.classes[o.dst])
	}
	return c
}
