package firmware

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/firmware/rewrite"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/parallel"
)

// Cipher is a compiled source. It is safe for concurrent use.
//
// Every image of a cipher, but for those that hide loops, is linked from one
// assembly, the compiler's own. So a site means the same instruction in all of them.
type Cipher struct {
	*rewrite.Assembly
	Source *Source

	toolchain *Toolchain
	broken    []brokenFile

	mutex  sync.Mutex
	hiding *rewrite.Assembly // once compiled
}

// brokenFile is a file that does not compile. That matters only if the cipher needs something from it.
type brokenFile struct {
	name string
	err  error
}

// Compile compiles the C and assembly of source. If the target's primitive is a Custom
// without a reference, the untouched build becomes that.
func (t *Toolchain) Compile(ctx context.Context, source *Source) (*Cipher, error) {
	lacks := t.target.isCustom() || source.Name == maskedAES && t.target.Primitive != aes.Default()
	if source.origin == builtIn && lacks {
		return nil, errs.BadInputf("the built-in %s does not compute %s: set campaign.firmware to code that does",
			source.Name, primitive.Describe(t.target.Primitive))
	}
	c := &Cipher{Source: source, toolchain: t}
	var err error
	if c.Assembly, c.broken, err = c.compile(ctx); err != nil {
		return nil, fmt.Errorf("compile firmware %s: %w", source.Name, err)
	}
	if custom, ok := t.target.Primitive.(*Custom); ok && !custom.hasReference() {
		image, err := c.Link(ctx, rewrite.Plan{})
		if err == nil {
			err = custom.adopt(ctx, image)
		}
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

// Untouched builds a built-in cipher, or the sources in a folder, as they are.
func (t *Toolchain) Untouched(ctx context.Context, name string) (*Image, error) {
	source, err := LoadSource(name)
	if err != nil {
		return nil, err
	}
	cipher, err := t.Compile(ctx, source)
	if err != nil {
		return nil, err
	}
	return cipher.Link(ctx, rewrite.Plan{})
}

// Flags returns the flags that shape the code of the file with the cipher's entry, for the record.
func (c *Cipher) Flags() []string {
	units := c.Source.allUnits()
	i := slices.IndexFunc(units, func(u unit) bool { return u.Name == c.EntryFile() })
	return slices.DeleteFunc(c.flags(units[i]), func(flag string) bool { return strings.HasPrefix(flag, "-I") })
}

func (c *Cipher) flags(u unit) []string {
	if c.Source.origin == generated {
		return slices.Concat(machineFlags(), []string{"-ffreestanding", "-fbuiltin", "-Os"}, sectionFlags(), u.Flags)
	}
	includes := withPrefix("-I", c.includeFolders())
	return c.toolchain.flagsWith(slices.Concat(u.Flags, withPrefix("-D", c.Source.build.Defines), includes))
}

// includeFolders returns those of the settings, as the compiler finds them from the source's folder.
func (c *Cipher) includeFolders() (folders []string) {
	source := c.Source
	for _, folder := range source.build.Includes {
		if filepath.IsLocal(folder) {
			folder = "./" + folder // not to be taken for an option
		}
		folders = append(folders, folder)
	}
	if source.origin == fromUser && !source.Confined {
		for _, folder := range c.toolchain.settings.Includes {
			if absolute, err := resolved(folder); err == nil {
				folders = append(folders, source.relative(absolute))
			}
		}
	}
	return folders
}

func (c *Cipher) compile(ctx context.Context, extra ...string) (*rewrite.Assembly, []brokenFile, error) {
	source, units := c.Source, c.Source.allUnits()
	w, err := c.toolchain.newWorkspace(source)
	if err != nil {
		return nil, nil, err
	}
	defer w.remove()
	if err := errors.Join(w.write("source", source.Files), w.writeEmbedded("include", includeFolder)); err != nil {
		return nil, nil, err
	}
	extra = slices.Concat(extra, w.headerFlags(), w.target.defines())
	switch {
	case source.origin != fromUser:
		extra = append(extra, strictFlags()...)
	case source.Confined:
		extra = append(extra, confinedFlags()...)
	}
	compiled, refusals := make([]rewrite.File, len(units)), make([]error, len(units))
	err = parallel.Try(ctx, len(units), func(_, i int) (err error) {
		compiled[i], err = w.compile(ctx, i, units[i].Name, append(c.flags(units[i]), extra...))
		if errors.Is(err, errs.ErrInput) && source.origin == fromUser {
			refusals[i], err = err, nil
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	var files []rewrite.File
	var broken []brokenFile
	for i, f := range compiled {
		same := func(other rewrite.File) bool { return other.Name == f.Name && other.Text == f.Text }
		if refusals[i] != nil {
			broken = append(broken, brokenFile{units[i].Name, refusals[i]})
		} else if !slices.ContainsFunc(files, same) {
			files = append(files, f)
		}
	}
	assembly, err := c.parse(files, broken)
	return assembly, broken, errs.BadInput(err)
}

// compile turns file i of the source into assembly.
func (w *workspace) compile(ctx context.Context, i int, name string, flags []string) (rewrite.File, error) {
	f := rewrite.File{Name: name, Compiled: path.Ext(name) == ".c"}
	if w.source.Confined {
		if err := checkUploadName(name); err != nil {
			return f, err
		}
	}
	if path.Ext(name) == ".s" {
		text, err := w.source.read(name)
		f.Text = strings.TrimPrefix(string(text), "\ufeff")
		return f, errs.BadInput(err)
	}
	stage, dir, output := []string{"-E"}, w.source.dir, fmt.Sprintf("unit-%d.s", i)
	if f.Compiled {
		stage = []string{"-S", "-g1", "-gno-variable-location-views"}
	}
	if dir == "" {
		dir = w.path("source")
	}
	// The dot keeps a name from being taken for an option.
	args := slices.Concat(flags, stage, []string{"./" + name, "-o", w.path(output)})
	if err := w.runIn(ctx, dir, "gcc", args...); err != nil {
		return f, err
	}
	text, err := w.read(output)
	// Sites in our header then name it without a folder.
	f.Text = string(bytes.ReplaceAll(text, []byte(w.path(includeFolder)+"/"), nil))
	return f, err
}

func (c *Cipher) parse(files []rewrite.File, broken []brokenFile) (*rewrite.Assembly, error) {
	frame := c.toolchain.target.frame()
	frame.Library = c.Source.origin == generated
	assembly, err := rewrite.Parse(files, c.include, frame)
	var missing *rewrite.MissingError
	if errors.As(err, &missing) {
		return nil, c.explainMissing(missing, broken)
	} else if err != nil {
		return nil, err
	}
	// The weak definition would be measured, where the product has the file's own.
	for _, name := range assembly.WeakNames() {
		if err := c.brokenWith(broken, name); err != nil {
			return nil, err
		}
	}
	names := assembly.Files()
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return nil, fmt.Errorf("%s is compiled more than once, with flags that give different code: name the "+
				"objects of the other targets in campaign.build.exclude, as in tests.dir", name)
		}
	}
	return assembly, nil
}

// include finds a file for the assembler's .include and .incbin.
func (c *Cipher) include(name, in string) (rewrite.File, error) {
	folders := append([]string{path.Dir(in), ".", "include"}, c.includeFolders()...)
	for _, u := range c.Source.units {
		for _, flag := range u.Flags {
			if folder, ok := strings.CutPrefix(flag, "-I"); ok && u.Name == in {
				folders = append(folders, folder)
			}
		}
	}
	for _, folder := range folders {
		if data, err := c.Source.read(from(folder, name)); err == nil {
			return rewrite.File{Name: from(folder, name), Text: string(data)}, nil
		}
	}
	return rewrite.File{}, fmt.Errorf("%q is not among the firmware's files", name)
}

// sourcesOf reads the files of the source, and our headers, that the sites refer to.
func (c *Cipher) sourcesOf(sites []rewrite.Site) []SourceText {
	return readSources(sites, func(name string) ([]byte, error) {
		if data, err := c.Source.read(name); err == nil {
			return data, nil
		}
		return embedded.ReadFile("src/include/" + name)
	})
}
