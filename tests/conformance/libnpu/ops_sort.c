/* SPDX-License-Identifier: MIT */
#include "sample.h"

/* A random tensor, seen as rows along one of its dimensions. */
struct rows {
    struct sample *input;
    int dim;
    int64_t length, inner;
};

static struct rows random_rows(npu_dtype dtype, double high)
{
    int64_t shape[NPU_MAX_DIMS];
    int ndim = ref_random_shape(shape, 4, 150);
    struct rows rows = {sample_input(dtype, ndim, shape, 0, high),
                        ndim ? (int)ref_between(0, ndim - 1) : 0, 1, 1};

    for (int d = rows.dim; d < ndim; d++)
        *(d == rows.dim ? &rows.length : &rows.inner) *= shape[d];
    return rows;
}

TEST(scans_equal_the_reference)
{
    for (int seed = 0; seed < 80; seed++) {
        sample_case(seed);
        npu_scan_op op = seed % 5;
        struct rows rows = random_rows(random_dtype(), op == NPU_SCAN_PRODUCT ? 1.9 : 9);
        const double *in = rows.input->values;
        bool extreme = op == NPU_SCAN_MIN || op == NPU_SCAN_MAX;
        struct sample *output =
            sample_like(op == NPU_SCAN_LOGSUMEXP ? NPU_F64 : rows.input->tensor.dtype, rows.input);
        struct sample *indices = extreme ? sample_like(NPU_I64, output) : NULL;

        OK(npu_scan(sample_stream(), op, &output->tensor, tensor_of(indices), &rows.input->tensor,
                    rows.dim));
        for (int64_t i = 0; i < output->count; i++) {
            int64_t place = i / rows.inner % rows.length;
            double a = place ? output->values[i - rows.inner] : 0, b = in[i];

            output->values[i] =
                !place ? b
                       : (double[]){a + b, a * b, fmin(a, b), fmax(a, b), log(exp(a) + exp(b))}[op];
            if (extreme)
                indices->values[i] =
                    output->values[i] == b ? (double)place : indices->values[i - rows.inner];
        }
        SAMPLE_CHECK(output, op == NPU_SCAN_LOGSUMEXP ? 1e-12 : 0);
        SAMPLE_CHECK(indices, 0);
    }
}

TEST(sort_and_topk_are_stable)
{
    for (int seed = 0; seed < 80; seed++) {
        sample_case(seed);
        struct rows rows = random_rows(random_dtype(), 9);
        npu_tensor kept = rows.input->tensor;
        const double *in = rows.input->values;
        bool descending = seed % 2, partial = seed % 4 > 1 && kept.ndim;
        int64_t keep = kept.shape[rows.dim] = partial ? ref_between(0, rows.length) : rows.length;
        struct sample *output = sample_output(kept.dtype, kept.ndim, kept.shape),
                      *indices = sample_like(NPU_I64, output);

        OK((partial ? npu_topk : npu_sort)(sample_stream(), &output->tensor, &indices->tensor,
                                           &rows.input->tensor, rows.dim, descending));
        for (int64_t i = 0; i < rows.input->count; i++) {
            int64_t place = i / rows.inner % rows.length, before = 0;

            for (int64_t j = 0; j < rows.length; j++) {
                double other = in[i + (j - place) * rows.inner];

                before += other == in[i] ? j < place : (other > in[i]) == descending;
            }
            if (before < keep) {
                int64_t to =
                    (i / rows.inner / rows.length * keep + before) * rows.inner + i % rows.inner;

                output->values[to] = in[i];
                indices->values[to] = (double)place;
            }
        }
        SAMPLE_CHECK(output, 0);
        SAMPLE_CHECK(indices, 0);
    }
}

TEST(a_long_row_is_sorted_in_place)
{
    sample_case(0);
    const int64_t length = 100003;
    int32_t *data = new_pinned_memory(length * sizeof(*data));
    npu_tensor row = npu_tensor_dense(data, NPU_I32, 1, &length);
    int64_t misplaced = 0;

    for (int64_t i = 0; i < length; i++)
        data[i] = (int32_t)(i * 7919 % length);
    OK(npu_sort(sample_stream(), &row, NULL, &row, 0, false));
    OK(npu_stream_synchronize(sample_stream()));
    for (int64_t i = 0; i < length; i++)
        misplaced += data[i] != i;
    ck_assert_int_eq(misplaced, 0);
}

TEST(searchsorted_equals_the_reference)
{
    for (int seed = 0; seed < 40; seed++) {
        sample_case(seed);
        npu_dtype dtype = random_dtype();
        bool right = seed % 2, shared = seed % 4 > 1;
        const int64_t shape[] = {3, seed % 13};
        struct sample *sorted = sample_distinct(dtype, 2 - shared, shape + shared, 0, 9);
        struct sample *values = sample_input(dtype, 2, (int64_t[]){3, 7}, 0, 10);
        struct sample *output = sample_like(ref_between(NPU_I32, NPU_I64), values);

        OK(npu_sort(sample_stream(), &sorted->tensor, NULL, &sorted->tensor, -1, false));
        OK(npu_searchsorted(sample_stream(), &output->tensor, &sorted->tensor, &values->tensor,
                            right));
        for (int64_t i = 0; i < values->count; i++) {
            const double *row = sorted->values + (shared ? 0 : i / 7 * shape[1]);

            for (int64_t j = 0; j < shape[1]; j++)
                output->values[i] +=
                    row[j] < values->values[i] || (right && row[j] == values->values[i]);
        }
        SAMPLE_CHECK(output, 0);
    }
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *stream = sample_stream();
    const npu_tensor *reals = &SAMPLE_OF(NPU_F32, 1, 2)->tensor,
                     *three = &SAMPLE_OF(NPU_F32, 0, 0, 0)->tensor;
    const npu_tensor *pair = &SAMPLE_OF(NPU_I64, 0, 1)->tensor;

    INVALID("op 5", npu_scan(stream, 5, reals, NULL, reals, 0));
    INVALID("output is i64", npu_scan(stream, NPU_SCAN_SUM, pair, NULL, reals, 0));
    INVALID("indices is given", npu_scan(stream, NPU_SCAN_SUM, reals, pair, reals, 0));
    INVALID("dim is -2", npu_scan(stream, NPU_SCAN_SUM, reals, NULL, reals, -2));
    INVALID("output is NULL", npu_sort(stream, NULL, NULL, reals, 0, false));
    INVALID("indices is f32", npu_sort(stream, NULL, reals, reals, 0, false));
    INVALID("output has the shape [2], not [3]", npu_sort(stream, reals, NULL, three, 0, false));
    INVALID("output has the shape [3], not [2]", npu_topk(stream, three, NULL, reals, 0, true));
    INVALID("values is i64", npu_searchsorted(stream, pair, reals, pair, false));
    INVALID("output is f32", npu_searchsorted(stream, reals, reals, reals, false));
}
