package report

import (
	"fmt"

	"github.com/leakloop/leakloop/daemon/result"
)

// Warning puts a caution into words.
func Warning(caution result.Caution) string {
	return [...]string{
		result.Untimed: "The trigger is on EXT, which cannot be recorded, so the code was not timed on the chip. " +
			"Sites and the window's end rest on the emulator's timing and may be wrong: wire the trigger to a channel.",
		result.TimingLoose: "The code's timing on the chip could not be pinned down to two instructions, " +
			"so sites may lie beside their leaks.",
		result.Clipped: "More traces were clipped than max_clipped allows, and no wider range was on offer. " +
			"Clipping hides leakage: these figures may flatter the firmware.",
		result.Recaptured: "Some stored traces were found damaged. They were moved to set-aside/ in their folder, " +
			"and captured again.",
		result.KeyGuessed: "The recording holds no key. These figures rest on the key that CPA found.",
	}[caution]
}

// RangeWidened says that a campaign started again on another range, in volts, and where its old cycles are.
func RangeWidened(from, to float64, folder string) string {
	return fmt.Sprintf("Traces clipped on the ±%g V range, so the campaign started again on ±%g V. What it had "+
		"measured is in %s.",
		from, to, folder)
}

// NotEmulated says that a finished image does not run in the emulator, and why.
func NotEmulated(obstacle string) string {
	return "The image does not run in the emulator, so it gets no leaking instructions and no replay: " + obstacle
}
