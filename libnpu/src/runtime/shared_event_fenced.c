// SPDX-License-Identifier: MIT
/* Events between processes in fenced mode: a syncobj that holds the fence of the current record. */
#include <fcntl.h>

#include "runtime/graph.h"
#include "runtime/shared_event.h"
#include "runtime/submit.h"

struct event {
    struct npu_shared_event base;
    int syncobj;
};

/* A job runs even if a fence that it waited for carries an error, so the fence is asked later. */
struct awaited_fence {
    struct npu_dependency dependency;
    int fence;
};

static npu_status keep(int fd, int *out_copy)
{
    *out_copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *out_copy < 0 ? npu_fail_errno("cannot keep an event's descriptor") : NPU_OK;
}

static npu_status open_event(struct npu_device *device, int fd,
                             struct npu_shared_event **out_shared)
{
    NPU_AUTO_FREE struct event *event = malloc(sizeof(*event));

    NPU_TRY_ALLOC(event);
    event->base.device = device;
    NPU_TRY(fd < 0 ? npu_settings.ops->syncobj_create(device->kmd, &event->syncobj)
                   : keep(fd, &event->syncobj));
    *out_shared = &NPU_STEAL(event)->base;
    return NPU_OK;
}

static int syncobj_of(const struct npu_shared_event *shared)
{
    return ((const struct event *)shared)->syncobj;
}

static void close_event(struct npu_shared_event *shared)
{
    close(syncobj_of(shared));
    free(shared);
}

static npu_status export_fd(struct npu_shared_event *shared, int *out_fd)
{
    return keep(syncobj_of(shared), out_fd);
}

static npu_status record(struct npu_shared_event *shared, npu_stream *stream)
{
    NPU_AUTO_CLOSE int fence = -1;

    NPU_TRY(npu_point_get_fence(stream->device, npu_stream_end(stream), &fence));
    return npu_settings.ops->syncobj_set(stream->device->kmd, syncobj_of(shared), fence);
}

static npu_status resolve(struct npu_shared_event *shared, struct npu_device *device,
                          struct npu_record *out_record)
{
    *out_record = (struct npu_record){.is_remote = true, .fence = -1};
    return npu_settings.ops->syncobj_get(device->kmd, syncobj_of(shared), &out_record->fence);
}

static npu_status wait_on_host(const struct npu_record *remote, uint64_t deadline)
{
    npu_status status = npu_settings.ops->fence_wait(remote->fence, deadline);

    return status == NPU_ERROR_TIMEOUT ? NPU_NOT_READY : status;
}

static npu_status check_fence(struct npu_dependency *dependency)
{
    npu_status status =
        npu_settings.ops->fence_wait(((struct awaited_fence *)dependency)->fence, 0);

    return status == NPU_ERROR_REMOTE ? status : NPU_OK;
}

static void release_fence(struct npu_dependency *dependency)
{
    close(((struct awaited_fence *)dependency)->fence);
    free(dependency);
}

static npu_status append_wait(npu_stream *stream, int fence)
{
    NPU_RING_GUARD(stream, 0);
    NPU_TRY(npu_capture_forbid(stream, NPU_OUTSIDE_EVENT));
    return npu_ring_wait_fence(stream, fence);
}

static npu_status queue_wait(npu_stream *stream, const struct npu_record *remote)
{
    if (wait_on_host(remote, 0) == NPU_OK)
        return npu_device_health(stream->device);

    NPU_AUTO_FREE struct awaited_fence *awaited = malloc(sizeof(*awaited));
    NPU_AUTO_CLOSE int fence = -1;

    NPU_TRY_ALLOC(awaited);
    NPU_TRY(keep(remote->fence, &fence));
    NPU_TRY(append_wait(stream, fence));
    *awaited = (struct awaited_fence){{.check = check_fence, .release = release_fence}, fence};
    NPU_TRY(npu_stream_depend(stream, &awaited->dependency));
    awaited = NULL, fence = -1; /* the runtime's now */
    return NPU_OK;
}

const struct npu_shared_event_ops npu_fenced_event_ops = {
    .kind = NPU_EXPORT_FENCED_EVENT,
    .open = open_event,
    .close = close_event,
    .export_fd = export_fd,
    .record = record,
    .resolve = resolve,
    .wait = wait_on_host,
    .queue_wait = queue_wait,
};
