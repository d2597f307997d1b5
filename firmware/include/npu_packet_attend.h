/* SPDX-License-Identifier: MIT */
/*
 * The cube engine's attention for a few queries against many keys:
 *
 *   out = softmax(scale * query x key^T + mask) x value
 *
 * As three packets, that would be two thin products and a softmax, whose launches cost more than
 * their arithmetic. A key that the mask hides from all the rows of its group is not read.
 */
#ifndef NPU_PACKET_ATTEND_H
#define NPU_PACKET_ATTEND_H

#include "npu_packet.h"

#define NPU_PACKET_ATTEND NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_CUBE, 2)

#define NPU_ATTEND_DIMS      5
#define NPU_ATTEND_MAX_ROWS  32   /* heads times queries */
#define NPU_ATTEND_MAX_WIDTH 1024 /* also of the depth */
#define NPU_ATTEND_MAX_KEYS  (1 << 18)
#define NPU_ATTEND_MAX_COUNT (1 << 20) /* of batches, and of groups */
#define NPU_ATTEND_SPLIT     256       /* keys that are weighed together */
#define NPU_ATTEND_MAX_PARTS (1 << 24) /* see npu_attend_parts() */

/* Each shape starts with batches and groups. */
enum npu_attend_slot {
    NPU_ATTEND_QUERY,     /* heads, queries, depth */
    NPU_ATTEND_KEY,       /* 1, keys, depth */
    NPU_ATTEND_VALUE,     /* 1, keys, width */
    NPU_ATTEND_MASK,      /* heads, queries, keys; optional. A bool keeps the score where true. */
    NPU_ATTEND_OUT,       /* heads, queries, width; zeros for a row that sees no key */
    NPU_ATTEND_LOGSUMEXP, /* heads, queries, 1; optional; 0 for such a row */
    NPU_ATTEND_SLOTS,
};

/* f16, bf16 or f32; a mask may also be bool. One that is left out is all 0. */
struct npu_attend_operand {
    uint64_t address;
    int64_t stride[NPU_ATTEND_DIMS]; /* in elements */
    uint8_t type;
    uint8_t reserved[7];
};

struct npu_packet_attend {
    struct npu_packet_header header;
    /* None is 0. */
    uint32_t batches;
    uint32_t groups; /* heads of key and value */
    uint32_t heads;  /* of the query, in each group */
    uint32_t queries;
    uint32_t keys;
    uint32_t depth;
    uint32_t width;
    float scale;
    struct npu_attend_operand operands[NPU_ATTEND_SLOTS];
};

static inline int npu_attend_has(const struct npu_packet_attend *packet, int slot)
{
    return (slot != NPU_ATTEND_MASK && slot != NPU_ATTEND_LOGSUMEXP) ||
           packet->operands[slot].address;
}

static inline void npu_attend_shape(const struct npu_packet_attend *packet, int slot,
                                    uint64_t shape[NPU_ATTEND_DIMS])
{
    const uint32_t lengths[NPU_ATTEND_SLOTS] = {packet->depth, packet->depth, packet->width,
                                                packet->keys,  packet->width, 1};
    int by_key = slot == NPU_ATTEND_KEY || slot == NPU_ATTEND_VALUE;

    shape[0] = packet->batches;
    shape[1] = packet->groups;
    shape[2] = by_key ? 1 : packet->heads;
    shape[3] = by_key ? packet->keys : packet->queries;
    shape[4] = lengths[slot];
}

/* The floats that one row keeps of one split: its width in whole eights, and two more. */
static inline uint32_t npu_attend_part_length(const struct npu_packet_attend *packet)
{
    return (packet->width + 7) / 8 * 8 + 2;
}

/* The floats that the engine has to keep in all, for sizes that are within the other limits. */
static inline uint64_t npu_attend_parts(const struct npu_packet_attend *packet)
{
    uint64_t splits = (packet->keys + NPU_ATTEND_SPLIT - 1) / NPU_ATTEND_SPLIT;
    uint64_t rows = (uint64_t)packet->batches * packet->groups * packet->heads * packet->queries;

    if (splits == 1)
        return 0;
    return rows > NPU_ATTEND_MAX_PARTS ? rows : rows * splits * npu_attend_part_length(packet);
}

#endif
