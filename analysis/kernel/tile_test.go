package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/leakloop/leakloop/internal/simd"
	"github.com/leakloop/leakloop/internal/simd/simdtest"
)

// extremeCodes are random, with both rails planted often and side by side.
func extremeCodes(r *rand.Rand, n int) []int16 {
	codes := make([]int16, n)
	for i := range codes {
		codes[i] = []int16{math.MinInt16, math.MinInt16, math.MaxInt16, int16(r.Uint32())}[r.IntN(4)]
	}
	return codes
}

func converted[T int8 | uint8 | float32 | float64](codes []int16, shift int) []T {
	values := make([]T, len(codes))
	for i, code := range codes {
		values[i] = T(code >> shift)
	}
	return values
}

// everyKind returns a table of n whole numbers for each kind of sample.
func everyKind(r *rand.Rand, n, width int) []simd.Table {
	codes := extremeCodes(r, n)
	return []simd.Table{
		simd.TableOf(simd.Int16, codes, width),
		simd.TableOf(simd.Int8, converted[int8](codes, 8), width),
		simd.TableOf(simd.Uint8, converted[uint8](codes, 8), width),
		simd.TableOf(simd.Float32, converted[float32](codes, 0), width),
		simd.TableOf(simd.Float64, converted[float64](codes, 0), width),
	}
}

// wholeRows hold small whole numbers, with which every order of operations gives the same result.
func wholeRows(r *rand.Rand, n int) []Row {
	rows := make([]Row, n)
	for i := range n * Tile {
		rows[i/Tile][i%Tile] = float64(r.IntN(201) - 100)
	}
	return rows
}

func flat(rows []Row) (values []float64) {
	for i := range rows {
		values = append(values, rows[i][:]...)
	}
	return values
}

func TestClassSumsFollowTheirDefinition(t *testing.T) {
	simdtest.EachWidth(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(1, 2))
		var by Sorted
		for _, n := range []int{2048, 0, 1, 2, 3, 255} {
			for _, stride := range []int{1, 63, Tile, 70} {
				for _, src := range everyKind(r, n*stride, stride) {
					checkClassSums(t, r, &by, src, n, stride)
				}
			}
		}
	})
}

func checkClassSums(t *testing.T, r *rand.Rand, by *Sorted, src simd.Table, n, stride int) {
	classes := make([]uint16, n)
	for i := range classes {
		classes[i] = []uint16{5, NoClass, uint16(r.IntN(256))}[r.IntN(3)]
	}
	by.Sort(classes)
	others := slices.Repeat([]uint16{NoClass}, n)
	if stride == 70 {
		second := make([]uint16, n)
		for i := range second {
			classes[i], second[i] = uint16(r.IntN(9)), uint16(r.IntN(5))
			others[i] = 9 + second[i]
		}
		by.SortPair(classes, second, 9)
	}
	origin := new(Row)
	if src.Kind >= simd.Float32 {
		origin = &wholeRows(r, 1)[0]
	}
	var want [NoClass + 1]Row
	var wantSquares, row Row
	width := min(Tile, stride)
	for i, class := range classes {
		src.Read(row[:width], i)
		for j, x := range row[:width] {
			d := x - origin[j]
			want[class][j] += 2 * d
			want[others[i]][j] += 2 * d
			wantSquares[j] += 2 * d * d
		}
	}
	sums, squares := sumTwice(src, n, by, origin)
	for class := range sums {
		if !slices.Equal(sums[class][:width], want[class][:width]) ||
			!slices.Equal(squares[:width], wantSquares[:width]) {
			t.Fatalf("%d rows of kind %d, %d apart: class %d or the squares differ", n, src.Kind, stride, class)
		}
	}
}

// sumTwice adds the rows of src to their classes twice, in each way that their kind has.
func sumTwice(src simd.Table, n int, by *Sorted, origin *Row) (sums []Row, squares Row) {
	sums = make([]Row, 256)
	packed, codeSums, codeSquares := make([]Packed, n), make([]CodeSums, 256), [Tile]int64{}
	values, floats := make([]Row, n), make([]Floats, n)
	for round := range 2 {
		switch {
		case src.Kind < simd.Float32:
			Pack(packed, src)
			AddSquares(&codeSquares, packed)
			AddClasses(codeSums, packed, by)
		case src.Kind == simd.Float32 && round == 0:
			PackFloats(floats, src, origin, &squares)
			AddFloatClasses(sums, floats, by, origin)
		default:
			PackValues(values, src, origin, &squares)
			AddValueClasses(sums, values, by)
		}
	}
	for j, square := range codeSquares {
		squares[j] += float64(square)
		for class := range sums {
			sums[class][j] += float64(codeSums[class][j])
		}
	}
	return sums, squares
}

func TestWeighingClassesMatchesItsTwin(t *testing.T) {
	matchesTwin(t, "weighing", 1e-13, func(r *rand.Rand) []float64 {
		const n = 300
		few, classes, packed, sums := wholeRows(r, 2), make([]uint16, n), make([]Packed, n), make([]Row, 3)
		w := Weighing{make([]float64, 256), make([]float64, 256), &few[0], &few[1]}
		for i := range classes {
			classes[i] = uint16(r.IntN(256))
			w.Counts[classes[i]]++
			w.Weights[classes[i]] = r.Float64() / 1e9
		}
		var by Sorted
		by.Sort(classes)
		Pack(packed, everyKind(r, n*Tile, Tile)[simd.Int16])
		WeighClasses(&sums[0], packed, &by, w)
		WeighValueClasses(&sums[1], wholeRows(r, n), &by, w)
		floats := make([]Floats, n)
		PackFloats(floats, everyKind(r, n*Tile, Tile)[simd.Float32], new(Row), new(Row))
		WeighFloatClasses(&sums[2], floats, &by, w)
		return flat(sums)
	})
}

func TestAddPowersMatchesItsTwin(t *testing.T) {
	matchesTwin(t, "powers", 1e-12, func(r *rand.Rand) (all []float64) {
		for _, powers := range []int{2, 4, 8} {
			for _, samples := range []int{1, Tile, 150} {
				sums := wholeRows(r, 3*(1+powers))
				for _, src := range everyKind(r, 200+samples, 1) {
					size := src.Kind.Size()
					for _, starts := range [][]int{{200 * size, 0, 7 * size}, {0, size}, nil} {
						AddPowers(sums, src, starts, samples, powers, 512)
					}
				}
				for i, v := range flat(sums) {
					if i/Tile/(1+powers)*Tile+i%Tile < samples {
						all = append(all, v/math.Pow(1<<15, float64(i/Tile%(1+powers))))
					}
				}
			}
		}
		return all
	})
}

func TestRowKernelsMatchTheirTwins(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	src, few := wholeRows(r, 256), wholeRows(r, 3)
	factors, sums := few[2][:37], make([]CodeSums, 37)
	for i := range 37 * Tile {
		sums[i/Tile][i%Tile] = int32(r.Uint32())
	}
	for name, run := range map[string]func(dst []Row){
		"Centre":        func(dst []Row) { Centre(dst, sums, factors, &few[0], &few[1]) },
		"CentreValues":  func(dst []Row) { CentreValues(dst, src, factors, &few[0], &few[1]) },
		"WeighSquares":  func(dst []Row) { WeighSquares(&dst[0], src, factors) },
		"MulAddRow":     func(dst []Row) { MulAddRow(&dst[0], &few[0], &few[1]) },
		"Walsh":         func(dst []Row) { Walsh((*[256]Row)(dst)) },
		"AddScaledRows": func(dst []Row) { AddScaledRows(dst, src, factors) },
		"RowPeaks":      func(dst []Row) { RowPeaks(dst[0][:61], src, &few[0]) },
		"AddProducts": func(dst []Row) {
			for k := range 3 {
				AddProducts((*[9]Row)(dst[9*k:]), src[:5], src[5:], src[10:], k)
			}
		},
	} {
		matchesTwin(t, name, 0, func(r *rand.Rand) []float64 {
			dst := wholeRows(r, 256)
			before := slices.Clone(dst)
			run(dst)
			if slices.Equal(dst, before) {
				t.Errorf("%s does nothing", name)
			}
			return flat(dst)
		})
	}
}
