/* SPDX-License-Identifier: MIT */
/*
 * Tagged messages between hosts, over libfabric, which is loaded on first use. A fabric belongs to
 * one thread at a time.
 */
#ifndef NPU_CCL_FABRIC_H
#define NPU_CCL_FABRIC_H

#include "address.h"

struct ccl_fabric;

struct ccl_fabric_name {
    uint8_t bytes[128];
};

/* One message in flight; it must stay in place until ccl_fabric_reap() returns it. */
struct ccl_fabric_request {
    void *provider[8];
    size_t received;   /* SIZE_MAX if the message did not fit */
    const char *error; /* NULL on success */
};

/* Opens an endpoint on the interface that has this address. */
npu_status ccl_fabric_open(const union ccl_address *address, int rank_count,
                           struct ccl_fabric **out_fabric, struct ccl_fabric_name *out_name);
void ccl_fabric_close(struct ccl_fabric *fabric);
npu_status ccl_fabric_add_peer(struct ccl_fabric *fabric, int rank,
                               const struct ccl_fabric_name *name);

#define CCL_FABRIC_INJECT_SIZE 64

/*
 * These three may give NPU_NOT_READY: reap, then try again. A send completes once its data may be
 * reused or, if confirmed, once the peer's host has it. inject() copies a small message, and
 * nothing completes.
 */
npu_status ccl_fabric_send(struct ccl_fabric *fabric, int rank, uint64_t tag, const void *data,
                           size_t size, bool confirmed, struct ccl_fabric_request *request);
npu_status ccl_fabric_inject(struct ccl_fabric *fabric, int rank, uint64_t tag, const void *data,
                             size_t size);
npu_status ccl_fabric_receive(struct ccl_fabric *fabric, uint64_t tag, void *data, size_t size,
                              struct ccl_fabric_request *request);

/* Makes progress; returns a finished request, or NULL. */
struct ccl_fabric_request *ccl_fabric_reap(struct ccl_fabric *fabric);
/* Sleeps until there may be something to reap, fd is readable, or the time is up. */
void ccl_fabric_wait(struct ccl_fabric *fabric, int fd, int timeout_ms);

#endif
