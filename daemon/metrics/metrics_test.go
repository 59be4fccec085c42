package metrics_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/metrics"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

func get(t *testing.T, h http.Handler, path string) string {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	if w.Code != http.StatusOK {
		t.Fatalf("GET %s: %d %s", path, w.Code, w.Body)
	}
	return w.Body.String()
}

// fullScrape is a scrape of a board on which every field has its own value.
func fullScrape(t *testing.T) string {
	t.Helper()
	display := &result.Display{}
	h := metrics.New(display, "1.2.3", t.TempDir())
	snr := &result.SNR{Traces: 900, Floor: 0.009, Threshold: 0.04}
	for b := range snr.Peak {
		snr.Peak[b] = 1 + float64(b)/4
	}
	display.Update(func(l *result.Live) {
		*l = result.Live{
			Summary: &result.Summary{Name: "private name", State: result.Running, Bench: "sim", Planned: 5,
				BenchTime: &result.BenchTime{IdleShare: 0.125},
				Cycles:    []result.Cycle{{Shares: 4, Finding: result.Finding{Best: &result.Need{Attacker: attack.CPA, Low: 950, Attacked: 1900}}}},
				Verdict: &result.Verdict{Gain: &rank.Gain{Ratio: 4, Low: 3.5}, Overhead: 1.75, Target: 1000, Shares: 3,
					BaselineBest: &result.Need{Attacker: attack.Window, Traces: new(3), Low: 2},
					Finding: result.Finding{Outcome: result.Withstood, Best: &result.Need{Attacker: attack.Template, Traces: new(5200),
						Estimated: true, Low: 3100, Information: &rank.Information{Bits: 0.0013, Low: 0.0007, High: 0.0021}}}}},
			Progress: result.Progress{Cycle: 2}, ScopeUp: true, RingTraces: 64, RingCapacity: 4096,
			Chip: capture.Chip{Erases: 41, EraseBudget: 9000},
			Image: result.Image{SHA256: "abc123", FlashBytes: 20480, CPUCycles: 7100, SNR: snr,
				TTest:   &result.TTest{Traces: 800, Peak: 31, SecondOrderPeak: 6, SecretPeak: 22, Threshold: 4.8},
				Mask:    &result.Mask{Loss: 1.5, Detected: 13},
				KeyBits: map[rank.Name]float64{attack.CPA: 57, attack.Template: 0}},
			Counters: result.Counters{
				Traces: capture.Tally{Captured: 1010, Stored: 1000, Clipped: 7,
					Rejected: capture.Rejected{Trigger: 1, Link: 2, Ciphertext: 3, Scope: 4}},
				Analyzed: 936, LastTrace: time.UnixMilli(1700000000500), RingBlocked: 250 * time.Millisecond,
				MaskSteps: 300, Cycles: 12, Rollbacks: 8, Flashes: 15, FlashFailures: 9},
		}
	})
	display.Enter(result.Capture, "")
	display.PhaseEnded(result.Flash, 2*time.Second)
	return get(t, h, "/metrics")
}

func TestGoldenScrape(t *testing.T) {
	ours := regexp.MustCompile(`(?m)^(# \w+ )?leakloop_.*\n`).FindAllString(fullScrape(t), -1)
	got := regexp.MustCompile(`(?m)^(leakloop_disk_\w+) [1-9].*`).ReplaceAllString(strings.Join(ours, ""), "$1 1e+09")
	got = regexp.MustCompile(`goversion="go[^"]+"`).ReplaceAllString(got, `goversion="go"`)
	const golden = "testdata/scrape.txt"
	if os.Getenv("UPDATE_GOLDEN") != "" {
		if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want := read(t, golden); got != want {
		t.Errorf("the scrape differs from %s (UPDATE_GOLDEN=1 rewrites it):\n%s", golden, got)
	}
}

func TestLeakageIsAbsentUntilMeasured(t *testing.T) {
	h := metrics.New(&result.Display{}, "1", t.TempDir())
	scrape := get(t, h, "/metrics")
	if found := regexp.MustCompile(`leakloop_(snr|tvla|key_rank|advmask_validation|firmware|verdict|shares|best_attack|perceived)\w*`).FindString(scrape); found != "" {
		t.Errorf("an idle bench shows %s", found)
	}
	for _, want := range []string{`leakloop_traces_rejected_total{reason="link"} 0`, `leakloop_campaign_phase{phase="idle"} 1`} {
		if !strings.Contains(scrape, want) {
			t.Errorf("an idle bench lacks %s", want)
		}
	}
	if got := get(t, h, "/healthz"); got != "ok\n" {
		t.Errorf("/healthz says %q", got)
	}
	if got := get(t, h, "/"); !strings.Contains(got, `href="metrics"`) {
		t.Errorf("/ has no link to the metrics: %s", got)
	}
}

func TestPromtool(t *testing.T) {
	scrape := fullScrape(t)
	for _, args := range [][]string{{"check", "metrics"}, {"check", "rules", "alerts.yml"}, {"test", "rules", "alerts_test.yml"}} {
		cmd := exec.CommandContext(t.Context(), testenv.Tool(t, "promtool"), args...)
		cmd.Dir = filepath.Join(testenv.Root(t), "configs", "prometheus")
		cmd.Stdin = strings.NewReader(scrape)
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
}

func TestAlertsPanelsAndManualNameRealMetrics(t *testing.T) {
	scrape, name := fullScrape(t), regexp.MustCompile(`leakloop_[a-z0-9_]+`)
	for _, file := range []string{"configs/prometheus/alerts.yml", "configs/grafana.json", "docs/metrics.md"} {
		for _, metric := range name.FindAllString(read(t, filepath.Join(testenv.Root(t), file)), -1) {
			if !regexp.MustCompile(`\b` + metric + `\b`).MatchString(scrape) {
				t.Errorf("%s names %s, which is not exported", file, metric)
			}
		}
	}
	manual := read(t, filepath.Join(testenv.Root(t), "docs/metrics.md"))
	for _, m := range regexp.MustCompile(`# TYPE (leakloop_\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(manual, m[1]) {
			t.Errorf("docs/metrics.md lacks %s", m[1])
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
