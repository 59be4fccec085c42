/* Ciphers include this for size_t and NULL. There is no C library on the target. */
#include <stddef.h>
