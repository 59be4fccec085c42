/* An AES made of everything that is hard to stretch or to copy. */
#include <stdint.h>

extern uint8_t sbox[256];
uint8_t multiply(uint8_t a, uint8_t b);
void add_key(uint8_t *state, const uint8_t *key);
void shift_rows(uint8_t *state);
void shift_row(uint8_t *row, unsigned places);
void copy_block(uint8_t *to, const uint8_t *from);
