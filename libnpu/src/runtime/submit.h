/* SPDX-License-Identifier: MIT */
/* All that differs between direct and fenced submission. A process has one mode. */
#ifndef NPU_RUNTIME_SUBMIT_H
#define NPU_RUNTIME_SUBMIT_H

#include "runtime/stream.h"

/* For the functions, the caller has locked the stream's ring, and the stream is not captured. */
struct npu_submit_ops {
    bool waits_on_memory; /* a stream may run WAIT and POLL packets */
    bool nests_calls;     /* a stream may call a buffer that itself calls */
    bool has_sync_files;

    /* Gives the device the size bytes at the tail, and moves the tail past them. */
    npu_status (*commit)(npu_stream *stream, size_t size);
    /* Holds later work back until another stream has reached the point. Moves the tail. */
    npu_status (*wait_point)(npu_stream *stream, struct npu_point point);
    /* Holds later work back until the last callback has returned. Moves the tail. */
    npu_status (*wait_callback)(npu_stream *stream);

    const struct npu_shared_event_ops *shared_events;
};

extern const struct npu_submit_ops npu_direct_ops;
extern const struct npu_submit_ops npu_fenced_ops;

static inline npu_status npu_ring_commit(npu_stream *stream, size_t size)
{
    return npu_settings.submit->commit(stream, size);
}

/* submit_direct.c: queues a SIGNAL or a WAIT packet. */
npu_status npu_ring_append_semaphore(npu_stream *stream, uint8_t type,
                                     struct npu_semaphore *semaphore, uint64_t value);

/* submit_fenced.c. As wait_point, for a sync_file, which stays the caller's. */
npu_status npu_ring_wait_fence(npu_stream *stream, int fence);

/* A sync_file for a point. It waits while a callback holds the point back, so hold no lock. */
npu_status npu_point_get_fence(struct npu_device *device, struct npu_point point, int *out_fence);

#endif
