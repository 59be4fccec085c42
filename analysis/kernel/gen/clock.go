package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The layout of an align.stretch, in bytes.
const stretchFrom, stretchFirst, stretchStep, stretchLevel, stretchBytes = 0, 4, 8, 12, 16

// clockKernels are those of package align, whose Go twins say what they compute.
// The first two take a CPU cycle a group and four samples at a time, so they gain nothing from wider vectors.
func clockKernels() {
	open("misfit", "rest, samples, table *float32, stretches *int32, sums *[2][4]float32, groups int")
	misfit()
	open("interpolate", "row, rest *float32, marks *float64, stretches *int32, "+
		"phases *[4]float64, terms *[3][4]float32, groups int")
	interpolateCycles()
	elementwise("round", "dst []int16, src []float32", 4, func(l loop) func() {
		dst, src := l.slice("dst", 2), l.floats("src")
		return func() { l.narrow(l.result(VCVTPS2DQ, src), dst) }
	})
}

// quarter returns the result of an instruction in a new vector of 16 bytes.
func quarter(instruction func(...Op), sources ...Op) vector {
	v := XMM()
	instruction(append(sources, v)...)
	return v
}

func misfit() {
	const phaseBits, entries, entryShift = 16, 2048, 5
	rest, samples, table, here := pointer("rest"), pointer("samples"), pointer("table"), pointer("stretches")
	next, sums := here.Offset(stretchBytes), avx2.zeros(2)
	one, unit := avx2.quad(uint64(math.Float32bits(1))), avx2.constant(1.0/(1<<phaseBits)).AsX()
	lane := quarter(VPMOVZXBD, avx2.word(0x03020100).AsX())
	eachGroup(func() {
		levels := YMM()
		VBLENDPS(U8(0x22), avx2.broadcast(here.Offset(stretchLevel)), one, levels)
		VBLENDPS(U8(0x44), avx2.broadcast(next.Offset(stretchLevel)), levels, levels)
		step := quarter(VMULPS, unit, quarter(VCVTDQ2PS, quarter(VPBROADCASTD, here.Offset(stretchStep))))
		n, left, at := GP64(), GP32(), GP32()
		MOVL(here.Offset(stretchFrom), n.As32())
		MOVL(here.Offset(stretchFirst), at)
		Label("four")
		var products [4]vector
		for i := range products {
			entry := GP64()
			MOVL(at, entry.As32())
			SHRL(U8(phaseBits-entryShift), entry.As32())
			ANDL(U32((entries-1)<<entryShift), entry.As32())
			products[i] = avx2.result(VMULPS, table.Idx(entry, 1), levels)
			ADDL(here.Offset(stretchStep), at)
		}
		both, slope, count := YMM(), XMM(), XMM() // the terms, and above them the slopes
		VHADDPS(products[1], products[0], products[0])
		VHADDPS(products[3], products[2], products[2])
		VHADDPS(products[2], products[0], both)
		VEXTRACTF128(U8(1), both, slope)
		residue := quarter(VSUBPS, both.AsX(), quarter(VMOVUPS, samples.Idx(n, 4)))
		VMOVUPS(residue, rest.Idx(n, 4))
		MOVL(next.Offset(stretchFrom), left)
		SUBL(n.As32(), left)
		VMOVD(left, count)
		VANDPS(quarter(VPCMPGTD, lane, quarter(VPBROADCASTD, count)), quarter(VMULPS, step, slope), slope)
		VFMADD231PS(slope, residue, sums[0].AsX())
		VFMADD231PS(slope, slope, sums[1].AsX())
		ADDQ(U8(4), n)
		CMPL(left, U8(4))
		JG(LabelRef("four"))
		advance(here.Base, stretchBytes)
	})
	out := pointer("sums")
	VMOVUPS(sums[0].AsX(), out)
	VMOVUPS(sums[1].AsX(), out.Offset(16))
	finish()
}

func interpolateCycles() {
	row, rest, marks, here := pointer("row"), pointer("rest"), pointer("marks"), pointer("stretches")
	phases, terms := avx2.load(pointer("phases")), pointer("terms")
	// pairs loads the two values at each of two indices.
	pairs := func(both reg.GPVirtual) vector {
		low, v := GP64(), XMM()
		MOVL(both.As32(), low.As32())
		SHRQ(U8(32), both)
		VMOVQ(rest.Idx(low, 4), v)
		VMOVHPS(rest.Idx(both, 4), v, v)
		return v
	}
	eachGroup(func() {
		at := avx2.result(VBROADCASTSD, marks)
		VFMADD231PD(phases, avx2.result(VSUBPD, at, avx2.result(VBROADCASTSD, marks.Offset(8))), at)
		index, first, second := quarter(VCVTTPD2DQY, at), GP64(), GP64()
		share := quarter(VCVTPD2PSY, avx2.result(VSUBPD, avx2.result(VCVTDQ2PD, index), at))
		VMOVQ(index, first)
		VPEXTRQ(U8(1), index, second)
		a, b := pairs(first), pairs(second)
		sum := quarter(VSHUFPS, U8(0x88), b, a)
		VFMADD231PS(share, quarter(VSUBPS, sum, quarter(VSHUFPS, U8(0xDD), b, a)), sum)
		VFMADD231PS(terms.Offset(16), quarter(VBROADCASTSS, here.Offset(stretchLevel)), sum)
		VFMADD231PS(terms.Offset(32), quarter(VBROADCASTSS, here.Offset(stretchBytes+stretchLevel)), sum)
		VMOVUPS(quarter(VADDPS, terms, sum), row)
		advance(row.Base, 16)
		advance(marks.Base, 8)
		advance(here.Base, stretchBytes)
	})
	finish()
}
