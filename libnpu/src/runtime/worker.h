/* SPDX-License-Identifier: MIT */
/* The thread that runs a stream's callbacks, and whatever else the host does in its order. */
#ifndef NPU_RUNTIME_WORKER_H
#define NPU_RUNTIME_WORKER_H

#include "runtime/stream.h"

struct npu_worker_task {
    STAILQ_ENTRY(npu_worker_task) link;
    /* A failure stops the device, since the call that queued the task has long returned. */
    npu_status (*run)(npu_stream *stream, const struct npu_worker_task *task);
    struct npu_point point; /* what to wait for; or, to submit, where the packets end */
    npu_host_fn function;
    void *user;
    bool is_programs; /* the function, or something that it calls */
    const void *packets;
    size_t size;
    int fence; /* the task's to close */
};

/* Queues a copy of the task. The caller holds the stream's lock. */
npu_status npu_worker_add(npu_stream *stream, const struct npu_worker_task *task);
/* Queues a call of the task's function, which later work waits for. The ring is locked. */
npu_status npu_worker_add_callback(npu_stream *stream, const struct npu_worker_task *task);
/* Waits until every task has finished. */
void npu_worker_drain(npu_stream *stream);
/* Fenced mode: until the kernel has the point's job, or its device or the waiter has failed. */
npu_status npu_worker_wait_submitted(struct npu_point point, struct npu_device *waiter);
/* The stream whose callback the calling thread is in, or NULL. */
npu_stream *npu_worker_stream(void);

#endif
