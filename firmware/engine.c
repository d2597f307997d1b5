// SPDX-License-Identifier: MIT
/*
 * Shares the engines among large commands. Every command is preempted now and then, even one with
 * no rival: an engine that then fails to stop is hung, and that is the only watchdog needed.
 */
#include "firmware.h"

#define SLICE_NS      2000000   /* while another context waits */
#define LONE_SLICE_NS 100000000 /* otherwise */
#define DEADLINE_NS   100000000 /* from a preemption to the verdict */

static struct engine {
    struct queue *queue;
    uint64_t since; /* when it was started, or preempted */
    bool preempted;
} engines[NPU_ENGINE_COUNT];

static uint64_t next_decision(unsigned int id)
{
    static const uint64_t slices[] = {
        [RIVAL_NONE] = LONE_SLICE_NS,
        [RIVAL_EQUAL] = SLICE_NS,
        [RIVAL_ABOVE] = 0,
    };
    const struct engine *engine = &engines[id];

    return engine->since +
           (engine->preempted ? DEADLINE_NS : slices[runlist_rival(id, engine->queue)]);
}

/* Looks at a running queue's command. Returns false if it is running still. */
static bool collect(struct queue *queue)
{
    io_write(NPU_IO_QUEUE, queue->id);

    enum npu_job_state state = io_read(NPU_IO_JOB_STATE);

    if (state == NPU_JOB_RUNNING)
        return false;
    engines[queue->runlist].queue = NULL;
    queue->state = QUEUE_ASLEEP;
    if (state == NPU_JOB_PAUSED) {
        /* It goes first, so that a context has few commands half done, each holding workspace. */
        runlist_add(queue->runlist, queue, true);
    } else if (!fault_check(queue)) {
        io_write(NPU_IO_RETIRE, 0);
        frontend_notice(queue);
    }
    return true;
}

static void decide(unsigned int id, uint64_t now)
{
    struct engine *engine = &engines[id];
    struct queue *queue = engine->queue;

    io_write(NPU_IO_QUEUE, queue->id);
    engine->since = now;
    if (!engine->preempted) {
        engine->preempted = true;
        io_write(NPU_IO_JOB_PREEMPT, 0);
        return;
    }
    /* A tile that is executing will end, however starved the host is. */
    if (!io_read(NPU_IO_JOB_TILES) && !collect(queue))
        fault_raise(queue, NPU_FAULT_ENGINE_HANG, id);
}

static void start_next(unsigned int id, uint64_t now)
{
    struct queue *queue = runlist_take(id);

    if (!queue)
        return;
    engines[id] = (struct engine){.queue = queue, .since = now};
    queue->state = QUEUE_RUNNING;
    io_write(NPU_IO_QUEUE, queue->id);
    io_write(NPU_IO_JOB_START, 0);
}

/* Starts and preempts whatever is due, and sets the timer. Changes the selected queue. */
void engine_schedule(void)
{
    uint64_t now = io_read(NPU_IO_TIME);

    /* Decisions come first: a fault frees its context's other engines too. */
    for (unsigned int id = 0; id < NPU_ENGINE_COUNT; id++)
        if (engines[id].queue && now >= next_decision(id))
            decide(id, now);

    uint64_t timer = UINT64_MAX;

    for (unsigned int id = 0; id < NPU_ENGINE_COUNT; id++) {
        if (!engines[id].queue)
            start_next(id, now);
        if (engines[id].queue && next_decision(id) < timer)
            timer = next_decision(id);
    }
    io_write(NPU_IO_TIMER, timer);
}

/* The selected queue's command needs its engine. */
void engine_submit(struct queue *queue)
{
    runlist_add(io_read(NPU_IO_JOB_ENGINE), queue, false);
    engine_schedule();
}

void engine_notice(struct queue *queue)
{
    if (collect(queue))
        engine_schedule();
}

/* The queue's command has been aborted. The timer hands its engine on, once the caller is done. */
void engine_release(struct queue *queue)
{
    engines[queue->runlist].queue = NULL;
    io_write(NPU_IO_TIMER, 0);
}
