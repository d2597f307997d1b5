// SPDX-License-Identifier: MIT
/*
 * Events between processes in direct mode: a table of timelines in shared memory.
 *
 * A record is a value on a timeline, which the recording stream signals. All the unfinished records
 * of a timeline belong to one stream, so they finish in order, and none ends the wait for another.
 *
 * A record is lost if its process dies, or its work fails. No device will signal it then, so the
 * workers of the streams on both sides keep watch: the recorder's marks it as lost, and the
 * waiter's lets its stream go on.
 */
#include "runtime/graph.h"
#include "runtime/region.h"
#include "runtime/shared_event.h"
#include "runtime/submit.h"
#include "runtime/worker.h"

#define TIMELINES 128

struct timeline {
    _Alignas(64) struct npu_semaphore semaphore;
    _Atomic uint64_t last;       /* the value of its latest record */
    _Atomic uint64_t first_lost; /* or 0. A timeline that has lost a record is not used again. */
    _Atomic uint64_t recorder;   /* from npu_ipc_get_process() */
    _Atomic int32_t pid;         /* for messages */
};

/* A record's name is its value times TIMELINES, plus its timeline's index. */
struct table {
    struct timeline timelines[TIMELINES];
    _Atomic uint64_t current;
};

struct event {
    struct npu_shared_event base;
    _Atomic size_t references; /* the handle's, and one for each struct use */
    struct npu_region *region;
    struct table *table;

    pthread_mutex_t lock;
    struct own_record {
        uint64_t value;
        struct npu_point point;
    } own[TIMELINES]; /* this handle's last record on each timeline */
};

/* A record, for as long as a stream or its worker needs it. */
struct use {
    struct npu_dependency dependency;
    struct event *event;
    struct timeline *timeline;
    uint64_t value;
};

static void close_event(struct npu_shared_event *shared)
{
    struct event *event = (struct event *)shared;

    if (--event->references)
        return;
    npu_region_destroy(event->region);
    pthread_mutex_destroy(&event->lock);
    free(event);
}

static npu_status open_event(struct npu_device *device, int fd,
                             struct npu_shared_event **out_shared)
{
    NPU_AUTO_FREE struct event *event = calloc(1, sizeof(*event));

    NPU_TRY_ALLOC(event);
    NPU_TRY(fd < 0 ? npu_region_create(device, NPU_KMD_HOST_SHAREABLE, NPU_REGION_INTERNAL,
                                       sizeof(struct table), &event->region)
                   : npu_region_import(device, NPU_KMD_HOST_SHAREABLE, NPU_REGION_INTERNAL, fd,
                                       &event->region));
    event->base.device = device;
    event->references = 1;
    event->table = (struct table *)event->region->base;
    pthread_mutex_init(&event->lock, NULL);
    *out_shared = &NPU_STEAL(event)->base;
    return NPU_OK;
}

static npu_status export_fd(struct npu_shared_event *shared, int *out_fd)
{
    return npu_region_export(((struct event *)shared)->region, out_fd);
}

static uint64_t reached(const struct timeline *timeline)
{
    return __atomic_load_n(&timeline->semaphore.value, __ATOMIC_SEQ_CST);
}

/* Unless the record has been signalled, it is lost, and so is all else that is unfinished. */
static void lose(const struct use *use)
{
    uint64_t first = reached(use->timeline) + 1, none = 0;

    if (first <= use->value)
        atomic_compare_exchange_strong(&use->timeline->first_lost, &none, first);
}

static npu_status check_use(const struct use *use)
{
    uint64_t first_lost = use->timeline->first_lost;

    if (!first_lost || use->value < first_lost)
        return NPU_OK;
    return npu_fail(NPU_ERROR_REMOTE,
                    "process %d ended, or its work failed, before the event that it recorded",
                    use->timeline->pid);
}

static npu_status check_dependency(struct npu_dependency *dependency)
{
    return check_use((struct use *)dependency);
}

static void end_use(struct npu_dependency *dependency)
{
    struct use *use = (struct use *)dependency;

    close_event(&use->event->base);
    free(use);
}

static struct use use_of(struct npu_shared_event *shared, uint64_t name)
{
    struct event *event = (struct event *)shared;

    return (struct use){{.check = check_dependency, .release = end_use},
                        event,
                        &event->table->timelines[name % TIMELINES],
                        name / TIMELINES};
}

/* A copy that keeps the event until end_use(), or NULL. */
static struct use *begin_use(const struct use *use)
{
    struct use *copy = malloc(sizeof(*copy));

    if (copy) {
        *copy = *use;
        use->event->references++;
    }
    return copy;
}

/* Has add() give the stream's worker a task, whose user is a copy of the use. */
static npu_status watch(npu_stream *stream, const struct use *use, struct npu_worker_task task,
                        npu_status (*add)(npu_stream *stream, const struct npu_worker_task *task))
{
    task.user = begin_use(use);
    NPU_TRY_ALLOC(task.user);

    npu_status status = add(stream, &task);

    if (status != NPU_OK)
        end_use(task.user);
    return status;
}

static void lose_on_failure(npu_status status, void *use)
{
    if (status != NPU_OK)
        lose(use);
    end_use(use);
}

static npu_status watch_signal(npu_stream *stream, const struct npu_worker_task *task)
{
    (void)stream;
    lose_on_failure(npu_point_wait(task->point, NPU_FOREVER), task->user);
    return NPU_OK;
}

/* Takes the value that follows previous, unless someone else has. */
static bool claim(struct timeline *timeline, uint64_t previous)
{
    return !timeline->first_lost &&
           atomic_compare_exchange_strong(&timeline->last, &previous, previous + 1);
}

/* Names a new record: on the stream's own timeline, or else on an idle one. */
static npu_status claim_name(struct event *event, const npu_stream *stream, uint64_t *out_name)
{
    for (int idle = 0; idle <= 1; idle++) {
        for (size_t i = 0; i < TIMELINES; i++) {
            struct timeline *timeline = &event->table->timelines[i];
            uint64_t previous = idle ? reached(timeline) : event->own[i].value;

            if ((idle || event->own[i].point.stream == stream) && claim(timeline, previous)) {
                *out_name = (previous + 1) * TIMELINES + i;
                return NPU_OK;
            }
        }
    }
    return npu_fail(NPU_ERROR_LIMIT,
                    "npu_event_record: %d streams have unfinished or lost records of event",
                    TIMELINES);
}

static npu_status queue_signal(npu_stream *stream, const struct use *use)
{
    /* Whether earlier work was good is known only on the host, which must say so in time. */
    if (stream->spans)
        NPU_TRY(watch(stream, use, (struct npu_worker_task){.function = lose_on_failure},
                      npu_worker_add_callback));

    struct npu_point end = {stream, stream->tail + sizeof(struct npu_packet_semaphore)};

    NPU_TRY(watch(stream, use, (struct npu_worker_task){.run = watch_signal, .point = end},
                  npu_worker_add));
    return npu_ring_append_semaphore(stream, NPU_PACKET_SIGNAL, &use->timeline->semaphore,
                                     use->value);
}

static npu_status record(struct npu_shared_event *shared, npu_stream *stream)
{
    struct event *event = (struct event *)shared;
    uint64_t process, name;

    NPU_TRY(npu_ipc_get_process(&process));
    NPU_TRY(npu_region_bind(event->region, stream->device));
    NPU_RING_GUARD(stream, 2 * sizeof(struct npu_packet_semaphore));
    NPU_TRY(npu_capture_forbid(stream, "recording an NPU_EVENT_IPC event"));
    NPU_GUARD(&event->lock);
    NPU_TRY(claim_name(event, stream, &name));

    const struct use use = use_of(shared, name);

    use.timeline->recorder = process;
    use.timeline->pid = getpid();
    NPU_TRY(queue_signal(stream, &use));
    event->own[name % TIMELINES] = (struct own_record){use.value, npu_stream_end(stream)};
    event->table->current = name;
    return NPU_OK;
}

static npu_status resolve(struct npu_shared_event *shared, struct npu_device *device,
                          struct npu_record *out_record)
{
    struct event *event = (struct event *)shared;

    (void)device;
    NPU_GUARD(&event->lock);
    uint64_t name = event->table->current;
    const struct own_record *own = &event->own[name % TIMELINES];

    /* A point also tells of this process's own faults and resets. */
    if (own->value == name / TIMELINES)
        *out_record = (struct npu_record){.point = own->point, .fence = -1};
    else
        *out_record =
            (struct npu_record){.is_remote = true, .fence = -1, .shared = shared, .name = name};
    return NPU_OK;
}

static npu_status await_use(const struct use *use, struct npu_device *device, uint64_t deadline)
{
    for (;;) {
        uint64_t until = npu_min(deadline, npu_deadline(NPU_NAP_NS));
        npu_status status = npu_await(device, &use->timeline->semaphore, use->value, until);

        if (status != NPU_ERROR_TIMEOUT || device->failure)
            return status == NPU_OK ? check_use(use) : status;
        if (npu_ipc_process_has_ended(use->timeline->recorder))
            lose(use);
        NPU_TRY(check_use(use));
        if (until == deadline)
            return NPU_NOT_READY;
    }
}

static npu_status wait_on_host(const struct npu_record *remote, uint64_t deadline)
{
    struct use use = use_of(remote->shared, remote->name);

    /* Another thread may destroy the event meanwhile. */
    use.event->references++;

    npu_status status = await_use(&use, remote->shared->device, deadline);

    close_event(remote->shared);
    return status;
}

static npu_status watch_wait(npu_stream *stream, const struct npu_worker_task *task)
{
    struct use *use = task->user;

    if (await_use(use, stream->device, NPU_FOREVER) != NPU_OK && check_use(use) != NPU_OK)
        npu_semaphore_signal(stream->device->ordinal, &use->timeline->semaphore, NPU_SIGNAL_MAX,
                             use->value);
    end_use(&use->dependency);
    return NPU_OK;
}

static npu_status append_wait(npu_stream *stream, const struct use *use)
{
    NPU_RING_GUARD(stream, sizeof(struct npu_packet_semaphore));
    NPU_TRY(npu_capture_forbid(stream, NPU_OUTSIDE_EVENT));
    NPU_TRY(watch(stream, use, (struct npu_worker_task){.run = watch_wait}, npu_worker_add));
    return npu_ring_append_semaphore(stream, NPU_PACKET_WAIT, &use->timeline->semaphore,
                                     use->value);
}

static npu_status queue_wait(npu_stream *stream, const struct npu_record *remote)
{
    const struct use use = use_of(remote->shared, remote->name);

    if (reached(use.timeline) >= use.value && check_use(&use) == NPU_OK)
        return npu_device_health(stream->device);
    NPU_TRY(npu_region_bind(use.event->region, stream->device));

    struct use *kept = begin_use(&use);

    NPU_TRY_ALLOC(kept);

    npu_status status = append_wait(stream, &use);

    if (status == NPU_OK)
        return npu_stream_depend(stream, &kept->dependency);
    end_use(&kept->dependency);
    return status;
}

const struct npu_shared_event_ops npu_direct_event_ops = {
    .kind = NPU_EXPORT_DIRECT_EVENT,
    .open = open_event,
    .close = close_event,
    .export_fd = export_fd,
    .record = record,
    .resolve = resolve,
    .wait = wait_on_host,
    .queue_wait = queue_wait,
};
