// SPDX-License-Identifier: MIT
/* A communicator's life, from the point where its ranks know each other. */
#include "comm.h"

#include <stdlib.h>
#include <string.h>

#include "mesh.h"
#include "proxy.h"

/* How long a process that exits without destroying a communicator waits for its last sends. */
#define EXIT_FLUSH_MS 5000

static pthread_mutex_t live_lock = PTHREAD_MUTEX_INITIALIZER;
static npu_ccl_comm *live;

static npu_status say_goodbye(npu_ccl_comm *comm, uint64_t flush_ms)
{
    ccl_comm_check_device(comm);
    if (comm->proxy)
        NPU_TRY(ccl_proxy_flush(comm->proxy, npu_deadline_ms(flush_ms)));

    NPU_GUARD(&comm->lock);
    ccl_mesh_broadcast(comm, &(struct ccl_message){.type = CCL_GOODBYE}, NULL);
    return NPU_OK;
}

/* A rank that has finished and exits must not fail those that are still checking their results. */
static void leave_all(void)
{
    NPU_UNINTERRUPTIBLE();
    NPU_GUARD(&live_lock);
    for (npu_ccl_comm *comm = live; comm; comm = comm->next) {
        say_goodbye(comm, EXIT_FLUSH_MS);
        if (comm->proxy)
            ccl_proxy_stop(comm->proxy);
    }
}

static void before_fork(void)
{
    pthread_mutex_lock(&live_lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&live_lock);
}

/* A child that kept the connections would hide its parent's death. */
static void after_fork_in_child(void)
{
    for (; live; live = live->next) {
        live->forked = true;
        for (int rank = 0; rank < live->rank_count; rank++)
            npu_close(&live->peers[rank].fd);
    }
    after_fork();
}

static void install_hooks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
    atexit(leave_all);
}

static void set_live(npu_ccl_comm *comm, bool alive)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    npu_ccl_comm **link = &live;

    pthread_once(&once, install_hooks);
    NPU_GUARD(&live_lock);
    while (*link && *link != comm)
        link = &(*link)->next;
    if (alive)
        *link = comm;
    else if (*link)
        *link = comm->next;
}

npu_status ccl_comm_check(const npu_ccl_comm *comm)
{
    if (!comm)
        return npu_invalid("comm is NULL");
    if (comm->forked)
        return npu_fail(NPU_ERROR_FORKED, "comm belongs to the process that forked this one");
    return NPU_OK;
}

npu_status ccl_comm_wait(npu_ccl_comm *comm, uint64_t deadline)
{
    struct timespec until = npu_wake_time(npu_min(deadline, npu_deadline(NPU_NAP_NS)));

    pthread_cond_timedwait(&comm->changed, &comm->lock, &until);
    pthread_mutex_unlock(&comm->lock);
    npu_status status = npu_check_interrupt();

    pthread_mutex_lock(&comm->lock);
    return status;
}

static npu_status find_hosts(npu_ccl_comm *comm, const struct ccl_peer_info *peers)
{
    for (int rank = 0; rank < comm->rank_count; rank++) {
        struct ccl_peer *peer = &comm->peers[rank];

        while (peer->host < comm->host_count &&
               peers[comm->hosts[peer->host].ranks[0]].endpoint.host != peers[rank].endpoint.host)
            peer->host++;
        if (peer->host == comm->host_count)
            comm->host_count++;

        struct ccl_host *host = &comm->hosts[peer->host];

        if (host->rank_count == NPU_CCL_MAX_LOCAL_RANKS)
            return npu_fail(NPU_ERROR_LIMIT, "rank %d's host has more than %d ranks", rank,
                            NPU_CCL_MAX_LOCAL_RANKS);
        peer->local = host->rank_count++;
        host->ranks[peer->local] = rank;
    }
    comm->host = comm->peers[comm->rank].host;
    comm->local = comm->peers[comm->rank].local;
    comm->local_count = comm->hosts[comm->host].rank_count;
    return NPU_OK;
}

static npu_status export_memory(npu_ccl_comm *comm, struct ccl_message *setup, int *fds)
{
    size_t size = ccl_scratch_offset(comm) + (comm->host_count > 1 ? CCL_SCRATCH_SIZE : 0), offset;
    void **control = (void **)&comm->controls[comm->local];
    void **staging = (void **)&comm->stagings[comm->local];

    NPU_TRY(ccl_order_init(&comm->order));
    NPU_TRY(npu_memory_alloc(comm->device, size, staging));
    NPU_TRY(npu_memory_alloc_host(sizeof(struct ccl_control), NPU_HOST_SHAREABLE, control));
    for (int local = 0; local < comm->local_count; local++)
        for (int traffic = 0; traffic < CCL_TRAFFICS; traffic++)
            for (int slot = 0; slot < CCL_SLOTS; slot++)
                ccl_comm_control(comm)->pipes[local][traffic][CCL_OUT][slot].semaphore.value =
                    CCL_SIGNATURE_CREDIT;
    if (comm->host_count > 1)
        NPU_TRY(ccl_proxy_create(comm, &setup->fabric));
    NPU_TRY(npu_memory_export_fd(*control, &fds[0], &offset));
    return npu_memory_export_fd(*staging, &fds[1], &offset);
}

static npu_status import_memory(npu_ccl_comm *comm, int rank, const struct ccl_message *setup,
                                const int *fds)
{
    const struct ccl_peer *peer = &comm->peers[rank];
    size_t size;

    if (peer->host != comm->host)
        return ccl_proxy_add_peer(comm->proxy, rank, &setup->fabric);
    NPU_TRY(npu_memory_import_fd(comm->device, fds[0], NPU_IMPORT_HOST,
                                 (void **)&comm->controls[peer->local], &size));
    return npu_memory_import_fd(comm->device, fds[1], 0, (void **)&comm->stagings[peer->local],
                                &size);
}

static void close_fds(int *fds)
{
    for (int i = 0; i < NPU_SOCKET_MAX_FDS; i++)
        npu_close(&fds[i]);
}

/* Packets hold the addresses, so the device must have them mapped before the first call. */
static npu_status map_controls(npu_ccl_comm *comm)
{
    npu_stream *stream;

    NPU_TRY(npu_stream_get_default(comm->device, &stream));
    for (int local = 0; local < comm->local_count; local++)
        NPU_TRY(npu_check_range(stream, comm->controls[local], sizeof(struct ccl_control), "ccl",
                                "a control page"));
    return NPU_OK;
}

static npu_status receive_message(npu_ccl_comm *comm, int rank, struct ccl_message *out_message,
                                  int *out_fds, uint64_t deadline)
{
    if (!npu_socket_receive(comm->peers[rank].fd, out_message, sizeof(*out_message), out_fds,
                            out_fds ? NPU_SOCKET_MAX_FDS : 0, deadline))
        return ccl_mesh_error(rank);
    return NPU_OK;
}

/* Returns what this rank is to report, which is its own error before any other. */
static npu_status exchange_setups(npu_ccl_comm *comm, uint64_t deadline)
{
    struct ccl_message mine = {.type = CCL_SETUP}, theirs;
    int fds[NPU_SOCKET_MAX_FDS] = {-1, -1};
    struct ccl_error *error = &mine.error;

    ccl_error_catch(error, export_memory(comm, &mine, fds));
    ccl_mesh_broadcast(comm, &mine, error->status ? NULL : fds);
    close_fds(fds);
    for (int rank = 0; rank < comm->rank_count; rank++) {
        if (rank == comm->rank)
            continue;
        npu_status status = receive_message(comm, rank, &theirs, fds, deadline);

        if (!status && theirs.error.status)
            status = ccl_cannot_join(rank, &theirs.error);
        if (!status && !error->status)
            status = import_memory(comm, rank, &theirs, fds);
        close_fds(fds);
        if (status == NPU_ERROR_INTERRUPTED)
            return status;
        if (!error->status)
            ccl_error_catch(error, status);
    }
    return error->status ? ccl_error_raise(error) : map_controls(comm);
}

/*
 * All ranks that live get a communicator, or none does. Each says how it has fared, and fails if
 * any has. A rank that dies now may have told only some, so its silence is no error here. It is the
 * new communicator's first failure.
 */
static npu_status agree_on_outcome(npu_ccl_comm *comm, npu_status own, uint64_t deadline)
{
    struct ccl_message mine = {.type = CCL_READY};

    ccl_error_catch(&mine.error, own);
    ccl_mesh_broadcast(comm, &mine, NULL);
    for (int rank = 0; rank < comm->rank_count && own != NPU_ERROR_INTERRUPTED; rank++) {
        struct ccl_message theirs;

        if (rank == comm->rank)
            continue;
        npu_status status = receive_message(comm, rank, &theirs, NULL, deadline);

        if (status == NPU_ERROR_INTERRUPTED)
            return status;
        if (status == NPU_ERROR_REMOTE || mine.error.status)
            continue;
        if (!status && theirs.error.status)
            status = ccl_cannot_join(rank, &theirs.error);
        ccl_error_catch(&mine.error, status);
    }
    return ccl_error_raise(&mine.error);
}

static npu_status connect_ranks(npu_ccl_comm *comm, struct ccl_plan *plan)
{
    uint64_t deadline = npu_deadline_ms(plan->timeout_ms);

    NPU_TRY(find_hosts(comm, plan->peers));
    NPU_TRY(ccl_mesh_connect(comm, plan, deadline));
    ccl_listener_close(&plan->listener);
    NPU_TRY(agree_on_outcome(comm, exchange_setups(comm, deadline), deadline));
    if (comm->proxy)
        NPU_TRY(ccl_proxy_start(comm->proxy));
    return ccl_monitor_start(comm);
}

/* Each rank's listener has a random name, so no other communicator has this key. */
static struct ccl_digest make_session_key(const struct ccl_plan *plan)
{
    uint64_t names[NPU_CCL_MAX_RANKS] = {0};

    for (int rank = 0; rank < plan->rank_count; rank++)
        names[rank] = plan->peers[rank].endpoint.name;
    return ccl_hmac(&plan->listener.secret, "session", names, plan->rank_count * sizeof(*names));
}

static npu_status check_dependency(struct npu_dependency *dependency)
{
    return ccl_comm_status((npu_ccl_comm *)dependency);
}

static void disconnect(npu_ccl_comm *comm)
{
    ccl_monitor_stop(comm);
    if (comm->proxy)
        ccl_proxy_stop(comm->proxy);
    for (int rank = 0; rank < comm->rank_count; rank++)
        npu_socket_close(&comm->peers[rank].fd);
}

npu_status ccl_comm_build(struct ccl_plan *plan, npu_ccl_comm **out_comm)
{
    npu_ccl_comm *comm = calloc(1, sizeof(*comm) + plan->rank_count * sizeof(comm->peers[0]));
    struct ccl_error error = {0};

    if (!comm) {
        ccl_listener_close(&plan->listener);
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a communicator");
    }
    comm->rank = plan->rank;
    comm->rank_count = plan->rank_count;
    comm->device = plan->device;
    comm->device_generation = npu_device_generation(plan->device);
    comm->given_timeout_ms = plan->given_timeout_ms;
    comm->timeout_ms = plan->wait_timeout_ms;
    comm->address = plan->listener.endpoint.address;
    comm->references = 1;
    comm->monitor_stop = -1;
    memcpy(comm->name, plan->name, sizeof(comm->name));
    comm->secret = plan->listener.secret;
    comm->session_key = make_session_key(plan);
    comm->dependency.check = check_dependency;
    pthread_mutex_init(&comm->pipes_lock, NULL);
    pthread_mutex_init(&comm->lock, NULL);
    npu_condition_init(&comm->changed);
    for (int rank = 0; rank < comm->rank_count; rank++)
        comm->peers[rank].fd = -1;

    if (checker_on)
        comm->member =
            checker_join(comm->session_key.words[0], comm->name, comm->rank, comm->rank_count);
    checker_is_internal = true;
    ccl_error_catch(&error, connect_ranks(comm, plan));
    checker_is_internal = false;
    ccl_listener_close(&plan->listener);
    if (error.status) {
        disconnect(comm);
        ccl_comm_put(comm);
        return ccl_error_raise(&error);
    }
    set_live(comm, true);
    *out_comm = comm;
    return NPU_OK;
}

void ccl_comm_put(void *data)
{
    npu_ccl_comm *comm = data;

    if (atomic_fetch_sub(&comm->references, 1) > 1)
        return;
    npu_dependency_forget(&comm->dependency);
    for (int rank = 0; rank < comm->rank_count; rank++) {
        for (int i = 0; i < CCL_PIPES_PER_PEER; i++)
            ccl_pipe_destroy(ccl_peer_pipe(&comm->peers[rank], i));
        for (struct ccl_proposal *next, *each = comm->peers[rank].proposals; each; each = next) {
            next = each->next;
            free(each);
        }
    }
    ccl_proxy_destroy(comm->proxy);
    if (comm->member)
        checker_leave(comm->member);
    /* npu_memory_free() would wait for the whole device, where another communicator may be stuck.
     */
    for (int local = 0; local < comm->local_count; local++) {
        npu_memory_free_idle(comm->controls[local]);
        npu_memory_free_idle(comm->stagings[local]);
    }
    ccl_order_fini(&comm->order);
    pthread_cond_destroy(&comm->changed);
    pthread_mutex_destroy(&comm->lock);
    pthread_mutex_destroy(&comm->pipes_lock);
    free(comm);
}

/* Graphs still hold its calls. Their replays must end, and must not pass for good. */
static void fail_replays(npu_ccl_comm *comm)
{
    NPU_GUARD(&comm->lock);
    if (!comm->failed)
        ccl_error_set(&comm->error, NPU_ERROR_ABORTED,
                      "a graph was launched after its communicator was destroyed: destroy it too");
    comm->failed = true;
    ccl_comm_release(comm);
}

npu_status npu_ccl_comm_destroy(npu_ccl_comm *comm)
{
    struct ccl_error untold = {0};
    bool spoilt;

    if (!comm)
        return NPU_OK;
    NPU_TRY(ccl_comm_check(comm));
    /* The monitor ends this wait if a peer does not. */
    NPU_TRY(npu_dependency_wait(&comm->dependency, &spoilt));
    if (comm->member)
        checker_host_passed_calls(comm->member);
    NPU_TRY(say_goodbye(comm, comm->timeout_ms));
    /*
     * This is the last chance to tell of a failure. A send can end before its receiver has found
     * that they disagree, so that counts even if no call was spoilt.
     */
    npu_status failure = comm->reported ? NPU_OK : ccl_comm_status(comm);

    if (spoilt || failure == NPU_ERROR_MISMATCH)
        ccl_error_catch(&untold, failure);

    NPU_UNINTERRUPTIBLE();
    set_live(comm, false);
    disconnect(comm);
    npu_dependency_forget(&comm->dependency);
    if (comm->references > 1)
        fail_replays(comm);
    ccl_comm_put(comm);
    return ccl_error_raise(&untold);
}

npu_status npu_ccl_comm_set_timeout(npu_ccl_comm *comm, uint64_t timeout_ms)
{
    uint64_t join_ms, wait_ms;

    NPU_TRY(ccl_comm_check(comm));
    NPU_TRY(npu_ccl_get_timeouts(timeout_ms, &join_ms, &wait_ms));
    comm->given_timeout_ms = timeout_ms;
    comm->timeout_ms = wait_ms;
    return NPU_OK;
}

npu_status npu_ccl_comm_info(npu_ccl_comm *comm, npu_ccl_info *out_info)
{
    NPU_TRY(ccl_comm_check(comm));
    if (!out_info || out_info->struct_size < sizeof(*out_info))
        return npu_invalid("out_info is NULL, or was not set to NPU_CCL_INFO_INIT");
    *out_info = (npu_ccl_info){
        .struct_size = out_info->struct_size,
        .rank = comm->rank,
        .rank_count = comm->rank_count,
        .device = comm->device,
        .host_count = comm->host_count,
        .local_rank_count = comm->local_count,
        .timeout_ms = comm->timeout_ms,
        .calls = comm->calls,
        .network_bytes_sent = comm->proxy ? ccl_proxy_bytes(comm->proxy, CCL_OUT) : 0,
        .network_bytes_received = comm->proxy ? ccl_proxy_bytes(comm->proxy, CCL_IN) : 0,
    };
    return NPU_OK;
}
