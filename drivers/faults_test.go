package drivers_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/drivers/picoscope/picotest"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/chip"
)

// witness keeps, for each trace that a scope delivers, what the chip held at that trace's trigger.
type witness struct {
	*sim.Scope
	seen   []sim.Truth
	traces map[string]sim.Truth // by samples
}

func watch(bench *capture.Bench, chip *sim.Bench) *witness {
	w := &witness{Scope: chip.Scope, traces: map[string]sim.Truth{}}
	chip.Scope.Observe(func(_ int, truth sim.Truth) {
		// Both images keep their data at the ends of SRAM.
		w.seen = append(w.seen,
			sim.Truth{Pulse: truth.Pulse, SRAM: slices.Concat(truth.SRAM[:8192], truth.SRAM[len(truth.SRAM)-256:])})
	})
	bench.Scope = w
	return w
}

func fingerprint(trace []int16) string {
	var text []byte
	for _, code := range trace {
		text = append(text, byte(code), byte(code>>8))
	}
	return string(text)
}

func (w *witness) Fetch(ctx context.Context, into *capture.Batch) error {
	w.seen = nil
	err := w.Scope.Fetch(ctx, into)
	for i, truth := range w.seen {
		w.traces[fingerprint(into.Trace(i))] = truth
	}
	return err
}

// mislabelled counts the traces that were not taken while the chip had their plaintext and key.
func (w *witness) mislabelled(b *capture.Batch) (n int) {
	for i := range b.Len() {
		truth := w.traces[fingerprint(b.Trace(i))]
		if truth.Pulse < 0 || !bytes.Contains(truth.SRAM, b.Plaintext.Row(i)[:]) ||
			!bytes.Contains(truth.SRAM, b.Key.Row(i)[:]) {
			n++
		}
	}
	return n
}

func TestNoFaultMislabelsATrace(t *testing.T) {
	ours := picotest.AES(t, firmware.Target{Board: firmware.CW308})
	stock, err := firmware.LoadImage(picotest.Stock(t), firmware.Target{})
	check(t, err)
	batches := sim.Faults{
		MissedTrigger: 0.025, SpuriousTrigger: 0.025, TargetReset: 0.02,
		ShortReply: 0.03, GarbledReply: 0.03, UnpluggedPort: 0.02, UnpluggedScope: 0.04,
	}
	exchanges := batches
	exchanges.ShortReply, exchanges.GarbledReply, exchanges.UnpluggedPort = 0.01, 0.01, 0.005

	var total sim.Injected
	for _, c := range []struct {
		name   string
		image  *firmware.Image
		job    capture.Job
		faults sim.Faults
		traces int
	}{
		{"batches", ours, capture.Job{Pool: 1}, batches, 2000},
		{"batches with random keys", ours, capture.Job{Pool: 1, Scheme: capture.RandomKeys | capture.FixedVsRandom},
			batches, 2000},
		{"v2.1 exchanges", ours, capture.Job{Scheme: capture.RandomKeys}, exchanges, 1200},
		{"v1.1 exchanges", stock, capture.Job{}, exchanges, 1200},
	} {
		t.Run(c.name, func(t *testing.T) {
			bench := open(t, drivers.Defaults())
			chip := bench.Clock.(*sim.Bench)
			truth := watch(bench, chip)
			_, err := bench.Flasher.Load(t.Context(), c.image.Program)
			check(t, err)
			chip.SetFaults(c.faults)

			job := &c.job
			job.Seed, job.Key, job.Fixed = 11, new(aes.Encrypt([]byte{1, 15: 0}, aes.Block{}))[:],
				new(aes.Encrypt([]byte{2, 15: 0}, aes.Block{}))[:]
			acquirer := capture.NewAcquirer(bench, slog.New(slog.DiscardHandler))
			_, err = acquirer.Prepare(t.Context(), job, capture.Window{Duration: 5 * time.Microsecond, Range: 1})
			check(t, err)
			var batch capture.Batch
			rejected, err := acquirer.Acquire(t.Context(), job, 0, c.traces, &batch)
			check(t, err)

			wrong := truth.mislabelled(&batch)
			t.Logf("%d traces, %d mislabelled, rejected %+v, faults %v", batch.Len(), wrong, rejected, chip.Injected())
			if batch.Len() != c.traces || wrong != 0 {
				t.Fail()
			}
			// The judge must be able to convict: shift the labels by one, as a missed trigger would.
			for _, c := range []*capture.Column{&batch.Plaintext, &batch.Key} {
				c.Bytes = append(c.Bytes[c.Width:], c.Row(0)...)
			}
			if got := truth.mislabelled(&batch); got != c.traces {
				t.Errorf("only %d shifted labels are noticed", got)
			}
			for fault, n := range chip.Injected() {
				total[fault] += n
			}
		})
	}
	t.Logf("%d faults in all", total.Total())
	if total.Total() <= 1000 || slices.Min(total[:sim.InterruptedFlash]) < 30 {
		t.Errorf("too few faults to judge by: %v", total)
	}
}

// The firmware in flash gives the same ciphertexts as the one in SRAM, and here no key is lost either.
func TestResetDoesNotSwapInTheFirmwareInFlash(t *testing.T) {
	bench := open(t, drivers.Defaults())
	for _, sram := range []bool{false, true} {
		_, err := bench.Flasher.Load(t.Context(),
			picotest.AES(t, firmware.Target{Board: firmware.CW308, SRAM: sram}).Program)
		check(t, err)
	}
	acquirer, job := capture.NewAcquirer(bench, slog.New(slog.DiscardHandler)),
		&capture.Job{Pool: 1, Scheme: capture.RandomKeys}
	_, err := acquirer.Prepare(t.Context(), job, capture.Window{Duration: 5 * time.Microsecond, Range: 1})
	check(t, err)

	rig, fromSRAM := bench.Clock.(*sim.Bench), 0
	rig.Scope.Observe(func(_ int, truth sim.Truth) {
		if truth.Cycles[1].PC >= chip.SRAMAddress {
			fromSRAM++
		}
	})
	check(t, rig.Reset(t.Context(), false))
	if _, err := acquirer.Acquire(t.Context(), job, 0, 10, new(capture.Batch)); err != nil || fromSRAM != 10 {
		t.Errorf("%d of 10 traces are of the image in SRAM; %v", fromSRAM, err)
	}
}

func TestDeadBenchGivesUpWithTheCause(t *testing.T) {
	s := drivers.Defaults()
	s.Sim.Faults.MissedTrigger = 1
	bench := open(t, s)
	_, err := bench.Flasher.Load(t.Context(), picotest.AES(t, firmware.Target{Board: firmware.CW308}).Program)
	check(t, err)
	acquirer, job := capture.NewAcquirer(bench, slog.New(slog.DiscardHandler)), &capture.Job{Pool: 1}
	_, err = acquirer.Prepare(t.Context(), job, capture.Window{Duration: 5 * time.Microsecond, Range: 1})
	check(t, err)
	rejected, err := acquirer.Acquire(t.Context(), job, 0, 1, new(capture.Batch))
	if !errors.Is(err, capture.ErrBenchDown) || !errors.Is(err, capture.ErrTrigger) ||
		rejected.Trigger != capture.MaxTries {
		t.Errorf("%+v, %v", rejected, err)
	}
}
