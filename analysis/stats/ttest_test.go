package stats

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/capture"
)

// slowT is Welch's t of what prepare makes of each group's columns.
func slowT(b *capture.Batch, samples []int, prepare func(columns [][]float64) []float64) float64 {
	var mean, spread [2]float64
	for g := range 2 {
		columns := make([][]float64, len(samples))
		for k, t := range samples {
			for i, v := range column(b, t) {
				if int(b.Flags[i]/capture.Fixed) == g {
					columns[k] = append(columns[k], v)
				}
			}
		}
		x := prepare(columns)
		mean[g], spread[g] = stat.Mean(x, nil), stat.Variance(x, nil)/float64(len(x))
	}
	return (mean[1] - mean[0]) / math.Sqrt(spread[0]+spread[1])
}

func moment(order Order) func([][]float64) []float64 {
	return func(columns [][]float64) []float64 {
		x := columns[0]
		mean, deviation := stat.PopMeanStdDev(x, nil)
		for i := range x {
			if order == SecondOrder {
				x[i] = (x[i] - mean) * (x[i] - mean)
			} else if order > SecondOrder {
				x[i] = math.Pow((x[i]-mean)/deviation, float64(order))
			}
		}
		return x
	}
}

func centredProduct(columns [][]float64) []float64 {
	product := slices.Repeat([]float64{1}, len(columns[0]))
	for _, x := range columns {
		mean := stat.Mean(x, nil)
		for i, v := range x {
			product[i] *= v - mean
		}
	}
	return product
}

func TestTTestFollowsItsDefinition(t *testing.T) {
	for name, b := range awkward(300, 1100) {
		for highest := FirstOrder; highest <= HighestOrder; highest++ {
			s := NewTTest(b.Layout, highest)
			s.Add(b.Slice(0, 1)) // a poor origin
			inPieces(7, b.Slice(1, 300), s.Add)
			for order := FirstOrder; order <= highest; order++ {
				curve := s.Curves()[order-1].T()
				for sample := b.Samples - 1; sample >= 0; sample -= 7 {
					if want := slowT(b, []int{sample}, moment(order)); !(math.Abs(curve[sample]-want) < 1e-8) {
						t.Fatalf("%s, order %d, sample %d: t = %v, want %v", name, order, sample, curve[sample], want)
					}
				}
			}
		}
	}
}

func someTuples(samples int) (tuples []Tuple) {
	r := capture.Seed(5).Rand()
	for range 150 {
		tuples = append(tuples, Tuple{r.IntN(samples), r.IntN(samples), r.IntN(samples)}[r.IntN(2):])
	}
	return tuples
}

func TestTupleTestFollowsItsDefinition(t *testing.T) {
	for name, b := range awkward(300, 12) {
		tuples := someTuples(b.Samples)
		s := NewTupleTest(b.Layout, tuples)
		inPieces(7, b, s.Add)
		for i, got := range s.Curve().T() {
			if want := slowT(b, tuples[i], centredProduct); !(math.Abs(got-want) < 1e-8) {
				t.Fatalf("%s, samples %v: t = %v, want %v", name, tuples[i], got, want)
			}
		}
	}
}

// Sample d-1 holds the sum of d shares of one bit, and samples 4 to 6 the three shares apart.
func TestSharesShowAtTheirOrderAndNoLower(t *testing.T) {
	b, r := noise(1, true, 40_000, 8, 3, 0.1), capture.Seed(2).Rand()
	for i := range b.Len() {
		for shares := 1; shares <= 4; shares++ {
			rest := r.IntN(2) &^ int(b.Flags[i]/capture.Fixed)
			for k := range shares {
				share := rest
				if k < shares-1 {
					share = r.IntN(2)
				}
				rest ^= share
				b.Values[i*8+shares-1] += float64(share)
				if shares == 3 {
					b.Values[i*8+4+k] += float64(share)
				}
			}
		}
		b.Values[i*8+7] = 0.1
	}
	s, tuples := NewTTest(b.Layout, FourthOrder), NewTupleTest(b.Layout, []Tuple{{4, 5}, {4, 5, 6}, {4, 5, 7}})
	s.Add(b)
	tuples.Add(b)
	threshold := s.Threshold(0.01, 16)
	for order := FirstOrder; order <= FourthOrder; order++ {
		curve := s.Curves()[order-1].T()
		if hidden, _ := Peak(curve[order:]); math.Abs(curve[order-1]) < threshold || hidden > threshold {
			t.Errorf("order %d: %.1f against %.1f", order, curve, threshold)
		}
	}
	if curve := tuples.Curve().T(); math.Abs(curve[0]) > threshold || math.Abs(curve[1]) < threshold || curve[2] != 0 {
		t.Errorf("tuples: %.1f against %.1f", curve, threshold)
	}
}

func TestMomentsAreExactPastTheRangeOfFloat64(t *testing.T) {
	const repeats = 16_000
	b := noise(1, false, 1000, 3, 0, 40000)
	all := NewMoments(b.Layout)
	for range repeats {
		all.Add(b)
	}
	for sample := range b.Samples {
		var first, second int64
		for i := range b.Len() {
			d := int64(at(b, i, sample) - all.Rows[0][sample])
			first, second = first+d*repeats, second+d*d*repeats
		}
		var c central
		sums := []float64{0, all.Rows[1][sample], all.squares(sample, all.Rows[2][sample])}
		c.read(all, 0, 4)
		if second < 1<<53 || sums[1] != float64(first) || sums[2] != float64(second) {
			t.Errorf("sample %d: sums %v, want %d and %d", sample, sums[1:3], first, second)
		}
		near(t, "fourth moment", c.moment[4][sample], stat.Moment(4, column(b, sample), nil), repeats*1000*0x1p-53)
	}
}

func TestTTestOfDegenerateSamples(t *testing.T) {
	for _, float := range []bool{false, true} {
		for _, traces := range []int{0, 1, 3, 200} {
			b := noise(1, float, traces, 2, 0.1, 0)
			for i := range traces {
				set(b, i, 1, float64(b.Flags[i]))
			}
			s := NewTTest(b.Layout, SecondOrder)
			s.Add(b)
			first, second, threshold := s.Curves()[FirstOrder-1].T(), s.Curves()[SecondOrder-1].T(), s.Threshold(0.01, 4)
			if first[0] != 0 || second[0] != 0 || second[1] != 0 || (first[1] > threshold) != (traces == 200) {
				t.Errorf("%d traces: %v and %v against %v", traces, first, second, threshold)
			}
			if effect := s.DetectableEffect(threshold, 0.95); !(effect > 0 && effect <= Unreachable) {
				t.Errorf("%d traces: effect %v", traces, effect)
			}
		}
	}
}

func TestThresholdsMatchTables(t *testing.T) {
	near(t, "normal", NormalThreshold(0.01, 5000), 4.7534, 1e-4)
	near(t, "Student, 10 degrees", studentThreshold(0.001, 10), 4.587, 1e-4)
	near(t, "F(8, 20)", varianceRatio(0.01, 8, 20)*20/8, 3.564, 1e-3)
	for _, freedom := range []float64{1e5, 9e6, 2e7, 1e9} {
		near(t, "Student, many degrees", studentThreshold(1e-10, freedom), NormalThreshold(1e-10, 1), 2e-4)
		near(t, "chi-squared, 8 degrees", varianceRatio(0.001, 8, freedom)*freedom, 26.124, 3e-4)
	}
}

func TestDetectableEffectIsFoundAsOftenAsPromised(t *testing.T) {
	b := noise(3, false, 1000, 2000, 0, 1000)
	s := NewTTest(b.Layout, SecondOrder)
	s.Add(b)
	threshold := s.Threshold(0.01, b.Samples)
	if peak, _ := Peak(s.Curves()[FirstOrder-1].T()); peak > threshold {
		t.Fatalf("noise reads %v against %v", peak, threshold)
	}
	shift := int16(1000 * s.DetectableEffect(threshold, 0.8))
	for i := range b.Codes {
		b.Codes[i] += shift * int16(b.Flags[i/b.Samples]/capture.Fixed)
	}
	s = NewTTest(b.Layout, SecondOrder)
	s.Add(b)
	found := 0.0
	for _, v := range s.Curves()[FirstOrder-1].T() {
		if v > threshold {
			found++
		}
	}
	near(t, "share found", found/float64(b.Samples), 0.8, 0.04)
}
