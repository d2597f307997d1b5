/* SPDX-License-Identifier: MIT */
/*
 * Reductions, and arithmetic between a row's elements and one value of the row's. Vectors here are
 * 32 bytes in every variant, so that all of them sum in the same order.
 */
#include "vector/kernels.h"

typedef int32_t i32;
typedef int64_t i64;
typedef uint32_t u32;
typedef uint64_t u64;
typedef float f32;
typedef double f64;

#define VECTOR_BYTES 32
#define VECTOR_OF(type)                                                                            \
    type __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(type)), may_alias))

#define BY_ROW(name, type, op)                                                                     \
    static void name(void *out, const void *a, const void *b, size_t rows, size_t columns)         \
    {                                                                                              \
        for (size_t row = 0; row < rows; row++) {                                                  \
            const type *in = (const type *)a + row * columns, value = ((const type *)b)[row];      \
            type *to = (type *)out + row * columns;                                                \
                                                                                                   \
            NPU_INDEPENDENT                                                                        \
            for (size_t i = 0; i < columns; i++)                                                   \
                to[i] = in[i] op value;                                                            \
        }                                                                                          \
    }

/* Each reduction combines two scalars, and two vectors. */
#define SUM(a, b)  ((a) + (b))
#define PROD(a, b) ((a) * (b))
#define MIN(a, b)  (((a) < (b)) | ((a) != (a)) ? (a) : (b))
#define MAX(a, b)  (((a) > (b)) | ((a) != (a)) ? (a) : (b))

#define BLEND(mask, a, b)                                                                          \
    ({                                                                                             \
        __auto_type mask_ = (mask);                                                                \
        (vector)((mask_ & (__typeof__(mask_))(a)) | (~mask_ & (__typeof__(mask_))(b)));            \
    })
#define VECTOR_SUM       SUM
#define VECTOR_PROD      PROD
#define VECTOR_MIN(a, b) BLEND(((a) < (b)) | ((a) != (a)), a, b)
#define VECTOR_MAX(a, b) BLEND(((a) > (b)) | ((a) != (a)), a, b)

/* Four chains hide the latency of each step. They are then folded to one vector, and to one lane.
 */
#define ALONG(name, type, sum_type, OP)                                                            \
    static type name##_vectors(const type *line, size_t count)                                     \
    {                                                                                              \
        typedef VECTOR_OF(type) vector;                                                            \
        const vector *in = (const vector *)line;                                                   \
        vector a = in[0];                                                                          \
        size_t i = 1;                                                                              \
                                                                                                   \
        if (count >= 4) {                                                                          \
            vector b = in[1], c = in[2], d = in[3];                                                \
                                                                                                   \
            for (i = 4; i + 4 <= count; i += 4) {                                                  \
                a = VECTOR_##OP(in[i], a);                                                         \
                b = VECTOR_##OP(in[i + 1], b);                                                     \
                c = VECTOR_##OP(in[i + 2], c);                                                     \
                d = VECTOR_##OP(in[i + 3], d);                                                     \
            }                                                                                      \
            a = VECTOR_##OP(a, b);                                                                 \
            c = VECTOR_##OP(c, d);                                                                 \
            a = VECTOR_##OP(a, c);                                                                 \
        }                                                                                          \
        for (; i < count; i++)                                                                     \
            a = VECTOR_##OP(in[i], a);                                                             \
                                                                                                   \
        type lanes[VECTOR_BYTES / sizeof(type)];                                                   \
                                                                                                   \
        *(vector *)lanes = a;                                                                      \
        for (size_t half = VECTOR_BYTES / sizeof(type) / 2; half; half /= 2) {                     \
            for (i = 0; i < half; i++)                                                             \
                lanes[i] = OP(lanes[i], lanes[i + half]);                                          \
        }                                                                                          \
        return lanes[0];                                                                           \
    }                                                                                              \
                                                                                                   \
    static void name(void *out, const void *in, size_t lines, size_t length)                       \
    {                                                                                              \
        const size_t width = VECTOR_BYTES / sizeof(type);                                          \
                                                                                                   \
        for (size_t row = 0; row < lines; row++) {                                                 \
            const type *line = (const type *)in + row * length;                                    \
            sum_type sum = ((sum_type *)out)[row];                                                 \
                                                                                                   \
            if (length >= width) {                                                                 \
                type part = name##_vectors(line, length / width);                                  \
                                                                                                   \
                sum = OP(part, sum);                                                               \
            }                                                                                      \
            for (size_t i = length - length % width; i < length; i++)                              \
                sum = OP(line[i], sum);                                                            \
            ((sum_type *)out)[row] = sum;                                                          \
        }                                                                                          \
    }

#define ACROSS(name, type, sum_type, OP)                                                           \
    static void name(void *out, const void *in, size_t lines, size_t length)                       \
    {                                                                                              \
        sum_type *sums = out;                                                                      \
                                                                                                   \
        for (size_t column = 0; column < lines; column++) {                                        \
            const type *line = (const type *)in + column * length;                                 \
                                                                                                   \
            NPU_INDEPENDENT                                                                        \
            for (size_t i = 0; i < length; i++)                                                    \
                sums[i] = OP(line[i], sums[i]);                                                    \
        }                                                                                          \
    }

#define REDUCTION(name, type, sum_type, OP)                                                        \
    ALONG(along_##name, type, sum_type, OP) ACROSS(across_##name, type, sum_type, OP)

/* The test for NaN compares an integer with itself too. */
#pragma GCC diagnostic ignored "-Wtautological-compare"

/* clang-format off */
BY_ROW(add_f32, f32, +) BY_ROW(add_f64, f64, +)
BY_ROW(sub_f32, f32, -) BY_ROW(sub_f64, f64, -)
BY_ROW(mul_f32, f32, *) BY_ROW(mul_f64, f64, *)
BY_ROW(div_f32, f32, /) BY_ROW(div_f64, f64, /)

REDUCTION(sum_i32, u32, u32, SUM)   REDUCTION(sum_i64, u64, u64, SUM)
REDUCTION(sum_f32, f32, f64, SUM)   REDUCTION(sum_f64, f64, f64, SUM)
REDUCTION(prod_i32, u32, u32, PROD) REDUCTION(prod_i64, u64, u64, PROD)
REDUCTION(prod_f32, f32, f32, PROD) REDUCTION(prod_f64, f64, f64, PROD)
REDUCTION(min_i32, i32, i32, MIN)   REDUCTION(min_i64, i64, i64, MIN)
REDUCTION(min_f32, f32, f32, MIN)   REDUCTION(min_f64, f64, f64, MIN)
REDUCTION(max_i32, i32, i32, MAX)   REDUCTION(max_i64, i64, i64, MAX)
REDUCTION(max_f32, f32, f32, MAX)   REDUCTION(max_f64, f64, f64, MAX)

#define FLOATS(op) {NULL, NULL, op##_f32, op##_f64}
#define ALL(op)    {op##_i32, op##_i64, op##_f32, op##_f64}
#define REDUCTIONS(way) {                    \
    [NPU_VOP_REDUCE_SUM] = ALL(way##_sum),   \
    [NPU_VOP_REDUCE_PROD] = ALL(way##_prod), \
    [NPU_VOP_REDUCE_MIN] = ALL(way##_min),   \
    [NPU_VOP_REDUCE_MAX] = ALL(way##_max),   \
}

const struct npu_row_kernels NPU_SIMD_NAME(npu_row_kernels) = {
    .by_row = {
        [NPU_VOP_ADD] = FLOATS(add),
        [NPU_VOP_SUB] = FLOATS(sub),
        [NPU_VOP_MUL] = FLOATS(mul),
        [NPU_VOP_DIV] = FLOATS(div),
    },
    .along = REDUCTIONS(along),
    .across = REDUCTIONS(across),
};
/* clang-format on */
