/* void harness_call(void *block, volatile uint32_t *opener)
 *
 * The cipher saves and overwrites whatever the registers hold, inside the window.
 * Clearing them first keeps the harness's keys, plaintexts and coins out of the traces. */
#include <leakloop.h>

    .syntax unified
    .thumb
    .section .text.harness_call, "ax", %progbits
    .p2align 3
    .global harness_call, harness_calls, harness_returned
    .type harness_call, %function
harness_call:
    push {r3-r11, lr}
    .irp register, r3, r6, r7, r8, r9, r10, r11, r12
    mov \register, #0
    .endr
    ldr r4, =0x48000018 /* GPIOA BSRR */
    mov r5, #LEAKLOOP_TRIGGER_LOW
    mov r2, #LEAKLOOP_TRIGGER_HIGH
    str r2, [r1]
harness_calls:
    bl cipher_encrypt
harness_returned:
    str r5, [r4]
    pop {r3-r11, pc}
    .size harness_call, . - harness_call
