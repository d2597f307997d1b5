// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "proxy.h"

npu_status ccl_order_init(struct ccl_order *order)
{
    pthread_mutex_init(&order->lock, NULL);
    return npu_event_create(0, &order->last);
}

void ccl_order_fini(struct ccl_order *order)
{
    if (order->last)
        npu_event_destroy(order->last);
}

/* The slots are in the sender's staging. */
static void attach_local(npu_ccl_comm *comm, struct ccl_pipe *pipe, int local,
                         enum ccl_traffic traffic, enum ccl_direction direction)
{
    int sender = direction == CCL_OUT ? comm->local : local;
    int receiver = direction == CCL_OUT ? local : comm->local;

    pipe->mine = ccl_comm_control(comm)->pipes[local][traffic][direction];
    pipe->theirs = comm->controls[local]->pipes[comm->local][traffic][!direction];
    for (int slot = 0; slot < CCL_SLOTS; slot++)
        pipe->slots[slot] =
            comm->stagings[sender] + ccl_slots_offset(receiver, traffic) + slot * CCL_SLOT_SIZE;
}

static npu_status pipe_create(npu_ccl_comm *comm, int rank, enum ccl_traffic traffic,
                              enum ccl_direction direction)
{
    struct ccl_peer *peer = &comm->peers[rank];
    struct ccl_pipe *pipe = calloc(1, sizeof(*pipe));

    NPU_TRY_ALLOC(pipe);
    npu_status status = ccl_order_init(&pipe->order);

    if (!status && peer->host == comm->host)
        attach_local(comm, pipe, peer->local, traffic, direction);
    else if (!status)
        status = ccl_proxy_attach(comm->proxy, pipe, rank, traffic, direction);
    if (status) {
        ccl_pipe_destroy(pipe);
        return status;
    }
    /* In this order, either the failure finds the pipe or the pipe finds the failure. */
    peer->pipes[traffic][direction] = pipe;
    if (comm->failed) {
        NPU_GUARD(&comm->lock);
        ccl_comm_release(comm);
    }
    return NPU_OK;
}

npu_status ccl_pipe_get(npu_ccl_comm *comm, int peer, enum ccl_traffic traffic,
                        enum ccl_direction direction, struct ccl_pipe **out_pipe)
{
    struct ccl_pipe *_Atomic *pipe = &comm->peers[peer].pipes[traffic][direction];
    npu_status status = NPU_OK;

    if (npu_unlikely(!*pipe)) {
        NPU_GUARD(&comm->pipes_lock);
        if (!*pipe)
            status = pipe_create(comm, peer, traffic, direction);
    }
    *out_pipe = *pipe;
    return status;
}

void ccl_for_each_token(npu_ccl_comm *comm, ccl_token_fn *visit)
{
    for (int rank = 0; rank < comm->rank_count; rank++) {
        struct ccl_peer *peer = &comm->peers[rank];

        for (int set = 0; peer->host == comm->host && set < CCL_BARRIER_SETS; set++)
            visit(comm, &ccl_comm_control(comm)->barriers[peer->local][set], rank);
        for (int i = 0; i < CCL_PIPES_PER_PEER; i++) {
            struct ccl_pipe *pipe = ccl_peer_pipe(peer, i);

            for (int slot = 0; pipe && slot < CCL_SLOTS; slot++)
                visit(comm, &pipe->mine[slot], rank);
        }
    }
}

void ccl_pipe_destroy(struct ccl_pipe *pipe)
{
    if (!pipe)
        return;
    if (pipe->side_stream)
        npu_stream_destroy(pipe->side_stream);
    if (pipe->fork)
        npu_event_destroy(pipe->fork);
    ccl_order_fini(&pipe->order);
    free(pipe);
}
