/* SPDX-License-Identifier: MIT */
/* Attention as one packet of the cube engine. */
#ifndef NPU_OPS_ATTEND_H
#define NPU_OPS_ATTEND_H

#include <npu/tensor.h>

#include "npu_packet_attend.h"

#define ATTEND_ALL_KEYS INT64_MAX /* as a diagonal */

/*
 * Takes checked views with the packet's shapes, by slot; one that is NULL, or whose ndim is 0, is
 * absent. With GRAD_OUT it is the backward pass. Query i sees keys 0 to i + diagonal. False if no
 * packet can do the work, or products would be faster.
 */
bool attend_describe(const npu_tensor *const views[NPU_ATTEND_SLOTS], double scale,
                     int64_t diagonal, struct npu_packet_attend *out_packet);

npu_status attend_launch(npu_stream *stream, const char *name,
                         const struct npu_packet_attend *packet);

#endif
