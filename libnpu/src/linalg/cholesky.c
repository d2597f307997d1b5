/* SPDX-License-Identifier: MIT */
/* Everything here works on a lower factor. An upper one is that of the transposed views. */
#include "linalg/step.h"
#include "linalg/triangular.h"

/* A column, less what the leaf's earlier columns account for. */
static void build_reduce(const struct step *s)
{
    npu_program *p = s->p;
    struct number earlier = number_sum(p, number_multiply(p, step_input(s, 1), step_input(s, 2)));

    step_output(s, 0, number_subtract(p, step_input(s, 0), earlier));
}

/*
 * Divides the reduced column by the root of its head. As in LAPACK, a head that is not positive is
 * left on the diagonal, and the columns from there on are not stored. Each row has its own copy of
 * info, so that none reads what another writes.
 */
static void build_scale(const struct step *s)
{
    npu_program *p = s->p;
    struct number reduced = step_input(s, 0), old = step_input(s, 2),
                  head = {step_input(s, 1).re, 0};
    npu_value info = step_integer(s, 3), positive = BINARY(GT, head.re, INT(0));
    npu_value on_diagonal = BINARY(EQ, step_row(s), INT(0));
    struct number root = {.re = UNARY(SQRT, SELECT(positive, head.re, INT(1)))};
    struct number fresh =
        number_select(p, on_diagonal, number_select(p, positive, root, head),
                      number_select(p, positive, number_divide(p, reduced, root), old));

    step_output(s, 0, number_select(p, info, old, fresh));
    step_output_real(s, 1, SELECT(info, info, SELECT(positive, INT(0), step_number(s))));
}

struct cholesky {
    struct matrices a;
    struct matrices reduced, infos; /* a column each */
};

static npu_status factorise_leaf(const struct linalg *op, const struct cholesky *c, int64_t first,
                                 int64_t end)
{
    for (int64_t j = first; j < end; j++) {
        struct matrices below = rows_from(c->a, j), earlier = columns(below, first, j);
        struct matrices reduced = rows_from(c->reduced, j), infos = rows_from(c->infos, j);

        NPU_TRY(STEP(op, build_reduce, .along = STEP_ACROSS,
                     .in = {column(below, j), earlier, conjugated(row(earlier, 0))},
                     .out = {reduced}));
        NPU_TRY(STEP(op, build_scale, .number = j + 1,
                     .in = {reduced, row(reduced, 0), column(below, j), infos},
                     .out = {column(below, j), infos}));
    }
    return NPU_OK;
}

/* a -= l l^H, for a's columns. Halving them leaves out most of what lies above the diagonal. */
static npu_status subtract_square(const struct linalg *op, struct matrices a, struct matrices l)
{
    int64_t width = columns_of(a), half = first_part(width);

    if (width <= 128 || rows_of(a) > 4 * width)
        return linalg_subtract_product(op, a, l, adjoint(rows(l, 0, width)));
    NPU_TRY(subtract_square(op, columns(a, 0, half), l));
    return subtract_square(op, trailing(a, half), rows_from(l, half));
}

static npu_status factorise(const struct linalg *op, const struct cholesky *c, int64_t first,
                            int64_t end)
{
    if (end - first <= LINALG_LEAF)
        return factorise_leaf(op, c, first, end);

    int64_t middle = first + first_part(end - first);
    struct matrices below = rows_from(c->a, middle);

    NPU_TRY(factorise(op, c, first, middle));
    NPU_TRY(subtract_square(op, columns(below, middle, end), columns(below, first, middle)));
    return factorise(op, c, middle, end);
}

/* Checks a square output and its input, and gives the views in which the factor is a lower one. */
static npu_status begin(struct linalg *op, npu_stream *stream, const char *name, uint32_t flags,
                        const npu_tensor *output, const char *output_name, const npu_tensor *input,
                        const char *input_name, struct matrices *out_to, struct matrices *out_from)
{
    NPU_TRY(linalg_begin(op, stream, name, flags, NPU_LINALG_UPPER, output, output_name, out_to));
    NPU_TRY(linalg_check_square(op, *out_to, output_name));
    NPU_TRY(linalg_input(op, input, input_name, rows_of(*out_to), rows_of(*out_to), out_from));
    *out_to = transposed_if(flags & NPU_LINALG_UPPER, *out_to);
    *out_from = transposed_if(flags & NPU_LINALG_UPPER, *out_from);
    return NPU_OK;
}

npu_status npu_cholesky(npu_stream *stream, const npu_tensor *factor, const npu_tensor *info,
                        const npu_tensor *a, uint32_t flags)
{
    struct matrices to, from, status;
    struct linalg op;
    LINALG_SCRATCH(reduced);
    LINALG_SCRATCH(infos);

    NPU_TRY(begin(&op, stream, __func__, flags, factor, "factor", a, "a", &to, &from));
    NPU_TRY(linalg_info(&op, info, &status));

    int64_t n = rows_of(to);

    if (op.empty || !n)
        return linalg_fill(&op, status, 0);
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, n, 1, &reduced));
    NPU_TRY(linalg_scratch(&op, LINALG_INDICES, n, 1, &infos));
    NPU_TRY(linalg_fill(&op, infos, 0));
    NPU_TRY(linalg_lower(&op, to, from, LINALG_ZEROS_ABOVE));
    NPU_TRY(factorise(&op, &(struct cholesky){to, reduced, infos}, 0, n));
    if (n > LINALG_LEAF)
        NPU_TRY(linalg_lower(&op, to, to, LINALG_ZEROS_ABOVE));
    return linalg_copy(&op, status, row(infos, n - 1));
}

npu_status npu_cholesky_solve(npu_stream *stream, const npu_tensor *x, const npu_tensor *factor,
                              const npu_tensor *b, uint32_t flags)
{
    struct linalg_system system;
    struct linalg op;

    NPU_TRY(linalg_begin_system(&op, stream, __func__, flags, NPU_LINALG_UPPER, x, factor, "factor",
                                b, &system));

    struct matrices l = flags & NPU_LINALG_UPPER ? adjoint(system.a) : system.a;

    NPU_TRY(linalg_copy(&op, system.x, system.b));
    NPU_TRY(triangular_solve(&op, l, system.x, 0));
    return triangular_solve(&op, adjoint(l), system.x, NPU_LINALG_UPPER);
}

static void build_invert(const struct step *s)
{
    npu_program *p = s->p;

    step_output_real(s, 0, number_square(p, number_divide(p, number_of(s, 1), step_input(s, 0))));
}

/*
 * Sets z to (l l^H)^-1, and uses l up. With t = l21 l11^-1, and z22 the inverse for l22, z21 is
 * -z22 t, and z11 is the inverse for l11 less t^H z21.
 */
static npu_status invert(const struct linalg *op, struct matrices z, struct matrices l)
{
    int64_t half = first_part(rows_of(l));

    if (rows_of(l) == 1)
        return STEP(op, build_invert, .in = {l}, .out = {z});

    struct matrices l11 = rows(columns(l, 0, half), 0, half),
                    t = rows_from(columns(l, 0, half), half);
    struct matrices z11 = rows(columns(z, 0, half), 0, half),
                    z21 = rows_from(columns(z, 0, half), half);

    NPU_TRY(triangular_solve(op, transposed(l11), transposed(t), NPU_LINALG_UPPER));
    NPU_TRY(invert(op, z11, l11));
    NPU_TRY(invert(op, trailing(z, half), trailing(l, half)));
    NPU_TRY(linalg_fill(op, z21, 0));
    NPU_TRY(linalg_subtract_product(op, z21, trailing(z, half), t));
    NPU_TRY(linalg_subtract_product(op, z11, adjoint(t), z21));
    return linalg_copy(op, columns_from(rows(z, 0, half), half), adjoint(z21));
}

npu_status npu_cholesky_inverse(npu_stream *stream, const npu_tensor *inverse,
                                const npu_tensor *info, const npu_tensor *factor, uint32_t flags)
{
    struct matrices to, l, status;
    struct linalg op;
    LINALG_SCRATCH(work);

    NPU_TRY(begin(&op, stream, __func__, flags, inverse, "inverse", factor, "factor", &to, &l));
    NPU_TRY(linalg_info(&op, info, &status));
    NPU_TRY(linalg_find_zero(&op, status, diagonal(l)));
    if (!npu_count(&to.real))
        return NPU_OK;
    NPU_TRY(linalg_scratch(&op, LINALG_NUMBERS, rows_of(l), rows_of(l), &work));
    NPU_TRY(linalg_copy(&op, to, l));
    NPU_TRY(invert(&op, work, to));
    /* Mirroring one triangle makes the result exactly Hermitian. */
    return linalg_lower(&op, to, work, LINALG_HERMITIAN);
}
