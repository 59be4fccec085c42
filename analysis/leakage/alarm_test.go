package leakage

import (
	"path/filepath"
	"testing"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/internal/testenv"
)

// With made-up inputs a real recording leaks nothing, and keeps its real noise.
func TestFalseAlarmsOnRealNoise(t *testing.T) {
	testenv.Slow(t)
	const runs, alpha = 100, 0.05
	var tuples []stats.Tuple
	for i := range 1000 {
		tuples = append(tuples, stats.Tuple{i % 192, (i/192 + 7*i) % 192, 11 * i % 191}[i%2:])
	}
	for _, path := range []string{"stm32f3-tinyaes-350/pooled", "stm32f1-em-picoscope/Traces"} {
		file, err := tracefile.Open(testenv.Shared(t, filepath.Join("traces", path)), tracefile.Options{})
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		var b, narrow capture.Batch
		if err := file.Read(0, file.Len(), &b); err != nil {
			t.Fatal(err)
		}
		b.HasPlaintext, b.HasKey, b.HasGroup = true, true, true
		r, q, alarms := capture.Seed(1).Rand(), Query{Bytes: []int{0, 1}, Model: stats.Weight, Alpha: alpha}, map[string]int{}
		count := func(name string, detected bool) {
			if detected {
				alarms[name]++
			}
		}
		for range runs {
			for i := range b.Len() {
				b.Plaintext.Row(i)[0], b.Plaintext.Row(i)[1] = byte(r.Uint32()), byte(r.Uint32())
				b.Flags[i] = capture.Fixed * capture.Flags(r.IntN(2))
			}
			snr, err := SNR(t.Context(), &b, q, stats.BySize)
			if err != nil {
				t.Fatal(err)
			}
			ttest, err := TTest(t.Context(), &b, q, 1, 2, 3, 4)
			if err == nil {
				err = capture.Crop(&b, 1000, 1192).Read(0, b.Len(), &narrow)
			}
			if err != nil {
				t.Fatal(err)
			}
			pairs, err := Pairs(t.Context(), &narrow, q, 0)
			if err != nil {
				t.Fatal(err)
			}
			live := NewLiveTTest(narrow.Layout, TTestOptions{Order: 1, Tuples: tuples}, Budget{})
			live.Add(&narrow)
			products := live.Read(alpha)
			peak, _ := stats.Peak(products.Tuples.T())
			count("tuples", peak > products.Threshold)
			count("snr", snr.Detected)
			count("ttest", ttest.Detected)
			count("pairs", pairs.Detected)
		}
		t.Logf("%s: false alarms in %d runs at %v: %v", path, runs, alpha, alarms)
		for name, n := range alarms {
			if n > 12 { // 5 are allowed on average, and more than 12 come once in 700 times
				t.Errorf("%s: %d false alarms from %s", path, n, name)
			}
		}
	}
}
