// SPDX-License-Identifier: MIT
#include <aclnnop/aclnn_fused_infer_attention_score_v2.h>

#include "common.h"

enum {
    BATCH = 2,
    HEADS = 4,
    KEY_HEADS = 2,
    KEYS = 6,
    FEATURES = 8,
    MAX_QUERIES = 4
};

struct setting {
    const char *layout;
    int queries, sparse_mode, before, after;
    aclTensor *query, *key, *value, *bias, *mask, *table, *out;
    int64_t query_lengths[BATCH], key_lengths[BATCH];
    bool has_lengths;
};

static aclError attend(const struct setting *s)
{
    aclIntArray *query_lengths = s->has_lengths ? aclCreateIntArray(s->query_lengths, BATCH) : NULL;
    aclIntArray *key_lengths = s->has_lengths ? aclCreateIntArray(s->key_lengths, BATCH) : NULL;
    aclOpExecutor *executor;
    uint64_t size;
    aclError error = aclnnFusedInferAttentionScoreV2GetWorkspaceSize(
        s->query, LIST(s->key), LIST(s->value), s->bias, s->mask, query_lengths, key_lengths, NULL,
        NULL, NULL, NULL, NULL, NULL, NULL, s->table, NULL, NULL, NULL, NULL, NULL, NULL, NULL,
        NULL, NULL, HEADS, 0.5, s->before, s->after, s->layout, KEY_HEADS, s->sparse_mode, 0, 0, 0,
        false, 0, 0, s->out, NULL, &size, &executor);

    return error
               ? error
               : aclnnFusedInferAttentionScoreV2(device_memory(size), size, executor, the_stream());
}

static aclTensor *in_layout(const char *layout, int heads, int tokens)
{
    if (strncmp(layout, "BNSD", 4) == 0)
        return ANY(BATCH, heads, tokens, FEATURES);
    return strcmp(layout, "BSH") == 0 ? ANY(BATCH, tokens, heads * FEATURES)
                                      : ANY(BATCH, tokens, heads, FEATURES);
}

static const char *result_layout(const char *layout)
{
    return strchr(layout, '_') ? strchr(layout, '_') + 1 : layout;
}

static int row_at(const char *layout, int heads, int tokens, int item, int head, int token)
{
    return FEATURES *
           (item * heads * tokens +
            (strncmp(layout, "BNSD", 4) == 0 ? head * tokens + token : token * heads + head));
}

static struct setting random_setting(int round)
{
    static const char *const layouts[] = {"BSH", "BSND", "BNSD", "BNSD_BSND"};
    struct setting s = {.layout = layouts[round % 4], .sparse_mode = round % 5};

    s.queries = round % 7 == 6 ? 1 : MAX_QUERIES;
    s.before = (int)ref_between(0, 3);
    s.after = (int)ref_between(0, 2);
    s.query = in_layout(s.layout, HEADS, s.queries);
    s.key = in_layout(s.layout, KEY_HEADS, KEYS);
    s.value = in_layout(s.layout, KEY_HEADS, KEYS);
    s.out = in_layout(result_layout(s.layout), HEADS, s.queries);
    /* Both are larger than the scores. */
    s.bias = ref_between(0, 1) ? ANY(1, HEADS, MAX_QUERIES, KEYS + 1) : NULL;
    if (s.sparse_mode || round % 2)
        s.mask = random_tensor(ACL_BOOL, SHAPE(BATCH, MAX_QUERIES, KEYS + 1));
    s.has_lengths = round % 3 == 0;
    for (int item = 0; item < BATCH; item++) {
        s.query_lengths[item] = s.has_lengths ? ref_between(0, s.queries) : s.queries;
        s.key_lengths[item] = s.has_lengths ? ref_between(0, KEYS) : KEYS;
    }
    return s;
}

static bool sees(const struct setting *s, const double *mask, int item, int query, int key)
{
    int64_t ahead = key - query;

    if (query >= s->query_lengths[item] || key >= s->key_lengths[item])
        return false;
    if (!mask)
        return true;
    if (mask[(item * MAX_QUERIES + query) * (KEYS + 1) + key])
        return false;
    if (s->sparse_mode == 1 || (s->queries == 1 && s->sparse_mode != 4))
        return true;
    if (s->sparse_mode >= 3)
        ahead -= s->key_lengths[item] - s->query_lengths[item];
    return s->sparse_mode == 2 || s->sparse_mode == 3 ? ahead <= 0
                                                      : ahead >= -s->before && ahead <= s->after;
}

static void check_against_reference(const struct setting *s)
{
    const double *query = values_of(s->query), *key = values_of(s->key),
                 *value = values_of(s->value);
    const double *bias = s->bias ? values_of(s->bias) : NULL;
    const double *mask = s->mask ? values_of(s->mask) : NULL;
    double expected[BATCH * HEADS * MAX_QUERIES * FEATURES] = {0};

    for (int row = 0; row < BATCH * HEADS * s->queries; row++) {
        int item = row / (HEADS * s->queries), head = row / s->queries % HEADS,
            i = row % s->queries;
        const double *q = &query[row_at(s->layout, HEADS, s->queries, item, head, i)];
        double *out = &expected[row_at(result_layout(s->layout), HEADS, s->queries, item, head, i)];
        double total = 0;

        for (int j = 0; j < KEYS; j++) {
            int at = row_at(s->layout, KEY_HEADS, KEYS, item, head / (HEADS / KEY_HEADS), j);
            double score = bias ? bias[(head * MAX_QUERIES + i) * (KEYS + 1) + j] : 0;

            for (int f = 0; f < FEATURES; f++)
                score += 0.5 * q[f] * key[at + f];

            double weight = sees(s, mask, item, i, j) ? exp(score) : 0;

            total += weight;
            for (int f = 0; f < FEATURES; f++)
                out[f] += weight * value[at + f];
        }
        for (int f = 0; total && f < FEATURES; f++)
            out[f] /= total;
    }
    HOLDS_ARRAY(s->out, expected, BATCH * HEADS * s->queries * FEATURES, 1e-5);
}

TEST(layouts_masks_and_lengths)
{
    for (int round = 0; round < 40; round++) {
        const struct setting s = random_setting(round);

        OK(attend(&s));
        check_against_reference(&s);
    }
}

TEST(a_single_query_keeps_to_its_band)
{
    struct setting s = random_setting(34);
    const double none[BATCH * MAX_QUERIES * (KEYS + 1)] = {0};

    ck_assert(s.queries == 1 && s.sparse_mode == 4);
    s.mask = tensor_of(ACL_BOOL, SHAPE(BATCH, MAX_QUERIES, KEYS + 1), none, COUNT_OF(none));
    OK(attend(&s));
    check_against_reference(&s);

    struct setting unmasked = s;

    unmasked.mask = NULL;
    OK(attend(&unmasked));
    check_against_reference(&s);
}

#define WITH(field, value)                                                                         \
    ({                                                                                             \
        struct setting changed = s;                                                                \
        changed.field = value;                                                                     \
        attend(&changed);                                                                          \
    })

TEST(bad_arguments)
{
    const struct setting s = random_setting(21);

    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "inputLayout is \"TND\"", WITH(layout, "TND"));
    FAILS(ACL_ERROR_FEATURE_UNSUPPORTED, "blockTable is not implemented", WITH(table, s.key));
    INVALID("inputLayout is NULL", WITH(layout, NULL));
    INVALID("query has the shape [2, 6, 2, 8], which does not hold 4 heads", WITH(query, s.key));
    INVALID("value has the shape", WITH(value, ANY(BATCH, KEYS + 1, KEY_HEADS, FEATURES)));
    INVALID("attentionOut has the shape", WITH(out, ANY(BATCH, 1, HEADS, FEATURES)));
    INVALID("pseShift has the shape [4, 5]", WITH(bias, ANY(4, 5)));
    INVALID("attenMask is ACL_FLOAT", WITH(mask, ANY(4, 6)));
    INVALID("sparseMode 1 needs an attenMask", WITH(mask, NULL));
    INVALID("sparseMode has the value 5", WITH(sparse_mode, 5));
    INVALID("actualSeqLengthsKv has the value 7", WITH(key_lengths[1], 7));
}
