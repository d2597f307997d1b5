// SPDX-License-Identifier: MIT
#include "base/extents.h"

#include <string.h>

/* Puts count holes in the place of removed ones. */
static void splice(struct npu_extents *extents, size_t index, size_t removed,
                   const struct npu_extent *holes, size_t count)
{
    struct npu_extent *at = extents->holes + index;

    memmove(at + count, at + removed, (extents->count - index - removed) * sizeof(*at));
    memcpy(at, holes, count * sizeof(*at));
    extents->count += count - removed;
}

bool npu_extents_init(struct npu_extents *extents, uint64_t start, uint64_t size)
{
    *extents = (struct npu_extents){0};
    if (!npu_array_grow(&extents->holes, &extents->capacity, 0, sizeof(*extents->holes)))
        return false;
    extents->holes[extents->count++] = (struct npu_extent){start, start + size};
    return true;
}

void npu_extents_fini(struct npu_extents *extents)
{
    free(extents->holes);
}

bool npu_extents_take(struct npu_extents *extents, uint64_t size, uint64_t alignment,
                      uint64_t *out_start)
{
    if (!npu_array_grow(&extents->holes, &extents->capacity, extents->taken + 1,
                        sizeof(*extents->holes)))
        return false;

    for (size_t i = 0; i < extents->count; i++) {
        struct npu_extent hole = extents->holes[i], rest[2];
        uint64_t start = npu_align_up(hole.start, alignment);
        size_t count = 0;

        if (start > hole.end || size > hole.end - start)
            continue;
        if (hole.start < start)
            rest[count++] = (struct npu_extent){hole.start, start};
        if (start + size < hole.end)
            rest[count++] = (struct npu_extent){start + size, hole.end};
        splice(extents, i, 1, rest, count);
        extents->taken++;
        *out_start = start;
        return true;
    }
    return false;
}

void npu_extents_give(struct npu_extents *extents, uint64_t start, uint64_t size)
{
    struct npu_extent hole = {start, start + size};
    size_t index = 0, merged = 0;

    for (size_t end = extents->count; index < end;) {
        size_t middle = (index + end) / 2;

        if (extents->holes[middle].end < start)
            index = middle + 1;
        else
            end = middle;
    }
    if (index < extents->count && extents->holes[index].end == start)
        hole.start = extents->holes[index + merged++].start;
    if (index + merged < extents->count && extents->holes[index + merged].start == hole.end)
        hole.end = extents->holes[index + merged++].end;
    splice(extents, index, merged, &hole, 1);
    extents->taken--;
}
