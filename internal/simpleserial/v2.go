package simpleserial

import (
	"bytes"
	"context"
	"fmt"
)

// V2 is SimpleSerial v2.1: binary packets with a CRC, stuffed so that a zero ends each.
type V2 struct{ Line }

const (
	// The AES firmware has one command, whose subcommand says which fields follow.
	commandCipher = 0x01
	hasInput      = 0x01
	hasKey        = 0x02

	// commandMore is our harness's. It carries the leading pieces, numbered from 0, of data that
	// one packet cannot hold. A long reply comes in pieces of the same size.
	commandMore = 'm'
	pieceBytes  = 240

	version21 = 3
)

// Flush implements Dialect.
func (V2) Flush() []byte { return []byte{0, 0} }

// Probe implements Dialect.
func (v V2) Probe(ctx context.Context) error {
	reply, err := v.exchange(ctx, 'v', 0, nil, 1)
	if err == nil && reply[0] != version21 {
		return fmt.Errorf("the firmware has protocol version %d, not %d", reply[0], version21)
	}
	return err
}

// SetKey implements Dialect.
func (v V2) SetKey(ctx context.Context, key []byte) error {
	_, err := v.exchange(ctx, commandCipher, hasKey, key, 0)
	return err
}

// Run implements Dialect.
func (v V2) Run(ctx context.Context, input []byte, outputBytes int) ([]byte, error) {
	return v.exchange(ctx, commandCipher, hasInput, input, outputBytes)
}

// exchange sends a command, then reads size bytes of reply and the closing status.
func (v V2) exchange(ctx context.Context, command, subcommand byte, data []byte, size int) ([]byte, error) {
	for piece := byte(0); len(data) > pieceBytes; piece++ {
		if _, err := v.exchange(ctx, commandMore, piece, data[:pieceBytes], 0); err != nil {
			return nil, err
		}
		data = data[pieceBytes:]
	}
	packet := append([]byte{command, subcommand, byte(len(data))}, data...)
	if err := v.Send(ctx, stuff(append(packet, crc8(packet)))); err != nil {
		return nil, err
	}
	var reply []byte
	for len(reply) < size {
		piece, err := v.reply(ctx, 'r', min(size-len(reply), pieceBytes))
		if err != nil {
			return nil, err
		}
		reply = append(reply, piece...)
	}
	_, err := v.reply(ctx, 'e', 1)
	return reply, err
}

// Refusal is a status other than OK.
type Refusal byte

func (r Refusal) Error() string {
	names := []string{"ok", "unknown command", "bad CRC", "timeout", "bad length", "zero inside a frame"}
	if int(r) < len(names) {
		return "the firmware refused the command: " + names[r]
	}
	return fmt.Sprintf("the firmware refused the command: status %d", byte(r))
}

// reply reads one packet. A status other than OK is an error wherever it comes.
func (v V2) reply(ctx context.Context, letter byte, size int) ([]byte, error) {
	frame, err := v.Frame(ctx, 0)
	if err != nil {
		return nil, err
	}
	packet := unstuff(frame)
	// A packet followed by its own CRC has a CRC of zero.
	if len(packet) < 3 || int(packet[1]) != len(packet)-3 || crc8(packet) != 0 {
		return nil, ErrGarbled
	}
	data := packet[2 : len(packet)-1]
	if packet[0] == 'e' && len(data) == 1 && data[0] != 0 {
		return nil, Refusal(data[0])
	}
	if packet[0] != letter || len(data) != size {
		return nil, ErrGarbled
	}
	return data, nil
}

// crc8 has the polynomial 0x4D, high bit first, and starts from zero.
func crc8(data []byte) (crc byte) {
	for _, b := range data {
		crc ^= b
		for range 8 {
			crc = crc<<1 ^ (crc>>7)*0x4D
		}
	}
	return crc
}

// stuff is COBS for packets under 254 bytes, with the closing zero.
func stuff(packet []byte) (frame []byte) {
	for piece := range bytes.SplitSeq(packet, []byte{0}) {
		frame = append(append(frame, byte(len(piece)+1)), piece...)
	}
	return append(frame, 0)
}

// unstuff undoes stuff on a frame without its closing zero. It returns nil for a malformed one.
func unstuff(frame []byte) []byte {
	var pieces [][]byte
	for len(frame) > 0 {
		n := int(frame[0])
		if n == 0 || n > len(frame) {
			return nil
		}
		pieces, frame = append(pieces, frame[1:n]), frame[n:]
	}
	return bytes.Join(pieces, []byte{0})
}
