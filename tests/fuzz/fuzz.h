/* SPDX-License-Identifier: MIT */
#ifndef NPU_TESTS_FUZZ_H
#define NPU_TESTS_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned int seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

struct input {
    const uint8_t *data;
    size_t size;
};

/* The next 1 to 8 bytes as a number; zeros once the input has run out. */
static inline uint64_t take(struct input *input, size_t bytes)
{
    uint64_t value = 0;

    bytes = bytes < input->size ? bytes : input->size;
    memcpy(&value, input->data, bytes);
    input->data += bytes;
    input->size -= bytes;
    return value;
}

/* Runs the input as a packet of the given engine, or of any with -1. */
void fuzz_job(const uint8_t *data, size_t size, int engine);

/* Whether a module is an image, and not text. */
bool fuzz_is_image(const uint8_t *data, size_t size);

#endif
