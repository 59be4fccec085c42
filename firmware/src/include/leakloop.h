/* What a cipher and leakloop say to each other. Every mark is optional. */
#ifndef LEAKLOOP_H
#define LEAKLOOP_H

/* The words that raise and lower PA12 when written to GPIOA's BSRR. */
#define LEAKLOOP_TRIGGER_HIGH 0x00001000
#define LEAKLOOP_TRIGGER_LOW 0x10000000

#ifndef __ASSEMBLER__
#include <stdint.h>

/* The cipher defines these two: AES-128, encrypting in place. */
void cipher_set_key(const uint8_t key[16]);
void cipher_encrypt(uint8_t block[16]);

/* The only source of randomness. On the bench the harness supplies it; a product must. */
uint32_t leakloop_random(void);

/* Trigger marks store through this pointer. It points at a spare word of RAM
 * unless the harness aims it at the pin, so the marks cost the same whether or
 * not they are in use, and a product's GPIO is never touched. */
extern volatile uint32_t *leakloop_trigger_port;

#define LEAKLOOP_INLINE static inline __attribute__((always_inline))

LEAKLOOP_INLINE void leakloop_trigger(uint32_t edge)
{
    __asm__ volatile("str %1, [%0]" : : "r"(leakloop_trigger_port), "r"(edge) : "memory");
}

/* The capture window opens here, once in each call of cipher_encrypt. */
#define leakloop_trigger_high() leakloop_trigger(LEAKLOOP_TRIGGER_HIGH)
/* It closes here, or else when cipher_encrypt returns. */
#define leakloop_trigger_low() leakloop_trigger(LEAKLOOP_TRIGGER_LOW)

/* What a marked loop computes. */
enum leakloop_step { LEAKLOOP_ADD_KEY, LEAKLOOP_SUB_BYTES, LEAKLOOP_SHIFT_ROWS, LEAKLOOP_MIX_COLUMNS };

#define LEAKLOOP_STATE(name) uint8_t name[16] __attribute__((aligned(4)))
#define LEAKLOOP_REAL(name) (name)
#define LEAKLOOP_BESIDE(i, j) ((j) % 16u)
#define LEAKLOOP_FOR(i, passes, step, round, ...) \
    do {                                          \
        (void)(round);                            \
        for (unsigned i = 0; i < (passes); i++) { \
            __VA_ARGS__;                          \
        }                                         \
    } while (0)

#endif /* __ASSEMBLER__ */
#endif
