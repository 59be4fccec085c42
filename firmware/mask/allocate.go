package mask

import (
	"math"
	"slices"
)

// never is the next use of a value that the segment is finished with.
const never = math.MaxInt32

// An allocator gives registers to one order of one segment, and inserts the
// instructions that keep apart the values whose classes do not meet.
type allocator struct {
	*scheduler
	machine
	salt    uint64 // of the choice among equals
	out     []instruction
	exposed float32 // the sum of their exposures
	spilled []value // here, and not planned
	busy    uint16  // the registers that the op in progress reads
	failed  bool    // there was no register to be had
}

func (a *allocator) meet(x, y value) bool { return a.classes[x].meets(a.classes[y]) }

func (a *allocator) inMemory(v value) bool { return a.saved[v] || slices.Contains(a.spilled, v) }

// free reports whether a register can be overwritten without loss.
func (a *allocator) free(r register) bool {
	v := a.registers[r]
	return a.busy>>r&1 == 0 && a.nextUse[v] == never && (a.lastSegment[v] <= a.current || a.inMemory(v))
}

// step runs one op. After is the next use of its result and operands.
func (a *allocator) step(o op, after [3]int32) {
	if o.code == opFetch && a.find(o.dst) != noRegister {
		a.nextUse[o.dst] = after[0]
		return
	}
	in := instruction{op: o, rd: noRegister}
	for _, v := range [2]value{o.a, o.b} {
		if r := a.find(v); r != noRegister {
			a.busy |= 1 << r
		}
	}
	in.rn, in.rm = a.operand(o.a), a.operand(o.b)
	if o.a == none && (o.loads() || o.stores()) {
		in.rn = stack
	}
	a.nextUse[o.a], a.nextUse[o.b] = after[1], after[2]
	if a.failed {
		return
	}
	if o.code == opAnd || o.code == opXor && o.imm == 0 {
		swapped := in
		swapped.a, swapped.b, swapped.rn, swapped.rm = in.b, in.a, in.rm, in.rn
		if a.latchCost(&swapped) < a.latchCost(&in) {
			in = swapped
		}
	}
	if o.dst != none {
		in.rd = a.choose(in, a.busy)
		a.nextUse[o.dst] = after[0]
	}
	a.emit(in)
	a.busy = 0
}

// sixteenths of a CPU cycle are the unit of the costs below. A few random ones break ties.
const sixteenths = 16

// tie returns a number below n. It is a hash, so that a small change of the order leaves the other choices alone.
func (a *allocator) tie(in *instruction, n uint64) int {
	x := (a.salt ^ uint64(in.dst)<<32 ^ uint64(in.a)<<8 ^ uint64(uint8(in.rd))) * 0x9E3779B97F4A7C15
	return int((x ^ x>>32) * 0x9E3779B97F4A7C15 >> 32 % n)
}

func (a *allocator) exposureCost(in *instruction) int {
	cost := a.tie(in, 4)
	if !a.hiding() {
		return cost
	}
	exposure, _ := a.exposure(&a.machine, in)
	return cost + int(sixteenths*exposureCycles*min(exposure, tolerable))
}

func (a *allocator) latchCost(in *instruction) int {
	if a.meet(in.a, a.held[latchA]) && a.meet(in.b, a.held[latchB]) {
		return a.exposureCost(in)
	}
	return a.exposureCost(in) + sixteenths
}

// operand returns the register that has v, after fetching it if need be.
func (a *allocator) operand(v value) register {
	r := a.find(v)
	if v == none || r != noRegister {
		return r
	}
	in := instruction{op: op{code: opFetch, dst: v}, rn: stack, rm: noRegister}
	if in.rd = a.choose(in, 0); in.rd != noRegister {
		a.emit(in)
		a.busy |= 1 << in.rd
	}
	return in.rd
}

// choose returns the free register that is cheapest for a result, counting the clearing that
// it needs now or will need later. Those of reusable qualify if their value is dead.
func (a *allocator) choose(in instruction, reusable uint16) register {
	v, best, least := in.dst, noRegister, math.MaxInt
	busy := a.busy
	a.busy &^= reusable
	for r := range register(registers) {
		old := a.registers[r]
		if !a.free(r) || busy>>r&1 != 0 && !a.meet(old, v) {
			continue
		}
		in.rd = r
		cost := a.exposureCost(&in)
		switch {
		case !a.meet(old, v):
			cost += 16
		case a.classes[old].inert():
			cost += 8
		case (a.classes[old].shares() == 0) != (a.classes[v].shares() == 0):
			cost += 12 // what one block alone may see stays in few registers, since each must be cleared
		}
		if a.lastSegment[old] > a.current {
			cost += 16
		}
		if cost < least {
			best, least = r, cost
		}
	}
	a.busy = busy
	if best == noRegister {
		return a.evict()
	}
	return best
}

// evict makes room by dropping the value that is needed last.
func (a *allocator) evict() register {
	best, latest := noRegister, int64(-1)
	for r := range register(registers) {
		v := a.registers[r]
		use := int64(a.nextUse[v]) * 2
		if a.inMemory(v) {
			use += 7 // worth a few instructions' head start
		}
		if a.busy>>r&1 == 0 && a.classes[v].shares() != 0 && use > latest {
			best, latest = r, use
		}
	}
	if best == noRegister {
		a.failed = true
		return best
	}
	if v := a.registers[best]; !a.inMemory(v) && !a.free(best) {
		a.emit(instruction{op: op{code: opSave, b: v}, rd: noRegister, rn: stack, rm: best})
		a.spilled = append(a.spilled, v)
	}
	return best
}

// emit appends an instruction, after whatever must come between it and those before.
func (a *allocator) emit(in instruction) {
	for hidden, parted := false, false; !a.failed; {
		var clashing pathSet
		for p, v := range in.drives() {
			if v != undriven && !a.meet(v, a.held[p]) {
				clashing |= 1 << p
			}
		}
		overwrites := in.rd != noRegister && !a.meet(in.dst, a.registers[in.rd])
		repair, coupled := a.coupled(&in)
		switch {
		case clashing == 0 && overwrites && in.loads() && a.clearAhead(in.rd):
		case clashing != 0 || overwrites:
			a.clear(clashing, a.scratch(&in, clashing), clashing.reason())
		case coupled:
			a.clear(0, a.scratch(&in, 0), "repair: part "+repair.String())
		case !hidden && a.hiding() && in.why == "":
			hidden = true
			a.hide(&in)
		case !parted && a.hiding() && a.singlesOut(&a.machine, &in):
			parted = true
			a.partFromAddress(&in)
		default:
			a.put(in)
			return
		}
	}
}

// clearAhead clears a register ahead of the loads that have just run, if they left it alone.
// Between two of them it would cost a second CPU cycle.
func (a *allocator) clearAhead(r register) bool {
	at := len(a.out)
	for ; at > 0 && a.out[at-1].loads(); at-- {
		if a.out[at-1].rd == r || a.out[at-1].rn == r {
			return false
		}
	}
	if at == len(a.out) {
		return false
	}
	in := instruction{op{code: opMove, dst: zero}, r, noRegister, noRegister, pathSet(0).reason()}
	a.out, a.registers[r] = slices.Insert(a.out, at, in), zero
	a.cycles++
	return true
}

const noiseReason = "noise"

// hide inserts a noise instruction before one that is too exposed.
func (a *allocator) hide(in *instruction) {
	exposure, worst := a.exposure(&a.machine, in)
	const why = noiseReason
	switch {
	case exposure <= tolerable:
	case worst == dataBus && in.loads():
		a.clear(1<<loadRemnant, a.scratch(in, 1<<loadRemnant), why)
	case worst == dataBus:
		a.clear(1<<storeRemnant, a.scratch(in, 0), why)
	case worst == paths && in.loads():
		a.clear(0, in.rd, why)
	case worst == paths && in.rd != in.rn && in.rd != in.rm:
		noise := a.segments[a.current].noise
		filling := instruction{op{code: opFetch, dst: noise}, in.rd, stack, noRegister, why}
		if r := a.find(noise); r != noRegister {
			filling = instruction{op{code: opMove, dst: noise, b: noise}, in.rd, noRegister, r, why}
		}
		a.emit(filling)
	default:
		// Any masked word of this segment will do for the latches, and needs no register of its own.
		a.idle(in, func(v value) bool { return a.shapes[v].hidden != 0 && a.classes[v].meets(a.wanted) })
	}
}

// idle takes a register through the latches and back before an instruction, if one holds a value that suits.
func (a *allocator) idle(in *instruction, suits func(value) bool) bool {
	start := register(a.tie(in, registers))
	for n := range register(registers) {
		r := (start + n) % registers
		v := a.registers[r]
		idle := instruction{op{opAnd, v, v, v, 0}, r, r, r, noiseReason}
		if _, coupled := a.coupled(&idle); !coupled && suits(v) &&
			a.meet(v, a.held[latchA]) && a.meet(v, a.held[latchB]) && a.meet(v, in.a) && a.meet(v, in.b) {
			a.put(idle)
			return true
		}
	}
	return false
}

// partFromAddress puts zero or a masked word between an address and a share that it would single out.
func (a *allocator) partFromAddress(in *instruction) {
	if !a.hiding() || !a.singlesOut(&a.machine, in) {
		return
	}
	harmless := func(v value) bool { return v == zero || a.shapes[v].hidden != 0 }
	if r := a.scratch(in, 0); !a.idle(in, harmless) && r != noRegister {
		a.put(instruction{op{code: opMove, dst: zero}, r, noRegister, noRegister, noiseReason})
		a.idle(in, harmless)
	}
}

func (a *allocator) put(in instruction) {
	if a.hiding() {
		exposure, _ := a.exposure(&a.machine, &in)
		a.exposed += exposure
	}
	a.run(&in)
	a.out = append(a.out, in)
}

// coupled returns a repair that an instruction would go against.
func (a *allocator) coupled(in *instruction) (Repair, bool) {
	for _, repair := range a.repairs {
		if a.couples(repair, &a.timeline, in) {
			return repair, true
		}
	}
	return Repair{}, false
}

// scratch returns a register to clear before an instruction: the one that is most in the way.
// It returns noRegister if none is free and the clashing paths can be cleared without.
func (a *allocator) scratch(in *instruction, clashing pathSet) register {
	spare := in.rd != noRegister && in.rd != in.rn && in.rd != in.rm
	if spare && !a.meet(in.dst, a.registers[in.rd]) {
		return in.rd
	}
	best, most := noRegister, -1
	for r := range register(registers) {
		if r == in.rn || r == in.rm || !a.free(r) && r != in.rd {
			continue
		}
		gain := 0
		switch v := a.registers[r]; {
		case a.lastSegment[v] > a.current:
		case !a.classes[v].meets(a.wanted):
			gain = 3
		case a.classes[v].inert():
			gain = 1
		default:
			gain = 2
		}
		if gain > most {
			best, most = r, gain
		}
	}
	if best == noRegister && clashing&(1<<loadRemnant|1<<shifter) != 0 {
		return a.evict()
	}
	return best
}

type pathSet uint8

func (s pathSet) has(p path) bool { return s>>p&1 != 0 }

// reason names the path that clear deals with first.
func (s pathSet) reason() string {
	switch {
	case s.has(loadRemnant):
		return "clear the load path"
	case s.has(shifter):
		return "clear the shifter"
	case s.has(storeRemnant):
		return "clear the store path"
	case s.has(dataBus):
		return "clear the data bus"
	case s != 0:
		return "clear the operand latches"
	}
	return "clear a register"
}

// clear inserts one instruction that drives zero onto some of the clashing paths and into register r.
// The distance of a share from zero is only its weight. A random word between two shares would join them.
func (a *allocator) clear(clashing pathSet, r register, why string) {
	z := a.find(zero)
	in := instruction{op: op{dst: zero}, rd: r, rn: z, rm: z, why: why}
	store := clashing.has(storeRemnant) || clashing.has(dataBus)
	switch {
	case a.failed:
		return
	case clashing.has(loadRemnant), store && !clashing.has(storeRemnant) && z == noRegister && r != noRegister:
		in.code, in.imm, in.rn, in.rm = opLoad, atZero, stack, noRegister
	case r == noRegister && z == noRegister:
		in.op, in.rn, in.rm = op{code: opStore, imm: atSink}, stack, stack
	case z == noRegister:
		in.code = opMove
	case clashing.has(shifter):
		in.code, in.a, in.b, in.imm = opXor, zero, zero, 1
	case store || r == noRegister:
		in.op, in.rd, in.rn = op{code: opStore, b: zero, imm: atSink}, noRegister, stack
	case clashing.has(latchA) || !a.classes[a.held[latchA]].meets(a.wanted):
		in.code, in.a, in.b = opAnd, zero, zero
	default:
		in.code, in.b, in.rn = opMove, zero, noRegister
	}
	a.partFromAddress(&in)
	a.put(in)
}

// settleCycles outlast the tail of a leak in the supply, which is about 8 CPU cycles on a ChipWhisperer.
const settleCycles = 12

// settle clears every register that is finished with and the paths, and then waits.
func (a *allocator) settle() {
	const why = "let the supply settle"
	for r := range register(registers) {
		if a.free(r) && !a.classes[a.registers[r]].inert() {
			a.clear(1<<loadRemnant, r, why)
		}
	}
	for range settleCycles {
		a.clear(1<<storeRemnant, noRegister, why)
	}
}

// finish leaves nothing but inert words in the core, so that any routine may follow.
func (a *allocator) finish() {
	a.wanted = classOf(inertBit)
	for {
		var dirty pathSet
		for p, v := range a.held {
			if !a.classes[v].inert() {
				dirty |= 1 << p
			}
		}
		r := slices.IndexFunc(a.registers[:], func(v value) bool { return !a.classes[v].inert() })
		if dirty == 0 && r < 0 {
			return
		}
		a.clear(dirty, register(max(r, 0)), dirty.reason())
	}
}
