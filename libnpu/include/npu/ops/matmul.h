/* SPDX-License-Identifier: MIT */
/* Matrix products. Operands may have any strides; an output must not overlap an input. */
#ifndef NPU_OPS_MATMUL_H
#define NPU_OPS_MATMUL_H

#include <npu/tensor.h>

/* What a product applies to its result last. Floating-point results only. */
typedef enum npu_activation {
    NPU_ACTIVATION_NONE,
    NPU_ACTIVATION_RELU,
    NPU_ACTIVATION_GELU,
    NPU_ACTIVATION_GELU_TANH,
    NPU_ACTIVATION_SILU,
    NPU_ACTIVATION_SIGMOID,
    NPU_ACTIVATION_TANH,
} npu_activation;

#define NPU_TILING_MAX 512

/*
 * The most that one thread computes at a time, up to NPU_TILING_MAX each way; 0 lets the device
 * choose. A tiling changes the speed and never the result.
 */
typedef struct npu_tiling {
    uint32_t rows;
    uint32_t columns;
} npu_tiling;

typedef struct npu_matmul_options {
    size_t struct_size;
    double alpha; /* a whole number for integer operands, as is beta */
    double beta;  /* the addend is not read if this is 0 */
    const npu_tensor
        *addend; /* NULL, a bias, or anything that broadcasts to output; may be output */
    npu_activation activation;
    npu_tiling tiling;
} npu_matmul_options;

/* clang-format off */
#define NPU_MATMUL_OPTIONS_INIT \
    {sizeof(npu_matmul_options), 1.0, 1.0, NULL, NPU_ACTIVATION_NONE, {0, 0}}
/* clang-format on */

/*
 * output = activation(alpha * a x b + beta * addend), for a [..., M, K], b [..., K, N] and output
 * [..., M, N]. The leading dimensions of a and b broadcast to output's. options may be NULL.
 *
 * The tensors are all floating-point or all integers, and may otherwise differ in type. Sums are
 * kept in f32, or f64 if a tensor is; for integers in i32, or i64 if a tensor is, and they wrap.
 */
NPU_API npu_status npu_matmul(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                              const npu_tensor *b, const npu_matmul_options *options);

/*
 * The gradients of a x b + addend, each summed over the dimensions along which its tensor was
 * broadcast. Any of the three may be NULL.
 */
NPU_API npu_status npu_matmul_backward(npu_stream *stream, const npu_tensor *grad_a,
                                       const npu_tensor *grad_b, const npu_tensor *grad_addend,
                                       const npu_tensor *grad_output, const npu_tensor *a,
                                       const npu_tensor *b);

#endif
