#include "awkward.h"

uint8_t sbox[256];
static volatile unsigned calls = 5; /* cipher.c has one of this name too */

static __attribute__((noinline)) uint8_t helper(uint8_t a)
{
    calls++;
    return (uint8_t)(a & 0x80 ? a << 1 ^ 0x1b : a << 1);
}

uint8_t multiply(uint8_t a, uint8_t b)
{
    uint8_t product = 0;

    for (; b; b >>= 1, a = helper(a))
        if (b & 1)
            product ^= a;
    return product;
}

__attribute__((constructor)) static void make_sbox(void)
{
    uint8_t x = 1, inverse = 1;

    sbox[0] = 0x63;
    do {
        unsigned v = inverse ^ inverse << 1 ^ inverse << 2 ^ inverse << 3 ^ inverse << 4;

        sbox[x] = (uint8_t)(v ^ v >> 8 ^ 0x63);
        x = multiply(x, 3);
        inverse = multiply(inverse, 0xf6);
    } while (x != 1);
}
