// Package wiretest replays a transcript of a serial line.
package wiretest

import (
	"bytes"
	"context"
	"encoding/hex"
	"os"
	"strings"
	"testing"
	"time"
)

// Step is one write by the host, and the answer that comes after Delay.
type Step struct {
	Sent, Received []byte
	Delay          time.Duration
}

// Text makes a step of two strings.
func Text(sent, received string) Step { return Step{Sent: []byte(sent), Received: []byte(received)} }

// Hex makes a step of two strings of hex digits and spaces.
func Hex(sent, received string) Step {
	decode := func(text string) []byte {
		data, err := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
		if err != nil {
			panic(err)
		}
		return data
	}
	return Step{Sent: decode(sent), Received: decode(received)}
}

// Port is a capture.Port and its capture.Clock. Answers come a few bytes at a time.
type Port struct {
	Baud int
	Even bool

	tb       testing.TB
	steps    []Step
	now, due time.Time
	pending  []byte
}

// New returns a port that fails the test on any other write than the next step's, and on steps left over.
func New(tb testing.TB, steps ...Step) *Port {
	p := &Port{tb: tb, steps: steps}
	tb.Cleanup(func() {
		if len(p.steps) > 0 && !tb.Failed() {
			tb.Errorf("the host never sent % X", p.steps[0].Sent)
		}
	})
	return p
}

// Write implements capture.Port.
func (p *Port) Write(data []byte) (int, error) {
	p.tb.Helper()
	if len(p.steps) == 0 {
		p.tb.Fatalf("the host sent % X after the transcript's end", data)
	}
	step := p.steps[0]
	if !bytes.Equal(data, step.Sent) {
		p.tb.Fatalf("the host sent % X, not % X", data, step.Sent)
	}
	p.steps, p.pending, p.due = p.steps[1:], append(p.pending, step.Received...), p.now.Add(step.Delay)
	return len(data), nil
}

// Read implements capture.Port.
func (p *Port) Read(buffer []byte, deadline time.Time) (int, error) {
	if len(p.pending) == 0 || p.due.After(deadline) {
		p.now = deadline
		return 0, os.ErrDeadlineExceeded
	}
	if p.due.After(p.now) {
		p.now = p.due
	}
	n := copy(buffer[:min(5, len(buffer))], p.pending)
	p.pending = p.pending[n:]
	return n, nil
}

// SetMode implements capture.Port.
func (p *Port) SetMode(baud int, even bool) error {
	p.Baud, p.Even = baud, even
	return nil
}

// Reopen implements capture.Port.
func (*Port) Reopen() error { return nil }

// Now implements capture.Clock.
func (p *Port) Now() time.Time { return p.now }

// Sleep implements capture.Clock.
func (p *Port) Sleep(ctx context.Context, d time.Duration) error {
	p.now = p.now.Add(d)
	return ctx.Err()
}
