package firmware

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/chip"
	"github.com/leakloop/leakloop/internal/errs"
)

// maxImageFileBytes bounds a file with its debugging data.
const maxImageFileBytes = 64 << 20

// IsImage reports whether name is that of a file for LoadImage.
func IsImage(name string) bool {
	return slices.Contains([]string{".elf", ".hex", ".bin"}, strings.ToLower(filepath.Ext(name)))
}

// LoadImage reads an .elf, an Intel .hex or a .bin, and no more; OpenImage also runs it. A .bin goes
// to the start of flash or, if its code is in SRAM, to where the target's chip takes such an image.
func LoadImage(path string, target Target) (*Image, error) {
	image, err := readImage(path, target.withDefaults())
	if err != nil {
		var pathErr *os.PathError
		if errors.As(err, &pathErr) {
			err = pathErr.Err
		}
		return nil, errs.BadInput(fmt.Errorf("firmware %s: %w", filepath.Base(path), err))
	}
	return image, nil
}

func readImage(path string, target Target) (*Image, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxImageFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxImageFileBytes {
		return nil, fmt.Errorf("the file is larger than %d MiB", maxImageFileBytes>>20)
	}
	image, err := parseImage(strings.ToLower(filepath.Ext(path)), data, target)
	if err != nil {
		return nil, err
	}
	return image, checkProgram(image.Program)
}

func parseImage(extension string, data []byte, target Target) (*Image, error) {
	sum := sha256.Sum256(data)
	image := &Image{SHA256: hex.EncodeToString(sum[:]), target: target}
	var pieces []capture.Program
	var err error
	switch extension {
	case ".elf":
		image.ELF = data
		pieces, err = elfPieces(data)
	case ".hex":
		pieces, err = hexPieces(data)
	case ".bin":
		pieces = []capture.Program{{Address: chip.FlashAddress, Bytes: data}}
		if len(data) >= 8 && binary.LittleEndian.Uint32(data[4:])>>24 == chip.SRAMAddress>>24 {
			pieces[0].Address = target.Chip.ImageAddress
		}
	default:
		err = errors.New("an image is an .elf, .hex or .bin file")
	}
	if err != nil {
		return nil, err
	}
	image.Program, err = join(pieces)
	return image, err
}

// elfPieces goes by sections, because a segment may also hold the file's own header.
func elfPieces(data []byte) ([]capture.Program, error) {
	file, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("not an ELF file: %w", err)
	}
	if file.Machine != elf.EM_ARM || file.Type != elf.ET_EXEC {
		return nil, fmt.Errorf("an ELF file of type %v for %v, not a linked program for Arm", file.Type, file.Machine)
	}
	var pieces []capture.Program
	for _, section := range file.Sections {
		if section.Flags&elf.SHF_ALLOC == 0 || section.Type == elf.SHT_NOBITS || section.FileSize == 0 {
			continue
		}
		if section.Offset+section.FileSize > uint64(len(data)) {
			return nil, fmt.Errorf("the file ends inside section %s", section.Name)
		}
		for _, segment := range file.Progs {
			if offset := section.Offset - segment.Off; segment.Type == elf.PT_LOAD && offset < segment.Filesz {
				contents := data[section.Offset:][:section.FileSize]
				pieces = append(pieces, capture.Program{Address: uint32(segment.Paddr + offset), Bytes: contents})
				break
			}
		}
	}
	return pieces, nil
}

func hexPieces(data []byte) ([]capture.Program, error) {
	var pieces []capture.Program
	base, number := uint32(0), 0
	for line := range strings.Lines(strings.TrimPrefix(string(data), "\ufeff")) {
		number++
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		record, err := hex.DecodeString(line[1:])
		if err != nil || line[0] != ':' || len(record) < 5 || len(record) != 5+int(record[0]) {
			return nil, fmt.Errorf("line %d is no Intel HEX record", number)
		}
		sum := byte(0)
		for _, b := range record {
			sum += b
		}
		if sum != 0 {
			return nil, fmt.Errorf("line %d has a wrong checksum", number)
		}
		switch kind, body := record[3], record[4:len(record)-1]; {
		case kind == 0:
			address := base + uint32(binary.BigEndian.Uint16(record[1:]))
			pieces = append(pieces, capture.Program{Address: address, Bytes: body})
		case kind == 1:
			return pieces, nil
		case kind == 2 && len(body) == 2:
			base = uint32(binary.BigEndian.Uint16(body)) << 4
		case kind == 4 && len(body) == 2:
			base = uint32(binary.BigEndian.Uint16(body)) << 16
		case kind != 3 && kind != 5: // start addresses; the vector table has ours
			return nil, fmt.Errorf("line %d is no Intel HEX record", number)
		}
	}
	return nil, errors.New("no end-of-file record: the file is cut short")
}

// join lays pieces into one run of bytes, with erased flash between them.
func join(pieces []capture.Program) (capture.Program, error) {
	const widest = 16 << 20 // what the linker scripts allow; the chip's limits are checked later
	low, high := uint64(1<<32), uint64(0)
	for _, p := range pieces {
		if len(p.Bytes) > 0 {
			low, high = min(low, uint64(p.Address)), max(high, uint64(p.Address)+uint64(len(p.Bytes)))
		}
	}
	switch {
	case high == 0:
		return capture.Program{}, errors.New("the image is empty")
	case high-low > widest:
		return capture.Program{}, fmt.Errorf("the image has data from %#08x to %#08x: "+
			"it must lie in flash alone or in SRAM alone, without option bytes", low, high)
	}
	program := capture.Program{Address: uint32(low), Bytes: bytes.Repeat([]byte{0xFF}, int(high-low))}
	for _, p := range pieces {
		if len(p.Bytes) > 0 {
			copy(program.Bytes[p.Address-program.Address:], p.Bytes)
		}
	}
	return program, nil
}

// checkProgram refuses what could not start on any of the chips.
func checkProgram(p capture.Program) error {
	if p.Address != chip.FlashAddress && p.Address>>16 != chip.SRAMAddress>>16 {
		return fmt.Errorf("the image starts at %#08x: link it for the start of flash, %#08x",
			p.Address, chip.FlashAddress)
	}
	if len(p.Bytes) >= 8 {
		stack, entry := binary.LittleEndian.Uint32(p.Bytes), binary.LittleEndian.Uint32(p.Bytes[4:])
		inRAM := stack>>24 == chip.SRAMAddress>>24 || stack>>24 == chip.CCMAddress>>24
		if inRAM && entry&1 == 1 && entry-p.Address < uint32(len(p.Bytes)) {
			return nil
		}
	}
	return errors.New("the image does not start with a vector table for an STM32: " +
		"is it for another chip, or in another format than its name says?")
}
