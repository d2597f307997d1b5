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

/* One batch of an operand, and the tables of its two groups. */
struct view {
    const struct npu_span *span;
    const struct npu_cube_window *windows;
    struct cube_operand operand;
    int64_t base;
    bool round;
    struct cube_table *own;   /* a's rows, or the others' columns */
    struct cube_table *other; /* the depth, or the result's rows */
};

/* Where the groups of eight of a line go: 1 << shift side by side, and such runs pitch apart. */
struct layout {
    unsigned int shift;
    size_t pitch;
};

#define LAYOUT_PLAIN ((struct layout){0, 8})

/* A line's lowest element, or NULL if the line leaves the span or is not in one piece. */
static inline uint8_t *line_memory(const struct view *view, const struct cube_table *along,
                                   int64_t base)
{
    int64_t size = npu_hw_type_size(view->operand.type);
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

INLINE sum *place(sum *to, struct layout layout, unsigned int group)
{
    return to + (group >> layout.shift) * layout.pitch + (group & ((1U << layout.shift) - 1)) * 8;
}

static inline unsigned int whole_panels(unsigned int count)
{
    return (count + PANEL - 1) / PANEL * PANEL;
}

/* Padding is fetched with the rest and then masked, which line_memory() has shown to be safe. */
INLINE void copy_line(sum *to, struct layout layout, const struct view *view, unsigned int type,
                      unsigned int windows, const uint8_t *memory, const struct cube_table *along,
                      const struct cube_table *across, unsigned int line)
{
    uint32_t shift[NPU_CUBE_MAX_WINDOWS];
    int32_t limit[NPU_CUBE_MAX_WINDOWS];
    unsigned int groups = whole_panels(along->count) / 8;
    int64_t low = along->low;
    bool round = view->round;

    /* With the sign bit flipped, one signed comparison checks both ends. */
    for (unsigned int w = 0; w < windows; w++) {
        shift[w] = (uint32_t)(view->windows[w].origin + across->coordinate[w][line]) + (1U << 31);
        limit[w] = (int32_t)(view->windows[w].extent + (1U << 31));
    }
    for (unsigned int group = 0; group < groups; group++) {
        sum8 value;

        fetch(&value, type, memory, low, &along->offset[8 * group], along->pattern[group]);
        for (unsigned int w = 0; w < windows; w++) {
            uint8x32 at = (uint8x32) * (const int8x32 *)&along->coordinate[w][8 * group] + shift[w];

            value = (sum8)((bits8)value & __builtin_convertvector((int8x32)at < limit[w], bits8));
        }
        if (round)
            round_to_hf32(&value);
        *(sum8 *)place(to, layout, group) = value;
    }
}

/* For any type, fragmented memory, and padding that lies outside the span. */
static void copy_line_slowly(sum *to, struct layout layout, const struct view *view,
                             const struct cube_table *along, const struct cube_table *across,
                             unsigned int line)
{
    int64_t base = view->base + across->offset[line];
    unsigned int size = npu_hw_type_size(view->operand.type);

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

INLINE void copy_line_of(sum *to, struct layout layout, const struct view *view, unsigned int type,
                         const uint8_t *memory, const struct cube_table *along,
                         const struct cube_table *across, unsigned int line)
{
    if (!view->operand.windows)
        copy_line(to, layout, view, type, 0, memory, along, across, line);
    else if (view->operand.windows == 1)
        copy_line(to, layout, view, type, 1, memory, along, across, line);
    else if (view->operand.windows == 2)
        copy_line(to, layout, view, type, 2, memory, along, across, line);
    else
        copy_line(to, layout, view, type, 3, memory, along, across, line);
}

/* Converts a line to sums, filling whole panels. */
static void load_line(sum *to, struct layout layout, const struct view *view,
                      const struct cube_table *along, const struct cube_table *across,
                      unsigned int line)
{
    const uint8_t *memory = line_memory(view, along, view->base + across->offset[line]);
    unsigned int type = view->operand.type;

    if (memory && type == SUM_TYPE)
        copy_line_of(to, layout, view, SUM_TYPE, memory, along, across, line);
    else if (memory && SUM_IS_F32 && type == NPU_HW_BF16)
        copy_line_of(to, layout, view, NPU_HW_BF16, memory, along, across, line);
    else if (memory && SUM_IS_F32 && type == NPU_HW_F16)
        copy_line_of(to, layout, view, NPU_HW_F16, memory, along, across, line);
    else if (memory && !SUM_IS_REAL && type == NPU_HW_I8)
        copy_line_of(to, layout, view, NPU_HW_I8, memory, along, across, line);
    else
        copy_line_slowly(to, layout, view, along, across, line);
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
    load_line(spare, LAYOUT_PLAIN, view, along, across, line);
    return spare;
}

/* Asks for a line that will be needed soon, unless its elements lie far apart. */
static inline void prefetch_line(const struct view *view, const struct cube_table *along,
                                 const struct cube_table *across, unsigned int line)
{
    int64_t size = npu_hw_type_size(view->operand.type);
    int64_t bytes = (along->high - along->low) * size;

    if (line >= across->count || !view->span->data || bytes > 4096)
        return;

    uintptr_t first =
        (uintptr_t)view->span->data + (view->base + across->offset[line] + along->low) * size;

    for (int64_t done = 0; done <= bytes; done += 64)
        __builtin_prefetch((const void *)(first + done));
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
    size_t size = npu_hw_type_size(view->operand.type);
    uint8_t *memory = line_memory(view, along, base);
    const uint8_t *from = (const uint8_t *)values;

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
