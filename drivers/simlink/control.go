package simlink

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/internal/errs"
)

// Reset restarts the chip behind a control socket. Into is "run" or "bootloader".
func Reset(ctx context.Context, control, into string) error {
	if into != "run" && into != "bootloader" {
		return errs.BadInput(fmt.Errorf("cannot reset into %q: say run or bootloader", into))
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", control)
	if err != nil {
		return fmt.Errorf("is leakloop sim running? %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	fmt.Fprintln(conn, "reset", into)
	if answer, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(answer, "ok") {
		return errors.Join(fmt.Errorf("the simulator answered %q", answer), err)
	}
	return nil
}

// session is one client of the control socket, which sends lines:
//
//	reset run|bootloader
//	arm TRACES SKIPPED SAMPLES SECONDS-PER-SAMPLE VOLTS
//	count
//	fetch TRACES
//	edges TRACES
//
// The answer is a line "ok N" or "error WHY". For count, N is the triggers since
// arm. For fetch, N float32 samples follow, in volts and the machine's byte order. For edges, which
// must follow a fetch or stand in for one, N pairs of float64 do: a trigger's time and its pulse's length, in samples.
type session struct {
	bench  *sim.Bench
	layout capture.Layout
	armed  int
	// fetched says that the simulated scope has the edges of this arming.
	fetched bool
}

// Obey serves one client of a control socket, and closes its connection.
func Obey(ctx context.Context, bench *sim.Bench, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	s := &session{bench: bench}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		n, data, err := s.command(ctx, lines.Text())
		if err != nil {
			fmt.Fprintln(conn, "error", err)
			continue
		}
		fmt.Fprintln(conn, "ok", n)
		if _, err := conn.Write(data); err != nil {
			return
		}
	}
}

func (s *session) command(ctx context.Context, line string) (n int, data []byte, err error) {
	switch verb, args, _ := strings.Cut(line, " "); {
	case verb == "reset" && (args == "run" || args == "bootloader"):
		return 0, nil, s.bench.Reset(ctx, args == "bootloader")
	case verb == "arm":
		return 0, nil, s.arm(ctx, args)
	case verb == "count":
		return s.bench.Scope.Triggers(), nil, nil
	case verb == "fetch":
		return s.fetch(ctx, args)
	case verb == "edges":
		return s.edges(ctx, args)
	}
	return 0, nil, errors.New("unknown command")
}

func (s *session) arm(ctx context.Context, args string) (err error) {
	var traces, skipped, samples int
	var interval, volts float64
	if _, err := fmt.Sscan(args, &traces, &skipped, &samples, &interval, &volts); err != nil {
		return err
	}
	scope := s.bench.Scope
	if err := scope.SetSampling(1/interval, 16); err != nil {
		return err
	}
	ranges := scope.Ranges()
	wide, _ := slices.BinarySearch(ranges, volts)
	s.armed, s.fetched = 0, false
	s.layout, _, err = scope.Configure(ctx, capture.Window{
		Start:    time.Duration(float64(skipped)*interval*1e9 + 0.5),
		Duration: time.Duration(float64(samples)*interval*1e9 + 1e-3),
		Range:    ranges[min(wide, len(ranges)-1)],
	})
	if err != nil {
		return err
	}
	if err := scope.Arm(ctx, traces); err != nil {
		return err
	}
	s.armed = traces
	return nil
}

func (s *session) fetch(ctx context.Context, args string) (n int, data []byte, err error) {
	var traces int
	if _, err := fmt.Sscan(args, &traces); err != nil || traces < 1 || traces > s.armed {
		return 0, nil, fmt.Errorf("armed for %d traces", s.armed)
	}
	batch := capture.NewBatch(s.layout, traces)
	if err := s.bench.Scope.Download(ctx, batch); err != nil {
		return 0, nil, err
	}
	s.fetched = true
	volts := make([]float32, len(batch.Codes))
	for i, code := range batch.Codes {
		volts[i] = float32(float64(code) * s.layout.VoltsPerCode)
	}
	data, err = binary.Append(nil, binary.NativeEndian, volts)
	return len(volts), data, err
}

func (s *session) edges(ctx context.Context, args string) (n int, data []byte, err error) {
	if !s.fetched {
		if _, _, err := s.fetch(ctx, args); err != nil {
			return 0, nil, err
		}
	}
	edges := s.bench.Scope.Edges()
	if _, err := fmt.Sscan(args, &n); err != nil || n != len(edges.Stamps) || n != len(edges.Pulses) {
		return 0, nil, errors.New("those are not the traces fetched, or bench.sim.time_stamps or pulse_lengths is off")
	}
	var pairs []float64
	for i := range n {
		pairs = append(pairs, edges.Stamps[i], edges.Pulses[i])
	}
	data, err = binary.Append(nil, binary.NativeEndian, pairs)
	return n, data, err
}
