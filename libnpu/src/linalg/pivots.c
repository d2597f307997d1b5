/* SPDX-License-Identifier: MIT */
#include "linalg/pivots.h"

#include <inttypes.h>
#include <string.h>

#define AT_ONCE (STEP_INPUTS - 1)

static void build_count(const struct step *s)
{
    step_output_real(s, 0, step_row(s));
}

static void build_check(const struct step *s)
{
    npu_program *p = s->p;
    npu_value target = SUB(CAST(step_integer(s, 0), NPU_I64), INT(1));

    step_output_real(s, 0, npu_program_check_index(p, target, step_number(s)));
}

/* Every row goes through variant exchanges by itself, so the rows need not wait for each other. */
static void build_follow(const struct step *s)
{
    npu_program *p = s->p;
    npu_value place = step_integer(s, 0);

    for (int i = 0; i < s->variant; i++) {
        npu_value own = ADD(step_number(s), INT(i)), other = step_integer(s, 1 + i);

        place = SELECT(BINARY(EQ, place, own), other, SELECT(BINARY(EQ, place, other), own, place));
    }
    step_output_real(s, 0, place);
}

npu_status pivots_follow(const struct linalg *op, struct matrices places, struct matrices pivots)
{
    int64_t count = rows_of(pivots);
    LINALG_SCRATCH(targets);

    NPU_TRY(linalg_scratch(op, LINALG_INDICES, count, 1, &targets));
    NPU_TRY(STEP(op, build_check, .number = rows_of(places), .in = {pivots}, .out = {targets}));
    NPU_TRY(STEP(op, build_count, .out = {places}));
    for (int64_t first = 0; first < count; first += AT_ONCE) {
        struct step_call call = {.variant = least(count - first, AT_ONCE),
                                 .number = first,
                                 .in = {places},
                                 .out = {places}};

        for (int i = 0; i < call.variant; i++)
            call.in[1 + i] = row(targets, first + i);
        NPU_TRY(step_launch(op, build_follow, &call));
    }
    return NPU_OK;
}

npu_status npu_lu_order(npu_stream *stream, const npu_tensor *order, const npu_tensor *pivots)
{
    struct linalg op = {.stream = stream, .name = __func__, .type = NPU_F32};
    struct matrices to, from;
    LINALG_SCRATCH(work);

    NPU_TRY(npu_check_stream(stream, __func__));
    NPU_TRY(npu_check_layout(order, __func__, "order"));
    NPU_TRY(npu_check_ndim(order, 1, NPU_MAX_DIMS - 1, __func__, "order"));
    op.batch_ndim = order->ndim - 1;
    memcpy(op.batch, order->shape, sizeof(op.batch));
    NPU_TRY(LINALG_VECTOR(&op, order, LINALG_OUTPUT, LINALG_INDICES, ANY_SIZE, &to));
    NPU_TRY(LINALG_VECTOR(&op, pivots, LINALG_INPUT, LINALG_INDICES, ANY_SIZE, &from));
    NPU_REQUIRE(rows_of(from) <= rows_of(to), "there are %" PRId64 " pivots for %" PRId64 " rows",
                rows_of(from), rows_of(to));
    if (!npu_count(order))
        return NPU_OK;
    NPU_TRY(linalg_scratch(&op, LINALG_INDICES, rows_of(to), 2, &work));
    NPU_TRY(pivots_follow(&op, column(work, 0), from));
    NPU_TRY(STEP(&op, build_count, .out = {column(work, 1)}));
    return linalg_put_rows(&op, to, column(work, 1), column(work, 0));
}
