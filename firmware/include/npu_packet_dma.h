/* SPDX-License-Identifier: MIT */
/*
 * The dma engine's packets. A typed address is aligned to its type, and strides count elements and
 * may be zero or negative. Where source and destination overlap, the bytes written are undefined.
 */
#ifndef NPU_PACKET_DMA_H
#define NPU_PACKET_DMA_H

#include "npu_packet.h"

#define NPU_PACKET_DMA_COPY    NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_DMA, 0)
#define NPU_PACKET_DMA_FILL    NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_DMA, 1)
#define NPU_PACKET_DMA_STRIDED NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_DMA, 2)
#define NPU_PACKET_DMA_WINDOW  NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_DMA, 3)
#define NPU_PACKET_DMA_STREAM  NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_DMA, 4)

/*
 * Copies size bytes, with any alignment. STREAM does the same, but writes round the caches as a
 * large COPY does: it is for one piece of a large result.
 */
struct npu_packet_dma_copy {
    struct npu_packet_header header;
    uint64_t to;
    uint64_t from;
    uint64_t size;
};

/* Sets size bytes, with any alignment: byte i becomes byte i % 8 of pattern. */
struct npu_packet_dma_fill {
    struct npu_packet_header header;
    uint64_t to;
    uint64_t pattern;
    uint64_t size;
};

struct npu_dma_dim {
    uint64_t size;
    int64_t to_stride;
    int64_t from_stride;
};

/* from is no address: its low bytes are one element of from_type, and from_stride is 0. */
#define NPU_DMA_IMMEDIATE (1U << 0)

/*
 * Copies an N-d array, converting it if the types differ. The packet ends after dims[ndim - 1]: see
 * NPU_DMA_STRIDED_SIZE. The engine orders and merges the dimensions itself.
 */
struct npu_packet_dma_strided {
    struct npu_packet_header header;
    uint64_t to;
    uint64_t from;
    uint8_t to_type; /* enum npu_hw_type */
    uint8_t from_type;
    uint8_t ndim; /* 0 to NPU_HW_MAX_DIMS */
    uint8_t flags;
    uint32_t reserved;
    struct npu_dma_dim dims[NPU_HW_MAX_DIMS];
};

#define NPU_DMA_STRIDED_SIZE(ndim) (32 + (ndim) * sizeof(struct npu_dma_dim))

/* What a coordinate outside the source reads. */
enum npu_dma_border {
    NPU_DMA_BORDER_CONSTANT,  /* the packet's fill */
    NPU_DMA_BORDER_REFLECT,   /* -1 reads 1 */
    NPU_DMA_BORDER_REPLICATE, /* -1 reads 0 */
    NPU_DMA_BORDER_WRAP,      /* -1 reads size - 1 */
    NPU_DMA_BORDER_COUNT,
};

/* A dimension of the destination. Each move along it moves by step along one source axis. */
struct npu_dma_window_dim {
    uint64_t size;
    int64_t stride;
    int32_t step;
    uint32_t axis;
};

/* An axis of the source, and the coordinate on it of the destination's first element. */
struct npu_dma_window_axis {
    uint64_t size;
    int64_t stride;
    int64_t start;
};

/*
 * Pads, crops, unfolds and tiles. The destination's element i reads, on each source axis, the
 * coordinate start + the sum of step * i[d] over the dimensions d that name that axis. The last
 * dimension is walked fastest. Unused entries are 0.
 */
struct npu_packet_dma_window {
    struct npu_packet_header header;
    uint64_t to;
    uint64_t from;
    uint64_t fill; /* one element, in the low bytes */
    uint8_t type;
    uint8_t ndim; /* 1 to NPU_HW_MAX_DIMS, like axis_count */
    uint8_t axis_count;
    uint8_t border;
    uint32_t reserved;
    struct npu_dma_window_dim dims[NPU_HW_MAX_DIMS];
    struct npu_dma_window_axis axes[NPU_HW_MAX_DIMS];
};

#endif
