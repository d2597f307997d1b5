/* SPDX-License-Identifier: MIT */
/* Boxes: the exact bytes of a strided array. */
#ifndef NPU_CHECK_BOX_H
#define NPU_CHECK_BOX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BOX_MAX_DIMS 8

/* Runs of consecutive bytes. The strides count bytes, exceed the run, and ascend. */
struct box {
    uint64_t low;  /* the first byte */
    uint64_t high; /* the byte after the last */
    uint64_t run;
    uint64_t ndim;
    struct box_dim {
        uint64_t stride;
        uint64_t count;
    } dims[BOX_MAX_DIMS];
};

enum box_fit {
    BOX_EMPTY,
    BOX_EXACT,
    BOX_LOOSE, /* the array has too many dimensions, and the box is its whole range */
};

/* address is that of the element at coordinates 0, and strides count elements. */
enum box_fit box_of_array(uint64_t address, size_t element_size, size_t ndim, const uint64_t *shape,
                          const int64_t *strides, struct box *out_box);

static inline struct box box_of_range(uint64_t low, uint64_t high)
{
    return (struct box){.low = low, .high = high, .run = high - low};
}

/* Whether they share a byte. It gives up, and says no, after a million steps. */
bool box_overlaps(const struct box *a, const struct box *b);
/* Whether outer plainly has every byte that inner has from low to high. */
bool box_covers(const struct box *outer, const struct box *inner, uint64_t low, uint64_t high);
/* The bytes of all runs, but no more than the range has. */
uint64_t box_size(const struct box *box);

/* Starts zeroed. */
struct box_cursor {
    uint64_t offset; /* of the current run, from the box's low */
    uint64_t at[BOX_MAX_DIMS];
};

/* Moves to the next run. False after the last. */
static inline bool box_advance(const struct box *box, struct box_cursor *cursor)
{
    for (size_t d = 0; d < box->ndim; d++) {
        cursor->offset += box->dims[d].stride;
        if (++cursor->at[d] < box->dims[d].count)
            return true;
        cursor->offset -= box->dims[d].stride * box->dims[d].count;
        cursor->at[d] = 0;
    }
    return false;
}

#endif
