#include <string.h>

#include "awkward.h"

static uint8_t keys[176];
static volatile unsigned calls = 7;
static volatile uint64_t wide = 0x0123456789abcdefULL;

static __attribute__((noinline)) void helper(uint8_t *s)
{
    for (int i = 0; i < 16; i++)
        s[i] = sbox[s[i]];
}

static void mix(uint8_t *s)
{
    for (int c = 0; c < 16; c += 4) {
        uint8_t t[4], all = s[c] ^ s[c + 1] ^ s[c + 2] ^ s[c + 3];

        memcpy(t, s + c, 4);
        for (int r = 0; r < 4; r++)
            s[c + r] ^= all ^ multiply(t[r] ^ t[(r + 1) % 4], 2);
    }
}

static void nothing(uint8_t *s)
{
    (void)s;
}

void (*mixers[])(uint8_t *) = {mix, nothing};

void cipher_set_key(const uint8_t key[16])
{
    uint8_t rcon = 1;

    memcpy(keys, key, 16);
    for (int i = 16; i < 176; i++) {
        uint8_t t = i % 16 < 4 ? sbox[keys[i / 4 * 4 - 4 + (i + 1) % 4]] : keys[i - 4];

        if (i % 16 == 0) {
            t ^= rcon;
            rcon = multiply(rcon, 2);
        }
        keys[i] = keys[i - 16] ^ t;
    }
}

void cipher_encrypt(uint8_t block[16])
{
    uint8_t state[16];

    copy_block(state, block);
    add_key(state, keys);
    for (unsigned round = 1; round <= 10; round++) {
        for (volatile unsigned step = 0; step < 6; step++) {
            switch (step) {
            case 0: helper(state); break;
            case 1: shift_rows(state); break;
            case 2: mixers[round == 10](state); break;
            case 3: add_key(state, keys + 16 * round); break;
            case 4: state[0] ^= wide != 0x0123456789abcdefULL; break;
            case 5: calls++; break;
            }
        }
    }
    memmove(block, state, 16 + (calls == 0));
}
