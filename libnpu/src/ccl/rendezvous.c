// SPDX-License-Identifier: MIT
#include "rendezvous.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/runtime.h"

#define ROOT_MAGIC "NCCR"
/* A rank sends its request right after the secret. */
#define REQUEST_TIMEOUT_MS 10000
/* The server keeps the ranks' deadlines, since it knows who is missing. They allow it this long. */
#define REPLY_GRACE_MS 10000
#define RETRY_US       20000

_Static_assert(sizeof(struct ccl_root) <= sizeof(npu_ccl_root_info), "the root info is too small");

struct request {
    uint32_t protocol;
    int32_t rank;
    int32_t rank_count;
    uint64_t timeout_ms;
    struct ccl_card card;
    struct ccl_error error;
};

/* The reply is a struct ccl_error and, if that is NPU_OK, the cards. */
struct server {
    struct ccl_gate gate;
    int rank_count; /* 0 until the first rank comes */
    int first_rank;
    int callers;
    uint64_t deadline;
    struct ccl_error error;
    struct pollfd ranks[NPU_CCL_MAX_RANKS];
    struct ccl_card cards[NPU_CCL_MAX_RANKS];
};

npu_status ccl_error_set(struct ccl_error *error, npu_status status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->text, sizeof(error->text), format, arguments);
    va_end(arguments);
    error->status = status;
    return status;
}

npu_status ccl_error_catch(struct ccl_error *error, npu_status status)
{
    return status ? ccl_error_set(error, status, "%s", npu_last_error()) : NPU_OK;
}

npu_status ccl_error_raise(const struct ccl_error *error)
{
    if (!error->status)
        return NPU_OK;
    return npu_fail(error->status, "%.*s", (int)sizeof(error->text), error->text);
}

npu_status ccl_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *data)
{
    sigset_t all, saved;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int error = pthread_create(thread, NULL, run, data);

    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (error)
        return npu_fail(NPU_ERROR_SYSTEM, "cannot start a thread: %s", strerror(error));
    pthread_setname_np(*thread, name);
    return NPU_OK;
}

static void server_reply(struct server *server, int *fd)
{
    if (ccl_socket_send(*fd, &server->error, sizeof(server->error), NULL) && !server->error.status)
        ccl_socket_send(*fd, server->cards, server->rank_count * sizeof(server->cards[0]), NULL);
    ccl_socket_close(fd);
}

static void server_reply_to_all(struct server *server)
{
    for (int rank = 0; rank < NPU_CCL_MAX_RANKS; rank++)
        if (server->ranks[rank].fd >= 0)
            server_reply(server, &server->ranks[rank].fd);
}

static npu_status server_check(struct server *server, const struct request *request)
{
    struct ccl_error *error = &server->error;
    int rank = request->rank;

    if (error->status)
        return error->status;
    if (request->error.status)
        return ccl_error_set(error, NPU_ERROR_REMOTE, "rank %d cannot join: %.300s", rank,
                             request->error.text);
    if (request->rank_count != server->rank_count)
        return ccl_error_set(error, NPU_ERROR_MISMATCH,
                             "rank %d expects %d ranks, but rank %d expects %d", server->first_rank,
                             server->rank_count, rank, request->rank_count);
    if (rank < 0 || rank >= server->rank_count)
        return ccl_error_set(error, NPU_ERROR_MISMATCH, "rank %d is not among %d ranks", rank,
                             server->rank_count);
    if (server->ranks[rank].fd >= 0)
        return ccl_error_set(error, NPU_ERROR_MISMATCH,
                             "duplicate rank %d: processes %d and %d both claim it", rank,
                             server->cards[rank].pid, request->card.pid);
    return NPU_OK;
}

static void server_greet(struct server *server, int fd)
{
    struct request request;

    if (!ccl_socket_receive(fd, &request, sizeof(request), NULL,
                            ccl_deadline(REQUEST_TIMEOUT_MS)) ||
        request.protocol != CCL_PROTOCOL) {
        ccl_socket_close(&fd);
        return;
    }
    if (!server->callers++ || ccl_deadline(request.timeout_ms) < server->deadline)
        server->deadline = ccl_deadline(request.timeout_ms);
    if (!server->rank_count && request.rank_count > 0 && request.rank_count <= NPU_CCL_MAX_RANKS) {
        server->rank_count = request.rank_count;
        server->first_rank = request.rank;
    }
    if (server_check(server, &request)) {
        /* Stay for as many callers as anyone expects, so that each hears the cause. */
        if (request.rank_count > server->rank_count && request.rank_count <= NPU_CCL_MAX_RANKS)
            server->rank_count = request.rank_count;
        server_reply(server, &fd);
        return;
    }
    server->ranks[request.rank].fd = fd;
    server->cards[request.rank] = request.card;
}

static void server_time_out(struct server *server)
{
    char missing[200] = "";
    size_t length = 0;
    int count = 0;

    for (int rank = 0; rank < server->rank_count; rank++)
        if (server->ranks[rank].fd < 0 && count++ < 16)
            length += sprintf(missing + length, "%s%d", length ? ", " : "", rank);
    ccl_error_set(&server->error, NPU_ERROR_TIMEOUT, "timed out: rank%s %s%s of %d never joined",
                  count > 1 ? "s" : "", missing, count > 16 ? ", ..." : "", server->rank_count);
}

static void *server_run(void *data)
{
    struct server *server = data;

    while (!server->rank_count || server->callers < server->rank_count) {
        int fd = ccl_gate_admit(&server->gate, server->ranks, server->rank_count, server->deadline);
        int gone = 0;

        while (gone < server->rank_count && !server->ranks[gone].revents)
            gone++;
        if (fd >= 0) {
            server_greet(server, fd);
        } else if (gone < server->rank_count) {
            ccl_error_set(&server->error, NPU_ERROR_REMOTE,
                          "rank %d died while it waited for the others to join", gone);
        } else {
            if (!server->error.status)
                server_time_out(server);
            break;
        }
        if (server->error.status)
            server_reply_to_all(server);
    }
    /* First, so that a rank table's ranks can meet again as soon as they have their reply. */
    ccl_gate_close(&server->gate);
    server_reply_to_all(server);
    free(server);
    return NULL;
}

void ccl_root_init(struct ccl_root *root)
{
    memset(root, 0, sizeof(*root));
    memcpy(root->magic, ROOT_MAGIC, sizeof(root->magic));
    root->protocol = CCL_PROTOCOL;
}

npu_status ccl_root_parse(const npu_ccl_root_info *info, struct ccl_root *out_root)
{
    if (!info)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "info is NULL");
    memcpy(out_root, info, sizeof(*out_root));
    if (memcmp(out_root->magic, ROOT_MAGIC, sizeof(out_root->magic)) != 0)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                        "info was not made by npu_ccl_root_info_create()");
    if (out_root->protocol != CCL_PROTOCOL)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "info has version %u, but this libnpu speaks %d",
                        out_root->protocol, CCL_PROTOCOL);
    return NPU_OK;
}

npu_status ccl_root_serve(struct ccl_root *root)
{
    struct server *server = calloc(1, sizeof(*server));
    pthread_t thread;

    if (!server)
        return npu_fail(NPU_ERROR_OUT_OF_MEMORY, "no memory for a meeting place");
    server->deadline = ccl_deadline(NPU_CCL_DEFAULT_TIMEOUT_MS);
    for (int rank = 0; rank < NPU_CCL_MAX_RANKS; rank++)
        server->ranks[rank] = (struct pollfd){-1, POLLIN, 0};

    npu_status status =
        ccl_gate_open(&server->gate, root->endpoint.name, &root->endpoint.address, root->secret);

    if (!status) {
        root->endpoint = server->gate.endpoint;
        status = ccl_thread_start(&thread, "npu-ccl-root", server_run, server);
    }
    if (status) {
        ccl_gate_close(&server->gate);
        free(server);
        return status;
    }
    pthread_detach(thread);
    return NPU_OK;
}

npu_status npu_ccl_root_info_create(const char *address, npu_ccl_root_info *out_info)
{
    struct ccl_root root;

    if (!out_info)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "out_info is NULL");
    ccl_root_init(&root);
    if (!address)
        address = getenv("NPU_CCL_ADDRESS");
    if (address && *address)
        NPU_TRY(ccl_address_choose(address, &root.endpoint.address));
    NPU_TRY(ccl_random(root.secret, sizeof(root.secret)));
    NPU_TRY(ccl_root_serve(&root));
    memset(out_info, 0, sizeof(*out_info));
    memcpy(out_info, &root, sizeof(root));
    return NPU_OK;
}

/* Also finds the address at which other hosts can reach this rank. */
static npu_status call_root(const struct ccl_join *join, uint64_t deadline, int *out_fd,
                            union ccl_address *out_address)
{
    const struct ccl_endpoint *root = &join->root.endpoint;
    bool networked = root->address.any.sa_family != AF_UNSPEC;
    uint64_t host;

    NPU_TRY(npu_ccl_host_id(&host));
    bool local = root->host ? root->host == host : !networked;

    if (!local && !networked)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                        "the root info is for another host, or network namespace, alone: give "
                        "npu_ccl_root_info_create() an address, or set NPU_CCL_ADDRESS there");
    while ((*out_fd = ccl_socket_connect(root, local, join->root.secret, deadline)) < 0) {
        if (!join->patient)
            return npu_fail(NPU_ERROR_REMOTE,
                            "cannot reach the root (%m): its process has ended, or its root info "
                            "has been used or has timed out");
        if (ccl_now() >= deadline)
            return npu_fail(NPU_ERROR_TIMEOUT,
                            "timed out: rank 0 never joined, or has another rank table (%m)");
        usleep(RETRY_US);
    }
    *out_address = root->address;
    if (!local)
        getsockname(*out_fd, &out_address->any, &(socklen_t){sizeof(*out_address)});
    if (networked)
        ccl_address_set_port(out_address, 0);
    return NPU_OK;
}

npu_status ccl_rendezvous(const struct ccl_join *join, struct ccl_gate *out_gate,
                          struct ccl_card *out_cards)
{
    uint64_t deadline = ccl_deadline(join->timeout_ms);
    struct request request;
    union ccl_address address;
    struct ccl_error reply;
    int fd;

    if (ccl_error_catch(&reply, call_root(join, deadline, &fd, &address)))
        return ccl_error_raise(join->error.status ? &join->error : &reply);

    memset(&request, 0, sizeof(request));
    request.protocol = CCL_PROTOCOL;
    request.rank = join->rank;
    request.rank_count = join->rank_count;
    request.timeout_ms = join->timeout_ms;
    request.error = join->error;
    ccl_error_catch(&request.error, ccl_gate_open(out_gate, 0, &address, join->root.secret));
    request.card.endpoint = out_gate->endpoint;
    request.card.pid = getpid();

    deadline = ccl_deadline(join->timeout_ms);
    if (deadline < UINT64_MAX - REPLY_GRACE_MS)
        deadline += REPLY_GRACE_MS;
    if (!ccl_socket_send(fd, &request, sizeof(request), NULL) ||
        !ccl_socket_receive(fd, &reply, sizeof(reply), NULL, deadline) ||
        (!reply.status && !request.error.status &&
         !ccl_socket_receive(fd, out_cards, join->rank_count * sizeof(*out_cards), NULL, deadline)))
        ccl_error_set(
            &reply, errno == ETIMEDOUT ? NPU_ERROR_TIMEOUT : NPU_ERROR_REMOTE,
            "the root gave no answer (%m): its process has ended, or the secret is wrong");
    ccl_socket_close(&fd);
    if (request.error.status)
        reply = request.error;
    if (reply.status)
        ccl_gate_close(out_gate);
    return ccl_error_raise(&reply);
}
