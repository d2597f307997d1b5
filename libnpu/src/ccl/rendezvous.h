/* SPDX-License-Identifier: MIT */
/* The meeting place, where each rank hands in its card and gets everyone's. */
#ifndef NPU_CCL_RENDEZVOUS_H
#define NPU_CCL_RENDEZVOUS_H

#include <npu/ccl.h>
#include <pthread.h>

#include "socket.h"

/* Covers the root info, every message, and the memory that ranks share. */
#define CCL_PROTOCOL 1

/* A failure, in a form that can go to another thread or rank. */
struct ccl_error {
    int32_t status;
    char text[380];
};

/* What npu_ccl_root_info holds. */
struct ccl_root {
    char magic[4];
    uint32_t protocol;
    uint8_t secret[CCL_SECRET_SIZE];
    struct ccl_endpoint endpoint;
};

struct ccl_card {
    struct ccl_endpoint endpoint;
    int32_t pid;
};

struct ccl_join {
    struct ccl_root root;
    int rank;
    int rank_count;
    bool patient;           /* the meeting place may not be open yet */
    struct ccl_error error; /* why this rank cannot take part, for the others to hear */
    uint64_t timeout_ms;
};

/* Keeps this thread's last error, if status is one. Returns status. */
npu_status ccl_error_catch(struct ccl_error *error, npu_status status);
npu_status ccl_error_set(struct ccl_error *error, npu_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Makes it this thread's last error, and returns its status. */
npu_status ccl_error_raise(const struct ccl_error *error);

/* Starts a thread that takes no signals. */
npu_status ccl_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *data);

void ccl_root_init(struct ccl_root *root);
npu_status ccl_root_parse(const npu_ccl_root_info *info, struct ccl_root *out_root);
/* Serves one meeting from a thread of its own, and completes the root's endpoint. */
npu_status ccl_root_serve(struct ccl_root *root);

/* On success the gate is open, and is where this rank's card leads. */
npu_status ccl_rendezvous(const struct ccl_join *join, struct ccl_gate *out_gate,
                          struct ccl_card *out_cards);

#endif
