package picotest

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/internal/testenv"
)

// AES builds our own firmware, untouched.
func AES(tb testing.TB, target firmware.Target) *firmware.Image { return Build(tb, target, "aes") }

// Build is AES for any built-in cipher or folder.
func Build(tb testing.TB, target firmware.Target, name string) *firmware.Image {
	tb.Helper()
	toolchain, err := firmware.NewToolchain(tb.Context(), firmware.Defaults(), target)
	if err != nil {
		tb.Fatal(err)
	}
	image, err := toolchain.Untouched(tb.Context(), name)
	if err != nil {
		tb.Fatal(err)
	}
	return image
}

// Stock builds firmware for the cw308 board that speaks SimpleSerial v1.1, and returns the path of its .elf.
func Stock(tb testing.TB) string {
	tb.Helper()
	path, src := filepath.Join(tb.TempDir(), "stock.elf"), filepath.Join(testenv.Root(tb), "firmware", "src")
	cmd := exec.Command(testenv.Tool(tb, "arm-none-eabi-gcc"), "-mcpu=cortex-m4", "-mthumb", "-Os", "-Wall", "-Wextra",
		"-Werror", "-ffreestanding", "-nostdlib", "-I", src+"/include", "-T", "stock.ld", "-o", path,
		"stock.c", src+"/aes/aes.c", src+"/harness/string.c")
	cmd.Dir = filepath.Join(testenv.Root(tb), "drivers", "picoscope", "picotest", "testdata")
	if out, err := cmd.CombinedOutput(); err != nil {
		tb.Fatalf("%v\n%s", err, out)
	}
	return path
}
