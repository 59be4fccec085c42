package defence

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/capture/primitive/aes"
	"github.com/leakloop/leakloop/daemon/measure"
	"github.com/leakloop/leakloop/daemon/result"
	"github.com/leakloop/leakloop/firmware"
	"github.com/leakloop/leakloop/firmware/mask"
	"github.com/leakloop/leakloop/internal/errs"
)

// Mask replaces the cipher with a generated, masked AES, with more shares in each cycle until the target is met.
const Mask Kind = "mask"

const (
	// targetMargin is by how much a cycle's count must pass the target, so that the verdict's interval can clear it.
	targetMargin = 2
	// gainPerShare is about what each further share multiplies the count by. It only forecasts a cost.
	gainPerShare = 32
	// longestRound is a round's part of a call with mask.MaxShares, in CPU cycles.
	longestRound = 14_500
)

type masking struct {
	Options
	cipher aes.Cipher
}

func openMask(_ context.Context, o Options) (Defence, error) {
	cipher, ok := o.Primitive.(aes.Cipher)
	if !ok {
		return nil, errs.BadInputf(
			"only AES can be masked: for a %s primitive, use defence delay or scrub", o.Primitive.Name())
	}
	return &masking{o, cipher}, nil
}

func (m *masking) Needs(p Plan) Needs {
	// No byte of a bitsliced, masked state is there for AdvMask to find.
	return Needs{NoAdvMask: p.Masking != nil, LongestCall: longestRound * aes.Rounds(m.cipher.KeyBytes)}
}

// Plans yields a fresh schedule: with the same shares if the last one can be mended, and otherwise with one more.
// Where a budget refuses that, it goes on to the shares that the target would probably take, to learn their cost.
func (m *masking) Plans(_ context.Context, s *Situation) iter.Seq2[Plan, error] {
	return func(yield func(Plan, error) bool) {
		next, err := m.next(s.History)
		next.Seed = s.Seed
		probable := m.probableShares(s.History[0].Cycle)
		for yield(maskedPlan(next), err) && err == nil && m.Shares == 0 && next.Shares < probable {
			next.Shares++
		}
	}
}

func (m *masking) next(history []Attempt) (mask.Options, error) {
	masked := slices.DeleteFunc(slices.Clone(history), func(a Attempt) bool { return a.Plan.Masking == nil })
	if len(masked) == 0 {
		return mask.Options{
			Shares: max(m.Shares, mask.MinShares), KeyBytes: m.cipher.KeyBytes, Decrypt: m.cipher.Decrypt, Frozen: m.Frozen,
		}, nil
	}
	last := masked[len(masked)-1]
	next := *last.Plan.Masking
	repairs, err := m.mend(last)
	if err != nil {
		return next, err
	}
	mended := len(repairs) > len(next.Repairs)
	next.Repairs = repairs
	switch {
	case mended, m.Shares > 0 && m.EveryCycle:
	case m.Shares > 0:
		return next, Exhausted("nothing was left to mend in the masked build")
	case m.promising(last.Cycle):
		return next, Exhausted(fmt.Sprintf("%d shares are expected to meet the target", next.Shares))
	case next.Shares == mask.MaxShares || m.Frozen:
		return next, Exhausted("more shares are not on offer")
	default:
		// With more shares a coupling leaks only at a higher order, where a test is likely to miss it.
		next.Shares++
		if len(repairs) > 0 {
			next.Repairs = mask.EveryRepair()
		}
	}
	return next, nil
}

// mend returns the repairs for the build after an attempt. The first leaks get the couplings that would explain
// them. A leak that none explains, or that comes after those, gets all there are, so mending takes two builds at most.
func (m *masking) mend(a Attempt) (mask.Repairs, error) {
	built := *a.Plan.Masking
	sites := m.leakingSites(a.Cycle)
	switch {
	case len(sites) == 0 || built.Frozen:
		return built.Repairs, nil
	case len(built.Repairs) > 0:
		return mask.EveryRepair(), nil
	}
	suspects, err := mask.Mend(built, sites)
	if len(suspects) == 0 {
		return mask.EveryRepair(), err
	}
	return suspects, err
}

// leakingSites returns the generated instructions that leak below the order of their shares.
func (m *masking) leakingSites(c *result.Cycle) (sites []mask.Site) {
	for _, leak := range c.Leaks {
		heeded := m.heeds(leak.Evidence) || slices.Contains(leak.Evidence, measure.ByTTestPairs)
		if heeded && leak.File == mask.AssemblyFile {
			sites = append(sites, mask.Site{File: leak.File, Line: leak.Line})
		}
	}
	return sites
}

// promising reports whether a masked cycle is expected to withstand in the verdict. Where the attackers
// had too few traces to tell, more shares would tell no more.
func (m *masking) promising(c *result.Cycle) bool {
	if c.Confirmation != nil {
		return false
	}
	if c.Outcome == result.Withstood {
		return true
	}
	return c.Best != nil && len(c.FirstOrder) == 0 &&
		(c.Best.Traces == nil || float64(*c.Best.Traces) >= targetMargin*float64(m.Target))
}

func (m *masking) probableShares(untouched *result.Cycle) int {
	count := 1
	if untouched.Best.Recovered() {
		count = *untouched.Best.Traces
	}
	shares := mask.MinShares
	for count *= gainPerShare; count < m.Target && shares < mask.MaxShares; count *= gainPerShare {
		shares++
	}
	return shares
}

// Better prefers a build that leaks less below its order to one with the same shares, and otherwise the higher count.
func (m *masking) Better(cycle *result.Cycle, before []result.Cycle, seed capture.Seed) bool {
	best := &before[result.Best(before)]
	switch {
	case cycle.Shares == best.Shares && len(best.FirstOrder) > 0:
		return len(cycle.FirstOrder) == 0 || cycle.TTest != nil && cycle.TTest.SecretPeak < best.TTest.SecretPeak
	case cycle.Shares == best.Shares && len(cycle.FirstOrder) > 0:
		return false
	case cycle.Shares == best.Shares && len(m.leakingSites(cycle)) < len(m.leakingSites(best)):
		return true
	case m.promising(cycle) && (best.Shares == 0 || !m.promising(best)):
		return true
	}
	return byAttackers{}.Better(cycle, before, seed)
}

func maskedPlan(o mask.Options) Plan {
	description := fmt.Sprintf("masked with %d shares", o.Shares)
	if len(o.Repairs) > 0 {
		description += ", mended"
	}
	return Plan{Kind: Mask, Description: description, Masking: &o}
}

// Shares returns the number of shares of a generated build, or 0.
func (p Plan) Shares() int {
	if p.Masking == nil {
		return 0
	}
	return p.Masking.Shares
}

// Source returns the code that replaces the user's, or nil if the plan only rewrites that.
func (p Plan) Source() (*firmware.Source, error) {
	if p.Masking == nil {
		return nil, nil
	}
	files, err := p.generate()
	return firmware.Generated("masked AES", files), err
}

// Library returns the files of Source that a product can use by themselves, or none if the plan has no Source.
func (p Plan) Library() ([]firmware.File, error) {
	files, err := p.generate()
	return slices.DeleteFunc(files, func(f firmware.File) bool { return f.Name == mask.CipherFile }), err
}

func (p Plan) generate() (files []firmware.File, err error) {
	if p.Masking == nil {
		return nil, nil
	}
	generated, err := mask.Generate(*p.Masking)
	for _, file := range generated {
		files = append(files, firmware.File(file))
	}
	return files, err
}
