// SPDX-License-Identifier: MIT
#include "rendezvous.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/environment.h"

#define ROOT_MAGIC "NCCR"
/* A rank sends its request right after the handshake. */
#define REQUEST_TIMEOUT_MS 10000
/* The server keeps the ranks' deadlines, since it knows who is missing. They allow it this long. */
#define REPLY_GRACE_MS 10000
#define RETRY_MS       20
#define HINT_MS        10000

_Static_assert(sizeof(struct ccl_root) <= sizeof(npu_ccl_root_info), "the root info is too small");

struct request {
    uint32_t protocol;
    int32_t rank;
    int32_t rank_count;
    uint64_t timeout_ms;
    struct ccl_peer_info info;
    struct ccl_error error;
};

/* The reply is a struct ccl_error and, if that is NPU_OK, every rank's struct ccl_peer_info. */
struct server {
    struct ccl_listener listener;
    int rank_count; /* 0 until the first rank comes */
    int first_rank;
    int arrivals;
    uint64_t deadline;
    struct ccl_error error;
    struct pollfd ranks[NPU_CCL_MAX_RANKS];
    struct ccl_peer_info peers[NPU_CCL_MAX_RANKS];
};

static void server_reply(struct server *server, int *fd)
{
    if (ccl_send(*fd, &server->error, sizeof(server->error), NULL) && !server->error.status)
        ccl_send(*fd, server->peers, server->rank_count * sizeof(server->peers[0]), NULL);
    npu_socket_close(fd);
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
        return ccl_error_catch(error, ccl_cannot_join(rank, &request->error));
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
                             server->peers[rank].pid, request->info.pid);
    return NPU_OK;
}

static void server_greet(struct server *server, int fd)
{
    struct request request;

    if (!ccl_receive(fd, &request, sizeof(request), npu_deadline_ms(REQUEST_TIMEOUT_MS)) ||
        request.protocol != CCL_PROTOCOL) {
        npu_socket_close(&fd);
        return;
    }
    if (!server->arrivals++ || npu_deadline_ms(request.timeout_ms) < server->deadline)
        server->deadline = npu_deadline_ms(request.timeout_ms);
    if (!server->rank_count && request.rank_count > 0 && request.rank_count <= NPU_CCL_MAX_RANKS) {
        server->rank_count = request.rank_count;
        server->first_rank = request.rank;
    }
    if (server_check(server, &request)) {
        /* Stay for as many ranks as anyone expects, so that each hears the cause. */
        if (request.rank_count > server->rank_count && request.rank_count <= NPU_CCL_MAX_RANKS)
            server->rank_count = request.rank_count;
        server_reply(server, &fd);
        return;
    }
    server->ranks[request.rank].fd = fd;
    server->peers[request.rank] = request.info;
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

    while (!server->rank_count || server->arrivals < server->rank_count) {
        int fd = ccl_listener_accept(&server->listener, server->ranks, server->rank_count,
                                     server->deadline);
        int gone = 0;

        while (gone < server->rank_count && !server->ranks[gone].revents)
            gone++;
        if (fd >= 0) {
            server_greet(server, fd);
        } else if (gone < server->rank_count) {
            ccl_error_set(&server->error, NPU_ERROR_REMOTE,
                          "rank %d died or gave up while it waited for the others to join", gone);
        } else {
            if (!server->error.status)
                server_time_out(server);
            break;
        }
        if (server->error.status)
            server_reply_to_all(server);
    }
    /* First, so that a rank table's ranks can meet again as soon as they have their reply. */
    ccl_listener_close(&server->listener);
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

/* A root info may travel in clear. With NPU_CCL_SECRET, having it is then not enough to join. */
static npu_status mix_in_users_secret(struct ccl_digest *secret)
{
    const char *text = npu_env(NPU_ENV_CCL_SECRET);

    if (!text)
        return NPU_OK;
    if (strlen(text) < CCL_MIN_SECRET_SIZE)
        return npu_invalid("NPU_CCL_SECRET needs at least %d random characters",
                           CCL_MIN_SECRET_SIZE);

    struct ccl_digest key = ccl_sha256(text, strlen(text));

    *secret = ccl_hmac(&key, "root info", secret, sizeof(*secret));
    return NPU_OK;
}

npu_status ccl_root_parse(const npu_ccl_root_info *info, struct ccl_root *out_root)
{
    if (!info)
        return npu_invalid("info is NULL");
    memcpy(out_root, info, sizeof(*out_root));
    if (memcmp(out_root->magic, ROOT_MAGIC, sizeof(out_root->magic)) != 0)
        return npu_invalid("info was not made by npu_ccl_root_info_create()");
    if (out_root->protocol != CCL_PROTOCOL)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "info has version %u, but this libnpu speaks %d",
                        out_root->protocol, CCL_PROTOCOL);
    return mix_in_users_secret(&out_root->secret);
}

npu_status ccl_root_serve(struct ccl_root *root)
{
    struct server *server = calloc(1, sizeof(*server));

    NPU_TRY_ALLOC(server);
    server->deadline = npu_deadline_ms(NPU_CCL_DEFAULT_TIMEOUT_MS);
    for (int rank = 0; rank < NPU_CCL_MAX_RANKS; rank++)
        server->ranks[rank] = (struct pollfd){-1, POLLIN, 0};

    npu_status status = ccl_listener_open(&server->listener, root->endpoint.name,
                                          &root->endpoint.address, &root->secret);

    if (!status) {
        root->endpoint = server->listener.endpoint;
        status = npu_thread_start("npu-ccl-root", server_run, server, NULL);
    }
    if (status) {
        ccl_listener_close(&server->listener);
        free(server);
    }
    return status;
}

npu_status npu_ccl_root_info_create(const char *address, npu_ccl_root_info *out_info)
{
    struct ccl_root root;

    NPU_REQUIRE_POINTER(out_info);
    ccl_root_init(&root);
    if (!address)
        address = npu_env(NPU_ENV_CCL_ADDRESS);
    if (address && *address)
        NPU_TRY(ccl_address_choose(address, &root.endpoint.address));
    NPU_TRY(npu_random(&root.secret, sizeof(root.secret)));

    struct ccl_digest random = root.secret;

    NPU_TRY(mix_in_users_secret(&root.secret));
    NPU_TRY(ccl_root_serve(&root));
    root.secret = random;
    memset(out_info, 0, sizeof(*out_info));
    memcpy(out_info, &root, sizeof(root));
    return NPU_OK;
}

/* Explains errno after a failed exchange with the root. */
static npu_status root_error(const char *what)
{
    if (errno == EINTR)
        return npu_fail(NPU_ERROR_INTERRUPTED, "interrupted while waiting for the other ranks");
    return npu_fail(errno == ETIMEDOUT ? NPU_ERROR_TIMEOUT : NPU_ERROR_REMOTE, "%s (%m)", what);
}

static npu_status connect_to_root(const struct ccl_join *join, bool local, uint64_t deadline,
                                  int *out_fd)
{
    uint64_t hint_at = npu_deadline_ms(HINT_MS);

    while ((*out_fd = ccl_connect(&join->root.endpoint, local, deadline)) < 0) {
        if (!join->from_table || errno == EINTR)
            return root_error("cannot reach the root: its process has ended, or its root info has "
                              "been used or has timed out");
        if (npu_now() >= deadline)
            return npu_fail(NPU_ERROR_TIMEOUT,
                            "timed out: rank 0 never joined, or has another rank table (%m)");
        if (join->hint && npu_now() >= hint_at) {
            npu_log(NPU_LOG_WARN, "rank %d is still waiting for rank 0. %s", join->rank,
                    join->hint);
            hint_at = NPU_FOREVER;
        }
        NPU_TRY(npu_check_interrupt());
        usleep(RETRY_MS * 1000);
    }
    return NPU_OK;
}

/* Also finds the address at which other hosts can reach this rank. */
static npu_status call_root(const struct ccl_join *join, int *out_fd,
                            union ccl_address *out_address)
{
    const struct ccl_endpoint *root = &join->root.endpoint;
    bool networked = root->address.any.sa_family != AF_UNSPEC;
    uint64_t host, deadline = npu_deadline_ms(join->timeout_ms);

    NPU_TRY(npu_ccl_host_id(&host));
    bool local = root->host ? root->host == host : !networked;

    if (!local && !networked)
        return npu_invalid("the root info is for another host, or network namespace, alone: give "
                           "npu_ccl_root_info_create() an address, or set NPU_CCL_ADDRESS there");
    NPU_TRY(connect_to_root(join, local, deadline, out_fd));
    if (!ccl_authenticate(*out_fd, root, &join->root.secret, deadline))
        return root_error(
            "the root has ended, or has another secret, NPU_CCL_SECRET or rank table");
    *out_address = root->address;
    if (!local)
        getsockname(*out_fd, &out_address->any, &(socklen_t){sizeof(*out_address)});
    if (networked)
        ccl_address_set_port(out_address, 0);
    return NPU_OK;
}

static npu_status ask_root(int fd, const struct request *request, struct ccl_peer_info *out_peers)
{
    uint64_t deadline = npu_deadline_ms(request->timeout_ms);
    struct ccl_error reply;

    if (deadline < NPU_FOREVER - REPLY_GRACE_MS * NPU_MS)
        deadline += REPLY_GRACE_MS * NPU_MS;
    if (!ccl_send(fd, request, sizeof(*request), NULL) ||
        !ccl_receive(fd, &reply, sizeof(reply), deadline) ||
        (!reply.status && !request->error.status &&
         !ccl_receive(fd, out_peers, request->rank_count * sizeof(*out_peers), deadline)))
        return root_error("the root gave no answer: its process has ended");
    return ccl_error_raise(&reply);
}

npu_status ccl_rendezvous(const struct ccl_join *join, struct ccl_listener *out_listener,
                          struct ccl_peer_info *out_peers)
{
    struct request request;
    union ccl_address address;
    int fd = -1;

    /* Its padding goes to another process. */
    memset(&request, 0, sizeof(request));
    request.protocol = CCL_PROTOCOL;
    request.rank = join->rank;
    request.rank_count = join->rank_count;
    request.timeout_ms = join->timeout_ms;
    request.error = join->error;
    request.info.pid = getpid();

    npu_status status = call_root(join, &fd, &address);

    if (!status) {
        ccl_error_catch(&request.error,
                        ccl_listener_open(out_listener, 0, &address, &join->root.secret));
        request.info.endpoint = out_listener->endpoint;
        status = ask_root(fd, &request, out_peers);
        if (status || request.error.status)
            ccl_listener_close(out_listener);
    }
    npu_socket_close(&fd);
    if (request.error.status && status != NPU_ERROR_INTERRUPTED)
        return ccl_error_raise(&request.error);
    if (status == NPU_ERROR_TIMEOUT && join->hint)
        return npu_fail(status, "%s. %s", npu_last_error(), join->hint);
    return status;
}
