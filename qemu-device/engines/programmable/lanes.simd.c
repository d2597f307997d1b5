/* SPDX-License-Identifier: MIT */
/* The elementwise loops that only the programmable engine needs. */
#include <math.h>

#include "programmable/programmable.h"
#include "vector/loop.h"

#define MAX_ORDER 1024 /* of a Bessel function, whose time grows with it */

static double bessel(double (*function)(int, double), double order, double x)
{
    return fabs(order) <= MAX_ORDER ? function((int)order, x) : NAN;
}

/* clang-format off */
WRAPPING(shru, (A >> (B & (BITS - 1))) * (B < BITS))
KERNEL(mulhi_i32, i32, i32, (i64)A * B >> 32)
KERNEL(mulhi_i64, i64, i64, (__int128)A * B >> 64)
KERNEL(mulhiu_i32, u32, u32, (u64)A * B >> 32)
KERNEL(mulhiu_i64, u64, u64, (unsigned __int128)A * B >> 64)
WRAPPING(clz, __builtin_clzll(A | 1) - (64 - BITS) + !A)
WRAPPING(popcount, __builtin_popcountll(A))

REAL(minnum, ((A < B) | (B != B)) ? A : B)
REAL(maxnum, ((A > B) | (B != B)) ? A : B)
KERNEL(rsqrt_f32, f32, f32, 1 / sqrtf(A))
KERNEL(rsqrt_f64, f64, f64, 1 / sqrt(A))
REAL(tgamma, tgamma(A))
REAL(jn, bessel(jn, A, B))
REAL(yn, bessel(yn, A, B))
LIBM(round, round, A)
LIBM(remainder, remainder, A, B)

#define RAMP(type)                                                                                 \
    for (type *at = out, *end = at + count, value = start; at < end; value += step)                \
        *at++ = value

static void ramp(void *out, uint64_t start, uint64_t step, size_t count, unsigned int size)
{
    if (size == sizeof(u32))
        RAMP(u32);
    else
        RAMP(u64);
}

#define INTEGERS(op) {op##_i32, op##_i64}
#define FLOATS(op)   {[NPU_LANE_F32] = op##_f32, op##_f64}

const struct pe_kernels NPU_SIMD_NAME(npu_pe_kernels) = {
    .map = {
        [NPU_BC_SHRU] = INTEGERS(shru),
        [NPU_BC_MULHI] = INTEGERS(mulhi),
        [NPU_BC_MULHIU] = INTEGERS(mulhiu),
        [NPU_BC_CLZ] = INTEGERS(clz),
        [NPU_BC_POPCOUNT] = INTEGERS(popcount),
        [NPU_BC_MINNUM] = FLOATS(minnum),
        [NPU_BC_MAXNUM] = FLOATS(maxnum),
        [NPU_BC_RSQRT] = FLOATS(rsqrt),
        [NPU_BC_TGAMMA] = FLOATS(tgamma),
        [NPU_BC_JN] = FLOATS(jn),
        [NPU_BC_YN] = FLOATS(yn),
        [NPU_BC_ROUND] = FLOATS(round),
        [NPU_BC_REMAINDER] = FLOATS(remainder),
    },
    .ramp = ramp,
};
/* clang-format on */
