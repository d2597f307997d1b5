/* SPDX-License-Identifier: MIT */
/*
 * One block of the depth, for a product with few rows. Part of kernel.h.
 *
 * Each element of b is used so few times that the speed is that of memory. So b is read once, where
 * it lies, several lines at a time. Those are taken from far apart: the host's prefetcher then
 * follows a few long streams, which is half again as fast as many short ones.
 */

/* A dot product has this many partial sums in every variant. */
#define PARTIALS        (64 / sizeof(sum))
#define PARTIAL_VECTORS (PARTIALS / LANES)

INLINE void dot_lines(sum *out, size_t apart, bool adding, const sum *a, const sum *const *lines,
                      unsigned int count, size_t depth)
{
    wide sums[4][PARTIAL_VECTORS] = {0};
    size_t whole = depth / PARTIALS * PARTIALS;

    for (size_t k = 0; k < whole; k += PARTIALS) {
        UNROLLED
        for (unsigned int i = 0; i < count; i++) {
            UNROLLED
            for (size_t v = 0; v < PARTIAL_VECTORS; v++) {
                sums[i][v] = muladd(*(const wide *)&a[k + v * LANES],
                                    *(const wide *)&lines[i][k + v * LANES], sums[i][v]);
            }
        }
    }
    UNROLLED
    for (unsigned int i = 0; i < count; i++) {
        sum parts[PARTIALS];

        memcpy(parts, sums[i], sizeof(parts));
        for (size_t half = PARTIALS / 2; half; half /= 2) {
            for (size_t j = 0; j < half; j++)
                parts[j] += parts[j + half];
        }
        for (size_t k = whole; k < depth; k++)
            parts[0] += a[k] * lines[i][k];
        out[i * apart] = adding ? out[i * apart] + parts[0] : parts[0];
    }
}

/* For 1 or 4 columns, which are so far apart. */
static void dot_columns(struct tile *tile, unsigned int column, unsigned int count, size_t apart)
{
    const struct view *b = &tile->views[NPU_CUBE_B];
    const sum *lines[4];

    for (unsigned int i = 0; i < count; i++)
        lines[i] = borrow_line(tile->lines[i], b, b->other, b->own, column + i * apart, 1);
    for (unsigned int row = 0; row < tile->task->rows; row++) {
        sum *out = tile->sums + row * tile->pitch + column;

        if (count == 4)
            dot_lines(out, apart, tile->adding, tile->rows[row], lines, 4, b->other->count);
        else
            dot_lines(out, apart, tile->adding, tile->rows[row], lines, 1, b->other->count);
    }
}

#include "cube/narrow.h"

static void multiply_by_dots(struct tile *tile)
{
    unsigned int columns = tile->task->columns, quarter = columns / 4;

    for (unsigned int column = multiply_narrow(tile); column < quarter; column++)
        dot_columns(tile, column, 4, quarter);
    for (unsigned int column = 4 * quarter; column < columns; column++)
        dot_columns(tile, column, 1, 0);
}

INLINE void add_lines(sum *sums, const sum *a, size_t apart, const sum *const *lines,
                      unsigned int count, size_t columns)
{
    wide factors[8];

    UNROLLED
    for (unsigned int i = 0; i < count; i++)
        factors[i] = broadcast(a[i * apart]);
    for (size_t column = 0; column < columns; column += LANES) {
        wide total = *(wide *)&sums[column];

        UNROLLED
        for (unsigned int i = 0; i < count; i++)
            total = muladd(factors[i], *(const wide *)&lines[i][column], total);
        *(wide *)&sums[column] = total;
    }
}

/* For 1 or 8 steps along the depth, which are so far apart. */
static void add_steps(struct tile *tile, sum *block, unsigned int k, unsigned int count,
                      size_t apart)
{
    const struct view *b = &tile->views[NPU_CUBE_B];
    const sum *lines[8];

    for (unsigned int i = 0; i < count; i++)
        lines[i] = borrow_line(tile->lines[i], b, b->own, b->other, k + i * apart, LANES);
    for (unsigned int row = 0; row < tile->task->rows; row++, block += tile->pitch) {
        if (count == 8)
            add_lines(block, tile->rows[row] + k, apart, lines, 8, tile->task->columns);
        else
            add_lines(block, tile->rows[row] + k, apart, lines, 1, tile->task->columns);
    }
}

static void multiply_by_lines(struct tile *tile)
{
    unsigned int rows = tile->task->rows, columns = tile->task->columns;
    unsigned int depth = tile->views[NPU_CUBE_B].other->count, eighth = depth / 8;
    sum *block = tile->adding ? tile->b : tile->sums;

    memset(block, 0, rows * tile->pitch * sizeof(sum));
    for (unsigned int k = 0; k < eighth; k++) {
        if (!add_halves(tile, block, k, eighth))
            add_steps(tile, block, k, 8, eighth);
    }
    for (unsigned int k = 8 * eighth; k < depth; k++)
        add_steps(tile, block, k, 1, 0);
    for (size_t row = 0; tile->adding && row < rows; row++) {
        for (size_t column = 0; column < columns; column++)
            tile->sums[row * tile->pitch + column] += block[row * tile->pitch + column];
    }
}

static void multiply_thin(struct tile *tile, enum cube_method method)
{
    const struct view *a = &tile->views[NPU_CUBE_A];

    for (size_t row = 0; row < tile->task->rows; row++)
        tile->rows[row] = borrow_line(&tile->a[row * LINE_PITCH], a, a->other, a->own, row, 1);
    if (method == CUBE_DOT)
        multiply_by_dots(tile);
    else
        multiply_by_lines(tile);
    if (tile->finishing)
        finish_rows(tile);
}
