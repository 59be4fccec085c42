package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The bytes in one row of a tile.
const (
	tile      = 64
	packedRow = 2 * tile
	sumsRow   = 4 * tile
	realRow   = 8 * tile
)

// Parameters that several kernels have.
const (
	table    = "src *byte, kind, rows, stride int"
	sorted   = "order *uint16, runs *[3]uint16, classes int"
	weighing = "counts, weights *float64, whole, fraction *[64]float64"
)

func codeKernels() {
	kernel("pack", "dst *[32]uint32, "+table, func(w width) { eachKind(int16s, uint8s, w.pack) })
	kernel("addSquares", "sums *[64]int64, rows *[32]uint32, pairs int", addSquares)
	kernel("addClasses", "sums *[64]int32, rows *[32]uint32, "+sorted, addClasses)
	kernel("weighClasses", "sum *[64]float64, rows *[32]uint32, "+sorted+", "+weighing, weighClasses)
}

// strided runs body for each row of a tile in src. No hardware prefetcher follows a stride of several pages.
func strided(rowBytes int, body func(src reg.Register)) {
	src, step, ahead := argument("src"), argument("stride"), GP64()
	IMUL3Q(U8(3072/rowBytes), step, ahead)
	repeat("row", argument("rows"), func() {
		for offset := 0; offset < rowBytes+line; offset += line {
			PREFETCHT0(Mem{Base: src, Index: ahead, Scale: 1, Disp: min(offset, rowBytes-1)})
		}
		body(src)
		ADDQ(step, src)
	})
}

func (w width) pack(e element) {
	dst, bias := argument("dst"), w.word(0x8000)
	strided(tile*e.bytes(), func(src reg.Register) {
		for _, offset := range w.offsets(packedRow) {
			low, high := w.vector(), w.vector()
			e.widen(at(src, offset/4*e.bytes()), low)
			e.widen(at(src, (tile/2+offset/4)*e.bytes()), high)
			VPSLLD(U8(16), high, high)
			VPADDD(bias, low, low)
			VORPS(high, low, low)
			VMOVUPS(low, at(dst, offset))
		}
		advance(dst, packedRow)
	})
}

// addSquares takes two rows at a time, so that one multiply-add squares a sample of
// both. The results fill 32 bits, and are summed in 64 the way Packed sums 16 in 32.
func addSquares(w width) {
	sums, bias, lowHalves := argument("sums"), w.word(0x80008000), w.word(0xffff)
	spare := AllocLocal(2 * int(w))
	for first := 0; first < packedRow; first += 2 * int(w) {
		rows, whole, odd := argument("rows"), w.zeros(4), w.zeros(4)
		repeat("pair", argument("pairs"), func() {
			for i := range 2 {
				a, b := w.load(at(rows, first+i*int(w))), w.load(at(rows, packedRow+first+i*int(w)))
				lows, other := w.result(VANDPS, lowHalves, a), w.result(VPSLLD, U8(16), b)
				VORPS(other, lows, lows)
				VXORPS(bias, lows, lows)
				VPSRLD(U8(16), a, a)
				VANDNPS(b, lowHalves, b)
				VORPS(a, b, b)
				for j, v := range []vector{lows, b} {
					VPMADDWD(v, v, v)
					VPADDQ(v, whole[2*i+j], whole[2*i+j])
					VPSRLQ(U8(32), v, v)
					VPADDQ(v, odd[2*i+j], odd[2*i+j])
				}
			}
			advance(rows, 2*packedRow)
		})
		for k, even := range whole {
			VPSUBQ(w.result(VPSLLQ, U8(32), odd[k]), even, even)
			w.stores([]vector{even, odd[k]}, spare)
			sample := (first+k/2*int(w))/4 + k%2*tile/2
			for lane := range int(w) / 4 {
				sum := GP64()
				MOVQ(spare.Offset(lane%2*int(w)+lane/2*8), sum)
				ADDQ(sum, at(sums, 8*(sample+lane)))
			}
		}
	}
}

// A run of a Sorted has its class, its size and perhaps a second class.
const (
	runClass, runSize, runSecond = 0, 2, 4
	runBytes                     = 6
)

// row returns the place of the row, of 2^shift bytes, that has the uint16 at index for its number.
func row(index Mem, shift U8, base reg.Register) Mem {
	r := GP64()
	MOVWQZX(index, r)
	SHLQ(shift, r)
	ADDQ(base, r)
	return at(r, 0)
}

// eachRun walks the runs of a Sorted. A run is summed in so many vectors: add takes in each of its rows.
func (w width) eachRun(rowShift U8, vectors int, add func(totals []vector, row Mem),
	use func(totals []vector, run Mem),
) {
	rows, order, runs := argument("rows"), argument("order"), argument("runs")
	repeat("class", argument("classes"), func() {
		totals, size := w.zeros(vectors), GP64()
		MOVWQZX(at(runs, runSize), size)
		repeat("trace", size, func() {
			add(totals, row(at(order, 0), rowShift, rows))
			advance(order, 2)
		})
		use(totals, at(runs, 0))
		advance(runs, runBytes)
	})
}

// addRun adds a run's totals to the one or two rows of its classes, from offset on.
func (w width) addRun(add func(...Op), totals []vector, run Mem, sums reg.Register, sumShift U8, offset int) {
	const ahead = 4 // Sorted pads for the runs that are fetched ahead
	later, done := row(run.Offset(runBytes*ahead), sumShift, sums), label("done")
	for part := 0; part < len(totals)*int(w); part += line {
		PREFETCHT0(later.Offset(offset + part))
	}
	for _, class := range []int{runClass, runSecond} {
		if class == runSecond {
			CMPW(run.Offset(class), U8(0))
			JE(LabelRef(done))
		}
		to := row(run.Offset(class), sumShift, sums).Offset(offset)
		for i, total := range totals {
			VMOVUPS(w.result(add, to.Offset(i*int(w)), total), to.Offset(i*int(w)))
		}
	}
	Label(done)
}

// eachCodeRun is eachRun for Packed rows. Use gets a row of int32.
func (w width) eachCodeRun(use func(totals []vector, run Mem)) {
	half := packedRow / int(w)
	w.eachRun(7, 2*half, func(totals []vector, row Mem) {
		for i, v := range w.loads(row, packedRow) {
			VPADDD(v, totals[i], totals[i])
			VPSRAD(U8(16), v, v)
			VPADDD(v, totals[half+i], totals[half+i])
		}
	}, func(totals []vector, run Mem) {
		bias := w.result(VPBROADCASTW, run.Offset(runSize))
		VPSRLD(U8(16), bias, bias)
		VPSLLD(U8(15), bias, bias)
		for i, low := range totals[:half] {
			VPSUBD(w.result(VPSLLD, U8(16), totals[half+i]), low, low)
			VPSUBD(bias, low, low)
		}
		use(totals, run)
	})
}

func addClasses(w width) {
	sums := argument("sums")
	w.eachCodeRun(func(totals []vector, run Mem) { w.addRun(VPADDD, totals, run, sums, 8, 0) })
}

// weigher returns an emitter for each run, which takes the vector of its sums at an offset, centres it,
// and adds its weighted square to the argument sum. Done must follow the last run.
func (w width) weigher() (start func(run Mem) func(v vector, offset int), done func()) {
	to, counts, weights := argument("sum"), argument("counts"), argument("weights")
	whole, fraction, sum := argument("whole"), argument("fraction"), w.operands(to)
	return func(run Mem) func(vector, int) {
		n := w.result(VBROADCASTSD, row(run, 3, counts))
		weight := w.result(VBROADCASTSD, row(run, 3, weights))
		return func(v vector, offset int) {
			VFNMADD231PD(at(whole, offset), n, v)
			VFNMADD231PD(at(fraction, offset), n, v)
			VMULPD(v, v, v)
			VFMADD213PD(sum[offset/int(w)], weight, v)
			VMOVUPS(v, sum[offset/int(w)])
		}
	}, func() { w.putBack(sum, to) }
}

func weighClasses(w width) {
	start, done := w.weigher()
	w.eachCodeRun(func(totals []vector, run Mem) {
		weigh := start(run)
		for i, total := range totals {
			weigh(w.result(VCVTDQ2PD, w.half(total)), 2*i*int(w))
			if w == avx512 {
				VEXTRACTF64X4(U8(1), total, w.half(total))
			} else {
				VEXTRACTF128(U8(1), total, w.half(total))
			}
			weigh(w.result(VCVTDQ2PD, w.half(total)), (2*i+1)*int(w))
		}
	})
	done()
}
