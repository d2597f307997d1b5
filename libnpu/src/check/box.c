// SPDX-License-Identifier: MIT
#include "check/box.h"

#include <string.h>

#include "base/support.h"

#define MAX_SORTED 32
#define MAX_STEPS  1000000

static void insert(struct box_dim *dims, size_t count, struct box_dim dim)
{
    for (; count && dims[count - 1].stride > dim.stride; count--)
        dims[count] = dims[count - 1];
    dims[count] = dim;
}

/* Joins the sorted dimensions that leave no gap to the run, or to each other. Returns the rest. */
static size_t merge(struct box_dim *dims, size_t count, uint64_t *run)
{
    size_t kept = 0;

    for (const struct box_dim *dim = dims; dim < dims + count; dim++) {
        struct box_dim *last = kept ? &dims[kept - 1] : NULL;

        if (!last && dim->stride <= *run)
            *run += dim->stride * (dim->count - 1);
        else if (last && dim->stride <= last->stride * last->count &&
                 dim->stride % last->stride == 0)
            last->count += dim->stride / last->stride * (dim->count - 1);
        else
            dims[kept++] = *dim;
    }
    return kept;
}

enum box_fit box_of_array(uint64_t address, size_t element_size, size_t ndim, const uint64_t *shape,
                          const int64_t *strides, struct box *out_box)
{
    struct box_dim dims[MAX_SORTED];
    uint64_t low = address, high = address + element_size, run = element_size;
    size_t count = 0;

    for (size_t d = ndim; d--;) {
        uint64_t stride = (uint64_t)llabs(strides[d]) * element_size;

        if (!shape[d])
            return BOX_EMPTY;
        if (shape[d] == 1 || !stride)
            continue;
        if (strides[d] < 0)
            low -= stride * (shape[d] - 1);
        else
            high += stride * (shape[d] - 1);
        if (count < MAX_SORTED)
            insert(dims, count, (struct box_dim){stride, shape[d]});
        count++;
    }
    if (count > MAX_SORTED || (count = merge(dims, count, &run)) > BOX_MAX_DIMS) {
        *out_box = box_of_range(low, high);
        return BOX_LOOSE;
    }
    out_box->low = low;
    out_box->high = high;
    out_box->run = run;
    out_box->ndim = count;
    memcpy(out_box->dims, dims, count * sizeof(*dims));
    return BOX_EXACT;
}

/*
 * Count a's bytes up from its first, and b's down from its last. They meet if the two offsets can
 * add up to the distance between those bytes, which is to ask whether one box with the dimensions
 * of both holds that distance.
 */
struct search {
    struct box_dim dims[2 * BOX_MAX_DIMS];
    uint64_t run;
    uint64_t reach[2 * BOX_MAX_DIMS + 1];   /* the greatest offset that the first N dims give */
    uint64_t divisor[2 * BOX_MAX_DIMS + 1]; /* of their strides */
    unsigned int steps;
};

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* The offset is within the reach of the first count dimensions. */
static bool holds(struct search *search, size_t count, uint64_t offset)
{
    if (!count)
        return true;
    if (offset % search->divisor[count] >= search->run)
        return false;

    const struct box_dim *dim = &search->dims[count - 1];
    uint64_t beyond = offset - npu_min(offset, search->reach[count - 1]);
    uint64_t last = npu_min(dim->count - 1, offset / dim->stride);

    for (uint64_t i = (beyond + dim->stride - 1) / dim->stride;
         i <= last && search->steps++ < MAX_STEPS; i++)
        if (holds(search, count - 1, offset - i * dim->stride))
            return true;
    return false;
}

bool box_overlaps(const struct box *a, const struct box *b)
{
    if (a->low >= b->high || b->low >= a->high)
        return false;
    if (!a->ndim && !b->ndim)
        return true;

    struct search search = {.run = a->run + b->run - 1};

    memcpy(search.dims, a->dims, a->ndim * sizeof(*a->dims));
    for (size_t d = 0; d < b->ndim; d++)
        insert(search.dims, a->ndim + d, b->dims[d]);

    size_t count = merge(search.dims, a->ndim + b->ndim, &search.run);

    search.reach[0] = search.run - 1;
    for (size_t d = 0; d < count; d++) {
        search.reach[d + 1] = search.reach[d] + search.dims[d].stride * (search.dims[d].count - 1);
        search.divisor[d + 1] = common_divisor(search.dims[d].stride, search.divisor[d]);
    }
    return holds(&search, count, b->high - 1 - a->low);
}

bool box_covers(const struct box *outer, const struct box *inner, uint64_t low, uint64_t high)
{
    if (!outer->ndim)
        return (outer->low <= inner->low || outer->low <= low) &&
               outer->high >= npu_min(inner->high, high);
    return outer->low == inner->low && outer->run == inner->run && outer->ndim == inner->ndim &&
           memcmp(outer->dims, inner->dims, outer->ndim * sizeof(*outer->dims)) == 0;
}

uint64_t box_size(const struct box *box)
{
    uint64_t size = box->run;

    for (size_t d = 0; d < box->ndim; d++)
        if (__builtin_mul_overflow(size, box->dims[d].count, &size))
            return box->high - box->low;
    return npu_min(size, box->high - box->low);
}
