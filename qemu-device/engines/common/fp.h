/* SPDX-License-Identifier: MIT */
/*
 * The host's floating-point flags, which cost nothing to keep. A tile calls npu_fp_clear(), works,
 * and passes npu_fp_flags() to npu_job_raise(). The arithmetic in between must be in functions that
 * are not inlined: the compiler does not know that it sets flags.
 */
#ifndef NPU_ENGINES_FP_H
#define NPU_ENGINES_FP_H

#include <xmmintrin.h>

#include "npu_packet.h"

/* Also restores rounding to nearest and gradual underflow, whatever the thread inherited. */
static inline void npu_fp_clear(void)
{
    const unsigned int ignored = _MM_EXCEPT_INEXACT | _MM_EXCEPT_UNDERFLOW | _MM_EXCEPT_DENORM;

    if ((_mm_getcsr() & ~ignored) != _MM_MASK_MASK)
        _mm_setcsr(_MM_MASK_MASK | ignored);
}

/* The NPU_FP_* flags raised since npu_fp_clear(). */
static inline unsigned int npu_fp_flags(void)
{
    unsigned int csr = _mm_getcsr();

    return (csr & _MM_EXCEPT_INVALID ? NPU_FP_INVALID : 0) |
           (csr & _MM_EXCEPT_DIV_ZERO ? NPU_FP_DIVIDE : 0) |
           (csr & _MM_EXCEPT_OVERFLOW ? NPU_FP_OVERFLOW : 0);
}

/* For an overflow that integer code has found. */
static inline void npu_fp_set_overflow(void)
{
    _mm_setcsr(_mm_getcsr() | _MM_EXCEPT_OVERFLOW);
}

static inline void npu_fp_set_invalid(void)
{
    _mm_setcsr(_mm_getcsr() | _MM_EXCEPT_INVALID);
}

#endif
