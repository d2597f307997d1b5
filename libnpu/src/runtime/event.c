// SPDX-License-Identifier: MIT
/* Events. A plain one is only a point in a stream, and recording it sends the device nothing. */
#include <fcntl.h>
#include <inttypes.h>

#include "runtime/checked.h"
#include "runtime/graph.h"
#include "runtime/shared_event.h"
#include "runtime/submit.h"

struct npu_event {
    struct npu_object object;
    unsigned int flags;
    pthread_mutex_t lock;
    struct npu_point point;
    uint64_t recorded_at;       /* npu_acknowledgements then */
    struct npu_slot *timestamp; /* each record has its own, since an earlier one may finish later */
    struct npu_capture_mark mark;
    int fence; /* an imported sync_file, or -1 */
    struct npu_shared_event *shared;
    struct npu_export *export;
};

static struct npu_class event_class = NPU_CLASS(npu_event);

static const struct npu_shared_event_ops *shared_ops(void)
{
    return npu_settings.submit->shared_events;
}

static npu_status create(unsigned int flags, npu_event **out_event)
{
    npu_event *event = npu_object_create(&event_class);

    NPU_TRY_ALLOC(event);
    event->flags = flags;
    event->fence = -1;
    pthread_mutex_init(&event->lock, NULL);
    *out_event = event;
    return NPU_OK;
}

npu_status npu_event_create(unsigned int flags, npu_event **out_event)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_event);
    NPU_REQUIRE_FLAGS(flags, NPU_EVENT_TIMING | NPU_EVENT_IPC);
    NPU_REQUIRE(flags != (NPU_EVENT_TIMING | NPU_EVENT_IPC),
                "flags may not have both NPU_EVENT_TIMING and NPU_EVENT_IPC");
    return create(flags, out_event);
}

static void forget_record(npu_event *event)
{
    if (event->timestamp)
        npu_slot_give(event->timestamp, event->point);
    npu_close(&event->fence);
    event->timestamp = NULL;
    event->point = (struct npu_point){0};
    event->mark.capture_id = 0;
}

npu_status npu_event_destroy(npu_event *event)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(event, &event_class);
    NPU_REQUIRE(npu_object_kill(&event->object), "event has been destroyed");
    forget_record(event);
    if (event->export)
        npu_export_destroy(event->export);
    if (event->shared)
        shared_ops()->close(event->shared);
    pthread_mutex_destroy(&event->lock);
    npu_object_recycle(&event_class, &event->object);
    return NPU_OK;
}

static npu_status queue_timestamp(npu_stream *stream, struct npu_slot **out_slot)
{
    NPU_TRY(npu_slot_take(stream->device, out_slot));

    const struct npu_packet_report packet = {
        .header = NPU_HEADER(NPU_PACKET_TIMESTAMP, npu_packet_report),
        .address = (uintptr_t)(*out_slot)->words};
    npu_status status = npu_ring_append(stream, &packet, sizeof(packet));

    if (status != NPU_OK)
        npu_slot_give(*out_slot, (struct npu_point){0});
    return status;
}

/* The caller holds the stream's lock, with room for a time stamp if the event takes one. */
static npu_status record_locally(npu_event *event, npu_stream *stream)
{
    struct npu_slot *timestamp = NULL;

    NPU_GUARD(&event->lock);
    if (stream->capture) {
        forget_record(event);
        npu_capture_record(stream, &event->mark);
        return NPU_OK;
    }
    if (event->flags & NPU_EVENT_TIMING)
        NPU_TRY(queue_timestamp(stream, &timestamp));
    forget_record(event);
    event->point = npu_stream_end(stream);
    event->recorded_at = npu_acknowledgements;
    event->timestamp = timestamp;
    return NPU_OK;
}

static npu_status share(npu_event *event, struct npu_device *device)
{
    NPU_GUARD(&event->lock);
    return event->shared ? NPU_OK : shared_ops()->open(device, -1, &event->shared);
}

npu_status npu_event_record(npu_event *event, npu_stream *stream)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(event, &event_class);
    NPU_REQUIRE_STREAM(stream);
    NPU_TRY(npu_device_health(stream->device));
    if (event->flags & NPU_EVENT_IPC) {
        NPU_TRY(npu_capture_forbid(stream, "recording an NPU_EVENT_IPC event"));
        NPU_TRY(share(event, stream->device));
        if (checker_on)
            checker_signal_outside(npu_point_moment(npu_stream_end(stream)), false);
        return shared_ops()->record(event->shared, stream);
    }
    if (event->flags & NPU_EVENT_TIMING) {
        NPU_RING_GUARD(stream, sizeof(struct npu_packet_report));
        return record_locally(event, stream);
    }
    NPU_GUARD(&stream->lock);
    return record_locally(event, stream);
}

static npu_status refuse_captured(const npu_event *event, const char *name)
{
    if (event->mark.capture_id && npu_capture_is_active(event->mark.capture_id))
        return npu_fail(NPU_ERROR_INVALID_STATE,
                        "%s: event was recorded in a capture, whose work does not run yet", name);
    return NPU_OK;
}

/* Takes a copy of the current record, so that no wait holds the event's lock. */
static npu_status resolve(npu_event *event, npu_stream *stream, struct npu_record *out_record)
{
    *out_record =
        (struct npu_record){.point = event->point, .is_remote = event->fence >= 0, .fence = -1};
    if (event->shared)
        return shared_ops()->resolve(event->shared, stream ? stream->device : event->shared->device,
                                     out_record);
    if (out_record->is_remote && (out_record->fence = fcntl(event->fence, F_DUPFD_CLOEXEC, 0)) < 0)
        return npu_fail_errno("cannot keep a fence");
    return NPU_OK;
}

static npu_status resolve_for_host(npu_event *event, const char *name,
                                   struct npu_record *out_record)
{
    NPU_GUARD(&event->lock);
    NPU_TRY(refuse_captured(event, name));
    return resolve(event, NULL, out_record);
}

static void drop(struct npu_record *record)
{
    npu_close(&record->fence);
}

/* NPU_NOT_READY at the deadline. */
static npu_status wait_on_host(npu_event *event, const char *name, uint64_t deadline)
{
    __attribute__((cleanup(drop))) struct npu_record record = {.fence = -1};

    NPU_TRY(resolve_for_host(event, name, &record));
    if (record.is_remote) {
        NPU_TRY(shared_ops()->wait(&record, deadline));
        if (checker_on)
            checker_host_passed_outside();
        return NPU_OK;
    }

    npu_status status = npu_point_wait(record.point, deadline);

    if (status != NPU_ERROR_TIMEOUT)
        return status == NPU_OK ? npu_point_conclude(record.point, NPU_TELL_OBSERVER) : status;
    /* A failure can itself be a time-out. */
    NPU_TRY(npu_device_health(record.point.stream->device));
    return NPU_NOT_READY;
}

npu_status npu_event_query(npu_event *event)
{
    if (npu_forked)
        return npu_fail_forked(__func__);
    NPU_REQUIRE_OBJECT(event, &event_class);
    return wait_on_host(event, __func__, 0);
}

npu_status npu_event_synchronize(npu_event *event)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(event, &event_class);
    return wait_on_host(event, __func__, NPU_FOREVER);
}

npu_status npu_event_wait(npu_event *event, uint64_t timeout_ns)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(event, &event_class);

    npu_status status = wait_on_host(event, __func__, npu_deadline(timeout_ns));

    if (status == NPU_NOT_READY)
        return npu_fail(NPU_ERROR_TIMEOUT, "%s: the event is not complete after %" PRIu64 " ns",
                        __func__, timeout_ns);
    return status;
}

static npu_status append_wait(npu_stream *stream, struct npu_point point)
{
    NPU_RING_GUARD(stream, sizeof(struct npu_packet_semaphore));
    NPU_TRY(npu_capture_forbid(stream, NPU_OUTSIDE_EVENT));
    return npu_ring_wait_point(stream, point);
}

static npu_status wait_on_stream(npu_stream *stream, const struct npu_record *record,
                                 const struct npu_capture_mark *mark, uint64_t recorded_at)
{
    struct npu_point point = record->point;

    if (mark->capture_id) {
        NPU_GUARD(&stream->lock);
        return npu_capture_wait(stream, mark);
    }
    if (!point.stream && !record->is_remote)
        return NPU_OK;
    NPU_TRY(npu_capture_forbid(stream, NPU_OUTSIDE_EVENT));
    if (record->is_remote)
        return shared_ops()->queue_wait(stream, record);
    /* A failure needs a place in the stream, even if there is nothing left to wait for. */
    if (point.stream == stream ||
        (npu_point_reached(point) && npu_point_outcome(point, NPU_TELL_OBSERVER) == NPU_OK))
        return npu_device_health(stream->device);
    NPU_TRY(append_wait(stream, point));
    return npu_stream_inherit(stream, point, recorded_at);
}

npu_status npu_stream_wait_event(npu_stream *stream, npu_event *event)
{
    __attribute__((cleanup(drop))) struct npu_record record = {.fence = -1};
    struct npu_capture_mark mark;
    uint64_t recorded_at;

    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_OBJECT(event, &event_class);
    {
        NPU_GUARD(&event->lock);
        mark = event->mark;
        recorded_at = event->recorded_at;
        NPU_TRY(resolve(event, stream, &record));
    }

    uint64_t start = stream->tail;

    NPU_TRY(wait_on_stream(stream, &record, &mark, recorded_at));
    if (npu_unlikely(checker_on) && (record.point.stream || record.is_remote))
        return npu_checked_stream_wait(stream, start, record.point, record.is_remote);
    return NPU_OK;
}

static npu_status read_timestamp(npu_event *event, const char *argument,
                                 struct npu_point *out_point, uint64_t *out_time)
{
    static const char name[] = "npu_event_elapsed";

    NPU_GUARD(&event->lock);
    *out_point = event->point;
    if (!(event->flags & NPU_EVENT_TIMING))
        return npu_invalid("%s: %s was created without NPU_EVENT_TIMING", name, argument);
    if (!event->timestamp)
        return npu_fail(NPU_ERROR_INVALID_STATE,
                        "%s: %s has not been recorded, or only in a capture", name, argument);

    bool reached = npu_point_reached(event->point);

    NPU_TRY(npu_device_health(event->timestamp->device));
    if (!reached)
        return NPU_NOT_READY;
    *out_time = event->timestamp->words[0];
    if (!*out_time)
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: a reset dropped the record of %s", name,
                        argument);
    return NPU_OK;
}

npu_status npu_event_elapsed(npu_event *start, npu_event *end, int64_t *out_ns)
{
    struct npu_point first, second;
    uint64_t from, to;

    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(start, &event_class);
    NPU_REQUIRE_OBJECT(end, &event_class);
    NPU_REQUIRE_POINTER(out_ns);
    NPU_TRY(read_timestamp(start, "start", &first, &from));
    NPU_TRY(read_timestamp(end, "end", &second, &to));
    NPU_REQUIRE(first.stream->device == second.stream->device,
                "start was recorded on device %d, and end on device %d",
                first.stream->device->ordinal, second.stream->device->ordinal);
    NPU_TRY(npu_point_conclude(first, NPU_TELL_OBSERVER));
    NPU_TRY(npu_point_conclude(second, NPU_TELL_OBSERVER));
    *out_ns = (int64_t)(to - from);
    return NPU_OK;
}

npu_status npu_event_export(npu_event *event, npu_ipc_handle *out_handle)
{
    struct npu_device *device;

    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(event, &event_class);
    NPU_REQUIRE_POINTER(out_handle);
    NPU_REQUIRE(event->flags & NPU_EVENT_IPC, "event was created without NPU_EVENT_IPC");
    NPU_TRY(npu_device_any(__func__, &device));
    NPU_TRY(share(event, device));
    NPU_GUARD(&event->lock);
    if (!event->export) {
        int fd;

        NPU_TRY(shared_ops()->export_fd(event->shared, &fd));
        NPU_TRY(npu_export_create(shared_ops()->kind, fd, &event->export));
    }
    npu_export_get_handle(event->export, 0, out_handle);
    return NPU_OK;
}

npu_status npu_event_import(int device, const npu_ipc_handle *handle, npu_event **out_event)
{
    struct npu_shared_event *shared;
    struct npu_handle parsed;
    NPU_AUTO_CLOSE int fd = -1;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(handle);
    NPU_REQUIRE_POINTER(out_event);
    NPU_DEVICE(self, device);
    NPU_TRY(npu_handle_parse(handle, __func__, &parsed));
    NPU_REQUIRE(!npu_handle_is_memory(&parsed), "handle names no event");
    if (parsed.kind != shared_ops()->kind)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED,
                        "%s: handle comes from a process with another NPU_SUBMIT, or another "
                        "release of libnpu",
                        __func__);
    NPU_TRY(npu_handle_fetch(&parsed, __func__, &fd));
    NPU_TRY(shared_ops()->open(self, fd, &shared));

    npu_status status = create(NPU_EVENT_IPC, out_event);

    if (status == NPU_OK)
        (*out_event)->shared = shared;
    else
        shared_ops()->close(shared);
    return status;
}

static npu_status require_sync_files(const char *name)
{
    if (!npu_settings.submit->has_sync_files)
        return npu_fail(NPU_ERROR_NOT_SUPPORTED, "%s: only NPU_SUBMIT=fenced has sync_files", name);
    return NPU_OK;
}

npu_status npu_event_export_sync_file(npu_event *event, int *out_fd)
{
    struct npu_device *device;
    struct npu_record record;

    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(event, &event_class);
    NPU_REQUIRE_POINTER(out_fd);
    NPU_TRY(npu_device_any(__func__, &device));
    NPU_TRY(require_sync_files(__func__));
    NPU_TRY(resolve_for_host(event, __func__, &record));
    if (checker_on)
        checker_signal_outside(npu_point_moment(record.point), true);
    if (record.fence < 0)
        return npu_point_get_fence(device, record.point, out_fd);
    *out_fd = record.fence;
    return NPU_OK;
}

npu_status npu_event_import_sync_file(int device, int fd, npu_event **out_event)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_event);
    NPU_DEVICE(self, device);
    NPU_TRY(require_sync_files(__func__));
    NPU_REQUIRE(npu_settings.ops->fence_wait(fd, 0) != NPU_ERROR_INVALID_ARGUMENT,
                "fd %d is not a sync_file", fd);

    NPU_AUTO_CLOSE int fence = fcntl(fd, F_DUPFD_CLOEXEC, 0);

    if (fence < 0)
        return npu_fail_errno("%s: cannot keep fd", __func__);
    NPU_TRY(create(0, out_event));
    (*out_event)->fence = NPU_STEAL_FD(fence);
    return NPU_OK;
}
