package daemon

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"

	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/internal/errs"
)

// minTokenBytes is the length of the tokens that the daemon draws, which hold 130 bits.
const minTokenBytes = 26

// stateFolder is the daemon's folder, locked against a second daemon.
type stateFolder struct {
	dir   string
	token string
	lock  *flock.Flock
	// unpublished has the line of each file that is yet to be written.
	unpublished map[string]string
}

func (s *stateFolder) campaigns() string { return filepath.Join(s.dir, "campaigns") }

// incoming holds requests until they are whole.
func (s *stateFolder) incoming() string { return filepath.Join(s.dir, "incoming") }

func openState(dir string) (*stateFolder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	s := &stateFolder{dir: dir, lock: flock.New(filepath.Join(dir, "lock")), unpublished: map[string]string{}}
	if err := os.MkdirAll(s.campaigns(), 0o750); err != nil {
		return nil, errs.BadInputf("make the state folder: %w; choose another with --state", err)
	}
	if locked, err := s.lock.TryLock(); err != nil {
		return nil, fmt.Errorf("lock the state folder: %w", err)
	} else if !locked {
		return nil, fmt.Errorf("another daemon is using %s: stop it, or choose another folder with --state", dir)
	}
	s.withdraw() // that of a daemon that was killed
	if err := errors.Join(s.clearIncoming(), s.loadToken()); err != nil {
		return nil, errors.Join(err, s.lock.Close())
	}
	return s, nil
}

// stagedPattern names the folders in incoming. Only these are cleared, since --state may hold other things.
const stagedPattern = "leakloop-request-*"

func (s *stateFolder) clearIncoming() error {
	if err := os.MkdirAll(s.incoming(), 0o750); err != nil {
		return err
	}
	left, err := fs.Glob(os.DirFS(s.incoming()), stagedPattern)
	for _, name := range left {
		err = errors.Join(err, os.RemoveAll(filepath.Join(s.incoming(), name)))
	}
	return err
}

// loadToken keeps the last run's token, so that clients need not fetch it again,
// unless it is short or the whole machine could have read it.
func (s *stateFolder) loadToken() error {
	path := filepath.Join(s.dir, api.TokenFile)
	if info, err := os.Stat(path); err == nil && info.Mode()&0o007 == 0 {
		text, err := os.ReadFile(path)
		if s.token = string(bytes.TrimSpace(text)); err != nil || len(s.token) >= minTokenBytes {
			return err
		}
	}
	s.token = rand.Text()
	s.unpublished[api.TokenFile] = s.token
	return nil
}

// publish writes the files that clients have yet to find.
func (s *stateFolder) publish() error {
	for name, line := range s.unpublished {
		if err := s.write(name, line); err != nil {
			return err
		}
		delete(s.unpublished, name)
	}
	return nil
}

// spare is a withdrawn file. Its next text is written over it, which takes no room on a full disk.
func (s *stateFolder) spare(name string) string { return filepath.Join(s.dir, "."+name) }

// withdraw takes the URL out of the clients' sight, if it is there.
func (s *stateFolder) withdraw() {
	_ = os.Rename(filepath.Join(s.dir, api.URLFile), s.spare(api.URLFile))
}

// write leaves a line for clients in the daemon's group, whatever the umask.
func (s *stateFolder) write(name, line string) error {
	file, err := os.OpenFile(s.spare(name), os.O_WRONLY|os.O_CREATE|syscall.O_NOFOLLOW, 0o640)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Chmod(0o640); err != nil {
		return err
	}
	n, err := fmt.Fprintln(file, line)
	if err != nil {
		return err
	}
	if err := errors.Join(file.Truncate(int64(n)), file.Sync()); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(s.dir, name))
}

func (s *stateFolder) Close() error {
	s.withdraw()
	return s.lock.Close()
}

func syncTree(dir string) error {
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return tracefile.Sync(path)
	})
}

// isFull reports whether a write met the end of the disk, of a quota or of the limit on a file's size.
func isFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}
