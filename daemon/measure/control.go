package measure

import (
	"bytes"
	"encoding/gob"
	"errors"
	"math"

	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
)

// ControlTraces returns the size of the control for a t-test of n traces. Public
// data leaks as strongly as anything, so a long test needs only a tenth.
func ControlTraces(n int) int { return max(min(n, 2000), n/10) }

// control tells a t-test's leaks of the key from its handling of public data.
//
// It repeats the test with the same fixed input under random keys, where nothing inside the cipher is
// fixed. Where it fails, the input is handled, and the secret part is what is left of the difference
// of means once the control's is subtracted. No capture can hold the output still under random keys, so
// samples that handle it count as public outright. The replay says which those are. Without one, they
// are those that follow the control's outputs.
type control struct {
	captures *Captures
	test     *leakage.LiveTTest
	texts    *leakage.LiveSNR // nil with a replay
	inputs   int              // the labels of texts that are the input's
	scratch  capture.Batch
}

func (c *Captures) newControl() *control {
	budget := leakage.Budget{Traces: ControlTraces(c.request.Counts.TTest), Bytes: ttestBytes / 2}
	ctl := &control{captures: c}
	ctl.test = leakage.NewLiveTTest(c.alignedLayout, leakage.TTestOptions{Order: stats.FirstOrder}, budget)
	if !c.knowsRoles() {
		sizes := c.alignedLayout.Function().Sizes()
		labels := textLabels(sizes.Input, (*capture.Batch).Input)
		ctl.inputs, labels = len(labels), append(labels, textLabels(sizes.Output, (*capture.Batch).Output)...)
		ctl.texts = leakage.NewLiveSNR(c.alignedLayout, labels, budget)
	}
	return ctl
}

func (ctl *control) add(raw *capture.Batch) {
	batch := leakage.Load(ctl.captures.aligned(ctl.captures.clock.View(raw)), &ctl.scratch)
	ctl.test.Add(batch)
	if ctl.texts != nil {
		ctl.texts.Add(batch)
	}
}

// secretPart returns t with the public part taken out, and the samples at which public data is handled.
func (ctl *control) secretPart(test leakage.TCurve) (secret []float64, public []bool) {
	own := ctl.test.Read(ttestAlpha / 2)
	input, excused := ctl.handled(own, len(test.Difference))
	secret, public = test.T(), make([]bool, len(input))
	for i := range secret {
		public[i] = input[i] || excused[i]
		switch known := own.Orders[0]; {
		case excused[i]:
			secret[i] = 0
		case input[i] && i < own.Covered && test.StandardError[i] > 0:
			secret[i] = (test.Difference[i] - known.Difference[i]) / math.Hypot(test.StandardError[i], known.StandardError[i])
		}
	}
	return secret, public
}

// handled marks the samples at which the input is seen to be handled, and those that count as public outright.
func (ctl *control) handled(own *leakage.TCurves, samples int) (input, excused []bool) {
	c := ctl.captures
	input, excused = make([]bool, samples), make([]bool, samples)
	for i, value := range own.Orders[0].T()[:min(samples, own.Covered)] {
		input[i] = math.Abs(value) > own.Threshold
	}
	if ctl.texts == nil {
		return c.withTails(input), c.publicByReplay(samples)
	}
	// A false alarm here would excuse a leak, so it is held to the stricter level.
	for label, curve := range ctl.texts.Read(siteAlpha).Labels {
		marks := input // also where the fixed one happens to weigh the same as the average
		if label >= ctl.inputs {
			marks = excused
		}
		for _, leak := range curve.Leaks {
			if leak.Sample < samples {
				marks[leak.Sample] = true
			}
		}
	}
	return c.withTails(input), c.withTails(excused)
}

func (ctl *control) MarshalBinary() ([]byte, error) {
	var parts [2][]byte
	var errTest, errTexts error
	parts[0], errTest = ctl.test.MarshalBinary()
	if ctl.texts != nil {
		parts[1], errTexts = ctl.texts.MarshalBinary()
	}
	var data bytes.Buffer
	err := errors.Join(errTest, errTexts, gob.NewEncoder(&data).Encode(parts))
	return data.Bytes(), err
}

func (ctl *control) UnmarshalBinary(data []byte) error {
	var parts [2][]byte
	fresh := ctl.captures.newControl()
	err := errors.Join(gob.NewDecoder(bytes.NewReader(data)).Decode(&parts), fresh.test.UnmarshalBinary(parts[0]))
	if fresh.texts != nil {
		err = errors.Join(err, fresh.texts.UnmarshalBinary(parts[1]))
	}
	if err == nil {
		*ctl = *fresh
	}
	return err
}
