package mask

import (
	"fmt"
	"math/rand/v2"
)

// aes writes the library's routines. src/leakloop_aes.S calls them.
//
// From one S-box's core to the next, each share also carries a blind: random planes that stay the same for a whole
// call. Moving lanes about shows a few of them alone, and so leaks many times more than the core's whole words do.
// The blind doubles the order there, for two additions a plane.
type aes struct {
	frame
	random *rand.Rand
}

type routine struct {
	name    string
	program *program
}

func (a aes) routines() []routine {
	return []routine{
		{"refresh", a.refresh()},
		{"blind", a.blind(sbox(), diffuse)},
		{"enter", a.enter(false)},
		{"sbox", a.substitute(sbox())},
		{"mix", a.mix()},
		{"leave", a.leave(true)},
		{"inverse_blind", a.blind(inverseSbox(), undiffuse)},
		{"inverse_enter", a.enter(true)},
		{"inverse_sbox", a.substitute(inverseSbox())},
		{"inverse_mix", a.inverseMix()},
		{"inverse_leave", a.leave(false)},
		{"key_word", a.keyWord()},
		{"transpose", inPlace(transpose)},
		{"unshift", inPlace(unshiftRows)},
	}
}

// eachShare adds a segment for each share, in a random order.
func (a aes) eachShare(p *program, f func(s *segment, share int)) *program {
	for _, i := range a.random.Perm(a.shares) {
		f(p.open(fmt.Sprint("share ", i)), i)
	}
	return p
}

func loadPlanes(s *segment, share int, base value, offset int) (x planes) {
	for k := range x {
		x[k] = s.load(shareClass(share), base, offset+word(share, k))
	}
	return x
}

func storePlanes(s *segment, x planes, share int, base value, offset int) {
	for k := range x {
		s.store(x[k], base, offset+word(share, k))
	}
}

// addPlanes adds a share of some planes of the frame.
func addPlanes(s *segment, x planes, share, offset int) planes {
	for k := range x {
		x[k] = s.xor(x[k], s.given(shareClass(share), offset+word(share, k)))
	}
	return x
}

// leftOver is the offset of a word that has just refreshed a key of the middle rounds. It is fresh to all else.
func (a aes) leftOver(n int) int { return a.atRandom() + word(a.shares-1, n) }

// oneShare is a routine for the share at the target. Where time does not count, it is called for each in turn.
func oneShare(f func(s *segment, target value)) *program {
	s := newProgram().open("any share")
	f(s, s.variable(atTarget))
	return s.program
}

// blind draws a share's blind, follows it through a round, and makes the state what it is before an S-box.
func (a aes) blind(b box, layer func(*segment, planes) planes) *program {
	return oneShare(func(s *segment, state value) {
		x := loadPlanes(s, 0, state, a.leftOver(0)-atState)
		storePlanes(s, x, 0, state, a.atCoreOutBlind()-atState)
		x = linearPart{s}.apply(b.bottom, x)
		storePlanes(s, x, 0, state, a.atBoxOutBlind()-atState)
		x = layer(s, x)
		storePlanes(s, x, 0, state, 0)
		storePlanes(s, linearPart{s}.apply(b.top, x), 0, state, a.atCoreInBlind()-atState)
	})
}

// substitute applies an S-box to the state.
func (a aes) substitute(b box) *program {
	p := newProgram()
	extra := p.variable(atExtra)
	m := &masked{program: p, random: a.random, shares: a.shares, operands: map[wire]bool{}}
	// The more shares, the more blocks have an operand in common, and the further a blind is worth its time.
	m.keepBlind = a.shares > 3
	if a.shares > 2 {
		m.static = func(n int) int { return a.atCoreOutBlind() + n*wordBytes }
	}
	m.source = func(pair, n int, c class) func(*segment) value {
		// The odd word out goes to the first lone AND, where a register is free for its address.
		const odd = 4
		if n == odd {
			return func(s *segment) value { return s.load(c, extra, pair*blockBytes) }
		}
		if n > odd {
			n--
		}
		v := p.given(c, a.atRandom()+pair*blockBytes+n*wordBytes)
		return func(*segment) value { return v }
	}
	m.offset = func(share, n int) value {
		if k := n - (sboxRandomWords - 8); k >= 0 {
			return p.given(shareClass(share), a.atCoreOutBlind()+word(share, k))
		}
		return none
	}
	m.begin()
	x := make([]wire, 8)
	for k := range x {
		x[k] = m.each(func(s *segment, i int) value { return s.load(shareClass(i), none, atState+word(i, k)) })
	}
	x = b.top(m, x)
	for k := range x {
		x[k] = m.each(func(s *segment, i int) value {
			return s.xor(m.wires[x[k]][i], p.given(shareClass(i), a.atCoreInBlind()+word(i, k)))
		})
	}
	for k, y := range b.bottom(m, b.core(m, x)) {
		for i, s := range m.linear[:a.shares] {
			s.store(m.wires[y][i], none, atState+word(i, k))
		}
	}
	m.flush()
	words := a.random.Perm(3 * 8 * a.shares) // of the blind
	for n, s := range p.segments {
		s.noise = p.given(s.seenBy(), a.atCoreOutBlind()+words[n%len(words)]*wordBytes)
	}
	if m.words != sboxRandomWords {
		panic("mask: the frame does not have the random words that the S-box takes")
	}
	return p
}

// mix is ShiftRows, MixColumns and AddRoundKey.
func (a aes) mix() *program {
	return a.eachShare(newProgram(), func(s *segment, i int) {
		x := diffuse(s, loadPlanes(s, i, none, atState))
		storePlanes(s, addKey(s, x, i, s.variable(atRotation)), i, none, atState)
	})
}

// inverseMix undoes mix.
func (a aes) inverseMix() *program {
	return a.eachShare(newProgram(), func(s *segment, i int) {
		x := addKey(s, loadPlanes(s, i, none, atState), i, s.variable(atRotation))
		storePlanes(s, undiffuse(s, x), i, none, atState)
	})
}

// enter splits the input into shares, and adds those and a round key to the blind. The last round
// key is kept with ShiftRows undone, so that this step of the last round works on the public text.
func (a aes) enter(unshift bool) *program {
	p := newProgram()
	randomWord := func(n int) value { return p.given(publicClass(), a.leftOver(8*a.shares+n)) }
	s, text := p.open("the input"), p.variable(atText)
	var x planes
	for c := range 4 {
		x[2*c], x[2*c+1] = s.load(publicClass(), text, c*wordBytes), randomWord(c)
	}
	x = transpose(s, x)
	if unshift {
		x = unshiftRows(s, x)
	}
	shares := make([]planes, a.shares)
	for k := range x {
		for i := 1; i < a.shares; i++ {
			shares[i][k] = randomWord(4 + 8*(i-1) + k)
			x[k] = s.xor(x[k], shares[i][k])
		}
	}
	shares[0] = x
	return a.eachShare(p, func(s *segment, i int) {
		x := loadPlanes(s, i, none, atState)
		for k := range x {
			x[k] = s.xor(x[k], shares[i][k])
		}
		storePlanes(s, addKey(s, x, i, none), i, none, atState)
	})
}

// leave adds a round key to each share, and only then adds the shares up. It drops the spare lanes
// first. Partial sums are kept apart like shares, so that the text leaks only where it is a value.
func (a aes) leave(shift bool) *program {
	var x planes
	done := 0
	p := a.eachShare(newProgram(), func(s *segment, i int) {
		share := addPlanes(s, addKey(s, loadPlanes(s, i, none, atState), i, none), i, a.atBoxOutBlind())
		for k := range share {
			share[k] = s.keep(share[k], ^uint32(spareLanes))
		}
		if done++; done == 1 {
			x = share
			return
		}
		// The last share and the sum of the others are the text. Close together they would show it at second order,
		// ahead of the place where a t-test knows it to be public.
		s = s.open(fmt.Sprint("add share ", i, " to the output"))
		s.settle = done == a.shares
		for k := range x {
			x[k] = s.reveal(x[k], share[k], shareClass(i))
		}
	})
	s := p.open("the output")
	p.admit(publicClass(), x[:]...)
	if shift {
		x = shiftRows(s, x)
	}
	x = transpose(s, x)
	text := p.variable(atText)
	for c := range 4 {
		s.store(x[2*c], text, c*wordBytes)
	}
	return p
}

// refresh adds a sharing of zero to the eight words at the target, from the random words at the source.
func (a aes) refresh() *program {
	p := newProgram()
	target, source := p.variable(atTarget), p.variable(atSource)
	return a.eachShare(p, func(s *segment, i int) {
		for k := range 8 {
			x := s.load(shareClass(i), target, word(i, k))
			for j := 1; j < a.shares; j++ {
				if i == 0 || i == j {
					x = s.xor(x, s.load(publicClass(), source, word(j-1, k)))
				}
			}
			s.store(x, target, word(i, k))
		}
	})
}

// keyWord is a step of the key expansion. The word before is the first of the state, and the new one replaces it.
func (a aes) keyWord() *program {
	p := newProgram()
	target, source, rotation := p.variable(atTarget), p.variable(atSource), p.variable(atRotation)
	return a.eachShare(p, func(s *segment, i int) {
		x := s.rotate(s.load(shareClass(i), none, atState+word(i, 0)), rotation)
		x = s.xor(x, s.load(shareClass(i), source, word(i, 0)))
		if i == 0 {
			x = s.xor(x, p.variable(atConstant))
		}
		s.store(x, none, atState+word(i, 0))
		s.store(x, target, word(i, 0))
	})
}

// inPlace applies a linear map to the eight words of a share.
func inPlace(f func(*segment, planes) planes) *program {
	return oneShare(func(s *segment, target value) { storePlanes(s, f(s, loadPlanes(s, 0, target, 0)), 0, target, 0) })
}

// addKey adds a share of the round key at the target. A rotation by one brings the spare lanes' key.
func addKey(s *segment, x planes, share int, rotation value) planes {
	keys := s.variable(atTarget)
	for k := range x {
		key := s.load(shareClass(share), keys, word(share, k))
		if rotation != none {
			key = s.rotate(key, rotation)
		}
		x[k] = s.xor(x[k], key)
	}
	return x
}
