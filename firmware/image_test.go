package firmware

import (
	"bytes"
	"encoding/hex"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/firmware/rewrite"
	"github.com/leakloop/leakloop/internal/errs"
)

func TestImageFormatsAgreeWithObjcopy(t *testing.T) {
	image := must(compile(t, toolchain(t, "-Os", Target{}), "aes").Link(t.Context(), rewrite.Plan{}))(t)
	t.Chdir(t.TempDir())
	save := func(name string, data []byte) string {
		if err := os.WriteFile(name, data, 0o600); err != nil {
			t.Fatal(err)
		}
		return name
	}
	save("a.elf", image.ELF)
	must(exec.Command("arm-none-eabi-objcopy", "-O", "ihex", "--gap-fill=0xff", "a.elf", "a.hex").Output())(t)
	must(exec.Command("arm-none-eabi-objcopy", "-O", "binary", "--gap-fill=0xff", "a.elf", "a.BIN").Output())(t)
	text := must(os.ReadFile("a.hex"))(t)
	for _, name := range []string{"a.elf", "a.hex", "a.BIN", save("b.hex", append([]byte("\ufeff"), bytes.ToLower(text)...))} {
		if got := must(LoadImage(name, Target{}))(t); got.Program.Address != image.Program.Address || !bytes.Equal(got.Program.Bytes, image.Program.Bytes) || got.Pool != 0 {
			t.Errorf("%s differs", name)
		}
	}
	lines := bytes.SplitAfter(text, []byte("\n"))
	for name, want := range map[string]string{
		"absent.elf":                                "no such file",
		save("cut.elf", image.ELF[:1000]):           "not an ELF",
		save("cut.hex", bytes.Join(lines[:9], nil)): "cut short",
		save("sum.hex", bytes.Replace(text, []byte(":10001000"), []byte(":10001001"), 1)): "line 3 has a wrong checksum",
		save("options.hex", append([]byte(":020000041FFFDC\n:01F80000CC3B\n"), text...)):  "option bytes",
		save("elf.bin", image.ELF): "vector table",
		save("empty.bin", nil):     "empty",
	} {
		if _, err := LoadImage(name, Target{}); !errors.Is(err, errs.ErrInput) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", filepath.Base(name), err, want)
		}
	}
}

// The vectors were exchanged between ChipWhisperer's own host encoder and firmware.
func TestHarnessSpeaksStockSimpleSerial(t *testing.T) {
	image := must(compile(t, toolchain(t, "-Os", Target{}), "aes").Link(t.Context(), rewrite.Plan{}))(t)
	s := must(image.boot(t.Context()))(t)
	const ok = "03650102eb00"
	for _, test := range []struct{ send, want string }{
		{"0401011001010101010101010101010101010102e900", "14721066e94bd4ef8a2c3b884cfa59ca342b2eb300" + ok},
		{"150102102b7e151628aed2a6abf7158809cf4f3c2400", ok},
		{"150101103243f6a8885a308d313198a2e03707346200", "1472103925841d02dc09fbdc118597196a0b324000" + ok},
		{"14010110111111111111111111111111111111580100", "14721046cf3cf694a745fd35aeb3b2942a1cb11a00" + ok},
		{"04010320100102030405060708090a0b0c0d0e0f11112233445566778899aabbccddeeff6f00", "14721069c4e0d86a7b0430d8cdb78070b4c55aaf00" + ok},
		{"027601027900", "057201034e00" + ok},
		{"090101043243f6a8cf00", "056501049200"},
		{"150101103243f6a8885a308d313198a2e03707346300", "056501027100"},
		{"027101026b00", "05650101a600"},
		{"00", "05650105df00"},
		{"1501011000", "05650105df00"},
		{strings.Repeat("01", 300) + "00", "056501049200"},
	} {
		s.Chip().Send(must(hex.DecodeString(test.send))(t))
		if err := s.Chip().Run(1_000_000); err != nil {
			t.Fatal(err)
		}
		if got := hex.EncodeToString(s.Chip().Output()); got != test.want {
			t.Errorf("sent %s\n got %s\nwant %s", test.send, got, test.want)
		}
	}
}
