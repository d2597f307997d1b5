// SPDX-License-Identifier: MIT
/* Keeping things alive for as long as queued work uses them, without waiting for it. */
#include <stdlib.h>

#include "runtime/stream.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_deferred *waiting;

npu_status npu_usage_add(struct npu_usage *usage, npu_stream *stream)
{
    for (size_t i = 0; i < usage->count; i++)
        if (usage->points[i].stream == stream)
            return NPU_OK;
    if (!npu_array_grow(&usage->points, &usage->capacity, usage->count, sizeof(*usage->points)))
        return npu_fail_no_memory();
    usage->points[usage->count++] = (struct npu_point){.stream = stream};
    return NPU_OK;
}

void npu_usage_seal(struct npu_usage *usage)
{
    for (size_t i = 0; i < usage->count; i++)
        usage->points[i] = npu_stream_end(usage->points[i].stream);
}

bool npu_usage_is_over(const struct npu_usage *usage)
{
    for (size_t i = 0; i < usage->count; i++)
        if (!npu_point_reached(usage->points[i]))
            return false;
    return true;
}

void npu_defer(struct npu_deferred *deferred, void (*release)(void *object), void *object)
{
    npu_usage_seal(&deferred->usage);
    deferred->release = release;
    deferred->object = object;

    pthread_mutex_lock(&lock);
    deferred->next = waiting;
    waiting = deferred;
    pthread_mutex_unlock(&lock);
    npu_collect();
}

static struct npu_deferred *take_due(void)
{
    NPU_GUARD(&lock);
    for (struct npu_deferred **link = &waiting; *link; link = &(*link)->next) {
        struct npu_deferred *deferred = *link;

        if (npu_usage_is_over(&deferred->usage)) {
            *link = deferred->next;
            return deferred;
        }
    }
    return NULL;
}

void npu_collect(void)
{
    for (struct npu_deferred *deferred; (deferred = take_due());) {
        free(deferred->usage.points);
        deferred->release(deferred->object);
    }
}
