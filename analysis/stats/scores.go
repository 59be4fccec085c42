package stats

import "github.com/leakloop/leakloop/capture/primitive/aes"

// Scores is the former name of Peaks.
type Scores = Peaks

// Scores is the former name of Peaks.
func (c *CPA) Scores() Peaks { return c.Peaks() }

// Key gives way to Scores().Best().
func (p Peaks) Key() aes.Block { return p.Scores().Best() }

// Ranks gives way to Scores().Rank().
func (p Peaks) Ranks(roundKey aes.Block) (ranks []int) {
	scores := p.Scores()
	for i := range p {
		ranks = append(ranks, scores.Rank(p[i].Byte, roundKey[p[i].Byte]))
	}
	return ranks
}
