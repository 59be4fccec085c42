package firmware

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/firmware/chip"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/firmware/emulate"
	"github.com/leakloop/leakloop/firmware/rewrite"
	"github.com/leakloop/leakloop/internal/errs"
)

// surveyTrials is the number of keys and inputs under which a finished image's instructions are collected.
const surveyTrials = 32

// Finished is an image in a file, with what it is meant for.
type Finished struct {
	Path   string
	Target Target
	// Tools name the disassembler. Without one, instructions are shown in hex.
	Tools Settings
	// Confined is for an image from someone else: the source files that it names are not read.
	Confined bool
}

// OpenImage loads a finished image, and refuses one for another chip. If its start-up runs in the emulator, the
// image is Emulated, and its sites are the instructions that ran in the window; otherwise its Obstacle says why not.
// If the target's primitive is a Custom without a reference, the image becomes that, and must be Emulated.
func OpenImage(ctx context.Context, f Finished) (*Image, error) {
	im, err := LoadImage(f.Path, f.Target)
	if err != nil {
		return nil, err
	}
	if err := im.open(ctx, f); err != nil {
		return nil, fmt.Errorf("firmware %s: %w", filepath.Base(f.Path), err)
	}
	return im, nil
}

func (im *Image) open(ctx context.Context, f Finished) error {
	if err := im.checkChip(); err != nil {
		return errs.BadInput(err)
	}
	if im.ELF != nil {
		_ = im.readSymbols(im.ELF) // without them, functions have no names
		im.marks = nil
	}
	code, err := im.survey(ctx)
	custom, isCustom := im.target.Primitive.(*Custom)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, errs.ErrInput):
		return err
	case err != nil && isCustom && !custom.hasReference():
		return errs.BadInputf("a custom primitive's reference is its image in the emulator, where this one stops: "+
			"%w; give its sources instead", im.explain(err))
	case err != nil:
		im.Obstacle = im.explain(err).Error()
		return nil
	}
	im.emulated = true
	if err := im.makeSites(ctx, code, f); err != nil {
		return err
	}
	if isCustom && !custom.hasReference() {
		return custom.adopt(ctx, im)
	}
	return nil
}

// checkChip refuses an image that could not run on the target's chip, or on a larger part of its kind.
func (im *Image) checkChip() error {
	c := im.target.Chip
	var flash, sram int
	for _, part := range c.Parts {
		flash, sram = max(flash, part.FlashBytes), max(sram, part.SRAMBytes)
	}
	stack := binary.LittleEndian.Uint32(im.Program.Bytes)
	switch other := cortexm.BuiltFor(im.Program); {
	case other != nil && other.Name != c.Name:
		return fmt.Errorf("it is built for an %s, and the bench has an %s: "+
			"build it for that chip, or set bench.chip to %s", other, c, other.Name)
	case im.Bytes() > flash:
		return fmt.Errorf("%w: it has %d bytes, and an %s at most %d", ErrTooLarge, im.Bytes(), c, flash)
	case stack > chip.SRAMAddress+uint32(sram):
		return fmt.Errorf("its stack starts at %#08x, beyond the SRAM of an %s: "+
			"build it for that chip, or set bench.chip", stack, c)
	}
	return nil
}

// survey returns the bytes of each instruction that runs in a call, by address.
func (im *Image) survey(ctx context.Context) (map[uint32][]byte, error) {
	s, err := im.Machine().Boot(ctx)
	if err != nil {
		return nil, err
	}
	var sizes primitive.Sizes
	if im.Pool, sizes, err = s.Harness(ctx); err != nil {
		return nil, err
	}
	if im.Pool > rewrite.MaxPool || im.Pool > 0 && sizes != im.target.Primitive.Sizes() {
		return nil, errs.BadInputf("it was built for a key of %d bytes, an input of %d and an output of %d: "+
			"set campaign.primitive as it was then", sizes.Key, sizes.Input, sizes.Output)
	}
	code := map[uint32][]byte{}
	for n := range max(surveyTrials, im.Pool) {
		job := im.trial(n)
		index := fixedCall(job, n%im.copies(), 0)
		call, err := s.Call(ctx, job, index, emulate.MaxRecordedCycles)
		if err != nil {
			return nil, err
		}
		for _, cycle := range call.Cycles[:min(im.callEnd(call), len(call.Cycles))] {
			if code[cycle.PC] != nil {
				continue
			}
			// Thumb-2 instructions whose first halfword starts with 11101 or above have a second.
			first, err := s.Chip().Read(cycle.PC, 2)
			if err == nil && first[1] >= 0xE8 {
				first, err = s.Chip().Read(cycle.PC, 4)
			}
			if err != nil {
				return nil, err
			}
			code[cycle.PC] = bytes.Clone(first)
		}
	}
	return code, nil
}

// makeSites numbers the instructions that ran, and gives them their text and their place in the source.
func (im *Image) makeSites(ctx context.Context, code map[uint32][]byte, f Finished) error {
	addresses := slices.Sorted(maps.Keys(code))
	texts, err := disassemble(ctx, f.Tools, addresses, code)
	if err != nil {
		return err
	}
	table := readLineTable(im.ELF)
	target := regexp.MustCompile(`^(bl|b|b\.w|b\.n) 0x([0-9a-f]+)$`)
	for id, address := range addresses {
		site := rewrite.Site{ID: id, Function: im.FunctionAt(address), Text: texts[address]}
		if site.Text == "" {
			site.Text = fmt.Sprintf(".byte % #x", code[address])
		}
		if found := target.FindStringSubmatch(site.Text); found != nil {
			to, _ := strconv.ParseUint(found[2], 16, 32)
			if callee := im.FunctionAt(uint32(to)); callee != "" && callee != site.Function {
				site.Text = found[1] + " " + callee
			}
		}
		if site.Function == "" {
			site.Function = fmt.Sprintf("%#08x", address)
		}
		site.File, site.Line = table.at(address)
		im.Sites = append(im.Sites, site)
	}
	for id, address := range addresses {
		im.lines = append(im.lines, rewrite.Line{Site: id, Copy: rewrite.Untouched, Text: im.Sites[id].Text})
		im.marks = append(im.marks, mark{address, id}, mark{address + uint32(len(code[address])), -1})
	}
	im.sortMarks()
	if !f.Confined {
		im.sources = readSources(im.Sites, func(name string) ([]byte, error) { return table.read(name, f.Path) })
	}
	return nil
}

// disassemble returns the text of instructions by address. The disassembler is shown those alone, with
// NOPs between them, so it takes no data for code and never reads the file.
func disassemble(
	ctx context.Context, tools Settings, addresses []uint32, code map[uint32][]byte,
) (map[uint32]string, error) {
	w, err := (&Toolchain{settings: tools}).newWorkspace(nil)
	if err != nil {
		return nil, err
	}
	defer w.remove()
	texts := map[uint32]string{}
	for len(addresses) > 0 {
		start := addresses[0]
		var memory []byte
		for ; len(addresses) > 0 && addresses[0]-start < 1<<20; addresses = addresses[1:] {
			at := int(addresses[0] - start)
			memory = append(memory, bytes.Repeat([]byte{0x00, 0xBF}, max(0, at-len(memory))/2)...)
			memory = append(memory[:at], code[addresses[0]]...)
		}
		if err := w.write(".", []File{{"code.bin", memory}}); err != nil {
			return nil, err
		}
		listing, err := exec.CommandContext(ctx, tools.Prefix+"objdump", "-D", "-z", "-b", "binary", "-m", "armv7e-m",
			"-M", "force-thumb", "--no-show-raw-insn", fmt.Sprint("--adjust-vma=", start), w.path("code.bin")).Output()
		if err != nil { // assessing an image takes no toolchain
			return nil, ctx.Err()
		}
		for line := range strings.Lines(string(listing)) {
			label, text, _ := strings.Cut(line, ":")
			address, err := strconv.ParseUint(strings.TrimSpace(label), 16, 32)
			if err == nil && code[uint32(address)] != nil {
				comment := strings.IndexAny(text+"@", "@;")
				texts[uint32(address)] = strings.Join(strings.Fields(text[:comment]), " ")
			}
		}
	}
	return texts, nil
}
