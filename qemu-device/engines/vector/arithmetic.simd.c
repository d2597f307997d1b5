/* SPDX-License-Identifier: MIT */
/* Arithmetic, comparisons and bit operations. */
#include <math.h>

#include "common/extent.h"
#include "vector/loop.h"

#define COMPARISON(op, expression)                                                                 \
    KERNEL(op##_i32, i32, i32, expression)                                                         \
    KERNEL(op##_i64, i32, i64, expression)                                                         \
    KERNEL(op##_f32, i32, f32, expression)                                                         \
    KERNEL(op##_f64, i32, f64, expression)

/* An operand can be the guest's memory, so a divisor must be read only once. */
#define ONCE(element) __atomic_load_n(&(element), __ATOMIC_RELAXED)

static inline i64 quotient(i64 a, i64 b, unsigned int *flags)
{
    if (!b) {
        *flags |= NPU_FP_DIVIDE;
        return 0;
    }
    return b == -1 ? (i64)(0 - (u64)a) : a / b;
}

static inline i64 modulo(i64 a, i64 b, unsigned int *flags)
{
    if (!b)
        *flags |= NPU_FP_DIVIDE;
    return b == 0 || b == -1 ? 0 : a % b;
}

static inline u64 unsigned_division(u64 a, u64 b, bool rest, unsigned int *flags)
{
    if (!b) {
        *flags |= NPU_FP_DIVIDE;
        return 0;
    }
    return rest ? a % b : a / b;
}

static u64 unsigned_power(u64 square, u64 exponent)
{
    u64 result = 1;

    for (; exponent; exponent >>= 1, square *= square)
        result *= exponent & 1 ? square : 1;
    return result;
}

static i64 power(i64 base, i64 exponent)
{
    if (exponent < 0)
        return npu_magnitude(base) != 1 ? 0 : exponent & 1 ? base : 1;
    return (i64)unsigned_power(base, exponent);
}

static u64 common_divisor(u64 a, u64 b)
{
    while (b) {
        u64 rest = a % b;

        a = b;
        b = rest;
    }
    return a;
}

/* clang-format off */
WRAPPING(add, A + B)
WRAPPING(sub, A - B)
WRAPPING(mul, A * B)
WRAPPING(muladd, A * B + C)
WRAPPING(neg, 0 - A)
WRAPPING(and, A & B)
WRAPPING(or, A | B)
WRAPPING(xor, A ^ B)
WRAPPING(shl, (A << (B & (BITS - 1))) * (B < BITS))
SIGNED(shr, A >> (B < 0 || B >= (int)BITS ? BITS - 1 : B & (BITS - 1)))
SIGNED(abs, npu_magnitude(A))
SIGNED(min, A < B ? A : B)
SIGNED(max, A > B ? A : B)
SIGNED(div, quotient(A, ONCE(B), &flags))
SIGNED(rem, modulo(A, ONCE(B), &flags))
SIGNED(pow, power(A, B))
SIGNED(gcd, common_divisor(npu_magnitude(A), npu_magnitude(B)))

UNSIGNED(shr, (A >> (B & (BITS - 1))) * (B < BITS))
UNSIGNED(abs, A)
UNSIGNED(min, A < B ? A : B)
UNSIGNED(max, A > B ? A : B)
UNSIGNED(div, unsigned_division(A, ONCE(B), false, &flags))
UNSIGNED(rem, unsigned_division(A, ONCE(B), true, &flags))
UNSIGNED(pow, unsigned_power(A, B))
UNSIGNED(gcd, common_divisor(A, B))

REAL(add, A + B)
REAL(sub, A - B)
REAL(mul, A * B)
REAL(div, A / B)
REAL(neg, -A)
REAL(min, ((A < B) | (A != A)) ? A : B)
REAL(max, ((A > B) | (A != A)) ? A : B)
#ifdef __FMA__
LIBM(muladd, fma, A, B, C)
#else
REAL(muladd, A * B + C)
#endif
LIBM(abs, fabs, A)
LIBM(floor, floor, A)
LIBM(ceil, ceil, A)
LIBM(trunc, trunc, A)
LIBM(round, nearbyint, A)
LIBM(sqrt, sqrt, A)
LIBM(rem, fmod, A, B)
LIBM(copysign, copysign, A, B)
LIBM(nextafter, nextafter, A, B)

COMPARISON(eq, A == B)
COMPARISON(ne, A != B)
COMPARISON(lt, A < B)
COMPARISON(le, A <= B)
KERNEL(lt_u64, i32, u64, A < B)
KERNEL(le_u64, i32, u64, A <= B)

/* Both sides are read, and chosen by a mask, so that there is no branch. */
#define CHOSEN(type) ((type)0 - (((const i32 *)in_c)[i] != 0))
KERNEL(select_32, u32, u32, (A & CHOSEN(u32)) | (B & ~CHOSEN(u32)))
KERNEL(select_64, u64, u64, (A & CHOSEN(u64)) | (B & ~CHOSEN(u64)))
KERNEL(copy_32, u32, u32, A)
KERNEL(copy_64, u64, u64, A)

/* Where the sign makes no difference, u64 has the kernel of i64. */
#define INTEGERS(op, for_u64) {op##_i32, op##_i64, NULL, NULL, op##_##for_u64}
#define FLOATS(op)            {NULL, NULL, op##_f32, op##_f64}
#define ALL(op, for_u64)      {op##_i32, op##_i64, op##_f32, op##_f64, op##_##for_u64}

const struct npu_map_kernels NPU_SIMD_NAME(npu_arithmetic_kernels) = {{
    [NPU_VOP_BITCAST] = {copy_32, copy_64, copy_32, copy_64, copy_64},
    [NPU_VOP_SELECT] = {select_32, select_64, select_32, select_64, select_64},
    [NPU_VOP_MULADD] = ALL(muladd, i64),
    [NPU_VOP_EQ] = ALL(eq, i64),
    [NPU_VOP_NE] = ALL(ne, i64),
    [NPU_VOP_LT] = ALL(lt, u64),
    [NPU_VOP_LE] = ALL(le, u64),
    [NPU_VOP_ADD] = ALL(add, i64),
    [NPU_VOP_SUB] = ALL(sub, i64),
    [NPU_VOP_MUL] = ALL(mul, i64),
    [NPU_VOP_DIV] = ALL(div, u64),
    [NPU_VOP_REM] = ALL(rem, u64),
    [NPU_VOP_POW] = INTEGERS(pow, u64),
    [NPU_VOP_MIN] = ALL(min, u64),
    [NPU_VOP_MAX] = ALL(max, u64),
    [NPU_VOP_AND] = INTEGERS(and, i64),
    [NPU_VOP_OR] = INTEGERS(or, i64),
    [NPU_VOP_XOR] = INTEGERS(xor, i64),
    [NPU_VOP_SHL] = INTEGERS(shl, i64),
    [NPU_VOP_SHR] = INTEGERS(shr, u64),
    [NPU_VOP_GCD] = INTEGERS(gcd, u64),
    [NPU_VOP_COPYSIGN] = FLOATS(copysign),
    [NPU_VOP_NEXTAFTER] = FLOATS(nextafter),
    [NPU_VOP_NEG] = ALL(neg, i64),
    [NPU_VOP_ABS] = ALL(abs, u64),
    [NPU_VOP_FLOOR] = FLOATS(floor),
    [NPU_VOP_CEIL] = FLOATS(ceil),
    [NPU_VOP_TRUNC] = FLOATS(trunc),
    [NPU_VOP_ROUND] = FLOATS(round),
    [NPU_VOP_SQRT] = FLOATS(sqrt),
}};
/* clang-format on */
