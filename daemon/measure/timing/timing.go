package timing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/mat"

	"github.com/leakloop/leakloop/firmware"
)

// Timing maps the emulator's CPU cycles to the bench's. A nil Timing changes nothing.
//
// A pulse shows only when an instruction runs for the first time, and only in
// the image that was measured. To reach later passes of a loop, and other images,
// each executed instruction is described by traits (which one it is, whether it
// jumps, how it lies in the flash's lines) and each trait costs some extra cycles.
// The costs are the likeliest ones under a Gaussian prior, given all the pulses.
type Timing struct {
	// Loads counts the images with markers that were measured.
	Loads int `json:"loads"`
	// Pulses starts with the untouched image's two: the marked window and the whole call.
	Pulses []Pulse `json:"pulses"`
	// Costs is empty if the bench agrees with the emulator.
	Costs map[string]float64 `json:"costs,omitempty"`
	// Misfit is the most by which the corrected timeline misses a pulse, beyond its deviation, in CPU cycles.
	Misfit float64 `json:"misfit"`
}

// Pulse is the length of one copy's trigger pulse, in CPU cycles.
type Pulse struct {
	Emulator  int     `json:"emulator"`
	Bench     float64 `json:"bench"`
	Deviation float64 `json:"doubt"` // a standard deviation of Bench
	// Traits sums those of the instructions in the pulse.
	Traits map[string]float64 `json:"traits"`
}

func (p Pulse) excess() float64 { return p.Bench - float64(p.Emulator) }

func (p Pulse) agrees() bool { return math.Abs(p.excess()) <= 2*p.Deviation }

// lag is the excess, unless the measurement may have made that up.
func (p Pulse) lag() float64 {
	if p.agrees() {
		return 0
	}
	return p.excess()
}

func (t *Timing) agrees() bool {
	return !slices.ContainsFunc(t.Pulses, func(p Pulse) bool { return !p.agrees() })
}

// String says what a search found, for a report.
func (t *Timing) String() string {
	found := "confirmed the emulator's timing"
	if len(t.Costs) > 0 {
		whole := t.Pulses[1]
		found = fmt.Sprintf("corrected the emulator's timing: the untouched call takes %.0f CPU cycles on the "+
			"chip, not %d", whole.Bench, whole.Emulator)
	}
	return fmt.Sprintf("Trigger pulses from %d marked copies %s.", len(t.Pulses)-2, found)
}

// lineBytes is what the flash delivers at once.
const lineBytes = 8

// passage is a step without its time, with what comes before and after it. Loops repeat a few of them many times.
type passage struct {
	firmware.Step
	next uint32
	// The instructions and cycles spent in this line of flash so far.
	inLine, lineCycles int
}

func (p passage) jumps() bool { return p.next-p.Address > 4 }

func (p passage) leavesLine() bool { return p.jumps() || p.next/lineBytes != p.Address/lineBytes }

func passages(timeline *firmware.Timeline) []passage {
	all := make([]passage, len(timeline.Steps))
	var p passage
	for i, step := range timeline.Steps {
		if p.leavesLine() {
			p = passage{}
		}
		step.Start = 0
		p = passage{step, timeline.Steps[min(i+1, len(all)-1)].Address, p.inLine + 1, p.lineCycles + step.Cycles}
		all[i] = p
	}
	return all
}

type trait struct {
	name   string
	amount float64
}

// traits describes a passage of one copy, whose pulse lasts window CPU cycles.
func (p passage) traits(image *firmware.Image, member, window int) []trait {
	// Sites are known by their place in the source, which holds when a defence compiles it anew.
	name := fmt.Sprint("inserted, of ", p.Cycles, " cycles")
	if p.Site < 0 {
		name = fmt.Sprintf("%s at %#x", image.FunctionAt(p.Address), p.Address)
	} else if site := image.Sites[p.Site]; !p.Inserted {
		name = fmt.Sprintf("%s:%d %s", site.Function, site.Line, site.Text)
	}
	traits := []trait{
		{"any cycle", float64(p.Cycles)},
		{fmt.Sprintf("copy %d of %.8s", member, image.SHA256), float64(p.Cycles) / float64(max(1, window))},
		{"instruction " + name, 1},
		{fmt.Sprint("placed ", p.Address%lineBytes, " ", name), 1},
	}
	switch {
	case p.jumps():
		return append(traits, trait{"any jump", 1},
			trait{fmt.Sprint("line entered at ", p.next%lineBytes), 1},
			trait{fmt.Sprint("line left by a jump at ", p.Address%lineBytes, " as instruction ", p.inLine), 1})
	case p.leavesLine():
		// The faster a line is used up, the less of the next one's wait a prefetcher hides.
		return append(traits,
			trait{fmt.Sprint("line of ", p.inLine, " instructions in ", p.lineCycles, " cycles"), 1},
			trait{fmt.Sprint("line of ", p.lineCycles, " cycles"), 1})
	}
	return traits
}

// prior returns the standard deviation of a trait's cost, in CPU cycles. What
// holds for many instructions is preferred to what explains a single pulse.
func prior(name string) float64 {
	switch kind, _, _ := strings.Cut(name, " "); kind {
	case "any", "copy":
		return 1
	case "line":
		return 0.5
	case "instruction":
		return 0.25
	default:
		return 0.1
	}
}

func newPulse(image *firmware.Image, member int, timeline *firmware.Timeline, cycles, deviation float64) Pulse {
	p := Pulse{Emulator: timeline.Window, Bench: cycles, Deviation: deviation, Traits: map[string]float64{}}
	var order []passage // so that the sums do not depend on a map's
	count := map[passage]float64{}
	for i, step := range passages(timeline) {
		if timeline.Steps[i].Start >= timeline.Window {
			break
		}
		if count[step]++; count[step] == 1 {
			order = append(order, step)
		}
	}
	for _, step := range order {
		for _, trait := range step.traits(image, member, timeline.Window) {
			p.Traits[trait.name] += count[step] * trait.amount
		}
	}
	return p
}

// fit solves the ridge regression of the pulses' excess on their traits.
func (t *Timing) fit() error {
	t.Costs, t.Misfit = nil, 0
	if t.agrees() {
		return nil
	}
	seen := map[string]float64{}
	for _, p := range t.Pulses {
		maps.Copy(seen, p.Traits)
	}
	names, n := slices.Sorted(maps.Keys(seen)), len(t.Pulses)
	design, excess := mat.NewDense(n, len(names), nil), mat.NewVecDense(n, nil)
	for i, p := range t.Pulses {
		for j, name := range names {
			design.Set(i, j, p.Traits[name]*prior(name)/p.Deviation)
		}
		excess.SetVec(i, p.excess()/p.Deviation)
	}
	var covariance mat.SymDense
	covariance.SymOuterK(1, design)
	for i := range n {
		covariance.SetSym(i, i, covariance.At(i, i)+1)
	}
	var factors mat.Cholesky
	var residual, costs mat.VecDense
	if !factors.Factorize(&covariance) {
		return errors.New("the pulses fit no timing")
	}
	// A poor condition number is reported as an error, but Misfit judges the answer itself.
	if err := factors.SolveVecTo(&residual, excess); err != nil && !errors.As(err, new(mat.Condition)) {
		return err
	}
	costs.MulVec(design.T(), &residual)
	t.Costs = make(map[string]float64, len(names))
	for j, name := range names {
		t.Costs[name] = costs.AtVec(j) * prior(name)
	}
	for i, p := range t.Pulses {
		t.Misfit = max(t.Misfit, (math.Abs(residual.AtVec(i))-2)*p.Deviation)
	}
	return nil
}

// Corrects reports whether the bench differs from the emulator.
func (t *Timing) Corrects() bool { return t != nil && len(t.Costs) > 0 }

// Timeline returns one copy's call in the bench's CPU cycles.
func (t *Timing) Timeline(
	ctx context.Context, image *firmware.Image, member int, wholeCall bool,
) (*firmware.Timeline, error) {
	timeline, err := image.Timeline(ctx, member, wholeCall)
	if err != nil || !t.Corrects() {
		return timeline, err
	}
	return t.Corrected(image, member, timeline), nil
}

// Corrected returns the emulator's timeline in the bench's CPU cycles. It has the same steps, in their order.
func (t *Timing) Corrected(image *firmware.Image, member int, emulated *firmware.Timeline) *firmware.Timeline {
	timeline := new(*emulated)
	timeline.Steps = slices.Clone(emulated.Steps)
	extra := map[passage]float64{}
	window, now, lag, late := timeline.Window, 0, 0.0, 0
	for i, p := range passages(timeline) {
		if _, known := extra[p]; !known {
			for _, trait := range p.traits(image, member, window) {
				extra[p] += trait.amount * t.Costs[trait.name]
			}
		}
		lag += extra[p]
		step := &timeline.Steps[i]
		before := *step
		end := before.Start + before.Cycles
		step.Start, step.Cycles = now, max(1, end+int(math.Round(lag))-now)
		now += step.Cycles
		if late = now - end; before.Start < window {
			timeline.Window = window + late
		}
	}
	timeline.Call += late
	return timeline
}
