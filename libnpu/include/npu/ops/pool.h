/* SPDX-License-Identifier: MIT */
/* Pooling of [N, C, spatial...] tensors, with one to three spatial dimensions and any strides. */
#ifndef NPU_OPS_POOL_H
#define NPU_OPS_POOL_H

#include <npu/tensor.h>

/* The arrays hold one entry for each spatial dimension, outermost first. */
typedef struct npu_pooling {
    size_t struct_size;
    int64_t kernel[3];
    int64_t stride[3];
    int64_t padding[3];
    int64_t dilation[3]; /* 1 for an average */
    int64_t divisor;     /* of an average; 0 counts the window's elements */
    bool count_padding;  /* that count includes the padding */
    bool ceil_mode;      /* keep a last window that overhangs the padded input */
    bool adaptive;       /* windows follow from the shapes, and the other fields are unused */
} npu_pooling;

/* clang-format off */
#define NPU_POOLING_INIT \
    {sizeof(npu_pooling), {1, 1, 1}, {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, 0, true, false, false}
/* clang-format on */

/*
 * The greatest value of each window, where NaN is the greatest of all. indices, i64 and shaped like
 * output, may be NULL; it receives each maximum's position in its channel, counted in row-major
 * order.
 */
NPU_API npu_status npu_max_pool(npu_stream *stream, const npu_tensor *output,
                                const npu_tensor *indices, const npu_tensor *input,
                                const npu_pooling *pooling);

/* Overwrites grad_input: each gradient is added at the position that indices names. */
NPU_API npu_status npu_max_pool_backward(npu_stream *stream, const npu_tensor *grad_input,
                                         const npu_tensor *grad_output, const npu_tensor *indices);

/* The mean of each window. */
NPU_API npu_status npu_avg_pool(npu_stream *stream, const npu_tensor *output,
                                const npu_tensor *input, const npu_pooling *pooling);

/* Overwrites grad_input: each gradient is shared out over its window. */
NPU_API npu_status npu_avg_pool_backward(npu_stream *stream, const npu_tensor *grad_input,
                                         const npu_tensor *grad_output, const npu_pooling *pooling);

#endif
