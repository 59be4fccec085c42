package attack

import (
	"math/bits"

	"github.com/leakloop/leakloop/analysis/stats"
)

// A table gives a number for each value of a byte: mostly a text byte xor its key byte, or a guess.
type table = [256]float32

func tabulate(f func(x byte) float32) *table {
	var t table
	for x := range t {
		t[x] = f(byte(x))
	}
	return &t
}

func constant(v float32) *table { return tabulate(func(byte) float32 { return v }) }

func byteTable(f func(x byte) byte) *[256]byte {
	var t [256]byte
	for x := range t {
		t[x] = f(byte(x))
	}
	return &t
}

func weight(x byte) float32 { return float32(bits.OnesCount8(x)) }

// nonlinear returns power less all that is linear in the bits of x. What is left cannot
// correlate with the handling of the text itself, whose ghost peaks hide a weak leak.
func nonlinear(power *table) *table {
	var wide [256]float64
	for x, h := range power {
		wide[x] = float64(h)
	}
	spectrum := stats.Walsh(wide)
	spectrum[0] = 0
	for bit := range 8 {
		spectrum[1<<bit] = 0
	}
	rest := stats.Walsh(spectrum)
	return tabulate(func(x byte) float32 { return float32(rest[x] / 256) })
}

// strongest returns the indices of up to n of the largest values above least, the largest first.
func strongest(values []float32, n int, least float32) (top []int) {
	for i, v := range values {
		if !(v > least) || len(top) == n && v <= values[top[n-1]] {
			continue
		}
		if len(top) < n {
			top = append(top, i)
		}
		at := len(top) - 1
		for ; at > 0 && values[top[at-1]] < v; at-- {
			top[at] = top[at-1]
		}
		top[at] = i
	}
	return top
}

// upTo returns 0 to n-1.
func upTo(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}
