package cortexm

import "math/bits"

// computeDSP runs the saturating, packed and fractional instructions. b is already shifted.
func (c *core) computeDSP(in *inst, a, b uint32) uint32 {
	switch in.op {
	case opSaturate:
		return c.saturate(word(b), in.size, in.is(signed))
	case opSaturateHalves:
		return halves(c.saturate(half(b, 0), in.size, in.is(signed)), c.saturate(half(b, 1), in.size, in.is(signed)))
	case opPack:
		if in.shift == lsl {
			return halves(a, b>>16)
		}
		return halves(b, a>>16)
	case opSelect:
		var mask uint32
		for lane := range 4 {
			mask |= c.ge >> lane & 1 * 0xFF << (8 * lane)
		}
		return a&mask | b&^mask
	case opSaturatingAdd:
		if in.variant&1 != 0 {
			a = c.saturate(2*word(a), 32, true)
		}
		if in.variant&2 != 0 {
			return c.saturate(word(b)-word(a), 32, true)
		}
		return c.saturate(word(b)+word(a), 32, true)
	case opParallel:
		return c.parallel(in, a, b)
	}
	return c.multiplyShort(in.variant, a, b, c.r[in.ra])
}

func word(x uint32) int64 { return int64(int32(x)) }

// half returns the bottom (0) or top (1) halfword, signed.
func half(x uint32, which uint8) int64 { return int64(int16(x >> (which & 1 * 16))) }

func clamp(x int64, width uint8, isSigned bool) int64 {
	if isSigned {
		return min(max(x, -1<<(width-1)), 1<<(width-1)-1)
	}
	return min(max(x, 0), 1<<width-1)
}

func (c *core) saturate(x int64, width uint8, isSigned bool) uint32 {
	clamped := clamp(x, width, isSigned)
	c.saturated = c.saturated || clamped != x
	return uint32(clamped)
}

func (c *core) parallel(in *inst, a, b uint32) (result uint32) {
	const wrapping, saturating, halving = 0, 1, 2
	operation, overflow, isSigned := in.variant>>4, in.variant&3, in.is(signed)
	// ADD8, ADD16, ASX, -, SUB8, SUB16, SAX: one bit for each lane that subtracts.
	subtracts := [...]uint32{0, 0, 1, 0, 15, 3, 2}[operation]
	width := uint8(16)
	switch operation & 3 {
	case 0:
		width = 8
	case 2:
		b = bits.RotateLeft32(b, 16)
	}
	var ge uint32
	for at := uint8(0); at < 32; at += width {
		x, y := word(extend(a>>at, width, isSigned)), word(extend(b>>at, width, isSigned))
		subtract := bit(subtracts, uint(at/width))
		if subtract {
			y = -y
		}
		sum := x + y
		if sum >= int64(flag(!isSigned && !subtract))<<width {
			ge |= (1<<(width/8) - 1) << (at / 8)
		}
		switch overflow {
		case saturating:
			sum = clamp(sum, width, isSigned)
		case halving:
			sum >>= 1
		}
		result |= extend(uint32(sum), width, false) << at
	}
	if overflow == wrapping {
		c.ge = ge
	}
	return result
}

// dualProduct is the sum or difference of the products of the halfwords, with those of b swapped if exchange is odd.
func dualProduct(a, b uint32, exchange uint8, subtract bool) int64 {
	low, high := half(a, 0)*half(b, exchange), half(a, 1)*half(b, exchange^1)
	if subtract {
		return low - high
	}
	return low + high
}

func (c *core) multiplyShort(variant uint8, a, b, addend uint32) uint32 {
	var sum int64
	switch variant >> 4 {
	case 1: // SMLAxy
		sum = half(a, variant>>1)*half(b, variant) + word(addend)
	case 2, 4: // SMLAD, SMLSD
		sum = dualProduct(a, b, variant, variant>>4 == 4) + word(addend)
	case 3: // SMLAWy
		sum = word(a)*half(b, variant)>>16 + word(addend)
	case 5: // SMMLA
		return uint32((word(addend)<<32 + word(a)*word(b) + int64(variant&1)<<31) >> 32)
	case 6: // SMMLS
		return uint32((word(addend)<<32 - word(a)*word(b) + int64(variant&1)<<31) >> 32)
	default: // USADA8
		for at := 0; at < 32; at += 8 {
			x, y := a>>at&0xFF, b>>at&0xFF
			addend += max(x, y) - min(x, y)
		}
		return addend
	}
	c.saturated = c.saturated || sum != word(uint32(sum))
	return uint32(sum)
}

func (c *core) multiplyLong(in *inst, a, b uint32) uint64 {
	var sum uint64
	if in.is(accumulate) {
		sum = uint64(c.r[in.ra])<<32 | uint64(c.r[in.rd])
	}
	switch in.variant {
	case 0x80, 0xC0: // SMULL, SMLAL
		return sum + uint64(word(a)*word(b))
	case 0xA0, 0xE0: // UMULL, UMLAL
		return sum + uint64(a)*uint64(b)
	case 0xE6: // UMAAL
		return uint64(c.r[in.ra]) + uint64(c.r[in.rd]) + uint64(a)*uint64(b)
	case 0xCC, 0xCD, 0xDC, 0xDD: // SMLALD, SMLSLD
		return sum + uint64(dualProduct(a, b, in.variant, in.variant >= 0xDC))
	}
	return sum + uint64(half(a, in.variant>>1)*half(b, in.variant)) // SMLALxy
}
