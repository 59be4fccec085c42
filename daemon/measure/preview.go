package measure

import (
	"slices"
	"time"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/leakage"
	"github.com/leakloop/leakloop/analysis/localize"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/daemon/result"
)

const (
	// previewSamples bounds what is previewed of a trace, and previewBytes each of the preview's estimators.
	previewSamples = 1 << 18
	previewBytes   = 96 << 20
	// trainingShare is the share of one core that live training may take.
	trainingShare = 0.1
	shownTraces   = 3
)

// preview follows the capture with the campaign's key: SNR, CPA and AdvMask. Nothing is decided by it.
type preview struct {
	captures *Captures
	// snr is as an attacker sees it. The curve is drawn from alignedSNR, which is snr if nothing shifts.
	snr, alignedSNR *leakage.LiveSNR
	cpa             *leakage.LiveCPA
	ranks           []rank.Point
	steady, aligned capture.Batch
	shows           throttle

	mask     *localize.Preview
	sampled  capture.Batch
	lastSeen time.Time
	steps    int

	curves result.Curves
}

// newPreview is for so many traces of the stored layout.
func (c *Captures) newPreview(traces int) *preview {
	labels, budget := stats.FirstSboxOutput.Labels(stats.Weight), leakage.Budget{Traces: traces, Bytes: previewBytes}
	layout := c.steadyLayout
	if c.spans != nil {
		layout = c.storedLayout()
	}
	p := &preview{
		captures: c,
		snr:      leakage.NewLiveSNR(layout, labels, budget),
		cpa:      leakage.NewLiveCPA(layout, stats.CPAOptions{}, budget),
		mask:     localize.NewPreview(labels, c.request.Seed.Derive("preview", 0)),
	}
	p.alignedSNR = p.snr
	if c.axis.Shifts() {
		p.alignedSNR = leakage.NewLiveSNR(c.alignedLayout, labels, budget)
	}
	return p
}

// add takes in every batch.
func (p *preview) add(stored *capture.Batch) {
	c := p.captures
	steady := leakage.Load(c.steady(stored), &p.steady)
	p.snr.Add(steady)
	p.cpa.Add(steady)
	if p.alignedSNR != p.snr {
		p.alignedSNR.Add(leakage.Load(c.axis.View(steady), &p.aligned))
	}
	p.showTraces(stored)
	n := p.snr.Traces()
	if p.shows.due(n) {
		p.showSNR()
	}
	// Scoring all guesses costs as much as thousands of traces, so it waits for four times as many.
	if len(p.ranks) == 0 || n >= 4*p.ranks[len(p.ranks)-1].Traces {
		point := p.cpa.Read().Scores().Point(EveryPosition(), aes.Block(c.station.Key), n)
		p.ranks = append(slices.Clip(p.ranks), point)
		c.show(func(image *result.Image) { image.Ranks = p.ranks })
		c.showKeyBits(attack.CPA, point.KeyBits)
	}
}

// finish hands what the preview has found to its captures, once nothing feeds it any more.
func (p *preview) finish() {
	p.captures.found.SNR = p.showSNR()
	p.captures.found.Detail.Curves = p.curves
}

// showSNR returns the SNR so far, and shows it.
func (p *preview) showSNR() *result.SNR {
	c, found := p.captures, p.snr.Read(siteAlpha)
	r := c.summarise(found)
	if p.alignedSNR != p.snr {
		found = p.alignedSNR.Read(siteAlpha)
	}
	curve := c.envelope(found)
	p.curves.SNR = curve
	c.show(func(image *result.Image) { image.SNR, image.Curves.SNR = r, curve })
	return r
}

// train takes in whichever batches it can keep up with, and trains the preview for its
// share of the time since the last one. It may run beside add.
func (p *preview) train(stored *capture.Batch) {
	clock := p.captures.station.Clock
	start := clock.Now()
	allowed := time.Millisecond
	if !p.lastSeen.IsZero() {
		allowed = min(time.Second, time.Duration(trainingShare*float64(start.Sub(p.lastSeen))))
	}
	p.lastSeen = start
	view := p.captures.aligned(p.captures.steady(stored))
	if view.Shape().Samples > previewSamples {
		view = capture.Crop(view, 0, previewSamples)
	}
	p.mask.Offer(leakage.Load(view, &p.sampled))
	for trained := p.mask.Step(); trained && clock.Now().Sub(start) < allowed; {
		trained = p.mask.Step()
	}
	snapshot := p.mask.Snapshot()
	if snapshot.Steps == 0 {
		return
	}
	mask := narrow(p.captures.spread(snapshot.Mask))
	p.curves.Mask = mask
	p.captures.showMask(&result.Mask{Steps: snapshot.Steps, Loss: snapshot.Loss}, mask, snapshot.Steps-p.steps)
	p.steps = snapshot.Steps
}

func (p *preview) showTraces(raw *capture.Batch) {
	scale := float32(1)
	if raw.VoltsPerCode != 0 {
		scale = float32(raw.VoltsPerCode)
	}
	traces := make([][]float32, min(shownTraces, raw.Len(), max(1, previewSamples/p.captures.layout.Samples)))
	for i := range traces {
		traces[i] = make([]float32, min(raw.Samples, previewSamples))
		capture.Row(raw, raw.Len()-1-i, traces[i])
		for t := range traces[i] {
			traces[i][t] *= scale
		}
		traces[i] = spread(p.captures.spans, traces[i], p.captures.steadyLayout.Samples)
	}
	p.curves.Traces = traces
	p.captures.show(func(image *result.Image) { image.Curves.Traces = traces })
}
