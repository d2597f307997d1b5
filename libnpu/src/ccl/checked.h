/* SPDX-License-Identifier: MIT */
/* The collectives' side of the checker. Call these only for a communicator that has a member. */
#ifndef NPU_CCL_CHECKED_H
#define NPU_CCL_CHECKED_H

#include "algorithm.h"
#include "mesh.h"

/* Says which messages the builder's packets are. The caller frees the result after the launch. */
struct checker_link *ccl_checked_links(struct ccl_builder *builder, const struct ccl_flow *flows,
                                       size_t count);
/* npu_launch() for packets that are the list, or that call it. */
npu_status ccl_checked_launch(const struct ccl_packet_list *list, npu_ccl_comm *comm,
                              npu_stream *stream, const char *name, const void *packets,
                              size_t size);

/* For the monitor. A probe that closes a circle fails the communicator. */
void ccl_send_probes(npu_ccl_comm *comm);
void ccl_receive_probe(npu_ccl_comm *comm, int rank, const struct ccl_message *message);

#endif
