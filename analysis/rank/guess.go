package rank

import (
	"cmp"
	"math"

	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// Guess is a round key as one variant sees it when its attack ends. It is as secret as the key.
type Guess struct {
	Round aes.Round
	Key   aes.Block // bytes that were not attacked are zero
	// Entropy is that of the variant's belief in Key, in bits. Unattacked is the part of it from bytes left out.
	Entropy, Unattacked float64
	// lead sums, in nats, how far each byte's best guess is ahead of the next, or would be after all the traces.
	lead float64
	// KeyBits is log2 of the true round key's rank, and WholeKey its trial. Only they need the true key.
	KeyBits  float64
	WholeKey Trial
}

// ByBelief orders guesses, the surest first.
func ByBelief(a, b Guess) int {
	return cmp.Or(cmp.Compare(math.Round(a.Entropy), math.Round(b.Entropy)), cmp.Compare(b.lead, a.lead))
}

func (j *Judge) guess(m *measurement) Guess {
	g := Guess{Round: m.Round, Unattacked: float64(8 * (16 - len(j.Bytes) - len(j.Given)))}
	g.Entropy = g.Unattacked
	best := m.final.Best()
	for _, position := range j.Bytes {
		g.Key[position] = best[position]
		g.lead += m.final.lead(position, best[position]) * float64(j.Traces) / float64(max(m.seen, 1))
		for _, p := range m.belief(position) {
			if p > 0 {
				g.Entropy -= p * math.Log2(p)
			}
		}
	}
	return g
}

// belief returns the probability of each guess at a byte, after all the traces.
func (m *measurement) belief(position int) [256]float64 {
	p := m.final.Posterior(position)
	if m.Credence != nil {
		credence := m.Credence(m.final)[position]
		for guess := range p {
			p[guess] = credence*p[guess] + (1-credence)/256
		}
	}
	return p
}
