// Gen writes each kernel of package analog for AVX2 and for AVX-512. Their twins in kernels.go say what they compute.
package main

import (
	. "github.com/mmcloughlin/avo/build" //nolint:revive,staticcheck // so that it reads as assembly
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func main() {
	ConstraintExpr("amd64,!purego")
	counting := GLOBL("counting", RODATA|NOPTR) // 0 to 15
	for i := range 16 {
		DATA(4*i, operand.U32(i))
	}
	for _, set := range []isa{{"AVX2", 8}, {"AVX512", 16}} {
		set.weigh()
		set.total()
		set.spread(counting)
		set.interpolate(counting)
		set.fill()
		set.convert()
	}
	isa{"AVX2", 8}.transpose()
	Generate()
}

// isa is an instruction set, with the words in one of its vectors.
type isa struct {
	name  string
	lanes int
}

type vector = reg.VecVirtual

func (s isa) wide() bool { return s.lanes == 16 }
func (s isa) bytes() int { return 4 * s.lanes }

func (s isa) function(name, signature string) {
	TEXT(name+s.name, NOSPLIT, "func"+signature)
	Pragma("noescape")
}

func (s isa) vector() vector {
	if s.wide() {
		return ZMM()
	}
	return YMM()
}

// do returns the result of an instruction in a new vector.
func (s isa) do(instruction func(...operand.Op), operands ...operand.Op) vector {
	v := s.vector()
	instruction(append(operands, v)...)
	return v
}

func (s isa) load(from operand.Mem) vector      { return s.do(VMOVUPS, from) }
func (s isa) broadcast(from operand.Mem) vector { return s.do(VBROADCASTSS, from) }

// hold keeps a constant in a register where there are enough of them.
func (s isa) hold(from operand.Mem) operand.Op {
	if s.wide() {
		return s.load(from)
	}
	return from
}

// repeated returns a vector with the same 16 bytes throughout.
func (s isa) repeated(from operand.Mem) vector {
	v := s.vector()
	if s.wide() {
		VBROADCASTI32X4(from, v)
	} else {
		VBROADCASTI128(from, v)
	}
	return v
}

func (s isa) splat(scalar reg.GPVirtual) vector {
	v := XMM()
	VMOVD(scalar.As32(), v)
	return s.do(VPBROADCASTD, v)
}

func (s isa) constant(word uint32) vector {
	scalar := GP32()
	MOVL(operand.U32(word), scalar)
	return s.splat(scalar)
}

// pick takes, for each index, a word of two vectors' worth of memory.
func (s isa) pick(index vector, from operand.Mem) vector {
	if s.wide() {
		v := s.load(from)
		VPERMT2PS(from.Offset(s.bytes()), index, v)
		return v
	}
	v := YMM()
	upper := s.do(VPSLLD, operand.U8(28), index)
	VBLENDVPS(upper, s.do(VPERMPS, from.Offset(s.bytes()), index), s.do(VPERMPS, from, index), v)
	return v
}

func pointer(name string) operand.Mem { return operand.Mem{Base: Load(Param(name), GP64())} }

func advance(m operand.Mem, bytes int) { ADDQ(operand.U32(bytes), m.Base) }

// repeat runs body as often as the parameter groups says, which is at least once.
func repeat(body func()) { countDown("group", Load(Param("groups"), GP64()), body) }

func countDown(label string, count reg.Register, body func()) {
	Label(label)
	body()
	DECQ(count)
	JNZ(operand.LabelRef(label))
}

func finish() {
	VZEROUPPER()
	RET()
}
