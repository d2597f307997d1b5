/* SPDX-License-Identifier: MIT */
/* The part of an event that other processes share. Each submit mode has its own kind. */
#ifndef NPU_RUNTIME_SHARED_EVENT_H
#define NPU_RUNTIME_SHARED_EVENT_H

#include "runtime/ipc.h"
#include "runtime/stream.h"

struct npu_shared_event {
    struct npu_device *device;
};

/* What a wait is bound to: a point of this process, or else a remote record. */
struct npu_record {
    struct npu_point point;
    bool is_remote;
    int fence;                       /* fenced mode, or else -1; whoever has the record closes it */
    struct npu_shared_event *shared; /* direct mode */
    uint64_t name;                   /* of the record, within the shared event */
};

/* The caller holds no lock, unless it is the event's for open(), export_fd() and resolve(). */
struct npu_shared_event_ops {
    enum npu_export_kind kind;
    /* A new one, or the one that fd was exported for unless that is -1. fd stays the caller's. */
    npu_status (*open)(struct npu_device *device, int fd, struct npu_shared_event **out_shared);
    /* What is queued still holds. */
    void (*close)(struct npu_shared_event *shared);
    npu_status (*export_fd)(struct npu_shared_event *shared, int *out_fd);
    npu_status (*record)(struct npu_shared_event *shared, npu_stream *stream);
    /* The current record, for use on the device. */
    npu_status (*resolve)(struct npu_shared_event *shared, struct npu_device *device,
                          struct npu_record *out_record);

    /* For a remote record. NPU_NOT_READY at the deadline, and NPU_ERROR_REMOTE if it is lost. */
    npu_status (*wait)(const struct npu_record *record, uint64_t deadline);
    /* If the record is lost, the stream goes on, and whoever waits for it hears of the failure. */
    npu_status (*queue_wait)(npu_stream *stream, const struct npu_record *record);
};

extern const struct npu_shared_event_ops npu_direct_event_ops;
extern const struct npu_shared_event_ops npu_fenced_event_ops;

#endif
