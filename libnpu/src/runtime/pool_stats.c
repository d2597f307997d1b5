// SPDX-License-Identifier: MIT
/* The pools' limit, statistics, snapshot and watcher. */
#include "runtime/pool.h"

_Atomic npu_pool_watcher npu_heap_watcher;

void npu_pool_watch(npu_pool_watcher watcher)
{
    npu_heap_watcher = watcher;
}

void npu_heap_report(const struct npu_heap *heap, npu_pool_event *event)
{
    npu_pool_watcher watcher = npu_heap_watcher;

    event->struct_size = sizeof(*event);
    event->device = heap->device->ordinal;
    if (watcher)
        watcher(event);
}

npu_status npu_pool_set_limit(int device, size_t bytes)
{
    NPU_API_ENTER();
    NPU_HEAP(heap, device);
    NPU_GUARD(&heap->lock);
    heap->stats.limit = bytes;
    return NPU_OK;
}

npu_status npu_pool_get_stats(int device, npu_pool_stats *out_stats)
{
    NPU_API_ENTER();
    NPU_REQUIRE_STRUCT(out_stats);
    NPU_HEAP(heap, device);
    NPU_GUARD(&heap->lock);
    npu_heap_settle_pending(heap);
    npu_struct_store(out_stats, &heap->stats, sizeof(heap->stats));
    return NPU_OK;
}

static void for_each_counter(npu_pool_stats *stats, void (*apply)(npu_counter *counter))
{
    npu_counter *const groups[] = {
        stats->allocations,    stats->allocated_bytes, stats->requested_bytes,
        stats->active,         stats->active_bytes,    stats->segments,
        stats->reserved_bytes, stats->split,           stats->split_bytes,
    };

    for (size_t i = 0; i < NPU_COUNT_OF(groups); i++)
        for (int size_class = NPU_SIZE_ALL; size_class <= NPU_SIZE_LARGE; size_class++)
            apply(&groups[i][size_class]);
}

static void reset_peak(npu_counter *counter)
{
    counter->peak = counter->current;
}

static void reset_totals(npu_counter *counter)
{
    counter->added = counter->removed = 0;
}

npu_status npu_pool_reset_peaks(int device)
{
    NPU_API_ENTER();
    NPU_HEAP(heap, device);
    NPU_GUARD(&heap->lock);
    for_each_counter(&heap->stats, reset_peak);
    return NPU_OK;
}

npu_status npu_pool_reset_totals(int device)
{
    NPU_API_ENTER();
    NPU_HEAP(heap, device);
    NPU_GUARD(&heap->lock);
    for_each_counter(&heap->stats, reset_totals);
    heap->stats.retries = heap->stats.failures = 0;
    return NPU_OK;
}

/* The caller frees *blocks, also after a failure. */
static npu_status take_snapshot(struct npu_heap *heap, npu_block_info **blocks, size_t *count)
{
    const struct npu_segment *segment;
    size_t capacity = 0;

    NPU_GUARD(&heap->lock);
    npu_heap_settle_pending(heap);
    npu_heap_report(heap, &(npu_pool_event){.action = NPU_POOL_SNAPSHOT});
    TAILQ_FOREACH (segment, &heap->segments, link) {
        for (const struct npu_block *block = segment->first; block; block = block->after) {
            NPU_TRY_GROW(*blocks, capacity, *count);
            (*blocks)[(*count)++] = (npu_block_info){
                .struct_size = sizeof(npu_block_info),
                .address = block->address,
                .size = block->size,
                .requested = block->state == NPU_BLOCK_FREE ? 0 : block->requested,
                .state = block->state,
                .size_class = segment->size_class,
                .segment = segment->region->base,
                .segment_size = segment->region->size,
                .stream_id = segment->stream_id,
                .pool_id = segment->pool->id,
            };
        }
    }
    return NPU_OK;
}

npu_status npu_pool_snapshot(int device, npu_block_fn visit, void *user)
{
    NPU_AUTO_FREE npu_block_info *blocks = NULL;
    size_t count = 0;

    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(visit);
    NPU_HEAP(heap, device);
    NPU_TRY(take_snapshot(heap, &blocks, &count));
    for (size_t i = 0; i < count; i++)
        visit(&blocks[i], user);
    return NPU_OK;
}
