// Stats writes the kernels of the streaming statistics. analysis/kernel/stats.go says what each computes.
package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Sizes in bytes.
const (
	vector    = 32
	line      = 64
	packedRow = 128 // 64 codes
	sumsRow   = 256 // 64 int32
	realRow   = 512 // 64 float64
)

func main() {
	build.ConstraintExpr("amd64,!purego")
	pack()
	addSquares()
	addClasses()
	addPowers()
	packValues()
	addValueClasses()
	centre()
	weighSquares()
	butterflies()
	addScaledRows()
	rowPeaks()
	build.Generate()
}

func function(name, parameters string) {
	build.TEXT(name, build.NOSPLIT, "func("+parameters+")")
	build.Pragma("noescape")
}

func finish() {
	build.VZEROUPPER()
	build.RET()
}

func argument(name string) reg.Register { return build.Load(build.Param(name), build.GP64()) }

func at(base reg.Register, offset int) operand.Mem { return operand.Mem{Base: base, Disp: offset} }

func advance(pointer reg.Register, bytes int) { build.ADDQ(operand.U32(bytes), pointer) }

// repeat runs body count times, at least once, and counts down to zero.
func repeat(label string, count reg.Register, body func()) {
	build.Label(label)
	body()
	build.DECQ(count)
	build.JNZ(operand.LabelRef(label))
}

func load(from operand.Mem) reg.VecVirtual {
	v := build.YMM()
	build.VMOVDQU(from, v)
	return v
}

func zeros(n int) []reg.VecVirtual {
	vectors := make([]reg.VecVirtual, n)
	for i := range vectors {
		vectors[i] = build.YMM()
		build.VPXOR(vectors[i], vectors[i], vectors[i])
	}
	return vectors
}

// constant returns a vector that has word in every 64 bits.
func constant(word uint64) reg.VecVirtual {
	scalar, v := build.GP64(), build.YMM()
	build.MOVQ(operand.U64(word), scalar)
	build.VMOVQ(scalar, v.AsX())
	build.VPBROADCASTQ(v.AsX(), v)
	return v
}

func broadcast(from operand.Mem) reg.VecVirtual {
	v := build.YMM()
	build.VBROADCASTSD(from, v)
	return v
}

// addTo adds v to a vector in memory, with the given addition.
func addTo(add func(...operand.Op), v reg.VecVirtual, to operand.Mem) {
	add(to, v, v)
	build.VMOVDQU(v, to)
}
