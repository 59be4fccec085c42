package main

import (
	"fmt"
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// width is the size of a vector in bytes.
type width int

const (
	avx2   width = 32
	avx512 width = 64

	line        = 64
	narrowLabel = "avx2"
)

type vector = reg.VecVirtual

// open starts the function of a kernel.
func open(name, parameters string) {
	signature := "(" + parameters + ", wide bool)"
	TEXT(name+"Asm", NOSPLIT, "func"+signature)
	Pragma("noescape")
	fmt.Fprintf(&declarations, "\nfunc %sAsm%s {\n}\n", name, signature)
}

func unlessWide(label string) {
	wide := Load(Param("wide"), GP8())
	TESTB(wide, wide)
	JZ(LabelRef(label))
}

func finish() {
	VZEROUPPER()
	RET()
}

// kernel emits body at both widths.
func kernel(name, parameters string, body func(w width)) {
	open(name, parameters)
	unlessWide(narrowLabel)
	body(avx512)
	finish()
	Label(narrowLabel)
	body(avx2)
	finish()
}

// elementwise emits a loop over slices as long as dst, which is a positive multiple of an AVX2 vector of
// such elements. AVX-512 leaves an odd one to the AVX2 body. Prepare returns what is done to one vector.
func elementwise(name, parameters string, elementBytes int, prepare func(l loop) (step func())) {
	open(name, parameters)
	i, size := GP64(), Load(Param("dst").Len(), GP64())
	XORQ(i, i)
	unlessWide(narrowLabel)
	for _, w := range []width{avx512, avx2} {
		lanes, end, next, done := int(w)/elementBytes, GP64(), label("next"), label("done")
		if w == avx2 {
			Label(narrowLabel)
		}
		MOVQ(size, end)
		ANDQ(I8(-lanes), end)
		CMPQ(i, end)
		JGE(LabelRef(done))
		step := prepare(loop{w, i})
		Label(next)
		step()
		ADDQ(U8(lanes), i)
		CMPQ(i, end)
		JL(LabelRef(next))
		Label(done)
		NOP()
	}
	finish()
}

// loop is one width's part of an elementwise kernel.
type loop struct {
	width
	i reg.Register
}

// slice returns the current elements, of so many bytes each, of a parameter.
func (l loop) slice(name string, bytes uint8) Mem {
	return Mem{Base: Load(Param(name).Base(), GP64()), Index: l.i, Scale: bytes}
}

func (l loop) floats(name string) Mem { return l.slice(name, 4) }

var labels int

// label returns a name that no other label has.
func label(name string) string {
	labels++
	return fmt.Sprint(name, labels)
}

func argument(name string) reg.Register { return Load(Param(name), GP64()) }

// stride loads a count of elements, of 2^shift bytes each, as a count of bytes.
func stride(name string, shift U8) reg.Register {
	r := argument(name)
	SHLQ(shift, r)
	return r
}

func copyOf(r reg.Register) reg.Register {
	c := GP64()
	MOVQ(r, c)
	return c
}

func number(n int) reg.Register {
	r := GP64()
	MOVQ(U32(n), r)
	return r
}

func at(base reg.Register, offset int) Mem { return Mem{Base: base, Disp: offset} }

func advance(pointer reg.Register, bytes int) { ADDQ(U32(bytes), pointer) }

// repeat runs body count times, at least once, and counts down to zero.
func repeat(name string, count reg.Register, body func()) {
	name = label(name)
	Label(name)
	body()
	DECQ(count)
	JNZ(LabelRef(name))
}

// choose runs the body for the first of limits that value does not exceed. The last takes all the rest.
func choose(value reg.Register, limits []int, body func(limit int)) {
	done := label("chosen")
	for _, limit := range limits[:len(limits)-1] {
		next := label("above")
		CMPQ(value, U8(limit))
		JG(LabelRef(next))
		body(limit)
		JMP(LabelRef(done))
		Label(next)
	}
	body(limits[len(limits)-1])
	Label(done)
	NOP()
}

func (w width) vector() vector {
	if w == avx512 {
		return ZMM()
	}
	return YMM()
}

// half returns the low half of v.
func (w width) half(v vector) reg.Register {
	if w == avx512 {
		return v.AsY()
	}
	return v.AsX()
}

// registers returns how many vectors the processor has.
func (w width) registers() int { return int(w) / 2 }

// offsets lists where the vectors of so many bytes start.
func (w width) offsets(bytes int) (offsets []int) {
	for offset := 0; offset < bytes; offset += int(w) {
		offsets = append(offsets, offset)
	}
	return offsets
}

// result returns a new vector with what an instruction makes of its sources.
func (w width) result(instruction func(...Op), sources ...Op) vector {
	v := w.vector()
	instruction(append(sources, v)...)
	return v
}

func (w width) load(from Mem) vector { return w.result(VMOVUPS, from) }

// loads returns the vectors of so many bytes.
func (w width) loads(from Mem, bytes int) (vectors []vector) {
	for _, offset := range w.offsets(bytes) {
		vectors = append(vectors, w.load(from.Offset(offset)))
	}
	return vectors
}

func (w width) stores(vectors []vector, to Mem) {
	for i, v := range vectors {
		VMOVUPS(v, to.Offset(i*int(w)))
	}
}

func (w width) zeros(n int) []vector {
	vectors := make([]vector, n)
	for i := range vectors {
		vectors[i] = w.vector()
		VXORPS(vectors[i], vectors[i], vectors[i])
	}
	return vectors
}

// quad returns a vector that has bits in every 64.
func (w width) quad(bits uint64) vector {
	r, x := GP64(), XMM()
	MOVQ(U64(bits), r)
	VMOVQ(r, x)
	return w.result(VPBROADCASTQ, x)
}

func (w width) word(bits uint32) vector { return w.quad(uint64(bits)<<32 | uint64(bits)) }

func (w width) constant(value float32) vector { return w.word(math.Float32bits(value)) }

// scalar returns a parameter of 32 bits in every lane.
func (w width) scalar(name string) vector {
	value, err := Param(name).Resolve()
	if err != nil {
		panic(err)
	}
	return w.result(VBROADCASTSS, value.Addr)
}

// element is a type of number in memory. The first five are simd's kinds of sample, in its order.
type element int

const (
	int16s element = iota
	int8s
	uint8s
	float32s
	float64s
	int32s
)

func (e element) bytes() int { return [...]int{2, 1, 1, 4, 8, 4}[e] }

// eachKind emits body for the kinds of sample from first to last, and runs the one that the argument kind names.
func eachKind(first, last element, body func(e element)) {
	var kinds []int
	for e := first; e <= last; e++ {
		kinds = append(kinds, int(e))
	}
	choose(argument("kind"), kinds, func(kind int) { body(element(kind)) })
}

// widen loads ADC codes as int32.
func (e element) widen(from Mem, to reg.Register) {
	[]func(...Op){VPMOVSXWD, VPMOVSXBD, VPMOVZXBD}[e](from, to)
}

// reals loads a vector of float64 from as many elements.
func (w width) reals(from Mem, e element) vector {
	switch {
	case e == float64s:
		return w.load(from)
	case e == float32s:
		return w.result(VCVTPS2PD, from)
	case e == int32s:
		return w.result(VCVTDQ2PD, from)
	case w == avx512:
		return w.result(VCVTQQ2PD, w.result([]func(...Op){VPMOVSXWQ, VPMOVSXBQ, VPMOVZXBQ}[e], from))
	}
	v := w.vector()
	e.widen(from, w.half(v))
	VCVTDQ2PD(w.half(v), v)
	return v
}

// addTo adds v to a vector in memory, with the given addition.
func addTo(add func(...Op), v vector, to Mem) {
	add(to, v, v)
	VMOVUPS(v, to)
}

// butterflies applies the Walsh-Hadamard transform across the vectors.
func (w width) butterflies(v []vector, add, subtract func(...Op)) {
	for span := 1; span < len(v); span *= 2 {
		for i := range v {
			if i&span == 0 {
				difference := w.result(subtract, v[i+span], v[i])
				add(v[i+span], v[i], v[i])
				v[i+span] = difference
			}
		}
	}
}
