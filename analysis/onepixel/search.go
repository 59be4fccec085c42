// Package onepixel finds where a classifier of traces is easiest to fool, by changing a single
// sample of each trace (Su et al., "One Pixel Attack for Fooling Deep Neural Networks"). The
// noise paper puts its noise instructions where those changes gather.
package onepixel

import (
	"math"
	"math/rand/v2"
	"slices"
)

// Pixel is a change to one sample.
type Pixel struct {
	Sample int
	// Amplitude is the sample's new value, in standard deviations from its mean.
	Amplitude float32
}

// maxAmplitude bounds a pixel, as the paper's range of -5.2 to 4.8 does.
const maxAmplitude = 5

// Goal is one of the paper's two stopping conditions.
type Goal string

const (
	// Target stops when the classifier gives the wanted class a confidence of 0.95.
	Target Goal = "target"
	// Balance stops when its confidences in its two likeliest classes are within 0.05.
	Balance Goal = "balance"
)

// shortfall returns how far log-probabilities are from the goal; 0 or less has reached it.
func (g Goal) shortfall(logs []float32, wanted int) float32 {
	if g == Target {
		return float32(math.Log(0.95)) - logs[wanted]
	}
	first, second := float32(math.Inf(-1)), float32(math.Inf(-1))
	for _, v := range logs {
		first, second = max(first, v), max(second, min(first, v))
	}
	return float32(math.Exp(float64(first))-math.Exp(float64(second))) - 0.05
}

// Perturbation is the best pixel that the search found for one trace.
type Perturbation struct {
	Pixel
	// Needed is false if the trace met the goal as it was; there is then no pixel.
	Needed, Reached bool
}

// Search is differential evolution (rand/1, F = 0.5) over a pixel's place and amplitude.
// Each generation goes through the classifier as one batch.
type Search struct {
	Goal                    Goal
	Population, Generations int
}

// Perturb looks for the pixel that takes a trace nearest to the goal.
func (s Search) Perturb(c *Classifier, trace []float32, wanted int, random *rand.Rand) Perturbation {
	if s.Goal.shortfall(c.Show(trace), wanted) <= 0 {
		return Perturbation{}
	}
	parents, children := make([]Pixel, s.Population), make([]Pixel, s.Population)
	shortfalls := slices.Repeat([]float32{float32(math.Inf(1))}, s.Population)
	for i := range children {
		children[i] = Pixel{random.IntN(len(trace)), maxAmplitude * (2*random.Float32() - 1)}
	}
	best := 0
	for range s.Generations {
		i := 0
		for logs := range slices.Chunk(c.With(children), c.classes) {
			if shortfall := s.Goal.shortfall(logs, wanted); shortfall < shortfalls[i] {
				parents[i], shortfalls[i] = children[i], shortfall
			}
			if shortfalls[i] < shortfalls[best] {
				best = i
			}
			i++
		}
		if shortfalls[best] <= 0 {
			break
		}
		for i := range children {
			children[i] = mutant(parents, i, len(trace), random)
		}
	}
	return Perturbation{parents[best], true, shortfalls[best] <= 0}
}

// mutant crosses parent i with a + (b-c)/2 of three others. A leak is a few samples among thousands, so
// a third of the children keep their parent's place and only try another amplitude.
func mutant(parents []Pixel, i, samples int, random *rand.Rand) Pixel {
	pick := func() Pixel { return parents[random.IntN(len(parents))] }
	a, b, c := pick(), pick(), pick()
	child := Pixel{
		Sample:    (a.Sample + (b.Sample-c.Sample)/2 + samples) % samples,
		Amplitude: min(max(a.Amplitude+(b.Amplitude-c.Amplitude)/2, -maxAmplitude), maxAmplitude),
	}
	if random.IntN(3) == 0 {
		child.Sample = parents[i].Sample
	}
	return child
}
