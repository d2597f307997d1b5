/* SPDX-License-Identifier: MIT */
/* Conversion between element types. */
#ifndef NPU_ENGINES_CONVERT_H
#define NPU_ENGINES_CONVERT_H

#include <stddef.h>

#include "common/simd.h"
#include "npu_packet.h"

typedef void npu_convert_fn(void *to, unsigned int to_type, const void *from,
                            unsigned int from_type, size_t count);
NPU_SIMD_DECLARE(npu_convert_fn, npu_convert);

/*
 * Converts consecutive elements between any two types of enum npu_hw_type, and sets the host's
 * flags (see fp.h) for an overflow or an invalid value.
 *
 * Floats round to nearest even, by way of f32 if either type is a narrower float. One that is too
 * large becomes infinite, or the largest value of f8e4m3. Integers wrap. Anything but 0 is true.
 *
 * A float is truncated to i64, or to i32 for the integers that i32 holds; if it does not fit, it is
 * invalid and gives that type's lowest value. For u64, a float from 2^63 to 2^64 fits too.
 */
static inline void npu_convert(void *to, unsigned int to_type, const void *from,
                               unsigned int from_type, size_t count)
{
    NPU_SIMD_PICK(npu_convert)(to, to_type, from, from_type, count);
}

#endif
