/* SPDX-License-Identifier: MIT */
/* What the ways of making a communicator have in common. */
#ifndef NPU_CCL_CREATE_H
#define NPU_CCL_CREATE_H

#include "group.h"

struct ccl_creation {
    struct ccl_task task;
    npu_ccl_comm **out_comm;
    struct ccl_plan plan;
};

/* Checks the user's arguments, and allocates size zeroed bytes that begin with the creation. */
npu_status ccl_creation_new(size_t size, npu_status (*run)(struct ccl_task *),
                            const npu_ccl_config *config, uint64_t default_timeout_ms,
                            npu_ccl_comm **out_comm, struct ccl_creation **out_creation);

#endif
