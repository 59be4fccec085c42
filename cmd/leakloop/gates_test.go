package main

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gofrs/flock"

	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

// runArgs returns the command line of a small seeded campaign. Names without a section are the campaign's.
func runArgs(dir, sets string) []string {
	args := []string{"run", "--json", "--out", dir}
	for set := range strings.FieldsSeq("seed=1 cycles=1 traces=100 locate=snr attackers=cpa pool=4 verdict.fixed_inputs=1 " + sets) {
		if !strings.HasPrefix(set, "bench.") {
			set = "campaign." + set
		}
		args = append(args, "--set", set)
	}
	return args
}

// campaignEnds runs a campaign in a new folder, and wants an exit status.
func campaignEnds(t *testing.T, status int, sets string) (*result.Summary, result.Folder) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "out")
	out, _ := onSet(t, status, runArgs(dir, sets)...)
	s := new(result.Summary)
	if err := json.Unmarshal([]byte(out), s); err != nil {
		t.Fatal(err)
	}
	return s, result.Folder(dir)
}

// editedAES returns a folder with the built-in cipher, some text in it replaced.
func editedAES(t *testing.T, replacements ...string) string {
	t.Helper()
	source, err := os.ReadFile(filepath.Join(testenv.Root(t), "firmware", "src", "aes", "aes.c"))
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Dir(writeText(t, "cipher.c", strings.NewReplacer(replacements...).Replace(string(source))))
}

func TestAScrubbedImageFailsTheGateThatItsSourcesFail(t *testing.T) {
	t.Parallel()
	_, scrubbed := campaignEnds(t, 0, "firmware=aes-masked defence=scrub cycles=2 traces=20 locate=ttest ttest_traces=800 verdict.traces=0")
	check := func(t *testing.T, image string) {
		s, _ := campaignEnds(t, 3, "traces=20 ttest_traces=0 verdict.traces=300 verdict.profiling_traces=600 "+
			"require.min_traces_to_disclosure=1000 firmware="+image)
		if v := s.Verdict; v.Outcome != result.Broken || v.Best.Attacked > 300 {
			t.Errorf("%s, %+v", v.Outcome, v.Best)
		}
	}
	check(t, filepath.Join(scrubbed.HardenedDir(), "firmware.elf"))
	t.Run("before scrubbing", func(t *testing.T) {
		testenv.Slow(t)
		check(t, scrubbed.ImagePath(0))
	})
}

func TestDelaysDoNotPassForAClearTTestAndTheHeaderSaysSo(t *testing.T) {
	t.Parallel()
	table := filepath.Join(testenv.Root(t), "examples", "table-aes")
	_, delayed := campaignEnds(t, 0, "defence=delay cycles=2 pool=16 traces=200 ttest_traces=0 firmware="+table)
	header, err := os.ReadFile(filepath.Join(delayed.HardenedDir(), "cipher.h"))
	if err != nil || !strings.HasPrefix(strings.TrimLeft(string(header), "/* \n"), "Key recovered") {
		t.Errorf("%v: the header opens with %.80q", err, header)
	}
	s, _ := campaignEnds(t, 3, "traces=200 ttest_traces=0 verdict.ttest_traces=1000 require.tvla_clean=true firmware="+
		filepath.Join(delayed.HardenedDir(), "firmware.elf"))
	if !slices.Contains(s.Verdict.FirstOrder, result.ByTTest) || !slices.Contains(s.Verdict.FirstOrder, result.ByAttack) {
		t.Errorf("first-order evidence: %v", s.Verdict.FirstOrder)
	}

	onSet(t, 0, "verify", string(delayed))
	if err := os.WriteFile(filepath.Join(delayed.HardenedDir(), "cipher.o"), []byte("other"), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, _ := onSet(t, 1, "verify", string(delayed)); !strings.Contains(out, "cipher.o") {
		t.Error(out)
	}
}

func TestALeakBesideTheCiphertextIsNotExcused(t *testing.T) {
	t.Parallel()
	s, _ := campaignEnds(t, 3, "window=call traces=20 ttest_traces=0 verdict.ttest_traces=1000 require.tvla_clean=true firmware="+
		testenv.Shared(t, "cases/firmware/unmasked-fault-check"))
	if !slices.Contains(s.Verdict.FirstOrder, result.ByTTest) {
		t.Errorf("first-order evidence: %v", s.Verdict.FirstOrder)
	}
}

func TestFirmwareThatIsSometimesWrongFailsTheCampaign(t *testing.T) {
	t.Parallel()
	wrongAt := func(call string) string {
		return editedAES(t, "void cipher_encrypt(", "static void sound(",
			"#include <leakloop.h>", "#include <leakloop.h>\nstatic void sound(uint8_t block[16]);\n"+
				"void cipher_encrypt(uint8_t block[16]) { static unsigned n; sound(block); block[3] ^= ++n % "+call+" == 0; }")
	}
	// The first is found before anything is flashed, and the second only on the bench.
	for call, status := range map[string]int{"1000": 2, "9000": 1} {
		dir := filepath.Join(t.TempDir(), "out")
		_, stderr := onSet(t, status, runArgs(dir, "traces=10000 ttest_traces=0 firmware="+wrongAt(call))...)
		if _, err := os.Stat(filepath.Join(dir, "hardened")); err == nil || !strings.Contains(stderr, "firmware") || !strings.Contains(stderr, "expected") {
			t.Errorf("every %sth: %v, %s", call, err, stderr)
		}
	}
}

func TestManyRejectedTracesStandInTheVerdict(t *testing.T) {
	t.Parallel()
	s, _ := campaignEnds(t, 0, "ttest_traces=0 bench.sim.faults.missed_trigger=0.02")
	if !strings.Contains(strings.Join(s.Verdict.Caveats, " "), "were rejected") {
		t.Errorf("%+v, but %q", s.Verdict.Tally, s.Verdict.Caveats)
	}
}

// pauseAt runs a campaign until a file appears in its folder.
func pauseAt(t *testing.T, dir, file, sets string) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		defer cancel()
		for _, err := os.Stat(filepath.Join(dir, file)); err != nil && ctx.Err() == nil; _, err = os.Stat(filepath.Join(dir, file)) {
			time.Sleep(time.Millisecond)
		}
	}()
	if status := execute(ctx, runArgs(dir, sets), io.Discard, io.Discard); status != 1 {
		t.Fatalf("the campaign ended with %d before it could be paused", status)
	}
}

func TestDamageInAPausedVerdictIsCapturedAgain(t *testing.T) {
	t.Parallel()
	paused := filepath.Join(t.TempDir(), "out")
	pauseAt(t, paused, "verdict/chosen/profiling",
		"defence=delay cycles=2 pool=1 profiling_traces=300 ttest_traces=0 require.min_gain=5")
	for name, damage := range map[string]func([]byte) []byte{
		"zeroed":    func(data []byte) []byte { clear(data[len(data)/8:]); return data },
		"truncated": func(data []byte) []byte { return data[:len(data)/2] },
	} {
		dir := filepath.Join(t.TempDir(), "out")
		if err := os.CopyFS(dir, os.DirFS(paused)); err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(dir, "verdict/chosen/segments/000000/traces.npy")
		data, err := os.ReadFile(path)
		if err != nil || os.WriteFile(path, damage(data), 0o600) != nil {
			t.Fatal(err)
		}
		onSet(t, 2, "analyze", "cpa", filepath.Join(dir, "verdict/chosen"))
		onSet(t, 3, "run", "--out", dir)
		s, err := result.Folder(dir).ReadSummary()
		if err != nil || s.Verdict.Ratio > 2 || !strings.Contains(strings.Join(s.Warnings, " "), "captured again") {
			t.Errorf("%s: %v; a gain of %g; %q", name, err, s.Verdict.Ratio, s.Warnings)
		}
		onSet(t, 0, "verify", dir)
	}
}

func TestTheFewestTracesThatAreLegalRun(t *testing.T) {
	t.Parallel()
	s, _ := campaignEnds(t, 0, "traces=20 attackers=cpa,template")
	if s.Verdict.Outcome == result.Withstood {
		t.Errorf("%q", s.Verdict.Statement)
	}
}

func TestAFolderInUseIsNotEvenRead(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	lock := flock.New(filepath.Join(dir, ".lock"))
	if err := lock.Lock(); err != nil {
		t.Fatal(err)
	}
	defer lock.Close()
	if err := os.WriteFile(filepath.Join(dir, "summary.json"), []byte(`{"format": 99}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, stderr := onSet(t, 1, runArgs(dir, "")...); !strings.Contains(stderr, "another leakloop") {
		t.Error(stderr)
	}
}

func TestACampaignThatWillNotFitTheMemoryIsRefused(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	args := runArgs(filepath.Join(t.TempDir(), "out"), "window_cpu_cycles=1e6 traces=40")
	limited := exec.Command(testenv.Tool(t, "prlimit"), append([]string{"--as=3000000000", self}, args...)...)
	limited.Env = append(os.Environ(), asProgram+"=1")
	if out, _ := limited.CombinedOutput(); limited.ProcessState.ExitCode() != 2 || !strings.Contains(string(out), "GB of memory") {
		t.Errorf("exit status %d: %.500s", limited.ProcessState.ExitCode(), out)
	}
}

func TestCompareTellsAnEditFromARegression(t *testing.T) {
	t.Parallel()
	const sets = "traces=300 ttest_traces=0 verdict.traces=0 firmware="
	_, before := campaignEnds(t, 0, sets+editedAES(t))
	_, moved := campaignEnds(t, 0, sets+editedAES(t, "#include <leakloop.h>", "#include <leakloop.h>\n\n\n")+" seed=2")
	_, worse := campaignEnds(t, 0, sets+editedAES(t, "leakloop_trigger_low();",
		"\nfor (int i = 0; i < 16; i++) { static volatile uint8_t log; log = sbox[block[i] ^ round_keys[0][i]]; (void)log; }\nleakloop_trigger_low();"))
	onSet(t, 0, "compare", string(before), string(moved))
	if out, _ := onSet(t, 3, "compare", string(before), string(worse)); !strings.Contains(out, "static volatile") {
		t.Error(out)
	}
	if out, _ := onSet(t, 0, "compare", "--json", string(worse), string(before)); !strings.Contains(out, `"change": "better"`) {
		t.Error(out)
	}
}
