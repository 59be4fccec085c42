package cortexm

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
)

// The memories of an STM32F303xC.
const (
	FlashAddress = 0x08000000
	FlashBytes   = 256 << 10
	SRAMAddress  = 0x20000000
	SRAMBytes    = 40 << 10
	CCMAddress   = 0x10000000
	CCMBytes     = 8 << 10

	// The system memory holds the ROM, the unique ID and the size of the flash. The option bytes follow it.
	systemAddress    = 0x1FFFD800
	systemBytes      = 8<<10 + 16
	uniqueIDAddress  = 0x1FFFF7AC
	flashSizeAddress = 0x1FFFF7CC
	optionAddress    = 0x1FFFF800
)

type memory struct {
	sram   [SRAMBytes]byte
	ccm    [CCMBytes]byte
	flash  [FlashBytes]byte
	system [systemBytes]byte
}

func (m *memory) powerUp(id [12]byte) {
	for i := range m.flash {
		m.flash[i] = 0xFF
	}
	// Firmware that forgets to clear its variables must not get away with it.
	garbage := rand.NewChaCha8([32]byte{})
	garbage.Read(m.sram[:]) //nolint:errcheck // never fails
	garbage.Read(m.ccm[:])  //nolint:errcheck // never fails
	copy(m.region(uniqueIDAddress, 12), id[:])
	binary.LittleEndian.PutUint16(m.region(flashSizeAddress, 2), FlashBytes>>10)
	options := m.region(optionAddress, 16)
	for i := 0; i < len(options); i += 2 {
		options[i] = 0xFF // each is followed by its complement
	}
	options[0], options[1] = 0xAA, 0x55 // no read protection
}

// region returns n bytes of one memory in place, or nil.
func (m *memory) region(address uint32, n int) []byte {
	var bytes []byte
	switch address >> 24 {
	case SRAMAddress >> 24:
		bytes, address = m.sram[:], address-SRAMAddress
	case FlashAddress >> 24:
		bytes, address = m.flash[:], address-FlashAddress
	case CCMAddress >> 24:
		bytes, address = m.ccm[:], address-CCMAddress
	case systemAddress >> 24:
		bytes, address = m.system[:], address-systemAddress
	}
	if uint64(address)+uint64(n) > uint64(len(bytes)) {
		return nil
	}
	return bytes[address:][:n]
}

func inFlash(address uint32) bool { return address-FlashAddress < FlashBytes }

// Read returns a copy of n bytes of memory, as a debugger would.
func (c *Chip) Read(address uint32, n int) ([]byte, error) {
	bytes := c.region(address, n)
	if bytes == nil {
		return nil, fmt.Errorf("%w: %d bytes at 0x%08x are not in one memory of the chip", ErrAddress, n, address)
	}
	return slices.Clone(bytes), nil
}

// Write overwrites memory, flash included, as a debugger would.
func (c *Chip) Write(address uint32, data []byte) error {
	bytes := c.region(address, len(data))
	if bytes == nil {
		return fmt.Errorf("%w: %d bytes at 0x%08x do not fit one memory of the chip", ErrAddress, len(data), address)
	}
	copy(bytes, data)
	if c.code.covers(address) {
		c.redecode()
	}
	return nil
}

// load is the core's read of 1, 2 or 4 bytes.
func (c *Chip) load(address uint32, size uint8) uint32 {
	bytes := c.region(address, int(size))
	if bytes == nil {
		return c.readPeripheral(address, size)
	}
	var word [4]byte
	copy(word[:], bytes)
	return binary.LittleEndian.Uint32(word[:])
}

// store is the core's write of 1, 2 or 4 bytes.
func (c *Chip) store(address uint32, size uint8, value uint32) {
	bytes := c.region(address, int(size))
	switch {
	case bytes == nil:
		c.writePeripheral(address, size, value)
	case address>>24 != SRAMAddress>>24 && address>>24 != CCMAddress>>24:
		c.fail(fmt.Errorf("%w: write to read-only memory at 0x%08x", ErrAddress, address))
	default:
		var word [4]byte
		binary.LittleEndian.PutUint32(word[:], value)
		if c.code.covers(address) && string(bytes) != string(word[:size]) {
			c.code.stale = true
		}
		copy(bytes, word[:])
	}
}
