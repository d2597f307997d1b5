/* SPDX-License-Identifier: MIT */
/* Checks a packet of attention, and divides its work. */
#include "cube/attend.h"
#include "cube/cube.h"

#define TILE_WORK   (128 << 10) /* in multiply-adds */
#define WORK_PER_NS 20
#define ROW_WORK    2048 /* finding a row's operands, and storing it */
#define KEY_ROWS    2    /* converting a key takes as long as this many rows do */

#define BUNDLE_WORK_PER_NS 32
#define BUNDLE_KEYS        16 /* reading and storing a bundle takes as long as this many keys do */
#define CACHED_LINES       4096 /* of a tile's scores, if it has several bundles */
#define TILES_PER_THREAD   8

_Static_assert(CACHED_LINES <= ATTEND_MOST_LINES, "the scores fit");
_Static_assert(NPU_ATTEND_MAX_PARTS * sizeof(float) <= NPU_JOB_MAX_WORKSPACE, "the parts fit");

static bool check_sizes(struct npu_job *job, const struct npu_packet_attend *packet)
{
    const uint32_t *bad = npu_attend_bad_size(packet);
    uint32_t least = packet->header.type == NPU_PACKET_ATTEND ? packet->keys : 0;

    NPU_REJECT_IF(job, bad, bad);
    NPU_REJECT_IF(job, packet->diagonal < least || packet->diagonal > packet->keys,
                  &packet->diagonal);
    NPU_REJECT_IF(job, packet->reserved, &packet->reserved);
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

static void plan_splits(struct npu_job *job, const struct npu_packet_attend *packet)
{
    struct attend_plan *plan = (void *)job->state;

    plan->rows = packet->heads * packet->queries;
    plan->splits = npu_divide_up(packet->keys, NPU_ATTEND_SPLIT);
    plan->part_size = npu_attend_part_length(packet) * sizeof(float);

    uint64_t items = (uint64_t)packet->batches * packet->groups * plan->splits;
    uint64_t work = npu_min(packet->keys, NPU_ATTEND_SPLIT) * (plan->rows + KEY_ROWS) *
                        (packet->depth + packet->width + 16) +
                    (uint64_t)plan->rows * ROW_WORK;

    start_phase(job, items, work);
    job->cost = items * (work / WORK_PER_NS);
    job->workspace_size = npu_attend_parts(packet) * sizeof(float);
}

/* Bundles that share a tile fetch their keys once. */
static void plan_bundles(struct npu_job *job, const struct npu_packet_attend *packet)
{
    struct attend_plan *plan = (void *)job->state;
    uint64_t units = (uint64_t)packet->batches * packet->groups;
    uint64_t keys = npu_min(packet->keys, packet->queries / 2 + packet->diagonal + 1);
    uint64_t work = NPU_ATTEND_BUNDLE * (keys + BUNDLE_KEYS) * (packet->depth + packet->width + 16);

    plan->splits = 1;
    plan->items = packet->heads * npu_divide_up(packet->queries, NPU_ATTEND_BUNDLE);

    uint64_t most = npu_min(npu_min(ATTEND_MOST_BUNDLES, CACHED_LINES / packet->keys),
                            units * plan->items / TILES_PER_THREAD / NPU_MAX(job->threads, 1));
    uint64_t unit_tiles = npu_divide_up(plan->items, NPU_MAX(most, 1));

    plan->tile_items = npu_divide_up(plan->items, unit_tiles);
    job->tiles = units * npu_divide_up(plan->items, plan->tile_items);
    if (packet->header.type == NPU_PACKET_ATTEND_BACKWARD)
        work *= 2;
    if (__builtin_mul_overflow(units * plan->items, work / BUNDLE_WORK_PER_NS, &job->cost))
        job->cost = UINT64_MAX;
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
    plan->merging = false;
    (packet->header.type == NPU_PACKET_ATTEND ? plan_splits : plan_bundles)(job, packet);
    return true;
}

struct attend_range npu_cube_attend_range(const struct npu_job *job, uint64_t tile)
{
    const struct npu_packet_attend *packet = (const void *)job->packet;
    const struct attend_plan *plan = (const void *)job->state;
    uint64_t units = (uint64_t)packet->batches * packet->groups, size = plan->tile_items;

    if (packet->header.type == NPU_PACKET_ATTEND)
        return (struct attend_range){0, tile * size, npu_min((tile + 1) * size, plan->items)};

    /* Causal queries see more keys the later they come, so the last start first. */
    uint64_t end = plan->items - tile / units * size;

    return (struct attend_range){tile % units, end - npu_min(size, end), end};
}

static void attend_run(struct npu_job *job, uint64_t tile, void *scratch)
{
    attend_kernel *kernel = job->packet->type == NPU_PACKET_ATTEND
                                ? NPU_SIMD_PICK(npu_attend)
                                : NPU_SIMD_PICK(npu_attend_bundles);

    npu_fp_clear();
    kernel(job, npu_cube_attend_range(job, tile), scratch);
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
