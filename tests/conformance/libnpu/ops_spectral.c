/* SPDX-License-Identifier: MIT */
#include "matrix.h"

/* Makes a random matrix one of the kinds that stall or mislead an iteration. */
static struct matrix make_awkward(struct matrix a, int kind)
{
    if (kind == 1 && a.columns > 2) /* of rank 2 */
        return matrix_product(matrix_resize(a, a.rows, 2), matrix_resize(a, 2, a.columns));
    FOR_ELEMENTS (a, i, j) {
        double complex *x = &AT(a, i, j);

        if (kind == 2) /* graded upwards */
            *x *= pow(2, -3.0 * (double)(a.rows - i + a.columns - j) * 8 / (double)a.rows);
        else if (kind == 3) /* with zeros on the diagonal of its band, and values that repeat */
            *x = j == i + 1 || (i == j && i % 3 == 1);
        else if (kind == 4) /* mostly empty */
            *x *= ref_between(0, 5) == 0;
    }
    return a;
}

/* The first columns of left, times the values, times the first rows of right. */
static struct matrix recompose(struct matrix left, const double *values, int64_t count,
                               struct matrix right)
{
    left = matrix_resize(left, left.rows, count);
    FOR_ELEMENTS (left, i, j)
        AT(left, i, j) *= values[j];
    return matrix_product(left, matrix_resize(right, count, right.columns));
}

static void check_orthonormal(const struct matrix_case *c, struct matrix vectors)
{
    MATRIX_CHECK(c, matrix_apply(vectors, vectors, ADJOINT),
                 matrix_identity(vectors.columns, vectors.columns), 1);
}

/* Values that were found without vectors are the very same. */
static void check_alone(struct sample *alone, const struct sample *values)
{
    memcpy(alone->values, values->values, values->count * sizeof(double));
    SAMPLE_CHECK(alone, 0);
}

TEST(eigenvectors_are_orthonormal_and_multiply_out)
{
    for (int seed = 0; seed < 42; seed++) {
        struct matrix_case c = matrix_case(seed);
        uint32_t upper = ref_between(0, 1) ? NPU_LINALG_UPPER : 0;
        int64_t n = random_side(&c);
        struct sample *a = matrix_sample(&c, n, n), *info = plain_sample(&c, NPU_I32, -1);
        struct sample *vectors = ref_between(0, 1) ? matrix_sample(&c, n, n) : a;
        struct sample *values = plain_sample(&c, c.dtype, n), *alone = plain_sample(&c, c.dtype, n);
        struct matrix whole[9];

        for (int64_t k = 0; k < c.count; k++) {
            struct matrix half = make_awkward(matrix_get(&c, a, k), seed < 3 ? 0 : seed % 6);

            whole[k] = matrix_turn(half, ADJOINT);
            FOR_ELEMENTS (half, i, j)
                AT(whole[k], i, j) += AT(half, i, j);
            matrix_set(&c, a, k, hide(whole[k], upper));
        }
        sample_upload(a);
        OK(npu_eigh(sample_stream(), &alone->tensor, NULL, NULL, &a->tensor, c.flags | upper));
        OK(npu_eigh(sample_stream(), &values->tensor, &vectors->tensor, &info->tensor, &a->tensor,
                    c.flags | upper));
        expect_all(info, 0);
        receive(values);
        receive(vectors);
        check_alone(alone, values);
        for (int64_t k = 0; k < c.count; k++) {
            struct matrix z = matrix_get(&c, vectors, k);
            const double *these = values->values + k * n;

            for (int64_t i = 1; i < n; i++)
                ck_assert(these[i - 1] <= these[i]);
            check_orthonormal(&c, z);
            MATRIX_CHECK(&c, recompose(z, these, n, matrix_turn(z, ADJOINT)), whole[k],
                         2 * matrix_size(whole[k]));
        }
        ck_assert_uint_eq(take_overflow_flags(), 0);
    }
}

TEST(singular_vectors_are_orthonormal_and_multiply_out)
{
    for (int seed = 0; seed < 42; seed++) {
        struct matrix_case c = matrix_case(seed);
        int64_t m = seed == 2 ? 17 : random_side(&c), n = seed == 1 ? 20 : random_side(&c);
        int64_t count = m < n ? m : n;
        struct sample *a = matrix_sample(&c, m, n), *info = plain_sample(&c, NPU_I32, -1);
        struct sample *u = matrix_sample(&c, m, ref_between(0, 1) ? m : count);
        struct sample *vh = matrix_sample(&c, ref_between(0, 1) ? n : count, n);
        struct sample *values = plain_sample(&c, c.dtype, count);
        struct sample *alone = plain_sample(&c, c.dtype, count);

        for (int64_t k = 0; k < c.count; k++)
            matrix_set(&c, a, k, make_awkward(matrix_get(&c, a, k), seed < 3 ? 0 : seed % 6));
        sample_upload(a);
        OK(npu_svd(sample_stream(), NULL, &alone->tensor, NULL, NULL, &a->tensor, c.flags));
        OK(npu_svd(sample_stream(), &u->tensor, &values->tensor, &vh->tensor, &info->tensor,
                   &a->tensor, c.flags));
        expect_all(info, 0);
        receive(values);
        receive(u);
        receive(vh);
        check_alone(alone, values);
        for (int64_t k = 0; k < c.count; k++) {
            struct matrix left = matrix_get(&c, u, k), right = matrix_get(&c, vh, k);
            struct matrix whole = matrix_get(&c, a, k);
            const double *these = values->values + k * count;

            for (int64_t i = 0; i < count; i++)
                ck_assert(these[i] >= (i + 1 < count ? these[i + 1] : 0));
            check_orthonormal(&c, left);
            check_orthonormal(&c, matrix_turn(right, ADJOINT));
            MATRIX_CHECK(&c, recompose(left, these, count, right), whole, 2 * matrix_size(whole));
        }
        ck_assert_uint_eq(take_overflow_flags(), 0);
    }
}

/* Each matrix is [2 1; 1 2] times a scale, so its values are 1 and 3 times that. */
TEST_LOOP(any_scale_works_and_a_matrix_that_is_not_finite_is_reported, 2)
{
    static const double scales[] = {1, 0x1p1021, 0x1p-1060, 0, NAN, INFINITY};
    const struct matrix_case c = {NPU_F64, 0, 1, {COUNT_OF(scales)}, COUNT_OF(scales), 2};

    sample_case(0);
    struct sample *a = matrix_sample(&c, 2, 2), *values = plain_sample(&c, NPU_F64, 2);
    struct sample *info = plain_sample(&c, NPU_I32, -1);

    for (int i = 0; i < a->count; i++)
        a->values[i] = (i % 4 % 3 ? 1 : 2) * scales[i / 4];
    sample_upload(a);
    OK(_i ? npu_svd(sample_stream(), NULL, &values->tensor, NULL, &info->tensor, &a->tensor, 0)
          : npu_eigh(sample_stream(), &values->tensor, NULL, &info->tensor, &a->tensor, 0));
    receive(values);
    for (int i = 0; i < values->count; i++) {
        double expected = (i % 2 == _i ? 1 : 3) * scales[i / 2], actual = values->values[i];

        ck_assert(isfinite(expected) ? fabs(actual - expected) <= 1e-15 * expected : isnan(actual));
    }
    memcpy(info->values, (double[]){0, 0, 0, 0, NPU_SPECTRAL_HAS_NAN, NPU_SPECTRAL_HAS_INFINITY},
           sizeof(scales));
    SAMPLE_CHECK(info, 0);
}

TEST(a_graph_replays_the_iteration_on_other_matrices)
{
    sample_case(0);
    struct sample *a = SAMPLE_OF(NPU_F64, 0, 0, 0, 0), *values = SAMPLE_OF(NPU_F64, 0, 0);
    npu_tensor matrix = npu_tensor_dense(a->tensor.data, NPU_F64, 2, (int64_t[]){2, 2});
    npu_graph *graph;

    OK(npu_graph_begin_capture(sample_stream(), NULL));
    OK(npu_eigh(sample_stream(), &values->tensor, &matrix, NULL, &matrix, 0));
    OK(npu_graph_end_capture(sample_stream(), &graph));
    for (int beside = 1; beside <= 2; beside++) {
        memcpy(a->values, (double[]){5, beside, beside, 5}, 4 * sizeof(double));
        sample_upload(a);
        OK(npu_graph_launch(graph, sample_stream()));
        memcpy(values->values, (double[]){5 - beside, 5 + beside}, 2 * sizeof(double));
        memcpy(a->values, (double[]){-M_SQRT1_2, M_SQRT1_2, M_SQRT1_2, M_SQRT1_2},
               4 * sizeof(double));
        SAMPLE_CHECK(values, 1e-14);
        SAMPLE_CHECK(a, 1e-14);
    }
    OK(npu_graph_destroy(graph));
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *s = sample_stream();
    const npu_tensor *square = &sample_output(NPU_F32, 2, (int64_t[]){3, 3})->tensor;
    const npu_tensor *wide = &sample_output(NPU_F32, 2, (int64_t[]){3, 5})->tensor;
    const npu_tensor *between = &sample_output(NPU_F32, 2, (int64_t[]){4, 5})->tensor;
    const npu_tensor *three = &sample_output(NPU_F32, 1, (int64_t[]){3})->tensor;
    int64_t order = NPU_SPECTRAL_MAX_VALUES + 1;
    npu_tensor many = npu_tensor_dense(new_device_memory(0, order * 4), NPU_F32, 1, &order);
    npu_tensor huge = {.data = many.data, .dtype = NPU_F32, .ndim = 2, .shape = {order, order}};

    INVALID("a is 3 by 5, and not square", npu_eigh(s, three, NULL, NULL, wide, 0));
    INVALID("values is NULL", npu_eigh(s, NULL, square, NULL, square, 0));
    INVALID("vectors has the shape [3, 5]", npu_eigh(s, three, wide, NULL, square, 0));
    INVALID("only one of u and vh", npu_svd(s, square, three, NULL, NULL, wide, 0));
    INVALID("vh holds 4 vectors, not 3 or 5", npu_svd(s, square, three, between, NULL, wide, 0));
    FAILS(NPU_ERROR_LIMIT, "32769 values", npu_eigh(s, &many, NULL, NULL, &huge, 0));
}
