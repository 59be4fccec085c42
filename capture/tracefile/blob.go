package tracefile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
)

// blob is a run of bytes: a file, or a member of an archive. It is opened anew
// for each read, so that a set of many thousand files holds no descriptor.
type blob struct {
	name string
	size int64
	// plain says that it is the whole of the file that name is the path of.
	plain bool
	// sequence reads it from its start, and open in any order, which may cost more.
	sequence func() (io.ReadCloser, error)
	open     func() (r io.ReaderAt, done func(), err error)
}

func fileBlob(path string) (blob, error) {
	info, err := os.Stat(path)
	if err != nil {
		return blob{}, err
	}
	if !info.Mode().IsRegular() {
		return blob{}, fmt.Errorf("%s is not a regular file", path)
	}
	sequence := func() (io.ReadCloser, error) { return os.Open(path) }
	return blob{path, info.Size(), true, sequence, func() (io.ReaderAt, func(), error) {
		// This means nothing to a regular file, and spares Go four system calls that would set it and clear it.
		file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		return file, func() { file.Close() }, err
	}}, nil
}

// stream passes the blob to use, from its start.
func (b blob) stream(use func(io.Reader) error) error {
	r, err := b.sequence()
	if err != nil {
		return err
	}
	defer r.Close()
	return use(r)
}

type readCloser struct {
	io.Reader
	io.Closer
}

// section returns size bytes of b from offset on.
func (b blob) section(offset, size int64) blob {
	open := func() (io.ReaderAt, func(), error) {
		r, done, err := b.open()
		return io.NewSectionReader(r, offset, size), done, err
	}
	return blob{b.name, size, false, func() (io.ReadCloser, error) {
		r, done, err := open()
		return readCloser{io.NewSectionReader(r, 0, size), closer(done)}, err
	}, open}
}

// start returns enough of the first bytes to tell a format by.
func (b blob) start() (data []byte, err error) {
	err = b.stream(func(r io.Reader) error {
		data, err = io.ReadAll(io.LimitReader(r, 32))
		return err
	})
	return data, err
}

func (b blob) readAt(r io.ReaderAt, dst []byte, offset int64) error {
	n, err := r.ReadAt(dst, offset)
	switch {
	case n == len(dst):
		return nil
	case errors.Is(err, io.EOF):
		return errShorter(b.name)
	}
	return err
}

func errShorter(name string) error { return badf("%s has become shorter since it was opened", name) }
