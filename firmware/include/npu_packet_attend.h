/* SPDX-License-Identifier: MIT */
/*
 * The cube engine's attention:
 *
 *   out = softmax(scale * query x key^T + mask) x value
 *
 * As separate packets, the scores would cross between the cores' caches several times, and a step
 * of decoding would spend more on launches than on arithmetic. Three packets share one layout:
 *
 *   ATTEND           a few queries. A key that the mask hides from all of a group is not read.
 *   ATTEND_MANY      any number of queries, which may be causal
 *   ATTEND_BACKWARD  the same queries' gradient, and the factors of the other gradients
 */
#ifndef NPU_PACKET_ATTEND_H
#define NPU_PACKET_ATTEND_H

#include "npu_packet.h"

#define NPU_PACKET_ATTEND          NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_CUBE, 2)
#define NPU_PACKET_ATTEND_MANY     NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_CUBE, 3)
#define NPU_PACKET_ATTEND_BACKWARD NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_CUBE, 4)

#define NPU_ATTEND_DIMS      5
#define NPU_ATTEND_MAX_COUNT (1 << 20) /* of batches, and of groups */

/* For ATTEND. */
#define NPU_ATTEND_MAX_ROWS  32   /* heads times queries */
#define NPU_ATTEND_MAX_WIDTH 1024 /* also of the depth */
#define NPU_ATTEND_MAX_KEYS  (1 << 18)
#define NPU_ATTEND_SPLIT     256       /* keys that are weighed together */
#define NPU_ATTEND_MAX_PARTS (1 << 24) /* see npu_attend_parts() */

/* For the other two. */
#define NPU_ATTEND_MANY_MAX_ROWS  (1 << 20)
#define NPU_ATTEND_MANY_MAX_WIDTH 256
#define NPU_ATTEND_MANY_MAX_KEYS  8192
#define NPU_ATTEND_MANY_MAX_READ  (1 << 21) /* keys times the sum of depth and width */
#define NPU_ATTEND_BUNDLE         32        /* queries that are multiplied by the same keys */

/* Each shape starts with batches and groups. Those from OUT on are written. */
enum npu_attend_slot {
    NPU_ATTEND_QUERY,       /* heads, queries, depth */
    NPU_ATTEND_KEY,         /* 1, keys, depth */
    NPU_ATTEND_VALUE,       /* 1, keys, width */
    NPU_ATTEND_MASK,        /* heads, queries, keys; optional. A bool keeps the score where true. */
    NPU_ATTEND_GRAD_OUT,    /* heads, queries, width; backward only */
    NPU_ATTEND_OUT,         /* heads, queries, width; forward only; 0 for a row that sees no key */
    NPU_ATTEND_LOGSUMEXP,   /* heads, queries, 1; the same, and optional */
    NPU_ATTEND_GRAD_QUERY,  /* heads, queries, depth; backward only, and optional like the next two
                             */
    NPU_ATTEND_WEIGHTS,     /* heads, queries, keys; the softmax's result */
    NPU_ATTEND_GRAD_SCORES, /* heads, queries, keys; the gradient of the softmax's argument */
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
    uint32_t
        diagonal; /* query i sees keys 0 to i + diagonal; at most keys, and for ATTEND just that */
    uint32_t reserved;
    struct npu_attend_operand operands[NPU_ATTEND_SLOTS];
};

static inline int npu_attend_has(const struct npu_packet_attend *packet, int slot)
{
    int backward = packet->header.type == NPU_PACKET_ATTEND_BACKWARD;

    if (slot <= NPU_ATTEND_VALUE || slot == (backward ? NPU_ATTEND_GRAD_OUT : NPU_ATTEND_OUT))
        return 1;
    return packet->operands[slot].address &&
           (slot == NPU_ATTEND_MASK ||
            (backward ? slot >= NPU_ATTEND_GRAD_QUERY : slot == NPU_ATTEND_LOGSUMEXP));
}

static inline void npu_attend_shape(const struct npu_packet_attend *packet, int slot,
                                    uint64_t shape[NPU_ATTEND_DIMS])
{
    const uint32_t lengths[NPU_ATTEND_SLOTS] = {
        packet->depth, packet->depth, packet->width, packet->keys, packet->width, packet->width, 1,
        packet->depth, packet->keys,  packet->keys};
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

/* The floats that ATTEND has to keep in all, for sizes that are within the other limits. */
static inline uint64_t npu_attend_parts(const struct npu_packet_attend *packet)
{
    uint64_t splits = (packet->keys + NPU_ATTEND_SPLIT - 1) / NPU_ATTEND_SPLIT;
    uint64_t rows = (uint64_t)packet->batches * packet->groups * packet->heads * packet->queries;

    if (splits == 1)
        return 0;
    return rows > NPU_ATTEND_MAX_PARTS ? rows : rows * splits * npu_attend_part_length(packet);
}

/* The first size that is 0 or beyond its limit, or NULL. */
static inline const uint32_t *npu_attend_bad_size(const struct npu_packet_attend *packet)
{
    int few = packet->header.type == NPU_PACKET_ATTEND;
    uint32_t rows = few ? NPU_ATTEND_MAX_ROWS : NPU_ATTEND_MANY_MAX_ROWS;
    uint32_t width = few ? NPU_ATTEND_MAX_WIDTH : NPU_ATTEND_MANY_MAX_WIDTH;
    const struct {
        const uint32_t *size;
        uint32_t limit;
    } sizes[] = {
        {&packet->batches, NPU_ATTEND_MAX_COUNT},
        {&packet->groups, NPU_ATTEND_MAX_COUNT},
        {&packet->heads, rows},
        {&packet->queries, packet->heads ? rows / packet->heads : 0},
        {&packet->keys, few ? NPU_ATTEND_MAX_KEYS : NPU_ATTEND_MANY_MAX_KEYS},
        {&packet->depth, width},
        {&packet->width, width},
    };

    for (unsigned int i = 0; i < sizeof(sizes) / sizeof(sizes[0]); i++) {
        if (!*sizes[i].size || *sizes[i].size > sizes[i].limit)
            return sizes[i].size;
    }
    if (few ? npu_attend_parts(packet) > NPU_ATTEND_MAX_PARTS
            : packet->keys * (packet->depth + packet->width) > NPU_ATTEND_MANY_MAX_READ)
        return &packet->keys;
    return 0;
}

#endif
