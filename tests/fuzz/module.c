// SPDX-License-Identifier: MIT
/*
 * Mutates modules. Blind changes would leave few of them valid, so most changes put one word of a
 * text in the place of another, or alter single bytes of an image. Texts also turn into images.
 */
#include <ctype.h>
#include <stdlib.h>

#include <npu/module.h>

#include "fuzz.h"
#include "npu_bytecode.h"

bool fuzz_is_image(const uint8_t *data, size_t size)
{
    return take(&(struct input){data, size}, 4) == NPU_BC_MAGIC;
}

struct word {
    size_t start, length;
};

static bool is_in_word(uint8_t c)
{
    return isalnum(c) || c == '%' || c == '_' || c == '.' || c == '-';
}

static struct word word_at(const uint8_t *data, size_t size, size_t start)
{
    size_t end = start;

    while (start && is_in_word(data[start - 1]))
        start--;
    while (end < size && is_in_word(data[end]))
        end++;
    return (struct word){start, end - start};
}

static size_t replace_word(uint8_t *data, size_t size, size_t max_size, unsigned int *seed)
{
    static const char *const numbers[] = {"0",
                                          "1",
                                          "2",
                                          "3",
                                          "-1",
                                          "7",
                                          "64",
                                          "513",
                                          "2147483647",
                                          "-2147483648",
                                          "0x7fffffffffffffff"};
    struct word old = word_at(data, size, rand_r(seed) % size), other = {0};
    char new[32] = "";

    for (int tries = 0; tries < 20 && (!other.length || data[other.start] != data[old.start]);
         tries++)
        other = word_at(data, size, rand_r(seed) % size);
    memcpy(new, data + other.start, other.length < sizeof(new) ? other.length : 0);

    const char *text = isdigit(data[old.start])
                           ? numbers[rand_r(seed) % (sizeof(numbers) / sizeof(*numbers))]
                       : old.start > 2 && data[old.start - 2] == '='
                           ? npu_bc_operation(rand_r(seed) % NPU_BC_OPCODE_COUNT)->name
                           : new;
    size_t length = strlen(text), end = old.start + old.length;

    if (size - old.length + length > max_size)
        return size;
    memmove(data + old.start + length, data + end, size - end);
    for (size_t i = 0; i < length; i++)
        data[old.start + i] = text[i];
    return size - old.length + length;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned int seed)
{
    int choice = rand_r(&seed) % 16;
    size_t image_size;
    void *image;

    if (!size || choice < 2)
        return LLVMFuzzerMutate(data, size, max_size);
    if (!fuzz_is_image(data, size)) {
        if (choice > 4 || npu_module_assemble((const char *)data, size, &image, &image_size))
            return replace_word(data, size, max_size, &seed);
        if (image_size <= max_size)
            memcpy(data, image, size = image_size);
        free(image);
    }

    uint8_t *byte = &data[rand_r(&seed) % size & (choice % 2 ? ~1UL : ~0UL)];

    *byte =
        choice % 4 < 2 ? *byte + rand_r(&seed) % 5 - 2 : rand_r(&seed) & (choice > 8 ? 0xc0 : 0xff);
    return size;
}
