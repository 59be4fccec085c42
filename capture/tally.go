package capture

import "errors"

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

// count adds n traces under the reason that err gives, if it is a fault.
func (r *Rejected) count(err error, n int) {
	switch {
	case errors.Is(err, ErrTrigger):
		r.Trigger += n
	case errors.Is(err, ErrLink):
		r.Link += n
	case errors.Is(err, ErrCiphertext):
		r.Ciphertext += n
	case errors.Is(err, ErrScope):
		r.Scope += n
	}
}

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

// Tally accounts for the traces of b as stored.
func (b *Batch) Tally() Tally {
	t := Tally{Captured: b.Len(), Stored: b.Len()}
	for _, flags := range b.Flags {
		if flags&Clipped != 0 {
			t.Clipped++
			if flags&Fixed != 0 {
				t.ClippedFixed++
			}
		}
	}
	return t
}

// Tally accounts for the traces of r as captured and rejected.
func (r Rejected) Tally() Tally { return Tally{Captured: r.Total(), Rejected: r} }
