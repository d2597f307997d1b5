/* SPDX-License-Identifier: MIT */
/*
 * Streams, and points in them.
 *
 * A stream writes packets into a ring, and its position counts their bytes. The device moves a
 * semaphore, the head, as it finishes them. So any point in a stream is just a position: marking
 * one costs no packet, and the host or another stream can wait for it.
 *
 * A stream's struct and its head outlive it and pass to a later stream, whose positions go on from
 * there. A point therefore stays valid for ever, and nothing needs to count references to it.
 *
 * Locks are taken in this order: the device's streams_lock, the stream's lock, an event's or a
 * graph's, the captures' lock, a worker's or queue's lock, then those of slots, regions and
 * failures. None is held during a wait, since the program's interrupt handler runs there and may
 * call anything.
 */
#ifndef NPU_RUNTIME_STREAM_H
#define NPU_RUNTIME_STREAM_H

#include "runtime/device.h"

/* In pinned memory. */
struct npu_stream_control {
    struct npu_queue_control queue;      /* in fenced mode a SIGNAL packet moves its head */
    struct npu_semaphore callbacks_done; /* how many have returned */
    struct npu_context_status discarded; /* for reports that nobody reads */
    uint64_t reserved[8];
};

struct npu_stream {
    struct npu_object object;
    struct npu_device *device;
    struct npu_stream_control *control;
    unsigned int slot; /* its index in the device's streams */
    int priority;
    bool own; /* the library's */
    _Atomic uint64_t id;
    npu_stream *next; /* among the device's ending or spare streams */

    pthread_mutex_t lock;
    _Atomic uint64_t tail;       /* changes only under the lock */
    uint64_t limit;              /* the ring has room up to here; 0 while there is no queue */
    struct npu_kmd_queue *queue; /* taken on first use, as is the ring */
    struct npu_region *ring_region;
    uint8_t *ring;
    size_t ring_size;
    uint64_t callbacks;
    uint64_t random; /* NPU_STRESS */

    /* Between reserve and commit. */
    struct npu_open_launch {
        const char *name;
        uint8_t *space;
        uint64_t start_ns;         /* 0 unless it is traced */
        struct npu_timing *timing; /* or NULL */
        struct checker_note note;
    } launch;

    struct npu_capture *_Atomic capture;
    npu_pool *_Atomic capture_pool;

    _Atomic size_t spans; /* how many dependency.c has for it */

    struct npu_worker {
        pthread_mutex_t lock;
        pthread_cond_t changed;
        STAILQ_HEAD(, npu_worker_task) tasks;
        bool running;
    } worker;
    _Atomic size_t tasks;       /* of the worker, that have not finished */
    pthread_mutex_t queue_lock; /* to create and destroy the queue, and take a fence from it */
    _Atomic uint64_t submitted; /* fenced mode: the kernel has all up to here */
    _Atomic uint64_t awaited[NPU_MAX_DEVICES]; /* the last position that each device waits for */

    /* The checker's, or NULL. */
    struct checker_timeline *timeline;
    struct checker_timeline *captured_timeline;
};

#define npu_for_each_stream(stream, device)                                                        \
    for (npu_stream *stream = npu_stream_at(device, 0); stream;                                    \
         stream = npu_stream_at(device, stream->slot + 1))

static inline npu_stream *npu_stream_at(const struct npu_device *device, unsigned int slot)
{
    return slot < device->stream_count ? device->streams[slot] : NULL;
}

#define NPU_REQUIRE_STREAM(stream) NPU_TRY(npu_check_stream(stream, __func__))

struct npu_point {
    npu_stream *stream; /* NULL for a point that has always been reached */
    uint64_t position;
};

static inline uint64_t npu_stream_head(const npu_stream *stream)
{
    return __atomic_load_n(&stream->control->queue.head.value, __ATOMIC_ACQUIRE);
}

static inline struct npu_point npu_stream_end(npu_stream *stream)
{
    return (struct npu_point){stream, stream->tail};
}

static inline bool npu_point_reached(struct npu_point point)
{
    return !point.stream || npu_stream_head(point.stream) >= point.position;
}

/* stream.c */

npu_status npu_stream_get_own(struct npu_device *device, enum npu_own_stream which,
                              npu_stream **out_stream);
bool npu_stream_is_live(const npu_stream *stream);
/* Gives back the queues and rings of destroyed streams that have finished. */
void npu_streams_retire(struct npu_device *device);
/* The two halves of a reset, while the device's failure is set. */
void npu_streams_stop(struct npu_device *device);
void npu_streams_restart(struct npu_device *device);
/* Whether waiter's work waits for unfinished work of device. */
bool npu_streams_are_awaited(const struct npu_device *device, const struct npu_device *waiter);

/* commands.c */

/* npu_stream_add_callback(). To the checker, only one that runs the program's code orders work. */
npu_status npu_stream_queue_callback(npu_stream *stream, npu_host_fn function, void *user,
                                     bool is_programs);

/* ring.c */

/* Room for what may go with a write: time stamps, NPU_STRESS's delay, and fenced jobs' ends. */
#define NPU_RING_MARGIN 256

npu_status npu_ring_make_room(npu_stream *stream, size_t size);

/*
 * Locks the stream, once its ring has room for size bytes or it is being captured. After a failure
 * it is not locked.
 */
static inline npu_status npu_ring_lock(npu_stream *stream, size_t size)
{
    pthread_mutex_lock(&stream->lock);
    if (npu_likely(stream->tail + size + NPU_RING_MARGIN <= stream->limit &&
                   npu_device_is_plainly_well(stream->device)))
        return NPU_OK;
    return npu_ring_make_room(stream, size + NPU_RING_MARGIN);
}

/* The same until the end of the scope. A failure returns from the caller. */
#define NPU_RING_GUARD(stream, size)                                                               \
    NPU_TRY(npu_ring_lock(stream, size));                                                          \
    __attribute__((cleanup(npu_unlock_), unused)) pthread_mutex_t *const ring_guard_ =             \
        &(stream)->lock

/* For the calls below, the caller has locked the ring, and the stream is not captured. */

/* Contiguous space at the tail; no valid address while the stream has no ring. */
static inline uint8_t *npu_ring_space(const npu_stream *stream)
{
    return (uint8_t *)((uintptr_t)stream->ring + (stream->tail & (stream->ring_size - 1)));
}

npu_status npu_ring_append(npu_stream *stream, const void *packets, size_t size);
npu_status npu_ring_wait_point(npu_stream *stream, struct npu_point point);
/* NPU_STRESS: now and then, holds the stream up. */
npu_status npu_ring_perturb(npu_stream *stream);
void npu_ring_drop_queue(npu_stream *stream);
void npu_ring_release(npu_stream *stream);

/* dependency.c; the caller holds no lock */

/* A query of an event, or a callback, does not prove that the program has heard of a failure. */
enum npu_audience {
    NPU_TELL_OBSERVER,
    NPU_TELL_PROGRAM,
};

npu_status npu_point_find_failure(struct npu_point point, enum npu_audience audience);

/* For a point that has been reached: NPU_OK, or the failure of something that it depends on. */
static inline npu_status npu_point_outcome(struct npu_point point, enum npu_audience audience)
{
    if (npu_likely(!point.stream || !point.stream->spans))
        return NPU_OK;
    return npu_point_find_failure(point, audience);
}

/* The same for all streams. With repeat, an acknowledged failure counts until more is queued. */
npu_status npu_device_find_failure(const struct npu_device *device, bool repeat);
void npu_device_forget_failures(const struct npu_device *device);
/* Rises whenever the program is told of a failure. */
extern _Atomic uint64_t npu_acknowledgements;
/*
 * The stream has just queued a wait for the point, and so depends on all that the point does. That
 * leaves out failures that the program knew of when it took the point: recorded_at is the count
 * then.
 */
npu_status npu_stream_inherit(npu_stream *stream, struct npu_point point, uint64_t recorded_at);

/* wait.c; the caller holds no lock */

/* The semaphore is bound on the device. NPU_ERROR_TIMEOUT comes with no message. */
npu_status npu_await(struct npu_device *device, struct npu_semaphore *semaphore, uint64_t value,
                     uint64_t deadline);
npu_status npu_point_wait(struct npu_point point, uint64_t deadline);
/* The same without a deadline, and then the point's outcome. */
npu_status npu_point_synchronize(struct npu_point point);
npu_status npu_device_drain(struct npu_device *device, uint64_t deadline);
/* Sends the threads that wait for a device's streams to look at its health. */
void npu_streams_wake(struct npu_device *device);

/* usage.c */

/* The streams that have used something which is to be freed or recycled. Zero is an empty set. */
struct npu_usage {
    struct npu_point *points;
    size_t count;
    size_t capacity;
};

npu_status npu_usage_add(struct npu_usage *usage, npu_stream *stream);
/* There will be no further use: notes how far each stream has to get. */
void npu_usage_seal(struct npu_usage *usage);
bool npu_usage_is_over(const struct npu_usage *usage);

/* graph.c: releases the destroyed graphs whose replays have finished. The caller holds no lock. */
void npu_collect(void);

/* slot.c */

#define NPU_SLOT_WORDS 16

/* A little pinned memory for a device to report into. */
struct npu_slot {
    STAILQ_ENTRY(npu_slot) link;
    struct npu_device *device;
    struct npu_point last_use;
    uint64_t *words;
};

/* The words are zero. */
npu_status npu_slot_take(struct npu_device *device, struct npu_slot **out_slot);
/* It is used again once last_use is reached. */
void npu_slot_give(struct npu_slot *slot, struct npu_point last_use);

#endif
