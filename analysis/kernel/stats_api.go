package kernel

// Pack fills dst from rows of src that start stride apart and have width samples, at most Tile. The rest is zero.
func Pack(dst []Packed, src []int16, stride, width int) { packPlain(dst, src, stride, width) }

// AddSquares adds the squares of all rows to sums.
func AddSquares(sums *[Tile]int64, rows []Packed) { addSquaresPlain(sums, rows) }

// AddClasses adds rows to the sums of their classes.
func AddClasses(sums []CodeSums, rows []Packed, order, sizes []uint16) {
	addClassesPlain(sums, rows, order, sizes)
}

// Centre sets dst[i] to sums[i] less counts[i] times the mean.
func Centre(dst []Row, sums []CodeSums, counts []float64, whole, fraction *Row) {
	centrePlain(dst, sums, counts, whole, fraction)
}

// WeighSquares sets sum to the weighted sum of the squares of rows.
func WeighSquares(sum *Row, rows []Row, weights []float64) { weighSquaresPlain(sum, rows, weights) }

// Walsh applies the Walsh-Hadamard transform down every column.
func Walsh(rows *[256]Row) { walshPlain(rows) }

// AddScaledRows adds scales[i] times src[i] to dst[i].
func AddScaledRows(dst, src []Row, scales []float64) { addScaledRowsPlain(dst, src, scales) }

// RowPeaks sets peaks[i] to the largest magnitude in rows[i] times scale.
func RowPeaks(peaks []float64, rows []Row, scale *Row) { rowPeaksPlain(peaks, rows, scale) }

// AddPowers adds to dst the runs of src that begin at starts.
func AddPowers(dst []Powers, src []int16, starts []int, samples int) {
	AddValuePowers(dst, src, starts, samples)
}
