package stats

import (
	"fmt"
	"slices"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
)

// Tuple is two or three samples that may leak together, as the shares of one value do.
type Tuple []int

// TupleTest is the multivariate t-test. For each tuple it compares, between the fixed group and the
// random one, the product of the samples' distances from their group's means.
//
// It needs one pass and no pilot. With a, b and c the distances from an origin, it sums every a^i b^j c^k
// up to the squares, from which the product about the true means and its square follow exactly.
type TupleTest struct {
	layout capture.Layout
	tuples []Tuple
	tiles  [][]int // of up to kernel.Tile tuples of one length, by their index
	sums   [2]tupleSums
}

// tupleSums is one group's sums, by tile.
type tupleSums struct {
	Count   int
	Origins [][3]kernel.Row
	// Products has the sum of a^i b^j c^k at [k][3*j+i]. A tile of pairs has only k = 0.
	Products [][][9]kernel.Row
}

// TupleBytes bounds the memory that a TupleTest takes for each tuple.
const TupleBytes = 2*8*(3+27) + 64

// NewTupleTest returns an empty estimator. It keeps tuples, which must not change.
func NewTupleTest(layout capture.Layout, tuples []Tuple) *TupleTest {
	t := &TupleTest{layout: layout, tuples: tuples}
	var byLength [2][]int
	for i, tuple := range tuples {
		if len(tuple) < 2 || len(tuple) > 3 || slices.Min(tuple) < 0 || slices.Max(tuple) >= layout.Samples {
			panic(fmt.Sprintf("stats: %v is not two or three of %d samples", tuple, layout.Samples))
		}
		byLength[len(tuple)-2] = append(byLength[len(tuple)-2], i)
	}
	for _, indexes := range byLength {
		t.tiles = slices.AppendSeq(t.tiles, slices.Chunk(indexes, kernel.Tile))
	}
	for group := range t.sums {
		s := &t.sums[group]
		s.Origins = make([][3]kernel.Row, len(t.tiles))
		for _, tile := range t.tiles {
			s.Products = append(s.Products, make([][9]kernel.Row, 2*len(tuples[tile[0]])-3))
		}
	}
	return t
}

// tupleTraces are gathered at once, and stay in the first-level cache.
const tupleTraces = 16

// Add takes in a batch, which is not lent.
func (t *TupleTest) Add(b *capture.Batch) {
	mustMatch(t.layout, b.Layout)
	var members [2][]int // the fixed group first
	for i, flags := range b.Flags {
		group := 1 - groupOf(flags, 2)
		members[group] = append(members[group], i)
	}
	scratch := make([][3][tupleTraces]kernel.Row, parallel.Workers())
	parallel.For(len(t.tiles), func(worker, tile int) {
		for group, traces := range members {
			t.addTile(&t.sums[group], tile, b, traces, &scratch[worker])
		}
	})
	for group, traces := range members {
		t.sums[group].Count += len(traces)
	}
}

func (t *TupleTest) addTile(s *tupleSums, tile int, b *capture.Batch, traces []int, rows *[3][tupleTraces]kernel.Row) {
	var samples [3][kernel.Tile]int // a short tile repeats its first tuple
	indexes, origin := t.tiles[tile], &s.Origins[tile]
	length := len(t.tuples[indexes[0]])
	for j := range kernel.Tile {
		for point, sample := range t.tuples[indexes[j%len(indexes)]] {
			samples[point][j] = sample
			if s.Count == 0 && len(traces) > 0 {
				origins(origin[point][j:j+1], b.Table().From(0, sample), traces)
			}
		}
	}
	for few := range slices.Chunk(traces, tupleTraces) {
		for point := range length {
			if b.Float {
				gather(rows[point][:], b.Values, b.Samples, few, &samples[point], &origin[point])
			} else {
				gather(rows[point][:], b.Codes, b.Samples, few, &samples[point], &origin[point])
			}
		}
		for k := range s.Products[tile] {
			kernel.AddProducts(&s.Products[tile][k], rows[0][:len(few)], rows[1][:], rows[2][:], k)
		}
	}
}

func gather[T int16 | float64](dst []kernel.Row, src []T, stride int, traces []int, samples *[kernel.Tile]int,
	origin *kernel.Row,
) {
	for i, at := range traces {
		row, trace := &dst[i], src[at*stride:]
		for j, sample := range samples {
			row[j] = float64(trace[sample]) - origin[j]
		}
	}
}

// Traces returns the number of traces seen.
func (t *TupleTest) Traces() int { return t.sums[0].Count + t.sums[1].Count }

func (t *TupleTest) groups() groups { return groups{t.sums[0].Count, t.sums[1].Count, t.layout.Float} }

// Curve returns the test by tuple.
func (t *TupleTest) Curve() TCurve {
	c := newTCurve(len(t.tuples))
	parallel.For(len(t.tiles), func(_, tile int) {
		for j, i := range t.tiles[tile] {
			c.Difference[i], c.StandardError[i] = t.groups().compare(t.sums[0].product(tile, j), t.sums[1].product(tile, j))
		}
	})
	return c
}

// product summarizes the centred product of a tile's tuple j.
func (s *tupleSums) product(tile, j int) summary {
	var all [27]float64
	sums := all[:9*len(s.Products[tile])]
	for at := range sums {
		sums[at] = s.Products[tile][at/9][at%9][j]
	}
	n := float64(s.Count)
	for step := 1; step < len(sums); step *= 3 { // move each point's origin to its mean
		d, squares := -ratio(sums[step], n), sums[2*step]
		for at := range sums {
			if at/step%3 == 0 {
				line := [3]float64{sums[at], sums[at+step], sums[at+2*step]}
				shift(line[:], d)
				sums[at+step], sums[at+2*step] = line[1], line[2]
			}
		}
		if sums[2*step] <= resolution*squares {
			return summary{}
		}
	}
	return summarize(ratio(sums[len(sums)/2], n), ratio(sums[len(sums)-1], n))
}

// Threshold returns the |t| that noise passes with chance alpha at most, anywhere among tests values.
func (t *TupleTest) Threshold(alpha float64, tests int) float64 {
	return t.groups().threshold(alpha, tests)
}
