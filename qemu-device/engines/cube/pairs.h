/* SPDX-License-Identifier: MIT */
/*
 * Factors in bfloat16, on a host with AVX-512 BF16. Part of kernel.h.
 *
 * Two neighbours along the depth are packed where one sum would be, the earlier in the upper half.
 * VDPBF16PS then gives the bits of two multiply-adds in turn, at up to twice their rate. But it
 * flushes subnormals and raises no flag, so packing notes the range of the magnitudes, and a block
 * that could show the difference has its pairs taken apart again.
 */

enum product {
    SINGLES,
    PAIRS,
    SPLIT_PAIRS,
};

#define HAS_PAIRS (SUM_IS_F32 && NPU_SIMD_BYTES == 64)

#if HAS_PAIRS

/*
 * A product's last bit is worth 2^-14 of its factors' powers of two, and every sum is a multiple of
 * the least such bit. At the other end, a block has fewer than 2^9 products.
 */
static enum product product_for(struct range a, struct range b)
{
    int low_a = (a.below + 1) >> 7, low_b = (b.below + 1) >> 7;
    int high_a = a.top >> 7, high_b = b.top >> 7;
    bool normal = low_a && low_b && high_a < 255 && high_b < 255;

    _Static_assert(CUBE_BLOCK_DEPTH < 512, "the bound on a block's sum holds");
    return normal && low_a + low_b - 2 * 127 - 14 >= -126 && high_a + high_b - 2 * 126 + 9 <= 127
               ? PAIRS
               : SPLIT_PAIRS;
}

INLINE wide muladd_pairs(wide a, wide b, wide c, enum product product)
{
    if (product == PAIRS) {
        /* The intrinsic would need a variant of its own. */
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
        return c;
    }
    c = muladd((wide)((__v16su)a & 0xffff0000), (wide)((__v16su)b & 0xffff0000), c);
    return muladd((wide)((__v16su)a << 16), (wide)((__v16su)b << 16), c);
}

/* A range, still in 32 parts. */
struct ranges {
    __m512i below, top;
};

INLINE __m512i load_noting(struct ranges *ranges, const uint16_t *line, size_t left, uint16_t fill)
{
    __m512i halves =
        left < 32 ? _mm512_mask_loadu_epi16(_mm512_set1_epi16((short)fill), (1U << left) - 1, line)
                  : _mm512_loadu_si512(line);
    __m512i magnitudes = halves & _mm512_set1_epi16(INT16_MAX);

    ranges->below =
        _mm512_min_epu16(ranges->below, _mm512_sub_epi16(magnitudes, _mm512_set1_epi16(1)));
    ranges->top = _mm512_max_epu16(ranges->top, magnitudes);
    return halves;
}

INLINE uint16_t least_of(__m512i parts)
{
    __m256i half =
        _mm256_min_epu16(_mm512_castsi512_si256(parts), _mm512_extracti64x4_epi64(parts, 1));

    return _mm_cvtsi128_si32(_mm_minpos_epu16(
        _mm_min_epu16(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1))));
}

/* A line's elements side by side: in the operand if they lie so, or in spare. */
INLINE const uint16_t *borrow_halves(uint16_t *spare, const struct view *view,
                                     const struct cube_table *along,
                                     const struct cube_table *across, unsigned int line)
{
    _Alignas(64) sum widened[NPU_CUBE_MAX_TILE];

    if (along->dense && is_inside(view, along, across, line)) {
        const uint8_t *memory = line_memory(view, along, view->base + across->offset[line]);

        if (view->lines_ahead)
            prefetch_line(view, along, across, line + view->lines_ahead);
        if (memory)
            return (const uint16_t *)memory;
    }
    load_lines(widened, PLAIN_LINES(0), view, along, across, line, 1);
    for (size_t i = 0; i < along->count; i += LANES) {
        _mm256_storeu_si256((__m256i *)&spare[i],
                            _mm512_cvtepi32_epi16((__m512i)(*(const __v16su *)&widened[i] >> 16)));
    }
    return spare;
}

INLINE void pair_along(sum *to, struct ranges *ranges, const uint16_t *line, size_t count,
                       uint16_t zero)
{
    for (size_t i = 0; i < count; i += 32)
        *(wide *)&to[i / 2] =
            (wide)_mm512_rol_epi32(load_noting(ranges, line + i, count - i, zero), 16);
}

/* Without a later line, the pairs end in zero. Spare lanes repeat the last pair, as tables do. */
INLINE void pair_across(sum *to, struct layout layout, struct ranges *ranges,
                        const uint16_t *earlier, const uint16_t *later, size_t count, uint16_t zero)
{
    for (size_t i = 0; i < count; i += 32) {
        __m512i high = load_noting(ranges, earlier + i, count - i, earlier[count - 1]);
        __m512i low = later ? load_noting(ranges, later + i, count - i, later[count - 1])
                            : _mm512_set1_epi16((short)zero);

        /* Unpacking works within each quarter, so first give each its part of both halves. */
        high = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), high);
        low = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 4, 1, 5, 2, 6, 3, 7), low);

        __m512 left = (__m512)_mm512_unpacklo_epi16(low, high);
        __m512 right = (__m512)_mm512_unpackhi_epi16(low, high);

        *(sum8 *)place(to, layout, i / 8) = _mm512_castps512_ps256(left);
        *(sum8 *)place(to, layout, i / 8 + 1) = _mm512_extractf32x8_ps(left, 1);
        *(sum8 *)place(to, layout, i / 8 + 2) = _mm512_castps512_ps256(right);
        *(sum8 *)place(to, layout, i / 8 + 3) = _mm512_extractf32x8_ps(right, 1);
    }
}

/* As load_lines(), with half as many steps along the depth. Widens the view's range. */
static void load_pairs(sum *to, struct layout layout, struct view *shared, unsigned int first,
                       unsigned int count, bool is_b)
{
    const struct view view = *shared;
    /* An odd depth ends in 0 times -0, which changes no sum, not even its sign. */
    uint16_t zero = is_b ? 0x8000 : 0;
    struct ranges ranges = {_mm512_set1_epi16((short)view.range.below),
                            _mm512_set1_epi16((short)view.range.top)};
    uint16_t spare[2][NPU_CUBE_MAX_TILE];

    for (unsigned int line = first, end = first + count; line < end; line++, to += layout.line) {
        if (view.operand.along_depth) {
            pair_along(to, &ranges, borrow_halves(spare[0], &view, view.other, view.own, line),
                       view.other->count, zero);
            continue;
        }

        const uint16_t *earlier = borrow_halves(spare[0], &view, view.own, view.other, line++);
        const uint16_t *later =
            line < end ? borrow_halves(spare[1], &view, view.own, view.other, line) : NULL;

        pair_across(to, layout, &ranges, earlier, later, view.own->count, zero);
    }
    shared->range = (struct range){least_of(ranges.below), ~least_of(~ranges.top)};
}

#else

/* Never reached. */
#define product_for(a, b)              SINGLES
#define muladd_pairs(a, b, c, product) (c)
#define load_pairs(...)                __builtin_unreachable()

#endif
