package cortexm

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// Line is how the host has set up its end of the serial line: 8 data bits and one stop bit.
// The zero Line matches whatever the chip uses, as a pseudo-terminal does.
type Line struct {
	Baud       int
	EvenParity bool
}

// ByteTime returns how long one byte takes on the line.
func (l Line) ByteTime() time.Duration {
	return time.Duration(10+flag(l.EvenParity)) * time.Second / time.Duration(l.Baud)
}

// Frame is a byte on the serial line, with the time at which its stop bit ends.
type Frame struct {
	Byte byte
	At   time.Duration
}

// The words of the USART.
const (
	usartCR1   = 0
	usartCR3   = 2
	usartBRR   = 3
	usartISR   = 7
	usartICR   = 8
	usartRDR   = 9
	usartTDR   = 10
	usartWords = 11
)

// Bits of CR1 and ISR.
const (
	usartEnable   = 1 << 0
	usartReceive  = 1 << 2
	usartTransmit = 1 << 3

	framingError     = 1 << 1
	overrun          = 1 << 3
	receiveNotEmpty  = 1 << 5
	transmitComplete = 1 << 6
	transmitEmpty    = 1 << 7
)

const (
	txPin, rxPin = 9, 10
	// baudTolerance is the mismatch that a receiver still follows.
	baudTolerance = 0.025
	// maxPollCycles is the longest loop that counts as doing nothing but poll.
	maxPollCycles = 200
)

type usart struct {
	registers [usartWords]uint32
	line      Line
	incoming  []Frame
	outgoing  []Frame
	sentAt    time.Duration // when the transmitter will have finished

	// poll is the state at the last read of ISR, and pollCycle its time.
	poll      pollState
	pollCycle uint64
}

type pollState struct {
	r      [16]uint32
	status uint32
}

// SetLine changes the host's end of the line, which starts at 230400 baud without parity.
func (c *Chip) SetLine(line Line) { c.usart.line = line }

// Send puts bytes on the line to the chip, back to back from now. As on silicon, a
// byte is lost if the receiver is off or has not been emptied when it arrives.
func (c *Chip) Send(data []byte) {
	at := c.Now()
	if n := len(c.usart.incoming); n > 0 {
		at = max(at, c.usart.incoming[n-1].At)
	}
	for _, b := range data {
		at += c.ByteTime()
		c.Deliver(Frame{b, at})
	}
}

// Deliver is Send for one byte that arrives at a given time, not before the byte ahead of it.
func (c *Chip) Deliver(f Frame) { c.usart.incoming = append(c.usart.incoming, f) }

// Frames returns what the chip has sent since Frames or Output was last called. The next run reuses the slice.
func (c *Chip) Frames() []Frame {
	frames := c.usart.outgoing
	c.usart.outgoing = frames[:0]
	return frames
}

// Output is Frames without the times.
func (c *Chip) Output() []byte {
	var data []byte
	for _, f := range c.Frames() {
		data = append(data, f.Byte)
	}
	return data
}

// Link says what keeps USART1 from talking to the host, or returns nil.
func (c *Chip) Link() error {
	return errors.Join(c.link(usartReceive, rxPin), c.link(usartTransmit, txPin))
}

func (c *Chip) baud() float64 {
	divisor := c.usart.registers[usartBRR]
	if bit(c.usart.registers[usartCR1], 15) { // oversampling by 8
		divisor = divisor>>4<<3 | divisor&7
	}
	return c.usartHz() / float64(max(divisor, 1))
}

// ByteTime returns how long one byte takes between host and chip.
func (c *Chip) ByteTime() time.Duration {
	line := c.usart.line
	if line.Baud == 0 {
		line.Baud = max(1, int(c.baud()))
	}
	return line.ByteTime()
}

func (c *Chip) link(direction uint32, pin uint) error {
	u := &c.usart
	cr1, baud := u.registers[usartCR1], c.baud()
	const format, even = 1<<12 | 1<<10 | 1<<9, 1<<12 | 1<<10 // M, PCE, PS
	switch {
	case cr1&usartEnable == 0 || cr1&direction == 0:
		return fmt.Errorf("USART1_CR1 does not enable PA%d", pin)
	case c.pinMode(pin) != 2 || field(c.gpio[0][gpioAFRH], 4*(pin-8)+3, 4*(pin-8)) != 7:
		return fmt.Errorf("PA%d is not set to alternate function 7", pin)
	case u.line == Line{}:
	case math.Abs(baud/float64(u.line.Baud)-1) > baudTolerance:
		return fmt.Errorf("PA%d runs at %.0f baud and the host at %d", pin, baud, u.line.Baud)
	case cr1&format != even*flag(u.line.EvenParity):
		return fmt.Errorf("PA%d and the host differ in parity or word length", pin)
	}
	return nil
}

// updateUSART takes in the bytes that have arrived and brings ISR up to date.
func (c *Chip) updateUSART() {
	u, now := &c.usart, c.Now()
	c.activeAt = c.cycles
	status := &u.registers[usartISR]
	for ; len(u.incoming) > 0 && u.incoming[0].At <= now; u.incoming = u.incoming[1:] {
		switch keepsOld := !bit(u.registers[usartCR3], 12); {
		case c.link(usartReceive, rxPin) != nil:
			*status |= framingError * (u.registers[usartCR1] & usartEnable)
		case keepsOld && *status&(receiveNotEmpty|overrun) != 0:
			*status |= overrun
		default:
			u.registers[usartRDR] = uint32(u.incoming[0].Byte)
			*status |= receiveNotEmpty
		}
	}
	cr1 := u.registers[usartCR1]
	acknowledged := (cr1&usartTransmit<<18 | cr1&usartReceive<<20) * (cr1 & usartEnable) // TEACK, REACK
	*status = *status&(framingError|overrun|receiveNotEmpty) | acknowledged |
		transmitEmpty*flag(now >= u.sentAt-c.ByteTime()) | transmitComplete*flag(now >= u.sentAt)
}

func (c *Chip) readUSART(word uint32) {
	u := &c.usart
	c.updateUSART()
	switch word {
	case usartRDR:
		u.registers[usartISR] &^= receiveNotEmpty
		u.poll = pollState{}
	case usartISR:
		// A short loop that comes round to the same registers and status is waiting for the status to change.
		poll := pollState{[16]uint32(c.r[:16]), u.registers[usartISR]}
		if poll == u.poll && c.cycles-u.pollCycle <= maxPollCycles {
			c.skipWait()
		}
		u.poll, u.pollCycle = poll, c.cycles
	}
}

// skipWait moves on to the next change of ISR, or stops the run if none is due.
func (c *Chip) skipWait() {
	u, now := &c.usart, c.Now()
	next := time.Duration(math.MaxInt64)
	for _, t := range [...]time.Duration{u.sentAt - c.ByteTime(), u.sentAt} {
		if t > now {
			next = min(next, t)
		}
	}
	if len(u.incoming) > 0 {
		next = min(next, u.incoming[0].At)
	}
	if next == math.MaxInt64 {
		c.stop = Waiting
	} else if !c.recording {
		c.cycles = max(c.cycles, min(c.CycleAt(next), c.until))
		c.activeAt = c.cycles
	}
}

func (c *Chip) writeUSART(word, value uint32) {
	u := &c.usart
	c.updateUSART()
	switch word {
	case usartISR, usartRDR:
	case usartICR:
		u.registers[usartISR] &^= value & (framingError | overrun)
	case usartTDR:
		if u.registers[usartISR]&transmitEmpty == 0 {
			c.misuse("USART1_TDR is overwritten with 0x%02x before TXE is set", value&0xFF)
		}
		u.sentAt = max(u.sentAt, c.Now()) + c.ByteTime()
		u.poll, c.stop = pollState{}, Sent
		if c.link(usartTransmit, txPin) == nil {
			u.outgoing = append(u.outgoing, Frame{byte(value), u.sentAt})
		}
	case usartBRR:
		if u.registers[usartCR1]&usartEnable != 0 {
			c.misuse("USART1_BRR is set to %d while the USART is enabled", value)
		}
		fallthrough
	default:
		u.registers[word] = value
	}
}
