package stats

import (
	"math"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
)

// Peaks is what a CPA found, with an entry for each byte attacked.
type Peaks []BytePeaks

// BytePeaks has the strongest sample under each guess at one key byte.
type BytePeaks struct {
	Byte        int // position in the round key
	Traces      int
	Correlation [256]float64 // unsigned
	Sample      [256]int
}

// Scores returns the log-likelihoods by which guesses are ranked.
func (p Peaks) Scores() *rank.Scores {
	scores := new(rank.Scores)
	for i := range p {
		for guess, r := range &p[i].Correlation {
			// Guesses that only rounding tells apart tie in float32.
			scores[p[i].Byte][guess] = rank.Regression(float64(float32(r*r)), p[i].Traces)
		}
	}
	return scores
}

// raise keeps, for each guess, the largest of its correlations so far: products times scale, over its spread.
func (b *BytePeaks) raise(products *[256]kernel.Row, scale *kernel.Row, spreads *[256]float64, first int) {
	var peaks [256]float64
	kernel.RowPeaks(peaks[:], products[:], scale)
	for guess, peak := range &peaks {
		if r := min(1, ratio(peak, spreads[guess])); r > b.Correlation[guess] {
			at := 0
			for math.Abs(products[guess][at]*scale[at]) < peak {
				at++
			}
			b.Correlation[guess], b.Sample[guess] = r, first+at
		}
	}
}

// join takes in the peaks of the same traces at other samples.
func (p Peaks) join(other Peaks) {
	for i := range p {
		b := &p[i]
		for guess, r := range &other[i].Correlation {
			sample := other[i].Sample[guess]
			if r > b.Correlation[guess] || r == b.Correlation[guess] && sample < b.Sample[guess] {
				b.Correlation[guess], b.Sample[guess] = r, sample
			}
		}
	}
}
