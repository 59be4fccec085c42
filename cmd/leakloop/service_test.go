package main

import (
	"archive/zip"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leakloop/leakloop/daemon/api"
	"github.com/leakloop/leakloop/daemon/client"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/testenv"
)

// asProgram makes the test binary behave as leakloop, for tests that need a process to signal.
const asProgram = "LEAKLOOP_TEST_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

// execute runs a command line in this process, and returns its exit status.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	return (&console{stdout: stdout, stderr: stderr}).execute(ctx, args)
}

// cheapCampaign takes about a second a cycle.
const cheapCampaign = `campaign: {cycles: 2, traces: 20, profiling_traces: 60, ttest_traces: 0, pool: 2, defence: delay,
  locate: [snr], attackers: [cpa], seed: 1, verdict: {traces: 0}}`

// service is a daemon in a process of its own.
type service struct {
	*testing.T
	client   client.Client
	settings string
	url      string
	process  *exec.Cmd
	log      bytes.Buffer // to be read once the process has ended
}

func newService(t *testing.T) *service { return newServiceIn(t, t.TempDir()) }

func newServiceIn(t *testing.T, state string) *service {
	t.Setenv("LEAKLOOP_TOKEN", "")
	s := &service{T: t, client: client.Client{State: state}, settings: writeText(t, "bench.yaml", cheapCampaign)}
	s.boot()
	t.Cleanup(func() {
		s.signal(syscall.SIGKILL)
		if t.Failed() {
			t.Log(s.log.String())
		}
	})
	return s
}

func writeText(t *testing.T, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// boot starts the daemon, under a wrapping command if there is one.
func (s *service) boot(wrapper ...string) {
	self, err := os.Executable()
	s.check(err)
	command := append(wrapper, self, "serve", s.settings, "--state", s.client.State, "--listen", "127.0.0.1:0", "--json")
	s.process = exec.Command(command[0], command[1:]...)
	s.process.Env, s.process.Stderr = append(os.Environ(), asProgram+"=1", "TMPDIR="+s.TempDir()), &s.log
	// The signal comes when the parent thread ends, as one does that a confined build has used: keep this one.
	runtime.LockOSThread()
	s.process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	out, err := s.process.StdoutPipe()
	s.check(errors.Join(err, s.process.Start()))
	var ready address
	s.check(json.NewDecoder(out).Decode(&ready))
	s.url = ready.URL
}

// signal ends the daemon and returns its exit status. SIGKILL takes its compilers too, as a power cut would.
func (s *service) signal(signal syscall.Signal) int {
	if pid := s.process.Process.Pid; s.process.ProcessState == nil {
		if signal == syscall.SIGKILL {
			pid = -pid
		}
		s.check(syscall.Kill(pid, signal))
		_ = s.process.Wait() // the status is returned
	}
	return s.process.ProcessState.ExitCode()
}

func (s *service) check(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// run runs a client's command, and returns all that it printed.
func (s *service) run(status int, args ...string) (stdout, stderr string) {
	s.Helper()
	var out, errs strings.Builder
	if got := execute(s.Context(), append(args, "--state", s.client.State), &out, &errs); got != status {
		s.Fatalf("%q ended with %d, want %d:\n%s%s", args, got, status, &out, &errs)
	}
	return out.String(), errs.String()
}

func campaignSets(sets ...string) (args []string) {
	for _, set := range sets {
		args = append(args, "--set", "campaign."+set)
	}
	return args
}

func (s *service) start(sets ...string) (id string) {
	s.Helper()
	id, _ = s.run(0, append([]string{"start"}, campaignSets(sets...)...)...)
	return strings.TrimSpace(id)
}

func (s *service) finish(id string) *result.Summary {
	s.Helper()
	summary, err := s.client.Wait(s.Context(), id, func(api.Entry) {}, func(err error) { s.Fatal(err) })
	if s.check(err); summary.State != result.Done {
		s.Fatalf("the campaign is %s: %s", summary.State, summary.Cause)
	}
	return summary
}

func (s *service) folder(id string) result.Folder {
	return result.Folder(filepath.Join(s.client.State, "campaigns", id))
}

// await polls the running campaign until it has reached a point.
func (s *service) await(reached func(api.Entry) bool) api.Entry {
	s.Helper()
	for ; ; time.Sleep(10 * time.Millisecond) {
		list, err := s.client.List(s.Context())
		s.check(err)
		switch e := list.Campaigns[len(list.Campaigns)-1]; {
		case e.Progress != nil && reached(e):
			return e
		case e.State != result.Running && e.State != result.Queued:
			s.Fatalf("the campaign is %s too soon: %s", e.State, e.Cause)
		}
	}
}

func (s *service) token() string {
	token, err := os.ReadFile(filepath.Join(s.client.State, api.TokenFile))
	s.check(err)
	return strings.TrimSpace(string(token))
}

func (s *service) request(path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(s.Context(), http.MethodGet, s.url+path, nil)
	s.check(err)
	request.Header.Set("Authorization", "Bearer "+s.token())
	return http.DefaultClient.Do(request)
}

func (s *service) get(path string) string {
	s.Helper()
	response, err := s.request(path)
	s.check(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if s.check(err); response.StatusCode != http.StatusOK {
		s.Fatalf("GET %s: %s %s", path, response.Status, body)
	}
	return string(body)
}

const awkwardName = `../../<img src=x onerror="document.title='run'"></script>'"{{.}}%s`

func TestServiceHardensAnUploadAndKeepsItsSecrets(t *testing.T) {
	const key = "c0ffee00112233445566778899aabbcc"
	s := newService(t)
	args := append([]string{"start", "--wait", "--json", "--idempotency-key", "build 7"}, campaignSets("name="+awkwardName, "key="+key,
		"firmware="+filepath.Join(testenv.Root(t), "examples", "table-aes"), "require.max_flash_bytes=100")...)
	out, errs := s.run(3, args...)
	var summary result.Summary
	if s.check(json.Unmarshal([]byte(out), &summary)); summary.Name != awkwardName || len(summary.Cycles) == 0 {
		t.Fatalf("got %s", out)
	}
	if again, _ := s.run(3, args...); again != out {
		t.Error("repeating the request gave another campaign")
	}
	list, _ := s.run(0, "status")
	if !strings.Contains(list, awkwardName) || strings.Count(list, "\n") != 2 {
		t.Errorf("status printed:\n%s", list)
	}

	base := "/api/v1/campaigns/" + summary.ID
	packed := s.get(base + "/hardened")
	if files, err := zip.NewReader(strings.NewReader(packed), int64(len(packed))); err != nil || len(files.File) < 3 {
		t.Errorf("the hardened build: %v", err)
	}
	if image, err := os.ReadFile(s.folder(summary.ID).ImagePath(0)); err != nil || s.get(base+"/cycles/0/image") != string(image) {
		t.Errorf("the image differs from the folder's: %v", err)
	}
	texts := []string{out, errs}
	for _, path := range []string{"/metrics", "/api/v1/bench", "/api/v1/campaigns", base + "/events", base + "/report", base + "/overview",
		base + "/cycles/0/code", base + "/cycles/0/curves"} {
		texts = append(texts, s.get(path))
	}
	s.signal(syscall.SIGTERM)
	for _, text := range append(texts, s.log.String()) {
		for _, secret := range []string{key, strings.ToUpper(key), "192,255,238", "192 255 238", s.token(), "<img"} {
			if strings.Contains(text, secret) {
				t.Errorf("%q is in %.200q", secret, text)
			}
		}
	}
}

func TestServiceRefusesAtTheStart(t *testing.T) {
	s := newService(t)
	private := writeText(t, "private.h", "#error the text of a private file\n")
	cipher := func(line string) string {
		return "firmware=" + filepath.Dir(writeText(t, "cipher.c", line+`
void cipher_set_key(const unsigned char key[16]) {}
void cipher_encrypt(unsigned char block[16]) {}`))
	}
	for _, c := range []struct {
		cause string
		args  []string
	}{
		{"private.h", campaignSets(cipher(`#include "` + private + `"`))},
		{"incbin", campaignSets(cipher(`__asm__(".section .rodata\n.incbin \"` + private + `\"\n.text");`))},
		{"the disk has", campaignSets("traces=1000000000", "cycles=1000")},
		{"campaign.traces", campaignSets("traces=many")},
		{"cannot set bench", []string{"--set", "bench.toolchain.optimize=0"}},
	} {
		if _, errs := s.run(2, append([]string{"start"}, c.args...)...); !strings.Contains(errs, c.cause) || strings.Contains(errs, "text of a private") {
			t.Errorf("%q gave %s", c.args, errs)
		}
	}
	if list, _ := s.run(0, "status"); !strings.Contains(list, "No campaign") {
		t.Errorf("status printed:\n%s", list)
	}
	s.run(0, "start", "--set", "bench.kind=sim")
}

func TestServicePausesResumesAndOutlivesSIGTERM(t *testing.T) {
	s := newService(t)
	id := s.start("cycles=100")
	s.await(func(e api.Entry) bool { return e.Cycles > 0 })
	if out, _ := s.run(0, "pause", id); out != id+" is paused\n" {
		t.Errorf("pause printed %q", out)
	}
	s.run(0, "resume", id)
	before := s.await(func(e api.Entry) bool { return e.Progress.Phase == result.Capture })
	if status := s.signal(syscall.SIGTERM); status != 0 {
		t.Errorf("SIGTERM gave status %d", status)
	}
	s.run(1, "status")
	s.boot()
	s.await(func(e api.Entry) bool { return e.Cycles > before.Cycles })
	s.run(0, "stop", id)
	s.run(2, "resume", id)
	if out, _ := s.run(0, "status", id); !strings.Contains(out, "is stopped") {
		t.Errorf("status printed %q", out)
	}
	onSet(t, 0, "verify", string(s.folder(id)))
}
