/* SPDX-License-Identifier: MIT */
/* Streams. Work on one stream runs in order; different streams are not ordered at all. */
#ifndef NPU_STREAM_H
#define NPU_STREAM_H

#include <npu/base.h>

#define NPU_MAX_STREAMS 2000 /* in a process, on each device */

/* Ranks a stream among the process's own. As in CUDA, a lower number runs first. */
#define NPU_PRIORITY_HIGH   (-1)
#define NPU_PRIORITY_NORMAL 0
#define NPU_PRIORITY_LOW    1

/*
 * The caller destroys the stream. It is cheap, since a stream takes its hardware queue on first
 * use. Gives NPU_ERROR_LIMIT past the device's max_streams.
 */
NPU_API npu_status npu_stream_create(int device, int priority, npu_stream **out_stream);

/*
 * Does not block. The stream counts against the limit until its work and callbacks have finished.
 * One that is being captured gives NPU_ERROR_INVALID_STATE.
 */
NPU_API npu_status npu_stream_destroy(npu_stream *stream);

/* An ordinary stream, one for each device. The library keeps it, and it cannot be destroyed. */
NPU_API npu_status npu_stream_get_default(int device, npu_stream **out_stream);

/* The ordinal that it was created with. Does not block. */
NPU_API npu_status npu_stream_get_device(const npu_stream *stream, int *out_device);

/* The priority that it was created with. Does not block. */
NPU_API npu_status npu_stream_get_priority(const npu_stream *stream, int *out_priority);

/* Never reused in the process. Traces and snapshots name streams by it. Does not block. */
NPU_API npu_status npu_stream_get_id(const npu_stream *stream, uint64_t *out_id);

/*
 * NPU_OK if all its work is done, NPU_NOT_READY if not, or the failure that
 * npu_stream_synchronize() would give. Does not block.
 */
NPU_API npu_status npu_stream_query(npu_stream *stream);

/*
 * Waits for all that is queued on the stream so far. Gives NPU_ERROR_INVALID_STATE if the stream is
 * being captured, or in one of its own callbacks.
 */
NPU_API npu_status npu_stream_synchronize(npu_stream *stream);

/* As npu_stream_synchronize(), or NPU_ERROR_TIMEOUT, after which the work goes on. */
NPU_API npu_status npu_stream_wait(npu_stream *stream, uint64_t timeout_ns);

/*
 * Queues a wait for the event's current record, which may be on any device. With no record it does
 * nothing. The event may be destroyed or recorded again at once. If the work before the record
 * fails, waiting for this stream gives that failure. A captured stream can wait only for events of
 * its capture, or gives NPU_ERROR_INVALID_STATE.
 */
NPU_API npu_status npu_stream_wait_event(npu_stream *stream, npu_event *event);

/* status is NPU_OK, or the failure that stopped the work before it. */
typedef void (*npu_host_fn)(npu_status status, void *user);

/*
 * Queues a call of function, on a thread of the library, after earlier work and before later work.
 * If this succeeds, function is called exactly once, and user must stay valid until then. It may
 * call into libnpu, but must not wait for its own stream.
 */
NPU_API npu_status npu_stream_add_callback(npu_stream *stream, npu_host_fn function, void *user);

/*
 * Queues a store to an aligned word of width 4 or 8, in device or pinned memory, which must stay
 * valid until the stream has passed it.
 */
NPU_API npu_status npu_stream_write_value(npu_stream *stream, void *address, size_t width,
                                          uint64_t value);

typedef enum npu_wait_condition {
    NPU_UNTIL_EQUAL,
    NPU_UNTIL_NOT_EQUAL,
    NPU_UNTIL_AT_LEAST, /* unsigned */
    NPU_UNTIL_ANY_BIT,  /* word & value is not 0 */
} npu_wait_condition;

/*
 * Queues a wait for such a word. It blocks the stream, and holds no engine. Gives
 * NPU_ERROR_NOT_SUPPORTED in fenced mode.
 */
NPU_API npu_status npu_stream_wait_value(npu_stream *stream, const void *address, size_t width,
                                         npu_wait_condition condition, uint64_t value);

/* Queues a pause of up to an hour. It blocks the stream, and holds no engine. */
NPU_API npu_status npu_stream_delay(npu_stream *stream, uint64_t nanoseconds);

/* The overflow flag: sticky bits, one set for each process and device. */
#define NPU_FLOAT_INVALID  (1U << 0)
#define NPU_FLOAT_DIVIDE   (1U << 1)
#define NPU_FLOAT_OVERFLOW (1U << 2)

/*
 * Waits for the stream's earlier work, reads the flags there, and clears them if asked. Fails as
 * npu_stream_synchronize() does.
 */
NPU_API npu_status npu_stream_read_overflow(npu_stream *stream, bool clear,
                                            unsigned int *out_flags);

/* Queues a clearing of the flags. */
NPU_API npu_status npu_stream_clear_overflow(npu_stream *stream);

#endif
