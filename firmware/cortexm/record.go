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

// Head says which instruction a CPU cycle belongs to and what it does there.
type Head struct {
	PC     uint32
	Kind   Kind
	First  bool // the instruction starts in this cycle
	Driven Paths
}

// Cycle is the record of one CPU cycle. The field of a path that is not Driven is zero.
type Cycle struct {
	Head
	A, B          uint32 // LatchA and LatchB, or EarlyA and EarlyB
	Shifted       uint32 // Shifter
	Old, New      uint32 // Register, before and after
	Address, Data uint32 // AddressBus and DataBus; bytes and halfwords are zero-extended
	// Word is the aligned word that holds the address, after the access: LoadRemnant, or StoreRemnant and Memory.
	Word     uint32
	Replaced uint32 // Memory, before a store
}

// What every load, and every store to RAM, drives when its data moves.
const (
	loadPaths  = DataBus | LoadRemnant
	storePaths = LatchB | DataBus | StoreRemnant | Memory
)

// Record starts or stops keeping a Cycle for every CPU cycle. While it is on, the
// firmware's waits for bytes in transit are executed, so that the record has no gaps.
func (c *Chip) Record(on bool) { c.recording, c.listener = on, nil }

// Listener is given the record as it is made.
type Listener interface {
	// Hear is given the next cycles. The slice is reused.
	Hear(cycles []Cycle)
	// Learn is given cycles that will come again and again, each time with other values. Their fields from A on
	// hold the numbers of the values, 0 for zero. What it returns is called in place of Hear, with the values.
	Learn(cycles []Cycle, values int) (hear func(values []uint32))
}

// Listen is Record for a listener, which is much the faster on masked code. Record(false) ends it.
func (c *Chip) Listen(l Listener) { c.recording, c.listener = true, l }

// tell hands what has been recorded to the listener, if there is one.
func (c *Chip) tell() {
	if c.listener != nil && len(c.log) > 0 {
		c.listener.Hear(c.Recorded())
	}
}

// ExecuteWaits makes the chip spend its CPU cycles exactly as it does while it records, without the record.
func (c *Chip) ExecuteWaits(on bool) { c.executesWaits = on }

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

// refill accounts for the n CPU cycles after a taken branch.
func (c *Chip) refill(in *inst, n uint8) {
	c.spend(Cycle{Head: Head{PC: in.head.PC, Kind: Refill, Driven: in.early}, A: c.r[in.earlyA], B: c.r[in.earlyB]})
	c.pause(in.head.PC, Refill, n-1)
}
