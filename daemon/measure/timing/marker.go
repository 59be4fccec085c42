// Package timing measures when each instruction really runs on a bench.
package timing

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/rewrite"
)

const (
	// MaxLoads bounds the images that a search puts on the target, and so its wear.
	MaxLoads = 4
	// markersPerLoad is the pool of such an image, where the chip has room.
	markersPerLoad = 64

	// Pulses are taken in short runs, with a look at the clock between, since that drifts.
	runTraces = 16
	// repeats is the least number of pulses from each copy.
	repeats = 3
	// clockCycles is the length of the traces that the clock is read from.
	clockCycles = 1000
	// clockError is the share by which the clock may be misjudged between two looks.
	clockError = 1e-4
	// slowest is how many times the emulator's time a pulse is waited for.
	slowest = 8
)

// Acquirer is what a Stopwatch needs of a capture.Acquirer.
type Acquirer interface {
	Prepare(context.Context, *capture.Job, capture.Window) (capture.Layout, error)
	Acquire(ctx context.Context, job *capture.Job, first, n int, into *capture.Batch) (capture.Rejected, error)
}

// Stopwatch times code on a bench by the length of its trigger pulse. Its methods
// return errors.ErrUnsupported if the scope cannot record the trigger.
type Stopwatch struct {
	Bench    *capture.Bench
	Acquirer Acquirer
	// Range suits the power signal, in volts.
	Range float64
	Seed  capture.Seed
}

// Loader links as many of a plan's first copies as fit, checks the image and starts it on the target.
type Loader func(context.Context, rewrite.Plan) (*firmware.Image, error)

// Search finds when the instructions of an untouched image, which the target is
// running, run on the bench. It follows section 4.3 of Gu et al.: lower the
// trigger before an instruction, see where the pulse ends, and bisect. Each copy of a
// pool has a marker of its own, and stretches that the emulator has right are left alone.
func (s Stopwatch) Search(ctx context.Context, image *firmware.Image, load Loader) (*Timing, error) {
	t := new(Timing)
	for _, wholeCall := range []bool{false, true} {
		pulses, err := s.pulses(ctx, image, wholeCall)
		if err != nil {
			return nil, err
		}
		t.Pulses = append(t.Pulses, pulses...)
	}
	// The simulator's chip is the emulator, and a locked scope would show any wait state that it adds.
	if s.Bench.Info.Simulated && s.Bench.Info.Locked && t.agrees() {
		return t, nil
	}
	timeline, err := image.Timeline(ctx, 0, true)
	if err != nil {
		return nil, err
	}
	sites := firstRuns(image, timeline)
	// The ends of the call stand at -1 and len(sites).
	excess := map[int]float64{-1: 0, len(sites): t.Pulses[1].lag()}
	measure := func(plan rewrite.Plan) ([]Pulse, error) {
		marked, err := load(ctx, plan)
		if errors.Is(err, firmware.ErrTooLarge) {
			sites = nil // the ends of the two windows are then all that can be measured
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		pulses, err := s.pulses(ctx, marked, true)
		t.Loads, t.Pulses = t.Loads+1, append(t.Pulses, pulses...)
		return pulses, err
	}
	for t.Loads < MaxLoads-1 && len(sites) > 0 {
		next := bisect(excess, len(sites), t.Loads == 0)
		if len(next) == 0 {
			break
		}
		var plan rewrite.Plan
		for _, i := range next {
			plan.Copies = append(plan.Copies, rewrite.Copy{Marker: &sites[i]})
		}
		pulses, err := measure(plan)
		if err != nil {
			return nil, err
		}
		for k, p := range pulses {
			excess[next[k]] = p.lag()
		}
	}
	if !t.agrees() && len(sites) > 0 {
		if _, err := measure(s.shifted(sites)); err != nil {
			return nil, err
		}
	}
	return t, t.fit()
}

// shifted marks copies whose code is pushed about by noise, as that of later builds will
// be. They tell what an instruction costs itself from what its place in the flash costs.
func (s Stopwatch) shifted(sites []int) (plan rewrite.Plan) {
	random, lines := s.Seed.Derive("shifts", 0).Rand(), rewrite.StartingSet()
	for range markersPerLoad {
		c := rewrite.Copy{Marker: &sites[random.IntN(len(sites))]}
		for _, site := range sites {
			if random.IntN(8) == 0 {
				c.Insertions = append(c.Insertions, rewrite.Insertion{Site: site,
					Lines: []string{lines[random.IntN(len(lines))]}})
			}
		}
		plan.Copies = append(plan.Copies, c)
	}
	return plan
}

// Confirm adds the pulses of every copy of the running image to what a search found. It loads nothing.
func (s Stopwatch) Confirm(ctx context.Context, found *Timing, image *firmware.Image, wholeCall bool) (*Timing, error) {
	t := &Timing{Loads: found.Loads, Pulses: slices.Clone(found.Pulses)}
	// The marked window also helps with the whole call, whose later rounds repeat it.
	for _, whole := range slices.Compact([]bool{false, wholeCall}) {
		pulses, err := s.pulses(ctx, image, whole)
		if err != nil {
			return nil, err
		}
		t.Pulses = append(t.Pulses, pulses...)
	}
	return t, t.fit()
}

// firstRuns lists the sites that can take a marker, in the order in which they first run.
func firstRuns(image *firmware.Image, timeline *firmware.Timeline) (sites []int) {
	seen := make([]bool, len(image.Sites))
	for _, step := range timeline.Steps {
		if id := step.Site; id >= 0 && !seen[id] && image.Sites[id].Rewritable && !image.Sites[id].Conditional {
			seen[id], sites = true, append(sites, id)
		}
	}
	return sites
}

// bisect picks the next places out of n, widest gap first, so that any prefix is spread out. Unless
// all is set, it skips the gaps at whose two ends the bench is equally far behind the emulator.
func bisect(excess map[int]float64, n int, all bool) (next []int) {
	type gap struct{ from, to int }
	var gaps []gap
	for from, to := -1, 0; to <= n; to++ {
		if end, known := excess[to]; known {
			if all || math.Abs(end-excess[from]) > 0.5 {
				gaps = append(gaps, gap{from, to})
			}
			from = to
		}
	}
	for len(next) < markersPerLoad && len(gaps) > 0 {
		slices.SortStableFunc(gaps, func(a, b gap) int { return (b.to - b.from) - (a.to - a.from) })
		widest := gaps[0]
		if widest.to-widest.from < 2 {
			break
		}
		middle := (widest.from + widest.to) / 2
		next, gaps = append(next, middle), append(gaps[1:], gap{widest.from, middle}, gap{middle, widest.to})
	}
	return next
}

// pulses measures every copy of the image that the target is running.
func (s Stopwatch) pulses(ctx context.Context, image *firmware.Image, wholeCall bool) (pulses []Pulse, err error) {
	timelines, longest := make([]*firmware.Timeline, image.Pool), 0
	for k := range timelines {
		if timelines[k], err = image.Timeline(ctx, k, wholeCall); err != nil {
			return nil, err
		}
		longest = max(longest, timelines[k].Window)
	}
	job := &capture.Job{Scheme: capture.RandomKeys, Seed: s.Seed, Primitive: image.Primitive(), Pool: image.Pool,
		WholeCall: wholeCall}
	var lengths [][]float64
	err = errEndless
	for times := 2; times <= slowest && errors.Is(err, errEndless); times *= 2 {
		lengths, err = s.lengths(ctx, job, times*longest+16)
	}
	if err != nil {
		return nil, err
	}
	for k, cycles := range lengths {
		slices.Sort(cycles)
		median := (cycles[len(cycles)/2] + cycles[(len(cycles)-1)/2]) / 2
		// Where the time depends on the data, the emulator's one run may lie anywhere in the spread.
		spread := cycles[len(cycles)-1] - cycles[0]
		pulses = append(pulses, newPulse(image, k, timelines[k], median, 0.2+math.Hypot(clockError*median, spread/3)))
	}
	return pulses, nil
}

var errEndless = errors.New("the trigger pulse does not end: check that the scope's trigger input is on PA12")

// lengths returns some pulse lengths for each copy, in the target's own CPU cycles.
func (s Stopwatch) lengths(ctx context.Context, job *capture.Job, window int) ([][]float64, error) {
	lengths := make([][]float64, job.Pool)
	var line capture.Batch
	before, err := s.cycleTime(ctx, job)
	if err != nil {
		return nil, err
	}
	for first := 0; slices.ContainsFunc(lengths, func(l []float64) bool { return len(l) < repeats }); first += runTraces {
		began, err := s.record(ctx, job, capture.Window{Duration: s.Bench.Info.Duration(window), TriggerLine: true},
			first, runTraces, &line)
		if err != nil {
			return nil, err
		}
		after, err := s.cycleTime(ctx, job)
		if err != nil {
			return nil, err
		}
		for i := range line.Len() {
			samples := PulseSamples(line.Trace(i))
			if samples == line.Samples {
				return nil, errEndless
			}
			at := began.Add(time.Duration(i) * s.Bench.Info.Duration(window))
			between := min(1, float64(at.Sub(before.at))/float64(after.at.Sub(before.at)))
			cycle := before.seconds + (after.seconds-before.seconds)*between
			lengths[line.Copy[i]] = append(lengths[line.Copy[i]], float64(samples)*line.Interval/cycle)
		}
		before = after
	}
	return lengths, nil
}

// look is how long a CPU cycle took at some time.
type look struct {
	seconds float64
	at      time.Time
}

func (s Stopwatch) cycleTime(ctx context.Context, job *capture.Job) (look, error) {
	if s.Bench.Info.Locked {
		return look{1 / s.Bench.Info.CPUHz, s.Bench.Clock.Now()}, nil
	}
	var power capture.Batch
	// A short look is sharper in time, but a noisy bench needs a full pilot.
	for n := runTraces; ; n = align.ClockPilot {
		began, err := s.record(ctx, job, capture.Window{Duration: s.Bench.Info.Duration(clockCycles), Range: s.Range},
			0, n, &power)
		if err != nil {
			return look{}, err
		}
		clock, err := align.NewClock(&power)
		if err == nil {
			return look{clock.Rate() * power.Interval, began}, nil
		} else if n == align.ClockPilot {
			return look{}, fmt.Errorf("%w: check the probe, and that bench.board has the board's true clock", err)
		}
	}
}

func (s Stopwatch) record(
	ctx context.Context, job *capture.Job, window capture.Window, first, n int, into *capture.Batch,
) (began time.Time, err error) {
	if _, err := s.Acquirer.Prepare(ctx, job, window); err != nil {
		return began, err
	}
	began = s.Bench.Clock.Now()
	_, err = s.Acquirer.Acquire(ctx, job, first, n, into)
	return began, err
}

// PulseSamples returns where a recording of the trigger line falls for good; its length if it never does.
func PulseSamples(line []int16) int {
	half, end := slices.Max(line)/2, len(line)
	for end > 0 && line[end-1] < half {
		end--
	}
	return end
}
