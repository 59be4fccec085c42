package model

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
)

// draw returns correlated rows, far from zero, whose first two values follow the class.
func draw(seed uint64, n, width, classes int) (rows []float32, labels []byte) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range n {
		class, last := random.IntN(classes), 0.0
		for j := range width {
			last = 0.6*last + random.NormFloat64()
			rows = append(rows, float32(20000+last+float64(class>>j&1)))
		}
		labels = append(labels, byte(class))
	}
	return rows, labels
}

func wide(rows []float32, width int) *mat.Dense {
	data := make([]float64, len(rows))
	for i, v := range rows {
		data[i] = float64(v)
	}
	return mat.NewDense(len(rows)/width, width, data)
}

func TestPoolAgreesWithGonum(t *testing.T) {
	const n, width = 2500, 53
	rows, _ := draw(1, n, width, 4)
	a, b := NewScatter(width), NewScatter(width)
	a.Add(rows[:7*width])
	a.Add(rows[7*width : 1500*width])
	b.Add(rows[1500*width:])
	g := Pool(a, NewScatter(width), b)
	var want mat.SymDense
	stat.CovarianceMatrix(&want, wide(rows, width), nil)
	for i := range width {
		if mean := stat.Mean(mat.Col(nil, i, wide(rows, width)), nil); math.Abs(g.Mean[i]-mean) > 1e-5 {
			t.Fatalf("mean %d is %v, want %v", i, g.Mean[i], mean)
		}
		for j := range width {
			if math.Abs(g.Cov[i][j]*n/(n-1)-want.At(i, j)) > 1e-4 {
				t.Fatalf("covariance %d, %d is %v, want %v", i, j, g.Cov[i][j], want.At(i, j))
			}
		}
	}
}

func TestRegressionIgnoresConstantAndRepeatedValues(t *testing.T) {
	random, s := rand.New(rand.NewPCG(2, 0)), NewScatter(5)
	for range 4000 {
		x, y := float32(random.NormFloat64()), float32(random.NormFloat64())
		s.Add([]float32{x, 7, x, y, 3 + 2*x - y + float32(random.NormFloat64())/2})
	}
	weights, intercept, residual := Pool(s).Regress(4, 0, 4, 0)
	for i, want := range []float64{2, 0, 0, -1, 3, 0.25} {
		if got := append(weights, intercept, residual)[i]; math.Abs(got-want) > 0.03 {
			t.Errorf("figure %d is %v, want %v", i, got, want)
		}
	}
}

// posterior turns log-likelihoods into probabilities, in place.
func posterior[T float32 | float64](logs []T) {
	top, total := slices.Max(logs), T(0)
	for i, v := range logs {
		logs[i] = T(math.Exp(float64(v - top)))
		total += logs[i]
	}
	for i := range logs {
		logs[i] /= total
	}
}

func TestTemplatesGiveTheGaussianPosterior(t *testing.T) {
	for _, width := range []int{3, 9} {
		const classes = 4
		rows, labels := draw(3, 3000, width, classes)
		c, own := NewClasses(width, classes), make([]Gaussian, classes)
		c.Add(rows, labels)
		for class := range own {
			s := NewScatter(width)
			for i, label := range labels {
				if int(label) == class {
					s.Add(rows[i*width:][:width])
				}
			}
			own[class] = Pool(s)
		}
		lda, err := LDA(c.Pooled(), classes-1, 0)
		if err != nil {
			t.Fatal(err)
		}
		for template, gaussians := range map[*Template][]Gaussian{lda: c.Pooled(), QDA(own, 0): own} {
			logs := template.LogLikelihoods(rows[:20*width])
			for i := range 20 {
				got, want := logs[i*classes:][:classes], make([]float64, classes)
				for class, g := range gaussians {
					cov := mat.NewSymDense(width, nil)
					for j := range width * width {
						cov.SetSym(j/width, j%width, g.Cov[j/width][j%width])
					}
					var l mat.Cholesky
					l.Factorize(cov)
					distance := stat.Mahalanobis(wide(rows, width).RowView(i), mat.NewVecDense(width, g.Mean), &l)
					want[class] = -(distance*distance + l.LogDet()) / 2
				}
				posterior(got)
				posterior(want)
				for class := range want {
					if math.Abs(float64(got[class])-want[class]) > 1e-3 {
						t.Fatalf("width %d, row %d: posterior %v, want %v", width, i, got, want)
					}
				}
			}
		}
	}
}

// One bit sent as ±1 through noise of variance 1 carries 0.4859 bits.
func TestPerceivedInformationOfAKnownChannel(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 0))
	var right, wrong Mean
	for range 40000 {
		class := random.IntN(2)
		y := float32(2*class-1) + float32(random.NormFloat64())
		right.Add(Perceived([]float32{-y, y}, class))
		wrong.Add(Perceived([]float32{-y, y}, random.IntN(2)))
	}
	if pi := right.Interval(); pi.Low > 0.4859 || pi.High < 0.4859 || pi.High-pi.Low > 0.02 {
		t.Errorf("PI is %+v, want 0.4859", pi)
	}
	if pi := wrong.Interval(); pi.High >= 0 {
		t.Errorf("PI with shuffled labels is %+v, want under 0", pi)
	}
}
