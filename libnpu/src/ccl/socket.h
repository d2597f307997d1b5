/* SPDX-License-Identifier: MIT */
/*
 * The sockets over which ranks meet and watch each other: abstract Unix sockets within a host, TCP
 * between hosts. No payload travels here. Deadlines are in ccl_now() milliseconds.
 */
#ifndef NPU_CCL_SOCKET_H
#define NPU_CCL_SOCKET_H

#include <netinet/in.h>
#include <npu/base.h>
#include <poll.h>

#define CCL_SECRET_SIZE 32
#define CCL_MAX_FDS     2

union ccl_address {
    struct sockaddr any; /* AF_UNSPEC for none */
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* How to reach a listener. */
struct ccl_endpoint {
    uint64_t host; /* from npu_ccl_host_id(); 0 if unknown */
    uint64_t name; /* of its Unix socket */
    union ccl_address address;
};

/* A connection that has not shown the secret yet. */
struct ccl_caller {
    int fd;
    size_t received;
    uint8_t secret[CCL_SECRET_SIZE];
};

/* A listener that lets in only those who know the secret. */
struct ccl_gate {
    int listeners[2];
    struct ccl_endpoint endpoint;
    uint8_t secret[CCL_SECRET_SIZE];
    struct ccl_caller callers[320]; /* oldest first; room for every rank and some strangers */
    int caller_count;
};

uint64_t ccl_now(void);
uint64_t ccl_deadline(uint64_t timeout_ms);
uint64_t ccl_hash(uint64_t seed, const void *data, size_t size);
npu_status ccl_random(void *data, size_t size);
/* poll(), until the deadline and through signals. */
int ccl_poll(struct pollfd *fds, size_t count, uint64_t deadline);

/* An IP address, or a host's name. */
npu_status ccl_address_resolve(const char *text, union ccl_address *out_address);
/* The same, or an interface's name, or "auto". */
npu_status ccl_address_choose(const char *text, union ccl_address *out_address);
void ccl_address_set_port(union ccl_address *address, unsigned int port);
socklen_t ccl_address_size(const union ccl_address *address);

/* A name of 0 picks one, a port of 0 too. Without an address it stays off the network. */
npu_status ccl_gate_open(struct ccl_gate *gate, uint64_t name, const union ccl_address *address,
                         const uint8_t *secret);
void ccl_gate_close(struct ccl_gate *gate);
/* The next admitted connection; -1 at the deadline, or when one of watched has an event. */
int ccl_gate_admit(struct ccl_gate *gate, struct pollfd *watched, size_t watched_count,
                   uint64_t deadline);

/* Connects and shows the secret. These three return -1 or false with errno set. */
int ccl_socket_connect(const struct ccl_endpoint *endpoint, bool local, const uint8_t *secret,
                       uint64_t deadline);
/* fds is NULL or holds CCL_MAX_FDS; those that did not arrive are -1. */
bool ccl_socket_send(int fd, const void *data, size_t size, const int *fds);
bool ccl_socket_receive(int fd, void *data, size_t size, int *fds, uint64_t deadline);
/* Ends the connection even if a forked child shares it, and stores -1. */
void ccl_socket_close(int *fd);

#endif
