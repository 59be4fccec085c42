package cortexm

import (
	"cmp"
	"slices"
)

// fitsStraight reports whether the instruction is of a kind that a straight can hold.
func (in *inst) fitsStraight() bool {
	switch in.ownForm() {
	case formLogic, formAdd:
		return true
	case formLoad, formStore:
		return in.size == 4 && in.rn != zero && in.rm == zero && !in.is(writeBack)
	}
	return false
}

func (in *inst) ownForm() form { return pick(in.straight != nil, in.inner, in.form) }

// markStraight makes sprint stop at the instruction if a straight may be worth starting there.
func (in *inst) markStraight() {
	for n, next := 0, in; n < shortestStraight && (n == 0 || next.op != opContinue); n, next = n+1, next.next {
		if !next.fitsStraight() {
			return
		}
	}
	if in.straight == nil {
		in.form, in.inner, in.straight = formStep, in.form, new(straight)
	}
}

// translator follows instructions with the numbers of values in the registers.
type translator struct {
	*straight
	r        [sink]value
	contents []value  // of the cells
	known    []origin // by value
	constant map[uint32]value
	cell     map[place]int
}

type origin struct {
	given bool // it is there before any gate runs, so it can be the base of a word
	depth int  // of the gates before it
}

type place struct {
	base   value
	offset uint32
}

// translate fills in the straight that starts at an instruction.
func (s *straight) translate(in *inst) {
	t := translator{straight: s, constant: map[uint32]value{0: 0}, cell: map[place]int{}}
	t.fresh(origin{given: true})
	for r := range pc {
		t.r[r] = t.fresh(origin{given: true})
	}
	for n := 0; ; n, in = n+1, in.next {
		if in.op == opContinue && in.link != nil && n < longestStraight {
			in = in.link
		}
		if !in.fitsStraight() || in.transfers() && !t.known[t.r[in.rn]].given {
			break
		}
		if in.transfers() {
			t.transfer(in)
		} else {
			t.compute(in)
		}
		for range in.stall {
			s.cycles = append(s.cycles, Cycle{Head: Head{PC: in.head.PC, Kind: Stall}})
		}
	}
	in.markStraight()
	s.end, s.registers, s.values = in, [pc]value(t.r[:pc]), len(t.known)
	for i, c := range s.cells {
		if t.contents[i] != c.content {
			s.stores = append(s.stores, store{c.address, t.contents[i]})
		}
	}
	t.schedule()
}

func (t *translator) fresh(o origin) value {
	t.known = append(t.known, o)
	return value(len(t.known) - 1)
}

func (t *translator) constantOf(bits uint32) value {
	v, ok := t.constant[bits]
	if !ok {
		v = t.fresh(origin{given: true})
		t.constant[bits], t.constants = v, append(t.constants, constant{v, bits})
	}
	return v
}

func (t *translator) gate(kind how, x, y value, rotation uint8) value {
	switch {
	case x == 0 && kind != andGate && rotation == 0:
		return y
	case x == y && kind >= andGate && rotation == 0:
		return x
	}
	result := t.fresh(origin{depth: 1 + max(t.known[x].depth, t.known[y].depth)})
	t.gates = append(t.gates, gate{result, x, y, kind + how(rotation%32)})
	return result
}

func (t *translator) compute(in *inst) {
	a, b, rotation := t.r[in.rn], t.r[in.rm], in.rotation
	cycle := Cycle{Head: in.head, A: uint32(a), B: uint32(b), Old: uint32(t.r[in.rd])}
	switch {
	case in.rm == zero:
		b, rotation = t.constantOf(in.operand(in.imm)), 0
	case in.mask != ^uint32(0):
		b, rotation = t.gate(andGate, t.constantOf(in.mask), b, rotation), 0
	}
	if in.shifts != 0 {
		cycle.Shifted = uint32(t.gate(eorGate, 0, b, rotation))
	}
	if in.inverts != 0 {
		b, rotation = t.gate(eorGate, t.constantOf(^uint32(0)), b, rotation), 0
	}
	logic := pick(in.ands == 0, eorGate, pick(in.eors == 0, andGate, orrGate))
	t.r[in.rd] = t.gate(pick(in.ownForm() == formAdd, addGate, logic), a, b, rotation)
	cycle.New = uint32(t.r[in.rd])
	t.cycles = append(t.cycles, cycle)
}

func (t *translator) transfer(in *inst) {
	at := place{t.r[in.rn], in.imm}
	i, ok := t.cell[at]
	if !ok {
		address, content := t.fresh(origin{given: true}), t.fresh(origin{given: true})
		i, t.cell[at] = len(t.cells), len(t.cells)
		t.cells, t.contents = append(t.cells, cell{at.offset, at.base, address, content}), append(t.contents, content)
	}
	cycle := Cycle{Head: in.head, A: uint32(at.base), Address: uint32(t.cells[i].address)}
	inMemory, inRegister := uint32(t.contents[i]), uint32(t.r[in.rd])
	if in.stores() {
		cycle.B, cycle.Data, cycle.Word, cycle.Replaced = inRegister, inRegister, inRegister, inMemory
		t.contents[i] = t.r[in.rd]
	} else {
		if !in.is(pipelined) {
			t.cycles = append(t.cycles, cycle)
			cycle.follow(in, Load, loadPaths|Register)
		}
		cycle.Data, cycle.Word, cycle.Old, cycle.New = inMemory, inMemory, inRegister, inMemory
		t.r[in.rd] = t.contents[i]
	}
	t.cycles = append(t.cycles, cycle)
}

// schedule puts the needed gates first, each far from those that it waits for and next to its like.
func (t *translator) schedule() {
	needed := make([]bool, len(t.known))
	for _, v := range t.registers {
		needed[v] = true
	}
	for _, w := range t.stores {
		needed[w.content] = true
	}
	for _, g := range slices.Backward(t.gates) {
		if needed[g.result] {
			needed[g.x], needed[g.y] = true, true
			t.needed++
		}
	}
	rank := func(g gate) int { return t.known[g.result].depth + pick(needed[g.result], 0, len(t.gates)) }
	slices.SortStableFunc(t.gates, func(a, b gate) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.how, b.how)) })
}
