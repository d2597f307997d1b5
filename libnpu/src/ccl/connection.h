/* SPDX-License-Identifier: MIT */
/*
 * DOC: Connections between ranks
 *
 * Ranks find and watch each other over abstract Unix sockets within a host, and TCP between hosts.
 * No payload travels here. Both ends prove that they know the job's secret, without sending it:
 *
 *     client -> listener   the client's nonce
 *     listener -> client   the listener's nonce
 *     client -> listener   HMAC(secret, "client", both nonces, the listener's name)
 *     listener -> client   HMAC(secret, "listener", the same)
 *
 * Failures are reported as in base/socket.h.
 */
#ifndef NPU_CCL_CONNECTION_H
#define NPU_CCL_CONNECTION_H

#include <npu/ccl.h>

#include "address.h"
#include "base/socket.h"
#include "digest.h"

/* How to reach a listener. */
struct ccl_endpoint {
    uint64_t host; /* from npu_ccl_host_id(); 0 if unknown */
    uint64_t name; /* of its Unix socket */
    union ccl_address address;
};

/* A client that has not proved the secret yet. */
struct ccl_handshake {
    int fd;
    size_t received;            /* bytes of heard */
    struct ccl_digest heard[2]; /* its nonce, then its proof */
    struct ccl_digest nonce;    /* the listener's */
};

struct ccl_listener {
    int fds[2]; /* Unix and TCP */
    struct ccl_endpoint endpoint;
    struct ccl_digest secret;
    /* Oldest first. There is room for every rank, and for some strangers. */
    struct ccl_handshake pending[NPU_CCL_MAX_RANKS + 64];
    size_t pending_count;
};

/*
 * A name of 0 picks one, and so does a port of 0. Without an address it stays off the network.
 * NPU_ERROR_INVALID_STATE means that the name is taken. It may be closed after a failure too.
 */
npu_status ccl_listener_open(struct ccl_listener *listener, uint64_t name,
                             const union ccl_address *address, const struct ccl_digest *secret);
void ccl_listener_close(struct ccl_listener *listener);
/* The next client to prove the secret. Fails with ECONNRESET when one of watched has an event. */
int ccl_listener_accept(struct ccl_listener *listener, struct pollfd *watched, size_t watched_count,
                        uint64_t deadline);

/* Only connects, which needs no help from the listener's thread. */
int ccl_connect(const struct ccl_endpoint *endpoint, bool local, uint64_t deadline);
/* The client's half of the handshake. Fails with EKEYREJECTED if the listener's proof is wrong. */
bool ccl_authenticate(int fd, const struct ccl_endpoint *endpoint, const struct ccl_digest *secret,
                      uint64_t deadline);

/* Messages are small, so this gives up on a peer that takes none for a second. fds may be NULL. */
bool ccl_send(int fd, const void *data, size_t size, const int *fds);

static inline bool ccl_receive(int fd, void *data, size_t size, uint64_t deadline)
{
    return npu_socket_receive(fd, data, size, NULL, 0, deadline);
}

#endif
