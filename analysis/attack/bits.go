package attack

import (
	"cmp"
	"context"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

// bitCPA attacks bitsliced code, where the eight bits of a byte leak at different times and each among
// many others. It correlates each bit beyond the S-box by itself, and adds up the eight likelihoods.
type bitCPA struct{}

func (bitCPA) Traits() attacker.Traits { return attacker.Traits{Name: "bit-cpa", Joins: true} }

func bitHypotheses(round aes.Round) (bits []hypothesis) {
	for _, bit := range bitsOf(byteTable(round.Across)) {
		kernel.AddScaledTable(bit, constant(1), -0.5)
		bits = append(bits, hypothesis{power: bit})
	}
	return bits
}

func (bitCPA) Attack(ctx context.Context, in *attacker.Input) (variants []rank.Variant, err error) {
	t, _, err := realignedTraces(ctx, in)
	if err != nil {
		return nil, err
	}
	s := t.samples()
	peaks, searches, err := screenBits(ctx, in, s)
	if err != nil {
		return nil, err
	}
	var chosen []int
	var seen observations
	for r, round := range in.Rounds {
		var predictions []*stats.Prediction
		for _, h := range bitHypotheses(round) {
			predictions = append(predictions, stats.NewPrediction(nonlinear(h.power)))
		}
		var probes []probe
		var nats [16]float64
		for b := r * len(in.Bytes); b < (r+1)*len(in.Bytes); b++ {
			bits, position := peaks[8*b:][:8], searches[8*b].position
			evidence := bitEvidence(bits, in.Traces, s.width)
			// Attack sets use the columns at which the best few guesses peak.
			guesses := strongest(evidence[:], candidates, -math.MaxFloat32)
			nats[position] = float64(evidence[guesses[0]]) - math.Log(256)
			for bit := range bits {
				first := len(chosen)
				for _, guess := range guesses {
					if peak := bits[bit][guess]; peak.r2 > 0 && !slices.Contains(chosen[first:], peak.column) {
						chosen = append(chosen, peak.column)
					}
				}
				probes = append(probes, probe{round, position, predictions[bit], first, len(chosen) - first})
			}
		}
		v := t.variant(round, "single bits")
		v.Open = func() rank.Scorer { return newCorrelator(seen, probes) }
		v.Credence = screened(in.Bytes, &nats)
		variants = append(variants, v)
	}
	seen = s.observe(chosen, len(chosen), nil)
	return variants, nil
}

// screenBits returns, for each search and guess, its best column.
// It passes over those that most guesses reach by chance.
func screenBits(ctx context.Context, in *attacker.Input, s source) ([][256]candidate, []*search, error) {
	floor := float32((2*math.Log(float64(s.width)) - 4) / float64(in.Traces))
	peaks := make([][][256]candidate, parallel.Workers())
	for worker := range peaks {
		peaks[worker] = make([][256]candidate, 8*len(in.Rounds)*len(in.Bytes))
	}
	searches, err := screen(ctx, in, s, in.Traces, bitHypotheses,
		func(worker, i int, search *search, strip *stripSums, covariances *kernel.Stack) {
			for c, peak := range search.peaks(strip, covariances) {
				for guess := 0; peak > floor && guess < 256; guess++ {
					covariance := covariances[guess][c] - search.shift[guess]*strip.total[c]
					r2 := covariance * covariance * search.scale[guess] * strip.precision[c]
					if best := &peaks[worker][i][guess]; r2 > floor && r2 > best.r2 {
						*best = candidate{strip.first + c, r2}
					}
				}
			}
		})
	for _, others := range peaks[1:] {
		for i := range others {
			for guess, other := range &others[i] {
				if best := &peaks[0][i][guess]; cmp.Or(cmp.Compare(best.r2, other.r2), other.column-best.column) < 0 {
					*best = other
				}
			}
		}
	}
	return peaks[0], searches, err
}

// bitEvidence returns each guess's log Bayes factor, where each bit is as likely as not to leak in one of
// width columns.
func bitEvidence(bits [][256]candidate, n, width int) (nats table) {
	for bit := range bits {
		for guess, peak := range &bits[bit] {
			leaks := rank.Regression(float64(peak.r2), n) - math.Log(float64(width)) - slopeNats
			nats[guess] += float32(floats.LogSumExp([]float64{0, leaks}) - math.Ln2)
		}
	}
	return nats
}

// bitCatalogue has a leak for each bit on either side of each S-box.
func bitCatalogue(round aes.Round, positions []int, keysVary bool) (leaks []*leak) {
	for _, whole := range sboxCatalogue(round, positions, keysVary) {
		for _, bit := range whole.features[whole.weights:] {
			l := *whole
			l.features, l.weights = []*table{bit}, 1
			leaks = append(leaks, &l)
		}
	}
	return leaks
}
