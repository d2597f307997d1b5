// SPDX-License-Identifier: MIT
#include "group.h"

#include <stdlib.h>

struct group {
    unsigned int depth;
    struct ccl_error error;
    struct ccl_task *tasks;
    struct ccl_call *calls;
    size_t call_count;
    size_t capacity;
};

static _Thread_local struct group open_group;

npu_status ccl_group_note(npu_status status)
{
    if (npu_unlikely(status) && open_group.depth && !open_group.error.status)
        ccl_error_catch(&open_group.error, status);
    return status;
}

npu_status ccl_group_add_task(struct ccl_task *task)
{
    NPU_AUTO_FREE struct ccl_task *owned = task;

    if (!open_group.depth)
        return task->run(task);
    task->next = open_group.tasks;
    open_group.tasks = NPU_STEAL(owned);
    return NPU_OK;
}

/*
 * Devices take turns, each keeping its own order. One that ran ahead by a whole ring would block
 * this thread before it had queued what the peers need.
 */
static npu_status launch_collectives(const struct ccl_call *calls, size_t count)
{
    size_t next[NPU_MAX_DEVICES] = {0};

    for (bool busy = true; busy;) {
        busy = false;
        for (int device = 0; device < NPU_MAX_DEVICES; device++) {
            size_t i = next[device];

            while (i < count && (calls[i].kind == CCL_MESSAGE || calls[i].comm->device != device))
                i++;
            next[device] = i + 1;
            if (i < count) {
                NPU_TRY(ccl_collective_launch(&calls[i]));
                busy = true;
            }
        }
    }
    return NPU_OK;
}

static npu_status launch_calls(struct ccl_call *calls, size_t count)
{
    if (count == 1)
        return calls->kind == CCL_MESSAGE ? ccl_message_launch(calls)
                                          : ccl_collective_launch(calls);
    NPU_TRY(ccl_messages_start(calls, count));
    NPU_TRY(launch_collectives(calls, count));
    return ccl_messages_join(calls, count);
}

static npu_status run_calls(struct ccl_call *calls, size_t count)
{
    struct ccl_error error;

    NPU_TRY(ccl_messages_check(calls, count));
    npu_status status = launch_calls(calls, count);

    if (npu_likely(!status))
        return NPU_OK;
    /* The peers count on these calls, and some may have been queued. */
    ccl_error_catch(&error, status);
    for (size_t i = 0; i < count; i++) {
        ccl_comm_check_device(calls[i].comm);
        ccl_comm_fail(calls[i].comm, status == NPU_ERROR_INTERRUPTED ? NPU_ERROR_ABORTED : status,
                      "rank %d could not queue a call: %s", calls[i].comm->rank, error.text);
        ccl_comm_report(calls[i].comm);
    }
    return ccl_error_raise(&error);
}

npu_status ccl_group_add_call(struct ccl_call *call)
{
    struct group *group = &open_group;
    NPU_AUTO_FREE struct ccl_part *parts = call->parts;

    if (!group->depth)
        return run_calls(call, 1);
    NPU_TRY_ALLOC(
        npu_array_grow(&group->calls, &group->capacity, group->call_count, sizeof(*call)));
    group->calls[group->call_count++] = *call;
    parts = NULL; /* the group's now */
    return NPU_OK;
}

static void *task_run(void *data)
{
    struct ccl_task *task = data;

    npu_interrupt_on(&task->interrupted);
    ccl_error_catch(&task->error, task->run(task));
    return NULL;
}

/* Only this thread hears the program's interrupt, so it passes it on to all the tasks. */
static void join_task(struct group *group, struct ccl_task *task)
{
    for (;;) {
        struct timespec nap;

        /* glibc 2.28 can join on no other clock. */
        clock_gettime(CLOCK_REALTIME, &nap);
        nap = npu_timespec(nap.tv_sec * 1000 * NPU_MS + nap.tv_nsec + NPU_NAP_NS);
        if (!pthread_timedjoin_np(task->thread, NULL, &nap))
            return;
        if (!task->interrupted && npu_check_interrupt())
            for (struct ccl_task *each = group->tasks; each; each = each->next)
                each->interrupted = true;
    }
}

static void run_tasks(struct group *group)
{
    for (struct ccl_task *task = group->tasks; task; task = task->next)
        task->started = !ccl_error_catch(
            &task->error, npu_thread_start("npu-ccl-join", task_run, task, &task->thread));
    for (struct ccl_task *task = group->tasks; task; task = task->next) {
        if (task->started)
            join_task(group, task);
        /* A rank's own error says more than its echo from the others. */
        if (task->error.status && (!group->error.status || group->error.status == NPU_ERROR_REMOTE))
            group->error = task->error;
    }
    if (group->error.status && group->tasks->interrupted)
        group->error.status = NPU_ERROR_INTERRUPTED;
}

npu_status npu_ccl_group_start(void)
{
    open_group.depth++;
    return NPU_OK;
}

npu_status npu_ccl_group_end(void)
{
    if (!open_group.depth)
        return npu_fail(NPU_ERROR_INVALID_STATE, "this thread has no open group");
    if (--open_group.depth)
        return NPU_OK;

    struct group group = open_group;

    open_group = (struct group){0};
    if (!group.error.status)
        run_tasks(&group);
    if (!group.error.status && group.call_count)
        ccl_error_catch(&group.error, run_calls(group.calls, group.call_count));
    for (struct ccl_task *next, *task = group.tasks; task; task = next) {
        next = task->next;
        free(task);
    }
    for (size_t i = 0; i < group.call_count; i++)
        free(group.calls[i].parts);
    free(group.calls);
    return ccl_error_raise(&group.error);
}
