package attack

import (
	"context"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/attack/attacker"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/internal/errs"
)

// relabelled is a view of a set with other labels. It refuses samples that would spoil every sum.
type relabelled struct {
	capture.Set
	layout capture.Layout
	change func(*capture.Batch)
}

func (r relabelled) Shape() capture.Layout { return r.layout }

// relabel returns a relabelled view, which can be cropped cheaply if set can.
func relabel(set capture.Set, layout capture.Layout, change func(*capture.Batch)) capture.Set {
	r := relabelled{set, layout, change}
	if _, ok := set.(capture.Cropper); ok {
		return croppable{r}
	}
	return r
}

type croppable struct{ relabelled }

func (c croppable) Crop(from, to int) capture.Set {
	c.layout.Samples = to - from
	return relabel(capture.Crop(c.Set, from, to), c.layout, c.change)
}

func (r relabelled) Read(first, n int, into *capture.Batch) error {
	if err := r.Set.Read(first, n, into); err != nil {
		return err
	}
	for trace := range slices.Chunk(into.Values, max(1, into.Samples)) {
		if !(floats.Dot(trace, trace) < 1e30) {
			return errs.BadInputf("the traces hold samples that are infinite, huge or not numbers: " +
				"clamp them to the scope's range")
		}
	}
	r.change(into)
	into.Layout = r.layout
	return nil
}

// blind hides from the attackers what only the evaluator knows.
func blind(set capture.Set) capture.Set {
	layout := set.Shape()
	layout.HasKey, layout.HasCopy, layout.Columns = false, false, nil
	return relabel(set, layout, func(b *capture.Batch) {
		clear(b.Key.Bytes)
		clear(b.Copy)
		b.Others = b.Others[:0]
	})
}

// checkedProfile returns a profiling set that suits the attacked one, with the texts that it lacks computed.
func checkedProfile(ctx context.Context, profile, attacked capture.Set) (capture.Set, error) {
	shape, other := profile.Shape(), attacked.Shape()
	switch {
	case !shape.HasKey || !shape.HasPlaintext && !shape.HasCiphertext:
		return nil, errs.BadInputf("the profiling set needs the key and the plaintext of each trace")
	case shape.Function().Name() != other.Function().Name():
		return nil, errs.BadInputf("the profiling set is of %s and the attacked one of %s: profile the same firmware",
			shape.Function().Name(), other.Function().Name())
	case shape.Samples != other.Samples:
		return nil, errs.BadInputf("the profiling traces have %d samples and the attacked ones %d: "+
			"capture both with one window", shape.Samples, other.Samples)
	case profile.Len() < fewestProfiling:
		return nil, errs.BadInputf("the profiling set has %d traces, and needs at least %d",
			profile.Len(), fewestProfiling)
	}
	profile = capture.Subset(profile, 0, min(profile.Len(), mostProfiling))
	if err := checkProfileTraces(ctx, profile, attacked); err != nil {
		return nil, err
	}
	whole := shape
	whole.HasPlaintext, whole.HasCiphertext = true, true
	return relabel(profile, whole, func(b *capture.Batch) {
		// Compute fails only on a key of a size that check has refused.
		for i := range b.Len() {
			if !shape.HasCiphertext {
				_ = aes.Cipher{}.Compute(b.Key.Row(i), b.Plaintext.Row(i), b.Ciphertext.Row(i))
			} else if !shape.HasPlaintext {
				_ = aes.Cipher{Decrypt: true}.Compute(b.Key.Row(i), b.Ciphertext.Row(i), b.Plaintext.Row(i))
			}
		}
	}), nil
}

// checkProfileTraces refuses a profile whose labels are not those of AES, or that shares traces with the attacked set.
func checkProfileTraces(ctx context.Context, profile, attacked capture.Set) error {
	type identity struct {
		text     aes.Block
		checksum float64 // of the first samples
	}
	shape, other := profile.Shape(), attacked.Shape()
	round := aes.Round{Last: !shape.HasPlaintext || !other.HasPlaintext}
	head := make([]float64, min(64, shape.Samples))
	each := func(set capture.Set, use func(b *capture.Batch, i int, id identity)) error {
		return capture.Stream(ctx, capture.Crop(set, 0, len(head)), func(b *capture.Batch) error {
			for i := range b.Len() {
				id := identity{text: attacker.Text(b, round).Block(i)}
				capture.Row(b, i, head)
				for _, v := range head {
					id.checksum = 1.1*id.checksum + v
				}
				use(b, i, id)
			}
			return nil
		})
	}
	seen, wrong, shared := map[identity]bool{}, 0, false
	err := each(profile, func(b *capture.Batch, i int, id identity) {
		seen[id] = true
		both := shape.HasPlaintext && shape.HasCiphertext
		if both && aes.Encrypt(b.Key.Row(i), b.Plaintext.Block(i)) != b.Ciphertext.Block(i) {
			wrong++
		}
	})
	if err != nil {
		return err
	}
	// A few bad rows cost the model next to nothing.
	if 100*wrong > profile.Len() {
		return errs.BadInputf("%d of the %d profiling ciphertexts are not %s of their plaintext and key: "+
			"that is another cipher, a wrong key, or lists out of step", wrong, profile.Len(), shape.Function().Name())
	}
	err = each(attacked, func(_ *capture.Batch, _ int, id identity) { shared = shared || seen[id] })
	if err == nil && shared {
		return errs.BadInputf("the profiling set holds traces of the attacked set: profile on other traces")
	}
	return err
}
