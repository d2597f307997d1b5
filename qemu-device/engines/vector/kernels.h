/* SPDX-License-Identifier: MIT */
/*
 * The loops behind the vector engine's instructions. Each touches exactly the elements that it is
 * given, so that no spare lane raises a flag. The output may be one of the inputs.
 */
#ifndef NPU_ENGINES_VECTOR_KERNELS_H
#define NPU_ENGINES_VECTOR_KERNELS_H

#include <stddef.h>

#include "common/simd.h"
#include "npu_packet_vector.h"

/* The register types, as an index. */
enum npu_lane {
    NPU_LANE_I32,
    NPU_LANE_I64,
    NPU_LANE_F32,
    NPU_LANE_F64,
    NPU_LANE_U64,
    NPU_LANE_COUNT,
};

static inline enum npu_lane npu_lane_of(unsigned int type)
{
    return type == NPU_HW_U64 ? NPU_LANE_U64 : (type & 1) | (type >> 2 & 2);
}

/* Returns the NPU_FP_* flags that it worked out itself. Inputs that it lacks are ignored. */
typedef unsigned int npu_map_fn(void *out, const void *a, const void *b, const void *c,
                                size_t count);

/* Like a map, but b has one value for each row. */
typedef void npu_by_row_fn(void *out, const void *a, const void *b, const void *c, size_t rows,
                           size_t columns);

/* Folds lines * length elements of a, or for a dot of a * b, into sums of npu_sum_type(). */
typedef void npu_reduce_fn(void *sums, const void *a, const void *b, size_t lines, size_t length);

/* A block's rows, pitch elements apart. */
struct npu_lines {
    const void *first;
    size_t pitch;
};

/* (x - mean) * scale * weight + bias, with a mean and a scale for each row. */
typedef void npu_norm_fn(void *out, const void *x, const void *means, const void *scales,
                         struct npu_lines weights, struct npu_lines biases, size_t rows,
                         size_t columns);

/* In the tables of reductions, the sum of products has the place of this opcode. */
#define NPU_REDUCE_DOT NPU_VOP_MULADD

struct npu_map_kernels {
    npu_map_fn *map[NPU_VOP_COUNT][NPU_LANE_COUNT];
};

struct npu_row_kernels {
    npu_by_row_fn *by_row[NPU_VOP_DIV + 1][NPU_LANE_COUNT];
    npu_by_row_fn *affine[NPU_LANE_COUNT]; /* a multiply-add whose c is also by row */
    npu_reduce_fn *along[NPU_VOP_REDUCE_MAX + 1][NPU_LANE_COUNT];  /* a sum for each line */
    npu_reduce_fn *across[NPU_VOP_REDUCE_MAX + 1][NPU_LANE_COUNT]; /* for each place in a line */
    npu_reduce_fn *spread[NPU_LANE_COUNT]; /* along, of (a - b)^2, with one b for each line */
    npu_norm_fn *norm[NPU_LANE_COUNT];
};

NPU_SIMD_DECLARE(const struct npu_map_kernels, npu_arithmetic_kernels);
NPU_SIMD_DECLARE(const struct npu_map_kernels, npu_function_kernels);
NPU_SIMD_DECLARE(const struct npu_row_kernels, npu_row_kernels);

static inline npu_map_fn *npu_map_kernel(unsigned int opcode, unsigned int type)
{
    npu_map_fn *kernel = NPU_SIMD_PICK(npu_arithmetic_kernels)->map[opcode][npu_lane_of(type)];

    return kernel ? kernel : NPU_SIMD_PICK(npu_function_kernels)->map[opcode][npu_lane_of(type)];
}

/* Sums of f32 pass from block to block as f64, so their error does not grow with the row. */
static inline unsigned int npu_sum_type(unsigned int opcode, unsigned int type)
{
    return opcode == NPU_VOP_REDUCE_SUM && type == NPU_HW_F32 ? NPU_HW_F64 : type;
}

/* Opens the definition of an npu_map_fn. */
#define NPU_MAP_KERNEL(name)                                                                       \
    static unsigned int name(void *out, const void *in_a,                                          \
                             const void *in_b __attribute__((unused)),                             \
                             const void *in_c __attribute__((unused)), size_t count)

#endif
