// SPDX-License-Identifier: MIT
#include "runtime/staging.h"

#include "runtime/region.h"

#define SMALL_SIZE (64U << 10)
#define ALIGNMENT  64
/* Past this much on a device, a stream waits for its own earlier uploads. */
#define BUDGET (64U << 20)

struct npu_staging_buffer {
    struct npu_staging_buffer *next;
    struct npu_region *region;
    size_t used; /* small uploads to one stream follow each other in one buffer */
    bool taken;
    struct npu_point last_use;
};

static struct store {
    pthread_mutex_t lock;
    struct npu_staging_buffer *buffers;
    size_t bytes;
} stores[NPU_MAX_DEVICES] = {[0 ... NPU_MAX_DEVICES - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};

static npu_status add_buffer(struct store *store, struct npu_device *device, size_t size)
{
    NPU_AUTO_FREE struct npu_staging_buffer *buffer = calloc(1, sizeof(*buffer));

    NPU_TRY_ALLOC(buffer);

    npu_status status =
        npu_region_create(device, NPU_KMD_HOST, NPU_REGION_INTERNAL,
                          size <= SMALL_SIZE ? SMALL_SIZE : NPU_STAGING_MAX_SIZE, &buffer->region);

    NPU_TRY(npu_device_explain(device, status));
    store->bytes += buffer->region->size;
    buffer->next = store->buffers;
    store->buffers = NPU_STEAL(buffer);
    return NPU_OK;
}

/* A buffer with room; or else NULL, and the earliest point of the stream's that would free one. */
static struct npu_staging_buffer *find_room(struct store *store, npu_stream *stream, size_t size,
                                            struct npu_point *out_earliest)
{
    *out_earliest = (struct npu_point){0};
    for (struct npu_staging_buffer *buffer = store->buffers; buffer; buffer = buffer->next) {
        if (buffer->taken || buffer->region->size < size)
            continue;
        if (npu_point_reached(buffer->last_use))
            buffer->used = 0;
        else if (buffer->last_use.stream != stream)
            continue;
        if (buffer->used + size <= buffer->region->size)
            return buffer;
        if (!out_earliest->stream || buffer->last_use.position < out_earliest->position)
            *out_earliest = buffer->last_use;
    }
    return NULL;
}

npu_status npu_staging_take(npu_stream *stream, size_t size, struct npu_staging *out_staging)
{
    struct store *store = &stores[stream->device->ordinal];
    struct npu_point earliest = {0};

    for (;;) {
        NPU_TRY(npu_point_wait(earliest, NPU_FOREVER));
        NPU_GUARD(&store->lock);
        struct npu_staging_buffer *buffer = find_room(store, stream, size, &earliest);

        if (!buffer && earliest.stream && store->bytes >= BUDGET)
            continue;
        if (!buffer) {
            NPU_TRY(add_buffer(store, stream->device, size));
            buffer = store->buffers;
        }
        *out_staging = (struct npu_staging){buffer, buffer->region->base + buffer->used};
        buffer->taken = true;
        buffer->used += npu_align_up(size, ALIGNMENT);
        return NPU_OK;
    }
}

void npu_staging_give(npu_stream *stream, const struct npu_staging *staging)
{
    NPU_GUARD(&stores[stream->device->ordinal].lock);
    staging->buffer->taken = false;
    staging->buffer->last_use = npu_stream_end(stream);
}
