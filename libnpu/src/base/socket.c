// SPDX-License-Identifier: MIT
#include "base/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>

#define FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(NPU_SOCKET_MAX_FDS * sizeof(int))];
};

static int fail(int error)
{
    errno = error;
    return -1;
}

int npu_poll(struct pollfd *fds, size_t count, uint64_t deadline)
{
    for (;;) {
        uint64_t now = npu_now(), nap = deadline > now ? npu_min(deadline - now, NPU_NAP_NS) : 0;
        int ready = poll(fds, count, (int)((nap + NPU_MS - 1) / NPU_MS));

        if (ready > 0 || (ready < 0 && errno != EINTR))
            return ready;
        if (npu_check_interrupt())
            return fail(EINTR);
        if (!ready && npu_now() >= deadline)
            return fail(ETIMEDOUT);
    }
}

static bool await(int fd, short events, uint64_t deadline)
{
    return npu_poll(&(struct pollfd){fd, events, 0}, 1, deadline) > 0;
}

static int give_up(int fd, int error)
{
    close(fd);
    return fail(error);
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

/* An abstract socket has no permissions, so each end checks the other's user. */
static int check_user(int fd)
{
    struct ucred peer;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}))
        return give_up(fd, errno);
    return peer.uid == geteuid() ? fd : give_up(fd, EPERM);
}

static int finish_connection(int fd, int family)
{
    if (family == AF_UNIX)
        return check_user(fd);
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* A host that vanishes sends no reset. These notice it within half a minute. */
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, 30000);
    return fd;
}

static int listen_at(const struct sockaddr *address, socklen_t size, int type)
{
    int fd = socket(address->sa_family, type | FLAGS, 0);

    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    return bind(fd, address, size) || listen(fd, SOMAXCONN) ? give_up(fd, errno) : fd;
}

static int connect_to(const struct sockaddr *address, socklen_t size, int type, uint64_t deadline)
{
    int fd = socket(address->sa_family, type | FLAGS, 0), error;

    if (fd < 0)
        return -1;
    /* A Unix listener whose backlog is full gives nothing to wait on. */
    while ((error = connect(fd, address, size) ? errno : 0) == EAGAIN) {
        npu_poll(NULL, 0, npu_deadline_ms(1));
        if (errno != ETIMEDOUT || npu_now() >= deadline)
            return give_up(fd, errno);
    }
    if (error == EINPROGRESS &&
        (!await(fd, POLLOUT, deadline) ||
         getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)})))
        error = errno;
    return error ? give_up(fd, error) : finish_connection(fd, address->sa_family);
}

static bool unix_address(const char *name, struct sockaddr_un *out_address)
{
    *out_address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (strlen(name) >= sizeof(out_address->sun_path))
        return false;
    memcpy(out_address->sun_path, name, strlen(name));
    if (name[0] == '@')
        out_address->sun_path[0] = '\0';
    return true;
}

int npu_socket_listen_unix(const char *name, int type)
{
    struct sockaddr_un address;

    if (!unix_address(name, &address))
        return fail(ENAMETOOLONG);
    return listen_at((struct sockaddr *)&address, sizeof(address), type);
}

int npu_socket_connect_unix(const char *name, int type, uint64_t deadline)
{
    struct sockaddr_un address;

    if (!unix_address(name, &address))
        return fail(ENAMETOOLONG);
    return connect_to((struct sockaddr *)&address, sizeof(address), type, deadline);
}

int npu_socket_listen_tcp(const struct sockaddr *address, socklen_t size)
{
    return listen_at(address, size, SOCK_STREAM);
}

int npu_socket_connect_tcp(const struct sockaddr *address, socklen_t size, uint64_t deadline)
{
    return connect_to(address, size, SOCK_STREAM, deadline);
}

int npu_socket_accept(int listener)
{
    struct sockaddr peer = {0};
    int fd = accept4(listener, &peer, &(socklen_t){sizeof(peer)}, FLAGS);

    return fd < 0 ? -1 : finish_connection(fd, peer.sa_family);
}

static void advance(struct iovec *rest, size_t size)
{
    *rest = (struct iovec){(char *)rest->iov_base + size, rest->iov_len - size};
}

bool npu_socket_send(int fd, const void *data, size_t size, const int *fds, size_t fd_count,
                     uint64_t deadline)
{
    struct iovec rest = {(void *)data, size};
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
    union rights rights = {.bytes = {0}};

    if (fd_count) {
        rights.header = (struct cmsghdr){CMSG_LEN(fd_count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof(int));
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
    }
    while (rest.iov_len) {
        ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);

        if (sent >= 0) {
            advance(&rest, sent);
            message.msg_controllen = 0;
        } else if (errno != EAGAIN || !await(fd, POLLOUT, deadline)) {
            return false;
        }
    }
    return true;
}

/* Returns 0 or an errno. Descriptors come with the first byte. */
static int receive_all(int fd, struct iovec rest, int *out_fds, size_t fd_count, uint64_t deadline)
{
    int ends = 0;

    while (rest.iov_len) {
        union rights rights;
        struct msghdr message = {.msg_iov = &rest,
                                 .msg_iovlen = 1,
                                 .msg_control = &rights,
                                 .msg_controllen = fd_count ? CMSG_LEN(fd_count * sizeof(int)) : 0};
        ssize_t received = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);

        if (received < 0 && errno == EAGAIN && await(fd, POLLIN, deadline))
            continue;
        /* If the peer sends and closes during the call, Linux may report the end a packet early. */
        if (!received && !ends++)
            continue;
        if (received <= 0)
            return received ? errno : ECONNRESET;
        if (fd_count && CMSG_FIRSTHDR(&message) && rights.header.cmsg_type == SCM_RIGHTS)
            memcpy(out_fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
        if (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))
            return message.msg_flags & MSG_CTRUNC ? EMFILE : EPROTO;
        advance(&rest, received);
        fd_count = 0;
    }
    return 0;
}

bool npu_socket_receive(int fd, void *data, size_t size, int *out_fds, size_t fd_count,
                        uint64_t deadline)
{
    for (size_t i = 0; i < fd_count; i++)
        out_fds[i] = -1;
    int error = receive_all(fd, (struct iovec){data, size}, out_fds, fd_count, deadline);

    for (size_t i = 0; error && i < fd_count; i++)
        npu_close(&out_fds[i]);
    errno = error;
    return !error;
}

void npu_socket_close(int *fd)
{
    int error = errno;

    if (*fd < 0)
        return;
    shutdown(*fd, SHUT_RDWR);
    *fd = give_up(*fd, error);
}
