package hdf5

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
)

func TestAMissingLibrarySaysWhatToInstall(t *testing.T) {
	// The C library loads, and lacks every function.
	for _, name := range []string{"libhdf5-absent.so", "libc.so.6"} {
		if _, err := load(name); !errors.Is(err, ErrNoLibrary) || !strings.Contains(err.Error(), "apt install libhdf5") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestErrorsCarryTheLibrarysWords(t *testing.T) {
	if _, err := Open(filepath.Join(t.TempDir(), "absent.h5")); err == nil || !strings.Contains(err.Error(), "No such file") {
		t.Errorf("got %v", err)
	}
}
