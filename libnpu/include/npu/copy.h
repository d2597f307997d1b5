/* SPDX-License-Identifier: MIT */
/*
 * Copies and fills. The pointers tell the direction: either may be memory of any device, pinned
 * memory or ordinary memory. The two sides must not overlap. A size of 0 succeeds.
 */
#ifndef NPU_COPY_H
#define NPU_COPY_H

#include <npu/base.h>

/*
 * Queues a copy. Device and pinned memory must stay valid until the stream has passed it.
 *
 * Ordinary memory is never touched after the call returns, even if it fails. So an ordinary source
 * may be freed at once, and a copy into ordinary memory waits for the stream. Neither can be
 * captured: that gives NPU_ERROR_INVALID_STATE.
 */
NPU_API npu_status npu_copy_async(npu_stream *stream, void *to, const void *from, size_t size);

/*
 * Waits for the devices that have used the pointers, then copies and waits for the copy. Only the
 * first wait can be interrupted, so neither side is touched after the call returns.
 */
NPU_API npu_status npu_copy(void *to, const void *from, size_t size);

/* Copies depth planes of height rows of width bytes. Pitches are in bytes. */
typedef struct npu_copy_shape {
    size_t struct_size;
    size_t width;
    size_t height;
    size_t depth;
    size_t to_row_pitch;
    size_t to_plane_pitch;
    size_t from_row_pitch;
    size_t from_plane_pitch;
} npu_copy_shape;
#define NPU_COPY_SHAPE_INIT NPU_STRUCT_INIT(npu_copy_shape)

/* As npu_copy_async(), for a box of bytes. The gaps between rows are left alone. */
NPU_API npu_status npu_copy_strided_async(npu_stream *stream, void *to, const void *from,
                                          const npu_copy_shape *shape);

/*
 * Queues count stores of the low width (1, 2, 4 or 8) bytes of pattern. The memory is device or
 * pinned memory, and must stay valid until the stream has passed the fill.
 */
NPU_API npu_status npu_fill_async(npu_stream *stream, void *to, uint64_t pattern, size_t width,
                                  size_t count);

#endif
