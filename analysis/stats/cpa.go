package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/parallel"
)

// CPAOptions say what a CPA attacks. The zero value is all 16 bytes of the first round, by weight.
type CPAOptions struct {
	Target Target
	Bytes  []int // positions in the round key; all if empty
}

func (o CPAOptions) positions() []int {
	if len(o.Bytes) > 0 {
		return o.Bytes
	}
	return []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
}

// CPABytes bounds the memory that a CPA and its curves take for each sample, after the given number of traces.
func CPABytes(layout capture.Layout, options CPAOptions, traces int) int {
	positions := len(options.positions())
	return classBytes(layout.Float, 256*positions*len(options.Target.terms()), traces) + 8*positions
}

// CPA correlates every sample with the leakage predicted by every guess of a key byte.
//
// Adding only sums traces by the value of the known byte, and reading is a Prediction's convolution. Both are in
// float64 or integers, since this is the correlation that users read.
type CPA struct {
	target    Target
	positions []int
	terms     [][256]float64
	predicted *Prediction // nil for a target with two known bytes
	sums      *classSums
	// texts counts, by position, the traces with each known byte and each second one, for a target
	// that has two. Other targets' predictions follow from the class sizes, and it is nil.
	texts [][256][256]uint32
}

// NewCPA returns an empty estimator.
func NewCPA(layout capture.Layout, options CPAOptions) *CPA {
	c := &CPA{target: options.Target, positions: options.positions(), terms: options.Target.terms()}
	var partitions []partition
	for _, position := range c.positions {
		for term := range c.terms {
			partitions = append(partitions, c.target.partition(position, term))
		}
	}
	c.sums = newClassSums(layout, partitions)
	c.predicted = c.target.Prediction()
	if c.predicted == nil {
		c.texts = make([][256][256]uint32, len(c.positions))
	}
	return c
}

// Prediction returns t's about its mean, or nil if that takes a second known byte.
func (t Target) Prediction() *Prediction {
	if t.twoBytes() {
		return nil
	}
	var power [256]float32
	leak := t.terms()[0]
	mean := floats.Sum(leak[:]) / 256
	for x, h := range leak {
		power[x] = float32(h - mean)
	}
	return NewPrediction(&power)
}

// Traces returns the number of traces seen.
func (c *CPA) Traces() int { return c.sums.Count }

// Varied reports whether any known byte has had two values, without which nothing can be found.
func (c *CPA) Varied() bool {
	for p := range c.positions {
		if slices.Max(c.sums.sizes(p*len(c.terms))) < float64(c.Traces()) {
			return true
		}
	}
	return false
}

// Reset is as for an SNR.
func (c *CPA) Reset(samples, traces int) {
	c.sums.reset(samples, traces)
	clear(c.texts)
}

// Add takes in a batch, and keeps no reference to it.
func (c *CPA) Add(b *capture.Batch) {
	b = c.target.withTexts(b)
	parallel.For(len(c.texts), func(_, p int) {
		for i := range b.Len() {
			known, replacing := b.Others[knownText].Row(i), b.Others[replacingText].Row(i)
			c.texts[p][known[c.positions[p]]][replacing[aes.ShiftRowsSource(c.positions[p])]]++
		}
	})
	c.sums.add(b)
}

// spreads returns, for each guess, the root of the sum of squared distances of its predictions from their mean.
func (c *CPA) spreads(p int) (spreads [256]float64) {
	sums, squares := c.moments(p)
	n := float64(c.Traces())
	for guess, sum := range sums {
		whole := math.Round(ratio(sum, n)) // moving the origin there keeps what follows exact
		moved := [3]float64{n, sum, squares[guess]}
		shift(moved[:], -whole)
		spreads[guess] = math.Sqrt(max(0, moved[2]-ratio(moved[1]*moved[1], n)))
	}
	return spreads
}

// moments returns, for each guess, the exact sums of its predictions and of their squares.
func (c *CPA) moments(p int) (sums, squares [256]float64) {
	sizes := (*[256]float64)(c.sums.sizes(p * len(c.terms)))
	if c.predicted != nil {
		return c.predicted.Moments(sizes)
	}
	for known, n := range sizes {
		if n == 0 {
			continue
		}
		byValue, squaresByValue := distanceSums(&c.texts[p][known])
		for guess := range sums {
			value := aes.InvSbox(byte(known ^ guess))
			sums[guess] += byValue[value]
			squares[guess] += squaresByValue[value]
		}
	}
	return sums, squares
}

// distanceSums returns, for each byte, the sums of its Hamming distance from the counted bytes, and of the square.
// It takes in one bit of the distance at a time.
func distanceSums(counts *[256]uint32) (sums, squares [256]float64) {
	var n [256]float64
	for v, count := range counts {
		n[v] = float64(count)
	}
	for bit := 1; bit < 256; bit *= 2 {
		for a := range 256 {
			if b := a | bit; b != a {
				squares[a], squares[b] = squares[a]+squares[b]+2*sums[b]+n[b], squares[b]+squares[a]+2*sums[a]+n[a]
				sums[a], sums[b] = sums[a]+sums[b]+n[b], sums[b]+sums[a]+n[a]
				n[a], n[b] = n[a]+n[b], n[a]+n[b]
			}
		}
	}
	return sums, squares
}

// scale returns the factors that bring each sample's variation to 1.
func (v *view) scale() (scale kernel.Row) {
	for j, variation := range &v.variation {
		scale[j] = ratio(1, math.Sqrt(variation))
	}
	return scale
}

// Peaks returns the strongest correlation of every guess, for each byte attacked.
func (c *CPA) Peaks() Peaks { return c.Raise(nil, 0) }

// Raise takes the peaks of the same traces in earlier windows, which may be nil, and
// returns them raised to those of this one, which starts at sample offset.
func (c *CPA) Raise(peaks Peaks, offset int) Peaks {
	spectra, spreads := make([][256]float64, len(c.terms)), make([][256]float64, len(c.positions))
	for term, f := range c.terms {
		spectra[term] = Walsh(f)
		floats.Scale(1.0/256, spectra[term][:])
	}
	// The first term is scaled in place, by adding the rest of its factor.
	floats.AddConst(-1, spectra[0][:])
	parallel.For(len(spreads), func(_, p int) { spreads[p] = c.spreads(p) })
	if peaks == nil {
		peaks = make(Peaks, len(c.positions))
		for p := range peaks {
			peaks[p].Byte, peaks[p].Traces = c.positions[p], c.Traces()
		}
	}
	best, sums := make([]Peaks, parallel.Workers()), make([][]kernel.Row, parallel.Workers())
	for worker := range best {
		best[worker], sums[worker] = slices.Clone(peaks), make([]kernel.Row, 256*min(1, len(spectra)-1))
	}
	c.sums.visit(func(worker int, v *view) {
		rows, scale, sum := v.buffer[:], v.scale(), sums[worker]
		for p := range c.positions {
			clear(sum)
			for term := len(spectra) - 1; term >= 0; term-- {
				v.deviations(p*len(spectra) + term)
				kernel.Walsh(&v.buffer)
				if term > 0 {
					kernel.AddScaledRows(sum, rows, spectra[term][:])
				}
			}
			kernel.AddScaledRows(rows, rows, spectra[0][:])
			for i := range sum {
				floats.Add(rows[i][:], sum[i][:])
			}
			kernel.Walsh(&v.buffer)
			best[worker][p].raise(&v.buffer, &scale, &spreads[p], offset+v.first)
		}
	})
	for _, other := range best {
		peaks.join(other)
	}
	return peaks
}

// Curves returns the correlation of one round key's bytes, by byte attacked and sample.
func (c *CPA) Curves(roundKey aes.Block) [][]float64 {
	curves := grid(len(c.positions), c.sums.layout.Samples)
	spreads := make([]float64, len(c.positions))
	for p, position := range c.positions {
		spreads[p] = c.spreads(p)[roundKey[position]]
	}
	c.sums.visit(func(_ int, v *view) {
		scale := v.scale()
		for p, position := range c.positions {
			var sum kernel.Row
			for term := range c.terms {
				deviations := v.deviations(p*len(c.terms) + term)
				for known := range deviations {
					floats.AddScaled(sum[:], c.terms[term][byte(known)^roundKey[position]], deviations[known][:])
				}
			}
			for j := range v.width {
				curves[p][v.first+j] = max(-1, min(1, ratio(sum[j]*scale[j], spreads[p])))
			}
		}
	})
	return curves
}
