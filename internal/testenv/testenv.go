// Package testenv finds what tests need from outside the module.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Root returns the module's top folder.
func Root(tb testing.TB) string {
	tb.Helper()
	dir, err := os.Getwd()
	if err != nil {
		tb.Fatal(err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	tb.Fatal("no go.mod above the working folder")
	return ""
}

// Shared returns the path of a public file under ../shared, and skips the test where it is absent.
func Shared(tb testing.TB, path string) string {
	tb.Helper()
	full := filepath.Join(Root(tb), "..", "shared", path)
	if _, err := os.Stat(full); err != nil {
		tb.Skipf("../shared/%s is absent", path)
	}
	return full
}

// Tool returns the path of a program that make test installs, and fails the test without it.
func Tool(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		tb.Fatalf("%s is not installed: make test installs it", name)
	}
	return path
}

// Python runs a script in Debian's Python, which has NumPy, h5py and Unicorn, and returns its output.
func Python(tb testing.TB, script string, args ...string) string {
	tb.Helper()
	cmd := exec.CommandContext(tb.Context(), Tool(tb, "/usr/bin/python3"), append([]string{"-c", script}, args...)...)
	cmd.Stderr = tb.Output()
	out, err := cmd.Output()
	if err != nil {
		tb.Fatalf("python: %v\n%s", err, out)
	}
	return string(out)
}

// PeerPython returns the interpreter that has PyTorch and Numba, and skips the test without one.
func PeerPython(tb testing.TB) string {
	tb.Helper()
	path := os.Getenv("PEER_PYTHON")
	if path == "" {
		tb.Skip("PEER_PYTHON is not set: make bench sets it")
	}
	return path
}

// Slow skips a check that takes minutes, unless make accept asked for those.
func Slow(tb testing.TB) {
	tb.Helper()
	if os.Getenv("LEAKLOOP_SLOW") == "" {
		tb.Skip("takes minutes: make accept runs it")
	}
}
