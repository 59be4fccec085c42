package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"os/exec"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
	"github.com/leakloop/leakloop/internal/testenv"
)

// uniformTraces are 10-bit codes with random inputs and groups, like the peers' own.
func uniformTraces(traces, samples int) *capture.Batch {
	b, r := capture.NewBatch(capture.Layout{Samples: samples}, traces), capture.Seed(1).Rand()
	for i := range b.Codes {
		b.Codes[i] = int16(r.Uint64()%1024) - 512
	}
	for i := range traces {
		for j := range 16 {
			b.Plaintext.Row(i)[j], b.Ciphertext.Row(i)[j] = byte(r.Uint32()), byte(r.Uint32())
		}
		b.Flags[i] = capture.Fixed * capture.Flags(r.IntN(2))
	}
	return b
}

// medianSeconds times run as the peers time themselves: the median of five, after one to warm up.
// Memory goes back to the system between runs, so each pays for its own.
func medianSeconds(run func()) float64 {
	start := time.Now()
	return medianBy(func() time.Duration { return time.Since(start) }, run)
}

func medianBy(clock func() time.Duration, run func()) float64 {
	seconds := make([]float64, 6)
	for i := range seconds {
		debug.FreeOSMemory()
		start := clock()
		run()
		seconds[i] = (clock() - start).Seconds()
	}
	slices.Sort(seconds[1:])
	return seconds[3]
}

// byProcessTime runs a peer's script with the process's CPU time for its clock.
const byProcessTime = `import runpy, sys, time
time.perf_counter, sys.argv = time.process_time, sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")`

// bestSNRPeer returns the fastest of NumPy, Numba and PyTorch, in samples a second.
func bestSNRPeer(b *testing.B, script string, targets int, byCPU bool) (name string, rate float64) {
	args := []string{script, "--targets", fmt.Sprint(targets), "--repeats", "3"}
	if byCPU { // one thread, so that no time spent waiting for another counts against the peer
		args = slices.Concat([]string{"-c", byProcessTime}, args, []string{"--threads", "1"})
	}
	cmd := exec.CommandContext(b.Context(), testenv.PeerPython(b), args...)
	cmd.Stderr = b.Output()
	out, err := cmd.Output()
	if err != nil {
		b.Fatal(err)
	}
	var report struct {
		Peers map[string]struct {
			Rate float64 `json:"samples_per_s"`
		}
	}
	if err := json.Unmarshal(out, &report); err != nil {
		b.Fatal(err)
	}
	for peer, result := range report.Peers {
		if result.Rate == 0 {
			b.Fatalf("%s did not run: %s", peer, out)
		}
		if result.Rate > rate {
			name, rate = peer, result.Rate
		}
	}
	return name, rate
}

// BenchmarkSNR times construction, accumulation and the final division, as the peers
// do: by the wall clock on two cores, and by CPU time, which other jobs disturb less.
func BenchmarkSNR(b *testing.B) {
	script := testenv.Shared(b, "peers/peer_snr.py")
	traces, start := uniformTraces(20_000, 5200), time.Now()
	page := newTable("Clock", "Bytes", "leakloop", "Best peer", "Ratio", "Share of memory speed")
	for _, name := range []string{"wall", "CPU"} {
		b.Run(name, func(b *testing.B) {
			clock := func() time.Duration { return time.Since(start) }
			if name == "CPU" {
				clock = cpuTime
			}
			rate := func(run func()) float64 { return float64(len(traces.Codes)) / medianBy(clock, run) }
			limit := rate(func() { touch(traces.Codes) })
			for _, targets := range []int{1, 16} {
				peerName, peer := bestSNRPeer(b, script, targets, name == "CPU")
				ours := rate(func() {
					snr := stats.NewSNR(traces.Layout, stats.FirstSboxOutput.Labels(stats.Identity)[:targets])
					snr.Add(traces)
					snr.Curves(stats.BySize)
				})
				page.row("%s | %d | %.0f | %.0f (%s) | %.1f | %.0f%%",
					name, targets, ours/1e6, peer/1e6, peerName, ours/peer, 100*ours/limit)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
	page.print(b, "SNR, in millions of samples a second")
}

// touch fetches every cache line of codes, on every core.
func touch(codes []int16) {
	parts, sums := parallel.Workers(), make([]int16, parallel.Workers())
	parallel.For(parts, func(_, part int) {
		var sum int16
		for i := part * len(codes) / parts; i < (part+1)*len(codes)/parts; i += 32 {
			sum += codes[i]
		}
		sums[part] = sum
	})
}

// BenchmarkLiveStatistics feeds each live analysis from memory, in batches of the size that a campaign gives it.
func BenchmarkLiveStatistics(b *testing.B) {
	short, long := uniformTraces(8192, 5200), uniformTraces(512, 200_000)
	limit := float64(len(long.Codes)) / medianSeconds(func() { touch(long.Codes) })
	page := newTable("Analysis", "Samples", "Batch", "Traces a second", "Share of memory speed", "One reading, ms")
	feed := func(name string, traces *capture.Batch, batch int, add func(*capture.Batch), read func()) {
		seconds := medianSeconds(func() {
			for first := 0; first < traces.Len(); first += batch {
				add(traces.Slice(first, first+batch))
			}
		})
		page.row("%s | %d | %d | %.0f | %.0f%% | %.0f", name, traces.Samples, batch,
			float64(traces.Len())/seconds, 100*float64(len(traces.Codes))/seconds/limit, 1000*medianSeconds(read))
	}
	var unbounded leakage.Budget
	var triples []stats.Tuple
	for t := range 10_000 {
		triples = append(triples, stats.Tuple{19 * t, 19*t + 40, 19*t + 80})
	}
	for _, options := range []leakage.TTestOptions{{Order: 2}, {Order: 4}, {Order: 4, Tuples: triples}} {
		test := leakage.NewLiveTTest(long.Layout, options, unbounded)
		name := fmt.Sprintf("t-test to order %d, %d triples", options.Order, len(options.Tuples))
		feed(name, long, 64, test.Add, func() { test.Read(leakage.DefaultAlpha) })
	}
	snr := leakage.NewLiveSNR(short.Layout, stats.FirstSboxOutput.Labels(stats.Weight), unbounded)
	feed("SNR, 16 weights", short, 128, snr.Add, func() { snr.Read(leakage.DefaultAlpha) })
	cpa := leakage.NewLiveCPA(short.Layout, stats.CPAOptions{}, unbounded)
	feed("CPA, 16 bytes", short, 128, cpa.Add, func() { cpa.Read() })
	page.print(b, "Live statistics")
}

// BenchmarkMatrixProduct compares products with one that stays in the first-level cache, which is the core's limit.
func BenchmarkMatrixProduct(b *testing.B) {
	rate := func(m, n, k int) float64 {
		matrix := func(rows, cols int) kernel.Matrix {
			return kernel.RowMajor(slices.Repeat([]float32{0.5}, rows*cols), rows, cols)
		}
		c, left, right, repeats := matrix(m, n), matrix(m, k), matrix(k, n), 1+1e9/(m*n*k)
		return float64(2*m*n*k*repeats) / 1e9 / medianSeconds(func() {
			for range repeats {
				kernel.Mul(c, left, right)
			}
		})
	}
	limit, page := rate(24, 64, 64), newTable("Rows x columns x terms", "GFLOP/s", "Share of the limit")
	for _, s := range [][3]int{{768, 768, 768}, {256, 64, 128}, {8192, 16, 176}} {
		ours := rate(s[0], s[1], s[2])
		page.row("%d x %d x %d | %.0f | %.0f%%", s[0], s[1], s[2], ours, 100*ours/limit)
	}
	page.print(b, fmt.Sprintf("One core, whose limit is %.0f GFLOP/s (AVX-512: %t)", limit, simd.Wide()))
}

// BenchmarkClockRecovery resamples traces of a sawtooth at the rate of the paper's bench.
func BenchmarkClockRecovery(b *testing.B) {
	traces := uniformTraces(2000, 5200)
	traces.SamplesPerCycle = 125.0 / 32
	for i := range traces.Codes {
		_, phase := math.Modf(float64(i%traces.Samples) / traces.SamplesPerCycle * 1.01)
		traces.Codes[i] += int16(10_000 * phase)
	}
	clock, err := align.NewClock(traces)
	if err != nil {
		b.Fatal(err)
	}
	var out capture.Batch
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(traces.Len())/medianSeconds(func() {
		if err := clock.View(traces).Read(0, traces.Len(), &out); err != nil {
			b.Fatal(err)
		}
	}), "traces/s")
}
