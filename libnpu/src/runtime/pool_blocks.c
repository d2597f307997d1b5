// SPDX-License-Identifier: MIT
/* Segments and blocks: finding, splitting and merging them, and keeping count. */
#include "runtime/checked.h"
#include "runtime/pool.h"

#define ALIGNMENT_SHIFT 9
#define LARGE_SHIFT     20
#define CANDIDATES      16 /* how far to look through a bin for a better fit */

_Static_assert(NPU_POOL_ALIGNMENT == 1 << ALIGNMENT_SHIFT && NPU_SMALL_LIMIT == 1 << LARGE_SHIFT,
               "the index of allocated blocks relies on their least size");

static void move_counter(npu_counter *counter, int64_t change)
{
    counter->current += (uint64_t)change;
    if (change < 0) {
        counter->removed -= (uint64_t)change;
    } else {
        counter->added += (uint64_t)change;
        if (counter->current > counter->peak)
            counter->peak = counter->current;
    }
}

/* Counts a thing and its bytes in (sign 1) or out (-1), for its size class and for all. */
static void count(npu_counter things[3], npu_counter bytes[3], npu_size_class size_class, int sign,
                  size_t size)
{
    if (things) {
        move_counter(&things[NPU_SIZE_ALL], sign);
        move_counter(&things[size_class], sign);
    }
    move_counter(&bytes[NPU_SIZE_ALL], sign * (int64_t)size);
    move_counter(&bytes[size_class], sign * (int64_t)size);
}

static struct npu_heap *heap_of(const struct npu_block *block)
{
    return block->segment->pool->heap;
}

static void report(npu_pool_action action, const struct npu_block *block, size_t size)
{
    if (npu_likely(!npu_heap_watcher))
        return;
    npu_heap_report(heap_of(block), &(npu_pool_event){.action = action,
                                                      .address = block->address,
                                                      .size = size,
                                                      .stream_id = block->segment->stream_id,
                                                      .pool_id = block->segment->pool->id});
}

static void count_allocated(const struct npu_block *block, int sign)
{
    npu_pool_stats *stats = &heap_of(block)->stats;
    npu_size_class size_class = block->segment->size_class;

    count(stats->allocations, stats->allocated_bytes, size_class, sign, block->size);
    count(NULL, stats->requested_bytes, size_class, sign, block->requested);
}

static void count_active(const struct npu_block *block, int sign)
{
    npu_pool_stats *stats = &heap_of(block)->stats;

    count(stats->active, stats->active_bytes, block->segment->size_class, sign, block->size);
}

static void count_free(const struct npu_block *block, int sign)
{
    npu_pool_stats *stats = &heap_of(block)->stats;

    if (block->before || block->after)
        count(stats->split, stats->split_bytes, block->segment->size_class, sign, block->size);
}

static unsigned int bin_of(size_t size)
{
    unsigned int top = 63 - (unsigned int)__builtin_clzll(size);

    return (unsigned int)npu_min(NPU_BINS - 1,
                                 4 * (top - ALIGNMENT_SHIFT) + (size >> (top - 2) & 3));
}

static void add_to_bin(struct npu_block *block)
{
    struct npu_bins *bins = block->segment->bins;
    unsigned int bin = bin_of(block->size);

    LIST_INSERT_HEAD(&bins->lists[bin], block, link);
    bins->occupied[bin / 64] |= 1ULL << bin % 64;
    count_free(block, 1);
}

static void remove_from_bin(struct npu_block *block)
{
    struct npu_bins *bins = block->segment->bins;
    unsigned int bin = bin_of(block->size);

    LIST_REMOVE(block, link);
    if (LIST_EMPTY(&bins->lists[bin]))
        bins->occupied[bin / 64] &= ~(1ULL << bin % 64);
    count_free(block, -1);
}

static struct npu_block *best_in_bin(const struct npu_block_list *list, size_t size)
{
    struct npu_block *block, *best = NULL;
    int seen = 0;

    LIST_FOREACH (block, list, link) {
        if (block->size >= size && (!best || block->size < best->size))
            best = block;
        if (best && (best->size == size || ++seen == CANDIDATES))
            break;
    }
    return best;
}

static struct npu_block *best_fit(const struct npu_bins *bins, size_t size)
{
    unsigned int first = bin_of(size);

    for (unsigned int word = first / 64; word < NPU_BINS / 64; word++) {
        uint64_t occupied =
            bins->occupied[word] & (word == first / 64 ? ~0ULL << first % 64 : ~0ULL);

        for (; occupied; occupied &= occupied - 1) {
            struct npu_block *block = best_in_bin(
                &bins->lists[word * 64 + (unsigned int)__builtin_ctzll(occupied)], size);

            if (block)
                return block;
        }
    }
    return NULL;
}

/* A free block that is in no bin yet, or NULL. */
static struct npu_block *make_block(struct npu_segment *segment, uint8_t *address, size_t size)
{
    struct npu_block *block = LIST_FIRST(&segment->pool->heap->spares);

    if (block)
        LIST_REMOVE(block, link);
    else if (!(block = calloc(1, sizeof(*block))))
        return NULL;
    *block = (struct npu_block){
        .address = address, .size = size, .segment = segment, .others = block->others};
    return block;
}

static void scrap_block(struct npu_block *block)
{
    LIST_INSERT_HEAD(&heap_of(block)->spares, block, link);
}

static void split(struct npu_block *block, size_t size)
{
    size_t rest_size = block->size - size;

    /* The rest of a large segment could never serve a small request. */
    if (rest_size <= (block->segment->size_class == NPU_SIZE_SMALL ? 0 : NPU_SMALL_LIMIT))
        return;

    struct npu_block *rest = make_block(block->segment, block->address + size, rest_size);

    if (!rest)
        return;
    rest->before = block;
    rest->after = block->after;
    if (rest->after)
        rest->after->before = rest;
    block->after = rest;
    block->size = size;
    add_to_bin(rest);
}

static void absorb_next(struct npu_block *block)
{
    struct npu_block *next = block->after;

    block->size += next->size;
    block->after = next->after;
    if (block->after)
        block->after->before = block;
    scrap_block(next);
}

static void make_free(struct npu_block *block)
{
    count_active(block, -1);
    report(NPU_POOL_RECYCLED, block, block->requested);
    block->state = NPU_BLOCK_FREE;
    block->others.count = 0;
    if (block->after && block->after->state == NPU_BLOCK_FREE) {
        remove_from_bin(block->after);
        absorb_next(block);
    }
    if (block->before && block->before->state == NPU_BLOCK_FREE) {
        block = block->before;
        remove_from_bin(block);
        absorb_next(block);
    }
    add_to_bin(block);
}

static size_t step_of(const struct npu_segment *segment, const void *pointer)
{
    return (size_t)((const uint8_t *)pointer - segment->region->base) >> segment->shift;
}

static struct npu_bins *bins_of(npu_pool *pool, const npu_stream *stream, npu_size_class size_class)
{
    return &pool->bins[stream->slot][size_class == NPU_SIZE_LARGE];
}

npu_status npu_pool_prepare_bins(npu_pool *pool, const npu_stream *stream)
{
    if (npu_unlikely(!pool->bins[stream->slot]) &&
        !(pool->bins[stream->slot] = calloc(2, sizeof(struct npu_bins))))
        return npu_fail_no_memory();
    return NPU_OK;
}

struct npu_block *npu_block_take(npu_pool *pool, const npu_stream *stream, size_t requested)
{
    size_t size = npu_align_up(requested, NPU_POOL_ALIGNMENT);
    struct npu_block *block = best_fit(bins_of(pool, stream, npu_size_class_of(size)), size);

    if (!block)
        return NULL;
    remove_from_bin(block);
    if (!(pool->flags & NPU_POOL_NO_SPLIT))
        split(block, size);
    block->state = NPU_BLOCK_ALLOCATED;
    block->requested = requested;
    block->segment->stream_id = stream->id;
    block->segment->allocated[step_of(block->segment, block->address)] = block;
    count_allocated(block, 1);
    count_active(block, 1);
    report(NPU_POOL_ALLOCATED, block, requested);
    if (npu_unlikely(checker_on))
        checker_add_block(block->address, requested, stream->timeline, pool->graphs);
    return block;
}

static void check_free(const struct npu_block *block)
{
    for (size_t i = 0; i < block->others.count; i++) {
        npu_stream *stream = block->others.points[i].stream;

        checker_hold_range(block->address, block->size, checker_end_of(stream->timeline));
        if (stream->capture)
            checker_hold_range(block->address, block->size,
                               checker_end_of(stream->captured_timeline));
    }
    checker_free_block(block->address);
}

void npu_block_give(struct npu_block *block)
{
    struct npu_segment *segment = block->segment;

    segment->allocated[step_of(segment, block->address)] = NULL;
    segment->last_use = npu_stream_end(segment->last_use.stream);
    count_allocated(block, -1);
    report(NPU_POOL_FREED, block, block->requested);
    if (npu_unlikely(checker_on))
        check_free(block);
    if (npu_unlikely(block->others.count)) {
        npu_usage_seal(&block->others);
        if (!npu_usage_is_over(&block->others)) {
            block->state = NPU_BLOCK_PENDING;
            LIST_INSERT_HEAD(&heap_of(block)->pending, block, link);
            return;
        }
    }
    make_free(block);
}

void npu_heap_settle_pending(struct npu_heap *heap)
{
    for (struct npu_block *block = LIST_FIRST(&heap->pending), *next; block; block = next) {
        next = LIST_NEXT(block, link);
        if (npu_usage_is_over(&block->others)) {
            LIST_REMOVE(block, link);
            make_free(block);
        }
    }
}

struct npu_block *npu_block_find(const struct npu_segment *segment, const void *pointer)
{
    for (size_t step = step_of(segment, pointer) + 1; step--;) {
        struct npu_block *block = segment->allocated[step];

        if (block && block->address <= (const uint8_t *)pointer)
            return (const uint8_t *)pointer < block->address + block->size ? block : NULL;
    }
    return NULL;
}

static void assign(struct npu_segment *segment, npu_stream *stream)
{
    segment->bins = bins_of(segment->pool, stream, segment->size_class);
    segment->last_use = (struct npu_point){.stream = stream};
    segment->stream_id = stream->id;
    add_to_bin(segment->first);
}

void npu_segment_move(struct npu_segment *segment, npu_stream *stream)
{
    if (checker_on)
        checker_hold_range(segment->region->base, segment->region->size,
                           npu_point_moment(segment->last_use));
    remove_from_bin(segment->first);
    assign(segment, stream);
}

npu_status npu_segment_create(npu_pool *pool, npu_stream *stream, npu_size_class size_class,
                              size_t size)
{
    unsigned int shift = size_class == NPU_SIZE_SMALL ? ALIGNMENT_SHIFT : LARGE_SHIFT;
    struct npu_heap *heap = pool->heap;
    struct npu_region *region;

    NPU_TRY(npu_region_create(heap->device, NPU_KMD_DEVICE, NPU_REGION_SEGMENT, size, &region));

    struct npu_segment *segment = calloc(1, sizeof(*segment) + (size >> shift) * sizeof(void *));

    if (segment) {
        *segment = (struct npu_segment){
            .region = region, .pool = pool, .size_class = size_class, .shift = shift};
        segment->first = make_block(segment, region->base, size);
    }
    if (!segment || !segment->first) {
        free(segment);
        npu_region_destroy(region);
        return npu_fail_no_memory();
    }
    region->segment = segment;
    if (checker_on)
        checker_add_area(region->base, size, heap->device->ordinal,
                         pool == heap->default_pool ? CHECKER_SEGMENT : CHECKER_PRIVATE_SEGMENT);
    assign(segment, stream);
    TAILQ_INSERT_TAIL(&heap->segments, segment, link);
    pool->segments++;
    count(heap->stats.segments, heap->stats.reserved_bytes, size_class, 1, size);
    report(NPU_POOL_SEGMENT_ADDED, segment->first, size);
    return NPU_OK;
}

bool npu_segment_is_free(const struct npu_segment *segment)
{
    return segment->first->state == NPU_BLOCK_FREE && !segment->first->after;
}

void npu_segment_destroy(struct npu_segment *segment)
{
    struct npu_heap *heap = segment->pool->heap;

    count(heap->stats.segments, heap->stats.reserved_bytes, segment->size_class, -1,
          segment->region->size);
    report(NPU_POOL_SEGMENT_REMOVED, segment->first, segment->region->size);
    segment->pool->segments--;
    TAILQ_REMOVE(&heap->segments, segment, link);
    remove_from_bin(segment->first);
    scrap_block(segment->first);
    segment->region->segment = NULL;
    npu_region_destroy(segment->region);
    free(segment);
}
