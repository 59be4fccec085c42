package defence

import (
	"context"
	"errors"
	"iter"

	"github.com/leakloop/leakloop/firmware"
)

// Apt returns the strongest defence that a cipher's source allows, which is where Auto starts:
// Scrub if it draws masks, Decoy if it marks loops, and otherwise Delay.
func Apt(ctx context.Context, cipher *firmware.Cipher) (Kind, error) {
	if cipher.DrawsMasks() {
		return Scrub, nil
	}
	_, err := cipher.Hiding(ctx)
	if errors.Is(err, firmware.ErrNoLoopMarks) {
		return Delay, nil
	}
	return Decoy, err
}

// auto yields what the source allows. With marked loops that is each way of hiding them
// in turn, and delays once those are used up or do not fit.
func (s *Situation) auto(ctx context.Context) (iter.Seq[Plan], error) {
	apt, err := Apt(ctx, s.Cipher)
	if err != nil {
		return nil, err
	}
	plain := *s
	if plain.Kind = apt; apt != Decoy {
		return plain.Candidates(ctx)
	}
	plain.Kind = Delay
	plans, err := s.nextHiding(ctx)
	return func(yield func(Plan) bool) {
		if len(plans) == 0 || yield(plans[0]) {
			plain.delays(yield)
		}
	}, err
}
