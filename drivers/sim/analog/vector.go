package analog

import (
	"unsafe"

	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/internal/simd"
)

//go:generate go run -C ../../../analysis/kernel/gen . -out ../../../drivers/sim/analog/analog_amd64.s -stubs ../../../drivers/sim/analog/analog_amd64.go -pkg analog

// Each kernel is given the words in a vector: 16, 8, or 0 for none. It takes
// the whole groups that it can, and leaves the rest to its twin.

func widest() int {
	switch {
	case !simd.Vectorized():
		return 0
	case simd.Wide():
		return 16
	}
	return 8
}

// whole returns how many of n items the assembly takes, in groups of a size.
func whole(width, n, group int) int {
	if width == 0 {
		return 0
	}
	return n - n%group
}

func (p *pass) weigh(width int, charges []Charge, cycles, others []cortexm.Cycle) {
	n := whole(width, len(charges), 4)
	if n > 0 {
		_, _ = cycles[n-1], others[n-1]
		other := (*uint32)(unsafe.Add(unsafe.Pointer(&others[0].A), 4*p.firstOther))
		pattern := &p.pattern
		for lane := 0; lane < max(1, len(p.terms)); lane += width {
			weighAsm(&charges[0], &cycles[0].PC, other, &p.rows.value[lane], &p.nibbles[0][0], pattern, n/4, width == 16)
			pattern = &p.noPattern
		}
	}
	p.weighGo(charges[n:], cycles[n:], others[n:])
}

func (t *tile) total(width int, charges *[tileRows * turns]Charge, table []uint32, w *nibbles, n int) {
	if width == 0 {
		t.totalGo(charges, table, w, n)
		return
	}
	for turn := 0; turn < n; turn += width {
		totalAsm(&charges[turn], &table[turn], &t.distances[0].x, &t.pattern[0], &w[0][0], len(t.distances), width == 16)
	}
}

// transpose turns rows of src into columns of dst. Both counts are multiples of square.
func transpose[T uint32 | Charge](width int, dst []T, dstStride int, src []T, srcStride, rows, columns int) {
	first := func(words []T) *uint32 { return (*uint32)(unsafe.Pointer(&words[0])) }
	_, _ = dst[(columns-1)*dstStride+rows-1], src[(rows-1)*srcStride+columns-1]
	for column := 0; column < columns; column += square {
		for row := 0; row < rows; row += square {
			to, from := dst[column*dstStride+row:], src[row*srcStride+column:]
			if width != 0 {
				transposeAsm(first(to), first(from), dstStride, srcStride, false)
				continue
			}
			for i := range square * square {
				to[i/square*dstStride+i%square] = from[i%square*srcStride+i/square]
			}
		}
	}
}

func (s *shape) spread(width int, wave []float32, charges []Charge) {
	n := whole(width, len(wave)/Phases, width)
	if n > 0 {
		_ = charges[n+memory-2]
		spreadAsm(&wave[0], &charges[0], &s.taps[0], n/width, width == 16)
	}
	s.spreadGo(wave[n*Phases:], charges[n:])
}

func interpolate(width int, out, wave []float32, at, step uint64) {
	n := whole(width, len(out), width)
	if n == 0 || step > 2<<fractionBits { // a vector of samples must fall within two of points
		interpolateGo(out, wave, at, step)
		return
	}
	_ = wave[int((at+uint64(n-width)*step)>>fractionBits)+2*width]
	interpolateAsm(&out[0], &wave[0], at, step, n/width, width == 16)
	interpolateGo(out[n:], wave, at+uint64(n)*step, step)
}

func (g *generator) fill(width int, out []float32) {
	n := whole(width, len(out), generatorLanes)
	for lane := 0; n > 0 && lane < generatorLanes; lane += 2 * width {
		fillAsm(&out[lane], &g[0][lane], n/generatorLanes, width == 16)
	}
	g.fillGo(out[n:])
}

func (c *converter) convert(width int, codes []int16, signal, normals []float32) bool {
	n := whole(width, len(codes), width)
	clear(c.excess[:])
	if n > 0 {
		_, _ = signal[n-1], normals[n+3]
		convertAsm(&codes[0], &signal[0], &normals[0], &c.gain, &c.excess, n/width, width == 16)
	}
	return c.convertGo(codes[n:], signal[n:], normals[n:]) || c.excess != [16]uint32{}
}
