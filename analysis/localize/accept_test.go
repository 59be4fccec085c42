package localize

import (
	"math"
	"os"
	"runtime"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/analysis/synth"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/internal/testenv"
)

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func TestAveragePrecisionAtFullSize(t *testing.T) {
	testenv.Slow(t)
	masked := func(samples int) func(*synth.Settings) {
		return func(s *synth.Settings) {
			s.Traces, s.Samples, s.Points, s.Masked = 100_000, samples, synth.Spread(4, samples), true
		}
	}
	for _, c := range []struct {
		name   string
		change func(*synth.Settings)
		least  float64
		// needsStart says that the game alone never learns the leak.
		needsStart bool
	}{
		{"default", func(*synth.Settings) {}, 0.98, false},
		{"16 points", func(s *synth.Settings) { s.Points = synth.Spread(16, 128) }, 0.98, false},
		{"64 points", func(s *synth.Settings) { s.Points = synth.Spread(64, 128) }, 0.98, false},
		{"desynchronized", func(s *synth.Settings) { s.Desync = 8 }, 0.98, false},
		{"masked", masked(128), 0.98, false},
		{"masked in 1024", masked(1024), 0.9, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			var started, unstarted []float64
			for seed := range 10 {
				set := generate(t, seed, c.change)
				b := readAll(t, set)
				precision := func(noStart bool) float64 {
					return AveragePrecision(locate(t, b, sboxLabels(1),
						Options{Seed: capture.Seed(seed), NoStart: noStart})[0].Mask, set.Truth())
				}
				started, unstarted = append(started, precision(false)), append(unstarted, precision(true))
			}
			t.Logf("median %.3f, lowest %.3f; with no start %.3f and %.3f", median(started), slices.Min(started),
				median(unstarted), slices.Min(unstarted))
			if median(started) < c.least {
				t.Errorf("want a median of %g", c.least)
			}
			if alone := median(unstarted); c.needsStart && alone > 0.1 || !c.needsStart && alone < c.least {
				t.Error("that is not the published precision without a start")
			}
		})
	}
}

// falseAlarms counts detections in leak-free sets: white, correlated, drifting, and both with shifts.
func falseAlarms(t *testing.T, sets, traces, samples, steps int) (alarms int) {
	for seed := range sets {
		set := generate(t, seed, func(s *synth.Settings) {
			s.Traces, s.Samples, s.Points = traces>>(seed/4%3), samples, nil
			s.Correlation, s.Drift, s.Desync = 0.9*float64(seed&1), 1.5*float64(seed&2), 4*(seed%4/3)
		})
		if locate(t, readAll(t, set), sboxLabels(1), Options{Seed: capture.Seed(seed), Steps: steps})[0].Detected() {
			alarms++
		}
	}
	t.Logf("%d of %d leak-free sets detected", alarms, sets)
	return alarms
}

func TestFalseAlarmsAreRare(t *testing.T) {
	if falseAlarms(t, 200, 400, 24, 5) > 5 {
		t.Error("want 5 at most")
	}
}

func TestFalseAlarmsAtFullSize(t *testing.T) {
	testenv.Slow(t)
	if falseAlarms(t, 200, 4000, 1200, 0) > 5 {
		t.Error("want 5 at most")
	}
	// The stated rate gives 20 on average, and more than 35 once in a thousand.
	if falseAlarms(t, 4000, 400, 24, 5) > 35 {
		t.Errorf("the rate is above %g", FalseAlarm)
	}
}

func correlation(b *capture.Batch, label stats.Label, sample int) float64 {
	var values, weights []float64
	for i := range b.Len() {
		values, weights = append(values, float64(b.Trace(i)[sample])), append(weights, float64(label.Of(b, i)))
	}
	return math.Abs(stat.Correlation(values, weights, nil))
}

func TestRealRecording(t *testing.T) {
	file, err := tracefile.Open(testenv.Shared(t, "traces/stm32f3-tinyaes-350/pooled"), tracefile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	seeds, labels := 1, sboxLabels(16)
	if os.Getenv("LEAKLOOP_SLOW") != "" {
		seeds = 5
	}
	var detected, strong, peaked, shuffled []float64
	count := func(results []Result, holds func(label stats.Label, r Result) bool) (n float64) {
		for l, r := range results {
			if holds(labels[l], r) {
				n++
			}
		}
		return n
	}
	found := func(_ stats.Label, r Result) bool { return r.Detected() }
	for seed := range capture.Seed(seeds) {
		b, options := readAll(t, file), Options{Seed: seed, NoStart: true}
		results := locate(t, b, labels, options)
		detected = append(detected, count(results, found))
		strong = append(strong, count(results, func(label stats.Label, r Result) bool {
			return r.Detected() && correlation(b, label, r.Leaks[0].Sample) > 0.6
		}))
		peaked = append(peaked, count(results, func(label stats.Label, r Result) bool {
			return correlation(b, label, ranking(r.Mask)[0]) > 0.6
		}))
		seed.Rand().Shuffle(b.Len(), func(i, j int) {
			kept := b.Plaintext.Block(i)
			b.Plaintext.Set(i, b.Plaintext.Row(j))
			b.Plaintext.Set(j, kept[:])
		})
		shuffled = append(shuffled, count(locate(t, b, labels, options), found))
	}
	t.Logf("bytes by seed: detected %v; correlation over 0.6 at the first leak %v, "+
		"at the mask's peak %v; detected when shuffled %v", detected, strong, peaked, shuffled)
	if median(detected) < 16 || median(strong) < 14 || slices.Max(shuffled) > 3 {
		t.Error("want 16 detected, 14 first leaks over 0.6, and 3 at most when shuffled")
	}
}

// This recording has narrow leaks, and over-range spikes in every trace.
func TestRealElectromagneticRecording(t *testing.T) {
	testenv.Slow(t)
	dir := testenv.Shared(t, "traces/stm32f1-em-picoscope")
	file, err := tracefile.Open(dir+"/Traces", tracefile.Options{Plaintexts: dir + "/pText.txt", KeyBytes: []byte{
		0x17, 0x9e, 0x48, 0x16, 0x28, 0xae, 0xd2, 0xa6, 0xab, 0xf7, 0x15, 0x88, 0x09, 0xcf, 0x4f, 0x3c,
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	detected := 0
	for _, r := range locate(t, file, sboxLabels(16), Options{}) {
		if r.Detected() {
			detected++
		}
	}
	if t.Logf("%d bytes detected", detected); detected < 12 {
		t.Error("want 12 at least")
	}
}

// A leak too faint for the traces that fit in memory must still be found in all of them.
func TestMillionsOfTraces(t *testing.T) {
	testenv.Slow(t)
	var heap [2]uint64
	for i, traces := range []int{400_000, 4_000_000} {
		set := generate(t, 1, func(s *synth.Settings) { s.Traces, s.Alpha = traces, []float64{5e-5} })
		r := locate(t, set, sboxLabels(1), Options{Observe: func(int, int, []float64) {
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			heap[i] = max(heap[i], memory.HeapAlloc)
		}})[0]
		t.Logf("%d traces: %d MB live, leaks %+v", traces, heap[i]>>20, r.Leaks)
		if i == 1 && (!slices.Equal(listed(r), set.Truth()) || heap[1] > heap[0]+heap[0]/20) {
			t.Error("want the leak, in no more memory")
		}
	}
}
