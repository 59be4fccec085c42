package campaign

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/measure/timing"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/errs"
	"github.com/leakloop/leakloop/internal/room"
)

// What an estimate assumes where it cannot know.
const (
	assumedCallCycles     = 10_000 // of an image that we did not build
	assumedHarnessCycles  = 1000   // between two encryptions of a batch
	assumedDownloadRate   = 17e6   // samples a second over USB 2
	assumedExchangeTime   = 0.0022 // seconds for one encryption over SimpleSerial v2.1
	assumedFlashTime      = 10     // seconds for a pool
	assumedRebuildTime    = 2      // seconds to link and load into SRAM
	assumedCycleFileBytes = 2 << 20
	assumedOverhead       = 3      // of inserted instructions, where nothing limits it
	assumedSpanCycles     = 14_000 // stored of a masked call
)

// Estimate is the most that a campaign will take, if every cycle runs and every defended build is as long as it may be.
type Estimate struct {
	Traces int64 `json:"traces"`
	// BenchSeconds is for flashing and capture on real instruments. The attackers' time comes on top.
	BenchSeconds float64 `json:"bench_seconds"`
	// DiskBytes is what the folder has yet to grow by, at its fullest.
	DiskBytes int64 `json:"disk_bytes"`
	FreeBytes int64 `json:"free_bytes"`
	// MemoryBytes is the process's peak.
	MemoryBytes     int64 `json:"memory_bytes"`
	AvailableMemory int64 `json:"available_memory_bytes"`
	// Erases are still to come on the most worn page. ErasesLeft is nil if the chip was not asked.
	Erases     int  `json:"erases"`
	ErasesLeft *int `json:"erases_left"`

	longestWindow int // in CPU cycles
}

// ErrNoRoom refuses a campaign that will not fit the disk or the memory. One under way goes on once there is room.
var ErrNoRoom = errors.New("not enough room")

// Refusal returns why the campaign should not start, or nil.
func (e *Estimate) Refusal() error {
	switch {
	case e.DiskBytes > e.FreeBytes:
		return errs.BadInputf(
			"%w: the campaign may take %.2f GB more, and the disk has %.2f GB free: free some, capture fewer "+
				"traces, or set campaign.keep to best or statistics",
			ErrNoRoom, float64(e.DiskBytes)/1e9, float64(max(0, e.FreeBytes))/1e9)
	case e.MemoryBytes > e.AvailableMemory:
		return errs.BadInputf(
			"%w: the campaign may take %.2f GB of memory, and %.2f GB is available: free some, or shorten the "+
				"window (campaign.window_cpu_cycles, the sample rate)",
			ErrNoRoom, float64(e.MemoryBytes)/1e9, float64(max(0, e.AvailableMemory))/1e9)
	case e.ErasesLeft != nil && e.Erases > *e.ErasesLeft:
		return errs.BadInputf(
			"the campaign may erase a page %d times, and this chip's budget has %d left: use fewer cycles, "+
				"campaign.delivery: ram, or another chip",
			e.Erases, *e.ErasesLeft)
	}
	return nil
}

// Estimate asks the instruments what they are, and sizes a campaign that has some cycles done. It flashes nothing.
func (o *Options) Estimate(ctx context.Context, done int) (e *Estimate, chip capture.Chip, err error) {
	bench := o.Bench
	if bench.Recording != nil {
		free, err := room.ForTraces(string(o.Folder))
		return &Estimate{
			Traces: int64(bench.Recording.Len()), DiskBytes: assumedCycleFileBytes, FreeBytes: free,
			MemoryBytes: measure.MemoryBytes(bench.Recording.Shape().Samples), AvailableMemory: room.Memory(),
		}, chip, err
	}
	window := capture.Window{Duration: bench.Info.Duration(100), Range: bench.Scope.Ranges()[0]}
	layout, _, err := bench.Scope.Configure(ctx, window)
	if err != nil {
		return nil, chip, err
	}
	e, err = o.Firmware.Estimate(&o.Settings, o.Folder, done, bench.Info.CPUHz, 1/(layout.Interval*bench.Info.CPUHz))
	if err != nil {
		return nil, chip, err
	}
	// A call that is longer than the scope's memory runs once for each window.
	window.Duration = bench.Info.Duration(e.longestWindow)
	_, _, err = bench.Scope.Configure(ctx, window)
	if short, ok := errors.AsType[*capture.TooLongError](err); ok {
		e.BenchSeconds *= math.Ceil(window.Duration.Seconds() / short.Interval / float64(short.Samples))
	} else if err != nil {
		return nil, chip, err
	}
	if o.Settings.OnBoard() {
		return e, chip, nil
	}
	if chip, err = bench.Flasher.Identify(ctx); err != nil {
		return nil, chip, err
	}
	e.ErasesLeft = new(max(0, chip.EraseBudget-chip.Erases))
	return e, chip, nil
}

// Estimate sizes a campaign on f that has some cycles done, without a bench.
func (f *Firmware) Estimate(
	s *Settings, folder result.Folder, done int, cpuHz, samplesPerCycle float64,
) (*Estimate, error) {
	z := sizer{settings: s, cpuHz: cpuHz, samplesPerCycle: samplesPerCycle, oneByOne: f.cipher == nil}
	needs, cycles := f.defence.Needs(f.untouched.plan), s.MostCycles()
	if f.cipher == nil && s.Defence != defence.None {
		cycles = 1
	}
	untouched, defended := f.shapes(s, needs)
	each := s.cycleCounts()
	each.FixedInputs = max(1, needs.FixedInputs)
	first, later, confirming := z.add(each, untouched), int64(0), int64(0)
	for range cycles - 1 {
		later = z.add(each, defended)
	}
	if n := s.verdictCounts(); n.Attack > 0 {
		untouched.window, defended.window = untouched.call, defended.call
		if cycles > 1 && s.Defence != defence.None {
			confirming = z.add(n, defended)
			if defended.masked && s.Verdict.Traces == nil {
				confirming = max(confirming, enoughBytes*int64(min(s.Traces, 2000))/2000)
			}
			n.TTest = 0
		}
		confirming += z.add(n, untouched)
	}
	e := &z.Estimate
	switch {
	case s.Keep == keepStatistics:
		e.DiskBytes = max(first, later, confirming)
	case s.Keep == keepBest, s.Keep == keepAuto && defended.masked:
		e.DiskBytes = 2*first + later + max(later, confirming)
	default:
		e.DiskBytes = first + int64(cycles-1)*later + confirming
	}
	e.DiskBytes = max(0, e.DiskBytes+int64(cycles)*assumedCycleFileBytes-usedBytes(string(folder)))
	e.AvailableMemory = room.Memory()
	if s.Delivery == deliveryFlash && !s.OnBoard() {
		e.Erases = 1
		if f.cipher != nil {
			// Beside the cycles: the verdict's two builds, the marker search and its return, and the candidates' image.
			e.Erases = max(0, cycles-done) + 2 + timing.MaxLoads + 1 + 1
		}
	}
	var err error
	e.FreeBytes, err = room.ForTraces(string(folder))
	return e, err
}

// shape is the length of a build's call and of its window, in CPU cycles.
type shape struct {
	call, window    float64
	masked, rebuilt bool
}

// shapes returns that of the untouched firmware, and of the longest defended build.
func (f *Firmware) shapes(s *Settings, needs defence.Needs) (untouched, defended shape) {
	report, least := f.untouched.Report, float64(s.WindowCycles)
	untouched.call = max(least, float64(cmp.Or(report.LongestCall, s.WindowCycles, assumedCallCycles)))
	untouched.window = untouched.call
	if f.cipher != nil && !s.wholeCall(needs) {
		untouched.window = max(least, float64(report.LongestWindow))
	}
	if s.Defence == defence.None || f.cipher == nil {
		return untouched, untouched
	}
	masked := min(float64(needs.LongestCall), or(s.MaxOverhead, math.Inf(1))*untouched.call)
	if masked > 0 {
		return untouched, shape{call: max(least, masked), window: max(least, masked), masked: true}
	}
	growth := or(s.MaxOverhead, assumedOverhead)
	call := max(least, growth*float64(report.LongestCall))
	return untouched, shape{call: call, window: min(call, growth*untouched.window), rebuilt: s.RebuildEvery > 0}
}

// sizer adds up an estimate.
type sizer struct {
	Estimate
	settings               *Settings
	cpuHz, samplesPerCycle float64
	oneByOne               bool // each call is a command of its own
}

// add counts one build's captures, and returns the bytes that they store.
func (z *sizer) add(n measure.Counts, b shape) int64 {
	s, samples := z.settings, int(b.window*z.samplesPerCycle)
	attacked, tested := n.Attack+n.Profiling, n.FixedInputs*(n.TTest+measure.ControlTraces(n.TTest))
	seconds := (b.call+assumedHarnessCycles)/z.cpuHz + float64(samples)/assumedDownloadRate
	if z.oneByOne {
		seconds += assumedExchangeTime
	}
	if b.rebuilt {
		seconds += assumedRebuildTime / float64(s.RebuildEvery)
	}
	z.Traces += int64(attacked + tested)
	z.BenchSeconds += assumedFlashTime + seconds*float64(attacked+tested)
	z.longestWindow = max(z.longestWindow, int(b.window))
	z.MemoryBytes = max(z.MemoryBytes, measure.MemoryBytes(samples))

	bytes := func(traces, samples int) int64 {
		layout := (&capture.Job{Scheme: capture.FixedVsRandom, Pool: 1}).Layout(capture.Layout{Samples: samples})
		return int64(traces) * int64(tracefile.TraceBytes(layout))
	}
	if !s.keepTTests().Stores(int(b.window)) {
		tested = 0
	}
	stored := samples
	if b.masked {
		stored = min(samples, int(assumedSpanCycles*z.samplesPerCycle))
	}
	return bytes(attacked, stored) + bytes(tested, samples)
}
