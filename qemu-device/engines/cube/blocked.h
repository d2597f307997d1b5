/* SPDX-License-Identifier: MIT */
/*
 * One block of the depth, for a unit with many rows. Part of kernel.h.
 *
 * b is packed into panels that stay in the level 2 cache. A few rows of a at a time stay in level 1
 * and meet each panel in turn. Their elements are broadcast one by one, so a is used where it lies
 * unless it needs converting, or meets enough panels to repay a copy. Copied rows share a pointer,
 * and do not evict each other as rows a power of two apart do.
 */
#include "cube/panels.h"
#include "cube/strip.h"
#include "cube/taps.h"

#define COPY_COLUMNS 192
#define FEWEST_ROWS  4 /* that hide the latency of a multiply-add */

static enum spacing choose_spacing(const struct tile *tile, struct taps *taps)
{
    const struct view *a = &tile->views[NPU_CUBE_A];

    if (!a->operand.along_depth)
        return IN_PANELS;
    if (a->operand.type != SUM_TYPE || !a->span->data || a->round ||
        (!a->operand.windows && a->other->dense && tile->task->columns >= COPY_COLUMNS))
        return COPIED;
    if (find_taps(taps, a))
        return IN_PLACE;
    return SUM_IS_F32 && !a->operand.windows ? ANYWHERE : COPIED;
}

/* Points a strip at its rows as one run: in a fresh copy, in the panels of a, or where they lie. */
static void find_whole_rows(struct tile *tile, struct strip *strip, unsigned int first,
                            unsigned int height)
{
    struct view *a = &tile->views[NPU_CUBE_A];
    struct run *run = strip->runs;

    /* Only the last strips are short, and only the tallest kernel takes a table. */
    if (strip->spacing == ANYWHERE && height < STRIP_ROWS)
        strip->spacing = COPIED;
    if (strip->spacing == COPIED) {
        a->range = EMPTY_RANGE;
        load_factor(tile, NPU_CUBE_A, tile->a, PLAIN_LINES(ROW_PITCH), first, height);
    }
    for (size_t i = 0, row = first; i < height; i++, row++) {
        if (strip->spacing == ANYWHERE)
            run->rows[i] = (const sum *)a->span->data + (a->base + a->own->offset[row]);
        else if (strip->spacing == COPIED)
            run->rows[i] = &tile->a[i * ROW_PITCH];
        else
            run->rows[i] = &tile->a[row / 8 * panel_pitch(a, 8) + row % 8];
    }
    run->first = 0;
    run->count = step_count(tile);
    run->ahead = strip->ahead_step && strip->spacing == COPIED ? a->other->offset[0] * a->size : 0;
    strip->runs_end = run + 1;
}

/* After the last strip comes the first one again, a block further along the depth. */
static void find_rows_ahead(struct strip *strip, const struct view *a, const uint16_t *order,
                            unsigned int first)
{
    for (unsigned int i = 0; i < STRIP_ROWS; i++) {
        unsigned int rows = a->own->count, next = first + i;
        int64_t offset = next < rows
                             ? a->own->offset[order[next]]
                             : a->own->offset[NPU_MIN(next - rows, rows - 1)] + a->other->count;

        strip->ahead[i] = strip->ahead_step
                              ? (uintptr_t)a->span->data + (a->base + offset) * a->size
                              : (uintptr_t)strip;
    }
}

/* Whether the kernel can reach a row of the result or the addend itself, in whole vectors. */
static bool has_plain_rows(const struct view *view)
{
    return view->operand.type == SUM_TYPE && view->span->data && view->own->dense &&
           view->own->count % WIDTH == 0;
}

static inline sum *plain_row(const struct view *view, unsigned int row)
{
    return (sum *)view->span->data + (view->base + view->other->offset[row] + view->own->low);
}

/* The last rows are shared out, so that no strip has too few. */
static unsigned int strip_height(unsigned int left)
{
    if (left == STRIP_ROWS || left >= STRIP_ROWS + FEWEST_ROWS)
        return STRIP_ROWS;
    return left <= CUBE_ROW_STEP ? left : NPU_MIN(left - FEWEST_ROWS, CUBE_ROW_STEP);
}

static struct lookahead look_ahead(struct tile *tile)
{
    static const int64_t nothing[B_LINE_SLACK];
    const struct view *b = &tile->views[NPU_CUBE_B];
    size_t turns =
        npu_divide_up(tile->task->rows, STRIP_ROWS) * npu_divide_up(tile->task->columns, WIDTH);

    if (!tile->next_b || b->operand.windows || !b->span->data)
        return (struct lookahead){(uintptr_t)tile, nothing, nothing, 0};
    if (!tile->b_line_count)
        list_lines_of_b(tile);
    return (struct lookahead){
        .base = (uintptr_t)b->span->data + (b->base + b->other->offset[0] + tile->next_b) * b->size,
        .next = tile->b_lines,
        .end = tile->b_lines + tile->b_line_count,
        .share = npu_divide_up(tile->b_line_count, turns),
    };
}

/* Sets what all the block's strips share. */
static void start_strips(struct strip *strip, struct tile *tile, struct taps *taps,
                         const sum *panels)
{
    const struct view *a = &tile->views[NPU_CUBE_A], *b = &tile->views[NPU_CUBE_B];

    strip->spacing = choose_spacing(tile, taps);
    strip->product = SINGLES;
    strip->steps = a->other->offset;
    strip->columns = tile->task->columns;
    strip->panels = panels;
    strip->panel_pitch = panel_pitch(b, PANEL);
    strip->ahead_step =
        a->operand.along_depth && a->span->data ? (is_paired(tile) ? 32 : 16) * a->size : 0;
    strip->next_b = look_ahead(tile);
    strip->results[0] = NULL;
    strip->addends[0] = NULL;
    strip->alpha = scalar_of(tile->packet->alpha);
    strip->beta = scalar_of(tile->packet->beta);
    strip->adding = tile->adding;
    strip->plus_zero = tile->packet->window_count;
}

/* Multiplies a strip whose rows of a have been found. */
static void complete_strip(struct tile *tile, struct strip *strip, const uint16_t *rows,
                           unsigned int height)
{
    const struct view *out = &tile->views[NPU_CUBE_OUT], *addend = &tile->views[NPU_CUBE_ADDEND];
    bool has_addend = tile->packet->flags & NPU_CUBE_HAS_ADDEND;
    bool direct = tile->finishing && !tile->watching && has_plain_rows(out) &&
                  (!has_addend || has_plain_rows(addend));

    for (unsigned int i = 0; i < height; i++) {
        /* Sums that are finished at once can all use the same, cached, memory. */
        strip->sums[i] =
            tile->sums + (tile->finishing && !tile->adding ? i : rows[i]) * tile->pitch;
        if (direct)
            strip->results[i] = plain_row(out, rows[i]);
        if (direct && has_addend)
            strip->addends[i] = plain_row(addend, rows[i]);
    }
    multiply_strip(strip, height);
    for (unsigned int i = 0; tile->finishing && i < height; i++) {
        if (direct)
            activate_row(tile, strip->results[i]);
        else
            finish_row(tile, rows[i], strip->sums[i]);
    }
}

static void multiply_blocked(struct tile *tile)
{
    struct view *a = &tile->views[NPU_CUBE_A];
    sum *panels = tile->packed ? tile->packed : tile->b;
    const struct findings *findings = findings_of(tile, panels);
    unsigned int rows = tile->task->rows;
    uint16_t order[MOST_ROWS];
    uint64_t inside[MOST_ROWS];
    struct strip strip;
    struct taps taps = {.inside = inside};

    start_strips(&strip, tile, &taps, panels);
    /* The kernel fetches dense rows that are copied strip by strip. */
    a->lines_ahead = strip.ahead_step && a->other->dense ? 0 : PREFETCH_LINES;
    if (strip.spacing == IN_PANELS) {
        struct layout layout = {panel_pitch(a, 8), panel_pitch(a, PANEL), 8};

        a->range = EMPTY_RANGE;
        load_factor(tile, NPU_CUBE_A, tile->a, layout, 0, a->other->count);
    }
    if (!tile->packed)
        pack_b(tile, panels);

    bool sorted = strip.spacing == IN_PLACE && a->operand.windows;

    for (unsigned int row = 0; row < rows; row++)
        order[row] = row;
    taps.skipping = findings->finite;
    if (sorted)
        sort_rows(&taps, a, order);

    for (unsigned int done = 0, end = 0, height; done < rows; done += height) {
        /* A strip ends with the rows that are alike, unless too few of them are left. */
        if (end <= done)
            end = sorted ? done + count_alike(&taps, order + done, rows - done) : rows;
        height = strip_height(end - done >= FEWEST_ROWS ? end - done : rows - done);
        if (strip.spacing == IN_PLACE)
            find_runs(&strip, &taps, a, order + done, height);
        else
            find_whole_rows(tile, &strip, done, height);
        if (is_paired(tile))
            strip.product = product_for(a->range, findings->range);
        find_rows_ahead(&strip, a, order, done + height);
        complete_strip(tile, &strip, order + done, height);
    }
}
