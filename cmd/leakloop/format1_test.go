package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leakloop/leakloop/daemon/campaign/verify"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

// The campaigns of testdata/format1.tar.gz, a daemon's state folder as commit eb35e37 wrote it.
const (
	formatOneDone   = "20270101-052749-7n24"
	formatOnePaused = "20270101-052809-py66"
)

func formatOneState(t *testing.T) string {
	dir := t.TempDir()
	tar := exec.Command(testenv.Tool(t, "tar"), "-xzf", "testdata/format1.tar.gz", "--no-same-owner", "-C", dir)
	if out, err := tar.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return dir
}

func TestFormatOneOpensVerifiesAndReports(t *testing.T) {
	campaigns := filepath.Join(formatOneState(t), "campaigns")
	done, paused := filepath.Join(campaigns, formatOneDone), filepath.Join(campaigns, formatOnePaused)
	for _, dir := range []string{done, paused} {
		if out, _ := onSet(t, 0, "verify", dir); !strings.Contains(out, "All intact") {
			t.Error(out)
		}
		onSet(t, 0, "report", dir)
	}
	s, err := result.Folder(done).ReadSummary()
	if err != nil {
		t.Fatal(err)
	}
	if v := s.Verdict; v.Outcome != result.Inconclusive || !v.BaselineBest.Recovered() || v.SearchGain == nil || len(v.Statement) < 5 || len(s.Cycles[0].Leaks) == 0 || !s.Missed() {
		t.Errorf("read as %+v", v)
	}
	if page, _ := os.ReadFile(result.Folder(done).ReportPath()); !strings.Contains(string(page), "first and last round shuffled") {
		t.Error("the report lacks the build")
	}
	onSet(t, 0, "compare", done, done)
	if out, _ := onSet(t, 0, "analyze", "cpa", filepath.Join(paused, "cycles", "000")); !strings.Contains(out, "20 traces") {
		t.Error(out)
	}
}

// The harness has changed, so the sources no longer build to the image that the paused campaign measured.
func TestPausedFormatOneIsRefusedWithItsDataWhole(t *testing.T) {
	dir := filepath.Join(formatOneState(t), "campaigns", formatOnePaused)
	before, err := verify.Folder(t.Context(), dir, nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, stderr := onSet(t, 2, "run", "--out", dir); !strings.Contains(stderr, "use a new folder") {
		t.Error(stderr)
	}
	if after, err := verify.Folder(t.Context(), dir, nil); err != nil || !after.Intact || after.Traces != before.Traces || after.Traces < 60 {
		t.Errorf("%+v, then %+v, %v", before, after, err)
	}
}
