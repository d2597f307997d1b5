/* SPDX-License-Identifier: MIT */
/*
 * Softmax and the norms, on floats of any mix of types: in f64 if the input is, or else in f32.
 *
 * weight, bias, and a forward call's mean and rstd are optional; rstd is 1 / sqrt(variance + eps).
 * A backward call takes the saved statistics, and computes the gradients that are not NULL.
 */
#ifndef NPU_OPS_NORM_H
#define NPU_OPS_NORM_H

#include <npu/tensor.h>

/* exp(input) / sum(exp(input)) along dim, and its logarithm. */
NPU_API npu_status npu_softmax(npu_stream *stream, const npu_tensor *output,
                               const npu_tensor *input, int dim);
NPU_API npu_status npu_log_softmax(npu_stream *stream, const npu_tensor *output,
                                   const npu_tensor *input, int dim);

/* Their gradients, from the forward call's output. */
NPU_API npu_status npu_softmax_backward(npu_stream *stream, const npu_tensor *grad_input,
                                        const npu_tensor *grad_output, const npu_tensor *output,
                                        int dim);
NPU_API npu_status npu_log_softmax_backward(npu_stream *stream, const npu_tensor *grad_input,
                                            const npu_tensor *grad_output, const npu_tensor *output,
                                            int dim);

/*
 * Normalises over the last norm_ndim dimensions, which are the shape of weight and bias. The
 * statistics have the shape of the other dimensions, with or without trailing 1s.
 */
NPU_API npu_status npu_layer_norm(npu_stream *stream, const npu_tensor *output,
                                  const npu_tensor *mean, const npu_tensor *rstd,
                                  const npu_tensor *input, const npu_tensor *weight,
                                  const npu_tensor *bias, int norm_ndim, double eps);

/* npu_layer_norm()'s gradients. */
NPU_API npu_status npu_layer_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                           const npu_tensor *grad_weight,
                                           const npu_tensor *grad_bias,
                                           const npu_tensor *grad_output, const npu_tensor *input,
                                           const npu_tensor *mean, const npu_tensor *rstd,
                                           const npu_tensor *weight, int norm_ndim);

/* As npu_layer_norm(), but takes no mean off and adds no bias. */
NPU_API npu_status npu_rms_norm(npu_stream *stream, const npu_tensor *output,
                                const npu_tensor *rstd, const npu_tensor *input,
                                const npu_tensor *weight, int norm_ndim, double eps);

/* npu_rms_norm()'s gradients. */
NPU_API npu_status npu_rms_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                         const npu_tensor *grad_weight,
                                         const npu_tensor *grad_output, const npu_tensor *input,
                                         const npu_tensor *rstd, const npu_tensor *weight,
                                         int norm_ndim);

/*
 * Normalises each group of a sample's channels. input is [N, C, ...] of up to 7 dimensions, weight
 * and bias [C], the statistics [N, groups].
 */
NPU_API npu_status npu_group_norm(npu_stream *stream, const npu_tensor *output,
                                  const npu_tensor *mean, const npu_tensor *rstd,
                                  const npu_tensor *input, const npu_tensor *weight,
                                  const npu_tensor *bias, int64_t groups, double eps);

/* npu_group_norm()'s gradients. */
NPU_API npu_status npu_group_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                           const npu_tensor *grad_weight,
                                           const npu_tensor *grad_bias,
                                           const npu_tensor *grad_output, const npu_tensor *input,
                                           const npu_tensor *mean, const npu_tensor *rstd,
                                           const npu_tensor *weight, int64_t groups);

/*
 * Normalises each channel. input is [N, C, ...], and all else but the output is [C]. Training uses
 * the batch's statistics, and moves the running ones, which are then optional, towards them by
 * momentum (the variance unbiased). Otherwise the running ones are used, and mean and rstd receive
 * what was used.
 */
NPU_API npu_status npu_batch_norm(npu_stream *stream, const npu_tensor *output,
                                  const npu_tensor *mean, const npu_tensor *rstd,
                                  const npu_tensor *input, const npu_tensor *weight,
                                  const npu_tensor *bias, const npu_tensor *running_mean,
                                  const npu_tensor *running_var, bool training, double momentum,
                                  double eps);

/* npu_batch_norm()'s gradients. training is the forward call's. */
NPU_API npu_status npu_batch_norm_backward(npu_stream *stream, const npu_tensor *grad_input,
                                           const npu_tensor *grad_weight,
                                           const npu_tensor *grad_bias,
                                           const npu_tensor *grad_output, const npu_tensor *input,
                                           const npu_tensor *mean, const npu_tensor *rstd,
                                           const npu_tensor *weight, bool training);

#endif
