package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/internal/testenv"
)

const ascadKey = "2b7e151628aed2a6abf7158809cf4f3c"

// ascadFile is masked: sample 3 leaks masks[5], and sample 8 the third S-box output under that mask.
func ascadFile(t *testing.T) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "ascad.h5")
	testenv.Python(t, `
import sys, h5py, numpy as np
def times(a, b):
    return 0 if b == 0 else (a if b & 1 else 0) ^ times((a << 1) ^ (0x11b if a & 0x80 else 0), b >> 1)
power = [1]
while len(power) < 255:
    power.append(times(power[-1], 3))
inverse = [0] + [power[-power.index(x)] for x in range(1, 256)]
sbox = np.array([(x ^ x << 1 ^ x << 2 ^ x << 3 ^ x << 4) for x in inverse])
sbox = ((sbox ^ sbox >> 8) & 255 ^ 0x63).astype('u1')
r, weight = np.random.default_rng(1), lambda x: np.unpackbits(x[:, None], axis=1).sum(1)
with h5py.File(sys.argv[1], 'w') as f:
    for name, n in ('Profiling_traces', 600), ('Attack_traces', 400):
        m = np.zeros(n, [('plaintext', 'u1', (16,)), ('key', 'u1', (16,)), ('masks', 'u1', (16,)), ('desync', 'u4', (1,))])
        m['plaintext'], m['masks'], m['key'] = r.integers(0, 256, (n, 16)), r.integers(0, 256, (n, 16)), list(bytes.fromhex(sys.argv[2]))
        label, t = sbox[m['plaintext'][:, 2] ^ m['key'][:, 2]], r.normal(0, 2, (n, 12))
        t[:, 3] += 4 * weight(m['masks'][:, 5])
        t[:, 8] += 4 * weight(label ^ m['masks'][:, 5])
        f[name + '/traces'], f[name + '/labels'], f[name + '/metadata'] = t.astype('i1'), label, m`, path, ascadKey)
	return path
}

// onSet runs a command, wants its exit status, and returns all that it printed.
func onSet(t *testing.T, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	if got := execute(t.Context(), args, &out, &errs); got != status {
		t.Fatalf("%v: status %d, want %d\n%s", args, got, status, &errs)
	}
	return out.String(), errs.String()
}

func jsonOnSet[T any](t *testing.T, args ...string) (value T) {
	t.Helper()
	out, _ := onSet(t, 0, append(args, "--json")...)
	if err := json.Unmarshal([]byte(out), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestSetCommandsOnAnASCADFile(t *testing.T) {
	path, dir := ascadFile(t), t.TempDir()

	t.Run("masks as labels", func(t *testing.T) {
		for _, c := range []struct {
			label, position string
			sample          int
		}{{"masks[5]", "0", 3}, {"masks", "5", 3}, {"sbox^masks[5]", "2", 8}, {"masks[4]", "0", -1}, {"labels", "0", -1}, {"", "2", -1}} {
			r := jsonOnSet[leakage.SNRResult](t, "analyze", "snr", path, "--byte", c.position, "--label", c.label, "--group", "profiling")
			if r.Traces != 600 || r.Detected != (c.sample >= 0) || r.Detected && r.Results[0].Sample != c.sample {
				t.Errorf("--label %s: %+v", c.label, r)
			}
		}
		for _, label := range []string{"masks[16]", "absent", "masks["} {
			onSet(t, 2, "analyze", "snr", path, "--label", label)
		}
	})

	t.Run("info", func(t *testing.T) {
		info := jsonOnSet[setInfo](t, "info", path, "--samples", "2:9")
		if info.Traces != 400 || info.Samples != 7 || info.Key != tracefile.Constant || len(info.Others) != 3 {
			t.Errorf("got %+v", info.Description)
		}
		for _, a := range info.Analyses {
			if lacking := slices.Contains([]string{"analyze ttest", "analyze cpa --round last"}, a.Command); lacking != (len(a.Lacks) > 0) {
				t.Errorf("%s lacks %v", a.Command, a.Lacks)
			}
		}
	})

	t.Run("no key is printed", func(t *testing.T) {
		for flags, status := range map[string]int{
			"": 0, "--json": 0, "--key " + ascadKey: 0, "--key " + ascadKey[1:]: 2, "--keys " + ascadKey: 2, "--key=": 2,
		} {
			out, errs := onSet(t, status, append([]string{"info", path}, strings.Fields(flags)...)...)
			if strings.Contains(strings.ToLower(out+errs), ascadKey[2:10]) {
				t.Errorf("%s printed the key:\n%s%s", flags, out, errs)
			}
		}
	})

	t.Run("convert and verify", func(t *testing.T) {
		copied, set := filepath.Join(dir, "copy.h5"), filepath.Join(dir, "set")
		if done := jsonOnSet[tracefile.Conversion](t, "convert", path, copied); done.Traces != 1000 || len(done.Dropped) > 0 {
			t.Errorf("to HDF5: %+v", done)
		}
		testenv.Python(t, `
import sys, h5py
a, b = map(h5py.File, sys.argv[1:])
for group in a:
    for name in 'traces', 'labels':
        assert a[group][name].dtype == b[group][name].dtype and (a[group][name][:] == b[group][name][:]).all()
    for name in a[group]['metadata'].dtype.names:
        assert (a[group]['metadata'][name] == b[group]['metadata'][name]).all()`, path, copied)
		if out, _ := onSet(t, 0, "convert", path, set); !strings.Contains(out, "the group other than attack") {
			t.Errorf("to a SET: %s", out)
		}
		onSet(t, 2, "convert", path, set)
		onSet(t, 0, "verify", set)
		if err := os.Truncate(filepath.Join(set, "masks.npy"), 500); err != nil {
			t.Fatal(err)
		}
		if out, _ := onSet(t, 1, "verify", set); !strings.Contains(out, "masks.npy: is truncated") {
			t.Errorf("verify printed %s", out)
		}
	})
}

// The quick analyses screen a set while they read it, and must then start again without its faulty traces.
func TestFaultsFoundOnTheWayChangeNoResult(t *testing.T) {
	dir := t.TempDir()
	testenv.Python(t, `
import os, sys, numpy as np
r = np.random.default_rng(1)
x, p, g = r.normal(size=(700, 100)).astype('f4'), r.integers(256, size=(700, 16), dtype='u1'), r.integers(2, size=700)
def save(name, rows, change=lambda x: None):
    os.mkdir(name := f'{sys.argv[1]}/{name}')
    change(y := x[rows])
    for file, a in dict(traces=y, plaintext=p[rows], group=g[rows]).items():
        np.save(f'{name}/{file}.npy', a)
save('sound', np.r_[:699])
save('flat', np.r_[:300, 699, 300:699], lambda y: y[300].fill(1))
save('repeated', np.r_[:699, 40:60])
save('NaN', np.r_[:699], lambda y: y[500].put(77, np.nan))`, dir)
	for _, analysis := range [][]string{{"snr", "--model", "id"}, {"ttest"}} {
		analyse := func(status int, set string) (stdout, stderr string) {
			return onSet(t, status, slices.Concat([]string{"analyze"}, analysis, []string{filepath.Join(dir, set)})...)
		}
		want, _ := analyse(0, "sound")
		for _, fault := range []string{"flat", "repeated"} {
			if got, notes := analyse(0, fault); got != want || strings.Count(notes, " "+fault+" (") != 1 {
				t.Errorf("%s, %s: got\n%s%swant\n%s", analysis[0], fault, notes, got, want)
			}
		}
		if _, message := analyse(2, "NaN"); !strings.Contains(message, "sample 77 of trace 500 is NaN") {
			t.Errorf("%s: %s", analysis[0], message)
		}
	}
}
