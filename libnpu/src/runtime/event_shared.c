// SPDX-License-Identifier: MIT
/*
 * Events between processes. In fenced mode one is a syncobj that holds the fence of its record. In
 * direct mode it is a page of semaphores: records are numbered, and each signals one in turn, so
 * that a later record on a faster stream does not end the waits for an earlier one.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/event.h"
#include "runtime/region.h"

#define TURNS 64

struct page {
    struct npu_semaphore semaphores[TURNS];
    _Atomic int32_t recorders[TURNS];
    _Atomic uint64_t begun;
    _Atomic uint64_t current; /* the last record whose signal has been queued */
};

struct npu_shared_event {
    struct npu_device *device;
    struct npu_offer *offer;
    int holder;                /* fenced mode */
    struct npu_region *region; /* direct mode: the page */
    uint64_t own_number;       /* this process's last record */
    struct npu_point own_point;
    struct npu_deferred deferred;
};

static void release(void *object)
{
    struct npu_shared_event *shared = object;

    if (shared->region)
        npu_region_destroy(shared->region);
    if (shared->holder >= 0)
        close(shared->holder);
    free(shared);
}

void npu_shared_event_destroy(struct npu_shared_event *shared)
{
    if (shared->offer)
        npu_offer_withdraw(shared->offer);
    npu_defer(&shared->deferred, release, shared);
}

static npu_status set_up(struct npu_shared_event *shared, const struct npu_ticket *ticket)
{
    struct npu_device *device = shared->device;
    int fd;

    if (!ticket && device->fenced)
        return npu_settings.ops->holder_create(device->kmd, &shared->holder);
    if (!ticket)
        return npu_region_create(device, NPU_KMD_HOST_SHAREABLE, NPU_REGION_INTERNAL,
                                 sizeof(struct page), &shared->region);

    NPU_TRY(npu_ticket_redeem(ticket, "npu_event_import", &fd));
    if (device->fenced) {
        shared->holder = fd;
        return NPU_OK;
    }

    npu_status status =
        npu_region_import(device, NPU_KMD_HOST_SHAREABLE, NPU_REGION_INTERNAL, fd, &shared->region);

    close(fd);
    return status;
}

static npu_status create(struct npu_device *device, const struct npu_ticket *ticket,
                         struct npu_shared_event **out_shared)
{
    struct npu_shared_event *shared = malloc(sizeof(*shared));

    if (!shared)
        return npu_fail_no_memory();
    *shared = (struct npu_shared_event){.device = device, .holder = -1};

    npu_status status = set_up(shared, ticket);

    if (status == NPU_OK)
        *out_shared = shared;
    else
        release(shared);
    return status;
}

npu_status npu_shared_event_create(struct npu_device *device, struct npu_shared_event **out_shared)
{
    return create(device, NULL, out_shared);
}

static enum npu_offer_kind kind_for(const struct npu_device *device)
{
    return device->fenced ? NPU_OFFER_FENCED_EVENT : NPU_OFFER_DIRECT_EVENT;
}

npu_status npu_shared_event_import(struct npu_device *device, const npu_ipc_handle *handle,
                                   struct npu_shared_event **out_shared)
{
    struct npu_ticket ticket;

    NPU_TRY(npu_ticket_read(handle, "npu_event_import", &ticket));
    if (ticket.kind != NPU_OFFER_DIRECT_EVENT && ticket.kind != NPU_OFFER_FENCED_EVENT)
        return npu_fail(NPU_ERROR_INVALID_ARGUMENT, "npu_event_import: handle names no event");
    if (ticket.kind != kind_for(device))
        return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                        "npu_event_import: handle comes from a process with another NPU_SUBMIT");
    return create(device, &ticket, out_shared);
}

npu_status npu_shared_event_export(struct npu_shared_event *shared, npu_ipc_handle *out_handle)
{
    int fd;

    if (!shared->offer) {
        if (shared->region)
            NPU_TRY(npu_region_export(shared->region, &fd));
        else if ((fd = fcntl(shared->holder, F_DUPFD_CLOEXEC, 0)) < 0)
            return npu_fail_errno("cannot export an event");
        NPU_TRY(npu_offer_create(kind_for(shared->device), fd, &shared->offer));
    }
    npu_offer_describe(shared->offer, 0, out_handle);
    return NPU_OK;
}

static npu_status record_fenced(const struct npu_shared_event *shared, npu_stream *stream)
{
    int fence;

    NPU_TRY(npu_point_get_fence(stream->device, npu_stream_end(stream), &fence));

    npu_status status = npu_settings.ops->holder_set(stream->device->kmd, shared->holder, fence);

    close(fence);
    return status;
}

/* Lets a stream use the page, which then stays until the stream is done with it. */
static npu_status lend_page(struct npu_shared_event *shared, npu_stream *stream)
{
    NPU_TRY(npu_region_bind(shared->region, stream->device));
    return npu_usage_add(&shared->deferred.usage, stream);
}

npu_status npu_shared_event_record(struct npu_shared_event *shared, npu_stream *stream)
{
    if (stream->device->fenced)
        return record_fenced(shared, stream);
    NPU_TRY(lend_page(shared, stream));

    struct page *page = (struct page *)shared->region->base;
    uint64_t number = ++page->begun, current = page->current;
    const struct npu_packet_semaphore signal = {
        .header = NPU_HEADER(NPU_PACKET_SIGNAL, npu_packet_semaphore),
        .address = (uintptr_t)&page->semaphores[number % TURNS],
        .value = number,
        .mode = NPU_SIGNAL_MAX,
    };

    NPU_GUARD(&stream->lock);
    NPU_TRY(npu_ring_append(stream, &signal, sizeof(signal)));
    shared->own_number = number;
    shared->own_point = npu_stream_end(stream);
    page->recorders[number % TURNS] = getpid();
    while (current < number && !atomic_compare_exchange_weak(&page->current, &current, number))
        ;
    return NPU_OK;
}

npu_status npu_shared_event_resolve(struct npu_shared_event *shared, npu_stream *stream,
                                    struct npu_record *out_record)
{
    if (shared->device->fenced)
        return npu_settings.ops->holder_get((stream ? stream->device : shared->device)->kmd,
                                            shared->holder, &out_record->fence);

    struct page *page = (struct page *)shared->region->base;
    uint64_t number = page->current;

    /* A point also tells of this process's own faults and resets. */
    if (number == shared->own_number) {
        out_record->point = shared->own_point;
        return NPU_OK;
    }
    if (stream)
        NPU_TRY(lend_page(shared, stream));
    out_record->semaphore = &page->semaphores[number % TURNS];
    out_record->value = number;
    out_record->recorder = page->recorders[number % TURNS];
    out_record->device = shared->device;
    return NPU_OK;
}
