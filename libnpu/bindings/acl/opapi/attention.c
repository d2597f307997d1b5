// SPDX-License-Identifier: MIT
/* Attention for inference: Ascend's layouts, masks and sparse modes, in libnpu's terms. */
#include <string.h>

#include "expressions.h"

enum layout {
    BSH,
    BSND,
    BNSD,
};

enum sparse_mode {
    MASK_AND_BAND,
    MASK_ALONE,
    CAUSAL,
    CAUSAL_FROM_END,
    BAND_FROM_END,
};

/* libnpu's operands: [batch, heads, tokens, features], or for the last two [..., queries, keys]. */
struct problem {
    npu_tensor out, query, key, value, bias, mask;
    bool has_bias, has_mask, has_band;
};

static aclError read_layouts(const struct call *call, const char *text, enum layout *out_input,
                             enum layout *out_result)
{
    static const struct {
        const char *text;
        enum layout input, result;
    } known[] = {
        {"BSND", BSND, BSND}, {"BNSD", BNSD, BNSD}, {"BSH", BSH, BSH}, {"BNSD_BSND", BNSD, BSND}};

    for (size_t i = 0; i < COUNT_OF(known); i++) {
        *out_input = known[i].input;
        *out_result = known[i].result;
        if (strcmp(text, known[i].text) == 0)
            return ACL_SUCCESS;
    }
    return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED,
                        "%s: inputLayout is \"%s\", not BSH, BSND, BNSD or BNSD_BSND", call->name,
                        text);
}

static aclError by_heads(const struct call *call, operand tensor, enum layout layout, int64_t heads,
                         npu_tensor *out_view)
{
    npu_tensor view = tensor->view;
    int rank = layout == BSH ? 3 : 4;

    ACL_TRY(expect_float(call, tensor));
    ACL_TRY(expect_rank(call, tensor, rank, rank));
    if (layout == BSH)
        view = split_dim(&view, 2, heads, view.shape[2] / heads);
    *out_view = layout == BNSD ? view : transposed(&view, 1, 2);
    REQUIRE(layout == BSH ? tensor->view.shape[2] % heads == 0 : out_view->shape[1] == heads,
            "%s has the shape %s, which does not hold %" PRId64 " heads", tensor->name,
            shape_text(&tensor->view).text, heads);
    return ACL_SUCCESS;
}

static aclError read_tensors(const struct call *call, const struct attention *given,
                             struct problem *out)
{
    int64_t heads = given->heads, key_heads = given->key_heads ? given->key_heads : heads;
    enum layout input, result;

    ACL_TRY(read_layouts(call, given->layout, &input, &result));
    ACL_TRY(expect_range(call, "numHeads", heads, 1, INT32_MAX));
    REQUIRE(key_heads > 0 && heads % key_heads == 0,
            "numKeyValueHeads is %" PRId64 ", which does not divide numHeads", key_heads);
    if (given->key->count != 1 || given->value->count != 1)
        return npu_acl_fail(ACL_ERROR_FEATURE_UNSUPPORTED, "%s: %s must hold one tensor",
                            call->name, given->key->count != 1 ? "key" : "value");
    ACL_TRY(by_heads(call, given->query, input, heads, &out->query));
    ACL_TRY(by_heads(call, given->key->tensors, input, key_heads, &out->key));
    ACL_TRY(by_heads(call, given->value->tensors, input, key_heads, &out->value));
    ACL_TRY(by_heads(call, given->out, result, heads, &out->out));

    const int64_t *q = out->query.shape, *k = out->key.shape, *v = out->value.shape;
    const int64_t *o = out->out.shape;
    operand misfit = k[0] != q[0] || k[3] != q[3]                   ? given->key->tensors
                     : v[0] != q[0] || v[2] != k[2]                 ? given->value->tensors
                     : o[0] != q[0] || o[2] != q[2] || o[3] != v[3] ? given->out
                                                                    : NULL;

    REQUIRE(!misfit, "%s has the shape %s, which does not suit the tensors before it", misfit->name,
            shape_text(&misfit->view).text);
    return ACL_SUCCESS;
}

/* A bias or a mask may have more queries and keys than there are. */
static aclError as_scores(const struct call *call, operand tensor, npu_tensor view,
                          const struct problem *problem, npu_tensor *out_view)
{
    const int64_t *query = problem->query.shape;
    const int64_t scores[] = {query[0], query[1], query[2], problem->key.shape[2]};

    while (view.ndim < 4)
        view = unsqueezed(&view, 0);
    for (int d = 0; d < 4; d++) {
        REQUIRE(view.shape[d] == scores[d] || view.shape[d] == 1 ||
                    (d >= 2 && view.shape[d] > scores[d]),
                "%s has the shape %s, which does not cover the scores", tensor->name,
                shape_text(&tensor->view).text);
        view.shape[d] = view.shape[d] > scores[d] ? scores[d] : view.shape[d];
    }
    *out_view = view;
    return ACL_SUCCESS;
}

static aclError read_mask(struct call *call, const struct attention *given, struct problem *problem)
{
    operand mask = given->mask;
    bool one_query = problem->query.shape[2] == 1;
    npu_tensor hidden;

    ACL_TRY(expect_range(call, "sparseMode", given->sparse_mode, MASK_AND_BAND, BAND_FROM_END));
    REQUIRE(mask || one_query || !given->sparse_mode, "sparseMode %" PRId64 " needs an attenMask",
            given->sparse_mode);
    problem->has_band = given->sparse_mode == BAND_FROM_END ||
                        (mask && !one_query && given->sparse_mode != MASK_ALONE);
    if (!mask)
        return ACL_SUCCESS;
    ACL_TRY(expect_rank(call, mask, 2, 4));
    if (mask->type != ACL_INT8 && mask->type != ACL_UINT8)
        ACL_TRY(expect_type(call, mask, ACL_BOOL));

    /* The modes from CAUSAL on take a fixed triangle as their mask, which says nothing more. */
    const int64_t *last = &mask->view.shape[mask->view.ndim - 2];
    bool is_fixed = last[0] == 2048 && last[1] == 2048;

    problem->has_mask = given->sparse_mode < CAUSAL || !is_fixed;
    if (!problem->has_mask)
        return ACL_SUCCESS;

    hidden = mask->view.ndim == 2 && one_query ? unsqueezed(&mask->view, 1) : mask->view;
    ACL_TRY(as_scores(call, mask, hidden.ndim == 3 ? unsqueezed(&hidden, 1) : hidden, problem,
                      &hidden));
    problem->mask = temporary(call, NPU_BOOL, 4, hidden.shape);
    return LAUNCH(npu_unary, NPU_OP_LOGICAL_NOT, &problem->mask, &hidden);
}

static void set_band(const struct attention *given, const struct problem *problem,
                     npu_attention_pattern *pattern)
{
    bool is_causal = given->sparse_mode == CAUSAL || given->sparse_mode == CAUSAL_FROM_END;
    int64_t shift =
        given->sparse_mode >= CAUSAL_FROM_END ? problem->key.shape[2] - problem->query.shape[2] : 0;

    if (!is_causal && given->before < NPU_MAX_ELEMENTS)
        pattern->first_diagonal = shift - given->before;
    if (is_causal || given->after < NPU_MAX_ELEMENTS)
        pattern->last_diagonal = shift + (is_causal ? 0 : given->after);
}

static aclError launch(struct call *call, const struct attention *given,
                       const struct problem *problem)
{
    npu_attention_options options = NPU_ATTENTION_OPTIONS_INIT;
    npu_attention_pattern pattern = NPU_ATTENTION_PATTERN_INIT;
    const npu_tensor *bias = problem->has_bias ? &problem->bias : NULL;

    options.has_scale = true;
    options.scale = given->scale;
    options.mask = problem->has_mask ? &problem->mask : NULL;
    if (!problem->has_band && !(options.mask && bias)) {
        options.mask = options.mask ? options.mask : bias;
        return LAUNCH(npu_attention, &problem->out, NULL, &problem->query, &problem->key,
                      &problem->value, &options);
    }

    const npu_tensor row_max = temporary(call, NPU_F32, 3, problem->query.shape);
    const npu_tensor row_sum = temporary(call, NPU_F32, 3, problem->query.shape);

    pattern.bias = bias;
    if (problem->has_band)
        set_band(given, problem, &pattern);
    return LAUNCH(npu_partial_attention, &problem->out, &row_max, &row_sum, &problem->query,
                  &problem->key, &problem->value, &options, &pattern);
}

/* One length stands for every item of the batch, and none for the limit. */
static aclError read_length(const struct call *call, ints lengths, int64_t item, int64_t batch,
                            int64_t *length)
{
    int64_t limit = *length;

    if (!lengths || !lengths->count)
        return ACL_SUCCESS;
    REQUIRE(lengths->count == 1 || lengths->count >= (size_t)batch,
            "%s has %zu entries, but the batch is %" PRId64, lengths->name, lengths->count, batch);
    *length = lengths->values[lengths->count == 1 ? 0 : item];
    return expect_range(call, lengths->name, *length, 0, limit);
}

/* One item's part of a tensor whose last two dimensions are cut to these sizes. */
static void take_item(npu_tensor *tensor, int64_t item, int64_t rows, int64_t columns)
{
    *tensor = narrowed(tensor, 0, tensor->shape[0] == 1 ? 0 : item, 1, 1);
    tensor->shape[2] = tensor->shape[2] < rows ? tensor->shape[2] : rows;
    tensor->shape[3] = tensor->shape[3] < columns ? tensor->shape[3] : columns;
}

static aclError launch_each(struct call *call, const struct attention *given,
                            const struct problem *whole)
{
    int64_t batch = whole->query.shape[0];

    /* The queries past an item's length give zeros. */
    ACL_TRY(LAUNCH(npu_fill, &whole->out, npu_scalar_int(0)));
    for (int64_t item = 0; item < batch; item++) {
        int64_t queries = whole->query.shape[2], keys = whole->key.shape[2];
        struct problem part = *whole;

        ACL_TRY(read_length(call, given->query_lengths, item, batch, &queries));
        ACL_TRY(read_length(call, given->key_lengths, item, batch, &keys));
        take_item(&part.out, item, queries, INT64_MAX);
        take_item(&part.query, item, queries, INT64_MAX);
        take_item(&part.key, item, keys, INT64_MAX);
        take_item(&part.value, item, keys, INT64_MAX);
        take_item(&part.bias, item, queries, keys);
        take_item(&part.mask, item, queries, keys);
        if (queries && keys)
            ACL_TRY(launch(call, given, &part));
    }
    return ACL_SUCCESS;
}

aclError attend(struct call *call, const struct attention *given)
{
    struct problem problem = {.has_bias = given->bias};

    /* It chooses between speed and care. Sums are in f32 and empty rows give zeros, either way. */
    ACL_TRY(expect_range(call, "innerPrecise", given->precision, 0, 3));
    ACL_TRY(expect_range(call, "preTokens", given->before, -NPU_MAX_ELEMENTS, INT64_MAX));
    ACL_TRY(expect_range(call, "nextTokens", given->after, -NPU_MAX_ELEMENTS, INT64_MAX));
    ACL_TRY(read_tensors(call, given, &problem));
    if (given->bias) {
        ACL_TRY(expect_float(call, given->bias));
        ACL_TRY(expect_rank(call, given->bias, 2, 4));
        ACL_TRY(as_scores(call, given->bias, given->bias->view, &problem, &problem.bias));
    }
    ACL_TRY(read_mask(call, given, &problem));
    return given->query_lengths || given->key_lengths ? launch_each(call, given, &problem)
                                                      : launch(call, given, &problem);
}
