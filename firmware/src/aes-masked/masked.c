/* AES-128 with first-order Boolean masking, by table recomputation.
 * Each call draws six mask bytes: one masks every input of the S-box,
 * one every output, and four the rows of a column in MixColumns.
 *
 * A column is a word, row 0 in its low byte, and bytes that share a word never
 * share a mask. So every value, byte or word, is independent of the key. Values
 * do share masks with each other, so the compiled code leaks wherever one
 * follows another in a register, an operand latch or the bus.
 *
 * cipher_set_key expands the key unmasked, and keeps it as two shares. */
#include <leakloop.h>
#include <string.h>

static const uint8_t sbox[256] = {
    0x63, 0x7c, 0x77, 0x7b, 0xf2, 0x6b, 0x6f, 0xc5, 0x30, 0x01, 0x67, 0x2b, 0xfe, 0xd7, 0xab, 0x76,
    0xca, 0x82, 0xc9, 0x7d, 0xfa, 0x59, 0x47, 0xf0, 0xad, 0xd4, 0xa2, 0xaf, 0x9c, 0xa4, 0x72, 0xc0,
    0xb7, 0xfd, 0x93, 0x26, 0x36, 0x3f, 0xf7, 0xcc, 0x34, 0xa5, 0xe5, 0xf1, 0x71, 0xd8, 0x31, 0x15,
    0x04, 0xc7, 0x23, 0xc3, 0x18, 0x96, 0x05, 0x9a, 0x07, 0x12, 0x80, 0xe2, 0xeb, 0x27, 0xb2, 0x75,
    0x09, 0x83, 0x2c, 0x1a, 0x1b, 0x6e, 0x5a, 0xa0, 0x52, 0x3b, 0xd6, 0xb3, 0x29, 0xe3, 0x2f, 0x84,
    0x53, 0xd1, 0x00, 0xed, 0x20, 0xfc, 0xb1, 0x5b, 0x6a, 0xcb, 0xbe, 0x39, 0x4a, 0x4c, 0x58, 0xcf,
    0xd0, 0xef, 0xaa, 0xfb, 0x43, 0x4d, 0x33, 0x85, 0x45, 0xf9, 0x02, 0x7f, 0x50, 0x3c, 0x9f, 0xa8,
    0x51, 0xa3, 0x40, 0x8f, 0x92, 0x9d, 0x38, 0xf5, 0xbc, 0xb6, 0xda, 0x21, 0x10, 0xff, 0xf3, 0xd2,
    0xcd, 0x0c, 0x13, 0xec, 0x5f, 0x97, 0x44, 0x17, 0xc4, 0xa7, 0x7e, 0x3d, 0x64, 0x5d, 0x19, 0x73,
    0x60, 0x81, 0x4f, 0xdc, 0x22, 0x2a, 0x90, 0x88, 0x46, 0xee, 0xb8, 0x14, 0xde, 0x5e, 0x0b, 0xdb,
    0xe0, 0x32, 0x3a, 0x0a, 0x49, 0x06, 0x24, 0x5c, 0xc2, 0xd3, 0xac, 0x62, 0x91, 0x95, 0xe4, 0x79,
    0xe7, 0xc8, 0x37, 0x6d, 0x8d, 0xd5, 0x4e, 0xa9, 0x6c, 0x56, 0xf4, 0xea, 0x65, 0x7a, 0xae, 0x08,
    0xba, 0x78, 0x25, 0x2e, 0x1c, 0xa6, 0xb4, 0xc6, 0xe8, 0xdd, 0x74, 0x1f, 0x4b, 0xbd, 0x8b, 0x8a,
    0x70, 0x3e, 0xb5, 0x66, 0x48, 0x03, 0xf6, 0x0e, 0x61, 0x35, 0x57, 0xb9, 0x86, 0xc1, 0x1d, 0x9e,
    0xe1, 0xf8, 0x98, 0x11, 0x69, 0xd9, 0x8e, 0x94, 0x9b, 0x1e, 0x87, 0xe9, 0xce, 0x55, 0x28, 0xdf,
    0x8c, 0xa1, 0x89, 0x0d, 0xbf, 0xe6, 0x42, 0x68, 0x41, 0x99, 0x2d, 0x0f, 0xb0, 0x54, 0xbb, 0x16,
};

union table {
    uint8_t bytes[256];
    uint32_t words[64];
};

struct masks {
    uint32_t substituted; /* a column's mask after the S-boxes: one byte for each row */
    uint32_t mixed;       /* and after MixColumns */
    uint32_t from_sbox;   /* changes four outputs of the S-box to the mask substituted */
    uint8_t to_sbox[4];   /* changes row r from the mask mixed to that of the S-box's input */
};

/* swapped[j].bytes[x] is sbox[x ^ j], which lets tables be masked a word at a time. */
static union table swapped[4];
/* masked.bytes[x ^ in] is sbox[x] ^ out. */
static union table masked;
/* A word of the expanded key is the exclusive or of its two shares. */
static struct key_word {
    uint32_t first, second;
} key_words[44];

#define STEP static __attribute__((noipa)) void

/* Hides x from the optimizer, which would otherwise regroup exclusive ors and cancel masks. */
LEAKLOOP_INLINE uint32_t opaque(uint32_t x)
{
    __asm__ volatile("" : "+r"(x));
    return x;
}

LEAKLOOP_INLINE uint32_t rotate_right(uint32_t x, unsigned bits)
{
    return x >> bits | x << (32 - bits);
}

/* MixColumns is linear, so it takes a masked column to a masked column. */
LEAKLOOP_INLINE uint32_t mix(uint32_t column)
{
    uint32_t next = rotate_right(column, 8), pairs = column ^ next, carries = pairs & 0x80808080;

    return (pairs ^ carries) << 1 ^ (carries >> 7) * opaque(0x1b) ^ next ^ rotate_right(pairs, 16);
}

void cipher_set_key(const uint8_t key[16])
{
    uint32_t words[4], word, rcon = 1;

    if (swapped[0].bytes[0] == 0)
        for (unsigned i = 0; i < 4 * 256; i++)
            swapped[i / 256].bytes[i % 256] = sbox[i % 256 ^ i / 256];
    memcpy(words, key, 16);
    for (unsigned i = 0; i < 44; i++) {
        if (i >= 4) {
            word = words[(i - 1) % 4];
            if (i % 4 == 0) {
                word = (sbox[word >> 8 & 255] ^ rcon) | sbox[word >> 16 & 255] << 8 | sbox[word >> 24] << 16 | (uint32_t)sbox[word & 255] << 24;
                rcon = rcon << 1 ^ (rcon >> 7) * 0x11b;
            }
            words[i % 4] ^= word;
        }
        key_words[i].first = leakloop_random();
        key_words[i].second = words[i % 4] ^ key_words[i].first;
    }
}

STEP mask_table(uint8_t in, uint8_t out)
{
    const uint32_t *from = swapped[in % 4].words;
    uint32_t shift = opaque(in / 4), outs = out * 0x01010101u;

#pragma GCC unroll 64
    for (unsigned i = 0; i < 64; i++)
        masked.words[i] = from[i ^ shift] ^ outs;
}

STEP draw_masks(struct masks *masks, uint8_t in, uint8_t out)
{
    masks->substituted = leakloop_random();
    masks->mixed = mix(masks->substituted);
    masks->from_sbox = masks->substituted ^ out * 0x01010101u;
    for (unsigned r = 0; r < 4; r++)
        masks->to_sbox[r] = (uint8_t)(masks->mixed >> 8 * r) ^ in;
}

/* The caller loads the first share early, so that the two do not follow each other on the bus. */
LEAKLOOP_INLINE uint32_t add_key(uint32_t column, uint32_t first, const struct key_word *key)
{
    return opaque(opaque(column ^ first) ^ key->second);
}

/* SubBytes and ShiftRows for the column that starts at byte top. */
LEAKLOOP_INLINE uint32_t substitute(const uint8_t *from, unsigned top, const struct masks *masks)
{
    const uint8_t *table = masked.bytes;
    uint32_t column = masks->from_sbox;

    __asm__("" : "+r"(table));
#pragma GCC unroll 4
    for (unsigned r = 0; r < 4; r++)
        column = opaque(column ^ (uint32_t)table[from[(top + 5 * r) % 16]] << 8 * r);
    return column;
}

/* Stores a column as the next inputs of the S-box. They have one mask, so the compiler must not merge them into a word. */
LEAKLOOP_INLINE void store(volatile uint8_t *to, uint32_t column, const struct masks *masks)
{
#pragma GCC unroll 4
    for (unsigned r = 0; r < 4; r++)
        to[r] = (uint8_t)(column >> 8 * r ^ masks->to_sbox[r]);
}

STEP first_key(uint8_t *restrict to, const uint8_t *block, const struct masks *masks)
{
    for (unsigned c = 0; c < 4; c++) {
        uint32_t first = opaque(key_words[c].first), column;

        memcpy(&column, block + 4 * c, 4);
        store(to + 4 * c, add_key(opaque(column ^ masks->mixed), first, &key_words[c]), masks);
    }
}

STEP middle_round(uint8_t *restrict to, const uint8_t *from, const struct key_word *key, const struct masks *masks)
{
#pragma GCC unroll 4
    for (unsigned c = 0; c < 4; c++) {
        uint32_t first = opaque(key[c].first);

        store(to + 4 * c, add_key(opaque(mix(substitute(from, 4 * c, masks))), first, &key[c]), masks);
    }
}

STEP last_round(uint32_t *restrict to, const uint8_t *from, const struct key_word *key, const struct masks *masks)
{
#pragma GCC unroll 4
    for (unsigned c = 0; c < 4; c++) {
        uint32_t first = opaque(key[c].first);

        to[c] = add_key(substitute(from, 4 * c, masks), first, &key[c]);
    }
}

STEP unmask(uint8_t *block, const uint32_t *from, uint32_t mask)
{
    for (unsigned c = 0; c < 4; c++) {
        uint32_t column = from[c] ^ mask;

        memcpy(block + 4 * c, &column, 4);
    }
}

void cipher_encrypt(uint8_t block[16])
{
    uint32_t random = leakloop_random(), columns[4];
    uint8_t in = (uint8_t)random, out = (uint8_t)(random >> 8), even[16], odd[16];
    struct masks masks;

    mask_table(in, out);
    leakloop_trigger_high();
    draw_masks(&masks, in, out);
    first_key(even, block, &masks);
    middle_round(odd, even, &key_words[4], &masks);
    leakloop_trigger_low();
    for (const struct key_word *key = &key_words[8]; key != &key_words[40]; key += 8) {
        middle_round(even, odd, key, &masks);
        middle_round(odd, even, key + 4, &masks);
    }
    last_round(columns, odd, &key_words[40], &masks);
    unmask(block, columns, masks.substituted);
}
