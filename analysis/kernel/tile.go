package kernel

import (
	"github.com/leakloop/leakloop/internal/simd"
)

// The statistics work on tiles: Tile neighbouring samples of many traces, few
// enough to stay in the second-level cache while every label is summed.
//
// A trace's last tile may be short. Its other columns then take in whatever follows in
// the source, which keeps it as quick as the rest, and the caller must ignore them.

// Tile is the number of samples in a tile's row.
const Tile = 64

// Row is one row of a tile of real numbers.
type Row = [Tile]float64

// CodeSums is one row of a tile of sums of ADC codes.
type CodeSums = [Tile]int32

// Packed is one row of a tile of ADC codes. Word j holds sample j plus 32768 in its low half, and sample
// j+32 in its high half. Adding whole words and, separately, their high halves then sums both without widening.
type Packed = [Tile / 2]uint32

// strided passes to use the first rows of src, so that each has width samples to read.
// It gives those that run past the end of src one by one, padded with zeros.
func strided(src simd.Table, rows, width int, use func(first, rows int, src simd.Table)) {
	whole := rows
	for whole > 0 && (whole-1)*src.Stride+width*src.Kind.Size() > len(src.Bytes) {
		whole--
	}
	if whole > 0 {
		use(0, whole, src)
	}
	for row := whole; row < rows; row++ {
		use(row, 1, padded(src.Kind, src.From(row, 0).Bytes, width))
	}
}

// padded returns a table of one row of so many samples, which starts with some bytes and ends with zeros.
func padded(kind simd.Kind, start []byte, samples int) simd.Table {
	row := simd.TableOf(kind, make([]float64, (samples*kind.Size()+7)/8), samples)
	copy(row.Bytes, start)
	return row
}

// Pack fills dst from the rows of src, which are ADC codes.
func Pack(dst []Packed, src simd.Table) {
	strided(src, len(dst), Tile, func(first, rows int, src simd.Table) {
		if simd.Vectorized() {
			packAsm(&dst[first], &src.Bytes[0], int(src.Kind), rows, src.Stride, simd.Wide())
		} else {
			packPlain(dst[first:][:rows], src)
		}
	})
}

// AddSquares adds the squares of rows to sums.
func AddSquares(sums *[Tile]int64, rows []Packed) {
	n := simd.Part(len(rows), 2)
	if n > 0 {
		addSquaresAsm(sums, &rows[0], n/2, simd.Wide())
	}
	addSquaresPlain(sums, rows[n:])
}

// PackValues is Pack for real samples, which it takes as distances from origin. It adds their squares to squares.
func PackValues(dst []Row, src simd.Table, origin, squares *Row) {
	strided(src, len(dst), Tile, func(first, rows int, src simd.Table) {
		if simd.Vectorized() {
			packValuesAsm(&dst[first], &src.Bytes[0], int(src.Kind), rows, src.Stride, origin, squares, simd.Wide())
		} else {
			packRealsPlain(dst[first:][:rows], src, origin, squares, 1)
		}
	})
}

// PackFloats is PackValues for float32 samples. Only the squares are about origin: the rows keep
// the samples themselves, which is exact in half the memory.
func PackFloats(dst []Floats, src simd.Table, origin, squares *Row) {
	strided(src, len(dst), Tile, func(first, rows int, src simd.Table) {
		if simd.Vectorized() {
			packFloatsAsm(&dst[first], &src.Bytes[0], int(src.Kind), rows, src.Stride, origin, squares, simd.Wide())
		} else {
			packRealsPlain(dst[first:][:rows], src, origin, squares, 0)
		}
	})
}

// AddPowers takes in so many samples from each of starts, which count src's bytes. For each tile, dst has a row with
// an origin, and then a row for each power of the distance from it up to powers, which is 2, 4 or 8.
// What lies ahead bytes after each sample is fetched into cache.
func AddPowers(dst []Row, src simd.Table, starts []int, samples, powers, ahead int) {
	if !simd.Vectorized() || len(starts) == 0 || samples == 0 {
		addPowersPlain(dst, src, starts, samples, powers)
		return
	}
	tiles, kind := (samples+Tile-1)/Tile, int(src.Kind)
	_ = dst[tiles*(1+powers)-1]
	// The traces before the first that would run past the end of src go together.
	room, whole := max(0, len(src.Bytes)+1-tiles*Tile*src.Kind.Size()), 0
	for whole < len(starts) && uint(starts[whole]) < uint(room) {
		whole++
	}
	if whole > 0 {
		addPowersAsm(&dst[0], &src.Bytes[0], kind, &starts[0], whole, samples, powers, ahead, simd.Wide())
	}
	for _, start := range starts[whole:] {
		row := padded(src.Kind, src.Bytes[start:][:samples*src.Kind.Size()], tiles*Tile)
		addPowersAsm(&dst[0], &row.Bytes[0], kind, new(int), 1, samples, powers, 0, simd.Wide())
	}
}

// MulAddRow adds a times b to sum.
func MulAddRow(sum, a, b *Row) {
	if simd.Vectorized() {
		mulAddRowAsm(sum, a, b, simd.Wide())
		return
	}
	for j := range sum {
		sum[j] += a[j] * b[j]
	}
}

// AddProducts adds a^i b^j c^k, over all rows of a, to sums[3*j+i], for i and j from 0 to 2. So is k.
func AddProducts(sums *[9]Row, a, b, c []Row, k int) {
	n := len(a)
	if !simd.Vectorized() || n == 0 {
		addProductsPlain(sums, a, b, c, k)
		return
	}
	addProductsAsm(&sums[0], &a[0], &b[:n][0], &c[:n][0], n, k, simd.Wide())
}

// Centre sets dst[i] to sums[i] less counts[i] times a mean, which comes in two parts.
func Centre(dst []Row, sums []CodeSums, counts []float64, whole, fraction *Row) {
	n := len(counts)
	if !simd.Vectorized() || n == 0 {
		centrePlain(dst, sums, counts, whole, fraction)
		return
	}
	centreAsm(&dst[:n][0], &sums[:n][0], &counts[0], n, whole, fraction, simd.Wide())
}

// CentreValues is Centre for real sums, which may be dst.
func CentreValues(dst, sums []Row, counts []float64, whole, fraction *Row) {
	n := len(counts)
	if !simd.Vectorized() || n == 0 {
		centrePlain(dst, sums, counts, whole, fraction)
		return
	}
	centreValuesAsm(&dst[:n][0], &sums[:n][0], &counts[0], n, whole, fraction, simd.Wide())
}

// WeighSquares sets sum to the weighted sum of the squares of rows.
func WeighSquares(sum *Row, rows []Row, weights []float64) {
	n := len(weights)
	if !simd.Vectorized() || n == 0 {
		weighSquaresPlain(sum, rows, weights)
		return
	}
	weighSquaresAsm(sum, &rows[:n][0], &weights[0], n, simd.Wide())
}

// Walsh applies the Walsh-Hadamard transform down every column. Applied twice, it multiplies by 256.
func Walsh(rows *[256]Row) {
	if !simd.Vectorized() {
		walshPlain(rows)
		return
	}
	walshQuarters(rows[:])
}

// walshQuarters goes depth first, so that all stages but the last two work in the first-level cache.
func walshQuarters(rows []Row) {
	quarter := len(rows) / 4
	if quarter > 1 {
		for i := range 4 {
			walshQuarters(rows[i*quarter:][:quarter])
		}
	}
	butterfliesAsm(&rows[0], quarter, simd.Wide())
}

// AddScaledRows adds scales[i] times src[i] to dst[i].
func AddScaledRows(dst, src []Row, scales []float64) {
	n := len(scales)
	if !simd.Vectorized() || n == 0 {
		addScaledRowsPlain(dst, src, scales)
		return
	}
	addScaledRowsAsm(&dst[:n][0], &src[:n][0], &scales[0], n, simd.Wide())
}

// RowPeaks sets peaks[i] to the largest magnitude in rows[i] times scale.
func RowPeaks(peaks []float64, rows []Row, scale *Row) {
	n := len(peaks)
	if !simd.Vectorized() || n == 0 {
		rowPeaksPlain(peaks, rows, scale)
		return
	}
	rowPeaksAsm(&peaks[0], &rows[:n][0], scale, n, simd.Wide())
}
