/* SPDX-License-Identifier: MIT */
/*
 * Attention. A unit is one batch's group, whose rows share their keys.
 *
 * With few queries, the keys are cut into splits of a fixed length, so that threads can share a
 * unit and never change its result. Each split gives a part for each row, and a second phase merges
 * them. A single split merges at once.
 *
 * With many, each head's queries are cut into bundles. A tile takes a few bundles of a unit through
 * all their keys. A unit's bundles are counted through its heads first.
 */
#ifndef NPU_CUBE_ATTEND_H
#define NPU_CUBE_ATTEND_H

#include <math.h>

#include "common/extent.h"
#include "common/fp.h"
#include "common/simd.h"
#include "npu_packet_attend.h"
#include "vector/kernels.h"

#define ATTEND_MOST_BUNDLES 4                        /* in a tile */
#define ATTEND_MOST_LINES   NPU_ATTEND_MANY_MAX_KEYS /* a tile's bundles times the keys */

/* What one row has of one split. */
struct attend_part {
    float top;      /* the largest score, or minus infinity */
    float total;    /* of exp(score - top) */
    float values[]; /* weighted by the same; padded to a multiple of eight */
};

struct attend_plan {
    struct npu_array arrays[NPU_ATTEND_SLOTS];
    unsigned int rows, splits;
    size_t part_size;
    bool merging;
    /* In this phase: the splits of all units, or their rows; or else one unit's bundles. */
    uint64_t items, tile_items;
};

/* A tile's items. Only bundles have a unit. */
struct attend_range {
    uint64_t unit, first, end;
};

extern const struct npu_engine npu_cube_attend;

struct attend_range npu_cube_attend_range(const struct npu_job *job, uint64_t tile);

/* Where a unit starts in an operand's span. */
static inline uint64_t attend_origin(const struct npu_job *job, enum npu_attend_slot slot,
                                     uint64_t unit)
{
    const struct npu_packet_attend *packet = (const void *)job->packet;
    const struct npu_array *array = &((const struct attend_plan *)job->state)->arrays[slot];
    const int64_t *stride = packet->operands[slot].stride;

    return array->origin + (unit / packet->groups * stride[0] + unit % packet->groups * stride[1]) *
                               array->element_size;
}

/* What scores are counted from, so that a row which sees nothing gets weights of 0. */
static inline float attend_base(float top)
{
    return top == -INFINITY ? 0 : top;
}

/* No exponent is above 0, and the flags that the kernel leaves mean nothing. */
static inline void attend_exponentiate(struct npu_job *job, float *scores, size_t count)
{
    npu_job_raise(job, npu_fp_flags());
    npu_map_kernel(NPU_VOP_EXP, NPU_HW_F32)(scores, scores, NULL, NULL, count);
    npu_fp_clear();
}

typedef void attend_kernel(struct npu_job *job, struct attend_range range, void *scratch);
NPU_SIMD_DECLARE(attend_kernel, npu_attend);
NPU_SIMD_DECLARE(attend_kernel, npu_attend_bundles);

#endif
