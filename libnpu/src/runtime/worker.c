// SPDX-License-Identifier: MIT
/*
 * A stream's worker thread, which exists only while there is something for it to do.
 *
 * In direct mode a callback's stream waits on the gate, a semaphore that the worker moves. The
 * kernel allows no such wait behind a fence, so in fenced mode whatever follows a callback queues
 * up here, and reaches the kernel only when its turn comes.
 */
#include <stdlib.h>
#include <unistd.h>

#include "runtime/stream.h"

static _Thread_local npu_stream *calling_back;

npu_stream *npu_worker_stream(void)
{
    return calling_back;
}

void npu_worker_init(struct npu_worker *worker)
{
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    pthread_mutex_init(&worker->lock, NULL);
}

static void call_back(npu_stream *stream, const struct npu_task *task)
{
    npu_status status = npu_point_wait(task->point, NPU_FOREVER);

    calling_back = stream;
    task->function(status, task->user);
    calling_back = NULL;
    if (status != NPU_OK)
        npu_device_fail(stream->device->ordinal, status, "the wait before a callback failed");
    else if (!stream->device->fenced && !stream->device->failure)
        npu_semaphore_signal(stream->device->ordinal, &stream->control->gate, NPU_SIGNAL_ADD, 1);
}

/* Waits for a change, for a second at most. False if that ran out. */
static bool linger(struct npu_worker *worker)
{
    struct timespec until;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec++;
    return pthread_cond_timedwait(&worker->changed, &worker->lock, &until) == 0;
}

npu_status npu_worker_wait_submitted(struct npu_point point, struct npu_device *waiter)
{
    npu_stream *stream = point.stream;

    NPU_GUARD(&stream->worker.lock);
    while (stream->submitted < point.position) {
        if (calling_back == stream)
            return npu_fail(NPU_ERROR_INVALID_STATE, "a callback may not wait for its own stream");
        NPU_TRY(npu_device_health(stream->device));
        NPU_TRY(npu_device_health(waiter));
        linger(&stream->worker);
    }
    return NPU_OK;
}

static npu_status wait_for_point(npu_stream *stream, struct npu_point point)
{
    int fence;

    NPU_TRY(npu_point_get_fence(stream->device, point, &fence));

    npu_status status = npu_settings.ops->queue_wait_fence(stream->queue, fence);

    close(fence);
    return status;
}

static npu_status release_held(npu_stream *stream, const struct npu_task *task)
{
    NPU_TRY(npu_device_health(stream->device));
    if (task->kind == NPU_TASK_WAIT_POINT)
        return wait_for_point(stream, task->point);
    if (task->kind == NPU_TASK_WAIT_FENCE)
        return npu_settings.ops->queue_wait_fence(stream->queue, task->fence);

    NPU_TRY(npu_settings.ops->queue_submit(stream->queue, task->packets, task->size,
                                           task->point.position));
    stream->submitted = task->point.position;
    return NPU_OK;
}

static void perform(npu_stream *stream, const struct npu_task *task)
{
    if (task->kind == NPU_TASK_CALLBACK) {
        call_back(stream, task);
        return;
    }

    npu_status status = npu_device_explain(stream->device, release_held(stream, task));

    /* The call that queued this has long returned. */
    if (status != NPU_OK && !stream->device->failure)
        npu_device_fail(stream->device->ordinal, status, npu_last_error());
    if (task->kind == NPU_TASK_WAIT_FENCE)
        close(task->fence);
}

static struct npu_task *next_task(struct npu_worker *worker)
{
    NPU_GUARD(&worker->lock);
    while (!worker->first && linger(worker))
        ;

    struct npu_task *task = worker->first;

    if (task)
        worker->first = task->next;
    else
        worker->running = false;
    return task;
}

static void *work(void *argument)
{
    npu_stream *stream = argument;
    struct npu_worker *worker = &stream->worker;

    for (struct npu_task *task; (task = next_task(worker));) {
        perform(stream, task);
        free(task);

        NPU_GUARD(&worker->lock);
        worker->pending--;
        pthread_cond_broadcast(&worker->changed);
    }
    return NULL;
}

npu_status npu_worker_add(npu_stream *stream, const struct npu_task *task)
{
    struct npu_worker *worker = &stream->worker;

    NPU_GUARD(&worker->lock);
    if (!worker->running)
        NPU_TRY(npu_thread_start("npu-callback", work, stream));
    worker->running = true;

    struct npu_task *copy = malloc(sizeof(*copy));

    if (!copy)
        return npu_fail_no_memory();
    *copy = *task;
    if (worker->first)
        worker->last->next = copy;
    else
        worker->first = copy;
    worker->last = copy;
    worker->pending++;
    pthread_cond_broadcast(&worker->changed);
    return NPU_OK;
}

void npu_worker_drain(struct npu_worker *worker)
{
    NPU_GUARD(&worker->lock);
    while (worker->pending)
        pthread_cond_wait(&worker->changed, &worker->lock);
}
