// SPDX-License-Identifier: MIT
/* A stream's ring. It is followed by slack, so that a write is always contiguous. */
#include "runtime/region.h"
#include "runtime/submit.h"

/* A program with a thousand streams gives few of them much to do. */
#define LARGE_RINGS     32
#define LARGE_RING_SIZE (256 << 10)
#define SMALL_RING_SIZE (64 << 10)

static npu_status take_queue(npu_stream *stream)
{
    struct npu_device *device = stream->device;

    if (!stream->ring_region) {
        stream->ring_size = stream->slot < LARGE_RINGS ? LARGE_RING_SIZE : SMALL_RING_SIZE;
        NPU_TRY(npu_region_create(device, NPU_KMD_HOST, NPU_REGION_INTERNAL,
                                  stream->ring_size + NPU_LAUNCH_MAX_SIZE + NPU_RING_MARGIN,
                                  &stream->ring_region));
        stream->ring = stream->ring_region->base;
    }

    const struct npu_kmd_queue_setup setup = {stream->priority, &stream->control->queue,
                                              stream->ring, stream->ring_size};

    NPU_GUARD(&stream->queue_lock);
    return npu_settings.ops->queue_create(device->kmd, &setup, &stream->queue);
}

void npu_ring_drop_queue(npu_stream *stream)
{
    NPU_GUARD(&stream->queue_lock);
    if (stream->queue)
        npu_settings.ops->queue_destroy(stream->queue);
    stream->queue = NULL;
    stream->limit = 0;
}

void npu_ring_release(npu_stream *stream)
{
    if (!stream->ring_region)
        return;
    npu_ring_drop_queue(stream);
    npu_region_destroy(stream->ring_region);
    stream->ring_region = NULL;
}

/* NPU_NOT_READY if the ring is too full. */
static npu_status find_room(npu_stream *stream, size_t size)
{
    if (stream->capture)
        return NPU_OK;
    NPU_TRY(npu_device_health(stream->device));
    if (!stream->queue)
        NPU_TRY(npu_device_explain(stream->device, take_queue(stream)));
    if (stream->tail + size > stream->limit)
        stream->limit = npu_stream_head(stream) + stream->ring_size;
    return stream->tail + size <= stream->limit ? NPU_OK : NPU_NOT_READY;
}

npu_status npu_ring_make_room(npu_stream *stream, size_t size)
{
    for (npu_status status; (status = find_room(stream, size)) != NPU_OK;) {
        /* Half the ring, so as not to wake for each packet; but the stream may block earlier. */
        struct npu_point ample = {stream, stream->tail - stream->ring_size / 2};
        struct npu_point enough = {stream, stream->tail + size - stream->ring_size};

        pthread_mutex_unlock(&stream->lock);
        if (status != NPU_NOT_READY)
            return status;
        if (npu_point_wait(ample, npu_deadline(20 * NPU_MS)) == NPU_ERROR_INTERRUPTED)
            return NPU_ERROR_INTERRUPTED;
        NPU_TRY(npu_point_wait(enough, NPU_FOREVER));
        pthread_mutex_lock(&stream->lock);
    }
    return NPU_OK;
}

npu_status npu_ring_append(npu_stream *stream, const void *packets, size_t size)
{
    memcpy(npu_ring_space(stream), packets, size);
    return npu_ring_commit(stream, size);
}

npu_status npu_ring_perturb(npu_stream *stream)
{
    /* SplitMix64 */
    uint64_t bits = stream->random += 0x9e3779b97f4a7c15ULL;

    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    bits ^= bits >> 31;
    if (bits % 4)
        return NPU_OK;

    /* From 1 us to 2 ms: mostly short, and now and then long enough for any other stream to pass.
     */
    const struct npu_packet_delay delay = {NPU_HEADER(NPU_PACKET_DELAY, npu_packet_delay),
                                           1000ULL << (bits >> 8) % 12};

    return npu_ring_append(stream, &delay, sizeof(delay));
}

/* Lets the waiting device find out if the other one fails first. */
static npu_status note_foreign_wait(struct npu_device *waiter, struct npu_point point)
{
    _Atomic uint64_t *awaited = &point.stream->awaited[waiter->ordinal];
    uint64_t before = *awaited;

    NPU_TRY(npu_device_health(point.stream->device));
    waiter->awaits |= point.stream->device->bit;
    while (before < point.position &&
           !atomic_compare_exchange_weak(awaited, &before, point.position))
        ;
    return NPU_OK;
}

npu_status npu_ring_wait_point(npu_stream *stream, struct npu_point point)
{
    if (point.stream->device != stream->device)
        NPU_TRY(note_foreign_wait(stream->device, point));
    return npu_settings.submit->wait_point(stream, point);
}
