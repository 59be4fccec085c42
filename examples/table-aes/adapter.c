/* All that leakloop needs. There are no marks, so the window is the whole call. */
#include "rijndael.h"

static rijndael_ctx context;

void cipher_set_key(const uint8_t key[16])
{
    rijndael_setup(&context, key, 128);
}

void cipher_encrypt(uint8_t block[16])
{
    rijndael_encrypt(&context, block, block);
}
