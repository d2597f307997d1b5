/* SPDX-License-Identifier: MIT */
/*
 * Reductions, and arithmetic between a row's elements and values of the row's. Vectors here are 32
 * bytes in every variant, so that all of them sum in the same order.
 */
#include <math.h>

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

#ifdef __FMA__
#define MAD(a, b, c) _Generic((a), float : fmaf, double : fma)(a, b, c)
#else
#define MAD(a, b, c) ((a) * (b) + (c))
#endif

#define BY_ROW_OF(name, type, expression)                                                          \
    static void name(void *out, const void *in_a, const void *in_b, const void *in_c, size_t rows, \
                     size_t columns)                                                               \
    {                                                                                              \
        for (size_t row = 0; row < rows; row++) {                                                  \
            __attribute__((unused)) const type *a = in_a, b = ((const type *)in_b)[row],           \
                                               *c = in_c;                                          \
                                                                                                   \
            NPU_INDEPENDENT_SHORT                                                                  \
            for (size_t i = row * columns; i < (row + 1) * columns; i++)                           \
                ((type *)out)[i] = (expression);                                                   \
        }                                                                                          \
    }
#define BY_ROW(op, expression)                                                                     \
    BY_ROW_OF(op##_f32, f32, expression) BY_ROW_OF(op##_f64, f64, expression)

#define NORM(type)                                                                                 \
    static void norm_##type(void *out, const void *in_x, const void *means, const void *scales,    \
                            struct npu_lines weights, struct npu_lines biases, size_t rows,        \
                            size_t columns)                                                        \
    {                                                                                              \
        for (size_t row = 0; row < rows; row++) {                                                  \
            const type *x = (const type *)in_x + row * columns;                                    \
            const type *weight = (const type *)weights.first + row * weights.pitch;                \
            const type *bias = (const type *)biases.first + row * biases.pitch;                    \
            type mean = ((const type *)means)[row], scale = ((const type *)scales)[row];           \
            type *y = (type *)out + row * columns;                                                 \
                                                                                                   \
            NPU_INDEPENDENT_SHORT                                                                  \
            for (size_t i = 0; i < columns; i++)                                                   \
                y[i] = MAD((x[i] - mean) * scale, weight[i], bias[i]);                             \
        }                                                                                          \
    }

/* Each reduction reads a term from two arrays, and combines two scalars or two vectors. */
#define PLAIN(a, b, i)   ((void)(b), (a)[i])
#define PRODUCT(a, b, i) ((a)[i] * (b)[i])

/* Or from one array and the line's own value, which is then all that b holds. */
#define DEVIATION(a, b, i)   ((void)(b), ((a)[i] - own) * ((a)[i] - own))
#define DEVIATION_IS_BY_LINE 1
#define PLAIN_IS_BY_LINE     0
#define PRODUCT_IS_BY_LINE   0

#define SUM(a, b)  ((a) + (b))
#define PROD(a, b) ((a) * (b))
#define MIN(a, b)  ((((a) < (b)) | ((a) != (a))) ? (a) : (b))
#define MAX(a, b)  ((((a) > (b)) | ((a) != (a))) ? (a) : (b))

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
#define ALONG(name, type, sum_type, OP, TERM)                                                      \
    static inline type name##_vectors(const type *line_a, const type *line_b, size_t count)        \
    {                                                                                              \
        typedef VECTOR_OF(type) vector;                                                            \
        const vector *a = (const vector *)line_a, *b = (const vector *)line_b;                     \
        __attribute__((unused)) const type own = *line_b;                                          \
        type lanes[VECTOR_BYTES / sizeof(type)];                                                   \
        vector w = TERM(a, b, 0);                                                                  \
        size_t i = 1;                                                                              \
                                                                                                   \
        if (count >= 4) {                                                                          \
            vector x = TERM(a, b, 1), y = TERM(a, b, 2), z = TERM(a, b, 3);                        \
                                                                                                   \
            for (i = 4; i + 4 <= count; i += 4) {                                                  \
                w = VECTOR_##OP(TERM(a, b, i), w);                                                 \
                x = VECTOR_##OP(TERM(a, b, i + 1), x);                                             \
                y = VECTOR_##OP(TERM(a, b, i + 2), y);                                             \
                z = VECTOR_##OP(TERM(a, b, i + 3), z);                                             \
            }                                                                                      \
            w = VECTOR_##OP(w, x);                                                                 \
            y = VECTOR_##OP(y, z);                                                                 \
            w = VECTOR_##OP(w, y);                                                                 \
        }                                                                                          \
        for (; i < count; i++)                                                                     \
            w = VECTOR_##OP(TERM(a, b, i), w);                                                     \
                                                                                                   \
        *(vector *)lanes = w;                                                                      \
        for (size_t half = VECTOR_BYTES / sizeof(type) / 2; half; half /= 2) {                     \
            for (i = 0; i < half; i++)                                                             \
                lanes[i] = OP(lanes[i], lanes[i + half]);                                          \
        }                                                                                          \
        return lanes[0];                                                                           \
    }                                                                                              \
                                                                                                   \
    static void name(void *out, const void *in_a, const void *in_b, size_t lines, size_t length)   \
    {                                                                                              \
        const size_t width = VECTOR_BYTES / sizeof(type);                                          \
                                                                                                   \
        for (size_t row = 0; row < lines; row++) {                                                 \
            const type *a = (const type *)in_a + row * length;                                     \
            const type *b = (const type *)in_b + row * (TERM##_IS_BY_LINE ? 1 : length);           \
            __attribute__((unused)) const type own = TERM##_IS_BY_LINE ? *b : 0;                   \
            sum_type sum = ((sum_type *)out)[row];                                                 \
                                                                                                   \
            if (length >= width) {                                                                 \
                type part = name##_vectors(a, b, length / width);                                  \
                                                                                                   \
                sum = OP(part, sum);                                                               \
            }                                                                                      \
            for (size_t i = length - length % width; i < length; i++)                              \
                sum = OP(TERM(a, b, i), sum);                                                      \
            ((sum_type *)out)[row] = sum;                                                          \
        }                                                                                          \
    }

/* Four lines, or else two, are combined before each visit to the sums. */
#define ACROSS(name, type, sum_type, OP, TERM)                                                     \
    static inline __attribute__((always_inline)) void name##_lines(                                \
        sum_type *sums, const type *a, const type *b, size_t lines, size_t length)                 \
    {                                                                                              \
        NPU_INDEPENDENT                                                                            \
        for (size_t i = 0; i < length; i++) {                                                      \
            type part = TERM(a, b, i);                                                             \
                                                                                                   \
            for (size_t line = 1; line < lines; line++)                                            \
                part = OP(TERM(a, b, i + line * length), part);                                    \
            sums[i] = OP(part, sums[i]);                                                           \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static void name(void *out, const void *in_a, const void *in_b, size_t lines, size_t length)   \
    {                                                                                              \
        const type *a = in_a, *b = in_b;                                                           \
        size_t done = 0;                                                                           \
                                                                                                   \
        for (; done + 4 <= lines; done += 4)                                                       \
            name##_lines(out, a + done * length, b + done * length, 4, length);                    \
        if (lines & 2)                                                                             \
            name##_lines(out, a + done * length, b + done * length, 2, length);                    \
        if (lines & 1)                                                                             \
            name##_lines(out, a + (lines - 1) * length, b + (lines - 1) * length, 1, length);      \
    }

#define BOTH_WAYS(name, type, sum_type, OP, TERM)                                                  \
    ALONG(along_##name, type, sum_type, OP, TERM) ACROSS(across_##name, type, sum_type, OP, TERM)
#define REDUCTION(name, type, sum_type, OP) BOTH_WAYS(name, type, sum_type, OP, PLAIN)

/* The test for NaN compares an integer with itself too. */
#pragma GCC diagnostic ignored "-Wtautological-compare"

/* clang-format off */
BY_ROW(add, a[i] + b)
BY_ROW(sub, a[i] - b)
BY_ROW(mul, a[i] * b)
BY_ROW(div, a[i] / b)
BY_ROW(muladd, MAD(a[i], b, c[i]))
BY_ROW(affine, MAD(a[i], b, c[row]))

REDUCTION(sum_i32, u32, u32, SUM)   REDUCTION(sum_i64, u64, u64, SUM)
REDUCTION(sum_f32, f32, f64, SUM)   REDUCTION(sum_f64, f64, f64, SUM)
REDUCTION(prod_i32, u32, u32, PROD) REDUCTION(prod_i64, u64, u64, PROD)
REDUCTION(prod_f32, f32, f32, PROD) REDUCTION(prod_f64, f64, f64, PROD)
REDUCTION(min_i32, i32, i32, MIN)   REDUCTION(min_i64, i64, i64, MIN)
REDUCTION(min_f32, f32, f32, MIN)   REDUCTION(min_f64, f64, f64, MIN)
REDUCTION(max_i32, i32, i32, MAX)   REDUCTION(max_i64, i64, i64, MAX)
REDUCTION(max_f32, f32, f32, MAX)   REDUCTION(max_f64, f64, f64, MAX)
REDUCTION(min_u64, u64, u64, MIN)   REDUCTION(max_u64, u64, u64, MAX)
BOTH_WAYS(dot_f32, f32, f64, SUM, PRODUCT)
BOTH_WAYS(dot_f64, f64, f64, SUM, PRODUCT)
ALONG(spread_f32, f32, f64, SUM, DEVIATION)
ALONG(spread_f64, f64, f64, SUM, DEVIATION)
NORM(f32)
NORM(f64)

#define FLOATS(op) {NULL, NULL, op##_f32, op##_f64}
#define ALL(op, for_u64) {op##_i32, op##_i64, op##_f32, op##_f64, op##_##for_u64}
#define REDUCTIONS(way) {                         \
    [NPU_REDUCE_DOT] = FLOATS(way##_dot),         \
    [NPU_VOP_REDUCE_SUM] = ALL(way##_sum, i64),   \
    [NPU_VOP_REDUCE_PROD] = ALL(way##_prod, i64), \
    [NPU_VOP_REDUCE_MIN] = ALL(way##_min, u64),   \
    [NPU_VOP_REDUCE_MAX] = ALL(way##_max, u64),   \
}

const struct npu_row_kernels NPU_SIMD_NAME(npu_row_kernels) = {
    .by_row = {
        [NPU_VOP_MULADD] = FLOATS(muladd),
        [NPU_VOP_ADD] = FLOATS(add),
        [NPU_VOP_SUB] = FLOATS(sub),
        [NPU_VOP_MUL] = FLOATS(mul),
        [NPU_VOP_DIV] = FLOATS(div),
    },
    .affine = FLOATS(affine),
    .along = REDUCTIONS(along),
    .across = REDUCTIONS(across),
    .spread = FLOATS(spread),
    .norm = FLOATS(norm),
};
/* clang-format on */
