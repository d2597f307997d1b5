// SPDX-License-Identifier: MIT
/* Pools: when to grow, when to give back, and what to do when memory runs out. */
#include "runtime/pool.h"

#include <inttypes.h>
#include <stdio.h>

#include "npu_packet_dma.h"
#include "runtime/countdown.h"
#include "runtime/trace.h"

#define SMALL_SEGMENT_SIZE  (2U << 20)
#define SHARED_SEGMENT_SIZE (20U << 20) /* for large requests of less than half of it */
#define STREAM_SLOTS        (NPU_MAX_STREAMS + NPU_OWN_STREAMS)
#define SIZE_TEXT           32

struct npu_class npu_pool_class = NPU_CLASS(npu_pool);

static struct npu_heap *_Atomic heaps[NPU_MAX_DEVICES];
static _Atomic uint64_t last_id;

static npu_status create_pool(struct npu_heap *heap, uint64_t id, npu_pool **out_pool)
{
    struct npu_bins **bins = calloc(STREAM_SLOTS, sizeof(struct npu_bins *));
    npu_pool *pool = bins ? npu_object_create(&npu_pool_class) : NULL;

    if (!pool) {
        free(bins);
        return npu_fail_no_memory();
    }
    pool->heap = heap;
    pool->id = id;
    pool->held = true;
    pool->bins = bins;
    *out_pool = pool;
    return NPU_OK;
}

static bool is_abandoned(const npu_pool *pool)
{
    return !pool->held && !pool->graphs;
}

static void finish_if_abandoned(npu_pool *pool)
{
    if (!is_abandoned(pool))
        return;
    npu_object_kill(&pool->object);
    if (pool->segments)
        return;
    for (size_t slot = 0; slot < STREAM_SLOTS; slot++)
        free(pool->bins[slot]);
    free(pool->bins);
    npu_object_recycle(&npu_pool_class, &pool->object);
}

npu_status npu_heap_get(struct npu_device *device, struct npu_heap **out_heap)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    *out_heap = heaps[device->ordinal];
    if (npu_likely(*out_heap))
        return NPU_OK;

    NPU_GUARD(&lock);
    if (!heaps[device->ordinal]) {
        struct npu_heap *heap = calloc(1, sizeof(*heap));

        if (!heap || create_pool(heap, 0, &heap->default_pool)) {
            free(heap);
            return npu_fail_no_memory();
        }
        pthread_mutex_init(&heap->lock, NULL);
        heap->device = device;
        heap->stats.limit = SIZE_MAX;
        TAILQ_INIT(&heap->segments);
        heaps[device->ordinal] = heap;
    }
    *out_heap = heaps[device->ordinal];
    return NPU_OK;
}

static uint64_t reserved_bytes(const struct npu_heap *heap)
{
    return heap->stats.reserved_bytes[NPU_SIZE_ALL].current;
}

/* A failed device has stopped using memory, though its streams have not reached their ends. */
static bool is_idle(const struct npu_segment *segment)
{
    return npu_segment_is_free(segment) && !segment->pool->graphs &&
           (npu_point_reached(segment->last_use) || segment->pool->heap->device->failure);
}

static bool device_is_idle(const struct npu_device *device)
{
    npu_for_each_stream (stream, device)
        if (!npu_point_reached(npu_stream_end(stream)))
            return false;
    return true;
}

enum release {
    RELEASE_DEFAULT = 1 << 0,
    /*
     * What a graph wrote is read on the streams that replay it, of which its pool knows nothing.
     * So a private pool's segments go back only when the whole device has been seen idle, or when
     * they are retiring and every stream has passed the heap's horizon.
     */
    RELEASE_PRIVATE = 1 << 1,
    RELEASE_RETIRING = 1 << 2,
};

/* The caller holds the heap's lock. Tells whether any segment went. */
static bool release(struct npu_heap *heap, unsigned int which, size_t keep_bytes)
{
    uint64_t before = reserved_bytes(heap);

    npu_heap_settle_pending(heap);
    for (struct npu_segment *segment = TAILQ_FIRST(&heap->segments), *next;
         segment && reserved_bytes(heap) > keep_bytes; segment = next) {
        npu_pool *pool = segment->pool;
        unsigned int kind = pool == heap->default_pool ? RELEASE_DEFAULT
                            : segment->retiring        ? RELEASE_PRIVATE | RELEASE_RETIRING
                                                       : RELEASE_PRIVATE;

        next = TAILQ_NEXT(segment, link);
        if (which & kind && is_idle(segment)) {
            npu_segment_destroy(segment);
            finish_if_abandoned(pool);
        }
    }
    return reserved_bytes(heap) < before;
}

static bool set_horizon(struct npu_heap *heap)
{
    heap->horizon.count = 0;
    npu_for_each_stream (stream, heap->device)
        if (!npu_point_reached(npu_stream_end(stream)) && npu_usage_add(&heap->horizon, stream))
            return false;
    npu_usage_seal(&heap->horizon);
    return true;
}

/* Gives back what nobody can allocate from any more, even on a device that is never idle. */
static void release_abandoned(struct npu_heap *heap)
{
    struct npu_segment *segment;
    bool has_horizon = false;

    if (!npu_usage_is_over(&heap->horizon))
        return;
    release(heap, RELEASE_RETIRING, 0);
    TAILQ_FOREACH (segment, &heap->segments, link) {
        if (!is_abandoned(segment->pool) || !npu_segment_is_free(segment))
            continue;
        has_horizon = has_horizon || set_horizon(heap);
        if (!has_horizon)
            return;
        segment->retiring = true;
    }
    if (has_horizon && npu_usage_is_over(&heap->horizon))
        release(heap, RELEASE_RETIRING, 0);
}

bool npu_pool_release_idle(struct npu_device *device)
{
    struct npu_heap *heap = heaps[device->ordinal];

    if (!heap)
        return false;
    npu_collect();

    NPU_GUARD(&heap->lock);
    return release(heap, RELEASE_DEFAULT | (device_is_idle(device) ? RELEASE_PRIVATE : 0), 0);
}

static npu_status trim(struct npu_heap *heap, size_t keep_bytes)
{
    NPU_TRY(npu_memory_quiesce(heap->device->bit));
    npu_collect();

    NPU_GUARD(&heap->lock);
    release(heap, RELEASE_DEFAULT | RELEASE_PRIVATE, keep_bytes);
    return NPU_OK;
}

/* Takes over an idle segment of another stream, unless it is much too large. */
static bool adopt(npu_pool *pool, npu_stream *stream, size_t size, size_t wanted)
{
    struct npu_segment *segment, *best = NULL;

    TAILQ_FOREACH (segment, &pool->heap->segments, link) {
        size_t has = segment->region->size;

        if (segment->pool == pool && segment->size_class == npu_size_class_of(size) &&
            has >= size && has / 2 <= wanted && (!best || has < best->region->size) &&
            is_idle(segment))
            best = segment;
    }
    if (best)
        npu_segment_move(best, stream);
    return best != NULL;
}

static npu_status add_segment(npu_pool *pool, npu_stream *stream, size_t size, size_t segment_size)
{
    const struct npu_heap *heap = pool->heap;

    if (segment_size > heap->stats.limit - npu_min(heap->stats.limit, reserved_bytes(heap)))
        return NPU_ERROR_OUT_OF_MEMORY;
    return npu_segment_create(pool, stream, npu_size_class_of(size), segment_size);
}

/* Gives the stream a free block of at least size bytes. */
static npu_status grow(npu_pool *pool, npu_stream *stream, size_t size)
{
    size_t least = npu_align_up(size, SMALL_SEGMENT_SIZE);
    size_t wanted =
        size > NPU_SMALL_LIMIT && size < SHARED_SEGMENT_SIZE / 2 ? SHARED_SEGMENT_SIZE : least;

    if (adopt(pool, stream, size, wanted))
        return NPU_OK;
    release_abandoned(pool->heap);

    npu_status status = add_segment(pool, stream, size, wanted);

    if (status == NPU_ERROR_OUT_OF_MEMORY && least < wanted)
        status = add_segment(pool, stream, size, least);
    return status;
}

/* NPU_STRESS: all ones, which is a NaN in every floating-point type. */
static void poison(const npu_pool *pool, npu_stream *stream, void *address, size_t size)
{
    const struct npu_packet_dma_fill fill = {NPU_HEADER(NPU_PACKET_DMA_FILL, npu_packet_dma_fill),
                                             (uintptr_t)address, UINT64_MAX, size};

    /* The stream's order says nothing about when a graph uses its pool. */
    if (pool != pool->heap->default_pool || !npu_stream_is_live(stream))
        return;

    /* A free cannot fail, and so could not report an interruption. */
    NPU_UNINTERRUPTIBLE();
    if (npu_ring_lock(stream, sizeof(fill)) != NPU_OK)
        return;
    if (npu_stream_is_live(stream) && !stream->capture)
        npu_ring_append(stream, &fill, sizeof(fill));
    pthread_mutex_unlock(&stream->lock);
}

static void trace_block(const struct npu_block *block, int sign)
{
    const struct npu_heap *heap = block->segment->pool->heap;

    npu_trace_instant(&(npu_trace_record){
        .kind = NPU_TRACE_MEMORY,
        .name = sign > 0 ? "npu_pool_alloc" : "npu_pool_free",
        .device = heap->device->ordinal,
        .stream_id = block->segment->stream_id,
        .address = block->address,
        .size = sign * (int64_t)block->size,
        .allocated_bytes =
            heap->stats.allocated_bytes[NPU_SIZE_ALL].current - (sign > 0 ? 0 : block->size),
        .reserved_bytes = reserved_bytes(heap),
    });
}

/* A graph's blocks are not in its stream's order, so its pool neither lends nor borrows. */
static struct npu_block *borrow(const npu_pool *pool, npu_stream *stream, size_t size)
{
    struct npu_segment *segment;
    struct npu_block *block;

    TAILQ_FOREACH (segment, &pool->heap->segments, link) {
        npu_pool *lender = segment->pool;

        if (lender->flags & NPU_POOL_LENDS && lender->held && !lender->graphs && !pool->graphs &&
            segment->last_use.stream == stream && (block = npu_block_take(lender, stream, size)))
            return block;
    }
    return NULL;
}

/* NPU_ERROR_OUT_OF_MEMORY may come with no message. */
static npu_status try_alloc(npu_pool *pool, npu_stream *stream, size_t size, void **out_pointer)
{
    struct npu_heap *heap = pool->heap;

    NPU_GUARD(&heap->lock);
    NPU_TRY(npu_pool_prepare_bins(pool, stream));
    if (npu_unlikely(!LIST_EMPTY(&heap->pending)))
        npu_heap_settle_pending(heap);

    struct npu_block *block = npu_block_take(pool, stream, size);

    if (npu_unlikely(!block)) {
        npu_status status = grow(pool, stream, size);

        if (status == NPU_OK)
            block = npu_block_take(pool, stream, size);
        else if (status != NPU_ERROR_OUT_OF_MEMORY || !(block = borrow(pool, stream, size)))
            return status;
    }
    if (npu_unlikely(npu_trace_kinds & NPU_TRACE_MEMORY))
        trace_block(block, 1);
    *out_pointer = block->address;
    return NPU_OK;
}

static const char *format_size(uint64_t bytes, char text[SIZE_TEXT])
{
    unsigned int shift = bytes >> 30 ? 30 : bytes >> 20 ? 20 : 10;
    uint64_t hundredths = (bytes & ((1ULL << shift) - 1)) * 100 >> shift;

    if (bytes < 1024)
        snprintf(text, SIZE_TEXT, "%u bytes", (unsigned int)bytes);
    else
        snprintf(text, SIZE_TEXT, "%" PRIu64 ".%02u %ciB", bytes >> shift,
                 (unsigned int)hundredths % 100, "KMG"[shift / 10 - 1]);
    return text;
}

static npu_status fail_out_of_memory(struct npu_heap *heap, const npu_stream *stream, size_t size,
                                     const char *advice)
{
    struct npu_kmd_usage usage;
    char texts[6][SIZE_TEXT];

    NPU_TRY(npu_settings.ops->get_usage(heap->device->kmd, false, &usage));

    NPU_GUARD(&heap->lock);
    bool limited = heap->stats.limit != SIZE_MAX;

    heap->stats.failures++;
    npu_heap_report(heap, &(npu_pool_event){.action = NPU_POOL_EXHAUSTED,
                                            .size = size,
                                            .stream_id = stream->id,
                                            .free_bytes = usage.memory_free});
    return npu_fail(NPU_ERROR_OUT_OF_MEMORY,
                    "out of memory: tried to allocate %s; device %d has %s free of %s; the pools "
                    "hold %s, of which %s is allocated%s%s%s",
                    format_size(size, texts[0]), heap->device->ordinal,
                    format_size(usage.memory_free, texts[1]),
                    format_size(heap->device->kmd->properties.memory_size, texts[2]),
                    format_size(reserved_bytes(heap), texts[3]),
                    format_size(heap->stats.allocated_bytes[NPU_SIZE_ALL].current, texts[4]),
                    limited ? ", and their limit is " : "",
                    limited ? format_size(heap->stats.limit, texts[5]) : "", advice);
}

/* First gives back what needs no wait, and only then waits for the device. */
static npu_status retry_alloc(npu_pool *pool, npu_stream *stream, size_t size, void **out_pointer)
{
    struct npu_heap *heap = pool->heap;
    npu_status status = NPU_ERROR_OUT_OF_MEMORY;

    pthread_mutex_lock(&heap->lock);
    heap->stats.retries++;
    pthread_mutex_unlock(&heap->lock);

    if (npu_pool_release_idle(heap->device))
        status = try_alloc(pool, stream, size, out_pointer);
    if (status == NPU_ERROR_OUT_OF_MEMORY) {
        npu_status trimmed = trim(heap, 0);

        if (trimmed == NPU_ERROR_INTERRUPTED)
            return trimmed;
        if (trimmed == NPU_OK)
            status = try_alloc(pool, stream, size, out_pointer);
    }
    return status == NPU_ERROR_OUT_OF_MEMORY
               ? fail_out_of_memory(heap, stream, size, npu_address_space_advice())
               : status;
}

static npu_status allocate(npu_pool *pool, npu_stream *stream, size_t size, void **out_pointer)
{
    struct npu_heap *heap;

    NPU_TRY(npu_heap_get(stream->device, &heap));
    if (!pool)
        pool = stream->capture_pool;
    if (!pool)
        pool = heap->default_pool;
    if (npu_unlikely(!size)) {
        *out_pointer = NULL;
        return NPU_OK;
    }
    if (npu_unlikely(size > stream->device->kmd->properties.memory_size))
        return fail_out_of_memory(heap, stream, size, npu_address_space_advice());
    if (npu_allocation_is_to_fail(stream->device, size))
        return fail_out_of_memory(heap, stream, size, NPU_INJECTED_ADVICE);

    npu_status status = try_alloc(pool, stream, size, out_pointer);

    if (npu_unlikely(status == NPU_ERROR_OUT_OF_MEMORY))
        status = retry_alloc(pool, stream, size, out_pointer);
    if (npu_unlikely(npu_settings.stress) && status == NPU_OK)
        poison(pool, stream, *out_pointer, size);
    return status;
}

npu_status npu_pool_alloc(npu_pool *pool, npu_stream *stream, size_t size, void **out_pointer)
{
    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_REQUIRE_POINTER(out_pointer);
    if (pool) {
        NPU_REQUIRE_OBJECT(pool, &npu_pool_class);
        NPU_REQUIRE(pool->heap->device == stream->device,
                    "pool is on device %d, and stream on device %d", pool->heap->device->ordinal,
                    stream->device->ordinal);
    }
    return allocate(pool, stream, size, out_pointer);
}

npu_status npu_scratch_alloc(npu_stream *stream, size_t size, void **out_pointer)
{
    return allocate(NULL, stream, size, out_pointer);
}

/* The caller holds the heap's lock, under which alone a region gains or loses its segment. */
static struct npu_block *find_block(const struct npu_region *region, const void *pointer)
{
    return region->segment ? npu_block_find(region->segment, pointer) : NULL;
}

/* Locks the heap and finds the block that holds the pointer, or fails with no lock held. */
static npu_status lock_block(const void *pointer, const char *name, struct npu_block **out_block)
{
    const struct npu_region *region = npu_region_find(pointer);

    if (npu_unlikely(!region || region->use != NPU_REGION_SEGMENT))
        return npu_invalid("%s: pointer %p does not belong to a pool", name, pointer);

    struct npu_heap *heap = heaps[region->device];

    pthread_mutex_lock(&heap->lock);
    *out_block = find_block(region, pointer);
    if (npu_likely(*out_block))
        return NPU_OK;
    pthread_mutex_unlock(&heap->lock);
    return npu_invalid("%s: pointer %p is not allocated, or has been freed", name, pointer);
}

static npu_status free_block(void *pointer)
{
    static const char name[] = "npu_pool_free";
    struct npu_block *block;

    if (!pointer)
        return NPU_OK;
    NPU_TRY(lock_block(pointer, name, &block));

    const npu_pool *pool = block->segment->pool;
    struct npu_heap *heap = pool->heap;

    if (npu_unlikely(block->address != pointer)) {
        pthread_mutex_unlock(&heap->lock);
        return npu_invalid("%s: pointer %p is not the start of its allocation", name, pointer);
    }
    if (npu_unlikely(npu_settings.stress) && !block->others.count) {
        npu_stream *stream = block->segment->last_use.stream;
        size_t size = block->size;

        /* A full ring blocks, which must not hold up every other stream's allocations. */
        pthread_mutex_unlock(&heap->lock);
        poison(pool, stream, pointer, size);
        NPU_TRY(lock_block(pointer, name, &block));
    }
    if (npu_unlikely(npu_trace_kinds & NPU_TRACE_MEMORY))
        trace_block(block, -1);
    npu_block_give(block);
    if (npu_unlikely(is_abandoned(pool)))
        release_abandoned(heap);
    pthread_mutex_unlock(&heap->lock);
    return NPU_OK;
}

npu_status npu_pool_free(void *pointer)
{
    NPU_API_ENTER();
    return free_block(pointer);
}

void npu_scratch_free(void *pointer)
{
    free_block(pointer);
}

npu_status npu_pool_record_stream(void *pointer, npu_stream *stream)
{
    struct npu_block *block;
    npu_status status = NPU_OK;

    NPU_API_ENTER();
    NPU_REQUIRE_STREAM(stream);
    NPU_TRY(lock_block(pointer, __func__, &block));
    if (stream != block->segment->last_use.stream)
        status = npu_usage_add(&block->others, stream);
    pthread_mutex_unlock(&block->segment->pool->heap->lock);
    return status;
}

bool npu_pool_find(const struct npu_region *region, const void *pointer, void **out_base,
                   size_t *out_size)
{
    NPU_GUARD(&heaps[region->device]->lock);
    const struct npu_block *block = find_block(region, pointer);

    if (block) {
        *out_base = block->address;
        *out_size = block->requested;
    }
    return block != NULL;
}

npu_status npu_pool_get_default(int device, npu_pool **out_pool)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_pool);
    NPU_HEAP(heap, device);
    *out_pool = heap->default_pool;
    return NPU_OK;
}

npu_status npu_pool_create(int device, npu_pool **out_pool)
{
    NPU_API_ENTER();
    NPU_REQUIRE_POINTER(out_pool);
    NPU_HEAP(heap, device);
    return create_pool(heap, ++last_id, out_pool);
}

npu_status npu_pool_destroy(npu_pool *pool)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(pool, &npu_pool_class);

    struct npu_heap *heap = pool->heap;

    NPU_GUARD(&heap->lock);
    NPU_REQUIRE(pool != heap->default_pool, "pool is the default pool, which the library keeps");
    NPU_REQUIRE(pool->held, "pool belongs to a graph, or has been destroyed");
    pool->held = false;
    finish_if_abandoned(pool);
    release_abandoned(heap);
    return NPU_OK;
}

npu_status npu_pool_set_flags(npu_pool *pool, unsigned int flags)
{
    NPU_API_ENTER();
    NPU_REQUIRE_OBJECT(pool, &npu_pool_class);
    NPU_REQUIRE(!(flags & ~(unsigned int)(NPU_POOL_NO_SPLIT | NPU_POOL_LENDS)),
                "flags has unknown bits: %#x", flags);
    NPU_REQUIRE(pool != pool->heap->default_pool, "pool is the default pool, which has no flags");
    NPU_GUARD(&pool->heap->lock);
    pool->flags = flags;
    return NPU_OK;
}

uint64_t npu_pool_id(const npu_pool *pool)
{
    return pool ? pool->id : 0;
}

npu_status npu_pool_attach_graph(struct npu_device *device, npu_pool **pool)
{
    struct npu_heap *heap;

    NPU_TRY(npu_heap_get(device, &heap));
    NPU_GUARD(&heap->lock);
    if (!*pool) {
        NPU_TRY(create_pool(heap, ++last_id, pool));
        (*pool)->held = false;
    }
    (*pool)->graphs++;
    return NPU_OK;
}

void npu_pool_detach_graph(npu_pool *pool)
{
    struct npu_heap *heap = pool->heap;

    NPU_GUARD(&heap->lock);
    pool->graphs--;
    finish_if_abandoned(pool);
    release_abandoned(heap);
}

npu_status npu_pool_trim(int device, size_t keep_bytes)
{
    NPU_API_ENTER();
    NPU_HEAP(heap, device);
    return trim(heap, keep_bytes);
}
