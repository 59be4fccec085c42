package sasca

import (
	"math/bits"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/replay"
)

// slight is the share of a reading's noise under which a product of two spins counts as noise too.
const slight = 0.01

// table has a number for each value of a byte.
type table = [256]float32

// network is a replay.Graph with the readings as factors on it.
type network struct {
	device    *device
	end       *replay.End
	positions []int
	readings  []reading
	sums      []sum
	edges     int
	// A trace's drift is estimated as the sum of drift times its readings less their levels.
	drift, levels []float32
}

// reading is the model of one CPU cycle: a table on each of some variables, products of spins of two, and noise.
type reading struct {
	mean, noise float32
	links       []link
	pairs       []pair
}

// link joins a reading to a variable.
type link struct {
	variable, edge int32
	own            *table
	spins          []*table // that its pairs use
}

type pair struct {
	links, spins [2]int32
	weight       float32
}

// sum says that the tables of its inputs, the first of which is a variable of kind Sum itself, add up to zero.
type sum struct {
	inputs []replay.Input
	edge   int32 // of the first input; the others follow
}

func newNetwork(d *device, end *replay.End) *network {
	n := &network{device: d, end: end, positions: d.positionsOf(end.Graph.Cycles)}
	for i, c := range end.Graph.Cycles {
		n.readings = append(n.readings, n.model(c, d.noise[n.positions[i]]))
	}
	total := 1 / max(d.drift, 1e-20)
	for _, r := range n.readings {
		mean, variance := r.moments()
		n.levels, n.drift, total = append(n.levels, mean), append(n.drift, 1/variance), total+1/variance
	}
	kernel.Scale(n.drift, n.drift, 1/total)
	identity := new([256]byte)
	for x := range identity {
		identity[x] = byte(x)
	}
	for i, v := range end.Graph.Variables {
		if v.Kind == replay.Sum {
			inputs := append([]replay.Input{{Variable: int32(i), Table: identity}}, v.Inputs...)
			n.sums, n.edges = append(n.sums, sum{inputs, int32(n.edges)}), n.edges+len(inputs)
		}
	}
	return n
}

func (n *network) model(c replay.Cycle, noise float32) reading {
	// One signal on several paths is one term.
	type use struct {
		signal int32
		terms  []replay.Term
		sign   float32 // of the signal in the spin that terms give
		weight float32
	}
	var uses []use
	d := n.device
	for _, u := range c.Uses {
		word, terms := &d.Words[u.Word], n.end.Graph.Terms[u.Word]
		for lanes := word.Varying; lanes != 0; lanes &= lanes - 1 {
			lane := bits.TrailingZeros32(lanes)
			signal, sign := word.Bits[lane].Split()
			i := slices.IndexFunc(uses, func(u use) bool { return u.signal == signal })
			if i < 0 {
				i, uses = len(uses), append(uses, use{signal: signal})
			}
			uses[i].weight += sign * d.weights[u.Slot][lane]
			if terms != nil && terms[lane] != nil && (uses[i].terms == nil || len(terms[lane]) < len(uses[i].terms)) {
				uses[i].terms, uses[i].sign = terms[lane], sign
			}
		}
	}
	r := reading{noise: noise}
	for _, u := range uses {
		mean, weight := d.Signals[u.signal].Mean, u.sign*u.weight
		limit := [...]float32{0, faint, slight}[len(u.terms)]
		switch {
		case u.terms == nil || weight*weight < limit*noise:
			r.mean, r.noise = r.mean+u.weight*mean, r.noise+u.weight*u.weight*(1-mean*mean)
		case len(u.terms) == 1:
			i := n.link(&r, u.terms[0].Variable)
			own := r.links[i].own[:]
			kernel.AddScaled(own, own, d.Functions[u.terms[0].Function][:], weight)
		default:
			p := pair{weight: weight}
			for side, t := range u.terms {
				p.links[side] = n.link(&r, t.Variable)
				l, spin := &r.links[p.links[side]], (*table)(&d.Functions[t.Function])
				if !slices.Contains(l.spins, spin) {
					l.spins = append(l.spins, spin)
				}
				p.spins[side] = int32(slices.Index(l.spins, spin))
			}
			r.pairs = append(r.pairs, p)
		}
	}
	return r
}

// link returns the index of a reading's link to a variable, which it adds if need be.
func (n *network) link(r *reading, variable int32) int32 {
	i := slices.IndexFunc(r.links, func(l link) bool { return l.variable == variable })
	if i >= 0 {
		return int32(i)
	}
	r.links, n.edges = append(r.links, link{variable: variable, edge: int32(n.edges), own: new(table)}), n.edges+1
	return int32(len(r.links) - 1)
}

// moments returns the mean and variance of a reading when nothing is known of its variables.
func (r *reading) moments() (mean, variance float32) {
	mean, variance = r.mean, r.noise
	for _, l := range r.links {
		var sum float32
		for _, v := range l.own {
			sum += v / 256
		}
		mean, variance = mean+sum, variance+kernel.Dot(l.own[:], l.own[:])/256-sum*sum
	}
	for _, p := range r.pairs {
		variance += p.weight * p.weight
	}
	return mean, variance
}
