package metrics

import (
	"runtime"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sys/unix"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/report"
	"github.com/leakloop/leakloop/daemon/result"
)

// collector turns one snapshot of the board into constant metrics. Its series
// come and go with the image on the board, so it describes none in advance.
type collector struct {
	display      *result.Display
	version, dir string
}

func (*collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	s, live := scrape(ch), c.display.Live()
	s.gauge("build_info", "Always 1; the labels name this build of leakloop.", 1,
		label{"version", c.version}, label{"goversion", runtime.Version()})
	s.campaign(&live)
	s.bench(&live)
	s.counters(&live.Counters)
	s.image(&live.Image)

	var fs unix.Statfs_t
	if unix.Statfs(c.dir, &fs) == nil {
		s.gauge("disk_free_bytes", "Space left for campaigns.", float64(fs.Bavail)*float64(fs.Bsize))
		s.gauge("disk_size_bytes", "Size of the file system that holds the campaigns.",
			float64(fs.Blocks)*float64(fs.Bsize))
	}
}

type scrape chan<- prometheus.Metric

type label struct{ name, value string }

func (s scrape) gauge(name, help string, value float64, labels ...label) {
	s.emit(prometheus.GaugeValue, name, help, value, labels)
}

func (s scrape) counter(name, help string, value float64, labels ...label) {
	s.emit(prometheus.CounterValue, name, help, value, labels)
}

func (s scrape) emit(kind prometheus.ValueType, name, help string, value float64, labels []label) {
	var names, values []string
	for _, l := range labels {
		names, values = append(names, l.name), append(values, l.value)
	}
	s <- prometheus.MustNewConstMetric(prometheus.NewDesc("leakloop_"+name, help, names, nil), kind, value, values...)
}

func flag(on bool) float64 {
	if on {
		return 1
	}
	return 0
}

func (s scrape) campaign(live *result.Live) {
	for _, phase := range result.Phases() {
		s.gauge("campaign_phase", "1 for the phase that the bench is in.", flag(live.Phase == phase),
			label{"phase", string(phase)})
	}
	summary := live.Summary
	for _, state := range []result.State{result.Running, result.Paused, result.Done, result.Stopped, result.Failed} {
		s.gauge("campaign_state", "1 for the state of the latest campaign.",
			flag(summary != nil && summary.State == state), label{"state", string(state)})
	}
	if summary == nil {
		return
	}
	s.gauge("bench_info", "Always 1; the label says which kind of bench is measuring.", 1, label{"kind", summary.Bench})
	s.gauge("campaign_cycle", "Index of the cycle being worked on.", float64(live.Cycle))
	s.gauge("campaign_planned_cycles", "Cycles asked for, counting cycle 0.", float64(summary.Planned))
	if n := len(summary.Cycles); n > 0 {
		s.build("latest", summary.Cycles[n-1].Shares, summary.Cycles[n-1].Best)
	}
	if summary.Verdict != nil {
		s.verdict(summary)
	}
}

func (s scrape) verdict(summary *result.Summary) {
	v := summary.Verdict
	for _, outcome := range result.Outcomes() {
		s.gauge("verdict_outcome", "1 for the outcome of the latest campaign.", flag(v.Outcome == outcome),
			label{"outcome", string(outcome)})
	}
	s.gauge("verdict_target_traces", "Traces that the best attacker should need.", float64(v.Target))
	s.gauge("verdict_requirements_missed", "1 if the latest campaign missed a requirement.", flag(summary.Missed()))
	if v.Gain != nil {
		s.gauge("verdict_gain_low_ratio", "Lower end of the 95% interval of the latest verdict's gain.", v.Low)
	}
	if v.Overhead > 0 {
		s.gauge("verdict_overhead_ratio", "CPU cycles of the chosen build over those of the untouched one.", v.Overhead)
	}
	s.build("untouched", 0, v.BaselineBest)
	s.build("chosen", v.Shares, v.Best)
}

// build shows what the attackers made of one build. Best is nil where nothing could be attacked.
func (s scrape) build(name string, shares int, best *result.Need) {
	build := label{"build", name}
	s.gauge("shares", "Shares with which leakloop masked a build; 0 if it did not.", float64(shares), build)
	if best == nil {
		return
	}
	traces, basis := report.Plotted(best)
	s.gauge("best_attack_traces",
		"Traces that the best attacker needs: measured, estimated, or a lower bound where all failed.", float64(traces),
		build, label{"attack", string(best.Attacker)}, label{"basis", string(basis)})
	s.gauge("best_attack_low_traces", "The fewest traces that the evidence allows.", float64(best.Low), build)
	if pi := best.Information; pi != nil {
		s.gauge("perceived_information", "Perceived information of one trace on the median key byte, in bits.", pi.Bits,
			build)
		s.gauge("perceived_information_high", "Upper end of its 95% interval, in bits.", pi.High, build)
	}
}

func (s scrape) bench(live *result.Live) {
	const up = "1 while a campaign has the instrument open and it answers."
	s.gauge("instrument_up", up, flag(live.ScopeUp), label{"instrument", "scope"})
	s.gauge("instrument_up", up, flag(live.TargetUp), label{"instrument", "target"})
	s.gauge("ring_traces", "Traces waiting in the ring buffer for its slowest reader.", float64(live.RingTraces))
	s.gauge("ring_capacity_traces", "Traces that the ring buffer can hold.", float64(live.RingCapacity))
	if t := live.BenchTime; t != nil {
		s.gauge("instrument_idle_ratio",
			"Share of the latest campaign's time in which nothing was flashed or captured.", t.IdleShare)
	}
	if live.Chip.EraseBudget > 0 {
		s.gauge("flash_wear_erases", "Erases on record for the target's most worn flash page.",
			float64(live.Chip.Erases))
		s.gauge("flash_budget_erases", "Erases that a flash page is allowed.", float64(live.Chip.EraseBudget))
	}
}

func (s scrape) counters(c *result.Counters) {
	s.counter("traces_captured_total", "Traces captured, whether stored or rejected.", float64(c.Traces.Captured))
	s.counter("traces_stored_total", "Traces accepted.", float64(c.Traces.Stored))
	s.counter("traces_analyzed_total", "Traces that reached the statistics.", float64(c.Analyzed))
	s.counter("traces_clipped_total", "Stored traces that left the scope's range.", float64(c.Traces.Clipped))
	for reason, n := range map[capture.Reason]int{
		capture.ReasonTrigger:    c.Traces.Rejected.Trigger,
		capture.ReasonLink:       c.Traces.Rejected.Link,
		capture.ReasonCiphertext: c.Traces.Rejected.Ciphertext,
		capture.ReasonScope:      c.Traces.Rejected.Scope,
	} {
		s.counter("traces_rejected_total", "Traces discarded and captured again.", float64(n),
			label{"reason", string(reason)})
	}
	if !c.LastTrace.IsZero() {
		s.gauge("last_trace_timestamp_seconds", "When the latest trace arrived.", float64(c.LastTrace.UnixMilli())/1e3)
	}
	s.counter("ring_blocked_seconds_total", "Time for which a full ring buffer held capture back.",
		c.RingBlocked.Seconds())
	s.counter("advmask_steps_total", "Training steps of AdvMask.", float64(c.MaskSteps))
	s.counter("cycles_total", "Cycles finished.", float64(c.Cycles))
	s.counter("rollbacks_total", "Builds that were no better than the best before them.", float64(c.Rollbacks))
	s.counter("flashes_total", "Attempts to load an image.", float64(c.Flashes))
	s.counter("flash_failures_total", "Attempts to load an image that failed.", float64(c.FlashFailures))
}

// image leaves a leakage gauge out until it has a value: zero would read as "no leak".
func (s scrape) image(image *result.Image) {
	if image.SHA256 != "" {
		s.gauge("firmware_info", "Always 1; the label is the SHA-256 of the image on the board.", 1,
			label{"digest", image.SHA256})
	}
	if image.FlashBytes > 0 {
		s.gauge("firmware_size_bytes", "Size of the image on the board.", float64(image.FlashBytes))
	}
	if image.CPUCycles > 0 {
		s.gauge("encryption_cpu_cycles", "CPU cycles of one encryption, averaged over the pool.",
			float64(image.CPUCycles))
	}
	if snr := image.SNR; snr != nil {
		s.gauge("estimate_traces", "Traces behind the SNR.", float64(snr.Traces))
		s.gauge("snr_floor_ratio", "SNR that pure noise reads on average at this many traces.", snr.Floor)
		if snr.Threshold > 0 {
			s.gauge("snr_threshold_ratio", "SNR that pure noise does not reach for any byte at any sample.",
				snr.Threshold)
		}
		for b, peak := range snr.Peak {
			s.gauge("snr_peak_ratio", "Largest SNR of a key byte's first S-box output; linear, not decibels.", peak,
				label{"byte", strconv.Itoa(b)})
		}
	}
	if t := image.TTest; t != nil && t.Peak > 0 {
		const peak = "Largest |t| of fixed against random plaintexts."
		s.gauge("tvla_traces", "Traces behind the t-test.", float64(t.Traces))
		s.gauge("tvla_threshold_t", "|t| above which the test detects a leak, corrected for the number of tests.",
			t.Threshold)
		s.gauge("tvla_peak_t", peak, t.Peak, label{"order", "1"})
		// These two are worked out later than the first-order peak, and no measured maximum is exactly 0.
		if t.SecondOrderPeak > 0 {
			s.gauge("tvla_peak_t", peak, t.SecondOrderPeak, label{"order", "2"})
		}
		if t.SecretPeak > 0 {
			s.gauge("tvla_secret_peak_t", "Largest first-order |t| outside the handling of plaintext and ciphertext.",
				t.SecretPeak)
		}
	}
	if mask := image.Mask; mask != nil {
		s.gauge("advmask_validation_loss", "Loss of AdvMask's classifier on held-out traces.", mask.Loss)
		if mask.Detected > 0 { // live training confirms nothing
			s.gauge("advmask_detected_key_bytes", "Key bytes whose leak AdvMask confirmed on fresh traces.",
				float64(mask.Detected))
		}
	}
	for attacker, bits := range image.KeyBits {
		s.gauge("key_rank_log2", "log2 of the whole key's rank; 0 means that the attacker has the key.", bits,
			label{"attack", string(attacker)})
	}
}
