package bench

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/drivers"
	"github.com/leakloop/leakloop/drivers/picoscope/picotest"
	"github.com/leakloop/leakloop/drivers/sim"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/chip"
	"github.com/leakloop/leakloop/firmware/cortexm"
	"github.com/leakloop/leakloop/firmware/mask"
	"github.com/leakloop/leakloop/internal/testenv"
)

// unicornWithHooks is a small leakage simulator with one sample for each instruction. It prints
// its instructions a second with the data bus alone, then with overwritten registers too. To
// spare it calls into Unicorn, an untimed pass first learns which registers each instruction writes.
const unicornWithHooks = `
import collections, sys, time
from unicorn import *
from unicorn.arm_const import *
code, sram = open(sys.argv[1], 'rb').read(), open(sys.argv[2], 'rb').read()
held = dict.fromkeys([UC_ARM_REG_R0 + i for i in range(13)] + [UC_ARM_REG_SP, UC_ARM_REG_LR], 0)
writes, power, bus, last = collections.defaultdict(set), [0], 0, 0
def learn(uc, address, size, _):
    global last
    power.append(size)
    for r, old in held.items():
        held[r] = uc.reg_read(r)
        if held[r] != old: writes[last].add(r)
    last = address
def count(uc, address, size, _): power.append(size)
def registers(uc, address, size, _):
    global last
    for r in writes[last]:
        new = uc.reg_read(r)
        power[-1] += new.bit_count() + (new ^ held[r]).bit_count()
        held[r] = new
    last = address
    power.append(size)
def access(uc, kind, address, size, value, _):
    global bus
    power[-1] += value.bit_count() + (value ^ bus).bit_count()
    bus = value
def rate(hook, calls):
    uc = Uc(UC_ARCH_ARM, UC_MODE_THUMB | UC_MODE_MCLASS)
    uc.ctl_set_cpu_model(UC_CPU_ARM_CORTEX_M4)
    for at, size in (0x08000000, 256 << 10), (0x20000000, 40 << 10), (0x48000000, 4096): uc.mem_map(at, size)
    uc.mem_write(0x08000000, code); uc.mem_write(0x20000000, sram)
    uc.hook_add(UC_HOOK_CODE, hook)
    uc.hook_add(UC_HOOK_MEM_READ_AFTER | UC_HOOK_MEM_WRITE, access)
    del power[1:]
    start = time.process_time()
    for _ in range(calls):
        for r, v in (UC_ARM_REG_R0, 0x20006000), (UC_ARM_REG_SP, 0x2000A000), (UC_ARM_REG_LR, 0x0803FFF1): uc.reg_write(r, v)
        uc.emu_start(int(sys.argv[3]) | 1, 0x0803FFF0)
    return len(power) / (time.process_time() - start)
rate(learn, 1)
calls = 500000 // len(power) + 1
print(rate(count, calls), rate(registers, calls))
`

// BenchmarkEmulator captures whole calls of a three-share AES and of the plain one from the simulated bench,
// through the drivers and with filter, noise and ADC. Only the instructions inside the window count.
// Our side is timed by the wall clock, on every core and on one. The peer runs the same image on one.
func BenchmarkEmulator(b *testing.B) {
	files, err := mask.Generate(mask.Options{Shares: 3, KeyBytes: 16, Seed: 1})
	emulatorCheck(b, err)
	masked := b.TempDir()
	for _, f := range files {
		emulatorCheck(b, os.WriteFile(filepath.Join(masked, f.Name), f.Data, 0o600))
	}
	cores := runtime.GOMAXPROCS(0)
	t := newTable("Firmware", "Preset", "CPU cycles a call", fmt.Sprintf("Nanoseconds a CPU cycle, %d cores", cores),
		"Ratio", "Nanoseconds, one core", "Ratio", "Ratio to the data bus alone, one core")
	for _, c := range []struct{ name, source, preset string }{
		{"three shares", masked, sim.Default}, {"three shares", masked, sim.Paper},
		{"three shares", masked, sim.Harsh}, {"`aes`", "aes", sim.Default},
	} {
		settings := drivers.Defaults()
		settings.Sim.Preset = c.preset
		image := picotest.Build(b, settings.BuildTarget(), c.source)
		timeline, err := image.Timeline(b.Context(), 0, true)
		emulatorCheck(b, err)
		busOnly, peer := unicornRates(b, image)
		all := secondsPerTrace(b, cores, settings, image, timeline.Window)
		one := secondsPerTrace(b, 1, settings, image, timeline.Window)
		instructions, cycles := float64(len(timeline.Steps)), float64(timeline.Window)
		t.row("%s | `%s` | %d | %.1f | %.0f | %.1f | %.0f | %.0f", c.name, c.preset, timeline.Window,
			1e9*all/cycles, instructions/all/peer, 1e9*one/cycles, instructions/one/peer, instructions/one/busOnly)
	}
	t.print(b, "Simulated capture, against Unicorn with Python hooks")
}

func emulatorCheck(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// secondsPerTrace times 200 million CPU cycles of windows on a new bench.
func secondsPerTrace(b *testing.B, cores int, settings drivers.Settings, image *firmware.Image, window int) float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
	ctx, log := b.Context(), slog.New(slog.DiscardHandler)
	bench, err := drivers.Open(ctx, settings, drivers.Options{Seed: 1, Logger: log})
	emulatorCheck(b, err)
	defer bench.Close()
	_, err = bench.Flasher.Load(ctx, image.Program)
	emulatorCheck(b, err)

	acquirer, job := capture.NewAcquirer(bench, log), capture.Job{Seed: 2, Pool: image.Pool, WholeCall: true}
	_, err = acquirer.Prepare(ctx, &job, capture.Window{Duration: bench.Info.Duration(window), Range: 0.2})
	emulatorCheck(b, err)
	const batches = 100
	size := 2e6 / window
	var batch capture.Batch
	started := time.Now()
	for i := range batches {
		_, err := acquirer.Acquire(ctx, &job, i*size, size, &batch)
		emulatorCheck(b, err)
	}
	return time.Since(started).Seconds() / float64(batches*size)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func unicornRates(b *testing.B, image *firmware.Image) (busOnly, withRegisters float64) {
	core := cortexm.New(cortexm.Config{ExternalHz: firmware.CW308.CPUHz()})
	emulatorCheck(b, core.Load(image.Program))
	emulatorCheck(b, core.Run(1e6))
	setKey, _ := image.Symbol("cipher_set_key")
	_, err := core.Call(setKey, 1e6, 0x20006000)
	emulatorCheck(b, err)
	booted, _ := core.Read(chip.SRAMAddress, core.Model().SRAMBytes)
	code, sram := filepath.Join(b.TempDir(), "code"), filepath.Join(b.TempDir(), "sram")
	emulatorCheck(b, os.WriteFile(code, image.Program.Bytes, 0o600))
	emulatorCheck(b, os.WriteFile(sram, booted, 0o600))
	function, _ := image.Symbol("cipher_encrypt")
	_, err = fmt.Sscan(testenv.Python(b, unicornWithHooks, code, sram, fmt.Sprint(function)), &busOnly, &withRegisters)
	emulatorCheck(b, err)
	return busOnly, withRegisters
}
