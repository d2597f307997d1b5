// SPDX-License-Identifier: MIT
/* Events between processes in fenced mode: a syncobj that holds the fence of the current record. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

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

static npu_status open_event(struct npu_device *device, int fd,
                             struct npu_shared_event **out_shared)
{
    if (fd < 0)
        NPU_TRY(npu_settings.ops->syncobj_create(device->kmd, &fd));

    struct event *event = malloc(sizeof(*event));

    if (!event) {
        close(fd);
        return npu_fail_no_memory();
    }
    *event = (struct event){{.device = device}, fd};
    *out_shared = &event->base;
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
    *out_fd = fcntl(syncobj_of(shared), F_DUPFD_CLOEXEC, 0);
    return *out_fd < 0 ? npu_fail_errno("cannot export an event") : NPU_OK;
}

static npu_status record(struct npu_shared_event *shared, npu_stream *stream)
{
    int fence;

    NPU_TRY(npu_point_get_fence(stream->device, npu_stream_end(stream), &fence));

    npu_status status =
        npu_settings.ops->syncobj_set(stream->device->kmd, syncobj_of(shared), fence);

    close(fence);
    return status;
}

static npu_status resolve(struct npu_shared_event *shared, struct npu_device *device,
                          struct npu_record *out_record)
{
    *out_record = (struct npu_record){.is_remote = true};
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
    struct awaited_fence *awaited = (struct awaited_fence *)dependency;

    if (awaited->fence >= 0)
        close(awaited->fence);
    free(awaited);
}

static npu_status append_wait(npu_stream *stream, int fence)
{
    if (fence < 0)
        return npu_fail_errno("cannot keep a fence");
    NPU_RING_GUARD(stream, 0);
    NPU_TRY(npu_capture_forbid(stream, NPU_OUTSIDE_EVENT));
    return npu_ring_wait_fence(stream, fence);
}

static npu_status queue_wait(npu_stream *stream, const struct npu_record *remote)
{
    if (wait_on_host(remote, 0) == NPU_OK)
        return npu_device_health(stream->device);

    struct awaited_fence *awaited = malloc(sizeof(*awaited));

    if (!awaited)
        return npu_fail_no_memory();
    *awaited = (struct awaited_fence){{.check = check_fence, .release = release_fence},
                                      fcntl(remote->fence, F_DUPFD_CLOEXEC, 0)};

    npu_status status = append_wait(stream, awaited->fence);

    if (status == NPU_OK)
        status = npu_stream_depend(stream, &awaited->dependency);
    if (status != NPU_OK)
        release_fence(&awaited->dependency);
    return status;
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
