/* SPDX-License-Identifier: MIT */
/* What the rest of the runtime tells the tracer. */
#ifndef NPU_RUNTIME_TRACE_H
#define NPU_RUNTIME_TRACE_H

#include "runtime/graph.h"

struct npu_thread_marks {
    const char *label;
    uint64_t external_id;
    int32_t id; /* 0 until a record has needed it */
};

extern _Thread_local struct npu_thread_marks npu_thread_marks;

/* trace.c */

void npu_trace_deliver(const npu_trace_record *record);
/* Fills in the present time and what the calling thread contributes, and delivers the record. */
void npu_trace_instant(npu_trace_record *record);
/* A launch that has entered a stream, up to end. Takes timing over, which may be NULL. */
struct npu_timing;
void npu_trace_launch(const struct npu_graph_node *node, uint64_t start_ns, struct npu_point end,
                      struct npu_timing *timing);

/* trace_device.c: the device's clock and counters on both sides of a launch */

#define NPU_TIMING_MAX_SIZE (2 * sizeof(struct npu_packet_report))

npu_status npu_timing_create(struct npu_device *device, struct npu_timing **out_timing);
/* Each writes packets, and returns their size, which is the same for both. */
size_t npu_timing_write_start(const struct npu_timing *timing, uint8_t *space);
size_t npu_timing_write_end(const struct npu_timing *timing, uint8_t *space);
/* NULL is accepted. */
void npu_timing_cancel(struct npu_timing *timing);
/* Completes and delivers a copy of the record once end has been reached. */
void npu_timing_submit(struct npu_timing *timing, const npu_trace_record *record,
                       struct npu_point end);
void npu_timings_flush(void);

#endif
