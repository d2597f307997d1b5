/* SPDX-License-Identifier: MIT */
/*
 * SCAN. A row is always scanned from its start, so the order of operations is the obvious one. Rows
 * too long for a tile take several phases, with their running values in the workspace.
 */
#include <math.h>
#include <stdlib.h>

#include "index/index.h"

#define TILE_ELEMENTS (32 << 10)
#define TILE_ROWS     1024
#define ROUND_TILES   64

struct running {
    union {
        double real;
        int64_t integer;
    };
    uint64_t position;
};

struct scan {
    struct index_operand in, out, positions;
    uint64_t rows, length;
    uint64_t tile_rows, pass_length;
    uint64_t round_rows, first_row, done;
};

static uint64_t round_tiles(const struct scan *state)
{
    return npu_divide_up(npu_min(state->rows - state->first_row, state->round_rows),
                         state->tile_rows);
}

static bool scan_prepare(struct npu_job *job)
{
    const struct npu_packet_scan *packet = (const void *)job->packet;
    struct scan *state = (void *)job->state;
    uint64_t total;

    if (!npu_job_expect_size(job, sizeof(*packet)) ||
        !npu_index_check_shape(job, &packet->shape, &total) ||
        !npu_index_declare(job, &packet->in, &packet->shape, NULL, INDEX_READ, &state->in) ||
        !npu_index_declare(job, &packet->out, &packet->shape, NULL, INDEX_WRITE, &state->out) ||
        !npu_index_declare(job, &packet->positions, &packet->shape, NULL,
                           INDEX_WRITE | INDEX_OPTIONAL, &state->positions))
        return false;

    bool logarithmic = packet->combine == NPU_COMBINE_LOG_ADD_EXP;
    bool extreme = packet->combine == NPU_COMBINE_MIN || packet->combine == NPU_COMBINE_MAX;

    if (packet->combine == NPU_COMBINE_SET || packet->combine >= NPU_COMBINE_COUNT)
        return npu_job_reject(job, &packet->combine);
    NPU_REJECT_IF(job, packet->reserved, &packet->reserved);
    if (!npu_hw_type_is_float(state->out.type) &&
        (logarithmic || npu_hw_type_is_float(state->in.type)))
        return npu_job_reject(job, &packet->out.type);
    if (state->positions.span && (!extreme || state->positions.type != NPU_HW_I64))
        return npu_job_reject(job, &packet->positions.type);

    unsigned int last = packet->shape.ndim - 1;
    uint64_t room = logarithmic ? TILE_ELEMENTS / 4 : TILE_ELEMENTS;
    /* Strided rows share cache lines with their neighbours, so those advance together. */
    uint64_t together = llabs(state->in.stride[last]) > 1 ? 16 : 1;

    state->length = packet->shape.size[last];
    state->rows = total / state->length;
    state->pass_length = npu_min(state->length, room / npu_min(together, state->rows));
    state->tile_rows = npu_min(room / state->pass_length, TILE_ROWS);
    state->round_rows = state->rows;
    state->first_row = state->done = 0;
    if (state->pass_length < state->length) {
        state->round_rows = ROUND_TILES * state->tile_rows;
        job->workspace_size = state->round_rows * sizeof(struct running);
    }
    job->tiles = round_tiles(state);
    job->cost = total * (logarithmic ? 30 : 3) + state->rows * 30;
    return true;
}

static double log_add_exp(double a, double b)
{
    if (isnan(a) || isnan(b))
        return isnan(a) ? a : b;

    double high = a > b ? a : b, low = a > b ? b : a;

    return isinf(high) ? high : high + log1p(exp(low - high));
}

/* These replace bits with the results, and fill positions. first is the chunk's place in its row.
 */
static void scan_reals(const struct scan *state, unsigned int how, struct running *running,
                       uint64_t first, size_t count, uint64_t *bits, uint64_t *positions)
{
    bool sums = how == NPU_COMBINE_ADD || how == NPU_COMBINE_LOG_ADD_EXP;
    struct running now = *running;

    for (size_t i = 0; i < count; i++) {
        double x = index_to_real(state->in.type, bits[i]);

        if (first + i == 0)
            now = (struct running){.real = sums ? 0.0 + x : x}; /* a sum is never -0 */
        else if (how == NPU_COMBINE_ADD)
            now.real += x;
        else if (how == NPU_COMBINE_MUL)
            now.real *= x;
        else if (how == NPU_COMBINE_LOG_ADD_EXP)
            now.real = log_add_exp(now.real, x);
        else if (isnan(x) ||
                 (!isnan(now.real) && (how == NPU_COMBINE_MIN ? x <= now.real : x >= now.real)))
            now = (struct running){.real = x, .position = first + i};
        bits[i] = index_from_real(state->out.type, now.real);
        positions[i] = now.position;
    }
    *running = now;
}

static void scan_integers(const struct scan *state, unsigned int how, struct running *running,
                          uint64_t first, size_t count, uint64_t *bits, uint64_t *positions)
{
    /* With its top bit flipped, a u64 orders as an i64 does. */
    const int64_t flip = state->in.type == NPU_HW_U64 ? INT64_MIN : 0;
    struct running now = *running;

    for (size_t i = 0; i < count; i++) {
        int64_t x = index_to_integer(state->in.type, bits[i]);

        if (first + i == 0)
            now = (struct running){.integer = x};
        else if (how == NPU_COMBINE_ADD)
            now.integer = (int64_t)((uint64_t)now.integer + (uint64_t)x);
        else if (how == NPU_COMBINE_MUL)
            now.integer = (int64_t)((uint64_t)now.integer * (uint64_t)x);
        else if (how == NPU_COMBINE_MIN ? (x ^ flip) <= (now.integer ^ flip)
                                        : (x ^ flip) >= (now.integer ^ flip))
            now = (struct running){.integer = x, .position = first + i};
        bits[i] = index_from_integer(state->out.type, now.integer);
        positions[i] = now.position;
    }
    *running = now;
}

static void scan_chunk(const struct npu_packet_scan *packet, const struct scan *state, uint64_t row,
                       uint64_t first, size_t count, struct running *running)
{
    unsigned int ndim = packet->shape.ndim, last = ndim - 1;
    uint64_t at[NPU_HW_MAX_DIMS], bits[INDEX_CHUNK], positions[INDEX_CHUNK];

    npu_index_locate(&packet->shape, last, row, at);
    at[last] = first;
    npu_index_load(&state->in, index_offset(&state->in, ndim, at), state->in.stride[last], count,
                   bits);
    if (npu_hw_type_is_float(state->out.type))
        scan_reals(state, packet->combine, running, first, count, bits, positions);
    else
        scan_integers(state, packet->combine, running, first, count, bits, positions);
    npu_index_store(&state->out, index_offset(&state->out, ndim, at), state->out.stride[last],
                    count, bits);
    if (state->positions.span) {
        npu_index_store(&state->positions, index_offset(&state->positions, ndim, at),
                        state->positions.stride[last], count, positions);
    }
}

static void scan_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct scan *state = (const void *)job->state;
    uint64_t first_row = state->first_row + tile * state->tile_rows;
    uint64_t rows = npu_min(state->rows - first_row, state->tile_rows);
    uint64_t end = npu_min(state->done + state->pass_length, state->length);
    struct running *running = scratch;

    if (job->workspace_size)
        running = (struct running *)job->workspace + tile * state->tile_rows;
    for (uint64_t first = state->done; first < end; first += INDEX_CHUNK) {
        for (uint64_t row = 0; row < rows; row++) {
            scan_chunk((const void *)job->packet, state, first_row + row, first,
                       npu_min(end - first, INDEX_CHUNK), &running[row]);
        }
    }
}

static bool scan_advance(struct npu_job *job)
{
    struct scan *state = (void *)job->state;

    state->done += state->pass_length;
    if (state->done >= state->length) {
        state->done = 0;
        state->first_row = npu_min(state->first_row + state->round_rows, state->rows);
    }
    job->tiles = round_tiles(state);
    return job->tiles > 0;
}

const struct npu_engine npu_index_scan = {scan_prepare, scan_run, scan_advance};
