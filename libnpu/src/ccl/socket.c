// SPDX-License-Identifier: MIT
#include "socket.h"

#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <limits.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <npu/ccl.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "runtime/runtime.h"

/* Messages are small, so a peer that takes none for this long has stopped. */
#define SEND_TIMEOUT_MS 1000

uint64_t ccl_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

uint64_t ccl_deadline(uint64_t timeout_ms)
{
    uint64_t deadline;

    return __builtin_add_overflow(ccl_now(), timeout_ms, &deadline) ? UINT64_MAX : deadline;
}

/* FNV-1a. It names things; it protects nothing. */
uint64_t ccl_hash(uint64_t seed, const void *data, size_t size)
{
    uint64_t hash = seed ^ 0xcbf29ce484222325;

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return hash;
}

npu_status ccl_random(void *data, size_t size)
{
    if (getentropy(data, size))
        return npu_fail(NPU_ERROR_SYSTEM, "cannot get random bytes: %m");
    return NPU_OK;
}

int ccl_poll(struct pollfd *fds, size_t count, uint64_t deadline)
{
    for (;;) {
        uint64_t now = ccl_now();
        uint64_t left = deadline > now ? deadline - now : 0;
        int ready = poll(fds, count, left > INT_MAX ? INT_MAX : (int)left);

        if (ready > 0 || (ready == 0 && left <= INT_MAX) || (ready < 0 && errno != EINTR))
            return ready;
    }
}

npu_status npu_ccl_host_id(uint64_t *out_id)
{
    static const char boot_path[] = "/proc/sys/kernel/random/boot_id";
    struct stat network;
    char boot[64];

    if (!out_id)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "out_id is NULL");
    int fd = open(boot_path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot open %s: %m", boot_path);
    ssize_t size = read(fd, boot, sizeof(boot));

    close(fd);
    if (size <= 0)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot read %s", boot_path);
    /* A kernel without network namespaces has no such file. */
    if (stat("/proc/thread-self/ns/net", &network))
        network.st_ino = 0;
    *out_id = ccl_hash(network.st_ino, boot, size) | 1;
    return NPU_OK;
}

socklen_t ccl_address_size(const union ccl_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

void ccl_address_set_port(union ccl_address *address, unsigned int port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

static void address_copy(union ccl_address *to, const struct sockaddr *from)
{
    *to = (union ccl_address){.any.sa_family = from->sa_family};
    memcpy(to, from, ccl_address_size(to));
}

npu_status ccl_address_resolve(const char *text, union ccl_address *out_address)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int error = getaddrinfo(text, NULL, &hints, &found);

    if (error)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "cannot resolve the address \"%s\": %s", text,
                        gai_strerror(error));
    address_copy(out_address, found->ai_addr);
    freeaddrinfo(found);
    return NPU_OK;
}

static bool interface_matches(const struct ifaddrs *interface, const char *text, int family)
{
    const struct sockaddr *address = interface->ifa_addr;

    if (!address || address->sa_family != family || !(interface->ifa_flags & IFF_UP))
        return false;
    if (family == AF_INET6 &&
        IN6_IS_ADDR_LINKLOCAL(&((const struct sockaddr_in6 *)address)->sin6_addr))
        return false;
    if (strcasecmp(text, "auto") == 0)
        return !(interface->ifa_flags & IFF_LOOPBACK);
    return strcmp(text, interface->ifa_name) == 0;
}

npu_status ccl_address_choose(const char *text, union ccl_address *out_address)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *interfaces;
    bool found = false;

    if (strcasecmp(text, "auto") != 0 && !if_nametoindex(text))
        return ccl_address_resolve(text, out_address);
    if (getifaddrs(&interfaces))
        return npu_fail(NPU_ERROR_SYSTEM, "cannot list the network interfaces: %m");
    for (int i = 0; i < 2; i++) {
        for (struct ifaddrs *each = interfaces; each && !found; each = each->ifa_next) {
            found = interface_matches(each, text, families[i]);
            if (found)
                address_copy(out_address, each->ifa_addr);
        }
    }
    freeifaddrs(interfaces);
    if (!found)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                        "no interface for \"%s\" is up and has an address", text);
    return NPU_OK;
}

static socklen_t unix_address(uint64_t name, struct sockaddr_un *out_address)
{
    *out_address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return offsetof(struct sockaddr_un, sun_path) + 1 +
           sprintf(out_address->sun_path + 1, "npu-ccl-%016" PRIx64, name);
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof(value));
}

/* An abstract socket has no permissions, so each end checks the other's user. */
static bool prepare_connection(int fd, bool local)
{
    if (local) {
        struct ucred peer;
        socklen_t size = sizeof(peer);

        errno = EACCES;
        return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
    }
    /* A host that vanishes sends no reset: notice within half a minute. */
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 10);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 5);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 4);
    return true;
}

static int close_keeping_errno(int fd)
{
    int error = errno;

    close(fd);
    errno = error;
    return -1;
}

static int open_socket(int family)
{
    return socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int listen_at(const struct sockaddr *address, socklen_t size)
{
    int fd = open_socket(address->sa_family);

    if (fd < 0)
        return -1;
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(fd, address, size) || listen(fd, SOMAXCONN))
        return close_keeping_errno(fd);
    return fd;
}

npu_status ccl_gate_open(struct ccl_gate *gate, uint64_t name, const union ccl_address *address,
                         const uint8_t *secret)
{
    struct ccl_endpoint *endpoint = &gate->endpoint;
    struct sockaddr_un local;

    *gate = (struct ccl_gate){.listeners = {-1, -1}, .endpoint.name = name};
    memcpy(gate->secret, secret, CCL_SECRET_SIZE);
    NPU_TRY(npu_ccl_host_id(&endpoint->host));
    if (!name)
        NPU_TRY(ccl_random(&endpoint->name, sizeof(endpoint->name)));
    gate->listeners[0] = listen_at((struct sockaddr *)&local, unix_address(endpoint->name, &local));
    if (gate->listeners[0] < 0)
        return npu_fail(errno == EADDRINUSE ? NPU_ERROR_INVALID_STATE : NPU_ERROR_SYSTEM,
                        "cannot listen on a Unix socket: %m");
    if (address->any.sa_family == AF_UNSPEC)
        return NPU_OK;

    socklen_t size = ccl_address_size(address);

    gate->listeners[1] = listen_at(&address->any, size);
    if (gate->listeners[1] < 0 || getsockname(gate->listeners[1], &endpoint->address.any, &size)) {
        char host[NI_MAXHOST] = "?", port[NI_MAXSERV] = "?";
        int error = errno;

        getnameinfo(&address->any, size, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
        ccl_gate_close(gate);
        return npu_fail(NPU_ERROR_SYSTEM, "cannot listen on %s port %s: %s", host, port,
                        strerror(error));
    }
    return NPU_OK;
}

void ccl_gate_close(struct ccl_gate *gate)
{
    ccl_socket_close(&gate->listeners[0]);
    ccl_socket_close(&gate->listeners[1]);
    while (gate->caller_count)
        ccl_socket_close(&gate->callers[--gate->caller_count].fd);
}

static int take_caller(struct ccl_gate *gate, int index)
{
    int fd = gate->callers[index].fd;

    memmove(&gate->callers[index], &gate->callers[index + 1],
            (--gate->caller_count - index) * sizeof(gate->callers[0]));
    return fd;
}

static void accept_caller(struct ccl_gate *gate, int listener)
{
    int fd = accept4(gate->listeners[listener], NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

    if (fd < 0) {
        /* The listener stays readable while descriptors are short; do not spin on it. */
        if (errno == EMFILE || errno == ENFILE)
            usleep(10000);
        return;
    }
    if (!prepare_connection(fd, listener == 0)) {
        close(fd);
        return;
    }
    if (gate->caller_count == sizeof(gate->callers) / sizeof(gate->callers[0]))
        close(take_caller(gate, 0));
    gate->callers[gate->caller_count++] = (struct ccl_caller){.fd = fd};
}

/* Returns the caller's connection once it has shown the secret. */
static int hear_caller(struct ccl_gate *gate, int index)
{
    struct ccl_caller *caller = &gate->callers[index];
    ssize_t size =
        recv(caller->fd, caller->secret + caller->received, CCL_SECRET_SIZE - caller->received, 0);
    uint8_t difference = size <= 0;

    if (size < 0 && errno == EAGAIN)
        return -1;
    if (size > 0 && (caller->received += size) < CCL_SECRET_SIZE)
        return -1;
    /* In constant time. */
    for (int i = 0; i < CCL_SECRET_SIZE; i++)
        difference |= caller->secret[i] ^ gate->secret[i];
    if (!difference)
        return take_caller(gate, index);
    close(take_caller(gate, index));
    return -1;
}

int ccl_gate_admit(struct ccl_gate *gate, struct pollfd *watched, size_t watched_count,
                   uint64_t deadline)
{
    for (;;) {
        size_t own = 2 + gate->caller_count;
        struct pollfd fds[own + watched_count];
        bool busy = false, alarm = false;

        for (size_t i = 0; i < own; i++)
            fds[i] =
                (struct pollfd){i < 2 ? gate->listeners[i] : gate->callers[i - 2].fd, POLLIN, 0};
        for (size_t i = 0; i < watched_count; i++) {
            watched[i].revents = 0;
            fds[own + i] = watched[i];
        }
        if (ccl_poll(fds, own + watched_count, deadline) <= 0)
            return -1;
        for (size_t i = own; i-- > 0;) {
            if (!fds[i].revents)
                continue;
            busy = true;
            if (i < 2) {
                accept_caller(gate, i);
                continue;
            }
            int fd = hear_caller(gate, i - 2);

            if (fd >= 0)
                return fd;
        }
        if (busy && ccl_now() < deadline)
            continue;
        for (size_t i = 0; i < watched_count; i++)
            alarm |= (watched[i].revents = fds[own + i].revents) != 0;
        if (alarm || busy)
            return -1;
    }
}

static bool await(int fd, short events, uint64_t deadline)
{
    int ready = ccl_poll(&(struct pollfd){fd, events, 0}, 1, deadline);

    if (ready == 0)
        errno = ETIMEDOUT;
    return ready > 0;
}

static bool connect_by(int fd, const struct sockaddr *address, socklen_t size, uint64_t deadline)
{
    if (connect(fd, address, size) == 0)
        return true;
    if (errno != EINPROGRESS || !await(fd, POLLOUT, deadline))
        return false;

    int error;

    if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)}))
        return false;
    errno = error;
    return !error;
}

int ccl_socket_connect(const struct ccl_endpoint *endpoint, bool local, const uint8_t *secret,
                       uint64_t deadline)
{
    struct sockaddr_un name;
    const struct sockaddr *address = local ? (struct sockaddr *)&name : &endpoint->address.any;
    socklen_t size =
        local ? unix_address(endpoint->name, &name) : ccl_address_size(&endpoint->address);
    int fd = open_socket(address->sa_family);

    if (fd < 0)
        return -1;
    if (!connect_by(fd, address, size, deadline) || !prepare_connection(fd, local) ||
        !ccl_socket_send(fd, secret, CCL_SECRET_SIZE, NULL))
        return close_keeping_errno(fd);
    return fd;
}

union fd_control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(CCL_MAX_FDS * sizeof(int))];
};

bool ccl_socket_send(int fd, const void *data, size_t size, const int *fds)
{
    struct iovec rest = {(void *)data, size};
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};
    union fd_control control = {
        .header = {CMSG_LEN(CCL_MAX_FDS * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};

    if (fds) {
        memcpy(CMSG_DATA(&control.header), fds, CCL_MAX_FDS * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
    }
    while (rest.iov_len) {
        ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);

        if (sent < 0) {
            if (errno != EAGAIN || !await(fd, POLLOUT, ccl_deadline(SEND_TIMEOUT_MS)))
                return false;
            continue;
        }
        rest = (struct iovec){(char *)rest.iov_base + sent, rest.iov_len - sent};
        message.msg_controllen = 0;
    }
    return true;
}

bool ccl_socket_receive(int fd, void *data, size_t size, int *fds, uint64_t deadline)
{
    struct iovec rest = {data, size};

    for (int i = 0; fds && i < CCL_MAX_FDS; i++)
        fds[i] = -1;
    while (rest.iov_len) {
        union fd_control control;
        struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1};

        if (fds && fds[0] < 0) {
            message.msg_control = &control;
            message.msg_controllen = sizeof(control);
        }
        ssize_t received = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);

        if (received == 0) {
            errno = ECONNRESET;
            return false;
        }
        if (received < 0) {
            if (errno != EAGAIN || !await(fd, POLLIN, deadline))
                return false;
            continue;
        }
        if (fds && CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
            memcpy(fds, CMSG_DATA(&control.header), control.header.cmsg_len - CMSG_LEN(0));
        rest = (struct iovec){(char *)rest.iov_base + received, rest.iov_len - received};
    }
    return true;
}

void ccl_socket_close(int *fd)
{
    if (*fd < 0)
        return;
    shutdown(*fd, SHUT_RDWR);
    close(*fd);
    *fd = -1;
}
