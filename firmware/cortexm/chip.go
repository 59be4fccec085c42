// Package cortexm emulates the chips of package chip: a Cortex-M4 core without its floating-point
// unit or exceptions, the memories, and the peripherals that a side-channel target uses.
//
// It is stricter than the chip. What silicon would ignore or get wrong in silence, such
// as a write to an unclocked peripheral, is a Fault that names the instruction.
//
// To talk to firmware: New, Load, Run (it boots and waits), then Send, Run and Output in turn.
package cortexm

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware/chip"
)

// Config describes the board around the chip.
type Config struct {
	Chip       *chip.Chip // nil for the default
	ExternalHz float64    // the clock on OSC_IN; 0 if there is none
	// ExtraWaitStates slows the flash by 0 to 7 CPU cycles beyond what FLASH_ACR asks for.
	ExtraWaitStates int
	UniqueID        [12]byte
	Seed            uint64 // of the random generator, if the chip has one
	// Patience, if set, is the number of CPU cycles after which a program that has
	// touched neither the USART nor a pin is ErrRunaway.
	Patience uint64
	// IdlePolls, if set, is the number of rounds after which a short loop that reads the same status of the
	// USART is taken to wait for it, although it counts meanwhile. ST's library does, for its time-outs.
	IdlePolls int
}

// The causes of a Fault.
var (
	ErrInstruction = errors.New("unknown instruction")
	ErrAddress     = errors.New("bad address")
	ErrPeripheral  = errors.New("peripheral misused")
	ErrRunaway     = errors.New("run-away program")
)

// Fault stops the chip until its next Start.
type Fault struct {
	PC uint32 // the instruction at fault
	// Address is what a load or store tried to reach where there is nothing, and otherwise 0.
	Address uint32
	Err     error
}

func (f *Fault) Error() string { return fmt.Sprintf("%v, at instruction 0x%08x", f.Err, f.PC) }
func (f *Fault) Unwrap() error { return f.Err }

// Edge is a change of the trigger pin, PA12.
type Edge struct {
	Cycle uint64 // the first CPU cycle at the new level: the one after the store
	High  bool
}

// Stop says why Advance returned.
type Stop uint8

// The reasons to stop.
const (
	Reached   Stop = iota // the cycle count that was asked for
	Waiting               // the firmware polls an idle USART, and nothing is on its way
	Triggered             // the trigger pin changed
	Sent                  // a byte went to the transmitter
	returned              // from the function that Call entered
	faulted
)

// Chip is one microcontroller. It is not safe for concurrent use.
type Chip struct {
	core
	timing
	memory
	next  *inst // to run
	stop  Stop
	until uint64 // of the Advance in progress
	fault *Fault

	recording     bool
	executesWaits bool
	listener      Listener
	log           []Cycle
	edges         []Edge

	config Config
	model  *chip.Chip
	peripherals
	usart usart
	code  codeCache
	work  workspace
}

type timing struct {
	cycles   uint64
	activeAt uint64 // the CPU cycle of the last sign of life

	// The time is epoch plus the CPU cycles since epochCycles, at hz.
	epoch       time.Duration
	epochCycles uint64
	hz          float64
}

// New returns a chip with blank flash and arbitrary bytes in its RAM.
func New(config Config) *Chip {
	model := config.Chip.OrDefault()
	c := &Chip{config: config, model: model, memory: newMemory(model, config.UniqueID)}
	c.hz = model.Clocks.InternalHz
	c.usart.line = Line{Baud: 230400}
	c.Start(chip.FlashAddress)
	return c
}

// Load writes p to flash or SRAM and starts it.
func (c *Chip) Load(p capture.Program) error {
	if err := c.Write(p.Address, p.Bytes); err != nil {
		return err
	}
	c.Start(p.Address)
	return nil
}

// Start resets the core and the peripherals, and takes the stack pointer and the
// entry point from the vector table at an address. Memory, Cycles and Now carry on.
func (c *Chip) Start(vectors uint32) {
	c.core = core{z: 1}
	c.fault, c.activeAt = nil, c.cycles
	c.resetPeripherals()
	c.usart = usart{line: c.usart.line}
	c.setClock(c.model.Clocks.InternalHz)
	c.flushCode()
	c.next = c.block(vectors, 0)
	c.r[sp], c.r[lr] = c.load(vectors, 4)&^3, math.MaxUint32
	c.next = c.block(c.interwork(c.load(vectors+4, 4)), 0)
}

// Cycles returns the CPU cycles since New, waiting included.
func (c *Chip) Cycles() uint64 { return c.cycles }

// Hz returns the core's clock as the firmware has set it up.
func (c *Chip) Hz() float64 { return c.hz }

// Now returns the time since New.
func (c *Chip) Now() time.Duration {
	return c.epoch + time.Duration(float64(c.cycles-c.epochCycles)*1e9/c.hz)
}

// CycleAt returns the first CPU cycle that starts after time t at the present clock, or Cycles if t is past.
func (c *Chip) CycleAt(t time.Duration) uint64 {
	if t <= c.Now() {
		return c.cycles
	}
	return c.epochCycles + uint64(float64(t-c.epoch)*c.hz/1e9) + 1
}

// Idle moves the chip's time on to t without executing anything.
func (c *Chip) Idle(t time.Duration) {
	c.cycles = c.CycleAt(t)
	c.activeAt = c.cycles
}

func (c *Chip) setClock(hz float64) { c.epoch, c.epochCycles, c.hz = c.Now(), c.cycles, hz }

// Model returns the description of the chip.
func (c *Chip) Model() *chip.Chip { return c.model }

// PC returns the address of the next instruction.
func (c *Chip) PC() uint32 { return c.next.head.PC }

// Trigger returns the level of PA12.
func (c *Chip) Trigger() bool { return c.trigger }

// Advance runs until Cycles reaches until, or for one of the other reasons that
// Stop lists. It may pass until by a few instructions. The error is a *Fault.
func (c *Chip) Advance(until uint64) (Stop, error) {
	c.stop, c.until = Reached, until
	for c.fault == nil && c.stop == Reached && c.cycles < until {
		if c.runCommon(until); c.cycles < until && !c.runStraight(until) {
			c.step()
		}
		if len(c.log) >= recordedRun/2 {
			c.tell()
		}
	}
	c.tell()
	if patience := c.config.Patience; patience != 0 && c.cycles-c.activeAt > patience {
		c.fail(fmt.Errorf("%w: no input or output for %d CPU cycles", ErrRunaway, patience))
	}
	if c.fault != nil {
		return faulted, c.fault
	}
	return c.stop, nil
}

// Run runs until the firmware waits for input. Taking more than maxCycles is ErrRunaway.
func (c *Chip) Run(maxCycles uint64) error { return c.runTo(Waiting, maxCycles) }

func (c *Chip) runTo(goal Stop, maxCycles uint64) error {
	for until := c.cycles + maxCycles; ; {
		stop, err := c.Advance(until)
		switch {
		case err != nil || stop == goal:
			return err
		case stop == Triggered:
			c.edges = append(c.edges, Edge{c.cycles, c.trigger})
		case stop == Reached:
			c.fail(fmt.Errorf("%w: still running after %d CPU cycles", ErrRunaway, maxCycles))
		}
	}
}

// Edges returns the trigger edges that Run and Call have passed since it was last called.
func (c *Chip) Edges() []Edge {
	edges := c.edges
	c.edges = nil
	return edges
}

// Call runs the function at an address with up to four arguments, on the present
// stack, and returns r0. The interrupted program can go on afterwards.
func (c *Chip) Call(function uint32, maxCycles uint64, args ...uint32) (uint32, error) {
	saved, resume := c.core, c.next
	copy(c.r[:4], args)
	c.r[sp] &^= 7
	c.r[lr] = returnAddress | 1
	c.next = c.block(function&^1, 0)
	if err := c.runTo(returned, maxCycles); err != nil {
		return 0, err
	}
	result := c.r[0]
	c.core, c.next = saved, c.block(resume.head.PC, resume.it)
	return result, nil
}

// fail records the first fault, against the instruction in progress.
func (c *Chip) fail(err error) {
	if c.fault == nil {
		c.fault = &Fault{PC: c.PC(), Err: err}
	}
}
