/* A product that knows nothing of leakloop but cipher.h. */
#include <stddef.h>

#include "cipher.h"

uint8_t block[16] = "a block of text.";
static uint32_t state = 1;

uint32_t leakloop_random(void)
{
    return state = state * 2891336453u + 1;
}

void *memcpy(void *to, const void *from, size_t n)
{
    while (n--)
        ((volatile char *)to)[n] = ((const char *)from)[n];
    return to;
}

/* The loop keeps values in every callee-saved register across the call. */
uint32_t run(void)
{
    uint32_t sum = 0;

    cipher_set_key((const uint8_t *)"sixteen byte key");
    for (int i = 0; i < 20; i++) {
        register uint32_t a __asm__("r8") = 1, b __asm__("r9") = 2, c __asm__("r10") = 3, d __asm__("r11") = 4;

        __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
        cipher_encrypt(block);
        __asm__ volatile("" : "+r"(a), "+r"(b), "+r"(c), "+r"(d));
        sum += a + b + c + d;
    }
    return sum;
}

__attribute__((section(".vectors"), used)) static void *const vectors[] = {(void *)0x2000A000, (void *)run};
