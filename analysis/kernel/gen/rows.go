package main

import (
	"math/bits"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func rowKernels() {
	const rest = "counts *float64, rows int, whole, fraction *[64]float64"
	const centred = ", origin, squares *[64]float64"
	kernel("packValues", "dst *[64]float64, "+table+centred, func(w width) {
		eachKind(float32s, float64s, func(e element) { w.packReals(e, float64s) })
	})
	kernel("packFloats", "dst *[64]float32, "+table+centred, func(w width) { w.packReals(float32s, float32s) })
	kernel("addValueClasses", "sums, rows *[64]float64, "+sorted, addValueClasses)
	kernel("addFloatClasses", "sums *[64]float64, rows *[64]float32, "+sorted+", origin *[64]float64", addFloatClasses)
	kernel("weighValueClasses", "sum, rows *[64]float64, "+sorted+", "+weighing,
		func(w width) { w.weighReals(float64s) })
	kernel("weighFloatClasses", "sum *[64]float64, rows *[64]float32, "+sorted+", "+weighing,
		func(w width) { w.weighReals(float32s) })
	kernel("centre", "dst *[64]float64, sums *[64]int32, "+rest, func(w width) { centre(w, int32s) })
	kernel("centreValues", "dst, sums *[64]float64, "+rest, func(w width) { centre(w, float64s) })
	kernel("weighSquares", "sum, src *[64]float64, weights *float64, rows int", weighSquares)
	kernel("mulAddRow", "sum, a, b *[64]float64", mulAddRow)
	kernel("butterflies", "values *[64]float64, step int", walshStages)
	kernel("addScaledRows", "dst, src *[64]float64, scales *float64, rows int", addScaledRows)
	kernel("rowPeaks", "peaks *float64, src, scale *[64]float64, rows int", rowPeaks)
}

// operands returns the vectors of a row: in registers if there are plenty, and else where they lie.
func (w width) operands(row reg.Register) (operands []Op) {
	for _, offset := range w.offsets(realRow) {
		if w == avx512 {
			operands = append(operands, w.load(at(row, offset)))
		} else {
			operands = append(operands, at(row, offset))
		}
	}
	return operands
}

// putBack stores those of a row's operands that are in registers.
func (w width) putBack(operands []Op, row reg.Register) {
	for i, v := range operands {
		if IsRegister(v) {
			VMOVUPS(v, at(row, i*int(w)))
		}
	}
}

// packReals stores float64 as distances from the origin, and float32 as they are.
func (w width) packReals(from, to element) {
	dst, origin, total := argument("dst"), w.operands(argument("origin")), argument("squares")
	squares := w.operands(total)
	strided(tile*from.bytes(), func(src reg.Register) {
		for i, offset := range w.offsets(realRow) {
			v := w.reals(at(src, offset/8*from.bytes()), from)
			VSUBPD(origin[i], v, v)
			if to == float64s {
				VMOVUPS(v, at(dst, offset))
			} else if offset < 4*tile {
				VMOVUPS(w.load(at(src, offset)), at(dst, offset))
			}
			VFMADD213PD(squares[i], v, v)
			VMOVUPS(v, squares[i])
		}
		advance(dst, tile*to.bytes())
	})
	w.putBack(squares, total)
}

// eachRealRun is eachRun for rows of reals, eight vectors of float64 at a time. Use is told where in a row those lie.
func (w width) eachRealRun(e element, use func(totals []vector, run Mem, offset int)) {
	for offset := 0; offset < realRow; offset += 8 * int(w) {
		add := func(totals []vector, row Mem) {
			for i, total := range totals {
				VADDPD(row.Offset(offset+i*int(w)), total, total)
			}
		}
		if e == float32s {
			one := w.quad(0x3ff << 52)
			add = func(totals []vector, row Mem) {
				for i, total := range totals { // the adders are busy converting
					VFMADD231PD(one, w.reals(row.Offset((offset+i*int(w))/2), e), total)
				}
			}
		}
		shift := U8(bits.TrailingZeros(uint(tile * e.bytes())))
		w.eachRun(shift, 8, add, func(totals []vector, run Mem) { use(totals, run, offset) })
	}
}

func addValueClasses(w width) {
	sums := argument("sums")
	w.eachRealRun(float64s, func(totals []vector, run Mem, offset int) {
		w.addRun(VADDPD, totals, run, sums, 9, offset)
	})
}

func addFloatClasses(w width) {
	sums, origin := argument("sums"), argument("origin")
	w.eachRealRun(float32s, func(totals []vector, run Mem, offset int) {
		n := w.result(VPBROADCASTW, run.Offset(runSize))
		VPSRLD(U8(16), n, n)
		VCVTDQ2PD(w.half(n), n)
		for i, total := range totals {
			VFNMADD231PD(at(origin, offset+i*int(w)), n, total)
		}
		w.addRun(VADDPD, totals, run, sums, 9, offset)
	})
}

func (w width) weighReals(e element) {
	start, done := w.weigher()
	w.eachRealRun(e, func(totals []vector, run Mem, offset int) {
		weigh := start(run)
		for i, total := range totals {
			weigh(total, offset+i*int(w))
		}
	})
	done()
}

func centre(w width, e element) {
	dst, sums, counts := argument("dst"), argument("sums"), argument("counts")
	whole, fraction := w.operands(argument("whole")), w.operands(argument("fraction"))
	repeat("row", argument("rows"), func() {
		n := w.result(VBROADCASTSD, at(counts, 0))
		for i, offset := range w.offsets(realRow) {
			v := w.reals(at(sums, offset/8*e.bytes()), e)
			VFNMADD231PD(whole[i], n, v)
			VFNMADD231PD(fraction[i], n, v)
			VMOVUPS(v, at(dst, offset))
		}
		advance(counts, 8)
		advance(sums, tile*e.bytes())
		advance(dst, realRow)
	})
}

func weighSquares(w width) {
	for first := 0; first < realRow; first += 8 * int(w) {
		src, weights, totals := argument("src"), argument("weights"), w.zeros(8)
		repeat("row", argument("rows"), func() {
			weight := w.result(VBROADCASTSD, at(weights, 0))
			for i, total := range totals {
				v := w.load(at(src, first+i*int(w)))
				VMULPD(v, v, v)
				VFMADD231PD(v, weight, total)
			}
			advance(weights, 8)
			advance(src, realRow)
		})
		w.stores(totals, at(argument("sum"), first))
	}
}

func mulAddRow(w width) {
	sum, a, b := argument("sum"), argument("a"), argument("b")
	for _, offset := range w.offsets(realRow) {
		addTo(VADDPD, w.result(VMULPD, at(a, offset), w.load(at(b, offset))), at(sum, offset))
	}
}

// walshStages does two stages of a Walsh-Hadamard transform on four neighbouring runs of step rows.
func walshStages(w width) {
	bytes := stride("step", 9)
	runs := []reg.Register{argument("values"), GP64(), GP64(), GP64()}
	for i := range 3 {
		LEAQ(Mem{Base: runs[i], Index: bytes, Scale: 1}, runs[i+1])
	}
	SHRQ(U8(7), bytes)
	repeat("lines", bytes, func() {
		for _, offset := range w.offsets(2 * line) {
			v := make([]vector, len(runs))
			for i, run := range runs {
				v[i] = w.load(at(run, offset))
			}
			w.butterflies(v, VADDPD, VSUBPD)
			for i, run := range runs {
				VMOVUPS(v[i], at(run, offset))
			}
		}
		for _, run := range runs {
			advance(run, 2*line)
		}
	})
}

func addScaledRows(w width) {
	dst, src, scales := argument("dst"), argument("src"), argument("scales")
	repeat("row", argument("rows"), func() {
		scale := w.result(VBROADCASTSD, at(scales, 0))
		for _, offset := range w.offsets(realRow) {
			v := w.load(at(dst, offset))
			VFMADD231PD(at(src, offset), scale, v)
			VMOVUPS(v, at(dst, offset))
		}
		advance(scales, 8)
		advance(src, realRow)
		advance(dst, realRow)
	})
}

func rowPeaks(w width) {
	peaks, src, scale, magnitude := argument("peaks"), argument("src"), w.operands(argument("scale")), w.quad(1<<63-1)
	repeat("row", argument("rows"), func() {
		peak := w.zeros(2)
		for i, offset := range w.offsets(realRow) {
			v := w.load(at(src, offset))
			VMULPD(scale[i], v, v)
			VANDPD(magnitude, v, v)
			VMAXPD(peak[i%2], v, peak[i%2])
		}
		a, b := peak[0], peak[1]
		VMAXPD(b, a, a)
		if w == avx512 {
			VEXTRACTF64X4(U8(1), a, b.AsY())
			VMAXPD(b.AsY(), a.AsY(), a.AsY())
		}
		VEXTRACTF128(U8(1), a.AsY(), b.AsX())
		VMAXPD(b.AsX(), a.AsX(), a.AsX())
		VPERMILPD(U8(1), a.AsX(), b.AsX())
		VMAXSD(b.AsX(), a.AsX(), a.AsX())
		VMOVSD(a.AsX(), at(peaks, 0))
		advance(peaks, 8)
		advance(src, realRow)
	})
}
