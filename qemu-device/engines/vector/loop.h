/* SPDX-License-Identifier: MIT */
/* For a .simd.c file: defines map kernels from expressions. */
#ifndef NPU_ENGINES_VECTOR_LOOP_H
#define NPU_ENGINES_VECTOR_LOOP_H

#include "vector/kernels.h"

typedef int32_t i32;
typedef int64_t i64;
typedef float f32;
typedef double f64;

/* Integer arithmetic that may wrap is done in these. */
typedef uint32_t u32;
typedef uint64_t u64;

/* In an expression A, B and C are the operands, and flags takes NPU_FP_* bits. */
#define A (a[i])
#define B (b[i])
#define C (c[i])

#define KERNEL(name, result, type, expression)                                                     \
    NPU_MAP_KERNEL(name)                                                                           \
    {                                                                                              \
        __attribute__((unused)) const type *a = in_a, *b = in_b, *c = in_c;                        \
        unsigned int flags = 0;                                                                    \
                                                                                                   \
        NPU_INDEPENDENT_SHORT                                                                      \
        for (size_t i = 0; i < count; i++)                                                         \
            ((result *)out)[i] = (expression);                                                     \
        return flags;                                                                              \
    }

#define WRAPPING(op, expression)                                                                   \
    KERNEL(op##_i32, u32, u32, expression) KERNEL(op##_i64, u64, u64, expression)
#define SIGNED(op, expression)                                                                     \
    KERNEL(op##_i32, i32, i32, expression) KERNEL(op##_i64, i64, i64, expression)
#define UNSIGNED(op, expression) KERNEL(op##_u64, u64, u64, expression)
#define REAL(op, expression)                                                                       \
    KERNEL(op##_f32, f32, f32, expression) KERNEL(op##_f64, f64, f64, expression)
#define LIBM(op, function, ...)                                                                    \
    KERNEL(op##_f32, f32, f32, function##f(__VA_ARGS__))                                           \
    KERNEL(op##_f64, f64, f64, function(__VA_ARGS__))

#define BITS (8 * sizeof(A))

#endif
