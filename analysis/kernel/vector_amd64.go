//go:build !purego

package kernel

// vectorPart returns how many of n float32 values the assembly takes.
func vectorPart(n int) int {
	if !vectorized() {
		return 0
	}
	return n &^ 7
}
