//go:build !amd64 || purego

package analog

import "github.com/leakloop/leakloop/firmware/cortexm"

func (m *Meter) measure(charges []Charge, cycles []cortexm.Cycle) { m.measureGo(charges, cycles) }
func (s *shape) spread(wave []float32, charges []Charge)          { s.spreadGo(wave, charges) }
func interpolate(out, wave []float32, at, step uint64)            { interpolateGo(out, wave, at, step) }
func (g *generator) fill(out []float32)                           { g.fillGo(out) }

func (c *converter) convert(codes []int16, signal, normals []float32) bool {
	return c.convertGo(codes, signal, normals)
}
