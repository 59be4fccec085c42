package cortexm

// Kind is what the core spends a CPU cycle on.
type Kind uint8

// The kinds of CPU cycle.
const (
	Stall      Kind = iota // waiting for the flash or the divider
	Refill                 // of the pipeline, after a taken branch
	Hint                   // NOP, IT, a barrier, or an instruction whose condition failed
	Move                   // MOV, MVN, MOVW, MOVT, MRS, MSR
	Logic                  // AND, ORR, EOR, BIC, ORN, TST, TEQ
	Arithmetic             // ADD, SUB, CMP and their relatives
	Shift                  // also extend, reverse, bit-field and saturate
	Multiply
	Divide
	Branch
	Address // the first cycle of a load, of a store at Rn + Rm, or of a transfer of several words
	Load    // data arrives
	Store
	Kinds = iota // their number
)

// Paths is a set of the core's data paths.
type Paths uint8

// The paths that keep their value until they are next driven.
const (
	LatchA Paths = 1 << iota
	LatchB
	AddressBus
	DataBus
)

// Head says which instruction a CPU cycle belongs to and what it does there.
type Head struct {
	PC     uint32
	Kind   Kind
	Driven Paths
	First  bool // the instruction starts in this cycle
	_      byte
}

// Cycle is the record of one CPU cycle. A path that is not Driven reads as zero.
type Cycle struct {
	Head
	A, B          uint32 // operand latches: Rn; and Rm before its shift, the immediate, or the register being stored
	Address, Data uint32 // the bus; bytes and halfwords are zero-extended
	Old, New      uint32 // the register that is overwritten; both zero if there is none
}

// Record starts or stops keeping a Cycle for every CPU cycle. While it is on, the
// firmware's waits for bytes in transit are executed, so that the record has no gaps.
func (c *Chip) Record(on bool) { c.recording = on }

// Recorded returns the cycles kept since it was last called. The last of them is
// cycle Cycles()-1 if recording is still on. The next run reuses the slice.
func (c *Chip) Recorded() []Cycle {
	log := c.log
	c.log = c.log[:0]
	return log
}

// spend accounts for one CPU cycle.
func (c *Chip) spend(cycle Cycle) {
	c.cycles++
	if c.recording {
		c.log = append(c.log, cycle)
	}
}

// pause accounts for n CPU cycles in which no data moves.
func (c *Chip) pause(pc uint32, kind Kind, n uint8) {
	for range n {
		c.spend(Cycle{Head: Head{PC: pc, Kind: kind}})
	}
}
