/* SPDX-License-Identifier: MIT */
/* A connection between every two ranks, so that each sees any other die, whoever has left before.
 */
#ifndef NPU_CCL_MESH_H
#define NPU_CCL_MESH_H

#include "comm.h"

enum ccl_message_type {
    CCL_OFFER, /* within a host, with the control page and staging attached */
    CCL_READY, /* all offers have been taken up */
    CCL_FAILED,
    CCL_GOODBYE,
    CCL_SPLIT,
    CCL_SHRINK,
};

struct ccl_message {
    uint32_t type;
    struct ccl_error error; /* why the sender cannot join */
    struct ccl_failure failure;
    struct ccl_fabric_name fabric;
    int64_t color; /* in a shrink, a hash of the excluded ranks */
    int32_t key;
    struct ccl_card card;
    struct ccl_message *next; /* the receiver's own */
};

/*
 * Fills in the peers' descriptors. Until every rank has done so, each pair has a spare connection
 * as well, which the caller closes then.
 */
npu_status ccl_mesh_connect(npu_ccl_comm *comm, struct ccl_plan *plan, uint64_t deadline,
                            int *out_spares);
/* To every rank that is still connected. Called with the lock held, once there is a monitor. */
void ccl_mesh_broadcast(npu_ccl_comm *comm, const struct ccl_message *message, const int *fds);
/* For use until there is a monitor. */
npu_status ccl_mesh_receive(npu_ccl_comm *comm, int rank, struct ccl_message *out_message,
                            int *out_fds, uint64_t deadline);

#endif
