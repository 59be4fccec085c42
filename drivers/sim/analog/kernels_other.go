//go:build !amd64 || purego

package analog

import "github.com/leakloop/leakloop/firmware/cortexm"

func widest() int { return 0 }

func (p *pass) weigh(_ int, charges []Charge, cycles, others []cortexm.Cycle) {
	p.weighGo(charges, cycles, others)
}

func (t *tile) total(_ int, charges *[tileRows * turns]Charge, table []uint32, w *nibbles, n int) {
	t.totalGo(charges, table, w, n)
}

func transpose[T uint32 | Charge](_ int, dst []T, dstStride int, src []T, srcStride, rows, columns int) {
	transposeGo(dst, dstStride, src, srcStride, rows, columns)
}

func (s *shape) spread(_ int, wave []float32, charges []Charge) { s.spreadGo(wave, charges) }
func interpolate(_ int, out, wave []float32, at, step uint64)   { interpolateGo(out, wave, at, step) }
func (g *generator) fill(_ int, out []float32)                  { g.fillGo(out) }

func (c *converter) convert(_ int, codes []int16, signal, normals []float32) bool {
	return c.convertGo(codes, signal, normals)
}
