// SPDX-License-Identifier: MIT
/* A stream's worker thread, which exists only while there is something for it to do. */
#include "runtime/worker.h"

#include <stdlib.h>

#include "runtime/checked.h"
#include "runtime/submit.h"

static _Thread_local npu_stream *calling_back;

npu_stream *npu_worker_stream(void)
{
    return calling_back;
}

static npu_status call_back(npu_stream *stream, const struct npu_worker_task *task)
{
    npu_status status = npu_point_wait(task->point, NPU_FOREVER);
    npu_status outcome =
        status == NPU_OK ? npu_point_outcome(task->point, NPU_TELL_OBSERVER) : status;

    if (checker_on && task->is_programs && status == NPU_OK) {
        npu_point_observe(task->point);
        checker_allow_traps();
    }
    calling_back = stream;
    task->function(outcome, task->user);
    calling_back = NULL;
    if (status != NPU_OK)
        return npu_fail(status, "the wait before a callback failed");
    if (!stream->device->failure)
        npu_semaphore_signal(stream->device->ordinal, &stream->control->callbacks_done,
                             NPU_SIGNAL_ADD, 1);
    return NPU_OK;
}

/* Waits for a change. False if the time ran out. */
static bool linger(struct npu_worker *worker, uint64_t nanoseconds)
{
    const struct timespec until = npu_wake_time(npu_deadline(nanoseconds));

    return pthread_cond_timedwait(&worker->changed, &worker->lock, &until) == 0;
}

npu_status npu_worker_wait_submitted(struct npu_point point, struct npu_device *waiter)
{
    npu_stream *stream = point.stream;

    while (stream->submitted < point.position) {
        if (calling_back == stream)
            return npu_fail(NPU_ERROR_INVALID_STATE, "a callback may not wait for its own stream");
        NPU_TRY(npu_device_health(stream->device));
        NPU_TRY(npu_device_health(waiter));
        NPU_TRY(npu_check_interrupt());

        NPU_GUARD(&stream->worker.lock);
        if (stream->submitted < point.position)
            linger(&stream->worker, NPU_NAP_NS);
    }
    return NPU_OK;
}

static struct npu_worker_task *next_task(struct npu_worker *worker)
{
    NPU_GUARD(&worker->lock);
    while (STAILQ_EMPTY(&worker->tasks) && linger(worker, 1000 * NPU_MS))
        ;

    struct npu_worker_task *task = STAILQ_FIRST(&worker->tasks);

    if (task)
        STAILQ_REMOVE_HEAD(&worker->tasks, link);
    else
        worker->running = false;
    return task;
}

static void *work(void *argument)
{
    npu_stream *stream = argument;
    struct npu_worker *worker = &stream->worker;

    for (struct npu_worker_task *task; (task = next_task(worker));) {
        npu_status status = npu_device_explain(stream->device, task->run(stream, task));

        if (status != NPU_OK && !stream->device->failure)
            npu_device_fail(stream->device->ordinal, status, npu_last_error());
        free(task);

        NPU_GUARD(&worker->lock);
        stream->tasks--;
        pthread_cond_broadcast(&worker->changed);
    }
    return NULL;
}

npu_status npu_worker_add(npu_stream *stream, const struct npu_worker_task *task)
{
    struct npu_worker *worker = &stream->worker;

    NPU_GUARD(&worker->lock);
    if (!worker->running)
        NPU_TRY(npu_thread_start("npu-callback", work, stream, NULL));
    worker->running = true;

    struct npu_worker_task *copy = malloc(sizeof(*copy));

    NPU_TRY_ALLOC(copy);
    *copy = *task;
    STAILQ_INSERT_TAIL(&worker->tasks, copy, link);
    stream->tasks++;
    pthread_cond_broadcast(&worker->changed);
    return NPU_OK;
}

npu_status npu_worker_add_callback(npu_stream *stream, const struct npu_worker_task *task)
{
    NPU_TRY(npu_worker_add(stream, &(struct npu_worker_task){.run = call_back,
                                                             .point = npu_stream_end(stream),
                                                             .function = task->function,
                                                             .user = task->user,
                                                             .is_programs = task->is_programs}));
    stream->callbacks++;

    /* The function is going to be called, so this call must not fail any more. */
    npu_status status = npu_settings.submit->wait_callback(stream);

    if (status != NPU_OK)
        npu_device_fail(stream->device->ordinal, status, npu_last_error());
    return NPU_OK;
}

void npu_worker_drain(npu_stream *stream)
{
    struct npu_worker *worker = &stream->worker;

    NPU_GUARD(&worker->lock);
    while (stream->tasks)
        pthread_cond_wait(&worker->changed, &worker->lock);
}
