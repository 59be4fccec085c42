package measure

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/leakloop/leakloop/analysis/attack"
	"github.com/leakloop/leakloop/analysis/rank"
	"github.com/leakloop/leakloop/daemon/result"
)

// Panel says who attacks a build.
type Panel struct {
	// Named attack wherever what they need is there.
	Named []rank.Name
	// Thorough has further attackers join, until the key has fallen to a handful of traces.
	Thorough bool
}

// runPanel sets a panel on the traces. A primitive that has no attackers gets no outcomes.
func (c *Captures) runPanel(ctx context.Context, panel Panel) error {
	request := attack.Request{
		Set: c.attack, Profile: c.profiling, TrueKey: c.station.Key, Replay: c.attackReplay(),
		Thorough: panel.Thorough, Seed: c.request.Seed.Derive("attack", 0),
		Progress: func(p attack.Progress) {
			if p.Outcome == nil && p.Share == 0 {
				c.station.Display.Analyse(result.Attack, string(p.Attacker))
			}
			c.station.Display.Analysed(p.Share)
			if p.Outcome != nil {
				c.showKeyBits(p.Attacker, p.Outcome.EntropyBits)
			}
		},
	}
	if c.axis.Shifts() {
		request.Aligned = c.axis.View(c.attack)
	}
	for _, name := range attack.Names() {
		needs, _ := attack.Traits(name) // the name is on the list
		lacks := needs.Profile && request.Profile == nil || needs.Replay && request.Replay == nil ||
			needs.TrueAlignment && request.Aligned == nil
		if !lacks && (needs.Replay || slices.Contains(panel.Named, name)) {
			request.Attackers = append(request.Attackers, name)
		}
	}
	if len(request.Attackers) == 0 {
		request.Attackers = []rank.Name{attack.CPA}
	}
	results, err := attack.Run(ctx, request)
	if errors.Is(err, attack.ErrNoAttackers) {
		return nil
	}
	c.found.Attacks = attack.Outcomes(results)
	return err
}

// showKeyBits shows how much of the key an attacker has left to search.
func (c *Captures) showKeyBits(attacker rank.Name, bits float64) {
	c.show(func(image *result.Image) {
		all := map[rank.Name]float64{}
		maps.Copy(all, image.KeyBits)
		all[attacker] = bits
		image.KeyBits = all
	})
}
