/* SPDX-License-Identifier: MIT */
/* Every call passes through here: it takes effect now, or at the end of the thread's group. */
#ifndef NPU_CCL_GROUP_H
#define NPU_CCL_GROUP_H

#include "algorithm.h"

/* Work that blocks on other ranks. It is the first member of a block from malloc(). */
struct ccl_task {
    npu_status (*run)(struct ccl_task *task);
    struct ccl_task *next;
    pthread_t thread;
    bool started;
    atomic_bool interrupted;
    struct ccl_error error;
};

/* These take over the task, and the call's parts. */
npu_status ccl_group_add_task(struct ccl_task *task);
npu_status ccl_group_add_call(struct ccl_call *call);
/* Spoils the open group, if there is one and status is an error. Returns status. */
npu_status ccl_group_note(npu_status status);

#endif
