/* SPDX-License-Identifier: MIT */
/*
 * Scaled dot-product attention, in temporary memory that grows linearly with the sequence.
 *
 *   query      [B, H, L, D]
 *   key        [B, G, S, D]    G divides H: each run of H / G query heads shares a key head
 *   value      [B, G, S, E]
 *   output     [B, H, L, E]
 *   logsumexp  [B, H, L]
 */
#ifndef NPU_OPS_ATTENTION_H
#define NPU_OPS_ATTENTION_H

#include <npu/ops/random.h>

typedef struct npu_attention_options {
    size_t struct_size;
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

/* clang-format off */
#define NPU_ATTENTION_OPTIONS_INIT \
    {sizeof(npu_attention_options), NULL, false, false, 0.0, 0.0, {0, 0, NULL}}
/* clang-format on */

/* logsumexp, of each query's scores, and options may be NULL. */
NPU_API npu_status npu_attention(npu_stream *stream, const npu_tensor *output,
                                 const npu_tensor *logsumexp, const npu_tensor *query,
                                 const npu_tensor *key, const npu_tensor *value,
                                 const npu_attention_options *options);

/*
 * options are the forward call's, whose results are not needed. Any of the gradients may be NULL.
 * grad_mask is [B, H, L, S], whatever the mask's own shape.
 */
NPU_API npu_status npu_attention_backward(npu_stream *stream, const npu_tensor *grad_query,
                                          const npu_tensor *grad_key, const npu_tensor *grad_value,
                                          const npu_tensor *grad_mask,
                                          const npu_tensor *grad_output, const npu_tensor *query,
                                          const npu_tensor *key, const npu_tensor *value,
                                          const npu_attention_options *options);

#endif
