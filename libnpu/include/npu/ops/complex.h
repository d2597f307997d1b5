/* SPDX-License-Identifier: MIT */
/*
 * Operators on complex numbers. The rules of npu/ops.h hold.
 *
 * A complex tensor is a floating-point one with a last dimension of size 2: the real part, and then
 * the imaginary one. That dimension may have any stride, so the parts may alternate or lie apart.
 * Shapes and dimensions below leave it out. Elementwise arithmetic and sums are the formulas called
 * "complex_NAME" in npu/formula.h.
 */
#ifndef NPU_OPS_COMPLEX_H
#define NPU_OPS_COMPLEX_H

#include <npu/tensor.h>

typedef struct npu_complex_matmul_options {
    size_t struct_size;
    double alpha[2];          /* the real part and the imaginary one */
    double beta[2];           /* the addend is not read if this is 0 */
    const npu_tensor *addend; /* NULL, or anything that broadcasts to output; may be output */
    bool conjugate_a;
    bool conjugate_b;
} npu_complex_matmul_options;

/* clang-format off */
#define NPU_COMPLEX_MATMUL_OPTIONS_INIT \
    {sizeof(npu_complex_matmul_options), {1.0, 0.0}, {1.0, 0.0}, NULL, false, false}
/* clang-format on */

/*
 * output = alpha * a x b + beta * addend, with the shapes and sums of npu_matmul(). output must not
 * overlap a or b. options may be NULL.
 */
NPU_API npu_status npu_complex_matmul(npu_stream *stream, const npu_tensor *output,
                                      const npu_tensor *a, const npu_tensor *b,
                                      const npu_complex_matmul_options *options);

/* The product over dims, kept in f64. dims and output's shape are as for npu_reduce(). */
NPU_API npu_status npu_complex_product(npu_stream *stream, const npu_tensor *output,
                                       const npu_tensor *input, uint32_t dims);

/* An inclusive scan along dim, kept in f64. output may be input. */
NPU_API npu_status npu_complex_running_product(npu_stream *stream, const npu_tensor *output,
                                               const npu_tensor *input, int dim);

#endif
