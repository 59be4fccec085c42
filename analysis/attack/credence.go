package attack

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/rank"
)

// slopeNats is what a correlation gains by fitting its slope to the same traces.
const slopeNats = 2

// beyondChance returns the log Bayes factor for a leak, given the best score of 256 guesses in width columns.
func beyondChance(score float64, width int) float64 {
	return score - math.Log(256*float64(width)) - slopeNats
}

// credence returns the probability that each byte leaks, given its log Bayes factor. Beforehand, one hypothesis
// of one attacker is unlikely to hold; where it does, it mostly holds for most bytes, and seldom for a few.
func credence(positions []int, nats *[16]float64) (leaks [16]float64) {
	cases := []struct{ prior, share float64 }{{0.97, 0}, {0.025, 0.9}, {0.005, 1.0 / 16}}
	posterior, given := make([]float64, len(cases)), make([][16]float64, len(cases))
	for i, c := range cases {
		posterior[i] = math.Log(c.prior)
		for _, position := range positions {
			yes := math.Log(c.share) + nats[position]
			either := floats.LogSumExp([]float64{yes, math.Log1p(-c.share)})
			posterior[i], given[i][position] = posterior[i]+either, math.Exp(yes-either)
		}
	}
	total := floats.LogSumExp(posterior)
	for i, nats := range posterior {
		for _, position := range positions {
			leaks[position] += math.Exp(nats-total) * given[i][position]
		}
	}
	return leaks
}

// screened returns a variant's Credence where a screening has given each byte's log Bayes factor.
func screened(positions []int, nats *[16]float64) func(*rank.Scores) [16]float64 {
	return func(*rank.Scores) [16]float64 { return credence(positions, nats) }
}

// bestOf returns the Credence of a correlation whose scores are each the best in width columns.
func bestOf(positions []int, width int) func(*rank.Scores) [16]float64 {
	return func(s *rank.Scores) [16]float64 {
		var nats [16]float64
		for _, position := range positions {
			nats[position] = beyondChance(slices.Max(s[position][:]), width)
		}
		return credence(positions, &nats)
	}
}

// profiled returns the Credence of a profiled attack, which believes in the bytes whose leaks it has found.
func profiled(leaks []*leak) func(*rank.Scores) [16]float64 {
	var found [16]float64
	for _, l := range leaks {
		if l.found && (l.kind == byteLeak || l.mask != nil) {
			found[l.position()] = 1
		}
	}
	return func(*rank.Scores) [16]float64 { return found }
}
