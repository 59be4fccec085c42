package cortexm

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/leakloop/leakloop/firmware/chip"
)

// recordedRun bounds what one sprint records. Its last instruction may add up to 270
// cycles: 16 words and a refill, each with all its wait states.
const recordedRun = 512

// The compiler makes one sprint for each of these, and knows in each whether it records.
type (
	unrecorded [0]byte
	recorded   [1]byte
)

// runCommon runs instructions until Cycles reaches until or one comes up that only step can run.
func (c *Chip) runCommon(until uint64) {
	limit := until - c.cycles
	if !c.recording {
		c.cycles += sprint[unrecorded](c, limit, nil)
		return
	}
	c.log = slices.Grow(c.log, len(runLog{}))
	n := sprint[recorded](c, min(limit, recordedRun), (*runLog)(c.log[len(c.log):][:len(runLog{})]))
	c.log = c.log[:len(c.log)+int(n)]
	c.cycles += n
}

// runLog holds a whole sprint. Its length is a power of two, so that at needs no check.
type runLog [1024]Cycle

func (l *runLog) at(n uint64) *Cycle { return &l[n%uint64(len(l))] }

// begin fills in a first cycle field by field, which is much faster here than a composite literal.
func (c *Cycle) begin(in *inst, a, b, shifted, before, after uint32) {
	c.Head, c.A, c.B, c.Shifted, c.Old, c.New = in.head, a, b-in.imm, shifted, before, after
	c.Address, c.Data, c.Word, c.Replaced = 0, 0, 0, 0
}

func (c *Cycle) beginTransfer(in *inst, a, b, address, updated uint32) {
	c.begin(in, a, b, 0, 0, 0)
	c.Address = address
	if in.mode&writeBack != 0 {
		c.Old, c.New = a, updated
	}
}

// follow starts the record of a later cycle of an instruction.
func (c *Cycle) follow(in *inst, kind Kind, driven Paths) {
	*c = Cycle{}
	c.PC, c.Kind, c.Driven = in.head.PC, kind, driven
}

func (c *core) passes(in *inst) bool {
	return in.passes>>((c.n>>31<<3|flag(c.z == 0)<<2|c.carry<<1|c.v>>31)&15)&1 != 0
}

// plainSRAM reports whether n bytes lie in the SRAM and clear of any code there.
func (c *Chip) plainSRAM(address, n uint32) bool {
	return uint64(address-chip.SRAMAddress)+uint64(n) <= uint64(len(c.sram)) && !c.code.covers(address, n)
}

// sprint is step for the instructions that compilers mostly emit, on SRAM and flash, and
// returns the CPU cycles spent. It is one function without calls so that its variables stay
// in registers. An instruction that it gives up on must be left with nothing changed.
func sprint[R unrecorded | recorded](c *Chip, limit uint64, log *runLog) (n uint64) {
	var variant R
	record := len(variant) != 0
	in := c.next
	if record {
		_ = log[0] // one nil check for all
	}
	for n < limit {
		a, b := c.r[in.rn], c.r[in.rm]+in.imm
		form, operand := in.form, in.operand(b)
		var result uint32
		var target *inst
		var idle uint8 // CPU cycles to add at the end

	dispatch:
		// Masked code is thousands of these three in no order. The host predicts plain branches
		// through that, and not the jump of a switch on a number.
		switch { //nolint:staticcheck // not on form, for that reason
		case form == formLogic:
			operand := operand ^ uint32(in.inverts)
			result = a&operand&uint32(in.ands) ^ (a^operand)&uint32(in.eors)
			goto computed
		case form == formLoad:
			address, updated := in.addresses(a, b)
			var word uint32
			if offset := uint(address&^3 - chip.SRAMAddress); offset+4 <= uint(len(c.sram)) {
				word = binary.LittleEndian.Uint32(c.sram[offset : offset+4])
			} else if offset := uint(address&^3 - chip.FlashAddress); offset+4 <= uint(len(c.flash)) {
				word, idle = binary.LittleEndian.Uint32(c.flash[offset:offset+4]), c.flashWaits
			} else {
				goto leave
			}
			if address%4+uint32(in.size) > 4 {
				goto leave
			}
			result = word >> (address % 4 * 8) & in.mask
			if record {
				log.at(n).beginTransfer(in, a, b, address, updated)
			}
			if in.is(writeBack) {
				c.r[in.rn] = updated
			}
			if !in.is(pipelined) {
				n++
				if record {
					log.at(n).follow(in, Load, loadPaths|Register)
				}
			}
			if record {
				log.at(n).Data, log.at(n).Word, log.at(n).Old, log.at(n).New = result, word, c.r[in.rd], result
			}
			c.r[in.rd] = result
			n++
			goto fetch

		case form == formStore:
			address, updated := in.addresses(a, b)
			if !c.plainSRAM(address&^3, 4) || address%4+uint32(in.size) > 4 {
				goto leave
			}
			offset := uint(address&^3 - chip.SRAMAddress)
			data, replaced := c.r[in.rd], binary.LittleEndian.Uint32(c.sram[offset:offset+4])
			word := replaced&^(in.mask<<(address%4*8)) | data&in.mask<<(address%4*8)
			binary.LittleEndian.PutUint32(c.sram[offset:offset+4], word)
			if record {
				log.at(n).beginTransfer(in, a, b, address, updated)
			}
			if in.is(writeBack) {
				c.r[in.rn] = updated
			}
			if in.head.Kind == Address {
				n++
				if record {
					log.at(n).follow(in, Store, storePaths)
				}
			}
			if record {
				log.at(n).B, log.at(n).Data, log.at(n).Word, log.at(n).Replaced = data, data&in.mask, word, replaced
			}
			n++
			goto fetch
		}

		switch form {
		case formIf:
			if c.passes(in) {
				form = in.inner
				goto dispatch
			}
			if record {
				log.at(n).follow(in, Hint, 0)
				log.at(n).First = true
			}
			n++
			goto fetch
		case formHint:
			goto noResult

		case formAdd:
			result = a + operand
		case formSub:
			result = a - operand
		case formRsb:
			result = operand - a
		case formAsr:
			result = uint32(int32(b) >> in.amount)
			operand = result
			if in.is(setFlags) {
				c.n, c.z, c.carry = result, result, b>>(in.amount-1)&1
			}
		case formExtract:
			result = a >> (in.amount & 31) & in.mask
			operand = result
		case formInsert:
			result = a&^in.mask | operand
		case formMul:
			result = c.r[in.ra] + a*b
			if in.is(setFlags) {
				c.n, c.z = result, result
			}
		case formMulLong:
			product := uint64(a) * uint64(b)
			c.r[in.ra], result = uint32(product>>32), uint32(product)

		case formAndFlags:
			result = a & operand
			c.setLogical(in, result, b)
		case formBicFlags:
			result = a &^ operand
			c.setLogical(in, result, b)
		case formOrrFlags:
			result = a | operand
			c.setLogical(in, result, b)
		case formEorFlags:
			result = a ^ operand
			c.setLogical(in, result, b)
		case formTest:
			c.setLogical(in, a&operand, b)
			goto compared
		case formAddFlags:
			result = a + operand
			c.n, c.z, c.carry, c.v = result, result, flag(result < a), (a^result)&(operand^result)
		case formSubFlags:
			result = c.subtract(a, operand)
		case formCompare:
			c.subtract(a, operand)
			goto compared

		case formLoadWords, formStoreWords:
			var size uint32
			for list := in.mask; list != 0; list &= list - 1 {
				size += 4
			}
			address := a + b
			if address%4 != 0 || !c.plainSRAM(address, size) {
				goto leave
			}
			returns := in.mask>>pc != 0
			if returns {
				result = binary.LittleEndian.Uint32(c.sram[address-chip.SRAMAddress+size-4:])
				if form == formStoreWords || c.code.recall(result) == nil {
					goto leave
				}
			}
			updated := address
			if b == 0 {
				updated += size
			}
			if record {
				log.at(n).beginTransfer(in, a, b, 0, updated)
			}
			n++
			for list := in.mask; list != 0; list, address, n = list&(list-1), address+4, n+1 {
				r, word := uint8(bits.TrailingZeros32(list)), c.sram[address-chip.SRAMAddress:]
				if form == formStoreWords {
					if record {
						log.at(n).follow(in, Store, AddressBus|storePaths)
						log.at(n).B, log.at(n).Address, log.at(n).Data = c.r[r], address, c.r[r]
						log.at(n).Word, log.at(n).Replaced = c.r[r], binary.LittleEndian.Uint32(word)
					}
					binary.LittleEndian.PutUint32(word, c.r[r])
					continue
				}
				data := binary.LittleEndian.Uint32(word)
				if record {
					log.at(n).follow(in, Load, AddressBus|loadPaths)
					log.at(n).Address, log.at(n).Data, log.at(n).Word = address, data, data
					if r != pc {
						log.at(n).Driven |= Register
						log.at(n).Old, log.at(n).New = c.r[r], data
					}
				}
				c.r[r] = data
			}
			if in.is(writeBack) {
				c.r[in.rn] = updated
			}
			if !returns {
				goto fetch
			}
			target, idle = c.code.recall(result), refillComputed+c.waitStates(result)
			goto refill

		case formBranchEqual:
			if c.z != 0 {
				goto noResult
			}
			goto taken
		case formBranchNotEqual:
			if c.z == 0 {
				goto noResult
			}
			goto taken
		case formBranchIf:
			if !c.passes(in) {
				goto noResult
			}
			goto taken
		case formBranchZero:
			if a != 0 {
				goto noResult
			}
			goto taken
		case formBranchNonZero:
			if a == 0 {
				goto noResult
			}
			goto taken
		case formBranch:
			goto taken
		case formCall:
			c.r[lr] = in.head.PC + 4 | 1 // step would set the same
			goto taken
		case formReturn:
			if c.code.recall(b) == nil {
				goto leave
			}
			target, idle = c.code.recall(b), refillComputed+c.waitStates(b)
			goto branched
		default:
			goto leave
		}

	computed:
		if record {
			log.at(n).begin(in, a, b, operand&uint32(in.shifts), c.r[in.rd], result)
		}
		c.r[in.rd] = result
		n++
		goto fetch

	taken:
		if in.link == nil {
			goto leave
		}
		target, idle = in.link, refillDirect+c.waitStates(in.target)
	branched:
		if record {
			log.at(n).begin(in, a, b, 0, 0, 0)
		}
		n++
	refill:
		for i := uint64(0); record && i < uint64(idle); i++ {
			log.at(n+i).follow(in, Refill, 0)
		}
		if record {
			log.at(n).Driven, log.at(n).A, log.at(n).B = in.early, c.r[in.earlyA], c.r[in.earlyB]
		}
		n, in = n+uint64(idle), target
		continue

	compared:
		if record {
			log.at(n).begin(in, a, b, operand&uint32(in.shifts), 0, 0)
		}
		n++
		goto fetch

	noResult:
		if record {
			log.at(n).begin(in, a, b, 0, 0, 0)
		}
		n++
	fetch:
		idle += in.stall
		for i := uint64(0); record && i < uint64(idle); i++ {
			log.at(n+i).follow(in, Stall, 0)
		}
		n, in = n+uint64(idle), in.next
	}
leave:
	c.next = in
	return n
}

// addresses returns that of a single transfer, and what its base becomes if it is written back.
func (in *inst) addresses(a, b uint32) (address, updated uint32) {
	updated = a + b<<(in.amount&3)
	return pick(in.is(postIndex), a, updated), updated
}

func (in *inst) operand(b uint32) uint32 {
	return bits.RotateLeft32(b, int(in.rotation)) & in.mask
}

func (c *core) setLogical(in *inst, result, b uint32) {
	c.n, c.z = result, result
	if in.carryBit != keepCarry {
		c.carry = b >> (in.carryBit & 31) & 1
	}
}

func (c *core) subtract(a, b uint32) uint32 {
	result := a - b
	c.n, c.z, c.carry, c.v = result, result, flag(a >= b), (a^b)&(a^result)
	return result
}
