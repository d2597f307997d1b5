/* SPDX-License-Identifier: MIT */
/*
 * Collectives. A communicator joins up to NPU_CCL_MAX_RANKS ranks, each with a device. Ranks may be
 * threads or processes, on one host or on several.
 *
 * A call queues work on a stream of the communicator's device and returns; the buffers must stay
 * valid until the stream has passed it. Every rank makes the same collective calls in the same
 * order. Calls can be captured in a graph, if all ranks capture them.
 *
 * When a rank dies, faults, aborts, is late or disagrees about a call, the communicator fails on
 * every rank: streams stop waiting, the results of unfinished calls are undefined, and
 * npu_ccl_comm_query() names the cause. Trust a result once the stream has passed it and a later
 * query says NPU_OK; npu_ccl_synchronize() does both.
 *
 * A call that is refused for its arguments queues nothing and leaves the communicator usable.
 * All calls are thread-safe, but none may run on a communicator that is being destroyed.
 */
#ifndef NPU_CCL_H
#define NPU_CCL_H

#include <npu/base.h>

#define NPU_CCL_MAX_RANKS          256
#define NPU_CCL_MAX_LOCAL_RANKS    8 /* on one host */
#define NPU_CCL_MAX_COUNT          ((1ULL << 40) - 1)
#define NPU_CCL_DEFAULT_TIMEOUT_MS 1800000
#define NPU_CCL_NO_COLOR           (-1)

typedef struct npu_ccl_comm npu_ccl_comm;

/* On NPU_BOOL, sum and max are "or", product and min are "and". */
typedef enum npu_ccl_op {
    NPU_CCL_SUM,
    NPU_CCL_PROD,
    NPU_CCL_MIN,
    NPU_CCL_MAX,
    NPU_CCL_AVG,  /* not on NPU_BOOL; integers round towards zero */
    NPU_CCL_BAND, /* these three on NPU_BOOL and integers only */
    NPU_CCL_BOR,
    NPU_CCL_BXOR,
} npu_ccl_op;

/* Where the ranks meet, and the secret that admits them. Plain bytes: pass it round in any way. */
typedef struct npu_ccl_root_info {
    unsigned char bytes[256];
} npu_ccl_root_info;

typedef struct npu_ccl_config {
    size_t struct_size;
    /* For joining, and for each wait on a peer. 0 means the default, or the parent's. */
    uint64_t timeout_ms;
    const char *name; /* for messages; copied, may be NULL */
} npu_ccl_config;

#define NPU_CCL_CONFIG_INIT NPU_STRUCT_INIT(npu_ccl_config)

typedef struct npu_ccl_info {
    size_t struct_size;
    int rank;
    int rank_count;
    int device;
    int host_count;
    int local_rank_count; /* on this rank's host */
    uint64_t timeout_ms;
    uint64_t calls;              /* queued so far, sends and receives included */
    uint64_t network_bytes_sent; /* payload that this rank exchanged with other hosts */
    uint64_t network_bytes_received;
} npu_ccl_info;

#define NPU_CCL_INFO_INIT NPU_STRUCT_INIT(npu_ccl_info)

/* Communicators. A config may be NULL. */

/* A number that two processes share exactly if they are on one host and in one network namespace.
 */
NPU_API npu_status npu_ccl_host_id(uint64_t *out_id);

/*
 * Opens a meeting place for one communicator; this process must live until the ranks have met.
 * For a job on several hosts, address is a local IP address, an interface's name, or "auto" for the
 * first interface that is up and not loopback. NULL takes NPU_CCL_ADDRESS, and if that is unset
 * nothing listens on the network.
 */
NPU_API npu_status npu_ccl_root_info_create(const char *address, npu_ccl_root_info *out_info);

/* Blocks until all ranks have joined. If one cannot, all fail with its reason. */
NPU_API npu_status npu_ccl_comm_create(const npu_ccl_root_info *info, int rank_count, int rank,
                                       int device, const npu_ccl_config *config,
                                       npu_ccl_comm **out_comm);

/* The same, with the ranks' hosts and devices taken from a JSON file. */
NPU_API npu_status npu_ccl_comm_create_from_table(const char *path, int rank,
                                                  const npu_ccl_config *config,
                                                  npu_ccl_comm **out_comm);

/* All ranks in this process: rank i on devices[i], or on device i if devices is NULL. */
NPU_API npu_status npu_ccl_comm_create_all(int count, const int *devices,
                                           const npu_ccl_config *config, npu_ccl_comm **out_comms);

/*
 * Called by every rank. Ranks of one color get a new communicator, ordered by key and then by their
 * old rank. NPU_CCL_NO_COLOR gets NULL.
 */
NPU_API npu_status npu_ccl_comm_split(npu_ccl_comm *comm, int color, int key,
                                      const npu_ccl_config *config, npu_ccl_comm **out_comm);

/*
 * Called, with the same list, by every rank that is not in it. They get a new communicator, in
 * their old order. It works after a failure; the old communicator must still be destroyed.
 */
NPU_API npu_status npu_ccl_comm_shrink(npu_ccl_comm *comm, const int *excluded, int excluded_count,
                                       const npu_ccl_config *config, npu_ccl_comm **out_comm);

/* Fails the communicator, here at once and on other ranks soon. It waits for no peer. */
NPU_API npu_status npu_ccl_comm_abort(npu_ccl_comm *comm);

/*
 * Waits for this rank's queued calls, then frees the communicator, failed or not. Graphs that hold
 * its calls must have finished and must not be launched again. NULL is allowed.
 */
NPU_API npu_status npu_ccl_comm_destroy(npu_ccl_comm *comm);

/* NPU_OK, or the communicator's first failure, with its cause in npu_last_error(). */
NPU_API npu_status npu_ccl_comm_query(npu_ccl_comm *comm);

/* The ranks known to have died or lost their device, ascending. out_ranks holds rank_count. */
NPU_API npu_status npu_ccl_comm_lost_ranks(npu_ccl_comm *comm, int *out_ranks, int *out_count);

NPU_API npu_status npu_ccl_comm_set_timeout(npu_ccl_comm *comm, uint64_t timeout_ms);
NPU_API npu_status npu_ccl_comm_info(npu_ccl_comm *comm, npu_ccl_info *out_info);

/* Waits for the stream, then queries the communicator. */
NPU_API npu_status npu_ccl_synchronize(npu_stream *stream, npu_ccl_comm *comm);

/*
 * Collectives. Counts and offsets are in elements, and arrays of them have one entry per rank. NULL
 * offsets pack the parts in rank order. A buffer that a rank does not use may be NULL there.
 *
 * In place means that send and receive are equal, or that the smaller buffer is this rank's part of
 * the larger. Any other overlap is refused.
 */

NPU_API npu_status npu_ccl_all_reduce(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                      void *receive, size_t count, npu_dtype dtype, npu_ccl_op op);
NPU_API npu_status npu_ccl_reduce(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                  void *receive, size_t count, npu_dtype dtype, npu_ccl_op op,
                                  int root);
NPU_API npu_status npu_ccl_broadcast(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                     void *receive, size_t count, npu_dtype dtype, int root);
NPU_API npu_status npu_ccl_barrier(npu_stream *stream, npu_ccl_comm *comm);

/* In these five, count is the size of one rank's part. */
NPU_API npu_status npu_ccl_all_gather(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                      void *receive, size_t count, npu_dtype dtype);
NPU_API npu_status npu_ccl_reduce_scatter(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                          void *receive, size_t count, npu_dtype dtype,
                                          npu_ccl_op op);
NPU_API npu_status npu_ccl_all_to_all(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                      void *receive, size_t count, npu_dtype dtype);
NPU_API npu_status npu_ccl_gather(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                  void *receive, size_t count, npu_dtype dtype, int root);
NPU_API npu_status npu_ccl_scatter(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                   void *receive, size_t count, npu_dtype dtype, int root);

/* Unequal parts. In the first two, every rank passes the same counts. */
NPU_API npu_status npu_ccl_all_gather_v(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                        void *receive, const size_t *counts, const size_t *offsets,
                                        npu_dtype dtype);
NPU_API npu_status npu_ccl_reduce_scatter_v(npu_stream *stream, npu_ccl_comm *comm,
                                            const void *send, void *receive, const size_t *counts,
                                            const size_t *offsets, npu_dtype dtype, npu_ccl_op op);
NPU_API npu_status npu_ccl_all_to_all_v(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                        const size_t *send_counts, const size_t *send_offsets,
                                        void *receive, const size_t *receive_counts,
                                        const size_t *receive_offsets, npu_dtype dtype);

/*
 * Point to point. Messages from one rank to another arrive in order, empty ones too, whatever
 * collectives lie between them. A send may hold its stream until the peer receives, so put
 * transfers that depend on each other in one group or batch. A rank sends to itself only there.
 */

NPU_API npu_status npu_ccl_send(npu_stream *stream, npu_ccl_comm *comm, const void *buffer,
                                size_t count, npu_dtype dtype, int peer);
NPU_API npu_status npu_ccl_receive(npu_stream *stream, npu_ccl_comm *comm, void *buffer,
                                   size_t count, npu_dtype dtype, int peer);

/*
 * Finds a peer whose next message has begun to arrive and has no receive queued for it. Does not
 * wait: NPU_NOT_READY if there is none.
 */
NPU_API npu_status npu_ccl_probe(npu_ccl_comm *comm, int *out_peer);

typedef struct npu_ccl_transfer {
    void *buffer;
    size_t count;
    npu_dtype dtype;
    int peer;
    bool send;
} npu_ccl_transfer;

/* The transfers as one group. If one is refused, none is queued. */
NPU_API npu_status npu_ccl_batch(npu_stream *stream, npu_ccl_comm *comm,
                                 const npu_ccl_transfer *transfers, size_t count);

/*
 * Groups belong to a thread and nest. Calls in one are checked at once and take effect at the
 * outermost end: sends and receives run side by side, and so do the creation, splitting and
 * shrinking of communicators, whose results are stored then. If a call was refused, the end queues
 * nothing and returns that error.
 */
NPU_API npu_status npu_ccl_group_start(void);
NPU_API npu_status npu_ccl_group_end(void);

#endif
