/* SPDX-License-Identifier: MIT */
/* The generator, and the loops that shape its words. */
#ifndef NPU_ENGINES_RANDOM_PHILOX_H
#define NPU_ENGINES_RANDOM_PHILOX_H

#include <stddef.h>

#include "common/simd.h"
#include "npu_types.h"

/* Words are made this many at a time, so their buffer needs room for a multiple of it. */
#define NPU_PHILOX_BATCH 32

/* out = clamp(low * (1 - u) + high * u), for u in [0, 1). */
struct npu_uniform {
    double low, high;
    double bottom, top;
};

struct npu_philox_kernels {
    /* The words from 4 * counter on. */
    void (*generate)(uint32_t *words, size_t count, uint64_t seed, uint64_t offset,
                     uint64_t counter);
    /* These take two words for each element if wide, or else one. */
    void (*uniform)(double *out, const uint32_t *words, size_t count, bool wide,
                    const struct npu_uniform *range);
    /* count is even. Gives f64 if wide, or else f32. work has room for 2 * count of them. */
    void (*normal)(void *out, const uint32_t *words, size_t count, bool wide, double mean,
                   double deviation, void *work);
    void (*bernoulli)(uint8_t *out, const uint32_t *words, size_t count, uint64_t threshold);
};

NPU_SIMD_DECLARE(const struct npu_philox_kernels, npu_philox_kernels);

#endif
