// SPDX-License-Identifier: MIT
/*
 * Getting a stream's packets to the device.
 *
 * The ring is followed by slack, so that a write is always contiguous. In direct mode the device
 * reads the ring itself, and what ran into the slack is copied round to its start. In fenced mode
 * each write is submitted where it lies, as a job that ends by moving the head.
 */
#include <fcntl.h>
#include <unistd.h>

#include "runtime/region.h"
#include "runtime/stream.h"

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
                                  stream->ring_size + NPU_RING_MAX_WRITE + NPU_RING_TRAILER,
                                  &stream->ring_region));
        stream->ring = stream->ring_region->base;
    }

    const struct npu_kmd_queue_setup setup = {stream->priority, &stream->control->queue,
                                              stream->ring, stream->ring_size};

    NPU_GUARD(&stream->worker.lock);
    return npu_settings.ops->queue_create(device->kmd, &setup, &stream->queue);
}

void npu_ring_drop_queue(npu_stream *stream)
{
    NPU_GUARD(&stream->worker.lock);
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

npu_status npu_ring_make_room(npu_stream *stream, size_t size)
{
    if (!stream->queue)
        NPU_TRY(npu_device_explain(stream->device, take_queue(stream)));

    uint64_t end = stream->tail + size;

    if (end > npu_stream_head(stream) + stream->ring_size) {
        /* Half the ring, so as not to wake for each packet; but the stream may block before that.
         */
        struct npu_point ample = {stream, stream->tail - stream->ring_size / 2};
        struct npu_point enough = {stream, end - stream->ring_size};

        npu_point_wait(ample, npu_deadline(20 * NPU_MS));
        NPU_TRY(npu_point_wait(enough, NPU_FOREVER));
    }
    stream->limit = npu_stream_head(stream) + stream->ring_size;
    return NPU_OK;
}

static npu_status commit_fenced(npu_stream *stream, uint8_t *packets, size_t size)
{
    uint64_t end = stream->tail + size + NPU_RING_TRAILER;
    const struct npu_packet_semaphore trailer = {
        .header = NPU_HEADER(NPU_PACKET_SIGNAL, npu_packet_semaphore),
        .address = (uintptr_t)&stream->control->queue.head,
        .value = end,
        .mode = NPU_SIGNAL_SET,
    };

    memcpy(packets + size, &trailer, sizeof(trailer));
    size += sizeof(trailer);
    if (stream->worker.pending) {
        NPU_TRY(npu_worker_add(stream, &(struct npu_task){.kind = NPU_TASK_SUBMIT,
                                                          .point = {stream, end},
                                                          .packets = packets,
                                                          .size = size}));
    } else {
        NPU_TRY(npu_device_explain(
            stream->device, npu_settings.ops->queue_submit(stream->queue, packets, size, end)));
        stream->submitted = end;
    }
    stream->tail = end;
    return NPU_OK;
}

npu_status npu_ring_commit(npu_stream *stream, size_t size)
{
    uint64_t tail = stream->tail;
    size_t offset = tail & (stream->ring_size - 1);

    if (stream->device->fenced)
        return commit_fenced(stream, stream->ring + offset, size);

    if (npu_unlikely(offset + size > stream->ring_size))
        memcpy(stream->ring, stream->ring + stream->ring_size, offset + size - stream->ring_size);
    atomic_store_explicit(&stream->tail, tail + size, memory_order_release);
    __atomic_store_n(&stream->control->queue.tail, tail + size, __ATOMIC_RELEASE);
    npu_settings.ops->queue_kick(stream->queue);
    return NPU_OK;
}

npu_status npu_ring_append(npu_stream *stream, const void *packets, size_t size)
{
    uint8_t *space;

    NPU_TRY(npu_ring_reserve(stream, size, &space));
    memcpy(space, packets, size);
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

/* Queues a fenced wait, and then an empty job, so that the stream's end lies beyond the wait. */
static npu_status wait_fenced(npu_stream *stream, struct npu_task *task)
{
    uint8_t *space;

    NPU_TRY(npu_ring_reserve(stream, 0, &space));
    if (task->kind == NPU_TASK_WAIT_POINT) {
        NPU_TRY(npu_worker_add(stream, task));
    } else if (!stream->worker.pending) {
        NPU_TRY(npu_device_explain(stream->device,
                                   npu_settings.ops->queue_wait_fence(stream->queue, task->fence)));
    } else {
        task->fence = fcntl(task->fence, F_DUPFD_CLOEXEC, 0);
        if (task->fence < 0)
            return npu_fail_errno("cannot keep a fence");

        npu_status status = npu_worker_add(stream, task);

        if (status != NPU_OK) {
            close(task->fence);
            return status;
        }
    }
    return npu_ring_commit(stream, 0);
}

npu_status npu_ring_wait_fence(npu_stream *stream, int fence)
{
    return wait_fenced(stream, &(struct npu_task){.kind = NPU_TASK_WAIT_FENCE, .fence = fence});
}

static npu_status get_signalled_fence(struct npu_device *device, int *out_fence)
{
    int holder;

    NPU_TRY(npu_settings.ops->holder_create(device->kmd, &holder));

    npu_status status = npu_settings.ops->holder_get(device->kmd, holder, out_fence);

    close(holder);
    return status;
}

npu_status npu_point_get_fence(struct npu_device *device, struct npu_point point, int *out_fence)
{
    npu_stream *stream = point.stream;

    if (stream) {
        NPU_TRY(npu_worker_wait_submitted(point, device));
        NPU_GUARD(&stream->worker.lock);
        /* A queue that has lost work is destroyed only while the device's failure is set. */
        NPU_TRY(npu_device_health(stream->device));
        if (!npu_point_reached(point))
            return npu_settings.ops->queue_get_fence(stream->queue, point.position, out_fence);
    }
    return get_signalled_fence(device, out_fence);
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
    struct npu_device *device = stream->device;

    if (point.stream == stream || npu_point_reached(point))
        return npu_device_health(device);
    if (point.stream->device != device)
        NPU_TRY(note_foreign_wait(device, point));

    if (!device->fenced) {
        const struct npu_packet_semaphore wait = {
            .header = NPU_HEADER(NPU_PACKET_WAIT, npu_packet_semaphore),
            .address = (uintptr_t)&point.stream->control->queue.head,
            .value = point.position,
            .mode = NPU_WAIT_REACH,
        };

        NPU_TRY(npu_region_bind(npu_region_find(point.stream->control), device));
        return npu_ring_append(stream, &wait, sizeof(wait));
    }
    /* The kernel can wait only for a job that it has been given. */
    if (point.stream->submitted < point.position)
        return wait_fenced(stream, &(struct npu_task){.kind = NPU_TASK_WAIT_POINT, .point = point});

    int fence;

    NPU_TRY(npu_point_get_fence(device, point, &fence));

    npu_status status = npu_ring_wait_fence(stream, fence);

    close(fence);
    return status;
}
