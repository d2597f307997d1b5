/* SPDX-License-Identifier: MIT */
/*
 * Elementwise operators. Inputs are broadcast to the output's shape, and the output may be one of
 * them. The arithmetic is done in the widest of i32, i64, f32 and f64 that any tensor needs, the
 * output included, except that a comparison ignores its output's type. An immediate counts only as
 * an integer or a float.
 */
#ifndef NPU_OPS_ELEMENTWISE_H
#define NPU_OPS_ELEMENTWISE_H

#include <npu/program.h>

/* op(input), for an operation of one operand. */
NPU_API npu_status npu_unary(npu_stream *stream, npu_op op, const npu_tensor *output,
                             const npu_tensor *input);

/* op(a, b): arithmetic, comparisons, and the gradients of activations. */
NPU_API npu_status npu_binary(npu_stream *stream, npu_op op, const npu_tensor *output,
                              const npu_tensor *a, const npu_tensor *b);

/* a + alpha * b */
NPU_API npu_status npu_add_scaled(npu_stream *stream, const npu_tensor *output, const npu_tensor *a,
                                  const npu_tensor *b, npu_scalar alpha);

/* condition ? a : b */
NPU_API npu_status npu_select(npu_stream *stream, const npu_tensor *output,
                              const npu_tensor *condition, const npu_tensor *a,
                              const npu_tensor *b);

/* min(max(input, low), high) */
NPU_API npu_status npu_clamp(npu_stream *stream, const npu_tensor *output, const npu_tensor *input,
                             const npu_tensor *low, const npu_tensor *high);

#endif
