/* Runs the cipher, once or in batches. The derivation of inputs and the digest
 * mirror capture.Job.Input and capture.Digest. */
#include <leakloop.h>
#include <string.h>

#include "harness.h"

/* Defined at link time: whether the cipher has trigger marks. */
extern const uint8_t leakloop_marked;

static uint32_t key[4], block[4];
static uint32_t noise[4] = {0x9E3779B9, 0x243F6A88, 0xB7E15162, 0x6A09E667};
static volatile uint32_t unconnected;

static inline uint32_t rotate(uint32_t x, unsigned bits)
{
    return x << bits | x >> (32 - bits);
}

/* xoshiro128** (Blackman and Vigna). The host seeds it, so it is for measurement only. */
uint32_t leakloop_random(void)
{
    uint32_t a = noise[0], b = noise[1], c = noise[2] ^ a, d = noise[3] ^ b;

    noise[0] = a ^ d;
    noise[1] = b ^ c;
    noise[2] = c ^ b << 9;
    noise[3] = rotate(d, 11);
    return rotate(b * 5, 7) * 9;
}

enum lane { PLAINTEXT, KEY, NOISE, COIN, KEY_MASKS };

/* Philox4x32-10 of the counter {index, lane, 0, 0}. */
static void philox(uint32_t out[4], const uint32_t seed[2], uint32_t index, uint32_t lane)
{
    uint32_t a = index, b = lane, c = 0, d = 0, k0 = seed[0], k1 = seed[1];

#pragma GCC unroll 10
    for (unsigned round = 0; round < 10; round++) {
        uint64_t p = (uint64_t)0xD2511F53 * a, q = (uint64_t)0xCD9E8D57 * c;

        a = (uint32_t)(q >> 32) ^ b ^ k0;
        b = (uint32_t)q;
        c = (uint32_t)(p >> 32) ^ d ^ k1;
        d = (uint32_t)p;
        k0 += 0x9E3779B9;
        k1 += 0xBB67AE85;
    }
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = d;
}

/* Either the cipher's marks or the harness's own store reach the pin; both always run. */
static void encrypt(int whole_call)
{
    whole_call |= !leakloop_marked;
    leakloop_trigger_port = whole_call ? &unconnected : &GPIOA_BSRR;
    harness_call(block, whole_call ? &GPIOA_BSRR : &unconnected);
    leakloop_trigger_port = &unconnected;
}

/* A cipher may draw masks for its key. They come from a stream of their own, so
 * that a trace depends on its job and index alone, and not on what ran before. */
static void install_key(void)
{
    static const uint32_t seed[2];
    uint32_t kept[4];

    memcpy(kept, noise, sizeof kept);
    philox(noise, seed, 0, KEY_MASKS);
    cipher_set_key((const uint8_t *)key);
    memcpy(noise, kept, sizeof kept);
}

void harness_set_key(const uint8_t bytes[16])
{
    memcpy(key, bytes, 16);
    install_key();
}

void harness_encrypt(uint8_t bytes[16])
{
    memcpy(block, bytes, 16);
    encrypt(0);
    memcpy(bytes, block, 16);
}

void harness_batch(unsigned scheme, const struct batch *batch, uint32_t digest[4])
{
    uint32_t started = DWT_CYCCNT - batch->spacing;
    static uint32_t drawn[4];

    digest[0] = digest[1] = digest[2] = digest[3] = 0;
    for (uint32_t index = batch->first; index - batch->first != batch->count; index++) {
        if (scheme & RANDOM_KEYS) {
            philox(drawn, batch->seed, index, KEY);
            philox(noise, batch->seed, index, KEY_MASKS);
            cipher_set_key((const uint8_t *)drawn);
        }
        philox(block, batch->seed, index, PLAINTEXT);
        if (scheme & FIXED_VS_RANDOM) {
            /* Both groups run the same instructions. */
            philox(noise, batch->seed, index, COIN);
            uint32_t fixed = -(noise[0] & 1);

            __asm__("" : "+r"(fixed));
            for (unsigned w = 0; w < 4; w++)
                block[w] ^= (block[w] ^ batch->fixed[w]) & fixed;
        }
        /* Last, so that the supply has settled from the plaintext when the trigger rises. */
        philox(noise, batch->seed, index, NOISE);

        while (DWT_CYCCNT - started < batch->spacing) {
        }
        started = DWT_CYCCNT;
        encrypt(scheme & WHOLE_CALL);
        for (unsigned w = 0; w < 4; w++)
            digest[w] = rotate(digest[w], 5) * 0x9E3779B1 + block[w];
    }
    if (scheme & RANDOM_KEYS)
        install_key();
}
