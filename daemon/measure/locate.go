package measure

import (
	"context"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/localize"
	"github.com/leakloop/leakloop/analysis/onepixel"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
)

// siteAlpha is the chance that SNR blames any instruction of firmware that leaks nothing.
const siteAlpha = 0.001

// Search says how to look for leaks, beside the SNR and the t-test, which always run.
type Search struct {
	AdvMask bool
	// OnePixel lists the key bytes for the one-pixel attack of Gu et al.
	OnePixel []int
}

// Analyse locates the leaks and sets a panel on the traces. It needs no instrument.
func (c *Captures) Analyse(ctx context.Context, search Search, panel Panel) error {
	defer c.station.Display.Analyse(result.Idle, "")
	if err := c.locate(ctx, search); err != nil {
		return err
	}
	return c.runPanel(ctx, panel)
}

// locate holds every significant leak against the build's instructions.
func (c *Captures) locate(ctx context.Context, search Search) error {
	display := c.station.Display
	set, labels, err := c.labelled(ctx)
	if err != nil || len(labels) == 0 {
		return err
	}
	if c.profiling != nil {
		if err := c.locateBySNR(ctx, set, labels); err != nil {
			return err
		}
	}
	c.shadedCode(c.located, nil)
	if search.AdvMask {
		display.Analyse(result.Locate, "AdvMask")
		if err := c.locateByAdvMask(ctx, set, labels[:min(len(labels), keyBytes)]); err != nil {
			return err
		}
	}
	if len(search.OnePixel) == 0 || !c.measuresAES() {
		return nil
	}
	display.Analyse(result.Locate, "one-pixel attack")
	return c.locateByOnePixel(ctx, set, search.OnePixel)
}

// labelled returns the traces to search, under random keys unless they are a recording's, and their secret values.
func (c *Captures) labelled(ctx context.Context) (capture.Set, []stats.Label, error) {
	switch {
	case c.measuresAES() && c.profiling == nil:
		return c.attack, secretLabels(), nil
	case c.measuresAES():
		return c.profiling, secretLabels(), nil
	}
	return c.withSecrets(ctx)
}

// position returns the key byte that a label speaks of, or -1.
func (c *Captures) position(label int) int {
	if !c.measuresAES() {
		return -1
	}
	return label % keyBytes
}

func (c *Captures) locateBySNR(ctx context.Context, steady capture.Set, labels []stats.Label) error {
	c.station.Display.Analyse(result.Locate, "SNR")
	sweep := leakage.Sweep{Alpha: siteAlpha, Progress: c.station.Display.Analysed}
	found, err := sweep.SNR(ctx, c.aligned(steady), labels)
	if err != nil {
		return err
	}
	if c.found.SNR == nil {
		c.found.SNR, c.found.Detail.Curves.SNR = c.summarise(found), c.envelope(found)
		c.show(func(image *result.Image) { image.SNR, image.Curves.SNR = c.found.SNR, c.found.Detail.Curves.SNR })
	}
	variance := c.spread(found.Variance)
	for label, curve := range found.Labels {
		snr, robust := c.spread(curve.SNR), map[int]bool{}
		for _, leak := range curve.Leaks {
			robust[c.spans.whole(leak.Sample)] = true
		}
		// signal is the variance that the label explains, whatever else varies at that sample.
		signal := func(t int) float64 { return variance[t] * snr[t] / (1 + snr[t]) }
		samples := slices.DeleteFunc(onsets(snr, curve.Threshold, c.perCycle()), func(t int) bool { return !robust[t] })
		bySNR := amongStrongest(samples, func(t int) float64 { return snr[t] })
		bySignal := amongStrongest(samples, signal)
		for _, t := range samples {
			c.located = append(c.located, evidence{
				test: BySNR, sample: t, position: c.position(label), snr: snr[t], strongest: bySNR(t) || bySignal(t),
			})
		}
		c.found.SecretSNR = c.found.SecretSNR || len(curve.Leaks) > 0
	}
	return nil
}

// spread puts a curve of the stored samples onto the whole trace.
func (c *Captures) spread(curve []float64) []float64 {
	return spread(c.spans, curve, c.alignedLayout.Samples)
}

// amongStrongest returns whether a sample may be the strongest of samples. A leak on the
// tail of another reads up to 1.7 times too strong, so half of the highest power is enough.
func amongStrongest(samples []int, power func(int) float64) func(int) bool {
	highest := 0.0
	for _, t := range samples {
		highest = max(highest, power(t))
	}
	return func(t int) bool { return power(t) >= highest/2 }
}

// snrOf returns the SNR that a correlation amounts to.
func snrOf(correlation float64) float64 {
	return correlation * correlation / max(1e-6, 1-correlation*correlation)
}

// locateByAdvMask runs AdvMask for each key byte, and holds the leaks that it confirms against the
// build's instructions. It finds nothing if the traces are too few.
func (c *Captures) locateByAdvMask(ctx context.Context, steady capture.Set, labels []stats.Label) error {
	if steady.Len() < localize.MinTraces {
		return nil
	}
	found, err := localize.Locate(ctx, c.aligned(steady), labels, localize.Options{
		Seed:     c.request.Seed.Derive("advmask", 0),
		Progress: func(done, total int) { c.station.Display.Analysed(float64(done) / float64(total)) },
	})
	if err != nil {
		return err
	}
	mask, curves := new(result.Mask), make([][]float64, len(found))
	for position, r := range found {
		curves[position] = c.spread(r.Mask)
		mask.Steps += r.Steps
		mask.Loss += r.Loss / float64(len(found))
		if r.Detected() {
			mask.Detected++
		}
		for order, test := range []string{ByAdvMask, ByAdvMaskPairs} {
			power := make([]float64, len(r.Mask))
			for _, leak := range r.Leaks {
				if leak.Order == order+1 {
					power[leak.Sample] = snrOf(leak.Correlation)
				}
			}
			power = c.spread(power)
			samples := onsets(power, 0, c.perCycle())
			leads := amongStrongest(samples, func(t int) float64 { return power[t] })
			for _, t := range samples {
				c.located = append(c.located, evidence{
					test: test, sample: t, position: c.position(position), snr: power[t], strongest: leads(t),
				})
			}
		}
	}
	curve := envelope(curves)
	c.showMask(mask, curve, mask.Steps)
	c.found.Mask, c.found.Detail.Curves.Mask = mask, curve
	return nil
}

// locateByOnePixel runs the one-pixel attack on some key bytes, holds its confirmed peaks against the
// build's instructions, and notes their amplitude bands. It finds nothing if the traces are too few.
func (c *Captures) locateByOnePixel(ctx context.Context, steady capture.Set, positions []int) error {
	const perturbed = 100
	for i := 0; i < len(positions) && steady.Len() >= onepixel.MinTraces; i++ {
		position := positions[i]
		study, err := onepixel.Run(ctx, c.aligned(steady), onepixel.Options{
			Network: attack.MLP, Model: stats.Weight, Byte: position, Goal: onepixel.Target, Traces: perturbed,
			Alpha: siteAlpha / float64(len(positions)), Seed: c.request.Seed.Derive("onepixel", position),
			Progress: func(share float64) {
				c.station.Display.Analysed((float64(i) + share) / float64(len(positions)))
			},
		})
		if err != nil {
			return err
		}
		c.found.Bands = append(c.found.Bands, study.Bands()...)
		power := make([]float64, len(study.Correlation))
		for t, r := range study.Correlation {
			power[t] = snrOf(r)
		}
		power = c.spread(power)
		// A peak on a leak's tail belongs to the instruction where that leak starts.
		starts := onsets(power, 0, c.perCycle())
		for place, peak := range study.Peaks {
			if after, _ := slices.BinarySearch(starts, (c.spans.whole(peak)/c.perCycle()+1)*c.perCycle()); after > 0 {
				t := starts[after-1]
				c.located = append(c.located, evidence{
					test: ByOnePixel, sample: t, position: position, snr: power[t], strongest: place == 0,
				})
			}
		}
	}
	return nil
}
