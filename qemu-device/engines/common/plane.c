/* SPDX-License-Identifier: MIT */
/* Strided copies in plain memory. They are bound by loads and stores, so SSE2 serves every host. */
#include <emmintrin.h>

#include "common/patch.h"

#define CACHE_LINE     64
#define PREFETCH_LINES 16

/* Each of these is instantiated for the four element sizes. */

NPU_INLINE void repeat(uint8_t *to, const void *element, size_t count, size_t size)
{
    uint64_t pattern = 0;
    size_t bytes = count * size;

    memcpy(&pattern, element, size);
    for (size_t width = size; width < 8; width *= 2)
        pattern |= pattern << 8 * width;
    if (bytes < 16) {
        for (size_t i = 0; i < bytes; i += size)
            memcpy(to + i, &pattern, size);
        return;
    }

    __m128i vector = _mm_set1_epi64x((int64_t)pattern);

#pragma GCC unroll 4
    for (size_t i = 0; i < bytes - 16; i += 16)
        _mm_storeu_si128((__m128i_u *)(to + i), vector);
    _mm_storeu_si128((__m128i_u *)(to + bytes - 16), vector);
}

NPU_INLINE void interleave(__m128i a, __m128i b, __m128i *out, size_t size)
{
    out[0] = size == 1   ? _mm_unpacklo_epi8(a, b)
             : size == 2 ? _mm_unpacklo_epi16(a, b)
             : size == 4 ? _mm_unpacklo_epi32(a, b)
                         : _mm_unpacklo_epi64(a, b);
    out[1] = size == 1   ? _mm_unpackhi_epi8(a, b)
             : size == 2 ? _mm_unpackhi_epi16(a, b)
             : size == 4 ? _mm_unpackhi_epi32(a, b)
                         : _mm_unpackhi_epi64(a, b);
}

/* Transposes a square whose side is one vector: log2(side) perfect shuffles of its rows. */
NPU_INLINE void transpose_square(uint8_t *to, int64_t to_stride, const uint8_t *from,
                                 int64_t from_stride, size_t size)
{
    const int side = (int)(16 / size);
    __m128i rows[2][16];
    int now = 0;

#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        rows[0][i] = _mm_loadu_si128((const __m128i_u *)(from + i * from_stride));
#pragma GCC unroll 4
    for (int width = 1; width < side; width *= 2, now ^= 1) {
#pragma GCC unroll 8
        for (int i = 0; i < side / 2; i++)
            interleave(rows[now][i], rows[now][i + side / 2], &rows[now ^ 1][i + i], size);
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; i++)
        _mm_storeu_si128((__m128i_u *)(to + i * to_stride), rows[now][i]);
}

/*
 * Both sides are at least a vector long; a last square overlaps the one before. The inner loop
 * follows the side whose lines are far apart, since those can all fall into one set of the cache.
 */
NPU_INLINE void transpose(struct npu_plane to, struct npu_plane from, int64_t lines, int64_t length,
                          size_t size)
{
    const int64_t side = (int64_t)(16 / size);
    bool follow_source = npu_magnitude(from.stride) > npu_magnitude(to.line_stride);
    int64_t outer = follow_source ? length : lines, inner = follow_source ? lines : length;
    int64_t to_outer = follow_source ? to.stride : to.line_stride;
    int64_t to_inner = follow_source ? to.line_stride : to.stride;
    int64_t from_outer = follow_source ? from.stride : from.line_stride;
    int64_t from_inner = follow_source ? from.line_stride : from.stride;

    for (int64_t next_i = 0; next_i < outer; next_i += side) {
        int64_t i = NPU_MIN(next_i, outer - side);

        /* The host's prefetcher does not follow short lines that lie pages apart. */
        for (int64_t ahead = i + PREFETCH_LINES;
             follow_source && ahead < NPU_MIN(i + PREFETCH_LINES + side, outer); ahead++) {
            for (int64_t byte = 0; byte < inner * from_inner; byte += CACHE_LINE)
                __builtin_prefetch(from.data + ahead * from_outer + byte);
        }
        for (int64_t next_j = 0; next_j < inner; next_j += side) {
            int64_t j = NPU_MIN(next_j, inner - side);

            transpose_square(to.data + i * to_outer + j * to_inner, to.line_stride,
                             from.data + i * from_outer + j * from_inner, from.stride, size);
        }
    }
}

/* For 16 to a few hundred bytes, where a call to memmove would dominate. */
NPU_INLINE void copy_short(uint8_t *to, const uint8_t *from, size_t bytes)
{
    for (size_t next = 0; next < bytes; next += 16) {
        size_t i = NPU_MIN(next, bytes - 16);

        _mm_storeu_si128((__m128i_u *)(to + i), _mm_loadu_si128((const __m128i_u *)(from + i)));
    }
}

NPU_INLINE void swap_axes(struct npu_plane *plane)
{
    *plane = (struct npu_plane){plane->data, plane->stride, plane->line_stride};
}

NPU_INLINE void copy(struct npu_plane to, struct npu_plane from, int64_t lines, int64_t length,
                     size_t size)
{
    const int64_t unit = (int64_t)size, side = 16 / unit;

    /* Make the lines long, and consecutive in the destination, where that can be had. */
    if (length < side ? lines > length
                      : to.stride != unit && to.line_stride == unit && lines >= side) {
        int64_t count = lines;

        lines = length;
        length = count;
        swap_axes(&to);
        swap_axes(&from);
    }
    if (to.line_stride == length * to.stride && from.line_stride == length * from.stride) {
        length *= lines;
        lines = 1;
    }
    if (to.stride == unit && from.line_stride == unit && from.stride && from.stride != unit &&
        lines >= side && length >= side) {
        transpose(to, from, lines, length, size);
        return;
    }

    for (int64_t i = 0; i < lines; i++) {
        const uint8_t *in = from.data + i * from.line_stride;
        uint8_t *out = to.data + i * to.line_stride;

        if (to.stride == unit && from.stride == unit && length >= side) {
            if (length <= 8 * side)
                copy_short(out, in, length * size);
            else
                memmove(out, in, length * size);
        } else if (to.stride == unit && from.stride == 0) {
            repeat(out, in, length, size);
        } else {
#pragma GCC unroll 4
            for (int64_t j = 0; j < length; j++)
                memmove(out + j * to.stride, in + j * from.stride, size);
        }
    }
}

void npu_plane_copy(struct npu_plane to, struct npu_plane from, size_t lines, size_t length,
                    size_t element_size)
{
    if (element_size == 4)
        copy(to, from, (int64_t)lines, (int64_t)length, 4);
    else if (element_size == 2)
        copy(to, from, (int64_t)lines, (int64_t)length, 2);
    else if (element_size == 8)
        copy(to, from, (int64_t)lines, (int64_t)length, 8);
    else
        copy(to, from, (int64_t)lines, (int64_t)length, 1);
}

void npu_repeat(void *to, const void *element, size_t count, size_t element_size)
{
    if (element_size == 4)
        repeat(to, element, count, 4);
    else if (element_size == 2)
        repeat(to, element, count, 2);
    else if (element_size == 8)
        repeat(to, element, count, 8);
    else
        repeat(to, element, count, 1);
}

void npu_copy_streaming(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t done = NPU_MIN(-(uintptr_t)to % CACHE_LINE, size);

    memmove(to, from, done);
    for (; done + CACHE_LINE <= size; done += CACHE_LINE) {
#pragma GCC unroll 4
        for (size_t i = 0; i < CACHE_LINE; i += 16)
            _mm_stream_si128((__m128i *)(to + done + i),
                             _mm_loadu_si128((const __m128i_u *)(from + done + i)));
    }
    memmove(to + done, from + done, size - done);
}
