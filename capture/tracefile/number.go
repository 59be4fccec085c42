//go:build !(mips || mips64 || ppc64 || s390x)

package tracefile

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/leakloop/leakloop/capture/primitive/aes"
)

// dtype is a type of number, named as NumPy does: kind 'i', 'u' or 'f', and a size in bytes.
// In memory it is always little-endian, as is every host that builds this file.
type dtype struct {
	kind byte
	size int
}

func (d dtype) String() string {
	return fmt.Sprint(map[byte]string{'i': "int", 'u': "uint", 'f': "float"}[d.kind], 8*d.size)
}

// parseDtype is the inverse of String. What is no type's name gives one that is not valid.
func parseDtype(name string) dtype {
	kind := strings.TrimRight(name, decimalDigits)
	bits, _ := strconv.Atoi(name[len(kind):])
	if bits%8 != 0 || kind != "int" && kind != "uint" && kind != "float" {
		return dtype{}
	}
	return dtype{kind[0], bits / 8}
}

func (d dtype) valid() bool {
	wide := d.size == 2 || d.size == 4 || d.size == 8
	return d.kind == 'f' && wide || (d.kind == 'i' || d.kind == 'u') && (wide || d.size == 1)
}

// fitsCodes reports whether every value of the type is an int16.
func (d dtype) fitsCodes() bool { return d.size == 1 || d == dtype{'i', 2} }

type number interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32 | float64
}

// bytesOf returns the memory of s.
func bytesOf[T number | aes.Block](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(*new(T))))
}

// viewAs is the inverse of bytesOf. Raw must be aligned for T.
func viewAs[T number](raw []byte) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(raw))), len(raw)/int(unsafe.Sizeof(*new(T))))
}

// aligned returns n bytes that viewAs can take as any type.
func aligned(n int) []byte { return bytesOf(make([]uint64, (n+7)/8))[:n] }

func cast[To, From number](dst []To, src []From) {
	for i, v := range src {
		dst[i] = To(v)
	}
}

// decode converts raw numbers of type d into dst.
func decode[T number](dst []T, d dtype, raw []byte) {
	if d != (dtype{'f', 2}) {
		caster[T](d)(dst, raw, false)
		return
	}
	for i, bits := range viewAs[uint16](raw) {
		dst[i] = T(halfFloat(bits))
	}
}

// encode converts values into raw numbers of type d, which is not float16.
func encode[T number](raw []byte, d dtype, values []T) { caster[T](d)(values, raw, true) }

// caster returns castRaw for numbers of type d.
func caster[T number](d dtype) func(values []T, raw []byte, toRaw bool) {
	switch d {
	case dtype{'i', 1}:
		return castRaw[int8, T]
	case dtype{'u', 1}:
		return castRaw[uint8, T]
	case dtype{'i', 2}:
		return castRaw[int16, T]
	case dtype{'u', 2}:
		return castRaw[uint16, T]
	case dtype{'i', 4}:
		return castRaw[int32, T]
	case dtype{'u', 4}:
		return castRaw[uint32, T]
	case dtype{'i', 8}:
		return castRaw[int64, T]
	case dtype{'u', 8}:
		return castRaw[uint64, T]
	case dtype{'f', 4}:
		return castRaw[float32, T]
	case dtype{'f', 8}:
		return castRaw[float64, T]
	}
	return func([]T, []byte, bool) {} // d is not valid
}

func castRaw[Raw, T number](values []T, raw []byte, toRaw bool) {
	if toRaw {
		cast(viewAs[Raw](raw), values)
	} else {
		cast(values, viewAs[Raw](raw))
	}
}

// halfFloat returns the value of an IEEE 754 binary16.
func halfFloat(bits uint16) float64 {
	sign, exponent, fraction := 1-2*float64(bits>>15), int(bits>>10&31), float64(bits&1023)
	switch {
	case exponent == 0:
		return sign * math.Ldexp(fraction, -24)
	case exponent < 31:
		return sign * math.Ldexp(1024+fraction, exponent-25)
	case fraction == 0:
		return math.Inf(int(sign))
	}
	return math.NaN()
}

// swapBytes reverses the byte order of each number in raw.
func swapBytes(raw []byte, size int) {
	for one := range slices.Chunk(raw, size) {
		slices.Reverse(one)
	}
}
