/* SPDX-License-Identifier: MIT */
/* How the cube engine goes about a contraction: which operand is packed, and in what pieces. */
#include <float.h>
#include <stdlib.h>

#include "cube/cube.h"

/* Work is counted in f32 multiply-adds. */
#define TILE_WORK        (144 << 20) /* about 3 ms */
#define BATCHES_WORK     (8 << 20)   /* small products of a batch share a tile up to here */
#define SMALL_WORK       (1 << 20)   /* not worth dividing */
#define WORK_PER_NS      40
#define WORK_PER_CYCLE   16
#define LOAD_WORK        24          /* fetching or storing one element */
#define FETCH_WORK       3           /* bringing one into a core's cache, while the kernel runs */
#define STRIP_WORK       3           /* its share of setting up a strip, which windows double */
#define LINE_WORK        4096        /* starting on a line of b that comes from memory */
#define PRODUCT_WORK     4096        /* starting on one product of a batch */
#define START_WORK       (128 << 10) /* starting on a tile */
#define ROUND_BYTES      (16 << 20)
#define NARROW_PANELS    8    /* this block of b and the next both fit in a level 2 cache */
#define SHARED_ROWS      768  /* from here on, packing b just once pays for a phase of its own */
#define SHARED_DEPTH     8192 /* deeper sums need several passes */
#define SHARING_UNIT     96   /* rows; their sums and a wide block of b fit in a level 2 cache */
#define SHARED_BYTES     (8 << 20) /* for up to SHARING_THREADS; more get up to four times that */
#define SHARING_THREADS  8
#define TALL_THREADS     16
#define MOST_WIDTHS      40
#define USUAL_DEPTH      288         /* of a block; a deeper one pays only if it is the whole sum */
#define AXPY_DEPTH       192         /* of a block; see divide_by_blocks() */
#define LONG_LINE        8192ULL     /* bytes */
#define SMALL_B          (256 << 10) /* bytes; not worth a second phase */
#define MOST_BLOCK_LANES 64
#define MAX_LANES        16
#define MIN_LANE_DEPTH   2048

/* The size of equal pieces of total, none above limit, in whole steps where the limit allows. */
static uint64_t piece_size(uint64_t total, uint64_t limit, uint64_t step)
{
    if (total <= limit)
        return total ? total : 1;
    return npu_min(npu_divide_up(npu_divide_up(total, npu_divide_up(total, limit)), step) * step,
                   limit);
}

/* How many of a group's positions are evenly spaced in an operand. */
static uint64_t run_length(const struct cube_group *group, enum npu_cube_slot slot)
{
    const struct npu_cube_axis *inner = &group->axes[group->count - 1];
    uint64_t run = inner->size;

    for (const struct npu_cube_axis *axis = inner; axis > group->axes; axis--) {
        if (axis[-1].stride[slot] != (int64_t)run * inner->stride[slot])
            break;
        run *= axis[-1].size;
    }
    return run;
}

/* Rough cycles per element to read or write an operand in lines along a group. */
static double line_cost(const struct cube_group *group, enum npu_cube_slot slot)
{
    const struct npu_cube_axis *inner = &group->axes[group->count - 1];
    int64_t stride = llabs(inner->stride[slot]);

    if (group->size == 1)
        return 8;
    if (stride > 2)
        return stride < 16 ? 1.5 : 3;
    if (inner->stride[slot] <= 0 || run_length(group, slot) < 8)
        return 1;
    return stride == 1 ? 0.2 : 0.4;
}

static bool is_used_in_place(const struct cube_plan *plan, enum npu_cube_slot a, bool hf32)
{
    const struct cube_group *depth = &plan->groups[NPU_CUBE_DEPTH];
    const struct npu_cube_axis *inner = &depth->axes[depth->count - 1];

    /* If the window moves with every step, the taps are too many; see taps.h. */
    if (!plan->operands[a].along_depth || hf32 || (plan->operands[a].windows && inner->window))
        return false;
    return inner->stride[a] == 1 && run_length(depth, a) >= npu_min(depth->size, CUBE_SHORTEST_RUN);
}

/* Rough cycles per element to copy a factor: into panels, or as the rows that meet them. */
static double copy_cost(const struct cube_plan *plan, enum npu_cube_slot slot, bool into_panels)
{
    bool along_depth = plan->operands[slot].along_depth;

    return line_cost(&plan->groups[along_depth ? NPU_CUBE_DEPTH : NPU_CUBE_ROW + slot], slot) +
           (along_depth && into_panels ? 0.25 : 0);
}

/* Rough cycles per multiply-add, beyond the arithmetic, if b is the operand packed into panels. */
static double overhead(const struct cube_plan *plan, enum npu_cube_slot b, bool hf32)
{
    enum npu_cube_slot a = b == NPU_CUBE_B ? NPU_CUBE_A : NPU_CUBE_B;
    const struct cube_group *rows = &plan->groups[NPU_CUBE_ROW + a];
    const struct cube_group *columns = &plan->groups[NPU_CUBE_ROW + b];
    const struct cube_group *depth = &plan->groups[NPU_CUBE_DEPTH];
    bool in_place = is_used_in_place(plan, a, hf32);
    double pack_a = in_place ? 0 : copy_cost(plan, a, false), pack_b = copy_cost(plan, b, true);
    double spare = (double)(-columns->size % 16) / (double)columns->size;

    /* In a's place, much of the padding would be left out. */
    if (plan->operands[b].windows && is_used_in_place(plan, b, hf32))
        spare += 0.05;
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
    static const unsigned int deepest[] = {
        [CUBE_BLOCKED] = USUAL_DEPTH, [CUBE_DOT] = CUBE_LINE, [CUBE_AXPY] = AXPY_DEPTH};
    uint64_t depth = plan->groups[NPU_CUBE_DEPTH].size;
    uint64_t results = plan->groups[NPU_CUBE_BATCH].size * plan->groups[NPU_CUBE_ROW].size *
                       plan->groups[NPU_CUBE_COLUMN].size;
    uint64_t most_results = plan->method == CUBE_BLOCKED ? 320 << 10 : 256;
    unsigned int lanes = 1;

    while (lanes < MAX_LANES && depth / lanes >= 2 * MIN_LANE_DEPTH &&
           results <= most_results / lanes / 2)
        lanes *= 2;
    plan->block_depth = piece_size(npu_divide_up(depth, lanes), deepest[plan->method], 16);
    if (depth > plan->block_depth && depth <= CUBE_BLOCK_DEPTH)
        plan->block_depth = depth;
    plan->lane_depth = npu_divide_up(depth ? depth : 1, (uint64_t)lanes * plan->block_depth);
    plan->lane_depth *= plan->block_depth;
    plan->lanes = depth ? npu_divide_up(depth, plan->lane_depth) : 1;
}

/*
 * Threads that divide b by its columns would each read short lines. Making each block a lane lets
 * them divide the depth, and changes no sum: blocks and lanes are both added up in turn.
 */
static void divide_by_blocks(struct cube_plan *plan, unsigned int threads)
{
    const struct cube_operand *b = &plan->operands[NPU_CUBE_B];
    uint64_t blocks = plan->lane_depth / plan->block_depth;
    uint64_t line = plan->groups[NPU_CUBE_COLUMN].size * npu_hw_type_size(b->type);

    if (plan->method != CUBE_AXPY || plan->lanes > 1 || blocks > MOST_BLOCK_LANES || threads == 1 ||
        b->windows || plan->operands[NPU_CUBE_A].windows ||
        plan->groups[NPU_CUBE_BATCH].size >= threads || line >= LONG_LINE * threads)
        return;
    if (line * plan->lane_depth < SMALL_B)
        return;
    plan->lanes = blocks;
    plan->lane_depth = plan->block_depth;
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
           plan->lanes == 1 && rows >= SHARED_ROWS && depth <= SHARED_DEPTH &&
           results * (double)depth >= 4.0 * TILE_WORK;
}

static uint64_t pitch_for(uint64_t columns)
{
    return npu_divide_up(columns, CUBE_COLUMN_STEP) * CUBE_COLUMN_STEP;
}

/* One block of a unit's columns of b, in bytes. */
static size_t packed_size(const struct cube_plan *plan, uint64_t width)
{
    return pitch_for(width) * cube_panel_rows(plan->block_depth) * cube_sum_size(plan->sum);
}

/* The columns of units that have room for their part of b in one round. It may be 0. */
static uint64_t round_columns(const struct cube_plan *plan, uint64_t width, unsigned int threads)
{
    uint64_t room = SHARED_BYTES * npu_min(npu_divide_up(threads, SHARING_THREADS), 4);
    uint64_t most = room / packed_size(plan, width) / (plan->lane_depth / plan->block_depth);

    return most ? piece_size(npu_divide_up(plan->groups[NPU_CUBE_COLUMN].size, width), most, 1) : 0;
}

/* What the choice of units depends on. */
struct choice {
    unsigned int threads;
    bool shared;
    uint64_t depth;        /* of a tile, at most */
    double a_work, b_work; /* for a unit to get one element ready */
    double line_work;      /* and for each step along the depth */
    uint64_t high, wide;   /* the largest unit */
    uint64_t row_step, column_step;
};

/* A width that units may have. */
struct width {
    uint64_t size, padded;
    double b_work;
    uint64_t units, rounds, rest; /* columns of units in a round, whole rounds, and columns left */
};

/* Wide sums have to fit in the same scratch. */
static uint64_t largest_side(const struct cube_plan *plan)
{
    return (size_t)NPU_CUBE_MAX_TILE * 4 / cube_sum_size(plan->sum);
}

static struct choice describe_choice(const struct cube_plan *plan, bool hf32, unsigned int threads)
{
    bool avx512 = npu_simd_level == NPU_SIMD_AVX512;
    /* Many threads need the finer steps to get equal shares. */
    bool tall = avx512 && plan->sum == CUBE_SUM_F32 && threads <= TALL_THREADS;
    bool in_place = is_used_in_place(plan, NPU_CUBE_A, hf32) &&
                    npu_hw_type_size(plan->operands[NPU_CUBE_A].type) == cube_sum_size(plan->sum);
    struct choice choice = {
        .threads = threads,
        .shared = shares_b(plan),
        .depth = shares_b(plan) ? plan->lane_depth : npu_min(plan->lane_depth, 4096),
        .high = largest_side(plan),
        .wide = plan->paired ? 512 : 256,
        .row_step = tall ? CUBE_TALL_STEP : CUBE_ROW_STEP,
        .column_step = avx512 ? CUBE_COLUMN_STEP : CUBE_COLUMN_STEP / 2,
    };

    if (plan->method != CUBE_BLOCKED) {
        choice.a_work = LOAD_WORK;
        choice.b_work = FETCH_WORK * npu_hw_type_size(plan->operands[NPU_CUBE_B].type);
        choice.line_work = plan->method == CUBE_AXPY ? LINE_WORK : 0;
        choice.wide = CUBE_LINE;
        choice.column_step = CUBE_COLUMN_STEP;
        return choice;
    }
    choice.a_work =
        FETCH_WORK + (in_place ? 0 : copy_cost(plan, NPU_CUBE_A, false) * WORK_PER_CYCLE);
    choice.b_work = FETCH_WORK + copy_cost(plan, NPU_CUBE_B, true) * WORK_PER_CYCLE;
    choice.a_work += plan->operands[NPU_CUBE_A].windows ? 2 * STRIP_WORK : STRIP_WORK;
    if (choice.shared && !plan->operands[NPU_CUBE_A].windows)
        choice.high = SHARING_UNIT;
    else if (in_place)
        choice.wide = NARROW_PANELS * choice.column_step;
    return choice;
}

/* The next size of equal pieces that is clearly smaller, or 0. */
static uint64_t next_size(uint64_t total, uint64_t size, uint64_t step)
{
    uint64_t limit = (size - 1 - size / 10) / step * step;

    return limit ? piece_size(total, limit, step) : 0;
}

/* In tiles' times. Threads differ in speed, so they end a part of a tile apart. */
static double phase_length(uint64_t tiles, unsigned int threads)
{
    return tiles && threads > 1 ? (double)npu_divide_up(tiles, threads) + 0.2 : (double)tiles;
}

/* The time that all tiles take, in work. Each column of units has so many tiles. */
static double estimate(const struct choice *choice, uint64_t height, const struct width *width,
                       uint64_t tiles)
{
    double step = (double)height * ((double)width->padded + choice->a_work) +
                  (double)width->padded * width->b_work + choice->line_work;

    return (step * (double)choice->depth + START_WORK) *
           (phase_length(tiles * width->units, choice->threads) * (double)width->rounds +
            phase_length(tiles * width->rest, choice->threads));
}

static unsigned int list_widths(const struct cube_plan *plan, const struct choice *choice,
                                struct width *widths)
{
    uint64_t columns = plan->groups[NPU_CUBE_COLUMN].size, step = choice->column_step;
    unsigned int count = 0;

    for (uint64_t size = piece_size(columns, choice->wide, step); size && count < MOST_WIDTHS;
         size = next_size(columns, size, step)) {
        uint64_t units = npu_divide_up(columns, size);
        uint64_t round = choice->shared ? round_columns(plan, size, choice->threads) : 0;
        double b_work = round ? FETCH_WORK : choice->b_work;

        round = round ? round : units;
        widths[count++] = (struct width){
            size, npu_divide_up(size, step) * step, b_work, round, units / round, units % round};
    }
    return count;
}

/* Tries sizes from the largest down, until the tiles are short enough or many enough. */
static void search_units(struct cube_plan *plan, const struct choice *choice)
{
    uint64_t rows = plan->groups[NPU_CUBE_ROW].size;
    uint64_t others = plan->groups[NPU_CUBE_BATCH].size * plan->lanes;
    struct width widths[MOST_WIDTHS];
    unsigned int count = list_widths(plan, choice, widths);
    double best = DBL_MAX;

    for (uint64_t height = piece_size(rows, choice->high, choice->row_step); height && count;
         height = next_size(rows, height, choice->row_step)) {
        uint64_t tiles = npu_divide_up(rows, height) * others;

        for (unsigned int i = 0; i < count; i++) {
            uint64_t work = step_work(plan, height, widths[i].size) * choice->depth;

            if (work > TILE_WORK)
                continue;

            double time = estimate(choice, height, &widths[i], tiles);

            if (time < best) {
                best = time;
                plan->unit_rows = height;
                plan->unit_columns = widths[i].size;
            }
            if (work < SMALL_WORK || tiles * widths[i].units >= 32ULL * choice->threads)
                count = i;
        }
    }
}

static void choose_units(struct cube_plan *plan, const struct npu_packet_cube *packet,
                         unsigned int threads)
{
    uint64_t rows = plan->groups[NPU_CUBE_ROW].size, columns = plan->groups[NPU_CUBE_COLUMN].size;
    struct choice choice = describe_choice(plan, packet->flags & NPU_CUBE_HF32, threads);

    plan->unit_rows = npu_min(rows, choice.high);
    plan->unit_columns = npu_min(columns, choice.wide);
    if (step_work(plan, plan->unit_rows, plan->unit_columns) * choice.depth >= SMALL_WORK)
        search_units(plan, &choice);

    if (packet->tile_rows)
        plan->unit_rows = npu_min(npu_min(packet->tile_rows, largest_side(plan)), rows);
    if (packet->tile_columns)
        plan->unit_columns = npu_min(npu_min(packet->tile_columns, largest_side(plan)), columns);
    plan->row_units = npu_divide_up(rows, plan->unit_rows);
    plan->column_units = npu_divide_up(columns, plan->unit_columns);
    plan->columns_ahead = threads / plan->row_units;
    plan->pitch = pitch_for(plan->unit_columns);
}

/* Small products share a tile, as long as every thread still gets several. */
static uint64_t choose_batches(const struct cube_plan *plan, uint64_t work, unsigned int threads)
{
    uint64_t units = plan->groups[NPU_CUBE_BATCH].size * plan->row_units * plan->column_units;
    uint64_t most = npu_min(npu_divide_up(BATCHES_WORK, work), units / (8ULL * threads));

    return NPU_MAX(most, npu_divide_up(SMALL_WORK / 2, work));
}

static void plan_shared_b(struct npu_job *job, struct cube_plan *plan, unsigned int threads)
{
    uint64_t columns = round_columns(plan, plan->unit_columns, threads);

    if (!columns)
        return;
    plan->packed_size = packed_size(plan, plan->unit_columns);
    plan->round_units = columns * plan->row_units;
    job->workspace_size = columns * plan->packed_size * (plan->lane_depth / plan->block_depth);
}

/* A round is as many units as have room for their sums, in whole turns of the threads. */
static void plan_waiting_sums(struct npu_job *job, struct cube_plan *plan, unsigned int threads)
{
    plan->slot_size = (size_t)plan->unit_rows * plan->pitch * cube_sum_size(plan->sum);

    uint64_t most = npu_divide_up(ROUND_BYTES, plan->slot_size * plan->lanes);

    plan->round_units =
        plan->units <= most ? plan->units : most - (most > threads ? most % threads : 0);
    job->workspace_size = plan->round_units * plan->lanes * plan->slot_size;
}

void npu_cube_plan(struct npu_job *job, struct cube_plan *plan)
{
    const struct npu_packet_cube *packet = (const void *)job->packet;
    uint64_t batches = plan->groups[NPU_CUBE_BATCH].size;
    unsigned int threads = NPU_MAX(job->threads, 1);

    choose_method(plan, packet->flags & NPU_CUBE_HF32);
    choose_order(plan);
    divide_by_blocks(plan, threads);
    choose_units(plan, packet, threads);

    uint64_t step = step_work(plan, plan->unit_rows, plan->unit_columns);
    uint64_t epilogue = (uint64_t)plan->unit_rows * plan->unit_columns * LOAD_WORK + PRODUCT_WORK;
    /* Some slack, because a second pass costs a barrier and a trip through the workspace. */
    uint64_t pass_blocks = npu_divide_up(TILE_WORK * 3ULL / 2, step * plan->block_depth);
    bool one_phase;

    plan->pass_depth = npu_min(pass_blocks * plan->block_depth, plan->lane_depth);
    one_phase = plan->lanes == 1 && plan->pass_depth == plan->lane_depth;
    plan->unit_batches = one_phase && batches > 1
                             ? choose_batches(plan, step * plan->pass_depth + epilogue, threads)
                             : 1;
    plan->units = npu_divide_up(batches, plan->unit_batches) * plan->row_units * plan->column_units;

    plan->slot_size = plan->packed_size = 0;
    plan->round_units = plan->units;
    if (!one_phase)
        plan_waiting_sums(job, plan, threads);
    else if (shares_b(plan))
        plan_shared_b(job, plan, threads);

    double work = (double)step * (double)plan->groups[NPU_CUBE_DEPTH].size + (double)epilogue;
    double cost = work * (double)(batches * plan->row_units * plan->column_units) / WORK_PER_NS;

    job->cost = cost < 1e18 ? (uint64_t)cost : UINT64_C(1000000000000000000);
}
