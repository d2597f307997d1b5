// SPDX-License-Identifier: MIT
#include "runtime/ipc.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/channel.h"

#define MAGIC     0x4855504e /* "NPUH" */
#define VERSION   1
#define NAME_SIZE 32

_Static_assert(sizeof(struct npu_ticket) == sizeof(npu_ipc_handle), "a handle is a ticket");

struct npu_offer {
    LIST_ENTRY(npu_offer) link;
    struct npu_ticket ticket;
    int fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, npu_offer) offers;
static int listener = -1;
static uint64_t own_counter;

static void name_socket(uint64_t counter, char out_name[NAME_SIZE])
{
    snprintf(out_name, NAME_SIZE, "@libnpu-%016" PRIx64, counter);
}

static void serve(int channel)
{
    struct npu_ticket ticket;
    struct npu_offer *offer;

    if (!npu_channel_receive(channel, &ticket, sizeof(ticket), NULL))
        return;

    NPU_GUARD(&lock);
    LIST_FOREACH (offer, &offers, link) {
        if (offer->ticket.kind == ticket.kind &&
            memcmp(offer->ticket.secret, ticket.secret, sizeof(ticket.secret)) == 0)
            break;
    }
    npu_channel_send(channel, "", 1, offer ? offer->fd : -1);
}

static void *run(void *unused)
{
    for (;;) {
        int channel = npu_channel_accept(listener);

        if (channel >= 0) {
            serve(channel);
            close(channel);
        } else if (errno != EPERM) {
            poll(NULL, 0, 100); /* out of descriptors, most likely */
        }
    }
    return unused;
}

/* A child that kept the socket would make a dead exporter look merely slow. */
static void forget_in_child(void)
{
    if (listener >= 0)
        close(listener);
    listener = -1;
}

static npu_status randomise(void *bytes, size_t size)
{
    if (TEMP_FAILURE_RETRY(getrandom(bytes, size, 0)) != (ssize_t)size)
        return npu_fail_errno("cannot get random bytes");
    return NPU_OK;
}

static npu_status open_counter(void)
{
    char name[NAME_SIZE];

    NPU_TRY(randomise(&own_counter, sizeof(own_counter)));
    name_socket(own_counter, name);
    listener = npu_channel_listen(name);
    if (listener < 0)
        return npu_fail_errno("cannot open a socket for importers");

    npu_status status = npu_thread_start("npu-export", run, NULL);

    if (status == NPU_OK)
        pthread_atfork(NULL, NULL, forget_in_child);
    else
        forget_in_child();
    return status;
}

static npu_status add_offer(enum npu_offer_kind kind, int fd, struct npu_offer **out_offer)
{
    NPU_GUARD(&lock);
    if (listener < 0)
        NPU_TRY(open_counter());

    struct npu_ticket ticket = {
        .magic = MAGIC, .version = VERSION, .kind = kind, .counter = own_counter, .pid = getpid()};

    NPU_TRY(randomise(ticket.secret, sizeof(ticket.secret)));

    struct npu_offer *offer = malloc(sizeof(*offer));

    if (!offer)
        return npu_fail_no_memory();
    *offer = (struct npu_offer){.ticket = ticket, .fd = fd};
    LIST_INSERT_HEAD(&offers, offer, link);
    *out_offer = offer;
    return NPU_OK;
}

npu_status npu_offer_create(enum npu_offer_kind kind, int fd, struct npu_offer **out_offer)
{
    npu_status status = add_offer(kind, fd, out_offer);

    if (status != NPU_OK)
        close(fd);
    return status;
}

void npu_offer_withdraw(struct npu_offer *offer)
{
    NPU_GUARD(&lock);
    LIST_REMOVE(offer, link);
    close(offer->fd);
    free(offer);
}

void npu_offer_describe(const struct npu_offer *offer, size_t offset, npu_ipc_handle *out_handle)
{
    struct npu_ticket ticket = offer->ticket;

    ticket.offset = offset;
    memcpy(out_handle, &ticket, sizeof(ticket));
}

npu_status npu_ticket_read(const npu_ipc_handle *handle, const char *name,
                           struct npu_ticket *out_ticket)
{
    memcpy(out_ticket, handle, sizeof(*out_ticket));
    if (out_ticket->magic != MAGIC)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "%s: handle was not exported by libnpu", name);
    if (out_ticket->version != VERSION)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "%s: handle has version %u, and libnpu reads %d",
                        name, out_ticket->version, VERSION);
    return NPU_OK;
}

npu_status npu_ticket_redeem(const struct npu_ticket *ticket, const char *name, int *out_fd)
{
    char socket_name[NAME_SIZE], nothing;
    npu_status status = NPU_OK;

    name_socket(ticket->counter, socket_name);

    int channel = npu_channel_connect(socket_name);

    if (channel < 0 && errno == ECONNREFUSED)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                        "%s: handle comes from process %d, which has ended or is on another host",
                        name, ticket->pid);
    if (channel < 0 || !npu_channel_send(channel, ticket, sizeof(*ticket), -1) ||
        !npu_channel_receive(channel, &nothing, 1, out_fd))
        status =
            npu_fail_errno("%s: cannot reach process %d, which exported handle", name, ticket->pid);
    else if (*out_fd < 0)
        status =
            npu_fail(NPU_ERROR_INVALID_ARGUMENT,
                     "%s: handle names something that process %d has freed", name, ticket->pid);
    if (channel >= 0)
        close(channel);
    return status;
}
