/* SPDX-License-Identifier: MIT */
#include "linalg/reflections.h"

#include <inttypes.h>

#include "linalg/step.h"
#include "linalg/triangular.h"

#define BLOCK 64   /* reflections that are applied as one */
#define LARGE 8192 /* elements, from which even a single reflection is faster as a block */

static void build_find(const struct step *s)
{
    npu_program *p = s->p;
    npu_value is_head = step_is_head(s);
    struct number x = step_input(s, 0), head = step_head(s, x), one = number_of(s, 1);
    npu_value size = number_size(p, x);
    npu_value rest = REDUCE(MAX, SELECT(is_head, x.im ? UNARY(ABS, x.im) : INT(0), size));
    npu_value done = BINARY(EQ, rest, INT(0)), peak = BINARY(MAX, rest, UNARY(ABS, head.re));
    /* The squares are scaled, so that they neither overflow nor underflow. */
    struct number unit = {.re = SELECT(BINARY(OR, done, UNARY(ISINF, peak)), one.re, peak)};
    struct number scaled = number_divide(p, number_select(p, done, one, x), unit);
    npu_value norm = MUL(UNARY(SQRT, REDUCE(SUM, number_square(p, scaled))), unit.re);
    struct number beta = {.re = SELECT(BINARY(LT, head.re, INT(0)), norm, UNARY(NEG, norm))};
    struct number gap = number_subtract(p, head, beta);
    struct number found = number_select(p, is_head, beta, number_divide(p, x, gap));

    step_output(s, 0, number_select(p, done, x, found));
    step_output(
        s, 1,
        number_select(p, done, number_of(s, 0), number_negate(p, number_divide(p, gap, beta))));
}

npu_status reflection_find(const struct linalg *op, struct matrices x, struct matrices tau)
{
    return STEP(op, build_find, .along = STEP_DOWN, .in = {x}, .out = {x, tau});
}

/* A tau of 0 is no reflection at all, even beside elements that are not finite. */
static void build_reflect(const struct step *s)
{
    npu_program *p = s->p;
    struct number v = number_select(p, step_is_head(s), number_of(s, 1), step_input(s, 0));
    struct number tau = step_input(s, 1), c = step_input(s, 2);
    struct number along = number_sum(p, number_multiply(p, number_conjugate(p, v), c));

    step_output(s, 0,
                number_select(p, number_is_zero(p, tau), c,
                              number_less_product(p, c, v, number_multiply(p, tau, along))));
}

static void build_scale(const struct step *s)
{
    step_output(s, 0, number_multiply(s->p, step_input(s, 0), step_input(s, 1)));
}

/*
 * Each reflection subtracts v_i y_i from c, where y_i = tau_i v_i^H (c - what the earlier ones have
 * subtracted). That is a triangular system for y, whose matrix is tau times V^H V.
 */
static npu_status apply_block(const struct linalg *op, struct matrices stored, struct matrices tau,
                              struct matrices c, bool inverse)
{
    int64_t count = rows_of(tau);
    LINALG_SCRATCH(v);
    LINALG_SCRATCH(work);

    NPU_TRY(linalg_scratch(op, LINALG_NUMBERS, rows_of(c), count, &v));
    NPU_TRY(linalg_scratch(op, LINALG_NUMBERS, count + columns_of(c), count, &work));

    struct matrices system = transposed(work);
    struct matrices overlaps = columns(system, 0, count), y = columns_from(system, count);

    NPU_TRY(linalg_lower(op, v, stored, LINALG_UNIT_DIAGONAL));
    NPU_TRY(linalg_product(op, overlaps, adjoint(v), v));
    NPU_TRY(linalg_product(op, y, adjoint(v), c));
    NPU_TRY(STEP(op, build_scale, .in = {system, tau}, .out = {system}));
    NPU_TRY(triangular_solve(op, overlaps, y, NPU_LINALG_UNIT | (inverse ? 0 : NPU_LINALG_UPPER)));
    return linalg_subtract_product(op, c, v, y);
}

npu_status reflections_apply(const struct linalg *op, struct matrices v, struct matrices tau,
                             struct matrices c, bool inverse)
{
    int64_t count = rows_of(tau);
    int64_t size = count < LINALG_LEAF || columns_of(c) < LINALG_LEAF / 2 ? 1 : BLOCK;
    int64_t blocks = npu_count(&c.real) ? (count + size - 1) / size : 0;

    for (int64_t i = 0; i < blocks; i++) {
        int64_t first = (inverse ? i : blocks - 1 - i) * size, end = least(first + size, count);
        struct matrices these = rows_from(columns(v, first, end), first);
        struct matrices scales = conjugated_if(inverse, rows(tau, first, end));
        struct matrices target = rows_from(c, first);

        if (end - first > 1 || rows_of(target) * columns_of(target) >= LARGE)
            NPU_TRY(apply_block(op, these, scales, target, inverse));
        else
            NPU_TRY(STEP(op, build_reflect, .along = STEP_DOWN, .in = {these, scales, target},
                         .out = {target}));
    }
    return NPU_OK;
}

/* No more than a block at a time, so that each block is prepared only once for all that follows. */
static int64_t next_part(int64_t count)
{
    return least(first_part(count), BLOCK);
}

npu_status reflections_factorise(const struct linalg *op, struct matrices a, struct matrices tau)
{
    for (int64_t first = 0, count; first < rows_of(tau); first += count) {
        count = next_part(rows_of(tau) - first);

        struct matrices rest = trailing(a, first), v = columns(rest, 0, count);
        struct matrices scales = rows(tau, first, first + count);

        NPU_TRY((count == 1 ? reflection_find : reflections_factorise)(op, v, scales));
        NPU_TRY(reflections_apply(op, v, scales, columns_from(rest, count), true));
    }
    return NPU_OK;
}

/* The first column of one reflection. */
static void build_first_column(const struct step *s)
{
    npu_program *p = s->p;
    struct number tau = step_input(s, 1);

    step_output(s, 0,
                number_select(p, BINARY(EQ, step_row(s), INT(0)),
                              number_subtract(p, number_of(s, 1), tau),
                              number_multiply(p, step_input(s, 0), number_negate(p, tau))));
}

/* Works from the last reflection to the first, so that none is applied to what is still 0. */
npu_status reflections_form(const struct linalg *op, struct matrices q, struct matrices tau)
{
    int64_t end = rows_of(tau);

    NPU_TRY(linalg_identity(op, trailing(q, end)));
    for (int64_t count; end > 0; end -= count) {
        count = next_part(end);

        struct matrices rest = trailing(q, end - count), v = columns(rest, 0, count);
        struct matrices scales = rows(tau, end - count, end), formed = columns_from(rest, count);

        NPU_TRY(linalg_fill(op, rows(formed, 0, count), 0));
        NPU_TRY(reflections_apply(op, v, scales, formed, false));
        NPU_TRY(count == 1 ? STEP(op, build_first_column, .in = {v, scales}, .out = {v})
                           : reflections_form(op, v, scales));
    }
    return NPU_OK;
}

npu_status npu_qr(npu_stream *stream, const npu_tensor *qr, const npu_tensor *tau,
                  const npu_tensor *a, uint32_t flags)
{
    struct matrices to, from, scales;
    struct linalg op;

    NPU_TRY(linalg_begin(&op, stream, __func__, flags, 0, qr, "qr", &to));

    int64_t m = rows_of(to), n = columns_of(to);

    NPU_TRY(linalg_input(&op, a, "a", m, n, &from));
    NPU_TRY(LINALG_VECTOR(&op, tau, LINALG_OUTPUT, LINALG_NUMBERS, least(m, n), &scales));
    NPU_TRY(linalg_copy(&op, to, from));
    return op.empty ? NPU_OK : reflections_factorise(&op, to, scales);
}

/* There may be at most limit reflections, of vectors with that height. */
static npu_status check_reflections(const struct linalg *op, const npu_tensor *qr,
                                    const npu_tensor *tau, int64_t height, int64_t limit,
                                    struct matrices *out_v, struct matrices *out_tau)
{
    NPU_TRY(linalg_input(op, qr, "qr", height, ANY_SIZE, out_v));
    NPU_TRY(LINALG_VECTOR(op, tau, LINALG_INPUT, LINALG_NUMBERS, ANY_SIZE, out_tau));
    limit = least(limit, columns_of(*out_v));
    if (rows_of(*out_tau) > limit)
        return npu_invalid("%s: tau has %" PRId64 " elements, but the matrices allow %" PRId64,
                           op->name, rows_of(*out_tau), limit);
    *out_v = columns(*out_v, 0, rows_of(*out_tau));
    return NPU_OK;
}

npu_status npu_qr_form(npu_stream *stream, const npu_tensor *q, const npu_tensor *qr,
                       const npu_tensor *tau, uint32_t flags)
{
    struct matrices to, v, scales;
    struct linalg op;

    NPU_TRY(linalg_begin(&op, stream, __func__, flags, 0, q, "q", &to));
    NPU_REQUIRE(columns_of(to) <= rows_of(to), "q is %" PRId64 " by %" PRId64 ", wider than high",
                rows_of(to), columns_of(to));
    NPU_TRY(check_reflections(&op, qr, tau, rows_of(to), columns_of(to), &v, &scales));
    NPU_TRY(linalg_copy(&op, columns(to, 0, columns_of(v)), v));
    return op.empty ? NPU_OK : reflections_form(&op, to, scales);
}

npu_status npu_qr_multiply(npu_stream *stream, const npu_tensor *output, const npu_tensor *qr,
                           const npu_tensor *tau, const npu_tensor *b, uint32_t flags)
{
    bool right = flags & NPU_LINALG_RIGHT, inverse = right ^ !!(flags & NPU_LINALG_TRANSPOSE);
    /* The transpose of Q is the inverse of its conjugate. */
    bool conjugate = inverse ^ !!(flags & NPU_LINALG_CONJUGATE);
    struct matrices to, from, v, scales;
    struct linalg op;

    NPU_TRY(linalg_begin(&op, stream, __func__, flags, LINALG_ORIENTATIONS, output, "output", &to));
    NPU_TRY(linalg_input(&op, b, "b", rows_of(to), columns_of(to), &from));

    struct matrices c = transposed_if(right, to);

    NPU_TRY(check_reflections(&op, qr, tau, rows_of(c), rows_of(c), &v, &scales));
    NPU_TRY(npu_check_apart(output, qr, __func__, "qr"));
    NPU_TRY(linalg_copy(&op, to, from));
    return reflections_apply(&op, conjugated_if(conjugate, v), conjugated_if(conjugate, scales), c,
                             inverse);
}
