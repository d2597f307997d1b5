/* SPDX-License-Identifier: MIT */
#include "matrix.h"

#define CASES 24

/* Some of these flags. */
static uint32_t some_of(uint32_t flags)
{
    return (uint32_t)ref_random() & flags;
}

/* A right-hand side for a matrix of order n, and room for the result, which may be the same. */
struct sides {
    struct sample *b, *x;
    struct matrix before[9];
};

static struct sides random_sides(const struct matrix_case *c, int64_t n, uint32_t flags)
{
    int64_t count = random_side(c), rows = flags & NPU_LINALG_RIGHT ? count : n;
    struct sides sides = {.b = matrix_sample(c, rows, n + count - rows)};

    sides.x = ref_between(0, 2) ? matrix_sample(c, rows, n + count - rows) : sides.b;
    for (int64_t i = 0; i < c->count; i++)
        sides.before[i] = matrix_get(c, sides.b, i);
    return sides;
}

static void check_solution(const struct matrix_case *c, struct sides *sides, int64_t index,
                           struct matrix a, uint32_t flags)
{
    sample_download(sides->x);

    struct matrix x = matrix_get(c, sides->x, index);

    MATRIX_CHECK(c, matrix_apply(a, x, flags), sides->before[index],
                 matrix_size(a) * matrix_size(x));
}

TEST(triangular_systems_are_solved_in_every_orientation)
{
    for (int seed = 0; seed < 3 * CASES; seed++) {
        struct matrix_case c = matrix_case(seed);
        uint32_t flags = some_of(NPU_LINALG_UPPER | NPU_LINALG_UNIT | NPU_LINALG_RIGHT | ADJOINT);
        int64_t n = random_side(&c);
        struct sample *a = matrix_sample(&c, n, n);
        struct sides sides = random_sides(&c, n, flags);

        for (int64_t k = 0; k < c.count; k++) {
            struct matrix m = matrix_get(&c, a, k);

            FOR_ELEMENTS (m, i, j)
                AT(m, i, j) = i == j ? AT(m, i, j) + 2 : AT(m, i, j) / 4;
            matrix_set(&c, a, k, hide(m, flags));
        }
        sample_upload(a);
        OK(npu_solve_triangular(sample_stream(), &sides.x->tensor, &a->tensor, &sides.b->tensor,
                                c.flags | flags));
        receive(sides.x);
        for (int64_t k = 0; k < c.count; k++)
            check_solution(&c, &sides, k, matrix_triangle(matrix_get(&c, a, k), flags), flags);
        ck_assert_uint_eq(take_overflow_flags(), 0);
    }
}

TEST(one_matrix_serves_a_batch_of_right_hand_sides)
{
    sample_case(0);
    struct sample *a = SAMPLE_OF(NPU_F32, 2, NAN, 1, 4), *b = SAMPLE_OF(NPU_F32, 2, 9, 6, 7);
    struct sample *x = sample_output(NPU_F32, 3, (int64_t[]){2, 2, 1});
    npu_tensor matrix = npu_tensor_dense(a->tensor.data, NPU_F32, 2, (int64_t[]){2, 2});
    npu_tensor sides = npu_tensor_dense(b->tensor.data, NPU_F32, 3, x->tensor.shape);

    OK(npu_solve_triangular(sample_stream(), &x->tensor, &matrix, &sides, 0));
    memcpy(x->values, (double[]){1, 2, 3, 1}, 4 * sizeof(double));
    SAMPLE_CHECK(x, 0);
}

TEST(cholesky_factors_multiply_out_solve_and_invert)
{
    for (int seed = 0; seed < CASES; seed++) {
        struct matrix_case c = matrix_case(seed);
        uint32_t upper = some_of(NPU_LINALG_UPPER), flags = c.flags | upper;
        int64_t n = random_side(&c);
        struct sample *a = matrix_sample(&c, n, n), *info = plain_sample(&c, NPU_I32, -1);
        struct sample *factor = seed % 3 ? matrix_sample(&c, n, n) : a;
        struct sample *inverse = matrix_sample(&c, n, n);
        struct sides sides = random_sides(&c, n, 0);
        struct matrix whole[9];

        for (int64_t k = 0; k < c.count; k++) {
            struct matrix root = matrix_get(&c, a, k);

            whole[k] = matrix_apply(root, root, ADJOINT);
            for (int64_t i = 0; i < n; i++)
                AT(whole[k], i, i) += 1;
            matrix_set(&c, a, k, hide(whole[k], upper));
        }
        sample_upload(a);
        OK(npu_cholesky(sample_stream(), &factor->tensor, &info->tensor, &a->tensor, flags));
        OK(npu_cholesky_solve(sample_stream(), &sides.x->tensor, &factor->tensor, &sides.b->tensor,
                              flags));
        OK(npu_cholesky_inverse(sample_stream(), &inverse->tensor, NULL, &factor->tensor, flags));
        expect_all(info, 0);
        receive(factor);
        receive(inverse);
        for (int64_t k = 0; k < c.count; k++) {
            struct matrix f = matrix_get(&c, factor, k);
            double size = matrix_size(whole[k]);

            MATRIX_CHECK(&c, f, matrix_triangle(f, upper), 0);
            MATRIX_CHECK(&c, matrix_apply(f, f, ADJOINT | (upper ? 0 : NPU_LINALG_RIGHT)), whole[k],
                         size);
            MATRIX_CHECK(&c, matrix_product(whole[k], matrix_get(&c, inverse, k)),
                         matrix_identity(n, n), size);
            check_solution(&c, &sides, k, whole[k], 0);
        }
        ck_assert_uint_eq(take_overflow_flags(), 0);
    }
}

/* Identities, but for a zero on each one's diagonal at another place; the last is whole. */
TEST(info_names_the_first_bad_column_of_each_matrix)
{
    static const int places[] = {1, 16, 17, 39, 0};
    const struct matrix_case c = {NPU_F32, 0, 1, {COUNT_OF(places)}, COUNT_OF(places), 40};

    sample_case(0);
    struct sample *a = matrix_sample(&c, 40, 40), *out = matrix_sample(&c, 40, 40);
    struct sample *pivots = plain_sample(&c, NPU_I32, 40);
    npu_stream *stream = sample_stream();

    for (int k = 0; k < c.count; k++) {
        struct matrix m = matrix_identity(40, 40);

        if (places[k])
            AT(m, places[k] - 1, places[k] - 1) = AT(m, 39, 39) = 0;
        matrix_set(&c, a, k, m);
    }
    sample_upload(a);
    for (int which = 0; which < 4; which++) {
        struct sample *info = plain_sample(&c, NPU_I32, -1);
        const npu_tensor *to = &out->tensor, *from = &a->tensor;

        OK(which == 0   ? npu_cholesky(stream, to, &info->tensor, from, 0)
           : which == 1 ? npu_lu(stream, to, &pivots->tensor, &info->tensor, from, 0)
           : which == 2 ? npu_ldl(stream, to, &pivots->tensor, &info->tensor, from, 0)
                        : npu_cholesky_inverse(stream, to, &info->tensor, from, 0));
        for (int k = 0; k < c.count; k++)
            info->values[k] = places[k];
        SAMPLE_CHECK(info, 0);
        receive(out);
        MATRIX_CHECK(&c, matrix_get(&c, out, c.count - 1), matrix_identity(40, 40), 0);
    }
}

static struct matrix multiply_lu(struct matrix lu)
{
    int64_t steps = lu.rows < lu.columns ? lu.rows : lu.columns;
    struct matrix l = matrix_triangle(matrix_resize(lu, lu.rows, steps), NPU_LINALG_UNIT);

    return matrix_product(l,
                          matrix_triangle(matrix_resize(lu, steps, lu.columns), NPU_LINALG_UPPER));
}

TEST(lu_factors_multiply_out_and_solve)
{
    for (int seed = 0; seed < 2 * CASES; seed++) {
        struct matrix_case c = matrix_case(seed);
        uint32_t flags = some_of(NPU_LINALG_RIGHT | ADJOINT);
        int64_t m = random_side(&c), n = seed % 3 == 2 ? random_side(&c) : m, steps = m < n ? m : n;
        struct sample *a = matrix_sample(&c, m, n), *lu = matrix_sample(&c, m, n);
        struct sample *pivots = plain_sample(&c, NPU_I32, steps);
        struct sample *order = plain_sample(&c, NPU_I32, m), *info = plain_sample(&c, NPU_I32, -1);
        struct sides sides = random_sides(&c, n, flags);

        OK(npu_lu(sample_stream(), &lu->tensor, &pivots->tensor, &info->tensor, &a->tensor,
                  c.flags));
        OK(npu_lu_order(sample_stream(), &order->tensor, &pivots->tensor));
        if (m == n)
            OK(npu_lu_solve(sample_stream(), &sides.x->tensor, &lu->tensor, &pivots->tensor,
                            &sides.b->tensor, c.flags | flags));
        expect_all(info, 0);
        receive(lu);
        receive(pivots);
        for (int64_t k = 0; k < c.count; k++) {
            struct matrix whole = matrix_get(&c, a, k), moved = matrix_turn(whole, 0);
            struct matrix factors = matrix_get(&c, lu, k);
            double *rows = order->values + k * m;

            for (int64_t i = 0; i < m; i++)
                rows[i] = (double)i;
            for (int64_t i = 0; i < steps; i++) {
                int64_t other = (int64_t)pivots->values[k * steps + i] - 1;
                double kept = rows[i];

                ck_assert(other >= i && other < m);
                rows[i] = rows[other];
                rows[other] = kept;
            }
            FOR_ELEMENTS (moved, i, j)
                AT(moved, i, j) = AT(whole, (int64_t)rows[i], j);
            MATRIX_CHECK(&c, multiply_lu(factors), moved, matrix_size(factors));
            ck_assert_double_le(matrix_size(matrix_triangle(factors, NPU_LINALG_UNIT)),
                                c.flags ? 1.4143 : 1);
            if (m == n)
                check_solution(&c, &sides, k, whole, flags);
        }
        SAMPLE_CHECK(order, 0);
    }
}

TEST(lu_without_pivots_keeps_the_rows_in_place)
{
    sample_case(0);
    struct sample *a = SAMPLE_OF(NPU_F64, 1, 2, 3, 4);
    npu_tensor matrix = npu_tensor_dense(a->tensor.data, NPU_F64, 2, (int64_t[]){2, 2});

    OK(npu_lu(sample_stream(), &matrix, NULL, NULL, &matrix, 0));
    a->values[3] = -2;
    SAMPLE_CHECK(a, 0);
}

TEST(qr_factors_multiply_out_and_q_is_applied_without_being_formed)
{
    for (int seed = 0; seed < CASES; seed++) {
        struct matrix_case c = matrix_case(seed);
        uint32_t flags = some_of(NPU_LINALG_RIGHT | ADJOINT);
        int64_t m = random_side(&c), n = random_side(&c), steps = m < n ? m : n;
        struct sample *a = matrix_sample(&c, m, n), *qr = matrix_sample(&c, m, n);
        struct sample *tau = matrix_sample(&c, steps, -1), *q = matrix_sample(&c, m, m);
        struct sample *thin = matrix_sample(&c, m, steps);
        struct sides sides = random_sides(&c, m, flags);

        OK(npu_qr(sample_stream(), &qr->tensor, &tau->tensor, &a->tensor, c.flags));
        OK(npu_qr_form(sample_stream(), &q->tensor, &qr->tensor, &tau->tensor, c.flags));
        OK(npu_qr_form(sample_stream(), &thin->tensor, &qr->tensor, &tau->tensor, c.flags));
        OK(npu_qr_multiply(sample_stream(), &sides.x->tensor, &qr->tensor, &tau->tensor,
                           &sides.b->tensor, c.flags | flags));
        receive(qr);
        receive(q);
        receive(thin);
        receive(sides.x);
        for (int64_t k = 0; k < c.count; k++) {
            struct matrix whole = matrix_get(&c, q, k);
            struct matrix r = matrix_triangle(matrix_get(&c, qr, k), NPU_LINALG_UPPER);

            MATRIX_CHECK(&c, matrix_apply(whole, whole, ADJOINT), matrix_identity(m, m), 1);
            MATRIX_CHECK(&c, matrix_product(whole, r), matrix_get(&c, a, k), 1);
            MATRIX_CHECK(&c, matrix_get(&c, thin, k), matrix_resize(whole, m, steps), 1);
            MATRIX_CHECK(&c, matrix_get(&c, sides.x, k),
                         matrix_apply(whole, sides.before[k], flags), 1);
        }
        ck_assert_uint_eq(take_overflow_flags(), 0);
    }
}

/* The head becomes minus the norm, with the head's sign. A column that is done has a tau of 0. */
TEST(reflections_have_lapacks_signs_at_any_scale)
{
    static const double scales[] = {1, -0x1p100, 0x1p-100};

    for (size_t i = 0; i < COUNT_OF(scales); i++) {
        double scale = scales[i];

        sample_case(i);
        struct sample *a = SAMPLE_OF(NPU_F32, 3 * scale, 0, 4 * scale, 0);
        struct sample *tau = SAMPLE_OF(NPU_F32, 9, 9);
        npu_tensor matrix = npu_tensor_dense(a->tensor.data, NPU_F32, 2, (int64_t[]){2, 2});

        OK(npu_qr(sample_stream(), &matrix, &tau->tensor, &matrix, 0));
        memcpy(a->values, (double[]){-5 * scale, 0, 0.5, 0}, 4 * sizeof(double));
        memcpy(tau->values, (double[]){1.6, 0}, 2 * sizeof(double));
        SAMPLE_CHECK(a, 0);
        SAMPLE_CHECK(tau, 0);
    }
}

TEST(ldl_factors_solve_indefinite_systems)
{
    int pairs = 0;

    for (int seed = 0; seed < CASES; seed++) {
        struct matrix_case c = matrix_case(seed);
        uint32_t flags = c.flags | some_of(NPU_LINALG_HERMITIAN);
        bool hermitian = flags & NPU_LINALG_HERMITIAN;
        int64_t n = random_side(&c);
        struct sample *a = matrix_sample(&c, n, n), *ld = matrix_sample(&c, n, n);
        struct sample *pivots = plain_sample(&c, NPU_I32, n), *info = plain_sample(&c, NPU_I32, -1);
        struct sides sides = random_sides(&c, n, 0);
        struct matrix whole[9];

        for (int64_t k = 0; k < c.count; k++) {
            struct matrix half = matrix_get(&c, a, k);

            whole[k] = matrix_turn(half, hermitian ? ADJOINT : NPU_LINALG_TRANSPOSE);
            FOR_ELEMENTS (half, i, j)
                AT(whole[k], i, j) += AT(half, i, j);
            matrix_set(&c, a, k, hide(whole[k], 0));
        }
        sample_upload(a);
        OK(npu_ldl(sample_stream(), &ld->tensor, &pivots->tensor, &info->tensor, &a->tensor,
                   flags));
        OK(npu_ldl_solve(sample_stream(), &sides.x->tensor, &ld->tensor, &pivots->tensor,
                         &sides.b->tensor, flags));
        expect_all(info, 0);
        receive(ld);
        receive(pivots);
        for (int64_t k = 0; k < c.count; k++)
            check_solution(&c, &sides, k, whole[k], 0);
        for (int64_t i = 0; i < pivots->count; i++)
            pairs += pivots->values[i] < 0;
        ck_assert_uint_eq(take_overflow_flags(), 0);
    }
    ck_assert_int_gt(pairs, 20);
}

TEST_LOOP(a_pivot_that_names_no_row_faults, 4)
{
    static const double bad[][2] = {{0, 2}, {1, 3}, {1, -2}, {-3, -3}};

    sample_case(0);
    struct sample *a = SAMPLE_OF(NPU_F32, 1, 0, 0, 1), *b = SAMPLE_OF(NPU_F32, 1, 2);
    struct sample *pivots = sample_of(NPU_I32, 2, bad[_i]);
    npu_tensor matrix = npu_tensor_dense(a->tensor.data, NPU_F32, 2, (int64_t[]){2, 2});
    npu_tensor x = npu_tensor_dense(b->tensor.data, NPU_F32, 2, (int64_t[]){2, 1});
    npu_status status = (_i < 2 ? npu_lu_solve : npu_ldl_solve)(sample_stream(), &x, &matrix,
                                                                &pivots->tensor, &x, 0);

    FAILS(NPU_ERROR_DEVICE_FAULT, _i < 2 ? "npu_lu_solve" : "npu_ldl_solve",
          status == NPU_OK ? npu_stream_synchronize(sample_stream()) : status);
}

TEST(bad_arguments_are_named)
{
    sample_case(0);
    npu_stream *s = sample_stream();
    const npu_tensor *square = &sample_output(NPU_F32, 2, (int64_t[]){3, 3})->tensor;
    const npu_tensor *other = &sample_output(NPU_F32, 2, (int64_t[]){3, 3})->tensor;
    const npu_tensor *wide = &sample_output(NPU_F32, 2, (int64_t[]){3, 4})->tensor;
    const npu_tensor *one = &sample_output(NPU_F32, 2, (int64_t[]){1, 1})->tensor;
    const npu_tensor *batch = &sample_output(NPU_F32, 3, (int64_t[]){2, 3, 3})->tensor;
    const npu_tensor *half = &sample_output(NPU_F16, 2, (int64_t[]){3, 3})->tensor;
    const npu_tensor *four = &sample_output(NPU_F32, 1, (int64_t[]){4})->tensor;
    const npu_tensor *two = &sample_output(NPU_I32, 1, (int64_t[]){2})->tensor;
    const npu_tensor *three = &sample_output(NPU_I32, 1, (int64_t[]){3})->tensor;

    INVALID("x is f16, not f32 or f64", npu_solve_triangular(s, half, half, half, 0));
    INVALID("a is f16", npu_solve_triangular(s, square, half, square, 0));
    INVALID("a has the shape [1, 1]", npu_solve_triangular(s, square, one, square, 0));
    INVALID("a has 3 dimensions", npu_solve_triangular(s, square, batch, square, 0));
    INVALID("a overlaps the output", npu_solve_triangular(s, square, square, other, 0));
    INVALID("b is NULL", npu_solve_triangular(s, square, other, NULL, 0));
    INVALID("flags 0x8", npu_cholesky(s, square, NULL, square, NPU_LINALG_RIGHT));
    INVALID("factor is 3 by 4, and not square", npu_cholesky(s, wide, NULL, wide, 0));
    INVALID("factor has the shape [2, 3, 3]",
            npu_cholesky(s, batch, NULL, batch, NPU_LINALG_COMPLEX));
    INVALID("info has the shape [3]", npu_cholesky(s, batch, three, batch, 0));
    INVALID("pivots has the shape [2]", npu_lu(s, square, two, NULL, square, 0));
    INVALID("pivots is f32", npu_lu_solve(s, square, other, four, square, 0));
    INVALID("3 pivots for 2 rows", npu_lu_order(s, two, three));
    INVALID("wider than high", npu_qr_form(s, wide, wide, four, 0));
    INVALID("tau has 4 elements", npu_qr_multiply(s, square, wide, four, square, 0));
    INVALID("pivots is NULL", npu_ldl(s, square, NULL, NULL, square, 0));
}
