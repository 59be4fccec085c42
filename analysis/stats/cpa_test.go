package stats

import (
	"fmt"
	"math"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

func TestCPAIsPearsonsCorrelation(t *testing.T) {
	targets := []Target{{}, {Distance: true}, {LastRound: true, Model: LowBit}, {LastRound: true, Distance: true},
		{Inner: true, OuterKey: aes.Block{1, 2}}, {LastRound: true, Distance: true, Inner: true, OuterKey: aes.Block{3}}}
	for _, target := range targets {
		for _, traces := range []int{60, 1100} {
			for name, b := range awkward(traces, 67) {
				t.Run(fmt.Sprint(target.Round(), name, traces), func(t *testing.T) { checkCPA(t, b, target) })
			}
		}
	}
}

func checkCPA(t *testing.T, b *capture.Batch, target Target) {
	options := CPAOptions{Target: target, Bytes: []int{4, 13}}
	c := NewCPA(b.Layout, options)
	inPieces(3, b, c.Add)
	peaks := c.Peaks()
	for _, guess := range []byte{0, 0x5a, 0xff} {
		curves := c.Curves(aes.Block{4: guess, 13: guess})
		for p, position := range options.Bytes {
			predicted, want := make([]float64, b.Len()), make([]float64, b.Samples)
			for i := range predicted {
				predicted[i] = float64(target.Predict(b, i, position, guess))
			}
			for sample := range want {
				want[sample] = stat.Correlation(predicted, column(b, sample), nil)
				near(t, "correlation", curves[p][sample], want[sample], 1e-8)
			}
			peak, sample := Peak(want)
			near(t, "score", peaks[p].Correlation[guess], peak, 1e-9)
			if peaks[p].Byte != position || peaks[p].Sample[guess] != sample {
				t.Errorf("byte %d peaks at %d, want byte %d at %d", peaks[p].Byte, peaks[p].Sample[guess], position, sample)
			}
		}
	}
}

// Rows come singly, by the transforms, and by both in turn.
func TestGuessSumsScoreAsACPADoes(t *testing.T) {
	const traces, samples = 3000, 4
	b := noise(1, false, traces, samples, 0, 9)
	rows := kernel.RowMajor(make([]float32, traces*(1+samples)), traces, 1+samples)
	for i := range traces {
		b.Trace(i)[2] += int16(Target{}.Predict(b, i, 5, 0x2b))
		rows.Data[i*rows.Cols] = float32(b.Plaintext.Row(i)[5])
		capture.Row(b, i, rows.Data[i*rows.Cols+1:][:samples])
	}
	c := NewCPA(b.Layout, CPAOptions{Bytes: []int{5}})
	c.Add(b)
	want := c.Peaks().Scores()[5]
	for _, step := range []int{1, 47, 1000} {
		sums, scratch := NewGuessSums(samples), new(GuessScratch)
		for first := 0; first < traces; first += step {
			sums.AddRows(Target{}.Prediction(), rows.Block(first, 0, min(step, traces-first), rows.Cols), 0, 1, scratch)
		}
		var got [256]float64
		sums.AddScores(&got)
		for guess := range got {
			if math.Abs(got[guess]-want[guess]) > 1e-4*(1+want[guess]) {
				t.Fatalf("in steps of %d, guess %d scores %v, want %v", step, guess, got[guess], want[guess])
			}
		}
	}
}

func TestCPAClaimsNothingWithoutEvidence(t *testing.T) {
	samePlaintext := noise(1, false, 50, 5, 0, 9)
	clear(samePlaintext.Plaintext.Bytes)
	for name, b := range map[string]*capture.Batch{
		"no traces":        noise(1, false, 0, 5, 0, 1),
		"two traces":       noise(1, false, 2, 5, 0, 9),
		"constant samples": noise(1, true, 50, 5, 0.1, 0),
		"one plaintext":    samePlaintext,
	} {
		c := NewCPA(b.Layout, CPAOptions{})
		c.Add(b)
		scores := c.Peaks().Scores()
		for position, best := range scores.Best() {
			if place := scores.Rank(position, best); place < 100 {
				t.Errorf("%s: byte %d has rank %d", name, position, place)
			}
		}
		if r := c.Curves(scores.Best())[0][0]; !(math.Abs(r) <= 1) {
			t.Errorf("%s: correlation %v", name, r)
		}
	}
}
