/* SPDX-License-Identifier: MIT */
/* The packets of one call, as they are built. The first error sticks, and the launch returns it. */
#ifndef NPU_CCL_PACKET_LIST_H
#define NPU_CCL_PACKET_LIST_H

#include "comm.h"

/* A list up to this size goes into the ring; a longer one is called from memory. */
#define CCL_INLINE_SIZE 3072

struct ccl_packet_list {
    uint8_t *data;
    size_t size;
    size_t capacity;
    size_t last_exit; /* the end of the last SKIP to the list's end; each holds the one before */
    uint64_t bytes;   /* moved, for traces */
    bool streaming;   /* the result is too large to stay in the cache, so it is written round it */
    npu_status status;
    /* For the checker: the messages that it holds, or NULL for a collective. */
    const struct checker_link *links;
    size_t link_count;
    uint64_t space[CCL_INLINE_SIZE / sizeof(uint64_t)];
};

struct ccl_reduction {
    npu_dtype dtype;
    npu_ccl_op op;
    int divisor; /* of the result; 1 for none */
    int input_count;
    const void *inputs[NPU_CCL_MAX_LOCAL_RANKS]; /* combined in this order */
    void *output;
    void *result; /* in the caller's buffer, if that is to get the values too */
};

void ccl_packets_init(struct ccl_packet_list *list);
/* Queues the list, after any earlier one of order, whose lock is held. Frees it in any case. */
npu_status ccl_packets_launch(struct ccl_packet_list *list, npu_ccl_comm *comm, npu_stream *stream,
                              struct ccl_order *order, const char *name);

/* These emit nothing where there is nothing to do. */
void ccl_emit_copy(struct ccl_packet_list *list, void *to, const void *from, size_t size);
/* A copy into the caller's result. */
void ccl_emit_result(struct ccl_packet_list *list, void *to, const void *from, size_t size);
/* Empties a cell into the caller's result, and fills it again. */
void ccl_emit_relay(struct ccl_packet_list *list, void *result, size_t result_size, void *cell,
                    const void *from, size_t size);
void ccl_emit_reduce(struct ccl_packet_list *list, const struct ccl_reduction *reduction,
                     size_t count);

void ccl_emit_write(struct ccl_packet_list *list, uint64_t *word, uint64_t value);
void ccl_emit_increment(struct ccl_packet_list *list, struct npu_semaphore *semaphore);
void ccl_emit_post(struct ccl_packet_list *list, struct ccl_token *token, uint64_t signature);
/*
 * Waits for the token and clears it. If it holds another signature, or another envelope where that
 * is not NULL, the call goes no further.
 */
void ccl_emit_expect(struct ccl_packet_list *list, struct ccl_token *token, uint64_t signature,
                     const uint64_t *envelope);
/*
 * The same in two packets, not three, for a peer that also takes our signature. A smaller signature
 * leaves this rank waiting, but then the peer finds a larger one, and reports it.
 */
void ccl_emit_take(struct ccl_packet_list *list, struct ccl_token *token, uint64_t signature);

#endif
