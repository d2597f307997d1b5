/* SPDX-License-Identifier: MIT */
/*
 * Special functions that are more than one of the formulas of npu/formula.h, which has the others.
 * They compute in f64. Inputs have any type and broadcast to the output, which is floating-point.
 * An input may be an immediate, or the very same view as the output.
 */
#ifndef NPU_OPS_SPECIAL_H
#define NPU_OPS_SPECIAL_H

#include <npu/tensor.h>

/* These three sum over a dimension of their own, so a tensor of 8 gives NPU_ERROR_LIMIT. */

/* Airy's function Ai. It is NaN at both infinities. */
NPU_API npu_status npu_airy_ai(npu_stream *stream, const npu_tensor *output, const npu_tensor *x);

/* The regularized incomplete gamma functions: P(a, x), and Q(a, x) = 1 - P(a, x). */
NPU_API npu_status npu_lower_gamma(npu_stream *stream, const npu_tensor *output,
                                   const npu_tensor *a, const npu_tensor *x);
NPU_API npu_status npu_upper_gamma(npu_stream *stream, const npu_tensor *output,
                                   const npu_tensor *a, const npu_tensor *x);

typedef enum npu_polynomial_family {
    NPU_CHEBYSHEV_T,
    NPU_CHEBYSHEV_U,
    NPU_CHEBYSHEV_V,
    NPU_CHEBYSHEV_W,
    NPU_SHIFTED_CHEBYSHEV_T, /* the same four, of 2x - 1 */
    NPU_SHIFTED_CHEBYSHEV_U,
    NPU_SHIFTED_CHEBYSHEV_V,
    NPU_SHIFTED_CHEBYSHEV_W,
    NPU_HERMITE_H,  /* the physicists' */
    NPU_HERMITE_HE, /* the probabilists' */
    NPU_LAGUERRE_L,
    NPU_LEGENDRE_P,
} npu_polynomial_family;

#define NPU_POLYNOMIAL_MAX_DEGREE (1 << 20)

/*
 * The family's orthogonal polynomial of each degree, at x. A degree is truncated to a whole number.
 * One that is negative, or that no int64_t holds, gives 0. One above max_degree gives NaN.
 *
 * Chebyshev's polynomials take one launch, for any max_degree. The others take one for every 24 of
 * max_degree, and give NPU_ERROR_LIMIT if it is above NPU_POLYNOMIAL_MAX_DEGREE.
 */
NPU_API npu_status npu_polynomial(npu_stream *stream, npu_polynomial_family family,
                                  const npu_tensor *output, const npu_tensor *x,
                                  const npu_tensor *degree, int64_t max_degree);

#endif
