package align_test

import (
	"math"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/internal/testenv"
)

func readAll(t *testing.T, set capture.Set) *capture.Batch {
	t.Helper()
	b := new(capture.Batch)
	if err := set.Read(0, set.Len(), b); err != nil {
		t.Fatal(err)
	}
	return b
}

func fit(t *testing.T, set capture.Set, want align.Method) *capture.Batch {
	t.Helper()
	a, err := align.Fit(t.Context(), set)
	if err != nil || a.Method() != want {
		t.Fatalf("want %s alignment, got %s (%v)", want, a.Method(), err)
	}
	return readAll(t, a.Apply(set))
}

// found returns the number of key bytes that CPA gets right.
func found(b *capture.Batch) (bytes int) {
	cpa := stats.NewCPA(b.Layout, stats.CPAOptions{})
	cpa.Add(b)
	scores := cpa.Peaks().Scores()
	for i, truth := range b.Key.Block(0) {
		if scores.Rank(i, truth) == 0 {
			bytes++
		}
	}
	return bytes
}

func TestRealJitterFallsOnlyAfterAlignment(t *testing.T) {
	set, err := tracefile.Open(testenv.Shared(t, "traces/stm32f3-jitter/jittertime.cwp"), tracefile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer set.Close()
	static, err := align.Static(t.Context(), set)
	if err != nil {
		t.Fatal(err)
	}
	got := []int{found(readAll(t, set)), found(readAll(t, static)), found(fit(t, set, align.Shift))}
	if !slices.Equal(got, []int{0, 16, 16}) {
		t.Errorf("bytes found plain, after Static and after Fit: %v", got)
	}
}

func TestRealAlignedTracesAreLeftAlone(t *testing.T) {
	set, err := tracefile.Open(testenv.Shared(t, "traces/stm32f3-tinyaes-350/pooled"), tracefile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer set.Close()
	fit(t, set, align.None)
}

// Cycles from elsewhere in the recording are spliced into each real trace, at random, every 25 cycles.
func TestRealTracesWithSplicedDelays(t *testing.T) {
	set, err := tracefile.Open(testenv.Shared(t, "traces/stm32f3-tinyaes-350/pooled"), tracefile.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer set.Close()
	b, r := readAll(t, capture.Crop(set, 0, 2400)), capture.Seed(4).Rand()
	for i := range b.Len() {
		var delayed []int16
		for part := range slices.Chunk(b.Trace(i), 100) {
			delayed = append(delayed, part...)
			for range r.IntN(3) {
				delayed = append(delayed, b.Trace(i)[4*r.IntN(200):][:4]...)
			}
		}
		copy(b.Trace(i), delayed)
	}
	if before, after := found(b.Slice(0, 60)), found(fit(t, b, align.Elastic).Slice(0, 60)); before > 2 || after != 16 {
		t.Errorf("60 traces give %d bytes, and %d after alignment", before, after)
	}
}

// program runs 400 cycles of six kinds of instruction, with up to most random ones before every
// 13th. Cycle 333 leaks the first plaintext byte's value. Traces start up to late samples late.
func program(step float64, most, late int) *capture.Batch {
	const cycles, kinds = 400, 6
	r := capture.Seed(1).Rand()
	code := make([]int, 2*cycles)
	for i := range code {
		code[i] = r.IntN(kinds)
	}
	b := capture.NewBatch(capture.Layout{Samples: int(500 * step), SamplesPerCycle: step, HasPlaintext: true}, 120)
	for i := range b.Len() {
		b.Plaintext.Row(i)[0] = byte(r.IntN(9))
		var power []float64
		for cycle, kind := range code {
			if cycle%13 == 5 {
				for range r.IntN(most + 1) {
					power = append(power, 40*float64(r.IntN(kinds))+6*r.NormFloat64())
				}
			}
			data := 6 * r.NormFloat64()
			if cycle == 333 {
				data = 3 * (float64(b.Plaintext.Row(i)[0]) - 4)
			}
			power = append(power, 40*float64(kind)+data)
		}
		level, wait := 0.0, r.IntN(late+1)
		for t := range b.Trace(i) {
			level *= 0.6
			if at := float64(t-wait) / step; at >= 0 {
				level += power[int(at)] * (1 + math.Sin(2*math.Pi*at))
			}
			b.Trace(i)[t] = int16(level + 2*r.NormFloat64())
		}
	}
	return b
}

// peak returns the best correlation of a sample with the first plaintext byte.
func peak(b *capture.Batch) (best float64) {
	for t := range b.Samples {
		var x, y, xx, yy, xy float64
		for i := range b.Len() {
			u, v := float64(b.Trace(i)[t]), float64(b.Plaintext.Row(i)[0])
			x, y, xx, yy, xy = x+u, y+v, xx+u*u, yy+v*v, xy+u*v
		}
		n := float64(b.Len())
		if r := math.Abs(xy-x*y/n) / math.Sqrt((xx-x*x/n)*(yy-y*y/n)); r > best {
			best = r
		}
	}
	return best
}

func TestElasticAlignmentRemovesDelays(t *testing.T) {
	for name, c := range map[string]struct {
		step      float64
		most      int
		hideClock bool
	}{
		"short delays":  {4, 2, false},
		"long delays":   {4, 5, false},
		"unknown clock": {4, 2, true},
		"slow clock":    {12, 2, false},
		"free clock":    {15.625, 2, false},
	} {
		b := program(c.step, c.most, 0)
		if c.hideClock {
			b.SamplesPerCycle = 0
		}
		before, after, ideal := peak(b), peak(fit(t, b, align.Elastic)), peak(program(c.step, 0, 0))
		t.Logf("%s: correlation %.2f, aligned %.2f, without delays %.2f", name, before, after, ideal)
		if before > 0.45 || after < 0.8*ideal {
			t.Errorf("%s: the leak did not come back", name)
		}
	}
}

func TestStaticAlignmentRemovesALateStart(t *testing.T) {
	if got, ideal := peak(fit(t, program(4, 0, 301), align.Shift)), peak(program(4, 0, 0)); got < 0.95*ideal {
		t.Errorf("correlation %.2f, and %.2f without jitter", got, ideal)
	}
}

func TestNoiseAndTinySetsAreLeftAlone(t *testing.T) {
	r := capture.Seed(2).Rand()
	for _, shape := range [][3]int{{100, 700, 50}, {100, 700, 1}, {20, 3, 50}, {1, 700, 50}, {3, 700, 50}, {0, 9, 1}} {
		b := capture.NewBatch(capture.Layout{Samples: shape[1]}, shape[0])
		for i := range b.Codes {
			b.Codes[i] = int16(r.IntN(shape[2]))
		}
		fit(t, b, align.None)
		if same, err := align.Static(t.Context(), b); err != nil || same != capture.Set(b) {
			t.Errorf("%v: Static moved the traces (%v)", shape, err)
		}
	}
}

// One trace hardly shows its instructions, but there are only 12 copies.
func TestNoisyTracesAreAlignedByFamily(t *testing.T) {
	const copies, n = 12, 480
	clean, r := program(4, 2, 0), capture.Seed(3).Rand()
	b := capture.NewBatch(clean.Layout, n)
	for i := range n {
		for s, v := range clean.Trace(i % copies) {
			b.Trace(i)[s] = v + int16(150*r.NormFloat64())
		}
	}
	// Misaligned traces differ by their instructions as well as by noise.
	spread := func(b *capture.Batch) float64 {
		var squares float64
		for i := 1; i < n; i++ {
			for s := range 1600 {
				squares += math.Pow(float64(b.Trace(i)[s]-b.Trace(i - 1)[s]), 2)
			}
		}
		return squares/(2*1600*(n-1)) - 150*150
	}
	if before, after := spread(b), spread(fit(t, b, align.Elastic)); after > before/4 {
		t.Errorf("variance beyond the noise: %.0f, and %.0f after alignment", before, after)
	}
}

// Many clean traces of a few copies are aligned by recognizing the copy. One that was never seen must still be aligned.
func TestACopyThatComesLateIsAlignedToo(t *testing.T) {
	copies, r := program(4, 2, 0), capture.Seed(2).Rand()
	b := capture.NewBatch(copies.Layout, 1400)
	for i := range b.Len() {
		which := r.IntN(24)
		if i >= 1300 {
			which = 24 + i%96
		}
		b.Put(i, copies.Slice(which, which+1))
		for s := range b.Trace(i) {
			b.Trace(i)[s] += int16(12 * r.NormFloat64())
		}
	}
	aligned, want := fit(t, b, align.Elastic), peak(program(4, 0, 0))
	if known, late := peak(aligned.Slice(0, 1300)), peak(aligned.Slice(1300, 1400)); min(known, late) < 0.8*want {
		t.Errorf("the leak's correlation is %.2f in known copies, %.2f in late ones, and %.2f with no delays", known, late, want)
	}
}
