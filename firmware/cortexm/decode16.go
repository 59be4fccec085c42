package cortexm

import "math/bits"

// decodeNarrow decodes a 16-bit instruction.
// Most of them set the flags only outside an IT block.
func decodeNarrow(h, address uint32, inIT bool) inst {
	r0, r3, r6, r8 := field(h, 2, 0), field(h, 5, 3), field(h, 8, 6), field(h, 10, 8)
	imm5, imm8 := field(h, 10, 6), field(h, 7, 0)
	literal := (address+4)&^3 + imm8*4
	transfer := pick(bit(h, 11), opLoad, opStore)
	switch h >> 11 {
	case 0, 1, 2:
		return newInst(opMov, r0, zero, r3, 0).shifted(h>>11, imm5).with(setFlags, !inIT)
	case 3:
		op := pick(bit(h, 9), opSub, opAdd)
		if bit(h, 10) {
			return newInst(op, r0, r3, zero, r6).with(setFlags, !inIT)
		}
		return newInst(op, r0, r3, r6, 0).with(setFlags, !inIT)
	case 4:
		return newInst(opMov, r8, zero, zero, imm8).with(setFlags, !inIT)
	case 5:
		return newInst(opSub, sink, r8, zero, imm8).with(setFlags, true)
	case 6, 7:
		return newInst(pick(bit(h, 11), opSub, opAdd), r8, r8, zero, imm8).with(setFlags, !inIT)
	case 8:
		if bit(h, 10) {
			return decodeHighRegisters(h)
		}
		return decodeTwoRegisters(field(h, 9, 6), r0, r3, inIT)
	case 9:
		return newInst(opLoad, r8, zero, zero, literal).sized(4)
	case 10, 11:
		kind := field(h, 11, 9)
		size := [...]uint32{4, 2, 1, 1, 4, 2, 1, 2}[kind]
		return newInst(pick(kind < 3, opStore, opLoad), r0, r3, r6, 0).sized(size).with(signed, kind&3 == 3)
	case 12, 13:
		return newInst(transfer, r0, r3, zero, imm5*4).sized(4)
	case 14, 15:
		return newInst(transfer, r0, r3, zero, imm5).sized(1)
	case 16, 17:
		return newInst(transfer, r0, r3, zero, imm5*2).sized(2)
	case 18, 19:
		return newInst(transfer, r8, sp, zero, imm8*4).sized(4)
	case 20:
		return newInst(opMov, r8, zero, zero, literal)
	case 21:
		return newInst(opAdd, r8, sp, zero, imm8*4)
	case 22, 23:
		return decodeNarrowMiscellany(h, address)
	case 24:
		return multiple(opStoreMultiple, r8, imm8, false, true)
	case 25:
		return multiple(opLoadMultiple, r8, imm8, false, !bit(imm8, uint(r8)))
	case 26, 27:
		in := branch(opBranch, address+4+signExtend(imm8, 8)*2)
		if in.cond = uint8(field(h, 11, 8)); in.cond >= always {
			return undefined() // UDF and SVC
		}
		return in
	}
	return branch(opBranch, address+4+signExtend(h, 11)*2)
}

func decodeTwoRegisters(opcode, rd, rm uint32, inIT bool) inst {
	var in inst
	switch opcode {
	case 2, 3, 4, 7:
		in = newInst(opShift, rd, rd, rm, 0)
		in.shift = shift(min(opcode-2, uint32(ror)))
	case 8, 10, 11:
		return newInst([...]op{8: opAnd, 10: opSub, 11: opAdd}[opcode], sink, rd, rm, 0).with(setFlags, true)
	case 9:
		in = newInst(opRsb, rd, rm, zero, 0)
	case 13:
		in = newInst(opMul, rd, rm, rd, 0)
	case 15:
		in = newInst(opMvn, rd, zero, rm, 0)
	default:
		in = newInst([...]op{0: opAnd, 1: opEor, 5: opAdc, 6: opSbc, 12: opOrr, 14: opBic}[opcode], rd, rd, rm, 0)
	}
	return in.with(setFlags, !inIT)
}

func decodeHighRegisters(h uint32) inst {
	rd, rm := field(h, 7, 7)<<3|field(h, 2, 0), field(h, 6, 3)
	switch field(h, 9, 8) {
	case 0:
		return newInst(opAdd, rd, rd, rm, 0)
	case 1:
		return newInst(opSub, sink, rd, rm, 0).with(setFlags, true)
	case 2:
		return newInst(opMov, rd, zero, rm, 0)
	}
	if h&7 != 0 {
		return undefined()
	}
	return newInst(pick(bit(h, 7), opCallRegister, opBranchRegister), sink, zero, rm, 0)
}

func decodeNarrowMiscellany(h, address uint32) inst {
	r0, r3 := field(h, 2, 0), field(h, 5, 3)
	switch field(h, 11, 8) {
	case 0:
		return newInst(pick(bit(h, 7), opSub, opAdd), sp, sp, zero, field(h, 6, 0)*4)
	case 1, 3, 9, 11:
		in := branch(pick(bit(h, 11), opBranchNonZero, opBranchZero), address+4+field(h, 9, 9)<<6+field(h, 7, 3)<<1)
		in.rn = uint8(r0)
		return in
	case 2:
		return newInst(opExtend, r0, zero, r3, 0).sized(2-field(h, 6, 6)).with(signed, !bit(h, 7))
	case 4, 5:
		return multiple(opStoreMultiple, sp, field(h, 8, 8)<<lr|h&0xFF, true, true)
	case 6:
		if field(h, 7, 5) == 3 {
			return bare(opChangeState).as(field(h, 4, 0))
		}
	case 10:
		if kind := field(h, 7, 6); kind != 2 {
			return newInst([...]op{0: opRev, 1: opRev16, 3: opRevsh}[kind], r0, zero, r3, 0)
		}
	case 12, 13:
		return multiple(opLoadMultiple, sp, field(h, 8, 8)<<pc|h&0xFF, false, true)
	case 15:
		if h&0xF == 0 {
			return bare(opHint)
		}
		return newInst(opIT, sink, zero, zero, h&0xFF)
	}
	return undefined()
}

func multiple(op op, rn, list uint32, descending, update bool) inst {
	if list == 0 || rn == pc {
		return undefined()
	}
	in := newInst(op, sink, rn, zero, 0).with(writeBack, update)
	in.target = list
	if descending {
		in.imm = uint32(-4 * bits.OnesCount32(list))
	}
	return in
}

func pick[T any](condition bool, yes, no T) T {
	if condition {
		return yes
	}
	return no
}
