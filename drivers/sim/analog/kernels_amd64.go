//go:build !purego

package analog

import (
	"golang.org/x/sys/cpu"

	"github.com/leakloop/leakloop/firmware/cortexm"
)

// Each kernel takes the whole groups that it can, and leaves the rest to its twin.

// whole returns how many of n items the assembly takes, in groups of a size.
func whole(n, group int) int {
	if !cpu.X86.HasAVX2 {
		return 0
	}
	return n - n%group
}

// measureAVX2 knows the eight words of a Cycle: the PC, the kind and the driven paths, A, B,
// the address, the data, and the old and the new register. held points to A.
//
//go:noescape
func measureAVX2(charges []Charge, cycles []cortexm.Cycle, held *uint32, paths, registers *[8]uint32, pattern *[16]Charge)

func everyByte(weights [8]Charge) (words [8]uint32) {
	for i, weight := range weights {
		words[i] = uint32(weight) * 0x01010101
	}
	return words
}

func (m *Meter) measure(charges []Charge, cycles []cortexm.Cycle) {
	n := whole(len(cycles), 4)
	if n > 0 {
		w, c := &m.weight, &m.change
		paths := everyByte([8]Charge{w.a, w.b, w.address, w.data, c.a, c.b, c.address, c.data})
		registers := everyByte([8]Charge{c.register, w.register, c.register, w.register, c.register, w.register, c.register, w.register})
		measureAVX2(charges[:n], cycles, &m.held.A, &paths, &registers, &m.pattern)
	}
	m.measureGo(charges[n:], cycles[n:])
}

//go:noescape
func spreadAVX2(wave []float32, charges []Charge, s *shape)

func (s *shape) spread(wave []float32, charges []Charge) {
	n := whole(len(wave)/Phases, 8)
	if n > 0 {
		spreadAVX2(wave[:n*Phases], charges[:n+memory-1], s)
	}
	s.spreadGo(wave[n*Phases:], charges[n:])
}

//go:noescape
func interpolateAVX2(out, wave []float32, at, step uint64, offsets *[2][8]uint32)

func interpolate(out, wave []float32, at, step uint64) {
	n := whole(len(out), 8)
	if n == 0 || step > 2<<32 { // eight samples must fall within sixteen points
		interpolateGo(out, wave, at, step)
		return
	}
	var offsets [2][8]uint32 // of each lane: the fraction, then the whole part
	for lane := range uint64(8) {
		offsets[0][lane], offsets[1][lane] = uint32(lane*step), uint32(lane*step>>32)
	}
	_ = wave[(at+uint64(n-8)*step)>>32+16]
	interpolateAVX2(out[:n], wave, at, step, &offsets)
	interpolateGo(out[n:], wave, at+uint64(n)*step, step)
}

//go:noescape
func fillAVX2(out []float32, state *generator)

func (g *generator) fill(out []float32) {
	n := whole(len(out), 8)
	if n > 0 {
		fillAVX2(out[:n], g)
	}
	g.fillGo(out[n:])
}

//go:noescape
func convertAVX2(codes []int16, signal, normals []float32, c *converter) (clipped bool)

func (c *converter) convert(codes []int16, signal, normals []float32) bool {
	n := whole(len(codes), 8)
	clipped := n > 0 && convertAVX2(codes[:n], signal[:n], normals[:n+4], c)
	return c.convertGo(codes[n:], signal[n:], normals[n:]) || clipped
}
