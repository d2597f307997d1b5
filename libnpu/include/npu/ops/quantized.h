/* SPDX-License-Identifier: MIT */
/* Matrix products with a weight of small integers, which the device unpacks as it reads them. */
#ifndef NPU_OPS_QUANTIZED_H
#define NPU_OPS_QUANTIZED_H

#include <npu/ops/matmul.h>

/* How a weight's signed integers lie in bytes. Of two in a byte, the first has the low bits. */
typedef enum npu_weight_format {
    NPU_WEIGHT_I8,         /* values is [K, N] */
    NPU_WEIGHT_I4_ALONG_K, /* values is [(K + 1) / 2, N] */
    NPU_WEIGHT_I4_ALONG_N, /* values is [K, (N + 1) / 2] */
} npu_weight_format;

/*
 * A [K, N] matrix whose element is (integer + offset) * scale, worked out in f32. Each group of
 * group_size neighbours along K shares a scale and an offset; the last group may be short. Both
 * broadcast to [groups, N], and are f16, bf16 or f32.
 */
typedef struct npu_quantized_weight {
    size_t struct_size;
    const npu_tensor *values; /* NPU_I8 */
    const npu_tensor *scale;
    const npu_tensor *offset; /* optional */
    int64_t group_size;       /* 0 makes all of K one group */
    npu_weight_format format;
} npu_quantized_weight;
#define NPU_QUANTIZED_WEIGHT_INIT NPU_STRUCT_INIT(npu_quantized_weight)

/*
 * npu_matmul() of a [..., M, K] and the weight, into output [..., M, N], with no unpacked copy of
 * the weight. a, output and the addend are f16, bf16 or f32, and sums are kept in f32. options may
 * be NULL.
 *
 * With up to four rows, it is fastest if the values' stride along K is 1, and group_size is 0 or a
 * multiple of 16.
 */
NPU_API npu_status npu_quantized_matmul(npu_stream *stream, const npu_tensor *output,
                                        const npu_tensor *a, const npu_quantized_weight *weight,
                                        const npu_matmul_options *options);

#endif
