/* The part of <string.h> that a cipher needs. There is no C library on the target. */
#ifndef LEAKLOOP_STRING_H
#define LEAKLOOP_STRING_H

#include <stddef.h>

void *memcpy(void *to, const void *from, size_t n);
void *memmove(void *to, const void *from, size_t n);
void *memset(void *to, int value, size_t n);
int memcmp(const void *a, const void *b, size_t n);
size_t strlen(const char *s);

#endif
