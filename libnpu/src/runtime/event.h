/* SPDX-License-Identifier: MIT */
/* The part of an event that other processes share. */
#ifndef NPU_RUNTIME_EVENT_H
#define NPU_RUNTIME_EVENT_H

#include "runtime/ipc.h"
#include "runtime/stream.h"

/* What a wait is bound to: a point, or else a fence or a semaphore from elsewhere. */
struct npu_record {
    struct npu_point point;
    int fence; /* or -1; the holder of the record closes it */
    struct npu_semaphore *semaphore;
    uint64_t value;
    int32_t recorder; /* the process that is to signal the semaphore */
    struct npu_device *device;
};

struct npu_shared_event;

/* The event's lock serialises all these. */
npu_status npu_shared_event_create(struct npu_device *device, struct npu_shared_event **out_shared);
npu_status npu_shared_event_import(struct npu_device *device, const npu_ipc_handle *handle,
                                   struct npu_shared_event **out_shared);
npu_status npu_shared_event_export(struct npu_shared_event *shared, npu_ipc_handle *out_handle);
npu_status npu_shared_event_record(struct npu_shared_event *shared, npu_stream *stream);
/* The current record, for the host or else for a stream that is about to wait for it. */
npu_status npu_shared_event_resolve(struct npu_shared_event *shared, npu_stream *stream,
                                    struct npu_record *out_record);
void npu_shared_event_destroy(struct npu_shared_event *shared);

#endif
