/* SPDX-License-Identifier: MIT */
#include "linalg/matrices.h"

#include <inttypes.h>
#include <string.h>

#include "linalg/step.h"
#include "ops/index_packet.h"

npu_status linalg_open(struct linalg *op, npu_stream *stream, const char *name, uint32_t flags,
                       uint32_t allowed, const npu_tensor *tensor, const char *argument)
{
    bool is_complex = flags & NPU_LINALG_COMPLEX;
    uint32_t unknown = flags & ~(allowed | NPU_LINALG_COMPLEX);

    NPU_TRY(npu_check_stream(stream, name));
    if (unknown)
        return npu_invalid("%s: it does not take the flags %#x", name, unknown);
    NPU_TRY(npu_check_layout(tensor, name, argument));
    NPU_TRY(npu_check_ndim(tensor, 2 + is_complex, NPU_MAX_DIMS, name, argument));
    if (tensor->dtype != NPU_F32 && tensor->dtype != NPU_F64)
        return npu_invalid("%s: %s is %s, not f32 or f64", name, argument,
                           npu_dtype_name(tensor->dtype));

    *op = (struct linalg){.stream = stream,
                          .name = name,
                          .type = tensor->dtype,
                          .is_complex = is_complex,
                          .batch_ndim = tensor->ndim - 2 - is_complex};
    for (int d = 0; d < op->batch_ndim; d++) {
        op->batch[d] = tensor->shape[d];
        op->empty |= !tensor->shape[d];
    }
    return NPU_OK;
}

npu_status linalg_begin(struct linalg *op, npu_stream *stream, const char *name, uint32_t flags,
                        uint32_t allowed, const npu_tensor *tensor, const char *argument,
                        struct matrices *out_matrices)
{
    NPU_TRY(linalg_open(op, stream, name, flags, allowed, tensor, argument));
    return linalg_check(
        op, tensor,
        (struct linalg_operand){argument, LINALG_OUTPUT, LINALG_NUMBERS, 2, {ANY_SIZE, ANY_SIZE}},
        out_matrices);
}

static npu_dtype type_of(const struct linalg *op, enum linalg_element element)
{
    return element == LINALG_INDICES     ? NPU_I32
           : element == LINALG_POSITIONS ? NPU_I64
           : element == LINALG_DOUBLES   ? NPU_F64
                                         : op->type;
}

npu_status linalg_check(const struct linalg *op, const npu_tensor *tensor,
                        struct linalg_operand wanted, struct matrices *out_matrices)
{
    const char *name = op->name, *argument = wanted.argument;
    bool is_complex = op->is_complex && wanted.element == LINALG_NUMBERS;
    int own = wanted.ndim + is_complex, ndim = op->batch_ndim + own;
    int64_t shape[NPU_MAX_DIMS];

    *out_matrices = (struct matrices){0};
    if (!tensor && wanted.use == LINALG_OPTIONAL)
        return NPU_OK;
    NPU_TRY((wanted.use == LINALG_INPUT ? npu_check_input : npu_check_output)(op->stream, tensor,
                                                                              name, argument));
    NPU_TRY(npu_check_dtype(tensor, type_of(op, wanted.element), name, argument));
    NPU_TRY(npu_check_ndim(tensor, own, ndim, name, argument));

    const int64_t *actual = tensor->shape + tensor->ndim - own;
    int64_t *expected = shape + op->batch_ndim;

    memcpy(shape, op->batch, sizeof(shape));
    for (int d = 0; d < own; d++) {
        expected[d] = d == wanted.ndim              ? 2
                      : wanted.shape[d] == ANY_SIZE ? actual[d]
                                                    : wanted.shape[d];
        if (d < wanted.ndim && actual[d] > INT32_MAX - 1)
            return npu_invalid("%s: %s has a side of %" PRId64 ", past the limit of 2^31 - 2", name,
                               argument, actual[d]);
    }
    /* Only an input's batch broadcasts. */
    if (wanted.use != LINALG_INPUT || memcmp(actual, expected, own * sizeof(*actual)) != 0)
        NPU_TRY(npu_check_shape(tensor, ndim, shape, name, argument));

    npu_tensor *view = &out_matrices->real;

    NPU_TRY(npu_broadcast(tensor, ndim, shape, name, argument, view));
    if (is_complex) {
        out_matrices->imaginary = view->strides[--view->ndim];
        if (!out_matrices->imaginary && npu_count(tensor))
            return npu_invalid("%s: %s has a stride of 0 between its real and imaginary parts",
                               name, argument);
    }
    for (; view->ndim < op->batch_ndim + 2; view->ndim++) {
        view->shape[view->ndim] = 1;
        view->strides[view->ndim] = 0;
    }
    return NPU_OK;
}

npu_status linalg_check_square(const struct linalg *op, struct matrices a, const char *argument)
{
    if (rows_of(a) == columns_of(a))
        return NPU_OK;
    return npu_invalid("%s: %s is %" PRId64 " by %" PRId64 ", and not square", op->name, argument,
                       rows_of(a), columns_of(a));
}

npu_status linalg_scratch(const struct linalg *op, enum linalg_element element, int64_t height,
                          int64_t width, struct matrices *out_matrices)
{
    bool is_complex = op->is_complex && element == LINALG_NUMBERS;
    int64_t shape[NPU_MAX_DIMS];
    npu_tensor dense;

    /* A matrix's imaginary parts follow its real ones, so that both are dense. */
    memcpy(shape, op->batch, sizeof(shape));
    shape[op->batch_ndim] = width << is_complex;
    shape[op->batch_ndim + 1] = height;
    NPU_TRY(
        npu_tensor_scratch(op->stream, type_of(op, element), op->batch_ndim + 2, shape, &dense));
    dense.shape[op->batch_ndim] = width;
    *out_matrices = (struct matrices){.real = transposed_matrices(&dense),
                                      .imaginary = is_complex ? height * width : 0};
    return NPU_OK;
}

static int parts_of(struct matrices a)
{
    return a.imaginary ? 2 : 1;
}

static void build_copy(const struct step *s)
{
    step_output(s, 0, step_input(s, 0));
}

npu_status linalg_copy(const struct linalg *op, struct matrices to, struct matrices from)
{
    bool same = to.real.data == from.real.data && to.imaginary == from.imaginary;

    if (!given(to))
        return NPU_OK;
    if (parts_of(to) != parts_of(from) || (from.imaginary && from.conjugate))
        return STEP(op, build_copy, .in = {from}, .out = {to});
    for (int d = 0; d < to.real.ndim; d++)
        same &= to.real.shape[d] == 1 || to.real.strides[d] == from.real.strides[d];
    for (int part = 0; !same && part < parts_of(to); part++) {
        npu_tensor target = part_of(&to, part), source = part_of(&from, part);

        NPU_TRY(npu_queue_copy(op->stream, &target, &source, op->name));
    }
    return NPU_OK;
}

npu_status linalg_fill(const struct linalg *op, struct matrices to, int value)
{
    for (int part = 0; given(to) && part < parts_of(to); part++) {
        npu_tensor target = part_of(&to, part);

        NPU_TRY(npu_queue_fill(op->stream, &target, npu_scalar_int(part ? 0 : value), op->name));
    }
    return NPU_OK;
}

npu_status linalg_identity(const struct linalg *op, struct matrices to)
{
    NPU_TRY(linalg_fill(op, to, 0));
    return linalg_fill(op, diagonal(to), 1);
}

static void build_lower(const struct step *s)
{
    npu_program *p = s->p;
    npu_value i = step_row(s), j = step_column(s);
    struct number x = step_input(s, 0), on = x, above = number_of(s, 0);

    if (s->variant == LINALG_UNIT_DIAGONAL)
        on = number_of(s, 1);
    if (s->variant == LINALG_HERMITIAN)
        on = (struct number){.re = x.re};
    if (s->variant >= LINALG_SYMMETRIC)
        above = step_input(s, 1);
    step_output(
        s, 0, number_select(p, BINARY(GT, i, j), x, number_select(p, BINARY(EQ, i, j), on, above)));
}

npu_status linalg_lower(const struct linalg *op, struct matrices to, struct matrices from,
                        enum linalg_above above)
{
    return STEP(op, build_lower, .variant = above,
                .in = {from, conjugated_if(above == LINALG_HERMITIAN, transposed(from))},
                .out = {to});
}

static npu_status move_rows(const struct linalg *op, int how, struct matrices dense,
                            struct matrices table, struct matrices indices)
{
    int down = table.real.ndim - 2;
    npu_index index = {&indices.real, rows_of(table), table.real.strides[down], false};

    table.real.shape[down] = rows_of(dense);
    table.real.strides[down] = 0;
    for (int part = 0; part < parts_of(dense); part++) {
        npu_tensor listed = part_of(&dense, part), indexed = part_of(&table, part);

        NPU_TRY(index_move(op->stream, op->name, how, &listed, &indexed, &index, 1));
    }
    return NPU_OK;
}

npu_status linalg_take_rows(const struct linalg *op, struct matrices to, struct matrices from,
                            struct matrices indices)
{
    return move_rows(op, INDEX_TAKE, to, from, indices);
}

npu_status linalg_put_rows(const struct linalg *op, struct matrices to, struct matrices from,
                           struct matrices indices)
{
    return move_rows(op, NPU_SCATTER_SET, from, to, indices);
}

npu_status linalg_swap_rows(const struct linalg *op, struct matrices a, struct matrices pair,
                            struct matrices spare)
{
    spare = columns(spare, 0, columns_of(a));
    NPU_TRY(linalg_take_rows(op, spare, a, pair));
    return linalg_put_rows(op, a, spare, upside_down(pair));
}

/* c = sign a b, plus c if it accumulates. A complex product is four real ones. */
static npu_status multiply(const struct linalg *op, struct matrices c, struct matrices a,
                           struct matrices b, int sign, bool accumulates)
{
    bool started[2] = {accumulates, accumulates};

    for (int i = 0; i < parts_of(a); i++) {
        for (int j = 0; j < parts_of(b); j++) {
            npu_tensor left = part_of(&a, i), right = part_of(&b, j), out = part_of(&c, i ^ j);
            npu_matmul_options options = NPU_MATMUL_OPTIONS_INIT;
            bool negated = (i && j) ^ (i && a.conjugate) ^ (j && b.conjugate);

            options.alpha = negated ? -sign : sign;
            options.addend = started[i ^ j] ? &out : NULL;
            started[i ^ j] = true;
            NPU_TRY(multiply_matrices(op->stream, op->name, &out, &left, &right, &options));
        }
    }
    return NPU_OK;
}

npu_status linalg_product(const struct linalg *op, struct matrices c, struct matrices a,
                          struct matrices b)
{
    return multiply(op, c, a, b, 1, false);
}

static void build_outer(const struct step *s)
{
    step_output(s, 0,
                number_less_product(s->p, step_input(s, 0), step_input(s, 1), step_input(s, 2)));
}

npu_status linalg_subtract_product(const struct linalg *op, struct matrices c, struct matrices a,
                                   struct matrices b)
{
    if (columns_of(a) == 1)
        return STEP(op, build_outer, .in = {c, a, b}, .out = {c});
    return multiply(op, c, a, b, -1, true);
}

static void build_find_zero(const struct step *s)
{
    step_output_real(s, 0, step_first(s, number_is_zero(s->p, step_input(s, 0))));
}

npu_status linalg_find_zero(const struct linalg *op, struct matrices info, struct matrices vector)
{
    return STEP(op, build_find_zero, .along = STEP_DOWN, .in = {vector}, .out = {info});
}
