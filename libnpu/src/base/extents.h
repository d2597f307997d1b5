/* SPDX-License-Identifier: MIT */
/* A first-fit allocator of address ranges. The caller locks. */
#ifndef NPU_EXTENTS_H
#define NPU_EXTENTS_H

#include "base/support.h"

struct npu_extents {
    struct npu_extent {
        uint64_t start;
        uint64_t end;
    } * holes; /* sorted, and never touching */
    size_t count;
    size_t capacity; /* above taken, so that giving back needs no memory */
    size_t taken;
};

bool npu_extents_init(struct npu_extents *extents, uint64_t start, uint64_t size);
void npu_extents_fini(struct npu_extents *extents);
bool npu_extents_take(struct npu_extents *extents, uint64_t size, uint64_t alignment,
                      uint64_t *out_start);
void npu_extents_give(struct npu_extents *extents, uint64_t start, uint64_t size);

#endif
