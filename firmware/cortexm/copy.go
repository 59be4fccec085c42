package cortexm

import (
	"bytes"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/chip"
)

// Clone returns a chip in the same state, which will do exactly as c would, but keeps no record yet.
func (c *Chip) Clone() *Chip {
	clone := New(c.config)
	clone.CopyFrom(c)
	return clone
}

// CopyFrom is Clone into a chip with the same Config. Done again, it costs little
// more than a copy of the RAM: flash and decoded code are kept unless they have changed.
func (c *Chip) CopyFrom(from *Chip) {
	sameCode := func(ram uint32) bool {
		e := c.code.extents[ram>>24]
		return bytes.Equal(c.region(e.from, int(e.to-e.from)), from.region(e.from, int(e.to-e.from)))
	}
	if c.contents != from.contents || c.acr != from.acr || !sameCode(chip.SRAMAddress) || !sameCode(chip.CCMAddress) {
		copy(c.flash, from.flash)
		copy(c.rom, from.rom)
		c.contents = from.contents
		c.flushCode()
	}
	copy(c.sram, from.sram)
	copy(c.ccm, from.ccm)
	c.core, c.peripherals, c.timing = from.core, from.peripherals, from.timing
	c.usart = from.usart
	c.usart.incoming, c.usart.outgoing = slices.Clone(from.usart.incoming), slices.Clone(from.usart.outgoing)
	c.fault, c.edges = from.fault, slices.Clone(from.edges)
	c.recording, c.listener, c.executesWaits, c.log = false, nil, false, c.log[:0]

	// An instruction's timing depends on those before it in its block, so the copy must be in the same one.
	c.next = c.block(from.PC()-uint32(from.next.offset), from.next.blockIT)
	for c.next.offset < from.next.offset && c.next.next != nil {
		c.next = c.next.next
	}
}

// BuiltFor returns the chip whose clocks a program sets up as it starts, or nil if that does not tell.
func BuiltFor(p capture.Program) *chip.Chip {
	const startUp = 1 << 20 // CPU cycles, which is enough to copy and clear any SRAM
	for _, model := range chip.All() {
		c := New(Config{Chip: model})
		if c.Load(p) != nil {
			continue
		}
		_ = c.Run(startUp) // it may well fault, before or after
		if c.clocked {
			return model
		}
	}
	return nil
}
