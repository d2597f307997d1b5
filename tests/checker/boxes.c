// SPDX-License-Identifier: MIT
/* The arithmetic on strided boxes, against a count of every byte. */
#include "check/box.h"

#include "checked.h"

#define SPACE  4096
#define MIDDLE (SPACE / 2)

struct array {
    size_t element, ndim;
    uint64_t shape[4];
    int64_t strides[4];
};

static void mark(const struct array *array, size_t dim, int64_t address, bool *bytes)
{
    if (dim == array->ndim)
        memset(bytes + address, true, array->element);
    for (int64_t i = 0; dim < array->ndim && i < (int64_t)array->shape[dim]; i++)
        mark(array, dim + 1, address + i * array->strides[dim] * (int64_t)array->element, bytes);
}

static struct box random_box(uint64_t *seed, bool bytes[SPACE])
{
    struct array array = {.element = 1 << next_random(seed) % 3, .ndim = next_random(seed) % 5};
    uint64_t address = MIDDLE + next_random(seed) % 64;
    struct box box;

    for (size_t d = 0; d < array.ndim; d++) {
        array.shape[d] = 1 + next_random(seed) % 5;
        array.strides[d] = (int64_t)(next_random(seed) % 49) - 24;
    }
    memset(bytes, false, SPACE);
    mark(&array, 0, (int64_t)address, bytes);
    if (box_of_array(address, array.element, array.ndim, array.shape, array.strides, &box) !=
        BOX_EXACT)
        ck_abort_msg("a box is not exact");
    return box;
}

TEST(runs_overlaps_and_covers_agree_with_the_bytes)
{
    static bool in_a[SPACE], in_b[SPACE], in_runs[SPACE];
    size_t near_misses = 0;
    uint64_t seed = 1;

    for (int round = 0; round < 30000; round++) {
        const struct box a = random_box(&seed, in_a), b = random_box(&seed, in_b);
        struct box_cursor cursor = {0};
        bool overlap = false, covered = true;

        memset(in_runs, false, SPACE);
        do
            memset(in_runs + a.low + cursor.offset, true, a.run);
        while (box_advance(&a, &cursor));
        for (size_t i = b.low; i < b.high; i++) {
            overlap |= in_a[i] && in_b[i];
            covered &= in_a[i] || !in_b[i];
        }
        if (memcmp(in_runs, in_a, SPACE) != 0 || box_overlaps(&a, &b) != overlap ||
            (box_covers(&a, &b, 0, SPACE) && !covered))
            ck_abort_msg("round %d differs", round);
        near_misses += !overlap && a.low < b.high && b.low < a.high;
    }
    ck_assert_uint_gt(near_misses, 3000);
}

TEST(large_interleaved_boxes_are_told_apart)
{
    const uint64_t shape[] = {1 << 12, 1 << 12, 1 << 6};
    const int64_t strides[] = {1 << 21, 1 << 8, 2};
    struct box even, odd, later;

    box_of_array(0, 4, 3, shape, strides, &even);
    box_of_array(4, 4, 3, shape, strides, &odd);
    box_of_array(even.high - 4, 4, 3, shape, strides, &later);
    ck_assert(!box_overlaps(&even, &odd));
    ck_assert(box_overlaps(&even, &later));
}
