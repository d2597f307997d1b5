/* SPDX-License-Identifier: MIT */
/* From a checked call to its packets. */
#ifndef NPU_CCL_ALGORITHM_H
#define NPU_CCL_ALGORITHM_H

#include "packet_list.h"

/* A piece of a buffer, in elements. */
struct ccl_part {
    size_t offset;
    size_t count;
};

/* A call whose arguments have been checked. */
struct ccl_call {
    enum ccl_kind kind;
    npu_stream *stream;
    npu_ccl_comm *comm;
    const uint8_t *send;
    uint8_t *receive;
    size_t count;
    npu_dtype dtype;
    npu_ccl_op op;
    int root;                     /* or a message's peer */
    enum ccl_direction direction; /* of a message */
    int tag;                      /* of a message */
    /* Owned. If they are unequal, each rank's part; in an all-to-all, those received follow. */
    struct ccl_part *parts;
};

struct ccl_builder {
    npu_ccl_comm *comm;
    uint64_t signature;
    npu_dtype dtype;
    npu_ccl_op op;
    size_t element;      /* in bytes */
    unsigned int parity; /* of the next barrier, and of the region that is staged before it */
    /* A bit for each rank on another host: the call's next chunk to or from it takes slot 1. */
    uint64_t odd_slots[CCL_DIRECTIONS][NPU_CCL_MAX_RANKS / 64];
    struct ccl_packet_list packets;
};

/* local.c: among the ranks of this host. Parts are by index on the host. All include a barrier. */
void ccl_local_barrier(struct ccl_builder *builder);
void ccl_local_graph_barrier(struct ccl_builder *builder, enum ccl_barrier_set set);
void ccl_local_all_reduce(struct ccl_builder *builder, const uint8_t *send, uint8_t *receive,
                          size_t count, int divisor);
/* mine is this rank's part alone, and all is the buffer that the parts lie in. */
void ccl_local_reduce_scatter(struct ccl_builder *builder, const uint8_t *all, uint8_t *mine,
                              const struct ccl_part *parts, int divisor);
void ccl_local_all_gather(struct ccl_builder *builder, const uint8_t *mine, uint8_t *all,
                          const struct ccl_part *parts);
/* Divides count elements among the first part_count parts, in whole cache lines. */
void ccl_divide(struct ccl_part *parts, int part_count, size_t count, size_t element);

/* exchange.c: through pipes, to any rank but this one. */
struct ccl_flow {
    int peer;
    enum ccl_direction direction;
    uint8_t *buffer;
    size_t size; /* in bytes */
    uint64_t signature;
    int tag;
    bool accumulate; /* what arrives is combined with the buffer, by the builder's operation */
    size_t chunks;   /* emitted so far */
};

void ccl_exchange(struct ccl_builder *builder, enum ccl_traffic traffic, struct ccl_flow *flows,
                  size_t count);

/* collective.c */
npu_status ccl_collective_launch(const struct ccl_call *call);
/* Adds a call to the history that a time-out prints. */
void ccl_record(npu_ccl_comm *comm, uint64_t signature, int peer, int tag);

/* message.c. The first launches a lone message; the second starts a group's, on streams of their
 * own. */
npu_status ccl_message_launch(const struct ccl_call *call);
npu_status ccl_messages_start(struct ccl_call *calls, size_t count);
/* Makes the calls' streams wait for the messages that were started. */
npu_status ccl_messages_join(const struct ccl_call *calls, size_t count);
/* Checks that each message of a rank to itself has its counterpart. */
npu_status ccl_messages_check(const struct ccl_call *calls, size_t count);

#endif
