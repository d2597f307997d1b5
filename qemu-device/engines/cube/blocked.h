/* SPDX-License-Identifier: MIT */
/*
 * One block of the depth, for a unit with many rows. Part of kernel.h.
 *
 * b is packed into panels that stay in the level 2 cache. A few rows of a at a time stay in level 1
 * and meet each panel in turn. Their elements are broadcast one by one, so a is used where it lies
 * unless it needs converting, or meets enough panels to repay a copy. Copied rows share a pointer,
 * and do not evict each other as rows a power of two apart do.
 */

#define COPY_COLUMNS 192
#define PANEL_AHEAD  12 /* steps; a tall strip outruns the level 1 cache's own prefetcher */
#define STRIP_ROWS   (SUM_IS_F32 && NPU_SIMD_BYTES == 64 ? CUBE_TALL_STEP : CUBE_ROW_STEP)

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

static inline size_t panel_pitch(const struct view *view, unsigned int width)
{
    return cube_panel_rows(view->other->count) * width;
}

static inline bool is_paired(const struct tile *tile)
{
    return HAS_PAIRS && tile->paired;
}

/* The kernel's steps through this block. */
static inline unsigned int step_count(const struct tile *tile)
{
    unsigned int depth = tile->views[NPU_CUBE_B].other->count;

    return is_paired(tile) ? npu_divide_up(depth, 2) : depth;
}

/* Copies some lines of a or b, in the direction that it is best read in. */
static void load_factor(struct tile *tile, enum npu_cube_slot slot, sum *to, struct layout layout,
                        unsigned int first, unsigned int count)
{
    struct view *view = &tile->views[slot];

    if (is_paired(tile))
        load_pairs(to, layout, view, first, count, slot == NPU_CUBE_B);
    else if (view->operand.along_depth)
        load_lines(to, layout, view, view->other, view->own, first, count);
    else
        load_lines(to, layout, view, view->own, view->other, first, count);
}

/* Packed pairs keep their range in the first panel's spare row. */
static inline struct range *range_of_panels(const struct view *b, sum *panels)
{
    return (struct range *)(panels + panel_pitch(b, PANEL) - PANEL);
}

static void transpose_b(struct tile *tile, sum *panels, struct layout layout)
{
    const struct view *b = &tile->views[NPU_CUBE_B];
    const struct cube_table *own = b->own, *depth = b->other;
    size_t steps = step_count(tile);
    bool in_place = is_plain(b) && depth->dense && depth->count % 8 == 0;

    for (unsigned int first = 0; first < whole_panels(own->count); first += 8) {
        sum *panel = place(panels, layout, first / 8);
        const sum *lines[8];

        if (!in_place)
            load_factor(tile, NPU_CUBE_B, tile->lines[0], PLAIN_LINES(LINE_PITCH), first, 8);
        for (unsigned int i = 0; i < 8; i++) {
            lines[i] = tile->lines[i];
            if (in_place) {
                prefetch_line(b, depth, own, first + i + 8);
                lines[i] = borrow_line(tile->lines[i], b, depth, own, first + i, 8);
            }
        }
        for (size_t k = 0; k < steps; k += 8)
            transpose(panel + k * PANEL, lines, k);
    }
}

static void pack_b(struct tile *tile, sum *panels)
{
    struct view *b = &tile->views[NPU_CUBE_B];
    struct layout layout = {8, panel_pitch(b, PANEL), PANEL};

    b->range = EMPTY_RANGE;
    if (b->operand.along_depth)
        transpose_b(tile, panels, layout);
    else
        load_factor(tile, NPU_CUBE_B, panels, layout, 0, b->other->count);
    if (is_paired(tile))
        *range_of_panels(b, panels) = b->range;
}

/* The next block of b, which is fetched from memory a little at a time during this one. */
struct lookahead {
    struct view view;
    unsigned int line, lines;
    unsigned int credit, calls; /* a line is due after every calls / lines calls */
};

static void look_ahead(struct lookahead *ahead)
{
    const struct view *b = &ahead->view;

    for (ahead->credit += ahead->lines; ahead->credit >= ahead->calls;
         ahead->credit -= ahead->calls) {
        if (b->operand.along_depth)
            prefetch_line(b, b->other, b->own, ahead->line++);
        else
            prefetch_line(b, b->own, b->other, ahead->line++);
    }
}

/* What is known of the steps along a row of a. Looking each one up costs a tenth of the speed. */
enum spacing {
    ANYWHERE,
    IN_EIGHTS, /* eight neighbours at a time */
    COPIED,    /* all neighbours, and the rows are ROW_PITCH apart */
    IN_PANELS, /* eight elements apart */
};

/* The step to depth first + i, where first is a multiple of eight and i is less. */
INLINE int64_t step_at(enum spacing spacing, const int64_t *steps, size_t first, size_t i)
{
    if (spacing == COPIED || spacing == IN_PANELS)
        return (int64_t)(first + i) * (spacing == COPIED ? 1 : 8);
    return spacing == IN_EIGHTS ? steps[first] + (int64_t)i : steps[first + i];
}

/* A few rows of a, and what they are multiplied with and added to. */
struct strip {
    const sum *rows[STRIP_ROWS];
    const int64_t *steps;        /* from the start of a row to each depth */
    uintptr_t ahead[STRIP_ROWS]; /* the next strip's rows, to be prefetched */
    const int64_t *ahead_steps;
    size_t depth;
    sum *panels;
    size_t panel_pitch;
    sum *sums;
    size_t pitch;
    unsigned int columns;
    bool adding;
    sum *results[STRIP_ROWS]; /* if the first is set, they take alpha times the sums instead */
    sum alpha;
    enum spacing spacing;
    enum product product;
    struct lookahead *next_b;
};

/* GCC would gather a loop's __builtin_prefetch() calls into one burst, which stalls it. */
INLINE void prefetch_before(wide *value, const sum *address)
{
    __asm__("prefetcht0 %1" : "+v"(*value) : "m"(*address));
}

INLINE void multiply_step(wide sums[][2], unsigned int height, const sum *const *rows, int64_t step,
                          const sum *panel, enum product product)
{
    wide left = *(const wide *)panel, right = *(const wide *)(panel + LANES);

    UNROLLED
    for (unsigned int i = 0; i < height; i++) {
        wide a = broadcast(rows[i][step]);

        if (height == CUBE_TALL_STEP && i % CUBE_ROW_STEP == 0)
            prefetch_before(&sums[i][0], panel + PANEL_AHEAD * PANEL + i / CUBE_ROW_STEP * LANES);
        if (product == SINGLES) {
            sums[i][0] = muladd(a, left, sums[i][0]);
            sums[i][1] = muladd(a, right, sums[i][1]);
        } else {
            sums[i][0] = muladd_pairs(a, left, sums[i][0], product);
            sums[i][1] = muladd_pairs(a, right, sums[i][1], product);
        }
    }
}

INLINE void multiply_strip_of(const struct strip *strip, unsigned int height, enum spacing spacing,
                              enum product product)
{
    const sum *rows[STRIP_ROWS];

    UNROLLED
    for (unsigned int i = 0; i < height; i++)
        rows[i] = spacing == COPIED ? strip->rows[0] + i * ROW_PITCH : strip->rows[i];

    for (unsigned int column = 0; column < strip->columns; column += WIDTH) {
        const sum *panel = strip->panels + column / PANEL * strip->panel_pitch + column % PANEL;
        /* Each panel's turn fetches one row of the next strip. */
        uintptr_t next = strip->ahead[column / WIDTH % STRIP_ROWS];
        const int64_t *steps = strip->steps, *next_steps = strip->ahead_steps;
        size_t k = 0, depth = strip->depth, run = spacing == ANYWHERE ? 4 : 8;
        wide sums[STRIP_ROWS][2];

        look_ahead(strip->next_b);

        UNROLLED
        for (unsigned int i = 0; i < height; i++) {
            __builtin_prefetch(strip->sums + i * strip->pitch + column, 1);
            if (strip->results[0])
                __builtin_prefetch(strip->results[i] + column + WIDTH - 1, 1);
            sums[i][0] = sums[i][1] = (wide){0};
        }
        for (; k < depth / run * run; k += run, panel += run * PANEL) {
            if (spacing != IN_PANELS)
                __builtin_prefetch((const void *)(next + next_steps[k] * sizeof(sum)), 0, 2);
            UNROLLED
            for (size_t i = 0; i < run; i++)
                multiply_step(sums, height, rows, step_at(spacing, steps, k, i), panel + i * PANEL,
                              product);
        }
        for (; k < depth; k++, panel += PANEL)
            multiply_step(sums, height, rows, steps[k], panel, product);

        UNROLLED
        for (unsigned int i = 0; i < height; i++) {
            wide *to = (wide *)(strip->sums + i * strip->pitch + column);

            if (strip->adding) {
                sums[i][0] += to[0];
                sums[i][1] += to[1];
            }
            if (strip->results[0]) {
                to = (wide *)(strip->results[i] + column);
                sums[i][0] *= strip->alpha;
                sums[i][1] *= strip->alpha;
            }
            to[0] = sums[i][0];
            to[1] = sums[i][1];
        }
    }
}

INLINE void multiply_strip_as(const struct strip *strip, unsigned int height, enum product product)
{
    switch (height) {
    case 1:
        return multiply_strip_of(strip, 1, ANYWHERE, product);
    case 2:
        return multiply_strip_of(strip, 2, ANYWHERE, product);
    case 3:
        return multiply_strip_of(strip, 3, ANYWHERE, product);
    case 4:
        return multiply_strip_of(strip, 4, ANYWHERE, product);
    case 5:
        return multiply_strip_of(strip, 5, ANYWHERE, product);
    default:
        break;
    }
    if (STRIP_ROWS == CUBE_TALL_STEP && height == CUBE_ROW_STEP)
        return multiply_strip_of(strip, CUBE_ROW_STEP, ANYWHERE, product);
    if (SUM_IS_F32 && strip->spacing == COPIED)
        multiply_strip_of(strip, STRIP_ROWS, COPIED, product);
    else if (SUM_IS_F32 && product == SINGLES && strip->spacing == IN_EIGHTS)
        multiply_strip_of(strip, STRIP_ROWS, IN_EIGHTS, product);
    else if (SUM_IS_F32 && strip->spacing == IN_PANELS)
        multiply_strip_of(strip, STRIP_ROWS, IN_PANELS, product);
    else
        multiply_strip_of(strip, STRIP_ROWS, ANYWHERE, product);
}

static __attribute__((noinline)) void multiply_strip(const struct strip *strip, unsigned int height)
{
    if (HAS_PAIRS && strip->product == PAIRS)
        multiply_strip_as(strip, height, PAIRS);
    else if (HAS_PAIRS && strip->product == SPLIT_PAIRS)
        multiply_strip_as(strip, height, SPLIT_PAIRS);
    else
        multiply_strip_as(strip, height, SINGLES);
}

/* Points a strip at its rows: where they lie, in the panels of a, or in a fresh copy. */
static void find_rows(struct tile *tile, struct strip *strip, unsigned int first,
                      unsigned int height)
{
    struct view *a = &tile->views[NPU_CUBE_A];
    const struct cube_table *own = a->own, *depth = a->other;
    bool native = a->operand.along_depth && a->operand.type == SUM_TYPE && a->span->data;
    bool in_place = native && !a->round && !(depth->dense && strip->columns >= COPY_COLUMNS);

    for (unsigned int i = 0; i < height && a->operand.windows; i++)
        in_place &= is_inside(a, depth, own, first + i);
    if (!in_place && a->operand.along_depth) {
        a->range = EMPTY_RANGE;
        load_factor(tile, NPU_CUBE_A, tile->a, PLAIN_LINES(ROW_PITCH), first, height);
    }
    if (is_paired(tile))
        strip->product =
            product_for(a->range, *range_of_panels(&tile->views[NPU_CUBE_B], strip->panels));

    for (size_t i = 0, row = first; i < height; i++, row++) {
        if (in_place)
            strip->rows[i] = (const sum *)((uintptr_t)a->span->data +
                                           (a->base + own->offset[row]) * sizeof(sum));
        else if (a->operand.along_depth)
            strip->rows[i] = &tile->a[i * ROW_PITCH];
        else
            strip->rows[i] = &tile->a[row / 8 * panel_pitch(a, 8) + row % 8];
    }
    strip->steps = in_place ? depth->offset : tile->steps;
    strip->spacing = a->operand.along_depth ? COPIED : IN_PANELS;
    if (in_place)
        strip->spacing = depth->adjacent ? IN_EIGHTS : ANYWHERE;

    for (unsigned int i = 0; i < STRIP_ROWS; i++) {
        unsigned int row = NPU_MIN(first + height + i, own->count - 1);

        strip->ahead[i] =
            native ? (uintptr_t)a->span->data + (a->base + own->offset[row]) * sizeof(sum)
                   : (uintptr_t)strip->rows[0];
    }
    strip->ahead_steps = native ? depth->offset : tile->steps;
}

/* Whether the kernel can store results itself: in whole vectors, and with nothing but a factor. */
static bool has_plain_results(const struct tile *tile)
{
    const struct view *out = &tile->views[NPU_CUBE_OUT];

    return tile->finishing && out->operand.type == SUM_TYPE && out->span->data && out->own->dense &&
           out->own->count % WIDTH == 0 && !(tile->packet->flags & NPU_CUBE_HAS_ADDEND) &&
           tile->packet->activation == NPU_CUBE_IDENTITY && !tile->watching;
}

/* Fewer than four rows cannot hide the latency of a multiply-add, so the end is shared out. */
static unsigned int strip_height(unsigned int left)
{
    if (left == STRIP_ROWS || left >= STRIP_ROWS + 4)
        return STRIP_ROWS;
    return left <= CUBE_ROW_STEP ? left : NPU_MIN(left - 4, CUBE_ROW_STEP);
}

static void multiply_blocked(struct tile *tile)
{
    struct view *a = &tile->views[NPU_CUBE_A], *out = &tile->views[NPU_CUBE_OUT];
    unsigned int rows = tile->task->rows;
    bool direct = has_plain_results(tile);
    struct lookahead next_b = {
        .view = tile->views[NPU_CUBE_B],
        .calls = npu_divide_up(rows, STRIP_ROWS) * npu_divide_up(tile->task->columns, WIDTH),
    };
    struct strip strip = {
        .next_b = &next_b,
        .depth = step_count(tile),
        .panels = tile->packed ? tile->packed : tile->b,
        .panel_pitch = panel_pitch(&tile->views[NPU_CUBE_B], PANEL),
        .pitch = tile->pitch,
        .columns = tile->task->columns,
        .adding = tile->adding,
        .alpha = alpha_of(tile->packet),
    };

    if (!a->operand.along_depth) {
        struct layout layout = {panel_pitch(a, 8), panel_pitch(a, PANEL), 8};

        a->range = EMPTY_RANGE;
        load_factor(tile, NPU_CUBE_A, tile->a, layout, 0, a->other->count);
    }
    for (int64_t k = 0, step = a->operand.along_depth ? 1 : 8; k < (int64_t)strip.depth; k++)
        tile->steps[k] = k * step;
    if (!tile->packed)
        pack_b(tile, tile->b);
    next_b.view.base += tile->next_b;
    if (tile->next_b && !next_b.view.operand.windows)
        next_b.lines = next_b.view.operand.along_depth ? strip.columns : a->other->count;

    for (unsigned int row = 0, height; row < rows; row += height) {
        height = strip_height(rows - row);
        find_rows(tile, &strip, row, height);
        /* Sums that are finished at once can all use the same, cached, memory. */
        strip.sums = tile->sums + (tile->finishing && !tile->adding ? 0 : row * tile->pitch);
        for (unsigned int i = 0; direct && i < height; i++) {
            strip.results[i] =
                (sum *)out->span->data + (out->base + out->other->offset[row + i] + out->own->low);
        }
        multiply_strip(&strip, height);
        for (unsigned int i = 0; tile->finishing && !direct && i < height; i++)
            finish_row(tile, row + i, strip.sums + i * tile->pitch);
    }
}
