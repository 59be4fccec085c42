package tracefile

import (
	"archive/zip"
	"bufio"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// tree is a folder, on disk or in an archive. Hidden files are left out.
type tree struct {
	name           string
	files, folders []string // sorted
	blob           func(file string) (blob, error)
	// enter returns the folder at a relative path with forward slashes.
	enter func(dir string) (*tree, error)
}

func folderTree(dir string) (*tree, error) {
	entries, err := os.ReadDir(dir)
	t := &tree{
		name:  dir,
		blob:  func(file string) (blob, error) { return fileBlob(filepath.Join(dir, file)) },
		enter: func(inner string) (*tree, error) { return folderTree(filepath.Join(dir, inner)) },
	}
	for _, e := range entries {
		switch {
		case hidden(e.Name()):
		case e.IsDir():
			t.folders = append(t.folders, e.Name())
		default:
			t.files = append(t.files, e.Name())
		}
	}
	return t, err
}

func hidden(name string) bool { return strings.HasPrefix(name, ".") || name == "__MACOSX" }

func (t *tree) has(file string) bool {
	_, found := slices.BinarySearch(t.files, file)
	return found
}

func (t *tree) withExtension(extensions ...string) []string {
	return slices.DeleteFunc(slices.Clone(t.files), func(file string) bool { return !slices.Contains(extensions, extension(file)) })
}

func extension(file string) string { return strings.ToLower(path.Ext(file)) }

func stem(file string) string { return strings.TrimSuffix(file, path.Ext(file)) }

// some lists the first few names.
func some(names []string) string {
	shown := make([]string, min(len(names), 5))
	for i := range shown {
		shown[i] = printable(names[i])
	}
	if len(names) > len(shown) {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), len(names)-len(shown))
	}
	return strings.Join(shown, ", ")
}

const (
	zipMagic = "PK"
	// maxInflation is the most that deflate can shrink anything by.
	maxInflation = 1032
	// maxZipDepth bounds the folders that are entered in search of traces.
	maxZipDepth = 8
)

// archive is an open zip file.
type archive struct {
	name    string
	source  *io.SectionReader
	members map[string]*zip.File

	lock sync.Mutex
	// ready has the members that were checked against their CRC, as bytes that can be read in any order.
	ready map[*zip.File]*io.SectionReader
	// scratch takes the compressed ones among them. It has no name, so it goes with the process.
	scratch     *os.File
	scratchSize int64
}

// openZip opens an .npz, an exported ChipWhisperer project, or any other folder that was zipped.
func (r *reader) openZip(b blob) (*File, error) {
	source, done, err := b.open()
	if err != nil {
		return nil, err
	}
	z := &archive{name: b.name, source: io.NewSectionReader(source, 0, b.size), members: map[string]*zip.File{}, ready: map[*zip.File]*io.SectionReader{}}
	r.closers = append(r.closers, closer(done), z)
	directory, err := zip.NewReader(z.source, b.size)
	if err != nil {
		return nil, fmt.Errorf("%s is truncated or damaged: %w", b.name, err)
	}
	for _, m := range directory.File {
		if name := strings.ReplaceAll(m.Name, `\`, "/"); !strings.HasSuffix(name, "/") {
			z.members[path.Clean(name)] = m
		}
	}
	t := z.tree(".")
	for depth := 0; len(t.files) == 0 && len(t.folders) == 1 && depth < maxZipDepth; depth++ {
		if t, err = t.enter(t.folders[0]); err != nil {
			return nil, err
		}
	}
	f, err := r.openTree(t)
	if err != nil {
		return nil, err
	}
	f.Format += " in a zip"
	return f, nil
}

type closer func()

func (c closer) Close() error {
	c()
	return nil
}

func (z *archive) Close() error {
	if z.scratch == nil {
		return nil
	}
	return z.scratch.Close()
}

func (z *archive) tree(dir string) *tree {
	t := &tree{
		name:  path.Join(z.name, printable(dir)),
		blob:  func(file string) (blob, error) { return z.blob(path.Join(dir, file)) },
		enter: func(inner string) (*tree, error) { return z.tree(path.Join(dir, inner)), nil },
	}
	folders := map[string]bool{}
	for name := range z.members {
		rest, within := strings.CutPrefix(name, dir+"/")
		switch first, _, nested := strings.Cut(rest, "/"); {
		case !within && dir != "." || hidden(first):
		case nested:
			folders[first] = true
		default:
			t.files = append(t.files, first)
		}
	}
	slices.Sort(t.files)
	t.folders = slices.Sorted(maps.Keys(folders))
	return t
}

func (z *archive) blob(member string) (blob, error) {
	m, name := z.members[member], z.name+"/"+printable(member)
	switch {
	case m == nil:
		return blob{}, fmt.Errorf("%s: %w", name, fs.ErrNotExist)
	case m.Flags&1 != 0 || m.Method != zip.Store && m.Method != zip.Deflate:
		return blob{}, fmt.Errorf("%s is encrypted, or compressed with something other than deflate: unzip it first", name)
	case m.CompressedSize64 > uint64(z.source.Size()) || m.UncompressedSize64/maxInflation > m.CompressedSize64 ||
		m.Method == zip.Store && m.UncompressedSize64 != m.CompressedSize64:
		return blob{}, fmt.Errorf("%s is damaged: the archive promises more than it can hold", name)
	}
	return blob{name, int64(m.UncompressedSize64), m.Open, func() (io.ReaderAt, func(), error) {
		r, err := z.prepare(m)
		if err != nil {
			return nil, nil, badf("unpack %s: %w", name, err)
		}
		return r, func() {}, nil
	}}, nil
}

// prepare reads a member through once. Analyses take several passes, in any
// order, and deflate can only be read forwards, so it is unpacked to disk.
func (z *archive) prepare(m *zip.File) (*io.SectionReader, error) {
	z.lock.Lock()
	defer z.lock.Unlock()
	if r := z.ready[m]; r != nil {
		return r, nil
	}
	offset, err := m.DataOffset()
	if err != nil {
		return nil, err
	}
	size := int64(m.UncompressedSize64)
	result, copied := io.NewSectionReader(z.source, offset, size), io.Discard
	if m.Method != zip.Store {
		if err := z.openScratch(); err != nil {
			return nil, err
		}
		result, copied = io.NewSectionReader(z.scratch, z.scratchSize, size), io.NewOffsetWriter(z.scratch, z.scratchSize)
		z.scratchSize += size
	}
	in, err := m.Open()
	if err != nil {
		return nil, err
	}
	defer in.Close()
	if _, err := bufio.NewReaderSize(in, int(min(size, pieceBytes))).WriteTo(copied); err != nil {
		return nil, err
	}
	z.ready[m] = result
	return result, nil
}

func (z *archive) openScratch() (err error) {
	if z.scratch != nil {
		return nil
	}
	// Not /tmp, which is often in memory.
	if z.scratch, err = os.CreateTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "leakloop-"); err != nil {
		return fmt.Errorf("%w: set TMPDIR to a folder with room", err)
	}
	return os.Remove(z.scratch.Name())
}
