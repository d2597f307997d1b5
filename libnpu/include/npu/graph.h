/* SPDX-License-Identifier: MIT */
/*
 * Graphs: work that is captured once and replayed by one submission.
 *
 * While a stream is captured, its work is stored and not run. Another stream of the device joins
 * the capture by waiting for an event recorded in it, and must be waited for in turn before the
 * end. A replay runs the work in the order of capture, with the same addresses. Waiting for a
 * captured stream from the host is an error, and spoils the capture.
 */
#ifndef NPU_GRAPH_H
#define NPU_GRAPH_H

#include <npu/base.h>

/*
 * What is allocated on the captured streams comes from pool, or with NULL from a new one, and
 * stays reserved while the graph lives. Graphs that share a pool must not run at the same time.
 */
NPU_API npu_status npu_graph_begin_capture(npu_stream *stream, npu_pool *pool);

/* On the stream that began it. The capture ends even if this fails. */
NPU_API npu_status npu_graph_end_capture(npu_stream *stream, npu_graph **out_graph);

/* An id that is unique to the stream's capture, or 0 if it is not being captured. */
NPU_API npu_status npu_graph_get_capture_id(npu_stream *stream, uint64_t *out_id);

/* On any stream of the graph's device, a captured one included. */
NPU_API npu_status npu_graph_launch(npu_graph *graph, npu_stream *stream);

/* Never waits. Replays that are queued still run. */
NPU_API npu_status npu_graph_destroy(npu_graph *graph);

/* The graph's pool, to pass to a later capture. Valid while the graph is. */
NPU_API npu_status npu_graph_get_pool(const npu_graph *graph, npu_pool **out_pool);

/* How many launches were captured, and the name of one. The name lasts as long as the process. */
NPU_API npu_status npu_graph_get_node_count(const npu_graph *graph, size_t *out_count);
NPU_API npu_status npu_graph_get_node_name(const npu_graph *graph, size_t index,
                                           const char **out_name);

#endif
