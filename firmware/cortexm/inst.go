package cortexm

// Register numbers. Two beyond the architecture's spare the executor its special cases.
const (
	sp   = 13
	lr   = 14
	pc   = 15
	zero = 16 // an absent source: always 0
	sink = 17 // an absent destination
)

type op uint8

const (
	opUndefined op = iota // imm is the encoding
	opUnmapped            // no memory to fetch from
	opReturn              // the return address of Call
	opContinue            // no instruction: the code goes on in another block
	opHint
	opIT // imm is the IT state

	// Data processing, on Rn and a shifted Rm or an immediate.
	opAnd
	opBic
	opOrr
	opOrn
	opEor
	opMov
	opMvn
	opAdd
	opAdc
	opSub
	opSbc
	opRsb

	opShift // Rn by Rm
	opMovt
	opExtend   // Rn + Rm rotated by amount and cut to size; size 0 is two bytes at once
	opExtract  // size bits of Rn from bit amount
	opInsert   // size bits of Rm into Rn at bit amount
	opSaturate // shifted Rm to size bits
	opSaturateHalves
	opPack
	opRev
	opRev16
	opRevsh
	opRbit
	opClz
	opSelect
	opSaturatingAdd // QADD, QDADD, QSUB, QDSUB by variant
	opParallel      // the byte and halfword additions; variant is op1<<4 | op2 of the encoding

	opMul // Ra + Rn*Rm
	opMls
	opMulLong // into Ra:Rd
	opMulDSP  // variant is op1<<4 | op2 of the encoding
	opDivide

	opReadSpecial // variant is SYSm
	opWriteSpecial
	opChangeState
	opClearExclusive

	opBranch // to target
	opCall
	opBranchZero
	opBranchNonZero
	opBranchRegister
	opCallRegister
	opTableBranch

	// Transfers, at Rn + (Rm<<amount) + imm.
	opLoad
	opStore
	opLoadExclusive
	opStoreExclusive // status in Ra
	opLoadDouble     // Rd and Ra
	opStoreDouble
	opLoadMultiple // target is the register list, imm the offset of the lowest
	opStoreMultiple
)

type shift uint8

const (
	lsl shift = iota
	lsr
	asr
	ror
	rrx
	rotatedImmediate // no shift, but the carry is the operand's top bit
)

type mode uint8

const (
	setFlags mode = 1 << iota
	signed
	writeBack
	postIndex
	accumulate
	pipelined // a transfer whose address goes out while the load before it completes
)

const always = 14 // as a condition

// inst is a decoded instruction. Its second operand is Rm + imm, one of which is zero.
type inst struct {
	head Head
	next *inst // in memory; nil at the end of a block
	link *inst // the block at target, once known
	// straight is the one that starts here, if any. The instruction's own form is then the inner.
	straight *straight

	imm    uint32
	target uint32 // of a branch
	shortcut

	op             op
	rd, rn, rm, ra uint8 // a store's data is in rd
	shift          shift
	amount         uint8
	size           uint8 // of a transfer in bytes, of a field in bits
	variant        uint8
	mode           mode
	cond           uint8
	it             uint8 // the IT state that it runs under
	length         uint8 // bytes
	stall          uint8 // CPU cycles for which the next instruction waits, for its fetch or for its address

	// Its block starts offset bytes before it, under the IT state blockIT.
	offset  uint16
	blockIT uint8

	// The latches that the instruction behind a branch drives early, and its registers.
	early          Paths
	earlyA, earlyB uint8
}

func newInst(op op, rd, rn, rm, imm uint32) inst {
	return inst{op: op, rd: uint8(rd), rn: uint8(rn), rm: uint8(rm), ra: zero, imm: imm, cond: always}
}

func undefined() inst { return bare(opUndefined) }

func bare(op op) inst { return newInst(op, sink, zero, zero, 0) }

func branch(op op, target uint32) inst {
	in := bare(op)
	in.target = target
	return in
}

func (in inst) with(m mode, on bool) inst {
	if on {
		in.mode |= m
	}
	return in
}

func (in inst) sized(size uint32) inst {
	in.size = uint8(size)
	return in
}

func (in inst) third(ra uint32) inst {
	in.ra = uint8(ra)
	return in
}

func (in inst) as(variant uint32) inst {
	in.variant = uint8(variant)
	return in
}

// shifted applies an encoding's shift type and five-bit amount.
func (in inst) shifted(kind, amount uint32) inst {
	in.shift, in.amount = shift(kind), uint8(amount)
	if amount == 0 && in.shift == ror {
		in.shift, in.amount = rrx, 1
	} else if amount == 0 && in.shift != lsl {
		in.amount = 32
	}
	return in
}

func (in *inst) is(m mode) bool { return in.mode&m != 0 }

// branches reports whether the instruction may write the PC.
func (in *inst) branches() bool {
	return in.rd == pc || in.op >= opBranch && in.op <= opTableBranch || in.op == opLoadMultiple && bit(in.target, pc)
}

// leaves reports whether the instruction can never be followed by the next in memory.
func (in *inst) leaves() bool {
	return in.op <= opContinue || in.branches() && in.cond == always && in.op != opBranchZero && in.op != opBranchNonZero
}

func (in *inst) transfers() bool { return in.op >= opTableBranch }

// feeds reports whether the instruction's result is part of the address of next.
func (in *inst) feeds(next *inst) bool {
	return next.transfers() && (in.rd == next.rn || in.rd == next.rm)
}

// latches returns those of the two that read a register.
func latches(a, b uint8) Paths { return pick(a != zero, LatchA, 0) | pick(b != zero, LatchB, 0) }

// describe gives the kind of the instruction's first cycle, and the paths that it drives there.
func (in *inst) describe() (Kind, Paths) {
	driven := latches(in.rn, in.rm)
	if in.transfers() {
		return in.describeTransfer(driven | pick(in.is(writeBack), Register, 0))
	}
	if in.rd != sink && in.rd != pc {
		driven |= Register
	}
	if in.op >= opAnd && in.op <= opRsb && in.amount != 0 {
		driven |= Shifter
	}
	switch in.op {
	case opMov:
		if in.amount != 0 {
			return Shift, driven
		}
		return Move, driven
	case opMvn, opMovt, opReadSpecial, opWriteSpecial:
		return Move, driven
	case opAnd, opBic, opOrr, opOrn, opEor, opSelect:
		return Logic, driven
	case opAdd, opAdc, opSub, opSbc, opRsb, opSaturatingAdd, opParallel:
		return Arithmetic, driven
	case opMul, opMls, opMulLong, opMulDSP:
		return Multiply, driven
	case opDivide:
		return Divide, driven
	case opBranch, opCall, opBranchZero, opBranchNonZero, opBranchRegister, opCallRegister:
		return Branch, driven
	}
	if in.op >= opShift && in.op <= opClz {
		return Shift, driven | Shifter
	}
	return Hint, driven
}

func (in *inst) describeTransfer(driven Paths) (Kind, Paths) {
	switch {
	case in.op >= opLoadDouble:
		return Address, driven
	case in.stores() && (in.rm == zero || in.is(pipelined)):
		return Store, driven | AddressBus | storePaths
	case in.is(pipelined):
		return Load, driven | AddressBus | loadPaths | Register
	}
	return Address, driven | AddressBus
}

// stores reports whether the instruction stores a single register.
func (in *inst) stores() bool { return in.op == opStore || in.op == opStoreExclusive }

// readEarly notes the registers of the instruction that follows a branch in memory.
func (in *inst) readEarly(next inst) {
	if next.stores() && next.rm == zero {
		next.rm = next.rd
	}
	in.earlyA, in.earlyB = zero, zero
	if next.op > opIT {
		in.earlyA, in.earlyB = pick(next.rn == pc, zero, next.rn), pick(next.rm == pc, zero, next.rm)
	}
	in.early = latches(in.earlyA, in.earlyB) * (EarlyA / LatchA)
}

// field returns bits hi down to lo of x.
func field(x uint32, hi, lo uint) uint32 { return x >> lo & (1<<(hi-lo+1) - 1) }

func bit(x uint32, n uint) bool { return x>>n&1 != 0 }

func signExtend(x uint32, bits uint) uint32 { return uint32(int32(x<<(32-bits)) >> (32 - bits)) }
