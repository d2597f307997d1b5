/* SPDX-License-Identifier: MIT */
/* What the operators and the collectives use of the runtime, beyond its public headers. */
#ifndef NPU_RUNTIME_H
#define NPU_RUNTIME_H

#include <npu/npu.h>

#include "base/support.h"
#include "check/checker.h"
#include "npu_packet.h"

/* Fails for NULL, a destroyed stream, or a forked child. The calls below assume that it passed. */
npu_status npu_check_stream(const npu_stream *stream, const char *name);

int npu_stream_device(const npu_stream *stream);
bool npu_stream_is_captured(const npu_stream *stream);

/*
 * Checks that the stream's device may address [pointer, pointer + size), mapping pinned or peer
 * memory on first use. The pointer is then the address to put in a packet. Lock-free, and exact to
 * the segment, not to the pool block. A size of 0 passes. The message names name and argument.
 */
npu_status npu_check_range(const npu_stream *stream, const void *pointer, size_t size,
                           const char *name, const char *argument);

/* What a launch does, for traces. Worth working out only if npu_tracing(). */
struct npu_cost {
    uint64_t bytes;
    uint64_t flops;
};

extern _Atomic unsigned int npu_trace_kinds;

static inline bool npu_tracing(void)
{
    return npu_trace_kinds != 0;
}

/* A packet's header, with no tag yet. */
#define NPU_HEADER(packet_type, layout)                                                            \
    {                                                                                              \
        .type = (packet_type), .size = sizeof(struct layout)                                       \
    }

#define NPU_LAUNCH_MAX_SIZE 16384

/*
 * A launch is one or more packets, back to back, that enter the stream together: one record in a
 * trace, one node in a graph. name must last as long as the process. The caller fills in each
 * header's type, flags and size; the runtime sets the tags. cost may be NULL.
 *
 * reserve() locks the stream and gives size bytes, 8-byte aligned and NOT zeroed. It blocks while
 * the ring, of 64 KiB or more, is full, and can be interrupted there. After success, commit() the
 * bytes used (0 cancels), with no other call into the runtime in between.
 */
npu_status npu_launch_reserve(npu_stream *stream, const char *name, size_t size, void **out_space);
npu_status npu_launch_commit(npu_stream *stream, size_t size, const struct npu_cost *cost);

/* The same for packets built elsewhere. */
npu_status npu_launch(npu_stream *stream, const char *name, const void *packets, size_t size,
                      const struct npu_cost *cost);
/* The same for a collective, of which the checker needs to know more. */
npu_status npu_launch_noted(npu_stream *stream, const char *name, const void *packets, size_t size,
                            const struct npu_cost *cost, struct checker_note note);

/* Device memory for the launches that are queued before its free. Valid under capture too. */
npu_status npu_scratch_alloc(npu_stream *stream, size_t size, void **out_pointer);
void npu_scratch_free(void *pointer);

/* Scratch that holds a copy of data, such as a table. Each replay of a graph sees the same bytes.
 */
npu_status npu_scratch_upload(npu_stream *stream, const void *data, size_t size,
                              void **out_pointer);

/* Has release(user) called once the graph that is capturing the stream is gone and has finished. */
npu_status npu_capture_on_release(npu_stream *stream, void (*release)(void *user), void *user);

/*
 * Something that can fail in such a way that a stream's work still finishes, but with wrong
 * results: a communicator, or another process's record of an event. Its owner zeroes it and sets
 * check. Whatever tells the host that such work is done asks check first, and reports its failure.
 */
struct npu_dependency {
    /*
     * NPU_OK if all the work that has finished so far is good, or else the failure, which lasts,
     * with its message. It runs on any thread, under the lock that the calls below take. So do the
     * queries and waits of streams and events.
     */
    npu_status (*check)(struct npu_dependency *dependency);
    /* If set, the runtime acknowledges its failure, and calls this once it has no use for it. */
    void (*release)(struct npu_dependency *dependency);
    size_t spans; /* the runtime's */
};

/*
 * Call it after queuing work that depends. It covers whatever follows on the stream, on streams
 * that wait for it and, under capture, after each replay. A graph keeps the pointer.
 */
npu_status npu_stream_depend(npu_stream *stream, struct npu_dependency *dependency);

/* The program knows of the failure, so work that is queued from now on no longer depends. */
void npu_dependency_acknowledge(struct npu_dependency *dependency);

/*
 * Waits for the work that npu_stream_depend() was called for, and says whether any of it failed.
 * Work on a device that has failed counts as ended. It can be interrupted.
 */
npu_status npu_dependency_wait(struct npu_dependency *dependency, bool *out_failed);

/* Nothing that has been queued depends any more. Its memory may then go. */
void npu_dependency_forget(struct npu_dependency *dependency);

/* Checks the work that has finished, so that a later failure does not count against it. */
void npu_dependencies_settle(void);

/*
 * The host's side of a semaphore in pinned memory. To share one, take it from
 * npu_memory_alloc_host(NPU_HOST_SHAREABLE) and pass it on with npu_memory_export_fd() and
 * npu_memory_import_fd(NPU_IMPORT_HOST). device is any open one; a signal wakes sleepers on all.
 * A wait ends with NPU_OK, NPU_ERROR_TIMEOUT or that device's failure, and is never interrupted.
 */
void npu_semaphore_signal(int device, struct npu_semaphore *semaphore, enum npu_signal_mode mode,
                          uint64_t value);
npu_status npu_semaphore_wait(int device, struct npu_semaphore *semaphore, uint64_t value,
                              uint64_t deadline);

/* npu_memory_free() without its wait, for memory that the caller knows no queued work to use. */
npu_status npu_memory_free_idle(void *pointer);

/*
 * Stops this process's work on the device, as a fault would: every wait ends with status and
 * message, until npu_device_reset().
 */
void npu_device_fail(int device, npu_status status, const char *message);

/* Rises from 0 with each npu_device_reset(). */
unsigned int npu_device_generation(int device);

/* Call it before each collective, which a communicator counts from 0: faults may aim at it. */
npu_status npu_inject_collective(int device, int rank, uint64_t collective, const char *name);

#endif
