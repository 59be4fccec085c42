package bench

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/leakloop/leakloop/internal/testenv"
)

// campaignScript times one campaign. A child's peak memory starts from its parent's, and Python's is small.
const campaignScript = `
import json, os, subprocess, sys, time
start = time.perf_counter()
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
summary = json.load(child.stdout)
_, status, used = os.wait4(child.pid, 0)
assert status == 0 and summary["verdict"] and [c["traces"] for c in summary["cycles"]] == [6000] * 3, summary
print(json.dumps(dict(wall=time.perf_counter() - start, cpu=used.ru_utime + used.ru_stime,
                      megabytes=used.ru_maxrss / 977, idle=summary.get("bench_time", {}).get("idle_share"))))
`

type campaignTiming struct{ Wall, CPU, Megabytes, Idle float64 }

// BenchmarkCampaign times a delay campaign of three cycles and 6,000 traces, with its verdict, against
// the program that RELEASED_LEAKLOOP names.
func BenchmarkCampaign(b *testing.B) {
	released := os.Getenv("RELEASED_LEAKLOOP")
	if released == "" {
		b.Skip("RELEASED_LEAKLOOP is not set: make bench sets it")
	}
	ours, theirs := timeCampaign(b, newCommands(b).binary), timeCampaign(b, released)
	t := newTable("Program", "Seconds", "CPU seconds", "Peak memory", "Speed", "Instruments idle")
	t.row("commit eb35e37 | %.1f | %.1f | %.0f MB | 1 x | not recorded", theirs.Wall, theirs.CPU, theirs.Megabytes)
	t.row("today | %.1f | %.1f | %.0f MB | %.2f x | %.0f%%",
		ours.Wall, ours.CPU, ours.Megabytes, theirs.Wall/ours.Wall, 100*ours.Idle)
	t.print(b, "A delay campaign of three cycles and 6,000 traces, with its verdict")
}

func timeCampaign(b *testing.B, program string) (took campaignTiming) {
	dir := filepath.Join(b.TempDir(), "out")
	defer os.RemoveAll(dir) // two gigabytes, which the next run should not find in the page cache
	args := []string{program, "run", "--json", "--out", dir}
	for _, set := range []string{"seed=1", "defence=delay", "cycles=3", "traces=6000"} {
		args = append(args, "--set", "campaign."+set)
	}
	if err := json.Unmarshal([]byte(testenv.Python(b, campaignScript, args...)), &took); err != nil {
		b.Fatal(err)
	}
	return took
}
