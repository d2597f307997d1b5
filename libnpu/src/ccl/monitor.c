// SPDX-License-Identifier: MIT
/* Failures: the thread that notices them, and how they reach every rank. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "mesh.h"
#include "proxy.h"

#define TICK_MS 100
/* How long a token can still arrive from a rank that has left: its last bytes may be on the wire.
 */
#define LEFT_LOCAL_MS  200
#define LEFT_REMOTE_MS 2000
/* A device that is still waiting goes back to sleep within this time of being woken. */
#define RESLEEP_MS 2000
#define MESSAGE_MS 1000

typedef void token_fn(npu_ccl_comm *comm, struct ccl_token *token, int peer);

static void visit_pipe(npu_ccl_comm *comm, struct ccl_token *tokens, int peer, token_fn *visit)
{
    for (int slot = 0; slot < CCL_SLOTS; slot++)
        visit(comm, &tokens[slot], peer);
}

/* Every token that this rank can wait on. */
static void for_each_token(npu_ccl_comm *comm, token_fn *visit)
{
    for (int rank = 0; rank < comm->rank_count; rank++) {
        struct ccl_peer *peer = &comm->peers[rank];

        for (int set = 0; peer->host == comm->host && set < CCL_BARRIER_SETS; set++)
            visit(comm, &ccl_comm_control(comm)->barriers[peer->local][set], rank);
        for (int traffic = 0; traffic < CCL_TRAFFICS; traffic++)
            for (int direction = 0; direction < CCL_DIRECTIONS; direction++)
                if (peer->pipes[traffic][direction])
                    visit_pipe(comm, peer->pipes[traffic][direction]->mine, rank, visit);
    }
}

static void release_token(npu_ccl_comm *comm, struct ccl_token *token, int peer)
{
    (void)peer;
    npu_semaphore_signal(comm->device, &token->semaphore, NPU_SIGNAL_MAX, CCL_TOKEN_FAILED);
}

void ccl_comm_release(npu_ccl_comm *comm)
{
    for_each_token(comm, release_token);
}

static bool has_sleeper(struct ccl_token *token)
{
    return __atomic_load_n(&token->semaphore.sleepers, __ATOMIC_SEQ_CST) & NPU_SLEEPER_DEVICE;
}

static void log_wait(npu_ccl_comm *comm, struct ccl_token *token, int peer)
{
    if (has_sleeper(token))
        npu_log(NPU_LOG_ERROR, "%s: rank %d is waiting for rank %d", comm->name, comm->rank, peer);
}

static void log_history(npu_ccl_comm *comm)
{
    uint64_t calls = comm->calls;

    npu_log(NPU_LOG_ERROR,
            "%s: rank %d has queued %" PRIu64 " collectives, %" PRIu64 " calls in all", comm->name,
            comm->rank, comm->collectives, calls);
    for (uint64_t i = calls > CCL_HISTORY ? calls - CCL_HISTORY : 0; i < calls; i++) {
        const struct ccl_record *record = &comm->history[i % CCL_HISTORY];
        int peer = record->peer;
        char route[32] = "";

        if (ccl_signature_kind(record->signature) == CCL_MESSAGE)
            sprintf(route, " %s rank %d", peer < 0 ? "from" : "to", peer < 0 ? ~peer : peer);
        npu_log(NPU_LOG_ERROR, "%s: rank %d, call %" PRIu64 ": %s%s", comm->name, comm->rank, i,
                ccl_signature_describe(record->signature).text, route);
    }
    for_each_token(comm, log_wait);
}

/*
 * Released programs run ahead and fill staging with garbage, so the peers on this host must be able
 * to see the failure first. Every rank passes it on: one that exits on hearing of it would
 * otherwise look like the cause to a rank that has not heard yet.
 */
static void adopt(npu_ccl_comm *comm, const struct ccl_error *error)
{
    struct ccl_message message = {.type = CCL_FAILED, .failure.error = *error};

    pthread_mutex_lock(&comm->lock);
    if (!comm->failed) {
        comm->error = *error;
        comm->failed = true;
        if (error->status != NPU_ERROR_TIMEOUT && error->status != NPU_ERROR_MISMATCH)
            message.failure.error.status = NPU_ERROR_REMOTE;
        for (int rank = 0; rank < comm->rank_count; rank++)
            message.failure.lost[rank] = comm->peers[rank].lost;
        ccl_comm_control(comm)->failure = message.failure;
        for (int local = 0; local < comm->local_count; local++)
            if (local != comm->local)
                atomic_compare_exchange_strong(&comm->controls[local]->failed_peer, &(int){0},
                                               comm->local + 1);
        ccl_mesh_broadcast(comm, &message, NULL);
        if (error->status == NPU_ERROR_TIMEOUT)
            log_history(comm);
        ccl_comm_release(comm);
        pthread_cond_broadcast(&comm->changed);
    }
    pthread_mutex_unlock(&comm->lock);
}

static void adopt_reported(npu_ccl_comm *comm, const struct ccl_failure *failure)
{
    for (int rank = 0; rank < comm->rank_count; rank++)
        if (failure->lost[rank] && rank != comm->rank)
            comm->peers[rank].lost = true;
    adopt(comm, &failure->error);
}

static void adopt_from_peer(npu_ccl_comm *comm)
{
    int local = ccl_comm_control(comm)->failed_peer - 1;

    if (local >= 0 && local < comm->local_count && !comm->failed)
        adopt_reported(comm, &comm->controls[local]->failure);
}

void ccl_comm_fail(npu_ccl_comm *comm, npu_status status, const char *format, ...)
{
    struct ccl_error error = {.status = status};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error.text, sizeof(error.text), format, arguments);
    va_end(arguments);
    adopt_from_peer(comm);
    adopt(comm, &error);
}

npu_status ccl_comm_status(npu_ccl_comm *comm)
{
    adopt_from_peer(comm);
    if (npu_likely(!comm->failed))
        return NPU_OK;
    /* Lets adopt() finish telling the others, in case the caller exits now. */
    pthread_mutex_lock(&comm->lock);
    pthread_mutex_unlock(&comm->lock);
    return npu_fail(comm->error.status, "%s: %.*s", comm->name, (int)sizeof(comm->error.text),
                    comm->error.text);
}

void ccl_comm_check_device(npu_ccl_comm *comm)
{
    if (comm->failed)
        return;
    npu_status status = npu_device_check(comm->device);

    if (!status && npu_device_generation(comm->device) != comm->device_generation)
        status = npu_fail(NPU_ERROR_DEVICE_RESET, "npu_device_reset() dropped its work");
    if (!status)
        return;
    comm->peers[comm->rank].lost = true;
    ccl_comm_fail(comm, status, "rank %d's device failed: %s", comm->rank, npu_last_error());
}

static void check_agreement(npu_ccl_comm *comm, struct ccl_token *token, int peer)
{
    uint64_t expected = __atomic_load_n(&token->expected, __ATOMIC_SEQ_CST);
    uint64_t found = __atomic_load_n(&token->semaphore.value, __ATOMIC_SEQ_CST);

    if (expected && !comm->failed)
        ccl_comm_fail(comm, NPU_ERROR_MISMATCH,
                      "ranks disagree: rank %d has %s, but rank %d has %s", comm->rank,
                      ccl_signature_describe(expected).text, peer,
                      ccl_signature_describe(found).text);
}

static uint32_t token_epoch(struct ccl_token *token)
{
    return __atomic_load_n(&token->semaphore.epoch, __ATOMIC_SEQ_CST);
}

/* A sleeper's flag can outlast its wait. Waking clears it, and a real waiter sets it again. */
static void recheck_sleeper(npu_ccl_comm *comm, struct ccl_token *token)
{
    __atomic_fetch_and(&token->semaphore.sleepers, NPU_SLEEPER_BITS, __ATOMIC_SEQ_CST);
    npu_semaphore_signal(comm->device, &token->semaphore, NPU_SIGNAL_ADD, 0);
    token->epoch = token_epoch(token);
}

/*
 * A wait is timed by its sleeper's flag, not from the call: that costs the programs nothing, leaves
 * out the work queued ahead of them, and covers replayed graphs.
 */
static void check_wait(npu_ccl_comm *comm, struct ccl_token *token, int rank)
{
    struct ccl_peer *peer = &comm->peers[rank];
    uint64_t now = ccl_now(), limit = comm->timeout_ms;
    uint64_t left_limit = peer->host == comm->host ? LEFT_LOCAL_MS : LEFT_REMOTE_MS;
    bool abandoned = peer->left && left_limit < limit;

    if (token->epoch != token_epoch(token) ||
        (!has_sleeper(token) && now - token->rechecked_at > RESLEEP_MS))
        token->waiting_since = 0;
    if (!has_sleeper(token) || comm->failed)
        return;
    if (abandoned)
        limit = left_limit;
    if (!token->waiting_since) {
        token->waiting_since = token->rechecked_at = now;
        recheck_sleeper(comm, token);
    } else if (now - token->waiting_since < limit) {
        return;
    } else if (token->rechecked_at - token->waiting_since < limit) {
        token->rechecked_at = now;
        recheck_sleeper(comm, token);
    } else if (abandoned) {
        peer->lost = true;
        ccl_comm_fail(comm, NPU_ERROR_REMOTE,
                      "rank %d exited or destroyed its communicator while rank %d waited for it",
                      rank, comm->rank);
    } else {
        ccl_comm_fail(comm, NPU_ERROR_TIMEOUT,
                      "timed out: rank %d waited %" PRIu64 " ms for rank %d", comm->rank, limit,
                      rank);
    }
}

static void tick(npu_ccl_comm *comm)
{
    adopt_from_peer(comm);
    ccl_comm_check_device(comm);
    if (comm->failed)
        return;
    for_each_token(comm, check_agreement);
    for_each_token(comm, check_wait);
    if (comm->proxy)
        ccl_proxy_check(comm->proxy);
}

static void keep_proposal(npu_ccl_comm *comm, int rank, const struct ccl_message *message)
{
    struct ccl_message *copy = malloc(sizeof(*copy)), **link = &comm->peers[rank].proposals;

    if (!copy) {
        ccl_comm_fail(comm, NPU_ERROR_OUT_OF_MEMORY, "rank %d ran out of memory", comm->rank);
        return;
    }
    *copy = *message;
    copy->next = NULL;
    pthread_mutex_lock(&comm->lock);
    while (*link)
        link = &(*link)->next;
    *link = copy;
    pthread_cond_broadcast(&comm->changed);
    pthread_mutex_unlock(&comm->lock);
}

static void hear(npu_ccl_comm *comm, int rank)
{
    struct ccl_peer *peer = &comm->peers[rank];
    struct ccl_message message;

    if (!ccl_socket_receive(peer->fd, &message, sizeof(message), NULL, ccl_deadline(MESSAGE_MS))) {
        if (!peer->left) {
            peer->lost = true;
            ccl_comm_fail(comm, NPU_ERROR_REMOTE, "rank %d died: its connection to rank %d broke",
                          rank, comm->rank);
        }
        pthread_mutex_lock(&comm->lock);
        ccl_socket_close(&peer->fd);
        pthread_cond_broadcast(&comm->changed);
        pthread_mutex_unlock(&comm->lock);
    } else if (message.type == CCL_FAILED) {
        adopt_reported(comm, &message.failure);
    } else if (message.type == CCL_GOODBYE) {
        peer->left = true;
    } else {
        keep_proposal(comm, rank, &message);
    }
}

static void *monitor_run(void *data)
{
    npu_ccl_comm *comm = data;
    struct pollfd fds[NPU_CCL_MAX_RANKS + 1];
    uint64_t next_tick = ccl_deadline(TICK_MS);

    for (;;) {
        for (int rank = 0; rank < comm->rank_count; rank++)
            fds[rank] = (struct pollfd){comm->peers[rank].fd, POLLIN, 0};
        fds[comm->rank_count] = (struct pollfd){comm->monitor_stop, POLLIN, 0};
        ccl_poll(fds, comm->rank_count + 1, comm->failed ? UINT64_MAX : next_tick);
        if (fds[comm->rank_count].revents)
            return NULL;
        for (int rank = 0; rank < comm->rank_count; rank++)
            if (fds[rank].revents)
                hear(comm, rank);
        if (ccl_now() >= next_tick) {
            tick(comm);
            next_tick = ccl_deadline(TICK_MS);
        }
    }
}

npu_status ccl_monitor_start(npu_ccl_comm *comm)
{
    comm->monitor_stop = eventfd(0, EFD_CLOEXEC);
    if (comm->monitor_stop < 0)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot create an eventfd: %m");
    npu_status status = ccl_thread_start(&comm->monitor, "npu-ccl-monitor", monitor_run, comm);

    if (status) {
        close(comm->monitor_stop);
        comm->monitor_stop = -1;
    }
    return status;
}

void ccl_monitor_stop(npu_ccl_comm *comm)
{
    if (comm->monitor_stop < 0)
        return;
    eventfd_write(comm->monitor_stop, 1);
    pthread_join(comm->monitor, NULL);
    close(comm->monitor_stop);
    comm->monitor_stop = -1;
}
