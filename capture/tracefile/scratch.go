package tracefile

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
)

// scratch is a file for what can only be read forwards, or slowly: analyses take several passes, in any order.
// It has no name, so it goes with the process.
type scratch struct {
	lock sync.Mutex
	file *os.File
	size int64
}

// keep copies size bytes from r, which it reads to its end so that any checksum there is checked.
func (s *scratch) keep(r io.Reader, size int64) (*io.SectionReader, error) {
	file, offset, err := s.reserve(size)
	if err != nil {
		return nil, err
	}
	out := bufio.NewWriterSize(io.NewOffsetWriter(file, offset), int(min(size, pieceBytes)))
	n, err := io.Copy(out, io.LimitReader(r, size))
	if err := cmp.Or(err, out.Flush()); err != nil {
		return nil, err
	}
	extra, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	if err == nil && n+extra != size {
		err = fmt.Errorf("it does not have the %d bytes that it promises", size)
	}
	return io.NewSectionReader(file, offset, size), err
}

func (s *scratch) reserve(size int64) (file *os.File, offset int64, err error) {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.file == nil {
		// Not /tmp, which is often in memory.
		if s.file, err = os.CreateTemp(cmp.Or(os.Getenv("TMPDIR"), "/var/tmp"), "leakloop-"); err != nil {
			return nil, 0, fmt.Errorf("%w: set TMPDIR to a folder with room", err)
		}
		err = os.Remove(s.file.Name())
	}
	s.size += size
	return s.file, s.size - size, err
}

func (s *scratch) Close() error {
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// prepared returns the blob that sequence reads. To be read in any order, it goes once through prepare.
func prepared(name string, size int64, sequence func() (io.ReadCloser, error),
	prepare func(io.Reader, int64) (*io.SectionReader, error),
) blob {
	ready := sync.OnceValues(func() (*io.SectionReader, error) {
		in, err := sequence()
		if err != nil {
			return nil, err
		}
		defer in.Close()
		return prepare(in, size)
	})
	return blob{name, size, false, sequence, func() (io.ReaderAt, func(), error) {
		r, err := ready()
		if err != nil {
			return nil, nil, badf("unpack %s: %w", name, err)
		}
		return r, func() {}, nil
	}}
}
