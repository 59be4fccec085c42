package main

import (
	"cmp"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/leakloop/leakloop/internal/testenv"
)

// manualShell runs the manual's commands as they stand, except that campaigns get few traces,
// the daemon a free port, and make only says what it would do.
const manualShell = `set -eu
leakloop() {
	case $1 in
	run | start) set -- "$@" --set campaign.traces=100 --set campaign.profiling_traces=300 --set campaign.ttest_traces=40 \
		--set campaign.cycles=2 --set campaign.pool=2 --set campaign.locate=snr --set campaign.attackers=cpa --set campaign.verdict.traces=0 ;;
	serve) exec "$PROGRAM" "$@" --listen 127.0.0.1:0 ;;
	esac
	"$PROGRAM" "$@"
}
make() { command make --dry-run -C "$ROOT" "$@" >/dev/null; }
sudo() { "$@"; }
`

func TestTheManualsCommandsRun(t *testing.T) {
	root := testenv.Root(t)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for _, page := range []string{"README.md", "docs/getting-started.md"} {
		text, err := os.ReadFile(filepath.Join(root, page))
		if err != nil {
			t.Fatal(err)
		}
		script, dir := manualShell, t.TempDir()
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllSubmatch(text, -1) {
			script += string(block[1])
		}
		for _, folder := range []string{"configs", "examples"} {
			if err := os.CopyFS(filepath.Join(dir, folder), os.DirFS(filepath.Join(root, folder))); err != nil {
				t.Fatal(err)
			}
		}
		shell := exec.Command(testenv.Tool(t, "bash"), "-c", script+"wait\n")
		shell.Dir, shell.Env = dir, append(os.Environ(), asProgram+"=1", "PROGRAM="+self, "ROOT="+root, "LEAKLOOP_TOKEN=")
		log, err := os.Create(filepath.Join(dir, "log"))
		if err != nil {
			t.Fatal(err)
		}
		shell.Stdout, shell.Stderr, shell.SysProcAttr = log, log, &syscall.SysProcAttr{Setpgid: true}
		err = shell.Run()
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL) // a daemon that a failed script left behind
		out, _ := os.ReadFile(log.Name())
		if _ = log.Close(); err != nil || !strings.Contains(string(out), "is done: firmware table-aes") {
			t.Errorf("%s: %v\n%s", page, err, out)
		}
	}
}

// Another machine's rounding draws the counts anew, so a number may differ by half. CPU cycles may not.
func TestTheReadmeShowsWhatTheDemoPrints(t *testing.T) {
	testenv.Slow(t)
	root := testenv.Root(t)
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	shown := strings.Fields(string(regexp.MustCompile("(?s)```text\n(.*?)```").FindSubmatch(readme)[1]))
	out, _ := onSet(t, 0, "run", filepath.Join(root, "configs", "demo.yaml"), "--set", "campaign.seed=1", "--out", t.TempDir())
	printed := strings.Fields(out)
	number := func(word string) float64 {
		value, _ := strconv.ParseFloat(strings.Trim(strings.ReplaceAll(word, ",", ""), "()."), 64)
		return value
	}
	for i, word := range shown {
		if i >= len(printed) || word != printed[i] && !(math.Abs(math.Log(number(word)/number(printed[i]))) < math.Log(1.5)) {
			t.Fatalf("the README differs at %q from:\n%s", shown[max(0, i-3):i+1], out)
		}
	}
	for _, row := range regexp.MustCompile(`(?m)^  \d  .*?  [\d,]{5,}  `).FindAllString(string(readme), -1) {
		if !strings.Contains(out, row) {
			t.Errorf("the demo has no row %q:\n%s", row, out)
		}
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	root := testenv.Root(t)
	pages, _ := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	for _, page := range append(pages, filepath.Join(root, "README.md"), filepath.Join(root, "CHANGELOG.md")) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(string(text), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", filepath.Base(page), err)
			}
			linked, _ := os.ReadFile(target)
			heading := `(?im)^#+ ` + strings.ReplaceAll(link[2], "-", `\W+`) + `\W*$`
			if link[2] != "" && !regexp.MustCompile(heading).Match(linked) {
				t.Errorf("%s: %s has no heading %s", filepath.Base(page), link[1], link[2])
			}
		}
	}
}
