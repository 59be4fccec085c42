package sim_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/drivers/simpleserial"
	"github.com/leakloop/leakloop/drivers/stm32boot"
	"github.com/leakloop/leakloop/firmware"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a simulated bench worked by the real drivers, with an image loaded.
type rig struct {
	*sim.Bench
	instruments *capture.Bench
	acquirer    *capture.Acquirer
	job         capture.Job
	window      capture.Window // the first round
}

func newRig(t testing.TB, s sim.Settings, seed capture.Seed, image *firmware.Image) *rig {
	t.Helper()
	hz, log := firmware.Board(s.Board()).CPUHz(), slog.New(slog.DiscardHandler)
	b := must(sim.New(s, hz, seed))(t)
	flash := stm32boot.Defaults()
	flash.Records, flash.Chip = "", s.Chip
	r := &rig{Bench: b, instruments: &capture.Bench{
		Info: b.Info(), Clock: b, Scope: b.Scope,
		Target:  simpleserial.New(b.Port, b, hz, simpleserial.Defaults()),
		Flasher: stm32boot.New(b.Port, b, b, flash, log),
	}}
	must(r.instruments.Flasher.Load(t.Context(), image.Program))(t)
	r.acquirer = capture.NewAcquirer(r.instruments, log)
	r.job = capture.Job{Seed: seed, Key: []byte("a key for a test"), Pool: image.Pool}
	cycles := must(image.Timeline(t.Context(), 0, false))(t).Window
	r.window = capture.Window{Duration: time.Duration(float64(cycles) / hz * 1e9), Range: 0.1}
	return r
}

func (r *rig) acquire(t testing.TB, first, n int) (*capture.Batch, capture.Rejected) {
	t.Helper()
	must(r.acquirer.Prepare(t.Context(), &r.job, r.window))(t)
	batch := new(capture.Batch)
	return batch, must(r.acquirer.Acquire(t.Context(), &r.job, first, n, batch))(t)
}
