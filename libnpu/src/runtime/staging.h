/* SPDX-License-Identifier: MIT */
/* Pinned buffers through which ordinary memory reaches a device, and comes back. */
#ifndef NPU_RUNTIME_STAGING_H
#define NPU_RUNTIME_STAGING_H

#include "runtime/stream.h"

/* Small enough to stay in the cache between the CPU's copy and the device's. */
#define NPU_STAGING_MAX_SIZE (1U << 20)

struct npu_staging {
    struct npu_staging_buffer *buffer;
    uint8_t *data;
};

/* Room for size bytes, the caller's alone. May wait for the stream's earlier uploads. */
npu_status npu_staging_take(npu_stream *stream, size_t size, struct npu_staging *out_staging);

/* The room is used again once what the stream now holds has finished. */
void npu_staging_give(npu_stream *stream, const struct npu_staging *staging);

#endif
