package cortexm

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/chip"
)

// transcript is a Listener that keeps every cycle, with its values.
type transcript struct {
	cycles []Cycle
	learnt int // of those
}

func (l *transcript) Hear(cycles []Cycle) { l.cycles = append(l.cycles, cycles...) }

func (l *transcript) Learn(cycles []Cycle, _ int) func([]uint32) {
	return func(v []uint32) {
		l.learnt += len(cycles)
		for _, c := range cycles {
			l.cycles = append(l.cycles, Cycle{
				c.Head, v[c.A], v[c.B], v[c.Shifted], v[c.Old], v[c.New],
				v[c.Address], v[c.Data], v[c.Word], v[c.Replaced],
			})
		}
	}
}

// randomLoop is mostly what a straight holds. In one round of eight its pointer, r11, meets the
// frame, in one it is not aligned, and in one it is in the CCM.
func randomLoop(random *rand.Rand, n int) string {
	choose := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	r := func() string { return fmt.Sprint("r", random.IntN(10)) }
	operand := func() string {
		shifted := fmt.Sprintf("%s, %s #%d", r(), choose("lsl", "lsr", "ror"), 1+random.IntN(31))
		return choose(r(), r(), shifted, "#0", "#0x3FC", "#0xAB00AB00")
	}
	lines := []string{
		"sub sp, #256; 1: add r12, #4; and r11, r12, #28; adr r10, 2f; ldr r11, [r10, r11]; str r11, [sp, #200]; b 3f",
		".align 2; 2: .word 0x20009F00, 0x20004001, 0x10000000; .rept 5; .word 0x20004000; .endr; 3:",
	}
	for range n {
		line := choose(
			fmt.Sprintf("%s %s, %s, %s", choose("eor", "and", "orr", "bic", "orn", "add"), r(), r(), operand()),
			fmt.Sprintf("%s %s, %s", choose("mov", "mvn"), r(), operand()),
			fmt.Sprintf("%s %s, [%s, #%d]", choose("ldr", "str"), r(), choose("sp", "r11"), 4*random.IntN(20)),
			choose("ldr "+r()+", [sp, #8]", "uxtb "+r()+", "+r()+", ror #8", "add "+r()+", r12", "and r3, r3, r3",
				"ldr r10, [sp, #200]; ldr "+r()+", [r10, #80]"),
		)
		if random.IntN(300) == 0 {
			line = choose("subs r0, r1", "add r10, sp, #16; str r2, [r10]", "it cs; eorcs r1, r2")
		}
		lines = append(lines, line)
	}
	return strings.Join(append(lines, "b 1b"), "\n")
}

func TestStraightsRunAsStepDoes(t *testing.T) {
	random := capture.Seed(1).Rand()
	for i, n := range []int{20, 40, 100, 300, 300, 600, 1500} {
		program := assemble(t, pick[uint32](i == 3, chip.SRAMAddress, chip.FlashAddress), randomLoop(random, n))
		config, heard := Config{ExtraWaitStates: i % 3}, new(transcript)
		slow, quiet, listened := load(t, config, program), load(t, config, program), load(t, config, program)
		slow.Record(true)
		listened.Listen(heard)
		learnt := 0
		for range 30 {
			until := slow.cycles + uint64(random.IntN(40*n))
			for slow.fault == nil && slow.cycles < until {
				slow.step()
			}
			for _, c := range []*Chip{quiet, listened} {
				if _, err := c.Advance(until); err != nil {
					t.Fatal(err)
				}
				if c.cycles != slow.cycles || c.PC() != slow.PC() || c.Registers() != slow.Registers() ||
					!bytes.Equal(c.sram, slow.sram) || !bytes.Equal(c.ccm, slow.ccm) {
					t.Fatalf("%d instructions: the state differs at CPU cycle %d", n, until)
				}
			}
			if !slices.Equal(heard.cycles, slow.Recorded()) {
				t.Fatalf("%d instructions: the record differs before CPU cycle %d", n, until)
			}
			learnt += heard.learnt
			*heard = transcript{}
		}
		if 4*learnt < int(slow.cycles) {
			t.Errorf("%d instructions: only %d of %d CPU cycles ran in straights", n, learnt, slow.cycles)
		}
	}
}
