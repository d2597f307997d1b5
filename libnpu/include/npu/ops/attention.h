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

/*
 * logsumexp, of each query's scores, and options may be NULL. A step of decoding, with up to four
 * queries, is usually one launch, which does not read the keys that the mask hides from all of
 * them.
 */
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

/* What else decides the weights, beside the options. */
typedef struct npu_attention_pattern {
    size_t struct_size;
    /* Query i sees key j if first_diagonal <= j - i <= last_diagonal, or if j < prefix. */
    int64_t first_diagonal, last_diagonal, prefix;
    const npu_tensor *bias; /* NULL, or broadcasts to [B, H, L, S], and is added to the scores */
    const npu_tensor *sink; /* NULL, or [H]: the score of one more key, whose value is zero */
} npu_attention_pattern;

/* clang-format off */
#define NPU_ATTENTION_PATTERN_INIT \
    {sizeof(npu_attention_pattern), INT64_MIN, INT64_MAX, 0, NULL, NULL}
/* clang-format on */

/*
 * Attention that also gives what is needed to merge it with attention to other keys. row_max and
 * row_sum are [B, H, L]: each query's largest score, and its sum of exp(score - row_max). A query
 * that sees nothing has -FLT_MAX and 0. options, which must not be causal, and pattern may be NULL.
 *
 * This and the next queue their work, and keep no pointer to a description. Arguments that do not
 * fit fail with NPU_ERROR_INVALID_ARGUMENT.
 */
NPU_API npu_status npu_partial_attention(npu_stream *stream, const npu_tensor *output,
                                         const npu_tensor *row_max, const npu_tensor *row_sum,
                                         const npu_tensor *query, const npu_tensor *key,
                                         const npu_tensor *value,
                                         const npu_attention_options *options,
                                         const npu_attention_pattern *pattern);

/*
 * output, row_max and row_sum are the forward call's, or those merged over more keys: then the
 * gradients are these keys' share. row_sum may be NULL for ones, which makes row_max a logsumexp.
 * Any gradient may be NULL. grad_bias is [B, H, L, S] and grad_sink [B, H, L], for the caller to
 * sum.
 */
NPU_API npu_status npu_partial_attention_backward(
    npu_stream *stream, const npu_tensor *grad_query, const npu_tensor *grad_key,
    const npu_tensor *grad_value, const npu_tensor *grad_bias, const npu_tensor *grad_sink,
    const npu_tensor *grad_output, const npu_tensor *output, const npu_tensor *row_max,
    const npu_tensor *row_sum, const npu_tensor *query, const npu_tensor *key,
    const npu_tensor *value, const npu_attention_options *options,
    const npu_attention_pattern *pattern);

#endif
