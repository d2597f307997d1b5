// SPDX-License-Identifier: MIT
/*
 * Fenced submission: each write to the ring goes to the kernel where it lies, as a job that ends by
 * moving the head.
 *
 * The kernel allows no fence to depend on a program. So whatever follows a callback queues up on
 * the stream's worker, and reaches the kernel only when its turn comes.
 */
#include <fcntl.h>

#include "runtime/shared_event.h"
#include "runtime/submit.h"
#include "runtime/worker.h"

static npu_status submit(npu_stream *stream, const struct npu_worker_task *task)
{
    NPU_TRY(npu_device_health(stream->device));
    NPU_TRY(npu_settings.ops->queue_submit(stream->queue, task->packets, task->size,
                                           task->point.position));
    stream->submitted = task->point.position;
    return NPU_OK;
}

/* Closes the task's fence. */
static npu_status submit_fence_wait(npu_stream *stream, const struct npu_worker_task *task)
{
    NPU_AUTO_CLOSE int fence = task->fence;

    NPU_TRY(npu_device_health(stream->device));
    return npu_settings.ops->queue_wait_fence(stream->queue, fence);
}

static npu_status submit_point_wait(npu_stream *stream, const struct npu_worker_task *task)
{
    struct npu_worker_task wait = {0};

    NPU_TRY(npu_point_get_fence(stream->device, task->point, &wait.fence));
    return submit_fence_wait(stream, &wait);
}

static npu_status run_in_turn(npu_stream *stream, const struct npu_worker_task *task)
{
    if (stream->tasks)
        return npu_worker_add(stream, task);
    return npu_device_explain(stream->device, task->run(stream, task));
}

static npu_status commit(npu_stream *stream, size_t size)
{
    uint8_t *packets = npu_ring_space(stream);
    struct npu_packet_semaphore trailer = {
        .header = NPU_HEADER(NPU_PACKET_SIGNAL, npu_packet_semaphore),
        .address = (uintptr_t)&stream->control->queue.head,
        .value = stream->tail + size + sizeof(trailer),
        .mode = NPU_SIGNAL_SET,
    };

    memcpy(packets + size, &trailer, sizeof(trailer));
    NPU_TRY(run_in_turn(stream, &(struct npu_worker_task){.run = submit,
                                                          .point = {stream, trailer.value},
                                                          .packets = packets,
                                                          .size = size + sizeof(trailer)}));
    stream->tail = trailer.value;
    return NPU_OK;
}

/* An empty job, so that the stream's end lies beyond the wait that has just been queued. */
static npu_status end_wait(npu_stream *stream)
{
    return commit(stream, 0);
}

npu_status npu_ring_wait_fence(npu_stream *stream, int fence)
{
    if (!stream->tasks) {
        NPU_TRY(npu_device_explain(stream->device,
                                   npu_settings.ops->queue_wait_fence(stream->queue, fence)));
        return end_wait(stream);
    }

    NPU_AUTO_CLOSE int copy = fcntl(fence, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return npu_fail_errno("cannot keep a fence");
    NPU_TRY(
        npu_worker_add(stream, &(struct npu_worker_task){.run = submit_fence_wait, .fence = copy}));
    copy = -1; /* the task's now */
    return end_wait(stream);
}

static npu_status wait_point(npu_stream *stream, struct npu_point point)
{
    const struct npu_worker_task task = {.run = submit_point_wait, .point = point};

    /* The kernel can wait only for a job that it has been given. */
    NPU_TRY(point.stream->submitted < point.position ? npu_worker_add(stream, &task)
                                                     : run_in_turn(stream, &task));
    return end_wait(stream);
}

npu_status npu_point_get_fence(struct npu_device *device, struct npu_point point, int *out_fence)
{
    npu_stream *stream = point.stream;
    NPU_AUTO_CLOSE int signalled = -1;

    if (stream) {
        NPU_TRY(npu_worker_wait_submitted(point, device));
        NPU_GUARD(&stream->queue_lock);
        /* A queue that has lost work is destroyed only while the device's failure is set. */
        NPU_TRY(npu_device_health(stream->device));
        if (!npu_point_reached(point))
            return npu_settings.ops->queue_get_fence(stream->queue, point.position, out_fence);
    }
    NPU_TRY(npu_settings.ops->syncobj_create(device->kmd, &signalled));
    return npu_settings.ops->syncobj_get(device->kmd, signalled, out_fence);
}

const struct npu_submit_ops npu_fenced_ops = {
    .has_sync_files = true,
    .commit = commit,
    .wait_point = wait_point,
    .wait_callback = end_wait,
    .shared_events = &npu_fenced_event_ops,
};
