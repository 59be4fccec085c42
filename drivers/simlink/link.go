// Package simlink offers the simulated chip to other processes: its USART on a
// pseudo-terminal, and its reset pins and its probes on a Unix socket.
package simlink

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/leakloop/leakloop/drivers/sim"
)

// Link is a simulated bench with its two doors open.
type Link struct {
	Port    string `json:"port"`
	Control string `json:"control"`

	bench *sim.Bench
	log   *slog.Logger
	// The terminal's near end is held open too, so that hosts can come and go.
	far, near *os.File
	listener  net.Listener
}

// Open creates the terminal and the socket, which is in a folder that only this user can enter.
func Open(bench *sim.Bench, log *slog.Logger) (_ *Link, err error) {
	l := &Link{bench: bench, log: log}
	// A pseudo-terminal drops the parity setting, so the chip takes any mode.
	if err := bench.Port.SetMode(0, false); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "leakloop-sim-")
	if err != nil {
		return nil, err
	}
	l.Control = filepath.Join(dir, "control")
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	if l.listener, err = net.Listen("unix", l.Control); err != nil {
		return nil, err
	}
	if l.far, l.near, err = pty.Open(); err != nil {
		return nil, err
	}
	l.Port = l.near.Name()
	_, err = term.MakeRaw(int(l.near.Fd()))
	return l, err
}

func (l *Link) close() {
	if l.listener != nil {
		l.listener.Close()
	}
	l.far.Close()
	l.near.Close()
	os.RemoveAll(filepath.Dir(l.Control))
}

// Serve runs the chip until ctx ends, and then removes the terminal and the socket.
func (l *Link) Serve(ctx context.Context) error {
	defer l.close()
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { l.listener.Close() })
	group.Go(func() error { return l.pump(ctx) })
	group.Go(func() error {
		for {
			conn, err := l.listener.Accept()
			if errors.Is(err, net.ErrClosed) {
				return nil
			} else if err != nil {
				return err
			}
			group.Go(func() error {
				Obey(ctx, l.bench, conn)
				return nil
			})
		}
	})
	return group.Wait()
}

const (
	// tick is the step in which the chip's time passes.
	tick = 20 * time.Millisecond
	// longestWork is how much of the chip's time is hurried through in hope of a reply.
	longestWork = time.Minute
	// gap is the silence that ends a burst of bytes.
	gap = time.Millisecond
)

// pump moves bytes both ways. While the host waits for a reply,
// the chip runs as fast as it can; otherwise it keeps to wall time.
func (l *Link) pump(ctx context.Context) error {
	far := int(l.far.Fd())
	if err := unix.SetNonblock(far, true); err != nil {
		return err
	}
	var hurryUntil time.Time
	var trouble string
	for buffer := make([]byte, 4096); ctx.Err() == nil; {
		wait := tick
		if l.bench.Now().Before(hurryUntil) {
			wait = 0
		}
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(far), Events: unix.POLLIN}}, int(wait.Milliseconds()))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		if n, _ := unix.Read(far, buffer); n > 0 {
			// As on a wire, what is sent while a simulated cable is out is lost.
			_ = l.bench.Port.Reopen()
			_, _ = l.bench.Port.Write(buffer[:n])
			hurryUntil = l.bench.Now().Add(longestWork)
		} else if wait > 0 {
			// A host that was killed leaves the terminal marked as its own.
			_ = unix.IoctlSetInt(int(l.near.Fd()), unix.TIOCNXCL, 0)
		}
		n, err := l.burst(buffer)
		if n > 0 || err != nil {
			hurryUntil = time.Time{}
			_, _ = unix.Write(far, buffer[:n]) // what no host reads is lost
		}
		if err != nil && err.Error() != trouble {
			trouble = err.Error()
			l.log.Warn(trouble)
		}
	}
	return nil
}

// burst runs the chip for a tick, or until it has said something and paused.
func (l *Link) burst(into []byte) (n int, err error) {
	for wait := tick; n < len(into); wait = gap {
		got, err := l.bench.Port.Read(into[n:], l.bench.Now().Add(wait))
		if n += got; errors.Is(err, os.ErrDeadlineExceeded) {
			break
		} else if err != nil {
			return n, err
		}
	}
	return n, nil
}
