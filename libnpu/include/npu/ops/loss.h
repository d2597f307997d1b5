/* SPDX-License-Identifier: MIT */
/* Losses. When they are reduced, the output and its gradient are 0-d. */
#ifndef NPU_OPS_LOSS_H
#define NPU_OPS_LOSS_H

#include <npu/tensor.h>

typedef enum npu_loss_reduction {
    NPU_LOSS_NONE,
    NPU_LOSS_MEAN,
    NPU_LOSS_SUM,
} npu_loss_reduction;

typedef enum npu_loss_kind {
    NPU_LOSS_MSE,
    NPU_LOSS_L1,
    NPU_LOSS_SMOOTH_L1, /* parameter is beta */
    NPU_LOSS_HUBER,     /* parameter is delta */
    NPU_LOSS_BCE,       /* input holds probabilities; logarithms stop at -100 */
    NPU_LOSS_BCE_WITH_LOGITS,
    NPU_LOSS_KL_DIV, /* input holds log-probabilities */
} npu_loss_kind;

/* Compares input with a target of its shape. The optional weight is broadcast to that shape. */
NPU_API npu_status npu_loss(npu_stream *stream, npu_loss_kind kind, const npu_tensor *output,
                            const npu_tensor *input, const npu_tensor *target,
                            const npu_tensor *weight, npu_loss_reduction reduction,
                            double parameter);

/* npu_loss()'s gradient with respect to input. */
NPU_API npu_status npu_loss_backward(npu_stream *stream, npu_loss_kind kind,
                                     const npu_tensor *grad_input, const npu_tensor *grad_output,
                                     const npu_tensor *input, const npu_tensor *target,
                                     const npu_tensor *weight, npu_loss_reduction reduction,
                                     double parameter);

/*
 * Negative log-likelihood; after npu_log_softmax(), cross entropy. input is [C] or [N, C, ...],
 * target holds integers and lacks the C, and the optional weight is [C]. A target that is neither a
 * class nor ignore_index faults the device.
 *
 * total_weight is 0-d, and is the sum of the targets' weights. The forward call writes it, if given
 * and reducing; the backward call needs it for NPU_LOSS_MEAN.
 */
NPU_API npu_status npu_nll_loss(npu_stream *stream, const npu_tensor *output,
                                const npu_tensor *total_weight, const npu_tensor *input,
                                const npu_tensor *target, const npu_tensor *weight,
                                npu_loss_reduction reduction, int64_t ignore_index);

/* npu_nll_loss()'s gradient with respect to input. */
NPU_API npu_status npu_nll_loss_backward(npu_stream *stream, const npu_tensor *grad_input,
                                         const npu_tensor *grad_output,
                                         const npu_tensor *total_weight, const npu_tensor *target,
                                         const npu_tensor *weight, npu_loss_reduction reduction,
                                         int64_t ignore_index);

#endif
