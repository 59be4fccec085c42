package assess

import (
	"cmp"
	"slices"

	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
)

// The tests whose evidence can pick a site.
const (
	BySNR      = "snr"
	ByTTest    = "ttest"
	ByAdvMask  = "advmask"
	ByOnePixel = "onepixel"
)

// ByAdvMaskPairs marks a second-order leak, such as one share of a masked value. It is
// listed but picks no site: nothing that we insert keeps two shares from being combined.
const ByAdvMaskPairs = "advmask-pairs"

// Tests lists those that can pick a site.
func Tests() []string { return []string{BySNR, ByTTest, ByAdvMask, ByOnePixel} }

// evidence is a significant leak that starts at one sample of the aligned traces.
type evidence struct {
	test     string
	sample   int
	position int // the key byte, or -1 for a test that does not tell
	snr, t   float64
	// foremost marks the strongest leaks of one value.
	foremost bool
}

// compare puts every first-order leak above every second-order one, and otherwise goes by strength.
func (e evidence) compare(other evidence) int {
	if pair, otherPair := e.test == ByAdvMaskPairs, other.test == ByAdvMaskPairs; pair && !otherPair {
		return -1
	} else if otherPair && !pair {
		return 1
	}
	return cmp.Or(cmp.Compare(e.snr, other.snr), cmp.Compare(e.t, other.t))
}

// step returns the cipher's instruction that e falls on, if there is one.
func (b *Build) step(e evidence) (firmware.Step, bool) {
	if b.Course == nil {
		return firmware.Step{}, false
	}
	step, ok := b.Course.At(e.sample / b.perCycle())
	return step, ok && step.Site >= 0
}

// Leaks returns the instructions that leak the key, strongest first.
func (b *Build) Leaks() []result.Leak { return b.blame(slices.Clone(b.secret)) }

// PublicLeaks returns the instructions that fail the t-test only by handling plaintext or ciphertext.
func (b *Build) PublicLeaks() []result.Leak { return b.blame(slices.Clone(b.public)) }

func (b *Build) blame(all []evidence) []result.Leak {
	slices.SortStableFunc(all, func(x, y evidence) int { return y.compare(x) })
	leaks := []result.Leak{}
	index := map[int]int{} // of leaks, by site
	for _, e := range all {
		step, ok := b.step(e)
		if !ok {
			continue
		}
		if _, known := index[step.Site]; !known {
			index[step.Site] = len(leaks)
			leaks = append(leaks, result.Leak{Site: b.site(step.Site, e.sample)})
		}
		leak := &leaks[index[step.Site]]
		leak.SNR, leak.T = max(leak.SNR, e.snr), max(leak.T, e.t)
		leak.Evidence = insert(leak.Evidence, e.test)
		if e.position >= 0 {
			leak.Bytes = insert(leak.Bytes, e.position)
		}
		if e.foremost {
			leak.Foremost = insert(leak.Foremost, e.test)
		}
	}
	return leaks
}

// insert adds value to a sorted set.
func insert[T cmp.Ordered](set []T, value T) []T {
	if i, present := slices.BinarySearch(set, value); !present {
		return slices.Insert(set, i, value)
	}
	return set
}

func (b *Build) site(id, sample int) result.Site {
	s := b.Image.Sites[id]
	return result.Site{ID: id, Function: s.Function, File: s.File, Line: s.Line, Instruction: s.Text, Sample: sample}
}

// Sites describes the places where the image has noise.
func (b *Build) Sites(ids []int) []result.Site {
	samples := map[int]int{}
	if b.Course != nil {
		for _, slot := range slices.Backward(b.Course.Slots) {
			samples[slot.Site] = slot.Start * b.perCycle()
		}
	}
	for _, leak := range b.Leaks() {
		samples[leak.ID] = leak.Sample
	}
	sites := []result.Site{}
	for _, id := range ids {
		sample, inWindow := samples[id]
		if !inWindow {
			sample = -1
		}
		sites = append(sites, b.site(id, sample))
	}
	return sites
}
