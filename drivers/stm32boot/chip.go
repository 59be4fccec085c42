package stm32boot

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/capture"
)

// What every STM32F3 has in common.
const (
	flashBase        = 0x08000000
	pageBytes        = 2048
	uniqueIDAddress  = 0x1FFFF7AC
	flashSizeAddress = 0x1FFFF7CC
)

// ErrProtected means that the chip's read protection is on and the settings do not allow lifting it.
var ErrProtected = errors.New("the chip is read-protected: bench.flash.unprotect lifts that, and ERASES the whole chip with no backup")

// family describes the largest part with a product ID.
func family(pid uint16) (capture.Chip, error) {
	chip := func(name string, flashKiB int, ramFrom, ramTo uint32) (capture.Chip, error) {
		return capture.Chip{
			Name: name, FlashBytes: flashKiB << 10, PageBytes: pageBytes,
			RAMAddress: ramFrom, RAMBytes: int(ramTo - ramFrom),
		}, nil
	}
	switch pid {
	case 0x422:
		return chip("STM32F303xB/C", 256, 0x20001400, 0x2000A000)
	case 0x432:
		return chip("STM32F373", 256, 0x20001400, 0x20008000)
	case 0x438:
		return chip("STM32F303x6/8", 64, 0x20001800, 0x20003000)
	case 0x439:
		return chip("STM32F301/302x6/8", 64, 0x20001800, 0x20004000)
	case 0x446:
		return chip("STM32F303xD/E", 512, 0x20001800, 0x20010000)
	}
	return capture.Chip{}, fmt.Errorf("the chip's product ID is %#03x, which is no STM32F3; check bench.port", pid)
}

// enter restarts the chip into its bootloader.
func (f *Flasher) enter(ctx context.Context) error {
	if err := f.rom.port.Reopen(); err != nil {
		return err
	}
	if err := f.resetter.Reset(ctx, true); err != nil {
		return err
	}
	f.diverted = true
	if err := f.rom.synchronise(); err != nil {
		return fmt.Errorf("%w; check power, TX to PA10, RX to PA9, and that bench.reset drives BOOT0 high while NRST rises", err)
	}
	return nil
}

// identify enters the bootloader and fills in f.chip and f.record.
func (f *Flasher) identify(ctx context.Context) error {
	if err := f.enter(ctx); err != nil {
		return err
	}
	commands, err := f.rom.query(cmdGet)
	if err != nil {
		return err
	}
	f.eraseCommand = cmdErase
	if slices.Contains(commands[1:], cmdExtendedErase) {
		f.eraseCommand = cmdExtendedErase
	}
	id, err := f.rom.query(cmdGetID)
	if err != nil {
		return err
	}
	if len(id) != 2 {
		return fmt.Errorf("a product ID of %d bytes", len(id))
	}
	pid := binary.BigEndian.Uint16(id)
	chip, err := family(pid)
	if err != nil {
		return err
	}
	if err := f.unlock(ctx); err != nil {
		return err
	}
	if chip.FlashBytes, err = f.flashSize(ctx, chip.FlashBytes); err != nil {
		return err
	}
	unique, err := f.rom.readTwice(ctx, uniqueIDAddress, 12)
	if err != nil && !errors.Is(err, errNACK) {
		return err
	}
	chip.ID = hex.EncodeToString(unique)
	f.chip = chip
	return f.openRecord(pid)
}

// unlock makes sure that memory can be read. Noise on the line draws the same
// refusal as protection does, so only three in a row count.
func (f *Flasher) unlock(ctx context.Context) error {
	for range 3 {
		if _, err := f.rom.read(ctx, flashBase, 4); !errors.Is(err, errRefused) {
			return err
		}
	}
	if !f.settings.Unprotect {
		return final{ErrProtected}
	}
	f.log.Warn("lifting read protection, which erases the chip")
	if err := f.rom.command(cmdReadoutUnprotect); err != nil {
		return err
	}
	f.massErased = true
	if err := f.rom.acknowledged(massEraseTimeout); err != nil {
		return err
	}
	return f.enter(ctx)
}

// flashSize asks the chip. Where the ROM withholds the answer, it looks for the end of what can be read.
func (f *Flasher) flashSize(ctx context.Context, most int) (int, error) {
	reply, err := f.rom.readTwice(ctx, flashSizeAddress, 2)
	if err == nil {
		if size := int(binary.LittleEndian.Uint16(reply)) << 10; size > 0 && size <= most {
			return size, nil
		}
	} else if !errors.Is(err, errNACK) {
		return 0, err
	}
	for size := most; size > 0; size -= 16 << 10 {
		if _, err = f.rom.read(ctx, flashBase+uint32(size)-4, 4); !errors.Is(err, errNACK) {
			return size, err
		}
	}
	return 0, err
}
