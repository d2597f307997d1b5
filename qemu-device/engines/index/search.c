/* SPDX-License-Identifier: MIT */
/* SEARCH: a binary search for each value. */
#include "index/index.h"

#define TILE_VALUES 2048

enum {
    VALUES,
    TABLE,
    OUT,
    OPERANDS
};

struct search {
    struct npu_index_shape shape;
    struct index_operand operands[OPERANDS];
    uint64_t total;
};

static bool search_prepare(struct npu_job *job)
{
    const struct npu_packet_search *packet = (const void *)job->packet;
    struct search *state = (void *)job->state;

    if (!npu_job_expect_size(job, sizeof(*packet)) ||
        !npu_index_check_shape(job, &packet->shape, &state->total))
        return false;
    if (packet->length > (packet->out.type == NPU_HW_I32 ? INT32_MAX : NPU_EXTENT_LIMIT))
        return npu_job_reject(job, &packet->length);
    NPU_REJECT_IF(job, packet->table.type != packet->values.type, &packet->table.type);
    if (packet->out.type != NPU_HW_I32 && packet->out.type != NPU_HW_I64)
        return npu_job_reject(job, &packet->out.type);
    NPU_REJECT_IF(job, packet->flags & ~NPU_SEARCH_RIGHT, &packet->flags);
    NPU_REJECT_IF(job, packet->reserved, &packet->reserved);

    struct index_extra row = {1, {packet->length}, {packet->stride}};

    if (!npu_index_declare(job, &packet->values, &packet->shape, NULL, INDEX_READ,
                           &state->operands[VALUES]) ||
        !npu_index_declare(job, &packet->table, &packet->shape, &row, INDEX_READ,
                           &state->operands[TABLE]) ||
        !npu_index_declare(job, &packet->out, &packet->shape, NULL, INDEX_WRITE,
                           &state->operands[OUT]))
        return false;

    state->shape = packet->shape;
    npu_index_simplify(&state->shape, state->operands, OPERANDS);
    job->tiles = npu_divide_up(state->total, TILE_VALUES);
    job->cost = state->total * 50;
    return true;
}

static void search_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct npu_packet_search *packet = (const void *)job->packet;
    const struct search *state = (const void *)job->state;
    const struct index_operand *values = &state->operands[VALUES], *table = &state->operands[TABLE];
    const struct index_operand *out = &state->operands[OUT];
    uint64_t end = npu_min((tile + 1) * TILE_VALUES, state->total), at[NPU_HW_MAX_DIMS];
    unsigned int ndim = state->shape.ndim, type = values->type;
    bool right = packet->flags & NPU_SEARCH_RIGHT;

    (void)scratch;
    for (uint64_t position = tile * TILE_VALUES; position < end; position++) {
        npu_index_locate(&state->shape, ndim, position, at);

        uint64_t wanted = index_rank(type, index_get(values, index_offset(values, ndim, at)));
        int64_t row = index_offset(table, ndim, at), below = 0;

        for (int64_t left = (int64_t)packet->length; left > 0;) {
            int64_t half = left / 2;
            uint64_t rank =
                index_rank(type, index_get(table, row + (below + half) * packet->stride));
            bool passed = rank < wanted || (right && rank == wanted);

            below += passed ? half + 1 : 0;
            left = passed ? left - half - 1 : half;
        }
        index_set(out, index_offset(out, ndim, at), below);
    }
}

const struct npu_engine npu_index_search = {search_prepare, search_run, NULL};
