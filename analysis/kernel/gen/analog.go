package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// analogKernels are those of the simulator's package analog, whose Go twins say what they compute.
func analogKernels() {
	counting := GLOBL("counting", RODATA|NOPTR) // 0 to 15
	for i := range 16 {
		DATA(4*i, U32(i))
	}
	kernel("weigh",
		"charges *int32, cycles, others, rows *uint32, nibbles *uint8, pattern *[16]int32, groups int", width.weigh)
	kernel("total",
		"charges *int32, table *uint32, distances *uint16, pattern *int32, nibbles *uint8, groups int", width.total)
	kernel("spread", "wave *float32, charges *int32, shape *float32, groups int", func(w width) { w.spread(counting) })
	kernel("interpolate", "out, wave *float32, at, step uint64, groups int",
		func(w width) { w.interpolate(counting) })
	kernel("fill", "out *float32, state *uint32, groups int", width.fill)
	kernel("convert",
		"codes *int16, signal, normals, converter *float32, excess *[16]uint32, groups int", width.convert)
	kernel("transpose", "dst, src *uint32, dstRow, srcRow int", func(width) { transpose() })
}

// The layout of a cortexm.Cycle, in bytes. The word at kindAt has the driven paths in its upper half.
const cycleBytes, kindAt, valuesAt = 44, 4, 8

// byteWeights loads the parameter nibbles, and returns an emitter of the weight of each byte of a vector.
func (w width) byteWeights() func(x vector) vector {
	nibbles := pointer("nibbles")
	low, high, nibble := w.repeated(nibbles), w.repeated(nibbles.Offset(16)), w.word(0x0F0F0F0F)
	return func(x vector) vector {
		return w.result(VPADDB,
			w.result(VPSHUFB, w.result(VANDPS, nibble, x), low),
			w.result(VPSHUFB, w.result(VANDPS, nibble, w.result(VPSRLW, U8(4), x)), high))
	}
}

// total takes one distance a group. A lane is a turn, and charges and table point to the first of them.
// It leaves in each cycle's row the sum of all distances up to there, and then takes the differences.
func (w width) total() {
	const tileRows, rowShift, x, y, cycle, weight, distanceBytes, readAhead = 64, 6, 0, 2, 4, 6, 8, 2048
	charges, table, distances, pattern := pointer("charges"), pointer("table"), pointer("distances"), pointer("pattern")
	weights, ones := w.byteWeights(), w.word(0x01010101)
	sum, before := w.result(VXORPS, ones, ones), w.result(VXORPS, ones, ones)
	row := func(of Mem, field int) Mem {
		offset := GP64()
		MOVWQZX(distances.Offset(field), offset)
		SHLQ(U8(rowShift), offset)
		return of.Idx(offset, 1)
	}
	eachGroup(func() {
		halves := w.result(VPMADDUBSW, ones, weights(w.result(VXORPS, row(table, x), w.load(row(table, y)))))
		VPADDD(w.result(VPMADDWD, w.result(VPBROADCASTW, distances.Offset(weight)), halves), sum, sum)
		VMOVUPS(sum, row(charges, cycle))
		PREFETCHT0(distances.Offset(readAhead))
		advance(distances.Base, distanceBytes)
	})
	repeat("row", number(tileRows), func() {
		own := w.result(VPSUBD, before, w.broadcast(pattern))
		VMOVUPS(charges, before)
		VMOVUPS(w.result(VPADDD, before, own), charges)
		advance(charges.Base, 1<<rowShift)
		advance(pattern.Base, 4)
	})
}

// weigh takes four cycles a group. A lane is a term of a pass, and rows points to the first of them.
func (w width) weigh() {
	charges, cycles, others, rows := pointer("charges"), pointer("cycles"), pointer("others"), pointer("rows")
	pattern := pointer("pattern")
	row := func(i int) Mem { return rows.Offset(64 * i) }
	value, other, held := w.load(row(0)), w.load(row(1)), w.load(row(6))
	hasOther, gate, holds, weight, except := row(2), w.hold(row(3)), w.hold(row(4)), w.hold(row(5)), w.hold(row(7))
	weights, ones := w.byteWeights(), w.word(0x00010001)

	// eight picks from eight words. In a wide vector, the indices beyond them give zero.
	eight := func(index vector, from Mem) vector {
		v := w.vector()
		VMOVUPS(from, v.AsY())
		return w.result(VPERMD, v, index)
	}
	// counted returns the bits that each term counts in one cycle, and brings held up to date.
	counted := func(at int) vector {
		x, y := eight(value, cycles.Offset(at+valuesAt)), eight(other, others.Offset(at))
		head := w.broadcast(cycles.Offset(at + kindAt))
		if w == avx512 {
			driven, counts := K(), K()
			VPTESTMD(head, gate, driven)
			VPTESTNMD(head, except, driven, counts)
			VPTERNLOGD(U8(0xF8), holds, held, y) // y | held&holds
			VMOVDQA32(x, driven, held)
			VPXORD_Z(x, y, counts, y)
			return y
		}
		zero := w.result(VXORPS, x, x)
		idle := w.result(VPCMPEQD, zero, w.result(VANDPS, gate, head))
		counts := w.result(VANDNPS, w.result(VPCMPEQD, zero, w.result(VANDPS, except, head)), idle)
		y = w.result(VORPS, w.result(VANDPS, holds, held), w.result(VANDPS, hasOther, y))
		VBLENDVPS(idle, held, x, held)
		return w.result(VANDPS, w.result(VXORPS, x, y), counts)
	}
	// terms returns the charge of each.
	terms := func(cycle int) vector {
		return w.result(VPMADDWD, ones, w.result(VPMADDUBSW, weight, weights(counted(cycle*cycleBytes))))
	}
	// pairs adds neighbouring words: in every 16 bytes, those of a and then those of b.
	pairs := func(a, b vector) vector { return w.result(VPMADDWD, ones, w.result(VPACKSSDW, b, a)) }

	eachGroup(func() {
		first := pairs(terms(0), terms(1))
		sums := pairs(first, pairs(terms(2), terms(3)))
		rest := YMM()
		if w == avx512 {
			VEXTRACTI64X4(U8(1), sums, rest)
			VPADDD(rest, sums.AsY(), sums.AsY())
			VEXTRACTI32X4(U8(1), sums.AsY(), rest.AsX())
		} else {
			VEXTRACTI128(U8(1), sums, rest.AsX())
		}
		VPADDD(rest.AsX(), sums.AsX(), sums.AsX())
		VPADDD(charges, sums.AsX(), sums.AsX())
		VMOVUPS(sums.AsX(), charges)
		for cycle := range 4 {
			kind := GP64()
			MOVBLZX(cycles.Offset(cycle*cycleBytes+kindAt), kind.As32())
			ANDL(U8(15), kind.As32())
			MOVL(pattern.Idx(kind, 4), kind.As32())
			ADDL(kind.As32(), charges.Offset(4*cycle))
		}
		advance(charges.Base, 16)
		advance(cycles.Base, 4*cycleBytes)
		advance(others.Base, 4*cycleBytes)
	})
	VMOVUPS(held, row(6))
}

// spread takes a vector of cycles a group.
func (w width) spread(counting Mem) {
	const memory, phases = 8, 4
	wave, charges, shape := pointer("wave"), pointer("charges"), pointer("shape")
	gain, ripple := w.repeated(shape.Offset(4*memory)), w.repeated(shape.Offset(4*(memory+phases)))
	var cycleOf [phases]vector
	for i := range cycleOf {
		cycleOf[i] = w.result(VPADDD, w.word(uint32(i*w.lanes()/phases)), w.result(VPSRLD, U8(2), w.load(counting)))
	}
	eachGroup(func() {
		aged := func(age int) vector {
			return w.result(VMULPS, w.broadcast(shape.Offset(4*age)), w.result(VCVTDQ2PS, charges.Offset(4*(memory-1-age))))
		}
		level := aged(0)
		for age := 1; age < memory; age++ {
			VADDPS(aged(age), level, level)
		}
		for i, index := range cycleOf {
			VMOVUPS(w.result(VADDPS, ripple, w.result(VMULPS, gain, w.result(VPERMPS, level, index))), wave.Offset(i*int(w)))
		}
		advance(charges.Base, int(w))
		advance(wave.Base, phases*int(w))
	})
}

// interpolate takes a vector of samples a group. They must fall within two vectors of points.
func (w width) interpolate(counting Mem) {
	const fractionBits = 20
	out, wave, at, step := pointer("out"), pointer("wave"), argument("at"), argument("step")
	offsets := w.result(VPMULLD, counting, w.splat(step))
	fraction, unit := w.word(1<<fractionBits-1), w.constant(1.0/(1<<fractionBits))
	IMUL3Q(U8(w.lanes()), step, step)
	eachGroup(func() {
		point := copyOf(at)
		SHRQ(U8(fractionBits), point)
		position := w.result(VPADDD, offsets, w.result(VANDPS, fraction, w.splat(at)))
		index := w.result(VPSRLD, U8(fractionBits), position)
		share := w.result(VMULPS, unit, w.result(VCVTDQ2PS, w.result(VANDPS, fraction, position)))
		left, right := w.pick(index, wave.Idx(point, 4)), w.pick(index, wave.Idx(point, 4).Offset(4))
		VMOVUPS(w.result(VADDPS, left, w.result(VMULPS, share, w.result(VSUBPS, left, right))), out)
		ADDQ(step, at)
		advance(out.Base, int(w))
	})
}

// fill runs two vectors of a generator's 32 lanes, since one alone would wait for its own results.
func (w width) fill() {
	const rowBytes, mean = 128, 8 * 255 / 2
	out, state := pointer("out"), pointer("state")
	var words [2][4]vector
	each := func(f func(v *vector, place Mem)) {
		for half := range words {
			for row := range words[half] {
				f(&words[half][row], state.Offset(row*rowBytes+half*int(w)))
			}
		}
	}
	each(func(v *vector, place Mem) { *v = w.load(place) })
	byteOnes, ones, centre := w.word(0x01010101), w.word(0x00010001), w.word(mean)
	// draw is xoshiro128+. It returns the sums of pairs of the bytes that it gives.
	draw := func(a, b, c, d vector) vector {
		x, shifted := w.result(VPADDD, a, d), w.result(VPSLLD, U8(9), b)
		VXORPS(a, c, c)
		VXORPS(b, d, d)
		VXORPS(d, a, a)
		VXORPS(c, b, b)
		VXORPS(shifted, c, c)
		if w == avx512 {
			VPROLD(U8(11), d, d)
		} else {
			VORPS(w.result(VPSLLD, U8(11), d), w.result(VPSRLD, U8(21), d), d)
		}
		return w.result(VPMADDUBSW, byteOnes, x)
	}
	eachGroup(func() {
		for half, x := range words {
			sum := w.result(VPMADDWD, ones, w.result(VPADDW, draw(x[0], x[1], x[2], x[3]), draw(x[0], x[1], x[2], x[3])))
			VMOVUPS(w.result(VCVTDQ2PS, w.result(VPSUBD, centre, sum)), out.Offset(half*int(w)))
		}
		advance(out.Base, rowBytes)
	})
	each(func(v *vector, place Mem) { VMOVUPS(*v, place) })
}

// convert takes a vector of samples a group. A word of excess is not zero if its lane clipped.
func (w width) convert() {
	codes, signal, normals, converter := pointer("codes"), pointer("signal"), pointer("normals"), pointer("converter")
	field := func(i int) vector { return w.broadcast(converter.Offset(4 * i)) }
	gain, offset, low, high, shift := field(0), field(1), field(5), field(6), field(7)
	lags := []vector{field(2), field(3), field(4)}
	excess := w.result(VXORPS, gain, gain)
	eachGroup(func() {
		x := w.result(VADDPS, offset, w.result(VMULPS, signal, gain))
		for i, lag := range lags {
			VADDPS(w.result(VMULPS, normals.Offset(4*(4-2*i)), lag), x, x)
		}
		level := w.result(VMINPS, high, w.result(VMAXPS, low, x))
		VORPS(w.result(VXORPS, x, level), excess, excess)
		w.narrow(w.result(VPSLLVD, shift, w.result(VCVTPS2DQ, level)), codes)
		advance(codes.Base, int(w)/2)
		advance(signal.Base, int(w))
		advance(normals.Base, int(w))
	})
	VMOVUPS(excess, pointer("excess"))
}

func pointer(name string) Mem { return Mem{Base: argument(name)} }

// eachGroup runs body as often as the parameter groups says, which is at least once.
func eachGroup(body func()) { repeat("group", argument("groups"), body) }

// lanes returns the words in a vector.
func (w width) lanes() int { return int(w) / 4 }

func (w width) broadcast(from Mem) vector { return w.result(VBROADCASTSS, from) }

// hold keeps a constant in a register where there are enough of them.
func (w width) hold(from Mem) Op {
	if w == avx512 {
		return w.load(from)
	}
	return from
}

// repeated returns a vector with the same 16 bytes throughout.
func (w width) repeated(from Mem) vector {
	v := w.vector()
	if w == avx512 {
		VBROADCASTI32X4(from, v)
	} else {
		VBROADCASTI128(from, v)
	}
	return v
}

func (w width) splat(scalar reg.Register) vector {
	v := XMM()
	VMOVQ(scalar, v)
	return w.result(VPBROADCASTD, v)
}

// pick takes, for each index, a word of two vectors' worth of memory.
func (w width) pick(index vector, from Mem) vector {
	if w == avx512 {
		v := w.load(from)
		VPERMT2PS(from.Offset(int(w)), index, v)
		return v
	}
	v := YMM()
	upper := w.result(VPSLLD, U8(28), index)
	VBLENDVPS(upper, w.result(VPERMPS, from.Offset(int(w)), index), w.result(VPERMPS, from, index), v)
	return v
}

// narrow stores the words of v as int16, with saturation.
func (w width) narrow(v vector, to Mem) {
	if w == avx512 {
		VPMOVSDW(v, to)
		return
	}
	upper := XMM()
	VEXTRACTI128(U8(1), v, upper)
	VPACKSSDW(upper, v.AsX(), upper)
	VMOVDQU(upper, to)
}
