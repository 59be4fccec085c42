package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/internal/testenv"
)

func outputOf(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	unit, err := os.ReadFile(filepath.Join(testenv.Root(t), "systemd", "leakloop.service"))
	if err != nil {
		t.Fatal(err)
	}
	// systemd-analyze wants the program to be there, and reports a misspelt line without failing.
	path := writeText(t, "leakloop.service", strings.Replace(string(unit), "/usr/bin/leakloop", testenv.Tool(t, "true"), 1))
	if out := outputOf(t, "", testenv.Tool(t, "systemd-analyze"), "verify", path); strings.Contains(out, "leakloop") {
		t.Error(out)
	}
}

func TestPackageOfAFreshCloneRunsACampaign(t *testing.T) {
	testenv.Slow(t)
	clone, root := t.TempDir(), t.TempDir()
	outputOf(t, clone, "git", "clone", "--quiet", testenv.Root(t), ".")
	outputOf(t, clone, "make", "deb")
	debs, _ := filepath.Glob(filepath.Join(clone, "build", "*.deb"))
	if len(debs) != 1 || !strings.Contains(outputOf(t, root, "dpkg-deb", "--field", debs[0], "Depends"), "gcc-arm-none-eabi") {
		t.Fatalf("make deb left %q, which must depend on the toolchain", debs)
	}
	version := strings.TrimSpace(outputOf(t, root, "dpkg-deb", "--field", debs[0], "Version"))
	outputOf(t, root, "dpkg-deb", "--extract", debs[0], ".")
	if err := os.RemoveAll(clone); err != nil {
		t.Fatal(err)
	}
	program := filepath.Join(root, "usr", "bin", "leakloop")
	if out := outputOf(t, root, program, "--version"); !strings.Contains(out, version) {
		t.Errorf("package %s says %q", version, out)
	}
	outputOf(t, root, program, "run", writeText(t, "cheap.yaml", cheapCampaign), "--out", "campaign")
	outputOf(t, root, program, "verify", "campaign")
}
