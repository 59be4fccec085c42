package stats

import (
	"math"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/capture"
)

func slowT(b *capture.Batch, t int, order Order) float64 {
	var groups [2][]float64
	for i, v := range column(b, t) {
		g := b.Flags[i] / capture.Fixed
		groups[g] = append(groups[g], v)
	}
	var mean, spread [2]float64
	for g, x := range groups {
		if m := stat.Mean(x, nil); order == SecondOrder {
			for i := range x {
				x[i] = (x[i] - m) * (x[i] - m)
			}
		}
		mean[g], spread[g] = stat.Mean(x, nil), stat.Variance(x, nil)/float64(len(x))
	}
	return (mean[1] - mean[0]) / math.Sqrt(spread[0]+spread[1])
}

func TestTTestFollowsItsDefinition(t *testing.T) {
	for name, b := range awkward(300, stripeSamples+21) {
		t.Run(name, func(t *testing.T) {
			s, other := NewTTest(b.Layout), NewTTest(b.Layout)
			s.Add(b.Slice(0, 40))
			other.Add(b.Slice(40, 80))
			inPieces(7, b.Slice(80, 300), s.Add, other.Add)
			s.Merge(other)
			for _, order := range []Order{FirstOrder, SecondOrder} {
				for sample, got := range s.Curve(order) {
					if want := slowT(b, sample, order); !(math.Abs(got-want) < 1e-8) {
						t.Fatalf("order %d, sample %d: t = %v, want %v", order, sample, got, want)
					}
				}
			}
		})
	}
}

func TestMomentsAreExactOverABillionTraces(t *testing.T) {
	b := noise(1, false, 1000, 9, 0, 40000)
	part, all := NewMoments(b.Layout), NewMoments(b.Layout)
	for range 1200 {
		part.Add(b)
	}
	all.Add(b.Slice(500, 1000)) // for another origin
	all.Add(b.Slice(0, 500))
	for range 1000 {
		all.Merge(part)
	}
	for sample := range b.Samples {
		origin, sums := all.sums(sample)
		var first, second int64
		for i := range b.Len() {
			d := int64(at(b, i, sample) - origin)
			first, second = first+d*1_200_001, second+d*d*1_200_001
		}
		if sums[0] != float64(first) || sums[1] != float64(second) {
			t.Errorf("sample %d: sums %v, want %d and %d", sample, sums[:2], first, second)
		}
		near(t, "fourth moment", all.central(sample).fourth, stat.Moment(4, column(b, sample), nil), 1e-10)
	}
}

func TestTTestOfDegenerateSamples(t *testing.T) {
	for _, float := range []bool{false, true} {
		for _, traces := range []int{0, 1, 3, 200} {
			b := noise(1, float, traces, 2, 0.1, 0)
			for i := range traces {
				set(b, i, 1, float64(b.Flags[i]))
			}
			s := NewTTest(b.Layout)
			s.Add(b)
			first, second, threshold := s.Curve(FirstOrder), s.Curve(SecondOrder), s.Threshold(0.01, 4)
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
	s := NewTTest(b.Layout)
	s.Add(b)
	threshold := s.Threshold(0.01, b.Samples)
	if peak, _ := Peak(s.Curve(FirstOrder)); peak > threshold {
		t.Fatalf("noise reads %v against %v", peak, threshold)
	}
	shift := int16(1000 * s.DetectableEffect(threshold, 0.8))
	for i := range b.Codes {
		b.Codes[i] += shift * int16(b.Flags[i/b.Samples]/capture.Fixed)
	}
	s = NewTTest(b.Layout)
	s.Add(b)
	found := 0.0
	for _, v := range s.Curve(FirstOrder) {
		if v > threshold {
			found++
		}
	}
	near(t, "share found", found/float64(b.Samples), 0.8, 0.04)
}
