package localize

import (
	"math"
	"math/bits"
	"slices"

	"gonum.org/v1/gonum/stat/distuv"

	"github.com/leakloop/leakloop/analysis/kernel"
)

// classSums are the first two moments of each input, the first by class.
type classSums struct {
	inputs  int
	counts  []float64
	sums    []float32 // classes x inputs
	squares []float32 // of the latest rows; float32 would drop small terms from a long sum
	total   []float64 // of the earlier squares
	n       int
}

func newClassSums(classes, inputs int) *classSums {
	return &classSums{
		inputs: inputs, counts: make([]float64, classes), sums: make([]float32, classes*inputs),
		squares: make([]float32, inputs), total: make([]float64, inputs),
	}
}

func (s *classSums) add(row []float32, class byte) {
	sum := s.sums[int(class)*s.inputs:][:s.inputs]
	kernel.AddScaled(sum, sum, row, 1)
	kernel.MulAdd(s.squares, row, row, s.squares)
	s.counts[class]++
	if s.n++; s.n%4096 == 0 {
		for j, v := range s.squares {
			s.total[j] += float64(v)
		}
		clear(s.squares)
	}
}

// constant reports whether hardly any trace lies outside the commonest class.
func (s *classSums) constant() bool { return float64(s.n)-slices.Max(s.counts) < 4 }

// trend returns the Hamming weight that each class stands for, standardized over the traces.
func (s *classSums) trend() []float64 {
	weights := make([]float64, len(s.counts))
	var mean, square float64
	for c, count := range s.counts {
		if weights[c] = float64(c); len(weights) == 256 {
			weights[c] = float64(bits.OnesCount8(uint8(c)))
		}
		mean += count * weights[c]
		square += count * weights[c] * weights[c]
	}
	mean /= float64(s.n)
	for c := range weights {
		weights[c] = (weights[c] - mean) * inverseRoot(square/float64(s.n)-mean*mean)
	}
	return weights
}

// effect is how one input's mean depends on the class, in that input's standard deviations.
type effect struct {
	mean, scale float64 // what standardizes the input
	slope       float64 // along the trend
	z           float64 // of the slope, unsigned
	chi2        float64 // of the differences between all classes
	freedom     float64
}

func (s *classSums) effect(j int, trend []float64) effect {
	n, e := float64(s.n), effect{freedom: -1}
	for c := range s.counts {
		e.mean += float64(s.sums[c*s.inputs+j]) / n
	}
	e.scale = inverseRoot((s.total[j]+float64(s.squares[j]))/n - e.mean*e.mean)
	for c, count := range s.counts {
		if count > 0 {
			excess := (float64(s.sums[c*s.inputs+j]) - count*e.mean) * e.scale
			e.slope += excess * trend[c] / n
			e.chi2 += excess * excess / count
			e.freedom++
		}
	}
	e.z = math.Abs(e.slope) * math.Sqrt(n)
	return e
}

// chance returns the z-score that one of so many two-sided tests exceeds once in a hundred times.
func chance(tests int) float64 { return -distuv.UnitNormal.Quantile(0.005 / float64(tests)) }

// start returns a lead for each input: its z-score in the plain statistics, as a
// multiple of what chance would give. The pair scan may cost about as much as
// training does, which passes so many rows through the network.
func start(train examples, sums *classSums, trainingRows int) []float64 {
	leads, trend := make([]float64, train.inputs), sums.trend()
	single, paired := chance(2*train.inputs), chance(train.inputs*(train.inputs+1)/2)
	pairs := scanPairs(train.head(min(pairTraces, 6*hiddenWidth*trainingRows/train.inputs)), trend)
	for j := range leads {
		e := sums.effect(j, trend)
		z := e.z
		if e.freedom > 1 { // Wilson and Hilferty's normal approximation
			v := 2 / (9 * e.freedom)
			z = max(z, (math.Cbrt(e.chi2/e.freedom)-1+v)/math.Sqrt(v))
		}
		if leads[j] = z / single; pairs[j].z > paired {
			leads[j] = max(leads[j], pairs[j].z/paired)
		}
	}
	return leads
}

// pairTraces is the most traces that a pair scan takes.
const pairTraces = 1 << 15

// pair is an input's strongest product with any input, itself included.
type pair struct {
	partner int
	z       float64
}

// scanPairs correlates the trend with every product of two inputs, from which the
// class means were taken. It takes inputs² operations for each example.
func scanPairs(e examples, trend []float64) []pair {
	const strip, chunk = 96, 64
	d := e.inputs
	means := classMeans(e)
	damping, zero := tailDamping(e, means), make([]float32, d)
	pairs, tall := make([]pair, d), min(d, 4*strip)
	products, residuals, weighted := make([]float32, tall*d), make([]float32, chunk*d), make([]float32, chunk*tall)
	for top := 0; top < d; top += tall {
		// Rows from top on, and of those the columns on and after the diagonal.
		rows, cols := min(tall, d-top), d-top
		clear(products)
		for first := 0; first < e.len(); first += chunk {
			n := min(chunk, e.len()-first)
			for i, class := range e.y[first : first+n] {
				kernel.AddScaled(residuals[i*cols:][:cols], e.row(first + i)[top:], means[int(class)*d+top:], -1)
				kernel.MulAdd(residuals[i*cols:][:cols], residuals[i*cols:], damping[top:], zero)
				kernel.Scale(weighted[i*rows:][:rows], residuals[i*cols:], float32(trend[class]))
			}
			for at := 0; at < rows; at += strip {
				height := min(strip, rows-at)
				kernel.MulInto(kernel.RowMajor(products, rows, cols).Block(at, at, height, cols-at),
					kernel.RowMajor(weighted, n, rows).T().Block(at, 0, height, n),
					kernel.RowMajor(residuals, n, cols).Block(0, at, n, cols-at))
			}
		}
		scale := inverseRoot(float64(e.len()))
		for i := range rows {
			products[i*cols+i] /= math.Sqrt2 // a square has twice the variance of a product
			for j := i; j < cols; j++ {
				z := math.Abs(float64(products[i*cols+j])) * scale
				if z > pairs[top+i].z {
					pairs[top+i] = pair{top + j, z}
				}
				if z > pairs[top+j].z {
					pairs[top+j] = pair{top + i, z}
				}
			}
		}
	}
	return pairs
}

// tailDamping returns for each input the factor, at most 1, that gives its residuals
// a Gaussian's fourth moment. That bounds the variance of their products.
func tailDamping(e examples, means []float32) []float32 {
	factors, square, zero := make([]float32, e.inputs), make([]float32, e.inputs), make([]float32, e.inputs)
	for i, class := range e.y {
		kernel.AddScaled(square, e.row(i), means[int(class)*e.inputs:], -1)
		kernel.MulAdd(square, square, square, zero)
		kernel.MulAdd(factors, square, square, factors)
	}
	for j, sum := range factors {
		factors[j] = float32(math.Pow(max(1, float64(sum)/float64(3*e.len())), -0.25))
	}
	return factors
}

// classMeans returns a classes x inputs matrix; the row of an absent class is zero.
func classMeans(e examples) []float32 {
	s := newClassSums(e.classes, e.inputs)
	for i, class := range e.y {
		s.add(e.row(i), class)
	}
	for c, count := range s.counts {
		row := s.sums[c*e.inputs:][:e.inputs]
		kernel.Scale(row, row, float32(1/max(1, count)))
	}
	return s.sums
}
