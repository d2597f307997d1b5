/* SPDX-License-Identifier: MIT */
#include "reference.h"

#include <math.h>
#include <string.h>

static uint64_t random_state;

/* SplitMix64. */
uint64_t ref_mix(uint64_t value)
{
    value *= 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

void ref_seed(uint64_t seed)
{
    random_state = ref_mix(seed);
}

uint64_t ref_random(void)
{
    return ref_mix(++random_state);
}

int64_t ref_between(int64_t low, int64_t high)
{
    return low + (int64_t)(ref_random() % (uint64_t)(high - low + 1));
}

double ref_uniform(double low, double high)
{
    return low + (high - low) * (double)(int64_t)(ref_random() >> 11) * 0x1p-53;
}

/* The floats that C lacks, which are converted by arithmetic rather than by moving bits. */
static const int fraction_widths[NPU_HW_TYPE_COUNT] = {
    [NPU_HW_F16] = 10, [NPU_HW_BF16] = 7, [NPU_HW_F8E4M3] = 3, [NPU_HW_F8E5M2] = 2};

static double decode_float(unsigned int type, int bits)
{
    int fraction_bits = fraction_widths[type], ones = npu_hw_type_size(type) == 1 ? 0x7f : 0x7fff;
    int top = ones >> fraction_bits, exponent = (bits & ones) >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1), scale = -top / 2 - fraction_bits;
    double value;

    if (type == NPU_HW_F8E4M3 ? (bits & ones) == ones : exponent == top)
        value = fraction ? NAN : INFINITY;
    else if (exponent)
        value = ldexp(fraction + (1 << fraction_bits), exponent + scale);
    else
        value = ldexp(fraction, 1 + scale);
    return bits > ones ? -value : value;
}

static int encode_float(unsigned int type, double value)
{
    int fraction_bits = fraction_widths[type], ones = npu_hw_type_size(type) == 1 ? 0x7f : 0x7fff;
    int top = ones >> fraction_bits, bias = top / 2;
    int most = type == NPU_HW_F8E4M3 ? ones - 1 : top << fraction_bits;
    int sign = signbit(value) ? ones + 1 : 0, exponent, bits;

    if (isnan(value))
        return ones;
    if (isinf(value) || value == 0)
        return sign | (value == 0 ? 0 : most);
    exponent = ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
    bits = ((exponent + bias - 1) << fraction_bits) +
           (int)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
    return sign | (bits < most ? bits : most);
}

double ref_load(const void *data, unsigned int type, int64_t index)
{
    switch (type) {
    case NPU_HW_BOOL:
        return ((const uint8_t *)data)[index] != 0;
    case NPU_HW_U8:
        return ((const uint8_t *)data)[index];
    case NPU_HW_I8:
        return ((const int8_t *)data)[index];
    case NPU_HW_I16:
        return ((const int16_t *)data)[index];
    case NPU_HW_I32:
        return ((const int32_t *)data)[index];
    case NPU_HW_I64:
        return (double)((const int64_t *)data)[index];
    case NPU_HW_U16:
        return ((const uint16_t *)data)[index];
    case NPU_HW_U32:
        return ((const uint32_t *)data)[index];
    case NPU_HW_U64:
        return (double)((const uint64_t *)data)[index];
    case NPU_HW_F8E4M3:
    case NPU_HW_F8E5M2:
        return decode_float(type, ((const uint8_t *)data)[index]);
    case NPU_HW_F16:
    case NPU_HW_BF16:
        return decode_float(type, ((const uint16_t *)data)[index]);
    case NPU_HW_F32:
        return ((const float *)data)[index];
    default:
        return ((const double *)data)[index];
    }
}

void ref_store(void *data, unsigned int type, int64_t index, double value)
{
    int64_t size = npu_hw_type_size(type);

    if (type == NPU_HW_BOOL) {
        ((uint8_t *)data)[index] = value != 0;
    } else if (type == NPU_HW_U64 && value >= 0 && value < 0x1p64) {
        ((uint64_t *)data)[index] = (uint64_t)value;
    } else if (!npu_hw_type_is_float(type)) {
        int64_t whole = fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN;

        memcpy((uint8_t *)data + index * size, &whole, size);
    } else if (fraction_widths[type]) {
        memcpy((uint8_t *)data + index * size, &(int){encode_float(type, (float)value)}, size);
    } else if (type == NPU_HW_F32) {
        ((float *)data)[index] = (float)value;
    } else {
        ((double *)data)[index] = value;
    }
}

double ref_round(unsigned int type, double value)
{
    union {
        uint16_t half;
        int16_t i16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } element = {0};

    ref_store(&element, type, 0, value);
    return ref_load(&element, type, 0);
}

double ref_epsilon(unsigned int type)
{
    static const double epsilons[NPU_HW_TYPE_COUNT] = {
        [NPU_HW_F16] = 0x1p-10, [NPU_HW_BF16] = 0x1p-7,   [NPU_HW_F32] = 0x1p-23,
        [NPU_HW_F64] = 0x1p-52, [NPU_HW_F8E4M3] = 0x1p-3, [NPU_HW_F8E5M2] = 0x1p-2,
    };

    return epsilons[type];
}

bool ref_close(double actual, double expected, double tolerance)
{
    if (!isfinite(expected))
        return isnan(expected) ? isnan(actual) : actual == expected;
    return fabs(actual - expected) <= tolerance * fmax(1, fabs(expected));
}

static struct ref_layout make_layout(int ndim, const int64_t *shape, bool scramble, bool repeats)
{
    struct ref_layout layout = {.ndim = ndim, .length = 1, .count = 1};
    int order[NPU_HW_MAX_DIMS] = {0};
    bool permute = scramble && ref_between(0, 1);

    for (int d = 0; d < ndim; d++) {
        int other = permute ? (int)ref_between(0, d) : d;

        order[d] = order[other];
        order[other] = d;
    }
    for (int i = ndim; i--;) {
        int d = order[i], twist = scramble ? (int)ref_between(0, 9) : -1;
        int64_t size = shape[d] ? shape[d] : 1;

        layout.shape[d] = shape[d];
        layout.count *= shape[d];
        if (repeats && (twist == 0 || twist == 1))
            continue;
        layout.strides[d] = layout.length * (twist == 2 ? 2 : 1);
        layout.length = layout.strides[d] * size + (twist == 3 ? 3 : 0);
        if (twist == 4) {
            layout.origin += layout.strides[d] * (size - 1);
            layout.strides[d] = -layout.strides[d];
        }
    }
    return layout;
}

struct ref_layout ref_dense_layout(int ndim, const int64_t *shape)
{
    return make_layout(ndim, shape, false, false);
}

struct ref_layout ref_random_layout(int ndim, const int64_t *shape, bool repeats)
{
    return make_layout(ndim, shape, ref_between(0, 3), repeats);
}

int ref_random_shape(int64_t *shape, int max_ndim, int64_t max_count)
{
    int ndim = (int)ref_between(ref_between(0, 9) ? 1 : 0, max_ndim);

    for (int d = 0; d < ndim; d++) {
        int64_t most = (int64_t)pow((double)max_count, ref_between(0, 2) ? 1.0 / (ndim - d) : 1);
        int64_t size = ref_between(1, ref_between(0, 3) || most < 4 ? most : 4);
        int other = (int)ref_between(0, d);

        max_count /= size;
        shape[d] = other < d ? shape[other] : 0;
        shape[other] = ref_between(0, 60) ? size : 0;
    }
    return ndim;
}

int64_t ref_offset(const struct ref_layout *layout, int64_t position)
{
    int64_t offset = layout->origin;

    for (int d = layout->ndim; d--;) {
        offset += position % layout->shape[d] * layout->strides[d];
        position /= layout->shape[d];
    }
    return offset;
}
