/* SPDX-License-Identifier: MIT */
/*
 * The run-time choice of SIMD code.
 *
 * A file NAME.simd.c is compiled once for each variant, and defines a table or function named
 * NPU_SIMD_NAME(x). Other files declare all of them with NPU_SIMD_DECLARE(type, x), and reach the
 * chosen one through the pointer NPU_SIMD_PICK(x).
 */
#ifndef NPU_ENGINES_SIMD_H
#define NPU_ENGINES_SIMD_H

#include <stdbool.h>

enum npu_simd_level {
    NPU_SIMD_BASELINE, /* SSE2 */
    NPU_SIMD_AVX2,     /* with FMA, F16C and BMI2 */
    NPU_SIMD_AVX512,   /* F, BW, DQ and VL */
    NPU_SIMD_COUNT,
};

/* The best that the host runs, unless the environment's NPU_SIMD names a lower one. */
extern enum npu_simd_level npu_simd_level;

/* Whether the host has AVX-512 BF16, which the AVX-512 variant then uses. */
extern bool npu_simd_bf16;

/* Changes the level, while no job exists. Returns false if the host cannot run it. */
bool npu_simd_select(enum npu_simd_level level);

const char *npu_simd_name(enum npu_simd_level level);

#define NPU_SIMD_JOIN_(name, variant) name##_##variant
#define NPU_SIMD_JOIN(name, variant)  NPU_SIMD_JOIN_(name, variant)
#define NPU_SIMD_NAME(name)           NPU_SIMD_JOIN(name, NPU_SIMD_VARIANT)

#define NPU_SIMD_DECLARE(type, name) extern type name##_baseline, name##_avx2, name##_avx512

#define NPU_SIMD_PICK(name)                                                                        \
    (npu_simd_level == NPU_SIMD_AVX2     ? &name##_avx2                                            \
     : npu_simd_level == NPU_SIMD_AVX512 ? &name##_avx512                                          \
                                         : &name##_baseline)

/* For tools that read a .simd.c file on its own. */
#ifndef NPU_SIMD_VARIANT
#define NPU_SIMD_VARIANT baseline
#endif

#if defined(__AVX512F__)
#define NPU_SIMD_BYTES 64
#elif defined(__AVX2__)
#define NPU_SIMD_BYTES 32
#else
#define NPU_SIMD_BYTES 16
#endif

/* For a function that each caller specialises with constants. */
#define NPU_INLINE static inline __attribute__((always_inline))

/* Precedes a loop whose iterations are independent, though an output may be an input. */
#ifdef __clang__
#define NPU_INDEPENDENT
#else
#define NPU_INDEPENDENT _Pragma("GCC ivdep")
#endif

/* The same for a loop so short that its own counting would be much of its time. */
#define NPU_INDEPENDENT_SHORT NPU_INDEPENDENT _Pragma("GCC unroll 4")

#endif
