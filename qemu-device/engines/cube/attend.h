/* SPDX-License-Identifier: MIT */
/*
 * Attention for decoding. A unit is one batch's group, whose rows share their keys. Its keys are
 * cut into splits of a fixed length, so that threads can share a unit and never change its result.
 * Each split gives a part for each row, and a second phase merges them. A single split merges at
 * once.
 */
#ifndef NPU_CUBE_ATTEND_H
#define NPU_CUBE_ATTEND_H

#include "common/extent.h"
#include "common/simd.h"
#include "npu_packet_attend.h"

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
    uint64_t items, tile_items; /* in this phase: the splits of all units, or their rows */
};

extern const struct npu_engine npu_cube_attend;

typedef void attend_kernel(struct npu_job *job, uint64_t first, uint64_t end, void *scratch);
NPU_SIMD_DECLARE(attend_kernel, npu_attend);

#endif
