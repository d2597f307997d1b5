/* SPDX-License-Identifier: MIT */
/*
 * Collectives. A communicator joins up to NPU_CCL_MAX_RANKS ranks, each with a device. Ranks may be
 * threads or processes, on one host or on several.
 *
 * All calls are thread-safe, but none may run on a communicator that is being destroyed. libnpu
 * keeps no pointer to an argument, except to the device buffers of queued calls. Unless its comment
 * says that it blocks, a call waits for no other rank. One that blocks can be interrupted
 * (NPU_ERROR_INTERRUPTED, see npu/base.h).
 *
 * A bad argument gives NPU_ERROR_INVALID_ARGUMENT, and one above a limit NPU_ERROR_LIMIT. Such a
 * call queues nothing and leaves the communicator usable. In a forked child, every call on the
 * parent's communicator gives NPU_ERROR_FORKED.
 *
 * When a rank dies, faults, aborts, is late or disagrees about a call, the communicator fails on
 * every rank, for good. Streams stop waiting, and the results of unfinished calls are undefined.
 * Every query, wait, copy and callback that would tell the host that those calls or later work on
 * their streams are done reports the failure instead. Once a function of this header has returned
 * the failure, or after a shrink, new work on those streams is good again.
 */
#ifndef NPU_CCL_H
#define NPU_CCL_H

#include <npu/base.h>

#define NPU_CCL_MAX_RANKS          256
#define NPU_CCL_MAX_LOCAL_RANKS    16 /* on one host */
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

/*
 * Communicators. The caller owns each one that it gets, and ends it with npu_ccl_comm_destroy().
 * A config may be NULL. Making one blocks until its other ranks have made the same call, and fails:
 *
 *   NPU_ERROR_TIMEOUT        a rank did not come within the config's time-out
 *   NPU_ERROR_MISMATCH       the ranks' arguments do not fit together
 *   NPU_ERROR_REMOTE         another rank died or could not join; the message has its reason
 *   NPU_ERROR_NOT_SUPPORTED  the device is in fenced mode, or libfabric is needed and is missing
 */

/*
 * A number that two processes share exactly if they are on one host and in one network namespace.
 * NPU_ERROR_SYSTEM if /proc cannot be read.
 */
NPU_API npu_status npu_ccl_host_id(uint64_t *out_id);

/*
 * The limits that hold for joining and for each wait on a peer, given a config's timeout_ms.
 * HCCL_CONNECT_TIMEOUT and HCCL_EXEC_TIMEOUT replace the default, and shorten any other value.
 * NPU_FOREVER is no limit. Fails if either variable has a bad value.
 */
NPU_API npu_status npu_ccl_get_timeouts(uint64_t timeout_ms, uint64_t *out_join_ms,
                                        uint64_t *out_wait_ms);

/*
 * Starts the root, a thread at which the ranks of one communicator meet. This process must live
 * until they have. The root then ends by itself, and the info needs no freeing.
 *
 * For a job on several hosts, address is a local IP address, an interface's name, or "auto" for the
 * first interface that is up and not loopback. NULL takes NPU_CCL_ADDRESS, and if that is unset
 * nothing listens on the network. NPU_ERROR_SYSTEM if it cannot listen.
 *
 * The info admits whoever has it. If NPU_CCL_SECRET is set, they need the same value of that too.
 */
NPU_API npu_status npu_ccl_root_info_create(const char *address, npu_ccl_root_info *out_info);

/* Joins the ranks that have the same info. Blocks. If one cannot join, all fail with its reason. */
NPU_API npu_status npu_ccl_comm_create(const npu_ccl_root_info *info, int rank_count, int rank,
                                       int device, const npu_ccl_config *config,
                                       npu_ccl_comm **out_comm);

/*
 * The same, with the ranks' hosts and devices taken from a JSON file. Blocks. A file that cannot be
 * read or is malformed gives NPU_ERROR_INVALID_ARGUMENT, with the place. A NULL path takes
 * RANK_TABLE_FILE.
 *
 * On one server, ranks are one job if they read the same file and were started by the same
 * process, or if they have the same NPU_CCL_SECRET. On several, the secret alone names the job.
 */
NPU_API npu_status npu_ccl_comm_create_from_table(const char *path, int rank,
                                                  const npu_ccl_config *config,
                                                  npu_ccl_comm **out_comm);

typedef struct npu_ccl_table_entry {
    size_t struct_size;
    int rank_count; /* of the whole table */
    int device;
    char host_ip[256]; /* of the rank's server; empty if the table gives none */
} npu_ccl_table_entry;

#define NPU_CCL_TABLE_ENTRY_INIT NPU_STRUCT_INIT(npu_ccl_table_entry)

/*
 * What such a file says of a rank, for a program whose ranks meet in another way. It takes the path
 * and fails as above, but needs no secret, and waits for no rank.
 */
NPU_API npu_status npu_ccl_table_look_up(const char *path, int rank,
                                         npu_ccl_table_entry *out_entry);

/*
 * Makes all count ranks in this process, and blocks while they connect. Rank i is on devices[i], or
 * on device i if devices is NULL, and goes to out_comms[i].
 */
NPU_API npu_status npu_ccl_comm_create_all(int count, const int *devices,
                                           const npu_ccl_config *config, npu_ccl_comm **out_comms);

/*
 * Blocks until every rank has called it. Ranks of one color get a new communicator, ordered by key
 * and then by their old rank. NPU_CCL_NO_COLOR gets NULL. It is refused once comm has failed, and a
 * time-out or an interrupt fails comm.
 */
NPU_API npu_status npu_ccl_comm_split(npu_ccl_comm *comm, int color, int key,
                                      const npu_ccl_config *config, npu_ccl_comm **out_comm);

/*
 * A split that only the listed ranks call, each with the same list. Rank ranks[i] becomes rank i of
 * the new communicator. Any two ranks make the splits and subsets that they share in the same
 * order. It blocks and fails as a split does.
 */
NPU_API npu_status npu_ccl_comm_subset(npu_ccl_comm *comm, const int *ranks, int count,
                                       const npu_ccl_config *config, npu_ccl_comm **out_comm);

/*
 * Blocks until every rank that is not in the list has called it, with the same list. They get a new
 * communicator, in their old order. It works after a failure; comm must still be destroyed.
 *
 * If a rank outside the list is lost meanwhile, it gives NPU_ERROR_REMOTE on all the others, which
 * can ask for the lost ranks again and retry.
 */
NPU_API npu_status npu_ccl_comm_shrink(npu_ccl_comm *comm, const int *excluded, int excluded_count,
                                       const npu_ccl_config *config, npu_ccl_comm **out_comm);

/*
 * Fails the communicator: here at once with NPU_ERROR_ABORTED, and on other ranks soon. It gives
 * NPU_OK also if it had failed already. Its streams report the failure until it is queried or
 * destroyed.
 */
NPU_API npu_status npu_ccl_comm_abort(npu_ccl_comm *comm);

/*
 * Blocks until this rank's queued calls have ended, then frees the communicator, failed or not.
 * That includes launched graphs; a later launch of one fails its stream. NULL is allowed.
 *
 * If its calls have failed or ranks have disagreed, and no function of this header has said so yet,
 * it frees the communicator and returns that failure. After NPU_ERROR_INTERRUPTED nothing is freed:
 * abort it, and call again.
 */
NPU_API npu_status npu_ccl_comm_destroy(npu_ccl_comm *comm);

/* NPU_OK, or the communicator's first failure, with its cause in npu_last_error(). */
NPU_API npu_status npu_ccl_comm_query(npu_ccl_comm *comm);

/*
 * The ranks that have died or lost their device, ascending. out_ranks has room for rank_count.
 * Before a failure there are none. After one, it blocks until no rank has been lost for 0.3 s and
 * the others have shown that they live, which needs no call of theirs. A rank that does not answer
 * within 3 s counts as alive.
 */
NPU_API npu_status npu_ccl_comm_lost_ranks(npu_ccl_comm *comm, int *out_ranks, int *out_count);

/* Sets how long this rank waits for a peer, also in calls that are queued. 0 is the default. */
NPU_API npu_status npu_ccl_comm_set_timeout(npu_ccl_comm *comm, uint64_t timeout_ms);

/* Fills the caller's struct, which starts from NPU_CCL_INFO_INIT. It works after a failure too. */
NPU_API npu_status npu_ccl_comm_info(npu_ccl_comm *comm, npu_ccl_info *out_info);

/* Blocks until the stream is idle. Returns the communicator's failure, or else the stream's. */
NPU_API npu_status npu_ccl_synchronize(npu_stream *stream, npu_ccl_comm *comm);

/*
 * Collectives. Every rank makes the same calls in the same order. Each queues work on a stream of
 * the communicator's device, and blocks only while the stream's ring is full. The buffers stay the
 * caller's, and must be valid until the stream has passed the call. Calls can be captured in a
 * graph, if all ranks capture them.
 *
 * On a communicator that has failed, a call returns that failure. One that passes its checks but
 * cannot be queued, for lack of memory or through an interrupt, fails the communicator.
 *
 * Counts and offsets are in elements, and arrays of them have one entry per rank. NULL offsets pack
 * the parts in rank order. A buffer that a rank does not use may be NULL there.
 *
 * In place means that send and receive are equal, or that the smaller buffer is this rank's part of
 * the larger. Any other overlap is refused.
 */

/* Combines all ranks' send with op, into every rank's receive. */
NPU_API npu_status npu_ccl_all_reduce(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                      void *receive, size_t count, npu_dtype dtype, npu_ccl_op op);

/* The same, into root's receive alone. */
NPU_API npu_status npu_ccl_reduce(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                  void *receive, size_t count, npu_dtype dtype, npu_ccl_op op,
                                  int root);

/* Copies root's send into every rank's receive. */
NPU_API npu_status npu_ccl_broadcast(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                     void *receive, size_t count, npu_dtype dtype, int root);

/* Holds the stream, not the host, until every rank's stream has come this far. */
NPU_API npu_status npu_ccl_barrier(npu_stream *stream, npu_ccl_comm *comm);

/* Every rank's receive gets count elements from each rank's send, in rank order. */
NPU_API npu_status npu_ccl_all_gather(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                      void *receive, size_t count, npu_dtype dtype);

/* send has a part of count elements for each rank. Rank i gets all ranks' part i, combined. */
NPU_API npu_status npu_ccl_reduce_scatter(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                          void *receive, size_t count, npu_dtype dtype,
                                          npu_ccl_op op);

/* Part j of rank i's send becomes part i of rank j's receive. A part has count elements. */
NPU_API npu_status npu_ccl_all_to_all(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                      void *receive, size_t count, npu_dtype dtype);

/* root's receive gets count elements from each rank's send, in rank order. */
NPU_API npu_status npu_ccl_gather(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                  void *receive, size_t count, npu_dtype dtype, int root);

/* root's send has a part of count elements for each rank, which gets it in receive. */
NPU_API npu_status npu_ccl_scatter(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                   void *receive, size_t count, npu_dtype dtype, int root);

/* An all-gather with unequal parts in receive. Every rank passes the same counts. */
NPU_API npu_status npu_ccl_all_gather_v(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                        void *receive, const size_t *counts, const size_t *offsets,
                                        npu_dtype dtype);

/* A reduce-scatter with unequal parts in send. Every rank passes the same counts. */
NPU_API npu_status npu_ccl_reduce_scatter_v(npu_stream *stream, npu_ccl_comm *comm,
                                            const void *send, void *receive, const size_t *counts,
                                            const size_t *offsets, npu_dtype dtype, npu_ccl_op op);

/* An all-to-all with unequal parts. Rank i's send_counts[j] is rank j's receive_counts[i]. */
NPU_API npu_status npu_ccl_all_to_all_v(npu_stream *stream, npu_ccl_comm *comm, const void *send,
                                        const size_t *send_counts, const size_t *send_offsets,
                                        void *receive, const size_t *receive_counts,
                                        const size_t *receive_offsets, npu_dtype dtype);

/*
 * Point to point. These calls queue, block and fail as collectives do. Messages from one rank to
 * another arrive in order, empty ones too, whatever collectives lie between them. A send may hold
 * its stream until the peer receives, so put transfers that depend on each other in one group or
 * batch. A rank sends to itself only there.
 *
 * A receive takes the next message from its peer. If that has another count, type or tag, the
 * communicator fails with NPU_ERROR_MISMATCH. A tag never lets one message overtake another.
 */

/* Sends the buffer to peer. */
NPU_API npu_status npu_ccl_send_tagged(npu_stream *stream, npu_ccl_comm *comm, const void *buffer,
                                       size_t count, npu_dtype dtype, int peer, int tag);

/* Receives peer's next message into the buffer. */
NPU_API npu_status npu_ccl_receive_tagged(npu_stream *stream, npu_ccl_comm *comm, void *buffer,
                                          size_t count, npu_dtype dtype, int peer, int tag);

/*
 * Finds a peer whose next message has this tag, has begun to arrive, and has no receive queued for
 * it. NPU_NOT_READY if there is none; npu_last_error() then says what there is instead.
 */
NPU_API npu_status npu_ccl_probe_tagged(npu_ccl_comm *comm, int tag, int *out_peer);

/* The three above, with the tag 0. */
NPU_API npu_status npu_ccl_send(npu_stream *stream, npu_ccl_comm *comm, const void *buffer,
                                size_t count, npu_dtype dtype, int peer);
NPU_API npu_status npu_ccl_receive(npu_stream *stream, npu_ccl_comm *comm, void *buffer,
                                   size_t count, npu_dtype dtype, int peer);
NPU_API npu_status npu_ccl_probe(npu_ccl_comm *comm, int *out_peer);

typedef struct npu_ccl_transfer {
    void *buffer;
    size_t count;
    npu_dtype dtype;
    int peer;
    bool send;
} npu_ccl_transfer;

/* The transfers as one group, with the tag 0. If one is refused, none is queued. */
NPU_API npu_status npu_ccl_batch(npu_stream *stream, npu_ccl_comm *comm,
                                 const npu_ccl_transfer *transfers, size_t count);

/*
 * Opens a group, and cannot fail. Groups belong to a thread and nest. Calls in one are checked at
 * once and take effect at the outermost end. The places for their results must last until then.
 */
NPU_API npu_status npu_ccl_group_start(void);

/*
 * At the outermost end, runs the group's calls, and blocks and fails as they would. Sends and
 * receives run side by side, and so do the creation, splitting and shrinking of communicators. If a
 * call was refused, it runs none and returns that error. NPU_ERROR_INVALID_STATE without a group.
 */
NPU_API npu_status npu_ccl_group_end(void);

#endif
