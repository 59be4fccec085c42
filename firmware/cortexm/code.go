package cortexm

import "encoding/binary"

const (
	// returnAddress is where a function entered by Call returns to. No memory is there.
	returnAddress = 0xFFFFFFF0
	// maxBlock bounds the instructions of a block, and so what overlapping blocks can waste.
	maxBlock = 256
)

// codeCache holds decoded blocks: runs of instructions that end at an unconditional branch.
type codeCache struct {
	blocks map[blockKey]*inst
	// recent remembers the blocks that computed branches went to, by the low bits of their address.
	recent [1024]struct {
		target uint32 // with its Thumb bit
		block  *inst
	}
	// extents has, for each 16 MiB of addresses, a range that holds every instruction decoded there.
	extents [256]extent
	// stale says that memory or timing has changed under the decoded instructions.
	stale bool
}

type blockKey struct {
	address uint32
	it      uint8
}

type extent struct{ from, to uint32 }

// covers reports whether any of n bytes of one memory may have been decoded.
func (k *codeCache) covers(address, n uint32) bool {
	e := &k.extents[address>>24]
	return address < e.to && address+n > e.from
}

func (k *codeCache) cover(from, to uint32) {
	e := &k.extents[from>>24]
	if e.to == 0 {
		e.from = from
	}
	e.from, e.to = min(e.from, from), max(e.to, to)
}

// recall returns the block at a branch target if it is among the recent, or else nil.
func (k *codeCache) recall(target uint32) *inst {
	if recent := &k.recent[target/2%uint32(len(k.recent))]; recent.target == target {
		return recent.block
	}
	return nil
}

func (c *Chip) flushCode() { c.code = codeCache{blocks: map[blockKey]*inst{}} }

// redecode drops all decoded code, and keeps the place in the program.
func (c *Chip) redecode() {
	c.flushCode()
	c.next = c.block(c.next.head.PC, c.next.it)
}

// block returns the first instruction of the block that starts at an address under an IT state.
func (c *Chip) block(address uint32, it uint8) *inst {
	key := blockKey{address, it}
	first := c.code.blocks[key]
	if first == nil {
		insts := c.decodeBlock(address, it)
		for i := range insts[1:] {
			insts[i].next = &insts[i+1]
		}
		for i := range insts {
			if i == 0 || !insts[i-1].fitsStraight() {
				insts[i].markStraight()
			}
		}
		first = &insts[0]
		c.code.blocks[key] = first
	}
	if it == 0 {
		recent := &c.code.recent[address/2%uint32(len(c.code.recent))]
		recent.target, recent.block = address|1, first
	}
	return first
}

func (c *Chip) decodeBlock(address uint32, it uint8) (insts []inst) {
	var previous inst
	first, lineBytes := blockKey{address, it}, uint32(c.model.Flash.LineBytes)
	var lineCycles uint8 // spent so far on the instructions of this line of flash
	for {
		in := c.decode(address, it != 0)
		// The timing of a transfer depends on the instruction before it, so the two stay together if they can.
		if it == 0 && (len(insts) >= maxBlock && !in.transfers() || len(insts) >= 2*maxBlock) {
			in = branch(opContinue, address)
		}
		in.it, in.offset, in.blockIT = it, uint16(address-first.address), first.it
		if it != 0 {
			in.cond = it >> 4
		}
		switch {
		case in.op == opIT:
			it = uint8(in.imm)
			in.imm = 0
		case it&7 == 0:
			it = 0
		default:
			it = it&0xE0 | it<<1&0x1F
		}

		overlaps := in.op == opLoad && in.rd != pc && !in.is(writeBack) || in.op == opStore && in.rm != zero
		in = in.with(pipelined, overlaps && previous.op == opLoad && previous.cond == always && !previous.feeds(&in))
		if previous.op >= opAnd && previous.op <= opDivide && previous.feeds(&in) {
			insts[len(insts)-1].stall++ // the ALU's result is not forwarded to the address adder
			lineCycles++
		}
		in.head = Head{PC: address, First: true}
		in.head.Kind, in.head.Driven = in.describe()

		// The prefetcher reads the next line while this one runs. Without it, each line costs the full wait.
		next := address + uint32(in.length)
		lineCycles++
		if in.head.Kind == Address {
			lineCycles++
		}
		if next/lineBytes != address/lineBytes {
			in.stall = c.waitStates(next)
			if c.prefetching() {
				in.stall -= min(in.stall, lineCycles-1)
			}
			lineCycles = 0
		}

		if in.branches() {
			in.readEarly(c.decode(next, it != 0))
		}
		in.findShortcut()
		insts = append(insts, in)
		c.code.cover(address, next)
		if in.leaves() {
			return insts
		}
		previous, address = in, next
	}
}

func (c *Chip) decode(address uint32, inIT bool) inst {
	if address == returnAddress {
		return bare(opReturn)
	}
	bytes := c.region(address, 2)
	if bytes == nil {
		return bare(opUnmapped)
	}
	var in inst
	word := uint32(binary.LittleEndian.Uint16(bytes))
	if word < 0xE800 {
		in = decodeNarrow(word, address, inIT)
		in.length = 2
	} else {
		if bytes = c.region(address+2, 2); bytes == nil {
			return bare(opUnmapped)
		}
		word = word<<16 | uint32(binary.LittleEndian.Uint16(bytes))
		in = decodeWide(word, address)
		in.length = 4
	}
	if in.op == opUndefined {
		in.imm = word
	}
	return in
}
