/* SPDX-License-Identifier: MIT */
/* The cube engine: checks a contraction's packet, and hands its tiles to the kernels. */
#include "cube/cube.h"
#include "common/fp.h"
#include "cube/attend.h"

_Static_assert(sizeof(struct cube_plan) <= NPU_JOB_STATE_SIZE, "the plan fits in a job");

static bool has_slot(const struct npu_packet_cube *packet, int slot)
{
    return slot != NPU_CUBE_ADDEND || (packet->flags & NPU_CUBE_HAS_ADDEND);
}

static bool check_header(struct npu_job *job, const struct npu_packet_cube *packet)
{
    bool quantized = packet->header.type == NPU_PACKET_QUANTIZED;
    size_t fixed = sizeof(*packet) + (quantized ? sizeof(struct npu_cube_weight) : 0);

    NPU_REJECT_IF(job, packet->header.type != NPU_PACKET_CUBE && !quantized, &packet->header.type);
    if (packet->header.size < fixed ||
        packet->header.size != fixed + packet->axis_count * sizeof(packet->axes[0]))
        return npu_job_reject(job, &packet->header.size);
    NPU_REJECT_IF(job, packet->axis_count > NPU_CUBE_MAX_AXES, &packet->axis_count);
    NPU_REJECT_IF(job, packet->window_count > NPU_CUBE_MAX_WINDOWS, &packet->window_count);
    NPU_REJECT_IF(job,
                  packet->flags & ~(NPU_CUBE_HAS_ADDEND | NPU_CUBE_HF32 | NPU_CUBE_OMIT_OUTSIDE),
                  &packet->flags);
    NPU_REJECT_IF(job, packet->tile_rows > NPU_CUBE_MAX_TILE, &packet->tile_rows);
    NPU_REJECT_IF(job, packet->tile_columns > NPU_CUBE_MAX_TILE, &packet->tile_columns);
    NPU_REJECT_IF(job, packet->reserved, &packet->reserved);
    return true;
}

static bool choose_sum(struct npu_job *job, const struct npu_packet_cube *packet,
                       struct cube_plan *plan)
{
    bool real = npu_hw_type_is_float(packet->type[NPU_CUBE_OUT]);
    bool wide = false;

    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
        unsigned int type = packet->type[slot];

        if (!has_slot(packet, slot))
            continue;
        if (type == NPU_HW_BOOL || type >= NPU_HW_TYPE_COUNT || npu_hw_type_is_float(type) != real)
            return npu_job_reject(job, &packet->type[slot]);
        wide |= npu_hw_type_size(type) == 8;
    }
    plan->sum = (real ? CUBE_SUM_F32 : CUBE_SUM_I32) + wide;
    if (packet->activation >= (real ? NPU_CUBE_ACTIVATIONS : 1))
        return npu_job_reject(job, &packet->activation);
    if ((packet->flags & NPU_CUBE_HF32) && plan->sum != CUBE_SUM_F32)
        return npu_job_reject(job, &packet->flags);
    NPU_REJECT_IF(job, (packet->flags & NPU_CUBE_OMIT_OUTSIDE) && !real, &packet->flags);
    return true;
}

static bool choose_quantized_sum(struct npu_job *job, const struct npu_packet_cube *packet,
                                 struct cube_plan *plan)
{
    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
        unsigned int type = packet->type[slot];
        bool allowed = slot == NPU_CUBE_B ? type == NPU_HW_I8 : cube_is_single_or_half(type);

        NPU_REJECT_IF(job, has_slot(packet, slot) && !allowed, &packet->type[slot]);
    }
    NPU_REJECT_IF(job, packet->activation >= NPU_CUBE_ACTIVATIONS, &packet->activation);
    plan->sum = CUBE_SUM_F32;
    return true;
}

static bool check_axes(struct npu_job *job, const struct npu_packet_cube *packet)
{
    static const int8_t idle_slot[NPU_CUBE_ROLES] = {-1, NPU_CUBE_B, NPU_CUBE_A, NPU_CUBE_OUT};
    uint64_t results = 1, depth = 1;

    for (unsigned int i = 0; i < packet->axis_count; i++) {
        const struct npu_cube_axis *axis = &packet->axes[i];
        bool summed = axis->role == NPU_CUBE_DEPTH;
        uint64_t *total = summed ? &depth : &results;

        NPU_REJECT_IF(job, axis->role >= NPU_CUBE_ROLES, &axis->role);
        NPU_REJECT_IF(job, axis->reserved, &axis->reserved);
        if ((!axis->size && !summed) || axis->size > NPU_EXTENT_LIMIT ||
            __builtin_mul_overflow(*total, axis->size, total) || *total > NPU_EXTENT_LIMIT)
            return npu_job_reject(job, &axis->size);
        if (axis->window > (axis->role >= NPU_CUBE_COLUMN ? packet->window_count : 0))
            return npu_job_reject(job, &axis->window);
        NPU_REJECT_IF(job, axis->step && !axis->window, &axis->step);
        for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
            bool idle = slot == idle_slot[axis->role] || !has_slot(packet, slot) ||
                        (summed && slot == NPU_CUBE_ADDEND);

            NPU_REJECT_IF(job, idle && axis->stride[slot], &axis->stride[slot]);
        }
    }
    return true;
}

static bool check_windows(struct npu_job *job, const struct npu_packet_cube *packet)
{
    for (unsigned int w = 0; w < NPU_CUBE_MAX_WINDOWS; w++) {
        const struct npu_cube_window *window = &packet->windows[w];
        uint64_t furthest = npu_magnitude(window->origin), reach;

        if (w >= packet->window_count) {
            NPU_REJECT_IF(job, window->stride || window->origin || window->extent, window);
            continue;
        }
        if (!window->extent || window->extent > NPU_CUBE_MAX_COORDINATE)
            return npu_job_reject(job, &window->extent);
        /* The kernels add up a coordinate's parts in any order, in 32 bits. */
        NPU_REJECT_IF(job, furthest >= NPU_CUBE_MAX_COORDINATE, &window->origin);
        for (unsigned int i = 0; i < packet->axis_count; i++) {
            const struct npu_cube_axis *axis = &packet->axes[i];

            if (axis->window != w + 1 || !axis->size)
                continue;
            if (__builtin_mul_overflow(axis->size - 1, npu_magnitude(axis->step), &reach) ||
                reach >= NPU_CUBE_MAX_COORDINATE - furthest)
                return npu_job_reject(job, &axis->step);
            furthest += reach;
        }
        if (__builtin_mul_overflow(furthest, npu_magnitude(window->stride), &reach) ||
            reach >= NPU_EXTENT_LIMIT)
            return npu_job_reject(job, &window->stride);
    }
    return true;
}

static bool declare_operand(struct npu_job *job, const struct npu_packet_cube *packet,
                            struct cube_plan *plan, int slot)
{
    struct cube_operand *operand = &plan->operands[slot];
    uint64_t shape[NPU_CUBE_MAX_AXES + NPU_CUBE_MAX_WINDOWS];
    int64_t strides[NPU_CUBE_MAX_AXES + NPU_CUBE_MAX_WINDOWS];
    unsigned int ndim = 0;
    struct npu_array array;

    operand->type = packet->type[slot];
    operand->windows = slot == NPU_CUBE_B ? packet->window_count : 0;
    for (unsigned int i = 0; i < packet->axis_count; i++) {
        if (slot > NPU_CUBE_B && packet->axes[i].role == NPU_CUBE_DEPTH)
            continue;
        shape[ndim] = packet->axes[i].size;
        strides[ndim++] = packet->axes[i].stride[slot];
    }
    for (unsigned int w = 0; w < operand->windows; w++) {
        shape[ndim] = packet->windows[w].extent;
        strides[ndim++] = packet->windows[w].stride;
        operand->origin += packet->windows[w].origin * packet->windows[w].stride;
    }
    if (!npu_job_add_array(job, &packet->address[slot], operand->type, ndim, shape, strides,
                           slot == NPU_CUBE_OUT, &array))
        return false;

    int shift = __builtin_ctz(array.element_size);

    operand->span = array.span;
    operand->origin += (int64_t)(array.origin >> shift);
    operand->elements = (int64_t)(job->spans[array.span].size >> shift);
    return true;
}

static bool continues(const struct npu_cube_axis *outer, const struct npu_cube_axis *inner)
{
    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
        if (outer->stride[slot] != (int64_t)inner->size * inner->stride[slot])
            return false;
    }
    return !outer->window && !inner->window;
}

/* Collects a role's axes, without those of size 1, and with neighbours merged where they can be. */
static void collect_group(const struct npu_packet_cube *packet, int role, struct cube_group *group)
{
    group->count = 0;
    group->size = 1;
    for (unsigned int i = 0; i < packet->axis_count; i++) {
        struct npu_cube_axis axis = packet->axes[i];

        if (axis.role != role || axis.size == 1)
            continue;
        group->size *= axis.size;
        if (!group->size) {
            group->count = 0;
            break;
        }
        if (axis.window)
            axis.stride[NPU_CUBE_B] += axis.step * packet->windows[axis.window - 1].stride;
        if (group->count && continues(&group->axes[group->count - 1], &axis))
            axis.size *= group->axes[--group->count].size;
        group->axes[group->count++] = axis;
    }
    if (!group->count)
        group->axes[group->count++] = (struct npu_cube_axis){.size = 1};
}

static uint64_t round_size(const struct cube_plan *plan)
{
    return npu_min(plan->units - plan->first_unit, plan->round_units);
}

static uint64_t block_count(const struct cube_plan *plan)
{
    return plan->lane_depth / plan->block_depth;
}

static uint64_t phase_tiles(const struct cube_plan *plan)
{
    if (plan->packing)
        return round_size(plan) / plan->row_units * block_count(plan);
    return round_size(plan) * (plan->depth_done == plan->lane_depth ? 1 : plan->lanes);
}

static void start_attempt(struct npu_job *job, enum cube_attempt attempt)
{
    struct cube_plan *plan = (void *)job->state;

    plan->attempt = attempt;
    atomic_init(&plan->alarm, false);
    plan->first_unit = 0;
    plan->depth_done = 0;
    plan->packing = plan->packed_size;
    job->tiles = phase_tiles(plan);
}

static bool contraction_prepare(struct npu_job *job)
{
    const struct npu_packet_cube *packet = (const void *)job->packet;
    struct cube_plan *plan = (void *)job->state;

    plan->quantized = packet->header.type == NPU_PACKET_QUANTIZED;
    if (!check_header(job, packet) ||
        !(plan->quantized ? choose_quantized_sum : choose_sum)(job, packet, plan) ||
        !check_axes(job, packet) || !check_windows(job, packet))
        return false;

    memset(plan->operands, 0, sizeof(plan->operands));
    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
        if (slot == NPU_CUBE_B && plan->quantized
                ? !npu_cube_declare_weight(job, plan)
                : has_slot(packet, slot) && !declare_operand(job, packet, plan, slot))
            return false;
    }
    for (int role = 0; role < NPU_CUBE_ROLES; role++)
        collect_group(packet, role, &plan->groups[role]);

    npu_cube_plan(job, plan);
    start_attempt(job, packet->flags & NPU_CUBE_OMIT_OUTSIDE && packet->window_count ? CUBE_WATCH
                                                                                     : CUBE_ONLY);
    return true;
}

static cube_kernel *kernel_for(enum cube_sum sum)
{
    switch (sum) {
    case CUBE_SUM_F32:
        return NPU_SIMD_PICK(npu_cube_f32);
    case CUBE_SUM_F64:
        return NPU_SIMD_PICK(npu_cube_f64);
    case CUBE_SUM_I32:
        return NPU_SIMD_PICK(npu_cube_i32);
    default:
        return NPU_SIMD_PICK(npu_cube_i64);
    }
}

/* A block of b, for one of this round's columns of units. */
static void *packed_block(const struct npu_job *job, uint64_t column, uint64_t block)
{
    const struct cube_plan *plan = (const void *)job->state;

    if (!plan->packed_size)
        return NULL;
    return (uint8_t *)job->workspace + (column * block_count(plan) + block) * plan->packed_size;
}

static struct cube_task packing_task(const struct npu_job *job, uint64_t tile)
{
    const struct cube_plan *plan = (const void *)job->state;
    uint64_t columns = round_size(plan) / plan->row_units;
    uint64_t column = tile % columns, block = tile / columns;

    return (struct cube_task){
        .batch_end = 1,
        .column = (plan->first_unit / plan->row_units + column) * plan->unit_columns,
        .depth = block * plan->block_depth,
        .depth_end = npu_min((block + 1) * plan->block_depth, plan->groups[NPU_CUBE_DEPTH].size),
        .packed = packed_block(job, column, block),
    };
}

static struct cube_task unit_task(const struct npu_job *job, uint64_t tile)
{
    const struct cube_plan *plan = (const void *)job->state;
    bool adding_lanes = plan->depth_done == plan->lane_depth;
    uint64_t slot = adding_lanes ? tile * plan->lanes : tile;
    uint64_t unit = plan->first_unit + slot / plan->lanes;
    uint64_t lane_start = slot % plan->lanes * plan->lane_depth;
    uint64_t pass_end = npu_min(plan->depth_done + plan->pass_depth, plan->lane_depth);
    struct cube_task task = {
        .batch = unit / plan->column_units / plan->row_units * plan->unit_batches,
        .row = unit % plan->row_units * plan->unit_rows,
        .column = unit / plan->row_units % plan->column_units * plan->unit_columns,
        .depth = lane_start + plan->depth_done,
        .depth_end = npu_min(lane_start + pass_end, plan->groups[NPU_CUBE_DEPTH].size),
        .sums = plan->slot_size ? (uint8_t *)job->workspace + slot * plan->slot_size : NULL,
        .packed = packed_block(job, slot / plan->row_units, 0),
        .resume = plan->depth_done > 0,
        .finish = adding_lanes || (plan->lanes == 1 && pass_end == plan->lane_depth),
        .lanes = adding_lanes ? plan->lanes : 0,
    };

    task.batch_end = npu_min(task.batch + plan->unit_batches, plan->groups[NPU_CUBE_BATCH].size);
    task.rows = npu_min(plan->groups[NPU_CUBE_ROW].size - task.row, plan->unit_rows);
    return task;
}

struct cube_task npu_cube_task(const struct npu_job *job, uint64_t tile)
{
    const struct cube_plan *plan = (const void *)job->state;
    struct cube_task task = plan->packing ? packing_task(job, tile) : unit_task(job, tile);

    task.columns = npu_min(plan->groups[NPU_CUBE_COLUMN].size - task.column, plan->unit_columns);
    return task;
}

static void contraction_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct cube_plan *plan = (const void *)job->state;
    struct cube_task task = npu_cube_task(job, tile);

    /* The later attempts share no panels, and an inspection has no sums. */
    if ((plan->attempt >= CUBE_INSPECT && plan->packing) ||
        (plan->attempt == CUBE_INSPECT && task.lanes))
        return;
    npu_fp_clear();
    kernel_for(plan->sum)(job, &task, scratch);
    npu_job_raise(job, npu_fp_flags());
}

static bool contraction_advance(struct npu_job *job)
{
    struct cube_plan *plan = (void *)job->state;
    bool added_lanes = plan->depth_done == plan->lane_depth;

    if (!plan->packing)
        plan->depth_done = npu_min(plan->depth_done + plan->pass_depth, plan->lane_depth);
    plan->packing = plan->packed_size && !plan->packing;
    if (added_lanes || (plan->lanes == 1 && plan->depth_done == plan->lane_depth)) {
        plan->first_unit += round_size(plan);
        plan->depth_done = 0;
    }
    job->tiles = phase_tiles(plan);
    if (!job->tiles && atomic_load(&plan->alarm))
        start_attempt(job, plan->attempt + 1);
    return job->tiles > 0;
}

static const struct npu_engine *part_for(const struct npu_job *job)
{
    static const struct npu_engine contraction = {
        .prepare = contraction_prepare,
        .run = contraction_run,
        .advance = contraction_advance,
    };

    unsigned int type = job->packet->type;

    return type >= NPU_PACKET_ATTEND && type <= NPU_PACKET_ATTEND_BACKWARD ? &npu_cube_attend
                                                                           : &contraction;
}

static bool cube_prepare(struct npu_job *job)
{
    return part_for(job)->prepare(job);
}

static void cube_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    part_for(job)->run(job, tile, scratch);
}

static bool cube_advance(struct npu_job *job)
{
    return part_for(job)->advance(job);
}

const struct npu_engine npu_cube_engine = {
    .prepare = cube_prepare,
    .run = cube_run,
    .advance = cube_advance,
};
