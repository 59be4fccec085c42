package stats

import (
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/leakloop/leakloop/analysis/kernel"
	"github.com/leakloop/leakloop/capture"
	"github.com/leakloop/leakloop/internal/parallel"
	"github.com/leakloop/leakloop/internal/simd"
)

// tile holds the class sums of kernel.Tile neighbouring samples. A class's sum
// is that of Codes and Values; either is empty until it is needed.
//
// Codes are summed in int32, which halves the traffic to memory, and spill into
// float64 before they can overflow. That is exact up to 2^38 traces, and the
// squares up to 2^33.
type tile struct {
	Codes       []kernel.CodeSums
	CodeSquares [kernel.Tile]int64

	// These are distances from Origin, which is zero for codes.
	Values       []kernel.Row
	ValueSquares kernel.Row
	Origin       kernel.Row

	// Held has the traces held back. Their squares are already counted.
	Held tileRows
}

// tileRows is a tile's samples of some traces, in one of three forms.
type tileRows struct {
	Codes  []kernel.Packed
	Floats []kernel.Floats // as they are
	Values []kernel.Row    // as distances from the origin
}

// tileSums is a tile's sums of some classes.
type tileSums struct {
	codes  []kernel.CodeSums
	values []kernel.Row
}

// scratch is one worker's memory.
type scratch struct {
	rows  tileRows
	codes []kernel.CodeSums
	view  *view
}

func (r *tileRows) len() int { return len(r.Codes) + len(r.Floats) + len(r.Values) }

func (r *tileRows) slice(from, to int) tileRows {
	return tileRows{part(r.Codes, from, to), part(r.Floats, from, to), part(r.Values, from, to)}
}

// resize makes r hold n rows for samples of some kind, and none for others. Those that fit its memory stay.
func (r *tileRows) resize(kind simd.Kind, n int) {
	*r = r.slice(0, 0)
	switch kind {
	case simd.Float64:
		r.Values = resized(r.Values, n)
	case simd.Float32:
		r.Floats = resized(r.Floats, n)
	default:
		r.Codes = resized(r.Codes, n)
	}
}

// takes reports whether samples of some kind can join r's.
func (r *tileRows) takes(kind simd.Kind) bool {
	return (len(r.Floats) == 0 || kind == simd.Float32) && (len(r.Values) == 0 || kind == simd.Float64)
}

func (s tileSums) add(rows tileRows, by *kernel.Sorted, origin *kernel.Row) {
	switch {
	case len(rows.Codes) > 0:
		kernel.AddClasses(s.codes, rows.Codes, by)
	case len(rows.Floats) > 0:
		kernel.AddFloatClasses(s.values, rows.Floats, by, origin)
	default:
		kernel.AddValueClasses(s.values, rows.Values, by)
	}
}

// part returns s[from:to], or nothing if s is empty.
func part[T any](s []T, from, to int) []T { return s[min(from, len(s)):min(to, len(s))] }

func (t *tile) sums(from, to int) tileSums {
	return tileSums{part(t.Codes, from, to), part(t.Values, from, to)}
}

func (t *tile) chooseOrigin(b *capture.Batch, index int) {
	if !b.Float {
		return
	}
	few := [originTraces]int{0, 1, 2, 3, 4, 5, 6, 7}
	origins(t.Origin[:tileWidth(b.Samples, index)], b.Table().From(0, index*kernel.Tile), few[:min(len(few), b.Len())])
}

// packTraces are packed at once, just after their moments have brought them into cache.
const packTraces = 48

// pack fills rows from b's traces from first on, and counts their squares. It adds them to m too, if there is one.
func (t *tile) pack(rows tileRows, b *capture.Batch, first, index int, m *Moments) {
	src, width := b.Table().From(first, index*kernel.Tile), tileWidth(b.Samples, index)
	defer kernel.AddSquares(&t.CodeSquares, rows.Codes)
	if m == nil {
		t.packRows(rows, src)
		return
	}
	sums := m.tile(m.Rows, index)
	if first == 0 && len(m.first) > 0 {
		origins(sums[0][:width], src, m.first)
	}
	var starts [packTraces]int
	for i := range starts {
		starts[i] = i * src.Stride
	}
	for at := 0; at < rows.len(); at += packTraces {
		few := rows.slice(at, at+packTraces)
		kernel.AddPowers(sums, src.From(at, 0), starts[:few.len()], width, m.powers, packTraces*src.Stride)
		t.packRows(few, src.From(at, 0))
	}
}

func (t *tile) packRows(rows tileRows, src simd.Table) {
	switch src.Kind {
	case simd.Float64:
		kernel.PackValues(rows.Values, src, &t.Origin, &t.ValueSquares)
	case simd.Float32:
		kernel.PackFloats(rows.Floats, src, &t.Origin, &t.ValueSquares)
	default:
		kernel.Pack(rows.Codes, src)
	}
}

// prepare makes the sums that are about to be needed, and may empty the int32 ones into the float64 ones.
func (t *tile) prepare(float bool, rows int, spill bool) {
	if !float && len(t.Codes) == 0 {
		t.Codes = zeroed(t.Codes, rows)
	}
	if (float || spill) && len(t.Values) == 0 {
		t.Values = zeroed(t.Values, rows)
	}
	if spill {
		addCodes(t.Values, t.Codes)
		clear(t.Codes)
	}
}

func addCodes(values []kernel.Row, codes []kernel.CodeSums) {
	for row := range codes {
		for j, v := range &codes[row] {
			values[row][j] += float64(v)
		}
	}
}

// view is one tile as the estimators read it.
type view struct {
	// buffer holds what deviations returns. It comes first, where its rows start on cache lines.
	buffer       [256]kernel.Row
	sums         *classSums
	tile         *tile
	scratch      *scratch
	first, width int
	// variation is each sample's sum of squared distances from its mean.
	variation kernel.Row
	// The mean, from the tile's origin, comes in two parts, so that subtracting the larger one is exact.
	whole, fraction kernel.Row
}

// visit calls read for every tile, from several workers.
func (s *classSums) visit(read func(worker int, v *view)) {
	if s.Count == 0 {
		return
	}
	s.sort(0, mostHeld, false) // into one chunk
	if s.allHeld() {
		s.everything.Sort(make([]uint16, s.Count))
	}
	parallel.For(len(s.Tiles), func(worker, index int) {
		w := &s.scratch[worker]
		if w.view == nil {
			w.view = &view{sums: s, scratch: w}
		}
		v := w.view
		v.tile, v.first = &s.Tiles[index], index*kernel.Tile
		v.width = tileWidth(s.layout.Samples, index)
		v.measure()
		read(worker, v)
	})
}

// measure finds the mean and the variation.
func (v *view) measure() {
	v.variation, v.whole, v.fraction = kernel.Row{}, kernel.Row{}, kernel.Row{}
	var total kernel.Row
	var sums []kernel.Row // from zero
	if v.sums.allHeld() {
		sums = v.centred(tileSums{}, []float64{float64(v.sums.Count)}, &v.sums.everything)
	} else {
		sums = v.deviations(0)
	}
	for class := range sums {
		floats.Add(total[:], sums[class][:])
	}
	t, n := v.tile, float64(v.sums.Count)
	for j, sum := range total[:v.width] {
		squares := t.ValueSquares[j]
		if !v.sums.layout.Float {
			// Move the origin to the nearest code, in integers.
			v.whole[j] = math.Round(sum / n)
			whole := int64(v.whole[j])
			squares = float64(t.CodeSquares[j] - whole*(2*int64(sum)-whole*int64(n)))
			sum -= n * v.whole[j]
		}
		v.fraction[j] = sum / n
		if variation := squares - sum*v.fraction[j]; variation > resolution*squares {
			v.variation[j] = variation
		}
	}
}

// deviations returns, for each class of partition p, the sum of its traces' distances
// from the mean of all traces. They are the start of v.buffer, and last until the next call.
func (v *view) deviations(p int) []kernel.Row {
	s := v.sums
	var by *kernel.Sorted
	if len(s.chunks) > 0 {
		by = &s.chunks[0].sorted[p]
	}
	return v.centred(v.tile.sums(s.firstRow[p], s.firstRow[p+1]), s.sizes(p), by)
}

// centred is deviations for classes of given sums and sizes. By sorts the traces that are held back, if there are any.
func (v *view) centred(sums tileSums, counts []float64, by *kernel.Sorted) []kernel.Row {
	dst := v.buffer[:len(counts)]
	if by != nil { // they go into a copy
		if v.sums.layout.Float {
			clear(dst[copy(dst, sums.values):])
			sums.values = dst
		} else {
			codes := resized(v.scratch.codes, len(counts))
			clear(codes[copy(codes, sums.codes):])
			v.scratch.codes, sums.codes = codes, codes
		}
		sums.add(v.tile.Held, by, &v.tile.Origin)
	}
	switch {
	case len(sums.values) == 0:
		kernel.Centre(dst, sums.codes, counts, &v.whole, &v.fraction)
		return dst
	case len(sums.codes) > 0:
		copy(dst, sums.values)
		addCodes(dst, sums.codes)
		sums.values = dst
	}
	kernel.CentreValues(dst, sums.values, counts, &v.whole, &v.fraction)
	for class := 0; v.width < kernel.Tile && class < len(dst); class++ {
		clear(dst[class][v.width:]) // what lies beside a lent trace may be NaN
	}
	return dst
}

// weigh sets sum to the weighted sum of the squares of partition p's deviations. It may overwrite v.buffer.
func (v *view) weigh(sum *kernel.Row, p int, weights []float64) {
	s, held := v.sums, &v.tile.Held
	w := kernel.Weighing{Counts: s.sizes(p), Weights: weights, Whole: &v.whole, Fraction: &v.fraction}
	switch {
	case !s.allHeld():
		kernel.WeighSquares(sum, v.deviations(p), weights)
	case len(held.Values) > 0:
		kernel.WeighValueClasses(sum, held.Values, &s.chunks[0].sorted[p], w)
	case len(held.Floats) > 0:
		w.Whole = &v.tile.Origin // in place of zeros
		kernel.WeighFloatClasses(sum, held.Floats, &s.chunks[0].sorted[p], w)
	default:
		kernel.WeighClasses(sum, held.Codes, &s.chunks[0].sorted[p], w)
	}
}
