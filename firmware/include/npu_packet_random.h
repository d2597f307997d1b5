/* SPDX-License-Identifier: MIT */
/*
 * The random engine's packet.
 *
 * The stream of 32-bit words is Philox 4x32-10 with the key seed: words 4n to 4n + 3 come from the
 * counter whose low half is n and whose high half is offset. Elements take words in row-major
 * order: two each for INTEGER and for f64 UNIFORM and NORMAL, eight for MASK, and otherwise one.
 * The first element is number skip * NPU_RANDOM_SKIP_UNIT of the stream.
 */
#ifndef NPU_PACKET_RANDOM_H
#define NPU_PACKET_RANDOM_H

#include "npu_packet.h"

#define NPU_PACKET_RANDOM NPU_PACKET_ENGINE_TYPE(NPU_ENGINE_RANDOM, 0)

#define NPU_RANDOM_SKIP_UNIT 256

/* The comments say what the two parameters hold. */
enum npu_random_distribution {
    NPU_RANDOM_UNIFORM,   /* floats: the f64 bounds of [low, high) */
    NPU_RANDOM_NORMAL,    /* floats: the f64 mean and standard deviation */
    NPU_RANDOM_INTEGER,   /* the i64 lowest value, and how many values there are (0 for 2^64) */
    NPU_RANDOM_BERNOULLI, /* 1 if the word is below the first, at most 2^32; the second is 0 */
    NPU_RANDOM_MASK,      /* u8: eight such results in each element, low bit first */
    NPU_RANDOM_DISTRIBUTION_COUNT,
};

struct npu_packet_random {
    struct npu_packet_header header;
    uint64_t address; /* aligned to the type */
    uint64_t seed;
    uint64_t offset;
    uint64_t state; /* 0, or the 8-byte aligned address of two words to add to seed and offset */
    uint64_t parameters[2];
    uint8_t distribution;
    uint8_t type; /* enum npu_hw_type */
    uint8_t ndim; /* 0 to NPU_HW_MAX_DIMS; the entries from there on are 0 */
    uint8_t reserved[1];
    uint32_t skip;
    uint64_t shape[NPU_HW_MAX_DIMS];
    int64_t strides[NPU_HW_MAX_DIMS]; /* in elements */
};

#endif
