/* SPDX-License-Identifier: MIT */
/*
 * Transcendental functions. They compute on lanes that they then discard, so the host's flags mean
 * nothing here, and each kernel works out the true ones.
 */
#include <immintrin.h>
#include <math.h>
#include <sleef.h>
#include <string.h>

#include "common/extent.h"
#include "common/fp.h"
#include "vector/kernels.h"

typedef float f32;
typedef double f64;

#if NPU_SIMD_BYTES == 64
typedef __m512 f32_vector;
typedef __m512d f64_vector;
#define SLEEF_f32(name, accuracy) Sleef_##name##f16_##accuracy##avx512f
#define SLEEF_f64(name, accuracy) Sleef_##name##d8_##accuracy##avx512f
#define ANY_LANE(mask)            _mm512_movepi8_mask((__m512i)(mask))
#elif NPU_SIMD_BYTES == 32
typedef __m256 f32_vector;
typedef __m256d f64_vector;
#define SLEEF_f32(name, accuracy) Sleef_##name##f8_##accuracy##avx2
#define SLEEF_f64(name, accuracy) Sleef_##name##d4_##accuracy##avx2
#define ANY_LANE(mask)            _mm256_movemask_epi8((__m256i)(mask))
#else
typedef __m128 f32_vector;
typedef __m128d f64_vector;
#define SLEEF_f32(name, accuracy) Sleef_##name##f4_##accuracy##sse2
#define SLEEF_f64(name, accuracy) Sleef_##name##d2_##accuracy##sse2
#define ANY_LANE(mask)            _mm_movemask_epi8((__m128i)(mask))
#endif

/*
 * Runs one of SLEEF's functions. Only a result that is not finite can mean a flag, and the C
 * library redoes each of those: it knows the flags, and the few arguments for which SLEEF overflows
 * early.
 */
#define LIBRARY(type)                                                                              \
    struct type##_function {                                                                       \
        type##_vector (*unary)(type##_vector);                                                     \
        type##_vector (*binary)(type##_vector, type##_vector);                                     \
        type (*scalar_unary)(type);                                                                \
        type (*scalar_binary)(type, type);                                                         \
    };                                                                                             \
                                                                                                   \
    __attribute__((noinline)) static type##_vector type##_redo(                                    \
        const struct type##_function *function, type##_vector result, type##_vector a,             \
        type##_vector b, size_t lanes, unsigned int *flags)                                        \
    {                                                                                              \
        for (size_t i = 0; i < lanes; i++) {                                                       \
            if (isfinite(result[i]))                                                               \
                continue;                                                                          \
            npu_fp_clear();                                                                        \
            result[i] = function->unary ? function->scalar_unary(a[i])                             \
                                        : function->scalar_binary(a[i], b[i]);                     \
            *flags |= npu_fp_flags();                                                              \
        }                                                                                          \
        return result;                                                                             \
    }                                                                                              \
                                                                                                   \
    static inline __attribute__((always_inline)) void type##_lanes(                                \
        const struct type##_function *function, type *out, const type *a, const type *b,           \
        size_t lanes, unsigned int *flags)                                                         \
    {                                                                                              \
        type##_vector x = {0}, y = {0}, result;                                                    \
                                                                                                   \
        memcpy(&x, a, lanes * sizeof(type));                                                       \
        memcpy(&y, b, lanes * sizeof(type));                                                       \
        result = function->unary ? function->unary(x) : function->binary(x, y);                    \
        if (ANY_LANE(result * 0 != 0))                                                             \
            result = type##_redo(function, result, x, y, lanes, flags);                            \
        memcpy(out, &result, lanes * sizeof(type));                                                \
    }                                                                                              \
                                                                                                   \
    __attribute__((noinline)) static unsigned int type##_apply(                                    \
        const struct type##_function *function, type *out, const type *a, const type *b,           \
        size_t count)                                                                              \
    {                                                                                              \
        const size_t width = sizeof(type##_vector) / sizeof(type);                                 \
        unsigned int flags = 0;                                                                    \
        size_t i = 0;                                                                              \
                                                                                                   \
        for (; i + width <= count; i += width)                                                     \
            type##_lanes(function, out + i, a + i, b + i, width, &flags);                          \
        if (i < count)                                                                             \
            type##_lanes(function, out + i, a + i, b + i, count % width, &flags);                  \
        return flags;                                                                              \
    }

LIBRARY(f32)
LIBRARY(f64)

#define WRAP(type, arity, name, accuracy, scalar, second)                                          \
    NPU_MAP_KERNEL(name##_##type)                                                                  \
    {                                                                                              \
        static const struct type##_function function = {.arity = SLEEF_##type(name, accuracy),     \
                                                        .scalar_##arity = scalar};                 \
                                                                                                   \
        return type##_apply(&function, out, in_a, second, count);                                  \
    }
#define UNARY_F64(name, accuracy) WRAP(f64, unary, name, accuracy, name, in_a)
#define UNARY(name, accuracy)                                                                      \
    WRAP(f32, unary, name, accuracy, name##f, in_a) UNARY_F64(name, accuracy)
#define BINARY(name, accuracy)                                                                     \
    WRAP(f32, binary, name, accuracy, name##f, in_b) WRAP(f64, binary, name, accuracy, name, in_b)

/* The standard functions write the sign to a global variable. */
static float log_gammaf(float x)
{
    return lgammaf_r(x, &(int){0});
}

static double log_gamma(double x)
{
    return lgamma_r(x, &(int){0});
}

/* clang-format off */
UNARY(cbrt, u10) UNARY(expm1, u10)
UNARY(log, u10) UNARY(log2, u10) UNARY(log10, u10) UNARY(log1p, u10)
UNARY(sin, u10) UNARY(cos, u10) UNARY(tan, u10)
UNARY(asin, u10) UNARY(acos, u10) UNARY(atan, u10)
UNARY(sinh, u10) UNARY(cosh, u10)
UNARY(asinh, u10) UNARY(acosh, u10) UNARY(atanh, u10)
UNARY(erfc, u15)
UNARY_F64(exp, u10) UNARY_F64(exp2, u10) UNARY_F64(tanh, u10) UNARY_F64(erf, u10)
BINARY(pow, u10) BINARY(atan2, u10) BINARY(hypot, u05)
WRAP(f32, unary, lgamma, u10, log_gammaf, in_a)
WRAP(f64, unary, lgamma, u10, log_gamma, in_a)
    /* clang-format on */

    NPU_MAP_KERNEL(sigmoid_f64)
{
    const size_t width = sizeof(f64_vector) / sizeof(f64);

    for (size_t i = 0; i < count; i += width) {
        size_t bytes = (count - i < width ? count - i : width) * sizeof(f64);
        f64_vector x = {0};

        memcpy(&x, (const f64 *)in_a + i, bytes);
        x = 1 / (1 + SLEEF_f64(exp, u10)(-x));
        memcpy((f64 *)out + i, &x, bytes);
    }
    return 0;
}

/* SLEEF has no Bessel functions. The C library's f32 ones are less exact than its f64 ones. */
#define BESSEL_OF(name, type)                                                                      \
    NPU_MAP_KERNEL(name##_##type)                                                                  \
    {                                                                                              \
        unsigned int flags = 0;                                                                    \
                                                                                                   \
        for (size_t i = 0; i < count; i++) {                                                       \
            type x = ((const type *)in_a)[i], y = (type)name(x);                                   \
                                                                                                   \
            if (!isfinite(y) && !isnan(x))                                                         \
                flags |= isnan(y) ? NPU_FP_INVALID : x == 0 ? NPU_FP_DIVIDE : NPU_FP_OVERFLOW;     \
            ((type *)out)[i] = y;                                                                  \
        }                                                                                          \
        return flags;                                                                              \
    }
#define BESSEL(name) BESSEL_OF(name, f32) BESSEL_OF(name, f64)

BESSEL(j0)
BESSEL(j1)
BESSEL(y0)
BESSEL(y1)

/*
 * Softmax and the activations spend their time in the five f32 functions below. Written out for the
 * vectoriser, they are several times faster than calls into SLEEF, and within 3 units in the last
 * place. The polynomials are weighted least-squares fits on the ranges given.
 */
static inline float mad(float a, float b, float c)
{
#ifdef __FMA__
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

union word {
    float real;
    uint32_t bits;
};

/* Splits x as n ln 2 + r, and returns exp(r) - 1. The low bits of *out_n hold n. */
static inline float reduce_exp(float x, uint32_t *out_n)
{
    const float rounder = 0x1.8p23F;
    union word shifted = {mad(x, (float)M_LOG2E, rounder)};
    float n = shifted.real - rounder;
    float r = mad(n, -1.42860677e-6F, mad(n, -0.693145752F, x));
    float p = mad(0.00139412397F, r, 0.00836684328F); /* |r| <= 0.347 */

    p = mad(mad(mad(p, r, 0.0416663513F), r, 0.166665405F), r, 0.5F);
    *out_n = shifted.bits;
    return mad(p, r * r, r);
}

static inline float power_of_two(uint32_t n)
{
    return (union word){.bits = (n + 127) << 23}.real;
}

/* Two factors reach the subnormals and infinity. A mask's -inf avoids the slow subnormal product.
 */
static inline float exp_of(float x)
{
    bool zero = x < -104;
    uint32_t n;
    float p = reduce_exp(zero ? 0 : x > 89 ? 89 : x, &n);
    float first = zero ? 0 : power_of_two(n >> 1);

    return mad(p, first, first) * power_of_two(n - (n >> 1));
}

#define ORDINARY_LIMIT 86 /* up to this magnitude, an argument's exponential is a normal number */
#define ORDINARY_PIECE 256

/* For those, this gives the same bits in half the instructions. */
static inline float ordinary_exp_of(float x)
{
    uint32_t n;
    union word result = {reduce_exp(x, &n) + 1};

    result.bits += n << 23;
    return result.real;
}

static inline bool are_ordinary(const float *x, size_t count)
{
    uint32_t most = 0;

    for (size_t i = 0; i < count; i++)
        most = NPU_MAX(most, (union word){fabsf(x[i])}.bits);
    return most <= (union word){ORDINARY_LIMIT}.bits;
}

/* Splits x as n + r, and returns 2 to the power r, which is exact for 0. n is as above. */
static inline float split_exp2(float x, uint32_t *out_n)
{
    const float rounder = 0x1.8p23F;
    union word shifted = {x + rounder};
    float r = x - (shifted.real - rounder);
    float p = mad(0.000153707048F, r, 0.00133998483F); /* |r| <= 0.5 */

    p = mad(mad(mad(mad(p, r, 0.00961837325F), r, 0.0555032904F), r, 0.240226485F), r,
            0.693147206F);
    *out_n = shifted.bits;
    return mad(p, r, 1);
}

static inline float exp2_of(float x)
{
    bool zero = x < -151;
    uint32_t n;
    float p = split_exp2(zero ? 0 : x > 129 ? 129 : x, &n);

    return p * (zero ? 0 : power_of_two(n >> 1)) * power_of_two(n - (n >> 1));
}

static inline float ordinary_exp2_of(float x)
{
    uint32_t n;
    union word result = {split_exp2(x, &n)};

    result.bits += n << 23;
    return result.real;
}

static inline float tanh_of(float x)
{
    float twice = 2 * fabsf(x);
    uint32_t n;
    float p = reduce_exp(twice > 20 ? 20 : twice, &n);
    float less_one = mad(p, power_of_two(n), power_of_two(n) - 1);

    return copysignf(less_one / (less_one + 2), x);
}

static inline float sigmoid_of(float x)
{
    float small = exp_of(-fabsf(x));

    return (x < 0 ? small : 1) / (1 + small);
}

static inline float erf_of(float x)
{
    float size = fabsf(x) > 4 ? 4 : fabsf(x), s = size * size, t = size - 1;
    float near = mad(7.88249711e-05F, s, -0.000801885499F); /* erf(x) / x, for x^2 in [0, 1] */
    float far = mad(0.000153278281F, t, -0.00170857261F);   /* log(erfc(1 + t)), for t in [0, 3] */
    uint32_t n;

    near = mad(mad(mad(near, s, 0.00518931194F), s, -0.0268543288F), s, 0.112835975F);
    near = mad(mad(mad(near, s, -0.376126269F), s, 0.12837917F), size, size);
    far = mad(mad(mad(far, t, 0.0097411331F), t, -0.0414192244F), t, -0.84313674F);
    far = reduce_exp(mad(mad(far, t, -2.63896543F), t, -1.84960553F), &n);
    far = 1 - mad(far, power_of_two(n), power_of_two(n));
    return copysignf(size >= 1 ? far : near, x);
}

#define INLINED(kernel, function, overflows)                                                       \
    NPU_MAP_KERNEL(kernel)                                                                         \
    {                                                                                              \
        unsigned int overflow = 0;                                                                 \
                                                                                                   \
        NPU_INDEPENDENT                                                                            \
        for (size_t i = 0; i < count; i++) {                                                       \
            float x = ((const float *)in_a)[i];                                                    \
                                                                                                   \
            overflow |= (overflows) ? ~0U : 0;                                                     \
            ((float *)out)[i] = function(x);                                                       \
        }                                                                                          \
        return overflow & NPU_FP_OVERFLOW;                                                         \
    }

INLINED(any_exp_f32, exp_of, (x > 0x1.62e42ep6F) & (x < INFINITY))
INLINED(ordinary_exp_f32, ordinary_exp_of, false)
INLINED(any_exp2_f32, exp2_of, (x >= 128) & (x < INFINITY))
INLINED(ordinary_exp2_f32, ordinary_exp2_of, false)
INLINED(tanh_f32, tanh_of, false)
INLINED(sigmoid_f32, sigmoid_of, false)
INLINED(erf_f32, erf_of, false)

static inline unsigned int exponentiate(npu_map_fn *ordinary, npu_map_fn *any, void *out,
                                        const void *in_a, size_t count)
{
    unsigned int flags = 0;

    for (size_t i = 0; i < count; i += ORDINARY_PIECE) {
        size_t piece = NPU_MIN(count - i, ORDINARY_PIECE);
        const float *x = (const float *)in_a + i;
        npu_map_fn *kernel = are_ordinary(x, piece) ? ordinary : any;

        flags |= kernel((float *)out + i, x, NULL, NULL, piece);
    }
    return flags;
}

NPU_MAP_KERNEL(exp_f32)
{
    return exponentiate(ordinary_exp_f32, any_exp_f32, out, in_a, count);
}

NPU_MAP_KERNEL(exp2_f32)
{
    return exponentiate(ordinary_exp2_f32, any_exp2_f32, out, in_a, count);
}

/* clang-format off */
#define FLOATS(op) {NULL, NULL, op##_f32, op##_f64}

const struct npu_map_kernels NPU_SIMD_NAME(npu_function_kernels) = {{
    [NPU_VOP_POW] = FLOATS(pow),     [NPU_VOP_ATAN2] = FLOATS(atan2),
    [NPU_VOP_HYPOT] = FLOATS(hypot), [NPU_VOP_CBRT] = FLOATS(cbrt),
    [NPU_VOP_EXP] = FLOATS(exp),     [NPU_VOP_EXP2] = FLOATS(exp2),
    [NPU_VOP_EXPM1] = FLOATS(expm1), [NPU_VOP_LOG] = FLOATS(log),
    [NPU_VOP_LOG2] = FLOATS(log2),   [NPU_VOP_LOG10] = FLOATS(log10),
    [NPU_VOP_LOG1P] = FLOATS(log1p), [NPU_VOP_SIN] = FLOATS(sin),
    [NPU_VOP_COS] = FLOATS(cos),     [NPU_VOP_TAN] = FLOATS(tan),
    [NPU_VOP_ASIN] = FLOATS(asin),   [NPU_VOP_ACOS] = FLOATS(acos),
    [NPU_VOP_ATAN] = FLOATS(atan),   [NPU_VOP_SINH] = FLOATS(sinh),
    [NPU_VOP_COSH] = FLOATS(cosh),   [NPU_VOP_TANH] = FLOATS(tanh),
    [NPU_VOP_ASINH] = FLOATS(asinh), [NPU_VOP_ACOSH] = FLOATS(acosh),
    [NPU_VOP_ATANH] = FLOATS(atanh), [NPU_VOP_ERF] = FLOATS(erf),
    [NPU_VOP_ERFC] = FLOATS(erfc),   [NPU_VOP_LGAMMA] = FLOATS(lgamma),
    [NPU_VOP_SIGMOID] = FLOATS(sigmoid),
    [NPU_VOP_J0] = FLOATS(j0),       [NPU_VOP_J1] = FLOATS(j1),
    [NPU_VOP_Y0] = FLOATS(y0),       [NPU_VOP_Y1] = FLOATS(y1),
}};
/* clang-format on */
