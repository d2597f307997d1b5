/* SPDX-License-Identifier: MIT */
/* The vector engine's tiles and phases. */
#include "vector/vector.h"

static bool vector_prepare(struct npu_job *job)
{
    struct npu_vector_job *state = (struct npu_vector_job *)job->state;

    state->phased = false;
    job->unshared = job->packet->type == NPU_PACKET_VECTOR_STREAM;
    if (!npu_vector_decode(job, state))
        return false;
    if (state->no_rows || npu_vector_plan_short(job, state))
        return true;
    if (!npu_vector_plan_blocks(job, state))
        return false;
    npu_vector_schedule(state);
    npu_vector_plan_tiles(job, state);
    return true;
}

/* Starts at a block of rows and a segment of them. */
static bool begin_tile(struct npu_vector_tile *tile, uint64_t row_block, uint64_t segment)
{
    const struct npu_vector_job *state = tile->state;

    tile->row_block = row_block;
    npu_cursor_seek(&tile->row, &state->grid.rows, row_block);
    npu_cursor_seek(&tile->column, &state->grid.columns, segment * state->blocks_per_segment);
    return npu_vector_execute(tile, NPU_SECTION_TILE, NPU_SCOPE_TILE);
}

/* A pass over whole rows leaves the cursor where it began. */
static bool run_pass(struct npu_vector_tile *tile, unsigned int pass, uint64_t segment)
{
    const struct npu_vector_job *state = tile->state;
    const struct npu_axes *columns = &state->grid.columns;
    uint64_t left = columns->blocks - segment * state->blocks_per_segment;

    if (state->reductions)
        npu_vector_begin_pass(tile, pass);
    for (left = NPU_MIN(left, state->blocks_per_segment); left; left--) {
        if (!npu_vector_execute(tile, NPU_SECTION_PASS(pass), NPU_SCOPE_ELEMENT))
            return false;
        if (columns->blocks > 1)
            npu_cursor_next(&tile->column, columns);
    }
    return true;
}

static inline bool run_row_values(struct npu_vector_tile *tile, unsigned int level)
{
    const uint16_t *section = &tile->state->sections[NPU_SECTION_ROW(level)];

    return section[0] == section[1] ||
           npu_vector_execute(tile, NPU_SECTION_ROW(level), NPU_SCOPE_ROW);
}

static void run_all_passes(struct npu_vector_tile *tile, uint64_t index)
{
    const struct npu_vector_job *state = tile->state;
    uint64_t segment = state->segments > 1 ? index % state->segments : 0;
    uint64_t first =
        state->segments > 1 ? index / state->segments : index * state->row_blocks_per_tile;
    uint64_t end = NPU_MIN(first + state->row_blocks_per_tile, state->grid.rows.blocks);

    if (!begin_tile(tile, first, segment))
        return;
    for (;;) {
        for (unsigned int pass = 0; pass < state->passes; pass++) {
            if (!run_row_values(tile, pass) || !run_pass(tile, pass, segment))
                return;
        }
        if (!run_row_values(tile, state->passes) || ++tile->row_block == end)
            return;
        npu_cursor_next(&tile->row, &state->grid.rows);
    }
}

/* The workspace holds the totals of each block of rows in the wave, then each segment's sums. */
static uint8_t *workspace_slot(const struct npu_job *job, uint64_t slot)
{
    const struct npu_vector_job *state = (const struct npu_vector_job *)job->state;

    return (uint8_t *)job->workspace + slot * state->reductions * state->row_bytes;
}

/* After the last pass comes a phase that only stores the row values. */
static void run_one_pass(struct npu_vector_tile *tile, uint64_t index)
{
    const struct npu_vector_job *state = tile->state;
    uint64_t row_block = index / npu_vector_wave_tiles(state);
    uint64_t first = index % npu_vector_wave_tiles(state) * state->segments_per_tile;
    uint64_t end = NPU_MIN(first + state->segments_per_tile, state->wave_segments);

    tile->totals = workspace_slot(tile->job, row_block);
    if (!begin_tile(tile, state->first_row_block + row_block, state->first_segment + first))
        return;
    for (unsigned int level = 0; level <= state->pass; level++) {
        if (!run_row_values(tile, level))
            return;
    }
    for (uint64_t i = first; i < end && state->pass < state->passes; i++) {
        tile->sums =
            workspace_slot(tile->job, state->max_row_blocks + row_block * state->wave_segments + i);
        if (!run_pass(tile, state->pass, state->first_segment + i))
            return;
    }
}

static void run_tile(struct npu_job *job, uint64_t index, void *scratch)
{
    const struct npu_vector_job *state = (const struct npu_vector_job *)job->state;
    struct npu_vector_tile tile;

    tile.job = job;
    tile.state = state;
    tile.flags = 0;
    tile.buffers = scratch;
    tile.row_values = tile.buffers + (state->count + 1) * state->buffer_bytes;
    tile.sums = tile.totals = tile.row_values + state->count * state->row_bytes;
    memset(tile.ahead, 0, sizeof(tile.ahead));
    memset(tile.held, 0, state->count * sizeof(tile.held[0]));

    npu_fp_clear();
    if (state->phased)
        run_one_pass(&tile, index);
    else
        run_all_passes(&tile, index);
    if (state->streamed)
        _mm_sfence();
    npu_job_raise(job, tile.flags | npu_fp_flags());
}

static bool streams_last_operand(const struct npu_job *job, const struct npu_vector_job *state)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;

    return packet->header.type == NPU_PACKET_VECTOR_STREAM ||
           state->streamed >> (packet->operand_count - 1) & 1;
}

/* Whether it changes several arrays by quick arithmetic, as an optimizer's step does. */
static bool is_update(const struct npu_vector_job *state)
{
    unsigned int stores = 0;

    for (unsigned int i = 0; i < state->count; i++) {
        if (state->values[i].scope == NPU_SCOPE_ELEMENT && npu_is_muffled(&state->code[i]))
            return false;
        stores += state->code[i].opcode == NPU_VOP_STORE;
    }
    return stores > 1 && !state->streamed;
}

/* A packet that can run in strips has one dimension, so its tiles are the segments of one row. */
static bool run_in_strips(struct npu_job *job, uint64_t index, void *scratch)
{
    const struct npu_vector_job *state = (const struct npu_vector_job *)job->state;
    uint64_t length = state->blocks_per_segment * state->grid.columns.block, first = index * length;
    bool streams = streams_last_operand(job, state);

    return (streams || is_update(state)) &&
           NPU_SIMD_PICK(npu_vector_stream)(job, first, NPU_MIN(length, state->elements - first),
                                            streams, scratch);
}

static void vector_run(struct npu_job *job, uint64_t index, void *scratch)
{
    const struct npu_vector_job *state = (const struct npu_vector_job *)job->state;

    if (state->is_short)
        npu_vector_run_short(job, state, scratch);
    else if (!run_in_strips(job, index, scratch))
        run_tile(job, index, scratch);
}

static void fold_wave(struct npu_job *job, const struct npu_vector_job *state)
{
    for (uint64_t index = 0; index < state->row_blocks * state->wave_segments; index++) {
        bool first = !state->first_segment && index % state->wave_segments == 0;

        npu_job_raise(job,
                      npu_vector_fold(state, state->pass,
                                      workspace_slot(job, index / state->wave_segments),
                                      workspace_slot(job, state->max_row_blocks + index), first));
    }
}

static bool vector_advance(struct npu_job *job)
{
    struct npu_vector_job *state = (struct npu_vector_job *)job->state;

    if (!state->phased)
        return false;

    if (state->pass < state->passes) {
        fold_wave(job, state);
        state->first_segment += state->wave_segments;
        if (state->first_segment == state->segments) {
            state->first_segment = 0;
            state->pass++;
        }
    } else {
        state->first_row_block += state->row_blocks;
        state->row_blocks =
            NPU_MIN(state->max_row_blocks, state->grid.rows.blocks - state->first_row_block);
        state->pass = 0;
    }

    state->wave_segments =
        state->pass == state->passes
            ? 1
            : NPU_MIN(state->max_segments, state->segments - state->first_segment);
    job->tiles = state->row_blocks * npu_vector_wave_tiles(state);
    return job->tiles;
}

const struct npu_engine npu_vector_engine = {vector_prepare, vector_run, vector_advance};
