package daemon

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/leakloop/leakloop/daemon/metrics"
	"github.com/leakloop/leakloop/internal/errs"
)

// lastScrapeWait is Prometheus's usual scrape interval.
const lastScrapeWait = 15 * time.Second

// Exporter serves the metrics of a campaign that runs in the foreground.
type Exporter struct {
	URL     string
	server  *http.Server
	scraped chan struct{}
}

// Export starts serving job's metrics, and nothing else, at address.
func Export(address string, job Job) (*Exporter, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, errs.BadInputf("--listen: %w", err)
	}
	e := &Exporter{URL: "http://" + listener.Addr().String() + "/metrics", scraped: make(chan struct{})}
	handler := metrics.New(job.Display, job.Version, job.Dir)
	e.server = &http.Server{
		ReadHeaderTimeout: 10 * time.Second,
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/metrics" {
				select {
				case e.scraped <- struct{}{}:
				default:
				}
			}
			handler.ServeHTTP(w, r)
		}),
	}
	go func() { _ = e.server.Serve(listener) }()
	return e, nil
}

// Close waits for one more scrape, so that a short campaign's last figures are not missed, and stops serving.
func (e *Exporter) Close(ctx context.Context) {
	select {
	case <-e.scraped:
	case <-time.After(lastScrapeWait):
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = e.server.Shutdown(ctx)
}
