/* SPDX-License-Identifier: MIT */
/*
 * Unix and TCP sockets with deadlines. A call that fails returns -1 or false and sets errno:
 * ETIMEDOUT at the deadline, EINTR if the program interrupted the wait, ECONNRESET if the peer has
 * closed its end, and EPERM if the peer of a Unix socket belongs to another user.
 */
#ifndef NPU_SOCKET_H
#define NPU_SOCKET_H

#include <poll.h>
#include <sys/socket.h>

#include "base/support.h"

#define NPU_SOCKET_MAX_FDS 2

/* poll(). Returns how many descriptors are ready, which is never 0. */
int npu_poll(struct pollfd *fds, size_t count, uint64_t deadline);

/* type is SOCK_STREAM or SOCK_SEQPACKET. A name that begins with '@' is an abstract one. */
int npu_socket_listen_unix(const char *name, int type);
int npu_socket_connect_unix(const char *name, int type, uint64_t deadline);

int npu_socket_listen_tcp(const struct sockaddr *address, socklen_t size);
int npu_socket_connect_tcp(const struct sockaddr *address, socklen_t size, uint64_t deadline);

/* Does not wait. */
int npu_socket_accept(int listener);

/* Sends all of data, and with it copies of fd_count descriptors. */
bool npu_socket_send(int fd, const void *data, size_t size, const int *fds, size_t fd_count,
                     uint64_t deadline);
/* Receives exactly size bytes. Descriptors that did not come are -1, as all are after a failure. */
bool npu_socket_receive(int fd, void *data, size_t size, int *out_fds, size_t fd_count,
                        uint64_t deadline);

/* Ends the connection even if a forked child shares it. Stores -1, and accepts -1. */
void npu_socket_close(int *fd);

#endif
