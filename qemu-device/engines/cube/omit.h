/* SPDX-License-Identifier: MIT */
/*
 * The later attempts at a contraction with NPU_CUBE_OMIT_OUTSIDE; see enum cube_attempt. Either
 * factor may be the one with windows, as the plan can exchange them. Part of kernel.h.
 */

static void inspect_block(struct tile *tile)
{
    const struct view *plain =
        &tile->views[tile->views[NPU_CUBE_A].operand.windows ? NPU_CUBE_B : NPU_CUBE_A];
    int found = 0;

    for (unsigned int i = 0; i < plain->own->count; i++) {
        const sum *line = borrow_line(tile->lines[0], plain, plain->other, plain->own, i, 1);

        for (unsigned int k = 0; k < plain->other->count; k++)
            found |= !isfinite((double)line[k]);
    }
    raise_alarm(tile, found);
}

static void add_inside(sum *restrict sums, sum factor, const sum *restrict line,
                       const sum *restrict inside, unsigned int count)
{
    for (unsigned int i = 0; i < count; i++)
        sums[i] += (inside[i] != 0 ? factor : 0) * line[i];
}

/* Four lines of b at a time, so that a row of sums is fetched once for all of them. */
static void multiply_omitting(struct tile *tile)
{
    const struct view *a = &tile->views[NPU_CUBE_A], *b = &tile->views[NPU_CUBE_B];
    unsigned int rows = tile->task->rows, columns = tile->task->columns, depth = a->other->count;
    size_t pitch = depth <= CUBE_BLOCK_DEPTH ? ROW_PITCH : LINE_PITCH;

    load_lines(tile->a, PLAIN_LINES(pitch), a, a->other, a->own, 0, rows);
    if (!tile->adding)
        memset(tile->sums, 0, rows * tile->pitch * sizeof(sum));
    for (unsigned int first = 0; first < depth; first += 4) {
        unsigned int count = NPU_MIN(depth - first, 4);

        load_lines(tile->lines[0], PLAIN_LINES(LINE_PITCH), b, b->own, b->other, first, count);
        for (unsigned int k = 0; k < count; k++) {
            for (unsigned int i = 0; i < columns; i++)
                tile->lines[4 + k][i] = is_in_windows(b, i, first + k);
        }
        for (unsigned int row = 0; row < rows; row++) {
            for (unsigned int k = 0; k < count; k++) {
                if (is_in_windows(a, row, first + k))
                    add_inside(tile->sums + row * tile->pitch, tile->a[row * pitch + first + k],
                               tile->lines[k], tile->lines[4 + k], columns);
            }
        }
    }
    if (tile->finishing)
        finish_rows(tile);
}
