/* SPDX-License-Identifier: MIT */
/*
 * Thin products with a b of half floats or of quantized integers, which is converted in registers.
 * They give the bits that a converted copy would. Part of thin.h.
 */

#if SUM_IS_F32

#define NIBBLES      NPU_HW_TYPE_COUNT /* beside the types that eight_load() knows */
#define NARROW_STEP  16                /* the partial sums of a dot product */
#define TERM_COLUMNS 32                /* whose scales are converted together */
#define TERM_ROOM    (TERM_COLUMNS * (CUBE_LINE / NARROW_STEP + 1))
#define AHEAD_BYTES  4096

_Static_assert(NARROW_STEP == PARTIALS, "both kinds of dot product add in the same order");

/* Four columns of b, a quarter of the unit apart, in one block of the depth. */
struct narrow {
    const uint8_t *lines[4];
    const float *scales, *offsets;
    size_t groups; /* scales or offsets of a column */
    size_t quarter;
    size_t line_bytes;
    int64_t origin,
        pitch; /* in bytes: from the span to this block, and between its first columns */
    size_t step_count;
    struct {
        size_t group;
        uintptr_t ahead; /* from the first line to what this step prefetches, of later columns */
    } steps[CUBE_LINE / NARROW_STEP];
};

INLINE size_t narrow_bytes(unsigned int type, size_t count)
{
    return type == NIBBLES ? count / 2 : count * npu_hw_type_size(type);
}

INLINE four dot_narrow_as(const struct narrow *b, const float *a, unsigned int type, bool offset)
{
    bool scaled = type == NPU_HW_I8 || type == NIBBLES;
    eight sums[4][2] = {0};

    for (size_t step = 0; step < b->step_count; step++, a += NARROW_STEP) {
        uintptr_t ahead = (uintptr_t)b->lines[0] + b->steps[step].ahead;
        size_t group = b->steps[step].group;

        for (size_t done = 0; done < narrow_bytes(type, 4 * NARROW_STEP); done += 64)
            __builtin_prefetch((const void *)(ahead + done));
        UNROLLED
        for (size_t i = 0; i < 4; i++) {
            const uint8_t *from = b->lines[i] + step * narrow_bytes(type, NARROW_STEP);

            UNROLLED
            for (size_t half = 0; half < 2; half++, from += narrow_bytes(type, 8)) {
                eight value = type == NIBBLES ? eight_load_nibbles(from) : eight_load(type, from);

                if (offset)
                    value += b->offsets[i * TERM_ROOM + group];
                if (scaled)
                    value *= b->scales[i * TERM_ROOM + group];
                sums[i][half] = eight_muladd(*(const eight *)&a[8 * half], value, sums[i][half]);
            }
        }
    }
    return eight_fold(sums[0][0] + sums[0][1], sums[1][0] + sums[1][1], sums[2][0] + sums[2][1],
                      sums[3][0] + sums[3][1]);
}

static __attribute__((noinline)) four dot_narrow(const struct narrow *b, const float *a,
                                                 unsigned int type)
{
    if (type == NPU_HW_F16)
        return dot_narrow_as(b, a, NPU_HW_F16, false);
    if (type == NPU_HW_BF16)
        return dot_narrow_as(b, a, NPU_HW_BF16, false);
    if (b->offsets)
        return type == NIBBLES ? dot_narrow_as(b, a, NIBBLES, true)
                               : dot_narrow_as(b, a, NPU_HW_I8, true);
    return type == NIBBLES ? dot_narrow_as(b, a, NIBBLES, false)
                           : dot_narrow_as(b, a, NPU_HW_I8, false);
}

static bool is_narrow(const struct view *b)
{
    const struct cube_weight *weight = b->weight;
    const struct cube_table *depth = b->other;

    if (depth->count % NARROW_STEP || !depth->dense || b->operand.windows || b->round)
        return false;
    if (!weight)
        return b->operand.type == NPU_HW_F16 || b->operand.type == NPU_HW_BF16;
    return weight->packed_axis != NPU_CUBE_WEIGHT_COLUMN && depth->first % NARROW_STEP == 0 &&
           (weight->group_size % NARROW_STEP == 0 ||
            weight->group_size >= depth->first + depth->count);
}

/* Points at four columns' parts of this block. False if one of those is not in one piece. */
static inline bool find_lines(struct narrow *narrow, const struct view *b, unsigned int column)
{
    for (unsigned int i = 0; i < 4; i++, column += narrow->quarter) {
        int64_t offset = b->weight ? column * narrow->pitch : b->own->offset[column] * b->size;
        uint64_t contiguous;

        narrow->lines[i] = npu_span_at(b->span, narrow->origin + offset, &contiguous);
        if (contiguous < narrow->line_bytes)
            return false;
    }
    return true;
}

/* Converts the scales or offsets of some columns of each quarter, and asks for those of the next.
 */
static void convert_terms(float *room, const struct narrow *narrow, const struct view *b,
                          const struct cube_part *part, unsigned int column)
{
    const size_t count[2] = {NPU_MIN(narrow->quarter - column, TERM_COLUMNS), narrow->groups};
    uint64_t first[2] = {b->own->first + column, b->other->first / b->weight->group_size};

    for (size_t i = 0; i < 4; i++, first[0] += narrow->quarter) {
        struct npu_patch patch = part_patch(part, first, count, NPU_CUBE_WEIGHT_DEPTH);
        int64_t bytes = TERM_COLUMNS * patch.line_stride;

        npu_patch_read_as(part->span, &patch, part->type, room + i * TERM_ROOM, NPU_HW_F32,
                          room + 4 * TERM_ROOM);
        for (int64_t done = 0; part->span->data && bytes <= AHEAD_BYTES && done < bytes; done += 64)
            __builtin_prefetch(
                (const void *)((uintptr_t)part->span->data + patch.offset + bytes + done));
    }
}

static void place_block(struct narrow *narrow, const struct view *b, unsigned int type)
{
    narrow->line_bytes = narrow_bytes(type, b->other->count);
    if (b->weight) {
        narrow->pitch = b->weight->values.stride[NPU_CUBE_WEIGHT_COLUMN];
        narrow->origin = b->base + (int64_t)b->own->first * narrow->pitch +
                         (int64_t)narrow_bytes(type, b->other->first);
    } else {
        narrow->pitch = (b->own->offset[1] - b->own->offset[0]) * b->size;
        narrow->origin = (b->base + b->other->low) * b->size;
    }
}

/* The steps take the four lines in turn to prefetch, since a loop of its own would stall. */
static void plan_steps(struct narrow *narrow, const struct view *b, unsigned int type)
{
    size_t depth = b->other->count, size = b->weight ? b->weight->group_size : depth;
    size_t lines_ahead = npu_divide_up(AHEAD_BYTES / 4, narrow_bytes(type, depth));
    size_t group = 0, used = b->weight ? b->other->first % size : 0;

    narrow->groups = npu_divide_up(used + depth, size);
    narrow->step_count = depth / NARROW_STEP;
    for (size_t step = 0; step < narrow->step_count; step++, used += NARROW_STEP) {
        if (used == size) {
            group++;
            used = 0;
        }
        narrow->steps[step].group = group;
        narrow->steps[step].ahead = (lines_ahead + step % 4 * narrow->quarter) * narrow->pitch +
                                    step / 4 * narrow_bytes(type, 4 * NARROW_STEP);
    }
}

/* Returns how many columns of each quarter of the unit it has done: all or none. */
static unsigned int multiply_narrow(struct tile *tile)
{
    const struct view *b = &tile->views[NPU_CUBE_B];
    const struct cube_weight *weight = b->weight;
    unsigned int quarter = tile->task->columns / 4;

    if (!quarter || !is_narrow(b))
        return 0;

    unsigned int type = weight && weight->packed_axis >= 0 ? NIBBLES : b->operand.type;
    float *scales = tile->b, *offsets = scales + 5 * TERM_ROOM;
    struct narrow narrow;

    narrow.quarter = quarter;
    place_block(&narrow, b, type);
    plan_steps(&narrow, b, type);
    for (unsigned int column = 0; column < quarter; column++) {
        bool whole = find_lines(&narrow, b, column);

        if (weight && column % TERM_COLUMNS == 0) {
            convert_terms(scales, &narrow, b, &weight->scale, column);
            if (weight->offset.span)
                convert_terms(offsets, &narrow, b, &weight->offset, column);
        }
        narrow.scales = scales + column % TERM_COLUMNS * narrow.groups;
        narrow.offsets =
            weight && weight->offset.span ? offsets + column % TERM_COLUMNS * narrow.groups : NULL;
        if (!whole)
            dot_columns(tile, column, 4, quarter);
        for (unsigned int row = 0; whole && row < tile->task->rows; row++) {
            float *out = tile->sums + row * tile->pitch + column;
            four dots = dot_narrow(&narrow, tile->rows[row], type);

            for (size_t i = 0; i < 4; i++, out += quarter)
                *out = tile->adding ? *out + dots[i] : dots[i];
        }
    }
    return quarter;
}

/* Adds eight lines of b to a row of sums. */
INLINE void add_halves_as(float *sums, const float *a, size_t apart, const uint8_t *const *lines,
                          size_t columns, unsigned int type)
{
    eight factors[8];

    UNROLLED
    for (size_t i = 0; i < 8; i++)
        factors[i] = eight_of(a[i * apart]);
    for (size_t column = 0; column < columns; column += 8) {
        eight total = *(eight *)&sums[column];

        UNROLLED
        for (size_t i = 0; i < 8; i++)
            total = eight_muladd(factors[i], eight_load(type, lines[i] + 2 * column), total);
        *(eight *)&sums[column] = total;
    }
}

/* As add_steps(), for eight steps. False if b is not of halves that it can read in place. */
static bool add_halves(struct tile *tile, float *block, unsigned int k, size_t apart)
{
    const struct view *b = &tile->views[NPU_CUBE_B];
    unsigned int type = b->operand.type, columns = tile->task->columns;
    const uint8_t *lines[8];

    if ((type != NPU_HW_F16 && type != NPU_HW_BF16) || !b->own->dense || columns % 8 ||
        b->operand.windows || b->round)
        return false;
    for (unsigned int i = 0; i < 8; i++) {
        lines[i] = line_memory(b, b->own, b->base + b->other->offset[k + i * apart]);
        if (!lines[i])
            return false;
    }
    for (unsigned int row = 0; row < tile->task->rows; row++, block += tile->pitch) {
        if (type == NPU_HW_F16)
            add_halves_as(block, tile->rows[row] + k, apart, lines, columns, NPU_HW_F16);
        else
            add_halves_as(block, tile->rows[row] + k, apart, lines, columns, NPU_HW_BF16);
    }
    return true;
}

#else

#define multiply_narrow(tile) 0
#define add_halves(...)       false

#endif
