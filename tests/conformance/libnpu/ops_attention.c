/* SPDX-License-Identifier: MIT */
#include <stdlib.h>

#include "sample.h"

enum {
    QUERY,
    KEY,
    VALUE,
    MASK,
    INPUTS
};

struct attention_case {
    int64_t batch, heads, groups, queries, keys, depth, width;
    npu_attention_options options;
    struct sample *inputs[INPUTS], *grads[INPUTS], *grad, *output, *logsumexp;
};

/* Fills weights with one query's, and its entry of logsumexp. */
static void weigh(const struct attention_case *t, int64_t row, const double *key, double *weights)
{
    const int64_t shape[] = {t->batch, t->heads, t->queries, t->keys};
    const struct sample *mask = t->inputs[MASK];
    double total = 0;

    for (int64_t j = 0; j < t->keys; j++) {
        double given = mask ? mask->values[sample_position(mask, 4, shape, row * t->keys + j)] : 0;
        double score = mask && mask->tensor.dtype == NPU_BOOL ? log(given) : given;

        for (int64_t d = 0; d < t->depth; d++)
            score += t->options.scale * t->inputs[QUERY]->values[row * t->depth + d] *
                     key[j * t->depth + d];
        weights[j] = t->options.causal && j > row % t->queries ? 0 : exp(score);
        total += weights[j];
    }
    for (int64_t j = 0; j < t->keys && total > 0; j++)
        weights[j] /= total;
    t->logsumexp->values[row] = total > 0 ? log(total) : 0;
}

static void expect_row(const struct attention_case *t, int64_t row, double *weights)
{
    int64_t first_key = row / t->queries / (t->heads / t->groups) * t->keys;
    const double *key = t->inputs[KEY]->values + first_key * t->depth;
    const double *value = t->inputs[VALUE]->values + first_key * t->width;
    const double *grad = t->grad->values + row * t->width;
    double *output = t->output->values + row * t->width;

    weigh(t, row, key, weights);
    for (int64_t i = 0; i < t->keys * t->width; i++) {
        output[i % t->width] += weights[i / t->width] * value[i];
        t->grads[VALUE]->values[first_key * t->width + i] +=
            weights[i / t->width] * grad[i % t->width];
    }
    for (int64_t j = 0; j < t->keys; j++) {
        double slope = 0;

        for (int64_t e = 0; e < t->width; e++)
            slope += weights[j] * grad[e] * (value[j * t->width + e] - output[e]);
        t->grads[MASK]->values[row * t->keys + j] = slope;
        for (int64_t d = 0; d < t->depth; d++) {
            t->grads[QUERY]->values[row * t->depth + d] +=
                t->options.scale * slope * key[j * t->depth + d];
            t->grads[KEY]->values[(first_key + j) * t->depth + d] +=
                t->options.scale * slope * t->inputs[QUERY]->values[row * t->depth + d];
        }
    }
}

static void check_attention(struct attention_case *t, npu_dtype dtype, int mask_kind, bool causal)
{
    const int64_t scores[] = {t->batch, t->heads, t->queries, t->keys};
    int mask_ndim = (int)ref_between(1, 4);
    double *weights = calloc(t->keys + 1, sizeof(double));
    struct sample **in = t->inputs, **grads = t->grads;

    in[QUERY] =
        sample_input(dtype, 4, (int64_t[]){t->batch, t->heads, t->queries, t->depth}, -1, 1);
    in[KEY] = sample_input(dtype, 4, (int64_t[]){t->batch, t->groups, t->keys, t->depth}, -1, 1);
    in[VALUE] = sample_input(dtype, 4, (int64_t[]){t->batch, t->groups, t->keys, t->width}, -1, 1);
    in[MASK] = !mask_kind ? NULL
                          : sample_input(mask_kind == 1 ? NPU_BOOL : dtype, mask_ndim,
                                         scores + 4 - mask_ndim, 0, 1);
    t->grad = sample_input(dtype, 4, (int64_t[]){t->batch, t->heads, t->queries, t->width}, -1, 1);
    t->output = sample_like(dtype, t->grad);
    t->logsumexp = sample_output(dtype, 3, scores);
    for (int i = 0; i < INPUTS; i++)
        grads[i] = sample_output(dtype, 4, i == MASK ? scores : in[i]->tensor.shape);

    t->options = (npu_attention_options)NPU_ATTENTION_OPTIONS_INIT;
    t->options.mask = tensor_of(in[MASK]);
    t->options.causal = causal;
    t->options.has_scale = ref_between(0, 1);
    t->options.scale = t->options.has_scale ? ref_uniform(-1, 1) : 1 / sqrt((double)t->depth);
    OK(npu_attention(sample_stream(), &t->output->tensor, &t->logsumexp->tensor, &in[QUERY]->tensor,
                     &in[KEY]->tensor, &in[VALUE]->tensor, &t->options));
    OK(npu_attention_backward(sample_stream(), &grads[QUERY]->tensor, &grads[KEY]->tensor,
                              &grads[VALUE]->tensor, &grads[MASK]->tensor, &t->grad->tensor,
                              &in[QUERY]->tensor, &in[KEY]->tensor, &in[VALUE]->tensor,
                              &t->options));

    for (int64_t row = 0; row < t->logsumexp->count; row++)
        expect_row(t, row, weights);
    free(weights);
    SAMPLE_CHECK(t->output, tolerance_for(dtype));
    SAMPLE_CHECK(t->logsumexp, tolerance_for(dtype));
    for (int i = 0; i < INPUTS; i++)
        SAMPLE_CHECK(grads[i], tolerance_for(dtype));
}

TEST(attention_and_gradients_equal_the_reference)
{
    for (int seed = 0; seed < 48; seed++) {
        sample_case(seed);
        struct attention_case t = {.batch = ref_between(1, 2),
                                   .groups = ref_between(1, 2),
                                   .queries = seed % 5 == 1 ? ref_between(12, 40)
                                                            : ref_between(seed != 7, 6),
                                   .keys = ref_between(0, 9),
                                   .depth = ref_between(1, 6),
                                   .width = ref_between(1, 6)};

        t.heads = t.groups * ref_between(1, 3);
        check_attention(&t, random_float_dtype(), seed % 3, seed % 2);
    }
}

TEST(long_causal_sequences_take_several_blocks)
{
    sample_case(0);
    struct attention_case t = {
        .batch = 1, .heads = 1, .groups = 1, .queries = 140, .keys = 150, .depth = 2, .width = 1};

    check_attention(&t, NPU_F16, 2, true);
    check_attention(&t, NPU_F64, 0, true);
}

TEST(a_step_of_decoding_merges_its_splits)
{
    for (int mask_kind = 0; mask_kind < 3; mask_kind++) {
        sample_case(mask_kind);
        struct attention_case t = {
            .batch = 1, .heads = 4, .groups = 2, .queries = 1, .keys = 300, .depth = 2, .width = 3};

        check_attention(&t, NPU_F32, mask_kind, false);
    }
}

static npu_tensor device_tensor(int64_t heads, int64_t length, double value)
{
    npu_tensor tensor = npu_tensor_dense(new_device_memory(0, heads * length * 4), NPU_F32, 4,
                                         (int64_t[]){1, heads, length, 1});

    OK(npu_fill(sample_stream(), &tensor, npu_scalar_float(value)));
    return tensor;
}

/* With equal scores and values of 1, both sums count the weights that were kept. */
TEST(dropout_drops_the_same_weights_in_both_passes)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    npu_tensor ones = device_tensor(3, 1024, 1), output = device_tensor(3, 1024, 0);
    npu_tensor grad_value = device_tensor(3, 1024, 0);
    struct sample *forward = sample_output(NPU_F64, 1, (int64_t[]){3}),
                  *backward = sample_like(NPU_F64, forward);
    npu_attention_options options = NPU_ATTENTION_OPTIONS_INIT;

    options.dropout = 0.25;
    options.generator.seed = 5;
    OK(npu_attention(stream, &output, NULL, &ones, &ones, &ones, &options));
    OK(npu_attention_backward(stream, NULL, NULL, &grad_value, NULL, &ones, &ones, &ones, &ones,
                              &options));
    OK(npu_reduce(stream, NPU_REDUCE_MEAN, &forward->tensor, &output, 0xd));
    OK(npu_reduce(stream, NPU_REDUCE_MEAN, &backward->tensor, &grad_value, 0xd));
    sample_download(forward);
    sample_download(backward);
    for (int head = 0; head < 3; head++) {
        ck_assert_double_eq_tol(forward->values[head], 1, 3e-3);
        ck_assert_double_eq_tol(forward->values[head], backward->values[head], 2e-6);
        ck_assert_double_ne_tol(forward->values[head], forward->values[(head + 1) % 3], 2e-6);
    }
}

TEST(memory_grows_with_the_sequence_and_not_its_square)
{
    sample_case(0);
    npu_tensor ones = device_tensor(1, 8192, 1), output = device_tensor(1, 8192, 0);
    struct sample *least = sample_output(NPU_F32, 0, NULL);

    /* All the scores would take 256 MiB. */
    OK(npu_pool_set_limit(0, 32 * MIB));
    OK(npu_attention(sample_stream(), &output, NULL, &ones, &ones, &ones, NULL));
    OK(npu_reduce(sample_stream(), NPU_REDUCE_MIN, &least->tensor, &output, 0xf));
    least->values[0] = 1;
    SAMPLE_CHECK(least, 1e-5);
}

TEST(a_step_of_decoding_needs_no_memory_and_skips_hidden_keys)
{
    sample_case(0);
    npu_tensor query = device_tensor(6, 1, 1), cache = device_tensor(2, 4096, NAN), used = cache;
    npu_tensor mask = device_tensor(1, 4096, -INFINITY), seen = mask;
    struct sample *output = sample_output(NPU_F16, 4, query.shape);
    npu_attention_options options = NPU_ATTENTION_OPTIONS_INIT;

    used.shape[2] = seen.shape[2] = 1000;
    OK(npu_fill(sample_stream(), &used, npu_scalar_float(3)));
    OK(npu_fill(sample_stream(), &seen, npu_scalar_float(0)));
    mask = npu_tensor_dense(mask.data, NPU_F32, 1, &mask.shape[2]);
    options.mask = &mask;
    OK(npu_stream_synchronize(sample_stream()));
    OK(npu_pool_set_limit(0, 1));
    OK(npu_attention(sample_stream(), &output->tensor, NULL, &query, &cache, &cache, &options));
    for (int head = 0; head < 6; head++)
        output->values[head] = 3;
    SAMPLE_CHECK(output, 1e-5);
}

static void check_column(const npu_tensor *column, const double *expected)
{
    struct sample *copy = sample_output(NPU_F32, column->ndim, column->shape);

    OK(npu_copy_tensor(sample_stream(), &copy->tensor, column));
    for (int64_t i = 0; i < copy->count; i++)
        copy->values[i] = expected[i];
    SAMPLE_CHECK(copy, 1e-5);
}

/* With equal scores, a query's sum counts the keys that it sees, and the sink. */
TEST(partial_attention_follows_its_pattern)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    npu_tensor ones = device_tensor(1, 4, 1), output = device_tensor(1, 4, 0);
    npu_tensor max = device_tensor(1, 4, 0), sum = device_tensor(1, 4, 0);
    npu_tensor grad_value = device_tensor(1, 4, 0), grad_sink = device_tensor(1, 4, 0);
    npu_tensor sink = device_tensor(1, 1, 2);
    npu_attention_pattern pattern = {sizeof(pattern), 1, 2, 1, &ones, &sink};

    max.ndim = sum.ndim = grad_sink.ndim = 3;
    sink.ndim = 1;
    OK(npu_partial_attention(stream, &output, &max, &sum, &ones, &ones, &ones, NULL, &pattern));
    check_column(&max, (double[]){2, 2, 2, 2});
    check_column(&sum, (double[]){4, 4, 3, 2});
    check_column(&output, (double[]){3. / 4, 3. / 4, 2. / 3, 1. / 2});

    OK(npu_partial_attention_backward(stream, NULL, NULL, &grad_value, NULL, &grad_sink, &ones,
                                      &output, &max, &sum, &ones, &ones, &ones, NULL, &pattern));
    check_column(&grad_value, (double[]){4. / 3, 1. / 4, 1. / 2, 7. / 12});
    check_column(&grad_sink, (double[]){-3. / 16, -3. / 16, -2. / 9, -1. / 4});

    pattern.prefix = -1;
    INVALID("prefix", npu_partial_attention(stream, &output, &max, &sum, &ones, &ones, &ones, NULL,
                                            &pattern));
    INVALID("row_max is NULL",
            npu_partial_attention(stream, &output, NULL, &sum, &ones, &ones, &ones, NULL, NULL));
    INVALID("no sink",
            npu_partial_attention_backward(stream, NULL, NULL, NULL, NULL, &grad_sink, &ones,
                                           &output, &max, &sum, &ones, &ones, &ones, NULL, NULL));
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    npu_tensor two = device_tensor(2, 4, 0), three = device_tensor(3, 4, 0),
               out = device_tensor(2, 4, 0);
    npu_tensor longer = device_tensor(2, 5, 0), whole = two;
    npu_attention_options options = NPU_ATTENTION_OPTIONS_INIT;

    whole.dtype = NPU_I32;
    INVALID("key is NULL", npu_attention(stream, &out, NULL, &two, NULL, &two, NULL));
    INVALID("key has 3 heads", npu_attention(stream, &out, NULL, &two, &three, &three, NULL));
    INVALID("value has the shape", npu_attention(stream, &out, NULL, &two, &two, &longer, NULL));
    INVALID("output has the shape", npu_attention(stream, &longer, NULL, &two, &two, &two, NULL));
    INVALID("query is i32", npu_attention(stream, &out, NULL, &whole, &two, &two, NULL));
    INVALID("grad_key", npu_attention_backward(stream, NULL, &longer, NULL, NULL, &two, &two, &two,
                                               &two, NULL));
    options.dropout = NAN;
    INVALID("dropout", npu_attention(stream, &out, NULL, &two, &two, &two, &options));
    options.dropout = 0;
    options.mask = &longer;
    INVALID("mask", npu_attention(stream, &out, NULL, &two, &two, &two, &options));
}
