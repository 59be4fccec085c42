package store

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/testenv"
)

// captured returns traces first to first+n of one endless capture, every seventh of them clipped.
func captured(first, n, samples int) *capture.Batch {
	b := capture.NewBatch(capture.Layout{Samples: samples, Interval: 8e-9, SamplesPerCycle: 4, VoltsPerCode: 1e-5}, n)
	for i := range b.Codes {
		b.Codes[i] = int16((first*samples + i) * 7919)
	}
	for i := range n {
		if (first+i)%7 == 0 {
			b.Flags[i] = capture.Clipped
		}
	}
	job := capture.Job{Scheme: capture.FixedVsRandom | capture.RandomKeys, Seed: 1, Pool: 300}
	_ = job.Label(first, b)
	return b
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantCapture(t *testing.T, dir string, n, samples int) {
	t.Helper()
	set, err := tracefile.Open(dir, tracefile.Options{})
	must(t, err)
	defer set.Close()
	var got capture.Batch
	must(t, set.Read(0, set.Len(), &got))
	if !reflect.DeepEqual(&got, captured(0, n, samples)) {
		t.Fatalf("%s has %d traces that are not the first %d captured", dir, set.Len(), n)
	}
}

func TestResumesAfterTheLastWholeSegment(t *testing.T) {
	cycle := t.TempDir()
	dir := filepath.Join(cycle, "segments")
	o := smallSegments(30)
	w, err := Open(dir, o)
	must(t, err)
	must(t, w.Append(captured(0, 4, 30), capture.Rejected{Link: 3}))
	must(t, w.Append(captured(4, 21, 30), capture.Rejected{}))
	must(t, w.Append(nil, capture.Rejected{Scope: 9})) // lost with the five traces that never land

	w, err = Open(dir, o)
	must(t, err)
	if got := w.Tally(); w.Len() != 20 || got.Captured != 23 || got.Rejected.Link != 3 || got.Clipped != 3 {
		t.Fatalf("resumed at %d with %+v", w.Len(), got)
	}
	if w.Append(captured(20, 1, 31), capture.Rejected{}) == nil {
		t.Error("longer traces were taken")
	}
	must(t, w.Append(captured(20, 10, 30), capture.Rejected{}))
	must(t, w.Append(nil, capture.Rejected{Trigger: 2}))
	must(t, w.Close())
	wantCapture(t, cycle, 30, 30)
	again, err := Open(dir, o)
	must(t, err)
	if again.Tally() != w.Tally() || w.Tally().Captured != 35 {
		t.Errorf("tally %+v, reopened %+v", w.Tally(), again.Tally())
	}
	if names, _ := filepath.Glob(filepath.Join(dir, "0*")); len(names) != 4 {
		t.Errorf("the folder holds %v", names)
	}
}

func smallSegments(samples int) Options {
	return Options{SegmentBytes: 10 * tracefile.TraceBytes(captured(0, 1, samples).Layout)}
}

func wantIntact(t *testing.T, dir string, traces int) {
	t.Helper()
	var f Findings
	must(t, f.Verify(t.Context(), dir))
	if len(f.Problems) > 0 || f.Traces != traces || f.Ciphertexts != traces {
		t.Fatalf("want %d intact traces, found %+v", traces, f)
	}
}

// The child is this test again. It appends for ever, one rejection with each trace.
func TestKilledAtAnyMoment(t *testing.T) {
	const samples = 2000
	if dir := os.Getenv("LEAKLOOP_STORE_CHILD"); dir != "" {
		w, err := Open(dir, smallSegments(samples))
		must(t, err)
		fmt.Println("open")
		for {
			must(t, w.Append(captured(w.Len(), 5, samples), capture.Rejected{Link: 5}))
		}
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	landed := 0
	for kills := 0; kills < 25 || landed == 0; kills++ {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestKilledAtAnyMoment$")
		child.Env = append(os.Environ(), "LEAKLOOP_STORE_CHILD="+dir)
		out, err := child.StdoutPipe()
		must(t, errors.Join(err, child.Start()))
		if line, _ := bufio.NewReader(out).ReadString('\n'); line != "open\n" {
			t.Fatalf("the child said %q", line)
		}
		time.Sleep(time.Duration(random.IntN(1000*(5+kills))) * time.Microsecond)
		must(t, child.Process.Kill())
		_ = child.Wait()
		w, err := Open(dir, Options{})
		must(t, err)
		if tally := w.Tally(); tally.Stored < landed || tally.Rejected.Link != tally.Stored || tally.Captured != 2*tally.Stored {
			t.Fatalf("after %d traces, resumed with %+v", landed, tally)
		}
		landed = w.Len()
	}
	wantCapture(t, dir, landed, samples)
	wantIntact(t, dir, landed)
	if entries, _ := os.ReadDir(dir); len(entries) != landed/10+1 {
		t.Errorf("%d entries for %d traces", len(entries), landed)
	}
}

// fillDisk makes further writes to the open file of that name fail as on a full disk.
func fillDisk(t *testing.T, name string) {
	t.Helper()
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	must(t, err)
	defer full.Close()
	for fd := range 1024 {
		if path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); strings.Contains(path, t.Name()) && filepath.Base(path) == name {
			must(t, syscall.Dup3(int(full.Fd()), fd, syscall.O_CLOEXEC))
			return
		}
	}
	t.Fatalf("%s is not open", name)
}

func TestAFullDiskLosesNothingLanded(t *testing.T) {
	const samples = 20000
	dir := t.TempDir()
	// Samples fail as they are appended, and labels, which are buffered, as their segment lands.
	for i, name := range []string{"traces.npy", "key.npy"} {
		w, err := Open(dir, smallSegments(samples))
		must(t, err)
		must(t, w.Append(captured(w.Len(), 12, samples), capture.Rejected{}))
		fillDisk(t, name)
		err = w.Append(captured(w.Len(), 9, samples), capture.Rejected{Scope: 1})
		landed := 10 * (i + 1)
		if !errors.Is(err, syscall.ENOSPC) || !errors.Is(w.Close(), syscall.ENOSPC) || w.Tally().Captured != landed {
			t.Fatalf("got %v with %+v", err, w.Tally())
		}
		if entries, _ := os.ReadDir(dir); len(entries) != i+2 {
			t.Errorf("the folder holds %v", entries)
		}
		wantCapture(t, dir, landed, samples)
		wantIntact(t, dir, landed)
	}
}

func filled(t *testing.T) (dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "cycle", "segments")
	w, err := Open(dir, smallSegments(30))
	must(t, err)
	must(t, errors.Join(w.Append(captured(0, 35, 30), capture.Rejected{}), w.Close()))
	return dir
}

func TestNumPyAloneReadsSegmentsAndOthersCannot(t *testing.T) {
	dir, want := filled(t), captured(0, 35, 30)
	got := testenv.Python(t, `
import glob, sys, numpy as np
load = lambda name: np.concatenate([np.load(p) for p in sorted(glob.glob(f'{sys.argv[1]}/*/{name}.npy'))])
t = load('traces')
print(t.dtype, t.shape, t[34, 29], load('plaintext')[34, 15], load('copy')[34], load('group').shape, (load('group') == 0).sum(), load('clipped').sum())`, dir)
	fixed := 0
	for _, flags := range want.Flags {
		fixed += int(flags & capture.Fixed / capture.Fixed)
	}
	if line := fmt.Sprintln("int16 (35, 30)", want.Codes[35*30-1], want.Plaintext.Row(34)[15], want.Copy[34], "(35,)", fixed, 5); got != line {
		t.Errorf("got %q, want %q", got, line)
	}
	must(t, filepath.Walk(filepath.Dir(dir), func(path string, info os.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o027 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func edit(t *testing.T, path, old, with string) {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(strings.Replace(string(data), old, with, 1)), 0o600))
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	dir := filled(t)
	edit(t, filepath.Join(dir, "000002", "set.json"), `"format": 1,`, `"format": 2, "traces": "in a new form",`)
	_, writing := Open(dir, Options{})
	for _, err := range []error{writing, readAll(dir), new(Findings).Verify(t.Context(), dir)} {
		if !errors.Is(err, errs.ErrInput) || !strings.Contains(err.Error(), "000002/set.json has format 2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestVerifyNoticesAChangeToAnyByte(t *testing.T) {
	dir := filled(t)
	paths, _ := filepath.Glob(filepath.Join(dir, "000001", "*.npy"))
	for _, path := range paths {
		whole, err := os.ReadFile(path)
		must(t, err)
		for at := len(whole) - 1; at >= 0; at -= 11 {
			changed := slices.Clone(whole)
			changed[at] ^= 2
			must(t, os.WriteFile(path, changed, 0o600))
			var f Findings
			if must(t, f.Verify(t.Context(), dir)); len(f.Problems) != 1 || !strings.Contains(f.Problems[0], path) {
				t.Fatalf("byte %d of %s: %v", at, path, f.Problems)
			}
		}
		must(t, os.WriteFile(path, whole, 0o600))
	}
	if wantIntact(t, dir, 35); len(paths) != 7 {
		t.Errorf("checked %v", paths)
	}
}

func TestVerifyNamesTheDamage(t *testing.T) {
	for cause, damage := range map[string]func(one string) error{
		"000001 is missing":           os.RemoveAll,
		"000001/key.npy is missing":   func(one string) error { return os.Remove(one + "/key.npy") },
		"000001 has no set.json":      func(one string) error { return os.Remove(one + "/set.json") },
		"set.json is damaged":         func(one string) error { return os.Truncate(one+"/set.json", 40) },
		"traces.npy: is truncated":    func(one string) error { return os.Truncate(one+"/traces.npy", 200) },
		`written as segment "000001"`: func(one string) error { return os.CopyFS(one+"/../000004", os.DirFS(one)) },
		"does not add up":             func(one string) error { edit(t, one+"/set.json", `"link": 0`, `"link": 1`); return nil },
		"differ in length, scale":     func(one string) error { edit(t, one+"/set.json", "8e-9", "9e-9"); return nil },
		"1 of its 2 ciphertexts": func(one string) error {
			w, err := Open(filepath.Dir(one), Options{})
			must(t, err)
			b := captured(35, 2, 30)
			b.Ciphertext.Row(1)[3]++
			return errors.Join(w.Append(b, capture.Rejected{}), w.Close())
		},
	} {
		dir := filled(t)
		must(t, damage(filepath.Join(dir, "000001")))
		var f Findings
		if must(t, f.Verify(t.Context(), dir)); len(f.Problems) != 1 || !strings.Contains(f.Problems[0], cause) {
			t.Errorf("want %q, found %q", cause, f.Problems)
		}
	}
}

func TestDropLeavesTheTally(t *testing.T) {
	dir := filled(t)
	must(t, errors.Join(Drop(dir), Drop(dir), Drop(dir+"-absent")))
	tally, err := tracefile.Dropped(dir)
	if entries, _ := os.ReadDir(dir); err != nil || tally.Stored != 35 || len(entries) != 1 {
		t.Errorf("got %+v, %v beside %v", tally, err, entries)
	}
	if _, err := tracefile.Open(filepath.Dir(dir), tracefile.Options{}); err == nil || !strings.Contains(err.Error(), "keep:") {
		t.Errorf("got %v", err)
	}
}
