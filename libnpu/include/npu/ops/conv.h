/* SPDX-License-Identifier: MIT */
/*
 * Convolution over one to three spatial dimensions. Shapes are channels first whatever the strides,
 * so channels-last data needs no copy. Types are as for npu_matmul().
 *
 *   input   [N, C, spatial...]
 *   weight  [O, C / groups, kernel...], or [C, O / groups, kernel...] if transposed
 *   bias    [O]
 *   output  [N, O, spatial...]
 */
#ifndef NPU_OPS_CONV_H
#define NPU_OPS_CONV_H

#include <npu/ops/matmul.h>

/* The arrays hold one entry for each spatial dimension, outermost first. */
typedef struct npu_conv_options {
    size_t struct_size;
    int64_t stride[3];
    int64_t padding[3]; /* zeros on both sides */
    int64_t dilation[3];
    int64_t groups;
    bool transposed;           /* output's shape tells the output padding */
    bool hf32;                 /* round f32 factors to a 10-bit mantissa */
    npu_activation activation; /* forward only */
    npu_tiling tiling;
} npu_conv_options;

/* clang-format off */
#define NPU_CONV_OPTIONS_INIT \
    {sizeof(npu_conv_options), {1, 1, 1}, {0, 0, 0}, {1, 1, 1}, 1, false, false, \
     NPU_ACTIVATION_NONE, {0, 0}}
/* clang-format on */

/* output = activation(input convolved with weight, + bias). bias and options may be NULL. */
NPU_API npu_status npu_conv(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                            const npu_tensor *weight, const npu_tensor *bias,
                            const npu_conv_options *options);

/*
 * npu_conv()'s gradients, any of which may be NULL. grad_output is the gradient of the result
 * before any activation.
 */
NPU_API npu_status npu_conv_backward(npu_stream *stream, const npu_tensor *grad_input,
                                     const npu_tensor *grad_weight, const npu_tensor *grad_bias,
                                     const npu_tensor *grad_output, const npu_tensor *input,
                                     const npu_tensor *weight, const npu_conv_options *options);

#endif
