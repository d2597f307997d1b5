/* SPDX-License-Identifier: MIT */
/*
 * Graphs: work that is captured once and replayed by one submission.
 *
 * While a stream is captured, its work is stored and not run. Another stream of the device joins
 * the capture by waiting for an event recorded in it, and must be waited for in turn before the
 * end. A replay runs the work in the order of capture. Waiting for a
 * captured stream from the host is an error, and spoils the capture.
 */
#ifndef NPU_GRAPH_H
#define NPU_GRAPH_H

#include <npu/base.h>

/*
 * What is allocated on the captured streams comes from pool, or with NULL from a new one. The graph
 * keeps the pool and that memory for as long as it lives. Graphs that share a pool must not run at
 * the same time. Does not block. A stream that is being captured already gives
 * NPU_ERROR_INVALID_STATE.
 */
NPU_API npu_status npu_graph_begin_capture(npu_stream *stream, npu_pool *pool);

/*
 * Call it on the stream that began the capture. The caller destroys the graph. Does not block.
 * Gives NPU_ERROR_INVALID_STATE if the capture was spoilt or a stream that joined it was not waited
 * for; the capture ends all the same.
 */
NPU_API npu_status npu_graph_end_capture(npu_stream *stream, npu_graph **out_graph);

/* An id that is unique to the stream's capture, or 0 if there is none. Does not block. */
NPU_API npu_status npu_graph_get_capture_id(npu_stream *stream, uint64_t *out_id);

/*
 * Queues a replay on any stream of the graph's device, a captured one included. The memory that the
 * graph uses must stay valid until the stream has passed it. After a failure, a part of the replay
 * may be queued.
 */
NPU_API npu_status npu_graph_launch(npu_graph *graph, npu_stream *stream);

/* Memory that a graph's work uses, and that a launch may replace with other memory. */
typedef struct npu_graph_buffer {
    void *base;
    size_t size;
} npu_graph_buffer;

#define NPU_GRAPH_MOVE_ALIGNMENT 16

/*
 * Names the buffers, which must not overlap; the array is copied. It can be called once, while no
 * other thread uses the graph. Does not block. A graph that waits for a value in memory, or writes
 * one, gives NPU_ERROR_NOT_SUPPORTED.
 */
NPU_API npu_status npu_graph_set_movable(npu_graph *graph, const npu_graph_buffer *buffers,
                                         size_t count);

/*
 * As npu_graph_launch(), with buffer i at bases[i], which lies a multiple of
 * NPU_GRAPH_MOVE_ALIGNMENT bytes from where it was captured. Unless no buffer has moved, each of
 * the graph's launches is submitted by itself. What they do must not depend on whether the buffers
 * overlap now.
 */
NPU_API npu_status npu_graph_launch_moved(npu_graph *graph, npu_stream *stream, void *const *bases,
                                          size_t count);

/* Does not block. Replays that are queued still run, and the graph's memory is freed after them. */
NPU_API npu_status npu_graph_destroy(npu_graph *graph);

/* The graph's pool, to pass to a later capture. It is the graph's, and valid while that is. */
NPU_API npu_status npu_graph_get_pool(const npu_graph *graph, npu_pool **out_pool);

/* How many launches and callbacks were captured. Does not block. */
NPU_API npu_status npu_graph_get_node_count(const npu_graph *graph, size_t *out_count);

/* The name of one of them, which lasts as long as the process. Does not block. */
NPU_API npu_status npu_graph_get_node_name(const npu_graph *graph, size_t index,
                                           const char **out_name);

#endif
