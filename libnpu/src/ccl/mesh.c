// SPDX-License-Identifier: MIT
#include "mesh.h"

npu_status ccl_mesh_error(int rank)
{
    if (errno == EINTR)
        return npu_fail(NPU_ERROR_INTERRUPTED, "interrupted while waiting for rank %d", rank);
    if (errno == ETIMEDOUT)
        return npu_fail(NPU_ERROR_TIMEOUT, "timed out: rank %d did not finish joining", rank);
    if (errno == EMFILE || errno == ENFILE)
        return npu_fail(NPU_ERROR_LIMIT, "cannot connect to rank %d: %m", rank);
    return npu_fail(NPU_ERROR_REMOTE, "rank %d gave up joining, died or is out of reach (%m)",
                    rank);
}

static npu_status accept_higher_ranks(npu_ccl_comm *comm, struct ccl_listener *listener,
                                      struct pollfd *watched, uint64_t deadline)
{
    for (int missing = comm->rank + 1; missing < comm->rank_count;) {
        if (comm->peers[missing].fd >= 0) {
            missing++;
            continue;
        }
        int fd = ccl_listener_accept(listener, watched, comm->rank_count, deadline);
        int32_t rank;

        if (fd < 0) {
            for (rank = missing; rank < comm->rank_count; rank++)
                if (watched[rank].revents)
                    return ccl_mesh_error(rank);
            return ccl_mesh_error(missing);
        }
        if (!ccl_receive(fd, &rank, sizeof(rank), deadline) || rank < missing ||
            rank >= comm->rank_count || comm->peers[rank].fd >= 0) {
            npu_socket_close(&fd);
            if (errno == EINTR)
                return ccl_mesh_error(missing);
            continue;
        }
        comm->peers[rank].fd = fd;
        npu_socket_close(&watched[rank].fd);
    }
    return NPU_OK;
}

/*
 * Of each pair, the higher rank connects to the lower. The lower one connects too but stays silent:
 * that connection breaks if the higher rank dies before it has called.
 */
static npu_status connect_all(npu_ccl_comm *comm, struct ccl_plan *plan, struct pollfd *watched,
                              uint64_t deadline)
{
    int32_t self = comm->rank;

    for (int rank = 0; rank < comm->rank_count; rank++) {
        struct ccl_peer *peer = &comm->peers[rank];
        int *fd = rank < self ? &peer->fd : &watched[rank].fd;

        if (rank != self && (*fd = ccl_connect(&plan->peers[rank].endpoint,
                                               peer->host == comm->host, deadline)) < 0)
            return ccl_mesh_error(rank);
    }
    for (int rank = 0; rank < self; rank++) {
        int fd = comm->peers[rank].fd;

        if (!ccl_authenticate(fd, &plan->peers[rank].endpoint, &comm->secret, deadline) ||
            !ccl_send(fd, &self, sizeof(self), NULL))
            return ccl_mesh_error(rank);
    }
    return accept_higher_ranks(comm, &plan->listener, watched, deadline);
}

npu_status ccl_mesh_connect(npu_ccl_comm *comm, struct ccl_plan *plan, uint64_t deadline)
{
    struct pollfd watched[NPU_CCL_MAX_RANKS];

    for (int rank = 0; rank < NPU_CCL_MAX_RANKS; rank++)
        watched[rank] = (struct pollfd){-1, POLLRDHUP, 0};
    npu_status status = connect_all(comm, plan, watched, deadline);

    for (int rank = 0; rank < NPU_CCL_MAX_RANKS; rank++)
        npu_socket_close(&watched[rank].fd);
    return status;
}

void ccl_mesh_send(npu_ccl_comm *comm, int rank, const struct ccl_message *message, const int *fds)
{
    struct ccl_peer *peer = &comm->peers[rank];

    if (peer->fd >= 0)
        ccl_send(peer->fd, message, sizeof(*message), peer->host == comm->host ? fds : NULL);
}

void ccl_mesh_broadcast(npu_ccl_comm *comm, const struct ccl_message *message, const int *fds)
{
    for (int rank = 0; rank < comm->rank_count; rank++)
        ccl_mesh_send(comm, rank, message, fds);
}
