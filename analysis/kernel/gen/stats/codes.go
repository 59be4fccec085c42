package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func pack() {
	interleave := build.GLOBL("interleaveHalves", build.RODATA|build.NOPTR)
	build.DATA(0, operand.U64(0x0b0a030209080100))
	build.DATA(8, operand.U64(0x0f0e07060d0c0504))

	function("packAVX2", "dst *[32]uint32, src *int16, rows, stride int")
	dst, src, rows, stride := argument("dst"), argument("src"), argument("rows"), argument("stride")
	build.SHLQ(operand.U8(1), stride)
	order, bias := build.YMM(), constant(0x0000800000008000)
	build.VBROADCASTI128(interleave, order)
	// No hardware prefetcher follows a stride of several pages.
	ahead := build.GP64()
	build.IMUL3Q(operand.U8(24), stride, ahead)
	repeat("row", rows, func() {
		for _, offset := range []int{0, line, packedRow - 1} {
			build.PREFETCHT0(operand.Mem{Base: src, Index: ahead, Scale: 1, Disp: offset})
		}
		for offset := 0; offset < packedRow; offset += vector {
			v := build.YMM()
			build.VPERMQ(operand.U8(0xd8), at(src, offset), v)
			build.VPSHUFB(order, v, v)
			build.VPXOR(bias, v, v)
			build.VMOVDQU(v, at(dst, offset))
		}
		build.ADDQ(stride, src)
		advance(dst, packedRow)
	})
	finish()
}

// addSquares takes two rows at a time, so that one multiply-add squares a sample of
// both. The results fill 32 bits, and are summed in 64 the way Packed sums 16 in 32.
func addSquares() {
	function("addSquaresAVX2", "sums *[64]int64, rows *[32]uint32, pairs int")
	sums, bias := argument("sums"), constant(0x8000800080008000)
	for half, label := range []string{"left", "right"} {
		rows, pairs := argument("rows"), argument("pairs")
		whole, high := zeros(4), zeros(4)
		repeat(label, pairs, func() {
			for i := range 2 {
				offset := half*line + i*vector
				a, b, lows := load(at(rows, offset)), load(at(rows, packedRow+offset)), build.YMM()
				build.VPSLLD(operand.U8(16), b, lows)
				build.VPBLENDW(operand.U8(0x55), a, lows, lows)
				build.VPXOR(bias, lows, lows)
				build.VPSRLD(operand.U8(16), a, a)
				build.VPBLENDW(operand.U8(0x55), a, b, b)
				for j, v := range []reg.VecVirtual{lows, b} {
					build.VPMADDWD(v, v, v)
					build.VPADDQ(v, whole[2*i+j], whole[2*i+j])
					build.VPSRLQ(operand.U8(32), v, v)
					build.VPADDQ(v, high[2*i+j], high[2*i+j])
				}
			}
			advance(rows, 2*packedRow)
		})
		for i, odd := range high {
			even, a, b := whole[i], build.YMM(), build.YMM()
			build.VPSLLQ(operand.U8(32), odd, a)
			build.VPSUBQ(a, even, even)
			build.VPUNPCKLQDQ(odd, even, a)
			build.VPUNPCKHQDQ(odd, even, b)
			for j, lanes := range []operand.U8{0x20, 0x31} {
				build.VPERM2I128(lanes, b, a, even)
				addTo(build.VPADDQ, even, at(sums, (8*half+2*i+j)*vector))
			}
		}
	}
	finish()
}

// addClasses sums each class in registers, so that its row in memory is written once.
func addClasses() {
	function("addClassesAVX2", "sums *[64]int32, rows *[32]uint32, order, sizes *uint16, classes int")
	sums, rows, order, sizes, classes := argument("sums"), argument("rows"), argument("order"), argument("sizes"), argument("classes")
	repeat("class", classes, func() {
		for offset := 0; offset < sumsRow; offset += line {
			build.PREFETCHT0(at(sums, 4*sumsRow+offset))
		}
		size := build.GP64()
		build.MOVWQZX(at(sizes, 0), size)
		build.TESTQ(size, size)
		build.JZ(operand.LabelRef("next"))
		bias := build.YMM()
		build.VPBROADCASTW(at(sizes, 0), bias)
		build.VPSRLD(operand.U8(16), bias, bias)
		build.VPSLLD(operand.U8(15), bias, bias)
		whole, high := zeros(4), zeros(4)
		repeat("trace", size, func() {
			row := build.GP64()
			build.MOVWQZX(at(order, 0), row)
			build.SHLQ(operand.U8(7), row)
			for i := range whole {
				v := load(operand.Mem{Base: rows, Index: row, Scale: 1, Disp: i * vector})
				build.VPADDD(v, whole[i], whole[i])
				build.VPSRAD(operand.U8(16), v, v)
				build.VPADDD(v, high[i], high[i])
			}
			advance(order, 2)
		})
		for i, low := range whole {
			carried := build.YMM()
			build.VPSLLD(operand.U8(16), high[i], carried)
			build.VPSUBD(carried, low, low)
			build.VPSUBD(bias, low, low)
			addTo(build.VPADDD, low, at(sums, 2*i*vector))
			addTo(build.VPADDD, high[i], at(sums, (2*i+1)*vector))
		}
		build.Label("next")
		advance(sizes, 2)
		advance(sums, sumsRow)
	})
	finish()
}

// addPowers walks along several traces at once, eight samples a step.
func addPowers() {
	function("addPowersAVX2", "dst *float64, src *int16, starts *int, traces, groups int")
	dst, src, groups := argument("dst"), argument("src"), argument("groups")
	repeat("group", groups, func() {
		var state [5][2]reg.VecVirtual // the origin and the four sums
		for i := range 10 {
			state[i/2][i%2] = load(at(dst, i*vector))
		}
		starts, traces := argument("starts"), argument("traces")
		repeat("trace", traces, func() {
			start := build.GP64()
			build.MOVQ(at(starts, 0), start)
			build.PREFETCHT0(operand.Mem{Base: src, Index: start, Scale: 2, Disp: 4 * line})
			for half := range 2 {
				d, square := build.YMM(), build.YMM()
				build.VPMOVSXWD(operand.Mem{Base: src, Index: start, Scale: 2, Disp: 8 * half}, d.AsX())
				build.VCVTDQ2PD(d.AsX(), d)
				build.VSUBPD(state[0][half], d, d)
				build.VMULPD(d, d, square)
				build.VADDPD(d, state[1][half], state[1][half])
				build.VADDPD(square, state[2][half], state[2][half])
				build.VFMADD231PD(square, d, state[3][half])
				build.VFMADD231PD(square, square, state[4][half])
			}
			advance(starts, 8)
		})
		for i := 2; i < 10; i++ {
			build.VMOVDQU(state[i/2][i%2], at(dst, i*vector))
		}
		advance(dst, 10*vector)
		advance(src, 16)
	})
	finish()
}
