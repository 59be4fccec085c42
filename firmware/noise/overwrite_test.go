package noise

import "testing"

func TestOverwrites(t *testing.T) {
	for text, want := range map[string]string{
		"ldrb r2, [r4, r3]": "r2", "ldrb r2, [r4, r2]": "", "ldr lr, [sp], #4": "lr", "ldr pc, [sp], #4": "",
		"eor r3, r1, r2, lsl #8": "r3", "eors r3, r2": "", "eor r3, r2, lsl #8": "", "lsrs r1, r3, #8": "r1",
		"eor ip, r1, r12": "", "movt r0, #1": "", "movs r0, #1": "r0", "strb r0, [r1]": "", "bfi r0, r1, #0, #8": "",
	} {
		if got := (Site{Text: text}).Overwrites(); got != want {
			t.Errorf("%s overwrites %q, want %q", text, got, want)
		}
	}
	if got := (Site{Text: "mov r0, r1", Conditional: true}).Overwrites(); got != "" {
		t.Errorf("a conditional instruction overwrites %q", got)
	}
}
