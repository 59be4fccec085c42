package kernel

//go:generate go run -C gen ./nn -out ../nn_amd64.s -stubs ../nn_amd64.go -pkg kernel

// Matrix is a view of float32 values: element (i, j) is Data[i*RowStep+j*ColStep].
// Steps are not negative. Rows may overlap, which makes a convolution a plain product.
type Matrix struct {
	Data             []float32
	Rows, Cols       int
	RowStep, ColStep int
}

// RowMajor views data as rows of cols values, one after another.
func RowMajor(data []float32, rows, cols int) Matrix { return Matrix{data, rows, cols, cols, 1} }

// T returns the transpose, as a view of the same values.
func (m Matrix) T() Matrix { return Matrix{m.Data, m.Cols, m.Rows, m.ColStep, m.RowStep} }

// Block returns a view of rows x cols elements, starting at element (row, col).
func (m Matrix) Block(row, col, rows, cols int) Matrix {
	return Matrix{m.Data[row*m.RowStep+col*m.ColStep:], rows, cols, m.RowStep, m.ColStep}
}

// fits reports whether every element of a non-empty m lies within its data.
func (m Matrix) fits() bool {
	return m.RowStep >= 0 && m.ColStep >= 0 && (m.Rows-1)*m.RowStep+(m.Cols-1)*m.ColStep < len(m.Data)
}

// Mul sets c to a·b, on one core and without allocating. The matrix a may have
// any steps, so it may be a transpose; b and c need ColStep 1.
func Mul(c, a, b Matrix) { gemm(c, a, b, false) }

// MulInto adds a·b to c, and is otherwise like Mul. Rows of c may overlap.
func MulInto(c, a, b Matrix) { gemm(c, a, b, true) }

func gemm(c, a, b Matrix, add bool) {
	if c.Rows != a.Rows || c.Cols != b.Cols || a.Cols != b.Rows || b.ColStep != 1 || c.ColStep != 1 {
		panic("kernel: matrices do not conform")
	}
	switch {
	case c.Rows == 0 || c.Cols == 0:
	case a.Cols == 0 || vectorPart(8) == 0:
		gemmGo(c, a, b, add)
	case a.fits() && b.fits() && c.fits():
		gemmBlocked(c, a, b, add)
	default:
		panic("kernel: matrix outside its data")
	}
}

func gemmGo(c, a, b Matrix, add bool) {
	for i := range c.Rows {
		row := c.Data[i*c.RowStep:][:c.Cols]
		if !add {
			clear(row)
		}
		for k := range a.Cols {
			factor := a.Data[i*a.RowStep+k*a.ColStep]
			for j, v := range b.Data[k*b.RowStep:][:len(row)] {
				row[j] += factor * v
			}
		}
	}
}

// gemmBlocked multiplies in place, in blocks that stay in the second-level cache.
// The networks' matrices are too thin to repay packing.
func gemmBlocked(c, a, b Matrix, add bool) {
	const panel, height = 16, 96
	depth := 384
	if max(a.ColStep, b.RowStep) > 64 {
		depth = 64 // each term opens new cache lines, which long steps crowd into few sets
	}
	var mask [panel]int32
	for j := range c.Cols % panel {
		mask[j] = -1
	}
	for k := 0; k < a.Cols; k += depth {
		terms := min(depth, a.Cols-k)
		for i := 0; i < c.Rows; i += height {
			rows, left := min(height, c.Rows-i), &a.Data[i*a.RowStep+k*a.ColStep]
			for j := 0; j < c.Cols; j += panel {
				out, right := &c.Data[i*c.RowStep+j], &b.Data[k*b.RowStep+j]
				if j+panel <= c.Cols {
					panelAVX2(out, left, right, rows, terms, c.RowStep, a.RowStep, a.ColStep, b.RowStep, add || k > 0, nil)
				} else {
					edgePanelAVX2(out, left, right, rows, terms, c.RowStep, a.RowStep, a.ColStep, b.RowStep, add || k > 0, &mask[0])
				}
			}
		}
	}
}

// Transpose writes the rows x cols matrix src to dst as a cols x rows one.
func Transpose(dst, src []float32, rows, cols int) {
	dst, src = dst[:rows*cols], src[:rows*cols]
	fastRows, fastCols := vectorPart(rows), vectorPart(cols)
	for i := 0; i < fastRows; i += 8 {
		for j := 0; j < fastCols; j += 8 {
			transposeAVX2(&dst[j*rows+i], &src[i*cols+j], rows, cols)
		}
	}
	for i := range rows {
		from := 0
		if i < fastRows {
			from = fastCols
		}
		for j := from; j < cols; j++ {
			dst[j*rows+i] = src[i*cols+j]
		}
	}
}
