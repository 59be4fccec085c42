package rank

import (
	"context"
	"math"
	"slices"

	"github.com/leakloop/leakloop/internal/parallel"
)

const (
	// Variants go through the whole set side by side, so that they can share
	// what they read. Their steps double from firstStep to lockstep traces.
	firstStep, lockstep = 256, 8192
	// An attack is decided once it has had outlast times the traces that its last
	// byte took, and every true byte leads by decidedNats. No more traces are read for it.
	outlast, decidedNats = 8, 60
)

// wholeRun is one variant's attack on the whole set.
type wholeRun struct {
	*measurement
	run   *run
	found []int // as attackSet keeps it
}

// wholeSet attacks all the traces as one set, in one pass for all the variants. Rivals says that only the best will
// count, so that one which has not got its median byte may be given up long after another has got them all.
func (j *Judge) wholeSet(ctx context.Context, variants []Variant, rivals bool) (all []*measurement, err error) {
	var runs []wholeRun
	for _, v := range variants {
		runs = append(runs, j.startWhole(v))
	}
	going, share := slices.Clone(runs), 1.0
	if j.Key != nil {
		share = wholeShare
	}
	for seen := 0; seen < j.Traces && len(going) > 0; {
		j.report(share * float64(seen) / float64(j.Traces))
		seen += min(max(seen, firstStep), lockstep)
		err := parallel.Try(ctx, len(going), func(_, i int) error { return going[i].run.advance(ctx, seen) })
		if err != nil {
			return nil, err
		}
		beaten := rivals && slices.ContainsFunc(runs, func(r wholeRun) bool { return j.outlasted(r, seen) })
		going = slices.DeleteFunc(going, func(r wholeRun) bool {
			return j.outlasted(r, seen) && j.leads(r) || beaten && 2*j.fallen(r) < len(j.Bytes)
		})
	}
	for _, r := range runs {
		r.final, r.seen = r.run.scores, r.run.seen
		r.guess = j.guess(r.measurement)
		if j.Key != nil {
			j.record(r)
		}
		all = append(all, r.measurement)
	}
	return all, nil
}

func (j *Judge) startWhole(v Variant) wholeRun {
	r := wholeRun{measurement: &measurement{Variant: v, earlyBits: math.NaN()}}
	if j.Key == nil {
		r.run, r.found = j.start(v, 0, []int{j.Traces}, func(int, *Scores) {}), make([]int, len(j.Bytes))
		return r
	}
	r.run, r.found = j.attackSet(v, 0, j.Traces, true)
	count, key := r.run.visit, v.Round.Key(j.Key)
	r.run.visit = func(n int, s *Scores) {
		count(n, s)
		if math.IsNaN(r.earlyBits) && 8*n >= j.Traces {
			r.earlyBits = s.KeyBits(key)
		}
		if len(r.points) == 0 || n == j.Traces || worthDrawing(n, r.points[len(r.points)-1].Traces) {
			r.points = append(r.points, s.Point(j.Bytes, key, n))
		}
	}
	return r
}

// fallen counts the bytes that are in first place.
func (j *Judge) fallen(r wholeRun) (bytes int) {
	for _, count := range r.found[:len(j.Bytes)] {
		bytes += min(count, 1)
	}
	return bytes
}

func (j *Judge) outlasted(r wholeRun, seen int) bool {
	return j.Key != nil && j.fallen(r) == len(j.Bytes) && outlast*slices.Max(r.found) <= seen
}

func (j *Judge) leads(r wholeRun) bool {
	key := r.Round.Key(j.Key)
	return !slices.ContainsFunc(j.Bytes, func(position int) bool {
		return r.run.scores.lead(position, key[position]) < decidedNats
	})
}

// record keeps the counts of the whole set, but for a few bytes that luck may have found.
func (j *Judge) record(r wholeRun) {
	key, certain := r.Round.Key(j.Key), false
	r.key, r.keyBits = Trial{j.Traces, r.found[len(j.Bytes):]}, r.final.KeyBits(key)
	for i, position := range j.Bytes {
		certain = certain || r.found[i] > 0 && r.belief(position)[key[position]] > 0.99
	}
	// Blind guessing gets one byte of 16 right in 6% of attacks, and three in 0.003%.
	if j.fallen(r) < 3 && !certain {
		clear(r.found[:len(j.Bytes)])
	}
	for i := range j.Bytes {
		r.bytes = append(r.bytes, Trial{j.Traces, r.found[i : i+1]})
	}
}
