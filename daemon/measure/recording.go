package measure

import (
	"context"
	"path/filepath"
	"slices"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/screen"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/internal/errs"
)

// Replay streams the bench's recording through the ring and the statistics. It stores only their tally.
func (s *Station) Replay(ctx context.Context, r Request) (*Captures, error) {
	set, key, err := s.keyedRecording(ctx, r.Seed)
	if err != nil {
		return nil, err
	}
	s.Key, s.Primitive = key, set.Shape().Function()
	s.Display.ShowHealth(nil)
	c := &Captures{station: s, request: r, layout: set.Shape()}
	if !s.bench.Recording.Shape().HasKey {
		c.found.Cautions = []result.Caution{result.KeyGuessed}
	}
	if err := c.fitClock(capture.Subset(set, 0, min(set.Len(), align.ClockPilot))); err != nil {
		return nil, err
	}
	c.attack = c.steady(set)
	if !c.measuresAES() {
		return nil, errs.BadInputf("a replay takes recordings of AES: use leakloop analyze ttest")
	}
	live := c.newPreview(set.Len())
	done, err := s.record(ctx, stream{
		activity: "replay", layout: set.Shape(), traces: set.Len(), dir: filepath.Join(r.Dir, attackName),
		discard: true,
		source: func(_ context.Context, first, n int, into *capture.Batch) (capture.Rejected, error) {
			return capture.Rejected{}, set.Read(first, n, into)
		},
		analyze: live.add, train: live.train,
	})
	if err != nil {
		return nil, err
	}
	c.found.Tally = done.Tally
	live.finish()
	return c, nil
}

// keyedRecording returns the traces with random plaintexts, and their one key. If that is not known, CPA must find it.
func (s *Station) keyedRecording(ctx context.Context, seed capture.Seed) (capture.Set, []byte, error) {
	s.Display.Enter(result.Check, "reading the recording")
	var key []byte
	set, err := screen.Random(ctx, s.bench.Recording)
	if err != nil {
		return nil, key, err
	}
	if !set.Shape().HasPlaintext || set.Len() < MinTraces {
		return nil, key, errs.BadInputf("a replay needs at least 20 traces and their plaintexts: see leakloop info, " +
			"and bench.replay.plaintexts")
	}
	if set.Shape().HasKey {
		key, err = onlyKey(ctx, set)
		return set, key, err
	}
	found, err := attack.Run(ctx, attack.Request{Set: set, Attackers: []rank.Name{attack.CPA}, Seed: seed})
	if err != nil {
		return nil, key, err
	}
	// A wrong key would read as a low SNR, so only a sure one will do.
	const mostEntropyBits = 1
	if !found[0].Confirmed && (set.Shape().HasCiphertext || found[0].Entropy > mostEntropyBits) {
		return nil, key, errs.BadInputf("the recording holds no key and CPA cannot find it: set campaign.key")
	}
	layout := set.Shape()
	layout.HasKey = true
	return capture.Transform(set, layout, func(in, out *capture.Batch) {
		out.Put(0, in)
		for i := range out.Len() {
			out.Key.Set(i, found[0].Key)
		}
	}), found[0].Key, nil
}

func onlyKey(ctx context.Context, set capture.Set) (key []byte, err error) {
	first := true
	err = capture.Stream(ctx, capture.Crop(set, 0, 1), func(b *capture.Batch) error {
		if first {
			key, first = slices.Clone(b.Key.Row(0)), false
		}
		if !b.Key.AllEqual(key) {
			return errs.BadInputf("the recording's key changes from trace to trace, and a campaign attacks one: use " +
				"leakloop analyze")
		}
		return nil
	})
	return key, err
}
