package stats

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

const (
	// Traces go in blocks, while the next is fetched into cache. A block has blockTraces
	// for each group or, if that is more, about blockBytes of the samples or mostBlock traces.
	blockTraces, blockBytes, mostBlock = 16, 16 << 10, 256
	// A batch of traces that lie over longTrace bytes apart has few blocks. They go longTraces for each group
	// side by side, few enough for the prefetcher to follow, while what lies longAhead along each is fetched.
	longTrace, longTraces, longAhead = 64 << 10, 8, 320
	// A worker takes up to stripeBytes of each trace, so that two blocks and their sums stay in cache.
	stripeBytes = 8 << 10
	// Traces of up to partTiles are shared among workers in mostParts parts, each of at least partTraces.
	partTiles, mostParts, partTraces = 16, 8, 512
	// Squared distances between codes are below 2^32, so float64 sums this many of them exactly.
	exactSquares = 1 << 20
	// originTraces are enough to find an origin well within the noise.
	originTraces = 8
	// mostPowers serve a t-test of the highest order, whose variance takes twice as many as its mean.
	mostPowers = 2 * int(HighestOrder)
)

// Moments estimates the mean and the central moments of every sample.
//
// It sums powers of the distance from an origin near the mean. For ADC codes the
// origin is a code, and the first two sums are exact up to 2^31 traces.
type Moments struct {
	layout capture.Layout
	powers int // 2, 4 or 8
	momentSums
	// Scratch: the batch's first few traces, and the sums of each of its parts but the first.
	first []int
	parts []kernel.Row
}

// momentSums is what Moments saves.
type momentSums struct {
	Count int
	// Rows has, for each tile, the origin and then the sum of each power.
	Rows []kernel.Row
	// Squares is what has been moved out of the sums of squared codes, and Load the number of traces since.
	Squares []int64
	Load    int
}

// MomentBytes is the memory that Moments take for each sample.
const MomentBytes = 8 * (4 + 2)

// NewMoments returns an empty estimator of the moments up to the fourth.
func NewMoments(layout capture.Layout) *Moments { return newMoments(layout, 4) }

func newMoments(layout capture.Layout, powers int) *Moments {
	m := &Moments{layout: layout, powers: powers}
	m.Reset(layout.Samples)
	return m
}

// Reset empties m, and keeps its memory, for traces of so many samples.
func (m *Moments) Reset(samples int) {
	rows := zeroed(m.Rows, ceilDiv(samples, kernel.Tile)*(1+m.powers))
	m.layout.Samples, m.momentSums = samples, momentSums{Rows: rows, Squares: zeroed(m.Squares, samples)}
}

// Traces returns the number of traces seen.
func (m *Moments) Traces() int { return m.Count }

// Add takes in a batch.
func (m *Moments) Add(b *capture.Batch) { addMoments(b, m) }

// Finite reports whether every sample seen was finite, as far as the sums can tell.
func (m *Moments) Finite() bool {
	for tile := range ceilDiv(m.layout.Samples, kernel.Tile) {
		if !simd.Finite(m.tile(m.Rows, tile)[2][:tileWidth(m.layout.Samples, tile)]) {
			return false
		}
	}
	return true
}

// tile returns one tile's origin and sums, among rows that are laid out as m.Rows.
func (m *Moments) tile(rows []kernel.Row, index int) []kernel.Row {
	return rows[index*(1+m.powers):][:1+m.powers]
}

func tileWidth(samples, index int) int { return min(kernel.Tile, samples-index*kernel.Tile) }

// addMoments gives b's traces to one estimator or, of two alike, the fixed group to the second.
// How they are shared out depends on the batch's shape alone, so the number of cores changes no result.
func addMoments(b *capture.Batch, groups ...*Moments) {
	for b.Len() > exactSquares {
		addMoments(b.Slice(0, exactSquares), groups...)
		b = b.Slice(exactSquares, b.Len())
	}
	tiles, parts := ceilDiv(b.Samples, kernel.Tile), 1
	if tiles <= partTiles {
		parts = max(1, min(mostParts, b.Len()/partTraces))
	}
	for group, m := range groups {
		m.begin(b, group, len(groups))
		m.parts = zeroed(m.parts, (parts-1)*len(m.Rows))
	}
	stripes := max(ceilDiv(b.Samples*b.Table().Kind.Size(), stripeBytes), ceilDiv(parallel.Workers(), parts))
	stripes = max(1, min(tiles, stripes))
	var sizes [mostParts][2]int
	parallel.For(stripes*parts, func(_, job int) {
		stripe, part := job%stripes, job/stripes
		counted := addStripe(b.Slice(part*b.Len()/parts, (part+1)*b.Len()/parts), b.Table(), groups, part,
			stripe*tiles/stripes, (stripe+1)*tiles/stripes)
		if stripe == 0 {
			sizes[part] = counted
		}
	})
	for group, m := range groups {
		for i := range m.parts {
			if i%(1+m.powers) > 0 {
				floats.Add(m.Rows[i%len(m.Rows)][:], m.parts[i][:])
			}
		}
		for _, n := range sizes {
			m.end(n[group])
		}
	}
}

// begin readies m for one of so many groups of a batch of up to exactSquares traces.
func (m *Moments) begin(b *capture.Batch, group, groups int) {
	mustMatch(m.layout, b.Layout)
	if m.Load+b.Len() > exactSquares {
		m.spill()
	}
	m.first = m.first[:0]
	for i := 0; m.Count == 0 && i < b.Len() && len(m.first) < originTraces; i++ {
		if groupOf(b.Flags[i], groups) == group {
			m.first = append(m.first, i)
		}
	}
}

// end counts the traces that have been summed since begin.
func (m *Moments) end(traces int) { m.Count, m.Load = m.Count+traces, m.Load+traces }

// groupOf returns the place of a trace's estimator among one or two.
func groupOf(flags capture.Flags, groups int) int { return int(flags/capture.Fixed) & (groups - 1) }

// addStripe takes in some tiles of one part of a batch, whose samples are all, and returns the sizes of its groups.
func addStripe(b *capture.Batch, all simd.Table, groups []*Moments, part, from, to int) (sizes [2]int) {
	var sums [2][]kernel.Row
	for group, m := range groups {
		rows := m.Rows
		if part > 0 {
			rows = m.parts[(part-1)*len(m.Rows):]
		}
		sums[group] = rows[from*(1+m.powers):]
		for index := from; index < to; index++ {
			origin := m.tile(rows, index)[0][:tileWidth(b.Samples, index)]
			if len(m.first) > 0 {
				origins(origin, all.From(0, index*kernel.Tile), m.first)
			} else if part > 0 {
				copy(origin, m.tile(m.Rows, index)[0][:])
			}
		}
	}
	src, width := b.Table().From(0, from*kernel.Tile), min(b.Samples, to*kernel.Tile)-from*kernel.Tile
	block := min(mostBlock, max(blockTraces*len(groups), blockBytes/max(1, width*src.Kind.Size())))
	ahead := block * src.Stride
	if src.Stride > longTrace {
		block, ahead = longTraces*len(groups), longAhead
	}
	var starts [2][mostBlock]int
	start := 0
	for few := range slices.Chunk(b.Flags, block) {
		var others, fixed uint
		for _, flags := range few { // without a branch, which would be a coin toss
			group := uint(groupOf(flags, len(groups)))
			starts[0][others%mostBlock], starts[1][fixed%mostBlock] = start, start
			others, fixed, start = others+1-group, fixed+group, start+src.Stride
		}
		for group, n := range []uint{others, fixed}[:len(groups)] {
			kernel.AddPowers(sums[group], src, starts[group][:n], width, groups[group].powers, ahead)
			sizes[group] += int(n)
		}
	}
	return sizes
}

// origins sets dst, of up to a tile, to values near the means of the first columns of src, from a few of its rows.
// They are codes if those are, and exact where all rows are equal.
func origins(dst []float64, src simd.Table, rows []int) {
	var sums [3]kernel.Row
	var starts [originTraces]int
	rows = rows[:min(len(rows), originTraces)]
	for i, row := range rows {
		starts[i] = row * src.Stride
	}
	src.Read(sums[0][:len(dst)], rows[0])
	kernel.AddPowers(sums[:], src, starts[1:len(rows)], len(dst), 2, kernel.Tile*src.Kind.Size())
	floats.AddScaledTo(dst, sums[0][:len(dst)], 1/float64(len(rows)), sums[1][:len(dst)])
	for j := 0; j < len(dst) && src.Kind < simd.Float32; j++ {
		dst[j] = math.RoundToEven(dst[j])
	}
}

func (m *Moments) spill() {
	m.Load = 0
	if m.layout.Float {
		return
	}
	for t := range m.Squares {
		sum := &m.tile(m.Rows, t/kernel.Tile)[2][t%kernel.Tile]
		m.Squares[t] += int64(*sum)
		*sum = 0
	}
}

// squares returns the sum of the squared distances of sample t from its origin, given the part of it in m.Rows.
func (m *Moments) squares(t int, recent float64) float64 {
	if m.Load == m.Count || m.layout.Float {
		return recent
	}
	return float64(m.Squares[t] + int64(recent))
}

// shift takes the sums of the powers of some values, from the 0th on, and turns them into
// those that adding d to each value gives: the binomial theorem, by Pascal's triangle.
func shift(sums []float64, d float64) {
	for from := 1; from < len(sums); from++ {
		for k := len(sums) - 1; k >= from; k-- {
			sums[k] += d * sums[k-1]
		}
	}
}

// At returns the mean of sample t and its variance (over N, not N-1).
func (m *Moments) At(t int) (mean, variance float64) {
	rows, j, n := m.tile(m.Rows, t/kernel.Tile), t%kernel.Tile, float64(max(1, m.Count))
	offset, squares := rows[1][j]/n, m.squares(t, rows[2][j])
	if variation := squares - offset*rows[1][j]; variation > resolution*squares {
		variance = variation / n
	}
	return rows[0][j] + offset, variance
}

// central is the means of a tile's samples, in two parts, and their central moments by degree.
type central struct {
	origin, offset kernel.Row
	moment         [1 + mostPowers]kernel.Row
}

// read sets c to a tile's moments up to some degree.
func (c *central) read(m *Moments, tile, degree int) {
	rows, s, n := m.tile(m.Rows, tile), c.moment[:1+degree], float64(max(1, m.Count))
	c.origin = rows[0]
	copy(s[1:], rows[1:])
	var back, share kernel.Row
	for j := range tileWidth(m.layout.Samples, tile) {
		s[0][j], s[2][j], c.offset[j] = float64(m.Count), m.squares(tile*kernel.Tile+j, s[2][j]), s[1][j]/n
		back[j] = -c.offset[j]
		if s[2][j]+back[j]*s[1][j] > resolution*s[2][j] {
			share[j] = 1 / n
		}
	}
	for from := 1; from <= degree; from++ { // as shift does
		for k := degree; k >= from; k-- {
			kernel.MulAddRow(&s[k], &back, &s[k-1])
		}
	}
	for k := 2; k <= degree; k++ {
		sums := s[k]
		s[k] = kernel.Row{}
		kernel.MulAddRow(&s[k], &sums, &share)
	}
}

// tail is how far, in standard deviations, the rare values of the tile's sample j lie: 0 for
// Gaussian noise, and the root of N if one trace in N differs from all the others.
func (c *central) tail(j int) float64 {
	variance := c.moment[2][j]
	skew, kurtosis := ratio(c.moment[3][j], variance*math.Sqrt(variance)), ratio(c.moment[4][j], variance*variance)
	return max(math.Abs(skew), math.Sqrt(max(0, kurtosis-3)))
}
