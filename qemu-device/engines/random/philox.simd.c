/* SPDX-License-Identifier: MIT */
#include <immintrin.h>
#include <math.h>

#include "random/philox.h"
#include "vector/kernels.h"

/* Each 64-bit lane works on one counter. Its upper half holds a product's, and is otherwise junk.
 */
typedef uint64_t lanes __attribute__((vector_size(NPU_SIMD_BYTES)));
#define LANES (NPU_SIMD_BYTES / 8)

static inline lanes multiply(lanes a, uint32_t factor)
{
    lanes b = (lanes){0} + factor;

#if NPU_SIMD_BYTES == 64
    return (lanes)_mm512_mul_epu32((__m512i)a, (__m512i)b);
#elif NPU_SIMD_BYTES == 32
    return (lanes)_mm256_mul_epu32((__m256i)a, (__m256i)b);
#else
    return (lanes)_mm_mul_epu32((__m128i)a, (__m128i)b);
#endif
}

static void generate(uint32_t *words, size_t count, uint64_t seed, uint64_t offset,
                     uint64_t counter)
{
    uint64_t *pairs = (uint64_t *)words;
    lanes next;

    for (int i = 0; i < LANES; i++)
        next[i] = counter + i;
    for (size_t done = 0; done < count; done += 4 * LANES, next += LANES) {
        lanes c0 = next, c1 = next >> 32, c2 = (lanes){0} + offset, c3 = c2 >> 32;
        uint64_t k0 = seed, k1 = seed >> 32;

#pragma GCC unroll 10
        for (int round = 0; round < 10; round++, k0 += 0x9e3779b9, k1 += 0xbb67ae85) {
            lanes p0 = multiply(c0, 0xd2511f53), p1 = multiply(c2, 0xcd9e8d57);

            c0 = p1 >> 32 ^ (c1 ^ k0);
            c2 = p0 >> 32 ^ (c3 ^ k1);
            c1 = p1;
            c3 = p0;
        }
        c0 = (c0 & UINT32_MAX) | c1 << 32;
        c2 = (c2 & UINT32_MAX) | c3 << 32;
        for (int i = 0; i < LANES; i++) {
            *pairs++ = c0[i];
            *pairs++ = c2[i];
        }
    }
}

/* In [0, 1). Signed conversions are the ones that every variant has. */
static inline double fraction(const uint32_t *words, size_t i, bool wide)
{
    double high = (int32_t)(words[wide ? 2 * i + 1 : i] ^ 1U << 31) * 0x1p-32 + 0.5;

    return wide ? high + (int32_t)(words[2 * i] >> 11) * 0x1p-53 : high;
}

static inline double stretch(double u, struct npu_uniform range)
{
    double value = range.low * (1 - u) + range.high * u;

    value = value > range.bottom ? value : range.bottom;
    return value < range.top ? value : range.top;
}

static void uniform(double *restrict out, const uint32_t *restrict words, size_t count, bool wide,
                    const struct npu_uniform *range)
{
    for (size_t i = 0; i < count; i++)
        out[i] = stretch(fraction(words, i, wide), *range);
}

/* Box and Muller's transform makes two neighbours from their two fractions. */
#define NORMAL(name, type, lane, wide, root)                                                       \
    static void name(type *restrict out, const uint32_t *restrict words, size_t pairs, type mean,  \
                     type deviation, type *restrict work)                                          \
    {                                                                                              \
        const struct npu_map_kernels *math = &NPU_SIMD_NAME(npu_function_kernels);                 \
        type *radius = work, *sine = work + pairs, *cosine = work + 2 * pairs;                     \
                                                                                                   \
        for (size_t i = 0; i < pairs; i++) {                                                       \
            radius[i] = (type)(1 - fraction(words, 2 * i, wide));                                  \
            sine[i] = (type)(2 * M_PI * fraction(words, 2 * i + 1, wide));                         \
        }                                                                                          \
        math->map[NPU_VOP_LOG][lane](radius, radius, NULL, NULL, pairs);                           \
        math->map[NPU_VOP_COS][lane](cosine, sine, NULL, NULL, pairs);                             \
        math->map[NPU_VOP_SIN][lane](sine, sine, NULL, NULL, pairs);                               \
        for (size_t i = 0; i < pairs; i++) {                                                       \
            type length = root(-2 * radius[i]) * deviation;                                        \
                                                                                                   \
            out[2 * i] = length * cosine[i] + mean;                                                \
            out[2 * i + 1] = length * sine[i] + mean;                                              \
        }                                                                                          \
    }

NORMAL(normal_f32, float, NPU_LANE_F32, false, sqrtf)
NORMAL(normal_f64, double, NPU_LANE_F64, true, sqrt)

static void normal(void *out, const uint32_t *words, size_t count, bool wide, double mean,
                   double deviation, void *work)
{
    if (wide)
        normal_f64(out, words, count / 2, mean, deviation, work);
    else
        normal_f32(out, words, count / 2, (float)mean, (float)deviation, work);
}

static void bernoulli(uint8_t *restrict out, const uint32_t *restrict words, size_t count,
                      uint64_t threshold)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (words[i] < (uint32_t)threshold) | (uint8_t)(threshold >> 32);
}

const struct npu_philox_kernels NPU_SIMD_NAME(npu_philox_kernels) = {generate, uniform, normal,
                                                                     bernoulli};
