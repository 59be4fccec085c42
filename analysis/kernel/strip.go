package kernel

//go:generate go run -C gen ./align -out ../align_amd64.s -stubs ../align_amd64.go -pkg kernel

// StripWidth is the number of columns in a Strip.
const StripWidth = 16

// Strip is a few neighbouring columns of one trace.
type Strip [StripWidth]float32

// Stack has a strip for each value of a byte. Two fit the first-level cache.
type Stack [256]Strip

func stackSumsGo(sums *Stack, strips []Strip, class []byte) {
	for i := range strips {
		sum := &sums[class[i]]
		for c, v := range &strips[i] {
			sum[c] += v
		}
	}
}

func stackWalshGo(dst, src *Stack, scale *[256]float32) {
	for row := range dst {
		for c, v := range &src[row] {
			dst[row][c] = v * scale[row]
		}
	}
	for span := 1; span < len(dst); span *= 2 {
		for row := range dst {
			if row&span != 0 {
				continue
			}
			a, b := &dst[row], &dst[row+span]
			for c := range a {
				a[c], b[c] = a[c]+b[c], a[c]-b[c]
			}
		}
	}
}

func stackPeaksGo(src *Stack, total *Strip, shift, scale *[256]float32) (peak Strip) {
	for row := range src {
		for c, v := range &src[row] {
			v -= shift[row] * total[c]
			peak[c] = max(peak[c], v*v*scale[row])
		}
	}
	return peak
}

func stackDotGo(src *Stack, weights *[256]float32) (dot Strip) {
	for row := range src {
		for c, v := range &src[row] {
			dot[c] += v * weights[row]
		}
	}
	return dot
}

func centreCodesGo(dst []float32, codes []int16, mean []float32) {
	for t := range dst {
		dst[t] = float32(codes[t]) - mean[t]
	}
}

func stripMomentsGo(strips []Strip) (sum, squares Strip) {
	for i := range strips {
		for c, v := range &strips[i] {
			sum[c] += v
			squares[c] += v * v
		}
	}
	return sum, squares
}

func addScaledTableGo(dst, src *[256]float32, scale float32) {
	for i, v := range src {
		dst[i] += v * scale
	}
}

func addTableProductGo(dst, a, b *[256]float32) {
	for i, v := range a {
		dst[i] += v * b[i]
	}
}

func raiseTablePeaksGo(dst, a, b *[256]float32, shift, scale float32) {
	for i, v := range a {
		v -= shift * b[i]
		dst[i] = max(dst[i], v*v*scale)
	}
}
