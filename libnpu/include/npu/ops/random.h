/* SPDX-License-Identifier: MIT */
/*
 * Random numbers, from Philox 4x32-10. An element's value depends only on the seed, the offset, the
 * output's type and the element's row-major position: never on strides, threads or the device.
 */
#ifndef NPU_OPS_RANDOM_H
#define NPU_OPS_RANDOM_H

#include <npu/tensor.h>

/*
 * Each offset selects a sequence of its own, long enough for any tensor. A call that succeeds adds
 * NPU_RANDOM_STEP to it, so a generator that threads share needs their lock.
 */
typedef struct npu_generator {
    uint64_t seed;
    uint64_t offset;
    /*
     * Usually NULL. Otherwise device memory that holds a seed and an offset, which are added to
     * those above when the work runs: that gives each replay of a graph new numbers.
     */
    const uint64_t *device_state;
} npu_generator;

#define NPU_RANDOM_STEP 4

/* Floats in [low, high), after rounding to the output's type too. */
NPU_API npu_status npu_random_uniform(npu_stream *stream, const npu_tensor *output,
                                      npu_generator *generator, double low, double high);

/* Normally distributed floats. stddev is 0 or more. */
NPU_API npu_status npu_random_normal(npu_stream *stream, const npu_tensor *output,
                                     npu_generator *generator, double mean, double stddev);

#define NPU_RANDOM_PART_STEP 256

/*
 * Part of a draw that is too large to hold. The output gets the elements, from the row-major
 * position first on, that the two functions above would write to a larger one. first is a multiple
 * of NPU_RANDOM_PART_STEP below 2^40, or the call fails with NPU_ERROR_INVALID_ARGUMENT. The
 * generator is not changed: add NPU_RANDOM_STEP to its offset after the last part.
 */
NPU_API npu_status npu_random_uniform_part(npu_stream *stream, const npu_tensor *output,
                                           const npu_generator *generator, uint64_t first,
                                           double low, double high);
NPU_API npu_status npu_random_normal_part(npu_stream *stream, const npu_tensor *output,
                                          const npu_generator *generator, uint64_t first,
                                          double mean, double stddev);

/* Integers from low to high, both included, converted to the output's type. */
NPU_API npu_status npu_random_integer(npu_stream *stream, const npu_tensor *output,
                                      npu_generator *generator, int64_t low, int64_t high);

/* 1 with the given probability, or else 0, in any type. */
NPU_API npu_status npu_random_bernoulli(npu_stream *stream, const npu_tensor *output,
                                        npu_generator *generator, double probability);

/*
 * Fills a u8 tensor with bits, low bit first, that are 0 with probability drop. Bit i equals
 * element i of npu_random_bernoulli() with probability 1 - drop.
 */
NPU_API npu_status npu_dropout_mask(npu_stream *stream, const npu_tensor *mask,
                                    npu_generator *generator, double drop);

/*
 * input / (1 - drop) where the mask keeps the element, or else 0; on a gradient, it is its own
 * backward. mask is bool of input's shape, or u8 bits in one dense dimension.
 */
NPU_API npu_status npu_dropout_apply(npu_stream *stream, const npu_tensor *output,
                                     const npu_tensor *input, const npu_tensor *mask, double drop);

#endif
