package stats

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/simd"
)

// slowSNR follows the definition, in two passes.
func slowSNR(b *capture.Batch, label Label, t int, weighting Weighting) float64 {
	x := column(b, t)
	classes := map[byte][]float64{}
	for i, v := range x {
		classes[label.Of(b, i)] = append(classes[label.Of(b, i)], v)
	}
	var signal, within float64
	mean := stat.Mean(x, nil)
	for _, members := range classes {
		m := stat.Mean(members, nil)
		weight := float64(len(members)) / float64(len(x))
		if weighting == EqualClasses {
			weight = 1 / float64(len(classes))
		}
		signal += weight * (m - mean) * (m - mean)
		for _, v := range members {
			within += (v - m) * (v - m) / float64(len(x))
		}
	}
	return signal / within
}

func TestSNRFollowsItsDefinition(t *testing.T) {
	for _, traces := range []int{100, 5000} {
		for name, b := range awkward(traces, 70) {
			t.Run(fmt.Sprint(name, traces), func(t *testing.T) {
				s := NewSNR(b.Layout, someLabels())
				inPieces(7, b, s.Add, func(b *capture.Batch) { s.Curves(BySize); s.Add(b) })
				for _, weighting := range []Weighting{BySize, EqualClasses} {
					for l, curve := range s.Curves(weighting) {
						for sample := 0; sample < b.Samples; sample += 3 {
							near(t, "SNR", curve[sample], slowSNR(b, someLabels()[l], sample, weighting), 1e-9)
						}
					}
				}
			})
		}
	}
}

func TestClassMeans(t *testing.T) {
	for name, b := range awkward(400, 70) {
		s := NewSNR(b.Layout, someLabels())
		inPieces(7, b, s.Add)
		x, member := column(b, 69), make([]float64, b.Len())
		for class, means := range s.ClassMeans(2) {
			for i := range member {
				member[i] = float64(1 ^ class ^ int(someLabels()[2].Of(b, i)))
			}
			near(t, name, means[69], stat.Mean(x, member)-stat.Mean(x, nil), 1e-9)
			near(t, "size", s.ClassSizes(2)[class], stat.Mean(member, nil)*400, 1e-12)
		}
	}
}

func TestSNROfCodesIgnoresBatching(t *testing.T) {
	b := noise(1, false, 3000, 130, 100, 900)
	whole, pieces := NewSNR(b.Layout, someLabels()), NewSNR(b.Layout, someLabels())
	whole.Add(b)
	inPieces(2, b, pieces.Add)
	if !reflect.DeepEqual(whole.Curves(BySize), pieces.Curves(BySize)) {
		t.Error("the curves differ")
	}
}

// Repeating every trace changes no SNR, so a small set gives the answer for a huge one.
func TestSNRIsExactPastTheRangeOfInt32(t *testing.T) {
	for _, level := range []float64{-32767, 32766} {
		b := noise(1, false, 1000, 3, level, 0.7)
		all := NewSNR(b.Layout, someLabels())
		for range 500 { // enough to overflow int32 several times
			all.Add(b)
		}
		for l, curve := range all.Curves(BySize) {
			for sample, got := range curve {
				near(t, "SNR", got, slowSNR(b, someLabels()[l], sample, BySize), 1e-11)
			}
		}
	}
}

func TestSNROfDegenerateSamples(t *testing.T) {
	label := SboxLabel(Weight, 0)
	for _, float := range []bool{false, true} {
		for _, traces := range []int{0, 1, 2, 500} {
			b := noise(1, float, traces, 2, 0.1, 0)
			for i := range traces {
				set(b, i, 1, float64(label.Of(b, i)))
			}
			s := NewSNR(b.Layout, []Label{label})
			s.Add(b)
			for _, weighting := range []Weighting{BySize, EqualClasses} {
				curve, threshold := s.Curves(weighting)[0], s.Threshold(0, weighting, 0.01, 2)
				if sum := curve[1] + threshold + s.Floor(0, weighting); curve[0] != 0 || math.IsNaN(sum) || math.IsInf(sum, 0) {
					t.Errorf("%d traces: curve %v, threshold %v", traces, curve, threshold)
				}
				if found := curve[1] > threshold; found != (traces == 500) {
					t.Errorf("%d traces: a leak without noise reads %v against %v", traces, curve[1], threshold)
				}
			}
		}
	}
}

func TestSNRFloorAndThresholdDescribeNoise(t *testing.T) {
	b := noise(5, false, 600, 8000, 0, 50)
	s := NewSNR(b.Layout, someLabels())
	s.Add(b)
	for _, weighting := range []Weighting{BySize, EqualClasses} {
		for l, curve := range s.Curves(weighting) {
			near(t, "mean of noise", stat.Mean(curve, nil), s.Floor(l, weighting), 0.05)
			alarms, threshold := 0, s.Threshold(l, weighting, 0.5, 20)
			for _, v := range curve {
				if v > threshold {
					alarms++
				}
			}
			// 200 are expected, give or take 14.
			if alarms > 250 || weighting == BySize && alarms < 150 {
				t.Errorf("label %d, weighting %d: %d false alarms", l, weighting, alarms)
			}
		}
	}
}

func TestOneStrayValueIsNoPerfectLeak(t *testing.T) {
	b := noise(1, true, 300, 1, 0.1, 0)
	for i := range b.Len() {
		b.Plaintext.Row(i)[0] = byte(min(i, 1+i%100))
	}
	b.Values[0] = 0.05
	s := NewSNR(b.Layout, []Label{SboxLabel(Identity, 0)})
	s.Add(b)
	if snr := s.Curves(BySize)[0][0]; snr != 0 {
		t.Errorf("SNR %v", snr)
	}
}

func TestEvidenceIgnoresGlitchesAndKeepsLeaks(t *testing.T) {
	b, r, label := noise(1, false, 500, 2000, 0, 10), capture.Seed(2).Rand(), SboxLabel(Weight, 0)
	for sample := 1; sample < b.Samples; sample++ {
		b.Trace(r.IntN(b.Len()))[sample] += 300
	}
	for i := range b.Len() {
		b.Trace(i)[0] += 4 * int16(label.Of(b, i))
	}
	s, moments := NewSNR(b.Layout, []Label{label}), NewMoments(b.Layout)
	s.Add(b)
	moments.Add(b)
	threshold := s.Threshold(0, BySize, 0.01, b.Samples)
	curves, leaks := s.Assess(BySize, moments, []float64{threshold})
	if peak, _ := Peak(curves[0][1:]); peak < threshold || len(leaks[0]) != 1 || leaks[0][0].Sample != 0 {
		t.Fatalf("against %v, glitches read %v raw, and the leaks are %v", threshold, peak, leaks[0])
	}
	near(t, "evidence of the leak", leaks[0][0].Evidence, curves[0][0], 0.2)
}

// A file lends float32 as it is stored, with anything beside a trace, and reads as float64 what it cannot lend.
func TestLentSamplesGiveWhatCopiedOnesDo(t *testing.T) {
	const samples, stride = 70, 75
	for _, traces := range []int{100, 3000} {
		b := noise(1, true, traces, samples, 100, 1)
		stored := slices.Repeat([]float32{float32(math.NaN())}, traces*stride)
		for i, v := range b.Values {
			stored[i/samples*stride+i%samples], b.Values[i] = float32(v), float64(float32(v))
		}
		lent := b.WithTable(simd.TableOf(simd.Float32, stored, stride), samples)
		results := func(pieces ...*capture.Batch) []float64 {
			snr, moments := NewSNR(b.Layout, someLabels()), NewMoments(b.Layout)
			test, cpa := NewTTest(b.Layout, SecondOrder), NewCPA(b.Layout, CPAOptions{Bytes: []int{3}})
			for _, piece := range pieces {
				snr.AddWith(piece, moments)
				test.Add(piece)
				cpa.Add(piece)
			}
			if !moments.Finite() || !test.Finite() || !cpa.Finite() {
				t.Error("what lies beside the traces has reached their sums")
			}
			mean, variance := moments.At(samples - 1)
			return slices.Concat(slices.Concat(snr.Curves(BySize)...), test.Curves()[1].T(),
				cpa.Peaks()[0].Correlation[:], []float64{mean, variance})
		}
		want := results(b)
		mixed := results(lent.Slice(0, 30), b.Slice(30, 60), lent.Slice(60, traces))
		for _, got := range [][]float64{results(lent), mixed} {
			for i := range want {
				near(t, "a result", got[i], want[i], 1e-9)
			}
		}
	}
}
