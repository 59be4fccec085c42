// Package simd says which vector instructions this processor has, and widens samples with them.
// Slab gives memory for the large tables that they work on.
// Its assembly is written by the generator of package kernel.
//
// GODEBUG=cpu.avx512f=off holds the program to AVX2, and cpu.avx2=off or the purego build tag to plain Go.
package simd

import "golang.org/x/sys/cpu"

//go:generate go run -C ../../analysis/kernel/gen . -out ../../../internal/simd/widen_amd64.s -stubs ../../../internal/simd/widen_amd64.go -pkg simd

// Vectorized reports whether the assembly can run: it takes AVX2 and FMA.
func Vectorized() bool { return assembled && cpu.X86.HasAVX2 && cpu.X86.HasFMA }

// Wide reports whether it can use AVX-512.
func Wide() bool {
	return cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL
}

// Part returns how many of n elements the assembly takes, if lanes of them fill an AVX2 vector.
func Part(n, lanes int) int {
	if !Vectorized() {
		return 0
	}
	return n &^ (lanes - 1)
}

// The conversions below fill dst, and go forwards, so src may lie in the end of dst's memory.

// Int8s sets dst to src.
func Int8s(dst []int16, src []int8) {
	n := Part(len(dst), 16)
	if n > 0 {
		int8sAsm(dst[:n], src[:n], Wide())
	}
	convert(dst[n:], src[n:])
}

// Uint8s sets dst to src.
func Uint8s(dst []int16, src []uint8) {
	n := Part(len(dst), 16)
	if n > 0 {
		uint8sAsm(dst[:n], src[:n], Wide())
	}
	convert(dst[n:], src[n:])
}

// Float32s sets dst to src, and reports whether that is Finite.
func Float32s(dst []float64, src []float32) (finite bool) {
	var seen [8]uint64
	n := Part(len(dst), 4)
	if n > 0 {
		float32sAsm(dst[:n], src[:n], &seen, Wide())
	}
	convert(dst[n:], src[n:])
	return seen == [8]uint64{} && Finite(dst[n:])
}

// Finite reports whether no value is infinite or NaN.
func Finite(values []float64) bool {
	var seen [8]uint64
	n := Part(len(values), 4)
	if n > 0 {
		finiteAsm(values[:n], &seen, Wide())
	}
	for _, v := range values[n:] {
		if v*0 != 0 {
			return false
		}
	}
	return seen == [8]uint64{}
}

func convert[To int16 | float64, From int16 | int8 | uint8 | float32](dst []To, src []From) {
	for i, v := range src[:len(dst)] {
		dst[i] = To(v)
	}
}
