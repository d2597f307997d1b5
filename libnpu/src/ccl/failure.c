// SPDX-License-Identifier: MIT
/* How a failure reaches every rank, and which ranks it has cost. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "mesh.h"

/* Ranks that die less than this far apart are reported together. */
#define QUIET_MS 300
/* A rank that neither answers nor dies in this time has stopped, and counts as alive. */
#define PING_MS 3000

static void release_token(npu_ccl_comm *comm, struct ccl_token *token, int peer)
{
    (void)peer;
    npu_semaphore_signal(comm->device, &token->semaphore, NPU_SIGNAL_MAX, CCL_TOKEN_FAILED);
}

void ccl_comm_release(npu_ccl_comm *comm)
{
    ccl_for_each_token(comm, release_token);
}

static void log_wait(npu_ccl_comm *comm, struct ccl_token *token, int peer)
{
    if (ccl_token_has_sleeper(token))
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
                ccl_signature_describe(record->signature, record->tag).text, route);
    }
    ccl_for_each_token(comm, log_wait);
}

/* Brings the lost ranks in this rank's report up to date. Returns whether there are new ones. */
static bool note_losses(npu_ccl_comm *comm, struct ccl_failure *report)
{
    bool any = false;

    for (int rank = 0; rank < comm->rank_count; rank++)
        if (comm->peers[rank].lost && !report->lost[rank])
            any = report->lost[rank] = true;
    return any;
}

/*
 * Calls that have been released run ahead and fill staging with garbage, so the peers on this host
 * must be able to see the failure first. Every rank passes it on: one that exits on hearing of it
 * would otherwise look like the cause to a rank that has not heard yet.
 */
static void fail(npu_ccl_comm *comm, const struct ccl_error *error)
{
    struct ccl_failure *report = &ccl_comm_control(comm)->failure;

    NPU_GUARD(&comm->lock);
    bool first = !comm->failed;

    if (!note_losses(comm, report) && !first)
        return;
    comm->last_loss = npu_now();
    if (first) {
        comm->error = report->error = *error;
        if (error->status != NPU_ERROR_TIMEOUT && error->status != NPU_ERROR_MISMATCH)
            report->error.status = NPU_ERROR_REMOTE;
        comm->failed = true;
        for (int local = 0; local < comm->local_count; local++)
            if (local != comm->local)
                atomic_compare_exchange_strong(&comm->controls[local]->failed_peer, &(int){0},
                                               comm->local + 1);
    }

    struct ccl_message message = {.type = CCL_FAILED, .error = report->error};

    memcpy(message.lost, report->lost, sizeof(message.lost));
    ccl_mesh_broadcast(comm, &message, NULL);
    if (first && error->status == NPU_ERROR_TIMEOUT)
        log_history(comm);
    ccl_comm_release(comm);
    pthread_cond_broadcast(&comm->changed);
}

void ccl_comm_adopt(npu_ccl_comm *comm, const struct ccl_error *error, const bool *lost)
{
    for (int rank = 0; rank < comm->rank_count; rank++)
        if (lost[rank] && rank != comm->rank)
            comm->peers[rank].lost = true;
    fail(comm, error);
}

static void adopt_from_peer(npu_ccl_comm *comm)
{
    int local = ccl_comm_control(comm)->failed_peer - 1;

    if (local >= 0 && local < comm->local_count && !comm->failed) {
        const struct ccl_failure *failure = &comm->controls[local]->failure;

        ccl_comm_adopt(comm, &failure->error, failure->lost);
    }
}

void ccl_comm_fail(npu_ccl_comm *comm, npu_status status, const char *format, ...)
{
    struct ccl_error error = {.status = status};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error.text, sizeof(error.text), format, arguments);
    va_end(arguments);
    adopt_from_peer(comm);
    fail(comm, &error);
}

npu_status ccl_comm_status(npu_ccl_comm *comm)
{
    adopt_from_peer(comm);
    if (npu_likely(!comm->failed))
        return NPU_OK;
    /* Lets fail() finish telling the others, in case the caller exits now. */
    pthread_mutex_lock(&comm->lock);
    pthread_mutex_unlock(&comm->lock);
    return npu_fail(comm->error.status, "%s: %.*s", comm->name, (int)sizeof(comm->error.text),
                    comm->error.text);
}

npu_status ccl_comm_report(npu_ccl_comm *comm)
{
    npu_status status = ccl_comm_status(comm);

    if (npu_unlikely(status)) {
        comm->reported = true;
        npu_dependency_acknowledge(&comm->dependency);
    }
    return status;
}

void ccl_comm_check_device(npu_ccl_comm *comm)
{
    if (comm->peers[comm->rank].lost)
        return;
    npu_status status = npu_device_check(comm->device);

    /* After a failure there is no work left for a reset to drop. */
    if (!status && !comm->failed && npu_device_generation(comm->device) != comm->device_generation)
        status = npu_fail(NPU_ERROR_DEVICE_RESET, "npu_device_reset() dropped its work");
    if (!status)
        return;
    comm->peers[comm->rank].lost = true;
    ccl_comm_fail(comm, status, "rank %d's device failed: %s", comm->rank, npu_last_error());
}

/* A killed process keeps its connections while its memory is torn down, but it answers no more. */
static npu_status ping_peers(npu_ccl_comm *comm)
{
    uint64_t deadline = npu_deadline_ms(PING_MS);

    for (int rank = 0; rank < comm->rank_count; rank++) {
        if (!comm->peers[rank].pinged)
            ccl_mesh_send(comm, rank, &(struct ccl_message){.type = CCL_PING}, NULL);
        comm->peers[rank].pinged = true;
    }
    for (struct ccl_peer *peer = comm->peers; peer < comm->peers + comm->rank_count; peer++)
        while (peer->pinged && peer->fd >= 0 && !peer->lost && npu_now() < deadline)
            NPU_TRY(ccl_comm_wait(comm, deadline));
    return NPU_OK;
}

npu_status ccl_comm_await_losses(npu_ccl_comm *comm)
{
    for (;;) {
        uint64_t last = comm->last_loss, quiet = last + QUIET_MS * NPU_MS;

        if (npu_now() < quiet) {
            NPU_TRY(ccl_comm_wait(comm, quiet));
            continue;
        }
        NPU_TRY(ping_peers(comm));
        if (comm->last_loss == last)
            return NPU_OK;
    }
}

npu_status npu_ccl_comm_lost_ranks(npu_ccl_comm *comm, int *out_ranks, int *out_count)
{
    NPU_TRY(ccl_comm_check(comm));
    if (!out_ranks || !out_count)
        return npu_invalid("out_ranks or out_count is NULL");
    *out_count = 0;
    if (!ccl_comm_status(comm))
        return NPU_OK;

    NPU_GUARD(&comm->lock);
    NPU_TRY(ccl_comm_await_losses(comm));
    for (int rank = 0; rank < comm->rank_count; rank++) {
        comm->peers[rank].said_alive = !comm->peers[rank].lost;
        if (!comm->peers[rank].said_alive)
            out_ranks[(*out_count)++] = rank;
    }
    return NPU_OK;
}

npu_status npu_ccl_comm_abort(npu_ccl_comm *comm)
{
    NPU_TRY(ccl_comm_check(comm));
    ccl_comm_check_device(comm);
    ccl_comm_fail(comm, NPU_ERROR_ABORTED, "rank %d aborted the communicator", comm->rank);
    /* Its streams go on reporting it: another thread may be about to read a result. */
    comm->reported = true;
    return NPU_OK;
}

npu_status npu_ccl_comm_query(npu_ccl_comm *comm)
{
    NPU_TRY(ccl_comm_check(comm));
    ccl_comm_check_device(comm);
    return ccl_comm_report(comm);
}

npu_status npu_ccl_synchronize(npu_stream *stream, npu_ccl_comm *comm)
{
    NPU_TRY(ccl_comm_check(comm));
    npu_status status = npu_stream_synchronize(stream);

    if (status != NPU_ERROR_INTERRUPTED)
        NPU_TRY(npu_ccl_comm_query(comm));
    return status;
}
