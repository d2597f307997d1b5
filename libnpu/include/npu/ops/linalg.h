/* SPDX-License-Identifier: MIT */
/*
 * Factorisations and solvers for batches of matrices, with LAPACK's conventions.
 *
 * A call's matrices are all f32 or all f64, and have any strides. The dimensions before the last
 * two are the batch. The outputs share one, and an input's broadcasts to it. Pivots and info are
 * i32. An output must not overlap an input, unless the comment allows the very same view.
 *
 * A matrix that cannot be factorised is no failure of the call. It gets a number other than 0 in
 * info [...], which is optional, and the other matrices of its batch are not affected.
 */
#ifndef NPU_OPS_LINALG_H
#define NPU_OPS_LINALG_H

#include <npu/tensor.h>

/* Every function takes the first of these. Each names the others that it takes. */
#define NPU_LINALG_COMPLEX   (1U << 0) /* matrices and tau have a further, last dimension of 2 */
#define NPU_LINALG_UPPER     (1U << 1) /* the upper triangle is the one that is stored */
#define NPU_LINALG_UNIT      (1U << 2) /* the diagonal counts as ones, and is not read */
#define NPU_LINALG_RIGHT     (1U << 3) /* the matrix stands on the right of the product */
#define NPU_LINALG_TRANSPOSE (1U << 4) /* the matrix is used transposed, */
#define NPU_LINALG_CONJUGATE (1U << 5) /* or conjugated, or both */
#define NPU_LINALG_HERMITIAN (1U << 6) /* a complex matrix is Hermitian, and not symmetric */

/*
 * Solves a x = b, for a triangular a [..., N, N] and x and b [..., N, K]. Only a's triangle is
 * read. x may be b. A zero on the diagonal gives infinities or NaN.
 *
 * Flags: UPPER, UNIT, TRANSPOSE, CONJUGATE, and RIGHT for x a = b with x and b [..., K, N].
 */
NPU_API npu_status npu_solve_triangular(npu_stream *stream, const npu_tensor *x,
                                        const npu_tensor *a, const npu_tensor *b, uint32_t flags);

/*
 * Finds the lower triangular factor with a = factor factor^H, from the lower triangle of a
 * [..., N, N]. The other triangle of factor becomes 0. factor may be a. info is the order of the
 * first leading minor that is not positive definite; that matrix's factor is then incomplete.
 *
 * Flags: UPPER, for a = factor^H factor from the upper triangle.
 */
NPU_API npu_status npu_cholesky(npu_stream *stream, const npu_tensor *factor,
                                const npu_tensor *info, const npu_tensor *a, uint32_t flags);

/* Solves a x = b, given that factor of a. x may be b. Flags: UPPER. */
NPU_API npu_status npu_cholesky_solve(npu_stream *stream, const npu_tensor *x,
                                      const npu_tensor *factor, const npu_tensor *b,
                                      uint32_t flags);

/*
 * Inverts a, given that factor of it. inverse may be factor. info is the position, from 1, of the
 * first zero on factor's diagonal. Flags: UPPER.
 */
NPU_API npu_status npu_cholesky_inverse(npu_stream *stream, const npu_tensor *inverse,
                                        const npu_tensor *info, const npu_tensor *factor,
                                        uint32_t flags);

/*
 * Factorises a [..., M, N] as P L U, with partial pivoting. lu receives U, and L below the
 * diagonal; L's own diagonal is ones. lu may be a. Row i was exchanged with row pivots[i], both
 * counted from 1, for each i up to min(M, N). If pivots is NULL, no rows are exchanged. info is the
 * position, from 1, of the first zero on U's diagonal.
 */
NPU_API npu_status npu_lu(npu_stream *stream, const npu_tensor *lu, const npu_tensor *pivots,
                          const npu_tensor *info, const npu_tensor *a, uint32_t flags);

/*
 * Solves a x = b, given those factors of a square a. x may be b. A pivot outside 1 to N faults the
 * device. Flags: TRANSPOSE, CONJUGATE, RIGHT.
 */
NPU_API npu_status npu_lu_solve(npu_stream *stream, const npu_tensor *x, const npu_tensor *lu,
                                const npu_tensor *pivots, const npu_tensor *b, uint32_t flags);

/*
 * Turns pivots [..., K] into order [..., M], which is i32 too: row i of L U is row order[i] of
 * a, both counted from 0. A pivot outside 1 to M faults the device.
 */
NPU_API npu_status npu_lu_order(npu_stream *stream, const npu_tensor *order,
                                const npu_tensor *pivots);

/*
 * Factorises a [..., M, N] as Q R. qr receives R, and may be a. Q is the product of the reflections
 * I - tau[i] v v^H for each i below min(M, N), where v is 0 above row i, 1 at it, and column i of
 * qr below it.
 */
NPU_API npu_status npu_qr(npu_stream *stream, const npu_tensor *qr, const npu_tensor *tau,
                          const npu_tensor *a, uint32_t flags);

/*
 * Forms q [..., M, C], the first C columns of the Q of K reflections. tau is [..., K] and qr is
 * [..., M, K or more], and K <= C <= M. q may start where qr does, if it has the same strides.
 */
NPU_API npu_status npu_qr_form(npu_stream *stream, const npu_tensor *q, const npu_tensor *qr,
                               const npu_tensor *tau, uint32_t flags);

/*
 * output = Q b, without forming that Q, for output and b [..., M, C]. output may be b.
 *
 * Flags: TRANSPOSE, CONJUGATE, and RIGHT for b Q with output and b [..., C, M].
 */
NPU_API npu_status npu_qr_multiply(npu_stream *stream, const npu_tensor *output,
                                   const npu_tensor *qr, const npu_tensor *tau, const npu_tensor *b,
                                   uint32_t flags);

/*
 * Factorises a symmetric a [..., N, N], from its lower triangle, as LAPACK's sytrf does: into L D
 * L^T with Bunch and Kaufman's pivoting. D has blocks of one or two rows. Both rows of a larger
 * block have the same negative number in pivots [..., N]. ld may be a, and its upper triangle
 * becomes 0. info is the position, from 1, of the first singular block. Flags: HERMITIAN.
 */
NPU_API npu_status npu_ldl(npu_stream *stream, const npu_tensor *ld, const npu_tensor *pivots,
                           const npu_tensor *info, const npu_tensor *a, uint32_t flags);

/*
 * Solves a x = b, given those factors of a. x may be b. A pivot that names no row faults the
 * device. Flags: HERMITIAN.
 */
NPU_API npu_status npu_ldl_solve(npu_stream *stream, const npu_tensor *x, const npu_tensor *ld,
                                 const npu_tensor *pivots, const npu_tensor *b, uint32_t flags);

#endif
