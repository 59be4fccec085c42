//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

// vectorized reports whether this processor can run the assembly.
func vectorized() bool { return cpu.X86.HasAVX2 && cpu.X86.HasFMA }
