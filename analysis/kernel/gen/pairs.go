package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	side     = 48
	panelRow = 4 * side
)

func pairKernels() {
	kernel("standardize", "values, squares *[48]float32, "+table+", mean, scale *[48]float64",
		func(w width) { eachKind(int16s, float64s, w.standardize) })
	kernel("addPairs", "sums, a, b *[48]float32, order *uint32, steps *[3]uint32, count int", addPairs)
	elementwise("drain", "dst []float64, src []float32", 8, func(l loop) func() {
		dst, src, zero := l.slice("dst", 8), l.floats("src"), l.zeros(1)[0]
		return func() {
			addTo(VADDPD, l.result(VCVTPS2PD, src), dst)
			VMOVUPS(l.half(zero), src)
		}
	})
}

func (w width) standardize(e element) {
	values, squares, mean, scale := argument("values"), argument("squares"), argument("mean"), argument("scale")
	strided(side*e.bytes(), func(src reg.Register) {
		for _, offset := range w.offsets(8 * side) {
			v := w.reals(at(src, offset/8*e.bytes()), e)
			VSUBPD(at(mean, offset), v, v)
			VMULPD(at(scale, offset), v, v)
			z := w.half(v)
			if w == avx512 {
				VCVTPD2PS(v, z)
			} else {
				VCVTPD2PSY(v, z)
			}
			VMOVUPS(z, at(values, offset/2))
			VMULPS(z, z, z)
			VMOVUPS(z, at(squares, offset/2))
		}
		advance(values, panelRow)
		advance(squares, panelRow)
	})
}

// addPairs keeps three vectors of products for each of several samples of a in registers, for the whole walk.
func addPairs(w width) {
	const across, ahead = 3, 16 // Walk pads for the rows that are fetched ahead
	down := w.registers() / 4
	for column := 0; column < panelRow; column += across * int(w) {
		sums, a, b := argument("sums"), argument("a"), argument("b")
		repeat("rows", number(side/down), func() {
			order, steps, totals := argument("order"), argument("steps"), w.zeros(down*across)
			repeat("step", argument("count"), func() {
				traces, to, flush := GP64(), GP64(), label("flush")
				MOVLQZX(at(steps, 0), traces)
				TESTQ(traces, traces)
				JZ(LabelRef(flush))
				repeat("trace", traces, func() {
					row, later := GP64(), GP64()
					MOVLQZX(at(order, 0), row)
					MOVLQZX(at(order, 4*ahead), later)
					PREFETCHT0(at(a, 0).Idx(later, 1))
					for offset := 0; offset < across*int(w); offset += line {
						PREFETCHT0(at(b, column+offset).Idx(later, 1))
					}
					right := w.loads(at(b, column).Idx(row, 1), across*int(w))
					for i := range down {
						left := w.result(VBROADCASTSS, at(a, 4*i).Idx(row, 1))
						for j, v := range right {
							VFMADD231PS(left, v, totals[i*across+j])
						}
					}
					advance(order, 4)
				})
				Label(flush)
				MOVLQZX(at(steps, 4), to)
				ADDQ(sums, to)
				weight := w.result(VBROADCASTSS, at(steps, 8))
				for i, total := range totals {
					cell := at(to, i/across*panelRow+column+i%across*int(w))
					v := w.load(cell)
					VFMADD231PS(weight, total, v)
					VMOVUPS(v, cell)
				}
				advance(steps, 12)
			})
			advance(sums, down*panelRow)
			advance(a, 4*down)
		})
	}
}
