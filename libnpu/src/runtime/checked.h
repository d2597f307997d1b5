/* SPDX-License-Identifier: MIT */
/* The runtime's side of the checker. Call the functions that are not inline only if checker_on. */
#ifndef NPU_RUNTIME_CHECKED_H
#define NPU_RUNTIME_CHECKED_H

#include "runtime/stream.h"

static inline struct checker_moment npu_point_moment(struct npu_point point)
{
    return (struct checker_moment){point.stream ? point.stream->timeline : NULL, point.position};
}

/* The program is about to be told that the point has been reached. */
static inline void npu_point_observe(struct npu_point point)
{
    if (npu_unlikely(checker_on))
        checker_host_passed(npu_point_moment(point));
}

/* The same, and then the point's outcome. */
static inline npu_status npu_point_conclude(struct npu_point point, enum npu_audience audience)
{
    npu_point_observe(point);
    return npu_point_outcome(point, audience);
}

/* The stream's work from start on has been made to wait for the point, or for a remote record. */
npu_status npu_checked_stream_wait(npu_stream *stream, uint64_t start, struct npu_point point,
                                   bool is_remote);
/* Waits for a point with no deadline, unless that proves to be a deadlock. */
npu_status npu_checked_point_wait(struct npu_point point);

#endif
