/* SPDX-License-Identifier: MIT */
/*
 * Eigenvalues of Hermitian matrices, and singular values. The rules and flags are linalg.h's, but
 * the batch is a's, values are always real, and the vectors may be a. A vector's sign, or its
 * phase, is the same in every run. For a small matrix it is nearly always LAPACK's.
 *
 * A matrix's info is 0, or one of these. With either of the first two, its values are NaN.
 */
#ifndef NPU_OPS_SPECTRAL_H
#define NPU_OPS_SPECTRAL_H

#include <npu/ops/linalg.h>

#define NPU_SPECTRAL_HAS_NAN       (-1)
#define NPU_SPECTRAL_HAS_INFINITY  (-2)
#define NPU_SPECTRAL_NOT_CONVERGED 1

#define NPU_SPECTRAL_MAX_VALUES 32768 /* for one matrix; more give NPU_ERROR_LIMIT */

/*
 * a = vectors diag(values) vectors^H, from the lower triangle of a [..., N, N]. values [..., N]
 * ascend. vectors is optional. Flags: UPPER.
 */
NPU_API npu_status npu_eigh(npu_stream *stream, const npu_tensor *values, const npu_tensor *vectors,
                            const npu_tensor *info, const npu_tensor *a, uint32_t flags);

/*
 * a = u diag(values) vh, for a [..., M, N] and K = min(M, N). values [..., K] descend. u is
 * [..., M, K] or [..., M, M], and vh is [..., K, N] or [..., N, N]. Give both of them or neither.
 */
NPU_API npu_status npu_svd(npu_stream *stream, const npu_tensor *u, const npu_tensor *values,
                           const npu_tensor *vh, const npu_tensor *info, const npu_tensor *a,
                           uint32_t flags);

#endif
