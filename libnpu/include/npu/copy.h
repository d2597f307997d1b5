/* SPDX-License-Identifier: MIT */
/*
 * Copies and fills. The pointers tell the direction: either may be memory of any device, pinned
 * memory or ordinary memory. The two sides must not overlap. A size of 0 succeeds.
 */
#ifndef NPU_COPY_H
#define NPU_COPY_H

#include <npu/base.h>

/*
 * Copies in stream order. An ordinary source has been read when the call returns, so it may be
 * freed at once. A copy into ordinary memory waits for the stream. Neither can be captured.
 */
NPU_API npu_status npu_copy_async(npu_stream *stream, void *to, const void *from, size_t size);

/* Waits for the devices that own the pointers, copies, and waits for the copy. */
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

/* As npu_copy_async(). The gaps between rows are left alone. */
NPU_API npu_status npu_copy_strided_async(npu_stream *stream, void *to, const void *from,
                                          const npu_copy_shape *shape);

/* Stores the low width (1, 2, 4 or 8) bytes of pattern count times, in device or pinned memory. */
NPU_API npu_status npu_fill_async(npu_stream *stream, void *to, uint64_t pattern, size_t width,
                                  size_t count);

#endif
