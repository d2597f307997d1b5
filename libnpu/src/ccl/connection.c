// SPDX-License-Identifier: MIT
#include "connection.h"

#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define SEND_TIMEOUT_MS 1000
#define NAME_SIZE       32

static const char *socket_name(uint64_t name, char out_text[NAME_SIZE])
{
    snprintf(out_text, NAME_SIZE, "@npu-ccl-%016" PRIx64, name);
    return out_text;
}

static struct ccl_digest proof(const struct ccl_digest *secret, const char *side, uint64_t name,
                               struct ccl_digest client_nonce, struct ccl_digest listener_nonce)
{
    struct {
        struct ccl_digest nonces[2];
        uint64_t name;
    } text = {{client_nonce, listener_nonce}, name};

    return ccl_hmac(secret, side, &text, sizeof(text));
}

npu_status ccl_listener_open(struct ccl_listener *listener, uint64_t name,
                             const union ccl_address *address, const struct ccl_digest *secret)
{
    struct ccl_endpoint *endpoint = &listener->endpoint;
    socklen_t size = ccl_address_size(address);
    char text[NAME_SIZE], host[NI_MAXHOST] = "?", port[NI_MAXSERV] = "?";

    *listener = (struct ccl_listener){.fds = {-1, -1}, .endpoint.name = name, .secret = *secret};
    NPU_TRY(npu_ccl_host_id(&endpoint->host));
    if (!name)
        NPU_TRY(npu_random(&endpoint->name, sizeof(endpoint->name)));
    listener->fds[0] = npu_socket_listen_unix(socket_name(endpoint->name, text), SOCK_STREAM);
    if (listener->fds[0] < 0)
        return npu_fail(errno == EADDRINUSE ? NPU_ERROR_INVALID_STATE : NPU_ERROR_SYSTEM,
                        "cannot listen on a Unix socket: %m");
    if (address->any.sa_family == AF_UNSPEC)
        return NPU_OK;
    getnameinfo(&address->any, size, host, sizeof(host), port, sizeof(port),
                NI_NUMERICHOST | NI_NUMERICSERV);
    listener->fds[1] = npu_socket_listen_tcp(&address->any, size);
    if (listener->fds[1] < 0 || getsockname(listener->fds[1], &endpoint->address.any, &size))
        return npu_fail(NPU_ERROR_SYSTEM, "cannot listen on %s port %s: %m", host, port);
    return NPU_OK;
}

void ccl_listener_close(struct ccl_listener *listener)
{
    npu_socket_close(&listener->fds[0]);
    npu_socket_close(&listener->fds[1]);
    while (listener->pending_count)
        npu_socket_close(&listener->pending[--listener->pending_count].fd);
}

static int take_pending(struct ccl_listener *listener, size_t index)
{
    int fd = listener->pending[index].fd;

    memmove(&listener->pending[index], &listener->pending[index + 1],
            (--listener->pending_count - index) * sizeof(listener->pending[0]));
    return fd;
}

static void begin_handshake(struct ccl_listener *listener, int listening_fd)
{
    int fd = npu_socket_accept(listening_fd);

    if (fd < 0) {
        /* The listener stays readable while descriptors are short; do not spin on it. */
        if (errno == EMFILE || errno == ENFILE)
            usleep(10000);
        return;
    }
    if (listener->pending_count == NPU_COUNT_OF(listener->pending))
        close(take_pending(listener, 0));
    listener->pending[listener->pending_count++] = (struct ccl_handshake){.fd = fd};
}

/* Answers the client's nonce, or its proof. Returns false to turn the client away. */
static bool answer(const struct ccl_listener *listener, struct ccl_handshake *client)
{
    const struct ccl_digest *secret = &listener->secret;
    uint64_t name = listener->endpoint.name;

    if (client->received == sizeof(client->heard[0]))
        return !npu_random(&client->nonce, sizeof(client->nonce)) &&
               ccl_send(client->fd, &client->nonce, sizeof(client->nonce), NULL);

    struct ccl_digest theirs = proof(secret, "client", name, client->heard[0], client->nonce);
    struct ccl_digest mine = proof(secret, "listener", name, client->heard[0], client->nonce);

    return ccl_digest_equal(&theirs, &client->heard[1]) &&
           ccl_send(client->fd, &mine, sizeof(mine), NULL);
}

/* Never waits, so a silent client holds up nobody. Returns the connection once it is proved. */
static int continue_handshake(struct ccl_listener *listener, size_t index)
{
    struct ccl_handshake *client = &listener->pending[index];
    size_t wanted = sizeof(client->heard[0]) - client->received % sizeof(client->heard[0]);
    ssize_t size = recv(client->fd, (char *)client->heard + client->received, wanted, 0);

    if (size < 0 && errno == EAGAIN)
        return -1;
    client->received += size > 0 ? size : 0;
    if (size <= 0 || ((size_t)size == wanted && !answer(listener, client))) {
        close(take_pending(listener, index));
        return -1;
    }
    return client->received == sizeof(client->heard) ? take_pending(listener, index) : -1;
}

int ccl_listener_accept(struct ccl_listener *listener, struct pollfd *watched, size_t watched_count,
                        uint64_t deadline)
{
    for (size_t i = 0; i < watched_count; i++)
        watched[i].revents = 0;
    do {
        size_t own = 2 + listener->pending_count;
        struct pollfd fds[own + watched_count];
        bool alarm = false;

        for (size_t i = 0; i < own; i++)
            fds[i] =
                (struct pollfd){i < 2 ? listener->fds[i] : listener->pending[i - 2].fd, POLLIN, 0};
        memcpy(fds + own, watched, watched_count * sizeof(*watched));
        if (npu_poll(fds, own + watched_count, deadline) < 0)
            return -1;
        for (size_t i = 0; i < watched_count; i++)
            alarm |= (watched[i].revents = fds[own + i].revents) != 0;
        if (alarm) {
            errno = ECONNRESET;
            return -1;
        }
        /* Backwards, since taking one moves those after it. */
        for (size_t i = own; i-- > 2;) {
            int fd = fds[i].revents ? continue_handshake(listener, i - 2) : -1;

            if (fd >= 0)
                return fd;
        }
        for (size_t i = 0; i < 2; i++)
            if (fds[i].revents)
                begin_handshake(listener, fds[i].fd);
    } while (npu_now() < deadline);
    errno = ETIMEDOUT;
    return -1;
}

int ccl_connect(const struct ccl_endpoint *endpoint, bool local, uint64_t deadline)
{
    char text[NAME_SIZE];

    if (local)
        return npu_socket_connect_unix(socket_name(endpoint->name, text), SOCK_STREAM, deadline);
    return npu_socket_connect_tcp(&endpoint->address.any, ccl_address_size(&endpoint->address),
                                  deadline);
}

bool ccl_authenticate(int fd, const struct ccl_endpoint *endpoint, const struct ccl_digest *secret,
                      uint64_t deadline)
{
    struct ccl_digest nonce, their_nonce, heard;

    if (npu_random(&nonce, sizeof(nonce)) || !ccl_send(fd, &nonce, sizeof(nonce), NULL) ||
        !ccl_receive(fd, &their_nonce, sizeof(their_nonce), deadline))
        return false;

    struct ccl_digest mine = proof(secret, "client", endpoint->name, nonce, their_nonce);
    struct ccl_digest theirs = proof(secret, "listener", endpoint->name, nonce, their_nonce);

    if (!ccl_send(fd, &mine, sizeof(mine), NULL) ||
        !ccl_receive(fd, &heard, sizeof(heard), deadline))
        return false;
    errno = EKEYREJECTED;
    return ccl_digest_equal(&heard, &theirs);
}

bool ccl_send(int fd, const void *data, size_t size, const int *fds)
{
    /* Half a message would garble the rest, and callers hold locks. */
    NPU_UNINTERRUPTIBLE();
    return npu_socket_send(fd, data, size, fds, fds ? NPU_SOCKET_MAX_FDS : 0,
                           npu_deadline_ms(SEND_TIMEOUT_MS));
}
