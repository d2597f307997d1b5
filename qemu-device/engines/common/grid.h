/* SPDX-License-Identifier: MIT */
/*
 * Walking several strided operands together, a 2-d block at a time.
 *
 * A shape's dimensions are sorted into two groups, rows and columns. The first dimension of each
 * group is cut into blocks and the others are walked singly, so that a block is a patch of every
 * operand.
 */
#ifndef NPU_ENGINES_GRID_H
#define NPU_ENGINES_GRID_H

#include "common/extent.h"

#define NPU_GRID_MAX_OPERANDS 24

struct npu_axis {
    uint64_t size;
    int64_t strides[NPU_GRID_MAX_OPERANDS]; /* in bytes */
};

/* A group of dimensions, fastest first. */
struct npu_axes {
    unsigned int operands;
    unsigned int count;
    uint64_t block;  /* how much of axis[0] a block covers */
    uint64_t across; /* blocks along axis[0] */
    uint64_t blocks; /* in the whole group */
    struct npu_axis axis[NPU_HW_MAX_DIMS];
};

struct npu_grid {
    struct npu_axes rows;
    struct npu_axes columns;
};

/* A block's place in one group. */
struct npu_cursor {
    uint64_t size; /* of this block, which is short at the end of axis[0] */
    uint64_t index[NPU_HW_MAX_DIMS];
    uint64_t offsets[NPU_GRID_MAX_OPERANDS]; /* modulo 2^64 */
};

static inline void npu_axes_init(struct npu_axes *axes, unsigned int operands)
{
    axes->operands = operands;
    axes->count = 0;
}

/* Adds a dimension of size 2 or more, innermost first. The caller fills in its strides. */
static inline int64_t *npu_axes_add(struct npu_axes *axes, uint64_t size)
{
    axes->axis[axes->count].size = size;
    return axes->axis[axes->count++].strides;
}

/* Orders the dimensions as operand key lies in memory, and merges them. At least one remains. */
void npu_axes_simplify(struct npu_axes *axes, unsigned int key);

/* If axis[0] is shorter than wanted, puts the longest dimension in its place. */
void npu_axes_prefer_long(struct npu_axes *axes, uint64_t wanted);

/* Cuts axis[0] into blocks of at most this size. */
static inline void npu_axes_cut(struct npu_axes *axes, uint64_t block)
{
    uint64_t size = axes->axis[0].size;

    axes->block = NPU_MIN(block, size);
    axes->across = size <= block ? 1 : npu_divide_up(size, block);
    axes->blocks = axes->across;
    for (unsigned int d = 1; d < axes->count; d++)
        axes->blocks *= axes->axis[d].size;
}

/*
 * Plans a walk in which order does not matter. On entry every dimension is in grid->columns. A
 * block has at most elements elements, or transposed_elements if some operand lies the other way.
 * memory has a bit for each operand whose layout matters.
 */
void npu_grid_plan(struct npu_grid *grid, unsigned int key, uint32_t memory, uint64_t elements,
                   uint64_t transposed_elements);

void npu_cursor_seek(struct npu_cursor *cursor, const struct npu_axes *axes, uint64_t block);

/* Moves to the next block; from the last, to the first. */
void npu_cursor_next(struct npu_cursor *cursor, const struct npu_axes *axes);

#endif
