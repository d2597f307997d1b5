/* SPDX-License-Identifier: MIT */
/*
 * One block of the depth, for a unit with many rows. Part of kernel.h.
 *
 * b is packed into panels that stay in the level 2 cache. A few rows of a at a time stay in level 1
 * and meet each panel in turn. Their elements are broadcast one by one, so a is used where it lies
 * unless it needs converting, or its lines would evict each other.
 */

#define PREFETCH_LINES 4

#define SHUFFLE __builtin_shufflevector

/* Element j of line i goes to to[j * PANEL + i], for eight lines from element first on. */
INLINE void transpose(sum *to, const sum *const lines[8], unsigned int first)
{
    typedef sum sum4 __attribute__((vector_size(4 * sizeof(sum)), aligned(1), may_alias));

    UNROLLED
    for (size_t half = 0; half < 8; half += 4) {
        sum8 in[4];

        UNROLLED
        for (int i = 0; i < 4; i++) {
            in[i] = SHUFFLE(*(const sum4 *)&lines[i][first + half],
                            *(const sum4 *)&lines[i + 4][first + half], 0, 1, 2, 3, 4, 5, 6, 7);
        }

        sum8 low01 = SHUFFLE(in[0], in[1], 0, 8, 1, 9, 4, 12, 5, 13);
        sum8 high01 = SHUFFLE(in[0], in[1], 2, 10, 3, 11, 6, 14, 7, 15);
        sum8 low23 = SHUFFLE(in[2], in[3], 0, 8, 1, 9, 4, 12, 5, 13);
        sum8 high23 = SHUFFLE(in[2], in[3], 2, 10, 3, 11, 6, 14, 7, 15);

        *(sum8 *)&to[(half + 0) * PANEL] = SHUFFLE(low01, low23, 0, 1, 8, 9, 4, 5, 12, 13);
        *(sum8 *)&to[(half + 1) * PANEL] = SHUFFLE(low01, low23, 2, 3, 10, 11, 6, 7, 14, 15);
        *(sum8 *)&to[(half + 2) * PANEL] = SHUFFLE(high01, high23, 0, 1, 8, 9, 4, 5, 12, 13);
        *(sum8 *)&to[(half + 3) * PANEL] = SHUFFLE(high01, high23, 2, 3, 10, 11, 6, 7, 14, 15);
    }
}

/* Packs an operand into panels that are the returned pitch apart. */
static size_t pack_panels(struct tile *tile, sum *to, const struct view *view, unsigned int width)
{
    const struct cube_table *own = view->own, *depth = view->other;
    /* One spare row keeps the panels out of each other's cache sets. */
    size_t pitch = (size_t)((depth->count + 7) / 8 * 8 + 1) * width;
    struct layout layout = {__builtin_ctz(width / 8), pitch};

    if (!view->operand.along_depth) {
        for (unsigned int k = 0; k < depth->count; k++) {
            prefetch_line(view, own, depth, k + PREFETCH_LINES);
            load_line(to + (size_t)k * width, layout, view, own, depth, k);
        }
        return pitch;
    }

    for (unsigned int group = 0; group < whole_panels(own->count) / 8; group++) {
        sum *panel = place(to, layout, group);
        const sum *lines[8];

        for (unsigned int i = 0; i < 8; i++) {
            prefetch_line(view, depth, own, 8 * group + i + 8);
            lines[i] = borrow_line(tile->lines[i], view, depth, own, 8 * group + i, 8);
        }
        for (unsigned int k = 0; k < depth->count; k += 8)
            transpose(panel + (size_t)k * PANEL, lines, k);
    }
    return pitch;
}

/* Sets tile->rows, and returns the steps from a row's start to each depth. */
static const int64_t *arrange_a(struct tile *tile)
{
    const struct view *view = &tile->views[NPU_CUBE_A];
    const struct cube_table *own = view->own, *depth = view->other;
    int64_t step = 1;

    if (view->operand.along_depth && is_plain(view) && view->span->data) {
        for (unsigned int i = 0; i < own->count; i++)
            tile->rows[i] = (const sum *)view->span->data + (view->base + own->offset[i]);
        return depth->offset;
    }

    if (view->operand.along_depth) {
        for (size_t i = 0; i < own->count; i++) {
            prefetch_line(view, depth, own, i + PREFETCH_LINES);
            load_line(&tile->a[i * ROW_PITCH], LAYOUT_PLAIN, view, depth, own, i);
            tile->rows[i] = &tile->a[i * ROW_PITCH];
        }
    } else {
        size_t pitch = pack_panels(tile, tile->a, view, 8);

        for (unsigned int i = 0; i < own->count; i++)
            tile->rows[i] = &tile->a[i / 8 * pitch + i % 8];
        step = 8;
    }
    for (unsigned int k = 0; k < depth->count; k++)
        tile->steps[k] = k * step;
    return tile->steps;
}

/* A few rows of a, and what they are multiplied with and added to. */
struct strip {
    const sum *const *rows;
    const int64_t *steps;
    size_t depth;
    const sum *panels;
    size_t panel_pitch;
    sum *sums;
    size_t pitch;
    unsigned int columns;
    bool adding;
};

INLINE void multiply_step(wide sums[][2], unsigned int height, const sum *const *rows, int64_t step,
                          const sum *panel)
{
    wide left = *(const wide *)panel, right = *(const wide *)(panel + LANES);

    UNROLLED
    for (unsigned int i = 0; i < height; i++) {
        wide a = broadcast(rows[i][step]);

        sums[i][0] = muladd(a, left, sums[i][0]);
        sums[i][1] = muladd(a, right, sums[i][1]);
    }
}

INLINE void multiply_strip_of(const struct strip *strip, unsigned int height)
{
    const sum *rows[CUBE_ROW_STEP];

    UNROLLED
    for (unsigned int i = 0; i < height; i++)
        rows[i] = strip->rows[i];

    for (unsigned int column = 0; column < strip->columns; column += WIDTH) {
        const sum *panel = strip->panels + column / PANEL * strip->panel_pitch + column % PANEL;
        /* Each panel's turn fetches one row of the next strip. */
        const sum *next = strip->rows[height + column / WIDTH % CUBE_ROW_STEP];
        const int64_t *step = strip->steps, *end = step + strip->depth / 4 * 4;
        wide sums[CUBE_ROW_STEP][2];

        UNROLLED
        for (unsigned int i = 0; i < height; i++) {
            __builtin_prefetch(strip->sums + i * strip->pitch + column, 1);
            sums[i][0] = sums[i][1] = (wide){0};
        }
        for (; step < end; step += 4, panel += 4 * PANEL) {
            __builtin_prefetch(&next[step[0]], 0, 2);
            UNROLLED
            for (size_t k = 0; k < 4; k++)
                multiply_step(sums, height, rows, step[k], panel + k * PANEL);
        }
        for (; step < strip->steps + strip->depth; step++, panel += PANEL)
            multiply_step(sums, height, rows, *step, panel);

        UNROLLED
        for (unsigned int i = 0; i < height; i++) {
            wide *to = (wide *)(strip->sums + i * strip->pitch + column);

            if (strip->adding) {
                sums[i][0] += to[0];
                sums[i][1] += to[1];
            }
            to[0] = sums[i][0];
            to[1] = sums[i][1];
        }
    }
}

static __attribute__((noinline)) void multiply_strip(const struct strip *strip, unsigned int height)
{
    switch (height) {
    case 1:
        return multiply_strip_of(strip, 1);
    case 2:
        return multiply_strip_of(strip, 2);
    case 3:
        return multiply_strip_of(strip, 3);
    case 4:
        return multiply_strip_of(strip, 4);
    case 5:
        return multiply_strip_of(strip, 5);
    default:
        return multiply_strip_of(strip, CUBE_ROW_STEP);
    }
}

static void multiply_blocked(struct tile *tile)
{
    unsigned int rows = tile->task->rows;
    struct strip strip = {
        .depth = tile->views[NPU_CUBE_B].other->count,
        .panels = tile->b,
        .pitch = tile->pitch,
        .columns = tile->task->columns,
        .adding = tile->adding,
    };

    strip.steps = arrange_a(tile);
    strip.panel_pitch = pack_panels(tile, tile->b, &tile->views[NPU_CUBE_B], PANEL);
    for (unsigned int i = rows; i < rows + CUBE_ROW_STEP; i++)
        tile->rows[i] = tile->rows[rows - 1];

    for (unsigned int row = 0, height; row < rows; row += height) {
        unsigned int left = rows - row;

        /* Fewer than four rows cannot hide the latency of a multiply-add, so share out the end. */
        height = left <= CUBE_ROW_STEP ? left : left < CUBE_ROW_STEP + 4 ? left - 4 : CUBE_ROW_STEP;
        strip.rows = &tile->rows[row];
        /* Sums that are finished at once can all use the same, cached, memory. */
        strip.sums = tile->sums + (tile->finishing && !tile->adding ? 0 : row * tile->pitch);
        multiply_strip(&strip, height);
        for (unsigned int i = 0; tile->finishing && i < height; i++)
            finish_row(tile, row + i, strip.sums + i * tile->pitch);
    }
}
