package rank

import (
	"context"
	"slices"

	"github.com/leakloop/leakloop/internal/parallel"
)

// curve draws the ranks on the median byte's sets, and on larger ones while they are still falling.
func (j *Judge) curve(ctx context.Context, m *measurement) (points []Point, err error) {
	for from, size := 0, m.trial(medianByte).Size; ; from, size = size, min(4*size, j.Traces) {
		if size == j.Traces {
			return append(points, slices.DeleteFunc(m.points, func(p Point) bool { return p.Traces <= from })...), nil
		}
		more, err := j.stretch(ctx, m.Variant, from, size)
		if err != nil {
			return nil, err
		}
		points = append(points, more...)
		if points[len(points)-1].Mean < 0.05 {
			return points, nil
		}
	}
}

// worthDrawing reports whether a count lies far enough past the last point of a curve.
func worthDrawing(n, last int) bool { return 8*n >= 9*last }

// stretch returns the ranks in disjoint sets of one size, at the counts above from.
func (j *Judge) stretch(ctx context.Context, v Variant, from, size int) ([]Point, error) {
	var counts []int
	for _, n := range Grid(size, v.effort().fineness) {
		if n > from && (len(counts) == 0 || n == size || worthDrawing(n, counts[len(counts)-1])) {
			counts = append(counts, n)
		}
	}
	key, sets := v.Round.Key(j.Key), min(j.Traces/size, v.effort().curveSets)
	ranks, bits := make([][]int, len(counts)), make([][]float64, len(counts))
	for step := range counts {
		ranks[step], bits[step] = make([]int, sets*len(j.Bytes)), make([]float64, sets)
	}
	err := parallel.Try(ctx, sets, func(_, set int) error {
		return j.start(v, set*size, counts, func(n int, s *Scores) {
			step := slices.Index(counts, n)
			for i, position := range j.Bytes {
				ranks[step][set*len(j.Bytes)+i] = s.Rank(position, key[position])
			}
			bits[step][set] = s.KeyBits(key)
		}).advance(ctx, size)
	})
	points := make([]Point, len(counts))
	for step, n := range counts {
		points[step] = newPoint(n, ranks[step], bits[step])
	}
	return points, err
}

func newPoint(n int, ranks []int, keyBits []float64) Point {
	slices.Sort(ranks)
	sum, first := 0, 0
	for _, rank := range ranks {
		sum += rank
		if rank == 0 {
			first++
		}
	}
	all, tenth := float64(len(ranks)), len(ranks)/10
	return Point{
		Traces: n, Mean: float64(sum) / all, Low: float64(ranks[tenth]), High: float64(ranks[len(ranks)-1-tenth]),
		KeyBits: Median(keyBits), GuessingEntropy: float64(sum)/all + 1, SuccessRate: new(float64(first) / all),
	}
}

// learn adds the counts after a quarter and a half of the profiling traces. The attacker is still
// improving if the second half cut its count by a fifth, or the key's rank by more than chance does.
func (j *Judge) learn(ctx context.Context, best *measurement, o *Outcome) error {
	if best.Retrain == nil {
		return nil
	}
	var variants []Variant
	for _, divisor := range []int{4, 2} {
		v, err := best.Retrain(ctx, divisor)
		if err != nil {
			return err
		}
		variants = append(variants, v)
	}
	quiet := *j
	quiet.Progress = nil
	smaller, err := quiet.wholeSet(ctx, variants, false)
	if err != nil {
		return err
	}
	for _, m := range smaller {
		if err := j.refine(ctx, m, false); err != nil {
			return err
		}
		o.Learning = append(o.Learning, LearningPoint{m.Profiling, orNil(m.trial(medianByte).Count())})
	}
	o.Learning = append(o.Learning, LearningPoint{best.Profiling, o.Disclosure.MedianByte})
	half := smaller[1]
	full, before := best.trial(medianByte).Count(), half.trial(medianByte).Count()
	o.Improving = full != Never && before > full+1 && 5*full <= 4*before ||
		best.keyBits <= half.keyBits-12 && best.keyBits < 112
	return nil
}
