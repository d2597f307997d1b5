/* SPDX-License-Identifier: MIT */
/* The far end of the pipes to other hosts: moves their slots, in pinned memory, over the fabric. */
#ifndef NPU_CCL_PROXY_H
#define NPU_CCL_PROXY_H

#include "comm.h"

/* Sets comm->proxy, also if it fails halfway. */
npu_status ccl_proxy_create(npu_ccl_comm *comm, struct ccl_fabric_name *out_name);
npu_status ccl_proxy_add_peer(struct ccl_proxy *proxy, int rank,
                              const struct ccl_fabric_name *name);
npu_status ccl_proxy_start(struct ccl_proxy *proxy);
/* Waits until what the device has sent has arrived, or never will. Can be interrupted. */
npu_status ccl_proxy_flush(struct ccl_proxy *proxy, uint64_t deadline);
/* Ends the threads and the endpoint, but keeps the memory. May be repeated. */
void ccl_proxy_stop(struct ccl_proxy *proxy);
void ccl_proxy_destroy(struct ccl_proxy *proxy);

/* Gives a pipe its tokens and slots. Called with pipes_lock held. */
npu_status ccl_proxy_attach(struct ccl_proxy *proxy, struct ccl_pipe *pipe, int rank,
                            enum ccl_traffic traffic, enum ccl_direction direction);
/* A rank on another host has data to send: makes the pipe from it, and starts to grant slots. */
npu_status ccl_proxy_open_pipe(struct ccl_proxy *proxy, int rank, enum ccl_traffic traffic);
/* Fails the communicator for a network error that nothing better has explained. */
void ccl_proxy_check(struct ccl_proxy *proxy);
uint64_t ccl_proxy_bytes(struct ccl_proxy *proxy, enum ccl_direction direction);

#endif
