// Package result holds what a campaign has found and what it is doing: all
// that the metrics, the page, the report and the clients know of it. Nothing
// in these types reveals a key.
package result

import (
	"cmp"
	"slices"
	"time"

	"github.com/leakloop/leakloop/analysis/onepixel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
)

// Format is the version of a campaign's folder.
const Format = 2

// State is where a campaign stands.
type State string

// The states of a campaign. Done, Stopped and Failed are final.
const (
	Queued  State = "queued"
	Running State = "running"
	Paused  State = "paused"
	Done    State = "done"
	Stopped State = "stopped"
	Failed  State = "failed"
)

// Summary is a campaign's summary.json.
type Summary struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Name   string `json:"name"`
	State  State  `json:"state"`
	// Cause says why the campaign is paused or failed, or why it ended early.
	Cause    string    `json:"cause,omitempty"`
	Started  time.Time `json:"started,omitzero"`
	Finished time.Time `json:"finished,omitzero"`
	// BenchTime is nil for a replay.
	BenchTime *BenchTime `json:"bench_time,omitempty"`

	// Bench is the kind of bench that measured every figure here.
	Bench   string   `json:"bench"`
	Setup   Setup    `json:"setup"`
	Planned int      `json:"cycles_planned"`
	Cycles  []Cycle  `json:"cycles"`
	Verdict *Verdict `json:"verdict"`
	// Requirements has an entry for each threshold under require:.
	Requirements []Requirement `json:"requirements,omitempty"`
	Warnings     []string      `json:"warnings,omitempty"`
	// TargetCost is what meeting the target would probably take, where a budget did not allow it.
	TargetCost *Cost `json:"target_cost,omitempty"`
	// Files are those of the folder that no other record has a checksum of.
	Files []File `json:"files,omitempty"`
}

// File is a path within a campaign's folder, and its SHA-256 in hex.
type File struct {
	Path   string `json:"path"`
	SHA256 string `json:"sha256"`
}

// Setup records how the figures were measured.
type Setup struct {
	Version     string            `json:"leakloop_version"`
	Instruments capture.BenchInfo `json:"instruments"`
	Chip        capture.Chip      `json:"chip"`
	Firmware    string            `json:"firmware"`
	Primitive   string            `json:"primitive"`
	Decrypts    bool              `json:"decrypts,omitempty"`
	Compiler    string            `json:"compiler,omitempty"`
	Flags       []string          `json:"compiler_flags,omitempty"`
	Defence     string            `json:"defence"`
	// Frozen says that the defended builds are controls, with constant randomness.
	Frozen          bool         `json:"frozen,omitempty"`
	Seed            capture.Seed `json:"seed,string"`
	RangeVolts      float64      `json:"range_volts"`
	IntervalSeconds float64      `json:"interval_seconds"`
	// Preprocessing lists, in words, what was done to the samples before the statistics.
	Preprocessing []string `json:"preprocessing"`
	// Instructions are the candidates for noise, if they were profiled on this bench.
	Instructions []NoiseInstruction `json:"noise_instructions,omitempty"`
}

// NoiseInstruction is the measured power of one candidate.
type NoiseInstruction struct {
	Text  string  `json:"instruction"`
	Volts float64 `json:"volts"`
	// FromBand is its distance from the nearest band of one-pixel perturbations, in volts; 0 inside one.
	FromBand float64 `json:"volts_from_band"`
	// LooksAlike says that a single trace cannot tell it from some CPU cycle of the cipher.
	LooksAlike bool `json:"looks_alike"`
	Chosen     bool `json:"chosen"`
}

// Cycle is one build and what was measured on it: a cycle's result.json.
type Cycle struct {
	Index          int    `json:"index"`
	FirmwareSHA256 string `json:"firmware_sha256"`
	// Defence names the kind of plan, and Plan describes it in a few words.
	Defence string `json:"defence"`
	Plan    string `json:"plan"`
	// Kept says that this build beat the best one before it.
	Kept bool `json:"kept"`
	// Shares is 0 unless leakloop masked the build.
	Shares     int     `json:"shares"`
	Pool       int     `json:"pool"`
	FlashBytes int     `json:"flash_bytes"`
	CPUCycles  int     `json:"cpu_cycles"` // of the whole call, averaged over the pool
	Overhead   float64 `json:"overhead"`   // CPUCycles over those of the untouched firmware
	// ConstantTime says that the same instructions ran under every key and input tried; nil without the emulator.
	ConstantTime *bool `json:"constant_time,omitempty"`
	// Unmarked lists the steps of AES that a build which hides loops leaves in the open.
	Unmarked []string `json:"unmarked_steps,omitempty"`
	Sites    []Site   `json:"sites"` // where this image has noise

	// Traces counts those with the campaign's key; Tally covers every capture of the cycle.
	Traces   int           `json:"traces"`
	Samples  int           `json:"samples"`
	Tally    capture.Tally `json:"tally"`
	Coverage Coverage      `json:"coverage"`

	SNR   *SNR   `json:"snr"`
	TTest *TTest `json:"ttest"`
	Mask  *Mask  `json:"advmask"`
	// Bands are where one-pixel perturbations lie, in ADC codes. Only cycle 0 looks for them.
	Bands []onepixel.Band `json:"onepixel_bands,omitempty"`
	// Leaks are the instructions that leak the key, strongest first.
	Leaks []Leak `json:"leaks"`
	// Public are the instructions that fail the t-test by handling plaintext or ciphertext.
	Public []Leak `json:"public_leaks"`

	// Finding is provisional, like Gain.
	Finding
	// Confirmation is what fresh traces showed of this build, where that fell short and the campaign went on.
	Confirmation *Finding `json:"failed_confirmation,omitempty"`
	// Disclosure is each attacker's count for the median byte.
	Disclosure map[rank.Name]*int `json:"traces_to_disclosure"`
	Attacks    []rank.Outcome     `json:"attacks"`
	// Gain is measured on the traces that chose the build, so it leans high; the verdict's does not.
	Gain *rank.Gain `json:"provisional_gain"`
}

// Site is an instruction of the compiler's untouched assembly.
type Site struct {
	ID          int    `json:"id"`
	Function    string `json:"function"`
	File        string `json:"file"`
	Line        int    `json:"line"`
	Instruction string `json:"instruction"`
	// Sample is where it leaked most or, without a leak, where it first runs; -1 if outside the window.
	Sample int `json:"sample"`
}

// Leak is the evidence against one instruction.
type Leak struct {
	Site
	Bytes []int   `json:"bytes"` // key bytes whose leaks fall here
	SNR   float64 `json:"snr"`
	T     float64 `json:"t"`
	// Evidence names the tests that it failed, and Foremost those by which it is among a key byte's strongest leaks.
	Evidence []string `json:"evidence"`
	Foremost []string `json:"foremost,omitempty"`
}

// SNR is the peak signal-to-noise ratio of each key byte's first S-box output, by Hamming weight.
type SNR struct {
	Traces     int         `json:"traces"`
	Peak       [16]float64 `json:"peak"`
	PeakSample [16]int     `json:"peak_sample"`
	Floor      float64     `json:"floor"` // what pure noise reads on average
	// Threshold is what noise does not reach for any byte at any sample. Format 1 has none.
	Threshold float64 `json:"threshold,omitempty"`
}

// TTest is Welch's test, fixed against random plaintexts.
type TTest struct {
	Traces int `json:"traces"`
	// Peak and SecondOrderPeak are the largest |t| at any sample.
	Peak            float64 `json:"peak"`
	SecondOrderPeak float64 `json:"second_order_peak"`
	// SecretPeak is the largest first-order |t| outside the handling of public data.
	SecretPeak float64 `json:"secret_peak"`
	// SecretSecondOrderPeak leaves those samples out: fixing public data changes their variance too.
	SecretSecondOrderPeak float64 `json:"secret_second_order_peak"`
	// SecretHigherPeaks is the same for orders 3 and 4, if they were tested.
	SecretHigherPeaks []float64 `json:"secret_higher_order_peaks,omitempty"`
	// Shares is the number that the replay found. TwoPoint and ThreePoint test the CPU cycles in which they pass.
	Shares     int        `json:"shares,omitempty"`
	TwoPoint   *TupleTest `json:"two_point,omitempty"`
	ThreePoint *TupleTest `json:"three_point,omitempty"`
	// Threshold holds the chance of a false alarm over all Tests to Alpha.
	Threshold float64 `json:"threshold"`
	Alpha     float64 `json:"alpha"`
	Tests     int     `json:"tests"`
	// Detectable is the smallest difference of means, in standard deviations, found with 95% power.
	Detectable float64 `json:"detectable_effect"`
	// Growth is Peak as the traces arrived.
	Growth []TPoint `json:"growth,omitempty"`
}

// Clean reports whether the test found nothing but the handling of public data.
func (t *TTest) Clean() bool { return t.SecretPeak <= t.Threshold }

// TupleTest is the t-test of the centred products of some pairs or triples of samples.
type TupleTest struct {
	Tuples int     `json:"tuples"`
	Peak   float64 `json:"peak"`
	// Samples are those of the tuple with the largest |t|.
	Samples []int `json:"samples"`
}

// LowestOrder returns the lowest statistical order at which the test fails, or 0 if there is none.
func (t *TTest) LowestOrder() int {
	peaks := [4]float64{t.SecretPeak, t.SecretSecondOrderPeak}
	copy(peaks[2:], t.SecretHigherPeaks)
	for i, tuples := range []*TupleTest{t.TwoPoint, t.ThreePoint} {
		if tuples != nil {
			peaks[i+1] = max(peaks[i+1], tuples.Peak)
		}
	}
	return slices.IndexFunc(peaks[:], func(peak float64) bool { return peak > t.Threshold }) + 1
}

// Worst returns the test that came furthest past its threshold, or nearest to it, or nil if there is none.
func Worst(tests []TTest) *TTest {
	if len(tests) == 0 {
		return nil
	}
	return new(slices.MaxFunc(tests, func(a, b TTest) int {
		return cmp.Compare(a.SecretPeak/a.Threshold, b.SecretPeak/b.Threshold)
	}))
}

// TPoint is the largest |t| after some traces.
type TPoint struct {
	Traces int     `json:"traces"`
	Peak   float64 `json:"peak"`
}

// Mask is the state of AdvMask.
type Mask struct {
	Steps int     `json:"steps"`
	Loss  float64 `json:"validation_loss"`
	// Detected counts the key bytes whose leak was confirmed on fresh traces.
	Detected int `json:"bytes_detected"`
}

// Best returns the last cycle that beat all before it.
func Best(cycles []Cycle) int {
	best := 0
	for i := range cycles {
		if cycles[i].Kept {
			best = i
		}
	}
	return best
}
