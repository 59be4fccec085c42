package kernel

import (
	"slices"

	"github.com/leakloop/leakloop/internal/simd"
)

// NoClass leaves a row out of a Sorted.
const NoClass = 256

// Sorted lists rows by class. It is made once, and then serves many tiles.
type Sorted struct {
	order []uint16
	// runs has each class that occurs, its number of rows, and a second class that they belong to, or 0.
	// They go by that number, so that the processor can tell where each loop over a class will end.
	runs    [][3]uint16
	classes int // one more than the highest
	joint   []uint16
}

// SortPair is Sort for rows that are in two classes at once: one of so many, and one of those that follow them.
// Rows that share both are summed only once. The two numbers of classes may multiply to 256 at most.
func (s *Sorted) SortPair(first, second []uint16, classes int) {
	joint, step := slices.Grow(s.joint[:0], len(first))[:len(first)], uint16(classes)
	for i, class := range second[:len(first)] {
		joint[i] = first[i] + class*step
	}
	s.joint = joint
	s.Sort(joint)
	s.classes = classes + (s.classes+classes-1)/classes
	for i, run := range s.runs {
		s.runs[i][0], s.runs[i][2] = run[0]%uint16(classes), uint16(classes)+run[0]/uint16(classes)
	}
}

// Sort lists up to 65,535 rows by their classes, each a byte or NoClass. It reuses s's memory.
func (s *Sorted) Sort(classes []uint16) {
	const long, prefetched = 63, 4
	var sizes, next [NoClass + 1]uint16
	for _, class := range classes {
		sizes[class]++
	}
	var places [long + 2]int
	s.classes = 0
	for class, size := range sizes[:NoClass] {
		if size > 0 {
			places[min(size, long)+1]++
			s.classes = class + 1
		}
	}
	for size := range long + 1 {
		places[size+1] += places[size]
	}
	s.runs = slices.Grow(s.runs[:0], places[long+1]+prefetched)[:places[long+1]]
	for class, size := range sizes[:s.classes] {
		if size > 0 {
			s.runs[places[min(size, long)]] = [3]uint16{uint16(class), size}
			places[min(size, long)]++
		}
	}
	var total uint16
	for _, run := range s.runs {
		next[run[0]], total = total, total+run[1]
	}
	next[NoClass] = total
	order := slices.Grow(s.order[:0], len(classes))[:len(classes)]
	for i, class := range classes {
		order[next[class]] = uint16(i)
		next[class]++
	}
	s.order = order
}

// Count adds the number of rows in each class to sizes.
func (s *Sorted) Count(sizes []float64) {
	for _, run := range s.runs {
		sizes[run[0]] += float64(run[1])
		if run[2] > 0 {
			sizes[run[2]] += float64(run[1])
		}
	}
}

// AddClasses adds rows to the sums of their classes, which the caller must keep from overflowing.
func AddClasses(sums []CodeSums, rows []Packed, by *Sorted) {
	if !simd.Vectorized() || len(by.runs) == 0 {
		addClassesPlain(sums, rows, by)
		return
	}
	_, _ = sums[by.classes-1], rows[len(by.order)-1]
	addClassesAsm(&sums[0], &rows[0], &by.order[0], &by.runs[0], len(by.runs), simd.Wide())
}

// AddValueClasses is AddClasses for real samples.
func AddValueClasses(sums, rows []Row, by *Sorted) {
	if !simd.Vectorized() || len(by.runs) == 0 {
		addValueClassesPlain(sums, rows, by)
		return
	}
	_, _ = sums[by.classes-1], rows[len(by.order)-1]
	addValueClassesAsm(&sums[0], &rows[0], &by.order[0], &by.runs[0], len(by.runs), simd.Wide())
}

// AddFloatClasses is AddValueClasses for the distances of rows from origin.
func AddFloatClasses(sums []Row, rows []Floats, by *Sorted, origin *Row) {
	if !simd.Vectorized() || len(by.runs) == 0 {
		addFloatClassesPlain(sums, rows, by, origin)
		return
	}
	_, _ = sums[by.classes-1], rows[len(by.order)-1]
	addFloatClassesAsm(&sums[0], &rows[0], &by.order[0], &by.runs[0], len(by.runs), origin, simd.Wide())
}

// Weighing says how the sums of some classes are centred, as by Centre, and their squares weighted.
type Weighing struct {
	Counts, Weights []float64 // by class
	Whole, Fraction *Row
}

// WeighClasses is AddClasses, Centre and WeighSquares in one, without a table of sums. By is not of a pair.
func WeighClasses(sum *Row, rows []Packed, by *Sorted, w Weighing) {
	weighClasses(sum, rows, by, w, weighClassesAsm, addClassesPlain)
}

// WeighValueClasses is WeighClasses for real samples.
func WeighValueClasses(sum *Row, rows []Row, by *Sorted, w Weighing) {
	weighClasses(sum, rows, by, w, weighValueClassesAsm, addValueClassesPlain)
}

// WeighFloatClasses is WeighClasses for float32.
func WeighFloatClasses(sum *Row, rows []Floats, by *Sorted, w Weighing) {
	weighClasses(sum, rows, by, w, weighFloatClassesAsm, addValueClassesPlain)
}

func weighClasses[R any, T int32 | float64](sum *Row, rows []R, by *Sorted, w Weighing,
	asm func(*Row, *R, *uint16, *[3]uint16, int, *float64, *float64, *Row, *Row, bool),
	add func([][Tile]T, []R, *Sorted),
) {
	counts, weights := w.Counts[:by.classes], w.Weights[:by.classes]
	if simd.Vectorized() && len(by.runs) > 0 {
		*sum, _ = Row{}, rows[len(by.order)-1]
		asm(sum, &rows[0], &by.order[0], &by.runs[0], len(by.runs),
			&counts[0], &weights[0], w.Whole, w.Fraction, simd.Wide())
		return
	}
	sums, centred := make([][Tile]T, by.classes), make([]Row, by.classes)
	add(sums, rows, by)
	centrePlain(centred, sums, counts, w.Whole, w.Fraction)
	weighSquaresPlain(sum, centred, weights)
}
