/* SPDX-License-Identifier: MIT */
/*
 * The memory that each packet reads and writes, for programs that move or check packets without
 * running them. A new address field in any npu_packet*.h belongs here too: the engines' tests
 * compare this description with what the engine touches, for every packet that they run.
 */
#ifndef NPU_PACKET_OPERANDS_H
#define NPU_PACKET_OPERANDS_H

#include <stdbool.h>

#include "npu_packet_attend.h"
#include "npu_packet_cube.h"
#include "npu_packet_dma.h"
#include "npu_packet_index.h"
#include "npu_packet_module.h"
#include "npu_packet_random.h"
#include "npu_packet_vector.h"

#define NPU_MAX_OPERANDS     (NPU_MODULE_MAX_BUFFERS + NPU_MODULE_SPANS)
#define NPU_OPERAND_MAX_DIMS (NPU_CUBE_MAX_AXES + NPU_CUBE_MAX_WINDOWS)

#define NPU_OPERAND_READ    (1U << 0)
#define NPU_OPERAND_WRITTEN (1U << 1)
#define NPU_OPERAND_PARTLY  (1U << 2) /* indices, windows or the data decide which elements */

/* A strided array. With no dimensions it is one element. */
struct npu_operand {
    const uint64_t *address; /* the packet's field, which names the element at coordinates 0 */
    unsigned int type;       /* enum npu_hw_type */
    unsigned int access;     /* NPU_OPERAND_* */
    unsigned int ndim;
    uint64_t shape[NPU_OPERAND_MAX_DIMS];
    int64_t strides[NPU_OPERAND_MAX_DIMS]; /* in elements */
};

struct npu_operands {
    unsigned int count;
    struct npu_operand list[NPU_MAX_OPERANDS];
};

static inline struct npu_operand *npu_operand_add(struct npu_operands *all, const uint64_t *address,
                                                  unsigned int type, unsigned int access)
{
    struct npu_operand *operand = &all->list[all->count++];

    operand->address = address;
    operand->type = type;
    operand->access = access;
    operand->ndim = 0;
    return operand;
}

static inline void npu_operand_add_dim(struct npu_operand *operand, uint64_t size, int64_t stride)
{
    operand->shape[operand->ndim] = size;
    operand->strides[operand->ndim++] = stride;
}

static inline void npu_operand_add_bytes(struct npu_operands *all, const uint64_t *address,
                                         uint64_t size, unsigned int access)
{
    npu_operand_add_dim(npu_operand_add(all, address, NPU_HW_U8, access), size, 1);
}

static inline void npu_dma_copy_operands(const struct npu_packet_dma_copy *packet,
                                         struct npu_operands *all)
{
    npu_operand_add_bytes(all, &packet->to, packet->size, NPU_OPERAND_WRITTEN);
    npu_operand_add_bytes(all, &packet->from, packet->size, NPU_OPERAND_READ);
}

static inline void npu_dma_fill_operands(const struct npu_packet_dma_fill *packet,
                                         struct npu_operands *all)
{
    npu_operand_add_bytes(all, &packet->to, packet->size, NPU_OPERAND_WRITTEN);
}

static inline void npu_dma_strided_operands(const struct npu_packet_dma_strided *packet,
                                            struct npu_operands *all)
{
    struct npu_operand *to =
        npu_operand_add(all, &packet->to, packet->to_type, NPU_OPERAND_WRITTEN);

    for (unsigned int d = 0; d < packet->ndim; d++)
        npu_operand_add_dim(to, packet->dims[d].size, packet->dims[d].to_stride);
    if (packet->flags & NPU_DMA_IMMEDIATE)
        return;

    struct npu_operand *from =
        npu_operand_add(all, &packet->from, packet->from_type, NPU_OPERAND_READ);

    for (unsigned int d = 0; d < packet->ndim; d++)
        npu_operand_add_dim(from, packet->dims[d].size, packet->dims[d].from_stride);
}

static inline void npu_dma_window_operands(const struct npu_packet_dma_window *packet,
                                           struct npu_operands *all)
{
    struct npu_operand *to = npu_operand_add(all, &packet->to, packet->type, NPU_OPERAND_WRITTEN);
    struct npu_operand *from =
        npu_operand_add(all, &packet->from, packet->type, NPU_OPERAND_READ | NPU_OPERAND_PARTLY);

    for (unsigned int d = 0; d < packet->ndim; d++)
        npu_operand_add_dim(to, packet->dims[d].size, packet->dims[d].stride);
    for (unsigned int a = 0; a < packet->axis_count; a++)
        npu_operand_add_dim(from, packet->axes[a].size, packet->axes[a].stride);
}

static inline void npu_cube_operands(const struct npu_packet_cube *packet, struct npu_operands *all)
{
    for (int slot = 0; slot < NPU_CUBE_SLOTS; slot++) {
        if (slot == NPU_CUBE_ADDEND && !(packet->flags & NPU_CUBE_HAS_ADDEND))
            continue;

        struct npu_operand *operand =
            npu_operand_add(all, &packet->address[slot], packet->type[slot],
                            slot == NPU_CUBE_OUT ? NPU_OPERAND_WRITTEN : NPU_OPERAND_READ);

        for (unsigned int i = 0; i < packet->axis_count; i++)
            if (slot <= NPU_CUBE_B || packet->axes[i].role != NPU_CUBE_DEPTH)
                npu_operand_add_dim(operand, packet->axes[i].size, packet->axes[i].stride[slot]);
        for (unsigned int w = 0; slot == NPU_CUBE_B && w < packet->window_count; w++) {
            npu_operand_add_dim(operand, packet->windows[w].extent, packet->windows[w].stride);
            operand->access |= NPU_OPERAND_PARTLY;
        }
    }
}

static inline void npu_quantized_operands(const struct npu_packet_cube *packet,
                                          struct npu_operands *all)
{
    const struct npu_cube_weight *weight = npu_cube_weight_of(packet);
    const struct npu_cube_term *terms[] = {&weight->scale, &weight->offset};
    uint64_t shape[2];

    npu_cube_operands(packet, all);
    npu_cube_values_shape(packet, all->list[NPU_CUBE_B].shape);
    npu_cube_term_shape(packet, shape);
    for (int i = 0; i < (weight->offset.address ? 2 : 1); i++) {
        struct npu_operand *term =
            npu_operand_add(all, &terms[i]->address, terms[i]->type, NPU_OPERAND_READ);

        for (int d = 0; d < 2; d++)
            npu_operand_add_dim(term, shape[d], terms[i]->stride[d]);
    }
}

static inline void npu_attend_operands(const struct npu_packet_attend *packet,
                                       struct npu_operands *all)
{
    for (int slot = 0; slot < NPU_ATTEND_SLOTS; slot++) {
        const struct npu_attend_operand *from = &packet->operands[slot];
        uint64_t shape[NPU_ATTEND_DIMS];

        if (!npu_attend_has(packet, slot))
            continue;

        struct npu_operand *operand =
            npu_operand_add(all, &from->address, from->type,
                            slot >= NPU_ATTEND_OUT ? NPU_OPERAND_WRITTEN : NPU_OPERAND_READ);

        if ((slot == NPU_ATTEND_KEY || slot == NPU_ATTEND_VALUE) &&
            (packet->header.type == NPU_PACKET_ATTEND
                 ? npu_attend_has(packet, NPU_ATTEND_MASK)
                 : (uint64_t)packet->queries + packet->diagonal < packet->keys))
            operand->access |= NPU_OPERAND_PARTLY;
        npu_attend_shape(packet, slot, shape);
        for (int d = 0; d < NPU_ATTEND_DIMS; d++)
            npu_operand_add_dim(operand, shape[d], from->stride[d]);
    }
}

static inline void npu_vector_operands(const struct npu_packet_vector *packet,
                                       struct npu_operands *all)
{
    const uint64_t *shape = (const uint64_t *)(packet + 1), *next = shape + packet->ndim;

    for (unsigned int i = 0; i < packet->operand_count; i++) {
        const struct npu_vector_operand *from = (const struct npu_vector_operand *)next;
        const int64_t *strides = (const int64_t *)(from + 1);
        unsigned int skipped = packet->row_dims;

        next = (const uint64_t *)strides + packet->ndim;
        if (from->role == NPU_VECTOR_INDEX || from->role == NPU_VECTOR_IMMEDIATE)
            continue;

        struct npu_operand *operand = npu_operand_add(
            all, &from->address, from->type,
            from->role == NPU_VECTOR_OUTPUT ? NPU_OPERAND_WRITTEN : NPU_OPERAND_READ);

        if (from->role == NPU_VECTOR_TABLE) {
            npu_operand_add_dim(operand, (uint64_t)strides[0], 1);
            operand->access |= NPU_OPERAND_PARTLY;
            continue;
        }
        /* One that does not vary along the row has an element for each row, even an empty one. */
        for (unsigned int d = 0; d < packet->ndim; d++)
            if (packet->row_dims >> d & 1 && shape[d] != 1 && strides[d])
                skipped = 0;
        for (unsigned int d = 0; d < packet->ndim; d++)
            if (!(skipped >> d & 1))
                npu_operand_add_dim(operand, shape[d], strides[d]);
    }
}

static inline void npu_random_operands(const struct npu_packet_random *packet,
                                       struct npu_operands *all)
{
    struct npu_operand *out =
        npu_operand_add(all, &packet->address, packet->type, NPU_OPERAND_WRITTEN);

    for (unsigned int d = 0; d < packet->ndim; d++)
        npu_operand_add_dim(out, packet->shape[d], packet->strides[d]);
    if (packet->state)
        npu_operand_add_dim(npu_operand_add(all, &packet->state, NPU_HW_I64, NPU_OPERAND_READ), 2,
                            1);
}

static inline struct npu_operand *npu_index_add(struct npu_operands *all,
                                                const struct npu_index_operand *from,
                                                const struct npu_index_shape *shape,
                                                unsigned int access)
{
    struct npu_operand *operand = npu_operand_add(all, &from->address, from->type, access);

    for (unsigned int d = 0; d < shape->ndim; d++)
        npu_operand_add_dim(operand, shape->size[d], from->stride[d]);
    return operand;
}

static inline void npu_index_add_optional(struct npu_operands *all,
                                          const struct npu_index_operand *from,
                                          const struct npu_index_shape *shape, unsigned int access)
{
    if (from->address)
        npu_index_add(all, from, shape, access);
}

static inline void npu_indexed_operands(const struct npu_packet_indexed *packet,
                                        struct npu_operands *all)
{
    bool scatter = packet->header.type == NPU_PACKET_SCATTER;
    unsigned int access = !scatter ? NPU_OPERAND_READ
                          : packet->combine == NPU_COMBINE_SET
                              ? NPU_OPERAND_WRITTEN
                              : NPU_OPERAND_READ | NPU_OPERAND_WRITTEN;
    struct npu_operand *table =
        npu_index_add(all, &packet->table, &packet->shape, access | NPU_OPERAND_PARTLY);

    npu_index_add(all, &packet->dense, &packet->shape,
                  scatter ? NPU_OPERAND_READ : NPU_OPERAND_WRITTEN);
    for (unsigned int i = 0; i < packet->key_count; i++) {
        npu_operand_add_dim(table, packet->keys[i].extent, packet->keys[i].stride);
        npu_index_add(all, &packet->keys[i].indices, &packet->shape, NPU_OPERAND_READ);
    }
}

static inline void npu_scan_operands(const struct npu_packet_scan *packet, struct npu_operands *all)
{
    npu_index_add(all, &packet->in, &packet->shape, NPU_OPERAND_READ);
    npu_index_add(all, &packet->out, &packet->shape, NPU_OPERAND_WRITTEN);
    npu_index_add_optional(all, &packet->positions, &packet->shape, NPU_OPERAND_WRITTEN);
}

static inline void npu_sort_operands(const struct npu_packet_sort *packet, struct npu_operands *all)
{
    struct npu_index_shape kept = packet->shape;
    uint64_t rows = 1, length = kept.size[kept.ndim - 1];

    for (unsigned int d = 0; d + 1 < kept.ndim; d++)
        rows *= kept.size[d];
    kept.size[kept.ndim - 1] = packet->keep;
    npu_index_add(all, &packet->in, &packet->shape, NPU_OPERAND_READ);
    npu_index_add_optional(all, &packet->out, &kept, NPU_OPERAND_WRITTEN);
    npu_index_add_optional(all, &packet->positions, &kept, NPU_OPERAND_WRITTEN);
    if (length > NPU_SORT_RUN)
        npu_operand_add_bytes(all, &packet->spare, npu_sort_spare_size(rows, length, packet->keep),
                              NPU_OPERAND_WRITTEN);
}

static inline void npu_search_operands(const struct npu_packet_search *packet,
                                       struct npu_operands *all)
{
    npu_index_add(all, &packet->values, &packet->shape, NPU_OPERAND_READ);
    npu_operand_add_dim(
        npu_index_add(all, &packet->table, &packet->shape, NPU_OPERAND_READ | NPU_OPERAND_PARTLY),
        packet->length, packet->stride);
    npu_index_add(all, &packet->out, &packet->shape, NPU_OPERAND_WRITTEN);
}

static inline void npu_compact_operands(const struct npu_packet_compact *packet,
                                        struct npu_operands *all)
{
    const struct npu_index_shape list = {{packet->capacity, packet->shape.ndim},
                                         .ndim = packet->in.address ? 1 : 2};
    const struct npu_index_shape single = {.ndim = 0};

    npu_index_add(all, &packet->mask, &packet->shape, NPU_OPERAND_READ);
    npu_index_add_optional(all, &packet->in, &packet->shape, NPU_OPERAND_READ | NPU_OPERAND_PARTLY);
    npu_index_add_optional(all, &packet->out, &list, NPU_OPERAND_WRITTEN | NPU_OPERAND_PARTLY);
    npu_index_add_optional(all, &packet->count, &single, NPU_OPERAND_WRITTEN);
}

static inline void npu_pooling_operands(const struct npu_packet_pool *packet,
                                        struct npu_operands *all)
{
    bool spread = packet->mode == NPU_POOL_SPREAD;

    npu_index_add(all, &packet->image, &packet->image_shape,
                  spread ? NPU_OPERAND_WRITTEN : NPU_OPERAND_READ | NPU_OPERAND_PARTLY);
    npu_index_add(all, &packet->pooled, &packet->pooled_shape,
                  spread ? NPU_OPERAND_READ : NPU_OPERAND_WRITTEN);
    npu_index_add_optional(all, &packet->positions, &packet->pooled_shape, NPU_OPERAND_WRITTEN);
}

/*
 * A kernel may reach all of an argument's allocation, so that is the operand: one dimension leads
 * up from the pointer, and one down. What it reaches through pointers that it loads is not
 * described.
 */
static inline void npu_module_operands(const struct npu_packet_module *packet,
                                       struct npu_operands *all)
{
    for (unsigned int i = 0; i < packet->buffer_count; i++) {
        const struct npu_module_buffer *buffer = &npu_module_buffers(packet)[i];
        struct npu_operand *operand = npu_operand_add(
            all, &buffer->address, NPU_HW_U8,
            NPU_OPERAND_PARTLY | (buffer->access & NPU_MODULE_READS ? NPU_OPERAND_READ : 0) |
                (buffer->access & NPU_MODULE_WRITES ? NPU_OPERAND_WRITTEN : 0));
        /* The element at coordinates 0 counts, even for a pointer to its allocation's end. */
        uint64_t above = buffer->above ? buffer->above : buffer->below != 0;

        npu_operand_add_dim(operand, buffer->access ? above : 0, 1);
        npu_operand_add_dim(operand, buffer->below + 1, -1);
    }
    npu_operand_add_bytes(all, &packet->image, packet->image_size, NPU_OPERAND_READ);
    npu_operand_add_bytes(all, &packet->report, NPU_MODULE_REPORT_SIZE,
                          NPU_OPERAND_WRITTEN | NPU_OPERAND_PARTLY);
    npu_operand_add_bytes(all, &packet->log, packet->log_size,
                          NPU_OPERAND_WRITTEN | NPU_OPERAND_PARTLY);
    npu_operand_add_bytes(all, &packet->shadow, packet->shadow_count * sizeof(uint32_t),
                          NPU_OPERAND_READ | NPU_OPERAND_WRITTEN | NPU_OPERAND_PARTLY);
}

/* The firmware's packets have one address at most, and no room for a second. */
_Static_assert(sizeof(struct npu_packet_call) == 24 && sizeof(struct npu_packet_word) == 32 &&
                   sizeof(struct npu_packet_semaphore) == 32 &&
                   sizeof(struct npu_packet_report) == 24 && sizeof(struct npu_packet_delay) == 16,
               "a packet has grown: describe its addresses below");

static inline bool npu_firmware_operands(const struct npu_packet_header *header,
                                         struct npu_operands *all)
{
    const struct npu_packet_call *call = (const void *)header;
    const struct npu_packet_word *word = (const void *)header;
    const struct npu_packet_semaphore *semaphore = (const void *)header;
    const struct npu_packet_report *report = (const void *)header;

    switch ((enum npu_packet_type)header->type) {
    case NPU_PACKET_NOP:
    case NPU_PACKET_DELAY:
        return true;
    case NPU_PACKET_CALL: /* the packets in the buffer have operands of their own */
        npu_operand_add_bytes(all, &call->address, call->size, NPU_OPERAND_READ);
        return true;
    case NPU_PACKET_SKIP:
    case NPU_PACKET_POLL:
        npu_operand_add_bytes(all, &word->address, word->width, NPU_OPERAND_READ);
        return true;
    case NPU_PACKET_WRITE:
        npu_operand_add_bytes(all, &word->address, word->width, NPU_OPERAND_WRITTEN);
        return true;
    case NPU_PACKET_SIGNAL:
    case NPU_PACKET_WAIT:
        npu_operand_add_bytes(all, &semaphore->address, sizeof(struct npu_semaphore),
                              NPU_OPERAND_READ | NPU_OPERAND_WRITTEN);
        return true;
    case NPU_PACKET_TIMESTAMP:
        npu_operand_add_bytes(all, &report->address, sizeof(uint64_t), NPU_OPERAND_WRITTEN);
        return true;
    case NPU_PACKET_STATUS:
        npu_operand_add_bytes(all, &report->address, sizeof(struct npu_context_status),
                              NPU_OPERAND_WRITTEN);
        return true;
    }
    /* With no default above, the compiler names any type that is missing. */
    return false;
}

/* Describes a packet, which must be valid. False if its type is unknown. */
static inline bool npu_packet_operands(const struct npu_packet_header *header,
                                       struct npu_operands *out_operands)
{
    const void *packet = header;

    out_operands->count = 0;
    switch (header->type) {
    case NPU_PACKET_DMA_COPY:
    case NPU_PACKET_DMA_STREAM:
        npu_dma_copy_operands(packet, out_operands);
        return true;
    case NPU_PACKET_DMA_FILL:
        npu_dma_fill_operands(packet, out_operands);
        return true;
    case NPU_PACKET_DMA_STRIDED:
        npu_dma_strided_operands(packet, out_operands);
        return true;
    case NPU_PACKET_DMA_WINDOW:
        npu_dma_window_operands(packet, out_operands);
        return true;
    case NPU_PACKET_CUBE:
        npu_cube_operands(packet, out_operands);
        return true;
    case NPU_PACKET_QUANTIZED:
        npu_quantized_operands(packet, out_operands);
        return true;
    case NPU_PACKET_ATTEND:
    case NPU_PACKET_ATTEND_MANY:
    case NPU_PACKET_ATTEND_BACKWARD:
        npu_attend_operands(packet, out_operands);
        return true;
    case NPU_PACKET_VECTOR:
    case NPU_PACKET_VECTOR_STREAM:
        npu_vector_operands(packet, out_operands);
        return true;
    case NPU_PACKET_RANDOM:
        npu_random_operands(packet, out_operands);
        return true;
    case NPU_PACKET_GATHER:
    case NPU_PACKET_SCATTER:
        npu_indexed_operands(packet, out_operands);
        return true;
    case NPU_PACKET_SCAN:
        npu_scan_operands(packet, out_operands);
        return true;
    case NPU_PACKET_SORT:
        npu_sort_operands(packet, out_operands);
        return true;
    case NPU_PACKET_SEARCH:
        npu_search_operands(packet, out_operands);
        return true;
    case NPU_PACKET_COMPACT:
        npu_compact_operands(packet, out_operands);
        return true;
    case NPU_PACKET_POOL:
        npu_pooling_operands(packet, out_operands);
        return true;
    case NPU_PACKET_MODULE:
        npu_module_operands(packet, out_operands);
        return true;
    default:
        return npu_firmware_operands(header, out_operands);
    }
}

#endif
