// Package kernel holds the inner loops of the analyses. Each has a plain Go twin,
// which runs where the processor lacks AVX2 and FMA or under the purego build tag.
// The assembly is written by the programs in gen, a module of its own.
package kernel
