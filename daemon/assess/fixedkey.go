package assess

import (
	"maps"
	"slices"
	"time"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/localize"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
)

const (
	// liveCPABytes bounds the online CPA, which is a preview: the panel attacks the stored traces.
	liveCPABytes = 192 << 20
	// trainingShare is the share of one core that live training may take.
	trainingShare = 0.1
	shownTraces   = 3
)

// FixedKey follows the capture with the campaign's key: SNR, CPA and a preview of AdvMask.
type FixedKey struct {
	build *Build
	// snr is as an attacker sees it. The curve is drawn from alignedSNR, which is snr if nothing shifts.
	snr, alignedSNR *stats.SNR
	cpa             *stats.CPA
	ranks           []attack.RankPoint
	steady, aligned capture.Batch
	posts           throttle

	preview  *localize.Preview
	sampled  capture.Batch
	lastSeen time.Time
	steps    int
}

// NewFixedKey returns empty statistics.
func (b *Build) NewFixedKey() *FixedKey {
	f := &FixedKey{
		build:   b,
		snr:     stats.NewSNR(b.steady, sboxLabels()),
		cpa:     stats.NewCPA(b.steady, stats.CPAOptions{MaxBytes: liveCPABytes}),
		preview: localize.NewPreview(sboxLabels(), b.Seed.Derive("preview", 0)),
	}
	f.alignedSNR = f.snr
	if b.Course.Shifts() {
		f.alignedSNR = stats.NewSNR(b.aligned, sboxLabels())
	}
	return f
}

// Add takes in every batch.
func (f *FixedKey) Add(raw *capture.Batch) {
	steady := load(f.build.Steady(raw), &f.steady)
	f.snr.Add(steady)
	f.cpa.Add(steady)
	if f.alignedSNR != f.snr {
		f.alignedSNR.Add(load(f.build.Course.View(steady), &f.aligned))
	}
	f.showTraces(raw)
	n := f.snr.Traces()
	if f.posts.due(n) {
		f.Result()
	}
	// Scoring all guesses costs as much as thousands of traces, so it waits for four times as many.
	if len(f.ranks) == 0 || n >= 4*f.ranks[len(f.ranks)-1].Traces {
		point := attack.CorrelationScores(f.cpa.Scores(), n).Point(EveryPosition(), f.build.Key, n)
		f.ranks = append(slices.Clip(f.ranks), point)
		f.build.update(func(image *result.Image) { image.Ranks = f.ranks })
		f.build.PostKeyBits(attack.CPA, point.KeyBits)
	}
}

// Result returns the SNR so far, and posts it.
func (f *FixedKey) Result() *result.SNR {
	r := &result.SNR{Traces: f.snr.Traces()}
	curves := f.snr.Curves(stats.BySize)
	for position, curve := range curves {
		r.Peak[position], r.PeakSample[position] = stats.Peak(curve)
		r.Floor = max(r.Floor, f.snr.Floor(position, stats.BySize))
	}
	if f.alignedSNR != f.snr {
		curves = f.alignedSNR.Curves(stats.BySize)
	}
	curve := envelope(curves)
	f.build.update(func(image *result.Image) { image.SNR, image.Curves.SNR = r, curve })
	return r
}

// Train takes in whichever batches it can keep up with, and trains the preview for its
// share of the time since the last one. It may run beside Add.
func (f *FixedKey) Train(raw *capture.Batch, clock capture.Clock) {
	start := clock.Now()
	allowed := time.Millisecond
	if !f.lastSeen.IsZero() {
		allowed = min(time.Second, time.Duration(trainingShare*float64(start.Sub(f.lastSeen))))
	}
	f.lastSeen = start
	f.preview.Offer(load(f.build.Aligned(raw), &f.sampled))
	for trained := f.preview.Step(); trained && clock.Now().Sub(start) < allowed; {
		trained = f.preview.Step()
	}
	snapshot := f.preview.Snapshot()
	if snapshot.Steps == 0 {
		return
	}
	mask := narrow(snapshot.Mask)
	f.build.Board.Update(func(live *result.Live) {
		live.Image.Mask = &result.Mask{Steps: snapshot.Steps, Loss: snapshot.Loss}
		live.Image.Curves.Mask = mask
		live.Counters.MaskSteps += snapshot.Steps - f.steps
	})
	f.steps = snapshot.Steps
}

func (f *FixedKey) showTraces(raw *capture.Batch) {
	scale := float32(1)
	if raw.VoltsPerCode != 0 {
		scale = float32(raw.VoltsPerCode)
	}
	traces := make([][]float32, min(shownTraces, raw.Len()))
	for i := range traces {
		traces[i] = make([]float32, raw.Samples)
		capture.Row(raw, raw.Len()-1-i, traces[i])
		for t := range traces[i] {
			traces[i][t] *= scale
		}
	}
	f.build.update(func(image *result.Image) { image.Curves.Traces = traces })
}

// PostKeyBits shows how much of the key an attacker has left to search.
func (b *Build) PostKeyBits(attacker attack.Name, bits float64) {
	b.update(func(image *result.Image) {
		all := map[attack.Name]float64{}
		maps.Copy(all, image.KeyBits)
		all[attacker] = bits
		image.KeyBits = all
	})
}

// EveryPosition lists the bytes of a key.
func EveryPosition() []int { return []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} }
