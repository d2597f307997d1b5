/* SPDX-License-Identifier: MIT */
/* All that ranks must agree on about a call, in one word that a device can compare. */
#ifndef NPU_CCL_SIGNATURE_H
#define NPU_CCL_SIGNATURE_H

#include <npu/ccl.h>

enum ccl_kind {
    CCL_CREDIT = 1, /* no call: a pipe's slot is free */
    CCL_MESSAGE,
    CCL_PART, /* one of the counts of a call with unequal parts; the root says whose */
    CCL_ALL_REDUCE,
    CCL_REDUCE,
    CCL_BROADCAST,
    CCL_BARRIER,
    CCL_ALL_GATHER,
    CCL_REDUCE_SCATTER,
    CCL_ALL_TO_ALL,
    CCL_GATHER,
    CCL_SCATTER,
    CCL_ALL_GATHER_V,
    CCL_REDUCE_SCATTER_V,
    CCL_ALL_TO_ALL_V,
    CCL_KINDS,
};

struct ccl_kind_info {
    const char *name;
    bool reduces;
    bool rooted;
};

extern const struct ccl_kind_info ccl_kinds[CCL_KINDS];

/* Never 0, and below 2^61. */
static inline uint64_t ccl_signature(enum ccl_kind kind, npu_dtype dtype, npu_ccl_op op, int root,
                                     uint64_t count)
{
    return (uint64_t)kind << 56 | (uint64_t)dtype << 52 | (uint64_t)op << 48 |
           (uint64_t)root << 40 | count;
}

#define CCL_SIGNATURE_CREDIT ccl_signature(CCL_CREDIT, 0, 0, 0, 0)

static inline enum ccl_kind ccl_signature_kind(uint64_t signature)
{
    return (enum ccl_kind)(signature >> 56);
}

/*
 * A message's tag does not fit in its signature, which only says whether it is 0. The tag goes with
 * each chunk in a second word, the envelope. So does the chunk's size.
 */
#define CCL_SIGNATURE_TAGGED (1ULL << 48)

static inline bool ccl_signature_is_tagged(uint64_t signature)
{
    return ccl_signature_kind(signature) == CCL_MESSAGE && signature & CCL_SIGNATURE_TAGGED;
}

static inline uint64_t ccl_envelope(int tag, uint32_t size)
{
    return (uint64_t)(uint32_t)tag << 32 | size;
}

static inline uint32_t ccl_envelope_size(uint64_t envelope)
{
    return (uint32_t)envelope;
}

/* The envelope may be a stale one if the signature says that there is no tag. */
static inline int ccl_envelope_tag(uint64_t envelope, uint64_t signature)
{
    return ccl_signature_is_tagged(signature) ? (int)(envelope >> 32) : 0;
}

struct ccl_description {
    char text[96];
};

/* Such as "reduce(count=8, f32, sum, root=1)". Only a message has a tag. */
struct ccl_description ccl_signature_describe(uint64_t signature, int tag);
const char *ccl_op_name(npu_ccl_op op);

#endif
