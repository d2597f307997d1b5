/* SPDX-License-Identifier: MIT */
/* How the cube engine goes about a contraction: which operand is packed, and in what pieces. */
#include <stdlib.h>

#include "cube/cube.h"

#define TILE_WORK      (144 << 20) /* in f32 multiply-adds; about 3 ms */
#define SMALL_WORK     (2 << 20)   /* not worth a tile of its own */
#define WORK_PER_NS    40
#define LOAD_WORK      24   /* fetching or storing one element */
#define PRODUCT_WORK   4096 /* starting on one product of a batch */
#define ROUND_BYTES    (16 << 20)
#define NARROW_UNIT    128 /* columns; with fewer, a strip ends before the next has been fetched */
#define SHARED_ROWS    768 /* from here on, packing b just once pays for a phase of its own */
#define SHARING_UNIT   96  /* rows; their sums and a block of b fit in a level 2 cache */
#define SHARED_BYTES   (8 << 20)
#define MAX_LANES      16
#define MIN_LANE_DEPTH 2048

/* The size of equal pieces of total, none above limit, in whole steps where the limit allows. */
static uint64_t piece_size(uint64_t total, uint64_t limit, uint64_t step)
{
    if (total <= limit)
        return total ? total : 1;
    return npu_min(npu_divide_up(npu_divide_up(total, npu_divide_up(total, limit)), step) * step,
                   limit);
}

/* Rough cycles per element to read or write an operand in lines along a group. */
static double line_cost(const struct cube_group *group, enum npu_cube_slot slot)
{
    const struct npu_cube_axis *inner = &group->axes[group->count - 1];
    int64_t stride = llabs(inner->stride[slot]);
    uint64_t run = inner->size;

    if (group->size == 1)
        return 8;
    if (stride > 2)
        return stride < 16 ? 1.5 : 3;
    for (const struct npu_cube_axis *axis = inner; axis > group->axes && run < 8; axis--) {
        if (axis[-1].stride[slot] != (int64_t)run * inner->stride[slot])
            break;
        run *= axis[-1].size;
    }
    if (run < 8 || inner->stride[slot] <= 0)
        return 1;
    return stride == 1 ? 0.2 : 0.4;
}

static bool is_used_in_place(const struct cube_plan *plan, enum npu_cube_slot a, bool hf32)
{
    return plan->operands[a].along_depth && !plan->operands[a].windows && !hf32;
}

/* Rough cycles per multiply-add, beyond the arithmetic, if b is the operand packed into panels. */
static double overhead(const struct cube_plan *plan, enum npu_cube_slot b, bool hf32)
{
    enum npu_cube_slot a = b == NPU_CUBE_B ? NPU_CUBE_A : NPU_CUBE_B;
    const struct cube_group *rows = &plan->groups[NPU_CUBE_ROW + a];
    const struct cube_group *columns = &plan->groups[NPU_CUBE_ROW + b];
    const struct cube_group *depth = &plan->groups[NPU_CUBE_DEPTH];
    const struct cube_operand *left = &plan->operands[a];
    double pack_a = line_cost(left->along_depth ? depth : rows, a);
    double pack_b =
        plan->operands[b].along_depth ? line_cost(depth, b) + 0.25 : line_cost(columns, b);
    double spare = (double)(-columns->size % 16) / (double)columns->size;

    if (is_used_in_place(plan, a, hf32))
        pack_a = 0;
    return pack_b / (double)npu_min(rows->size, 384) +
           pack_a / (double)npu_min(columns->size, 256) +
           line_cost(columns, NPU_CUBE_OUT) / (double)(depth->size + 1) + spare / 16;
}

static void exchange_operands(struct cube_plan *plan)
{
    struct cube_group rows = plan->groups[NPU_CUBE_ROW];
    struct cube_operand a = plan->operands[NPU_CUBE_A];

    plan->groups[NPU_CUBE_ROW] = plan->groups[NPU_CUBE_COLUMN];
    plan->groups[NPU_CUBE_COLUMN] = rows;
    plan->operands[NPU_CUBE_A] = plan->operands[NPU_CUBE_B];
    plan->operands[NPU_CUBE_B] = a;
    for (int role = 0; role < NPU_CUBE_ROLES; role++) {
        for (unsigned int i = 0; i < plan->groups[role].count; i++) {
            int64_t *stride = plan->groups[role].axes[i].stride;
            int64_t first = stride[NPU_CUBE_A];

            stride[NPU_CUBE_A] = stride[NPU_CUBE_B];
            stride[NPU_CUBE_B] = first;
        }
    }
}

static bool has_pairs(const struct cube_plan *plan)
{
    return npu_simd_level == NPU_SIMD_AVX512 && npu_simd_bf16 && plan->sum == CUBE_SUM_F32 &&
           plan->operands[NPU_CUBE_A].type == NPU_HW_BF16 &&
           plan->operands[NPU_CUBE_B].type == NPU_HW_BF16;
}

static void choose_method(struct cube_plan *plan, bool hf32)
{
    uint64_t rows = plan->groups[NPU_CUBE_ROW].size;
    uint64_t columns = plan->groups[NPU_CUBE_COLUMN].size;
    bool thin = (plan->quantized ? rows : npu_min(rows, columns)) <= CUBE_THIN;

    for (int slot = NPU_CUBE_A; slot <= NPU_CUBE_B; slot++) {
        plan->operands[slot].along_depth = line_cost(&plan->groups[NPU_CUBE_DEPTH], slot) <
                                           line_cost(&plan->groups[NPU_CUBE_ROW + slot], slot);
    }
    if (!plan->quantized &&
        (thin ? columns < rows
              : overhead(plan, NPU_CUBE_A, hf32) < overhead(plan, NPU_CUBE_B, hf32)))
        exchange_operands(plan);

    if (!thin)
        plan->method = CUBE_BLOCKED;
    else
        plan->method = plan->operands[NPU_CUBE_B].along_depth ? CUBE_DOT : CUBE_AXPY;
    plan->paired = !thin && !hf32 && has_pairs(plan);
}

/* A deep sum with few results has work for several threads only if the depth is divided. */
static void choose_order(struct cube_plan *plan)
{
    uint64_t depth = plan->groups[NPU_CUBE_DEPTH].size;
    uint64_t results = plan->groups[NPU_CUBE_BATCH].size * plan->groups[NPU_CUBE_ROW].size *
                       plan->groups[NPU_CUBE_COLUMN].size;
    uint64_t most_results = plan->method == CUBE_BLOCKED ? 320 << 10 : 256;
    unsigned int lanes = 1;

    while (lanes < MAX_LANES && depth / lanes >= 2 * MIN_LANE_DEPTH &&
           results <= most_results / lanes / 2)
        lanes *= 2;
    plan->block_depth = piece_size(npu_divide_up(depth, lanes),
                                   plan->method == CUBE_DOT ? CUBE_LINE : CUBE_BLOCK_DEPTH, 16);
    plan->lane_depth = npu_divide_up(depth ? depth : 1, (uint64_t)lanes * plan->block_depth);
    plan->lane_depth *= plan->block_depth;
    plan->lanes = depth ? npu_divide_up(depth, plan->lane_depth) : 1;
}

/* A unit's work for each step along the depth. */
static uint64_t step_work(const struct cube_plan *plan, uint64_t rows, uint64_t columns)
{
    static const uint8_t weights[CUBE_SUMS] = {1, 2, 3, 12};
    uint64_t work = rows * (columns + 15) * weights[plan->sum] + (rows + columns) * LOAD_WORK;

    return plan->paired ? work / 2 : work;
}

static bool shares_b(const struct cube_plan *plan)
{
    uint64_t rows = plan->groups[NPU_CUBE_ROW].size, depth = plan->groups[NPU_CUBE_DEPTH].size;
    double results = (double)rows * (double)plan->groups[NPU_CUBE_COLUMN].size;

    return plan->method == CUBE_BLOCKED && plan->groups[NPU_CUBE_BATCH].size == 1 &&
           plan->lanes == 1 && rows >= SHARED_ROWS && results * (double)depth >= 4.0 * TILE_WORK;
}

static unsigned int strip_rows(const struct cube_plan *plan)
{
    bool tall = npu_simd_level == NPU_SIMD_AVX512 && plan->sum == CUBE_SUM_F32;

    return tall ? CUBE_TALL_STEP : CUBE_ROW_STEP;
}

static void choose_units(struct cube_plan *plan, const struct npu_packet_cube *packet,
                         unsigned int threads)
{
    uint64_t rows = plan->groups[NPU_CUBE_ROW].size;
    uint64_t columns = plan->groups[NPU_CUBE_COLUMN].size;
    uint64_t others = plan->groups[NPU_CUBE_BATCH].size * plan->lanes;
    uint64_t depth = npu_min(plan->lane_depth, 4096);
    /* Wide sums have to fit in the same scratch. */
    uint64_t most = (size_t)NPU_CUBE_MAX_TILE * 4 / cube_sum_size(plan->sum);
    uint64_t high = shares_b(plan) ? SHARING_UNIT : most, wide = plan->paired ? 512 : 256;
    uint64_t row_step = strip_rows(plan);

    /* Units that pack their part of b anew are tall, unless a needs packing too. */
    bool tall =
        !shares_b(plan) && is_used_in_place(plan, NPU_CUBE_A, packet->flags & NPU_CUBE_HF32);

    if (plan->method != CUBE_BLOCKED)
        wide = CUBE_LINE;

    for (;;) {
        plan->unit_rows = piece_size(rows, high, row_step);
        plan->unit_columns = piece_size(columns, wide, CUBE_COLUMN_STEP);

        uint64_t work = step_work(plan, plan->unit_rows, plan->unit_columns) * depth;
        uint64_t row_units = npu_divide_up(rows, plan->unit_rows);
        uint64_t column_units = npu_divide_up(columns, plan->unit_columns);
        uint64_t tiles = npu_min(row_units * column_units, 1 << 20) * npu_min(others, 1 << 20);
        uint64_t aspect = tall && plan->unit_columns > NARROW_UNIT ? 4 : 1;
        bool uneven = tiles % threads && tiles < 6ULL * threads;

        if (work <= TILE_WORK && (!uneven || work < SMALL_WORK))
            break;
        if (plan->unit_rows > plan->unit_columns * aspect && plan->unit_rows > 4 * CUBE_ROW_STEP)
            high = npu_min(npu_divide_up(rows, (row_units + 1) * row_step) * row_step,
                           plan->unit_rows - row_step);
        else if (plan->unit_columns > CUBE_COLUMN_STEP)
            wide = npu_min(npu_divide_up(columns, (column_units + 1) * CUBE_COLUMN_STEP),
                           (plan->unit_columns - 1) / CUBE_COLUMN_STEP) *
                   CUBE_COLUMN_STEP;
        else
            break;
    }

    if (packet->tile_rows)
        plan->unit_rows = npu_min(npu_min(packet->tile_rows, most), rows);
    if (packet->tile_columns)
        plan->unit_columns = npu_min(npu_min(packet->tile_columns, most), columns);
    plan->row_units = npu_divide_up(rows, plan->unit_rows);
    plan->column_units = npu_divide_up(columns, plan->unit_columns);
    plan->columns_ahead = threads / plan->row_units;
    plan->pitch = npu_divide_up(plan->unit_columns, CUBE_COLUMN_STEP) * CUBE_COLUMN_STEP;
}

/* A round is as many whole columns of units as have room for their part of b. */
static void plan_shared_b(struct npu_job *job, struct cube_plan *plan)
{
    size_t block =
        (size_t)plan->pitch * cube_panel_rows(plan->block_depth) * cube_sum_size(plan->sum);
    size_t column = block * (plan->lane_depth / plan->block_depth);

    if (column > SHARED_BYTES)
        return;

    uint64_t columns = piece_size(plan->column_units, SHARED_BYTES / column, 1);

    plan->packed_size = block;
    plan->round_units = columns * plan->row_units;
    job->workspace_size = columns * column;
}

void npu_cube_plan(struct npu_job *job, struct cube_plan *plan)
{
    const struct npu_packet_cube *packet = (const void *)job->packet;
    uint64_t batches = plan->groups[NPU_CUBE_BATCH].size;

    choose_method(plan, packet->flags & NPU_CUBE_HF32);
    choose_order(plan);
    choose_units(plan, packet, job->threads ? job->threads : 1);

    uint64_t step = step_work(plan, plan->unit_rows, plan->unit_columns);
    uint64_t epilogue = (uint64_t)plan->unit_rows * plan->unit_columns * LOAD_WORK + PRODUCT_WORK;
    /* Some slack, because a second pass costs a barrier and a trip through the workspace. */
    uint64_t pass_blocks = npu_divide_up(TILE_WORK * 3ULL / 2, step * plan->block_depth);
    bool one_phase;

    plan->pass_depth = npu_min(pass_blocks * plan->block_depth, plan->lane_depth);
    one_phase = plan->lanes == 1 && plan->pass_depth == plan->lane_depth;
    plan->unit_batches =
        one_phase ? npu_divide_up(4ULL * SMALL_WORK, step * plan->pass_depth + epilogue) : 1;
    plan->units = npu_divide_up(batches, plan->unit_batches) * plan->row_units * plan->column_units;

    plan->slot_size = plan->packed_size = 0;
    plan->round_units = plan->units;
    if (!one_phase) {
        plan->slot_size = (size_t)plan->unit_rows * plan->pitch * cube_sum_size(plan->sum);
        plan->round_units =
            npu_min(npu_divide_up(ROUND_BYTES, plan->slot_size * plan->lanes), plan->units);
        job->workspace_size = plan->round_units * plan->lanes * plan->slot_size;
    } else if (shares_b(plan)) {
        plan_shared_b(job, plan);
    }

    double work = (double)step * (double)plan->groups[NPU_CUBE_DEPTH].size + (double)epilogue;
    double cost = work * (double)(batches * plan->row_units * plan->column_units) / WORK_PER_NS;

    job->cost = cost < 1e18 ? (uint64_t)cost : UINT64_C(1000000000000000000);
}
