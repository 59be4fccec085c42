package tracefile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
)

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
		path := filepath.Join(dir, printable(a.File))
		if !t.has(a.File) {
			problems = append(problems, fmt.Errorf("%s is missing", path))
		} else if err := a.check(t, m.Traces); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", path, err))
		}
	}
	for _, file := range t.withExtension(".npy") {
		if !slices.ContainsFunc(m.Arrays, func(a ManifestArray) bool { return a.File == file }) {
			problems = append(problems, fmt.Errorf("%s has no checksum in %s", filepath.Join(dir, printable(file)), manifestFile))
		}
	}
	return problems
}

func (a ManifestArray) check(t *tree, rows int) error {
	c := column{name: stem(a.File), cols: a.Columns}
	for _, kind := range []byte("iuf") {
		for size := 1; size <= 8; size *= 2 {
			if d := (dtype{kind, size}); d.String() == a.Type {
				c.dtype = d
			}
		}
	}
	b, err := t.blob(a.File)
	if err != nil {
		return err
	}
	return b.stream(func(r io.Reader) error {
		header := make([]byte, npyHeaderBytes)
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
		if _, err := io.Copy(sum, r); err != nil {
			return err
		}
		if sum.Sum32() != a.CRC32 {
			return errors.New("its checksum is wrong")
		}
		return nil
	})
}
