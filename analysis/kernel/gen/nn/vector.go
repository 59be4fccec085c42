package main

import (
	"math"
	"strings"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type vector = reg.VecVirtual

// loop is a function over slices of one length, a positive multiple of eight.
type loop struct {
	at      map[string]Mem    // the current eight elements of each slice
	scalar  map[string]vector // each scalar in all lanes
	i, size reg.Register
}

// open starts a function. What is emitted before each runs once.
func open(name, slices, scalars string) loop {
	signature := slices + " []float32"
	if scalars != "" {
		signature += ", " + scalars
	}
	TEXT(name, NOSPLIT, "func("+signature+")")
	Pragma("noescape")
	names := strings.Split(slices, ", ")
	l := loop{map[string]Mem{}, map[string]vector{}, GP64(), Load(Param(names[0]).Len(), GP64())}
	for _, name := range names {
		l.at[name] = Mem{Base: Load(Param(name).Base(), GP64()), Index: l.i, Scale: 4}
	}
	for name := range strings.FieldsSeq(strings.ReplaceAll(scalars, ",", "")) {
		if value, err := Param(name).Resolve(); err == nil {
			l.scalar[name] = YMM()
			VBROADCASTSS(value.Addr, l.scalar[name])
		}
	}
	return l
}

// each emits the loop around body and ends the function.
func (l loop) each(body func()) {
	XORQ(l.i, l.i)
	Label("next")
	body()
	ADDQ(U8(8), l.i)
	CMPQ(l.i, l.size)
	JL(LabelRef("next"))
	VZEROUPPER()
	RET()
}

func (l loop) load(name string) vector {
	v := YMM()
	VMOVUPS(l.at[name], v)
	return v
}

func word(bits uint32) vector {
	r, v := GP32(), YMM()
	MOVL(U32(bits), r)
	VMOVD(r, v.AsX())
	VPBROADCASTD(v.AsX(), v)
	return v
}

func constant(value float32) vector { return word(math.Float32bits(value)) }

func arithmetic() {
	l := open("mulAddAVX2", "dst, a, b, c", "")
	l.each(func() {
		sum := l.load("c")
		VFMADD231PS(l.at["b"], l.load("a"), sum)
		VMOVUPS(sum, l.at["dst"])
	})

	l = open("addScaledAVX2", "dst, a, b", "scale float32")
	l.each(func() {
		sum := l.load("a")
		VFMADD231PS(l.at["b"], l.scalar["scale"], sum)
		VMOVUPS(sum, l.at["dst"])
	})

	l = open("scaleAVX2", "dst, x", "scale float32")
	l.each(func() {
		v := YMM()
		VMULPS(l.at["x"], l.scalar["scale"], v)
		VMOVUPS(v, l.at["dst"])
	})
}

// exponential loads its constants and returns an emitter of e^x, for x up to 88.
// It splits x/ln 2 into an integer and a rest within ±1/2, where Taylor's series
// to the sixth power is good to 2e-7.
func exponential() func(x vector) vector {
	floor, log2e := constant(-60), constant(math.Log2E)
	terms, term := make([]vector, 7), 1.0
	for n := range terms {
		terms[n] = constant(float32(term))
		term *= math.Ln2 / float64(n+1)
	}
	return func(x vector) vector {
		rest, whole, sum := YMM(), YMM(), YMM()
		VMAXPS(floor, x, rest)
		VMULPS(log2e, rest, rest)
		VCVTPS2DQ(rest, whole)
		VCVTDQ2PS(whole, sum)
		VSUBPS(sum, rest, rest)
		VMOVAPS(terms[6], sum)
		for n := 5; n >= 0; n-- {
			VFMADD213PS(terms[n], rest, sum)
		}
		VPSLLD(U8(23), whole, whole)
		VPADDD(whole, sum, sum)
		return sum
	}
}

func activations() {
	const scale, depth = 1.0507009873554805, 1.7580993408473766

	l := open("expAVX2", "dst, x", "")
	exp := exponential()
	l.each(func() { VMOVUPS(exp(l.load("x")), l.at["dst"]) })

	l = open("reluAVX2", "dst, x", "")
	zero := constant(0)
	l.each(func() {
		v := YMM()
		VMAXPS(l.at["x"], zero, v)
		VMOVUPS(v, l.at["dst"])
	})

	l = open("reluSlopeAVX2", "dst, grad, y", "")
	zero = constant(0)
	l.each(func() {
		v := YMM()
		VCMPPS(U8(1), l.at["y"], zero, v) // 0 < y
		VANDPS(l.at["grad"], v, v)
		VMOVUPS(v, l.at["dst"])
	})

	l = open("seluAVX2", "dst, x", "")
	exp = exponential()
	up, down := constant(scale), constant(depth)
	l.each(func() {
		x := l.load("x")
		below := exp(x) // garbage for a large x, and then not chosen
		VFMSUB213PS(down, down, below)
		VMULPS(up, x, x)
		VBLENDVPS(x, below, x, x)
		VMOVUPS(x, l.at["dst"])
	})

	l = open("seluSlopeAVX2", "dst, grad, y", "")
	up, down = constant(scale), constant(depth)
	l.each(func() {
		y, slope := l.load("y"), YMM()
		VADDPS(down, y, slope)
		VBLENDVPS(y, slope, up, slope)
		VMULPS(l.at["grad"], slope, slope)
		VMOVUPS(slope, l.at["dst"])
	})
}

func adam() {
	l := open("adamAVX2", "weights, grad, mean, square", "beta1, beta2, rate, epsilon, keep float32")
	tiny, rest1, rest2 := constant(1e-15), constant(1), constant(1)
	VSUBPS(l.scalar["beta1"], rest1, rest1)
	VSUBPS(l.scalar["beta2"], rest2, rest2)
	l.each(func() {
		g, mean, square, w := YMM(), YMM(), YMM(), YMM()
		VADDPS(l.at["grad"], tiny, g)
		VMULPS(l.at["mean"], l.scalar["beta1"], mean)
		VFMADD231PS(g, rest1, mean)
		VMOVUPS(mean, l.at["mean"])
		VMULPS(g, g, g)
		VMULPS(l.at["square"], l.scalar["beta2"], square)
		VFMADD231PS(g, rest2, square)
		VMOVUPS(square, l.at["square"])
		VSQRTPS(square, square)
		VADDPS(l.scalar["epsilon"], square, square)
		VDIVPS(square, mean, mean)
		VMULPS(l.at["weights"], l.scalar["keep"], w)
		VFNMADD231PS(mean, l.scalar["rate"], w)
		VMOVUPS(w, l.at["weights"])
	})
}

func erasure() {
	lane := GLOBL("laneNumbers", RODATA|NOPTR)
	for i := range 8 {
		DATA(4*i, U32(i))
	}
	l := open("eraseAVX2", "dst, slope, x, odds", "counter uint32")
	counter := l.scalar["counter"]
	VPADDD(lane, counter, counter)
	eight, first, second, one := word(8), word(0x9e3779b1), word(0x85ebca6b), constant(1)
	l.each(func() {
		u, t := YMM(), YMM()
		VPMULLD(first, counter, u)
		VPADDD(eight, counter, counter)
		VPSRLD(U8(15), u, t)
		VPXOR(t, u, u)
		VPMULLD(second, u, u)
		VPSRLD(U8(9), u, u)
		VPOR(one, u, u)
		VSUBPS(one, u, u) // in [0, 1)

		VSUBPS(u, one, t)
		VFMADD132PS(l.at["odds"], u, t)
		VDIVPS(t, u, u) // the share that is kept
		VMULPS(l.at["x"], u, t)
		VMOVUPS(t, l.at["dst"])
		VFMSUB213PS(t, t, u)
		VMOVUPS(u, l.at["slope"])
	})
}
