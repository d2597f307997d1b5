/* SPDX-License-Identifier: MIT */
/* The cube engine's tables, which turn a range of positions into offsets and window coordinates. */
#include "cube/cube.h"

/* A position in a group, and where it leads. Coordinate 0 is that of the axes without a window. */
struct cursor {
    uint64_t index[NPU_CUBE_MAX_AXES];
    int64_t offset;
    int64_t coordinate[1 + NPU_CUBE_MAX_WINDOWS];
};

static inline void cursor_move(struct cursor *cursor, const struct cube_group *group,
                               enum npu_cube_slot slot, unsigned int axis, int64_t steps)
{
    cursor->index[axis] += steps;
    cursor->offset += steps * group->axes[axis].stride[slot];
    cursor->coordinate[group->axes[axis].window] += steps * group->axes[axis].step;
}

static void cursor_seek(struct cursor *cursor, const struct cube_group *group,
                        enum npu_cube_slot slot, uint64_t position)
{
    cursor->offset = 0;
    memset(cursor->coordinate, 0, sizeof(cursor->coordinate));
    for (unsigned int axis = group->count; axis--;) {
        uint64_t size = group->axes[axis].size;

        cursor->index[axis] = 0;
        cursor_move(cursor, group, slot, axis, axis ? position % size : position);
        position = axis ? position / size : 0;
    }
}

int64_t npu_cube_offset(const struct cube_group *group, enum npu_cube_slot slot, uint64_t position)
{
    struct cursor cursor;

    cursor_seek(&cursor, group, slot, position);
    return cursor.offset;
}

static enum cube_pattern pattern_of(int64_t stride)
{
    return stride == 1 ? CUBE_ADJACENT : stride == 2 ? CUBE_ALTERNATE : CUBE_SCATTERED;
}

static void find_patterns(struct cube_table *table, unsigned int from, unsigned int to)
{
    for (unsigned int i = from; i < to; i += 8) {
        const int64_t *offset = &table->offset[i];
        int64_t stride = offset[1] - offset[0], uneven = 0;

        for (int j = 2; j < 8; j++)
            uneven |= offset[j] - offset[j - 1] - stride;
        table->pattern[i / 8] = uneven ? CUBE_SCATTERED : pattern_of(stride);
    }
}

/* Adds a run of evenly spaced coordinates, after those that are done. */
static void add_coordinates(struct cube_table *table, unsigned int window, unsigned int done,
                            unsigned int run, int32_t start, int32_t step)
{
    int32_t *coordinate = &table->coordinate[window][done], end = start + (int32_t)(run - 1) * step;

    for (size_t i = 0; i < run; i++)
        coordinate[i] = start + (int32_t)i * step;
    table->lowest[window] = NPU_MIN(NPU_MIN(start, end), done ? table->lowest[window] : start);
    table->highest[window] = NPU_MAX(NPU_MAX(start, end), done ? table->highest[window] : start);
}

void npu_cube_outline(struct cube_table *table, const struct cube_group *group,
                      enum npu_cube_slot slot, uint64_t first, unsigned int count)
{
    int64_t stride = group->axes[0].stride[slot];
    int64_t start = (int64_t)first * stride, end = start + (count - 1) * stride;

    table->first = first;
    table->count = count;
    table->dense = table->adjacent = stride == 1 || count == 1;
    table->low = NPU_MIN(start, end);
    table->high = NPU_MAX(start, end);
}

void npu_cube_tabulate(struct cube_table *table, const struct cube_group *group,
                       enum npu_cube_slot slot, unsigned int windows, uint64_t first,
                       unsigned int count)
{
    if (table->count == count && table->first == first)
        return;

    unsigned int last = group->count - 1;
    unsigned int padded = (count + CUBE_COLUMN_STEP - 1) & -CUBE_COLUMN_STEP;
    const struct npu_cube_axis *inner = &group->axes[last];
    int64_t stride = inner->stride[slot], low = INT64_MAX, high = INT64_MIN;
    bool even = true;
    struct cursor cursor;

    cursor_seek(&cursor, group, slot, first);
    for (unsigned int done = 0; done < count;) {
        uint64_t left = inner->size - cursor.index[last];
        unsigned int run = left < count - done ? left : count - done;
        int64_t start = cursor.offset, end = start + (run - 1) * stride;

        even &= !done || start == table->offset[done - 1] + stride;
        low = (stride < 0 ? end : start) < low ? (stride < 0 ? end : start) : low;
        high = (stride < 0 ? start : end) > high ? (stride < 0 ? start : end) : high;
        for (int64_t *to = &table->offset[done], *stop = to + run; to < stop; start += stride)
            *to++ = start;
        for (unsigned int w = 0; w < windows; w++)
            add_coordinates(table, w, done, run, (int32_t)cursor.coordinate[w + 1],
                            inner->window == w + 1 ? inner->step : 0);

        done += run;
        cursor_move(&cursor, group, slot, last, run);
        for (unsigned int axis = last; axis && cursor.index[axis] == group->axes[axis].size;
             axis--) {
            cursor_move(&cursor, group, slot, axis, -(int64_t)group->axes[axis].size);
            cursor_move(&cursor, group, slot, axis - 1, 1);
        }
    }

    for (unsigned int i = count; i < padded; i++) {
        table->offset[i] = table->offset[count - 1];
        for (unsigned int w = 0; w < windows; w++)
            table->coordinate[w][i] = table->coordinate[w][count - 1];
    }
    if (even)
        memset(table->pattern, pattern_of(stride), count / 8);
    find_patterns(table, even ? count & -8 : 0, padded);

    table->adjacent = true;
    for (unsigned int i = 0; i < (even ? count >= 8 : count / 8); i++)
        table->adjacent &= table->pattern[i] == CUBE_ADJACENT;
    table->first = first;
    table->count = count;
    table->dense = even && (stride == 1 || count == 1);
    table->low = low;
    table->high = high;
}
