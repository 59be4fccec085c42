// Align writes the assembly behind strip.go and warp.go of package kernel.
package main

import (
	asm "github.com/mmcloughlin/avo/build"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A stack is 256 strips of 16 floats: two vectors each.
const (
	vectorBytes = 32
	stripBytes  = 64
	stackBytes  = 256 * stripBytes
)

func main() {
	asm.ConstraintExpr("!purego")
	stackSums()
	walshPass()
	stackPeaks()
	stackDot()
	stripMoments()
	tables()
	centre()
	warpRow()
	asm.Generate()
}

func function(name, signature string) {
	asm.TEXT(name, asm.NOSPLIT, signature)
	asm.Pragma("noescape")
}

func param(name string) reg.Register { return asm.Load(asm.Param(name), asm.GP64()) }

func at(base reg.Register, offset int) op.Mem { return op.Mem{Base: base, Disp: offset} }

func load(m op.Mem) reg.VecVirtual {
	v := asm.YMM()
	asm.VMOVUPS(m, v)
	return v
}

func broadcast(m op.Mem) reg.VecVirtual {
	v := asm.YMM()
	asm.VBROADCASTSS(m, v)
	return v
}

func zero() reg.VecVirtual {
	v := asm.YMM()
	asm.VXORPS(v, v, v)
	return v
}

func advance(r reg.Register, bytes int) { asm.ADDQ(op.U32(bytes), r) }

// repeat runs body n times, for n of at least 1.
func repeat(label string, n reg.Register, body func()) {
	asm.Label(label)
	body()
	asm.DECQ(n)
	asm.JNZ(op.LabelRef(label))
}

func constant(n int) reg.Register {
	r := asm.GP64()
	asm.MOVQ(op.U32(n), r)
	return r
}

func finish() {
	asm.VZEROUPPER()
	asm.RET()
}

func stackSums() {
	function("stackSumsAVX2", "func(sums, strips *float32, class *byte, n int)")
	sums, strips, class := param("sums"), param("strips"), param("class")
	repeat("strip", param("n"), func() {
		row := asm.GP64()
		asm.MOVBQZX(at(class, 0), row)
		asm.SHLQ(op.U8(6), row)
		for half := 0; half < stripBytes; half += vectorBytes {
			sum := op.Mem{Base: sums, Index: row, Scale: 1, Disp: half}
			v := load(at(strips, half))
			asm.VADDPS(sum, v, v)
			asm.VMOVUPS(v, sum)
		}
		advance(strips, stripBytes)
		asm.INCQ(class)
	})
	finish()
}

// butterflies transforms the vectors among themselves.
func butterflies(v []reg.VecVirtual) {
	for span := 1; span < len(v); span *= 2 {
		for i := range v {
			if i&span == 0 {
				difference := asm.YMM()
				asm.VSUBPS(v[i+span], v[i], difference)
				asm.VADDPS(v[i+span], v[i], v[i])
				v[i+span] = difference
			}
		}
	}
}

// walshPass does the eight stages in three passes, of radix 8, 8 and 4.
func walshPass() {
	function("stackWalshAVX2", "func(dst, src, scale *float32)")
	dst, src, scale := param("dst"), param("src"), param("scale")
	p := asm.GP64()
	asm.MOVQ(dst, p)
	repeat("first", constant(32), func() {
		for half := 0; half < stripBytes; half += vectorBytes {
			v := make([]reg.VecVirtual, 8)
			for i := range v {
				v[i] = broadcast(at(scale, 4*i))
				asm.VMULPS(at(src, i*stripBytes+half), v[i], v[i])
			}
			butterflies(v)
			for i := range v {
				asm.VMOVUPS(v[i], at(p, i*stripBytes+half))
			}
		}
		advance(src, 8*stripBytes)
		advance(p, 8*stripBytes)
		advance(scale, 8*4)
	})
	inPlace := func(label string, radix, stride int) {
		repeat(label, constant(stride/vectorBytes), func() {
			v := make([]reg.VecVirtual, radix)
			for i := range v {
				v[i] = load(at(p, i*stride))
			}
			butterflies(v)
			for i := range v {
				asm.VMOVUPS(v[i], at(p, i*stride))
			}
			advance(p, vectorBytes)
		})
	}
	asm.MOVQ(dst, p)
	repeat("quarter", constant(4), func() {
		inPlace("second", 8, 8*stripBytes)
		advance(p, stackBytes/4-8*stripBytes)
	})
	asm.MOVQ(dst, p)
	inPlace("third", 4, stackBytes/4)
	finish()
}

func stackPeaks() {
	function("stackPeaksAVX2", "func(peak, src, total, shift, scale *float32)")
	src, total, shift, scale := param("src"), param("total"), param("shift"), param("scale")
	totals := []reg.VecVirtual{load(at(total, 0)), load(at(total, vectorBytes))}
	peaks := []reg.VecVirtual{zero(), zero()}
	repeat("row", constant(256), func() {
		by, factor := broadcast(at(shift, 0)), broadcast(at(scale, 0))
		for half := range peaks {
			v := load(at(src, half*vectorBytes))
			asm.VFNMADD231PS(by, totals[half], v)
			asm.VMULPS(v, v, v)
			asm.VMULPS(factor, v, v)
			asm.VMAXPS(v, peaks[half], peaks[half])
		}
		advance(src, stripBytes)
		advance(shift, 4)
		advance(scale, 4)
	})
	peak := param("peak")
	for half, v := range peaks {
		asm.VMOVUPS(v, at(peak, half*vectorBytes))
	}
	finish()
}

func stackDot() {
	function("stackDotAVX2", "func(dst, src, weights *float32)")
	src, weights := param("src"), param("weights")
	const rows = 4 // at a time, to hide the latency of the sums
	sums := make([]reg.VecVirtual, 2*rows)
	for i := range sums {
		sums[i] = zero()
	}
	repeat("rows", constant(256/rows), func() {
		for row := range rows {
			weight := broadcast(at(weights, 4*row))
			for i := 2 * row; i < 2*row+2; i++ {
				asm.VFMADD231PS(at(src, i*vectorBytes), weight, sums[i])
			}
		}
		advance(src, rows*stripBytes)
		advance(weights, rows*4)
	})
	dst := param("dst")
	for half := range 2 {
		for row := 1; row < rows; row++ {
			asm.VADDPS(sums[2*row+half], sums[half], sums[half])
		}
		asm.VMOVUPS(sums[half], at(dst, half*vectorBytes))
	}
	finish()
}

func stripMoments() {
	function("stripMomentsAVX2", "func(sum, squares, strips *float32, n int)")
	strips := param("strips")
	sums, squares := []reg.VecVirtual{zero(), zero()}, []reg.VecVirtual{zero(), zero()}
	repeat("strip", param("n"), func() {
		for half := range sums {
			v := load(at(strips, half*vectorBytes))
			asm.VADDPS(v, sums[half], sums[half])
			asm.VFMADD231PS(v, v, squares[half])
		}
		advance(strips, stripBytes)
	})
	for half := range sums {
		asm.VMOVUPS(sums[half], at(param("sum"), half*vectorBytes))
		asm.VMOVUPS(squares[half], at(param("squares"), half*vectorBytes))
	}
	finish()
}

func scalar(name string) reg.VecVirtual {
	v := asm.YMM()
	asm.VBROADCASTSS(asm.Load(asm.Param(name), asm.XMM()), v)
	return v
}

// tables writes the functions on 256 floats.
func tables() {
	update := func(change func(v reg.VecVirtual, offset int), sources ...reg.Register) {
		dst := param("dst")
		repeat("vectors", constant(8), func() {
			for offset := 0; offset < 4*vectorBytes; offset += vectorBytes {
				v := load(at(dst, offset))
				change(v, offset)
				asm.VMOVUPS(v, at(dst, offset))
			}
			for _, r := range append(sources, dst) {
				advance(r, 4*vectorBytes)
			}
		})
		finish()
	}
	function("addScaledTableAVX2", "func(dst, src *float32, scale float32)")
	src, scale := param("src"), scalar("scale")
	update(func(v reg.VecVirtual, offset int) { asm.VFMADD231PS(at(src, offset), scale, v) }, src)

	function("addTableProductAVX2", "func(dst, a, b *float32)")
	a, b := param("a"), param("b")
	update(func(v reg.VecVirtual, offset int) { asm.VFMADD231PS(at(a, offset), load(at(b, offset)), v) }, a, b)

	function("raiseTablePeaksAVX2", "func(dst, a, b *float32, shift, scale float32)")
	a, b = param("a"), param("b")
	shift, scale := scalar("shift"), scalar("scale")
	update(func(v reg.VecVirtual, offset int) {
		d := load(at(a, offset))
		asm.VFNMADD231PS(at(b, offset), shift, d)
		asm.VMULPS(d, d, d)
		asm.VMULPS(scale, d, d)
		asm.VMAXPS(d, v, v)
	}, a, b)
}

func centre() {
	function("centreCodesAVX2", "func(dst *float32, codes *int16, mean *float32, vectors int)")
	dst, codes, mean := param("dst"), param("codes"), param("mean")
	repeat("vector", param("vectors"), func() {
		v := asm.YMM()
		asm.VPMOVSXWD(at(codes, 0), v)
		asm.VCVTDQ2PS(v, v)
		asm.VSUBPS(at(mean, 0), v, v)
		asm.VMOVUPS(v, at(dst, 0))
		advance(dst, vectorBytes)
		advance(codes, vectorBytes/2)
		advance(mean, vectorBytes)
	})
	finish()
}

// warpRow follows warpRowGo. Step points at a WarpStep, and stride is in bytes.
func warpRow() {
	function("warpRowAVX2", "func(dst, previous, reference, step *float32, stride, vectors int)")
	const features, skips = 4, 4
	dst, previous, step, stride := param("dst"), param("previous"), param("step"), param("stride")
	planes := []reg.Register{param("reference")}
	for len(planes) < features+1 {
		next := asm.GP64()
		asm.LEAQ(op.Mem{Base: planes[len(planes)-1], Index: stride, Scale: 2}, next)
		planes = append(planes, next)
	}
	second := func(plane reg.Register) op.Mem { return op.Mem{Base: plane, Index: stride, Scale: 1} }
	var frame []reg.VecVirtual
	for f := range features {
		frame = append(frame, broadcast(at(step, 4*f)))
	}
	insert, skip, limit := broadcast(at(step, 16)), broadcast(at(step, 20)), broadcast(at(step, 24))
	repeat("vector", param("vectors"), func() {
		cost := zero()
		for f, x := range frame {
			d := load(second(planes[f]))
			asm.VFMSUB231PS(at(planes[f], 0), x, d)
			asm.VFMADD231PS(d, d, cost)
		}
		asm.VMINPS(limit, cost, cost)
		asm.VADDPS(at(planes[features], 0), cost, cost)
		best := load(at(previous, 0))
		for k := 1; k <= skips; k++ {
			asm.VADDPS(skip, best, best)
			asm.VMINPS(at(previous, 4*k), best, best)
		}
		asm.VADDPS(cost, best, best)
		stay := load(at(previous, 4*(skips+1)))
		asm.VADDPS(second(planes[features]), stay, stay)
		asm.VADDPS(insert, stay, stay)
		asm.VMINPS(stay, best, best)
		asm.VMOVUPS(best, at(dst, 0))
		for _, r := range append([]reg.Register{dst, previous}, planes...) {
			advance(r, vectorBytes)
		}
	})
	finish()
}
