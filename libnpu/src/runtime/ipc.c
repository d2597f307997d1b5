// SPDX-License-Identifier: MIT
#include "runtime/ipc.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/socket.h"

#define MAGIC     0x4855504e /* "NPUH" */
#define VERSION   1
#define NAME_SIZE 32
/* For a whole exchange with another process. */
#define PATIENCE_MS 5000

_Static_assert(sizeof(struct npu_handle) == sizeof(npu_ipc_handle), "a handle fills its bytes");

struct npu_export {
    LIST_ENTRY(npu_export) link;
    struct npu_handle handle;
    int fd;
    int log_fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, npu_export) exports;
static int listener = -1;
static uint64_t own_process;

static void name_socket(uint64_t process, char out_name[NAME_SIZE])
{
    snprintf(out_name, NAME_SIZE, "@libnpu-%016" PRIx64, process);
}

static void serve(int connection)
{
    uint64_t deadline = npu_deadline_ms(PATIENCE_MS);
    struct npu_handle handle;
    struct npu_export *export;

    if (!npu_socket_receive(connection, &handle, sizeof(handle), NULL, 0, deadline))
        return;

    bool wants_log = handle.kind == NPU_EXPORT_CHECKER_LOG;

    NPU_GUARD(&lock);
    LIST_FOREACH (export, &exports, link) {
        if ((wants_log ? export->log_fd >= 0 : export->handle.kind == handle.kind) &&
            memcmp(export->handle.secret, handle.secret, sizeof(handle.secret)) == 0)
            break;
    }
    if (export)
        npu_socket_send(connection, "", 1, wants_log ? &export->log_fd : &export->fd, 1, deadline);
    else
        npu_socket_send(connection, "", 1, NULL, 0, deadline);
}

static void *run(void *unused)
{
    for (;;) {
        poll(&(struct pollfd){.fd = listener, .events = POLLIN}, 1, -1);
        NPU_AUTO_CLOSE int connection = npu_socket_accept(listener);

        if (connection >= 0)
            serve(connection);
        else if (errno != EPERM)
            poll(NULL, 0, 100); /* out of descriptors, most likely */
    }
    return unused;
}

/* A child that kept the socket would make a dead exporter look merely slow. */
static void forget_in_child(void)
{
    npu_close(&listener);
}

/* The caller holds the lock. */
static npu_status start_listening(void)
{
    char name[NAME_SIZE];

    if (listener >= 0)
        return NPU_OK;
    NPU_TRY(npu_random(&own_process, sizeof(own_process)));
    name_socket(own_process, name);
    listener = npu_socket_listen_unix(name, SOCK_SEQPACKET);
    if (listener < 0)
        return npu_fail_errno("cannot open a socket for importers");

    npu_status status = npu_thread_start("npu-export", run, NULL, NULL);

    if (status == NPU_OK)
        pthread_atfork(NULL, NULL, forget_in_child);
    else
        forget_in_child();
    return status;
}

npu_status npu_ipc_get_process(uint64_t *out_process)
{
    NPU_GUARD(&lock);
    NPU_TRY(start_listening());
    *out_process = own_process;
    return NPU_OK;
}

/* Its socket's name is free again. Unlike connecting, this neither wakes it nor waits for it. */
bool npu_ipc_process_has_ended(uint64_t process)
{
    char name[NAME_SIZE];

    name_socket(process, name);

    NPU_AUTO_CLOSE int probe = npu_socket_listen_unix(name, SOCK_SEQPACKET);

    return probe >= 0;
}

npu_status npu_export_create(enum npu_export_kind kind, int fd, struct npu_export **out_export)
{
    NPU_AUTO_CLOSE int owned = fd;

    NPU_GUARD(&lock);
    NPU_TRY(start_listening());

    struct npu_handle handle = {
        .magic = MAGIC, .version = VERSION, .kind = kind, .process = own_process, .pid = getpid()};

    NPU_TRY(npu_random(handle.secret, sizeof(handle.secret)));

    struct npu_export *export = malloc(sizeof(*export));

    NPU_TRY_ALLOC(export);
    *export = (struct npu_export){.handle = handle, .fd = NPU_STEAL_FD(owned), .log_fd = -1};
    LIST_INSERT_HEAD(&exports, export, link);
    *out_export = export;
    return NPU_OK;
}

void npu_export_destroy(struct npu_export *export)
{
    NPU_GUARD(&lock);
    LIST_REMOVE(export, link);
    close(export->fd);
    free(export);
}

void npu_export_set_log(struct npu_export *export, int fd)
{
    NPU_GUARD(&lock);
    export->log_fd = fd;
}

void npu_export_get_handle(const struct npu_export *export, size_t offset,
                           npu_ipc_handle *out_handle)
{
    struct npu_handle handle = export->handle;

    handle.offset = offset;
    memcpy(out_handle, &handle, sizeof(handle));
}

npu_status npu_handle_parse(const npu_ipc_handle *bytes, const char *name,
                            struct npu_handle *out_handle)
{
    memcpy(out_handle, bytes, sizeof(*out_handle));
    if (out_handle->magic != MAGIC)
        return npu_invalid("%s: handle was not exported by libnpu", name);
    if (out_handle->version != VERSION)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "%s: handle has version %u, and libnpu reads %d",
                        name, out_handle->version, VERSION);
    return NPU_OK;
}

npu_status npu_handle_fetch(const struct npu_handle *handle, const char *name, int *out_fd)
{
    char socket_name[NAME_SIZE], nothing;

    name_socket(handle->process, socket_name);

    uint64_t deadline = npu_deadline_ms(PATIENCE_MS);
    NPU_AUTO_CLOSE int connection = npu_socket_connect_unix(socket_name, SOCK_SEQPACKET, deadline);

    if (connection < 0 && errno == ECONNREFUSED)
        return npu_invalid(
            "%s: handle comes from process %d, which has ended or is on another host", name,
            handle->pid);
    if (connection < 0 ||
        !npu_socket_send(connection, handle, sizeof(*handle), NULL, 0, deadline) ||
        !npu_socket_receive(connection, &nothing, 1, out_fd, 1, deadline))
        return npu_fail_errno("%s: cannot reach process %d, which exported handle", name,
                              handle->pid);
    if (*out_fd < 0)
        return npu_invalid("%s: handle names something that process %d has freed", name,
                           handle->pid);
    return NPU_OK;
}
