// SPDX-License-Identifier: MIT
/*
 * Work that finishes, but whose results may be wrong.
 *
 * When a rank of a collective dies, the device's work on the other ranks runs to its end. So a
 * stream's head cannot tell the host that the results are good. Instead, a span notes which
 * positions of a stream depend on something that can fail in this way. Once the head has passed
 * them, the dependency is asked. If it is well they are good for ever, and the span shrinks or
 * goes. A stream that waits for a point in a span gets a span of its own.
 */
#include "runtime/graph.h"

#define OPEN UINT64_MAX

struct span {
    struct span *next;
    struct npu_dependency *dependency;
    npu_stream *stream;
    uint64_t first;       /* the lowest position that is not known to be good */
    uint64_t last;        /* where the latest work that depends directly ends */
    uint64_t own;         /* the same, leaving out waits for other streams; or 0 */
    uint64_t closed_by;   /* the number of the acknowledgement that set end */
    uint64_t end;         /* OPEN, or the stream's tail when the program was told of the failure */
    uint64_t device_work; /* work_queued() at that time */
    bool failed;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct span *spans;

_Atomic uint64_t npu_acknowledgements;

/* Rises whenever anything is queued on the device. */
static uint64_t work_queued(const struct npu_device *device)
{
    uint64_t sum = 0;

    npu_for_each_stream (stream, device)
        sum += stream->tail;
    return sum;
}

static npu_status extend(npu_stream *stream, struct npu_dependency *dependency, bool own)
{
    struct span *span = spans;

    while (span && (span->dependency != dependency || span->stream != stream || span->end != OPEN))
        span = span->next;
    if (!span) {
        span = malloc(sizeof(*span));
        NPU_TRY_ALLOC(span);
        *span = (struct span){spans, dependency, stream, .first = stream->tail, .end = OPEN};
        spans = span;
        dependency->spans++;
        stream->spans++;
    }
    span->last = stream->tail;
    if (own)
        span->own = span->last;
    return NPU_OK;
}

npu_status npu_stream_depend(npu_stream *stream, struct npu_dependency *dependency)
{
    if (stream->capture)
        return npu_capture_add_dependency(stream, dependency);
    /* Each is used once, and they would pile up in a program that never waits. */
    if (dependency->release)
        npu_dependencies_settle();

    NPU_GUARD(&lock);
    return extend(stream, dependency, true);
}

static bool covers(const struct span *span, struct npu_point point)
{
    return span->stream == point.stream && span->first <= point.position &&
           point.position <= span->end;
}

npu_status npu_stream_inherit(npu_stream *stream, struct npu_point point, uint64_t recorded_at)
{
    if (npu_likely(!point.stream->spans))
        return NPU_OK;

    NPU_GUARD(&lock);
    for (const struct span *span = spans; span; span = span->next)
        if ((span->end == OPEN || recorded_at < span->closed_by) && covers(span, point))
            NPU_TRY(extend(stream, span->dependency, false));
    return NPU_OK;
}

/* Removes the spans that is_over() picks. It is called with the lock held, and release without. */
static void remove_spans(bool (*is_over)(struct span *span, const void *key), const void *key)
{
    struct span *removed = NULL;

    pthread_mutex_lock(&lock);
    for (struct span **link = &spans, *span; (span = *link);) {
        if (!is_over(span, key)) {
            link = &span->next;
            continue;
        }
        *link = span->next;
        span->stream->spans--;
        if (--span->dependency->spans || !span->dependency->release)
            span->dependency = NULL;
        span->next = removed;
        removed = span;
    }
    pthread_mutex_unlock(&lock);

    for (struct span *span; (span = removed); free(span)) {
        removed = span->next;
        if (span->dependency)
            span->dependency->release(span->dependency);
    }
}

static bool settle(struct span *span, const void *unused)
{
    uint64_t head = npu_stream_head(span->stream);

    (void)unused;
    /* Nobody will call npu_dependency_forget() for one that the runtime owns. */
    if (span->failed)
        return span->dependency->release && span->end != OPEN && head >= span->last &&
               (span->stream->tail > span->end || !npu_stream_is_live(span->stream));
    if (head < span->first)
        return false;
    span->failed = span->dependency->check(span->dependency) != NPU_OK;
    if (span->failed)
        return false;
    span->first = head + 1;
    return head >= span->last;
}

void npu_dependencies_settle(void)
{
    remove_spans(settle, NULL);
}

/* The end of some of the dependency's own work that is still running, or no point. */
static struct npu_point find_unfinished(const struct npu_dependency *dependency)
{
    NPU_GUARD(&lock);
    for (const struct span *span = spans; span; span = span->next) {
        struct npu_point point = {span->stream, span->own};

        if (span->dependency == dependency && !npu_point_reached(point) &&
            !span->stream->device->failure)
            return point;
    }
    return (struct npu_point){0};
}

npu_status npu_dependency_wait(struct npu_dependency *dependency, bool *out_failed)
{
    for (struct npu_point point; (point = find_unfinished(dependency)).stream;) {
        npu_status status = npu_point_wait(point, NPU_FOREVER);

        if (status != NPU_OK && !point.stream->device->failure)
            return status;
    }
    npu_dependencies_settle();

    NPU_GUARD(&lock);
    *out_failed = false;
    for (const struct span *span = spans; span; span = span->next)
        if (span->dependency == dependency)
            *out_failed |= span->failed || span->stream->device->failure;
    return NPU_OK;
}

static void acknowledge(const struct npu_dependency *dependency)
{
    for (struct span *span = spans; span; span = span->next) {
        if (span->dependency == dependency && span->end == OPEN) {
            span->end = span->stream->tail;
            span->closed_by = ++npu_acknowledgements;
            span->device_work = work_queued(span->stream->device);
        }
    }
}

void npu_dependency_acknowledge(struct npu_dependency *dependency)
{
    NPU_GUARD(&lock);
    acknowledge(dependency);
}

static npu_status report(const struct span *span, enum npu_audience audience)
{
    npu_status status = span->dependency->check(span->dependency);

    if (audience == NPU_TELL_PROGRAM && span->dependency->release)
        acknowledge(span->dependency);
    /* From a wait, a time-out means that the work is still running. */
    return status == NPU_ERROR_TIMEOUT ? NPU_ERROR_REMOTE : status;
}

npu_status npu_point_find_failure(struct npu_point point, enum npu_audience audience)
{
    npu_dependencies_settle();

    NPU_GUARD(&lock);
    for (const struct span *span = spans; span; span = span->next)
        if (span->failed && covers(span, point))
            return report(span, audience);
    return NPU_OK;
}

npu_status npu_device_find_failure(const struct npu_device *device, bool repeat)
{
    npu_dependencies_settle();

    NPU_GUARD(&lock);
    for (const struct span *span = spans; span; span = span->next)
        if (span->failed && span->stream->device == device &&
            (span->end == OPEN || (repeat && span->device_work == work_queued(device))))
            return report(span, NPU_TELL_PROGRAM);
    return NPU_OK;
}

static bool belongs_to(struct span *span, const void *owner)
{
    return span->dependency == owner || span->stream->device == owner;
}

void npu_dependency_forget(struct npu_dependency *dependency)
{
    remove_spans(belongs_to, dependency);
}

void npu_device_forget_failures(const struct npu_device *device)
{
    remove_spans(belongs_to, device);
}
