/* SPDX-License-Identifier: MIT */
#include <stdlib.h>

#include "sample.h"

/* An input, and its elements gathered row by row. */
struct rows {
    struct sample *input;
    uint32_t dims;
    int64_t kept[NPU_MAX_DIMS];
    int64_t count, length;
    double *elements;
};

static struct rows random_rows(npu_dtype dtype, int64_t max_count, double low, double high)
{
    int64_t shape[NPU_MAX_DIMS];
    int ndim = ref_random_shape(shape, ref_between(0, 3) ? 3 : NPU_MAX_DIMS, max_count);
    struct rows rows = {.input = sample_input(dtype, ndim, shape, dtype == NPU_U8 ? 0 : low, high),
                        .dims = ref_between(0, (1 << ndim) - 1),
                        .count = 1,
                        .length = 1};
    struct sample like = {.tensor.ndim = ndim};
    int64_t *filled;

    for (int d = 0; d < ndim; d++) {
        like.tensor.shape[d] = rows.kept[d] = rows.dims >> d & 1 ? 1 : shape[d];
        *(rows.dims >> d & 1 ? &rows.length : &rows.count) *= shape[d];
    }
    rows.elements = calloc(rows.input->count + 1, sizeof(double));
    filled = calloc(rows.count + 1, sizeof(*filled));
    for (int64_t at = 0; at < rows.input->count; at++) {
        int64_t row = sample_position(&like, ndim, shape, at);

        rows.elements[row * rows.length + filled[row]++] = rows.input->values[at];
    }
    free(filled);
    return rows;
}

/* With the reduced dimensions kept or left out, at random. */
static struct sample *output_for(const struct rows *rows, npu_dtype dtype)
{
    int64_t shape[NPU_MAX_DIMS];
    bool keep = ref_between(0, 1);
    int ndim = 0;

    for (int d = 0; d < rows->input->tensor.ndim; d++) {
        if (keep || !(rows->dims >> d & 1))
            shape[ndim++] = rows->kept[d];
    }
    return sample_output(dtype, ndim, shape);
}

static int64_t first_extreme(const double *row, int64_t length, bool largest)
{
    int64_t best = 0;

    for (int64_t i = 1; i < length && !isnan(row[best]); i++) {
        if (isnan(row[i]) || (largest ? row[i] > row[best] : row[i] < row[best]))
            best = i;
    }
    return best;
}

static double reference(npu_reduction reduction, const double *row, int64_t length)
{
    double sum = 0, product = 1, truths = 0, powers = 0, sizes = 0, squares = 0;

    for (int64_t i = 0; i < length; i++) {
        sum += row[i];
        product *= row[i];
        truths += row[i] != 0;
        powers += reduction == NPU_REDUCE_LOGSUMEXP ? exp(row[i]) : 0;
        sizes += fabs(row[i]);
        squares += row[i] * row[i];
    }
    /* clang-format off */
    switch (reduction) {
    case NPU_REDUCE_SUM:       return sum;
    case NPU_REDUCE_PROD:      return product;
    case NPU_REDUCE_MIN:       return row[first_extreme(row, length, false)];
    case NPU_REDUCE_MAX:       return row[first_extreme(row, length, true)];
    case NPU_REDUCE_MEAN:      return sum / (double)length;
    case NPU_REDUCE_ANY:       return truths > 0;
    case NPU_REDUCE_ALL:       return truths == (double)length;
    case NPU_REDUCE_ARGMIN:    return (double)first_extreme(row, length, false);
    case NPU_REDUCE_ARGMAX:    return (double)first_extreme(row, length, true);
    case NPU_REDUCE_LOGSUMEXP: return log(powers);
    case NPU_REDUCE_NORM1:     return sizes;
    default:                   return sqrt(squares);
    }
    /* clang-format on */
}

TEST(reductions_match_a_reference_over_any_dimensions)
{
    for (int i = 0; i < 20 * (NPU_REDUCE_NORM2 + 1); i++) {
        npu_reduction reduction = i / 20;
        bool position = reduction == NPU_REDUCE_ARGMIN || reduction == NPU_REDUCE_ARGMAX;
        bool extreme = position || reduction == NPU_REDUCE_MIN || reduction == NPU_REDUCE_MAX;
        double bound = reduction == NPU_REDUCE_PROD ? 1.2 : 5;
        struct sample *out;
        struct rows rows;
        npu_status status;

        sample_case(i);
        rows = random_rows(random_dtype(), i % 10 ? 400 : 12000, -bound, bound);
        out = output_for(&rows, position ? NPU_I64 : i % 2 ? NPU_F64 : NPU_F32);
        status =
            npu_reduce(sample_stream(), reduction, &out->tensor, &rows.input->tensor, rows.dims);
        if (extreme && !rows.length) {
            INVALID("no extreme", status);
        } else {
            OK(status);
            for (int64_t row = 0; row < rows.count; row++)
                out->values[row] =
                    reference(reduction, rows.elements + row * rows.length, rows.length);
            SAMPLE_CHECK(out, position ? 0 : 10 * tolerance_for(out->tensor.dtype));
        }
        free(rows.elements);
    }
}

TEST(extremes_come_with_their_first_position)
{
    for (int i = 0; i < 40; i++) {
        struct sample *values, *indices;
        struct rows rows;

        sample_case(i);
        rows = random_rows(random_dtype(), 2000, -9, 9);
        values = output_for(&rows, rows.input->tensor.dtype);
        indices = output_for(&rows, NPU_I64);
        for (int64_t row = 0; rows.length && row < rows.count; row++) {
            int64_t best = first_extreme(rows.elements + row * rows.length, rows.length, i % 2);

            values->values[row] = rows.elements[row * rows.length + best];
            indices->values[row] = (double)best;
        }
        free(rows.elements);
        if (!rows.length)
            continue;
        OK(npu_reduce_with_indices(sample_stream(), i % 2 ? NPU_REDUCE_MAX : NPU_REDUCE_MIN,
                                   &values->tensor, &indices->tensor, &rows.input->tensor,
                                   rows.dims));
        SAMPLE_CHECK(values, 0);
        SAMPLE_CHECK(indices, 0);
    }
}

TEST(a_nan_is_the_extreme)
{
    struct sample *in = SAMPLE_OF(NPU_F32, 1, INFINITY, NAN, 2, NAN, 0, 0, 0, 0, -INFINITY);
    struct sample *value = sample_output(NPU_F32, 0, NULL),
                  *index = sample_output(NPU_I64, 0, NULL);

    value->values[0] = NAN;
    index->values[0] = 2;
    for (npu_reduction reduction = NPU_REDUCE_MIN; reduction <= NPU_REDUCE_MAX; reduction++) {
        OK(npu_reduce_with_indices(sample_stream(), reduction, &value->tensor, &index->tensor,
                                   &in->tensor, 1));
        SAMPLE_CHECK(value, 0);
        SAMPLE_CHECK(index, 0);
    }
    ck_assert_uint_eq(take_overflow_flags(), 0);
}

TEST(variance_survives_a_large_mean)
{
    for (int i = 0; i < 30; i++) {
        struct sample *variance, *mean;
        double correction = i % 2;
        struct rows rows;

        sample_case(i);
        rows = random_rows(i % 3 ? NPU_F32 : NPU_F64, 2000, 9997, 10003);
        variance = output_for(&rows, NPU_F32);
        mean = output_for(&rows, NPU_F32);
        for (int64_t row = 0; row < rows.count; row++) {
            const double *elements = rows.elements + row * rows.length;

            mean->values[row] = reference(NPU_REDUCE_MEAN, elements, rows.length);
            for (int64_t at = 0; at < rows.length; at++)
                variance->values[row] += pow(elements[at] - mean->values[row], 2);
            variance->values[row] /= fmax(0, (double)rows.length - correction);
        }
        OK(npu_variance(sample_stream(), &variance->tensor, &mean->tensor, &rows.input->tensor,
                        rows.dims, correction));
        SAMPLE_CHECK(variance, 1e-3);
        SAMPLE_CHECK(mean, 1e-5);
        free(rows.elements);
    }
}

TEST(a_long_sum_of_floats_stays_accurate)
{
    const int64_t count = 20000000;
    struct sample *sum = sample_output(NPU_F32, 0, NULL);
    npu_tensor tenths = npu_tensor_dense(new_block(sample_stream(), 2 * count), NPU_F16, 1, &count);

    OK(npu_fill(sample_stream(), &tenths, npu_scalar_float(0.1)));
    OK(npu_reduce(sample_stream(), NPU_REDUCE_SUM, &sum->tensor, &tenths, 1));
    sum->values[0] = (double)count * ref_round(NPU_F16, 0.1);
    SAMPLE_CHECK(sum, 1e-6);
}

TEST(bad_reductions_are_refused)
{
    npu_stream *stream = sample_stream();
    const npu_tensor *in = &sample_input(NPU_F32, 2, (int64_t[]){3, 4}, 0, 1)->tensor;
    const npu_tensor *out = &sample_output(NPU_F32, 1, (int64_t[]){3})->tensor;
    const npu_tensor *whole = &sample_output(NPU_I64, 1, (int64_t[]){3})->tensor;

    OK(npu_reduce(stream, NPU_REDUCE_SUM, out, in, 2));
    INVALID("output has the shape [3], not [4]", npu_reduce(stream, NPU_REDUCE_SUM, out, in, 1));
    INVALID("dims", npu_reduce(stream, NPU_REDUCE_SUM, out, in, 4));
    INVALID("reduction 99", npu_reduce(stream, 99, out, in, 2));
    INVALID("input is NULL", npu_reduce(stream, NPU_REDUCE_SUM, out, NULL, 2));
    INVALID("output is NULL", npu_reduce(stream, NPU_REDUCE_SUM, NULL, in, 2));
    INVALID("reduction", npu_reduce_with_indices(stream, NPU_REDUCE_SUM, out, whole, in, 2));
    INVALID("indices is NULL", npu_reduce_with_indices(stream, NPU_REDUCE_MAX, out, NULL, in, 2));
    INVALID("variance is i64", npu_variance(stream, whole, NULL, in, 2, 1));
    INVALID("mean", npu_variance(stream, out, in, in, 2, 1));
}
