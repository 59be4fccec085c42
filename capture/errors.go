package capture

import "errors"

// ErrInput matches every error that the user can mend by giving other input:
// a setting, a flag, a file. Commands exit with status 2 on it.
var ErrInput = errors.New("bad input")

// BadInput marks err as ErrInput without changing its text.
func BadInput(err error) error {
	if err == nil {
		return nil
	}
	return inputError{err}
}

type inputError struct{ error }

func (e inputError) Unwrap() error      { return e.error }
func (inputError) Is(target error) bool { return target == ErrInput }

// SettingError is what a settings struct's Validate method returns. The config
// package prefixes the struct's own place and adds the file and line.
type SettingError struct {
	Key     string // YAML name within the struct, dotted if nested
	Problem string // what is wrong and what would be right; never a key's value
}

func (e *SettingError) Error() string { return e.Key + ": " + e.Problem }

// Is makes a SettingError match ErrInput.
func (*SettingError) Is(target error) bool { return target == ErrInput }

// Errors by which drivers say why a batch failed. Acquisition discards the
// batch, counts it under the matching Reason, recovers and tries again; any
// other error ends it.
var (
	// ErrTrigger means that the scope saw fewer triggers than it was armed for.
	ErrTrigger = errors.New("missed trigger")
	// ErrLink means that the target's reply was missing, short or garbled, or its port is gone.
	ErrLink = errors.New("target link failed")
	// ErrCiphertext means that the target answered, but not with what the host's AES gives.
	ErrCiphertext = errors.New("wrong ciphertext")
	// ErrScope means that the scope stopped answering or was unplugged.
	ErrScope = errors.New("scope failed")
)

// Reason names why traces were rejected, in metrics and results.
type Reason string

// The reasons for a rejection.
const (
	ReasonTrigger    Reason = "trigger"
	ReasonLink       Reason = "link"
	ReasonCiphertext Reason = "ciphertext"
	ReasonScope      Reason = "scope"
)

// Rejected counts discarded traces by reason.
type Rejected struct {
	Trigger    int `json:"trigger"`
	Link       int `json:"link"`
	Ciphertext int `json:"ciphertext"`
	Scope      int `json:"scope"`
}

// Total returns the count over all reasons.
func (r Rejected) Total() int { return r.Trigger + r.Link + r.Ciphertext + r.Scope }

// Tally accounts for traces: Captured is always Stored plus all that were Rejected.
type Tally struct {
	Captured int      `json:"captured"`
	Stored   int      `json:"stored"`
	Rejected Rejected `json:"rejected"`
	// Clipped counts stored traces that left the ADC's range, and ClippedFixed
	// those of them in the fixed group of a t-test.
	Clipped      int `json:"clipped"`
	ClippedFixed int `json:"clipped_fixed"`
}

// Add adds other to t.
func (t *Tally) Add(other Tally) {
	t.Captured += other.Captured
	t.Stored += other.Stored
	t.Rejected.Trigger += other.Rejected.Trigger
	t.Rejected.Link += other.Rejected.Link
	t.Rejected.Ciphertext += other.Rejected.Ciphertext
	t.Rejected.Scope += other.Rejected.Scope
	t.Clipped += other.Clipped
	t.ClippedFixed += other.ClippedFixed
}
