/* SPDX-License-Identifier: MIT */
/* Events mark a point in a stream. They belong to no device, and outlive the stream. */
#ifndef NPU_EVENT_H
#define NPU_EVENT_H

#include <npu/base.h>

#define NPU_EVENT_TIMING (1U << 0) /* records store the device's clock */
#define NPU_EVENT_IPC    (1U << 1) /* can be exported; not with timing */

/* The caller destroys the event. Opens no device, and does not block. */
NPU_API npu_status npu_event_create(unsigned int flags, npu_event **out_event);

/* Does not block. Records and waits that are already queued still hold. */
NPU_API npu_status npu_event_destroy(npu_event *event);

/*
 * Queues a record, which replaces the event's last one with the stream's current end.
 *
 * An NPU_EVENT_IPC event cannot be captured (NPU_ERROR_INVALID_STATE). In direct mode at most 128
 * streams may have unfinished records of it (NPU_ERROR_LIMIT). In fenced mode recording it blocks
 * until the stream's earlier callbacks have returned.
 */
NPU_API npu_status npu_event_record(npu_event *event, npu_stream *stream);

/*
 * NPU_OK if the record is complete or there is none, NPU_NOT_READY if it is not, or the failure
 * that npu_event_synchronize() would give. Does not block.
 */
NPU_API npu_status npu_event_query(npu_event *event);

/*
 * Waits for the current record. Gives NPU_ERROR_REMOTE if another process made the record and then
 * died or lost the work, and NPU_ERROR_INVALID_STATE if it was made in a capture that is still
 * open.
 */
NPU_API npu_status npu_event_synchronize(npu_event *event);

/* As npu_event_synchronize(), but gives NPU_ERROR_TIMEOUT if the time runs out. */
NPU_API npu_status npu_event_wait(npu_event *event, uint64_t timeout_ns);

/*
 * The time between two timing events that were recorded on one device. Does not block, and answers
 * as npu_event_query() does until both are complete. An event with no record gives
 * NPU_ERROR_INVALID_STATE.
 */
NPU_API npu_status npu_event_elapsed(npu_event *start, npu_event *end, int64_t *out_ns);

/*
 * Shares an NPU_EVENT_IPC event. Either process may then record it or wait for it. The handle needs
 * no freeing, and can be imported while the exporter holds the event. Opens a device if none is
 * open, and does not block.
 */
NPU_API npu_status npu_event_export(npu_event *event, npu_ipc_handle *out_handle);

/*
 * The caller destroys the event. Blocks for up to 5 s while it asks the exporter. Gives
 * NPU_ERROR_INVALID_ARGUMENT if the exporter or its event is gone, NPU_ERROR_PERMISSION if it is
 * another user's, and NPU_ERROR_NOT_SUPPORTED if it is in another submit mode.
 */
NPU_API npu_status npu_event_import(int device, const npu_ipc_handle *handle,
                                    npu_event **out_event);

/*
 * A sync_file for the current record, which the caller closes. Blocks until the callbacks before
 * the record have returned. Gives NPU_ERROR_NOT_SUPPORTED in direct mode.
 */
NPU_API npu_status npu_event_export_sync_file(npu_event *event, int *out_fd);

/*
 * A new event, which the caller destroys, whose record is the sync_file. fd stays the caller's.
 * Does not block. Gives NPU_ERROR_NOT_SUPPORTED in direct mode.
 */
NPU_API npu_status npu_event_import_sync_file(int device, int fd, npu_event **out_event);

#endif
