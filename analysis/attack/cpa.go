package attack

import (
	"context"

	"github.com/leakloop/leakloop/analysis/align"
	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// cpa is correlation power analysis on single samples.
type cpa struct{ *pointScreen }

func (cpa) Traits() attacker.Traits { return attacker.Traits{Name: CPA, Joins: true} }

// pointScreen is cpa's attack, which realign repeats where nothing needs moving.
type pointScreen struct{ variants []rank.Variant }

func (p *pointScreen) Attack(ctx context.Context, in *attacker.Input) ([]rank.Variant, error) {
	if p.variants != nil {
		return p.variants, nil
	}
	t, err := newTraces(ctx, in.Attack)
	if err != nil {
		return nil, err
	}
	p.variants, err = pointwise(ctx, in, t)
	return p.variants, err
}

// realign is cpa after alignment.
type realign struct{ unmoved *pointScreen }

func (realign) Traits() attacker.Traits { return attacker.Traits{Name: Realign, Joins: true} }

func (r realign) Attack(ctx context.Context, in *attacker.Input) ([]rank.Variant, error) {
	_, method, err := in.Realigned(ctx)
	if err != nil {
		return nil, err
	}
	if method == align.None {
		return r.unmoved.Attack(ctx, in)
	}
	t, _, err := realignedTraces(ctx, in)
	if err != nil {
		return nil, err
	}
	return pointwise(ctx, in, t)
}

// oracle is cpa given the true alignment.
type oracle struct{}

func (oracle) Traits() attacker.Traits {
	return attacker.Traits{Name: Oracle, TrueAlignment: true, Bound: true}
}

func (oracle) Attack(ctx context.Context, in *attacker.Input) ([]rank.Variant, error) {
	t, err := newTraces(ctx, in.Aligned)
	if err != nil {
		return nil, err
	}
	return pointwise(ctx, in, t)
}

// hardwareSamples is the longest trace that is taken to come from a hardware core.
const hardwareSamples = 128

func pointwise(ctx context.Context, in *attacker.Input, t traces) ([]rank.Variant, error) {
	s := t.samples()
	picks, err := pickColumns(ctx, in, s, in.Traces)
	if err != nil {
		return nil, err
	}
	variants, last := correlate(s, picks, false, nil), aes.Round{Last: true}
	if in.Rounds[len(in.Rounds)-1] != last || s.width > hardwareSamples {
		return variants, nil
	}
	// A core that does a round in a clock overwrites each byte of its state register with
	// ciphertext. That takes two text bytes, so there is no screening, and every sample is kept.
	var probes []probe
	for _, position := range in.Bytes {
		probes = append(probes, probe{last, position, nil, 0, s.width})
	}
	register, seen := t.variant(last, "distance in the state register"), s.observe(upTo(s.width), s.width, nil)
	register.Open = func() rank.Scorer { return newCorrelator(seen, probes) }
	register.Credence = bestOf(in.Bytes, s.width)
	return append(variants, register), nil
}

// CountCPA returns the outcome of a correlation attack on an outer round key, whose peaks on the
// whole of set are known. Attack sets use, for each byte, the samples at which its best few guesses peak.
func CountCPA(ctx context.Context, set capture.Set, target stats.Target, peaks stats.Peaks, key []byte,
	progress func(share float64),
) (rank.Outcome, error) {
	t, err := newTraces(ctx, blind(set))
	if err != nil {
		return rank.Outcome{}, err
	}
	round, predicted := target.Round(), target.Prediction()
	j := rank.Judge{Key: key, Traces: set.Len(), Progress: progress}
	var probes []probe
	var chosen []int
	for i := range peaks {
		b := &peaks[i]
		j.Bytes = append(j.Bytes, b.Byte)
		probes = append(probes, probe{round, b.Byte, predicted, len(chosen), candidates})
		correlations := tabulate(func(guess byte) float32 { return float32(b.Correlation[guess]) })
		for _, guess := range strongest(correlations[:], candidates, -1) {
			chosen = append(chosen, b.Sample[guess])
		}
	}
	seen := t.samples().observe(chosen, len(chosen), nil)
	v := rank.Variant{
		Name: round.String(), Round: round, Open: func() rank.Scorer { return newCorrelator(seen, probes) },
	}
	v.Credence = bestOf(j.Bytes, len(t.centre))
	o, _, err := j.Measure(ctx, CPA, []rank.Variant{v})
	return o, err
}
