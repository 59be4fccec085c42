.macro function name
    .global \name
    .type \name, %function
\name:
.endm

.macro xor_word offset, scratch=r3
    ldr r2, [state, #\offset]
    ldr \scratch, [r1, #(\offset)]
    eor r2, r2, \scratch
    str r2, [state, #\offset]
.endm
