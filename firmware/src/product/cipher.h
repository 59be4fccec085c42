/* A cipher hardened by leakloop. Link cipher.o, or assemble the .s files beside it:
 * either is the very code that was measured. Link with --gc-sections, which drops
 * the unprotected original. */
#ifndef CIPHER_H
#define CIPHER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* AES-128, encrypting in place. Both keep the Arm calling convention, so the rest
 * of the product needs no special flags. */
void cipher_set_key(const uint8_t key[16]);
void cipher_encrypt(uint8_t block[16]);

/* THE PRODUCT MUST DEFINE THIS. Return 32 bits that an attacker can neither predict
 * nor make repeat, by a reset for one: the defence is worth no more than they are.
 * The STM32F3 has no hardware generator. Use a cryptographic one, seeded from real
 * entropy, and let it take the same time on every call. */
uint32_t leakloop_random(void);

#ifdef __cplusplus
}
#endif

#endif
