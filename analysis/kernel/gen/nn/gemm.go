package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// panel writes the product of an m x k matrix and a k x 16 one. Six rows at a
// time keep twelve of the sixteen registers accumulating. The edge variant
// touches only the columns whose mask is set.
func panel(name string, edge bool) {
	TEXT(name, NOSPLIT, "func(c, a, b *float32, m, k, cRow, aRow, aCol, bRow int, add bool, mask *int32)")
	Pragma("noescape")
	c, a, m := Load(Param("c"), GP64()), Load(Param("a"), GP64()), Load(Param("m"), GP64())
	cRow, aRow, aCol, bRow := stride("cRow"), stride("aRow"), stride("aCol"), stride("bRow")
	mask, lanes := Mem{Base: Load(Param("mask"), GP64())}, YMM()
	load := func(row reg.Register, half int, to reg.VecVirtual) {
		if !edge {
			VMOVUPS(Mem{Base: row, Disp: 32 * half}, to)
			return
		}
		VMOVDQU(mask.Offset(32*half), lanes)
		VMASKMOVPS(Mem{Base: row, Disp: 32 * half}, lanes, to)
	}
	store := func(from reg.VecVirtual, row reg.Register, half int) {
		if !edge {
			VMOVUPS(from, Mem{Base: row, Disp: 32 * half})
			return
		}
		VMOVDQU(mask.Offset(32*half), lanes)
		VMASKMOVPS(from, lanes, Mem{Base: row, Disp: 32 * half})
	}

	for _, rows := range []int{6, 4, 2, 1} {
		label := func(part string) string { return fmt.Sprint(part, rows) }
		Label(label("tile"))
		CMPQ(m, U8(rows))
		JL(LabelRef(label("after")))
		if rows == 6 { // two tiles of four beat one of six and one of two, which waits on latency
			CMPQ(m, U8(8))
			JE(LabelRef(label("after")))
		}
		sums := make([][2]reg.VecVirtual, rows)
		for i := range sums {
			for half := range 2 {
				sums[i][half] = YMM()
				VXORPS(sums[i][half], sums[i][half], sums[i][half])
			}
		}
		upper, lower := GP64(), GP64()
		MOVQ(a, upper)
		if rows > 3 {
			LEAQ(Mem{Base: a, Index: aRow, Scale: 2}, lower)
			ADDQ(aRow, lower)
		}
		b, k := Load(Param("b"), GP64()), Load(Param("k"), GP64())

		Label(label("term"))
		right := [2]reg.VecVirtual{YMM(), YMM()}
		load(b, 0, right[0])
		load(b, 1, right[1])
		for i := range sums {
			at := Mem{Base: []reg.Register{upper, lower}[i/3]}
			if i%3 > 0 {
				at = at.Idx(aRow, uint8(i%3))
			}
			left := YMM()
			VBROADCASTSS(at, left)
			VFMADD231PS(left, right[0], sums[i][0])
			VFMADD231PS(left, right[1], sums[i][1])
		}
		ADDQ(aCol, upper)
		if rows > 3 {
			ADDQ(aCol, lower)
		}
		ADDQ(bRow, b)
		DECQ(k)
		JNZ(LabelRef(label("term")))

		// Each row is stored before the next is loaded, so rows of c may overlap.
		finish := func(add bool) {
			for i := range sums {
				for half, sum := range sums[i] {
					if add {
						old := YMM()
						load(c, half, old)
						VADDPS(old, sum, sum)
					}
					store(sum, c, half)
				}
				ADDQ(cRow, c)
				ADDQ(aRow, a)
			}
			SUBQ(U8(rows), m)
			JMP(LabelRef(label("tile")))
		}
		add := Load(Param("add"), GP8())
		TESTB(add, add)
		JZ(LabelRef(label("set")))
		finish(true)
		Label(label("set"))
		finish(false)
		Label(label("after"))
	}
	VZEROUPPER()
	RET()
}

// stride loads a count of float32 as a count of bytes.
func stride(name string) reg.Register {
	r := Load(Param(name), GP64())
	SHLQ(U8(2), r)
	return r
}

// transpose writes the transposition of one 8 x 8 block.
func transpose() {
	TEXT("transposeAVX2", NOSPLIT, "func(dst, src *float32, dstRow, srcRow int)")
	Pragma("noescape")
	dst, src := Load(Param("dst"), GP64()), Load(Param("src"), GP64())
	dstRow, srcRow := stride("dstRow"), stride("srcRow")
	var rows, pairs, quads [8]reg.VecVirtual
	for i := range rows {
		rows[i], pairs[i], quads[i] = YMM(), YMM(), YMM()
		VMOVUPS(Mem{Base: src}, rows[i])
		ADDQ(srcRow, src)
	}
	for i := 0; i < 8; i += 2 {
		VUNPCKLPS(rows[i+1], rows[i], pairs[i])
		VUNPCKHPS(rows[i+1], rows[i], pairs[i+1])
	}
	for i := range quads {
		from := i/4*4 + i%4/2
		VSHUFPS(U8([]uint8{0x44, 0xee}[i%2]), pairs[from+2], pairs[from], quads[i])
	}
	for i := range 8 {
		out := YMM()
		VPERM2F128(U8([]uint8{0x20, 0x31}[i/4]), quads[i%4+4], quads[i%4], out)
		VMOVUPS(out, Mem{Base: dst})
		ADDQ(dstRow, dst)
	}
	VZEROUPPER()
	RET()
}
