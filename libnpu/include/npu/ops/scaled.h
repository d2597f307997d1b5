/* SPDX-License-Identifier: MIT */
/* Products of matrices that come with scales, as those of 8-bit floats do. */
#ifndef NPU_OPS_SCALED_H
#define NPU_OPS_SCALED_H

#include <npu/tensor.h>

/*
 * A matrix whose elements are its values times their blocks' scales. A block size of 0 takes in the
 * whole dimension, and the last block along a dimension may be short. So 0 by 0 has one scale,
 * and 1 by 0 has one for each row.
 *
 * scales broadcasts to the number of blocks each way. It is floating-point, or else u8: then each e
 * stands for 2^(e - 127), and 255 for NaN, as in the MX formats.
 */
typedef struct npu_scaled_matrix {
    size_t struct_size;
    const npu_tensor *values; /* of any type */
    const npu_tensor *scales;
    int64_t block_rows;
    int64_t block_columns;
} npu_scaled_matrix;
#define NPU_SCALED_MATRIX_INIT NPU_STRUCT_INIT(npu_scaled_matrix)

/*
 * output = (a x b + bias) / output_scale, computed in f32, for a [M, K], b [K, N] and output [M,
 * N]. bias and output_scale are optional, and broadcast to output. All three are floating-point. It
 * takes temporary memory for a and b in f32, and with output_scale, for the output in f32.
 */
NPU_API npu_status npu_scaled_matmul(npu_stream *stream, const npu_tensor *output,
                                     const npu_scaled_matrix *a, const npu_scaled_matrix *b,
                                     const npu_tensor *bias, const npu_tensor *output_scale);

#endif
