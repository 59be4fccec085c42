package mask

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
)

// The orders and allocations that are tried for a segment. Lowering its exposure repays a longer search.
const (
	leastAttempts = 24
	attemptsPerOp = 3
)

// A scheduler turns a program into instructions, a segment at a time, by a random search.
type scheduler struct {
	*program
	random  *rand.Rand
	repairs Repairs

	current     int     // the segment
	wanted      class   // the probes that may see its results
	lastSegment []int   // that uses each value
	saved       []bool  // the value is in memory, or goes there as soon as it is computed
	nextUse     []int32 // of each value, as an index into the steps in progress
	index       []int32 // scratch, for each value
}

// A listing is a scheduled program.
type listing struct {
	*program
	parts  [][]instruction // of each segment
	finish []instruction
	cycles int
}

func schedule(p *program, random *rand.Rand, repairs Repairs) (*listing, error) {
	n := len(p.classes)
	s := &scheduler{
		program: p, random: random, repairs: repairs, lastSegment: make([]int, n),
		saved: make([]bool, n), nextUse: slices.Repeat([]int32{never}, n), index: make([]int32, n),
	}
	s.planSaves()
	l := &listing{program: p}
	state := machine{timeline: timeline{loaded: noRegister}}
	for s.current = range p.segments {
		best := s.search(state)
		if best == nil {
			return nil, errors.New("no allocation of registers was found for " + p.segments[s.current].title)
		}
		for _, v := range best.spilled {
			s.saved[v] = true
		}
		l.parts, state = append(l.parts, best.out), best.machine
	}
	s.current++
	end := allocator{scheduler: s, machine: state}
	end.finish()
	l.finish, l.cycles = end.out, end.cycles
	return l, nil
}

// planSaves decides which values wait for a later segment in a register, and which in memory.
// The shortest waits get the registers: a value that stays off the data bus leaks far less.
func (s *scheduler) planSaves() {
	const room = registers - 2 // the rest is for operands on their way in
	type span struct{ from, to int }
	var live []int // after each op
	last := slices.Repeat([]int{-1}, len(s.classes))
	waits, length := make([][]span, len(s.classes)), make([]int, len(s.classes))
	for n, segment := range s.segments {
		for _, o := range segment.ops {
			for _, v := range [3]value{o.a, o.b, o.dst} {
				switch {
				case v == none:
					continue
				case last[v] < 0:
				case s.lastSegment[v] == n:
					for k := last[v]; k < len(live); k++ {
						live[k]++
					}
				default:
					waits[v], length[v] = append(waits[v], span{last[v], len(live)}), length[v]+len(live)-last[v]
				}
				last[v], s.lastSegment[v] = len(live), n
			}
			live = append(live, 0)
		}
	}
	var waiting []value
	for v, home := range s.homes {
		s.saved[v] = home != noHome
		if !s.saved[v] && waits[v] != nil {
			waiting = append(waiting, value(v))
		}
	}
	spillable := func(v value) int { return int(min(1, s.classes[v].shares())) }
	slices.SortStableFunc(waiting, func(v, w value) int {
		return cmp.Or(spillable(v)-spillable(w), length[v]-length[w])
	})
	for _, v := range waiting {
		crowded := slices.ContainsFunc(waits[v], func(w span) bool { return slices.Max(live[w.from:w.to]) >= room })
		if s.saved[v] = crowded && spillable(v) == 1; s.saved[v] {
			continue
		}
		for _, w := range waits[v] {
			for k := w.from; k < w.to; k++ {
				live[k]++
			}
		}
	}
}

// welcome returns the probes that may see all the results of a segment.
func (s *scheduler) welcome(n int) class {
	if n == len(s.segments) {
		return classOf(inertBit)
	}
	return s.segments[n].seenBy()
}

func (s *scheduler) hiding() bool {
	return s.current < len(s.segments) && s.segments[s.current].noise != none
}

// search climbs from the order in which the segment was written to a cheap one.
func (s *scheduler) search(start machine) *allocator {
	s.wanted = s.welcome(s.current)
	next := s.welcome(s.current + 1)
	var best *allocator
	order, least := s.segments[s.current].ops, math.MaxInt
	attempts := leastAttempts
	if s.hiding() {
		attempts += attemptsPerOp * min(len(order), 40)
	}
	for attempt := range attempts {
		tried, a := slices.Clone(order), &allocator{scheduler: s, machine: start, salt: s.random.Uint64()}
		if best != nil && attempt%4 != 0 {
			a.salt = best.salt
			for range 1 + s.random.IntN(3) {
				s.move(tried)
			}
		}
		a.allocate(s.hoist(s.withTransfers(tried, &start), &start, registers-int(a.salt%3)))
		if cost := a.cost(next); !a.failed && cost <= least {
			best, order, least = a, tried, cost
		}
	}
	return best
}

// move puts a random op at a random place nearby that its operands and its users allow.
func (s *scheduler) move(order []op) {
	if len(order) == 0 {
		return
	}
	at := s.random.IntN(len(order))
	step := 1 - 2*s.random.IntN(2)
	for range 1 + s.random.IntN(8) {
		first := min(at, at+step)
		if first < 0 || first+1 == len(order) || order[first+1].follows(order[first]) {
			return
		}
		order[first], order[first+1] = order[first+1], order[first]
		at += step
	}
}

// follows reports whether an op must come after another. No store passes a load, since pointers may be equal.
func (o op) follows(earlier op) bool {
	return earlier.dst != none && (o.a == earlier.dst || o.b == earlier.dst) || o.stores() && earlier.loads()
}

// withTransfers fetches each value before its first use, and saves it as planned.
func (s *scheduler) withTransfers(order []op, start *machine) []op {
	const absent, present = 0, 1
	for _, o := range order {
		s.index[o.a], s.index[o.b] = absent, absent
	}
	s.index[none] = present
	steps := make([]op, 0, 2*len(order))
	for _, o := range order {
		for _, v := range [2]value{o.a, o.b} {
			if s.index[v] == absent && start.find(v) == noRegister {
				steps = append(steps, op{code: opFetch, dst: v})
			}
			s.index[v] = present
		}
		steps, s.index[o.dst] = append(steps, o), present
		if o.dst != none && s.saved[o.dst] {
			steps = append(steps, op{code: opSave, b: o.dst})
		}
	}
	return steps
}

// hoist moves each load up to the loads before it while fewer than room registers are in use.
// A load that follows a load takes one CPU cycle, not two.
func (s *scheduler) hoist(steps []op, start *machine, room int) []op {
	for _, v := range start.registers {
		s.index[v] = -1
	}
	for k, o := range steps {
		s.index[o.dst], s.index[o.a], s.index[o.b] = int32(k), int32(k), int32(k)
	}
	live, change := 0, make([]int, len(steps)+1)
	count := func(v value, from int) {
		switch {
		case v <= zero:
		case s.lastSegment[v] > s.current && !s.saved[v]:
			change[from]++
		case int(s.index[v]) > from || s.index[v] == 0 && from == 0:
			change[from]++
			change[s.index[v]]--
		}
	}
	for _, v := range start.registers {
		count(v, 0)
	}
	for k, o := range steps {
		count(o.dst, k)
	}
	hoisted := make([]op, 0, len(steps))
	begin, end, peak := 0, 0, 0 // of the last run of loads; the most registers in use since
	for k, o := range steps {
		live += change[k]
		switch {
		case !o.loads():
			hoisted = append(hoisted, o)
		case peak < room:
			// The words of one operand stay together.
			at := end
			for at > begin && s.shapes[hoisted[at-1].dst].operands != s.shapes[o.dst].operands {
				at--
			}
			if at == begin {
				at = end
			}
			hoisted, end, peak = slices.Insert(hoisted, at, o), end+1, peak+1
		default:
			hoisted, begin, end, peak = append(hoisted, o), len(hoisted), len(hoisted)+1, 0
		}
		peak = max(peak, live)
	}
	return hoisted
}

func (a *allocator) allocate(steps []op) {
	after := make([][3]int32, len(steps))
	for k := len(steps) - 1; k >= 0; k-- {
		o := steps[k]
		after[k] = [3]int32{a.nextUse[o.dst], a.nextUse[o.a], a.nextUse[o.b]}
		a.nextUse[o.dst], a.nextUse[o.a], a.nextUse[o.b] = never, int32(k), int32(k)
		a.nextUse[none] = never
	}
	a.out = make([]instruction, 0, len(steps)+2*registers)
	if a.segments[a.current].settle {
		a.settle()
	}
	for k, o := range steps {
		if !a.failed {
			a.step(o, after[k])
		}
	}
	for _, o := range steps {
		a.nextUse[o.dst], a.nextUse[o.a], a.nextUse[o.b] = never, never, never
	}
}

// cost is in quarters of a CPU cycle. It counts what the next segment will have to clear and to fetch.
func (a *allocator) cost(next class) int {
	cost := 4*(a.cycles+2*len(a.spilled)) + int(4*exposureCycles*a.exposed)
	for _, v := range a.registers {
		switch c := a.classes[v]; {
		case a.lastSegment[v] > a.current:
			cost--
		case c.inert():
		case !c.meets(next):
			cost += 3
		}
	}
	return cost
}
