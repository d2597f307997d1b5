/* SPDX-License-Identifier: MIT */
/* Packs a block of b into panels, and lists the memory of the next block. Part of kernel.h. */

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

/* What packing has found out about a block. It is kept in the first panel's spare row. */
struct findings {
    struct range range; /* if the block is in pairs */
    bool finite;        /* if the tile checks b */
};

static inline struct findings *findings_of(const struct tile *tile, sum *panels)
{
    return (struct findings *)(panels + panel_pitch(&tile->views[NPU_CUBE_B], PANEL) - PANEL);
}

static void transpose_b(struct tile *tile, sum *panels, struct layout layout)
{
    const struct view *b = &tile->views[NPU_CUBE_B];
    const struct cube_table *own = b->own, *depth = b->other;
    size_t steps = step_count(tile);
    bool in_place = is_plain(b) && depth->dense && depth->count % 8 == 0;

    for (unsigned int first = 0; first < whole_panels(own->count); first += 8) {
        sum *panel = place(panels, layout, first / 8);
        int64_t ahead = 0;
        const sum *lines[8];

        if (!in_place)
            load_factor(tile, NPU_CUBE_B, tile->lines[0], PLAIN_LINES(LINE_PITCH), first, 8);
        else if (first + 8 < own->count)
            ahead = (own->offset[first + 8] - own->offset[first]) * (int64_t)sizeof(sum);
        for (unsigned int i = 0; i < 8; i++)
            lines[i] = in_place ? borrow_line(tile->lines[i], b, depth, own, first + i, 8)
                                : tile->lines[i];
        for (size_t k = 0; k < steps; k += 8) {
            for (unsigned int i = 0; i < 8 && k * sizeof(sum) % 64 == 0; i++)
                __builtin_prefetch((const void *)((uintptr_t)&lines[i][k] + ahead));
            transpose(panel + k * PANEL, lines, k);
        }
    }
}

/* Compares bits, which raises no flag. */
static bool are_finite(const struct view *b, const sum *panels)
{
    const sum_bits exponent = SUM_IS_F32 ? 0x7f800000 : (sum_bits)(INT64_C(0x7ff) << 52);
    size_t count = (size_t)b->other->count * PANEL;
    sum_bits found = 0;

    for (unsigned int column = 0; SUM_IS_REAL && column < b->own->count; column += PANEL) {
        const sum_bits *bits = (const sum_bits *)(panels + column / PANEL * panel_pitch(b, PANEL));

        for (size_t i = 0; i < count; i++)
            found |= (bits[i] & exponent) == exponent ? ~(sum_bits)0 : 0;
    }
    return !found;
}

static void pack_b(struct tile *tile, sum *panels)
{
    const struct cube_plan *plan = (const void *)tile->job->state;
    struct view *b = &tile->views[NPU_CUBE_B];
    struct layout layout = {8, panel_pitch(b, PANEL), PANEL};
    struct findings *findings = findings_of(tile, panels);

    b->range = EMPTY_RANGE;
    if (b->operand.along_depth)
        transpose_b(tile, panels, layout);
    else
        load_factor(tile, NPU_CUBE_B, panels, layout, 0, b->other->count);
    *findings = (struct findings){.range = b->range};
    if (tile->checks_b) {
        findings->finite = is_paired(tile) ? b->range.top < BF16_INFINITY : are_finite(b, panels);
        raise_alarm(tile, !findings->finite && plan->attempt == CUBE_WATCH);
    }
}

/* Lists this block's cache lines, from b's base. The tile's other blocks are taken to be alike. */
static void list_lines_of_b(struct tile *tile)
{
    const struct view *b = &tile->views[NPU_CUBE_B];
    const struct cube_table *along = b->operand.along_depth ? b->other : b->own;
    const struct cube_table *across = b->operand.along_depth ? b->own : b->other;
    int64_t low = (along->low - b->other->offset[0]) * b->size, *to = tile->b_lines;
    uintptr_t start =
        (uintptr_t)b->span->data + (b->base + across->offset[0] + along->low) * b->size;
    uint64_t count = (start % 64 + (along->high - along->low) * b->size) / 64 + 1;

    for (unsigned int line = 0; line < across->count && count <= along->count &&
                                to + count <= tile->b_lines + MOST_B_LINES;
         line++) {
        for (uint64_t i = 0; i < count; i++)
            *to++ = low + across->offset[line] * b->size + (int64_t)i * 64;
    }
    tile->b_line_count = to - tile->b_lines;
    for (unsigned int i = 0; i < B_LINE_SLACK; i++)
        to[i] = low + across->offset[0] * b->size;
}
