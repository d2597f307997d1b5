/* SPDX-License-Identifier: MIT */
/*
 * The cube kernels' access to operands, a line at a time. A line is the elements that a table
 * lists, at one position of the operand's other group. Part of kernel.h.
 */

typedef sum sum8 __attribute__((vector_size(8 * sizeof(sum)), aligned(1), may_alias));
typedef sum_bits bits8 __attribute__((vector_size(8 * sizeof(sum))));
typedef int32_t int8x32 __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint32_t uint8x32 __attribute__((vector_size(32)));
typedef uint16_t half8 __attribute__((vector_size(16), aligned(1), may_alias));
typedef int8_t byte8 __attribute__((vector_size(8), aligned(1), may_alias));

/* Of bfloat16 magnitudes, as bits: one less than the least that is not zero, and the greatest. */
struct range {
    uint16_t below, top;
};

#define EMPTY_RANGE   ((struct range){UINT16_MAX, 0})
#define BF16_INFINITY 0x7f80

/* One batch of an operand, and the tables of its two groups. */
struct view {
    const struct npu_span *span;
    const struct npu_cube_window *windows;
    const struct cube_weight
        *weight; /* if it is quantized; its tables then only guide prefetching */
    struct cube_operand operand;
    int64_t base;
    int64_t size; /* of an element */
    bool round;
    unsigned int lines_ahead; /* from a line that is copied to the one that is prefetched */
    struct range range;       /* of what is packed in pairs */
    struct cube_table *own;   /* a's rows, or the others' columns */
    struct cube_table *other; /* the depth, or the result's rows */
};

/* Distances in a copy: between the groups of eight in a panel, between panels, and between lines.
 */
struct layout {
    size_t group, panel, line;
};

#define PLAIN_LINES(pitch) ((struct layout){8, PANEL, pitch})
#define PREFETCH_LINES     8

/* A line's lowest element, or NULL if the line leaves the span or is not in one piece. */
static inline uint8_t *line_memory(const struct view *view, const struct cube_table *along,
                                   int64_t base)
{
    int64_t size = view->size;
    int64_t low = base + along->low, high = base + along->high;
    uint64_t contiguous;

    if (low < 0 || high >= view->operand.elements)
        return NULL;

    uint8_t *first = npu_span_at(view->span, low * size, &contiguous);

    return contiguous > (uint64_t)((high - low) * size) ? first : NULL;
}

/* The eight elements at offset[0] - low onwards, as a vector of their own type. */
#define FETCH(vector, element, memory, low, offset, pattern)                                       \
    __extension__({                                                                                \
        const element *at_ = (const element *)(memory) + ((offset)[0] - (low));                    \
        vector got_;                                                                               \
                                                                                                   \
        if (__builtin_expect((pattern) == CUBE_ADJACENT, 1)) {                                     \
            got_ = *(const vector *)at_;                                                           \
        } else if ((pattern) == CUBE_ALTERNATE) {                                                  \
            got_ = __builtin_shufflevector(*(const vector *)at_, *(const vector *)(at_ + 7), 0, 2, \
                                           4, 6, 9, 11, 13, 15);                                   \
        } else {                                                                                   \
            int64_t first_ = (offset)[0];                                                          \
                                                                                                   \
            got_ = (vector){at_[0],                                                                \
                            at_[(offset)[1] - first_],                                             \
                            at_[(offset)[2] - first_],                                             \
                            at_[(offset)[3] - first_],                                             \
                            at_[(offset)[4] - first_],                                             \
                            at_[(offset)[5] - first_],                                             \
                            at_[(offset)[6] - first_],                                             \
                            at_[(offset)[7] - first_]};                                            \
        }                                                                                          \
        got_;                                                                                      \
    })

INLINE void fetch(sum8 *to, unsigned int type, const uint8_t *memory, int64_t low,
                  const int64_t *offset, unsigned int pattern)
{
#if SUM_IS_F32
    if (type != NPU_HW_F32) {
        half8 halves = FETCH(half8, uint16_t, memory, low, offset, pattern);

        if (type == NPU_HW_BF16) {
            *to = (sum8)(__builtin_convertvector(halves, uint8x32) << 16);
            return;
        }
#ifdef __F16C__
        *to = _mm256_cvtph_ps((__m128i)halves);
#else
        npu_convert(to, NPU_HW_F32, &halves, NPU_HW_F16, 8);
#endif
        return;
    }
#elif !SUM_IS_REAL
    if (type == NPU_HW_I8) {
        *to = __builtin_convertvector(FETCH(byte8, int8_t, memory, low, offset, pattern), sum8);
        return;
    }
#endif
    (void)type;
    *to = FETCH(sum8, sum, memory, low, offset, pattern);
}

/* To the nearest 10-bit mantissa, ties to even. */
INLINE void round_to_hf32(sum8 *value)
{
#if SUM_IS_F32
    uint8x32 bits = (uint8x32)*value;
    uint8x32 nan = (uint8x32)((int8x32)(bits & INT32_MAX) > 0x7f800000);

    *value = (sum8)(((bits + 0xfff + (bits >> 13 & 1)) | nan) & ~0x1fffU);
#else
    (void)value;
#endif
}

INLINE sum *place(sum *to, struct layout layout, size_t group)
{
    return to + group / (PANEL / 8) * layout.panel + group % (PANEL / 8) * layout.group;
}

static inline unsigned int whole_panels(unsigned int count)
{
    return (count + PANEL - 1) / PANEL * PANEL;
}

/* Whether a line meets no padding. */
INLINE bool is_inside(const struct view *view, const struct cube_table *along,
                      const struct cube_table *across, unsigned int line)
{
    bool inside = true;

    for (unsigned int w = 0; w < view->operand.windows; w++) {
        int32_t at = view->windows[w].origin + across->coordinate[w][line];

        inside &= (at + along->lowest[w] >= 0) &
                  (at + along->highest[w] < (int32_t)view->windows[w].extent);
    }
    return inside;
}

/* For a row of a or a column of b, at step k of the block. */
static inline bool is_in_windows(const struct view *view, unsigned int i, unsigned int k)
{
    bool inside = true;

    for (unsigned int w = 0; w < view->operand.windows; w++) {
        inside &= (uint32_t)(view->windows[w].origin + view->own->coordinate[w][i] +
                             view->other->coordinate[w][k]) < view->windows[w].extent;
    }
    return inside;
}

/* Asks for a line that will be needed soon, unless its elements lie far apart. */
INLINE void prefetch_line(const struct view *view, const struct cube_table *along,
                          const struct cube_table *across, unsigned int line)
{
    int64_t bytes = (along->high - along->low) * view->size;

    if (line >= across->count || !view->span->data || bytes > 2048)
        return;

    uintptr_t first =
        (uintptr_t)view->span->data + (view->base + across->offset[line] + along->low) * view->size;

    for (int64_t done = 0; done <= bytes; done += 64)
        __builtin_prefetch((const void *)(first + done), 0, 2);
}

/* In elements, from a line that is being copied to the one that is prefetched meanwhile. */
INLINE int64_t distance_ahead(const struct view *view, const struct cube_table *across, size_t line)
{
    return across->offset[NPU_MIN(line + view->lines_ahead, across->count - 1)] -
           across->offset[line];
}

/* What a loop over a line is specialised for. */
struct form {
    unsigned int type;
    unsigned int windows;
    bool simple; /* every group is adjacent, and nothing is rounded */
};

/* Padding is fetched with the rest and then masked, which line_memory() has shown to be safe. */
INLINE void copy_line(sum *to, struct layout layout, const struct view *view, struct form form,
                      const uint8_t *memory, const struct cube_table *along,
                      const struct cube_table *across, unsigned int line)
{
    uint32_t shift[NPU_CUBE_MAX_WINDOWS];
    int32_t limit[NPU_CUBE_MAX_WINDOWS];
    size_t groups = whole_panels(along->count) / 8;
    int64_t low = along->low;
    bool round = !form.simple && view->round;
    uintptr_t ahead = (uintptr_t)memory + (distance_ahead(view, across, line) - low) * view->size;

    /* With the sign bit flipped, one signed comparison checks both ends. */
    for (unsigned int w = 0; w < form.windows; w++) {
        shift[w] = (uint32_t)(view->windows[w].origin + across->coordinate[w][line]) + (1U << 31);
        limit[w] = (int32_t)(view->windows[w].extent + (1U << 31));
    }
    for (size_t first = 0; first < groups; first += PANEL / 8, to += layout.panel) {
        UNROLLED
        for (size_t i = 0; i < PANEL / 8; i++) {
            size_t group = first + i;
            sum8 value;

            if (i % 2 == 0)
                __builtin_prefetch((const void *)(ahead + along->offset[8 * group] * view->size));
            fetch(&value, form.type, memory, low, &along->offset[8 * group],
                  form.simple ? CUBE_ADJACENT : along->pattern[group]);
            for (unsigned int w = 0; w < form.windows; w++) {
                uint8x32 at =
                    (uint8x32)(*(const int8x32 *)&along->coordinate[w][8 * group]) + shift[w];

                value =
                    (sum8)((bits8)value & __builtin_convertvector((int8x32)at < limit[w], bits8));
            }
            if (round)
                round_to_hf32(&value);
            *(sum8 *)(to + i * layout.group) = value;
        }
    }
}

/* For any type, fragmented memory, and padding that lies outside the span. */
static void copy_line_slowly(sum *to, struct layout layout, const struct view *view,
                             const struct cube_table *along, const struct cube_table *across,
                             unsigned int line)
{
    int64_t base = view->base + across->offset[line];
    size_t size = view->size;

    for (unsigned int group = 0; group < whole_panels(along->count) / 8; group++) {
        uint64_t given[8] = {0};
        sum8 value;

        for (unsigned int i = 8 * group; i < 8 * group + 8; i++) {
            bool inside = true;

            for (unsigned int w = 0; w < view->operand.windows; w++) {
                inside &= (uint32_t)(view->windows[w].origin + across->coordinate[w][line] +
                                     along->coordinate[w][i]) < view->windows[w].extent;
            }
            if (inside) {
                npu_span_read(view->span, (base + along->offset[i]) * size,
                              (uint8_t *)given + i % 8 * size, size);
            }
        }
        npu_convert(&value, SUM_TYPE, given, view->operand.type, 8);
        if (view->round)
            round_to_hf32(&value);
        *(sum8 *)place(to, layout, group) = value;
    }
}

INLINE void copy_lines(sum *to, struct layout layout, const struct view *view, unsigned int type,
                       bool simple, const struct cube_table *along, const struct cube_table *across,
                       unsigned int first, unsigned int count)
{
    for (unsigned int line = first; line < first + count; line++, to += layout.line) {
        const uint8_t *memory = line_memory(view, along, view->base + across->offset[line]);
        unsigned int windows = is_inside(view, along, across, line) ? 0 : view->operand.windows;

        if (!memory)
            copy_line_slowly(to, layout, view, along, across, line);
        else if (windows == 0)
            copy_line(to, layout, view, (struct form){type, 0, simple}, memory, along, across,
                      line);
        else if (windows == 1)
            copy_line(to, layout, view, (struct form){type, 1, simple}, memory, along, across,
                      line);
        else if (windows == 2)
            copy_line(to, layout, view, (struct form){type, 2, simple}, memory, along, across,
                      line);
        else
            copy_line(to, layout, view, (struct form){type, 3, simple}, memory, along, across,
                      line);
    }
}

/* For the lines of a plain matrix in one piece of memory. */
INLINE void copy_dense_lines(sum *to, struct layout layout, const struct view *view,
                             unsigned int type, const struct cube_table *along,
                             const struct cube_table *across, unsigned int first,
                             unsigned int count)
{
    const int64_t size = npu_hw_type_size(type), start = view->base + along->low, zero = 0;
    const size_t whole = along->count / PANEL;

    for (size_t line = first; line < first + count; line++, to += layout.line) {
        const uint8_t *memory = view->span->data + (start + across->offset[line]) * size;
        int64_t ahead = distance_ahead(view, across, line) * size;
        sum8 value;

        for (size_t panel = 0; panel < whole; panel++) {
            const uint8_t *from = memory + panel * PANEL * size;

            UNROLLED
            for (size_t i = 0; i < PANEL / 8; i++, from += 8 * size) {
                if (i * 8 * size % 64 == 0)
                    __builtin_prefetch(from + ahead);
                fetch(&value, type, from, 0, &zero, CUBE_ADJACENT);
                *(sum8 *)(to + panel * layout.panel + i * layout.group) = value;
            }
        }
        for (size_t group = whole * PANEL / 8; group < whole_panels(along->count) / 8; group++) {
            fetch(&value, type, memory, along->low, &along->offset[8 * group],
                  along->pattern[group]);
            *(sum8 *)place(to, layout, group) = value;
        }
    }
}

#include "cube/unpack.h"

/* Converts lines to sums, filling whole panels. */
static void load_lines(sum *to, struct layout layout, const struct view *shared,
                       const struct cube_table *along, const struct cube_table *across,
                       unsigned int first, unsigned int count)
{
    /* The stores could change the original, for all that the compiler knows. */
    const struct view view = *shared;
    unsigned int type = view.operand.type;
    bool dense =
        SUM_IS_F32 && along->dense && view.span->data && !view.operand.windows && !view.round;

    if (SUM_IS_F32 && view.weight) {
        unpack_lines(to, layout, shared, along, across, first, count);
    } else if (dense && type == SUM_TYPE) {
        copy_dense_lines(to, layout, &view, SUM_TYPE, along, across, first, count);
    } else if (dense && type == NPU_HW_BF16) {
        copy_dense_lines(to, layout, &view, NPU_HW_BF16, along, across, first, count);
    } else if (dense && type == NPU_HW_F16) {
        copy_dense_lines(to, layout, &view, NPU_HW_F16, along, across, first, count);
    } else if (SUM_IS_F32 && type == SUM_TYPE && along->adjacent && along->count % PANEL == 0 &&
               !view.round) {
        copy_lines(to, layout, &view, SUM_TYPE, true, along, across, first, count);
    } else if (type == SUM_TYPE) {
        copy_lines(to, layout, &view, SUM_TYPE, false, along, across, first, count);
    } else if (SUM_IS_F32 && type == NPU_HW_BF16) {
        copy_lines(to, layout, &view, NPU_HW_BF16, false, along, across, first, count);
    } else if (SUM_IS_F32 && type == NPU_HW_F16) {
        copy_lines(to, layout, &view, NPU_HW_F16, false, along, across, first, count);
    } else if (SUM_TYPE == NPU_HW_I32 && type == NPU_HW_I8) {
        copy_lines(to, layout, &view, NPU_HW_I8, false, along, across, first, count);
    } else {
        for (unsigned int i = 0; i < count; i++)
            copy_line_slowly(to + i * layout.line, layout, shared, along, across, first + i);
    }
}

/* Whether the kernels can use an operand's elements as they lie. */
static inline bool is_plain(const struct view *view)
{
    return view->operand.type == SUM_TYPE && !view->operand.windows && !view->round;
}

/* A line's elements side by side: in the operand if they lie so and fill whole steps, or in spare.
 */
static inline const sum *borrow_line(sum *spare, const struct view *view,
                                     const struct cube_table *along,
                                     const struct cube_table *across, unsigned int line,
                                     unsigned int step)
{
    if (is_plain(view) && along->dense && along->count % step == 0) {
        const uint8_t *memory = line_memory(view, along, view->base + across->offset[line]);

        if (memory)
            return (const sum *)memory;
    }
    load_lines(spare, PLAIN_LINES(0), view, along, across, line, 1);
    return spare;
}

INLINE void scatter_line(uint8_t *memory, const struct cube_table *along, const uint8_t *from,
                         size_t size)
{
    int64_t low = along->low;

    for (unsigned int i = 0, count = along->count; i < count; i++)
        memcpy(memory + (along->offset[i] - low) * size, from + i * size, size);
}

/* Stores one row of the result. */
static void store_line(const struct view *view, unsigned int row, const sum *values, void *spare)
{
    const struct cube_table *along = view->own;
    int64_t base = view->base + view->other->offset[row];
    size_t size = view->size;
    uint8_t *memory = line_memory(view, along, base);
    const uint8_t *from = (const uint8_t *)values;

    if (along->dense && memory && view->operand.type != SUM_TYPE) {
        npu_convert(memory, view->operand.type, values, SUM_TYPE, along->count);
        return;
    }
    if (view->operand.type != SUM_TYPE) {
        npu_convert(spare, view->operand.type, values, SUM_TYPE, along->count);
        from = spare;
    }
    if (along->dense) {
        npu_span_write(view->span, (base + along->low) * size, from, along->count * size);
    } else if (!memory) {
        for (unsigned int i = 0; i < along->count; i++)
            npu_span_write(view->span, (base + along->offset[i]) * size, from + i * size, size);
    } else if (size == sizeof(sum)) {
        /* A convolution's rows are whole images, which are dense in long pieces. */
        for (unsigned int i = 0; i < along->count; i += 8) {
            sum *to = (sum *)memory;

            if (along->pattern[i / 8] == CUBE_ADJACENT) {
                *(sum8 *)&to[along->offset[i] - along->low] = *(const sum8 *)&values[i];
                continue;
            }
            for (unsigned int j = i; j < i + 8 && j < along->count; j++)
                to[along->offset[j] - along->low] = values[j];
        }
    } else if (size == 2) {
        scatter_line(memory, along, from, 2);
    } else {
        scatter_line(memory, along, from, size);
    }
}
