// Package metrics shows a bench's progress and live leakage to Prometheus. A
// scrape reads the latest snapshot, so it never waits on an instrument or an analysis.
package metrics

import (
	"io"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/leakloop/leakloop/daemon/result"
)

// maxScrapes bounds the scrapes served at once: anyone who can connect may ask for one.
const maxScrapes = 32

const index = `<!doctype html>
<title>leakloop</title>
<h1>leakloop</h1>
<p><a href="metrics">Metrics</a> &middot; <a href="healthz">Health</a>
`

// New returns the handler of /, /metrics and /healthz. It watches the free space
// of the file system that holds dir. It sets display.PhaseEnded, so call it before
// a campaign uses the display.
func New(display *result.Display, version, dir string) http.Handler {
	phases := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "leakloop_phase_duration_seconds",
		Help:    "Wall time of each finished phase.",
		Buckets: prometheus.ExponentialBuckets(0.1, 10, 6),
	}, []string{"phase"})
	for _, phase := range result.Phases() {
		if phase != result.Idle {
			phases.WithLabelValues(string(phase))
		}
	}
	display.PhaseEnded = func(phase result.Phase, took time.Duration) {
		phases.WithLabelValues(string(phase)).Observe(took.Seconds())
	}

	registry := prometheus.NewRegistry()
	registry.MustRegister(phases, &collector{display: display, version: version, dir: dir},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		display.Live() // a wedged display would stop every reader, so it stops this answer too
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, index) })
	return mux
}
