package kernel

import (
	"math"

	"github.com/leakloop/leakloop/internal/simd"
)

const lowBias = 1 << 15

func unpack(word uint32) (low, high int32) { return int32(word&0xffff) - lowBias, int32(word) >> 16 }

func packPlain(dst []Packed, src simd.Table) {
	var row Row
	for i := range dst {
		src.Read(row[:], i)
		for j := range dst[i] {
			dst[i][j] = uint32(int32(row[j])+lowBias) | uint32(int32(row[j+Tile/2]))<<16
		}
	}
}

func addSquaresPlain(sums *[Tile]int64, rows []Packed) {
	for i := range rows {
		for j, word := range &rows[i] {
			low, high := unpack(word)
			sums[j] += int64(low * low)
			sums[j+Tile/2] += int64(high * high)
		}
	}
}

// all yields each row with each of its classes.
func (s *Sorted) all(yield func(row, class uint16) bool) {
	order := s.order
	for _, run := range s.runs {
		for _, row := range order[:run[1]] {
			if !yield(row, run[0]) || run[2] > 0 && !yield(row, run[2]) {
				return
			}
		}
		order = order[run[1]:]
	}
}

func addClassesPlain(sums []CodeSums, rows []Packed, by *Sorted) {
	for i, class := range by.all {
		sum := &sums[class]
		for j, word := range &rows[i] {
			low, high := unpack(word)
			sum[j] += low
			sum[j+Tile/2] += high
		}
	}
}

// packRealsPlain stores each sample less shift times its origin.
func packRealsPlain[T float32 | float64](dst [][Tile]T, src simd.Table, origin, squares *Row, shift float64) {
	var row Row
	for i := range dst {
		src.Read(row[:], i)
		for t, v := range &row {
			dst[i][t] = T(v - shift*origin[t])
			squares[t] += (v - origin[t]) * (v - origin[t])
		}
	}
}

func addValueClassesPlain[T float32 | float64](sums []Row, rows [][Tile]T, by *Sorted) {
	addFloatClassesPlain(sums, rows, by, new(Row))
}

func addFloatClassesPlain[T float32 | float64](sums []Row, rows [][Tile]T, by *Sorted, origin *Row) {
	for i, class := range by.all {
		sum := &sums[class]
		for t, v := range &rows[i] {
			sum[t] += float64(v) - origin[t]
		}
	}
}

func centrePlain[T int32 | float64](dst []Row, sums [][Tile]T, counts []float64, whole, fraction *Row) {
	for i, n := range counts {
		for t := range Tile {
			dst[i][t] = float64(sums[i][t]) - n*whole[t] - n*fraction[t]
		}
	}
}

func weighSquaresPlain(sum *Row, rows []Row, weights []float64) {
	*sum = Row{}
	for i, w := range weights {
		for t, v := range &rows[i] {
			sum[t] += w * v * v
		}
	}
}

func walshPlain(rows *[256]Row) {
	for half := 1; half < len(rows); half *= 2 {
		for i := range rows {
			if i&half != 0 {
				continue
			}
			a, b := &rows[i], &rows[i+half]
			for t := range Tile {
				a[t], b[t] = a[t]+b[t], a[t]-b[t]
			}
		}
	}
}

func addScaledRowsPlain(dst, src []Row, scales []float64) {
	for i, s := range scales {
		for t, v := range &src[i] {
			dst[i][t] += s * v
		}
	}
}

func rowPeaksPlain(peaks []float64, rows []Row, scale *Row) {
	for i := range peaks {
		peak := 0.0
		for t, v := range &rows[i] {
			if v = math.Abs(v * scale[t]); v > peak {
				peak = v
			}
		}
		peaks[i] = peak
	}
}

func addPowersPlain(dst []Row, src simd.Table, starts []int, samples, powers int) {
	var row Row
	for _, start := range starts {
		trace := simd.Table{Kind: src.Kind, Bytes: src.Bytes[start:]}
		for first := 0; first < samples; first += Tile {
			rows, values := dst[first/Tile*(1+powers):][:1+powers], row[:min(Tile, samples-first)]
			trace.From(0, first).Read(values, 0)
			for j, v := range values {
				d, power := v-rows[0][j], 1.0
				for k := 1; k < len(rows); k++ {
					power *= d
					rows[k][j] += power
				}
			}
		}
	}
}

func addProductsPlain(sums *[9]Row, a, b, c []Row, k int) {
	for row := range a {
		for t, x := range &a[row] {
			factor := [3]float64{1, c[row][t], c[row][t] * c[row][t]}[k]
			for j := range 3 {
				sums[3*j][t] += factor
				sums[3*j+1][t] += factor * x
				sums[3*j+2][t] += factor * x * x
				factor *= b[row][t]
			}
		}
	}
}
