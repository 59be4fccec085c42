package cortexm

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/chip"
)

const (
	// pins clocks GPIOA and USART1, and gives PA9 and PA10 to the USART and PA12 to the trigger.
	pins = `put 0x40021014, 1<<17; put 0x40021018, 1<<14; put 0x48000000, 0x01280000; put 0x48000024, 0x770; `
	// serial adds 230400 baud from the internal 8 MHz.
	serial = pins + `put 0x4001380C, 35; put 0x40013800, 0xD; `
	echo   = `ldr r0, =0x40013800
		1: ldr r1, [r0, #0x1C]; lsls r1, #26; bpl 1b; ldr r2, [r0, #0x24]
		2: ldr r1, [r0, #0x1C]; lsls r1, #24; bpl 2b; str r2, [r0, #0x28]; b 1b`
)

func TestFaultsNameTheInstruction(t *testing.T) {
	// The instruction at fault is the last of each program.
	for _, c := range []struct {
		text string
		want error
		says string
	}{
		{"nop; udf #7", ErrInstruction, "0xde07"},
		{"svc #1", ErrInstruction, "0xdf01"},
		{"nop; .inst.w 0xEE300A20", ErrInstruction, "0xee300a20"}, // VADD
		{"movs r0, #0; ldr r0, [r0]", ErrAddress, "read of 0x00000000"},
		{"ldr r0, =0x20009FFE; ldr r0, [r0]", ErrAddress, "read of 0x20009ffe"},
		{"put 0x08000100, 1", ErrAddress, "read-only memory at 0x08000100"},
		{"put 0x40000000, 1", ErrAddress, "write to 0x40000000"},
		{"ldr r0, =0x20000002; ldm r0, {r0, r1}", ErrAddress, "not aligned"},
		{"ldr r0, =0x08000008; bx r0", ErrAddress, "Thumb bit"},
		{"ldr r0, =0x30000001; bx r0", ErrAddress, "branch to 0x30000000"},
		{"ldr r0, =0x20000000; mov sp, r0; push {r0}", ErrAddress, "write to 0x1ffffffc"},
		{"nop; b .", ErrRunaway, "still running"},
		{"ldr r0, =0x50060804; ldr r0, [r0]", ErrAddress, "an STM32F303 lacks: draw from leakloop_random"},
		{"put 0x40023830, 1", ErrAddress, "set bench.chip to stm32f405"},
		{"put 0x48000018, 1", ErrPeripheral, "RCC_AHBENR"},
		{"put 0x40013800, 1", ErrPeripheral, "RCC_APB2ENR"},
		{"put 0xE0001000, 1", ErrPeripheral, "TRCENA"},
		{serial + "put 0x4001380C, 64", ErrPeripheral, "while the USART is enabled"},
		{serial + "put 0x40013828, 1; str r1, [r0]; str r1, [r0]", ErrPeripheral, "before TXE"},
		{"put 0x40021004, 0x180000; put 0x40021000, 0x01000001; put 0x40021004, 0x180002", ErrPeripheral, "too few wait states for 32000000"},
		{"put 0x40021000, 0x01000001; put 0x40021004, 0x180000", ErrPeripheral, "while it runs"},
	} {
		program := assemble(t, chip.FlashAddress, c.text+"\n9: .ltorg; .align 2; .word 9b")
		core := load(t, Config{}, program)
		end := core.load(chip.FlashAddress+uint32(len(program.Bytes))-4, 4)
		err := core.Run(1e5)
		var fault *Fault
		if !errors.Is(err, c.want) || !errors.As(err, &fault) || !strings.Contains(err.Error(), c.says) {
			t.Errorf("%s: got %v, want %v and %q", c.text, err, c.want, c.says)
		} else if fault.PC >= end || fault.PC < end-4 {
			t.Errorf("%s: blames %#x, and the program ends at %#x", c.text, fault.PC, end)
		}
	}
}

// pulse returns the CPU cycles that text takes between two edges of the trigger, and their record.
func pulse(t *testing.T, config Config, address uint32, setUp, text string) []Cycle {
	t.Helper()
	c := load(t, config, assemble(t, address, serial+setUp+`
		ldr r6, =0x20004000; ldr r7, =0x08000000; ldr r4, =0x48000018; mov r5, #1<<12; mov r8, #1<<28
		b 8f; .p2align 3; 8: nop.w; str.w r5, [r4]; `+text+"; str.w r8, [r4]; "+echo))
	c.Record(true)
	if err := c.Run(1e4); err != nil {
		t.Fatal(err)
	}
	edges := c.Edges()
	if len(edges) != 2 || !edges[0].High || edges[1].High {
		t.Fatalf("edges %v, want one pulse", edges)
	}
	log := c.Recorded()[edges[0].Cycle:edges[1].Cycle]
	for i, cycle := range slices.Backward(log) { // leave out the store that ends the pulse
		if cycle.First {
			return log[:i]
		}
	}
	return nil
}

func TestTiming(t *testing.T) {
	const oneWait, twoWaits, noPrefetch = "put 0x40022000, 0x11", "put 0x40022000, 0x12", "put 0x40022000, 0x01"
	const fourWide = "nop.w; nop.w; nop.w; nop.w"
	for _, c := range []struct {
		setUp, text string
		want        int
	}{
		{"", "adds r0, r1; eor r0, r1, r2, lsl #3; mul r0, r1; umull r0, r1, r2, r3; nop", 5},
		{"", "ldr r0, [r6]", 2},
		{"", "ldr r0, [r6]; ldrb r1, [r6]; ldr r2, [r6]", 4},
		{"movs r0, #0; ldr r6, =0x20004000; str r0, [r6]", "ldr r0, [r6]; ldr r1, [r6, r0]", 4},
		{"", "str r0, [r6]; str r0, [r6], #4", 2},
		{"movs r0, #0", "str r0, [r6, r0]", 2},
		{"movs r0, #0", "ldr r1, [r6]; str r1, [r6, r0]", 3},
		{"put 0x20004000, 0; movs r0, #0", "ldr r1, [r6]; str r0, [r6, r1]", 4},
		{"", "adds r0, r6, #4; ldr r1, [r0]; movs r2, #0; str r1, [r6, r2]", 1 + 1 + 2 + 1 + 1 + 2},
		{"", "adds r0, #4; str r0, [r6]", 2},
		{"put 0x20004000, 1f+1", "ldr pc, [r6]; 1:", 5},
		{"movs r0, #0", "tbb [pc, r0]; .byte 1, 1", 6},
		{"", "ldrd r0, r1, [r6]; push {r0-r3}; pop {r0-r2}", 3 + 5 + 4},
		{"", "cmp r0, r0; bne 1f; beq 1f; nop; 1:", 1 + 1 + 2},
		{"", "bl 1f; b 2f; 1: push {lr}; pop {pc}; 2:", 2 + 2 + 4 + 2},
		{"movs r0, #3; movs r1, #7", "udiv r0, r0, r1", 2},
		{"mvn r0, #0; movs r1, #1", "udiv r0, r0, r1", 12},
		{oneWait, fourWide, 4},
		{oneWait, "ldr r0, [r7]; ldr r1, [r6]", 4},
		{oneWait, "b 1f; 1:", 3},
		{twoWaits, fourWide, 6},
		{noPrefetch, "nop; nop; nop; nop", 5},
	} {
		if got := len(pulse(t, Config{}, chip.FlashAddress, c.setUp, c.text)); got != c.want {
			t.Errorf("%s | %s: %d cycles, want %d", c.setUp, c.text, got, c.want)
		}
	}
	if got := len(pulse(t, Config{ExtraWaitStates: 1}, chip.FlashAddress, "", "b 1f; 1:")); got != 3 {
		t.Errorf("a branch with an extra wait state takes %d cycles, want 3", got)
	}
	if got := len(pulse(t, Config{}, chip.SRAMAddress, twoWaits, "b 1f; 1:"+fourWide)); got != 6 {
		t.Errorf("code in SRAM takes %d cycles, want 6 with no wait", got)
	}
}

func TestRecordHoldsTheValuesOnEachPath(t *testing.T) {
	got := pulse(t, Config{}, chip.FlashAddress, "put 0x20004004, 0xAABBCCDD; movs r2, #0x11; movs r3, #0x22",
		"ldrb r2, [r6, #4]; eor r3, r2, r3, lsl #8; strb r3, [r6, #5]!; b 1f; ands r2, r3; 1: adds r2, #1")
	at := got[0].PC
	head := func(offset uint32, kind Kind, driven Paths, first bool) Head {
		return Head{PC: at + offset, Kind: kind, Driven: driven, First: first}
	}
	want := []Cycle{
		{Head: head(0, Address, LatchA|AddressBus, true), A: 0x20004000, Address: 0x20004004},
		{Head: head(0, Load, DataBus|LoadRemnant|Register, false), Data: 0xDD, Word: 0xAABBCCDD, Old: 0x11, New: 0xDD},
		{Head: head(2, Logic, LatchA|LatchB|Shifter|Register, true), A: 0xDD, B: 0x22, Shifted: 0x2200, Old: 0x22, New: 0x22DD},
		{
			Head: head(6, Store, LatchA|LatchB|AddressBus|DataBus|StoreRemnant|Memory|Register, true), A: 0x20004000, B: 0x22DD,
			Address: 0x20004005, Data: 0xDD, Word: 0xAABBDDDD, Replaced: 0xAABBCCDD, Old: 0x20004000, New: 0x20004005,
		},
		{Head: head(10, Branch, 0, true)},
		{Head: head(10, Refill, EarlyA|EarlyB, false), A: 0xDD, B: 0x22DD},
		{Head: head(14, Arithmetic, LatchA|Register, true), A: 0xDD, Old: 0xDD, New: 0xDE},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%+v, want\n%+v", got, want)
	}
}

// Two marked values meet on exactly the paths named.
func TestWhereValuesMeet(t *testing.T) {
	const x, y = 0x11111111, 0x22222222
	const setUp = "ldr r2, =0x11111111; ldr r3, =0x22222222; ldr r6, =0x20004000; strd r2, r3, [r6]; movs r0, #0; movs r1, #0"
	for text, want := range map[string]Paths{
		"eor r0, r2, r7; eor r1, r3, r7":                          LatchA,
		"eor r0, r2, r7; adds r7, #1; eor r1, r3, r7":             0,
		"eor r0, r7, r2; adds r7, #1; eor r1, r7, r3":             LatchB,
		"ldr r0, [r6]; eors r7, r7; ldr r1, [r6, #4]":             DataBus | LoadRemnant,
		"ldr r0, [r6]; str r7, [r6, #8]; ldr r1, [r6, #4]":        LoadRemnant,
		"ldrb r0, [r6, #1]; ldrb r1, [r6, #6]":                    LoadRemnant,
		"str r2, [r6]; ldr r0, [r7]; tst r7, r7; str r3, [r6, 4]": StoreRemnant,
		"str r3, [r6]": Memory,
		"ror r0, r2, #4; tst r7, r7; ror r1, r3, #4":   Shifter,
		"eor r0, r2, r7; b 1f; eor r1, r3, r7; 1: nop": EarlyA,
		"b 1f; eor r0, r7, r2; 1: eor r1, r7, r3":      EarlyB,
		"mov r2, r3": Register,
	} {
		var tracker Tracker
		var got Paths
		for _, cycle := range pulse(t, Config{}, chip.FlashAddress, setUp, text) {
			for _, transition := range tracker.Step(nil, &cycle) {
				if transition.Before == x && transition.After == y {
					got |= transition.Path
				}
			}
		}
		if got != want {
			t.Errorf("%s: they meet on %q, want %q", text, got, want)
		}
	}
}

func TestCycleCounter(t *testing.T) {
	log := pulse(t, Config{}, chip.FlashAddress, "put 0xE000EDFC, 1<<24; put 0xE0001000, 1", "ldr r1, [r0, #4]; nop; nop; nop; ldr r2, [r0, #4]")
	if got := log[6].Data - log[1].Data; got != 5 {
		t.Errorf("CYCCNT moved by %d in 5 cycles", got)
	}
}

func TestClocks(t *testing.T) {
	for setUp, want := range map[string]float64{
		"": 8e6,
		"put 0x40021000, 0x50001; put 0x40021004, 1":                                                          7372800,
		"put 0x40021000, 0x10001; put 0x40021004, 1":                                                          8e6, // no crystal
		"put 0x40022000, 0x11; put 0x40021004, 0x180000; put 0x40021000, 0x1000001; put 0x40021004, 0x180002": 32e6,
		"put 0x40022000, 0x11; put 0x40021004, 0x090000; put 0x40021000, 0x1050001; put 0x40021004, 0x090002": 4 * 7372800,
	} {
		c := load(t, Config{ExternalHz: 7372800}, assemble(t, chip.FlashAddress, serial+setUp+"; "+echo))
		if err := c.Run(1e4); err != nil || c.Hz() != want {
			t.Errorf("%s: %v Hz, %v; want %v", setUp, c.Hz(), err, want)
		}
	}
}

func TestSerialLineNeedsEverySetting(t *testing.T) {
	for _, c := range []struct {
		setUp   string
		line    Line
		problem string
	}{
		{serial, Line{Baud: 230400}, ""},
		{serial, Line{}, ""},
		{pins + "put 0x4001380C, 69; put 0x40013800, 0x140D", Line{Baud: 115200, EvenParity: true}, ""},
		{serial, Line{Baud: 115200}, "228571 baud and the host at 115200"},
		{serial, Line{Baud: 230400, EvenParity: true}, "parity"},
		{serial + "put 0x48000024, 0x700", Line{Baud: 230400}, "PA9 is not set"},
		{serial + "put 0x48000000, 0x00080000", Line{Baud: 230400}, "PA10 is not set"},
		{serial + "put 0x40013800, 9", Line{Baud: 230400}, "does not enable PA10"},
	} {
		core := load(t, Config{}, assemble(t, chip.FlashAddress, c.setUp+"; "+echo))
		core.SetLine(c.line)
		err := core.Run(1e4)
		core.Send([]byte("hello"))
		err = errors.Join(err, core.Run(1e6))
		echoed, link := string(core.Output()), fmt.Sprint(core.Link())
		if err != nil || (echoed == "hello") != (c.problem == "") || (link == "<nil>") != (c.problem == "") || !strings.Contains(link, c.problem) {
			t.Errorf("%s at %+v: echoed %q, %v; link: %v", c.setUp, c.line, echoed, err, link)
		}
	}
}

func TestBytesTakeTimeAndCanOverrun(t *testing.T) {
	c := load(t, Config{}, assemble(t, chip.FlashAddress, serial+"movw r0, #1000; 1: subs r0, #1; bne 1b; "+echo))
	if _, err := c.Advance(100); err != nil {
		t.Fatal(err)
	}
	c.Send([]byte("abc")) // while it counts
	if err := c.Run(1e5); err != nil || string(c.Output()) != "a" {
		t.Errorf("only the first byte should survive an overrun; %v", err)
	}

	c.Start(chip.FlashAddress)
	if err := c.Run(1e5); err != nil {
		t.Fatal(err)
	}
	start := c.Now()
	c.Send(make([]byte, 2303))
	if err := c.Run(1e7); err != nil {
		t.Fatal(err)
	}
	frames := c.Frames()
	if took := frames[len(frames)-1].At - start; len(frames) != 2303 || (took-100*time.Millisecond).Abs() > 20*time.Microsecond {
		t.Errorf("%d bytes came back in %v, want 2303 in 100 ms", len(frames), took)
	}
}

func TestChangedCodeIsDecodedAgain(t *testing.T) {
	// The loop rewrites its own "adds r0, #1" as "adds r0, #16" after the first pass.
	c := load(t, Config{}, assemble(t, chip.SRAMAddress, "ldr r1, =2f; movw r2, #0x3010; movs r3, #3; 2: adds r0, #1; strh r2, [r1]; subs r3, #1; bne 2b; bx lr"))
	if got, err := c.Call(chip.SRAMAddress+entry, 1000, 100); got != 133 || err != nil {
		t.Errorf("got %d, %v; want 133", got, err)
	}
}

func TestAStackBelowTheCodeLeavesItDecoded(t *testing.T) {
	const at = chip.SRAMAddress + 0x1800
	c := New(Config{})
	if err := c.Write(at, assemble(t, chip.SRAMAddress, "strd r1, r1, [r0]; strb r1, [r0]; bx lr").Bytes); err != nil {
		t.Fatal(err)
	}
	before := c.block(at+entry, 0)
	if _, err := c.Call(at+entry, 100, at-8, 77); err != nil || c.block(at+entry, 0) != before {
		t.Errorf("the code was decoded again; %v", err)
	}
}

func TestCallAndResetLeaveTheProgramRunning(t *testing.T) {
	c := load(t, Config{UniqueID: [12]byte{8: 42}}, assemble(t, chip.FlashAddress, `b 5f
		ldr r0, [r0]; bx lr
		put 0xE000ED0C, 0x05FA0004; b .
		5: `+serial+echo))
	echoes := func() {
		t.Helper()
		err := c.Run(1e4)
		c.Send([]byte("x"))
		if err = errors.Join(err, c.Run(1e4)); err != nil || string(c.Output()) != "x" {
			t.Fatalf("no echo; %v", err)
		}
	}
	echoes()
	if id, err := c.Call(chip.FlashAddress+entry+2, 100, 0x1FFFF7AC+8); id != 42 || err != nil {
		t.Errorf("the unique ID reads %d, %v", id, err)
	}
	echoes()
	c.next = c.block(chip.FlashAddress+entry+6, 0)
	echoes()
}

func TestPatience(t *testing.T) {
	if _, err := load(t, Config{Patience: 1000}, assemble(t, chip.FlashAddress, "b .")).Advance(2000); !errors.Is(err, ErrRunaway) {
		t.Errorf("a silent loop gives %v", err)
	}
	counting := serial + "ldr r0, =0x4001381C; 1: ldr r1, [r0]; adds r2, #1; b 1b"
	if stop, err := load(t, Config{Patience: 1000}, assemble(t, chip.FlashAddress, counting)).Advance(2000); stop != Reached || err != nil {
		t.Errorf("a poll that counts gives %v, %v; it must be executed", stop, err)
	}
}

// Whatever is in memory, the emulator ends in a fault or at its limit, and sprint does as step does.
func TestRandomBytesRunTheSameBothWays(t *testing.T) {
	random := capture.Seed(1).Rand()
	fast, slow := New(Config{ExtraWaitStates: 7}), New(Config{ExtraWaitStates: 7})
	for range 5000 {
		code, address := make([]byte, 64), pick[uint32](random.IntN(2) == 0, chip.FlashAddress, chip.SRAMAddress)
		for i := range code {
			code[i] = byte(random.Uint32())
		}
		code[1] |= byte(0xE8 * random.IntN(2)) // start with a wide one
		for _, c := range []*Chip{fast, slow} {
			if err := c.Load(capture.Program{Address: address, Bytes: code}); err != nil {
				t.Fatal(err)
			}
			for r := range pc {
				c.r[r] = chip.SRAMAddress + 32*uint32(r)
			}
			c.fault, c.next = nil, c.block(address, 0)
			c.Record(true)
		}
		until := slow.cycles + 100
		for slow.fault == nil && slow.cycles < until {
			slow.step()
		}
		_, _ = fast.Advance(until)
		if fmt.Sprint(fast.fault) != fmt.Sprint(slow.fault) || fast.Registers() != slow.Registers() || !slices.Equal(fast.Recorded(), slow.Recorded()) {
			t.Fatalf("% x at %#x: sprint ends with %v, step with %v", code, address, fast.fault, slow.fault)
		}
	}
}
