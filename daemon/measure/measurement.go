package measure

import (
	"slices"

	"github.com/leakloop/leakloop/analysis/onepixel"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/daemon/result"
)

// Measurement is what the traces of one build show.
type Measurement struct {
	Layout capture.Layout
	// Traces counts those with the campaign's key; Tally covers every capture.
	Traces, Profiling int
	Tally             capture.Tally
	// Clipped says that more traces were clipped than the settings allow.
	Clipped bool
	// Steps say what was done to the samples before the statistics.
	Steps    []string
	Cautions []result.Caution
	Coverage result.Coverage

	// SecretSNR says that the SNR of a secret value is significant under random keys, at an instruction or not.
	SecretSNR bool
	SNR       *result.SNR
	Mask      *result.Mask
	Bands     []onepixel.Band
	// TTests has one entry for each fixed input.
	TTests []result.TTest
	// Leaks are the instructions that leak the key, strongest first. Public ones fail the t-test by handling a text.
	Leaks, Public []result.Leak
	// Sites are where the image differs from the untouched firmware.
	Sites   []result.Site
	Attacks []rank.Outcome
	Detail  result.Detail
}

// Measurement returns all that has been found, once Analyse and TTest have ended.
func (c *Captures) Measurement() *Measurement {
	m := c.found
	m.Layout, m.Traces, m.Steps = c.storedLayout(), c.attack.Len(), c.steps()
	if c.profiling != nil {
		m.Profiling = c.profiling.Len()
	}
	if m.Clipped = c.station.tooClipped(m.Tally.Clipped, m.Tally.Stored); m.Clipped {
		m.Cautions = append(m.Cautions, result.Clipped)
	}
	secret := slices.Concat(c.secret, c.located)
	m.Leaks, m.Public = c.blame(secret), c.blame(c.public)
	m.Sites = c.sites(c.changedSites(), m.Leaks)
	m.Detail = *c.shadedCode(secret, c.public)
	m.Detail.Curves = c.found.Detail.Curves
	return &m
}

// changedSites returns where the image has noise or, if it stands for a series of builds, may have.
func (c *Captures) changedSites() []int {
	switch b := c.request.Build; {
	case c.image == nil || !c.image.Built():
		return nil
	case b.Sites != nil:
		return b.Sites
	}
	return c.image.NoiseSites()
}
