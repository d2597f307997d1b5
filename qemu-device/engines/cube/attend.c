/* SPDX-License-Identifier: MIT */
/* Checks a packet of attention, and divides its work. */
#include "cube/attend.h"
#include "common/fp.h"
#include "cube/cube.h"

#define TILE_WORK   (128 << 10) /* in multiply-adds */
#define WORK_PER_NS 20
#define ROW_WORK    2048 /* finding a row's operands, and storing it */
#define KEY_ROWS    2    /* converting a key takes as long as this many rows do */

_Static_assert(NPU_ATTEND_MAX_PARTS * sizeof(float) <= NPU_JOB_MAX_WORKSPACE, "the parts fit");

static bool check_sizes(struct npu_job *job, const struct npu_packet_attend *packet)
{
    const struct {
        const uint32_t *size;
        uint32_t limit;
    } sizes[] = {
        {&packet->batches, NPU_ATTEND_MAX_COUNT}, {&packet->groups, NPU_ATTEND_MAX_COUNT},
        {&packet->heads, NPU_ATTEND_MAX_ROWS},    {&packet->queries, NPU_ATTEND_MAX_ROWS},
        {&packet->keys, NPU_ATTEND_MAX_KEYS},     {&packet->depth, NPU_ATTEND_MAX_WIDTH},
        {&packet->width, NPU_ATTEND_MAX_WIDTH},
    };

    for (size_t i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++)
        NPU_REJECT_IF(job, !*sizes[i].size || *sizes[i].size > sizes[i].limit, sizes[i].size);
    NPU_REJECT_IF(job, packet->heads * packet->queries > NPU_ATTEND_MAX_ROWS, &packet->queries);
    NPU_REJECT_IF(job, npu_attend_parts(packet) > NPU_ATTEND_MAX_PARTS, &packet->keys);
    return true;
}

static bool declare_operand(struct npu_job *job, const struct npu_packet_attend *packet, int slot,
                            struct npu_array *array)
{
    const struct npu_attend_operand *operand = &packet->operands[slot];
    bool selects = slot == NPU_ATTEND_MASK && operand->type == NPU_HW_BOOL;
    uint64_t shape[NPU_ATTEND_DIMS];

    if (!npu_attend_has(packet, slot))
        return npu_job_expect_zero(job, operand, sizeof(*operand));
    NPU_REJECT_IF(job, !cube_is_single_or_half(operand->type) && !selects, &operand->type);
    npu_attend_shape(packet, slot, shape);
    return npu_job_expect_zero(job, operand->reserved, sizeof(operand->reserved)) &&
           npu_job_add_array(job, &operand->address, operand->type, NPU_ATTEND_DIMS, shape,
                             operand->stride, slot >= NPU_ATTEND_OUT, array);
}

static void start_phase(struct npu_job *job, uint64_t items, uint64_t item_work)
{
    struct attend_plan *plan = (void *)job->state;

    plan->items = items;
    plan->tile_items = NPU_MAX(TILE_WORK / item_work, 1);
    job->tiles = npu_divide_up(items, plan->tile_items);
}

static bool attend_prepare(struct npu_job *job)
{
    const struct npu_packet_attend *packet = (const void *)job->packet;
    struct attend_plan *plan = (void *)job->state;

    if (!npu_job_expect_size(job, sizeof(*packet)) || !check_sizes(job, packet))
        return false;
    for (int slot = 0; slot < NPU_ATTEND_SLOTS; slot++) {
        if (!declare_operand(job, packet, slot, &plan->arrays[slot]))
            return false;
    }
    plan->rows = packet->heads * packet->queries;
    plan->splits = npu_divide_up(packet->keys, NPU_ATTEND_SPLIT);
    plan->part_size = npu_attend_part_length(packet) * sizeof(float);
    plan->merging = false;

    uint64_t items = (uint64_t)packet->batches * packet->groups * plan->splits;
    uint64_t work = npu_min(packet->keys, NPU_ATTEND_SPLIT) * (plan->rows + KEY_ROWS) *
                        (packet->depth + packet->width + 16) +
                    (uint64_t)plan->rows * ROW_WORK;

    start_phase(job, items, work);
    job->cost = items * (work / WORK_PER_NS);
    job->workspace_size = npu_attend_parts(packet) * sizeof(float);
    return true;
}

static void attend_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    const struct attend_plan *plan = (const void *)job->state;
    uint64_t first = tile * plan->tile_items;

    npu_fp_clear();
    NPU_SIMD_PICK(npu_attend)(job, first, npu_min(first + plan->tile_items, plan->items), scratch);
    npu_job_raise(job, npu_fp_flags());
}

static bool attend_advance(struct npu_job *job)
{
    struct attend_plan *plan = (void *)job->state;

    if (plan->merging || plan->splits == 1)
        return false;
    plan->merging = true;
    start_phase(job, plan->items / plan->splits * plan->rows,
                plan->splits * plan->part_size + ROW_WORK);
    return true;
}

const struct npu_engine npu_cube_attend = {
    .prepare = attend_prepare,
    .run = attend_run,
    .advance = attend_advance,
};
