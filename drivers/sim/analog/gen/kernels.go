package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build" //nolint:revive,staticcheck // so that it reads as assembly
	"github.com/mmcloughlin/avo/operand"
)

// The layout of a cortexm.Cycle, in bytes. The word at kindAt has the driven paths in its upper half.
const cycleBytes, kindAt, valuesAt = 44, 4, 8

// byteWeights loads the parameter nibbles, and returns an emitter of the weight of each byte of a vector.
func (s isa) byteWeights() func(x vector) vector {
	nibbles := pointer("nibbles")
	low, high, nibble := s.repeated(nibbles), s.repeated(nibbles.Offset(16)), s.constant(0x0F0F0F0F)
	return func(x vector) vector {
		return s.do(VPADDB,
			s.do(VPSHUFB, s.do(VANDPS, nibble, x), low),
			s.do(VPSHUFB, s.do(VANDPS, nibble, s.do(VPSRLW, operand.U8(4), x)), high))
	}
}

// total takes one distance a group. A lane is a turn, and charges and table point to the first of them.
// It leaves in each cycle's row the sum of all distances up to there, and then takes the differences.
func (s isa) total() {
	const tileRows, rowShift, x, y, cycle, weight, distanceBytes, readAhead = 64, 6, 0, 2, 4, 6, 8, 2048
	s.function("total", "(charges *int32, table *uint32, distances *uint16, pattern *int32, nibbles *uint8, groups int)")
	charges, table, distances, pattern := pointer("charges"), pointer("table"), pointer("distances"), pointer("pattern")
	weights, ones := s.byteWeights(), s.constant(0x01010101)
	sum, before := s.do(VXORPS, ones, ones), s.do(VXORPS, ones, ones)
	row := func(of operand.Mem, field int) operand.Mem {
		offset := GP64()
		MOVWQZX(distances.Offset(field), offset)
		SHLQ(operand.U8(rowShift), offset)
		return of.Idx(offset, 1)
	}
	repeat(func() {
		halves := s.do(VPMADDUBSW, ones, weights(s.do(VXORPS, row(table, x), s.load(row(table, y)))))
		VPADDD(s.do(VPMADDWD, s.do(VPBROADCASTW, distances.Offset(weight)), halves), sum, sum)
		VMOVUPS(sum, row(charges, cycle))
		PREFETCHT0(distances.Offset(readAhead))
		advance(distances, distanceBytes)
	})
	rows := GP64()
	MOVQ(operand.U32(tileRows), rows)
	countDown("row", rows, func() {
		own := s.do(VPSUBD, before, s.broadcast(pattern))
		VMOVUPS(charges, before)
		VMOVUPS(s.do(VPADDD, before, own), charges)
		advance(charges, 1<<rowShift)
		advance(pattern, 4)
	})
	finish()
}

// transpose takes a column of squares of 8 words by 8 a group. The strides are in bytes.
func (s isa) transpose() {
	s.function("transpose", "(dst, src *uint32, dstStride, srcStride, squares, groups int)")
	dst, src := pointer("dst"), pointer("src")
	dstStride, srcStride := Load(Param("dstStride"), GP64()), Load(Param("srcStride"), GP64())
	walk := func(from operand.Mem) operand.Mem {
		at := GP64()
		LEAQ(from, at)
		return operand.Mem{Base: at}
	}
	repeat(func() {
		from, corner := walk(src), walk(dst)
		countDown("square", Load(Param("squares"), GP64()), func() {
			var v [8]vector
			for i := range v {
				v[i] = s.load(from)
				ADDQ(srcStride, from.Base)
			}
			for range 2 { // which turns each square of 4 by 4
				for _, w := range [][]vector{v[:4], v[4:]} {
					w[0], w[1], w[2], w[3] = s.do(VUNPCKLPS, w[2], w[0]), s.do(VUNPCKHPS, w[2], w[0]),
						s.do(VUNPCKLPS, w[3], w[1]), s.do(VUNPCKHPS, w[3], w[1])
				}
			}
			to := walk(corner)
			for i := range v {
				column := s.vector()
				VPERM2F128(operand.U8(0x20+0x11*(i/4)), v[4+i%4], v[i%4], column)
				VMOVUPS(column, to)
				ADDQ(dstStride, to.Base)
			}
			advance(corner, s.bytes())
		})
		advance(src, s.bytes())
		LEAQ(dst.Idx(dstStride, 8), dst.Base)
	})
	finish()
}

// weigh takes four cycles a group. A lane is a term of a pass, and rows points to the first of them.
func (s isa) weigh() {
	s.function("weigh",
		"(charges *int32, cycles, others, rows *uint32, nibbles *uint8, pattern *[16]int32, groups int)")
	charges, cycles, others, rows := pointer("charges"), pointer("cycles"), pointer("others"), pointer("rows")
	pattern := pointer("pattern")
	row := func(i int) operand.Mem { return rows.Offset(64 * i) }
	value, other, held := s.load(row(0)), s.load(row(1)), s.load(row(6))
	hasOther, gate, holds, weight, except := row(2), s.hold(row(3)), s.hold(row(4)), s.hold(row(5)), s.hold(row(7))
	weights, ones := s.byteWeights(), s.constant(0x00010001)

	// eight picks from eight words. In a wide vector, the indices beyond them give zero.
	eight := func(index vector, from operand.Mem) vector {
		v := s.vector()
		VMOVUPS(from, v.AsY())
		return s.do(VPERMD, v, index)
	}
	// counted returns the bits that each term counts in one cycle, and brings held up to date.
	counted := func(at int) vector {
		x, y := eight(value, cycles.Offset(at+valuesAt)), eight(other, others.Offset(at))
		head := s.broadcast(cycles.Offset(at + kindAt))
		if s.wide() {
			driven, counts := K(), K()
			VPTESTMD(head, gate, driven)
			VPTESTNMD(head, except, driven, counts)
			VPTERNLOGD(operand.U8(0xF8), holds, held, y) // y | held&holds
			VMOVDQA32(x, driven, held)
			VPXORD_Z(x, y, counts, y)
			return y
		}
		zero := s.do(VXORPS, x, x)
		idle := s.do(VPCMPEQD, zero, s.do(VANDPS, gate, head))
		counts := s.do(VANDNPS, s.do(VPCMPEQD, zero, s.do(VANDPS, except, head)), idle)
		y = s.do(VORPS, s.do(VANDPS, holds, held), s.do(VANDPS, hasOther, y))
		VBLENDVPS(idle, held, x, held)
		return s.do(VANDPS, s.do(VXORPS, x, y), counts)
	}
	// terms returns the charge of each.
	terms := func(cycle int) vector {
		return s.do(VPMADDWD, ones, s.do(VPMADDUBSW, weight, weights(counted(cycle*cycleBytes))))
	}
	// pairs adds neighbouring words: in every 16 bytes, those of a and then those of b.
	pairs := func(a, b vector) vector { return s.do(VPMADDWD, ones, s.do(VPACKSSDW, b, a)) }

	repeat(func() {
		first := pairs(terms(0), terms(1))
		sums := pairs(first, pairs(terms(2), terms(3)))
		rest := YMM()
		if s.wide() {
			VEXTRACTI64X4(operand.U8(1), sums, rest)
			VPADDD(rest, sums.AsY(), sums.AsY())
			VEXTRACTI32X4(operand.U8(1), sums.AsY(), rest.AsX())
		} else {
			VEXTRACTI128(operand.U8(1), sums, rest.AsX())
		}
		VPADDD(rest.AsX(), sums.AsX(), sums.AsX())
		VPADDD(charges, sums.AsX(), sums.AsX())
		VMOVUPS(sums.AsX(), charges)
		for cycle := range 4 {
			kind := GP64()
			MOVBLZX(cycles.Offset(cycle*cycleBytes+kindAt), kind.As32())
			ANDL(operand.U8(15), kind.As32())
			MOVL(pattern.Idx(kind, 4), kind.As32())
			ADDL(kind.As32(), charges.Offset(4*cycle))
		}
		advance(charges, 16)
		advance(cycles, 4*cycleBytes)
		advance(others, 4*cycleBytes)
	})
	VMOVUPS(held, row(6))
	finish()
}

// spread takes a vector of cycles a group.
func (s isa) spread(counting operand.Mem) {
	const memory, phases = 8, 4
	s.function("spread", "(wave *float32, charges *int32, shape *float32, groups int)")
	wave, charges, shape := pointer("wave"), pointer("charges"), pointer("shape")
	gain, ripple := s.repeated(shape.Offset(4*memory)), s.repeated(shape.Offset(4*(memory+phases)))
	var cycleOf [phases]vector
	for i := range cycleOf {
		cycleOf[i] = s.do(VPADDD, s.constant(uint32(i*s.lanes/phases)), s.do(VPSRLD, operand.U8(2), s.load(counting)))
	}
	repeat(func() {
		aged := func(age int) vector {
			return s.do(VMULPS, s.broadcast(shape.Offset(4*age)), s.do(VCVTDQ2PS, charges.Offset(4*(memory-1-age))))
		}
		level := aged(0)
		for age := 1; age < memory; age++ {
			VADDPS(aged(age), level, level)
		}
		for i, index := range cycleOf {
			VMOVUPS(s.do(VADDPS, ripple, s.do(VMULPS, gain, s.do(VPERMPS, level, index))), wave.Offset(i*s.bytes()))
		}
		advance(charges, s.bytes())
		advance(wave, phases*s.bytes())
	})
	finish()
}

// interpolate takes a vector of samples a group. They must fall within two vectors of points.
func (s isa) interpolate(counting operand.Mem) {
	const fractionBits = 20
	s.function("interpolate", "(out, wave *float32, at, step uint64, groups int)")
	out, wave, at, step := pointer("out"), pointer("wave"), GP64(), GP64()
	Load(Param("at"), at)
	Load(Param("step"), step)
	offsets := s.do(VPMULLD, counting, s.splat(step))
	fraction, unit := s.constant(1<<fractionBits-1), s.constant(math.Float32bits(1.0/(1<<fractionBits)))
	IMUL3Q(operand.U8(s.lanes), step, step)
	repeat(func() {
		point := GP64()
		MOVQ(at, point)
		SHRQ(operand.U8(fractionBits), point)
		position := s.do(VPADDD, offsets, s.do(VANDPS, fraction, s.splat(at)))
		index := s.do(VPSRLD, operand.U8(fractionBits), position)
		share := s.do(VMULPS, unit, s.do(VCVTDQ2PS, s.do(VANDPS, fraction, position)))
		left, right := s.pick(index, wave.Idx(point, 4)), s.pick(index, wave.Idx(point, 4).Offset(4))
		VMOVUPS(s.do(VADDPS, left, s.do(VMULPS, share, s.do(VSUBPS, left, right))), out)
		ADDQ(step, at)
		advance(out, s.bytes())
	})
	finish()
}

// fill runs two vectors of a generator's 32 lanes, since one alone would wait for its own results.
func (s isa) fill() {
	const rowBytes, mean = 128, 8 * 255 / 2
	s.function("fill", "(out *float32, state *uint32, groups int)")
	out, state := pointer("out"), pointer("state")
	var words [2][4]vector
	each := func(f func(v *vector, place operand.Mem)) {
		for half := range words {
			for row := range words[half] {
				f(&words[half][row], state.Offset(row*rowBytes+half*s.bytes()))
			}
		}
	}
	each(func(v *vector, place operand.Mem) { *v = s.load(place) })
	byteOnes, ones, centre := s.constant(0x01010101), s.constant(0x00010001), s.constant(mean)
	// draw is xoshiro128+. It returns the sums of pairs of the bytes that it gives.
	draw := func(a, b, c, d vector) vector {
		x, shifted := s.do(VPADDD, a, d), s.do(VPSLLD, operand.U8(9), b)
		VXORPS(a, c, c)
		VXORPS(b, d, d)
		VXORPS(d, a, a)
		VXORPS(c, b, b)
		VXORPS(shifted, c, c)
		if s.wide() {
			VPROLD(operand.U8(11), d, d)
		} else {
			VORPS(s.do(VPSLLD, operand.U8(11), d), s.do(VPSRLD, operand.U8(21), d), d)
		}
		return s.do(VPMADDUBSW, byteOnes, x)
	}
	repeat(func() {
		for half, w := range words {
			sum := s.do(VPMADDWD, ones, s.do(VPADDW, draw(w[0], w[1], w[2], w[3]), draw(w[0], w[1], w[2], w[3])))
			VMOVUPS(s.do(VCVTDQ2PS, s.do(VPSUBD, centre, sum)), out.Offset(half*s.bytes()))
		}
		advance(out, rowBytes)
	})
	each(func(v *vector, place operand.Mem) { VMOVUPS(*v, place) })
	finish()
}

// convert takes a vector of samples a group. A word of excess is not zero if its lane clipped.
func (s isa) convert() {
	s.function("convert", "(codes *int16, signal, normals, converter *float32, excess *[16]uint32, groups int)")
	codes, signal, normals, converter := pointer("codes"), pointer("signal"), pointer("normals"), pointer("converter")
	field := func(i int) vector { return s.broadcast(converter.Offset(4 * i)) }
	gain, offset, low, high, shift := field(0), field(1), field(5), field(6), field(7)
	lags := []vector{field(2), field(3), field(4)}
	excess := s.do(VXORPS, gain, gain)
	repeat(func() {
		x := s.do(VADDPS, offset, s.do(VMULPS, signal, gain))
		for i, lag := range lags {
			VADDPS(s.do(VMULPS, normals.Offset(4*(4-2*i)), lag), x, x)
		}
		level := s.do(VMINPS, high, s.do(VMAXPS, low, x))
		VORPS(s.do(VXORPS, x, level), excess, excess)
		code := s.do(VPSLLVD, shift, s.do(VCVTPS2DQ, level))
		if s.wide() {
			VPMOVDW(code, codes)
		} else {
			upper := XMM()
			VEXTRACTI128(operand.U8(1), code, upper)
			VPACKSSDW(upper, code.AsX(), upper)
			VMOVDQU(upper, codes)
		}
		advance(codes, s.bytes()/2)
		advance(signal, s.bytes())
		advance(normals, s.bytes())
	})
	VMOVUPS(excess, pointer("excess"))
	finish()
}
