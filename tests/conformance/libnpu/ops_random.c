/* SPDX-License-Identifier: MIT */
#include "sample.h"

static const int64_t shape[] = {7, 30, 19};

static void draw(int kind, const struct sample *out, npu_generator *generator)
{
    npu_stream *stream = sample_stream();

    if (kind == 0)
        OK(npu_random_uniform(stream, &out->tensor, generator, -2, 4));
    else if (kind == 1)
        OK(npu_random_normal(stream, &out->tensor, generator, 3, 2));
    else if (kind == 2)
        OK(npu_random_integer(stream, &out->tensor, generator, -2, 6));
    else
        OK(npu_random_bernoulli(stream, &out->tensor, generator, 0.25));
}

TEST(numbers_have_their_moments_and_ignore_strides)
{
    static const double means[] = {1, 3, 2, 0.25}, variances[] = {3, 4, 80.0 / 12, 0.1875};

    for (int i = 0; i < 16; i++) {
        npu_generator generator = {.seed = i, .offset = 8}, again = generator;
        double sum = 0, squares = 0, count;
        struct sample *first, *second;
        int kind = i % 4;

        sample_case(i);
        first = sample_output(NPU_F16 + i / 4, 3, shape);
        second = sample_like(first->tensor.dtype, first);
        draw(kind, first, &generator);
        draw(kind, second, &again);
        ck_assert_uint_eq(generator.offset, 8 + NPU_RANDOM_STEP);

        sample_download(first);
        for (int64_t at = 0; at < first->count; at++) {
            second->values[at] = first->values[at];
            sum += first->values[at] - means[kind];
            squares += pow(first->values[at] - means[kind], 2);
        }
        SAMPLE_CHECK(second, 0);
        count = (double)first->count;
        ck_assert_double_lt(fabs(sum), 4 * sqrt(variances[kind] * count));
        ck_assert_double_eq_tol(squares / count, variances[kind], 0.1 * variances[kind]);

        draw(kind, second, &again);
        sample_download(second);
        ck_assert(memcmp(first->values, second->values, first->count * sizeof(double)) != 0);
    }
}

TEST(a_part_holds_the_numbers_of_the_whole_draw)
{
    npu_stream *stream = sample_stream();

    for (int i = 0; i < 8; i++) {
        npu_generator generator = {.seed = i, .offset = 8};
        uint64_t first = (uint64_t)(i + 1) * NPU_RANDOM_PART_STEP;
        struct sample *whole, *part;

        sample_case(i);
        whole = sample_output(NPU_F16 + i / 2, 3, shape);
        part = sample_output(whole->tensor.dtype, 2, (int64_t[]){33, 21});
        if (i % 2)
            OK(npu_random_normal_part(stream, &part->tensor, &generator, first, 3, 2));
        else
            OK(npu_random_uniform_part(stream, &part->tensor, &generator, first, -2, 4));
        draw(i % 2, whole, &generator);
        sample_download(whole);
        memcpy(part->values, whole->values + first, part->count * sizeof(double));
        SAMPLE_CHECK(part, 0);
    }
}

TEST(a_replayed_graph_follows_the_state_on_the_device)
{
    uint64_t *state = new_pinned_memory(2 * sizeof(*state));
    npu_generator captured = {.offset = 4, .device_state = state};
    struct sample *replayed = sample_output(NPU_F32, 3, shape);
    struct sample *direct = sample_like(NPU_F32, replayed);
    npu_graph *graph;

    OK(npu_graph_begin_capture(sample_stream(), NULL));
    draw(0, replayed, &captured);
    OK(npu_graph_end_capture(sample_stream(), &graph));
    for (uint64_t round = 0; round < 2; round++) {
        state[0] = 77;
        state[1] = 100 * round;
        OK(npu_graph_launch(graph, sample_stream()));
        draw(0, direct, &(npu_generator){.seed = 77, .offset = 100 * round + 4});
        sample_download(direct);
        memcpy(replayed->values, direct->values, direct->count * sizeof(double));
        SAMPLE_CHECK(replayed, 0);
    }
    OK(npu_graph_destroy(graph));
}

TEST(dropout_keeps_the_same_elements_with_bits_or_bools)
{
    for (int i = 0; i < 5; i++) {
        double drop = i / 4.0;
        struct sample *in, *out, *keep;
        npu_tensor bits;

        sample_case(i);
        in = sample_input(random_float_dtype(), 3, shape, -1, 1);
        out = sample_like(in->tensor.dtype, in);
        keep = sample_like(NPU_BOOL, in);
        bits = npu_tensor_dense(new_block(sample_stream(), 512), NPU_U8, 1, (int64_t[]){512});
        OK(npu_random_bernoulli(sample_stream(), &keep->tensor, &(npu_generator){.seed = i},
                                1 - drop));
        OK(npu_dropout_mask(sample_stream(), &bits, &(npu_generator){.seed = i}, drop));
        sample_download(keep);

        for (int64_t at = 0; at < in->count; at++)
            out->values[at] = i == 0 || keep->values[at] != 0 ? in->values[at] / (1 - drop) : 0;
        OK(npu_dropout_apply(sample_stream(), &out->tensor, &in->tensor, &bits, drop));
        SAMPLE_CHECK(out, 1e-6);
        OK(npu_fill(sample_stream(), &out->tensor, npu_scalar_int(9)));
        OK(npu_dropout_apply(sample_stream(), &out->tensor, &in->tensor, &keep->tensor, drop));
        SAMPLE_CHECK(out, 1e-6);
    }
    ck_assert_uint_eq(take_overflow_flags(), 0);
}

TEST(bad_draws_are_refused_and_leave_the_generator)
{
    npu_stream *stream = sample_stream();
    const npu_tensor *real = &SAMPLE_OF(NPU_F32, 1, 2, 3, 4, 5, 6, 7, 8, 9)->tensor;
    const npu_tensor *byte = &SAMPLE_OF(NPU_U8, 1)->tensor;
    npu_generator generator = {0};
    uint64_t ordinary[2];

    INVALID("generator is NULL", npu_random_uniform(stream, real, NULL, 0, 1));
    INVALID("output is u8", npu_random_uniform(stream, byte, &generator, 0, 1));
    INVALID("low is 2", npu_random_uniform(stream, real, &generator, 2, 1));
    INVALID("high is inf", npu_random_uniform(stream, real, &generator, 0, INFINITY));
    INVALID("first", npu_random_uniform_part(stream, real, &generator, 100, 0, 1));
    INVALID("first", npu_random_normal_part(stream, real, &generator, UINT64_C(1) << 40, 0, 1));
    INVALID("stddev", npu_random_normal(stream, real, &generator, 0, -1));
    INVALID("low is 2", npu_random_integer(stream, real, &generator, 2, 1));
    INVALID("probability", npu_random_bernoulli(stream, real, &generator, NAN));
    INVALID("mask is f32", npu_dropout_mask(stream, real, &generator, 0.5));
    INVALID("drop is 1.5", npu_dropout_mask(stream, byte, &generator, 1.5));
    INVALID("2 bytes", npu_dropout_apply(stream, real, real, byte, 0.5));
    generator.device_state = ordinary;
    INVALID("device_state", npu_random_normal(stream, real, &generator, 0, 1));
    ck_assert_uint_eq(generator.offset, 0);
}
