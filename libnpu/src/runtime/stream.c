// SPDX-License-Identifier: MIT
/* A stream's life. */
#include "runtime/stream.h"

#include <inttypes.h>

#include "runtime/checked.h"
#include "runtime/graph.h"
#include "runtime/region.h"
#include "runtime/worker.h"

#define CONTROLS_AT_ONCE 64

static struct npu_class stream_class = NPU_CLASS(npu_stream);
static _Atomic uint64_t last_id;

bool npu_stream_is_live(const npu_stream *stream)
{
    return stream->object.class == &stream_class;
}

npu_status npu_check_stream(const npu_stream *stream, const char *name)
{
    if (npu_likely(stream && npu_stream_is_live(stream) && !npu_forked))
        return NPU_OK;
    if (npu_forked)
        return npu_fail_forked(name);
    return npu_invalid("%s: stream is %s", name,
                       stream ? "not valid, or has been destroyed" : "NULL");
}

int npu_stream_device(const npu_stream *stream)
{
    return stream->device->ordinal;
}

bool npu_stream_is_captured(const npu_stream *stream)
{
    return stream->capture != NULL;
}

static void make_spare(struct npu_device *device, npu_stream *stream)
{
    NPU_GUARD(&stream->lock);
    npu_ring_release(stream);
    stream->next = NULL;
    *(device->first_spare ? &device->last_spare->next : &device->first_spare) = stream;
    device->last_spare = stream;
    device->user_streams--;
}

/* The caller holds the device's streams_lock. */
static void retire_finished(struct npu_device *device)
{
    for (npu_stream **link = &device->ending_streams, *stream; (stream = *link);) {
        if (stream->tasks || stream->spans || !npu_point_reached(npu_stream_end(stream))) {
            link = &stream->next;
            continue;
        }
        *link = stream->next;
        make_spare(device, stream);
    }
}

void npu_streams_retire(struct npu_device *device)
{
    NPU_GUARD(&device->streams_lock);
    retire_finished(device);
}

static npu_status add_slot(struct npu_device *device, npu_stream **out_stream)
{
    unsigned int slot = device->stream_count;

    if (!device->spare_control_count) {
        struct npu_region *region;

        NPU_TRY(npu_device_explain(
            device,
            npu_region_create(device, NPU_KMD_HOST, NPU_REGION_INTERNAL,
                              CONTROLS_AT_ONCE * sizeof(struct npu_stream_control), &region)));
        device->spare_controls = (struct npu_stream_control *)region->base;
        device->spare_control_count = CONTROLS_AT_ONCE;
    }

    npu_stream *stream = calloc(1, sizeof(*stream));

    NPU_TRY_ALLOC(stream);
    device->spare_control_count--;
    stream->device = device;
    stream->control = device->spare_controls++;
    stream->slot = slot;
    pthread_mutex_init(&stream->lock, NULL);
    pthread_mutex_init(&stream->queue_lock, NULL);
    pthread_mutex_init(&stream->worker.lock, NULL);
    npu_condition_init(&stream->worker.changed);
    STAILQ_INIT(&stream->worker.tasks);
    device->streams[slot] = stream;
    device->stream_count = slot + 1;
    *out_stream = stream;
    return NPU_OK;
}

/* The caller holds the device's streams_lock. */
static npu_status create(struct npu_device *device, int priority, bool own, bool is_default,
                         npu_stream **out_stream)
{
    uint32_t limit = device->kmd->properties.max_streams;
    npu_stream *stream;

    retire_finished(device);
    if (!own && device->user_streams >= limit)
        return npu_fail(NPU_ERROR_LIMIT,
                        "npu_stream_create: the limit is %" PRIu32 " streams on a device%s", limit,
                        device->ending_streams ? ", with destroyed ones that still have work" : "");
    stream = device->first_spare;
    if (stream)
        device->first_spare = stream->next;
    else
        NPU_TRY(add_slot(device, &stream));
    device->user_streams += !own;

    NPU_GUARD(&stream->lock);
    stream->priority = priority;
    stream->own = own;
    stream->id = ++last_id;
    stream->random = npu_settings.stress_seed * 0x9e3779b97f4a7c15ULL + (stream->id << 32);
    if (checker_on)
        checker_add_stream(&stream->timeline,
                           (struct checker_stream){stream->id, device->ordinal, is_default},
                           &stream->control->queue.head.value, &stream->tail);
    stream->object.class = &stream_class;
    *out_stream = stream;
    return NPU_OK;
}

npu_status npu_stream_create(int device, int priority, npu_stream **out_stream)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_stream);
    NPU_REQUIRE(priority >= NPU_PRIORITY_HIGH && priority <= NPU_PRIORITY_LOW,
                "priority is %d, not from %d to %d", priority, NPU_PRIORITY_HIGH, NPU_PRIORITY_LOW);
    NPU_DEVICE(self, device);
    NPU_GUARD(&self->streams_lock);
    return create(self, priority, false, false, out_stream);
}

npu_status npu_stream_get_own(struct npu_device *device, enum npu_own_stream which,
                              npu_stream **out_stream)
{
    if (!device->own_streams[which]) {
        NPU_GUARD(&device->streams_lock);
        npu_stream *stream = device->own_streams[which];

        if (!stream)
            NPU_TRY(
                create(device, NPU_PRIORITY_NORMAL, true, which == NPU_STREAM_DEFAULT, &stream));
        device->own_streams[which] = stream;
    }
    *out_stream = device->own_streams[which];
    return NPU_OK;
}

npu_status npu_stream_get_default(int device, npu_stream **out_stream)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_stream);
    NPU_DEVICE(self, device);
    return npu_stream_get_own(self, NPU_STREAM_DEFAULT, out_stream);
}

npu_status npu_stream_destroy(npu_stream *stream)
{
    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE(!stream->own, "stream is the default stream, which the library keeps");
    if (stream->capture)
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: stream is being captured", __func__);
    NPU_REQUIRE(npu_object_kill(&stream->object), "stream has been destroyed");

    struct npu_device *device = stream->device;

    npu_dependencies_settle();
    NPU_GUARD(&device->streams_lock);
    stream->next = device->ending_streams;
    device->ending_streams = stream;
    retire_finished(device);
    return NPU_OK;
}

npu_status npu_stream_get_device(const npu_stream *stream, int *out_device)
{
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(out_device);
    *out_device = stream->device->ordinal;
    return NPU_OK;
}

npu_status npu_stream_get_priority(const npu_stream *stream, int *out_priority)
{
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(out_priority);
    *out_priority = stream->priority;
    return NPU_OK;
}

npu_status npu_stream_get_id(const npu_stream *stream, uint64_t *out_id)
{
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(out_id);
    *out_id = stream->id;
    return NPU_OK;
}

npu_status npu_stream_query(npu_stream *stream)
{
    NPU_REQUIRE_STREAM(stream);
    NPU_TRY(npu_capture_forbid(stream, __func__));

    struct npu_point end = npu_stream_end(stream);
    bool reached = npu_point_reached(end);

    NPU_TRY(npu_device_health(stream->device));
    return reached ? npu_point_conclude(end, NPU_TELL_PROGRAM) : NPU_NOT_READY;
}

npu_status npu_stream_synchronize(npu_stream *stream)
{
    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_TRY(npu_capture_forbid(stream, __func__));
    return npu_point_synchronize(npu_stream_end(stream));
}

npu_status npu_stream_wait(npu_stream *stream, uint64_t timeout_ns)
{
    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_TRY(npu_capture_forbid(stream, __func__));

    struct npu_point end = npu_stream_end(stream);
    npu_status status = npu_point_wait(end, npu_deadline(timeout_ns));

    if (status == NPU_ERROR_TIMEOUT && !stream->device->failure)
        npu_set_error("%s: the stream is still busy after %" PRIu64 " ns", __func__, timeout_ns);
    return status == NPU_OK ? npu_point_conclude(end, NPU_TELL_PROGRAM) : status;
}

void npu_streams_stop(struct npu_device *device)
{
    npu_for_each_stream (stream, device) {
        /* Whoever takes the lock from now on sees the failure, and queues nothing. */
        pthread_mutex_lock(&stream->lock);
        pthread_mutex_unlock(&stream->lock);
        npu_worker_drain(stream);

        NPU_GUARD(&stream->lock);
        npu_ring_drop_queue(stream);
    }
}

void npu_streams_restart(struct npu_device *device)
{
    npu_for_each_stream (stream, device) {
        NPU_GUARD(&stream->lock);
        stream->submitted = stream->tail;
        npu_semaphore_signal(device->ordinal, &stream->control->callbacks_done, NPU_SIGNAL_SET,
                             stream->callbacks);
        npu_semaphore_signal(device->ordinal, &stream->control->queue.head, NPU_SIGNAL_SET,
                             stream->tail);
    }
    if (checker_on)
        checker_abandon(device->ordinal);
    npu_for_each_device (other)
        npu_for_each_stream (stream, other)
            stream->awaited[device->ordinal] = 0;
}

bool npu_streams_are_awaited(const struct npu_device *device, const struct npu_device *waiter)
{
    npu_for_each_stream (stream, device)
        if (stream->awaited[waiter->ordinal] > npu_stream_head(stream))
            return true;
    return false;
}
