package rank

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// DisclosedBits is log2 of the rank under which the rest of a key can be searched.
const DisclosedBits = 32

// Scores holds a log-likelihood, in nats and up to a constant for each byte, for
// every guess at every byte of one round key. A byte that was not attacked is all zero.
type Scores [16][256]float64

// Regression is the log-likelihood of a straight line with Gaussian noise that explains
// the share r2 of the variance of n values, once its slope, offset and noise are integrated out.
func Regression(r2 float64, n int) float64 {
	return -0.5 * float64(max(n-2, 0)) * math.Log1p(-min(r2, 1-leastRest))
}

// leastRest is the unexplained share that float32 sums can tell from a perfect fit.
const leastRest = 1e-6

// AddRegressions adds the Regression of each guess's r2 to its score. It spoils r2.
func AddRegressions(scores *[256]float64, r2 *[256]float32, n int) {
	kernel.LogRest(r2[:], r2[:], leastRest)
	kernel.Scale(r2[:], r2[:], -0.5*float32(max(n-2, 0)))
	kernel.Drain(scores[:], r2[:])
}

// Rank returns the number of guesses at a byte that beat the true one. Ties count half, rounded up.
func (s *Scores) Rank(position int, truth byte) int {
	above, atLeast, own := 0, 0, s[position][truth]
	for _, score := range &s[position] {
		above, atLeast = above+oneIf(score > own), atLeast+oneIf(score >= own)
	}
	return (above + atLeast) / 2
}

// oneIf compiles to no branch, which here would be a coin toss.
func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// Best returns the best guess at each byte.
func (s *Scores) Best() (key aes.Block) {
	for position := range s {
		key[position] = byte(slices.Index(s[position][:], slices.Max(s[position][:])))
	}
	return key
}

// lead returns how far a guess is ahead of all others, in nats.
func (s *Scores) lead(position int, guess byte) float64 {
	others := s[position]
	others[guess] = math.Inf(-1)
	return s[position][guess] - floats.Max(others[:])
}

// Point describes a single attack set after n traces, for the bytes at positions of a round key.
func (s *Scores) Point(positions []int, key aes.Block, n int) Point {
	ranks := make([]int, len(positions))
	for i, position := range positions {
		ranks[i] = s.Rank(position, key[position])
	}
	return newPoint(n, ranks, []float64{s.KeyBits(key)})
}

// KeyBits returns log2 of the number of keys that score at least as well as key, to
// within about half a bit. It convolves the bytes' histograms of how far each guess falls
// short of the best (Glowacz et al., FSE 2015), and drops what falls shorter than key does.
func (s *Scores) KeyBits(key aes.Block) float64 {
	const bins = 256
	var best [16]float64
	shortfall := 0.0
	for position := range s {
		best[position] = floats.Max(s[position][:])
		shortfall += best[position] - s[position][key[position]]
	}
	perNat := bins / max(shortfall, 1e-12)
	// Rounding may carry the key half a bin further for each byte.
	// Keys are counted in units of 2^64, which keeps from 1 to 2^128 of them within a float32.
	const unit = 1 << 64
	var keys, guesses [bins + 16]float32
	var next [2 * len(keys)]float32
	keys[0] = 1.0 / unit
	own := 0
	for position := range s {
		clear(guesses[:])
		for guess, score := range &s[position] {
			if bin := (best[position]-score)*perNat + 0.5; bin < bins+9 {
				guesses[int(bin)]++
				if byte(guess) == key[position] {
					own += int(bin)
				}
			}
		}
		clear(next[:])
		for bin, count := range &guesses {
			if count > 0 {
				shifted := next[bin:][:(len(keys)-bin+15)&^15] // whole vectors
				kernel.AddScaled(shifted, shifted, keys[:], count)
			}
		}
		copy(keys[:], next[:])
	}
	rank := 0.0
	for _, n := range keys[:min(own+1, bins+9)] {
		rank += float64(n) * unit
	}
	return math.Log2(max(rank, 1))
}

// searchable reports whether the key's rank is under 2^32, given the ranks of its bytes.
func (s *Scores) searchable(key aes.Block, ranks *[16]int) bool {
	atLeast := 1.0 // keys that are no worse in any byte
	for _, rank := range ranks {
		atLeast *= float64(rank + 1)
	}
	return atLeast == 1 || atLeast < 1<<DisclosedBits && s.KeyBits(key) < DisclosedBits
}

// Posterior returns the probability of each guess at a byte.
func (s *Scores) Posterior(position int) (p [256]float64) {
	best, total := slices.Max(s[position][:]), 0.0
	for guess, score := range &s[position] {
		if score > best-30 {
			p[guess] = math.Exp(score - best)
			total += p[guess]
		}
	}
	for guess := range p {
		p[guess] /= total
	}
	return p
}

// Favourite returns the best guess at a byte and its probability, to within 1%.
func (s *Scores) Favourite(position int) (guess byte, p float64) {
	row, total := &s[position], 0.0
	for g, score := range row {
		if score > row[guess] {
			guess = byte(g)
		}
	}
	for _, score := range row {
		if score > row[guess]-10 {
			total += math.Exp(score - row[guess])
		}
	}
	return guess, 1 / total
}

// AddClasses takes in a classifier's log-likelihoods for one trace, whose class is classOf[text ^ key].
// A classifier is sometimes sure and wrong, so one trace may hold only so much against a guess.
func (s *Scores) AddClasses(position int, text byte, classOf *[256]byte, logs []float32) {
	const mostNats = 12
	floor := slices.Max(logs) - mostNats
	for guess := range s[position] {
		s[position][guess] += float64(max(logs[classOf[text^byte(guess)]], floor))
	}
}
