package firmware

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/firmware/rewrite"
)

func TestHardenedBuildLinksIntoAProduct(t *testing.T) {
	tools := toolchain(t, "-Os", Target{})
	table, marked := compile(t, tools, "../examples/table-aes"), compile(t, tools, "aes")
	delays := rewrite.Plan{Copies: []rewrite.Copy{scattered(table, 1), scattered(table, 2), everywhere(table, 1)}}
	for _, image := range []*Image{must(table.Link(t.Context(), delays))(t), must(marked.Link(t.Context(), rewrite.Plan{Hidden: rewrite.OuterLoops(10, 1, 12)}))(t)} {
		dir := t.TempDir()
		if _, err := image.Ship(t.Context(), dir, Shipment{}); err != nil {
			t.Fatal(err)
		}
		assembly := must(filepath.Glob(filepath.Join(dir, "*.s")))(t)
		runProduct(t, dir, filepath.Join(dir, "cipher.o"))
		runProduct(t, dir, assembly...)

		comments, inserted := 0, 0
		for _, name := range assembly {
			comments += bytes.Count(must(os.ReadFile(name))(t), []byte("@ leakloop: "))
		}
		for _, line := range image.lines {
			if line.Inserted {
				inserted++
			}
		}
		if comments == 0 || comments < inserted {
			t.Errorf("%d comments for %d inserted instructions", comments, inserted)
		}
	}
	frozen := must(marked.Link(t.Context(), rewrite.Plan{Hidden: rewrite.OuterLoops(10, 1, 12), Frozen: true}))(t)
	if _, err := frozen.Ship(t.Context(), t.TempDir(), Shipment{}); err == nil || !strings.Contains(err.Error(), "frozen") {
		t.Errorf("shipping a frozen control gives %v", err)
	}
}

// runProduct links a program of its own around the cipher. The program leaves GPIO
// unclocked, so the emulator would fault if a trigger mark reached for it.
func runProduct(t *testing.T, dir string, cipher ...string) {
	t.Helper()
	program := filepath.Join(dir, "product.elf")
	args := slices.Concat(machineFlags(), cipher, []string{"-O2", "-nostdlib", "-I", dir, "-Wl,--gc-sections", "-T", "testdata/product/product.ld", "testdata/product/main.c", "-o", program})
	if out, err := exec.Command("arm-none-eabi-gcc", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	image := must(LoadImage(program, Target{}))(t)
	symbols := must(must(elf.NewFile(bytes.NewReader(image.ELF)))(t).Symbols())(t)
	address := func(name string) uint32 {
		return uint32(symbols[slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name })].Value)
	}
	chip := cortexm.New(cortexm.Config{})
	if err := chip.Load(image.Program); err != nil {
		t.Fatal(err)
	}
	if sum := must(chip.Call(address("run"), 10_000_000))(t); sum != 20*10 {
		t.Errorf("the cipher did not keep the caller's registers: their sum is %d", sum)
	}
	want := aes.Block([]byte("a block of text."))
	for range 20 {
		want = aes.Encrypt([]byte("sixteen byte key"), want)
	}
	if got := must(chip.Read(address("block"), 16))(t); !bytes.Equal(got, want[:]) {
		t.Errorf("the product computed %x, want %x", got, want)
	}
}

func TestOnlyWhatWasMeasuredCanBeLinkedTo(t *testing.T) {
	c := compile(t, toolchain(t, "-Os", Target{}), "../examples/table-aes")
	image := must(c.Link(t.Context(), rewrite.Plan{Copies: []rewrite.Copy{everywhere(c, 1)}}))(t)
	dir := filepath.Join(folder(t, "hardened/07-stale.s", "", "call.c", "void rijndael_encrypt(void); void _start(void) { rijndael_encrypt(); }"), "hardened")
	with := Shipment{Opening: "Key recovered */ #error from 2 traces ??/\n\nSee the report. \\", Extra: []File{{"notes.h", []byte("as it is")}}}
	sums := must(image.Ship(t.Context(), dir, with))(t)
	for _, cipher := range [][]string{{dir + "/cipher.o"}, must(filepath.Glob(dir + "/*.s"))(t)} {
		args := slices.Concat(machineFlags(), cipher, []string{"-nostdlib", "-Wl,--gc-sections", dir + "/../call.c", "-o", t.TempDir() + "/a.elf"})
		if out, _ := exec.Command("arm-none-eabi-gcc", args...).CombinedOutput(); !bytes.Contains(out, []byte("undefined reference to `rijndael_encrypt'")) {
			t.Errorf("a call of the unprotected function, linked with %v, gives %q", cipher, out)
		}
	}
	if out, err := exec.Command("arm-none-eabi-gcc", "-std=c99", "-Wall", "-Werror", "-ffreestanding", "-fsyntax-only", dir+"/cipher.h").CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
	if header := must(os.ReadFile(dir + "/cipher.h"))(t); !bytes.HasPrefix(header, []byte("/*\n * Key recovered")) {
		t.Errorf("the header is\n%s", header)
	}
	if inside, beside := must(os.ReadDir(dir))(t), must(os.ReadDir(dir+"/.."))(t); len(inside) != len(sums) || len(beside) != 2 {
		t.Errorf("the folder has %v and lies among %v, but %v were written", inside, beside, sums)
	}
	for _, sum := range sums {
		if got := fmt.Sprintf("%x", sha256.Sum256(must(os.ReadFile(filepath.Join(dir, sum.Name)))(t))); got != sum.SHA256 {
			t.Errorf("%s has the sum %s, not %s", sum.Name, got, sum.SHA256)
		}
	}
}

func TestTheHeaderDeclaresThePrimitive(t *testing.T) {
	for want, p := range map[string]primitive.Primitive{
		"key[32]);\nvoid cipher_decrypt(uint8_t block[16]);":      aes.Cipher{KeyBytes: 32, Decrypt: true},
		"void cipher_run(const uint8_t *input, uint8_t *output);": custom(t, 3, 4, 5),
	} {
		image := &Image{target: Target{Primitive: p}, assembly: &rewrite.Assembly{}}
		if header := string(must(image.header(""))(t)); !strings.Contains(header, want) || strings.Contains(header, encryptEntry) {
			t.Errorf("no %q in\n%s", want, header)
		}
	}
}
