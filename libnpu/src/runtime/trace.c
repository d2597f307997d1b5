// SPDX-License-Identifier: MIT
/* Subscribers, and the records that come from the host. */
#include "runtime/trace.h"

#include <inttypes.h>

#define MAX_SUBSCRIBERS 8
#define ALL_KINDS                                                                                  \
    (NPU_TRACE_API | NPU_TRACE_DEVICE | NPU_TRACE_RANGE | NPU_TRACE_MEMORY | NPU_TRACE_COUNTERS)

struct npu_subscriber {
    unsigned int kinds; /* 0 while the entry is free */
    npu_trace_fn function;
    void *user;
    uint64_t last_missed; /* the last launch from before it subscribed */
};

struct range {
    struct range *next;
    uint64_t id; /* for a nested one, its depth */
    npu_trace_record record;
    char name[];
};

_Atomic unsigned int npu_trace_kinds;
_Thread_local struct npu_thread_marks npu_thread_marks;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static npu_subscriber subscribers[MAX_SUBSCRIBERS];
static _Atomic uint64_t last_correlation;
static struct range *started_ranges;
static uint64_t last_range_id;
static _Thread_local struct range *nested_ranges;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&lock);
}

/* Ranges need no device, and data loaders mark them in forked workers. */
static void in_child(void)
{
    npu_thread_marks.id = 0;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

const char *npu_trace_set_label(const char *label)
{
    const char *previous = npu_thread_marks.label;

    npu_thread_marks.label = label;
    return previous;
}

uint64_t npu_trace_set_external_id(uint64_t id)
{
    uint64_t previous = npu_thread_marks.external_id;

    npu_thread_marks.external_id = id;
    return previous;
}

/* Fills in what the calling thread contributes. */
static void stamp(npu_trace_record *record)
{
    struct npu_thread_marks *marks = &npu_thread_marks;

    if (!marks->id)
        marks->id = npu_thread_id();
    record->struct_size = sizeof(*record);
    record->thread = marks->id;
    record->label = marks->label;
    record->external_id = marks->external_id;
}

void npu_trace_deliver(const npu_trace_record *record)
{
    if (!(npu_trace_kinds & record->kind))
        return;

    NPU_GUARD(&lock);
    for (const npu_subscriber *to = subscribers; to < subscribers + MAX_SUBSCRIBERS; to++)
        if (to->kinds & record->kind &&
            (!record->correlation || record->correlation > to->last_missed))
            to->function(record, to->user);
}

void npu_trace_instant(npu_trace_record *record)
{
    record->start_ns = record->end_ns = npu_now();
    stamp(record);
    npu_trace_deliver(record);
}

void npu_trace_api_call(const struct npu_api_call *call)
{
    npu_trace_record record = {.kind = NPU_TRACE_API,
                               .device = -1,
                               .name = call->name,
                               .start_ns = call->start_ns,
                               .end_ns = npu_now()};

    stamp(&record);
    npu_trace_deliver(&record);
}

static const char *main_engine(unsigned int engines)
{
    /* Where a launch uses several, the later ones here only prepare for the earlier. */
    static const struct {
        enum npu_engine_id id;
        const char *name;
    } order[] = {{NPU_ENGINE_PROGRAMMABLE, "programmable"},
                 {NPU_ENGINE_CUBE, "cube"},
                 {NPU_ENGINE_INDEX, "index"},
                 {NPU_ENGINE_RANDOM, "random"},
                 {NPU_ENGINE_VECTOR, "vector"},
                 {NPU_ENGINE_DMA, "dma"}};

    for (size_t i = 0; i < NPU_COUNT_OF(order); i++)
        if (engines & 2U << order[i].id)
            return order[i].name;
    return "firmware";
}

void npu_trace_launch(const struct npu_graph_node *node, uint64_t start_ns, struct npu_point end,
                      struct npu_timing *timing)
{
    npu_trace_record record = {.kind = NPU_TRACE_API,
                               .device = end.stream->device->ordinal,
                               .name = node->name,
                               .start_ns = start_ns,
                               .end_ns = npu_now(),
                               .correlation = timing ? ++last_correlation : 0,
                               .stream_id = end.stream->id};

    stamp(&record);
    npu_trace_deliver(&record);
    if (!timing)
        return;
    record.kind = NPU_TRACE_DEVICE;
    record.engine = main_engine(node->engines);
    record.bytes = node->cost.bytes;
    record.flops = node->cost.flops;
    npu_timing_submit(timing, &record, end);
}

static void update_kinds(void)
{
    unsigned int kinds = 0;

    for (size_t i = 0; i < MAX_SUBSCRIBERS; i++)
        kinds |= subscribers[i].kinds;
    npu_trace_kinds = kinds;
}

npu_status npu_trace_subscribe(unsigned int kinds, npu_trace_fn function, void *user,
                               npu_subscriber **out_subscriber)
{
    NPU_REQUIRE(kinds, "kinds is empty");
    NPU_REQUIRE_FLAGS(kinds, ALL_KINDS);
    NPU_REQUIRE_POINTER(function);
    NPU_REQUIRE_POINTER(out_subscriber);
    NPU_GUARD(&lock);
    for (size_t i = 0; i < MAX_SUBSCRIBERS; i++) {
        if (!subscribers[i].kinds) {
            subscribers[i] = (npu_subscriber){kinds, function, user, last_correlation};
            update_kinds();
            *out_subscriber = &subscribers[i];
            return NPU_OK;
        }
    }
    return npu_fail(NPU_ERROR_LIMIT, "%s: the limit is %d subscribers", __func__, MAX_SUBSCRIBERS);
}

npu_status npu_trace_unsubscribe(npu_subscriber *subscriber)
{
    NPU_REQUIRE_POINTER(subscriber);
    npu_trace_flush();
    NPU_GUARD(&lock);
    NPU_REQUIRE((uintptr_t)subscriber - (uintptr_t)subscribers < sizeof(subscribers) &&
                    subscriber->kinds,
                "subscriber is not subscribed");
    subscriber->kinds = 0;
    update_kinds();
    return NPU_OK;
}

npu_status npu_trace_flush(void)
{
    if (!npu_forked)
        npu_timings_flush();
    return NPU_OK;
}

static npu_status begin_range(const char *name, struct range **list)
{
    size_t size = strlen(name) + 1;
    struct range *range = malloc(sizeof(*range) + size);

    NPU_TRY_ALLOC(range);
    range->next = *list;
    range->record = (npu_trace_record){.kind = NPU_TRACE_RANGE,
                                       .device = -1,
                                       .name = memcpy(range->name, name, size),
                                       .start_ns = npu_now()};
    stamp(&range->record);
    *list = range;
    return NPU_OK;
}

static void end_range(struct range *range)
{
    range->record.end_ns = npu_now();
    npu_trace_deliver(&range->record);
    free(range);
}

npu_status npu_trace_range_push(const char *name, int *out_depth)
{
    NPU_REQUIRE_POINTER(name);
    NPU_TRY(begin_range(name, &nested_ranges));
    nested_ranges->id = nested_ranges->next ? nested_ranges->next->id + 1 : 0;
    if (out_depth)
        *out_depth = (int)nested_ranges->id;
    return NPU_OK;
}

npu_status npu_trace_range_pop(int *out_depth)
{
    struct range *range = nested_ranges;

    if (!range)
        return npu_fail(NPU_ERROR_INVALID_STATE, "%s: this thread has no open range", __func__);
    if (out_depth)
        *out_depth = (int)range->id;
    nested_ranges = range->next;
    end_range(range);
    return NPU_OK;
}

npu_status npu_trace_range_start(const char *name, uint64_t *out_id)
{
    NPU_REQUIRE_POINTER(name);
    NPU_REQUIRE_POINTER(out_id);
    NPU_GUARD(&lock);
    NPU_TRY(begin_range(name, &started_ranges));
    *out_id = started_ranges->id = started_ranges->record.range_id = ++last_range_id;
    return NPU_OK;
}

static struct range *take_started(uint64_t id)
{
    NPU_GUARD(&lock);
    for (struct range **link = &started_ranges; *link; link = &(*link)->next) {
        struct range *range = *link;

        if (range->id == id) {
            *link = range->next;
            return range;
        }
    }
    return NULL;
}

npu_status npu_trace_range_end(uint64_t id)
{
    struct range *range = take_started(id);

    NPU_REQUIRE(range, "id %" PRIu64 " is no open range", id);
    end_range(range);
    return NPU_OK;
}

npu_status npu_trace_mark(const char *name)
{
    NPU_REQUIRE_POINTER(name);
    if (npu_trace_kinds & NPU_TRACE_RANGE)
        npu_trace_instant(&(npu_trace_record){.kind = NPU_TRACE_RANGE, .device = -1, .name = name});
    return NPU_OK;
}
