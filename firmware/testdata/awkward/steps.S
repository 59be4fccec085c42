#define BLOCK_BYTES 16
    .syntax unified
    .thumb
    .text
    .include "macros.inc"
state .req r0

function add_key
    .set at, 0
    .rept BLOCK_BYTES / 4
    .if at & 4
    xor_word at, scratch=ip
    .else
    xor_word at
    .endif
    .set at, at + 4
    .endr
    bx lr

function shift_rows
    push {r4-r6, lr}; mov r4, state
    movs r5, #0
1:  adr r1, places          @ a table outside the function
    ldrb r1, [r1, r5]
    adds r0, r4, r5
    bl shift_row
    adds r5, #1
    ldr r6, =0x12340004
    uxth r6, r6
    cmp r5, r6
    bne.n 1b
    pop {r4-r6, pc}
    .size shift_rows, . - shift_rows
    .ltorg
    .p2align 2
places:
    .incbin "places.bin"

function shift_row
    cbz r1, done
    cmp r1, #0
    itet ne
    ldrne r2, one           // in a block, and far once it is stretched
    moveq r2, #0
    subne r1, r1, r2
    ldrb r2, [r0]
    .irp to, 0, 4, 8
    ldrb r3, [r0, #\to + 4]
    strb r3, [r0, #\to]
    .endr
    strb r2, [r0, #12]
    b shift_row
done:
    bx lr
    .p2align 2
one:
    .word 1
    .size shift_row, . - shift_row

function copy_block
    push {r4-r11}
    ldm r1, {r4-r7}
    stm r0, {r4-r7}
    pop {r4-r11}
    bx lr
