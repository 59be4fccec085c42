package tracefile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/leakloop/leakloop/internal/errs"
)

// Options add to what a set holds, or choose a part of it. The zero value takes it as it is.
type Options struct {
	// KeyBytes is the key of every trace, of any length.
	KeyBytes []byte
	// Primitive and Direction are as a campaign's settings have them. They overrule what the set says or shows.
	Primitive, Direction string
	// Fields asks for these as named columns, whatever their type. Reading fails at a value that is not a byte's.
	Fields []string
	// Byte, if not nil, is the place in the block of texts and keys that have a single byte.
	Byte *int
	// Plaintexts, Ciphertexts and Keys name .npy or hex text files. They replace what the set has.
	Plaintexts, Ciphertexts, Keys string
	// Traces and Samples count from 0 in the whole set.
	Traces, Samples Range
	// Group chooses between an ASCAD file's "profiling" and "attack" traces.
	Group string
	// Profile makes profiling the default group instead of attack.
	Profile bool
	// Channel chooses a channel of a scope's exports, such as "B" or "C2".
	Channel string
	// SamplesPerCycle is the samples in a CPU cycle, for a set that does not say.
	SamplesPerCycle float64
}

// Range is From up to but excluding To, where a To of 0 means the end. It is a command-line flag's value too.
type Range struct{ From, To int }

// Set parses A:B, where either number may be left out.
func (r *Range) Set(text string) error {
	from, to, ok := strings.Cut(text, ":")
	var ends [2]int
	for i, word := range []string{from, to} {
		if word = strings.TrimSpace(word); word != "" {
			n, err := strconv.ParseUint(word, 10, 62)
			ends[i], ok = int(n), ok && err == nil && (i == 0 || int(n) > ends[0])
		}
	}
	if !ok {
		return errors.New("want A:B, from A up to but excluding B and counting from 0, such as :500, 500: or 100:600")
	}
	*r = Range{ends[0], ends[1]}
	return nil
}

func (r *Range) String() string {
	switch {
	case *r == Range{}:
		return ""
	case r.To == 0:
		return fmt.Sprintf("%d:", r.From)
	}
	return fmt.Sprintf("%d:%d", r.From, r.To)
}

// Type names the flag's value in help.
func (*Range) Type() string { return "A:B" }

// within returns the start and length of the range among n things.
func (r *Range) within(n int, things string) (from, length int, err error) {
	to := r.To
	if to == 0 {
		to = n
	}
	if r.From < 0 || r.From >= to || to > n {
		return 0, 0, fmt.Errorf("--%s %s does not lie within the set's %d %s", things, r, n, things)
	}
	return r.From, to - r.From, nil
}

// Open opens the file or folder at path, whose format it tells by itself. Its errors match errs.ErrInput.
func Open(path string, o Options) (*File, error) {
	r := &reader{Options: o, npy: newNPYParser()}
	f, err := r.open(path)
	if err == nil {
		err = r.finish(f)
	}
	if err != nil {
		(&File{closers: r.closers}).Close()
		return nil, errs.BadInput(err)
	}
	f.path, f.closers = path, r.closers
	return f, nil
}

// reader is the state of one Open.
type reader struct {
	Options
	npy     *npyParser
	closers []io.Closer
}

func (r *reader) open(path string) (*File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return r.openFolder(path)
	}
	b, err := fileBlob(path)
	if err != nil {
		return nil, err
	}
	start, err := b.start()
	if err != nil {
		return nil, err
	}
	begins := func(magic string) bool { return bytes.HasPrefix(start, []byte(magic)) }
	file, kind := filepath.Base(path), extension(path)
	switch {
	case len(start) == 0:
		return nil, fmt.Errorf("%s is empty", path)
	case begins(lfsMagic):
		return nil, fmt.Errorf("%s %w", path, errLFS)
	case begins(hdf5Magic) || begins(matlabHDF5Magic):
		return r.openHDF5(path, begins(matlabMagic))
	case begins(matlabMagic):
		return r.openMATLAB(b)
	case begins(zipMagic):
		return r.openZip(b)
	}
	t, err := folderTree(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	switch {
	case begins(npyMagic) || kind == ".npy":
		return r.openArrays(t, file)
	case kind == ".cwp":
		return r.openProject(t, file)
	case kind == ".cfg":
		return r.openCapture(t, file)
	case kind == ".trs":
		return r.openTRS(b)
	case slices.Contains([]string{".h5", ".hdf5", ".ets"}, kind): // its magic may follow a user block
		return r.openHDF5(path, false)
	case isTRC(start) || slices.Contains(exportKinds(), kind):
		return r.openExports(t, []string{file})
	}
	// The last two formats have no magic number, so under another name they can only be tried.
	if f, err := r.openTRS(b); err == nil {
		return f, nil
	}
	if f, err := r.openExports(t, []string{file}); err == nil {
		return f, nil
	}
	return nil, fmt.Errorf("%s is damaged or in no format that leakloop reads: %s", path, formats)
}

const formats = ".npy, .npz, .trs, HDF5, .ets, .mat, a ChipWhisperer project, or a PicoScope's or LeCroy's exports"

const lfsMagic = "version https://git-lfs"

var errLFS = errors.New("is a Git LFS pointer: fetch the file with git lfs pull")

// scratch returns a new one, which lasts as long as the file being opened.
func (r *reader) scratch() *scratch {
	s := new(scratch)
	r.closers = append(r.closers, s)
	return s
}

func (r *reader) openFolder(dir string) (*File, error) {
	if inner := filepath.Join(dir, "segments"); isFolder(inner) {
		return r.openSegments(inner)
	}
	if isFolder(filepath.Join(dir, "cycles")) {
		return nil, fmt.Errorf("%s is a whole campaign: name one of its cycles, such as %s",
			dir, filepath.Join(dir, "cycles", "000"))
	}
	if numbers, _ := SegmentNumbers(dir); len(numbers) > 0 || isDropped(dir) {
		return r.openSegments(dir)
	}
	t, err := folderTree(dir)
	if err != nil {
		return nil, err
	}
	return r.openTree(t)
}

// openTree opens the one set in a folder.
func (r *reader) openTree(t *tree) (*File, error) {
	if projects := t.withExtension(".cwp"); len(projects) == 1 {
		return r.openProject(t, projects[0])
	}
	traces, err := findTraces(t)
	exports, others := r.findExports(t)
	if _, _, named := aroundTraces(traces); err == nil && (named || len(exports) == 0) {
		return r.openArrays(t, traces)
	}
	if len(t.withExtension(".npy")) == 0 {
		err = fmt.Errorf("%s holds no traces in a format that leakloop reads: %s", t.name, formats)
	}
	if len(exports) > 0 {
		f, exportsErr := r.openExports(t, exports)
		if exportsErr == nil {
			if len(others) > 0 {
				f.Unread = append(f.Unread, some(others))
			}
			return f, nil
		}
		if len(t.withExtension(".npy")) == 0 || !errors.Is(exportsErr, errNoUnits) {
			err = exportsErr
		}
	}
	inner := append(t.withExtension(".cwp", ".trs", ".h5", ".hdf5", ".ets", ".npz", ".zip"), t.folders...)
	if len(inner) > 0 {
		return nil, fmt.Errorf("%w; or name what is in it: %s", err, some(inner))
	}
	return nil, err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// finish checks the limits and applies the options that every format takes.
func (r *reader) finish(f *File) error {
	switch t := f.traces; {
	case t.rows == 0 || t.cols == 0:
		return fmt.Errorf("%s holds no samples", t.name)
	case t.cols > MaxSamples || t.rows > MaxTraces:
		return fmt.Errorf("%s has %d traces of %d samples, and the limit is %d traces of %d",
			t.name, t.rows, t.cols, MaxTraces, MaxSamples)
	case !(r.SamplesPerCycle >= 0 && r.SamplesPerCycle <= math.MaxInt32):
		return errors.New("--samples-per-cycle must be a positive number")
	case r.Group != "" && f.Group == "":
		return fmt.Errorf("--group chooses within an ASCAD file, and %s is not one", t.name)
	case r.Channel != "" && f.Channel == "" && !r.Profile:
		return fmt.Errorf("--channel chooses within a scope's exports, and %s is not one", t.name)
	case r.KeyBytes != nil && r.Keys != "":
		return errors.New("give --key or --keys, not both")
	}
	if len(f.Channels) > 1 && r.Channel == "" {
		f.Notes = append(f.Notes, fmt.Sprintf("taking the first of %d channels, %s; --channel takes another",
			len(f.Channels), f.Channel))
	}
	var w window
	var err error
	if w.row, w.rows, err = r.Traces.within(f.Len(), "traces"); err != nil {
		return err
	}
	if w.col, w.cols, err = r.Samples.within(f.traces.cols, "samples"); err != nil {
		return err
	}
	r.overrule(f)
	if key := slices.Clone(r.KeyBytes); len(key) > 0 {
		if !f.function.fits(fieldKey, len(key)) {
			return fmt.Errorf("the key has %d hex digits, and one of AES has 32, 48 or 64: "+
				"for another function, give --primitive custom", 2*len(key))
		}
		f.fields[fieldKey] = inMemory("--key", dtype{'u', 1}, len(key), key).repeated(f.Len())
	}
	for i, path := range []string{r.Plaintexts, r.Ciphertexts, r.Keys} {
		if path != "" {
			if err := r.attachList(f, batchFields()[i], path); err != nil {
				return err
			}
		}
	}
	if r.SamplesPerCycle > 0 {
		f.scale.SamplesPerCycle = r.SamplesPerCycle
	}
	f.uncropped, f.firstTrace = f.traces.crop(window{w.row, w.rows, 0, f.traces.cols}), w.row
	f.traces, f.firstSample = f.traces.crop(w), w.col
	for name, a := range f.fields {
		f.fields[name] = a.crop(window{w.row, w.rows, 0, a.cols})
	}
	if err := r.settleFunction(f); err != nil {
		return err
	}
	return r.nameColumns(f)
}

// attachList reads a field from a file of its own.
func (r *reader) attachList(f *File, name, path string) error {
	a, err := r.openList(f, name, path)
	if err != nil {
		return err
	}
	if a, err = r.asField(f, name, a); err != nil {
		return err
	}
	f.fields[name], err = r.pairList(f, a)
	return err
}

func (r *reader) openList(f *File, field, path string) (*array, error) {
	b, err := fileBlob(path)
	if err != nil && mayBeKey(path) { // the error would repeat it
		return nil, fmt.Errorf("want a file with each trace's %s, and got hex digits: a single key goes with --key",
			field)
	} else if err != nil {
		return nil, err
	}
	start, err := b.start()
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(start, []byte(npyMagic)) || extension(path) == ".npy" {
		return r.npy.open(b)
	}
	return readHexList(b, field, f.function)
}
