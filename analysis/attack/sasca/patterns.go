package sasca

import (
	"math"
	"sync"

	"github.com/leakloop/leakloop/analysis/kernel"
)

// patternSamples, from the start of a trace, tell which copy of a pool ran.
const patternSamples = 32768

// patterns has the mean trace of each copy of a pool.
type patterns struct {
	mu     sync.Mutex // guards add
	sums   [][]float32
	counts []float32
}

func newPatterns(copies, samples int) *patterns {
	p := &patterns{counts: make([]float32, copies)}
	for copies > 1 && len(p.sums) < copies {
		p.sums = append(p.sums, make([]float32, min(samples, patternSamples)))
	}
	return p
}

func (p *patterns) add(member int, trace []float32) {
	if p.sums == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	kernel.AddScaled(p.sums[member], p.sums[member], trace, 1)
	p.counts[member]++
}

// nearest returns the copy whose mean is nearest to a trace.
func (p *patterns) nearest(trace []float32) (best int) {
	var apart [512]float32
	least := float32(math.Inf(1))
	for member, sum := range p.sums {
		if p.counts[member] == 0 {
			continue
		}
		var distance float32
		for at := 0; at < len(sum) && distance < least; at += len(apart) {
			piece := apart[:min(len(apart), len(sum)-at)]
			kernel.AddScaled(piece, trace[at:], sum[at:], -1/p.counts[member])
			distance += kernel.Dot(piece, piece)
		}
		if distance < least {
			best, least = member, distance
		}
	}
	return best
}
