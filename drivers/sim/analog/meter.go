package analog

import (
	"slices"

	"github.com/leakloop/leakloop/firmware/cortexm"
)

// Meter follows one core from CPU cycle to CPU cycle. It is a cortexm.Listener.
type Meter struct {
	passes []pass
	width  int
	state
	charges []Charge // that are still to come

	waiting        []*straight // whose charges are not yet set
	table          []uint32
	totals, turned *[tileRows * turns]Charge // on their own, so as to be aligned
}

// state is all that a meter knows of the past: what the terms of the first pass hold, then the last cycles.
type state [passTerms + longestLag*len(words{})]uint32

func (s *state) held() *[passTerms]uint32 { return (*[passTerms]uint32)(s[:]) }

// before returns the values of so many cycles ago.
func (s *state) before(lag int) *words { return (*words)(s[passTerms+(lag-1)*len(words{}):]) }

func (s *state) follow(cycles []cortexm.Cycle) {
	for i := max(0, len(cycles)-longestLag); i < len(cycles); i++ {
		*s.before(2), *s.before(1) = *s.before(1), wordsOf(&cycles[i])
	}
}

// NewMeter returns a meter of a model.
func NewMeter(model Model) *Meter {
	m := &Meter{width: widest(), totals: new([tileRows * turns]Charge), turned: new([tileRows * turns]Charge)}
	for lag := range longestLag + 1 {
		terms := slices.DeleteFunc(slices.Clone(model.terms), func(t term) bool { return t.lag != lag })
		if lag == 0 || len(terms) > 0 {
			m.passes = append(m.passes, newPass(terms, lag))
		}
	}
	m.passes[0].pattern = pattern()
	return m
}

// Begin makes the paths hold zero, and has the meter set a charge for each cycle that it hears.
// It ignores cycles beyond the last charge, but a straight must end by then.
func (m *Meter) Begin(charges []Charge) { m.state, m.charges = state{}, charges }

// TakeOver is Begin from where another meter of the same model has got to.
func (m *Meter) TakeOver(from *Meter) {
	m.state, m.charges, from.charges = from.state, from.charges, nil
}

// End makes the charges zero of the cycles that have not come.
func (m *Meter) End() {
	clear(m.charges)
	m.charges = nil
}

// Flush sets the charges that the meter has put off, since any Begin, to weigh them along with others.
func (m *Meter) Flush() {
	for _, s := range m.waiting {
		m.weigh(s)
		s.listed = false
	}
	m.waiting = nil
}

// Hear implements cortexm.Listener.
func (m *Meter) Hear(cycles []cortexm.Cycle) {
	n := min(len(cycles), len(m.charges))
	cycles, charges := cycles[:n], m.charges[:n]
	m.charges = m.charges[n:]
	clear(charges)
	first := &m.passes[0]
	first.rows.held = *m.held()
	first.weigh(m.width, charges, cycles, cycles)
	*m.held() = first.rows.held
	for i := range m.passes[1:] {
		p := &m.passes[1+i]
		early := min(p.lag, n)
		for j := range early {
			charges[j] += p.charge(&cycles[j], m.before(p.lag-j))
		}
		p.weigh(m.width, charges[early:], cycles[early:], cycles)
	}
	m.follow(cycles)
}

const passTerms = 16

// pass is up to passTerms terms of one lag.
type pass struct {
	terms []term
	lag   int
	// pattern is by kind. The assembly always adds one, and is given noPattern when it runs a second time.
	pattern, noPattern [16]Charge

	// The assembly gives each term a lane of these rows, and picks its values from eight words of a cycle.
	rows struct {
		value, other, hasOther, gate, holds, weight, held, except [passTerms]uint32
	}
	firstOther word // of those eight; the values' start at wordA
	nibbles    nibbles
}

// nibbles are the weights of the low and the high half of a byte.
type nibbles [2][16]uint8

// of returns the weight of the bits that are set.
func (w *nibbles) of(x uint32) (sum uint32) {
	for ; x != 0; x >>= 8 {
		sum += uint32(w[0][x&15] + w[1][x>>4&15])
	}
	return sum
}

func newPass(terms []term, lag int) pass {
	const none = 8
	p := pass{terms: terms, lag: lag}
	if lag == 0 {
		p.firstOther = wordB // so as to reach wordReplaced
	}
	for i, t := range terms {
		r := &p.rows
		r.value[i], r.other[i] = uint32(t.value), none
		r.gate[i], r.weight[i] = uint32(t.paths)<<16, uint32(t.weight)*0x01010101
		r.except[i] = uint32(t.except) << 16
		if t.other == lastTime {
			r.holds[i] = ^uint32(0)
		} else if t.other != nothing {
			r.other[i], r.hasOther[i] = uint32(t.other-p.firstOther), ^uint32(0)
		}
	}
	for bit, weight := range bitWeights() {
		for nibble := range 16 {
			p.nibbles[bit/4][nibble] += weight * uint8(nibble>>(bit%4)&1)
		}
	}
	return p
}

// weighGo adds to each charge the pass's terms, between one of cycles and the same one of others.
func (p *pass) weighGo(charges []Charge, cycles, others []cortexm.Cycle) {
	for i := range charges {
		otherValues := wordsOf(&others[i])
		charges[i] += p.charge(&cycles[i], &otherValues)
	}
}

func (p *pass) charge(c *cortexm.Cycle, others *words) Charge {
	values, sum := wordsOf(c), p.pattern[c.Kind]
	for lane := range p.terms {
		t := &p.terms[lane]
		if c.Driven&t.paths != 0 {
			x, y := t.compares(&values, others, &p.rows.held[lane], c.Driven)
			sum += Charge(t.weight) * Charge(p.nibbles.of(x^y))
		}
	}
	return sum
}
