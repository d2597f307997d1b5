// SPDX-License-Identifier: MIT
#include "mesh.h"

#include <errno.h>

static npu_status peer_error(int rank)
{
    if (errno == ETIMEDOUT)
        return npu_fail(NPU_ERROR_TIMEOUT, "timed out: rank %d did not finish joining", rank);
    if (errno == EMFILE || errno == ENFILE)
        return npu_fail(NPU_ERROR_LIMIT, "cannot connect to rank %d: %m", rank);
    return npu_fail(NPU_ERROR_REMOTE, "rank %d died, or is out of reach, while joining (%m)", rank);
}

/* Of a pair's two connections, the one that the higher rank made stays. */
static int *connection(npu_ccl_comm *comm, int *spares, int rank, bool outgoing)
{
    return outgoing == (rank < comm->rank) ? &comm->peers[rank].fd : &spares[rank];
}

npu_status ccl_mesh_connect(npu_ccl_comm *comm, struct ccl_plan *plan, uint64_t deadline,
                            int *out_spares)
{
    struct pollfd outgoing[NPU_CCL_MAX_RANKS];
    int32_t self = comm->rank;

    /* Calling everyone gives each rank a connection to watch while it waits for their calls. */
    for (int rank = 0; rank < comm->rank_count; rank++) {
        outgoing[rank] = (struct pollfd){-1, POLLRDHUP, 0};
        if (rank == self)
            continue;
        int fd = ccl_socket_connect(&plan->cards[rank].endpoint,
                                    comm->peers[rank].host == comm->host, comm->secret, deadline);

        *connection(comm, out_spares, rank, true) = outgoing[rank].fd = fd;
        if (fd < 0 || !ccl_socket_send(fd, &self, sizeof(self), NULL))
            return peer_error(rank);
    }
    for (int missing = 0; missing < comm->rank_count;) {
        if (missing == self || *connection(comm, out_spares, missing, false) >= 0) {
            missing++;
            continue;
        }
        int fd = ccl_gate_admit(&plan->gate, outgoing, comm->rank_count, deadline);
        int32_t rank;

        if (fd < 0) {
            errno = ECONNRESET;
            for (rank = 0; rank < comm->rank_count; rank++)
                if (outgoing[rank].revents)
                    return peer_error(rank);
            errno = ETIMEDOUT;
            return peer_error(missing);
        }
        if (ccl_socket_receive(fd, &rank, sizeof(rank), NULL, deadline) && rank >= 0 &&
            rank < comm->rank_count && rank != self &&
            *connection(comm, out_spares, rank, false) < 0)
            *connection(comm, out_spares, rank, false) = fd;
        else
            ccl_socket_close(&fd);
    }
    return NPU_OK;
}

void ccl_mesh_broadcast(npu_ccl_comm *comm, const struct ccl_message *message, const int *fds)
{
    /* A broken connection is noticed by whoever reads from it. */
    for (int rank = 0; rank < comm->rank_count; rank++) {
        struct ccl_peer *peer = &comm->peers[rank];

        if (peer->fd >= 0)
            ccl_socket_send(peer->fd, message, sizeof(*message),
                            peer->host == comm->host ? fds : NULL);
    }
}

npu_status ccl_mesh_receive(npu_ccl_comm *comm, int rank, struct ccl_message *out_message,
                            int *out_fds, uint64_t deadline)
{
    if (!ccl_socket_receive(comm->peers[rank].fd, out_message, sizeof(*out_message), out_fds,
                            deadline))
        return peer_error(rank);
    if (out_message->error.status)
        return npu_fail(NPU_ERROR_REMOTE, "rank %d cannot join: %.300s", rank,
                        out_message->error.text);
    return NPU_OK;
}
