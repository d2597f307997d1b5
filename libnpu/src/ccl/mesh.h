/* SPDX-License-Identifier: MIT */
/* A connection between every two ranks, so that each sees any other die, whoever has left before.
 */
#ifndef NPU_CCL_MESH_H
#define NPU_CCL_MESH_H

#include "comm.h"

enum ccl_message_type {
    CCL_SETUP, /* within a host, with the control page and staging attached */
    CCL_READY, /* the sender has imported everyone's memory */
    CCL_FAILED,
    CCL_GOODBYE,
    CCL_SPLIT,
    CCL_SHRINK,
    CCL_OPEN_PIPE, /* the sender has data for the receiver's host, and is ready for grants */
    CCL_PING,
    CCL_PONG,
    CCL_PROBE, /* the checker's, with its path as the error's text */
};

struct ccl_message {
    uint32_t type;
    struct ccl_error error; /* CCL_FAILED's cause, or why the sender cannot join */
    union {
        struct { /* CCL_SPLIT and CCL_SHRINK */
            struct ccl_peer_info info;
            int32_t color;
            int32_t key;
            uint32_t attempt; /* how many shrinks the sender has tried */
            bool excluded[NPU_CCL_MAX_RANKS];
        };
        bool lost[NPU_CCL_MAX_RANKS];  /* CCL_FAILED */
        struct ccl_fabric_name fabric; /* CCL_SETUP */
        uint32_t traffic;              /* CCL_OPEN_PIPE */
        struct checker_probe probe;    /* CCL_PROBE */
    };
};

/* A peer's CCL_SPLIT or CCL_SHRINK, until this rank makes the same call. */
struct ccl_proposal {
    struct ccl_proposal *next;
    struct ccl_message message;
};

/* Fills in the peers' descriptors. */
npu_status ccl_mesh_connect(npu_ccl_comm *comm, struct ccl_plan *plan, uint64_t deadline);
/* Explains errno after an exchange with a rank that is joining has failed. */
npu_status ccl_mesh_error(int rank);

/*
 * To one rank, or to all that are still connected. Once there is a monitor, the caller holds the
 * lock. A broken connection is left for its reader to notice.
 */
void ccl_mesh_send(npu_ccl_comm *comm, int rank, const struct ccl_message *message, const int *fds);
void ccl_mesh_broadcast(npu_ccl_comm *comm, const struct ccl_message *message, const int *fds);

#endif
