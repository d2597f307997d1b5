// SPDX-License-Identifier: MIT
/* Direct submission: the device reads the stream's ring itself, and waits on semaphores. */
#include "runtime/region.h"
#include "runtime/shared_event.h"
#include "runtime/submit.h"

/* The host's side of the protocol of NPU_WATCH_*. In a guest a doorbell is a trap. */
static void move_tail(npu_stream *stream, uint64_t tail)
{
    struct npu_queue_control *control = &stream->control->queue;

    __atomic_store_n(&control->tail, tail, __ATOMIC_SEQ_CST);

    uint32_t watch = __atomic_load_n(&control->watch, __ATOMIC_SEQ_CST);

    if (watch == NPU_WATCH_ON)
        return;
    if (watch == NPU_WATCH_OFF)
        __atomic_store_n(&control->watch, NPU_WATCH_ON, __ATOMIC_SEQ_CST);
    npu_settings.ops->queue_kick(stream->queue);
}

static npu_status commit(npu_stream *stream, size_t size)
{
    uint64_t tail = stream->tail;
    size_t offset = tail & (stream->ring_size - 1);

    /* What ran into the slack after the ring belongs at its start. */
    if (npu_unlikely(offset + size > stream->ring_size))
        memcpy(stream->ring, stream->ring + stream->ring_size, offset + size - stream->ring_size);
    atomic_store_explicit(&stream->tail, tail + size, memory_order_release);
    move_tail(stream, tail + size);
    return NPU_OK;
}

npu_status npu_ring_append_semaphore(npu_stream *stream, uint8_t type,
                                     struct npu_semaphore *semaphore, uint64_t value)
{
    const struct npu_packet_semaphore packet = {
        .header = NPU_HEADER(type, npu_packet_semaphore),
        .address = (uintptr_t)semaphore,
        .value = value,
        .mode = type == NPU_PACKET_WAIT ? NPU_WAIT_REACH : NPU_SIGNAL_MAX,
    };

    NPU_TRY(npu_region_bind(npu_region_find(semaphore), stream->device));
    return npu_ring_append(stream, &packet, sizeof(packet));
}

static npu_status wait_point(npu_stream *stream, struct npu_point point)
{
    return npu_ring_append_semaphore(stream, NPU_PACKET_WAIT, &point.stream->control->queue.head,
                                     point.position);
}

static npu_status wait_callback(npu_stream *stream)
{
    return npu_ring_append_semaphore(stream, NPU_PACKET_WAIT, &stream->control->callbacks_done,
                                     stream->callbacks);
}

const struct npu_submit_ops npu_direct_ops = {
    .waits_on_memory = true,
    .nests_calls = true,
    .commit = commit,
    .wait_point = wait_point,
    .wait_callback = wait_callback,
    .shared_events = &npu_direct_event_ops,
};
