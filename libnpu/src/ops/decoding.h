/* SPDX-License-Identifier: MIT */
/* Attention as one packet, for the few queries of a step of decoding. */
#ifndef NPU_OPS_DECODING_H
#define NPU_OPS_DECODING_H

#include <npu/tensor.h>

#include "npu_packet_attend.h"

/*
 * Takes checked views with the packet's shapes, by slot; one whose ndim is 0 is absent. False if
 * the packet cannot do the work, or products would be faster.
 */
bool decoding_describe(const npu_tensor *const views[NPU_ATTEND_SLOTS], double scale,
                       struct npu_packet_attend *out_packet);

npu_status decoding_launch(npu_stream *stream, const char *name,
                           const struct npu_packet_attend *packet);

#endif
