package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

func TestServiceSurvivesKills(t *testing.T) { killRepeatedly(t, 5, 2, 100) }

// Each cycle's traces fill several segments, so that captures resume from their middle.
func TestServiceSurvivesFiftyKills(t *testing.T) {
	testenv.Slow(t)
	killRepeatedly(t, 50, 3, 9000)
}

func killRepeatedly(t *testing.T, kills, cycles, traces int) {
	s := newService(t)
	const others = 100 // traces in every other capture
	id := s.start(fmt.Sprint("cycles=", cycles), fmt.Sprint("traces=", traces), fmt.Sprint("profiling_traces=", others),
		fmt.Sprint("ttest_traces=", others), fmt.Sprint("verdict.traces=", others))
	random, hit := rand.New(rand.NewPCG(1, 2)), map[string]int{}
	phases := []result.Phase{result.Build, result.Check, result.Flash, result.Capture, result.Capture, result.Capture, result.Attack}
	for kill := range kills {
		// The kills are spread over the cycles and the verdict. Each waits for a random phase and a random share of it,
		// but not for longer than the cycle lasts, and never so long that the campaign could finish.
		from := s.await(func(e api.Entry) bool { return e.Cycles >= kill*(cycles+1)/kills })
		phase, share := phases[random.IntN(len(phases))], random.Float64()
		at := s.await(func(e api.Entry) bool {
			p := e.Progress
			return p.Analysis != nil && p.Analysis.Phase == phase ||
				p.Phase == phase && float64(p.Done) >= share*float64(p.Total) && (p.Total > 0 || phase != result.Capture) ||
				e.Cycles > from.Cycles || p.Confirming && (p.Phase == result.Attack || p.Done > 0)
		})
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		s.signal(syscall.SIGKILL)
		segments, _ := filepath.Glob(filepath.Join(s.folder(id).CycleDir(at.Cycles), "segments", "0*"))
		hit[fmt.Sprintf("%s after %d segments", at.Progress.Phase, len(segments))]++
		s.boot()
	}
	t.Logf("killed in %v", hit)

	summary := s.finish(id)
	if len(summary.Cycles) != cycles || summary.Verdict == nil || summary.Verdict.Attacks[0].Traces != others {
		t.Fatalf("it ended with %d cycles and the verdict %+v", len(summary.Cycles), summary.Verdict)
	}
	out, _ := onSet(t, 0, "verify", string(s.folder(id)))
	t.Log(out)
	type analysis struct {
		Traces  int
		Results []struct {
			Peak       float64
			PeakSample int `json:"peak_sample"`
		}
	}
	near := func(a, b float64) bool { return a > 0 && math.Abs(a-b) <= 1e-6*a }
	for _, cycle := range summary.Cycles {
		dir := s.folder(id).CycleDir(cycle.Index)
		snr := jsonOnSet[analysis](t, "analyze", "snr", dir)
		if distinct := distinctPlaintexts(t, dir); cycle.Traces != traces || snr.Traces != traces || distinct != traces || len(snr.Results) != 16 {
			t.Fatalf("cycle %d counted %d traces and stored %d, of which %d differ; want %d", cycle.Index, cycle.Traces, snr.Traces, distinct, traces)
		}
		for b, got := range snr.Results {
			if !near(got.Peak, cycle.SNR.Peak[b]) || got.PeakSample != cycle.SNR.PeakSample[b] {
				t.Errorf("cycle %d, byte %d: the files give %+v, the campaign %v at %d", cycle.Index, b, got, cycle.SNR.Peak[b], cycle.SNR.PeakSample[b])
			}
		}
	}
	// Only without a pool is a campaign's t-test that of the traces as stored.
	test, want := jsonOnSet[analysis](t, "analyze", "ttest", filepath.Join(s.folder(id).CycleDir(0), "tvla")), summary.Cycles[0].TTest
	if test.Traces != others || want.Traces != others || !near(math.Abs(test.Results[0].Peak), want.Peak) {
		t.Errorf("the files give the t-test %+v, the campaign %+v", test, want)
	}
}

func distinctPlaintexts(t *testing.T, dir string) int {
	set, err := tracefile.Open(dir, tracefile.Options{Samples: tracefile.Range{To: 1}})
	if err != nil {
		t.Fatal(err)
	}
	defer set.Close()
	var all capture.Batch
	if err := set.Read(0, set.Len(), &all); err != nil {
		t.Fatal(err)
	}
	seen := map[aes.Block]bool{}
	for _, plaintext := range all.Plaintext.Blocks() {
		seen[plaintext] = true
	}
	return len(seen)
}
