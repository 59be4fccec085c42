package analog

import (
	"math"
	"math/bits"
	"math/rand/v2"
)

// The inner loops of the digitizer, in plain Go. The assembly knows the layout of these types, and
// does the same arithmetic in the same order.

// shape is the waveform of a CPU cycle.
type shape struct {
	taps         [memory]float32 // what is left of a charge, by its age in cycles
	gain, ripple [Phases]float32
}

// spreadGo sets Phases points of wave for each charge from the memory-th on.
func (s *shape) spreadGo(wave []float32, charges []Charge) {
	for cycle := range len(wave) / Phases {
		var level float32
		for age, tap := range s.taps {
			level += float32(tap * float32(charges[cycle+memory-1-age]))
		}
		for phase := range Phases {
			wave[cycle*Phases+phase] = float32(level*s.gain[phase]) + s.ripple[phase]
		}
	}
}

// fractionBits is the precision of a position between the points of a wave.
const fractionBits = 20

// interpolateGo sets out[i] to the wave at position at + i*step.
func interpolateGo(out, wave []float32, at, step uint64) {
	for i := range out {
		pair := wave[at>>fractionBits:][:2]
		out[i] = pair[0] + float32((pair[1]-pair[0])*(float32(at&(1<<fractionBits-1))/(1<<fractionBits)))
		at += step
	}
}

// generator is 32 of Blackman and Vigna's xoshiro128+, side by side. A value is the sum
// of the eight bytes of two draws: close to normal, with an excess kurtosis of -0.15 and an end at 4.9 sigma.
type generator [4][generatorLanes]uint32

const (
	generatorLanes    = 32
	generatorMean     = 8 * 255 / 2
	generatorVariance = 8 * (256*256 - 1) / 12.0
)

func (g *generator) seed(random *rand.PCG) {
	for i := range g {
		for lane := 0; lane < generatorLanes; lane += 2 {
			x := random.Uint64()
			g[i][lane], g[i][lane+1] = uint32(x), uint32(x>>32)
		}
	}
}

func (g *generator) fillGo(out []float32) {
	for i := range out {
		lane, sum := i%generatorLanes, -generatorMean
		a, b, c, d := g[0][lane], g[1][lane], g[2][lane], g[3][lane]
		for range 2 {
			x := a + d
			sum += int(x&255 + x>>8&255 + x>>16&255 + x>>24)
			c, d = c^a, d^b
			a, b, c, d = a^d, b^c, c^b<<9, bits.RotateLeft32(d, 11)
		}
		g[0][lane], g[1][lane], g[2][lane], g[3][lane] = a, b, c, d
		out[i] = float32(sum)
	}
}

// converter is an ADC with the noise at its input, all in its own levels.
type converter struct {
	gain, offset     float32
	lag0, lag2, lag4 float32
	low, high        float32
	shift            uint32 // from a level to a code

	excess [16]uint32 // where the assembly notes clipping
}

// convertGo needs four more normals than codes.
func (c *converter) convertGo(codes []int16, signal, normals []float32) (clipped bool) {
	for i := range codes {
		x := float32(signal[i]*c.gain) + c.offset +
			float32(normals[i+4]*c.lag0) + float32(normals[i+2]*c.lag2) + float32(normals[i]*c.lag4)
		if x < c.low || x > c.high {
			x, clipped = min(max(x, c.low), c.high), true
		}
		codes[i] = int16(math.RoundToEven(float64(x))) << c.shift
	}
	return clipped
}
