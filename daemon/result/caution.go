package result

// Caution is a weakness of the measurement that the user should hear of. The report has the words.
type Caution uint8

// The cautions.
const (
	// Untimed: the trigger cannot be recorded, so the code was not timed on the chip.
	Untimed Caution = iota
	// TimingLoose: the code's timing on the chip is not known to two instructions.
	TimingLoose
	// Clipped: too many traces left the widest range.
	Clipped
	// KeyGuessed: a recording holds no key, so the one that CPA found stands in.
	KeyGuessed
	// Recaptured: stored traces were found damaged, set aside and captured again.
	Recaptured
)

// The entries of Setup.Preprocessing that do not vary.
const (
	StepClockRecovered = "The target's clock was recovered from each trace, and the trace resampled to 4 samples " +
		"per CPU cycle."
	StepRealigned    = "The image runs with delays, so the t-test and the sites are those of realigned traces."
	StepDelaysUndone = "For the curves, the t-test and the sites, each copy's known delays were undone. Attackers " +
		"were not told them."
)
