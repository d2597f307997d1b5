/* SPDX-License-Identifier: MIT */
/*
 * Scaled dot-product attention, in temporary memory that grows linearly with the sequence.
 *
 *   query      [B, H, L, D]
 *   key        [B, G, S, D]    G divides H: each run of H / G query heads shares a key head
 *   value      [B, G, S, E]
 *   output     [B, H, L, E]
 *   logsumexp  [B, H, L]       f32, or f64 for f64 operands
 */
#ifndef NPU_OPS_ATTENTION_H
#define NPU_OPS_ATTENTION_H

#include <npu/ops/random.h>

typedef struct npu_attention_options {
    size_t size;
    /*
     * NULL, or broadcasts to [B, H, L, S]. A bool mask keeps the scores where it is true; any other
     * is added to them. A query whose every key is masked gives zeros.
     */
    const npu_tensor *mask;
    bool causal;    /* query i sees keys 0 to i */
    bool has_scale; /* otherwise the scale is 1 / sqrt(D) */
    double scale;
    double dropout;          /* the chance of dropping a weight */
    npu_generator generator; /* for dropout; the caller then advances its own by NPU_RANDOM_STEP */
} npu_attention_options;

#define NPU_ATTENTION_OPTIONS_INIT                                                                 \
    {                                                                                              \
        sizeof(npu_attention_options), NULL, false, false, 0.0, 0.0,                               \
        {                                                                                          \
            0, 0, NULL                                                                             \
        }                                                                                          \
    }

/* options may be NULL; so may logsumexp, which only the backward pass needs. */
NPU_API npu_status npu_attention(npu_stream *stream, const npu_tensor *output,
                                 const npu_tensor *logsumexp, const npu_tensor *query,
                                 const npu_tensor *key, const npu_tensor *value,
                                 const npu_attention_options *options);

/*
 * options, output and logsumexp are the forward call's. Any of the outputs may be NULL.
 * grad_mask is [B, H, L, S], whatever the mask's own shape.
 */
NPU_API npu_status npu_attention_backward(
    npu_stream *stream, const npu_tensor *grad_output, const npu_tensor *query,
    const npu_tensor *key, const npu_tensor *value, const npu_tensor *output,
    const npu_tensor *logsumexp, const npu_attention_options *options, const npu_tensor *grad_query,
    const npu_tensor *grad_key, const npu_tensor *grad_value, const npu_tensor *grad_mask);

#endif
