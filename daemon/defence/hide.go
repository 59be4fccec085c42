package defence

import (
	"fmt"

	"github.com/leakloop/leakloop/firmware/noise"
)

// hidings yields plans that run marked loops in random order, with as many decoy passes as may fit.
// Each attempt hides one round further in from both ends.
func (s *Situation) hidings(yield func(Plan) bool) {
	depth := 1 + (len(s.History)-1)%3
	for _, decoys := range []int{7, 5, 3, 2, 1, 0} {
		if decoys > 0 && s.Kind == Shuffle {
			continue
		}
		plan := Plan{Kind: Decoy, Description: fmt.Sprintf("%d decoys, %d rounds deep", decoys, depth)}
		if decoys == 0 {
			plan = Plan{Kind: Shuffle, Description: fmt.Sprintf("shuffled, %d rounds deep", depth)}
		}
		plan.Noise.Hidden = noise.Hide(depth, decoys)
		if !yield(plan) {
			return
		}
	}
}
