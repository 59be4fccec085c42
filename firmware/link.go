package firmware

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/leakloop/leakloop/firmware/rewrite"
	"github.com/leakloop/leakloop/internal/errs"
)

// ErrTooLarge means that an image does not fit the chip.
var ErrTooLarge = errors.New("the image does not fit")

// Link builds the image that plan describes. The zero plan gives the untouched firmware.
func (c *Cipher) Link(ctx context.Context, plan rewrite.Plan) (*Image, error) {
	image, err := c.Fit(ctx, plan, c.room())
	if err == nil && len(image.Plan.Copies) < len(plan.Copies) {
		return nil, errs.BadInputf("%w: the chip has room for a pool of %d, not %d",
			ErrTooLarge, len(image.Plan.Copies), len(plan.Copies))
	}
	return image, err
}

// Fit links plan with as many of its first copies as keep Image.Bytes within budget and the chip.
// The image's Plan has those. If not even one fits, the error is ErrTooLarge.
func (c *Cipher) Fit(ctx context.Context, plan rewrite.Plan, budget int) (*Image, error) {
	budget = min(budget, c.room())
	plan.Copies = plan.Copies[:min(len(plan.Copies), 1+budget/c.leastCopyBytes())]
	for {
		image, err := c.link(ctx, plan)
		if err != nil || image.Bytes() <= budget {
			return image, err
		}
		if len(plan.Copies) <= 1 {
			return nil, errs.BadInputf("%w: %d bytes with a single copy of the cipher, and room for %d",
				ErrTooLarge, image.Bytes(), budget)
		}
		n := len(plan.Copies)
		for size := image.Bytes(); size > budget && n > 1; n-- {
			size -= image.copyBytes(n - 1)
		}
		plan.Copies = plan.Copies[:n]
	}
}

// leastCopyBytes bounds a copy's size from below, so that a hopeless pool is not written out.
func (c *Cipher) leastCopyBytes() int {
	size := 4
	for _, site := range c.Sites {
		if site.Rewritable {
			size += 2
		}
	}
	return size
}

// room is the most that Image.Bytes can be on the target.
func (c *Cipher) room() int { return c.toolchain.target.Chip.Room(c.toolchain.target.SRAM) }

func (c *Cipher) link(ctx context.Context, plan rewrite.Plan) (_ *Image, err error) {
	assembly := c.Assembly
	if len(plan.Hidden) > 0 {
		if assembly, err = c.Hiding(ctx); err != nil {
			return nil, err
		}
	}
	out, err := assembly.Apply(plan)
	if err != nil {
		return nil, err
	}
	w, err := c.toolchain.newWorkspace(c.Source)
	if err != nil {
		return nil, err
	}
	defer w.remove()
	if err := w.assemble(ctx, out.Files); err != nil {
		return nil, fmt.Errorf("assemble firmware %s: %w", c.Source.Name, c.explainLink(err))
	}
	labelled, stripped, err := w.linkImage(ctx, assembly.Marked, plan.Pool())
	if err != nil {
		return nil, fmt.Errorf("link firmware %s: %w", c.Source.Name, c.explainLink(err))
	}
	image, err := parseImage(".elf", stripped, c.toolchain.target)
	if err != nil {
		return nil, err
	}
	image.Pool, image.Plan, image.Sites = plan.Pool(), plan, assembly.Sites
	image.cipher, image.assembly, image.files, image.lines = c, assembly, out.Files, out.Lines
	image.emulated, image.sources = true, c.sourcesOf(assembly.Sites)
	return image, image.readSymbols(labelled)
}

// assemblyName returns a flat, harmless name for the assembly of the file at index i.
func assemblyName(i int, name string) string {
	stem := strings.Map(func(c rune) rune {
		if c == '-' || '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' {
			return c
		}
		return '_'
	}, strings.TrimSuffix(path.Base(name), path.Ext(name)))
	return fmt.Sprintf("%02d-%.64s.s", i, stem)
}

const cipherObject = "cipher.o"

// assemble makes cipherObject, which keeps its local labels.
func (w *workspace) assemble(ctx context.Context, files []rewrite.File) error {
	args := []string{"--relocatable", "--unique=.text*", "--unique=.rodata*", "--no-warn-mismatch", "-o", cipherObject}
	for i, f := range files {
		name := assemblyName(i, f.Name)
		if err := w.write(".", []File{{name, []byte(f.Text)}}); err != nil {
			return err
		}
		object := strings.TrimSuffix(name, ".s") + ".o"
		err := w.run(ctx, "as", "-mcpu=cortex-m4", "-mthumb", "--keep-locals", "--debug-prefix-map", w.dir+"=.",
			name, "-o", object)
		if errors.Is(err, errs.ErrInput) {
			return errs.BadInput(errors.New(f.InSourceTerms(name, err.Error())))
		} else if err != nil {
			return err
		}
		args = append(args, object)
	}
	return w.run(ctx, "ld", args...)
}

// linkImage joins cipherObject to the harness. It returns the ELF with and without local labels.
func (w *workspace) linkImage(ctx context.Context, marked bool, pool int) (labelled, stripped []byte, err error) {
	harness, err := w.harnessFiles(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := w.write("harness", harness); err != nil {
		return nil, nil, err
	}
	script, marks, stack := "harness/flash.ld", 0, 0
	if w.target.SRAM {
		script = "harness/sram.ld"
	}
	if marked {
		marks = 1
	}
	if w.target.isCustom() {
		stack = customStackBytes
	}
	// The harness passes no floats, so a cipher built for another float ABI may join it.
	args := append(w.target.Chip.LinkerFlags(), fmt.Sprint("--defsym=image_marked=", marks),
		fmt.Sprint("--defsym=image_pool=", pool), fmt.Sprint("--defsym=image_stack_bytes=", stack),
		"-T", script, "--nmagic", "--gc-sections", "--no-warn-mismatch", "-o", "labelled.elf")
	for _, f := range harness {
		if path.Ext(f.Name) == ".o" {
			args = append(args, "harness/"+f.Name)
		}
	}
	if err := w.run(ctx, "ld", append(args, cipherObject, w.libgcc)...); err != nil {
		return nil, nil, err
	}
	if err := w.run(ctx, "objcopy", "--discard-locals", "labelled.elf", "firmware.elf"); err != nil {
		return nil, nil, err
	}
	if labelled, err = w.read("labelled.elf"); err != nil {
		return nil, nil, err
	}
	stripped, err = w.read("firmware.elf")
	return labelled, stripped, err
}

// copyBytes returns what copy k adds to the image.
func (im *Image) copyBytes(k int) int {
	size := 4 // its entry in the wrapper's table
	for _, s := range im.symbols {
		if strings.HasSuffix(s.Name, rewrite.CopyName("", k)) {
			size += int(s.Size+7) &^ 7
		}
	}
	return size
}
