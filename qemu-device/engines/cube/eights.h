/* SPDX-License-Identifier: MIT */
/*
 * Eight floats at a time, for the kernels that convert an operand as they read it. Their speed is
 * that of memory, so AVX-512 uses the same width, and gives the same bits as AVX2.
 */
#ifndef NPU_CUBE_EIGHTS_H
#define NPU_CUBE_EIGHTS_H

#include <immintrin.h>
#include <string.h>

#include "common/convert.h"

typedef float eight __attribute__((vector_size(32), aligned(1), may_alias));
typedef float four __attribute__((vector_size(16), aligned(1), may_alias));
typedef int32_t eight_ints __attribute__((vector_size(32)));
typedef uint32_t eight_words __attribute__((vector_size(32)));

static inline eight eight_of(float value)
{
    return value - (eight){0};
}

static inline eight eight_muladd(eight a, eight b, eight c)
{
#ifdef __FMA__
    return _mm256_fmadd_ps(a, b, c);
#else
    return a * b + c;
#endif
}

/* type is f16, bf16, f32 or i8. */
static inline eight eight_load(unsigned int type, const uint8_t *from)
{
    if (type == NPU_HW_F32)
        return *(const eight *)from;
#ifdef __AVX2__
    if (type == NPU_HW_I8)
        return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i_u *)from)));

    __m128i halves = _mm_loadu_si128((const __m128i_u *)from);

    if (type == NPU_HW_F16)
        return _mm256_cvtph_ps(halves);
    return (eight)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
#else
    float values[8];

    npu_convert(values, NPU_HW_F32, from, type, 8);
    return *(const eight *)values;
#endif
}

/* The signed 4-bit integers in four bytes. */
static inline eight eight_load_nibbles(const uint8_t *from)
{
    uint32_t word;

    memcpy(&word, from, sizeof(word));

    eight_words on_top = (word | (eight_words){0}) << (eight_words){28, 24, 20, 16, 12, 8, 4, 0};

    return __builtin_convertvector((eight_ints)on_top >> 28, eight);
}

/* The sum of each vector's lanes: its upper half is added to its lower, until one lane is left. */
static inline four eight_fold(eight a, eight b, eight c, eight d)
{
    eight ac = __builtin_shufflevector(a, c, 0, 1, 2, 3, 8, 9, 10, 11) +
               __builtin_shufflevector(a, c, 4, 5, 6, 7, 12, 13, 14, 15);
    eight bd = __builtin_shufflevector(b, d, 0, 1, 2, 3, 8, 9, 10, 11) +
               __builtin_shufflevector(b, d, 4, 5, 6, 7, 12, 13, 14, 15);
    eight pairs = __builtin_shufflevector(ac, bd, 0, 1, 8, 9, 4, 5, 12, 13) +
                  __builtin_shufflevector(ac, bd, 2, 3, 10, 11, 6, 7, 14, 15);

    return __builtin_shufflevector(pairs, pairs, 0, 2, 4, 6) +
           __builtin_shufflevector(pairs, pairs, 1, 3, 5, 7);
}

#endif
