//go:build !amd64 || purego

package kernel

// StackSums adds each strip to the row of sums that its class names.
func StackSums(sums *Stack, strips []Strip, class []byte) { stackSumsGo(sums, strips, class) }

// StackWalsh scales the rows of src and writes the Walsh-Hadamard transform of each column to dst.
func StackWalsh(dst, src *Stack, scale *[256]float32) { stackWalshGo(dst, src, scale) }

// StackPeaks returns each column's largest (src[row] - shift[row]*total)² * scale[row].
func StackPeaks(src *Stack, total *Strip, shift, scale *[256]float32) Strip {
	return stackPeaksGo(src, total, shift, scale)
}

// StackDot returns the weighted sum of the rows of src.
func StackDot(src *Stack, weights *[256]float32) Strip { return stackDotGo(src, weights) }

// CentreCodes fills dst with codes minus mean.
func CentreCodes(dst []float32, codes []int16, mean []float32) { centreCodesGo(dst, codes, mean) }

// WarpRow does one step of the Viterbi recursion of an elastic alignment.
func WarpRow(dst, previous, reference []float32, stride int, step *WarpStep) {
	warpRowGo(dst, previous, reference, stride, step)
}

// StripMoments returns the sum and the sum of squares of each column.
func StripMoments(strips []Strip) (sum, squares Strip) { return stripMomentsGo(strips) }

// AddScaledTable adds src times scale to dst.
func AddScaledTable(dst, src *[256]float32, scale float32) { addScaledTableGo(dst, src, scale) }

// AddTableProduct adds a times b to dst.
func AddTableProduct(dst, a, b *[256]float32) { addTableProductGo(dst, a, b) }

// RaiseTablePeaks raises dst to (a - shift*b)² * scale where that is larger.
func RaiseTablePeaks(dst, a, b *[256]float32, shift, scale float32) {
	raiseTablePeaksGo(dst, a, b, shift, scale)
}
