/* SPDX-License-Identifier: MIT */
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "common/convert.h"
#include "common/fp.h"

typedef void loop_fn(void *to, const void *from, size_t count);

static inline uint32_t bits_of(float value)
{
    uint32_t bits;

    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static inline float float_of(uint32_t bits)
{
    float value;

    memcpy(&value, &bits, sizeof(value));
    return value;
}

#ifdef __F16C__
static inline float widen_f16(uint16_t half)
{
    return _cvtsh_ss(half);
}

static inline uint16_t narrow_f16(float value)
{
    return (uint16_t)_mm_cvtsi128_si32(_mm_cvtps_ph(_mm_set_ss(value), _MM_FROUND_TO_NEAREST_INT));
}
#else
static inline float widen_f16(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7fff) << 13;

    if (rest >= 0x7c00 << 13)
        return float_of(sign | rest | 0x7f800000);
    /* The product corrects the exponent's bias, and normalises a subnormal. */
    return float_of(sign | bits_of(float_of(rest) * 0x1p112F));
}

static inline uint16_t narrow_f16(float value)
{
    uint32_t bits = bits_of(value) & 0x7fffffff, sign = bits_of(value) >> 16 & 0x8000;

    if (bits > 0x7f800000)
        return sign | 0x7e00 | (bits >> 13 & 0x3ff);
    if (bits >= bits_of(65520.0F)) {
        if (bits != 0x7f800000)
            npu_fp_set_overflow();
        return sign | 0x7c00;
    }
    /* The last bit of 0.5 is worth a half's smallest subnormal, so the sum does the rounding. */
    if (bits < bits_of(0x1p-14F))
        return sign | (bits_of(float_of(bits) + 0.5F) - bits_of(0.5F));
    return sign | (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}
#endif

static void f32_from_f16(void *to, const void *from, size_t count)
{
    const uint16_t *in = from;
    float *out = to;
    size_t i = 0;

#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)(in + i))));
#endif
    for (; i < count; i++)
        out[i] = widen_f16(in[i]);
}

static void f16_from_f32(void *to, const void *from, size_t count)
{
    const float *in = from;
    uint16_t *out = to;
    size_t i = 0;

#ifdef __F16C__
    for (; i + 8 <= count; i += 8)
        _mm_storeu_si128((__m128i_u *)(out + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
#endif
    for (; i < count; i++)
        out[i] = narrow_f16(in[i]);
}

static void f32_from_bf16(void *to, const void *from, size_t count)
{
    NPU_INDEPENDENT
    for (size_t i = 0; i < count; i++)
        ((uint32_t *)to)[i] = (uint32_t)((const uint16_t *)from)[i] << 16;
}

static void bf16_from_f32(void *to, const void *from, size_t count)
{
    uint32_t overflow = 0;

    NPU_INDEPENDENT
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = ((const uint32_t *)from)[i];
        int32_t magnitude = (int32_t)(bits & 0x7fffffff);
        uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);

        overflow |= (magnitude >= 0x7f7f8000) & (magnitude < 0x7f800000);
        ((uint16_t *)to)[i] = (magnitude > 0x7f800000 ? bits | 0x400000 : rounded) >> 16;
    }
    if (overflow)
        npu_fp_set_overflow();
}

/* A float of 8 bits. Two of these magnitudes are in its own bits, and the last two in f32's. */
struct f8_format {
    unsigned int digits; /* of the fraction */
    uint32_t bias;
    int32_t special;  /* the least that is not finite */
    int32_t nan;      /* the least that is NaN */
    int32_t ceiling;  /* what anything larger becomes */
    int32_t overflow; /* the least that rounds past the largest finite value */
};

#define F32_INFINITY 0x7f800000

/* 448 and just over 464; then 65536, which is infinity's place, and 61440. */
static const struct f8_format e4m3 = {3, 7, 0x7f, 0x7f, 0x43e00000, 0x43e80001};
static const struct f8_format e5m2 = {2, 15, 0x7c, 0x7d, 0x47800000, 0x47700000};

NPU_INLINE void widen_f8(uint32_t *out, const uint8_t *in, size_t count, struct f8_format format)
{
    const float least = float_of((128 - format.bias - format.digits) << 23);

    NPU_INDEPENDENT
    for (size_t i = 0; i < count; i++) {
        uint32_t given = in[i], size = given & 0x7f, shifted = size << (23 - format.digits);
        uint32_t bits = shifted + ((127 - format.bias) << 23);

        bits = size >> format.digits ? bits : bits_of((float)(int32_t)size * least);
        bits |= (int32_t)size >= format.special ? F32_INFINITY : 0;
        bits |= (int32_t)size >= format.nan ? 0x400000 : 0;
        out[i] = bits | (given & 0x80) << 24;
    }
}

NPU_INLINE void narrow_f8(uint8_t *out, const uint32_t *in, size_t count, struct f8_format format)
{
    const unsigned int dropped = 23 - format.digits;
    /* This number's last bit is worth the least subnormal, so a sum with it does the rounding. */
    const uint32_t rounder = (128 - format.bias + dropped) << 23;
    /* An infinity overflows only where the format has none. */
    const int32_t exact = F32_INFINITY + (format.special == format.nan);
    uint32_t overflow = 0;

    NPU_INDEPENDENT
    for (size_t i = 0; i < count; i++) {
        uint32_t given = in[i];
        int32_t size = (int32_t)(given & 0x7fffffff);
        uint32_t bits = size < format.ceiling ? size : format.ceiling;
        uint32_t small = bits_of(float_of(bits) + float_of(rounder)) - rounder;
        uint32_t normal = bits - ((127 - format.bias) << 23) + (1U << (dropped - 1)) - 1;

        normal = (normal + (bits >> dropped & 1)) >> dropped;
        bits = size < (int32_t)(128 - format.bias) << 23 ? small : normal;
        overflow |= (size >= format.overflow) & (size < exact);
        out[i] = (size > F32_INFINITY ? 0x7f : bits) | (given >> 24 & 0x80);
    }
    if (overflow)
        npu_fp_set_overflow();
}

#define DEFINE_F8_LOOPS(format)                                                                    \
    static void f32_from_##format(void *to, const void *from, size_t count)                        \
    {                                                                                              \
        widen_f8(to, from, count, format);                                                         \
    }                                                                                              \
                                                                                                   \
    static void format##_from_f32(void *to, const void *from, size_t count)                        \
    {                                                                                              \
        narrow_f8(to, from, count, format);                                                        \
    }
DEFINE_F8_LOOPS(e4m3)
DEFINE_F8_LOOPS(e5m2)

/* The types that C has. Each names its C type, and how one is read and written. */
typedef uint8_t BOOL_t, U8_t;
typedef int8_t I8_t;
typedef int16_t I16_t;
typedef int32_t I32_t;
typedef int64_t I64_t;
typedef uint16_t U16_t;
typedef uint32_t U32_t;
typedef uint64_t U64_t;
typedef float F32_t;
typedef double F64_t;

#define FLOAT_TO_INTEGER(name, real, integer, limit)                                               \
    static inline integer name(real value, unsigned int *invalid)                                  \
    {                                                                                              \
        real whole = value < -(limit) && value > -(limit)-1 ? -(limit) : value;                    \
        bool fits = (whole >= -(limit)) & (whole < (limit));                                       \
                                                                                                   \
        *invalid |= !fits;                                                                         \
        return (integer)(fits ? whole : -(limit));                                                 \
    }
FLOAT_TO_INTEGER(i32_of_f32, float, int32_t, 0x1p31F)
FLOAT_TO_INTEGER(i32_of_f64, double, int32_t, 0x1p31)
FLOAT_TO_INTEGER(i64_of_f32, float, int64_t, 0x1p63F)
FLOAT_TO_INTEGER(i64_of_f64, double, int64_t, 0x1p63)

static inline uint64_t u64_of_f64(double value, unsigned int *invalid)
{
    bool high = value >= 0x1p63;

    return (uint64_t)i64_of_f64(value - (high ? 0x1p63 : 0), invalid) ^ (uint64_t)high << 63;
}
#define u64_of_f32 u64_of_f64

#define INTEGER(width, x)                                                                          \
    _Generic((x), float                                                                            \
             : width##_of_f32((float)(x), &invalid), double                                        \
             : width##_of_f64((double)(x), &invalid), default                                      \
             : (x))

#define MAKE_BOOL(x) ((x) != 0)
#define MAKE_U8(x)   INTEGER(i32, x)
#define MAKE_I8(x)   INTEGER(i32, x)
#define MAKE_I16(x)  INTEGER(i32, x)
#define MAKE_I32(x)  INTEGER(i32, x)
#define MAKE_I64(x)  INTEGER(i64, x)
#define MAKE_U16(x)  INTEGER(i32, x)
#define MAKE_U32(x)  INTEGER(i64, x)
#define MAKE_U64(x)  INTEGER(u64, x)
#define MAKE_F32(x)  (x)
#define MAKE_F64(x)  (x)

#define DEFINE_LOOP(TO, FROM)                                                                      \
    static void TO##_from_##FROM(void *to, const void *from, size_t count)                         \
    {                                                                                              \
        unsigned int invalid = 0;                                                                  \
                                                                                                   \
        NPU_INDEPENDENT                                                                            \
        for (size_t i = 0; i < count; i++) {                                                       \
            FROM##_t value = ((const FROM##_t *)from)[i];                                          \
                                                                                                   \
            if (NPU_HW_##FROM == NPU_HW_BOOL)                                                      \
                value = value != 0;                                                                \
            ((TO##_t *)to)[i] = (TO##_t)MAKE_##TO(value);                                          \
        }                                                                                          \
        if (invalid)                                                                               \
            npu_fp_set_invalid();                                                                  \
    }
#define LIST_LOOP(TO, FROM) [NPU_HW_##TO][NPU_HW_##FROM] = TO##_from_##FROM,

/* clang-format off */
#define FROM_EACH(X, TO) \
    X(TO, BOOL) X(TO, U8) X(TO, I8) X(TO, I16) X(TO, I32) X(TO, I64) X(TO, F32) X(TO, F64) \
    X(TO, U16) X(TO, U32) X(TO, U64)
#define EACH_PAIR(X) \
    FROM_EACH(X, BOOL) FROM_EACH(X, U8) FROM_EACH(X, I8) FROM_EACH(X, I16) \
    FROM_EACH(X, I32) FROM_EACH(X, I64) FROM_EACH(X, F32) FROM_EACH(X, F64) \
    FROM_EACH(X, U16) FROM_EACH(X, U32) FROM_EACH(X, U64)

EACH_PAIR(DEFINE_LOOP)

static loop_fn *const loops[NPU_HW_TYPE_COUNT][NPU_HW_TYPE_COUNT] = {
    EACH_PAIR(LIST_LOOP)
    [NPU_HW_F32][NPU_HW_F16] = f32_from_f16,
    [NPU_HW_F16][NPU_HW_F32] = f16_from_f32,
    [NPU_HW_F32][NPU_HW_BF16] = f32_from_bf16,
    [NPU_HW_BF16][NPU_HW_F32] = bf16_from_f32,
    [NPU_HW_F32][NPU_HW_F8E4M3] = f32_from_e4m3,
    [NPU_HW_F8E4M3][NPU_HW_F32] = e4m3_from_f32,
    [NPU_HW_F32][NPU_HW_F8E5M2] = f32_from_e5m2,
    [NPU_HW_F8E5M2][NPU_HW_F32] = e5m2_from_f32,
};
/* clang-format on */

static void convert_through_f32(uint8_t *to, unsigned int to_type, const uint8_t *from,
                                unsigned int from_type, size_t count)
{
    enum {
        PIECE = 512
    };
    _Alignas(64) float middle[PIECE];

    for (size_t done = 0; done < count; done += PIECE) {
        size_t piece = count - done < PIECE ? count - done : PIECE;

        loops[NPU_HW_F32][from_type](middle, from + done * npu_hw_type_size(from_type), piece);
        loops[to_type][NPU_HW_F32](to + done * npu_hw_type_size(to_type), middle, piece);
    }
}

void NPU_SIMD_NAME(npu_convert)(void *to, unsigned int to_type, const void *from,
                                unsigned int from_type, size_t count)
{
    if (to_type == from_type)
        memmove(to, from, count * npu_hw_type_size(to_type));
    else if (loops[to_type][from_type])
        loops[to_type][from_type](to, from, count);
    else
        convert_through_f32(to, to_type, from, from_type, count);
}
