/* SPDX-License-Identifier: MIT */
#include "linalg/triangular.h"

#include "linalg/step.h"

/* One row of x, from the rows that are known. The variant says that the diagonal is ones. */
static void build_substitute(const struct step *s)
{
    npu_program *p = s->p;
    struct number known = number_sum(p, number_multiply(p, step_input(s, 0), step_input(s, 1)));
    struct number rest = number_subtract(p, step_input(s, 2), known);

    step_output(s, 0, s->variant ? rest : number_divide(p, rest, step_input(s, 3)));
}

static npu_status substitute(const struct linalg *op, struct matrices a, struct matrices x,
                             uint32_t flags)
{
    bool upper = flags & NPU_LINALG_UPPER, unit = flags & NPU_LINALG_UNIT;
    int64_t n = rows_of(a);

    for (int64_t known = unit; known < n; known++) {
        int64_t i = upper ? n - 1 - known : known, first = upper ? i + 1 : 0;
        struct matrices weights = column(transposed(a), i);

        NPU_TRY(STEP(op, build_substitute, .along = STEP_DOWN, .variant = unit,
                     .in = {rows(weights, first, first + known), rows(x, first, first + known),
                            row(x, i), row(weights, i)},
                     .out = {row(x, i)}));
    }
    return NPU_OK;
}

/* A step reads whole rows of x, and is several times faster if they are dense. */
static npu_status solve_leaf(const struct linalg *op, struct matrices a, struct matrices x,
                             uint32_t flags)
{
    LINALG_SCRATCH(dense);

    if (rows_of(x) < 4 || columns_of(x) < 32 || x.real.strides[x.real.ndim - 1] == 1)
        return substitute(op, a, x, flags);
    NPU_TRY(linalg_scratch(op, LINALG_NUMBERS, columns_of(x), rows_of(x), &dense));
    NPU_TRY(linalg_copy(op, transposed(dense), x));
    NPU_TRY(substitute(op, a, transposed(dense), flags));
    return linalg_copy(op, x, transposed(dense));
}

npu_status triangular_solve(const struct linalg *op, struct matrices a, struct matrices x,
                            uint32_t flags)
{
    int64_t n = rows_of(a);

    if (!npu_count(&x.real))
        return NPU_OK;
    if (n <= LINALG_LEAF)
        return solve_leaf(op, a, x, flags);

    int64_t bounds[] = {0, first_part(n), n};
    const int64_t *early = bounds + !!(flags & NPU_LINALG_UPPER);
    const int64_t *late = bounds + !(flags & NPU_LINALG_UPPER);
    struct matrices known = rows(x, early[0], early[1]), rest = rows(x, late[0], late[1]);
    struct matrices early_columns = columns(a, early[0], early[1]);

    NPU_TRY(triangular_solve(op, rows(early_columns, early[0], early[1]), known, flags));
    NPU_TRY(linalg_subtract_product(op, rest, rows(early_columns, late[0], late[1]), known));
    return triangular_solve(op, rows(columns(a, late[0], late[1]), late[0], late[1]), rest, flags);
}

npu_status linalg_begin_system(struct linalg *op, npu_stream *stream, const char *name,
                               uint32_t flags, uint32_t allowed, const npu_tensor *x,
                               const npu_tensor *a, const char *a_name, const npu_tensor *b,
                               struct linalg_system *out_system)
{
    bool right = flags & NPU_LINALG_RIGHT;
    struct linalg_system system = {.transposed = right ^ !!(flags & NPU_LINALG_TRANSPOSE)};

    NPU_TRY(linalg_begin(op, stream, name, flags, allowed, x, "x", &system.x));
    NPU_TRY(linalg_input(op, b, "b", rows_of(system.x), columns_of(system.x), &system.b));
    system.x = transposed_if(right, system.x);
    system.b = transposed_if(right, system.b);
    NPU_TRY(linalg_input(op, a, a_name, rows_of(system.x), rows_of(system.x), &system.a));
    NPU_TRY(npu_check_apart(x, a, name, a_name));
    system.a =
        conjugated_if(flags & NPU_LINALG_CONJUGATE, transposed_if(system.transposed, system.a));
    *out_system = system;
    return NPU_OK;
}

npu_status npu_solve_triangular(npu_stream *stream, const npu_tensor *x, const npu_tensor *a,
                                const npu_tensor *b, uint32_t flags)
{
    struct linalg_system system;
    struct linalg op;

    NPU_TRY(linalg_begin_system(&op, stream, __func__, flags,
                                LINALG_ORIENTATIONS | NPU_LINALG_UPPER | NPU_LINALG_UNIT, x, a, "a",
                                b, &system));
    NPU_TRY(linalg_copy(&op, system.x, system.b));
    return triangular_solve(&op, system.a, system.x,
                            system.transposed ? flags ^ NPU_LINALG_UPPER : flags);
}
