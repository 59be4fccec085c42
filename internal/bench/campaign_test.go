package bench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/internal/testenv"
)

// campaignScript times the campaign whose folder is its last argument, and looks at that folder's size
// every second. A child's peak memory starts from its parent's, and Python's is small.
const campaignScript = `
import json, os, subprocess, sys, threading, time
sizes = [0]
def watch():
    while not time.sleep(1):
        sizes.append(int((subprocess.run(["du", "-sb", sys.argv[-1]], capture_output=True).stdout.split() or [0])[0]))
threading.Thread(target=watch, daemon=True).start()
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
summary = json.load(child.stdout)
_, status, used = os.wait4(child.pid, 0)
assert status == 0 and summary["verdict"], summary
print(json.dumps(dict(wall=time.perf_counter() - start, cpu=used.ru_utime + used.ru_stime,
                      megabytes=used.ru_maxrss / 977, disk=max(sizes) / 1e6, cycles=len(summary["cycles"]),
                      idle=summary.get("bench_time", {}).get("idle_share"))))
`

type campaignTiming struct {
	Wall, CPU       float64 // seconds
	Megabytes, Disk float64 // at most
	Idle            float64 // the instruments' share
	Cycles          int
}

// BenchmarkDemo measures what make demo takes.
func BenchmarkDemo(b *testing.B) {
	took := timeCampaign(b, newCommands(b).binary, filepath.Join(testenv.Root(b), "configs", "demo.yaml"))
	t := newTable("Cycles", "Seconds", "CPU seconds", "Peak memory", "Peak disk", "Instruments idle")
	t.row("%d | %.0f | %.0f | %.0f MB | %.0f MB | %.0f%%",
		took.Cycles, took.Wall, took.CPU, took.Megabytes, took.Disk, 100*took.Idle)
	t.print(b, "The demo")
}

// BenchmarkCampaign times a delay campaign of three cycles and 6,000 traces, with its verdict, against
// the program that RELEASED_LEAKLOOP names.
func BenchmarkCampaign(b *testing.B) {
	released := os.Getenv("RELEASED_LEAKLOOP")
	if released == "" {
		b.Skip("RELEASED_LEAKLOOP is not set: make bench sets it")
	}
	sets := []string{"--set=campaign.defence=delay", "--set=campaign.cycles=3", "--set=campaign.traces=6000"}
	ours, theirs := timeCampaign(b, newCommands(b).binary, sets...), timeCampaign(b, released, sets...)
	if ours.Cycles != 3 || theirs.Cycles != 3 {
		b.Fatalf("%d and %d cycles ran, not 3", ours.Cycles, theirs.Cycles)
	}
	t := newTable("Program", "Seconds", "CPU seconds", "Peak memory", "Speed", "Instruments idle")
	t.row("commit eb35e37 | %.1f | %.1f | %.0f MB | 1 x | not recorded", theirs.Wall, theirs.CPU, theirs.Megabytes)
	t.row("today | %.1f | %.1f | %.0f MB | %.2f x | %.0f%%",
		ours.Wall, ours.CPU, ours.Megabytes, theirs.Wall/ours.Wall, 100*ours.Idle)
	t.print(b, "A delay campaign of three cycles and 6,000 traces, with its verdict")
}

func timeCampaign(b *testing.B, program string, settings ...string) (took campaignTiming) {
	dir := filepath.Join(b.TempDir(), "out")
	defer os.RemoveAll(dir) // two gigabytes, which the next run should not find in the page cache
	args := slices.Concat([]string{program, "run", "--json", "--set=campaign.seed=1"}, settings, []string{"--out", dir})
	if err := json.Unmarshal([]byte(testenv.Python(b, campaignScript, args...)), &took); err != nil {
		b.Fatal(err)
	}
	return took
}
