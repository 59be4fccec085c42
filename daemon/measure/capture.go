package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/capture/tracefile"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
)

// The names of one build's captures, which are also their folders. The t-test's are numbered from the second on.
const (
	pilotName     = "pilot"
	attackName    = "segments"
	profilingName = "profiling"
	ttestName     = "tvla"
	controlName   = "tvla-control"
)

// MinTraces is the least size of a capture.
const MinTraces = 20

// Counts are the sizes of the captures on one build.
type Counts struct {
	Attack, Profiling, TTest int
	// FixedInputs is the number of t-tests.
	FixedInputs int
}

// Request is one build to measure in one window.
type Request struct {
	Build *Build
	Dir   string
	Seed  capture.Seed
	// WholeCall ignores the cipher's trigger marks.
	WholeCall bool
	Counts    Counts
	// Confirming is for the verdict: nothing is previewed, and the first t-test that fails is the last.
	Confirming bool
	KeepTTests Keep
	// TTestOrder is the highest order of the t-tests, and at least 2.
	TTestOrder stats.Order
	// WholeTraces stores all of a long call, for attackers that need more than its outer rounds.
	WholeTraces bool
}

// Keep says which t-tests have their traces stored, beside their statistics.
type Keep uint8

// The values of a Keep.
const (
	KeepShort Keep = iota // those up to LongCall
	KeepAll
	KeepNone
)

// Stores reports whether the traces of a t-test are kept, in a window of some CPU cycles.
func (k Keep) Stores(cycles int) bool { return k == KeepAll || k == KeepShort && cycles <= LongCall }

// MemoryBytes bounds what a process holds while it measures traces of so many samples. The analyses have budgets
// that add up to the first part. The second is for what covers every sample: pilots, the ring, t-tests and curves.
func MemoryBytes(samples int) int64 { return 400<<20 + 600*int64(samples) }

// Captures are the traces of one build, and the evidence drawn from them so far. Close them.
//
// Analyse and TTest may run at once: each writes fields of its own, and reads none of the other's.
type Captures struct {
	station *Station
	request Request
	window  capture.Window
	// layout is that of raw traces. The other two are of whole traces too, whatever is stored.
	layout, steadyLayout, alignedLayout capture.Layout

	// image and axis are nil unless the instructions and their timing are known.
	image   *firmware.Image
	axis    *Axis
	clock   leakage.Clock
	aligner *align.Aligner // nil unless delays were found that the axis does not know
	values  *values        // nil without a replay
	spans   spans

	attack, profiling capture.Set // steady; a recording has no profiling set
	files             []*tracefile.File
	// located is Analyse's evidence. secret and public are TTest's.
	located, secret, public []evidence
	found                   Measurement
}

// Capture records the traces to attack and to profile on, of the build that the board runs.
// Traces already in the request's folder are not captured again.
func (s *Station) Capture(ctx context.Context, r Request) (*Captures, error) {
	c, err := s.prepare(ctx, r)
	if err != nil {
		return nil, err
	}
	if c.values, err = s.follow(ctx, r); err != nil {
		return nil, err
	}
	c.found.Coverage.Replayed = c.values != nil
	c.chooseSpans()
	if err := c.captureSets(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Close releases the stored traces.
func (c *Captures) Close() (err error) {
	for _, file := range c.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// job returns the calls of one of a request's captures.
func (s *Station) job(r Request, name string, scheme capture.Scheme) *capture.Job {
	return &capture.Job{
		Scheme: scheme, Seed: r.Seed.Derive(name, 0), Primitive: s.Primitive, Key: s.Key,
		WholeCall: r.WholeCall, Pool: r.Build.Image.Pool,
	}
}

// prepare sets the scope's window to the build, and looks at a pilot capture.
func (s *Station) prepare(ctx context.Context, r Request) (*Captures, error) {
	job := s.job(r, pilotName, capture.RandomKeys)
	w, err := s.window(ctx, r, job)
	if err != nil {
		return nil, err
	}
	c := &Captures{station: s, request: r, axis: w.axis, window: s.scopeWindow(r.Build, w)}
	if r.Build.Image.Emulated() {
		c.image = r.Build.Image
	}
	c.layout, err = s.acquirer.Prepare(ctx, job, c.window)
	if err != nil {
		return nil, err
	}
	var pilot capture.Batch
	traces := 1
	if align.FreeRunning(c.layout) {
		traces = align.ClockPilot
	}
	if _, err := s.acquirer.Acquire(ctx, job, 0, traces, &pilot); err != nil {
		return nil, err
	}
	covered := s.acquirer.Coverage()
	c.found.Coverage.Windows, c.found.Coverage.Unrelated = covered.Windows, covered.Unrelated
	return c, c.fitClock(&pilot)
}

func (c *Captures) captureSets(ctx context.Context) (err error) {
	s, r := c.station, c.request
	if err := c.narrowScope(ctx); err != nil {
		return err
	}
	traces := stream{activity: "traces to attack", traces: r.Counts.Attack}
	var live *preview
	if !r.Confirming && c.measuresAES() {
		live = c.newPreview(r.Counts.Attack)
		traces.analyze, traces.train = live.add, live.train
	}
	if c.attack, err = c.captureSet(ctx, attackName, s.job(r, attackName, 0), traces); err != nil {
		return err
	}
	if live != nil {
		live.finish()
	}
	if err := c.fitAligner(ctx); err != nil {
		return err
	}
	traces = stream{activity: "traces with random keys", traces: r.Counts.Profiling}
	job := s.job(r, profilingName, capture.RandomKeys)
	if c.profiling, err = c.captureSet(ctx, profilingName, job, traces); err != nil {
		return err
	}
	return c.widenScope(ctx)
}

// TTest captures the request's t-tests, which keep no analysis waiting. The board must still run the build.
func (c *Captures) TTest(ctx context.Context) error {
	r := c.request
	for k := 0; k < r.Counts.FixedInputs && r.Counts.TTest > 0; k++ {
		if err := c.runTTest(ctx, k); err != nil {
			return err
		}
		if r.Confirming && !c.found.TTests[k].Clean() {
			break // further inputs cannot save it
		}
	}
	return nil
}

// captureSet stores a capture and opens it.
func (c *Captures) captureSet(ctx context.Context, name string, job *capture.Job, s stream) (capture.Set, error) {
	s.cut = c.spans != nil
	if err := c.capture(ctx, name, job, s); err != nil {
		return nil, err
	}
	file, err := tracefile.Open(filepath.Join(c.request.Dir, name), tracefile.Options{})
	if err != nil {
		return nil, fmt.Errorf("read back %s: %w", name, err)
	}
	c.files = append(c.files, file)
	return c.steady(file), nil
}

// capture records job into the named folder, filling in the rest of s.
func (c *Captures) capture(ctx context.Context, name string, job *capture.Job, s stream) error {
	station := c.station
	s.layout, s.dir = job.Layout(c.layout), filepath.Join(c.request.Dir, name)
	s.source = func(ctx context.Context, first, n int, into *capture.Batch) (capture.Rejected, error) {
		return station.acquirer.Acquire(ctx, job, first, n, into)
	}
	if series := c.request.Build.Series; series != nil {
		s.source = station.rebuilding(series, job)
	}
	if s.cut {
		s.layout = job.Layout(c.storedLayout())
	}
	if s.cut && !c.scopeCuts() {
		s.source = c.cutting(s.source, s.layout)
	}
	done, err := station.record(ctx, s)
	c.found.Tally.Add(done.Tally)
	if done.Rejected.Ciphertext > 0 && ctx.Err() == nil {
		err = cmp.Or(c.blameFirmware(ctx, job, done.Stored+slotTraces(c.layout)), err)
	}
	if done.recaptured {
		c.found.Cautions = append(c.found.Cautions, result.Recaptured)
	}
	return err
}

// mostRechecked bounds the calls that are run again in the emulator after a wrong result.
const mostRechecked = 50_000

// blameFirmware fails if the first n calls of job go wrong in the emulator too, where no bench can be at fault.
func (c *Captures) blameFirmware(ctx context.Context, job *capture.Job, n int) error {
	if c.image == nil {
		return nil
	}
	c.station.Display.Enter(result.Check, "looking for the cause of a wrong result")
	if err := c.image.CheckCalls(ctx, job, 0, min(n, mostRechecked)); err != nil {
		// It must not pass for a fault that an operator can mend.
		return fmt.Errorf("the firmware computes a wrong result, in the emulator as on the bench: %s", err.Error())
	}
	return nil
}

func (c *Captures) measuresAES() bool {
	_, is := c.layout.Function().(aes.Cipher)
	return is
}

// Sample captures n calls under random keys and stores nothing. The traces are in step with the
// target's clock, and come with the timeline of each copy of the pool.
func (s *Station) Sample(ctx context.Context, r Request, n int) (capture.Set, []*firmware.Timeline, error) {
	if err := s.Flash(ctx, r.Build); err != nil {
		return nil, nil, err
	}
	if _, err := s.Calibrate(ctx, r); err != nil {
		return nil, nil, err
	}
	c, err := s.prepare(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	s.Display.Enter(result.Capture, "profiling instructions")
	traces := new(capture.Batch)
	if _, err := s.acquirer.Acquire(ctx, s.job(r, "candidates", capture.RandomKeys), 0, n, traces); err != nil {
		return nil, nil, err
	}
	timelines, err := s.timelines(ctx, r.Build, r.WholeCall)
	return c.clock.View(traces), timelines, err
}
