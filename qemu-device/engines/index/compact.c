/* SPDX-License-Identifier: MIT */
/*
 * COMPACT, a round of pieces at a time: one phase counts each piece's hits, and the next stores
 * them after those of the pieces before. The mask can change in between, so each store checks
 * capacity.
 */
#include "index/index.h"

#define PIECE        (16 << 10)
#define ROUND_PIECES 1024

struct compact {
    struct index_operand mask, in, out, count;
    uint64_t total, pieces, first_piece;
    uint64_t found; /* in the rounds that have been counted */
    bool storing;
    uint64_t hits[ROUND_PIECES]; /* in each piece; while storing, before it */
};

_Static_assert(sizeof(struct compact) <= NPU_JOB_STATE_SIZE, "the counts fit in a job");

static bool compact_prepare(struct npu_job *job)
{
    const struct npu_packet_compact *packet = (const void *)job->packet;
    struct compact *state = (void *)job->state;

    if (!npu_job_expect_size(job, sizeof(*packet)) ||
        !npu_index_check_shape(job, &packet->shape, &state->total))
        return false;
    if (packet->capacity > NPU_EXTENT_LIMIT || !packet->capacity != !packet->out.address)
        return npu_job_reject(job, &packet->capacity);

    struct npu_index_shape list = {{packet->capacity, packet->shape.ndim},
                                   .ndim = packet->in.address ? 1 : 2};
    struct npu_index_shape single = {.ndim = 0};

    if (!npu_index_declare(job, &packet->mask, &packet->shape, NULL, INDEX_READ, &state->mask) ||
        !npu_index_declare(job, &packet->in, &packet->shape, NULL, INDEX_OPTIONAL, &state->in) ||
        !npu_index_declare(job, &packet->out, &list, NULL, INDEX_WRITE | INDEX_OPTIONAL,
                           &state->out) ||
        !npu_index_declare(job, &packet->count, &single, NULL, INDEX_WRITE | INDEX_OPTIONAL,
                           &state->count))
        return false;
    if (state->out.span && state->out.type != (state->in.span ? state->in.type : NPU_HW_I64))
        return npu_job_reject(job, &packet->out.type);
    NPU_REJECT_IF(job, state->count.span && state->count.type != NPU_HW_I64, &packet->count.type);

    state->pieces = npu_divide_up(state->total, PIECE);
    state->first_piece = state->found = state->hits[0] = 0;
    state->storing = state->pieces == 1;
    job->tiles = npu_min(state->pieces, ROUND_PIECES);
    job->cost = state->total * 4;
    return true;
}

static void store_hit(const struct compact *state, unsigned int ndim, const uint64_t *at,
                      uint64_t place)
{
    int64_t offset = index_offset(&state->out, 1, &place);

    if (state->in.span)
        index_set(&state->out, offset, index_get(&state->in, index_offset(&state->in, ndim, at)));
    else
        npu_index_store(&state->out, offset, state->out.stride[1], ndim, at);
}

/* Returns found plus the piece's hits, having stored those whose place is below capacity. */
static uint64_t visit_piece(const struct npu_job *job, uint64_t piece, uint64_t found,
                            uint64_t capacity)
{
    const struct npu_index_shape *shape = &((const struct npu_packet_compact *)job->packet)->shape;
    const struct compact *state = (const void *)job->state;
    const struct index_operand *mask = &state->mask;
    uint64_t significant =
        npu_hw_type_is_float(mask->type) ? ~index_sign_bit(mask->type) : UINT64_MAX;
    uint64_t at[NPU_HW_MAX_DIMS], bits[INDEX_CHUNK];
    unsigned int ndim = shape->ndim, last = ndim - 1;

    npu_index_locate(shape, ndim, piece * PIECE, at);
    for (uint64_t left = npu_min(state->total - piece * PIECE, PIECE), count; left; left -= count) {
        uint64_t first = at[last];
        uint16_t hits[INDEX_CHUNK];
        size_t hit_count = 0;

        count = npu_min(npu_min(left, shape->size[last] - first), INDEX_CHUNK);
        npu_index_load(mask, index_offset(mask, ndim, at), mask->stride[last], count, bits);
        for (size_t i = 0; i < count; i++) {
            hits[hit_count] = i;
            hit_count += (bits[i] & significant) != 0;
        }
        for (size_t i = 0; i < hit_count && found + i < capacity; i++) {
            at[last] = first + hits[i];
            store_hit(state, ndim, at, found + i);
        }
        found += hit_count;

        at[last] = first + count;
        for (unsigned int d = last; d && at[d] == shape->size[d]; d--) {
            at[d] = 0;
            at[d - 1]++;
        }
    }
    return found;
}

static void compact_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct npu_packet_compact *packet = (const void *)job->packet;
    struct compact *state = (void *)job->state;
    uint64_t piece = state->first_piece + tile;
    bool is_last = piece == state->pieces - 1;

    (void)scratch;
    if (!state->storing) {
        state->hits[tile] = visit_piece(job, piece, 0, 0);
    } else if (is_last || state->hits[tile] < packet->capacity) {
        uint64_t found = visit_piece(job, piece, state->hits[tile], packet->capacity);

        if (is_last && state->count.span)
            index_set(&state->count, 0, found);
    }
}

static bool compact_advance(struct npu_job *job)
{
    struct compact *state = (void *)job->state;
    uint64_t round = npu_min(state->pieces - state->first_piece, ROUND_PIECES);

    state->storing = !state->storing;
    if (state->storing) {
        for (uint64_t i = 0; i < round; i++) {
            uint64_t hits = state->hits[i];

            state->hits[i] = state->found;
            state->found += hits;
        }
    } else {
        state->first_piece += round;
    }
    job->tiles = npu_min(state->pieces - state->first_piece, ROUND_PIECES);
    return job->tiles > 0;
}

const struct npu_engine npu_index_compact = {compact_prepare, compact_run, compact_advance};
