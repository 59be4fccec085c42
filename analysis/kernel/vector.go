package kernel

import (
	"math"

	"github.com/leakloop/leakloop/internal/simd"
)

// The functions in this file work element by element over len(dst) values; dst may
// be one of the inputs. The assembly takes whole vectors and the Go twin the rest.

// vectorPart returns how many of n float32 values the assembly takes.
func vectorPart(n int) int { return simd.Part(n, 8) }

// MulAdd sets dst to a*b + c.
func MulAdd(dst, a, b, c []float32) {
	a, b, c = a[:len(dst)], b[:len(dst)], c[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		mulAddAsm(dst[:n], a, b, c, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i]*b[i] + c[i]
	}
}

// Multiply sets dst to a*b.
func Multiply(dst, a, b []float32) {
	a, b = a[:len(dst)], b[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		multiplyAsm(dst[:n], a, b, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] * b[i]
	}
}

// AddScaled sets dst to a + scale*b.
func AddScaled(dst, a, b []float32, scale float32) {
	a, b = a[:len(dst)], b[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		addScaledAsm(dst[:n], a, b, scale, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = a[i] + scale*b[i]
	}
}

// Scale sets dst to scale*x.
func Scale(dst, x []float32, scale float32) {
	x = x[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		scaleAsm(dst[:n], x, scale, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = scale * x[i]
	}
}

// Exp sets dst to e^x, for x up to 88, to five digits or more. Below -60 it
// gives e^-60, which keeps later products clear of the slow subnormal numbers.
func Exp(dst, x []float32) { ExpShifted(dst, x, 0) }

// ExpShifted is Exp of x + shift.
func ExpShifted(dst, x []float32, shift float32) {
	x = x[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		expAsm(dst[:n], x, shift, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(math.Exp(float64(max(x[i]+shift, -60))))
	}
}

// Log sets dst to the natural logarithm of x, which is positive and normal, to six digits.
func Log(dst, x []float32) {
	x = x[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		logAsm(dst[:n], x, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(math.Log(float64(x[i])))
	}
}

// LogRest sets dst to ln(1-x), to six digits however small x is. It takes 1-x to be no less than least.
func LogRest(dst, x []float32, least float32) {
	x = x[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		logRestAsm(dst[:n], x, least, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(math.Log1p(-min(float64(x[i]), 1-float64(least))))
	}
}

// Parabola sets dst to scale * (x + shift)², or to floor where that is more.
func Parabola(dst, x []float32, shift, scale, floor float32) {
	x = x[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		parabolaAsm(dst[:n], x, shift, scale, floor, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = max(scale*(x[i]+shift)*(x[i]+shift), floor)
	}
}

// Dot returns the product of a with the start of b.
func Dot(a, b []float32) (sum float32) {
	b = b[:len(a)]
	n := vectorPart(len(a))
	if n > 0 {
		dotAsm(&sum, a[:n], b, simd.Wide())
	}
	for i := n; i < len(a); i++ {
		sum += a[i] * b[i]
	}
	return sum
}

// Max returns the largest of values, which are not NaN.
func Max(values []float32) float32 {
	top, n := float32(math.Inf(-1)), vectorPart(len(values))
	if n > 0 {
		maxAsm(&top, values[:n], simd.Wide())
	}
	for _, v := range values[n:] {
		if v > top {
			top = v
		}
	}
	return top
}

// ReLU sets dst to max(x, 0).
func ReLU(dst, x []float32) {
	x = x[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		reluAsm(dst[:n], x, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = max(x[i], 0)
	}
}

// ReLUSlope sets dst to grad times ReLU's slope where its output was y.
func ReLUSlope(dst, grad, y []float32) {
	grad, y = grad[:len(dst)], y[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		reluSlopeAsm(dst[:n], grad, y, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		if y[i] > 0 {
			dst[i] = grad[i]
		} else {
			dst[i] = 0
		}
	}
}

// SELU is seluScale*x above zero, and falls towards -seluDepth below.
const seluScale, seluDepth = 1.0507009873554805, 1.7580993408473766

// SELU sets dst to the scaled exponential linear unit of x.
func SELU(dst, x []float32) {
	x = x[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		seluAsm(dst[:n], x, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		if x[i] < 0 {
			dst[i] = float32(seluDepth * (math.Exp(float64(x[i])) - 1))
		} else {
			dst[i] = seluScale * x[i]
		}
	}
}

// SELUSlope sets dst to grad times SELU's slope where its output was y.
func SELUSlope(dst, grad, y []float32) {
	grad, y = grad[:len(dst)], y[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		seluSlopeAsm(dst[:n], grad, y, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		if y[i] < 0 {
			dst[i] = grad[i] * (y[i] + seluDepth)
		} else {
			dst[i] = grad[i] * seluScale
		}
	}
}

// Adam moves mean and square towards grad and grad², keeping the shares beta1 and
// beta2, and sets weights to keep*weights - rate*mean/(sqrt(square)+epsilon).
// It adds 1e-15 to grad, so that a dead unit's averages do not turn subnormal.
func Adam(weights, grad, mean, square []float32, beta1, beta2, rate, epsilon, keep float32) {
	grad, mean, square = grad[:len(weights)], mean[:len(weights)], square[:len(weights)]
	n := vectorPart(len(weights))
	if n > 0 {
		adamAsm(weights[:n], grad, mean, square, beta1, beta2, rate, epsilon, keep, simd.Wide())
	}
	for i := n; i < len(weights); i++ {
		g := grad[i] + 1e-15
		mean[i] = beta1*mean[i] + (1-beta1)*g
		square[i] = beta2*square[i] + (1-beta2)*g*g
		weights[i] = keep*weights[i] - rate*mean[i]/(float32(math.Sqrt(float64(square[i])))+epsilon)
	}
}

// CentreCodes sets dst to codes minus mean.
func CentreCodes(dst []float32, codes []int16, mean []float32) {
	codes, mean = codes[:len(dst)], mean[:len(dst)]
	n := vectorPart(len(dst))
	if n > 0 {
		centreCodesAsm(dst[:n], codes, mean, simd.Wide())
	}
	for i := n; i < len(dst); i++ {
		dst[i] = float32(codes[i]) - mean[i]
	}
}
