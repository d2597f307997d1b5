/* SPDX-License-Identifier: MIT */
/*
 * The workers that run tiles, shared by all devices in the process. A pool of N threads has N - 1
 * workers: the last place is for a device's own core, which helps whenever its firmware is idle.
 * So a command starts and often ends without waiting for any thread to wake.
 */
#ifndef NPU_THREAD_POOL_H
#define NPU_THREAD_POOL_H

#include <sys/queue.h>

#include "engine.h"

#define NPU_THREAD_POOL_MAX_THREADS 256

/* A job's progress through its tiles and phases. */
struct npu_task {
    const struct npu_engine *engine;
    struct npu_job *job;
    /* Called, with the pool locked, when it stops running or has new tiles to help with. */
    void (*notify)(struct npu_task *task, bool stopped);

    /* The rest is the pool's. */
    TAILQ_ENTRY(npu_task) link;
    uint64_t next_tile;
    uint64_t tiles;
    unsigned int executing;
    bool started;
    bool finished;
    atomic_bool has_work;
};

struct npu_task_status {
    unsigned int executing; /* tiles */
    bool started;           /* and not stopped since */
    bool finished;          /* or faulted */
};

/* Takes a reference. Returns the number of threads, which the first caller chose, or -errno. */
int npu_thread_pool_get(unsigned int threads);
void npu_thread_pool_put(void);

/* Readies a task whose engine, job and notify are set, after the engine's prepare(). */
void npu_task_init(struct npu_task *task);
void npu_task_start(struct npu_task *task);
/* No more tiles start until npu_task_start(). With wait, none is executing on return either. */
void npu_task_stop(struct npu_task *task, bool wait);
struct npu_task_status npu_task_status(struct npu_task *task);
/* Runs one of the task's tiles on this thread. Returns false if none was free. */
bool npu_task_help(struct npu_task *task, void *scratch);

#endif
