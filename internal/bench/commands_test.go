package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/testenv"
)

// timing is the quickest of a few runs of one job.
type timing struct {
	Name      string
	Wall, CPU float64 // seconds
	Peak      float64 // on byte 0, or of the first order
	Megabytes float64 // resident, at most
}

// commands runs the program and its peers on sets that they make in one folder.
type commands struct {
	binary, dir string
	// One Python process serves all the sets, since starting it takes longer than most of them.
	ask     io.WriteCloser
	answers *json.Decoder
}

func newCommands(b *testing.B) commands {
	c := commands{binary: filepath.Join(b.TempDir(), "leakloop"), dir: b.TempDir()}
	script := exec.CommandContext(b.Context(), testenv.PeerPython(b), "testdata/commands.py", c.dir)
	script.Env, script.Stderr = append(os.Environ(), "NUMBA_CACHE_DIR="+b.TempDir()), os.Stderr
	ask, errIn := script.StdinPipe()
	answers, errOut := script.StdoutPipe()
	if err := errors.Join(errIn, errOut, script.Start()); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = script.Wait() }) // the end of the context has killed it
	c.ask, c.answers = ask, json.NewDecoder(answers)
	build := exec.CommandContext(b.Context(), "go", "build", "-o", c.binary, "../../cmd/leakloop")
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v: %s", err, out)
	}
	if err := c.answers.Decode(new(timing)); err != nil { // nothing is timed until Python has started
		b.Fatal(err)
	}
	return c
}

func decodeOutput[T any](b *testing.B, cmd *exec.Cmd) (value T) {
	cmd.Stderr = b.Output()
	out, err := cmd.Output()
	if err = errors.Join(err, json.Unmarshal(out, &value)); err != nil {
		b.Fatal(err)
	}
	return value
}

// peers writes a set, and times the fastest script for each job on it.
func (c commands) peers(b *testing.B, dtype string, traces, samples int, jobs ...string) (best map[string]timing) {
	_, err := fmt.Fprintln(c.ask, dtype, traces, samples, strings.Join(jobs, " "))
	if err = errors.Join(err, c.answers.Decode(&best)); err != nil {
		b.Fatal(err)
	}
	return best
}

// measureScript times a command. A child's peak memory starts from its parent's, and Python's is small.
const measureScript = `
import json, os, subprocess, sys, time
runs = []
for _ in range(3):
    start = time.perf_counter()
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
    peak = json.load(child.stdout)["results"][0]["peak"]
    used = os.wait4(child.pid, 0)[2]
    runs.append(dict(wall=time.perf_counter() - start, cpu=used.ru_utime + used.ru_stime,
                     peak=peak, megabytes=used.ru_maxrss / 977))
print(json.dumps(min(runs, key=lambda run: run["wall"])))
`

// ours times a job as a whole process, from its start to its exit.
func (c commands) ours(b *testing.B, job string) timing {
	const key = " --key 00000000000000000000000000000000"
	line := map[string]string{
		"snr": "snr" + key, "snr-id": "snr --model id", "ttest": "ttest", "cpa": "cpa",
		"pairs-1": "pairs --byte 0" + key, "pairs-16": "pairs" + key,
	}[job]
	args := append([]string{"-c", measureScript, c.binary, "analyze", "--json"}, append(strings.Fields(line), c.dir)...)
	return decodeOutput[timing](b, exec.CommandContext(b.Context(), testenv.PeerPython(b), args...))
}

// readSeconds times reading the set's samples from the page cache, and nothing else, on every core.
func (c commands) readSeconds(b *testing.B) float64 {
	cores := parallel.Workers()
	file, err := os.Open(filepath.Join(c.dir, "traces.npy"))
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	best := math.Inf(1)
	for i := 0; i < 3 && err == nil; i++ {
		start, share := time.Now(), size/int64(cores)
		err = parallel.Try(b.Context(), cores, func(_, part int) error {
			section := io.NewSectionReader(file, int64(part)*share, share)
			_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, section, make([]byte, 256<<10))
			return err
		})
		best = min(best, time.Since(start).Seconds())
	}
	if err != nil {
		b.Fatal(err)
	}
	return best
}

const cellLegend = "our time, our speed over the best script's by the wall clock (by CPU time), and as a share " +
	"of that of just reading the file; bold where the one is 2 or the other 80%"

// compare returns a table's cell for a job, as cellLegend has it.
func (c commands) compare(b *testing.B, job string, peer timing, readSeconds float64) string {
	ours := c.ours(b, job)
	// The script's pair scan does not discount first-order leaks, which here lowers a score by a few percent.
	tolerance := 1e-3
	if strings.HasPrefix(job, "pairs") {
		tolerance = 0.1
	}
	if !(math.Abs(ours.Peak/peer.Peak-1) < tolerance) {
		b.Errorf("%s: our peak is %v, and that of %s %v", job, ours.Peak, peer.Name, peer.Peak)
	}
	ratio, share := peer.Wall/ours.Wall, readSeconds/ours.Wall
	figures := fmt.Sprintf("%.1f (%.1f), %.0f%%", math.Floor(10*ratio)/10, peer.CPU/ours.CPU, math.Floor(100*share))
	if ratio >= 2 || share >= 0.8 {
		figures = "**" + figures + "**"
	}
	return fmt.Sprintf("%.0f ms, %s", 1000*ours.Wall, figures)
}

func sampleTypes() []string { return []string{"int8", "int16", "float32", "float64"} }

// BenchmarkCommands times the first-order analyses on sets of 1e8 samples.
func BenchmarkCommands(b *testing.B) {
	c, jobs := newCommands(b), []string{"snr", "snr-id", "cpa", "ttest"}
	page := newTable("Set", "`snr`", "`snr --model id`", "`cpa`", "`ttest`", "Reading")
	for _, dtype := range sampleTypes() {
		for _, samples := range []int{200, 5000, 200_000} {
			b.Run(fmt.Sprint(dtype, "/", samples), func(b *testing.B) {
				traces := 100_000_000 / samples
				peers, cells := c.peers(b, dtype, traces, samples, jobs...), make([]string, len(jobs))
				reading := c.readSeconds(b)
				for i, job := range jobs {
					cells[i] = c.compare(b, job, peers[job], reading)
				}
				page.row("%d x %d %s | %s | %.0f ms", traces, samples, dtype, strings.Join(cells, " | "), 1000*reading)
				b.ReportMetric(0, "ns/op")
			})
		}
	}
	page.print(b, "Whole commands: "+cellLegend)
}

// BenchmarkPairScan times analyze pairs on all the pairs of a trace.
func BenchmarkPairScan(b *testing.B) {
	c, page := newCommands(b), newTable("Set", "1 byte", "16 bytes")
	for i, dtype := range sampleTypes() {
		traces, samples := [...]int{200_000, 10_000, 40_000, 2000}[i], [...]int{200, 1500, 600, 3000}[i]
		peers := c.peers(b, dtype, traces, samples, "pairs-1", "pairs-16")
		reading := c.readSeconds(b)
		one := c.compare(b, "pairs-1", peers["pairs-1"], reading)
		all := c.compare(b, "pairs-16", peers["pairs-16"], reading)
		page.row("%d x %d %s | %s | %s", traces, samples, dtype, one, all)
	}
	page.print(b, "Pair scan: "+cellLegend)
}

// BenchmarkTenTimesTheTraces compares sets of 50,000 and 500,000 traces of 1,000 int16 samples.
func BenchmarkTenTimesTheTraces(b *testing.B) {
	c, jobs := newCommands(b), []string{"snr", "snr-id", "ttest", "cpa", "pairs-1"}
	page, few := newTable("Analysis", "Time grows by", "Memory, MB"), map[string]timing{}
	c.peers(b, "int16", 50_000, 1000)
	for _, job := range jobs {
		few[job] = c.ours(b, job)
	}
	c.peers(b, "int16", 500_000, 1000)
	for _, job := range jobs {
		many := c.ours(b, job)
		page.row("%s | %.1f | %.0f to %.0f", job, many.Wall/few[job].Wall, few[job].Megabytes, many.Megabytes)
	}
	page.print(b, "Ten times the traces")
}
