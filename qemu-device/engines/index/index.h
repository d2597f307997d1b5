/* SPDX-License-Identifier: MIT */
/*
 * What the index engine's packets share: checking operands, and reaching their elements.
 *
 * Elements travel as their bits, zero-extended to 64, and are interpreted only where it matters.
 */
#ifndef NPU_INDEX_H
#define NPU_INDEX_H

#include "common/convert.h"
#include "common/extent.h"
#include "npu_packet_index.h"

#define INDEX_CHUNK 256 /* elements handled in one loop */

/* A checked operand. Offsets count elements from the start of its span. */
struct index_operand {
    const struct npu_span *span; /* NULL if it is left out */
    unsigned int type;
    unsigned int size;
    int64_t origin;
    int64_t stride[NPU_HW_MAX_DIMS];
};

/* Dimensions of an operand beyond those of the packet's shape. */
struct index_extra {
    unsigned int count;
    uint64_t size[NPU_INDEX_MAX_KEYS];
    int64_t stride[NPU_INDEX_MAX_KEYS];
};

enum index_access {
    INDEX_READ = 0,
    INDEX_WRITE = 1 << 0,
    INDEX_OPTIONAL = 1 << 1,
};

/* These return false after rejecting the packet. */
bool npu_index_check_shape(struct npu_job *job, const struct npu_index_shape *shape,
                           uint64_t *out_positions);

/* Declares the span of an operand with that shape. extra may be NULL. */
bool npu_index_declare(struct npu_job *job, const struct npu_index_operand *from,
                       const struct npu_index_shape *shape, const struct index_extra *extra,
                       enum index_access access, struct index_operand *out_operand);

/* Drops dimensions of size 1, and merges neighbours that are one run in every operand. */
void npu_index_simplify(struct npu_index_shape *shape, struct index_operand *operands,
                        unsigned int count);

/* The coordinates of a row-major position in the first ndim dimensions; the others become 0. */
void npu_index_locate(const struct npu_index_shape *shape, unsigned int ndim, uint64_t position,
                      uint64_t out_coordinates[NPU_HW_MAX_DIMS]);

void npu_index_load(const struct index_operand *operand, int64_t offset, int64_t stride,
                    size_t count, uint64_t *out_bits);
void npu_index_store(const struct index_operand *operand, int64_t offset, int64_t stride,
                     size_t count, const uint64_t *bits);

extern const struct npu_engine npu_index_indexed, npu_index_scan, npu_index_sort, npu_index_search,
    npu_index_compact, npu_index_pool;

static inline int64_t index_offset(const struct index_operand *operand, unsigned int ndim,
                                   const uint64_t *coordinates)
{
    int64_t offset = operand->origin;

    for (unsigned int d = 0; d < ndim; d++)
        offset += (int64_t)coordinates[d] * operand->stride[d];
    return offset;
}

/* Elements are aligned, so none is split between the runs of a span. */
static inline void *index_at(const struct index_operand *operand, int64_t offset)
{
    uint64_t contiguous;

    return npu_span_at(operand->span, (uint64_t)offset * operand->size, &contiguous);
}

static inline uint64_t index_read(const void *from, unsigned int size)
{
    return size == 4   ? *(const uint32_t *)from
           : size == 8 ? *(const uint64_t *)from
           : size == 2 ? *(const uint16_t *)from
                       : *(const uint8_t *)from;
}

static inline void index_write(void *to, unsigned int size, uint64_t bits)
{
    if (size == 4)
        *(uint32_t *)to = bits;
    else if (size == 8)
        *(uint64_t *)to = bits;
    else if (size == 2)
        *(uint16_t *)to = bits;
    else
        *(uint8_t *)to = bits;
}

static inline uint64_t index_get(const struct index_operand *operand, int64_t offset)
{
    return index_read(index_at(operand, offset), operand->size);
}

static inline void index_set(const struct index_operand *operand, int64_t offset, uint64_t bits)
{
    index_write(index_at(operand, offset), operand->size, bits);
}

static inline int64_t index_to_integer(unsigned int type, uint64_t bits)
{
    switch (type) {
    case NPU_HW_BOOL:
        return bits != 0;
    case NPU_HW_I8:
        return (int8_t)bits;
    case NPU_HW_I16:
        return (int16_t)bits;
    case NPU_HW_I32:
        return (int32_t)bits;
    default:
        return (int64_t)bits;
    }
}

static inline uint64_t index_from_integer(unsigned int type, int64_t value)
{
    return type == NPU_HW_BOOL ? value != 0 : (uint64_t)value;
}

union index_pun {
    uint64_t bits;
    double f64;
    float f32;
};

static inline double index_to_real(unsigned int type, uint64_t bits)
{
    switch (type) {
    case NPU_HW_F32:
        return (union index_pun){bits}.f32;
    case NPU_HW_F64:
        return (union index_pun){bits}.f64;
    case NPU_HW_BF16:
        return (union index_pun){bits << 16}.f32;
    case NPU_HW_F16:
    case NPU_HW_F8E4M3:
    case NPU_HW_F8E5M2: {
        uint16_t narrow = bits;
        float value;

        npu_convert(&value, NPU_HW_F32, &narrow, type, 1);
        return value;
    }
    case NPU_HW_U64:
        return (double)bits;
    default:
        return (double)index_to_integer(type, bits);
    }
}

static inline uint64_t index_from_real(unsigned int type, double value)
{
    union index_pun pun = {0};

    if (type == NPU_HW_F64)
        return (union index_pun){.f64 = value}.bits;
    pun.f32 = (float)value;
    if (type == NPU_HW_F32)
        return pun.bits;

    float single = pun.f32;
    uint16_t narrow = 0;

    npu_convert(&narrow, type, &single, NPU_HW_F32, 1);
    return narrow;
}

static inline uint64_t index_sign_bit(unsigned int type)
{
    return npu_hw_type_is_signed(type) ? 1ULL << (8 * npu_hw_type_size(type) - 1) : 0;
}

/* The greatest magnitude that is not NaN. */
static inline uint64_t index_infinity(unsigned int type)
{
    return type == NPU_HW_F32      ? 0x7f800000
           : type == NPU_HW_F16    ? 0x7c00
           : type == NPU_HW_BF16   ? 0x7f80
           : type == NPU_HW_F8E4M3 ? 0x7e
           : type == NPU_HW_F8E5M2 ? 0x7c
                                   : 0x7ffULL << 52;
}

static inline bool index_is_nan(unsigned int type, uint64_t bits)
{
    return npu_hw_type_is_float(type) && (bits & ~index_sign_bit(type)) > index_infinity(type);
}

/* A number that orders as the element does, with the zeros equal, and every NaN equal and last. */
static inline uint64_t index_rank(unsigned int type, uint64_t bits)
{
    uint64_t sign = index_sign_bit(type), magnitude = bits & ~sign;

    if (!npu_hw_type_is_float(type))
        return type == NPU_HW_BOOL ? bits != 0 : bits ^ sign;
    if (magnitude > index_infinity(type))
        return sign | (sign - 1);
    return bits & sign ? sign - magnitude : sign + magnitude;
}

#endif
