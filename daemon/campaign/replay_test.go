package campaign_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/daemon"
	"github.com/leakloop/leakloop/internal/testenv"
)

// The Leiden sets hold no key, so the replay must find it too.
func TestReplayShowsARealRecordingsSNRInTheMetrics(t *testing.T) {
	t.Parallel()
	for set, want := range map[string]struct{ lowest, highest float64 }{
		"stm32f3-tinyaes-350/pooled": {2.96, 5.1}, "stm32f3-leiden/premade": {2.54, 7.32},
	} {
		job := newJob(t, "bench.kind=replay bench.replay.set="+testenv.Shared(t, "traces/"+set))
		exporter := must(daemon.Export("127.0.0.1:0", job))(t)
		snr := finish(t, job).Cycles[0].SNR
		response := must(http.Get(exporter.URL))(t)
		scrape := string(must(io.ReadAll(response.Body))(t))
		_ = response.Body.Close()
		exporter.Close(ended(t))

		lowest, highest := math.Inf(1), 0.0
		for position, peak := range snr.Peak {
			lowest, highest = min(lowest, peak), max(highest, peak)
			if line := fmt.Sprintf("leakloop_snr_peak_ratio{byte=\"%d\"} %v\n", position, peak); !strings.Contains(scrape, line) {
				t.Errorf("%s: the metrics lack %s", set, line)
			}
		}
		if math.Abs(lowest-want.lowest) > 0.01 || math.Abs(highest-want.highest) > 0.01 {
			t.Errorf("%s: SNR from %g to %g, want %v", set, lowest, highest, want)
		}
	}
}

func ended(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	return ctx
}
