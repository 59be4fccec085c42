package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

func momentKernels() {
	kernel("addPowers", "dst *[64]float64, src *byte, kind int, starts *int, traces, samples, powers, ahead int",
		func(w width) {
			eachKind(int16s, float64s, func(e element) {
				choose(argument("powers"), []int{2, 4, 8}, func(powers int) { addPowers(w, e, powers) })
			})
		})
	kernel("addProducts", "sums, a, b, c *[64]float64, rows, k int", func(w width) {
		choose(argument("k"), []int{0, 1, 2}, func(k int) { addProducts(w, k) })
	})
}

// addPowers walks along several traces at once, with as many samples as its sums fit in registers.
func addPowers(w width, e element, powers int) {
	vectors := w.registers() / 2 / powers
	samples := vectors * int(w) / 8
	dst, src, left, ahead := argument("dst"), argument("src"), argument("samples"), argument("ahead")
	next, done := label("tile"), label("done")
	Label(next)
	repeat("part", number(tile/samples), func() {
		state := make([][]vector, 1+powers) // the origin, then the sums
		for k := range state {
			state[k] = w.loads(at(dst, k*realRow), 8*samples)
		}
		starts := argument("starts")
		repeat("trace", argument("traces"), func() {
			start := copyOf(src)
			ADDQ(at(starts, 0), start)
			// Where the samples straddle lines, the first line came with the samples before.
			for offset := 0; offset < samples*e.bytes(); offset += line {
				PREFETCHT0(at(start, min(offset+line, samples*e.bytes())-1).Idx(ahead, 1))
			}
			for i := range vectors {
				d := w.reals(at(start, i*int(w)/8*e.bytes()), e)
				VSUBPD(state[0][i], d, d)
				raise(w, d, powers, func(k int) vector { return state[k][i] })
			}
			advance(starts, 8)
		})
		for k := 1; k <= powers; k++ {
			w.stores(state[k], at(dst, k*realRow))
		}
		SUBQ(U8(samples), left)
		JLE(LabelRef(done))
		advance(dst, 8*samples)
		advance(src, e.bytes()*samples)
	})
	advance(dst, powers*realRow)
	JMP(LabelRef(next))
	Label(done)
	NOP()
}

// raise adds the powers of d to their sums: the lower half as they are, and the upper as products of two.
func raise(w width, d vector, powers int, sum func(k int) vector) {
	low := []vector{nil, d}
	for k := 2; k <= powers/2; k++ {
		low = append(low, w.result(VMULPD, low[k/2], low[k-k/2]))
	}
	for k := 1; k <= powers/2; k++ {
		if k == 2 && powers == 4 { // which shares the work evenly between adders and multipliers
			VFMADD231PD(d, d, sum(k))
		} else {
			VADDPD(low[k], sum(k), sum(k))
		}
		VFMADD231PD(low[k], low[powers/2], sum(k+powers/2))
	}
}

func addProducts(w width, k int) {
	sums, offset := argument("sums"), number(0)
	repeat("part", number(realRow/int(w)), func() {
		var totals [9]vector
		for i := range totals {
			totals[i] = w.load(at(sums, i*realRow))
		}
		a, b, c, row := argument("a"), argument("b"), argument("c"), copyOf(offset)
		one := w.quad(0x3ff << 52)
		repeat("row", argument("rows"), func() {
			x, y, factor := w.load(at(a, 0).Idx(row, 1)), w.load(at(b, 0).Idx(row, 1)), one
			xx := w.result(VMULPD, x, x)
			if k > 0 {
				factor = w.load(at(c, 0).Idx(row, 1))
			}
			if k > 1 {
				VMULPD(factor, factor, factor)
			}
			for j := range 3 {
				if j > 0 {
					factor = w.result(VMULPD, y, factor)
				}
				VADDPD(factor, totals[3*j], totals[3*j])
				VFMADD231PD(factor, x, totals[3*j+1])
				VFMADD231PD(factor, xx, totals[3*j+2])
			}
			advance(row, realRow)
		})
		for i, total := range totals {
			VMOVUPS(total, at(sums, i*realRow))
		}
		advance(sums, int(w))
		advance(offset, int(w))
	})
}
