/* SPDX-License-Identifier: MIT */
/*
 * Stream-ordered caching pools. A block belongs to the stream that it was allocated on: it can be
 * freed as soon as its last use there is queued. Neither call waits for the device, and recycled
 * blocks are not zeroed. Blocks are aligned to NPU_POOL_ALIGNMENT.
 */
#ifndef NPU_POOL_H
#define NPU_POOL_H

#include <npu/base.h>

#define NPU_POOL_ALIGNMENT 512

/*
 * The caller frees the block with npu_pool_free(). A NULL pool is the device's default pool or,
 * while the stream is captured, the capture's. A size of 0 gives NULL.
 *
 * It blocks only when memory runs out: it then waits for the device, empties the cache and tries
 * again. If that fails too, it gives NPU_ERROR_OUT_OF_MEMORY with the sizes in the message.
 */
NPU_API npu_status npu_pool_alloc(npu_pool *pool, npu_stream *stream, size_t size,
                                  void **out_pointer);

/* Does not block. NULL is accepted, and so are a destroyed stream and a failed device. */
NPU_API npu_status npu_pool_free(void *pointer);

/*
 * Notes that the block is used on another stream. Once it is freed, it is not recycled before that
 * stream has finished what it then holds. Does not block.
 */
NPU_API npu_status npu_pool_record_stream(void *pointer, npu_stream *stream);

/* The library keeps the default pool. Does not block. */
NPU_API npu_status npu_pool_get_default(int device, npu_pool **out_pool);

/*
 * A private pool, such as for graphs that are to share their memory. The caller destroys it. Does
 * not block.
 */
NPU_API npu_status npu_pool_create(int device, npu_pool **out_pool);

/*
 * Does not block. The memory goes back once its blocks are freed and the graphs that use the pool
 * are destroyed. Only a pool from npu_pool_create() can be destroyed.
 */
NPU_API npu_status npu_pool_destroy(npu_pool *pool);

enum {
    NPU_POOL_NO_SPLIT = 1 << 0, /* each block has a whole segment */
    NPU_POOL_LENDS = 1 << 1,    /* its free blocks serve other pools when memory runs out */
};

/* Sets how a pool from npu_pool_create() serves later requests. Does not block. */
NPU_API npu_status npu_pool_set_flags(npu_pool *pool, unsigned int flags);

/* Unique in the process; 0 for a default pool, or for NULL. */
NPU_API uint64_t npu_pool_id(const npu_pool *pool);

/*
 * This call and those below cover all of a device's pools together.
 *
 * Blocks until the device's queued work has ended, then gives unused segments back until at most
 * keep_bytes are reserved. Segments that a graph may use stay. A failed device is accepted.
 */
NPU_API npu_status npu_pool_trim(int device, size_t keep_bytes);

/* Caps the bytes reserved from now on. SIZE_MAX, the default, lifts the cap. Does not block. */
NPU_API npu_status npu_pool_set_limit(int device, size_t bytes);

typedef struct npu_counter {
    uint64_t current;
    uint64_t peak;
    uint64_t added; /* running totals */
    uint64_t removed;
} npu_counter;

/* Requests of up to 1 MiB share small segments. */
typedef enum npu_size_class {
    NPU_SIZE_ALL,
    NPU_SIZE_SMALL,
    NPU_SIZE_LARGE,
} npu_size_class;

/* Each array is indexed by npu_size_class. */
typedef struct npu_pool_stats {
    size_t struct_size;
    npu_counter allocations[3];
    npu_counter allocated_bytes[3];
    npu_counter requested_bytes[3]; /* before rounding */
    npu_counter active[3];          /* allocated, or freed and waiting for another stream */
    npu_counter active_bytes[3];
    npu_counter segments[3];
    npu_counter reserved_bytes[3];
    npu_counter split[3]; /* free blocks that share a segment, and so cannot be given back */
    npu_counter split_bytes[3];
    uint64_t retries; /* allocations that had to empty the cache */
    uint64_t failures;
    uint64_t limit;
} npu_pool_stats;
#define NPU_POOL_STATS_INIT NPU_STRUCT_INIT(npu_pool_stats)

/* A consistent copy of the counters. Does not block. */
NPU_API npu_status npu_pool_get_stats(int device, npu_pool_stats *out_stats);

/* Sets each peak to its current value. Does not block. */
NPU_API npu_status npu_pool_reset_peaks(int device);

/* Zeroes the running totals, the retries and the failures. Does not block. */
NPU_API npu_status npu_pool_reset_totals(int device);

typedef enum npu_block_state {
    NPU_BLOCK_FREE,
    NPU_BLOCK_ALLOCATED,
    NPU_BLOCK_PENDING, /* freed, and waiting for another stream */
} npu_block_state;

typedef struct npu_block_info {
    size_t struct_size;
    void *address;
    size_t size;
    size_t requested;
    npu_block_state state;
    npu_size_class size_class;
    void *segment; /* equals address in a segment's first block */
    size_t segment_size;
    uint64_t stream_id;
    uint64_t pool_id;
} npu_block_info;

typedef void (*npu_block_fn)(const npu_block_info *block, void *user);

/*
 * Visits a consistent copy of every block, segment by segment, before it returns. Each copy lasts
 * for its visit, which may call into libnpu. Does not wait for the device.
 */
NPU_API npu_status npu_pool_snapshot(int device, npu_block_fn visit, void *user);

typedef enum npu_pool_action {
    NPU_POOL_ALLOCATED,
    NPU_POOL_FREED,
    NPU_POOL_RECYCLED, /* a freed block can be handed out again */
    NPU_POOL_SEGMENT_ADDED,
    NPU_POOL_SEGMENT_REMOVED,
    NPU_POOL_EXHAUSTED, /* a request has failed for want of memory */
    NPU_POOL_SNAPSHOT,  /* the moment that npu_pool_snapshot() shows */
} npu_pool_action;

typedef struct npu_pool_event {
    size_t struct_size;
    npu_pool_action action;
    int device;
    void *address;
    size_t size; /* as requested, or the segment's */
    uint64_t stream_id;
    uint64_t pool_id;
    uint64_t free_bytes; /* of the device; only with NPU_POOL_EXHAUSTED */
} npu_pool_event;

/*
 * Called on the thread that causes the event, while the device's pools are locked. So it gets each
 * device's events in their true order, and must neither call into libnpu nor wait for a thread that
 * does. The event lasts for the call.
 */
typedef void (*npu_pool_watcher)(const npu_pool_event *event);

/*
 * Sets the process's one watcher of all pools, or none for NULL. The previous one may still be
 * running when this returns. Opens no device, and does not block.
 */
NPU_API void npu_pool_watch(npu_pool_watcher watcher);

#endif
