/* SPDX-License-Identifier: MIT */
/*
 * DOC: How collectives run
 *
 * Each rank shares two buffers with the others on its host: staging, in device memory, and a
 * control page of tokens, in host memory. A call becomes a straight list of packets. It
 * copies a cache-sized piece into the rank's own staging, posts a token, expects the peers' tokens,
 * and reads their staging. Users' buffers are never shared, and no host thread takes part.
 *
 * A token's value is the signature of the call that posted it, so each wait also checks that the
 * ranks agree. Tokens return to 0 and packets hold no sequence numbers, so a graph can replay
 * them. A failure raises every token to CCL_TOKEN_FAILED, which is no signature: each wait then
 * ends and skips the rest of its call. The communicator is therefore a dependency of its streams,
 * which the runtime asks before it tells the host that their work is done.
 *
 * A pipe to another host looks the same to the device. Its far end is the proxy, not a peer's
 * device.
 */
#ifndef NPU_CCL_COMM_H
#define NPU_CCL_COMM_H

#include <stdatomic.h>

#include "fabric.h"
#include "rendezvous.h"
#include "runtime/api.h"
#include "signature.h"

#define CCL_REGION_SIZE  (2UL << 20)   /* staging has two regions for collectives, used in turn, */
#define CCL_SLOT_SIZE    (256UL << 10) /* then each outgoing pipe's slots, */
#define CCL_SCRATCH_SIZE (4UL << 20)   /* then a host's partial result, if there are several */
#define CCL_SLOTS        2
#define CCL_HISTORY      16

#define CCL_TOKEN_FAILED UINT64_MAX

/* A semaphore with one writer and one waiter. */
struct ccl_token {
    _Alignas(64) struct npu_semaphore semaphore;
    uint64_t envelope; /* of a chunk that has a tag or crosses between hosts */

    /* What the waiter wanted, stored if it met something else. */
    uint64_t expected;
    uint64_t expected_envelope;
    uint64_t taken; /* in the place of expected, if it has been subtracted from the value */

    /* The monitor's notes on a wait that is going on. */
    uint64_t waiting_since;
    uint64_t rechecked_at;
    uint32_t epoch;
};

/* A token may be posted again only after a barrier on another set. */
enum ccl_barrier_set {
    CCL_BARRIER_EVEN,
    CCL_BARRIER_ODD,
    CCL_BARRIER_GRAPH_ENTRY,
    CCL_BARRIER_GRAPH_EXIT,
    CCL_BARRIER_SETS,
};

/* Collectives have pipes of their own, so that a user's message can stay pending across them. */
enum ccl_traffic {
    CCL_TRAFFIC_USER,
    CCL_TRAFFIC_COLLECTIVE,
    CCL_TRAFFICS,
};

enum ccl_direction {
    CCL_IN,
    CCL_OUT,
    CCL_DIRECTIONS,
};

/* A rank's failure, as its peers are to report it. */
struct ccl_failure {
    struct ccl_error error;
    bool lost[NPU_CCL_MAX_RANKS];
};

/* Holds the tokens that its rank waits on, by the poster's index on the host. */
struct ccl_control {
    struct ccl_token barriers[NPU_CCL_MAX_LOCAL_RANKS][CCL_BARRIER_SETS];
    struct ccl_token pipes[NPU_CCL_MAX_LOCAL_RANKS][CCL_TRAFFICS][CCL_DIRECTIONS][CCL_SLOTS];
    struct npu_semaphore proxy_kick;
    atomic_int failed_peer; /* 1 + the index of a peer that has failed and may stage garbage */
    struct ccl_failure failure;
};

/* Keeps the calls that share some tokens in order, whichever streams they are on. */
struct ccl_order {
    pthread_mutex_t lock;
    npu_event *last;
    uint64_t stream_id;
};

/* One end of a one-way channel. Each call starts in slot 0. */
struct ccl_pipe {
    struct ccl_token *mine;   /* by slot: "filled" at the receiver, "free" at the sender */
    struct ccl_token *theirs; /* the other of the two */
    uint8_t *slots[CCL_SLOTS];
    bool remote; /* the far end is the proxy */
    struct ccl_order order;
    npu_stream *side_stream; /* runs its share of a group, once there has been one */
    npu_event *fork;
};

struct ccl_peer {
    int host;
    int local; /* index on its host */
    int fd;
    atomic_bool left;                                             /* it said goodbye */
    atomic_bool lost;                                             /* it died, or its device did */
    struct ccl_pipe *_Atomic pipes[CCL_TRAFFICS][CCL_DIRECTIONS]; /* made on first use */

    /* Under the communicator's lock. */
    struct ccl_proposal *proposals; /* oldest first */
    bool pinged;                    /* and it has not answered yet */
    bool said_alive;                /* by the last npu_ccl_comm_lost_ranks() */
};

#define CCL_PIPES_PER_PEER (CCL_TRAFFICS * CCL_DIRECTIONS)

static inline struct ccl_pipe *ccl_peer_pipe(struct ccl_peer *peer, int index)
{
    return peer->pipes[index / CCL_DIRECTIONS][index % CCL_DIRECTIONS];
}

struct ccl_host {
    int rank_count;
    int ranks[NPU_CCL_MAX_LOCAL_RANKS];
};

struct ccl_record {
    _Atomic uint64_t signature;
    atomic_int peer; /* of a send, ~peer of a receive */
    atomic_int tag;
};

struct npu_ccl_comm {
    struct npu_dependency dependency; /* first, so that its check finds the communicator */
    int rank;
    int rank_count;
    int device;
    int local;
    int local_count;
    int host;
    int host_count;
    bool forked;
    char name[64];
    _Atomic uint64_t timeout_ms;
    _Atomic uint64_t given_timeout_ms; /* before the environment had its say */
    unsigned int device_generation;
    struct ccl_digest secret;      /* the job's; split and shrunk communicators have it too */
    struct ccl_digest session_key; /* this communicator's alone */
    union ccl_address address;
    atomic_int references; /* the user's, and one for each captured call: they keep the memory */
    struct npu_ccl_comm *next; /* of the process's live ones */

    struct ccl_control *controls[NPU_CCL_MAX_LOCAL_RANKS];
    uint8_t *stagings[NPU_CCL_MAX_LOCAL_RANKS];
    struct ccl_order order;
    unsigned int parity; /* of the next barrier; under order.lock */

    _Atomic uint64_t collectives;
    _Atomic uint64_t calls;
    struct ccl_record history[CCL_HISTORY];

    pthread_mutex_t pipes_lock; /* to make one */

    /*
     * For the failure, the peers' state, and sending on the mesh. The runtime takes it when it
     * checks the dependency, so no stream or event may be used while it is held.
     */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_bool failed;
    atomic_bool reported; /* the program has been told of the failure */
    struct ccl_error error;
    uint64_t last_loss; /* when it failed, or last learnt of a lost rank */
    uint32_t shrinks;   /* tried so far */

    pthread_t monitor;
    int monitor_stop; /* an eventfd; -1 while there is no monitor */
    struct ccl_proxy *proxy;
    struct checker_member *member; /* NULL unless the checker is on */
    struct ccl_host hosts[NPU_CCL_MAX_RANKS];
    struct ccl_peer peers[];
};

static inline struct ccl_control *ccl_comm_control(const npu_ccl_comm *comm)
{
    return comm->controls[comm->local];
}

static inline size_t ccl_slots_offset(int local, enum ccl_traffic traffic)
{
    return 2 * CCL_REGION_SIZE + (local * CCL_TRAFFICS + traffic) * CCL_SLOT_SIZE * CCL_SLOTS;
}

static inline size_t ccl_scratch_offset(const npu_ccl_comm *comm)
{
    return ccl_slots_offset(comm->local_count, 0);
}

/* What a new communicator starts from. */
struct ccl_plan {
    int rank;
    int rank_count;
    int device;
    uint64_t given_timeout_ms;
    uint64_t timeout_ms; /* for joining */
    uint64_t wait_timeout_ms;
    char name[64];
    struct ccl_listener listener;
    struct ccl_peer_info peers[NPU_CCL_MAX_RANKS];
};

/* comm.c */
npu_status ccl_comm_check(const npu_ccl_comm *comm);
/* With all the ranks of the plan. Closes its listener. */
npu_status ccl_comm_build(struct ccl_plan *plan, npu_ccl_comm **out_comm);
void ccl_comm_put(void *comm);
/* With the lock held: sleeps until something changes, or a little. Fails only if interrupted. */
npu_status ccl_comm_wait(npu_ccl_comm *comm, uint64_t deadline);

/* pipe.c */
npu_status ccl_pipe_get(npu_ccl_comm *comm, int peer, enum ccl_traffic traffic,
                        enum ccl_direction direction, struct ccl_pipe **out_pipe);
void ccl_pipe_destroy(struct ccl_pipe *pipe);
npu_status ccl_order_init(struct ccl_order *order);
void ccl_order_fini(struct ccl_order *order);
/* Visits every token that this rank can wait on. */
typedef void ccl_token_fn(npu_ccl_comm *comm, struct ccl_token *token, int peer);
void ccl_for_each_token(npu_ccl_comm *comm, ccl_token_fn *visit);

static inline bool ccl_token_has_sleeper(const struct ccl_token *token)
{
    return __atomic_load_n(&token->semaphore.sleepers, __ATOMIC_SEQ_CST) & NPU_SLEEPER_DEVICE;
}

/* monitor.c */
npu_status ccl_monitor_start(npu_ccl_comm *comm);
void ccl_monitor_stop(npu_ccl_comm *comm);

/* failure.c */
/* Fails the communicator on every rank. If it has failed already, passes on newly lost ranks. */
void ccl_comm_fail(npu_ccl_comm *comm, npu_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* The same for a failure that a peer reports. */
void ccl_comm_adopt(npu_ccl_comm *comm, const struct ccl_error *error, const bool *lost);
/* Ends all of this rank's waits, present and future. */
void ccl_comm_release(npu_ccl_comm *comm);
/* NPU_OK, or the failure, as far as it is known. */
npu_status ccl_comm_status(npu_ccl_comm *comm);
/* The same for a status that goes to the program. Its streams are then good for new work. */
npu_status ccl_comm_report(npu_ccl_comm *comm);
/* With the lock held, after a failure: waits until the ranks that are dying have been seen to. */
npu_status ccl_comm_await_losses(npu_ccl_comm *comm);
/* Fails the communicator if its device has failed. */
void ccl_comm_check_device(npu_ccl_comm *comm);

#endif
