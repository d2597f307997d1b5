/* SPDX-License-Identifier: MIT */
/* The index engine's packets: work whose addresses, order or length depend on the data. */
#ifndef NPU_PACKET_INDEX_H
#define NPU_PACKET_INDEX_H

#include "npu_packet.h"

#define NPU_PACKET_GATHER  NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_INDEX, 0)
#define NPU_PACKET_SCATTER NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_INDEX, 1)
#define NPU_PACKET_SCAN    NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_INDEX, 2)
#define NPU_PACKET_SORT    NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_INDEX, 3)
#define NPU_PACKET_SEARCH  NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_INDEX, 4)
#define NPU_PACKET_COMPACT NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_INDEX, 5)
#define NPU_PACKET_POOL    NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_INDEX, 6)

/* The positions that a packet iterates over, outermost dimension first. */
struct npu_index_shape {
    uint64_t size[NPU_HW_MAX_DIMS]; /* at least 1 */
    uint32_t ndim;                  /* at least 1 */
    uint32_t reserved;
};

struct npu_index_operand {
    uint64_t address;                /* aligned to the element; 0 leaves an optional operand out */
    int64_t stride[NPU_HW_MAX_DIMS]; /* in elements */
    uint32_t type;
    uint32_t reserved;
};

/* How a scatter or a scan joins two values. */
enum npu_index_combine {
    NPU_COMBINE_SET, /* gather and scatter only */
    NPU_COMBINE_ADD,
    NPU_COMBINE_MUL,
    NPU_COMBINE_MIN,
    NPU_COMBINE_MAX,
    NPU_COMBINE_LOG_ADD_EXP, /* scan only */
    NPU_COMBINE_COUNT,
};

#define NPU_INDEX_MAX_KEYS 8
#define NPU_KEY_WRAP       (1U << 0) /* a negative index counts from the end */

/* An indexed dimension of a table. */
struct npu_index_key {
    struct npu_index_operand indices; /* i32 or i64 */
    uint64_t extent;
    int64_t stride;
    uint32_t flags;
    uint32_t reserved;
};

/*
 * GATHER sets dense from table; SCATTER combines dense into table. At each position, the table's
 * element is the one that its strides give, moved on by index * stride for each key.
 */
struct npu_packet_indexed {
    struct npu_packet_header header;
    struct npu_index_shape shape;
    struct npu_index_operand dense;
    struct npu_index_operand table; /* of dense's type */
    uint32_t combine;
    uint32_t key_count;
    struct npu_index_key keys[];
};

/* An inclusive scan along the last dimension. */
struct npu_packet_scan {
    struct npu_packet_header header;
    struct npu_index_shape shape;
    struct npu_index_operand in;
    struct npu_index_operand out;       /* floating-point if in is */
    struct npu_index_operand positions; /* optional, i64: for MIN and MAX */
    uint32_t combine;
    uint32_t reserved;
};

#define NPU_SORT_DESCENDING (1U << 0)
#define NPU_SORT_RUN        16384 /* longer rows need spare memory */

/* The bytes of spare memory for sorting rows of that length. */
static inline uint64_t npu_sort_spare_size(uint64_t rows, uint64_t length, uint64_t keep)
{
    uint64_t runs = (length + NPU_SORT_RUN - 1) / NPU_SORT_RUN;

    return runs > 1 ? rows * runs * (keep < NPU_SORT_RUN ? keep : NPU_SORT_RUN) * 32 : 0;
}

/* A stable sort along the last dimension, of which the first keep elements are stored. */
struct npu_packet_sort {
    struct npu_packet_header header;
    struct npu_index_shape shape;
    struct npu_index_operand in;
    struct npu_index_operand out;       /* optional, of in's type */
    struct npu_index_operand positions; /* optional, i64 */
    uint64_t keep;
    uint64_t spare; /* 16-byte aligned */
    uint32_t flags;
    uint32_t reserved;
};

#define NPU_SEARCH_RIGHT (1U << 0) /* count equal elements too */

/* Counts the elements below each value in the sorted row that starts at table's element. */
struct npu_packet_search {
    struct npu_packet_header header;
    struct npu_index_shape shape;
    struct npu_index_operand values;
    struct npu_index_operand table; /* of values' type */
    struct npu_index_operand out;   /* i32 or i64 */
    uint64_t length;
    int64_t stride;
    uint32_t flags;
    uint32_t reserved;
};

/*
 * Lists the positions where mask is not zero. out is [capacity] of in's elements or, without in,
 * [capacity, ndim] of i64 coordinates. count receives the number found, even beyond capacity.
 */
struct npu_packet_compact {
    struct npu_packet_header header;
    struct npu_index_shape shape;
    struct npu_index_operand mask;
    struct npu_index_operand in;    /* optional */
    struct npu_index_operand out;   /* optional */
    struct npu_index_operand count; /* optional, one i64 */
    uint64_t capacity;
};

enum npu_pool_mode {
    NPU_POOL_MAX,
    NPU_POOL_AVERAGE,
    NPU_POOL_SPREAD, /* the average's gradient: reads pooled and writes image */
    NPU_POOL_MODES,
};

#define NPU_POOL_ADAPTIVE      (1U << 0) /* window i runs from i * in / out to (i + 1) * in / out */
#define NPU_POOL_COUNT_PADDING (1U << 1)

#define NPU_POOL_DIMS       5 /* two that are not pooled, then three that are */
#define NPU_POOL_MAX_SIZE   (1U << 30)
#define NPU_POOL_MAX_WINDOW (1U << 22) /* elements read for one result */

struct npu_pool_window {
    uint32_t kernel;
    uint32_t stride;
    uint32_t padding;
    uint32_t dilation;
};

struct npu_packet_pool {
    struct npu_packet_header header;
    struct npu_index_shape image_shape;
    struct npu_index_shape pooled_shape;
    struct npu_index_operand image;
    struct npu_index_operand pooled;    /* of image's type */
    struct npu_index_operand positions; /* optional, i64, shaped like pooled: for MAX */
    struct npu_pool_window windows[3];
    int64_t divisor; /* 0 counts the window's elements */
    uint32_t mode;
    uint32_t flags;
};

/* A bound on the elements read for one result, given sizes and strides that are not 0. */
static inline uint64_t npu_pool_volume(const struct npu_packet_pool *packet)
{
    int spread = packet->mode == NPU_POOL_SPREAD;
    uint64_t volume = 1;

    for (int w = 0; w < 3 && volume <= NPU_POOL_MAX_WINDOW; w++) {
        const struct npu_pool_window *window = &packet->windows[w];
        uint64_t image = packet->image_shape.size[2 + w], pooled = packet->pooled_shape.size[2 + w];
        uint64_t source = spread ? pooled : image, most = window->kernel;

        if (packet->flags & NPU_POOL_ADAPTIVE)
            most = source / (spread ? image : pooled) + 2;
        else if (spread)
            most = (most + window->stride - 1) / window->stride;
        volume *= most < source ? most : source;
    }
    return volume;
}

#endif
