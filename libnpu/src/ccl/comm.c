// SPDX-License-Identifier: MIT
/* A communicator's life, from the point where its ranks know each other. */
#include "comm.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mesh.h"
#include "proxy.h"

/* How long a process that exits without destroying a communicator waits for its last sends. */
#define EXIT_FLUSH_MS 5000

static pthread_mutex_t live_lock = PTHREAD_MUTEX_INITIALIZER;
static npu_ccl_comm *live;

static void say_goodbye(npu_ccl_comm *comm, uint64_t flush_ms)
{
    ccl_comm_check_device(comm);
    if (comm->proxy)
        ccl_proxy_flush(comm->proxy, ccl_deadline(flush_ms));
    pthread_mutex_lock(&comm->lock);
    ccl_mesh_broadcast(comm, &(struct ccl_message){.type = CCL_GOODBYE}, NULL);
    pthread_mutex_unlock(&comm->lock);
}

/* A rank that has finished and exits must not fail those that are still checking their results. */
static void leave_all(void)
{
    pthread_mutex_lock(&live_lock);
    for (npu_ccl_comm *comm = live; comm; comm = comm->next) {
        say_goodbye(comm, EXIT_FLUSH_MS);
        if (comm->proxy)
            ccl_proxy_stop(comm->proxy);
    }
    pthread_mutex_unlock(&live_lock);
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
            if (live->peers[rank].fd >= 0)
                close(live->peers[rank].fd);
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
    pthread_mutex_lock(&live_lock);
    while (*link && *link != comm)
        link = &(*link)->next;
    if (alive)
        *link = comm;
    else if (*link)
        *link = comm->next;
    pthread_mutex_unlock(&live_lock);
}

npu_status ccl_comm_check(const npu_ccl_comm *comm)
{
    if (!comm)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "comm is NULL");
    if (comm->forked)
        return npu_fail(NPU_ERROR_FORKED, "comm belongs to the process that forked this one");
    return NPU_OK;
}

static npu_status find_hosts(npu_ccl_comm *comm, const struct ccl_card *cards)
{
    for (int rank = 0; rank < comm->rank_count; rank++) {
        struct ccl_peer *peer = &comm->peers[rank];

        while (peer->host < comm->host_count &&
               cards[comm->hosts[peer->host].ranks[0]].endpoint.host != cards[rank].endpoint.host)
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

static npu_status make_offer(npu_ccl_comm *comm, struct ccl_message *offer, int *fds)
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
        NPU_TRY(ccl_proxy_create(comm, &offer->fabric));
    NPU_TRY(npu_memory_export_fd(*control, &fds[0], &offset));
    return npu_memory_export_fd(*staging, &fds[1], &offset);
}

static npu_status take_offer(npu_ccl_comm *comm, int rank, const struct ccl_message *offer,
                             const int *fds)
{
    const struct ccl_peer *peer = &comm->peers[rank];
    size_t size;

    if (peer->host != comm->host)
        return ccl_proxy_add_peer(comm->proxy, rank, &offer->fabric);
    if (fds[1] < 0)
        return npu_fail(NPU_ERROR_LIMIT, "no descriptor is free for rank %d's memory", rank);
    NPU_TRY(npu_memory_import_fd(comm->device, fds[0], NPU_IMPORT_HOST,
                                 (void **)&comm->controls[peer->local], &size));
    return npu_memory_import_fd(comm->device, fds[1], 0, (void **)&comm->stagings[peer->local],
                                &size);
}

static void close_fds(int *fds)
{
    for (int i = 0; i < CCL_MAX_FDS; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

/* Programs hold the addresses, so the device must have them mapped before the first one. */
static npu_status map_controls(npu_ccl_comm *comm)
{
    npu_stream *stream;

    NPU_TRY(npu_stream_get_default(comm->device, &stream));
    for (int local = 0; local < comm->local_count; local++)
        NPU_TRY(npu_check_range(stream, comm->controls[local], sizeof(struct ccl_control), "ccl",
                                "a control page"));
    return NPU_OK;
}

/* A rank that fails still goes through both rounds, so that the others hear why. */
static npu_status share_memory(npu_ccl_comm *comm, uint64_t deadline)
{
    struct ccl_message mine = {.type = CCL_OFFER}, theirs;
    struct ccl_error heard = {0};
    int fds[CCL_MAX_FDS] = {-1, -1};

    ccl_error_catch(&mine.error, make_offer(comm, &mine, fds));
    ccl_mesh_broadcast(comm, &mine, mine.error.status ? NULL : fds);
    close_fds(fds);
    for (int rank = 0; rank < comm->rank_count; rank++) {
        if (rank == comm->rank)
            continue;
        npu_status status = ccl_mesh_receive(comm, rank, &theirs, fds, deadline);

        if (!heard.status && !ccl_error_catch(&heard, status) && !mine.error.status)
            ccl_error_catch(&mine.error, take_offer(comm, rank, &theirs, fds));
        close_fds(fds);
    }
    if (!heard.status && !mine.error.status)
        ccl_error_catch(&mine.error, map_controls(comm));
    mine.type = CCL_READY;
    ccl_mesh_broadcast(comm, &mine, NULL);
    for (int rank = 0; rank < comm->rank_count; rank++) {
        if (rank == comm->rank)
            continue;
        npu_status status = ccl_mesh_receive(comm, rank, &theirs, NULL, deadline);

        if (!heard.status)
            ccl_error_catch(&heard, status);
    }
    return ccl_error_raise(mine.error.status ? &mine.error : &heard);
}

static npu_status connect_ranks(npu_ccl_comm *comm, struct ccl_plan *plan, int *spares)
{
    uint64_t deadline = ccl_deadline(plan->timeout_ms);

    NPU_TRY(find_hosts(comm, plan->cards));
    NPU_TRY(ccl_mesh_connect(comm, plan, deadline, spares));
    ccl_gate_close(&plan->gate);
    NPU_TRY(share_memory(comm, deadline));
    if (comm->proxy)
        NPU_TRY(ccl_proxy_start(comm->proxy));
    return ccl_monitor_start(comm);
}

static void disconnect(npu_ccl_comm *comm)
{
    ccl_monitor_stop(comm);
    if (comm->proxy)
        ccl_proxy_stop(comm->proxy);
    for (int rank = 0; rank < comm->rank_count; rank++)
        ccl_socket_close(&comm->peers[rank].fd);
}

npu_status ccl_comm_build(struct ccl_plan *plan, npu_ccl_comm **out_comm)
{
    npu_ccl_comm *comm = calloc(1, sizeof(*comm) + plan->rank_count * sizeof(comm->peers[0]));
    int spares[NPU_CCL_MAX_RANKS];
    struct ccl_error error = {0};

    if (!comm) {
        ccl_gate_close(&plan->gate);
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a communicator");
    }
    comm->rank = plan->rank;
    comm->rank_count = plan->rank_count;
    comm->device = plan->device;
    comm->device_generation = npu_device_generation(plan->device);
    comm->timeout_ms = plan->timeout_ms;
    comm->address = plan->gate.endpoint.address;
    comm->references = 1;
    comm->monitor_stop = -1;
    memcpy(comm->name, plan->name, sizeof(comm->name));
    memcpy(comm->secret, plan->gate.secret, sizeof(comm->secret));
    pthread_mutex_init(&comm->lock, NULL);
    pthread_cond_init(&comm->changed, NULL);
    memset(spares, -1, sizeof(spares));
    for (int rank = 0; rank < comm->rank_count; rank++)
        comm->peers[rank].fd = -1;

    ccl_error_catch(&error, connect_ranks(comm, plan, spares));
    ccl_gate_close(&plan->gate);
    for (int rank = 0; rank < comm->rank_count; rank++)
        ccl_socket_close(&spares[rank]);
    if (error.status) {
        disconnect(comm);
        ccl_comm_put(comm);
        return ccl_error_raise(&error);
    }
    set_live(comm, true);
    *out_comm = comm;
    return NPU_OK;
}

#define PIPES_PER_PEER (CCL_TRAFFICS * CCL_DIRECTIONS)

static struct ccl_pipe *pipe_at(npu_ccl_comm *comm, int index)
{
    return comm->peers[index / PIPES_PER_PEER]
        .pipes[index / CCL_DIRECTIONS % CCL_TRAFFICS][index % CCL_DIRECTIONS];
}

void ccl_comm_put(void *data)
{
    npu_ccl_comm *comm = data;

    if (atomic_fetch_sub(&comm->references, 1) > 1)
        return;
    for (int i = 0; i < comm->rank_count * PIPES_PER_PEER; i++)
        ccl_pipe_destroy(pipe_at(comm, i));
    for (int rank = 0; rank < comm->rank_count; rank++) {
        for (struct ccl_message *next, *each = comm->peers[rank].proposals; each; each = next) {
            next = each->next;
            free(each);
        }
    }
    ccl_proxy_destroy(comm->proxy);
    /* npu_memory_free() would wait for the whole device, where another communicator may be stuck.
     */
    for (int local = 0; local < comm->local_count; local++) {
        npu_memory_free_idle(comm->controls[local]);
        npu_memory_free_idle(comm->stagings[local]);
    }
    ccl_order_fini(&comm->order);
    pthread_cond_destroy(&comm->changed);
    pthread_mutex_destroy(&comm->lock);
    free(comm);
}

npu_status npu_ccl_comm_destroy(npu_ccl_comm *comm)
{
    if (!comm)
        return NPU_OK;
    NPU_TRY(ccl_comm_check(comm));
    /* The monitor ends these waits if a peer does not. If they fail, the work is gone as well. */
    npu_event_synchronize(comm->order.last);
    for (int i = 0; i < comm->rank_count * PIPES_PER_PEER; i++)
        if (pipe_at(comm, i))
            npu_event_synchronize(pipe_at(comm, i)->order.last);
    set_live(comm, false);
    say_goodbye(comm, comm->timeout_ms);
    disconnect(comm);
    if (comm->references > 1)
        ccl_comm_release(comm);
    ccl_comm_put(comm);
    return NPU_OK;
}

npu_status npu_ccl_comm_abort(npu_ccl_comm *comm)
{
    NPU_TRY(ccl_comm_check(comm));
    ccl_comm_check_device(comm);
    ccl_comm_fail(comm, NPU_ERROR_ABORTED, "rank %d aborted the communicator", comm->rank);
    return NPU_OK;
}

npu_status npu_ccl_comm_query(npu_ccl_comm *comm)
{
    NPU_TRY(ccl_comm_check(comm));
    ccl_comm_check_device(comm);
    return ccl_comm_status(comm);
}

npu_status npu_ccl_synchronize(npu_stream *stream, npu_ccl_comm *comm)
{
    NPU_TRY(ccl_comm_check(comm));
    npu_status status = npu_stream_synchronize(stream);

    NPU_TRY(npu_ccl_comm_query(comm));
    return status;
}

npu_status npu_ccl_comm_lost_ranks(npu_ccl_comm *comm, int *out_ranks, int *out_count)
{
    NPU_TRY(ccl_comm_check(comm));
    if (!out_ranks || !out_count)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "out_ranks or out_count is NULL");
    *out_count = 0;
    for (int rank = 0; rank < comm->rank_count; rank++)
        if (comm->peers[rank].lost)
            out_ranks[(*out_count)++] = rank;
    return NPU_OK;
}

npu_status npu_ccl_comm_set_timeout(npu_ccl_comm *comm, uint64_t timeout_ms)
{
    NPU_TRY(ccl_comm_check(comm));
    comm->timeout_ms = timeout_ms ? timeout_ms : NPU_CCL_DEFAULT_TIMEOUT_MS;
    return NPU_OK;
}

npu_status npu_ccl_comm_info(npu_ccl_comm *comm, npu_ccl_info *out_info)
{
    NPU_TRY(ccl_comm_check(comm));
    if (!out_info || out_info->struct_size < sizeof(*out_info))
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                        "out_info is NULL, or was not set to NPU_CCL_INFO_INIT");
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
