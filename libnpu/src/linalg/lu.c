/* SPDX-License-Identifier: MIT */
#include "linalg/pivots.h"
#include "linalg/triangular.h"

/* The first of the largest elements. As in LAPACK, a NaN below the diagonal is passed over. */
static void build_choose(const struct step *s)
{
    npu_program *p = s->p;
    npu_value own = step_number(s), size = number_size(p, step_input(s, 0));
    npu_value ranked = SELECT(step_is_head(s), size, BINARY(FMAX, size, INT(-1)));
    npu_value other = ADD(own, REDUCE(ARGMAX, ranked));

    step_output_real(s, 0, own);
    step_output_real(s, 1, other);
    step_output_real(s, 2, ADD(other, INT(1)));
}

/* As in LAPACK, a pivot of 0 leaves its column alone. */
static void build_multipliers(const struct step *s)
{
    npu_program *p = s->p;
    struct number pivot = step_input(s, 1);

    pivot = number_select(p, number_is_zero(p, pivot), number_of(s, 1), pivot);
    step_output(s, 0, number_divide(p, step_input(s, 0), pivot));
}

struct lu {
    struct matrices a, pivots;
    struct matrices pair, spare; /* for linalg_swap_rows() */
};

/* Whole rows are exchanged at once, so that no block has to catch up later. */
static npu_status factorise_column(const struct linalg *op, const struct lu *lu, int64_t j)
{
    struct matrices line = rows_from(column(lu->a, j), j), below = rows_from(line, 1);

    if (given(lu->pivots)) {
        NPU_TRY(STEP(op, build_choose, .along = STEP_DOWN, .number = j, .in = {line},
                     .out = {row(lu->pair, 0), row(lu->pair, 1), row(lu->pivots, j)}));
        if (rows_of(below))
            NPU_TRY(linalg_swap_rows(op, lu->a, lu->pair, lu->spare));
    }
    return STEP(op, build_multipliers, .in = {below, row(line, 0)}, .out = {below});
}

/* Brings the columns from middle to end up to date with those from first to middle. */
static npu_status eliminate(const struct linalg *op, struct matrices a, int64_t first,
                            int64_t middle, int64_t end)
{
    struct matrices left = columns(a, first, middle), right = columns(a, middle, end);
    struct matrices u = rows(right, first, middle);

    NPU_TRY(triangular_solve(op, rows(left, first, middle), u, NPU_LINALG_UNIT));
    return linalg_subtract_product(op, rows_from(right, middle), rows_from(left, middle), u);
}

static npu_status factorise(const struct linalg *op, const struct lu *lu, int64_t first,
                            int64_t end)
{
    for (int64_t middle; first < end; first = middle) {
        middle = first + first_part(end - first);
        NPU_TRY(middle == first + 1 ? factorise_column(op, lu, first)
                                    : factorise(op, lu, first, middle));
        NPU_TRY(eliminate(op, lu->a, first, middle, end));
    }
    return NPU_OK;
}

npu_status npu_lu(npu_stream *stream, const npu_tensor *lu, const npu_tensor *pivots,
                  const npu_tensor *info, const npu_tensor *a, uint32_t flags)
{
    struct matrices to, from, chosen, status;
    struct linalg op;
    LINALG_SCRATCH(pair);
    LINALG_SCRATCH(spare);

    NPU_TRY(linalg_begin(&op, stream, __func__, flags, 0, lu, "lu", &to));

    int64_t n = columns_of(to), steps = least(rows_of(to), n);

    NPU_TRY(linalg_input(&op, a, "a", rows_of(to), n, &from));
    NPU_TRY(LINALG_VECTOR(&op, pivots, LINALG_OPTIONAL, LINALG_INDICES, steps, &chosen));
    NPU_TRY(linalg_info(&op, info, &status));
    if (npu_count(lu)) {
        NPU_TRY(linalg_scratch(&op, LINALG_INDICES, 2, 1, &pair));
        NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, n, 2, &spare));
        NPU_TRY(linalg_copy(&op, to, from));
        NPU_TRY(factorise(&op, &(struct lu){to, chosen, pair, transposed(spare)}, 0, steps));
        NPU_TRY(eliminate(&op, to, 0, steps, n));
    }
    return linalg_find_zero(&op, status, diagonal(to));
}

npu_status npu_lu_solve(npu_stream *stream, const npu_tensor *x, const npu_tensor *lu,
                        const npu_tensor *pivots, const npu_tensor *b, uint32_t flags)
{
    struct linalg_system system;
    struct matrices chosen;
    struct linalg op;
    LINALG_SCRATCH(places);
    LINALG_SCRATCH(work);

    NPU_TRY(linalg_begin_system(&op, stream, __func__, flags, LINALG_ORIENTATIONS, x, lu, "lu", b,
                                &system));
    NPU_TRY(LINALG_VECTOR(&op, pivots, LINALG_INPUT, LINALG_INDICES, rows_of(system.a), &chosen));
    if (!npu_count(x))
        return NPU_OK;
    NPU_TRY(linalg_scratch(&op, LINALG_INDICES, rows_of(chosen), 1, &places));
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, columns_of(system.x), rows_of(system.x), &work));
    NPU_TRY(pivots_follow(&op, places, chosen));

    /* In the transpose of P L U, the ones are on the upper factor's diagonal, and P comes last. */
    struct matrices y = transposed(work);
    uint32_t upper_unit = system.transposed ? NPU_LINALG_UNIT : 0;

    NPU_TRY(system.transposed ? linalg_copy(&op, y, system.b)
                              : linalg_put_rows(&op, y, system.b, places));
    NPU_TRY(triangular_solve(&op, system.a, y, upper_unit ^ NPU_LINALG_UNIT));
    NPU_TRY(triangular_solve(&op, system.a, y, upper_unit | NPU_LINALG_UPPER));
    return system.transposed ? linalg_take_rows(&op, system.x, y, places)
                             : linalg_copy(&op, system.x, y);
}
