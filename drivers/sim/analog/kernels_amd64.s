//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// SPLAT fills a register with a word, through AX.
#define SPLAT(word, x, y) MOVL $word, AX; VMOVD AX, x; VPBROADCASTD x, y

// The number of ones in each value of a nibble.
DATA ones<>+0(SB)/8, $0x0302020102010100
DATA ones<>+8(SB)/8, $0x0403030203020201
GLOBL ones<>(SB), RODATA|NOPTR, $16

// For A, B, the address and the data, its bit of Driven as it lies in the second word of a Cycle.
DATA paths<>+0(SB)/8, $0x0000020000000100
DATA paths<>+8(SB)/8, $0x0000080000000400
GLOBL paths<>(SB), RODATA|NOPTR, $16

// WEIGH replaces y with words that sum to the weighted count of its ones.
#define WEIGH(y, weights) \
	VPSRLW     $4, y, Y6;  \
	VPAND      Y14, y, y;  \
	VPAND      Y14, Y6, Y6; \
	VPSHUFB    y, Y15, y;  \
	VPSHUFB    Y6, Y15, Y6; \
	VPADDB     Y6, y, y;   \
	VPMADDUBSW weights, y, y

// PATHS leaves in sum what the four paths add to one cycle's charge, spread over 16 words: the
// weights in the lower half and the changes in the upper. The upper half of Y10 has the held
// values, and the lower half of Y8 matches nothing. A path that is not driven is zero in the record.
#define PATHS(offset, sum) \
	VBROADCASTI128 (offset+8)(SI), sum; \
	VPBROADCASTD   (offset+4)(SI), Y4;  \
	VPAND          Y13, Y4, Y4;         \
	VPCMPEQD       Y8, Y4, Y4;          \
	VPAND          Y10, Y4, Y4;         \
	VPXOR          sum, Y4, sum;        \
	VPXOR          sum, Y10, Y10;       \
	WEIGH(sum, Y12)

// PATTERN shifts the charge of one cycle's kind into BX.
#define PATTERN(offset) \
	MOVBLZX (offset+4)(SI), AX; \
	ANDL    $15, AX;            \
	MOVWLZX (R8)(AX*2), AX;     \
	SHLQ    $16, BX;            \
	ORQ     AX, BX

// func measureAVX2(charges []Charge, cycles []cortexm.Cycle, held *uint32, paths, registers *[8]uint32, pattern *[16]Charge)
TEXT ·measureAVX2(SB), NOSPLIT, $0-80
	MOVQ           charges_base+0(FP), DI
	MOVQ           charges_len+8(FP), CX
	MOVQ           cycles_base+24(FP), SI
	MOVQ           held+48(FP), DX
	MOVQ           paths+56(FP), AX
	VMOVDQU        (AX), Y12
	MOVQ           registers+64(FP), AX
	VMOVDQU        (AX), Y11
	MOVQ           pattern+72(FP), R8
	VBROADCASTI128 ones<>(SB), Y15
	SPLAT(0x0F0F0F0F, X14, Y14)
	VBROADCASTI128 paths<>(SB), Y13
	VPBLENDD       $0x0F, Y14, Y13, Y8
	VBROADCASTI128 (DX), Y10

loop:
	PATHS(0, Y0)
	PATHS(32, Y1)
	PATHS(64, Y2)
	PATHS(96, Y3)

	// The four overwritten registers, each as its change and its new value.
	VPBROADCASTQ 24(SI), Y5
	VPBROADCASTQ 56(SI), Y4
	VPBLENDD     $0x0C, Y4, Y5, Y5
	VPBROADCASTQ 88(SI), Y4
	VPBLENDD     $0x30, Y4, Y5, Y5
	VPBROADCASTQ 120(SI), Y4
	VPBLENDD     $0xC0, Y4, Y5, Y5
	VPSRLQ       $32, Y5, Y4
	VPXOR        Y4, Y5, Y5
	WEIGH(Y5, Y11)
	VEXTRACTI128 $1, Y5, X4
	VPHADDW      X4, X5, X5
	VPHADDW      X5, X5, X5

	PATTERN(96)
	PATTERN(64)
	PATTERN(32)
	PATTERN(0)

	// Add up the words of each of Y0 to Y3, into the four lowest of X0.
	VPUNPCKHWD   Y1, Y0, Y4
	VPUNPCKLWD   Y1, Y0, Y0
	VPADDW       Y4, Y0, Y0
	VPUNPCKHWD   Y3, Y2, Y4
	VPUNPCKLWD   Y3, Y2, Y2
	VPADDW       Y4, Y2, Y2
	VPUNPCKHDQ   Y2, Y0, Y4
	VPUNPCKLDQ   Y2, Y0, Y0
	VPADDW       Y4, Y0, Y0
	VEXTRACTI128 $1, Y0, X4
	VPADDW       X4, X0, X0
	VPUNPCKHQDQ  X0, X0, X4
	VPADDW       X4, X0, X0
	VPADDW       X5, X0, X0
	VMOVQ        BX, X4
	VPADDW       X4, X0, X0
	VMOVQ        X0, (DI)
	ADDQ         $128, SI
	ADDQ         $8, DI
	SUBQ         $4, CX
	JNZ          loop

	VEXTRACTI128 $1, Y10, (DX)
	VZEROUPPER
	RET

// TAP adds to Y0 what is left of the charges of an age.
#define TAP(age, tap) \
	VPMOVSXWD (14-2*age)(SI), Y1; \
	VCVTDQ2PS Y1, Y1;             \
	VMULPS    tap, Y1, Y1;        \
	VADDPS    Y1, Y0, Y0

// POINTS makes the waveform of two cycles, one in each half.
#define POINTS(pattern, y) \
	VPERMILPS $pattern, Y0, y; \
	VMULPS    Y6, y, y;        \
	VADDPS    Y7, y, y

// func spreadAVX2(wave []float32, charges []Charge, s *shape)
TEXT ·spreadAVX2(SB), NOSPLIT, $0-56
	MOVQ           wave_base+0(FP), DI
	MOVQ           wave_len+8(FP), CX
	MOVQ           charges_base+24(FP), SI
	MOVQ           s+48(FP), DX
	VBROADCASTF128 shape_gain(DX), Y6
	VBROADCASTF128 shape_ripple(DX), Y7
	VBROADCASTSS   (shape_taps+0)(DX), Y8
	VBROADCASTSS   (shape_taps+4)(DX), Y9
	VBROADCASTSS   (shape_taps+8)(DX), Y10
	VBROADCASTSS   (shape_taps+12)(DX), Y11
	VBROADCASTSS   (shape_taps+16)(DX), Y12
	VBROADCASTSS   (shape_taps+20)(DX), Y13
	VBROADCASTSS   (shape_taps+24)(DX), Y14
	VBROADCASTSS   (shape_taps+28)(DX), Y15

loop:
	VXORPS Y0, Y0, Y0
	TAP(0, Y8)
	TAP(1, Y9)
	TAP(2, Y10)
	TAP(3, Y11)
	TAP(4, Y12)
	TAP(5, Y13)
	TAP(6, Y14)
	TAP(7, Y15)
	POINTS(0x00, Y1)
	POINTS(0x55, Y2)
	POINTS(0xAA, Y3)
	POINTS(0xFF, Y4)
	VINSERTF128 $1, X2, Y1, Y5
	VMOVUPS     Y5, (DI)
	VINSERTF128 $1, X4, Y3, Y5
	VMOVUPS     Y5, 32(DI)
	VPERM2F128  $0x31, Y2, Y1, Y5
	VMOVUPS     Y5, 64(DI)
	VPERM2F128  $0x31, Y4, Y3, Y5
	VMOVUPS     Y5, 96(DI)
	ADDQ        $16, SI
	ADDQ        $128, DI
	SUBQ        $32, CX
	JNZ         loop
	VZEROUPPER
	RET

// PICK sets y to the points at the indices in Y2, among the sixteen from an offset. Y3 tells the upper eight.
#define PICK(offset, y) \
	VPERMPS   offset(SI)(AX*4), Y2, y;       \
	VPERMPS   (offset+32)(SI)(AX*4), Y2, Y6; \
	VBLENDVPS Y3, Y6, y, y

// func interpolateAVX2(out, wave []float32, at, step uint64, offsets *[2][8]uint32)
TEXT ·interpolateAVX2(SB), NOSPLIT, $0-72
	MOVQ    out_base+0(FP), DI
	MOVQ    out_len+8(FP), CX
	MOVQ    wave_base+24(FP), SI
	MOVQ    at+48(FP), BX
	MOVQ    step+56(FP), DX
	SHLQ    $3, DX
	MOVQ    offsets+64(FP), AX
	VMOVDQU (AX), Y15
	VMOVDQU 32(AX), Y14
	SPLAT(0x80000000, X13, Y13)
	VPXOR   Y13, Y15, Y12
	SPLAT(0x33800000, X11, Y11) // 2^-24

loop:
	VMOVD        BX, X0
	VPBROADCASTD X0, Y0
	VPADDD       Y15, Y0, Y0 // the fractions
	VPXOR        Y13, Y0, Y1
	VPCMPGTD     Y1, Y12, Y1 // -1 where one carried
	VPSUBD       Y1, Y14, Y2
	VPSLLD       $28, Y2, Y3
	MOVQ         BX, AX
	SHRQ         $32, AX
	PICK(0, Y4)
	PICK(4, Y5)
	VPSRLD       $8, Y0, Y0
	VCVTDQ2PS    Y0, Y0
	VMULPS       Y11, Y0, Y0
	VSUBPS       Y4, Y5, Y5
	VMULPS       Y0, Y5, Y5
	VADDPS       Y5, Y4, Y4
	VMOVUPS      Y4, (DI)
	ADDQ         DX, BX
	ADDQ         $32, DI
	SUBQ         $8, CX
	JNZ          loop
	VZEROUPPER
	RET

// DRAW steps the generators in Y0 to Y3, and leaves in y the sums of pairs of bytes.
#define DRAW(y) \
	VPADDD     Y3, Y0, y;   \
	VPMADDUBSW Y15, y, y;   \
	VPSLLD     $9, Y1, Y6;  \
	VPXOR      Y0, Y2, Y2;  \
	VPXOR      Y1, Y3, Y3;  \
	VPXOR      Y2, Y1, Y1;  \
	VPXOR      Y3, Y0, Y0;  \
	VPXOR      Y6, Y2, Y2;  \
	VPSLLD     $11, Y3, Y6; \
	VPSRLD     $21, Y3, Y3; \
	VPOR       Y6, Y3, Y3

// func fillAVX2(out []float32, state *generator)
TEXT ·fillAVX2(SB), NOSPLIT, $0-32
	MOVQ    out_base+0(FP), DI
	MOVQ    out_len+8(FP), CX
	MOVQ    state+24(FP), DX
	VMOVDQU (DX), Y0
	VMOVDQU 32(DX), Y1
	VMOVDQU 64(DX), Y2
	VMOVDQU 96(DX), Y3
	SPLAT(0x01010101, X15, Y15)
	SPLAT(0x00010001, X14, Y14)
	SPLAT(const_generatorMean, X13, Y13)

loop:
	DRAW(Y4)
	DRAW(Y5)
	VPADDW    Y5, Y4, Y4
	VPMADDWD  Y14, Y4, Y4
	VPSUBD    Y13, Y4, Y4
	VCVTDQ2PS Y4, Y4
	VMOVUPS   Y4, (DI)
	ADDQ      $32, DI
	SUBQ      $8, CX
	JNZ       loop

	VMOVDQU Y0, (DX)
	VMOVDQU Y1, 32(DX)
	VMOVDQU Y2, 64(DX)
	VMOVDQU Y3, 96(DX)
	VZEROUPPER
	RET

// func convertAVX2(codes []int16, signal, normals []float32, c *converter) (clipped bool)
TEXT ·convertAVX2(SB), NOSPLIT, $0-81
	MOVQ         codes_base+0(FP), DI
	MOVQ         codes_len+8(FP), CX
	MOVQ         signal_base+24(FP), SI
	MOVQ         normals_base+48(FP), BX
	MOVQ         c+72(FP), DX
	VBROADCASTSS converter_gain(DX), Y15
	VBROADCASTSS converter_offset(DX), Y14
	VBROADCASTSS converter_lag0(DX), Y13
	VBROADCASTSS converter_lag2(DX), Y12
	VBROADCASTSS converter_lag4(DX), Y11
	VBROADCASTSS converter_low(DX), Y10
	VBROADCASTSS converter_high(DX), Y9
	VMOVD        converter_shift(DX), X8
	VPXOR        Y7, Y7, Y7 // bits that clamping has changed

loop:
	VMULPS       (SI), Y15, Y0
	VADDPS       Y14, Y0, Y0
	VMULPS       16(BX), Y13, Y1
	VADDPS       Y1, Y0, Y0
	VMULPS       8(BX), Y12, Y1
	VADDPS       Y1, Y0, Y0
	VMULPS       (BX), Y11, Y1
	VADDPS       Y1, Y0, Y0
	VMAXPS       Y10, Y0, Y1
	VMINPS       Y9, Y1, Y1
	VPXOR        Y1, Y0, Y0
	VPOR         Y0, Y7, Y7
	VCVTPS2DQ    Y1, Y1
	VEXTRACTI128 $1, Y1, X2
	VPACKSSDW    X2, X1, X1
	VPSLLW       X8, X1, X1
	VMOVDQU      X1, (DI)
	ADDQ         $32, SI
	ADDQ         $32, BX
	ADDQ         $16, DI
	SUBQ         $8, CX
	JNZ          loop

	VPTEST Y7, Y7
	SETNE  clipped+80(FP)
	VZEROUPPER
	RET
