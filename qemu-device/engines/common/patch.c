/* SPDX-License-Identifier: MIT */
#include "common/patch.h"

/* Below this length, converting a line at a time costs more than packing the lines first. */
#define LONG_LINE 64

uint8_t *npu_patch_find(const struct npu_span *span, const struct npu_patch *patch)
{
    int64_t down = patch->line_stride * (int64_t)(patch->lines - 1);
    int64_t across = patch->stride * (int64_t)(patch->length - 1);
    uint64_t below = -(NPU_MIN(down, 0) + NPU_MIN(across, 0));
    uint64_t above = NPU_MAX(down, 0) + NPU_MAX(across, 0), contiguous;
    uint8_t *lowest = npu_span_at(span, patch->offset - below, &contiguous);

    return contiguous >= below + above + patch->element_size ? lowest + below : NULL;
}

static void exchange(struct npu_plane memory, struct npu_plane buffer, size_t lines, size_t length,
                     size_t element_size, bool write)
{
    npu_plane_copy(write ? memory : buffer, write ? buffer : memory, lines, length, element_size);
}

/* Moves one line of a fragmented span, a run at a time. */
static void move_line(const struct npu_span *span, uint64_t offset, int64_t stride,
                      struct npu_plane buffer, size_t length, size_t element_size, bool write)
{
    while (length) {
        uint64_t contiguous;
        uint8_t *data = npu_span_at(span, offset, &contiguous);
        size_t count = length;

        /* Runs end at page boundaries, so the rest of this page is safe going backwards. */
        if (stride > 0)
            count = (contiguous - element_size) / stride + 1;
        else if (stride < 0)
            count = (span->address + offset) % NPU_PAGE_SIZE / npu_magnitude(stride) + 1;
        count = NPU_MIN(count, length);

        exchange((struct npu_plane){data, 0, stride}, buffer, 1, count, element_size, write);
        length -= count;
        if (length) {
            offset += count * stride;
            buffer.data += count * buffer.stride;
        }
    }
}

static void move(const struct npu_span *span, const struct npu_patch *patch, uint8_t *buffer,
                 bool write)
{
    int64_t size = (int64_t)patch->element_size, line = (int64_t)patch->length * size;
    uint8_t *data = npu_patch_pointer(span, patch);

    if (data) {
        exchange((struct npu_plane){data, patch->line_stride, patch->stride},
                 (struct npu_plane){buffer, line, size}, patch->lines, patch->length, size, write);
    } else if (patch->lines > 1 &&
               npu_magnitude(patch->line_stride) < npu_magnitude(patch->stride)) {
        for (size_t i = 0; i < patch->length; i++)
            move_line(span, patch->offset + i * patch->stride, patch->line_stride,
                      (struct npu_plane){buffer + i * size, 0, line}, patch->lines, size, write);
    } else {
        for (size_t i = 0; i < patch->lines; i++)
            move_line(span, patch->offset + i * patch->line_stride, patch->stride,
                      (struct npu_plane){buffer + i * line, 0, size}, patch->length, size, write);
    }
}

void npu_patch_read(const struct npu_span *span, const struct npu_patch *patch, void *buffer)
{
    move(span, patch, buffer, false);
}

void npu_patch_write(const struct npu_span *span, const struct npu_patch *patch, const void *buffer)
{
    move(span, patch, (uint8_t *)buffer, true);
}

/* Converts straight between memory and buffer if the patch is made of long stretches. */
static bool convert_in_place(const struct npu_span *span, const struct npu_patch *patch,
                             unsigned int span_type, uint8_t *buffer, unsigned int buffer_type,
                             bool write)
{
    size_t lines = patch->lines, length = patch->length;
    uint8_t *data = npu_patch_pointer(span, patch);

    if (!data)
        return false;
    if (npu_patch_is_dense(patch)) {
        length *= lines;
        lines = 1;
    } else if (patch->stride != (int64_t)patch->element_size || length < LONG_LINE) {
        return false;
    }

    for (size_t i = 0; i < lines; i++) {
        uint8_t *memory = data + (int64_t)i * patch->line_stride;
        uint8_t *line = buffer + i * length * npu_hw_type_size(buffer_type);

        if (write)
            npu_convert(memory, span_type, line, buffer_type, length);
        else
            npu_convert(line, buffer_type, memory, span_type, length);
    }
    return true;
}

void npu_patch_read_as(const struct npu_span *span, const struct npu_patch *patch,
                       unsigned int span_type, void *buffer, unsigned int buffer_type,
                       void *staging)
{
    if (span_type == buffer_type) {
        npu_patch_read(span, patch, buffer);
    } else if (!convert_in_place(span, patch, span_type, buffer, buffer_type, false)) {
        npu_patch_read(span, patch, staging);
        npu_convert(buffer, buffer_type, staging, span_type, patch->lines * patch->length);
    }
}

void npu_patch_write_as(const struct npu_span *span, const struct npu_patch *patch,
                        unsigned int span_type, const void *buffer, unsigned int buffer_type,
                        void *staging)
{
    if (span_type == buffer_type) {
        npu_patch_write(span, patch, buffer);
    } else if (!convert_in_place(span, patch, span_type, (uint8_t *)buffer, buffer_type, true)) {
        npu_convert(staging, span_type, buffer, buffer_type, patch->lines * patch->length);
        npu_patch_write(span, patch, staging);
    }
}
