/* SPDX-License-Identifier: MIT */
/* Checks on what a packet says about its operands. */
#ifndef NPU_ENGINES_EXTENT_H
#define NPU_ENGINES_EXTENT_H

#include "engine.h"
#include "npu_pagetable.h"

/* Bounds element counts, addresses and distances, so that sums of a few of them cannot overflow. */
#define NPU_EXTENT_LIMIT (1ULL << NPU_VA_BITS)

#define NPU_MIN(a, b) ((a) < (b) ? (a) : (b))
#define NPU_MAX(a, b) ((a) > (b) ? (a) : (b))

/* A strided operand in a span. Being aligned, no element of it straddles two runs. */
struct npu_array {
    uint64_t origin; /* the byte offset in the span of the element whose coordinates are 0 */
    uint8_t span;
    uint8_t type;
    uint8_t element_size;
};

static inline uint64_t npu_min(uint64_t a, uint64_t b)
{
    return NPU_MIN(a, b);
}

static inline uint64_t npu_divide_up(uint64_t a, uint64_t b)
{
    return (a + b - 1) / b;
}

static inline uint64_t npu_magnitude(int64_t value)
{
    return value < 0 ? -(uint64_t)value : (uint64_t)value;
}

/* Rejects the packet unless it has this size. */
static inline bool npu_job_expect_size(struct npu_job *job, size_t size)
{
    return job->packet->size == size || npu_job_reject(job, &job->packet->size);
}

/* Rejects the packet unless these bytes of it are 0. */
static inline bool npu_job_expect_zero(struct npu_job *job, const void *field, size_t size)
{
    uint8_t any = 0;

    for (size_t i = 0; i < size; i++)
        any |= ((const uint8_t *)field)[i];
    return !any || npu_job_reject(job, field);
}

/* The product of the sizes. False if that of the sizes other than 0 reaches NPU_EXTENT_LIMIT. */
static inline bool npu_shape_count(unsigned int ndim, const uint64_t *shape, uint64_t *out_count)
{
    uint64_t count = 1;
    bool empty = false;

    for (unsigned int d = 0; d < ndim; d++) {
        empty |= !shape[d];
        if (shape[d] &&
            (__builtin_mul_overflow(count, shape[d], &count) || count >= NPU_EXTENT_LIMIT))
            return false;
    }
    *out_count = empty ? 0 : count;
    return true;
}

/*
 * Declares the span that holds an array, whose strides count elements. address points into the
 * packet, and is the field blamed if the type is unknown, the address is not aligned to it, or the
 * array leaves the address space. After success every stride, in bytes, is within
 * NPU_EXTENT_LIMIT, even along a dimension of size 1. An empty array gets an empty span.
 */
bool npu_job_add_array(struct npu_job *job, const uint64_t *address, unsigned int type,
                       unsigned int ndim, const uint64_t *shape, const int64_t *strides, bool write,
                       struct npu_array *out_array);

#endif
