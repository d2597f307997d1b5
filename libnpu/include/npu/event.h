/* SPDX-License-Identifier: MIT */
/* Events mark a point in a stream. They belong to no device, and outlive the stream. */
#ifndef NPU_EVENT_H
#define NPU_EVENT_H

#include <npu/base.h>

#define NPU_EVENT_TIMING (1U << 0) /* records store the device's clock */
#define NPU_EVENT_IPC    (1U << 1) /* can be exported; not with timing */

NPU_API npu_status npu_event_create(unsigned int flags, npu_event **out_event);

/* Never waits. Waits that are already queued still hold. */
NPU_API npu_status npu_event_destroy(npu_event *event);

/* Replaces the event's record with the stream's current end. */
NPU_API npu_status npu_event_record(npu_event *event, npu_stream *stream);

/* NPU_OK if the record is complete or there is none, NPU_NOT_READY, or the device's failure. */
NPU_API npu_status npu_event_query(npu_event *event);
NPU_API npu_status npu_event_synchronize(npu_event *event);

/* As above, or NPU_ERROR_TIMEOUT. */
NPU_API npu_status npu_event_wait(npu_event *event, uint64_t timeout_ns);

/* Between two timing events recorded on one device; NPU_NOT_READY until both are complete. */
NPU_API npu_status npu_event_elapsed(npu_event *start, npu_event *end, int64_t *out_ns);

/*
 * Shares an NPU_EVENT_IPC event. Either process may then record it or wait for it. The handle can
 * be imported while the exporter holds the event, by a process in the same submit mode.
 */
NPU_API npu_status npu_event_export(npu_event *event, npu_ipc_handle *out_handle);
NPU_API npu_status npu_event_import(int device, const npu_ipc_handle *handle,
                                    npu_event **out_event);

/* Fenced mode only. A sync_file, which the caller closes, for the current record. */
NPU_API npu_status npu_event_export_sync_file(npu_event *event, int *out_fd);

/* Fenced mode only. A new event whose record is the sync_file; fd stays the caller's. */
NPU_API npu_status npu_event_import_sync_file(int device, int fd, npu_event **out_event);

#endif
