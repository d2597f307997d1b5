/* SPDX-License-Identifier: MIT */
/* The rendezvous: each rank tells the root how it can be reached, and learns that of all others. */
#ifndef NPU_CCL_RENDEZVOUS_H
#define NPU_CCL_RENDEZVOUS_H

#include "connection.h"
#include "error.h"

/* Covers the root info, every message, and the memory that ranks share. */
#define CCL_PROTOCOL 2

#define CCL_MIN_SECRET_SIZE 16 /* of one that a user chooses */

/* What npu_ccl_root_info holds. */
struct ccl_root {
    char magic[4];
    uint32_t protocol;
    struct ccl_digest secret;
    struct ccl_endpoint endpoint;
};

struct ccl_peer_info {
    struct ccl_endpoint endpoint;
    int32_t pid;
};

struct ccl_join {
    struct ccl_root root;
    int rank;
    int rank_count;
    bool from_table;        /* rank 0 opens the root, perhaps after the others have come */
    const char *hint;       /* why ranks may fail to find each other; added to a time-out */
    struct ccl_error error; /* why this rank cannot take part, for the others to hear */
    uint64_t timeout_ms;
};

void ccl_root_init(struct ccl_root *root);
npu_status ccl_root_parse(const npu_ccl_root_info *info, struct ccl_root *out_root);
/* Serves one rendezvous from a thread of its own, and completes the root's endpoint. */
npu_status ccl_root_serve(struct ccl_root *root);

/* On success the listener is open, and this rank's entry in out_peers leads to it. */
npu_status ccl_rendezvous(const struct ccl_join *join, struct ccl_listener *out_listener,
                          struct ccl_peer_info *out_peers);

#endif
