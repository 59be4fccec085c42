package campaign

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive"
	"github.com/leakloop/leakloop/daemon/defence"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/daemon/verdict"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/mask"
	"github.com/leakloop/leakloop/internal/errs"
)

// Settings is the campaign: section. docs/settings.md describes each one.
type Settings struct {
	Name     string `yaml:"name"`
	Firmware string `yaml:"firmware" path:"aes, aes-masked, board"`
	// Confine keeps a build from reading anything outside its sources. The daemon sets it for uploads.
	Confine bool           `yaml:"confine"`
	Build   firmware.Build `yaml:"build"`

	Primitive string `yaml:"primitive"`
	Direction string `yaml:"direction"`
	// Sizes and KnownAnswers describe a custom primitive.
	Sizes        primitive.Sizes        `yaml:"sizes"`
	KnownAnswers []firmware.KnownAnswer `yaml:"known_answers"`
	Key          *Key                   `yaml:"key"`
	Seed         *capture.Seed          `yaml:"seed"`

	// TargetTraces is what the best attacker should need. Nil follows require:, or else is result.DefaultTarget.
	TargetTraces *int `yaml:"target_traces"`
	// Cycles is the most builds to measure; read it with MostCycles.
	Cycles *int `yaml:"cycles"`
	Traces int  `yaml:"traces"`
	// The other counts follow Traces where they are nil.
	ProfilingTraces *int    `yaml:"profiling_traces"`
	TTestTraces     *int    `yaml:"ttest_traces"`
	TTestOrder      int     `yaml:"ttest_order"`
	Window          string  `yaml:"window"`
	WindowCycles    int     `yaml:"window_cpu_cycles"`
	MaxClipped      float64 `yaml:"max_clipped"`

	Defence defence.Kind `yaml:"defence"`
	// Shares is nil for as many as the target takes.
	Shares        *int     `yaml:"shares"`
	Locate        []string `yaml:"locate"`
	Pool          int      `yaml:"pool"`
	MaxOverhead   *float64 `yaml:"max_overhead"`
	MaxFlashBytes int      `yaml:"max_flash_bytes"`
	Freeze        bool     `yaml:"freeze_randomness"`
	Delivery      string   `yaml:"delivery"`
	RebuildEvery  int      `yaml:"rebuild_every"`

	Attackers []rank.Name          `yaml:"attackers"`
	Keep      string               `yaml:"keep"`
	Verdict   VerdictSettings      `yaml:"verdict"`
	Stop      StopSettings         `yaml:"stop"`
	Require   verdict.Requirements `yaml:"require"`
}

// VerdictSettings size the captures that confirm the chosen build. Nil counts follow the cycles'.
type VerdictSettings struct {
	Traces          *int `yaml:"traces"`
	ProfilingTraces *int `yaml:"profiling_traces"`
	TTestTraces     *int `yaml:"ttest_traces"`
	// FixedInputs is the number of t-tests, each with its own fixed plaintext: one can hide a leak.
	FixedInputs int         `yaml:"fixed_inputs"`
	Attackers   []rank.Name `yaml:"attackers"`
}

// StopSettings end a campaign before its last cycle. Zero turns each off.
type StopSettings struct {
	Plateau int     `yaml:"plateau"` // cycles in a row that were no better
	Gain    float64 `yaml:"gain"`    // reached by the low end of the provisional interval
}

// The words that settings take.
const (
	firmwareOnBoard = "board"

	windowAuto  = "auto"
	windowMarks = "marks"
	windowCall  = "call"

	deliveryFlash = "flash"
	deliveryRAM   = "ram"

	locateAll = "all"

	keepAuto       = "auto"
	keepAll        = "all"
	keepBest       = "best"
	keepStatistics = "statistics"
)

// Limits on settings, well above what a bench can do in a month.
const (
	maxCycles      = 1000
	maxTraces      = 1_000_000_000
	leastProfiling = 40 // what the profiled attackers take
	maxPool        = 1024
	maxNameBytes   = 200
)

// Defaults returns a campaign that takes about a minute on the simulated bench.
func Defaults() Settings {
	return Settings{
		Primitive:  "aes-128",
		Direction:  encrypt,
		Firmware:   "aes",
		TTestOrder: 2,
		Traces:     2000,
		Window:     windowAuto,
		MaxClipped: 0.01,
		Defence:    defence.Auto,
		Locate:     []string{locateAll},
		Pool:       32,
		Delivery:   deliveryFlash,
		Attackers:  []rank.Name{attack.CPA, attack.Window, attack.Realign, attack.Template},
		Keep:       keepAuto,
		Verdict:    VerdictSettings{FixedInputs: 2},
	}
}

// Validate returns the first setting that is wrong.
func (s Settings) Validate() error {
	return firstError(
		need("name", len(s.Name) <= maxNameBytes && utf8.ValidString(s.Name) &&
			!strings.ContainsFunc(s.Name, unicode.IsControl),
			fmt.Sprintf("must be one line of text, of at most %d bytes", maxNameBytes)),
		need("firmware", s.Firmware != "", "must be aes, aes-masked, board, a folder of sources or an image"),
		under("build", s.Build.Validate()),
		oneOf("direction", []string{encrypt, decrypt}, s.Direction),
		s.validatePrimitive(),
		within("target_traces", s.Target(), 1, maxTraces),
		within("ttest_order", s.TTestOrder, 2, 4),
		within("cycles", s.MostCycles(), 1, maxCycles),
		within("traces", s.Traces, measure.MinTraces, maxTraces),
		within("profiling_traces", s.cycleCounts().Profiling, leastProfiling, maxTraces),
		within("verdict.profiling_traces", s.verdictCounts().Profiling, leastProfiling, maxTraces),
		count("ttest_traces", s.TTestTraces),
		oneOf("window", []string{windowAuto, windowMarks, windowCall}, s.Window),
		within("window_cpu_cycles", s.WindowCycles, 0, measure.MaxWindowCycles),
		within("max_clipped", s.MaxClipped, 0, 1),
		oneOf("defence", defence.Kinds(), s.Defence),
		within("shares", or(s.Shares, mask.MinShares), mask.MinShares, mask.MaxShares),
		need("shares", s.Shares == nil || s.Defence == defence.Mask || s.Defence == defence.Auto,
			"applies to defence: mask and auto only"),
		oneOf("locate", append([]string{locateAll}, measure.Tests()...), s.Locate...),
		need("locate", len(s.Locate) > 0, "must name some evidence; defence: none is the way to insert nothing"),
		within("pool", s.Pool, 1, maxPool),
		within("max_overhead", or(s.MaxOverhead, 1), 1, 1000),
		within("max_flash_bytes", s.MaxFlashBytes, 0, 1<<20),
		oneOf("delivery", []string{deliveryFlash, deliveryRAM}, s.Delivery),
		within("rebuild_every", s.RebuildEvery, 0, maxTraces),
		need("rebuild_every", s.RebuildEvery == 0 || s.Delivery == deliveryRAM,
			"would wear out the flash: set delivery: ram"),
		need("rebuild_every", s.RebuildEvery == 0 || s.Defence == defence.Delay || s.Defence == defence.Random,
			"applies to defence: delay and random only"),
		need("ttest_traces", s.Defence != defence.Scrub || s.cycleCounts().TTest > 0,
			"cannot be 0 for defence: scrub, which works from the t-test"),
		attackers("attackers", s.Attackers),
		need("attackers", slices.ContainsFunc(s.Attackers, func(n rank.Name) bool { return n != attack.Oracle }),
			"must name an attacker other than the oracle"),
		oneOf("keep", []string{keepAuto, keepAll, keepBest, keepStatistics}, s.Keep),
		count("verdict.traces", s.Verdict.Traces),
		count("verdict.ttest_traces", s.Verdict.TTestTraces),
		within("verdict.fixed_inputs", s.Verdict.FixedInputs, 1, 16),
		attackers("verdict.attackers", s.Verdict.Attackers),
		within("stop.plateau", s.Stop.Plateau, 0, maxCycles),
		within("stop.gain", s.Stop.Gain, 0, maxTraces),
		within("require.min_gain", s.Require.MinGain, 0, maxTraces),
		within("require.min_traces_to_disclosure", s.Require.MinTracesToDisclosure, 0, maxTraces),
		within("require.max_overhead", s.Require.MaxOverhead, 0, 1000),
		within("require.max_flash_bytes", s.Require.MaxFlashBytes, 0, 1<<20),
	)
}

func firstError(all ...error) error { return cmp.Or(all...) }

// under puts the name of a section before that of a setting in it.
func under(section string, err error) error {
	if setting, ok := errors.AsType[*errs.SettingError](err); ok {
		return need(section+"."+setting.Key, false, setting.Problem)
	}
	return err
}

func need(key string, ok bool, problem string) error {
	if ok {
		return nil
	}
	return &errs.SettingError{Key: key, Problem: problem}
}

func within[T int | float64](key string, value, low, high T) error {
	return need(key, low <= value && value <= high, fmt.Sprintf("must be from %v to %d", low, int(high)))
}

// count checks an optional number of traces, where 0 leaves the capture out.
func count(key string, n *int) error {
	if n == nil || *n == 0 {
		return nil
	}
	return within(key, *n, measure.MinTraces, maxTraces)
}

func attackers(key string, names []rank.Name) error {
	for _, name := range names {
		if _, err := attack.Traits(name); err != nil {
			return need(key, false, err.Error())
		}
	}
	return nil
}

func oneOf[T ~string](key string, valid []T, values ...T) error {
	words := make([]string, len(valid))
	for i, word := range valid {
		words[i] = string(word)
	}
	unknown := slices.ContainsFunc(values, func(v T) bool { return !slices.Contains(valid, v) })
	return need(key, !unknown, "must be one of "+strings.Join(words, ", "))
}

// Target returns the traces that the best attacker should need.
func (s *Settings) Target() int {
	return or(s.TargetTraces, cmp.Or(s.Require.MinTracesToDisclosure, result.DefaultTarget))
}

// MostCycles returns the number of builds that may be measured, counting the untouched one.
func (s *Settings) MostCycles() int { return or(s.Cycles, s.Defence.UsualCycles()) }

func (s *Settings) keepTTests() measure.Keep {
	switch s.Keep {
	case keepAuto:
		return measure.KeepShort
	case keepStatistics:
		return measure.KeepNone
	}
	return measure.KeepAll
}

// wholeCall reports whether the cycles capture the whole call, as the verdict always does.
func (s *Settings) wholeCall(needs defence.Needs) bool {
	return s.Window == windowCall || s.Window == windowAuto && needs.WholeCall
}

// tests returns the tests whose evidence picks sites.
func (s *Settings) tests() []string {
	if slices.Contains(s.Locate, locateAll) {
		return measure.Tests()
	}
	return s.Locate
}

func (s *Settings) cycleCounts() measure.Counts {
	return measure.Counts{
		Attack: s.Traces, Profiling: or(s.ProfilingTraces, max(s.Traces, leastProfiling)),
		TTest: or(s.TTestTraces, s.Traces), FixedInputs: 1,
	}
}

func (s *Settings) verdictCounts() measure.Counts {
	c, v := s.cycleCounts(), s.Verdict
	return measure.Counts{
		Attack: or(v.Traces, c.Attack), Profiling: or(v.ProfilingTraces, c.Profiling),
		TTest: or(v.TTestTraces, c.TTest), FixedInputs: v.FixedInputs,
	}
}

func or[T int | float64](n *T, otherwise T) T {
	if n == nil {
		return otherwise
	}
	return *n
}
