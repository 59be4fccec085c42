package leakage

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"runtime"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/analysis/stats"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/errs"
)

// CPAResult is a correlation attack on one end of AES. It is as secret as the key.
type CPAResult struct {
	Extent
	// Primitive is the cipher that Key is for. It is not the set's if only a longer key gives its ciphertexts.
	Primitive string `json:"primitive"`
	// Key is the cipher's key by the best guesses. The first round of AES-128 gives it with 00 for
	// bytes that were not attacked, and any other attack only when all were.
	Key string `json:"key,omitempty"`
	// RoundKey is what the attack on the outer round finds, where that is not the key itself.
	RoundKey string `json:"round_key,omitempty"`
	// Correct says whether every guess is right, where the set's key or a plaintext with its ciphertext can tell.
	Correct *bool   `json:"correct,omitempty"`
	Alpha   float64 `json:"alpha"`
	// Threshold is the correlation that no guess at any sample of one round reaches by chance.
	Threshold float64   `json:"threshold"`
	Results   []CPAByte `json:"results"`
	// InnerResults are those of the next round in, which holds the rest of a key of 24 or 32 bytes.
	InnerResults []CPAByte `json:"inner_results,omitempty"`
	// Disclosure has the median byte's count under the name cpa, and Outcome the rest. Both need the
	// true key, and are those of the outer round.
	Disclosure map[rank.Name]*int `json:"traces_to_disclosure,omitempty"`
	Outcome    *rank.Outcome      `json:"outcome,omitempty"`
}

// CPAByte is the best guess of one byte of a round key.
type CPAByte struct {
	Byte  int    `json:"byte"`
	Guess string `json:"guess"`
	Peak
	RunnerUp float64 `json:"runner_up"`      // the next best guess's peak
	Rank     *int    `json:"rank,omitempty"` // of the true byte, where it is known
}

// Standing counts the guesses that stand above chance.
func (r *CPAResult) Standing(guesses []CPAByte) (n int) {
	for _, b := range guesses {
		if b.Value > r.Threshold {
			n++
		}
	}
	return n
}

// correlation is one run of CPA.
type correlation struct {
	Query
	set    capture.Set
	target stats.Target
	first  *capture.Batch // the set's first trace
}

// CPA attacks a set of any size. Its curves have a row for each byte of the outer
// round: the correlation of the true key where the set has it, and else of the best guess.
func CPA(ctx context.Context, set capture.Set, q Query, target stats.Target) (*CPAResult, error) {
	layout := set.Shape()
	q.LastRound = target.LastRound
	if err := cmp.Or(checkSize(set), q.checkAES(layout)); err != nil {
		return nil, err
	}
	c := correlation{q, set, target, new(capture.Batch)}
	if err := capture.Crop(set, 0, 1).Read(0, 1, c.first); err != nil {
		return nil, err
	}
	// The outer round, the inner one and the count of traces each take an equal share of the progress.
	keyBytes, whole, steps := c.first.Key.Width, len(q.Bytes) == len(aes.Block{}), 1.0
	if whole && keyBytes > 16 {
		steps++
	}
	if layout.HasKey {
		steps++
	}
	share := 1 / steps
	outer, err := c.outerRound(ctx, q.sweep().part(0, share))
	if err != nil {
		return nil, err
	}
	r := &CPAResult{Extent: ExtentOf(set), Primitive: layout.Function().Name(), Alpha: q.Alpha}
	r.Threshold = stats.CorrelationThreshold(q.Alpha, 256*len(outer)*r.Samples, r.Traces)
	r.Results = c.describe(outer, target.Round())
	roundKey := outer.Scores().Best()
	switch {
	case whole && keyBytes > 16:
		err = c.innerRound(ctx, q.sweep().part(share, 2*share), r, roundKey, keyBytes)
	case keyBytes == 16 && (whole || !target.LastRound):
		c.settle(r, target.Round().CipherKey(keyBytes, roundKey, aes.Block{}), whole)
		// AES-192 and AES-256 begin as AES-128 does, and a set without a key may not say which it is.
		if !layout.HasKey && r.Correct != nil && !*r.Correct && r.Standing(r.Results) == len(outer) {
			err = c.innerRound(ctx, q.sweep(), r, roundKey, 32, 24)
		}
	}
	if err != nil {
		return nil, err
	}
	if target.LastRound || keyBytes > 16 || r.InnerResults != nil {
		r.RoundKey = hex.EncodeToString(roundKey[:])
	}
	if !layout.HasKey {
		return r, nil
	}
	missed := func(b CPAByte) bool { return *b.Rank > 0 }
	r.Correct = new(!slices.ContainsFunc(slices.Concat(r.Results, r.InnerResults), missed))
	runtime.GC() // so that counting takes the memory of the sums
	outcome, err := attack.CountCPA(ctx, set, target, outer, c.first.Key.Row(0), q.sweep().part(1-share, 1).Progress)
	q.sweep().report(1)
	r.Outcome, r.Disclosure = &outcome, map[rank.Name]*int{attack.CPA: outcome.Disclosure.MedianByte}
	return r, err
}

// outerRound scores every guess, and gives out the curves. Without
// a true key those wait for the best guesses, which may take a second sweep.
func (c correlation) outerRound(ctx context.Context, sweep Sweep) (peaks stats.Peaks, err error) {
	options, drawn := stats.CPAOptions{Target: c.target, Bytes: c.Bytes}, c.Curves == nil
	err = sweep.cpaWindows(ctx, c.set, options, func(w window, cpa *stats.CPA) error {
		if !cpa.Varied() {
			return errOneClass(c.Bytes[0])
		}
		peaks = cpa.Raise(peaks, w.first)
		switch {
		case c.Curves != nil && c.first.HasKey:
			drawn = true
			return c.Curves(w.first, cpa.Curves(c.target.Round().Key(c.first.Key.Row(0))))
		case c.Curves != nil && w.Shape().Samples == c.set.Shape().Samples:
			drawn = true
			return c.Curves(w.first, cpa.Curves(peaks.Scores().Best()))
		}
		return nil
	})
	if err != nil || drawn {
		return peaks, err
	}
	return peaks, sweep.cpaWindows(ctx, c.set, options, func(w window, cpa *stats.CPA) error {
		return c.Curves(w.first, cpa.Curves(peaks.Scores().Best()))
	})
}

// innerRound attacks the rest of a key of one of some sizes, the largest first. With
// one size it enters the result in r, and with more only one that gives the ciphertext.
func (c correlation) innerRound(ctx context.Context, sweep Sweep, r *CPAResult, outerKey aes.Block, sizes ...int,
) error {
	target := c.target
	target.Inner, target.OuterKey = true, outerKey
	round := target.Round()
	peaks, err := sweep.CPA(ctx, c.set, stats.CPAOptions{Target: target, Bytes: round.InnerBytes(sizes[0])})
	if err != nil {
		return err
	}
	for _, size := range sizes {
		key := round.CipherKey(size, outerKey, peaks.Scores().Best())
		if len(sizes) == 1 || c.encrypts(key) {
			spare := func(b stats.BytePeaks) bool { return !slices.Contains(round.InnerBytes(size), b.Byte) }
			needed := slices.DeleteFunc(peaks, spare)
			r.Primitive, r.InnerResults = aes.Cipher{KeyBytes: size}.Name(), c.describe(needed, round)
			c.settle(r, key, true)
			break
		}
	}
	return nil
}

// settle enters a key, and judges a whole one by the first trace's texts.
func (c correlation) settle(r *CPAResult, key []byte, whole bool) {
	r.Key = hex.EncodeToString(key)
	if whole && c.first.HasPlaintext && c.first.HasCiphertext {
		r.Correct = new(c.encrypts(key))
	}
}

func (c correlation) encrypts(key []byte) bool {
	return aes.Encrypt(key, c.first.Plaintext.Block(0)) == c.first.Ciphertext.Block(0)
}

// describe lists a round's best guesses, with the true bytes' ranks if the set has its key.
func (c correlation) describe(peaks stats.Peaks, round aes.Round) (guesses []CPAByte) {
	scores := peaks.Scores()
	key := scores.Best()
	for i := range peaks {
		p := &peaks[i]
		best, sorted := key[p.Byte], slices.Sorted(slices.Values(p.Correlation[:]))
		b := CPAByte{
			Byte: p.Byte, Guess: hex.EncodeToString([]byte{best}),
			Peak: Peak{p.Correlation[best], p.Sample[best]}, RunnerUp: sorted[254],
		}
		if c.first.HasKey {
			b.Rank = new(scores.Rank(p.Byte, round.Key(c.first.Key.Row(0))[p.Byte]))
		}
		guesses = append(guesses, b)
	}
	return guesses
}

func errKeyChanges() error {
	return errs.BadInput(errors.New("the key changes from trace to trace, and CPA looks for one: " +
		"take a run with one key by --traces A:B, or use 'leakloop analyze snr'"))
}
