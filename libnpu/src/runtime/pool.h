/* SPDX-License-Identifier: MIT */
/*
 * The pools' insides.
 *
 * A pool takes segments from the back end and cuts them into blocks. A segment belongs to one
 * stream, whose order makes it safe to hand a freed block out again at once. Only a segment that is
 * wholly free, and whose last use is over, passes to another stream or goes back.
 */
#ifndef NPU_RUNTIME_POOL_H
#define NPU_RUNTIME_POOL_H

#include "runtime/region.h"
#include "runtime/stream.h"

#define NPU_SMALL_LIMIT (1U << 20)
#define NPU_BINS        128

struct npu_block {
    uint8_t *address;
    size_t size;
    size_t requested;
    npu_block_state state;
    struct npu_segment *segment;
    struct npu_block *before; /* its neighbours in the segment */
    struct npu_block *after;
    LIST_ENTRY(npu_block) link; /* in a bin, among the pending, or among the spares */
    struct npu_usage others;    /* the other streams that use it */
};

LIST_HEAD(npu_block_list, npu_block);

/* The free blocks of one pool, stream and size class. There are four bins to each power of two. */
struct npu_bins {
    uint64_t occupied[NPU_BINS / 64];
    struct npu_block_list lists[NPU_BINS];
};

struct npu_segment {
    TAILQ_ENTRY(npu_segment) link;
    struct npu_region *region;
    npu_pool *pool;
    npu_size_class size_class;
    struct npu_bins *bins;
    struct npu_point last_use; /* its stream, and where that stood at the last free */
    uint64_t stream_id;
    bool retiring; /* it was free, in an abandoned pool, when the heap's horizon was set */
    struct npu_block *first;
    /* The allocated blocks, by offset >> shift; no two of them start within one step. */
    unsigned int shift;
    struct npu_block *allocated[];
};

struct npu_pool {
    struct npu_object object;
    struct npu_heap *heap;
    uint64_t id;
    unsigned int flags;
    bool held;     /* by whoever created it */
    size_t graphs; /* that may use its free blocks */
    size_t segments;
    struct npu_bins **bins; /* by stream slot: the small class, then the large */
};

/* All the pools of one device. */
struct npu_heap {
    pthread_mutex_t lock;
    struct npu_device *device;
    npu_pool *default_pool;
    TAILQ_HEAD(, npu_segment) segments;
    struct npu_block_list pending;
    struct npu_block_list spares;
    struct npu_usage horizon; /* where the device's streams stood at one moment */
    npu_pool_stats stats;
};

extern struct npu_class npu_pool_class;

static inline npu_size_class npu_size_class_of(size_t size)
{
    return size <= NPU_SMALL_LIMIT ? NPU_SIZE_SMALL : NPU_SIZE_LARGE;
}

/* pool_stats.c; the caller holds the heap's lock */

extern _Atomic npu_pool_watcher npu_heap_watcher;

/* Completes the event, and hands it to the watcher. */
void npu_heap_report(const struct npu_heap *heap, npu_pool_event *event);

/* pool_blocks.c; the caller holds the heap's lock */

/* A segment for the stream, as one free block. */
npu_status npu_segment_create(npu_pool *pool, npu_stream *stream, npu_size_class size_class,
                              size_t size);
void npu_segment_destroy(struct npu_segment *segment);
bool npu_segment_is_free(const struct npu_segment *segment);
/* Hands a wholly free segment to another stream. */
void npu_segment_move(struct npu_segment *segment, npu_stream *stream);
npu_status npu_pool_prepare_bins(npu_pool *pool, const npu_stream *stream);
/* The best fit among the stream's free blocks, now allocated, or NULL. */
struct npu_block *npu_block_take(npu_pool *pool, const npu_stream *stream, size_t requested);
/* It becomes free, or pending while other streams use it. */
void npu_block_give(struct npu_block *block);
void npu_heap_settle_pending(struct npu_heap *heap);
/* The allocated block that holds the pointer, or NULL. */
struct npu_block *npu_block_find(const struct npu_segment *segment, const void *pointer);

/* pool.c */

npu_status npu_heap_get(struct npu_device *device, struct npu_heap **out_heap);

/* Declares a variable for the heap of the device that an argument names. */
#define NPU_HEAP(variable, ordinal)                                                                \
    struct npu_heap *variable;                                                                     \
    NPU_DEVICE(variable##_device, ordinal);                                                        \
    NPU_TRY(npu_heap_get(variable##_device, &(variable)))

bool npu_pool_find(const struct npu_region *region, const void *pointer, void **out_base,
                   size_t *out_size);
/* Gives back the cached segments that need no wait, and tells whether there were any. */
bool npu_pool_release_idle(struct npu_device *device);
/* For a graph, from the start of its capture to its end. With *pool NULL, makes a new one. */
npu_status npu_pool_attach_graph(struct npu_device *device, npu_pool **pool);
void npu_pool_detach_graph(npu_pool *pool);

#endif
