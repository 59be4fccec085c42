package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/daemon/campaign"
	"github.com/leakloop/leakloop/internal/testenv"
)

// project has the example's AES among files that must not be built. It compiles only with a define and a header from outside its folder.
func project(t *testing.T) string {
	dir := t.TempDir()
	err := os.CopyFS(filepath.Join(dir, "src"), os.DirFS(filepath.Join(testenv.Root(t), "examples", "table-aes")))
	for name, text := range map[string]string{
		"src/other.c":      "void cipher_encrypt(unsigned char block[16]) {}\n",
		"config/product.h": "#define PRODUCT 1\n",
	} {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(text), 0o600))
	}
	units, _ := filepath.Glob(filepath.Join(dir, "src", "*.c"))
	var commands []string
	for _, unit := range units {
		if filepath.Base(unit) != "other.c" {
			text, readErr := os.ReadFile(unit)
			err = errors.Join(err, readErr, os.WriteFile(unit, append([]byte("#include CONFIG\n"), text...), 0o600))
			commands = append(commands, fmt.Sprintf(`{"directory": %q, "file": %q, "arguments": ["cc", "-O2", "-Iconfig", %q, "-c"]}`,
				dir, unit, `-DCONFIG="product.h"`))
		}
	}
	database := "[" + strings.Join(commands, ",") + "]"
	if err := errors.Join(err, os.WriteFile(filepath.Join(dir, "compile_commands.json"), []byte(database), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
}

// The time that a dry run gives follows from the CPU cycles of the image, which differ with the database's -O2.
func TestServiceBuildsAnUploadAsALocalRunDoes(t *testing.T) {
	s, dir, seen := newService(t), project(t), map[float64]bool{}
	seconds := func(args ...string) float64 {
		return jsonOnSet[campaign.Estimate](t, append([]string{"run", "--dry-run"}, args...)...).BenchSeconds
	}
	for _, sets := range [][]string{
		{"firmware=" + dir + "/src", "build.exclude=other.c", "build.includes=../config", `build.defines=CONFIG="product.h"`},
		{"firmware=" + dir + "/compile_commands.json"},
	} {
		id := s.start(sets...)
		s.run(0, "stop", id)
		uploaded, local := seconds(s.folder(id).SettingsPath()), seconds(append(campaignSets(sets...), s.settings)...)
		if uploaded != local || seen[uploaded] {
			t.Errorf("%q: the upload takes %v s, the local build %v, and others %v", sets, uploaded, local, seen)
		}
		seen[uploaded] = true
	}
	private := writeText(t, "private.h", "#error the text of a private file\n")
	args := campaignSets("firmware="+dir+"/src", "build.exclude=other.c", `build.defines=CONFIG="`+private+`"`)
	if _, errs := s.run(2, append([]string{"start"}, args...)...); !strings.Contains(errs, "private.h") || strings.Contains(errs, "text of a private") {
		t.Errorf("a define that leads out of the upload gave %s", errs)
	}
}

func TestServiceGivesTracesThatNumPyOpens(t *testing.T) {
	const key = "c0ffee00112233445566778899aabbcc"
	s := newService(t)
	id := s.start("cycles=1", "traces=60", "key="+key)
	s.finish(id)
	base, stored := "/api/v1/campaigns/"+id, filepath.Join(s.folder(id).CycleDir(0), "segments", "000000")
	if got := s.get(base + "/files"); got != `{"hardened":false,"traces":[["attack","profiling"]]}`+"\n" {
		t.Errorf("on offer: %s", got)
	}
	plain, keyed := s.get(base+"/cycles/0/traces"), s.get(base+"/cycles/0/traces?key=true")
	if start := "\xc0\xff\xee\x00\x11"; strings.Contains(plain, start) || strings.Contains(plain, key) || !strings.Contains(keyed, start) {
		t.Error("the key is there unasked, or not when asked for")
	}
	got := testenv.Python(t, `
import sys, numpy as np
plain, keyed = np.load(sys.argv[1]), np.load(sys.argv[2])
same = all((plain[name] == np.load(f"{sys.argv[3]}/{name}.npy")).all() for name in ["traces", "plaintext", "ciphertext"])
print(len(plain["traces"]), same, "key" in plain, keyed["key"][59].tobytes().hex())`, writeText(t, "a.npz", plain), writeText(t, "b.npz", keyed), stored)
	if strings.TrimSpace(got) != "60 True False "+key {
		t.Errorf("NumPy says %s", got)
	}

	file, err := os.OpenFile(filepath.Join(stored, "traces.npy"), os.O_WRONLY, 0)
	s.check(err)
	_, err = file.WriteAt([]byte("damage"), 100_000)
	s.check(errors.Join(err, file.Close()))
	for _, query := range []string{"", "?set=tvla", "?set=..", "?key=maybe"} {
		response, err := s.request(base + "/cycles/0/traces" + query)
		if err == nil {
			_, err = io.Copy(io.Discard, response.Body)
			response.Body.Close()
		}
		if err == nil && response.StatusCode == http.StatusOK {
			t.Errorf("traces%s came as if whole", query)
		}
	}
}
