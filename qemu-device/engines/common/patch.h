/* SPDX-License-Identifier: MIT */
/* Moving 2-d pieces of operands between spans, fragmented or not, and dense buffers. */
#ifndef NPU_ENGINES_PATCH_H
#define NPU_ENGINES_PATCH_H

#include "common/convert.h"
#include "common/extent.h"

/* lines times length elements, none of them outside the span. Offsets and strides are in bytes. */
struct npu_patch {
    uint64_t offset; /* of the first element */
    int64_t line_stride;
    int64_t stride; /* within a line */
    size_t lines;   /* at least 1, like length */
    size_t length;
    size_t element_size; /* 1, 2, 4 or 8 */
};

/* Whether the elements are consecutive, line after line. */
static inline bool npu_patch_is_dense(const struct npu_patch *patch)
{
    return (patch->length == 1 || patch->stride == (int64_t)patch->element_size) &&
           (patch->lines == 1 ||
            patch->line_stride == (int64_t)(patch->length * patch->element_size));
}

uint8_t *npu_patch_find(const struct npu_span *span, const struct npu_patch *patch);

/* The first element, if the whole patch lies in one run, or else NULL. */
static inline uint8_t *npu_patch_pointer(const struct npu_span *span, const struct npu_patch *patch)
{
    return span->data ? span->data + patch->offset : npu_patch_find(span, patch);
}

/* Copy between the patch and a buffer that holds its lines one after another. */
void npu_patch_read(const struct npu_span *span, const struct npu_patch *patch, void *buffer);
void npu_patch_write(const struct npu_span *span, const struct npu_patch *patch,
                     const void *buffer);

/* The same with a buffer of another type. staging has room for the patch in the span's type. */
void npu_patch_read_as(const struct npu_span *span, const struct npu_patch *patch,
                       unsigned int span_type, void *buffer, unsigned int buffer_type,
                       void *staging);
void npu_patch_write_as(const struct npu_span *span, const struct npu_patch *patch,
                        unsigned int span_type, const void *buffer, unsigned int buffer_type,
                        void *staging);

/* Plain memory with strides in bytes. */
struct npu_plane {
    uint8_t *data;
    int64_t line_stride;
    int64_t stride;
};

/* Copies lines times length aligned elements. Transposing and repeating have fast paths. */
void npu_plane_copy(struct npu_plane to, struct npu_plane from, size_t lines, size_t length,
                    size_t element_size);

/* From this size a destination will not stay in the cache, so it is not read into it first. */
#define NPU_STREAMING_BYTES (16ULL << 20)

/* Copies past the cache. The tile must end with _mm_sfence(). */
void npu_copy_streaming(uint8_t *to, const uint8_t *from, size_t size);

/* Stores count copies of an element. */
void npu_repeat(void *to, const void *element, size_t count, size_t element_size);

/* The same with an element of another type. */
static inline void npu_repeat_as(void *to, unsigned int to_type, const void *element,
                                 unsigned int element_type, size_t count)
{
    uint64_t value;

    npu_convert(&value, to_type, element, element_type, 1);
    npu_repeat(to, &value, count, npu_hw_type_size(to_type));
}

#endif
