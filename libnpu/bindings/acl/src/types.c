// SPDX-License-Identifier: MIT
/* Element types. */
#include <math.h>

#include "internal.h"

#define TYPE(name, dtype) [name] = {#name, dtype}

static const struct acl_type types[] = {
    TYPE(ACL_FLOAT, NPU_F32),  TYPE(ACL_FLOAT16, NPU_F16), TYPE(ACL_BF16, NPU_BF16),
    TYPE(ACL_DOUBLE, NPU_F64), TYPE(ACL_BOOL, NPU_BOOL),   TYPE(ACL_UINT8, NPU_U8),
    TYPE(ACL_INT8, NPU_I8),    TYPE(ACL_INT16, NPU_I16),   TYPE(ACL_INT32, NPU_I32),
    TYPE(ACL_INT64, NPU_I64),  TYPE(ACL_UINT16, NPU_U16),  TYPE(ACL_UINT32, NPU_U32),
    TYPE(ACL_UINT64, NPU_U64), TYPE(ACL_INT4, NPU_I8),
};

const struct acl_type *npu_acl_type(aclDataType type)
{
    return (unsigned int)type < COUNT_OF(types) ? &types[type] : NULL;
}

size_t aclDataTypeSize(aclDataType dataType)
{
    const struct acl_type *type = npu_acl_type(dataType);

    return type && dataType != ACL_INT4 ? npu_dtype_size(type->dtype) : 0;
}

#define HALF_SIGN     0x8000
#define HALF_INFINITY 0x7c00
#define HALF_NAN      0x7e00

float aclFloat16ToFloat(aclFloat16 value)
{
    int exponent = value >> 10 & 31, fraction = value & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                : ldexpf(fraction, -24);

    return value & HALF_SIGN ? -size : size;
}

aclFloat16 aclFloatToFloat16(float value)
{
    int sign = signbit(value) ? HALF_SIGN : 0;
    float size = fabsf(value);

    if (!(size < 65520))
        return sign | (isnan(value) ? HALF_NAN : HALF_INFINITY);

    /* The significand's leading bit, and a carry out of it, add to the exponent's field. */
    int exponent = size < 0x1p-14F ? -14 : ilogbf(size);

    return sign | (((exponent + 14) << 10) + (int)nearbyintf(ldexpf(size, 10 - exponent)));
}
