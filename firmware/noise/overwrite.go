package noise

import (
	"slices"
	"strings"
)

// Overwrites returns the register that the site's instruction writes without reading,
// and which is therefore free for use just before it. It returns "" unless that is certain.
func (s Site) Overwrites() string {
	in := instruction(s.Text)
	operands := in.operands()
	isOneOf := func(mnemonics string) bool {
		return slices.ContainsFunc(strings.Fields(mnemonics), func(m string) bool { return in.mnemonic() == m || in.mnemonic() == m+"s" })
	}
	// With two operands, the instructions of the second list read their destination.
	writes := isOneOf("ldr ldrb ldrh ldrsb ldrsh mov movw mvn uxtb uxth sxtb sxth ubfx sbfx rev rev16 rbit") ||
		len(operands) >= 3 && isOneOf("add sub rsb and orr orn eor bic lsl lsr asr ror mul mla") &&
			(register(operands[2]) >= 0 || strings.HasPrefix(operands[2], "#"))
	target := register(operands[0])
	sources := statement{args: strings.Join(operands[1:], ",")}.registers()
	const sp = 13
	if !writes || s.Conditional || target < 0 || target == sp || target == pc || sources&(1<<target) != 0 {
		return ""
	}
	return operands[0]
}
