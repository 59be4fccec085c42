package stats

import (
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

const (
	side   = kernel.Side
	square = side * side
	// This many traces' products are summed in float32 before they join the float64 sums.
	pairTraces = 2048
	// The sums of a block: of the products, of their squares, and from there on of the products times each label.
	productSums, squareSums, labelSums = 0, 1, 2
)

// pairSums sums the centred products of some blocks of pairs, in one pass over the traces.
//
// Weighting the products by each label would take a matrix product for each. Instead the traces are sorted by
// several labels at once, and one running total of their products is paid into a label's sums only
// where that label changes (summation by parts). Three Hamming weights then cost little more than one.
type pairSums struct {
	labels []Label
	groups [][2]int // the first label of each that is sorted by at once, and the one after its last
	strips []*strip
	blocks []block

	traces  float64
	weights []float64 // the sum of each row of what weigh returns

	// The traces that the strips hold, and their classes by label.
	held    int
	classes [][]byte
	walks   []kernel.Walk // one for each group, and then one for the squares
	scratch [][]kernel.Block
}

// strip is side neighbouring samples.
type strip struct {
	first           int
	mean, scale     [side]float64
	values, squares []kernel.PanelRow // standardized
	sums            []float64         // of squares times each row of what weigh returns
}

// block holds the pairs of two strips, a not after b.
type block struct {
	a, b *strip
	sums []float64
}

// newPairSums takes the first samples of the two strips of each block. The pilot gives the means that samples are
// centred on: the test is valid with any, and strongest with the true ones.
func newPairSums(pilot *Moments, labels []Label, corners [][2]int) *pairSums {
	p := &pairSums{labels: labels, weights: make([]float64, 1+2*len(labels)), classes: make([][]byte, len(labels))}
	cells := 0
	for l, label := range labels {
		if cells *= label.Classes; cells == 0 || cells > pairTraces/2 {
			p.groups, cells = append(p.groups, [2]int{l, l}), label.Classes
		}
		p.groups[len(p.groups)-1][1]++
	}
	p.walks, p.scratch = make([]kernel.Walk, len(p.groups)+1), make([][]kernel.Block, parallel.Workers())
	for worker := range p.scratch {
		p.scratch[worker] = make([]kernel.Block, labelSums+len(labels))
	}
	strips, size := map[int]*strip{}, (labelSums+len(labels))*square
	sums := simd.Slab[float64](len(corners) * size)
	for i, corner := range corners {
		for _, first := range corner {
			if strips[first] == nil {
				strips[first] = newStrip(pilot, first, len(p.weights))
				p.strips = append(p.strips, strips[first])
			}
		}
		p.blocks = append(p.blocks, block{strips[corner[0]], strips[corner[1]], sums[i*size:][:size]})
	}
	rows := min(pairTraces, pilot.Count)
	panels := simd.Slab[kernel.PanelRow](2 * rows * len(p.strips))
	for i, s := range p.strips {
		s.values, s.squares = panels[2*i*rows:][:rows], panels[(2*i+1)*rows:][:rows]
	}
	return p
}

func newStrip(pilot *Moments, first, weights int) *strip {
	s := &strip{first: first, sums: make([]float64, weights*side)}
	for j := range min(side, pilot.layout.Samples-first) {
		mean, variance := pilot.At(first + j)
		s.mean[j], s.scale[j] = mean, ratio(1, math.Sqrt(variance))
	}
	return s
}

// add takes in a batch whose samples start at offset.
func (p *pairSums) add(b *capture.Batch, offset int) {
	room := len(p.strips[0].values)
	for b.Len() > 0 {
		n := min(b.Len(), room-p.held)
		parallel.For(len(p.strips)+len(p.labels), func(_, job int) {
			if l := job - len(p.strips); l >= 0 {
				for i := range n {
					p.classes[l] = append(p.classes[l], p.labels[l].Of(b, i))
				}
				return
			}
			s := p.strips[job]
			src := b.Table().From(0, s.first-offset)
			kernel.Standardize(s.values[p.held:][:n], s.squares[p.held:], src, &s.mean, &s.scale)
		})
		p.held, b = p.held+n, b.Slice(n, b.Len())
		if p.held == room {
			p.flush()
		}
	}
}

// flush sums the traces that the strips hold.
func (p *pairSums) flush() {
	if p.held == 0 {
		return
	}
	weights, plain := p.weigh(), &p.walks[len(p.groups)]
	plain.Reset()
	for i := range p.held {
		plain.Visit(uint16(i))
	}
	plain.Pay(squareSums, 1)
	parallel.For(len(p.groups)+len(p.strips), func(_, job int) {
		if job < len(p.groups) {
			p.plan(job)
			return
		}
		s := p.strips[job-len(p.groups)]
		sums := kernel.RowMajor(make([]float32, len(s.sums)), weights.Rows, side)
		kernel.Mul(sums, weights, kernel.Panel(s.squares[:p.held]))
		kernel.Drain(s.sums, sums.Data)
	})
	parallel.For(len(p.blocks), func(worker, i int) {
		block, sums := &p.blocks[i], p.scratch[worker]
		for group := range p.groups {
			kernel.AddPairs(sums, block.a.values, block.b.values, &p.walks[group])
		}
		kernel.AddPairs(sums, block.a.squares, block.b.squares, plain)
		for k := range sums {
			kernel.Drain(block.sums[k*square:][:square], kernel.Panel(sums[k][:]).Data)
		}
	})
	p.traces, p.held = p.traces+float64(p.held), 0
	for l := range p.classes {
		p.classes[l] = p.classes[l][:0]
	}
}

// weight returns a held trace's class, about the label's middle one.
func (p *pairSums) weight(label, trace int) float32 {
	return float32(p.classes[label][trace]) - float32(p.labels[label].Classes-1)/2
}

// weigh returns a column for each held trace: 1, then each label's weight and its square.
func (p *pairSums) weigh() kernel.Matrix {
	n := p.held
	w := slices.Repeat([]float32{1}, len(p.weights)*n)
	p.weights[0] += float64(n)
	for l := range p.labels {
		var sum, squares float64
		for i := range n {
			h := p.weight(l, i)
			w[(1+2*l)*n+i], w[(2+2*l)*n+i] = h, h*h
			sum, squares = sum+float64(h), squares+float64(h*h)
		}
		p.weights[1+2*l] += sum
		p.weights[2+2*l] += squares
	}
	return kernel.RowMajor(w, len(p.weights), n)
}

// plan writes a group's walk. The order snakes, so that mostly one label changes at a time.
func (p *pairSums) plan(group int) {
	from, to, walk := p.groups[group][0], p.groups[group][1], &p.walks[group]
	places, cells := make([]uint16, p.held), 1
	for l := from; l < to; l++ {
		classes := uint16(p.labels[l].Classes)
		for i, class := range p.classes[l] {
			step := uint16(class)
			if places[i]%2 == 1 {
				step = classes - 1 - step
			}
			places[i] = places[i]*classes + step
		}
		cells *= int(classes)
	}
	next, order := make([]int, cells+1), make([]int, p.held)
	for _, place := range places {
		next[place+1]++
	}
	for cell := range cells {
		next[cell+1] += next[cell]
	}
	for i, place := range places {
		order[next[place]] = i
		next[place]++
	}
	walk.Reset()
	for k, i := range order {
		walk.Visit(uint16(i))
		last := k+1 == len(order)
		for l := from; l < to && (last || places[i] != places[order[k+1]]); l++ {
			fall := p.weight(l, i)
			if !last {
				fall -= p.weight(l, order[k+1])
			}
			if fall != 0 {
				walk.Pay(uint16(labelSums+l), fall)
			}
		}
	}
	if group == 0 {
		walk.Pay(productSums, 1)
	}
}

// labelSpread returns the mean of a label's weights and the sum of their squared distances from it.
func (p *pairSums) labelSpread(label int) (mean, variation float64) {
	mean = ratio(p.weights[1+2*label], p.traces)
	return mean, max(0, p.weights[2+2*label]-p.traces*mean*mean)
}

// raise enters the pairs at most span apart that beat those in scores, whose Z are squared until the scan ends.
func (p *pairSums) raise(scores *PairScores, span int) {
	for label := range p.labels {
		_, variation := p.labelSpread(label)
		scores.Varied = scores.Varied || variation > 0
	}
	parallel.For(len(p.labels), func(_, label int) {
		mean, variation := p.labelSpread(label)
		if variation == 0 {
			return
		}
		widening := map[*strip]*[side]float64{}
		for _, s := range p.strips {
			widening[s] = s.widening(label, mean, variation/p.traces)
		}
		best, partner, share := scores.Z[label], scores.Partner[label], 1/p.traces
		for _, block := range p.blocks {
			widenA, widenB, first := widening[block.a], widening[block.b], block.b.first
			for j := range min(side, len(best)-block.a.first) {
				a, scale := block.a.first+j, variation/(p.traces-1)*widenA[j]
				row := func(sums int) *[side]float64 { return (*[side]float64)(block.sums[sums*square+j*side:]) }
				sums, squares, weighted := row(productSums), row(squareSums), row(labelSums+label)
				for k := max(0, a-first); k < min(side, len(best)-first, a+span+1-first); k++ {
					b, excess, spread := first+k, weighted[k]-mean*sums[k], squares[k]-sums[k]*sums[k]*share
					variance := scale * spread * widenB[k]
					switch {
					case excess*excess <= variance*best[a] && excess*excess <= variance*best[b]:
						continue
					case spread <= 1e-3*squares[k]: // a constant product, as far as float32 can tell
						continue
					}
					score := ratio(excess*excess, variance)
					if score > best[a] {
						best[a], partner[a] = score, b
					}
					if score > best[b] {
						best[b], partner[b] = score, a
					}
				}
			}
		}
	})
}

// widening returns the factor by which each sample widens the variance of its pairs' scores.
// A sample with a first-order leak is largest just where the label is extreme, which
// would let its products with pure noise pass the threshold up to 1.7 times too early.
func (s *strip) widening(label int, mean, variance float64) *[side]float64 {
	var factors [side]float64
	for j := range factors {
		plain, once, twice := s.sums[j], s.sums[(1+2*label)*side+j], s.sums[(2+2*label)*side+j]
		factors[j] = max(1, ratio(twice-2*mean*once+mean*mean*plain, variance*plain))
	}
	return &factors
}
