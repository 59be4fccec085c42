package cortexm

import "encoding/binary"

const (
	// returnAddress is where a function entered by Call returns to. No memory is there.
	returnAddress = 0xFFFFFFF0
	// maxBlock bounds the instructions of a block, and so what overlapping blocks can waste.
	maxBlock = 256
	// lineBytes is what the flash delivers in one access.
	lineBytes = 8
)

// codeCache holds decoded blocks: runs of instructions that end at an unconditional branch.
type codeCache struct {
	insts  []inst
	blocks map[blockKey]int32
	// recent remembers the blocks that computed branches went to, by the low bits of their address.
	recent [4096]struct {
		target uint32 // with its Thumb bit
		index  int32
	}
	// end is, for each 16 MiB of addresses, the end of the highest instruction decoded there.
	end [256]uint32
	// stale says that memory or timing has changed under the decoded instructions.
	stale bool
}

type blockKey struct {
	address uint32
	it      uint8
}

func (k *codeCache) covers(address uint32) bool { return address < k.end[address>>24] }

// recall returns the index of the block at a branch target if it is among the recent, or else 0.
func (k *codeCache) recall(target uint32) int32 {
	if recent := &k.recent[target/2%uint32(len(k.recent))]; recent.target == target {
		return recent.index
	}
	return 0
}

func (c *Chip) flushCode() {
	// Index 0 is never a block, so that it can stand for a link that is not known yet.
	c.code = codeCache{insts: append(c.code.insts[:0], inst{}), blocks: map[blockKey]int32{}}
}

// redecode drops all decoded code, and keeps the place in the program.
func (c *Chip) redecode() {
	in := c.code.insts[c.next]
	c.flushCode()
	c.next = c.block(in.head.PC, in.it)
}

// block returns the index of the decoded block that starts at an address under an IT state.
func (c *Chip) block(address uint32, it uint8) int32 {
	key := blockKey{address, it}
	index, ok := c.code.blocks[key]
	if !ok {
		index = int32(len(c.code.insts))
		c.code.blocks[key] = index
		c.decodeBlock(address, it)
	}
	if it == 0 {
		recent := &c.code.recent[address/2%uint32(len(c.code.recent))]
		recent.target, recent.index = address|1, index
	}
	return index
}

func (c *Chip) decodeBlock(address uint32, it uint8) {
	var previous inst
	var lineCycles uint8 // spent so far on the instructions of this line of flash
	for n := 0; ; n++ {
		in := c.decode(address, it != 0)
		if n >= maxBlock && it == 0 {
			in = branch(opContinue, address)
		}
		in.it = it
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

		in = in.with(pipelined, in.op == opLoad && in.rd != pc && !in.is(writeBack) &&
			previous.op == opLoad && previous.cond == always && previous.rd != in.rn && previous.rd != in.rm)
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

		in.findShortcut()
		c.code.insts = append(c.code.insts, in)
		c.code.end[address>>24] = max(c.code.end[address>>24], next)
		if in.leaves() {
			return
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
