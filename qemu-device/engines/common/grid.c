/* SPDX-License-Identifier: MIT */
#include "common/grid.h"

/* The side of a block that an operand crosses the other way: two cache lines of f32. */
#define TRANSPOSED_SIDE 32

/* A block smaller than this spends more time on its set-up than on its elements. */
#define SMALL_BLOCK 128

static void copy_axis(struct npu_axis *to, const struct npu_axis *from, unsigned int operands)
{
    memmove(to, from, offsetof(struct npu_axis, strides) + operands * sizeof(from->strides[0]));
}

/* Moves a dimension inwards, keeping the others in order. */
static void move_axis(struct npu_axes *axes, unsigned int from, unsigned int to)
{
    struct npu_axis moved;

    if (from == to)
        return;
    copy_axis(&moved, &axes->axis[from], axes->operands);
    for (; from > to; from--)
        copy_axis(&axes->axis[from], &axes->axis[from - 1], axes->operands);
    copy_axis(&axes->axis[to], &moved, axes->operands);
}

static bool continues(const struct npu_axis *inner, const struct npu_axis *outer,
                      unsigned int operands)
{
    for (unsigned int i = 0; i < operands; i++) {
        if ((uint64_t)outer->strides[i] != inner->strides[i] * inner->size)
            return false;
    }
    return true;
}

static void add_unit_axis(struct npu_axes *axes)
{
    memset(npu_axes_add(axes, 1), 0, axes->operands * sizeof(int64_t));
}

void npu_axes_simplify(struct npu_axes *axes, unsigned int key)
{
    unsigned int last = 0;

    if (!axes->count)
        add_unit_axis(axes);

    /* A stride of 0 says nothing about the layout, so it decides no order. */
    for (unsigned int d = 1; d < axes->count; d++) {
        uint64_t stride = npu_magnitude(axes->axis[d].strides[key]);
        unsigned int place = d;

        for (unsigned int other = d; stride && other--;) {
            if (npu_magnitude(axes->axis[other].strides[key]) > stride)
                place = other;
        }
        move_axis(axes, d, place);
    }

    for (unsigned int d = 1; d < axes->count; d++) {
        if (continues(&axes->axis[last], &axes->axis[d], axes->operands))
            axes->axis[last].size *= axes->axis[d].size;
        else if (++last != d)
            copy_axis(&axes->axis[last], &axes->axis[d], axes->operands);
    }
    axes->count = last + 1;
}

void npu_axes_prefer_long(struct npu_axes *axes, uint64_t wanted)
{
    unsigned int longest = 0;

    for (unsigned int d = 1; d < axes->count && axes->axis[longest].size < wanted; d++) {
        if (axes->axis[d].size > axes->axis[longest].size)
            longest = d;
    }
    move_axis(axes, longest, 0);
}

/* The row dimension along which some operand is denser than along the columns, or -1. */
static int find_transposed(const struct npu_grid *grid, uint32_t memory)
{
    for (; memory; memory &= memory - 1) {
        unsigned int operand = __builtin_ctz(memory);
        uint64_t smallest = npu_magnitude(grid->columns.axis[0].strides[operand]);
        int found = -1;

        for (unsigned int d = 0; d < grid->rows.count; d++) {
            uint64_t stride = npu_magnitude(grid->rows.axis[d].strides[operand]);

            if (stride && stride < smallest) {
                smallest = stride;
                found = (int)d;
            }
        }
        if (found >= 0)
            return found;
    }
    return -1;
}

void npu_grid_plan(struct npu_grid *grid, unsigned int key, uint32_t memory, uint64_t elements,
                   uint64_t transposed_elements)
{
    struct npu_axes *rows = &grid->rows, *columns = &grid->columns;
    uint64_t width = elements;
    int transposed;

    npu_axes_simplify(columns, key);
    npu_axes_init(rows, columns->operands);
    if (columns->count == 1) {
        add_unit_axis(rows);
        npu_axes_cut(columns, elements);
        npu_axes_cut(rows, 1);
        return;
    }

    for (unsigned int d = 1; d < columns->count; d++)
        copy_axis(&rows->axis[rows->count++], &columns->axis[d], columns->operands);
    columns->count = 1;

    transposed = find_transposed(grid, memory);
    if (transposed >= 0) {
        move_axis(rows, transposed, 0);
        elements = transposed_elements;
        width = NPU_MAX(elements / NPU_MIN(rows->axis[0].size, TRANSPOSED_SIDE) & ~15ULL, 1);
    }
    npu_axes_cut(columns, width);
    npu_axes_prefer_long(rows, SMALL_BLOCK / columns->block);
    npu_axes_cut(rows, elements / columns->block);
}

static void move_cursor(struct npu_cursor *cursor, const struct npu_axes *axes, unsigned int d,
                        uint64_t distance)
{
    cursor->index[d] += distance;
    for (unsigned int i = 0; i < axes->operands; i++)
        cursor->offsets[i] += distance * axes->axis[d].strides[i];
}

void npu_cursor_seek(struct npu_cursor *cursor, const struct npu_axes *axes, uint64_t block)
{
    memset(cursor->index, 0, sizeof(cursor->index));
    memset(cursor->offsets, 0, axes->operands * sizeof(cursor->offsets[0]));
    for (unsigned int d = 0; block; d++) {
        uint64_t places = d ? axes->axis[d].size : axes->across;

        move_cursor(cursor, axes, d, block % places * (d ? 1 : axes->block));
        block /= places;
    }
    cursor->size = NPU_MIN(axes->block, axes->axis[0].size - cursor->index[0]);
}

void npu_cursor_next(struct npu_cursor *cursor, const struct npu_axes *axes)
{
    for (unsigned int d = 0; d < axes->count; d++) {
        uint64_t step = d ? 1 : axes->block;

        if (cursor->index[d] + step < axes->axis[d].size) {
            move_cursor(cursor, axes, d, step);
            break;
        }
        if (cursor->index[d])
            move_cursor(cursor, axes, d, -cursor->index[d]);
    }
    cursor->size = NPU_MIN(axes->block, axes->axis[0].size - cursor->index[0]);
}
