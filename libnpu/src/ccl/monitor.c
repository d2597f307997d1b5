// SPDX-License-Identifier: MIT
/* The thread that listens to the peers, and notices deaths, disagreements and time-outs. */
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "checked.h"
#include "mesh.h"
#include "proxy.h"

#define TICK_MS 100
/* How long a token can still arrive from a rank that has left: its last bytes may be on the wire.
 */
#define LEFT_LOCAL_MS  200
#define LEFT_REMOTE_MS 2000
/* A device that is still waiting goes back to sleep within this time of being woken. */
#define RESLEEP_MS 2000
/* For the rest of a message that has begun to arrive. */
#define MESSAGE_MS 10000
/* A live host answers TCP's keep-alive probes, which start after 10 s and come every 5 s. */
#define SILENCE_MS 24000

static void check_agreement(npu_ccl_comm *comm, struct ccl_token *token, int peer)
{
    uint64_t taken = __atomic_load_n(&token->taken, __ATOMIC_SEQ_CST);
    uint64_t expected = taken | __atomic_load_n(&token->expected, __ATOMIC_SEQ_CST);
    uint64_t found = taken + __atomic_load_n(&token->semaphore.value, __ATOMIC_SEQ_CST);

    if (!expected || comm->failed)
        return;

    int expected_tag = ccl_envelope_tag(token->expected_envelope, expected);
    int found_tag = ccl_envelope_tag(token->envelope, found);

    if (expected == found && expected_tag == found_tag)
        ccl_comm_fail(comm, NPU_ERROR_MISMATCH,
                      "ranks disagree: rank %d expects %u bytes of %s, but rank %d sent %u",
                      comm->rank, ccl_envelope_size(token->expected_envelope),
                      ccl_signature_describe(found, found_tag).text, peer,
                      ccl_envelope_size(token->envelope));
    else
        ccl_comm_fail(comm, NPU_ERROR_MISMATCH,
                      "ranks disagree: rank %d has %s, but rank %d has %s", comm->rank,
                      ccl_signature_describe(expected, expected_tag).text, peer,
                      ccl_signature_describe(found, found_tag).text);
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
 * A wait is timed by its sleeper's flag, not from the call: that costs the calls nothing, leaves
 * out the work queued ahead of them, and covers replayed graphs.
 */
static void check_wait(npu_ccl_comm *comm, struct ccl_token *token, int rank)
{
    struct ccl_peer *peer = &comm->peers[rank];
    uint64_t now = npu_now() / NPU_MS, limit = comm->timeout_ms;
    uint64_t left_limit = peer->host == comm->host ? LEFT_LOCAL_MS : LEFT_REMOTE_MS;
    bool abandoned = peer->left && left_limit < limit;

    if (token->epoch != token_epoch(token) ||
        (!ccl_token_has_sleeper(token) && now - token->rechecked_at > RESLEEP_MS))
        token->waiting_since = 0;
    if (!ccl_token_has_sleeper(token) || comm->failed)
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

/* TCP's own time-out starts afresh when a message is sent, so it can take twice as long. */
static void drop_silent_peers(npu_ccl_comm *comm)
{
    for (int rank = 0; rank < comm->rank_count; rank++) {
        const struct ccl_peer *peer = &comm->peers[rank];
        struct tcp_info info;

        if (peer->fd >= 0 && peer->host != comm->host &&
            !getsockopt(peer->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)}) &&
            info.tcpi_last_ack_recv > SILENCE_MS && info.tcpi_last_data_recv > SILENCE_MS)
            shutdown(peer->fd, SHUT_RDWR);
    }
}

static void tick(npu_ccl_comm *comm)
{
    drop_silent_peers(comm);
    npu_dependencies_settle();
    ccl_comm_check_device(comm);
    if (ccl_comm_status(comm))
        return;
    ccl_for_each_token(comm, check_agreement);
    ccl_for_each_token(comm, check_wait);
    if (comm->proxy)
        ccl_proxy_check(comm->proxy);
    if (comm->member)
        ccl_send_probes(comm);
}

static npu_status keep_proposal(npu_ccl_comm *comm, int rank, const struct ccl_message *message)
{
    struct ccl_proposal *proposal = malloc(sizeof(*proposal)), **link;

    NPU_TRY_ALLOC(proposal);
    *proposal = (struct ccl_proposal){.message = *message};

    NPU_GUARD(&comm->lock);
    for (link = &comm->peers[rank].proposals; *link;)
        link = &(*link)->next;
    *link = proposal;
    return NPU_OK;
}

static npu_status handle_message(npu_ccl_comm *comm, int rank, const struct ccl_message *message)
{
    struct ccl_peer *peer = &comm->peers[rank];

    switch (message->type) {
    case CCL_FAILED:
        ccl_comm_adopt(comm, &message->error, message->lost);
        return NPU_OK;
    case CCL_GOODBYE:
        peer->left = true;
        return NPU_OK;
    case CCL_SPLIT:
    case CCL_SHRINK:
        return keep_proposal(comm, rank, message);
    case CCL_OPEN_PIPE:
        if (peer->host == comm->host || message->traffic >= CCL_TRAFFICS)
            break;
        return ccl_proxy_open_pipe(comm->proxy, rank, message->traffic);
    case CCL_PROBE:
        if (comm->member && !comm->failed)
            ccl_receive_probe(comm, rank, message);
        return NPU_OK;
    case CCL_PING: {
        NPU_GUARD(&comm->lock);
        ccl_mesh_send(comm, rank, &(struct ccl_message){.type = CCL_PONG}, NULL);
        return NPU_OK;
    }
    case CCL_PONG: {
        NPU_GUARD(&comm->lock);
        peer->pinged = false;
        return NPU_OK;
    }
    }
    return npu_fail(NPU_ERROR_REMOTE, "its type, %u, is out of place", message->type);
}

static void hear(npu_ccl_comm *comm, int rank)
{
    struct ccl_peer *peer = &comm->peers[rank];
    struct ccl_message message;
    bool connected = ccl_receive(peer->fd, &message, sizeof(message), npu_deadline_ms(MESSAGE_MS));

    /* What has finished by now is good, whatever the news is. */
    npu_dependencies_settle();
    /* So that a rank whose device has failed says so before it answers a ping. */
    ccl_comm_check_device(comm);
    if (connected) {
        npu_status status = handle_message(comm, rank, &message);

        if (status)
            ccl_comm_fail(comm, status, "rank %d cannot handle a message from rank %d: %s",
                          comm->rank, rank, npu_last_error());
    } else if (!peer->left) {
        peer->lost = true;
        ccl_comm_fail(comm, NPU_ERROR_REMOTE, "rank %d died: its connection to rank %d broke", rank,
                      comm->rank);
    }

    NPU_GUARD(&comm->lock);
    if (!connected)
        npu_socket_close(&peer->fd);
    pthread_cond_broadcast(&comm->changed);
}

static void *monitor_run(void *data)
{
    npu_ccl_comm *comm = data;
    struct pollfd fds[NPU_CCL_MAX_RANKS + 1];
    uint64_t next_tick = npu_deadline_ms(TICK_MS);

    for (;;) {
        for (int rank = 0; rank < comm->rank_count; rank++)
            fds[rank] = (struct pollfd){comm->peers[rank].fd, POLLIN, 0};
        fds[comm->rank_count] = (struct pollfd){comm->monitor_stop, POLLIN, 0};
        npu_poll(fds, comm->rank_count + 1, next_tick);
        if (fds[comm->rank_count].revents)
            return NULL;
        for (int rank = 0; rank < comm->rank_count; rank++)
            if (fds[rank].revents)
                hear(comm, rank);
        if (npu_now() >= next_tick) {
            tick(comm);
            next_tick = npu_deadline_ms(TICK_MS);
        }
    }
}

npu_status ccl_monitor_start(npu_ccl_comm *comm)
{
    comm->monitor_stop = eventfd(0, EFD_CLOEXEC);
    if (comm->monitor_stop < 0)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot create an eventfd: %m");
    npu_status status = npu_thread_start("npu-ccl-monitor", monitor_run, comm, &comm->monitor);

    if (status)
        npu_close(&comm->monitor_stop);
    return status;
}

void ccl_monitor_stop(npu_ccl_comm *comm)
{
    if (comm->monitor_stop < 0)
        return;
    eventfd_write(comm->monitor_stop, 1);
    pthread_join(comm->monitor, NULL);
    npu_close(&comm->monitor_stop);
}
