/* SPDX-License-Identifier: MIT */
/*
 * Reductions. Bit d of dims is set to reduce dimension d of the input. An output has the input's
 * shape with those dimensions either all of size 1 or all left out.
 */
#ifndef NPU_OPS_REDUCE_H
#define NPU_OPS_REDUCE_H

#include <npu/program.h>

/* Reduces over dims, in the wider of the two types. An extreme of no elements is an error. */
NPU_API npu_status npu_reduce(npu_stream *stream, npu_reduction reduction, const npu_tensor *output,
                              const npu_tensor *input, uint32_t dims);

/* NPU_REDUCE_MIN or NPU_REDUCE_MAX, with the row-major position within dims of each value. */
NPU_API npu_status npu_reduce_with_indices(npu_stream *stream, npu_reduction reduction,
                                           const npu_tensor *values, const npu_tensor *indices,
                                           const npu_tensor *input, uint32_t dims);

/* Divides the sum of squared deviations by max(0, count - correction). mean is optional. */
NPU_API npu_status npu_variance(npu_stream *stream, const npu_tensor *variance,
                                const npu_tensor *mean, const npu_tensor *input, uint32_t dims,
                                double correction);

#endif
