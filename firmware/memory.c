// SPDX-License-Identifier: MIT
#include "firmware.h"

typedef uint64_t __attribute__((may_alias)) word;

void copy_words(volatile void *to, const volatile void *from, size_t size)
{
    for (size_t i = 0; i < size / sizeof(word); i++)
        ((volatile word *)to)[i] = ((const volatile word *)from)[i];
}

/* The compiler calls this to clear a large struct. */
void *memset(void *to, int byte, size_t size);

__attribute__((used)) void *memset(void *to, int byte, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((volatile uint8_t *)to)[i] = byte;
    return to;
}
