package tracefile

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/leakloop/leakloop/capture"
)

// Format is the version of the SET folders that we write.
const Format = 1

var (
	// ErrNewer ends the refusal of a newer Format.
	ErrNewer = errors.New("upgrade leakloop")
	// ErrDamaged matches the errors about stored traces that are not as they were written.
	ErrDamaged = errors.New("is damaged")
)

const (
	tracesFile   = "traces.npy"
	manifestFile = "set.json"
	// maxManifest bounds set.json, in bytes.
	maxManifest = 1 << 20
)

// Manifest is set.json, which every SET folder that we write has beside its arrays.
type Manifest struct {
	Format  int `json:"format"`
	Traces  int `json:"traces"`
	Samples int `json:"samples"`
	Scale
	// Primitive is left out for AES-128 encryption.
	Primitive Function        `json:"primitive,omitzero"`
	Arrays    []ManifestArray `json:"arrays"`
	// A segment has its own name, which shows a copy in the wrong place, and the account of its capture.
	Segment string         `json:"segment,omitempty"`
	Tally   *capture.Tally `json:"tally,omitempty"`
}

// ManifestArray describes one .npy file.
type ManifestArray struct {
	File    string `json:"file"`
	Type    string `json:"type"`
	Columns int    `json:"columns"`
	// CRC32 covers the numbers without the header: zlib.crc32(numpy.load(File)).
	CRC32 uint32 `json:"crc32"`
	// Name is set for one of capture.Layout.Columns, whose names need not suit a file.
	Name string `json:"name,omitempty"`
}

// newManifest describes rows of columns, whose checksums are sums.
func newManifest(l capture.Layout, rows int, columns []column, sums []uint32) *Manifest {
	m := &Manifest{Format: Format, Traces: rows, Samples: l.Samples, Scale: scaleOf(l), Primitive: functionOf(l)}
	for i, c := range columns {
		a := ManifestArray{File: c.name + ".npy", Type: fmt.Sprint(c.dtype), Columns: c.cols, CRC32: sums[i]}
		if at := namedColumnAt(l, c.name); at >= 0 && c.size == 1 {
			a.Name = l.Columns[at].Name
		}
		m.Arrays = append(m.Arrays, a)
	}
	return m
}

func (m *Manifest) text() ([]byte, error) {
	text, err := json.MarshalIndent(m, "", " ")
	return append(text, '\n'), err
}

// ReadManifest reads the set.json in dir, and refuses a newer format.
func ReadManifest(dir string) (*Manifest, error) {
	b, err := fileBlob(filepath.Join(dir, manifestFile))
	if err != nil {
		return nil, err
	}
	return parseManifest(b)
}

func parseManifest(b blob) (*Manifest, error) {
	var text []byte
	err := b.stream(func(r io.Reader) (err error) {
		text, err = io.ReadAll(io.LimitReader(r, maxManifest)) // to its end, where a zip checks it
		return err
	})
	var m Manifest
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	unsound := func(a ManifestArray) bool {
		return !a.column().valid() || a.Columns < 0 || a.Columns > MaxSamples ||
			a.File != fieldName(stem(a.File))+".npy"
	}
	switch {
	case m.Format > Format: // whether or not the rest of it parsed
		return nil, badf("%s has format %d, and this leakloop reads up to format %d: %w",
			b.name, m.Format, Format, ErrNewer)
	case err != nil:
		return nil, badf("%s %w: %w", b.name, ErrDamaged, err)
	case m.Format < 1 || m.Traces < 0 || m.Traces > MaxTraces || min(m.Interval, m.SamplesPerCycle, m.VoltsPerCode) < 0:
		return nil, badf("%s %w: it has no format number, or an impossible size", b.name, ErrDamaged)
	case len(m.Arrays) == 0 || m.Arrays[0].File != tracesFile || m.Arrays[0].Columns != m.Samples ||
		slices.ContainsFunc(m.Arrays, unsound):
		return nil, badf("%s %w: its list of arrays is not one that leakloop writes", b.name, ErrDamaged)
	}
	return &m, nil
}

// Like reports whether the traces of two sets have one layout.
func (m *Manifest) Like(other *Manifest) bool {
	return m.Scale == other.Scale && m.Primitive == other.Primitive &&
		slices.EqualFunc(m.Arrays, other.Arrays, func(a, b ManifestArray) bool {
			a.CRC32 = b.CRC32
			return a == b
		})
}

// CheckSegment makes sure that m belongs to the segment at path, and adds up.
func (m *Manifest) CheckSegment(path string) error {
	if t := m.Tally; t == nil || t.Stored != m.Traces || t.Captured != t.Stored+t.Rejected.Total() {
		return badf("%s %w: the tally in its set.json does not add up", path, ErrDamaged)
	}
	if m.Segment != filepath.Base(path) {
		return badf("%s %w: it was written as segment %q, and has been renamed or copied", path, ErrDamaged, m.Segment)
	}
	return nil
}

// Check compares the .npy files in dir with m, which was read from it, and returns an error for each that differs.
func (m *Manifest) Check(ctx context.Context, dir string) (problems []error) {
	t, err := folderTree(dir)
	if err != nil {
		return []error{err}
	}
	for _, a := range m.Arrays {
		if ctx.Err() != nil {
			return problems
		}
		path := filepath.Join(dir, a.File)
		if !t.has(a.File) {
			problems = append(problems, fmt.Errorf("%s is missing", path))
			continue
		}
		b, err := t.blob(a.File)
		if err == nil {
			err = a.check(b, m.Traces)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", path, err))
		}
	}
	return problems
}

// Unlisted returns the .npy files in dir for which m has no checksum.
func (m *Manifest) Unlisted(dir string) []string {
	t, _ := folderTree(dir) // Check reports a folder that cannot be read
	return slices.DeleteFunc(t.withExtension(".npy"), func(file string) bool { return m.find(file) != nil })
}

func (m *Manifest) find(file string) *ManifestArray {
	i := slices.IndexFunc(m.Arrays, func(a ManifestArray) bool { return a.File == file })
	if i < 0 {
		return nil
	}
	return &m.Arrays[i]
}

func (a ManifestArray) column() column {
	return column{stem(a.File), parseDtype(a.Type), a.Columns}
}

// check reads through a's file, which has that many rows.
func (a ManifestArray) check(b blob, rows int) error {
	c := a.column()
	return b.stream(func(r io.Reader) error {
		piece := borrowPiece()
		defer returnPiece(piece)
		header := piece[:npyHeaderBytes]
		if _, err := io.ReadFull(r, header); err != nil {
			return cutShort(err, "header")
		}
		if !bytes.Equal(header, c.npyHeader(rows)) {
			return fmt.Errorf("its header does not match %s", manifestFile)
		}
		if err := checkSize(b.size-npyHeaderBytes, rows, c.rowBytes()); err != nil {
			return err
		}
		sum := crc32.NewIEEE()
		if _, err := io.CopyBuffer(sum, struct{ io.Reader }{r}, piece[:]); err != nil {
			return err
		}
		if sum.Sum32() != a.CRC32 {
			return errors.New("its checksum is wrong")
		}
		return nil
	})
}

// guard remembers the check of one file, so that it is made once however many passes read the file.
type guard struct {
	once   sync.Once
	passed atomic.Bool
	err    error
}

// open returns a's numbers in b. The first read checks the whole file beside it, and waits for the result.
func (a ManifestArray) open(b blob, rows int, g *guard, remedy string) *array {
	c := a.column()
	numbers := strided(b, c.dtype, rows, c.cols, npyHeaderBytes, c.rowBytes())
	check := func() {
		if err := a.check(b, rows); err != nil {
			g.err = badf("%s %w: %w; %s", b.name, ErrDamaged, err, remedy)
		}
		g.passed.Store(g.err == nil)
	}
	checked := newArray(b.name, c.dtype, rows, c.cols, func(w window, dst []byte) error {
		if g.passed.Load() {
			return numbers.read(w, dst)
		}
		var checking sync.WaitGroup
		checking.Go(func() { g.once.Do(check) })
		err := numbers.read(w, dst)
		checking.Wait()
		return cmp.Or(g.err, err)
	})
	checked.locate = func(w window) (place, error) {
		g.once.Do(check)
		if g.err != nil {
			return place{}, g.err
		}
		return numbers.place(w)
	}
	return checked
}

// apply gives f all that m says but the arrays.
func (m *Manifest) apply(f *File) {
	f.scale, f.function = m.Scale, m.Primitive
	for _, a := range m.Arrays {
		if a.Name != "" {
			f.named = append(f.named, namedColumn{name: a.Name, field: stem(a.File)})
		}
	}
}

// openSET opens a folder that we wrote. People add, remove and rewrite its arrays, so a sound file of another
// size is believed. One of the size written must have its checksum: nothing else tells damage from an edit.
func (r *reader) openSET(t *tree) (*File, error) {
	b, err := t.blob(manifestFile)
	if err != nil {
		return nil, err
	}
	m, err := parseManifest(b)
	if err != nil {
		return nil, err
	}
	const remedy = "restore it or, if you changed it on purpose, delete the " + manifestFile + " beside it"
	f := newFile("leakloop SET", nil)
	m.apply(f)
	var found []candidate
	var edited []string
	for _, file := range t.withExtension(".npy") {
		b, err := t.blob(file)
		if err != nil {
			return nil, err
		}
		c, listed := candidate{word: stem(file), label: printable(file)}, m.find(file)
		if listed != nil && b.size == npyHeaderBytes+int64(m.Traces)*int64(listed.column().rowBytes()) {
			c.array = listed.open(b, m.Traces, new(guard), remedy)
		} else {
			c.array, c.err = r.npy.open(b)
			if listed != nil {
				edited = append(edited, file)
			}
		}
		switch {
		case c.err != nil && (listed != nil || file == tracesFile):
			return nil, c.err
		case file == tracesFile:
			f.traces = c.array
		default:
			found = append(found, c)
		}
	}
	if len(edited) > 0 {
		note := fmt.Sprintf("%s: %s changed size since %s was written, so no checksum applies",
			t.name, some(edited), manifestFile)
		if m.Samples != f.traces.cols {
			f.scale, note = Scale{}, note+", nor its sample rate"
		}
		f.Notes = append(f.Notes, note)
	}
	return f, r.adopt(f, found)
}
