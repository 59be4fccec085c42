package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

func vectorKernels() {
	arithmetic()
	activations()
	reductions()
	elementwise("adam", "dst, grad, mean, square []float32, beta1, beta2, rate, epsilon, keep float32", 4, adam)
	floatTileKernels()
}

// function emits a kernel that sets dst to what the step that prepare returns makes of each vector.
func function(name, parameters string, prepare func(l loop) func() vector) {
	elementwise(name, parameters, 4, func(l loop) func() {
		dst, step := l.floats("dst"), prepare(l)
		return func() { VMOVUPS(step(), dst) }
	})
}

func arithmetic() {
	function("mulAdd", "dst, a, b, c []float32", func(l loop) func() vector {
		a, b, c := l.floats("a"), l.floats("b"), l.floats("c")
		return func() vector {
			sum := l.load(c)
			VFMADD231PS(b, l.load(a), sum)
			return sum
		}
	})
	function("multiply", "dst, a, b []float32", func(l loop) func() vector {
		a, b := l.floats("a"), l.floats("b")
		return func() vector { return l.result(VMULPS, a, l.load(b)) }
	})
	function("addScaled", "dst, a, b []float32, scale float32", func(l loop) func() vector {
		a, b, scale := l.floats("a"), l.floats("b"), l.scalar("scale")
		return func() vector {
			sum := l.load(a)
			VFMADD231PS(b, scale, sum)
			return sum
		}
	})
	function("scale", "dst, x []float32, scale float32", func(l loop) func() vector {
		x, scale := l.floats("x"), l.scalar("scale")
		return func() vector { return l.result(VMULPS, x, scale) }
	})
	function("raisePeaks", "dst, a, b []float32, shift, scale float32", func(l loop) func() vector {
		dst, a, b, shift, scale := l.floats("dst"), l.floats("a"), l.floats("b"), l.scalar("shift"), l.scalar("scale")
		return func() vector {
			d := l.load(a)
			VFNMADD231PS(b, shift, d)
			VMULPS(d, d, d)
			VMULPS(scale, d, d)
			return l.result(VMAXPS, d, l.load(dst))
		}
	})
	function("parabola", "dst, x []float32, shift, scale, floor float32", func(l loop) func() vector {
		x, shift, scale, floor := l.floats("x"), l.scalar("shift"), l.scalar("scale"), l.scalar("floor")
		return func() vector {
			d := l.result(VADDPS, x, shift)
			VMULPS(d, d, d)
			VMULPS(scale, d, d)
			return l.result(VMAXPS, floor, d)
		}
	})
	function("centreCodes", "dst []float32, codes []int16, mean []float32", func(l loop) func() vector {
		codes, mean := l.slice("codes", 2), l.floats("mean")
		return func() vector { return l.result(VSUBPS, mean, l.result(VCVTDQ2PS, l.result(VPMOVSXWD, codes))) }
	})
}

// exponential loads its constants and returns an emitter of e^x, for x up to 88.
// It splits x/ln 2 into an integer and a rest within ±1/2, where Taylor's series
// to the sixth power is good to 2e-7.
func (w width) exponential() func(x vector) vector {
	floor, log2e := w.constant(-60), w.constant(math.Log2E)
	terms, term := make([]vector, 7), 1.0
	for n := range terms {
		terms[n] = w.constant(float32(term))
		term *= math.Ln2 / float64(n+1)
	}
	return func(x vector) vector {
		rest := w.result(VMAXPS, floor, x)
		VMULPS(log2e, rest, rest)
		whole := w.result(VCVTPS2DQ, rest)
		VSUBPS(w.result(VCVTDQ2PS, whole), rest, rest)
		sum := w.result(VMOVAPS, terms[6])
		for n := 5; n >= 0; n-- {
			VFMADD213PS(terms[n], rest, sum)
		}
		VPSLLD(U8(23), whole, whole)
		VPADDD(whole, sum, sum)
		return sum
	}
}

// logarithm loads its constants and returns an emitter of ln x. It splits x into a
// power of 2 and a rest m between √½ and √2, whose logarithm is 2 atanh((m-1)/(m+1)).
func (w width) logarithm() func(x vector) vector {
	rootHalf, one, ln2 := w.constant(math.Sqrt2/2), w.constant(1), w.constant(math.Ln2)
	terms := []vector{w.constant(2.0 / 7), w.constant(2.0 / 5), w.constant(2.0 / 3), w.constant(2)}
	return func(x vector) vector {
		exponent := w.result(VPSRAD, U8(23), w.result(VPSUBD, rootHalf, x))
		m := w.result(VPSUBD, w.result(VPSLLD, U8(23), exponent), x)
		s := w.result(VDIVPS, w.result(VADDPS, one, m), w.result(VSUBPS, one, m))
		square, sum := w.result(VMULPS, s, s), w.result(VMOVAPS, terms[0])
		for _, term := range terms[1:] {
			VFMADD213PS(term, square, sum)
		}
		VMULPS(s, sum, sum)
		VFMADD231PS(w.result(VCVTDQ2PS, exponent), ln2, sum)
		return sum
	}
}

func reductions() {
	reduction("dot", "a, b []float32", 0, VADDPS, func(l loop) func(offset int, total vector) {
		a, b := l.floats("a"), l.floats("b")
		return func(offset int, total vector) { VFMADD231PS(b.Offset(offset), l.load(a.Offset(offset)), total) }
	})
	reduction("max", "a []float32", float32(math.Inf(-1)), VMAXPS, func(l loop) func(offset int, total vector) {
		a := l.floats("a")
		return func(offset int, total vector) { VMAXPS(a.Offset(offset), total, total) }
	})
}

// reduction emits a kernel that takes whole AVX2 vectors of a into totals, and joins all their lanes in result.
// Its slices are short, so that one width serves.
func reduction(name, parameters string, start float32, join func(...Op), prepare func(l loop) func(int, vector)) {
	open(name, "result *float32, "+parameters)
	l, size := loop{avx2, GP64()}, Load(Param("a").Len(), GP64())
	XORQ(l.i, l.i)
	step, totals := prepare(l), []vector{l.constant(start)}
	for range 3 {
		totals = append(totals, l.result(VMOVAPS, totals[0]))
	}
	for _, used := range [][]vector{totals, totals[:1]} {
		lanes, end, next, done := 8*len(used), copyOf(size), label("next"), label("done")
		ANDQ(I8(-lanes), end)
		CMPQ(l.i, end)
		JGE(LabelRef(done))
		Label(next)
		for k, total := range used {
			step(k*int(avx2), total)
		}
		ADDQ(U8(lanes), l.i)
		CMPQ(l.i, end)
		JL(LabelRef(next))
		Label(done)
	}
	all := l.result(join, l.result(join, totals[0], totals[1]), l.result(join, totals[2], totals[3]))
	halves := l.vector()
	VPERM2F128(U8(1), all, all, halves)
	join(halves, all, all)
	for _, swap := range []U8{0b01_00_11_10, 0b10_11_00_01} {
		join(l.result(VPERMILPS, swap, all), all, all)
	}
	VMOVSS(all.AsX(), at(argument("result"), 0))
	finish()
}

// bySign returns negative in the lanes where sign has its sign bit, and positive in the others.
func (w width) bySign(sign, negative, positive vector) vector {
	v := w.vector()
	if w == avx2 {
		VBLENDVPS(sign, negative, positive, v)
		return v
	}
	mask := K()
	VPMOVD2M(sign, mask)
	VMOVAPS(positive, v)
	VMOVAPS(negative, mask, v)
	return v
}

func activations() {
	const scale, depth = 1.0507009873554805, 1.7580993408473766

	function("exp", "dst, x []float32, shift float32", func(l loop) func() vector {
		x, shift, exp := l.floats("x"), l.scalar("shift"), l.exponential()
		return func() vector { return exp(l.result(VADDPS, x, shift)) }
	})
	function("log", "dst, x []float32", func(l loop) func() vector {
		x, log := l.floats("x"), l.logarithm()
		return func() vector { return log(l.load(x)) }
	})
	function("logRest", "dst, x []float32, least float32", func(l loop) func() vector {
		x, least, one, log := l.floats("x"), l.scalar("least"), l.constant(1), l.logarithm()
		return func() vector {
			rest := l.result(VMAXPS, least, l.result(VSUBPS, x, one))
			// Much of a small x is what that subtraction rounded away.
			lost, sum := l.result(VADDPS, x, l.result(VSUBPS, one, rest)), log(rest)
			VFNMADD231PS(lost, rest, sum)
			return sum
		}
	})
	function("relu", "dst, x []float32", func(l loop) func() vector {
		x, zero := l.floats("x"), l.constant(0)
		return func() vector { return l.result(VMAXPS, x, zero) }
	})
	function("reluSlope", "dst, grad, y []float32", func(l loop) func() vector {
		grad, y, zero := l.floats("grad"), l.floats("y"), l.constant(0)
		return func() vector { return l.bySign(l.result(VSUBPS, y, zero), l.load(grad), zero) }
	})
	function("selu", "dst, x []float32", func(l loop) func() vector {
		from, exp, up, down := l.floats("x"), l.exponential(), l.constant(scale), l.constant(depth)
		return func() vector {
			x := l.load(from)
			below := exp(x) // garbage for a large x, and then not chosen
			VFMSUB213PS(down, down, below)
			VMULPS(up, x, x)
			return l.bySign(x, below, x)
		}
	})
	function("seluSlope", "dst, grad, y []float32", func(l loop) func() vector {
		grad, from, up, down := l.floats("grad"), l.floats("y"), l.constant(scale), l.constant(depth)
		return func() vector {
			y := l.load(from)
			return l.result(VMULPS, grad, l.bySign(y, l.result(VADDPS, down, y), up))
		}
	})
}

func adam(l loop) func() {
	weights, grads, means, squares := l.floats("dst"), l.floats("grad"), l.floats("mean"), l.floats("square")
	beta1, beta2, tiny := l.scalar("beta1"), l.scalar("beta2"), l.constant(1e-15)
	rate, epsilon, keep := l.scalar("rate"), l.scalar("epsilon"), l.scalar("keep")
	rest1, rest2 := l.result(VSUBPS, beta1, l.constant(1)), l.result(VSUBPS, beta2, l.constant(1))
	return func() {
		g, mean := l.result(VADDPS, grads, tiny), l.result(VMULPS, means, beta1)
		VFMADD231PS(g, rest1, mean)
		VMOVUPS(mean, means)
		VMULPS(g, g, g)
		square := l.result(VMULPS, squares, beta2)
		VFMADD231PS(g, rest2, square)
		VMOVUPS(square, squares)
		VSQRTPS(square, square)
		VADDPS(epsilon, square, square)
		VDIVPS(square, mean, mean)
		weight := l.result(VMULPS, weights, keep)
		VFNMADD231PS(mean, rate, weight)
		VMOVUPS(weight, weights)
	}
}
