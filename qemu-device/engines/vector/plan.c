/* SPDX-License-Identifier: MIT */
/*
 * Cuts a vector job into blocks and tiles. Memory has no say here, and the threads have one only
 * where the cut changes no sum.
 */
#include "common/patch.h"
#include "vector/vector.h"

/* A few registers of this many f32 fit in the first-level cache. */
#define BLOCK_ELEMENTS 2048

/* A fused norm keeps no temporaries there, and its many steps for a row cost less in long blocks.
 */
#define NORM_ELEMENTS 8192

/* A block that is gathered and scattered needs long lines both ways. */
#define TRANSPOSED_ELEMENTS 4096

/* A longer block is worth it, up to here, if it saves computing a row again in each pass. */
#define WHOLE_ROW_ELEMENTS 16384

/* Fewer consecutive elements than this do not fill the vector units. */
#define SHORT_LINE 16

/* Keeps buffers out of each other's cache sets. */
#define BUFFER_SKEW 320

#define STEP_NS       6
#define SHORT_TILE_NS 10000
#define TILE_NS       40000
#define LONG_TILE_NS  400000
#define MAX_BLOCK_NS  200000
#define MAX_TILE_NS   1000000

/* Each thread gets this many tiles before they grow, so that all end at about the same time. */
#define TILES_PER_THREAD 4

#define MANY_THREADS 64

/* With fewer blocks of rows than this, threads need segments to share. */
#define FEW_ROW_BLOCKS 8

/* Bounds the workspace, and with it the time that folding a phase takes. */
#define WAVE_BYTES    (4 << 20)
#define WAVE_SEGMENTS 4096

static uint64_t saturating_product(uint64_t a, uint64_t b)
{
    uint64_t product;

    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static bool is_strided(const struct npu_vector_operand *operand)
{
    return operand->role <= NPU_VECTOR_INDEX;
}

static void add_axis(struct npu_axes *axes, const struct npu_vector_job *state, unsigned int d)
{
    int64_t *strides = npu_axes_add(axes, state->shape[d]);

    for (unsigned int i = 0; i < axes->operands; i++) {
        uint64_t stride = npu_operand_strides(state->operands[i])[d];

        strides[i] =
            is_strided(state->operands[i]) ? (int64_t)(stride * state->arrays[i].element_size) : 0;
    }
}

/* A bit for each operand that moves along any of these dimensions. */
static uint32_t moving(const struct npu_axes *axes)
{
    uint32_t operands = 0;

    for (unsigned int d = 0; d < axes->count; d++) {
        for (unsigned int i = 0, bit = 1; i < axes->operands; i++, bit *= 2)
            operands |= axes->axis[d].strides[i] ? bit : 0;
    }
    return operands;
}

/* The operand whose layout decides the order of the walk: the largest, or else the first output. */
static unsigned int choose_key(const struct npu_job *job, const struct npu_vector_job *state,
                               unsigned int operands, uint32_t *out_memory)
{
    unsigned int role = state->reductions ? NPU_VECTOR_INPUT : NPU_VECTOR_OUTPUT, key = 0;
    uint64_t largest = 0;

    *out_memory = 0;
    for (unsigned int i = 0; i < operands; i++) {
        const struct npu_packet_vector *packet = (const void *)job->packet;
        const struct npu_vector_operand *operand = state->operands[i];
        uint64_t count = 1;

        *out_memory |= (uint32_t)(operand->role <= NPU_VECTOR_OUTPUT) << i;
        if (operand->role != role)
            continue;
        for (unsigned int d = 0; d < packet->ndim; d++)
            count *= npu_operand_strides(operand)[d] ? state->shape[d] : 1;
        if (count > largest) {
            largest = count;
            key = i;
        }
    }
    return key;
}

static bool assign_scopes(struct npu_job *job, struct npu_vector_job *state, uint32_t by_row,
                          uint32_t by_column)
{
    unsigned int passes = 1;

    for (unsigned int i = 0; i < state->count; i++) {
        const struct npu_vector_instruction *in = &state->code[i];
        struct npu_vector_value *value = &state->values[i];
        unsigned int scope = NPU_SCOPE_TILE;

        for (unsigned int s = 0, count = npu_vop_sources(in->opcode); s < count; s++)
            scope = NPU_MAX(scope, state->values[npu_sources_of(in)[s]].scope);

        if (in->opcode == NPU_VOP_LOAD) {
            scope = by_column >> in->a & 1 ? NPU_SCOPE_ELEMENT
                    : by_row >> in->a & 1  ? NPU_SCOPE_ROW
                                           : NPU_SCOPE_TILE;
        } else if (npu_vop_is_reduction(in->opcode)) {
            scope = NPU_SCOPE_ROW;
            passes = NPU_MAX(passes, value->level);
        } else if (in->opcode == NPU_VOP_STORE && state->reductions && !(by_column >> in->b & 1)) {
            NPU_REJECT_IF(job, scope == NPU_SCOPE_ELEMENT, &in->b);
            scope = NPU_SCOPE_ROW;
        } else if (in->opcode == NPU_VOP_STORE) {
            scope = NPU_SCOPE_ELEMENT;
            passes = NPU_MAX(passes, value->level + 1U);
        }
        value->scope = scope;
    }
    state->passes = passes;
    return true;
}

/* The most elements that a block can have, for the room in scratch and the time that it takes. */
static uint64_t block_limit(const struct npu_vector_job *state, uint64_t wanted)
{
    /* Each instruction has a buffer and up to two sets of row values, none longer than a block. */
    const uint64_t room = NPU_TILE_SCRATCH_SIZE - (NPU_VECTOR_MAX_INSTRUCTIONS + 1) * 512;

    while (wanted > SHORT_LINE &&
           ((state->count + 1) * (wanted + 2 * NPU_MIN(wanted, TRANSPOSED_ELEMENTS)) * 8 > room ||
            wanted * state->cost > (uint64_t)MAX_BLOCK_NS * NPU_COST_UNIT))
        wanted /= 2;
    return wanted;
}

static void cut_reduction(struct npu_vector_job *state, unsigned int key)
{
    struct npu_axes *rows = &state->grid.rows, *columns = &state->grid.columns;
    uint64_t block = block_limit(state, BLOCK_ELEMENTS), whole = 0;
    uint64_t down = npu_magnitude(rows->axis[0].strides[key]), height = rows->axis[0].size;
    uint64_t across = npu_magnitude(columns->axis[0].strides[key]);

    if (state->passes > 1 && columns->count == 1)
        whole = block_limit(state, WHOLE_ROW_ELEMENTS);
    state->vertical = (down && down < across && height >= SHORT_LINE / 2) ||
                      (columns->axis[0].size < SHORT_LINE && height >= SHORT_LINE);
    if (npu_vector_fuse(state) & 1U << NPU_FUSED_NORM && columns->axis[0].size <= whole)
        block = block_limit(state, NORM_ELEMENTS);

    if (!state->vertical) {
        npu_axes_prefer_long(columns, SHORT_LINE);
        npu_axes_cut(columns, columns->axis[0].size <= whole ? whole : block);
        npu_axes_prefer_long(rows, NPU_MIN(block / columns->block, SHORT_LINE / 2));
        npu_axes_cut(rows, NPU_MAX(block / columns->block, 1));
    } else if (columns->axis[0].size <= NPU_MAX(whole, block) / SHORT_LINE) {
        npu_axes_cut(columns, columns->axis[0].size);
        npu_axes_cut(rows, NPU_MAX(block / columns->block & -SHORT_LINE, SHORT_LINE));
    } else {
        npu_axes_cut(rows, block);
        npu_axes_cut(columns, block / rows->block);
    }
}

/* An output that is also read is in the cache by the time that it is written. */
static uint32_t choose_streamed(const struct npu_job *job, const struct npu_vector_job *state)
{
    uint32_t streamed = 0;

    for (unsigned int i = 0; i < state->grid.rows.operands; i++) {
        bool wanted = state->operands[i]->role == NPU_VECTOR_OUTPUT && !state->busy &&
                      state->elements * state->arrays[i].element_size >= NPU_STREAMING_BYTES;

        for (unsigned int s = 0; wanted && s < job->span_count; s++)
            wanted = job->spans[s].write ||
                     job->spans[s].address != job->spans[state->arrays[i].span].address;
        streamed |= wanted ? 1U << i : 0;
    }
    return streamed;
}

bool npu_vector_plan_blocks(struct npu_job *job, struct npu_vector_job *state)
{
    const struct npu_packet_vector *packet = (const void *)job->packet;
    struct npu_axes *rows = &state->grid.rows, *columns = &state->grid.columns;
    uint32_t memory, by_column;
    unsigned int key = choose_key(job, state, packet->operand_count, &memory);

    npu_axes_init(rows, packet->operand_count);
    npu_axes_init(columns, packet->operand_count);
    for (unsigned int d = packet->ndim; d--;) {
        if (state->shape[d] != 1)
            add_axis(!state->reductions || packet->row_dims >> d & 1 ? columns : rows, state, d);
    }
    state->cost = 0;
    for (unsigned int i = 0; i < state->count; i++)
        state->cost += npu_vector_opcodes[state->code[i].opcode].cost;

    state->vertical = false;
    if (!state->reductions)
        npu_grid_plan(&state->grid, key, memory, block_limit(state, BLOCK_ELEMENTS),
                      block_limit(state, TRANSPOSED_ELEMENTS));
    by_column = moving(columns);
    if (!assign_scopes(job, state, moving(rows), by_column))
        return false;

    if (state->reductions) {
        if (state->no_columns)
            columns->count = 0;
        npu_axes_simplify(rows, key);
        npu_axes_simplify(columns, key);
        cut_reduction(state, key);
        if (state->no_columns)
            columns->blocks = 0;
    } else {
        npu_vector_fuse(state);
    }

    /* An element that has no neighbour in memory costs a share of a cache miss. */
    for (memory &= by_column; memory; memory &= memory - 1) {
        unsigned int i = __builtin_ctz(memory);
        int64_t stride = (state->vertical ? rows : columns)->axis[0].strides[i];

        if (npu_magnitude(stride) > state->arrays[i].element_size)
            state->cost += NPU_COST_UNIT;
    }

    state->busy = state->passes > 1 || state->cost >= NPU_COST_UNIT;
    state->streamed = choose_streamed(job, state);
    state->buffer_bytes = (rows->block * columns->block * 8 + 63) / 64 * 64 + BUFFER_SKEW;
    state->row_bytes = (rows->block * 8 + 63) / 64 * 64;
    return true;
}

/* Whole turns of the threads, unless that makes the tiles too short. */
static uint64_t count_tiles(uint64_t cost, uint64_t threads)
{
    /* A longer tile starts less often, and keeps the host's prefetchers on one stream. */
    uint64_t tile_ns = NPU_MAX(NPU_MIN(cost / TILES_PER_THREAD / threads, LONG_TILE_NS), TILE_NS);

    return NPU_MIN(npu_divide_up(NPU_MAX(cost / tile_ns, 1), threads) * threads,
                   cost / SHORT_TILE_NS);
}

/* A row's segments decide the order of its sum, so their count suits any usual number of threads.
 */
static uint64_t count_segments(uint64_t cost)
{
    uint64_t tiles = NPU_MAX(cost / TILE_NS, 2), step = 1;

    while (step < tiles && step < MANY_THREADS)
        step *= 2;
    return npu_divide_up(tiles, step) * step;
}

static void plan_phases(struct npu_job *job, struct npu_vector_job *state, uint64_t segment_ns)
{
    uint64_t sums_bytes = state->reductions * state->row_bytes;
    uint64_t most = NPU_MIN(WAVE_BYTES / sums_bytes, WAVE_SEGMENTS);

    state->phased = true;
    state->max_segments = NPU_MIN(state->segments, most);
    state->max_row_blocks = NPU_MIN(most / state->max_segments, state->grid.rows.blocks);
    state->pass = 0;
    state->first_row_block = state->first_segment = 0;
    state->row_blocks = state->max_row_blocks;
    state->wave_segments = state->max_segments;

    uint64_t segments = state->row_blocks * state->wave_segments;
    uint64_t tiles = count_tiles(segments * segment_ns, NPU_MAX(job->threads, 1));

    state->segments_per_tile = npu_divide_up(segments, NPU_MAX(tiles, 1));
    job->tiles = state->row_blocks * npu_vector_wave_tiles(state);
    job->workspace_size = (state->row_blocks + segments) * sums_bytes;
}

void npu_vector_plan_tiles(struct npu_job *job, struct npu_vector_job *state)
{
    const struct npu_axes *rows = &state->grid.rows, *columns = &state->grid.columns;
    uint64_t pass_ns = rows->block * columns->block * state->cost / NPU_COST_UNIT +
                       (uint64_t)state->count * STEP_NS;
    uint64_t visits = columns->blocks > 1 ? columns->blocks * state->passes : 1;
    uint64_t rows_ns = saturating_product(pass_ns, visits);

    job->cost = saturating_product(rows_ns, rows->blocks);
    state->phased = false;
    state->segments = 1;
    state->blocks_per_segment = columns->blocks;
    state->row_blocks_per_tile = rows->blocks;
    job->tiles = 1;
    if (job->cost < 2 * SHORT_TILE_NS)
        return;

    uint64_t tiles = count_tiles(job->cost, NPU_MAX(job->threads, 1));
    uint64_t longest_rows_ns = rows->blocks < FEW_ROW_BLOCKS ? 2 * TILE_NS : MAX_TILE_NS;

    /* The cost may have saturated, so the length of a tile has a limit of its own. */
    if (columns->blocks <= 1 ||
        (state->reductions ? rows_ns <= longest_rows_ns
                           : rows->blocks >= tiles && rows_ns <= MAX_TILE_NS)) {
        state->row_blocks_per_tile =
            NPU_MIN(npu_divide_up(rows->blocks, tiles), MAX_TILE_NS / rows_ns + 1);
        job->tiles = npu_divide_up(rows->blocks, state->row_blocks_per_tile);
        return;
    }

    state->row_blocks_per_tile = 1;
    if (state->reductions)
        tiles = count_segments(saturating_product(pass_ns, columns->blocks));
    else
        tiles = npu_divide_up(tiles, rows->blocks);
    state->blocks_per_segment =
        NPU_MIN(npu_divide_up(columns->blocks, tiles), MAX_TILE_NS / pass_ns + 1);
    state->segments = npu_divide_up(columns->blocks, state->blocks_per_segment);
    if (state->reductions)
        plan_phases(job, state, state->blocks_per_segment * pass_ns);
    else
        job->tiles = rows->blocks * state->segments;
}
