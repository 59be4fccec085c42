// Package attack recovers AES keys from traces with a panel of attackers, and
// says how many traces each of them needed.
package attack

// Name identifies an attacker.
type Name string

// The attackers.
const (
	CPA         Name = "cpa"
	Window      Name = "window"
	Realign     Name = "realign"
	SecondOrder Name = "cpa2"
	Template    Name = "template"
	QDA         Name = "qda"
	Slots       Name = "slots"
	MLP         Name = "mlp"
	CNN         Name = "cnn"
	// Columns is an estimate, made with the true key, of a search of all 2^32 guesses at each column. It guesses no key.
	Columns Name = "columns"
	// Oracle is told which copy of the cipher ran. It shows a bound and stays out of verdicts.
	Oracle Name = "oracle"
)

// Disclosure is the number of traces from which a secret stays found, as the
// median over disjoint attack sets. Nil means more than were captured.
type Disclosure struct {
	// WeakestByte is the count for the byte that falls first.
	WeakestByte *int `json:"weakest_byte"`
	MedianByte  *int `json:"median_byte"`
	// WholeKey is reached when the key's rank stays under 2^32.
	WholeKey *int `json:"whole_key"`
}

// Counts is a Disclosure with a number in every place.
type Counts struct {
	WeakestByte int `json:"weakest_byte"`
	MedianByte  int `json:"median_byte"`
	WholeKey    int `json:"whole_key"`
}

// Trial is one secret attacked in disjoint sets of one size.
type Trial struct {
	Size int `json:"set_size"`
	// Counts has, for each set, the traces from which the secret stayed found, or 0 if it did not.
	Counts []int `json:"counts"`
}

// Trials holds the trials behind a Disclosure. Each count comes from the variant that did best at it.
type Trials struct {
	Bytes       []Trial `json:"bytes"` // in the order attacked
	WeakestByte Trial   `json:"weakest_byte"`
	WholeKey    Trial   `json:"whole_key"`
}

// Outcome is what one attacker achieved on one set.
type Outcome struct {
	Attacker Name `json:"attacker"`
	// Estimated says that the counts were worked out with the true key, and no attack was run. There are then no Ranks.
	Estimated bool `json:"estimated,omitempty"`
	// Variant says in words which of the attacker's targets and settings did best.
	Variant    string     `json:"variant"`
	Traces     int        `json:"traces"`      // attacked, over all sets
	Sets       int        `json:"attack_sets"` // disjoint
	Disclosure Disclosure `json:"traces_to_disclosure"`
	// EntropyBits is log2 of the whole key's rank after all the traces.
	EntropyBits float64     `json:"entropy_bits"`
	Ranks       []RankPoint `json:"ranks"`
	// Floor is the low end of the 95% interval of each count. Where the attacker failed
	// it is half the traces: a count that it would very probably not have done with.
	Floor Counts `json:"traces_to_disclosure_low"`
	// Trials is what the counts were taken from. It is nil if the true key was not
	// known; EntropyBits is then the entropy of the attacker's own belief.
	Trials *Trials `json:"trials,omitempty"`

	// The rest describes profiled attackers only.
	Profiling int             `json:"profiling_traces,omitempty"`
	Accuracy  *float64        `json:"accuracy,omitempty"` // share of attack traces put in the right class
	Learning  []LearningPoint `json:"learning,omitempty"`
	// Improving says that more profiling traces would probably make this attacker stronger.
	Improving bool `json:"still_improving,omitempty"`
}

// RankPoint is one point of a rank curve. Rank 0 is the true key byte in first place.
type RankPoint struct {
	Traces int     `json:"traces"`
	Mean   float64 `json:"mean"` // over bytes and attack sets
	Low    float64 `json:"low"`  // 10th percentile
	High   float64 `json:"high"` // 90th percentile
	// KeyBits is log2 of the whole key's rank, as the median over attack sets.
	KeyBits float64 `json:"key_bits"`
}

// LearningPoint is a profiled attacker's strength after part of the profiling traces.
type LearningPoint struct {
	Profiling  int  `json:"profiling_traces"`
	MedianByte *int `json:"traces_to_disclosure"`
}

// Gain is the factor by which a defence raised the traces that the best attacker needs.
type Gain struct {
	// Attacker did best on the defended build, and BaselineAttacker on the untouched one.
	Attacker         Name    `json:"attacker"`
	BaselineAttacker Name    `json:"baseline_attacker"`
	Ratio            float64 `json:"gain"`
	// Low and High bound a 95% confidence interval. High is nil where the traces ran out.
	Low  float64  `json:"gain_low"`
	High *float64 `json:"gain_high"`
	// AtLeast says that nobody broke the defended build, so Ratio is only a lower bound.
	AtLeast bool `json:"gain_is_lower_bound"`
	// Before and After hold the least count of any attacker, place by place.
	Before Disclosure `json:"before"`
	After  Disclosure `json:"after"`
	// Ratio is the median byte's gain. These two are nil where the baseline held.
	WeakestByte *Factor `json:"weakest_byte_gain"`
	WholeKey    *Factor `json:"whole_key_gain"`
}

// Factor is a gain in one count of a Disclosure. Its fields mean what Gain's do.
type Factor struct {
	Attacker         Name     `json:"attacker"`
	BaselineAttacker Name     `json:"baseline_attacker"`
	Ratio            float64  `json:"gain"`
	Low              float64  `json:"gain_low"`
	High             *float64 `json:"gain_high"`
	AtLeast          bool     `json:"gain_is_lower_bound"`
}
