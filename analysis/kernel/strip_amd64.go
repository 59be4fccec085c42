//go:build !purego

package kernel

// StackSums adds each strip to the row of sums that its class names.
func StackSums(sums *Stack, strips []Strip, class []byte) {
	if !vectorized() || len(strips) == 0 {
		stackSumsGo(sums, strips, class)
		return
	}
	_ = class[len(strips)-1]
	stackSumsAVX2(&sums[0][0], &strips[0][0], &class[0], len(strips))
}

// StackWalsh scales the rows of src and writes the Walsh-Hadamard transform of each column
// to dst. Between two transforms, a product is a convolution over exclusive or.
func StackWalsh(dst, src *Stack, scale *[256]float32) {
	if !vectorized() {
		stackWalshGo(dst, src, scale)
		return
	}
	stackWalshAVX2(&dst[0][0], &src[0][0], &scale[0])
}

// StackPeaks returns each column's largest (src[row] - shift[row]*total)² * scale[row].
func StackPeaks(src *Stack, total *Strip, shift, scale *[256]float32) (peak Strip) {
	if !vectorized() {
		return stackPeaksGo(src, total, shift, scale)
	}
	stackPeaksAVX2(&peak[0], &src[0][0], &total[0], &shift[0], &scale[0])
	return peak
}

// StackDot returns the weighted sum of the rows of src.
func StackDot(src *Stack, weights *[256]float32) (dot Strip) {
	if !vectorized() {
		return stackDotGo(src, weights)
	}
	stackDotAVX2(&dot[0], &src[0][0], &weights[0])
	return dot
}

// CentreCodes fills dst with codes minus mean.
func CentreCodes(dst []float32, codes []int16, mean []float32) {
	codes, mean = codes[:len(dst)], mean[:len(dst)]
	done := 0
	if vectorized() && len(dst) >= 8 {
		done = len(dst) &^ 7
		centreCodesAVX2(&dst[0], &codes[0], &mean[0], done/8)
	}
	centreCodesGo(dst[done:], codes[done:], mean[done:])
}

// WarpRow does one step of the Viterbi recursion of an elastic alignment. It sets dst[j]
// to the least cost of having used the reference up to its frame j once the step's frame
// is taken. Previous holds those costs one step earlier, starting WarpSkips+1 frames before
// dst. The reference's planes lie stride apart and start where dst does. The length of dst
// is a positive multiple of 8.
func WarpRow(dst, previous, reference []float32, stride int, step *WarpStep) {
	if !vectorized() {
		warpRowGo(dst, previous, reference, stride, step)
		return
	}
	_, _ = previous[len(dst)+WarpSkips], reference[(WarpPlanes-1)*stride+len(dst)-1]
	_ = dst[7]
	warpRowAVX2(&dst[0], &previous[0], &reference[0], &step.Frame[0], 4*stride, len(dst)/8)
}

// StripMoments returns the sum and the sum of squares of each column.
func StripMoments(strips []Strip) (sum, squares Strip) {
	if !vectorized() || len(strips) == 0 {
		return stripMomentsGo(strips)
	}
	stripMomentsAVX2(&sum[0], &squares[0], &strips[0][0], len(strips))
	return sum, squares
}

// AddScaledTable adds src times scale to dst.
func AddScaledTable(dst, src *[256]float32, scale float32) {
	if !vectorized() {
		addScaledTableGo(dst, src, scale)
		return
	}
	addScaledTableAVX2(&dst[0], &src[0], scale)
}

// AddTableProduct adds a times b to dst.
func AddTableProduct(dst, a, b *[256]float32) {
	if !vectorized() {
		addTableProductGo(dst, a, b)
		return
	}
	addTableProductAVX2(&dst[0], &a[0], &b[0])
}

// RaiseTablePeaks raises dst to (a - shift*b)² * scale where that is larger.
func RaiseTablePeaks(dst, a, b *[256]float32, shift, scale float32) {
	if !vectorized() {
		raiseTablePeaksGo(dst, a, b, shift, scale)
		return
	}
	raiseTablePeaksAVX2(&dst[0], &a[0], &b[0], shift, scale)
}
