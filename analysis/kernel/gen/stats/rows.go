package main

import (
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// packValues and addValueClasses are pack, addSquares and addClasses for real samples.
func packValues() {
	function("packValuesAVX2", "dst *[64]float64, src *float64, rows, stride int, origin, squares *[64]float64")
	dst, src, rows, stride := argument("dst"), argument("src"), argument("rows"), argument("stride")
	origin, squares, ahead := argument("origin"), argument("squares"), build.GP64()
	build.SHLQ(operand.U8(3), stride)
	build.IMUL3Q(operand.U8(6), stride, ahead)
	repeat("row", rows, func() {
		for offset := 0; offset <= realRow; offset += line {
			build.PREFETCHT0(operand.Mem{Base: src, Index: ahead, Scale: 1, Disp: offset})
		}
		for offset := 0; offset < realRow; offset += vector {
			v := load(at(src, offset))
			build.VSUBPD(at(origin, offset), v, v)
			build.VMOVDQU(v, at(dst, offset))
			build.VFMADD213PD(at(squares, offset), v, v)
			build.VMOVDQU(v, at(squares, offset))
		}
		build.ADDQ(stride, src)
		advance(dst, realRow)
	})
	finish()
}

func addValueClasses() {
	function("addValueClassesAVX2", "sums, rows *[64]float64, order, sizes *uint16, classes int")
	sums, rows, order, sizes, classes := argument("sums"), argument("rows"), argument("order"), argument("sizes"), argument("classes")
	repeat("class", classes, func() {
		size := build.GP64()
		build.MOVWQZX(at(sizes, 0), size)
		build.TESTQ(size, size)
		build.JZ(operand.LabelRef("next"))
		totals := make([]reg.VecVirtual, realRow/vector) // every register there is
		for i := range totals {
			totals[i] = load(at(sums, i*vector))
		}
		repeat("trace", size, func() {
			row := build.GP64()
			build.MOVWQZX(at(order, 0), row)
			build.SHLQ(operand.U8(9), row)
			build.ADDQ(rows, row)
			for i, total := range totals {
				build.VADDPD(at(row, i*vector), total, total)
			}
			advance(order, 2)
		})
		for i, total := range totals {
			build.VMOVDQU(total, at(sums, i*vector))
		}
		build.Label("next")
		advance(sizes, 2)
		advance(sums, realRow)
	})
	finish()
}

func centre() {
	function("centreAVX2", "dst *[64]float64, sums *[64]int32, counts *float64, rows int, whole, fraction *[64]float64")
	dst, sums, counts, rows := argument("dst"), argument("sums"), argument("counts"), argument("rows")
	whole, fraction := argument("whole"), argument("fraction")
	repeat("row", rows, func() {
		n := broadcast(at(counts, 0))
		for offset := 0; offset < realRow; offset += vector {
			v := build.YMM()
			build.VCVTDQ2PD(at(sums, offset/2), v)
			build.VFNMADD231PD(at(whole, offset), n, v)
			build.VFNMADD231PD(at(fraction, offset), n, v)
			build.VMOVDQU(v, at(dst, offset))
		}
		advance(counts, 8)
		advance(sums, sumsRow)
		advance(dst, realRow)
	})
	finish()
}

func weighSquares() {
	function("weighSquaresAVX2", "sum, src *[64]float64, weights *float64, rows int")
	sum := argument("sum")
	for half, label := range []string{"left", "right"} {
		src, weights, rows, totals := argument("src"), argument("weights"), argument("rows"), zeros(8)
		repeat(label, rows, func() {
			weight := broadcast(at(weights, 0))
			for i, total := range totals {
				v := load(at(src, (8*half+i)*vector))
				build.VMULPD(v, v, v)
				build.VFMADD231PD(v, weight, total)
			}
			advance(weights, 8)
			advance(src, realRow)
		})
		for i, total := range totals {
			build.VMOVDQU(total, at(sum, (8*half+i)*vector))
		}
	}
	finish()
}

// butterflies does two stages of a Walsh-Hadamard transform on four neighbouring runs of values.
func butterflies() {
	function("butterfliesAVX2", "values *float64, length int")
	length := argument("length")
	runs := [4]reg.Register{argument("values"), build.GP64(), build.GP64(), build.GP64()}
	for i := range 3 {
		build.LEAQ(operand.Mem{Base: runs[i], Index: length, Scale: 8}, runs[i+1])
	}
	build.SHRQ(operand.U8(3), length)
	repeat("line", length, func() {
		for offset := 0; offset < line; offset += vector {
			var v [4]reg.VecVirtual
			for i, run := range runs {
				v[i] = load(at(run, offset))
			}
			for _, pair := range [][2]int{{0, 1}, {2, 3}, {0, 2}, {1, 3}} {
				a, b, difference := v[pair[0]], v[pair[1]], build.YMM()
				build.VSUBPD(b, a, difference)
				build.VADDPD(b, a, a)
				v[pair[1]] = difference
			}
			for i, run := range runs {
				build.VMOVDQU(v[i], at(run, offset))
			}
		}
		for _, run := range runs {
			advance(run, line)
		}
	})
	finish()
}

func addScaledRows() {
	function("addScaledRowsAVX2", "dst, src *[64]float64, scales *float64, rows int")
	dst, src, scales, rows := argument("dst"), argument("src"), argument("scales"), argument("rows")
	repeat("row", rows, func() {
		scale := broadcast(at(scales, 0))
		for offset := 0; offset < realRow; offset += vector {
			v := load(at(dst, offset))
			build.VFMADD231PD(at(src, offset), scale, v)
			build.VMOVDQU(v, at(dst, offset))
		}
		advance(scales, 8)
		advance(src, realRow)
		advance(dst, realRow)
	})
	finish()
}

func rowPeaks() {
	function("rowPeaksAVX2", "peaks *float64, src, scale *[64]float64, rows int")
	peaks, src, scale, rows := argument("peaks"), argument("src"), argument("scale"), argument("rows")
	magnitude := constant(1<<63 - 1)
	repeat("row", rows, func() {
		peak := zeros(2)
		for i := range realRow / vector {
			v := load(at(src, i*vector))
			build.VMULPD(at(scale, i*vector), v, v)
			build.VANDPD(magnitude, v, v)
			build.VMAXPD(peak[i%2], v, peak[i%2])
		}
		build.VMAXPD(peak[0], peak[1], peak[0])
		a, b := peak[0].AsX(), peak[1].AsX()
		build.VEXTRACTF128(operand.U8(1), peak[0], b)
		build.VMAXPD(a, b, a)
		build.VPERMILPD(operand.U8(1), a, b)
		build.VMAXSD(a, b, a)
		build.VMOVSD(a, at(peaks, 0))
		advance(peaks, 8)
		advance(src, realRow)
	})
	finish()
}
