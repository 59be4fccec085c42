package bench

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/store"
	"github.com/leakloop/leakloop/daemon"
	"github.com/leakloop/leakloop/daemon/config"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/rewrite"
)

const (
	pipelineTraces = 40_000
	pipelineCycles = 1300 // 5,200 samples
	pipelineBatch  = 500
)

// BenchmarkPipeline times a real campaign's capture: simulator, ring, store, 16-byte SNR
// and CPA, and live training. Its peers are its own stages, each run alone.
func BenchmarkPipeline(b *testing.B) {
	whole := pipelineRate(b)
	slowest := whole * 1e9
	for stage, rate := range stageRates(b) {
		b.ReportMetric(rate, stage+"-traces/s")
		slowest = min(slowest, rate)
	}
	b.ReportMetric(whole, "traces/s")
	b.ReportMetric(whole/slowest, "of-slowest")
}

func pipelineRate(b *testing.B) float64 {
	settings, err := config.Load("", []string{
		"campaign.seed=1", "campaign.cycles=1", "campaign.defence=none", "campaign.verdict.traces=0",
		"campaign.profiling_traces=40", "campaign.ttest_traces=20000",
		fmt.Sprint("campaign.traces=", pipelineTraces), fmt.Sprint("campaign.window_cpu_cycles=", pipelineCycles),
	})
	if err != nil {
		b.Fatal(err)
	}
	job := daemon.Job{Dir: filepath.Join(b.TempDir(), "out"), Settings: settings, Display: new(result.Display), Logger: slog.Default()}
	ctx, cancel := context.WithCancel(b.Context())
	ended := make(chan error)
	go func() {
		_, err := daemon.Execute(ctx, job)
		ended <- err
	}()
	defer func() {
		cancel()
		if err := <-ended; err == nil {
			b.Error("the campaign ended by itself")
		}
	}()
	await := func(capturing bool) time.Time {
		for (job.Display.Live().Total == pipelineTraces) != capturing {
			select {
			case err := <-ended:
				close(ended)
				b.Fatal(err)
			case <-time.After(5 * time.Millisecond):
			}
		}
		return time.Now()
	}
	start := await(true)
	return pipelineTraces / await(false).Sub(start).Seconds()
}

func stageRates(b *testing.B) map[string]float64 {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	ctx := b.Context()
	toolchain, err := firmware.NewToolchain(ctx, firmware.Defaults(), firmware.Target{Board: firmware.CW308})
	check(err)
	source, err := firmware.LoadSource("aes")
	check(err)
	cipher, err := toolchain.Compile(ctx, source)
	check(err)
	image, err := cipher.Link(ctx, rewrite.Plan{})
	check(err)
	bench, err := drivers.Open(ctx, drivers.Defaults(), drivers.Options{})
	check(err)
	_, err = bench.Flasher.Load(ctx, image.Program)
	check(err)
	acquirer, job := capture.NewAcquirer(bench, slog.Default()), &capture.Job{Pool: 1}
	layout, err := acquirer.Prepare(ctx, job, capture.Window{Duration: time.Duration(pipelineCycles / bench.Info.CPUHz * 1e9), Range: 0.1})
	check(err)
	segments, err := store.Open(b.TempDir(), store.Options{})
	check(err)
	labels := make([]stats.Label, 16)
	for position := range labels {
		labels[position] = stats.SboxLabel(stats.Weight, position)
	}
	snr, cpa, batch := stats.NewSNR(layout, labels), stats.NewCPA(layout, stats.CPAOptions{}), new(capture.Batch)

	rate := func(step func(first int), end func()) float64 {
		start := time.Now()
		for first := 0; first < pipelineTraces; first += pipelineBatch {
			step(first)
		}
		end()
		return pipelineTraces / time.Since(start).Seconds()
	}
	return map[string]float64{
		"simulator": rate(func(first int) {
			_, err := acquirer.Acquire(ctx, job, first, pipelineBatch, batch)
			check(err)
		}, func() {}),
		"store": rate(func(int) { check(segments.Append(batch, capture.Rejected{})) }, func() { check(segments.Close()) }),
		"statistics": rate(func(int) {
			snr.Add(batch)
			cpa.Add(batch)
		}, func() { cpa.Peaks() }),
	}
}
