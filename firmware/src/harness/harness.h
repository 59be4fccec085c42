/* The harness: everything in an image but the cipher. */
#ifndef HARNESS_H
#define HARNESS_H

#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define GPIOA_BSRR REGISTER(0x48000018)
#define DWT_CYCCNT REGISTER(0xE0001004)

/* board.c */
void board_start(void);
uint8_t board_receive(void);
void board_send(uint8_t byte);

/* simpleserial.c */
void simpleserial_serve(void) __attribute__((noreturn));

/* batch.c */
enum { RANDOM_KEYS = 0x01, FIXED_VS_RANDOM = 0x02, WHOLE_CALL = 0x80 };

/* The data of the batch command, as it lies on the wire. */
struct batch {
    uint32_t seed[2];
    uint32_t first, count;
    uint32_t spacing; /* least CPU cycles from one encryption's start to the next */
    uint32_t fixed[4];
};

void harness_set_key(const uint8_t key[16]);
void harness_encrypt(uint8_t block[16]);
void harness_batch(unsigned scheme, const struct batch *batch, uint32_t digest[4]);

/* call.S: calls cipher_encrypt between a store of the rising edge to *opener and the falling edge. */
void harness_call(void *block, volatile uint32_t *opener);

#endif
