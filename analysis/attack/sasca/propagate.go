package sasca

import (
	"math"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/replay"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

const (
	// No factor says more than bound nats against a value, so that none can rule out the truth alone.
	bound = 14
	// Sweeps end when they move no key byte's belief by settled, in total variation, or after mostSweeps.
	settled, mostSweeps = 0.03, 8
	// A variable whose best value leads by decided nats counts as known for the rest of a trace.
	decided = 2.5 * bound
	unknown = -1
)

// propagator runs belief propagation on one trace at a time. Beliefs and messages are logarithms.
type propagator struct {
	*network
	values   []int16 // by variable, or unknown
	beliefs  []table // by variable
	messages []table // by edge, toward the variable
	hadamard *hadamard
	ones     table
	final    []bool // by reading: it has said all that it can of this trace
	// By link or input of the factor at hand:
	cavities, tables []table
	spins            [][]float32
	effects          []*table // on a reading
	means, variances []float32
	scales           []float32 // make probabilities of the cavities
}

func (n *network) propagator() *propagator {
	p := &propagator{network: n, hadamard: newHadamard()}
	p.beliefs, p.messages = make([]table, len(n.end.Graph.Variables)), make([]table, n.edges)
	p.values, p.final = make([]int16, len(p.beliefs)), make([]bool, len(n.readings))
	most := 0
	for _, r := range n.readings {
		most = max(most, len(r.links))
	}
	for _, s := range n.sums {
		most = max(most, len(s.inputs))
	}
	p.cavities, p.tables, p.spins = make([]table, most), make([]table, most), make([][]float32, most)
	p.means, p.variances = make([]float32, most), make([]float32, most)
	p.effects, p.scales = make([]*table, most), make([]float32, most)
	for x := range p.ones {
		p.ones[x] = 1
	}
	return p
}

// keys returns the variables that outlast a trace. The first 16 are the round key.
func (n *network) keys() (variables []int) {
	for i, v := range n.end.Graph.Variables {
		if v.Kind == replay.Key {
			variables = append(variables, i)
		}
	}
	return variables
}

// run adds scale times one trace's evidence to the scores of the key variables, which are also its prior.
func (p *propagator) run(text aes.Block, readings []float32, scores []table, scale float32) {
	for variable := range p.values {
		p.values[variable] = unknown
		if variable < len(text) {
			p.values[variable] = int16(text[variable])
		}
	}
	clear(p.beliefs)
	clear(p.final)
	if len(p.sums) > 0 {
		clear(p.messages[p.sums[0].edge:]) // readings write theirs before they read them
	}
	keys := p.keys()
	priors, last := make([]table, len(keys)), make([]table, 16)
	for i, variable := range keys {
		top := kernel.Max(scores[i][:])
		for x, v := range scores[i] {
			priors[i][x] = max(v-top, -3*bound)
		}
		p.beliefs[variable] = priors[i]
	}
	drift := kernel.Dot(p.drift, readings) - kernel.Dot(p.drift, p.levels)
	for sweep := range mostSweeps {
		p.decide()
		for i := range p.sums {
			p.add(&p.sums[i], 0, 1)
		}
		for i := range p.readings {
			if !p.final[i] {
				p.final[i] = p.observe(&p.readings[i], readings[i]-drift, sweep == 0)
			}
		}
		p.decide()
		for i := range slices.Backward(p.sums) {
			p.add(&p.sums[i], 1, len(p.sums[i].inputs))
		}
		moved := float32(0)
		for i := range last {
			belief, change := &p.cavities[0], float32(0)
			kernel.Scale(belief[:], belief[:], p.odds(belief, &p.beliefs[keys[i]]))
			for x, v := range belief {
				change += max(v-last[i][x], 0)
			}
			moved, last[i] = max(moved, change), *belief
		}
		if moved < settled {
			break
		}
	}
	for i, variable := range keys {
		top := kernel.Max(p.beliefs[variable][:])
		for x := range scores[i] {
			scores[i][x] += scale * (p.beliefs[variable][x] - top - priors[i][x])
		}
	}
}

// odds sets dst to the probabilities of a belief, but for the factor that it returns.
func (p *propagator) odds(dst, belief *table) float32 {
	kernel.ExpShifted(dst[:], belief[:], -kernel.Max(belief[:]))
	return 1 / kernel.Dot(dst[:], p.ones[:])
}

func (p *propagator) known(variable int32) bool { return p.values[variable] != unknown }

func (p *propagator) decide() {
	for variable := range int32(len(p.beliefs)) {
		if !p.known(variable) {
			p.values[variable] = favourite(&p.beliefs[variable], decided)
		}
	}
}

// favourite returns the value that is ahead of all others by more than lead, or unknown.
func favourite(scores *table, lead float32) int16 {
	best, least := int16(unknown), kernel.Max(scores[:])-lead
	for x, v := range scores {
		if v >= least && best != unknown {
			return unknown
		} else if v >= least {
			best = int16(x)
		}
	}
	return best
}

// observe tells each variable of a reading how well its values explain that, with all the others as Gaussian noise.
// It reports whether the reading has no more to say.
func (p *propagator) observe(r *reading, value float32, first bool) (final bool) {
	open := 0
	for _, l := range r.links {
		if !p.known(l.variable) {
			open++
			if !first {
				kernel.AddScaledTable(&p.beliefs[l.variable], &p.messages[l.edge], -1)
			}
		}
	}
	// What a reading says of its only open variable depends on no belief.
	final = open == 0 || len(r.links) == 1 || open == 1 && len(r.pairs) == 0
	if open == 0 {
		return final
	}
	for i, l := range r.links {
		p.effects[i], p.means[i], p.variances[i] = l.own, 0, 0
		if !p.known(l.variable) && (open > 1 || len(r.pairs) > 0) {
			p.scales[i] = p.odds(&p.cavities[i], &p.beliefs[l.variable])
		}
	}
	mean, variance := p.multiply(r)
	var spare table
	for i, l := range r.links {
		effect := p.effects[i][:]
		switch {
		case p.known(l.variable):
			p.means[i] = effect[p.values[l.variable]]
		case open > 1:
			kernel.Multiply(spare[:], effect, p.cavities[i][:])
			p.means[i] = p.scales[i] * kernel.Dot(effect, p.cavities[i][:])
			p.variances[i] = max(p.scales[i]*kernel.Dot(effect, spare[:])-p.means[i]*p.means[i], 0)
		}
		mean, variance = mean+p.means[i], variance+p.variances[i]
	}
	for i, l := range r.links {
		if p.known(l.variable) {
			continue
		}
		message := &p.messages[l.edge]
		if final {
			message = &spare // it is never taken back
		}
		others := max(variance-p.variances[i], r.noise)
		kernel.Parabola(message[:], p.effects[i][:], mean-p.means[i]-value, -0.5/others, -bound)
		kernel.AddScaledTable(&p.beliefs[l.variable], message, 1)
	}
	return final
}

// multiply adds each product of two spins to the effects of both variables, with the other
// spin at its mean. It returns the mean and the variance of all that the effects leave out.
func (p *propagator) multiply(r *reading) (mean, variance float32) {
	for i := 0; i < len(r.links) && len(r.pairs) > 0; i++ {
		l := &r.links[i]
		p.spins[i] = p.spins[i][:0]
		for _, spin := range l.spins {
			if p.known(l.variable) {
				p.spins[i] = append(p.spins[i], spin[p.values[l.variable]])
			} else {
				p.spins[i] = append(p.spins[i], p.scales[i]*kernel.Dot(spin[:], p.cavities[i][:]))
			}
		}
	}
	mean, variance = r.mean, r.noise
	for _, pair := range r.pairs {
		a, b := p.spins[pair.links[0]][pair.spins[0]], p.spins[pair.links[1]][pair.spins[1]]
		for side, other := range [2]float32{b, a} {
			i := pair.links[side]
			switch l := &r.links[i]; {
			case other*other <= 1e-4:
			case p.known(l.variable):
				mean += pair.weight * a * b
			default:
				kernel.AddScaled(p.tables[i][:], p.effects[i][:], l.spins[pair.spins[side]][:], pair.weight*other)
				p.effects[i] = &p.tables[i]
			}
		}
		// Both sides now hold the product's mean.
		mean, variance = mean-pair.weight*a*b, variance+pair.weight*pair.weight*(1-a*a)*(1-b*b)
	}
	return mean, variance
}

// add sends a sum's messages to its inputs from up to but excluding to. The distribution of an
// exclusive or is a convolution, and so a product of Walsh-Hadamard transforms.
func (p *propagator) add(s *sum, from, to int) {
	known, open := byte(0), 0
	for _, in := range s.inputs {
		if p.known(in.Variable) {
			known ^= in.Table[p.values[in.Variable]]
		} else {
			open++
		}
	}
	if out := s.inputs[0].Variable; open == 1 && !p.known(out) {
		p.values[out] = int16(known)
		return
	}
	needed := func(i int) bool { return to-from > 1 || i != from }
	for i, in := range s.inputs {
		if p.known(in.Variable) || !needed(i) {
			continue
		}
		cavity, sums := &p.cavities[i], &p.tables[i]
		kernel.AddScaled(cavity[:], p.beliefs[in.Variable][:], p.messages[s.edge+int32(i)][:], -1)
		scale := p.odds(cavity, cavity)
		if i > 0 { // the sum's own table is the identity
			*sums = table{}
			for x, v := range cavity {
				sums[in.Table[x]] += v
			}
			cavity = sums
		}
		kernel.Scale(sums[:], cavity[:], scale)
		if open > 2 {
			p.hadamard.transform(&p.tables[i])
		}
	}
	floor := float32(math.Exp(-bound))
	for i := from; i < to; i++ {
		in, edge := s.inputs[i], s.edge+int32(i)
		if p.known(in.Variable) {
			continue
		}
		rest := p.ones
		if open == 1 {
			rest = table{1}
		}
		for j, other := range s.inputs {
			if j != i && !p.known(other.Variable) {
				kernel.Multiply(rest[:], rest[:], p.tables[j][:])
			}
		}
		if open > 2 {
			p.hadamard.transform(&rest)
			kernel.Scale(rest[:], rest[:], 1.0/256)
			kernel.ReLU(rest[:], rest[:])
		}
		kernel.AddScaledTable(&rest, &p.ones, floor)
		kernel.Log(rest[:], rest[:])
		belief, message := &p.beliefs[in.Variable], &p.messages[edge]
		kernel.AddScaledTable(belief, message, -1)
		for x, v := range in.Table {
			message[x] = rest[v^known]
		}
		kernel.AddScaledTable(belief, message, 1)
	}
}
