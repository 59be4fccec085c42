package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

func TestPrometheusSeesARunningCampaignsSNR(t *testing.T) {
	s := newService(t)
	config := writeText(t, "prometheus.yml", fmt.Sprintf(
		"scrape_configs: [{job_name: leakloop, scrape_interval: 200ms, static_configs: [{targets: [%q]}]}]", strings.TrimPrefix(s.url, "http://")))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	s.check(err)
	s.check(free.Close())
	prometheus := exec.CommandContext(t.Context(), testenv.Tool(t, "prometheus"), "--config.file", config,
		"--storage.tsdb.path", t.TempDir(), "--web.listen-address", free.Addr().String(), "--log.level", "error")
	prometheus.Stderr = t.Output()
	s.check(prometheus.Start())
	t.Cleanup(func() { _ = prometheus.Wait() }) // it is killed
	query := func(expression string) string {
		for end := time.Now().Add(3 * time.Minute); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
			response, err := http.Get("http://" + free.Addr().String() + "/api/v1/query?query=" + url.QueryEscape(expression))
			if err != nil {
				continue
			}
			var answer struct {
				Data struct {
					Result []struct{ Value [2]json.Number }
				}
			}
			err = json.NewDecoder(response.Body).Decode(&answer)
			if response.Body.Close(); err == nil && len(answer.Data.Result) > 0 {
				return answer.Data.Result[0].Value[1].String()
			}
		}
		t.Fatalf("%s never had a value", expression)
		return ""
	}
	query("up == 1")
	id := s.start("cycles=1000", "defence=none", "traces=200", "keep=statistics")
	snr := query(`(leakloop_snr_peak_ratio{byte="2"} > ignoring (byte) 5 * leakloop_snr_floor_ratio) and on () leakloop_campaign_state{state="running"} == 1`)
	t.Log("Prometheus returned an SNR of", snr)

	promtool := exec.CommandContext(t.Context(), testenv.Tool(t, "promtool"), "check", "metrics")
	promtool.Stdin = strings.NewReader(s.get("/metrics"))
	if out, err := promtool.CombinedOutput(); err != nil {
		t.Errorf("promtool: %v\n%s", err, out)
	}
	s.run(0, "stop", id)
}

// gauge reads one series without labels out of a scrape.
func gauge(t *testing.T, scrape, name string) float64 {
	found := regexp.MustCompile(`\n` + name + ` (\S+)`).FindStringSubmatch(scrape)
	if found == nil {
		t.Fatalf("the scrape lacks %s", name)
	}
	value, err := strconv.ParseFloat(found[1], 64)
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// soak runs a campaign under 20 scrapes a second, and returns them by cycle. It checks that
// the daemon is then left with no more goroutines and open files than after one short campaign.
func soak(t *testing.T, cycles int) (scrapes [][]string) {
	s := newService(t)
	idle := func(name string) float64 {
		least := gauge(t, s.get("/metrics"), name)
		for range 10 {
			time.Sleep(20 * time.Millisecond)
			least = min(least, gauge(t, s.get("/metrics"), name))
		}
		return least
	}
	s.finish(s.start())
	before := map[string]float64{"go_goroutines": idle("go_goroutines"), "process_open_fds": idle("process_open_fds")}

	id, began, taken := s.start(fmt.Sprint("cycles=", cycles)), time.Now(), 0
	scrapes = make([][]string, cycles)
	for range time.Tick(50 * time.Millisecond) {
		scrape := s.get("/metrics")
		if taken++; gauge(t, scrape, `leakloop_campaign_state\{state="running"\}`) == 1 {
			cycle := int(gauge(t, scrape, "leakloop_campaign_cycle"))
			scrapes[cycle] = append(scrapes[cycle], scrape)
		} else if list, err := s.client.List(t.Context()); err != nil || list.Campaigns[1].State != result.Queued && list.Campaigns[1].State != result.Running {
			break
		}
	}
	t.Logf("%d scrapes, %.1f a second", taken, float64(taken)/time.Since(began).Seconds())
	if summary := s.finish(id); len(summary.Cycles) != cycles {
		t.Fatalf("it ended after %d cycles: %s", len(summary.Cycles), summary.Cause)
	}
	for name, was := range before {
		// The test's own connections come and go.
		if now := idle(name); now > was+2 {
			t.Errorf("%s went from %v to %v", name, was, now)
		}
	}
	size := len(s.get("/api/v1/campaigns/" + id + "/report"))
	if t.Logf("the report takes %d bytes", size); size > 4<<20 {
		t.Error("that is too many")
	}
	return scrapes
}

func TestServiceLeavesNothingOpen(t *testing.T) { soak(t, 5) }

func TestServiceStaysFlatFor200Cycles(t *testing.T) {
	testenv.Slow(t)
	scrapes := soak(t, 200)
	median := func(name string, from, to int) float64 {
		var values []float64
		for _, scrape := range slices.Concat(scrapes[from:to]...) {
			values = append(values, gauge(t, scrape, name))
		}
		slices.Sort(values)
		return values[len(values)/2]
	}
	// Memory is allowed the results of the cycles in between, which the summary holds.
	for name, slack := range map[string]float64{"go_goroutines": 5, "process_open_fds": 5, "go_memstats_heap_alloc_bytes": 24e6, "process_resident_memory_bytes": 32e6} {
		early, late := median(name, 20, 60), median(name, 160, 200)
		if t.Logf("%s: %.0f in cycles 20 to 59, %.0f in cycles 160 to 199", name, early, late); late > early+slack {
			t.Error("that is not flat")
		}
	}
}
