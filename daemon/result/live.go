package result

import (
	"time"

	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
)

// Phase is a step of a cycle.
type Phase string

// The phases.
const (
	Idle    Phase = "idle"
	Build   Phase = "build"
	Check   Phase = "check"
	Flash   Phase = "flash"
	Capture Phase = "capture"
	Locate  Phase = "locate"
	Attack  Phase = "attack"
)

// Phases lists every phase.
func Phases() []Phase { return []Phase{Idle, Build, Check, Flash, Capture, Locate, Attack} }

// Work is a step under way.
type Work struct {
	Phase Phase `json:"phase"`
	// Activity says what is going on in a few words; Done and Total count its traces, if it has any.
	Activity string `json:"activity"`
	Done     int    `json:"done"`
	Total    int    `json:"total"`
	// Share is how much of the activity is done, from 0 to 1. SecondsLeft is 0 until the pace is known.
	Share       float64 `json:"share"`
	SecondsLeft int     `json:"seconds_left,omitempty"`
}

// Progress is where a running campaign stands.
type Progress struct {
	Cycle int `json:"cycle"`
	// Confirming says that the cycles are over, and Cycle is being measured again for the verdict.
	Confirming bool `json:"confirming"`
	// Work is the bench's or, while the bench waits for it, the analysis's.
	Work
	// Analysis is what runs beside the bench's work, if anything.
	Analysis *Work `json:"analysis,omitempty"`
	// BenchTime is nil on a replay bench.
	BenchTime *BenchTime `json:"bench_time,omitempty"`
}

// Live is a snapshot of the bench.
type Live struct {
	// Summary is the campaign being worked on, as far as it has come; nil before the first.
	Summary *Summary `json:"summary"`
	Progress

	ScopeUp  bool         `json:"scope_up"`
	TargetUp bool         `json:"target_up"`
	Chip     capture.Chip `json:"chip"`
	// RingTraces of RingCapacity are waiting for the slowest reader.
	RingTraces   int `json:"ring_traces"`
	RingCapacity int `json:"ring_capacity"`

	Image    Image    `json:"image"`
	Counters Counters `json:"counters"`
}

// Image is what is known so far of the firmware on the board. A reflash clears it.
type Image struct {
	SHA256     string `json:"sha256"`
	FlashBytes int    `json:"flash_bytes"`
	CPUCycles  int    `json:"cpu_cycles"`

	SNR   *SNR   `json:"snr"`
	TTest *TTest `json:"ttest"`
	Mask  *Mask  `json:"advmask"`
	// KeyBits is log2 of the whole key's rank, for each attacker that has reported.
	KeyBits map[rank.Name]float64 `json:"key_bits"`
	// Ranks is the rank curve of the online CPA.
	Ranks  []rank.Point `json:"ranks"`
	Curves Curves       `json:"-"`
	// Code has the Listing, Timeline and Sources that go with Curves, once the image is built.
	Code *Detail `json:"-"`
}

// Counters only grow while the process lives.
type Counters struct {
	Traces        capture.Tally `json:"traces"`
	Analyzed      int           `json:"analyzed"`
	LastTrace     time.Time     `json:"last_trace,omitzero"`
	RingBlocked   time.Duration `json:"ring_blocked_ns"`
	MaskSteps     int           `json:"advmask_steps"`
	Cycles        int           `json:"cycles"`
	Rollbacks     int           `json:"rollbacks"`
	Flashes       int           `json:"flashes"`
	FlashFailures int           `json:"flash_failures"`
}
