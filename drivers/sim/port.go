package sim

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/leakloop/leakloop/firmware/cortexm"
)

var errPortUnplugged = errors.New("the simulated serial port is unplugged")

// Port is the capture.Port. A byte takes its time on the wire in each direction; the adapter adds none.
type Port struct {
	bench   *Bench
	line    cortexm.Line
	cable   cable
	sentAt  time.Duration   // when the host's last byte will have arrived
	replies []cortexm.Frame // not yet read

	// cutIn and garbleIn count down to the byte of a reply that an injected fault hits; 0 for none.
	cutIn, garbleIn int
	cut             bool
}

// SetMode implements capture.Port. A baud of 0 matches whatever the chip uses, for a host that cannot tell.
func (p *Port) SetMode(baud int, evenParity bool) error {
	p.bench.mu.Lock()
	defer p.bench.mu.Unlock()
	if p.cable.broken {
		return errPortUnplugged
	}
	if baud < 0 || baud > 9e6 {
		return fmt.Errorf("a serial port cannot run at %d baud", baud)
	}
	p.line = cortexm.Line{Baud: baud, EvenParity: evenParity && baud != 0}
	p.bench.chip.SetLine(p.line)
	return nil
}

// Reopen implements capture.Port.
func (p *Port) Reopen() error {
	p.bench.mu.Lock()
	defer p.bench.mu.Unlock()
	if !p.cable.reconnect(p.bench.now) {
		return errPortUnplugged
	}
	return nil
}

// Write implements capture.Port. It returns at once, with the bytes on their way.
func (p *Port) Write(data []byte) (int, error) {
	b := p.bench
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.cable.broken {
		return 0, errPortUnplugged
	}
	p.cutIn, p.garbleIn, p.cut = 0, 0, false
	var err error
	if !b.inROM {
		const longestReply = 20
		switch random := b.faults.random; {
		case b.faults.strikes(UnpluggedPort):
			data, err = data[:random.IntN(len(data)+1)], errPortUnplugged
			p.cable.pull(b.now, random)
			p.replies = nil
		case b.faults.strikes(ShortReply):
			p.cutIn = 1 + random.IntN(1+random.IntN(longestReply))
		case b.faults.strikes(GarbledReply):
			p.garbleIn = 1 + random.IntN(1+random.IntN(longestReply))
		}
	}
	for _, value := range data {
		b.history = mix(b.history ^ uint64(value))
		if b.inROM {
			p.sentAt = max(p.sentAt, b.now) + p.romLine().ByteTime()
			b.rom.receive(cortexm.Frame{Byte: value, At: p.sentAt}, p.romLine())
		} else {
			p.sentAt = max(p.sentAt, b.now) + b.chip.ByteTime()
			b.chip.Deliver(cortexm.Frame{Byte: value, At: p.sentAt})
		}
	}
	return len(data), err
}

// romLine is the line as the bootloader sees it.
func (p *Port) romLine() cortexm.Line {
	if p.line.Baud == 0 {
		return cortexm.Line{Baud: fastestROMBaud, EvenParity: true}
	}
	return p.line
}

// Read implements capture.Port. Once the firmware has faulted, the error says where.
func (p *Port) Read(into []byte, deadline time.Time) (int, error) {
	b := p.bench
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.cable.broken {
		return 0, errPortUnplugged
	}
	b.advance(sinceStart(deadline), true)
	n := 0
	for ; n < len(into) && n < len(p.replies) && p.replies[n].At <= b.now; n++ {
		into[n] = p.replies[n].Byte
	}
	p.replies = p.replies[n:]
	switch {
	case n > 0 || len(into) == 0:
		return n, nil
	case b.halted != nil:
		return 0, b.halted
	}
	return 0, os.ErrDeadlineExceeded
}

// reply queues a byte from the chip.
func (p *Port) reply(frame cortexm.Frame) {
	if p.garbleIn == 1 {
		frame.Byte ^= 1 << p.bench.faults.random.IntN(8)
	}
	p.cut = p.cut || p.cutIn == 1
	p.cutIn, p.garbleIn = max(0, p.cutIn-1), max(0, p.garbleIn-1)
	if !p.cut && !p.cable.broken {
		p.replies = append(p.replies, frame)
	}
}

// cutOff drops what the chip had not finished sending at time t.
func (p *Port) cutOff(t time.Duration) {
	p.replies = slices.DeleteFunc(p.replies, func(f cortexm.Frame) bool { return f.At > t })
}
