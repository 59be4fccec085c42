package attack

import (
	"context"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// A probe correlates one prediction about a key byte with count values of each observation, from first on.
type probe struct {
	round    aes.Round
	position int
	// prediction is nil for the distance in a hardware core's state register, which takes two text bytes.
	prediction   *stats.Prediction
	first, count int
}

// correlator is the rank.Scorer of the correlation attackers. It adds up the scores of a byte's probes.
type correlator struct {
	scratch stats.GuessScratch
	seen    observations
	probes  []probe
	sums    []stats.GuessSums
}

func newCorrelator(seen observations, probes []probe) *correlator {
	c := &correlator{seen: seen, probes: probes, sums: make([]stats.GuessSums, len(probes))}
	for i, p := range probes {
		c.sums[i] = stats.NewGuessSums(p.count)
	}
	return c
}

func (c *correlator) Add(ctx context.Context, from, to int) error {
	return eachSheet(ctx, c.seen, from, to, func(s sheet) {
		for i, p := range c.probes {
			if p.prediction == nil {
				p.addRegister(&c.sums[i], s)
			} else {
				s.addTo(&c.sums[i], p.prediction, p.round, p.position, p.first, &c.scratch)
			}
		}
	})
}

func (p probe) addRegister(sums *stats.GuessSums, s sheet) {
	var predicted table
	for i := range s.len() {
		o := s.at(i)
		own, replacing := o.text(p.round, p.position), o.text(p.round, aes.ShiftRowsSource(p.position))
		for guess := range predicted {
			predicted[guess] = weight(aes.InvSbox(own^byte(guess))^replacing) - 4
		}
		sums.Add(&predicted, o.values()[p.first:][:p.count])
	}
}

func (c *correlator) Score(into *rank.Scores) {
	for _, p := range c.probes {
		clear(into[p.position][:])
	}
	for i, p := range c.probes {
		c.sums[i].AddScores(&into[p.position])
	}
}
